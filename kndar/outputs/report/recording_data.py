"""One recording as the JSON that the page's scripts read."""

from typing import Any

import numpy as np

from kndar.core.spans import intersect_spans, subtract_spans, sum_durations_s
from kndar.core.types import Segment, Span
from kndar.datasets.classes import Classes
from kndar.datasets.reviews.events import ReviewedEvent
from kndar.outputs.report.event_matching import EventMatch, LabelMatch, classify_outcome, match_events
from kndar.outputs.run_results import RecordingResult
from kndar.outputs.tables.rates import compute_observed_s_by_class, format_iso_week

# An event or a label is a list of these values, and not an object, which halves the size of a large page.
_REVIEW_FIELDS = ("number", "id", "start", "end", "review", "outcome")
_PREDICTION_FIELDS = ("confidence", "side", "runnerUp", "predicted", "label", "matched")
EVENT_FIELDS = (*_REVIEW_FIELDS, *_PREDICTION_FIELDS, "joints", "reasons", "picture")
LABEL_FIELDS = ("id", "start", "end", "outcome", "takenFor", "event", "overlap", "errors", "exact", "rightS")


def serialize_earlier_recording(result: RecordingResult, classes: Classes) -> dict[str, Any]:
    """Return only the fields that the rates need, for a recording that another run published."""
    recording = result.recording
    started_at = recording.started_at
    observed_s = compute_observed_s_by_class(result, classes.names)
    return {
        "id": str(recording.video_id),
        "driver": recording.driver,
        "earlier": True,
        "day": started_at.date().isoformat() if started_at else None,
        "week": format_iso_week(recording),
        "observedS": round(result.observed_s, 2),
        "observedByClass": {class_id: round(seconds, 2) for class_id, seconds in observed_s.items()},
        "covered": [],
        "labels": [],
        "events": [_serialize_review(event, None) for event in result.reviewed_events],
    }


def serialize_recording(result: RecordingResult, classes: Classes, is_scored: bool) -> dict[str, Any]:
    """Return all fields of a recording of this run. `is_scored` says whether the run's metrics include it."""
    recording = result.recording
    started_at = recording.started_at
    matches = match_events([] if result.is_fallback else result.events, recording, classes)
    observed_by_track = result.observed_by_track or {"actions": result.observed}
    return serialize_earlier_recording(result, classes) | {
        "earlier": False,
        "startedAt": started_at.replace(tzinfo=None).isoformat() if started_at else None,
        "details": list(recording.details.values()),
        "status": result.status,
        "reason": result.reason,
        "looking": list(result.gaze_durations_s.items()),
        "duration": result.duration_s,
        "unobserved": {
            track: np.round(subtract_spans(Span(0, result.duration_s), spans), 2).tolist()
            for track, spans in observed_by_track.items()
        },
        "covered": [(start_s, min(end_s, result.duration_s)) for start_s, end_s in recording.covered_spans],
        "scoredS": _compute_scored_s(result) if is_scored else None,
        "labels": [
            _serialize_label(label, match)
            for label, match in zip(recording.labels, matches.labels, strict=True)
        ],
        "events": [_serialize_event(result, event, matches.events) for event in result.reviewed_events],
    }


def _compute_scored_s(result: RecordingResult) -> float:
    """Return the time that is both observed and labelled. The events of a fallback model are not scored."""
    if result.is_fallback:
        return 0
    return sum(
        sum_durations_s(intersect_spans(span, result.recording.covered_spans)) for span in result.observed
    )


def _serialize_review(event: ReviewedEvent, match: EventMatch | None) -> list[Any]:
    segment = event.segment
    outcome = classify_outcome(event, match)
    return [event.event_id, segment.class_id, segment.start_s, segment.end_s, event.review, outcome]


def _serialize_event(
    result: RecordingResult, event: ReviewedEvent, matches: dict[Segment, EventMatch]
) -> list[Any]:
    """Return the values of `EVENT_FIELDS`. An event that a reviewer added has only `_REVIEW_FIELDS`."""
    predicted = event.predicted
    if not predicted:
        return _serialize_review(event, None)
    match = matches.get(predicted.segment)
    explanation = result.explanations[event.event_id - 1]
    return [
        *_serialize_review(event, match),
        round(predicted.confidence, 3),
        predicted.side,
        predicted.runner_up,
        predicted.segment.class_id,
        match.true_class if match else None,
        match.is_matched if match else None,
        explanation.sketch,
        explanation.reasons,
        explanation.thumbnail_uri,
    ]


def _serialize_label(label: Segment, match: LabelMatch) -> list[Any]:
    """Return the values of `LABEL_FIELDS`."""
    return [label.class_id, label.start_s, label.end_s, "right" if match.overlap else "wrong", *match]
