from dataclasses import replace

import numpy as np
import pytest

from kndar.config import DecoderSettings
from kndar.decoding.fitting import fit_decoder
from kndar.decoding.fusion import Fusion
from kndar.evaluation.matching import compute_overlap_score, find_overlap_matches
from tests.decoding.builders import (
    CLASS_IDS,
    SAMPLE_HZ,
    TRIP_DURATION_S,
    build_recording,
    build_scores,
    build_timeline,
    generate_trip_actions,
)

LAG_S = 1.5
TRAINING_SEEDS = range(12)
TEST_SEEDS = range(12, 24)


def build_two_scorer_timeline(seed):
    """Return a timeline with one scorer that is correct but late, and one that is unrelated to the labels."""
    delayed_actions = [
        (class_id, start_s + LAG_S, end_s + LAG_S) for class_id, start_s, end_s in generate_trip_actions(seed)
    ]
    unrelated_actions = generate_trip_actions(seed + 100)[::2]
    return build_timeline(
        seed,
        delayed=build_scores(delayed_actions, TRIP_DURATION_S, true_probability=0.8),
        unrelated=np.flipud(build_scores(unrelated_actions, TRIP_DURATION_S)),
    )


def decode_test_trips(decoder):
    timelines = map(build_two_scorer_timeline, TEST_SEEDS)
    return [event for timeline in timelines for event in decoder.decode_events(timeline, DecoderSettings())]


def get_segments(events):
    return [event.segment for event in events]


@pytest.fixture(scope="module")
def decoder():
    recordings = [build_recording(seed, generate_trip_actions(seed)) for seed in TRAINING_SEEDS]
    timelines = [build_two_scorer_timeline(seed) for seed in TRAINING_SEEDS]
    return fit_decoder(recordings, timelines, CLASS_IDS, SAMPLE_HZ, DecoderSettings())


@pytest.fixture(scope="module")
def events(decoder):
    return decode_test_trips(decoder)


@pytest.fixture(scope="module")
def labels():
    return [
        label for seed in TEST_SEEDS for label in build_recording(seed, generate_trip_actions(seed)).labels
    ]


def test_fit_decoder_unrelated_scorer_gets_lower_weight(decoder):
    assert decoder.fusion.weights["delayed"] > 2 * decoder.fusion.weights["unrelated"]


def test_fit_decoder_delayed_scores_corrects_lag(events, labels):
    assert compute_overlap_score(get_segments(events), labels) > 0.9


def test_fit_decoder_unrelated_scorer_outperforms_unweighted_fusion(decoder, events, labels):
    unweighted_events = decode_test_trips(replace(decoder, fusion=Fusion()))
    unweighted_overlap = compute_overlap_score(get_segments(unweighted_events), labels)
    assert compute_overlap_score(get_segments(events), labels) > unweighted_overlap


def test_fit_decoder_held_out_trips_have_calibrated_confidence(events, labels):
    precision = len(find_overlap_matches(get_segments(events), labels)) / len(events)
    assert np.mean([event.confidence for event in events]) == pytest.approx(precision, abs=0.07)
