"""Reviews in CSV files: a run's `events.csv` with its `review` column filled in."""

from collections.abc import Sequence

from kndar.core.errors import InputError
from kndar.core.types import Segment
from kndar.datasets.dataset import ReviewKind
from kndar.datasets.labels.label_tables import LabelRow, read_segments
from kndar.datasets.reviews.records import ReviewRecord, create_decision
from kndar.datasets.tables.delimited_text import parse_class_id, parse_time_s

REVIEW_COLUMN = "review"
PREDICTED_COLUMNS = ("predicted_class_id", "predicted_start_s", "predicted_end_s")
REVIEW_KIND_ALIASES: dict[ReviewKind, tuple[str, ...]] = {
    "confirmed": ("confirmed", "confirm", "correct", "ok", "yes", "y"),
    "corrected": ("corrected",),
    "rejected": ("rejected", "reject", "no", "n"),
    "added": ("added",),
    "clean": ("clean",),
}


def read_reviews(uri: str) -> list[ReviewRecord]:
    """Read the reviews in a CSV file. Raise an `InputError` if it has no `review` column."""
    labels, reviews = split_reviews(read_segments(uri))
    if labels:
        raise InputError(f"{uri}: has no {REVIEW_COLUMN} column; start from a run's events.csv")
    return reviews


def split_reviews(rows: Sequence[LabelRow]) -> tuple[list[LabelRow], list[ReviewRecord]]:
    """Return the rows that have no `review` column, and the reviews. A row with an empty cell is neither."""
    labels = [label for label in rows if REVIEW_COLUMN not in label.row.cells]
    reviews = [_parse_review(label) for label in rows if label.row[REVIEW_COLUMN]]
    return labels, reviews


def parse_predicted_segment(label: LabelRow) -> Segment | None:
    """Return the segment in `PREDICTED_COLUMNS`, or None if one of them is empty."""
    row = label.row
    if not all(row[column] for column in PREDICTED_COLUMNS):
        return None
    class_column, start_column, end_column = PREDICTED_COLUMNS
    return Segment(
        label.segment.video_id,
        row.parse_cell(class_column, parse_class_id),
        row.parse_cell(start_column, parse_time_s),
        row.parse_cell(end_column, parse_time_s),
    )


def _parse_review(label: LabelRow) -> ReviewRecord:
    row = label.row
    kind = row.parse_cell(REVIEW_COLUMN, _parse_review_kind)
    predicted = None if kind == "added" else parse_predicted_segment(label)
    decision = create_decision(kind, label.segment, predicted, row["model"])
    return ReviewRecord(decision, row.file, row.line, label.class_name, row["track"])


def _parse_review_kind(text: str) -> ReviewKind:
    for kind, aliases in REVIEW_KIND_ALIASES.items():
        if text.lower() in aliases:
            return kind
    raise ValueError(f"it must be {', '.join(REVIEW_KIND_ALIASES)} or empty")
