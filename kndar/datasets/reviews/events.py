"""Apply review decisions to predicted events. A decision applies to the events of every model."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kndar.core.spans import compute_overlap_s
from kndar.core.types import Event, Segment
from kndar.datasets.dataset import ReviewDecision, ReviewKind
from kndar.datasets.reviews.matching import is_mostly_inside


class ReviewedEvent(NamedTuple):
    """An event with the result of its reviews. `review` is None if no decision applies to it."""

    event_id: int
    """Counts from 1. Predicted events come first, so that no decision renumbers them."""
    segment: Segment
    review: ReviewKind | None
    predicted: Event | None
    """None if a reviewer added the event."""

    @property
    def is_counted(self) -> bool:
        """False if a reviewer rejected the event."""
        return self.review != "rejected"


def apply_review_decisions(
    events: Sequence[Event], decisions: Sequence[ReviewDecision], tracks: Mapping[int, str]
) -> list[ReviewedEvent]:
    """Return `events` after `decisions`, which are applied in order, and then the events that they add."""
    reviewed = [
        ReviewedEvent(event_id, event.segment, None, event) for event_id, event in enumerate(events, start=1)
    ]
    for decision in decisions:
        if decision.is_label:
            reviewed = _apply_label(reviewed, decision, tracks)
        else:
            reviewed = [
                _reject_event(event) if _is_rejected_by(event, decision) else event for event in reviewed
            ]
    return reviewed


def _apply_label(
    events: Sequence[ReviewedEvent], decision: ReviewDecision, tracks: Mapping[int, str]
) -> list[ReviewedEvent]:
    """Give the label to the event that matches it best, and reject the other matching events inside it."""
    label = decision.segment
    matches = [event for event in events if _matches_label(event, decision, tracks)]
    if not matches:
        return [*events, ReviewedEvent(len(events) + 1, label, "added", None)]
    best_match = max(
        matches,
        key=lambda event: (event.segment.class_id == label.class_id, compute_overlap_s(event.segment, label)),
    )
    updates = {
        event.event_id: _reject_event(event) for event in matches if is_mostly_inside(event.segment, label)
    }
    updates[best_match.event_id] = _assign_label(best_match, decision)
    return [updates.get(event.event_id, event) for event in events]


def _assign_label(event: ReviewedEvent, decision: ReviewDecision) -> ReviewedEvent:
    label = decision.segment
    if not event.predicted:
        return event._replace(segment=label, review="added")
    predicted = event.predicted.segment
    is_corrected = decision.review == "corrected" and predicted != label
    if is_corrected or predicted.class_id != label.class_id:
        return event._replace(segment=label, review="corrected")
    return event._replace(segment=predicted, review="confirmed")


def _matches_label(event: ReviewedEvent, decision: ReviewDecision, tracks: Mapping[int, str]) -> bool:
    if _is_displayed_prediction(event, decision):
        return True
    segment, label = event.segment, decision.segment
    if segment.class_id == label.class_id:
        return is_mostly_inside(segment, label) or (is_mostly_inside(label, segment) and event.is_counted)
    is_same_track = tracks.get(segment.class_id) == tracks.get(label.class_id)
    is_conflicting = is_same_track or segment.class_id == decision.predicted.class_id
    return is_conflicting and not event.review and is_mostly_inside(segment, label)


def _is_rejected_by(event: ReviewedEvent, decision: ReviewDecision) -> bool:
    is_inside = is_mostly_inside(event.segment, decision.segment)
    if decision.review == "clean":
        return is_inside and not event.review
    is_same_class = event.segment.class_id == decision.segment.class_id
    return (is_inside and is_same_class) or _is_displayed_prediction(event, decision)


def _is_displayed_prediction(event: ReviewedEvent, decision: ReviewDecision) -> bool:
    """Return whether `event` is the prediction that the reviewer saw."""
    return event.predicted is not None and event.predicted.segment == decision.predicted


def _reject_event(event: ReviewedEvent) -> ReviewedEvent:
    return event._replace(review="rejected")
