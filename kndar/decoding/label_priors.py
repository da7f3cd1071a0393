"""Estimate a decoder's length and pause models from labels, with pseudo-counts for small datasets."""

import itertools
from collections.abc import Sequence

import numpy as np

from kndar.core.arrays import Floats
from kndar.core.types import Segment
from kndar.datasets.dataset import Recording
from kndar.decoding.decoder import MAX_SCORED_LENGTH_S, ClassDurationModel, Decoder
from kndar.decoding.fusion import Fusion

DEFAULT_EVENT_COST = 1.0
# The median length when there are no labels.
DEFAULT_LENGTH_S = 5
DEFAULT_LOG_LENGTH_STD = 0.6
# Each class is shrunk towards the mean of all labels, and towards the default variance.
MEAN_PSEUDO_COUNT = 2
VARIANCE_PSEUDO_COUNT = 3
# The label count at which lengths and pauses have a weight of 0.5.
HALF_WEIGHT_LABEL_COUNT = 30

# Labels with a shorter gap are back to back.
MIN_PAUSE_S = 0.3
MAX_PAUSE_KNOT_S = MAX_SCORED_LENGTH_S / 4
PAUSE_KNOT_COUNT = 16
# A pause counts towards each knot that it exceeds by at most this ratio.
PAUSE_KNOT_TOLERANCE = 1.2
MAX_GAP_COST = 5

# Events are rounded if there are enough labels, and almost all their boundaries are in whole seconds.
MIN_WHOLE_SECONDS_LABEL_COUNT = 20
MIN_WHOLE_SECONDS_FRACTION = 0.95


def build_initial_decoder(
    recordings: Sequence[Recording], class_ids: Sequence[int], sample_hz: float
) -> Decoder:
    """Return a decoder with the lengths and pauses of the labels of `recordings`, and otherwise defaults."""
    labels = [label for recording in recordings for label in recording.labels]
    adjacent_pairs = (pair for recording in recordings for pair in itertools.pairwise(recording.labels))
    gaps_s = np.array([later.start_s - earlier.end_s for earlier, later in adjacent_pairs])
    pauses_s = gaps_s[gaps_s >= MIN_PAUSE_S]
    length_weight = len(labels) / (len(labels) + HALF_WEIGHT_LABEL_COUNT)
    return Decoder(
        sample_hz=sample_hz,
        duration_models=_fit_duration_models(labels, class_ids),
        fusion=Fusion(),
        event_cost=DEFAULT_EVENT_COST,
        # Uncertainty between classes divides their probability, but not that of background.
        background_bias=float(-np.log(len(class_ids)) / 2),
        length_weight=length_weight,
        back_to_back_cost=length_weight * _compute_back_to_back_cost(len(gaps_s), len(pauses_s)),
        pause_costs=_compute_pause_costs(pauses_s),
        whole_seconds=_are_in_whole_seconds(labels),
    )


def _fit_duration_models(
    labels: Sequence[Segment], class_ids: Sequence[int]
) -> tuple[ClassDurationModel, ...]:
    all_log_lengths = np.log([label.duration_s for label in labels] or [DEFAULT_LENGTH_S])
    prior_sum = MEAN_PSEUDO_COUNT * all_log_lengths.mean()
    prior_sum_of_squares = VARIANCE_PSEUDO_COUNT * DEFAULT_LOG_LENGTH_STD**2
    models = []
    for class_id in class_ids:
        label_indices = [index for index, label in enumerate(labels) if label.class_id == class_id]
        log_lengths = all_log_lengths[label_indices]
        mean = (log_lengths.sum() + prior_sum) / (len(log_lengths) + MEAN_PSEUDO_COUNT)
        sum_of_squares = ((log_lengths - mean) ** 2).sum()
        variance = (sum_of_squares + prior_sum_of_squares) / (len(log_lengths) + VARIANCE_PSEUDO_COUNT)
        models.append(ClassDurationModel(class_id, float(np.exp(mean)), float(np.sqrt(variance))))
    return tuple(models)


def _compute_back_to_back_cost(gap_count: int, pause_count: int) -> float:
    """Return the log odds of a pause between two labels, with a prior of 1 back-to-back pair in 4."""
    probability = (gap_count - pause_count + 1) / (gap_count + 4)
    return float(np.clip(np.log((1 - probability) / probability), 0, MAX_GAP_COST))


def _compute_pause_costs(pauses_s: Floats) -> tuple[tuple[float, float], ...]:
    """Return (length in seconds, cost) knots, from the Laplace-smoothed distribution function of `pauses_s`.

    Only pauses shorter than the median have a cost, so a long time without events is always free.
    """
    knots_s = np.geomspace(MIN_PAUSE_S, MAX_PAUSE_KNOT_S, PAUSE_KNOT_COUNT)
    cumulative_counts = (pauses_s[:, None] <= PAUSE_KNOT_TOLERANCE * knots_s).sum(axis=0)
    cumulative_probabilities = (cumulative_counts + 1) / (len(pauses_s) + 2)
    zero_cost_probability = cumulative_probabilities[-1].clip(max=0.5)
    costs = (np.log(zero_cost_probability) - np.log(cumulative_probabilities)).clip(0, MAX_GAP_COST)
    return tuple(zip(knots_s.tolist(), costs.tolist(), strict=True))


def _are_in_whole_seconds(labels: Sequence[Segment]) -> bool:
    if len(labels) < MIN_WHOLE_SECONDS_LABEL_COUNT:
        return False
    boundaries_s = np.array([label.span for label in labels])
    return bool(np.mean(boundaries_s % 1 == 0) > MIN_WHOLE_SECONDS_FRACTION)
