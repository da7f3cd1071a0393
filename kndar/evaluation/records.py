"""The types of metrics. They are dictionaries, since results and stored runs expose them as JSON."""

from typing import TypedDict

MetricIntervals = dict[str, list[float] | None]
"""The lower and upper 95% limit of each metric, by name. None where it cannot be estimated."""


class ClassMetrics(TypedDict):
    """The precision and recall of one class, by the matches of the overlap metric."""

    class_id: int
    class_name: str
    true_events: int
    predicted_events: int
    precision: float
    recall: float


class ConfusionMatrix(TypedDict):
    """Event counts by true and predicted class."""

    classes: list[int | str]
    """Class ids, and then `"background"`."""
    counts: list[list[int]]
    """A row for each true class, with a column for each predicted one."""


class HeadlineMetrics(TypedDict):
    """The summary metrics, each from 0 to 1. `precision` and `recall` use the matches of `f1`."""

    overlap: float
    f1: float
    precision: float
    recall: float
    labelled_time: float
    """The fraction of labelled time that predictions of the same class overlap."""


class Metrics(HeadlineMetrics):
    """All the metrics of one set of predictions."""

    boundary_error_s: float | None
    """The median absolute error of the starts and ends of matched events."""
    false_events: int
    false_events_per_hour: float | None
    true_events: int
    predicted_events: int
    per_class: list[ClassMetrics]
    confusion: ConfusionMatrix


class RunMetrics(Metrics):
    """The metrics that are stored with a run."""

    intervals: MetricIntervals
    submission: HeadlineMetrics
    """Of the submission file, whose events are in whole seconds and do not overlap."""
    drivers_in_training: list[str]


class MetricDifference(HeadlineMetrics):
    """The metrics of one set of predictions minus those of another."""

    false_events_per_hour: float | None
    intervals: MetricIntervals
