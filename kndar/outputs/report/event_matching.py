"""Match the events and labels of one recording, so that the page can total any filtered subset of them."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from kndar.core.spans import compute_iou, compute_overlap_s
from kndar.core.types import Event, Segment
from kndar.datasets.classes import Classes
from kndar.datasets.dataset import Recording
from kndar.datasets.reviews.events import ReviewedEvent
from kndar.evaluation.matching import find_f1_matches, find_overlap_matches
from kndar.evaluation.metrics import (
    compute_overlaps_by_class,
    filter_scorable_by_track,
    find_covering_classes,
)


class LabelMatch(NamedTuple):
    """How the predictions match one label. The field order is that of `LABEL_FIELDS`."""

    predicted_class: int | str
    """The predicted class that covers most of the label, or background."""
    event_id: int | None
    """The 1-based id of the event of that class which covers most of the label."""
    overlap: float
    """The intersection over union with its match under the overlap metric, or 0 without one."""
    boundary_errors_s: Sequence[float]
    is_f1_match: bool
    correct_s: float
    """The seconds of the label that events of its class cover."""


class EventMatch(NamedTuple):
    """How the labels match one predicted event."""

    true_class: int | str
    """The labelled class that covers most of the event, or background."""
    is_matched: bool


class RecordingMatches(NamedTuple):
    """The matches of one recording's events, and of its labels in their order."""

    events: dict[Segment, EventMatch]
    """Only the events that lie in labelled time."""
    labels: list[LabelMatch]


def match_events(events: Sequence[Event], recording: Recording, classes: Classes) -> RecordingMatches:
    """Match `events` with the labels of `recording`, by the rules of the metrics."""
    event_ids = {event.segment: event_id for event_id, event in enumerate(events, start=1)}
    predictions = filter_scorable_by_track(event_ids, [recording], classes.tracks)
    labels = recording.labels
    matches = dict(find_overlap_matches(predictions, labels))
    exact_matches = dict(find_f1_matches(predictions, labels))
    predicted_classes = find_covering_classes(labels, predictions)
    overlaps_by_class = compute_overlaps_by_class(labels, predictions)
    label_matches = []
    for label, predicted_class, overlaps_s in zip(labels, predicted_classes, overlaps_by_class, strict=True):
        overlaps_by_event_id = {
            event_ids[prediction]: compute_overlap_s(prediction, label)
            for prediction in predictions
            if prediction.class_id == predicted_class
        }
        match = matches.get(label)
        errors_s = [match.start_s - label.start_s, match.end_s - label.end_s] if match else []
        label_matches.append(
            LabelMatch(
                predicted_class=predicted_class,
                event_id=max(overlaps_by_event_id, key=overlaps_by_event_id.__getitem__, default=None),
                overlap=round(compute_iou(label, match), 5) if match else 0,
                boundary_errors_s=[round(abs(error_s), 3) for error_s in errors_s],
                is_f1_match=label in exact_matches,
                correct_s=round(overlaps_s[label.class_id], 3),
            )
        )
    matched_predictions = set(matches.values())
    event_matches = {
        prediction: EventMatch(true_class, prediction in matched_predictions)
        for prediction, true_class in zip(
            predictions, find_covering_classes(predictions, labels), strict=True
        )
    }
    return RecordingMatches(event_matches, label_matches)


def classify_outcome(event: ReviewedEvent, match: EventMatch | None) -> Literal["right", "wrong"] | None:
    """Return the prediction's outcome by its review decision, or else by `match`. None without either."""
    if event.review:
        has_same_class = event.predicted and event.predicted.segment.class_id == event.segment.class_id
        return "right" if event.is_counted and has_same_class else "wrong"
    if match:
        return "right" if match.is_matched else "wrong"
    return None
