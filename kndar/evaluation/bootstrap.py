"""95% confidence intervals of metrics, from resampling the scored drivers."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from kndar.core.arrays import Floats
from kndar.core.spans import sum_durations_s
from kndar.core.types import Segment
from kndar.datasets.classes import Classes
from kndar.datasets.dataset import Recording, normalize_driver_name
from kndar.evaluation.metrics import SpansByVideo, compute_covered_hours, compute_metrics
from kndar.evaluation.records import MetricDifference, MetricIntervals

METRIC_NAMES = ("overlap", "f1", "precision", "recall", "labelled_time", "false_events_per_hour")
RESAMPLE_COUNT = 2000


def compute_intervals(
    predictions: Iterable[Segment],
    recordings: Sequence[Recording],
    classes: Classes,
    observed: SpansByVideo | None = None,
) -> MetricIntervals:
    """Return the interval of each of `METRIC_NAMES`. All are None if `recordings` have one driver."""
    return _compute_limits(_resample_metrics(_compute_terms(predictions, recordings, classes, observed)))


def compute_difference(
    predictions: Iterable[Segment],
    baseline: Iterable[Segment],
    recordings: Sequence[Recording],
    classes: Classes,
) -> MetricDifference:
    """Return the metrics of `predictions` minus those of `baseline`, with intervals from paired resamples."""
    terms = _compute_terms(predictions, recordings, classes)
    baseline_terms = _compute_terms(baseline, recordings, classes)
    differences = _divide_terms(terms.sum(axis=0)) - _divide_terms(baseline_terms.sum(axis=0))
    overlap, f1, precision, recall, labelled_time, _ = differences.tolist()
    return MetricDifference(
        overlap=overlap,
        f1=f1,
        precision=precision,
        recall=recall,
        labelled_time=labelled_time,
        false_events_per_hour=None,  # the observed time is unknown
        intervals=_compute_limits(_resample_metrics(terms) - _resample_metrics(baseline_terms)),
    )


def _compute_terms(
    predictions: Iterable[Segment],
    recordings: Sequence[Recording],
    classes: Classes,
    observed: SpansByVideo | None = None,
) -> Floats:
    """Return the numerator and denominator of each of `METRIC_NAMES`, with shape (drivers, metrics, 2).

    A recording without a driver counts as a separate driver.
    """
    recordings_by_driver = defaultdict(list)
    for recording in recordings:
        recordings_by_driver[normalize_driver_name(recording.driver) or recording.video_id].append(recording)
    predictions_by_id = defaultdict(list)
    for prediction in predictions:
        predictions_by_id[prediction.video_id].append(prediction)
    rows = []
    for group in recordings_by_driver.values():
        segments = (segment for recording in group for segment in predictions_by_id[recording.video_id])
        metrics = compute_metrics(segments, group, classes)
        labelled_s = sum_durations_s(label.span for recording in group for label in recording.labels)
        ratios_and_denominators = (
            (metrics["overlap"], metrics["true_events"] + metrics["false_events"]),
            (metrics["f1"], metrics["true_events"] + metrics["predicted_events"]),
            (metrics["precision"], metrics["predicted_events"]),
            (metrics["recall"], metrics["true_events"]),
            (metrics["labelled_time"], labelled_s),
        )
        terms = [(ratio * denominator, denominator) for ratio, denominator in ratios_and_denominators]
        covered_hours = compute_covered_hours(group, observed) if observed else np.nan
        rows.append([*terms, (metrics["false_events"], covered_hours)])
    return np.array(rows)


def _divide_terms(terms: Floats) -> Floats:
    """Divide each numerator by its denominator. The result is 0 where the denominator is."""
    numerators, denominators = terms[..., 0], terms[..., 1]
    return numerators / np.where(denominators == 0, np.inf, denominators)


def _resample_metrics(terms: Floats) -> Floats:
    """Return the metrics of each resample of the drivers, or NaN if there is only one driver."""
    driver_count = len(terms)
    probabilities = np.full(driver_count, 1 / driver_count)
    draw_counts = np.random.default_rng(0).multinomial(driver_count, probabilities, RESAMPLE_COUNT)
    metrics = _divide_terms(np.tensordot(draw_counts, terms, 1))
    return metrics if driver_count > 1 else np.full_like(metrics, np.nan)


def _compute_limits(resampled_metrics: Floats) -> MetricIntervals:
    percentiles = np.percentile(resampled_metrics, (2.5, 97.5), axis=0).T
    return {
        name: None if np.isnan(limits).any() else limits.tolist()
        for name, limits in zip(METRIC_NAMES, percentiles, strict=True)
    }
