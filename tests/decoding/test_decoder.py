from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kndar.config import DecoderSettings
from kndar.decoding.decoder import Timeline
from kndar.decoding.fitting import fit_decoder
from tests.decoding.builders import (
    CLASS_IDS,
    SAMPLE_HZ,
    TRIP_DURATION_S,
    build_recording,
    build_scores,
    build_timeline,
    generate_trip_actions,
)

DEFAULT_DECODER_SETTINGS = DecoderSettings()
MASK_BLOCK_STEPS = 7


@pytest.fixture(scope="module")
def decoder():
    recordings = []
    timelines = []
    for seed in range(6):
        actions = generate_trip_actions(seed)
        recordings.append(build_recording(seed, actions))
        timelines.append(build_timeline(seed, scorer=build_scores(actions, TRIP_DURATION_S)))
    return fit_decoder(recordings, timelines, CLASS_IDS, SAMPLE_HZ, DEFAULT_DECODER_SETTINGS)


def decode_scores(decoder, scores, settings=DEFAULT_DECODER_SETTINGS):
    return decoder.decode_events(build_timeline(0, scorer=scores), settings)


def to_action_array(events):
    return np.array([(event.segment.class_id, *event.segment.span) for event in events])


def test_decode_events_short_long_repeated_and_adjacent_actions_are_recovered(decoder):
    actions = [(1, 5, 7), (2, 20, 920), (3, 930, 940), (1, 940, 950), (1, 954, 964), (1, 990, 1000)]
    events = decode_scores(decoder, build_scores(actions, 1000))
    assert to_action_array(events) == pytest.approx(np.array(actions), abs=0.2)


def test_decode_events_only_background_returns_nothing(decoder):
    assert decode_scores(decoder, build_scores([], 3600, true_probability=0.7)) == []


@given(st.integers(0, 10_000), st.booleans(), st.sampled_from(["learned", "rules"]))
def test_decode_events_random_scores_and_shifts_returns_valid_events(decoder, seed, whole_seconds, method):
    rng = np.random.default_rng(seed)
    scores = rng.dirichlet([0.1] * 4, 60).repeat(rng.integers(1, 20, 60), axis=0)
    block_mask = rng.random(len(scores) // MASK_BLOCK_STEPS + 1) > 0.1
    observed = block_mask.repeat(MASK_BLOCK_STEPS)[: len(scores)]
    shifted_models = tuple(
        replace(model, start_shift_s=rng.normal(), end_shift_s=rng.normal())
        for model in decoder.duration_models
    )
    decoder = replace(decoder, duration_models=shifted_models, whole_seconds=whole_seconds)
    settings = DecoderSettings(method=method, min_length_s=1)

    events = decoder.decode_events(Timeline(0, {"scorer": scores}, observed), settings)

    duration_s = len(scores) / SAMPLE_HZ
    boundaries_s = [0, *(time_s for event in events for time_s in event.segment.span), duration_s + 1e-3]
    assert boundaries_s == sorted(boundaries_s)
    unobserved_times_s = np.flatnonzero(~observed) / SAMPLE_HZ
    for event in events:
        start_s, end_s = event.segment.span
        assert start_s < end_s
        assert 0 <= event.confidence <= 1
        assert not ((unobserved_times_s > start_s) & (unobserved_times_s < end_s)).any()


@pytest.mark.parametrize(("once_per_recording", "expected"), [(False, [1, 1, 3]), (True, [1, 2, 3])])
def test_decode_events_duplicate_class_becomes_runner_up_only_if_once_per_recording(
    decoder, once_per_recording, expected
):
    scores = build_scores([(1, 10, 20), (3, 70, 80)], 100)
    scores[40 * SAMPLE_HZ : 50 * SAMPLE_HZ] = (0.02, 0.52, 0.44, 0.02)
    events = decode_scores(decoder, scores, DecoderSettings(once_per_recording=once_per_recording))
    assert [event.segment.class_id for event in events] == expected


def test_decode_events_rules_method_merges_gaps_and_drops_short_runs(decoder):
    scores = build_scores([(1, 10, 20), (1, 23, 30), (2, 40, 42), (1, 50, 60)], 60)
    scores[15 * SAMPLE_HZ] = (0, 0, 1, 0)  # one misclassified step
    events = decode_scores(decoder, scores, DecoderSettings(method="rules", gap_s=5, min_length_s=3))
    assert to_action_array(events) == pytest.approx(np.array([(1, 10, 30), (1, 50, 60)]), abs=0.2)


def decode_with_weak_event(decoder, preceding_scores):
    """Return the confidences of the events in `preceding_scores` followed by 30 s with one weak event."""
    decoder = replace(decoder, confidence_weights=(0, 1, 0, 0), event_cost=1)
    weak_scores = build_scores([(1, 10, 22)], 30, true_probability=0.7)
    return [event.confidence for event in decode_scores(decoder, np.vstack([preceding_scores, weak_scores]))]


@pytest.fixture(scope="module")
def typical_rate_confidences(decoder):
    return decode_with_weak_event(decoder, build_scores(generate_trip_actions(9), TRIP_DURATION_S))


def test_decode_events_typical_event_rate_retains_weak_event(typical_rate_confidences):
    assert len(typical_rate_confidences) == 8


def test_decode_events_weak_event_has_lowest_confidence(typical_rate_confidences):
    *strong_confidences, weak_confidence = typical_rate_confidences
    assert weak_confidence < min(strong_confidences)


def test_decode_events_low_event_rate_drops_weak_event(decoder):
    assert decode_with_weak_event(decoder, build_scores([], 3600)) == []


def test_decode_events_low_event_rate_lowers_confidence_of_strong_event(decoder, typical_rate_confidences):
    *strong_confidences, _ = typical_rate_confidences
    [confidence] = decode_with_weak_event(decoder, build_scores([(2, 50, 61)], 600))
    assert 0.5 < confidence < min(strong_confidences)
