"""AI City's `user_id_N.csv` files, which list each action once for every camera."""

import itertools
import re
import statistics
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from kndar.core.errors import InputError
from kndar.core.names import normalize_name
from kndar.core.types import Span
from kndar.datasets.dataset import DatasetWarning
from kndar.datasets.layouts.aicity import AiCityTake, parse_take, parse_view
from kndar.datasets.tables.delimited_text import (
    Row,
    detect_dialect,
    parse_class_id,
    parse_time_s,
    read_text,
    split_rows,
)
from kndar.storage import filesystem

COLUMN_PATTERNS = {
    "file name": r"file_?name|file|video(_name)?",
    "view": r"(camera_)?view|camera",
    "start": r"start(_time|_s)?|st",
    "end": r"end(_time|_s)?|lt",
    "label": r"(label|class).*",
}
NO_ACTION_LABELS = ("na", "n_a", "none")
# A segment that contains this many others has a mistyped time.
MIN_NESTED_SEGMENTS = 2


class AiCityAnnotation(NamedTuple):
    """One action in one view, with the row that it was parsed from."""

    start_s: float
    end_s: float
    class_id: int
    row: Row

    @property
    def span(self) -> Span:
        return Span(self.start_s, self.end_s)


def read_annotations(
    uri: str, video_takes: Collection[AiCityTake], warnings: list[DatasetWarning]
) -> dict[AiCityTake, list[AiCityAnnotation]]:
    """Return the events of each take that the file labels. `video_takes` are the takes in its directory."""
    rows = list(_read_rows_with_takes(uri))
    matched_takes = _match_takes(uri, rows, video_takes, warnings)
    annotations_by_take: dict[AiCityTake, dict[str | None, list[AiCityAnnotation]]] = defaultdict(
        lambda: defaultdict(list)
    )
    reported_mismatches = set()
    for take, row in rows:
        if take not in matched_takes:
            continue
        file_name_view = parse_view(row["file name"])
        view = parse_view(row["view"]) or file_name_view
        if view != file_name_view and (take, view) not in reported_mismatches:
            reported_mismatches.add((take, view))
            cause = f"{row['file name']} is listed under the view {row['view']}"
            warnings.append(DatasetWarning(uri, row.line, cause, "used the view column"))
        # A view is counted even if none of its rows is valid.
        view_annotations = annotations_by_take[matched_takes[take]][view]
        if annotation := _parse_annotation(row, warnings):
            view_annotations.append(annotation)
    return {
        take: _merge_views(list(annotations_by_view.values()), warnings)
        for take, annotations_by_view in annotations_by_take.items()
    }


def _read_rows_with_takes(uri: str) -> Iterator[tuple[AiCityTake, Row]]:
    text = read_text(uri)
    dialect = detect_dialect(uri, text, _parse_header, len(COLUMN_PATTERNS))
    column_indices: dict[str, int] = {}
    file_name = ""
    for line, cells in split_rows(uri, text, dialect.separator):
        if header_indices := _parse_header(cells):
            column_indices = header_indices
            continue
        column_indices = column_indices or _infer_columns(cells)
        if not column_indices:
            continue  # a title
        values = {column: cells[index] for column, index in column_indices.items() if index < len(cells)}
        file_name = values.get("file name") or file_name  # an empty cell repeats the previous row's
        row = Row(uri, line, values | {"file name": file_name})
        take = parse_take(file_name)
        if not take:
            raise row.create_error(
                f"the file name {file_name!r} does not end in a driver and a take, as in user_id_1_2"
            )
        yield take, row
    if not column_indices:
        raise InputError(f"{uri}: no line gives a file name, a start time, an end time and a label")


def _parse_header(cells: list[str]) -> dict[str, int]:
    """Return the index of each column, or an empty mapping if `cells` are not a header."""
    column_indices: dict[str, int] = {}
    for index, cell in enumerate(cells):
        for column, pattern in COLUMN_PATTERNS.items():
            if re.fullmatch(pattern, normalize_name(cell)):
                column_indices.setdefault(column, index)
    return column_indices if column_indices.keys() >= COLUMN_PATTERNS.keys() - {"view"} else {}


def _infer_columns(cells: list[str]) -> dict[str, int]:
    """Return the index of each column from the values of a row, or an empty mapping if it is a title."""
    name_index = next((index for index, cell in enumerate(cells) if parse_take(cell)), None)
    start_index = next(
        (index for index, cell in enumerate(cells) if re.fullmatch(r"\d+:[\d:.,]+", cell)), None
    )
    if name_index is None or start_index is None:
        return {}
    return {
        "file name": name_index,
        "view": name_index + 1,
        "start": start_index,
        "end": start_index + 1,
        "label": start_index + 2,
    }


