"""Decode class probabilities over time into events.

A class index is a column of the probabilities: 0 is background, and `i` is `Decoder.class_ids[i - 1]`.
`step_segments` is an integer array with a row of class index, start step and stop step for each segment.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

import numpy as np
from pydantic import ConfigDict, Field, with_config
from scipy.special import expit, logit

from kndar.config import DecoderSettings
from kndar.core.arrays import Bools, Floats, Ints
from kndar.core.types import Event, Segment, VideoId
from kndar.datasets.time_steps import compute_observed_spans
from kndar.decoding.fusion import Fusion, Scores
from kndar.decoding.rules import decode_by_rules
from kndar.decoding.semi_markov import find_best_segments

# A longer segment has the same length score as one of this length. Events are never truncated to it.
MAX_SCORED_LENGTH_S = 120
# The cap lets strong evidence outweigh an improbable length.
MAX_LENGTH_COST = 4.0
# Added where an event directly follows another of the same class.
REPEATED_CLASS_COST = 5.0
UNOBSERVED_COST = 1e3
NEAR_MISS_BIAS = 2.0

# The search for one segment per class. Steps and the minimum are fractions of a class's event cost.
MAX_COST_SEARCH_ROUNDS = 20
INITIAL_COST_STEP = 0.7
COST_STEP_DECAY = 0.88
MIN_COST_FRACTION = 0.2

# Event rates vary between recordings by this ratio. Where the rate is lower still, confidences are reduced
# and events under the threshold are dropped.
EVENT_RATE_TOLERANCE = 1.25
MIN_LOW_RATE_CONFIDENCE = 0.5
# Keeps log odds finite.
MIN_PROBABILITY = 1e-4

# Boundary shifts remove at most this fraction of an event's length.
MAX_SHRINK_FRACTION = 0.6
MIN_SHIFTED_LENGTH_S = 0.01


@dataclass(frozen=True)
class Timeline:
    """The class probabilities of one recording, from each scorer."""

    video_id: VideoId
    scores: Scores
    observed: Bools
    """The steps at which an event can be detected."""


@with_config(ConfigDict(serialize_by_alias=True))
@dataclass(frozen=True)
class ClassDurationModel:
    """The log-normal length distribution of one class. Field names and aliases are storage format."""

    class_id: int
    median_length_s: float
    log_length_std: Annotated[float, Field(alias="log_length_spread")]
    start_shift_s: float = 0.0
    """Added to a decoded start, to correct its systematic error."""
    end_shift_s: float = 0.0
    min_length_s: float = 0.0
    """Shorter segments are dropped."""


@with_config(ConfigDict(serialize_by_alias=True))
@dataclass(frozen=True)
class Decoder:
    """The decoding parameters of one track. Field names and aliases are storage format.

    Costs are in units of evidence, which is log probability times seconds.
    """

    sample_hz: float
    duration_models: Annotated[tuple[ClassDurationModel, ...], Field(alias="actions")]
    fusion: Fusion
    event_cost: float
    """The cost of starting an event, before it is scaled by the median length of the class."""
    background_bias: float
    """Added to the log probability of background."""
    length_weight: float
    """The weight of the length scores of events and pauses, from 0 to 1."""
    back_to_back_cost: float
    """Added where an event follows another with no pause."""
    pause_costs: tuple[tuple[float, float], ...]
    """Pairs of a length in seconds and the cost of a pause of that length between events."""
    whole_seconds: bool
    """Whether boundaries are rounded to whole seconds, as those of the labels are."""
    confidence_weights: tuple[float, ...] = (0, 1, 0, 0)
    """The logistic regression weights of `compute_confidence_features`."""
    events_per_hour: float = 0.0
    """The label rate of the training data. A recording with a much lower rate gets lower confidences."""

    @property
    def class_ids(self) -> tuple[int, ...]:
        return tuple(model.class_id for model in self.duration_models)

    def decode_events(self, timeline: Timeline, settings: DecoderSettings) -> list[Event]:
        """Return the events of `timeline`, sorted by time."""
        if not timeline.scores or not timeline.observed.any():
            return []
        log_probabilities = self.fusion.compute_log_probabilities(timeline.scores)
        step_segments = self.decode_segments(log_probabilities, timeline.observed, settings)
        confidence_features = self.compute_confidence_features(log_probabilities, step_segments)
        confidences = expit(confidence_features @ self.confidence_weights)
        if settings.once_per_recording:
            step_segments, confidences = _select_best_per_class(step_segments, confidences)
        else:
            step_segments, confidences = self._adjust_for_rate(step_segments, confidences, timeline.observed)

        segments = self.convert_to_seconds(timeline, step_segments)
        runners_up = [
            self._find_runner_up(log_probabilities[start:stop], class_index)
            for class_index, start, stop in step_segments
        ]
        return [
            Event(segment, confidence, runner_up=runner_up)
            for segment, confidence, runner_up in zip(segments, confidences.tolist(), runners_up, strict=True)
        ]

    def decode_near_misses(self, timeline: Timeline, settings: DecoderSettings) -> list[Event]:
        """Decode with `background_bias` lowered by `NEAR_MISS_BIAS`. The extra events are worth reviewing."""
        decoder = replace(self, background_bias=self.background_bias - NEAR_MISS_BIAS, events_per_hour=0)
        return decoder.decode_events(timeline, settings.model_copy(update={"once_per_recording": False}))

    def decode_segments(self, log_probabilities: Floats, observed: Bools, settings: DecoderSettings) -> Ints:
        """Return the `step_segments` of `log_probabilities`, which has shape (steps, classes)."""
        if settings.method == "rules":
            return decode_by_rules(np.exp(log_probabilities), observed, self.sample_hz, settings)
        evidence = log_probabilities.astype(np.float64) / self.sample_hz
        evidence[:, 0] += self.background_bias / self.sample_hz
        evidence[~observed, 1:] = -UNOBSERVED_COST
        if settings.once_per_recording:
            step_segments = self._search_one_segment_per_class(evidence)
        else:
            step_segments = self._find_segments(evidence, self._event_costs)
        class_indices, starts, stops = step_segments.T
        min_lengths_s = np.array([model.min_length_s for model in self.duration_models])[class_indices - 1]
        return step_segments[stops - starts >= min_lengths_s * self.sample_hz]

    def convert_to_seconds(self, timeline: Timeline, step_segments: Ints) -> list[Segment]:
        """Return segments with their class's boundary shifts applied, disjoint and within observed time."""
        if not len(step_segments):
            return []
        class_indices, starts, stops = step_segments.T
        models = [self.duration_models[class_index - 1] for class_index in class_indices]
        # A boundary is midway between two steps.
        unshifted_s = (np.column_stack([starts, stops]) - 0.5) / self.sample_hz
        spans_s = _shift_boundaries(unshifted_s, models)
        if self.whole_seconds:
            rounded_s = np.round(spans_s)
            spans_s = np.where(np.diff(rounded_s) > 0, rounded_s, spans_s)

        observed_starts_s, observed_ends_s = np.transpose(
            compute_observed_spans(timeline.observed, self.sample_hz)
        )
        enclosing_indices = np.searchsorted(observed_ends_s, unshifted_s.mean(axis=1))[:, None]
        spans_s = spans_s.clip(observed_starts_s[enclosing_indices], observed_ends_s[enclosing_indices])

        spans_s = _split_overlaps(spans_s)
        if (np.diff(spans_s) < MIN_SHIFTED_LENGTH_S).any() or len(_find_overlaps(spans_s)):
            spans_s = unshifted_s.clip(0)  # the events are too short and too close together to be shifted
        spans_s = spans_s.round(3) + 0.0  # the addition converts -0.0 to 0.0
        return [
            Segment(timeline.video_id, model.class_id, start_s, end_s)
            for model, (start_s, end_s) in zip(models, spans_s.tolist(), strict=True)
        ]

    def compute_confidence_features(self, log_probabilities: Floats, step_segments: Ints) -> Floats:
        """Return for each segment 1, the log odds of its mean and peak probability, and its length score."""
        max_length = self._length_scores.shape[1] - 1
        rows = []
        for class_index, start, stop in step_segments:
            probabilities = np.exp(log_probabilities[start:stop, class_index])
            probabilities = probabilities.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY)
            length_score = self._length_scores[class_index, min(stop - start, max_length)]
            rows.append((1, logit(probabilities.mean()), logit(probabilities.max()), length_score))
        return np.reshape(rows, (len(step_segments), len(self.confidence_weights)))

    def _adjust_for_rate(
        self, step_segments: Ints, confidences: Floats, observed: Bools
    ) -> tuple[Ints, Floats]:
        """If there are far fewer segments than `events_per_hour` predicts, lower and filter confidences."""
        expected_count = self.events_per_hour * observed.sum() / self.sample_hz / 3600
        rate_ratio = expected_count / (len(step_segments) + 1) / EVENT_RATE_TOLERANCE
        if rate_ratio <= 1:
            return step_segments, confidences
        # Divide the odds: false events keep their rate, while true ones are `rate_ratio` times rarer.
        confidences = confidences / (confidences + (1 - confidences) * rate_ratio)
        confident_mask = confidences >= MIN_LOW_RATE_CONFIDENCE
        return step_segments[confident_mask], confidences[confident_mask]

    def _find_runner_up(self, log_probabilities: Floats, class_index: int) -> tuple[int | None, float]:
        """Return the id and mean probability of the most probable class other than `class_index`."""
        mean_probabilities = np.exp(log_probabilities).mean(axis=0)
        mean_probabilities[class_index] = -1
        class_id = (None, *self.class_ids)[mean_probabilities.argmax()]
        return class_id, round(float(mean_probabilities.max()), 3)

    def _search_one_segment_per_class(self, evidence: Floats) -> Ints:
        """Increase the event cost of classes with several segments, and decrease it for classes with none.

        A duplicate thereby becomes its runner-up class. The search may end before each class has one segment.
        """
        event_costs = self._event_costs
        for round_index in range(MAX_COST_SEARCH_ROUNDS):
            step_segments = self._find_segments(evidence, event_costs)
            class_indices, _, _ = step_segments.T
            surplus_counts = np.bincount(class_indices - 1, minlength=len(event_costs)) - 1
            if not surplus_counts.any():
                break
            decay = COST_STEP_DECAY**round_index
            cost_steps = np.sign(surplus_counts) * self._event_costs * INITIAL_COST_STEP * decay
            event_costs = np.maximum(event_costs + cost_steps, MIN_COST_FRACTION * self._event_costs)
        return step_segments

    def _find_segments(self, evidence: Floats, event_costs: Floats) -> Ints:
        # Indexed by the previous and the next class index. A transition to background is free.
        transition_costs = np.tile(np.append(0, event_costs), (len(event_costs) + 1, 1))
        transition_costs[1:, 1:] += self.back_to_back_cost + REPEATED_CLASS_COST * np.eye(len(event_costs))
        return find_best_segments(evidence, self._length_scores, -transition_costs)

    @cached_property
    def _event_costs(self) -> Floats:
        """The event cost of each class. Shorter classes accumulate less evidence, so theirs is lower."""
        log_lengths = np.log([model.median_length_s for model in self.duration_models])
        return self.event_cost * np.exp((log_lengths - log_lengths.mean()) / 2)

    @cached_property
    def _length_scores(self) -> Floats:
        """The score of a segment, by class index and length in steps. A background segment is a pause."""
        lengths_s = np.arange(MAX_SCORED_LENGTH_S * self.sample_hz).clip(min=1) / self.sample_hz
        pause_lengths_s, pause_costs = np.transpose(self.pause_costs)
        costs = [np.interp(lengths_s, pause_lengths_s, pause_costs)]
        for model in self.duration_models:
            z_scores = np.log(lengths_s / model.median_length_s) / model.log_length_std
            costs.append(np.minimum(z_scores**2 / 2, MAX_LENGTH_COST))
        return -self.length_weight * np.array(costs)


