"""Format the challenge's submission file, and read predictions back from it or from an events table."""

import csv
import io
import math
from collections.abc import Iterable

from kndar.core.errors import InputError
from kndar.core.types import Segment
from kndar.datasets.dataset import parse_video_id
from kndar.datasets.labels.annotation_tools import read_labels
from kndar.datasets.reviews.csv_files import PREDICTED_COLUMNS, REVIEW_COLUMN, parse_predicted_segment
from kndar.storage import artifacts, filesystem

SEGMENT_COLUMNS = ("video_id", "class_id", "start_s", "end_s")


def round_to_whole_seconds(segment: Segment) -> Segment:
    """Round both times, with halves up. If they coincide, use the second that holds the midpoint."""
    start_s = math.floor(segment.start_s + 0.5)
    end_s = math.floor(segment.end_s + 0.5)
    if start_s == end_s:
        start_s = math.floor((segment.start_s + segment.end_s) / 2)
        end_s = start_s + 1
    return segment._replace(start_s=start_s, end_s=end_s)


def format_submission(segments: Iterable[Segment]) -> str:
    """Return one space-separated line per segment: video id, class id, and start and end in seconds."""
    text = io.StringIO()
    csv.writer(text, delimiter=" ", lineterminator="\n").writerows(map(round_to_whole_seconds, segments))
    return text.getvalue()


def read_predictions(location: filesystem.Location) -> list[Segment]:
    """Read a submission, or the model's output before review from an events table in CSV or Parquet."""
    uri = filesystem.resolve_uri(location)
    if uri.lower().endswith(".parquet"):
        return _read_parquet_predictions(uri)
    segments = []
    for label_row in read_labels(uri):
        if predicted := parse_predicted_segment(label_row):
            segments.append(predicted)
        elif label_row.row[REVIEW_COLUMN].lower() not in ("added", "clean"):
            segments.append(label_row.segment)
    return segments


def _read_parquet_predictions(uri: str) -> list[Segment]:
    table, _ = artifacts.read_table(uri)
    if set(PREDICTED_COLUMNS) <= set(table.column_names):
        table = table.select(["video_id", *PREDICTED_COLUMNS]).drop_null().rename_columns(SEGMENT_COLUMNS)
    if any(name not in table.column_names or table[name].null_count for name in SEGMENT_COLUMNS):
        raise InputError(f"{uri}: every row needs {', '.join(SEGMENT_COLUMNS)}")
    return [
        Segment(parse_video_id(str(row["video_id"])), row["class_id"], row["start_s"], row["end_s"])
        for row in table.select(SEGMENT_COLUMNS).to_pylist()
    ]
