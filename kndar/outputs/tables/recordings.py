"""The recordings table: the status and observed time of each recording."""

from collections.abc import Mapping

import pyarrow as pa

from kndar.core.names import normalize_name
from kndar.core.spans import sum_durations_s
from kndar.outputs.run_results import RecordingResult, RunResults
from kndar.outputs.tables.rows import Row, build_table

COLUMN_TYPES = {
    "status": pa.string(),
    "duration_s": pa.float64(),
    "observed_s": pa.float64(),
    "events": pa.int64(),
    "reason": pa.string(),
    "probabilities": pa.string(),
}


def build_recordings_table(results: RunResults) -> pa.Table:
    """Return the recordings of a run. With several tracks, each has a column of its observed time."""
    tracks = dict.fromkeys(track for result in results.recordings for track in result.tracks.values())
    track_columns = {track: f"{normalize_name(track)}_observed_s" for track in tracks if len(tracks) > 1}
    column_types = COLUMN_TYPES | dict.fromkeys(track_columns.values(), pa.float64())
    rows = [(result, _build_row(result, track_columns)) for result in results.recordings]
    return build_table(results, column_types, rows)


def _build_row(result: RecordingResult, track_columns: Mapping[str, str]) -> Row:
    row: Row = {
        "status": result.status,
        "duration_s": round(result.duration_s, 3),
        "observed_s": round(result.observed_s, 3),
        "events": len(result.accepted_segments),
        "reason": result.reason,
        "probabilities": result.probabilities_uri,
    }
    for track, column in track_columns.items():
        row[column] = round(sum_durations_s(result.observed_by_track.get(track, ())), 3)
    return row
