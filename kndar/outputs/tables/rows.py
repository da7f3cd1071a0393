"""The columns that the events and recordings tables share, and CSV encoding."""

from collections.abc import Iterable, Mapping

import pyarrow as pa

from kndar.datasets.reviews.csv_files import REVIEW_COLUMN
from kndar.datasets.tables.delimited_text import format_csv
from kndar.outputs.run_results import RecordingResult, RunResults

Row = dict[str, object]


def build_table(
    results: RunResults, column_types: Mapping[str, pa.DataType], rows: Iterable[tuple[RecordingResult, Row]]
) -> pa.Table:
    """Return a table of `rows`, with each one's video id, driver, model, run and manifest columns.

    A manifest column whose name is taken gets the prefix `recording_`.
    """
    recordings = [result.recording for result in results.recordings]
    has_integer_ids = all(isinstance(recording.video_id, int) for recording in recordings)
    types = {
        "video_id": pa.int64() if has_integer_ids else pa.string(),
        "driver": pa.string(),
        **column_types,
        "model": pa.string(),
        "run": pa.string(),
    }
    reserved_names = {*types, REVIEW_COLUMN}
    detail_columns = {
        name: f"recording_{name}" if name in reserved_names else name
        for recording in recordings
        for name in recording.details
    }
    types |= dict.fromkeys(detail_columns.values(), pa.string())
    complete_rows = []
    for result, row in rows:
        recording = result.recording
        origin = {
            "video_id": recording.video_id if has_integer_ids else str(recording.video_id),
            "driver": recording.driver,
            "model": result.model,
            "run": results.run,
        }
        details = {detail_columns[name]: value for name, value in recording.details.items()}
        complete_rows.append({**row, **origin, **details})
    return pa.Table.from_pylist(complete_rows, pa.schema(types))


def encode_csv(table: pa.Table) -> bytes:
    """Return `table` as UTF-8 CSV with a header row."""
    return format_csv(table.column_names, table.to_pylist()).encode()
