"""Metrics of detected repetitions against labelled ones."""

from collections import Counter
from collections.abc import Sequence
from itertools import batched
from typing import TypedDict

from kndar.core.spans import intersect_spans, sum_durations_s
from kndar.core.types import Segment, Span
from kndar.evaluation.metrics import filter_scorable
from kndar.evaluation.records import RunMetrics
from kndar.outputs.run_results import RecordingResult

# An unlabelled span is background if it is longer than this, which exceeds any pause between repetitions.
MIN_BACKGROUND_DURATION_S = 5.0


class RepetitionMetrics(TypedDict):
    """Each metric is None if its denominator is 0."""

    repetition_f1: float | None
    counts_within_one: float | None
    """The fraction of labelled (recording, class) pairs whose predicted count is off by at most 1."""
    untaught_time_reported: float | None
    """The fraction of background time that predictions cover."""


class GestureRunMetrics(RunMetrics, RepetitionMetrics):
    """The metrics of a run that counts gestures."""


def compute_repetition_metrics(results: Sequence[RecordingResult]) -> RepetitionMetrics:
    """Score the events of `results` against the labels of their recordings."""
    true_positive_count = 0
    prediction_and_label_count = 0
    count_errors = []
    background_s = 0.0
    false_positive_s = 0.0
    for result in results:
        recording = result.recording
        predictions = filter_scorable(
            (event.segment for event in result.events), {recording.video_id: recording.covered_spans}
        )
        true_positive_count += _count_true_positives(predictions, recording.labels)
        prediction_and_label_count += len(predictions) + len(recording.labels)

        predicted_counts = Counter(prediction.class_id for prediction in predictions)
        true_counts = Counter(label.class_id for label in recording.labels)
        count_errors += [abs(predicted_counts[class_id] - count) for class_id, count in true_counts.items()]

        background_spans = _find_background_spans(result)
        background_s += sum_durations_s(background_spans)
        false_positive_s += sum(
            sum_durations_s(intersect_spans(prediction.span, background_spans)) for prediction in predictions
        )
    errors_within_one = [error for error in count_errors if error <= 1]
    return {
        "repetition_f1": _divide_or_none(2 * true_positive_count, prediction_and_label_count),
        "counts_within_one": _divide_or_none(len(errors_within_one), len(count_errors)),
        "untaught_time_reported": _divide_or_none(false_positive_s, background_s),
    }


def _divide_or_none(numerator: float, denominator: float) -> float | None:
    return numerator / denominator if denominator else None


def _find_background_spans(result: RecordingResult) -> list[Span]:
    """Return the covered spans between labels that are longer than `MIN_BACKGROUND_DURATION_S`."""
    recording = result.recording
    label_boundaries_s = [t_s for label in recording.labels for t_s in label.span]
    gap_boundaries_s = [0, *label_boundaries_s, result.duration_s]
    return [
        covered_gap
        for start_s, end_s in batched(gap_boundaries_s, 2, strict=True)
        for covered_gap in intersect_spans(Span(start_s, end_s), recording.covered_spans)
        if sum_durations_s([covered_gap]) > MIN_BACKGROUND_DURATION_S
    ]


def _count_true_positives(predictions: Sequence[Segment], labels: Sequence[Segment]) -> int:
    """Count the predictions whose midpoint is inside an unmatched label of the same class."""
    unmatched_labels = list(labels)
    true_positive_count = 0
    for prediction in predictions:
        midpoint_s = sum(prediction.span) / 2
        for index, label in enumerate(unmatched_labels):
            if label.start_s > midpoint_s:
                break
            if label.class_id == prediction.class_id and midpoint_s <= label.end_s:
                del unmatched_labels[index]
                true_positive_count += 1
                break
    return true_positive_count