def _match_takes(
    uri: str,
    rows: list[tuple[AiCityTake, Row]],
    video_takes: Collection[AiCityTake],
    warnings: list[DatasetWarning],
) -> dict[AiCityTake, AiCityTake]:
    """Map each take in `rows` to one of `video_takes`. The driver id in a row or in `uri` may be mistyped."""
    first_rows = dict(reversed(rows))
    row_drivers = {take.driver for take in first_rows}
    video_drivers = {take.driver for take in video_takes}
    digits_match = re.search(r"\d+", filesystem.get_basename(uri))
    file_name_driver = int(digits_match[0]) if digits_match else None
    candidate_drivers = video_drivers & {file_name_driver} or video_drivers
    is_single_driver = len(candidate_drivers) == 1 and len(row_drivers) == 1
    matched_takes = {}
    for take, row in reversed(first_rows.items()):
        driver = min(candidate_drivers) if is_single_driver else take.driver
        video_take = AiCityTake(driver, take.take_id)
        if video_take not in video_takes:
            cause = f"no video in its directory matches {row['file name']}"
            warnings.append(DatasetWarning(uri, row.line, cause, "its rows are skipped"))
            continue
        if driver != take.driver or file_name_driver not in (None, take.driver):
            cause = f"the rows name driver {take.driver}, in a file named {filesystem.get_basename(uri)}"
            action = f"applied to driver {driver}, whose videos are in its directory"
            warnings.append(DatasetWarning(uri, row.line, cause, action))
        matched_takes[take] = video_take
    return matched_takes


def _parse_annotation(row: Row, warnings: list[DatasetWarning]) -> AiCityAnnotation | None:
    if normalize_name(row["label"]) in NO_ACTION_LABELS:
        return None
    if row["label"] and row["start"] and row["end"]:
        start_s = row.parse_cell("start", parse_time_s)
        end_s = row.parse_cell("end", parse_time_s)
        if start_s < end_s:
            return AiCityAnnotation(start_s, end_s, row.parse_cell("label", parse_class_id), row)
        cause = f"it does not end ({row['end']}) after it starts ({row['start']})"
    else:
        cause = "it lacks a label or a time"
    warnings.append(DatasetWarning(row.file, row.line, cause, "skipped"))
    return None


def _merge_views(
    views: list[list[AiCityAnnotation]], warnings: list[DatasetWarning]
) -> list[AiCityAnnotation]:
    """Return the union of the views' events, with median boundaries."""
    valid_annotations = sorted(
        (annotation for view in views for annotation in _drop_mistyped_segments(view, warnings)),
        key=lambda annotation: (annotation.class_id, annotation.start_s),
    )
    groups: list[list[AiCityAnnotation]] = []
    for annotation in valid_annotations:
        last_group = groups[-1] if groups else []
        if any(
            other.class_id == annotation.class_id and annotation.start_s < other.end_s for other in last_group
        ):
            last_group.append(annotation)
        else:
            groups.append([annotation])

    events = []
    for group in groups:
        start_s = statistics.median(annotation.start_s for annotation in group)
        end_s = statistics.median(annotation.end_s for annotation in group)
        event = group[0]._replace(start_s=start_s, end_s=end_s)
        if len(group) != len(views) or len({annotation.span for annotation in group}) > 1:
            cause = f"the views disagree on this event of class {event.class_id}"
            warnings.append(
                DatasetWarning(event.row.file, event.row.line, cause, f"kept as {start_s:g} to {end_s:g} s")
            )
        events.append(event)
    events.sort(key=lambda event: (event.span, event.class_id))
    for earlier, later in itertools.pairwise(events):
        if later.start_s < earlier.end_s:
            cause = f"it overlaps line {earlier.row.line}"
            warnings.append(DatasetWarning(later.row.file, later.row.line, cause, "kept both"))
    return events


def _drop_mistyped_segments(
    annotations: list[AiCityAnnotation], warnings: list[DatasetWarning]
) -> Iterator[AiCityAnnotation]:
    """Yield the `annotations` of one view that contain fewer than `MIN_NESTED_SEGMENTS` others."""
    for outer in annotations:
        contained_segments = {
            (inner.span, inner.class_id)
            for inner in annotations
            if outer.start_s <= inner.start_s and inner.end_s <= outer.end_s
        }
        nested_count = len(contained_segments) - 1  # `outer` contains itself
        if nested_count >= MIN_NESTED_SEGMENTS:
            cause = f"{outer.row['start']} to {outer.row['end']} contains {nested_count} other segments"
            warnings.append(
                DatasetWarning(outer.row.file, outer.row.line, cause, "skipped as a mistyped time")
            )
        else:
            yield outer
