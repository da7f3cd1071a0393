"""Remove a driver from published runs, keeping the events of all other drivers."""

import csv
from functools import partial
from typing import Any

import pyarrow as pa

from kndar.erasure.plan import ErasurePlan, JsonDocument
from kndar.erasure.subject import ErasureSubject
from kndar.outputs import result_files
from kndar.outputs.report.embedded_data import read_embedded_data, replace_embedded_data
from kndar.outputs.tables.rows import encode_csv
from kndar.storage import artifacts, filesystem
from kndar.storage.layout import RUN_MARKER, Store

RECORDINGS_FILE = "recordings.parquet"
REPORT_FILE = "report.html"
# Any other column may come from a manifest, and name a co-driver.
UNREDACTED_COLUMNS = ("video_id", "class_name", "status", "model", "run", "track", "side", "review")

TableRow = dict[str, Any]


def read_run_recordings(store: Store) -> dict[str, list[TableRow]]:
    """Return each run's recordings by its directory. An interrupted run may have none."""
    run_uris = store.list_run_files()
    recordings: dict[str, list[TableRow]] = {filesystem.get_parent_uri(uri): [] for uri in run_uris}
    for uri in run_uris:
        if filesystem.get_basename(uri) == RECORDINGS_FILE and artifacts.has_format_marker(uri):
            recordings[filesystem.get_parent_uri(uri)] = _read_table(uri).to_pylist()
    return recordings


def redact_run(plan: ErasurePlan, directory: str, recordings: list[TableRow], erased_keys: set[str]) -> None:
    """Plan the changes to the run in `directory`. It is deleted if it is incomplete or only the driver's."""
    get_uri = partial(filesystem.join_uri, directory)
    if not recordings or not filesystem.get_file_info(get_uri(RUN_MARKER)):
        if _contains_driver_name(plan.subject, recordings) or _has_driver_in_partial_output(plan, directory):
            plan.delete_directory(directory, last=RECORDINGS_FILE)
        return
    video_ids = {str(row["video_id"]) for row in recordings if plan.subject.matches_name(row["driver"])}
    if len(video_ids) == len(recordings):
        plan.delete_directory(directory, last=RECORDINGS_FILE)
        return

    events = _redact_table(plan.subject, _read_table(get_uri("events.parquet")))
    summary = artifacts.read_json(get_uri(RUN_MARKER))
    summary_updates = {
        "event_count": len([review for review in events["review"].to_pylist() if review != "rejected"]),
        "features": [key for key in summary["features"] if key not in erased_keys],
    }
    _redact_summary_and_report(plan, directory, video_ids, summary_updates)
    # A nightly run's rates also include drivers who have no recording in its run.
    if (rates := _redact_table_file(plan.subject, get_uri("rates.parquet"))) is not None:
        _write_table_with_csv(plan, get_uri("rates"), rates)
    if (results := _redact_table_file(plan.subject, get_uri(result_files.RESULTS_FILE))) is not None:
        _write_table(plan, get_uri(result_files.RESULTS_FILE), results)
    if _contains_driver_name(plan.subject, recordings):
        _redact_submission(plan, get_uri(summary["files"]["submission"]), video_ids)
        _write_table_with_csv(plan, get_uri("events"), events)
        other_recordings = _redact_table(plan.subject, _read_table(get_uri(RECORDINGS_FILE)))
        _write_table_with_csv(plan, get_uri("recordings"), other_recordings)


def _redact_summary_and_report(
    plan: ErasurePlan, directory: str, video_ids: set[str], summary_updates: JsonDocument
) -> None:
    """Metrics that count the driver are removed, since they cannot be computed again without the labels."""
    get_uri = partial(filesystem.join_uri, directory)
    page = filesystem.read_text(get_uri(REPORT_FILE))
    data = read_embedded_data(page)
    is_scored = any(row["covered"] for row in data["recordings"] if row["id"] in video_ids)
    metrics_update = {"metrics": None} if is_scored else {}
    plan.redact_json(get_uri(RUN_MARKER), lambda summary: summary | summary_updates | metrics_update)
    if filesystem.get_file_info(get_uri("metrics.json")):
        if is_scored:
            plan.delete_files([get_uri("metrics.json")])
        else:
            plan.redact_json(get_uri("metrics.json"))

    # The report is rewritten after the metrics, since only it records whether they count the driver.
    redacted = data | metrics_update
    for field in ("setAside", "cameras"):  # each row starts with a video id
        redacted[field] = [row for row in data[field] if row[0] not in video_ids]
    redacted = plan.redactor.redact_value(redacted)
    if redacted != data:
        plan.write_bytes(get_uri(REPORT_FILE), replace_embedded_data(page, redacted).encode())


def _redact_submission(plan: ErasurePlan, uri: str, video_ids: set[str]) -> None:
    lines = filesystem.read_text(uri).splitlines(keepends=True)
    plan.write_bytes(uri, "".join(line for line in lines if _parse_video_id(line) not in video_ids).encode())


def _parse_video_id(submission_line: str) -> str | None:
    cells = next(csv.reader([submission_line], delimiter=" "))
    return cells[0] if cells else None


def _contains_driver_name(subject: ErasureSubject, recordings: list[TableRow]) -> bool:
    return any(subject.matches_any_name(row.values()) for row in recordings)


def _has_driver_in_partial_output(plan: ErasurePlan, directory: str) -> bool:
    """Return whether an interrupted run's report holds the driver, or without one, its submission."""
    for uri in plan.list_files(directory, REPORT_FILE):
        if data := read_embedded_data(filesystem.read_bytes(uri).decode(errors="replace")):
            return plan.redactor.redact_value(data) != data
    for uri in plan.list_files(directory, ".txt"):
        lines = filesystem.read_bytes(uri).decode(errors="replace").splitlines()
        if plan.subject.video_ids.intersection(map(_parse_video_id, lines)):
            return True
    return False


def _redact_table_file(subject: ErasureSubject, uri: str) -> pa.Table | None:
    """Return the redacted table at `uri`, or None if it is absent or has no row of the driver."""
    if not filesystem.get_file_info(uri):
        return None
    table = _read_table(uri)
    redacted = _redact_table(subject, table)
    return redacted if len(redacted) < len(table) else None


def _redact_table(subject: ErasureSubject, table: pa.Table) -> pa.Table:
    """Return `table` without the driver's rows, and with null for their name in the other rows."""
    rows = [row for row in table.to_pylist() if not subject.matches_name(row["driver"])]
    for row in rows:
        for column, value in row.items():
            if column not in UNREDACTED_COLUMNS and subject.matches_name(value):
                row[column] = None
    return pa.Table.from_pylist(rows, table.schema)


def _read_table(uri: str) -> pa.Table:
    table, _ = artifacts.read_table(uri)
    return table


def _write_table(plan: ErasurePlan, uri: str, table: pa.Table) -> None:
    """Replace the rows of the Parquet file at `uri`, keeping its metadata."""
    plan.changes[uri] = partial(artifacts.write_table, uri, table, artifacts.read_metadata(uri))


def _write_table_with_csv(plan: ErasurePlan, stem_uri: str, table: pa.Table) -> None:
    plan.write_bytes(f"{stem_uri}.csv", encode_csv(table))
    _write_table(plan, f"{stem_uri}.parquet", table)
