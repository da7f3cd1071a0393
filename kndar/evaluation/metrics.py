"""The agreement of predicted segments with labels. Time that no label covers is not scored."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from kndar.core.spans import intersect_spans, merge_spans, sum_durations_s
from kndar.core.types import Segment, Span, VideoId
from kndar.datasets.classes import Classes
from kndar.datasets.dataset import Recording
from kndar.datasets.labels.coverage import restrict_to_track
from kndar.evaluation.matching import compute_overlap_score, find_f1_matches, find_overlap_matches
from kndar.evaluation.records import ClassMetrics, ConfusionMatrix, Metrics

BACKGROUND = "background"
MIN_COVERED_S = 1.0

SpansByVideo = Mapping[VideoId, Sequence[Span]]


def compute_metrics(
    predictions: Iterable[Segment],
    recordings: Sequence[Recording],
    classes: Classes,
    observed: SpansByVideo | None = None,
) -> Metrics:
    """Return all metrics, pooled over `recordings`. `false_events_per_hour` is None without `observed`."""

    def drop_background(segments: Iterable[Segment]) -> list[Segment]:
        return [segment for segment in segments if segment.class_id != 0 or 0 in classes.names]

    predicted = drop_background(filter_scorable_by_track(predictions, recordings, classes.tracks))
    labels = drop_background(label for recording in recordings for label in recording.labels)
    matches = find_overlap_matches(predicted, labels)
    f1_match_count = len(find_f1_matches(predicted, labels))
    false_event_count = len(predicted) - len(matches)
    boundary_errors_s = []
    for label, prediction in matches:
        boundary_errors_s += [abs(label.start_s - prediction.start_s), abs(label.end_s - prediction.end_s)]
    covered_hours = compute_covered_hours(recordings, observed or {})
    overlaps_s = compute_overlaps_by_class(labels, predicted)
    detected_s = sum(by_class[label.class_id] for label, by_class in zip(labels, overlaps_s, strict=True))
    return Metrics(
        overlap=compute_overlap_score(predicted, labels),
        f1=_divide_or_zero(2 * f1_match_count, len(predicted) + len(labels)),
        precision=_divide_or_zero(f1_match_count, len(predicted)),
        recall=_divide_or_zero(f1_match_count, len(labels)),
        labelled_time=_divide_or_zero(detected_s, sum_durations_s(label.span for label in labels)),
        boundary_error_s=statistics.median(boundary_errors_s) if boundary_errors_s else None,
        false_events=false_event_count,
        false_events_per_hour=false_event_count / covered_hours if covered_hours else None,
        true_events=len(labels),
        predicted_events=len(predicted),
        per_class=_compute_class_metrics(predicted, labels, [label for label, _ in matches], classes),
        confusion=_compute_confusion_matrix(predicted, labels),
    )


def filter_scorable(predictions: Iterable[Segment], covered_spans: SpansByVideo) -> list[Segment]:
    """Return the predictions that extend into `covered_spans`. They are not clipped to it."""
    scorable = []
    for prediction in predictions:
        covered_s = sum_durations_s(
            intersect_spans(prediction.span, covered_spans.get(prediction.video_id, ()))
        )
        if covered_s > min(MIN_COVERED_S, prediction.duration_s / 2):
            scorable.append(prediction)
    return scorable


def filter_scorable_by_track(
    predictions: Iterable[Segment], recordings: Sequence[Recording], tracks: Mapping[int, str]
) -> list[Segment]:
    """Apply `filter_scorable` to each track, with the time that `recordings` cover on that track."""
    predictions_by_track = defaultdict(list)
    for prediction in predictions:
        predictions_by_track[tracks.get(prediction.class_id)].append(prediction)
    scorable = []
    for track, track_predictions in predictions_by_track.items():
        other_class_ids = {class_id for class_id, other_track in tracks.items() if other_track != track}
        covered_spans = {
            recording.video_id: restrict_to_track(recording, other_class_ids).covered_spans
            for recording in recordings
        }
        scorable += filter_scorable(track_predictions, covered_spans)
    return scorable


def compute_covered_hours(recordings: Iterable[Recording], observed: SpansByVideo) -> float:
    """Return the duration that is both `observed` and covered by labels."""
    covered_s = sum(
        sum_durations_s(intersect_spans(span, recording.covered_spans))
        for recording in recordings
        for span in observed.get(recording.video_id, ())
    )
    return covered_s / 3600


def compute_overlaps_by_class(
    segments: Sequence[Segment], others: Iterable[Segment]
) -> list[dict[int, float]]:
    """Return for each of `segments` its overlap in seconds with each class of `others`, by default 0."""
    spans: dict[VideoId, dict[int, list[Span]]] = defaultdict(lambda: defaultdict(list))
    for other in others:
        spans[other.video_id][other.class_id].append(other.span)
    for spans_by_class in spans.values():
        for class_spans in spans_by_class.values():
            class_spans[:] = merge_spans(class_spans)
    overlaps_s: list[dict[int, float]] = [defaultdict(float) for _ in segments]
    for segment, by_class in zip(segments, overlaps_s, strict=True):
        for class_id, class_spans in spans[segment.video_id].items():
            by_class[class_id] = sum_durations_s(intersect_spans(segment.span, class_spans))
    return overlaps_s


def find_covering_classes(segments: Sequence[Segment], others: Iterable[Segment]) -> list[int | str]:
    """Return for each of `segments` the class of `others` that overlaps it most; the same class in a tie."""
    return [
        _select_covering_class(segment, overlaps_s)
        for segment, overlaps_s in zip(segments, compute_overlaps_by_class(segments, others), strict=True)
    ]


def _select_covering_class(segment: Segment, overlaps_s: Mapping[int, float]) -> int | str:
    if not any(overlaps_s.values()):
        return BACKGROUND
    # Rounding to microseconds stops floating-point error from breaking a tie.
    return max(
        overlaps_s, key=lambda class_id: (round(overlaps_s[class_id], 6), class_id == segment.class_id)
    )


def _compute_class_metrics(
    predicted: Sequence[Segment],
    labels: Sequence[Segment],
    matched_labels: Sequence[Segment],
    classes: Classes,
) -> list[ClassMetrics]:
    """Return each class's precision and recall, by the matches of the overlap metric."""
    predicted_counts = Counter(segment.class_id for segment in predicted)
    label_counts = Counter(label.class_id for label in labels)
    match_counts = Counter(label.class_id for label in matched_labels)
    return [
        ClassMetrics(
            class_id=class_id,
            class_name=classes.get_name(class_id),
            true_events=label_counts[class_id],
            predicted_events=predicted_counts[class_id],
            precision=_divide_or_zero(match_counts[class_id], predicted_counts[class_id]),
            recall=_divide_or_zero(match_counts[class_id], label_counts[class_id]),
        )
        for class_id in sorted(label_counts + predicted_counts)
    ]


def _compute_confusion_matrix(predicted: Sequence[Segment], labels: Sequence[Segment]) -> ConfusionMatrix:
    """Count each label under the class that overlaps it most, and unlabelled predictions as background."""
    counts: Counter[tuple[int | str, int | str]] = Counter()
    for label, predicted_class in zip(labels, find_covering_classes(labels, predicted), strict=True):
        counts[label.class_id, predicted_class] += 1
    for prediction, true_class in zip(predicted, find_covering_classes(predicted, labels), strict=True):
        if true_class == BACKGROUND:
            counts[BACKGROUND, prediction.class_id] += 1
    classes: list[int | str] = [*sorted({segment.class_id for segment in (*predicted, *labels)}), BACKGROUND]
    return ConfusionMatrix(
        classes=classes, counts=[[counts[row, column] for column in classes] for row in classes]
    )


def _divide_or_zero(numerator: float, denominator: float) -> float:
    return numerator / denominator if denominator else 0.0
