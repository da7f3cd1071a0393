"""The evaluate command."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kndar.config import DEFAULT_SETTINGS, Settings
from kndar.core.errors import InputError
from kndar.core.results import Result
from kndar.core.types import Segment, VideoId
from kndar.datasets.dataset import Dataset, get_id_sort_key
from kndar.datasets.loader import load_labels
from kndar.evaluation.bootstrap import compute_difference, compute_intervals
from kndar.evaluation.metrics import compute_metrics
from kndar.evaluation.records import ClassMetrics, ConfusionMatrix, MetricDifference, MetricIntervals
from kndar.outputs.tables.submission import read_predictions
from kndar.storage.filesystem import Location


@dataclass(frozen=True, kw_only=True)
class Evaluation(Result):
    """The result of `evaluate`. docs/commands.md defines the metrics."""

    overlap: float
    f1: float
    precision: float
    recall: float
    labelled_time: float
    boundary_error_s: float | None
    false_events: int
    false_events_per_hour: float | None
    true_events: int
    predicted_events: int
    per_class: list[ClassMetrics]
    confusion: ConfusionMatrix
    intervals: MetricIntervals
    unlabelled_videos: int
    """The number of predicted videos that have no labels, and are therefore not scored."""
    difference: MetricDifference | None
    """These predictions' metrics minus those of `against`, if that was given."""
    problems: list[dict[str, object]]

    def as_json(self) -> dict[str, Any]:
        fields = super().as_json()
        del fields["set_aside"]
        if self.difference is None:
            del fields["difference"]
        return fields

    def to_display_fields(self) -> dict[str, Any]:
        return {"metrics": self.as_json(), "lines": [problem["message"] for problem in self.problems]}


def evaluate(
    predictions: Location,
    labels: Location,
    *,
    against: Location | None = None,
    settings: Settings = DEFAULT_SETTINGS,
) -> Evaluation:
    """Score a submission or an events table on a label file or a dataset, optionally `against` another."""
    ground_truth = load_labels(labels, settings.dataset)
    if not ground_truth.labelled_recordings:
        raise InputError(f"{ground_truth.uri}: has no labels")
    segments = _read_comparable_predictions(predictions, ground_truth)
    difference = None
    if against:
        other_segments = _read_comparable_predictions(against, ground_truth)
        difference = compute_difference(
            segments, other_segments, ground_truth.labelled_recordings, ground_truth.classes
        )
    return Evaluation(
        **compute_metrics(segments, ground_truth.labelled_recordings, ground_truth.classes),
        intervals=compute_intervals(segments, ground_truth.labelled_recordings, ground_truth.classes),
        unlabelled_videos=len(_find_unlabelled_ids(segments, ground_truth)),
        difference=difference,
        problems=[problem.as_json() for problem in ground_truth.problems],
    )


def _read_comparable_predictions(location: Location, ground_truth: Dataset) -> list[Segment]:
    """Return the predictions at `location`. Raise if `ground_truth` has labels for none of their videos."""
    segments = read_predictions(location)
    unlabelled_ids = _find_unlabelled_ids(segments, ground_truth)
    if segments and all(segment.video_id in unlabelled_ids for segment in segments):
        raise InputError(
            f"{location}: none of its video ids (such as {min(unlabelled_ids, key=get_id_sort_key)}) "
            f"has labels in {ground_truth.uri} (such as {ground_truth.labelled_recordings[0].video_id})"
        )
    return segments


def _find_unlabelled_ids(segments: Sequence[Segment], ground_truth: Dataset) -> set[VideoId]:
    labelled_ids = {recording.video_id for recording in ground_truth.labelled_recordings}
    return {segment.video_id for segment in segments} - labelled_ids
