"""Extraction of a gesture's training examples, and of the background around them, from a recording."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kndar.companions.gestures.observations import (
    OBSERVED_JOINTS,
    TICK_RATE_HZ,
    VALUES_PER_JOINT,
    X_POSITION,
    ObservationEncoder,
    split_on_gaps,
)
from kndar.core.arrays import Floats, compute_valid_row_mask
from kndar.core.spans import intersect_spans, merge_spans, subtract_spans
from kndar.core.types import Span
from kndar.datasets.dataset import Recording

# Background is the covered time whose distance from the nearest repetition is in this range.
MIN_BACKGROUND_DISTANCE_S = 0.2
MAX_BACKGROUND_DISTANCE_S = 60


class GestureExamples(NamedTuple):
    """The observations of one gesture in one recording."""

    driver: str
    repetitions: list[Floats]
    background: list[Floats]
    """The observations of each background span."""


def collect_gesture_examples(recording: Recording, times_s: Floats, xy: Floats) -> dict[int, GestureExamples]:
    """Return the examples of each class that `recording` labels, by class id."""
    repetition_spans = defaultdict(list)
    for label in recording.labels:
        repetition_spans[label.class_id].append(label.span)
    background_spans = {
        class_id: _find_background_spans(spans, recording.covered_spans)
        for class_id, spans in repetition_spans.items()
    }
    all_spans = [span for spans in (*repetition_spans.values(), *background_spans.values()) for span in spans]
    observations_by_span = dict(zip(all_spans, extract_observations(times_s, xy, all_spans), strict=True))
    return {
        class_id: GestureExamples(
            driver=recording.driver,
            repetitions=[observations_by_span[span] for span in spans],
            background=[observations_by_span[span] for span in background_spans[class_id]],
        )
        for class_id, spans in repetition_spans.items()
    }


def extract_observations(times_s: Floats, xy: Floats, spans: Sequence[Span]) -> list[Floats]:
    """Return the observations in each of `spans`, without the ticks at which no joint is visible."""
    observation_chunks = []
    time_chunks_s = [np.empty(0)]
    for frame_range in split_on_gaps(times_s):
        frames = slice(frame_range.start_index, frame_range.stop_index)
        origin_s = times_s[frame_range.start_index]
        chunk = ObservationEncoder(origin_s).encode_frames(times_s[frames], xy[frames])
        observation_chunks.append(chunk)
        time_chunks_s.append(origin_s + np.arange(len(chunk)) / TICK_RATE_HZ)
    observations = concatenate_observations(observation_chunks)
    tick_times_s = np.concatenate(time_chunks_s)

    observations_by_span = []
    for span in spans:
        start_index, stop_index = np.searchsorted(tick_times_s, span)
        span_observations = observations[start_index:stop_index]
        observations_by_span.append(
            span_observations[compute_valid_row_mask(span_observations[..., X_POSITION])]
        )
    return observations_by_span


def concatenate_observations(chunks: Sequence[Floats]) -> Floats:
    """Concatenate `chunks` along the tick axis. There may be none."""
    return np.concatenate([np.empty((0, len(OBSERVED_JOINTS), VALUES_PER_JOINT)), *chunks])


def _find_background_spans(repetition_spans: Sequence[Span], covered_spans: Sequence[Span]) -> list[Span]:
    excluded_spans = _dilate_spans(repetition_spans, MIN_BACKGROUND_DISTANCE_S)
    return [
        background_span
        for nearby_span in _dilate_spans(repetition_spans, MAX_BACKGROUND_DISTANCE_S)
        for covered_span in intersect_spans(nearby_span, covered_spans)
        for background_span in subtract_spans(covered_span, excluded_spans)
    ]


def _dilate_spans(spans: Sequence[Span], margin_s: float) -> Sequence[Span]:
    return merge_spans(Span(start_s - margin_s, end_s + margin_s) for start_s, end_s in spans)