def _select_best_per_class(step_segments: Ints, confidences: Floats) -> tuple[Ints, Floats]:
    """Return the most confident segment of each class, in order of time, and the confidences of those."""
    class_indices, _, _ = step_segments.T
    ranking = np.argsort(-confidences, kind="stable")
    _, best_ranks = np.unique(class_indices[ranking], return_index=True)
    selected_rows = np.sort(ranking[best_ranks])
    return step_segments[selected_rows], confidences[selected_rows]


def _shift_boundaries(spans_s: Floats, models: list[ClassDurationModel]) -> Floats:
    """Add each model's shifts to its span, scaled down where they exceed `MAX_SHRINK_FRACTION`."""
    shifts_s = np.array([(model.start_shift_s, model.end_shift_s) for model in models])
    shrink_fractions = -np.diff(shifts_s) / np.diff(spans_s)
    return spans_s + shifts_s * MAX_SHRINK_FRACTION / np.maximum(shrink_fractions, MAX_SHRINK_FRACTION)


def _find_overlaps(spans_s: Floats) -> Ints:
    """Return the indices of the spans that end after the next one starts."""
    starts_s, ends_s = spans_s.T
    return np.flatnonzero(ends_s[:-1] > starts_s[1:])


def _split_overlaps(spans_s: Floats) -> Floats:
    """Return spans in which overlapping neighbours meet at the midpoint of their overlap."""
    indices = _find_overlaps(spans_s)
    starts_s, ends_s = spans_s.T.copy()
    midpoints_s = (ends_s[indices] + starts_s[indices + 1]) / 2
    ends_s[indices] = midpoints_s
    starts_s[indices + 1] = midpoints_s
    return np.column_stack([starts_s, ends_s])
