"""The events table: one row for each event, after review decisions."""

from datetime import timedelta

import pyarrow as pa

from kndar.datasets.classes import Classes
from kndar.datasets.reviews.csv_files import REVIEW_COLUMN
from kndar.datasets.reviews.events import ReviewedEvent
from kndar.outputs.run_results import RecordingResult, RunResults
from kndar.outputs.tables.rows import Row, build_table

COLUMN_TYPES = {
    "class_id": pa.int64(),
    "class_name": pa.string(),
    "start_s": pa.float64(),
    "end_s": pa.float64(),
    "confidence": pa.float64(),
    "event": pa.int64(),
    "track": pa.string(),
    "side": pa.string(),
    "event_at": pa.string(),
    "predicted_class_id": pa.int64(),
    "predicted_start_s": pa.float64(),
    "predicted_end_s": pa.float64(),
}


def build_events_table(results: RunResults) -> pa.Table:
    """Return the events of a run. `review` is the last column, for users to fill in."""
    events = [(result, event) for result in results.recordings for event in result.reviewed_events]
    rows = [(result, _build_row(result, event, results.classes)) for result, event in events]
    reviews = pa.array([event.review for _, event in events], pa.string())
    return build_table(results, COLUMN_TYPES, rows).append_column(REVIEW_COLUMN, reviews)


def _build_row(result: RecordingResult, event: ReviewedEvent, classes: Classes) -> Row:
    segment = event.segment
    predicted = event.predicted
    row: Row = {
        "class_id": segment.class_id,
        "class_name": classes.get_name(segment.class_id),
        "start_s": segment.start_s,
        "end_s": segment.end_s,
        "event": event.event_id,
        "track": result.tracks.get(segment.class_id, predicted.track if predicted else None),
    }
    if started_at := result.recording.started_at:
        row["event_at"] = (started_at + timedelta(seconds=segment.start_s)).isoformat(" ", "seconds")
    if predicted:
        row |= {
            "confidence": round(predicted.confidence, 4),
            "side": predicted.side if predicted.segment.class_id == segment.class_id else None,
            "predicted_class_id": predicted.segment.class_id,
            "predicted_start_s": predicted.segment.start_s,
            "predicted_end_s": predicted.segment.end_s,
        }
    return row
