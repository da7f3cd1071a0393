"""Text files with one segment in each line: label tables, submissions and reviews."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from kndar.core.names import normalize_name
from kndar.core.types import Segment, Span, VideoId
from kndar.datasets.classes import Classes
from kndar.datasets.dataset import Recording, parse_video_id
from kndar.datasets.tables.delimited_text import (
    WHITESPACE,
    Row,
    detect_dialect,
    parse_class_id,
    parse_time_s,
    read_text,
    split_rows,
)

# The other names of each column, in order of precedence.
COLUMN_ALIASES = {
    "video_id": (
        "video",
        "id",
        "file",
        "filename",
        "file_name",
        "video_name",
        "path",
        "recording",
        "observation_id",
    ),
    "class_id": ("activity_id", "activity", "class", "label", "action", "class_name", "behavior"),
    "start_s": ("start", "start_time", "ts_start", "begin", "from", "onset"),
    "end_s": ("end", "end_time", "ts_end", "stop", "stop_time", "finish", "to"),
}
COLUMNS_BY_NAME = {name: column for column, aliases in COLUMN_ALIASES.items() for name in (column, *aliases)}
UNITS_S = {"s": 1.0, "sec": 1.0, "secs": 1.0, "seconds": 1.0, "ms": 1e-3, "msec": 1e-3, "milliseconds": 1e-3}
# Rounding removes the floating-point error of a unit conversion.
TIME_DECIMALS = 9
# A leading line with fewer numeric cells is a title. More are required above a header.
MIN_NUMERIC_CELLS = 2
MIN_NUMERIC_CELLS_ABOVE_HEADER = 3
# A header has this many of the columns under any name, or else this many under their canonical names.
MIN_RECOGNIZED_COLUMNS = 3
MIN_CANONICAL_COLUMNS = 2


class LabelRow(NamedTuple):
    """A segment, with the row that it was parsed from."""

    segment: Segment
    row: Row

    @property
    def class_name(self) -> str:
        return self.row["class_name"]


class _Heading(NamedTuple):
    column: str
    unit_s: float = 1.0


class _Header(NamedTuple):
    columns: list[str]
    start_unit_s: float = 1.0
    end_unit_s: float = 1.0


def read_segments(uri: str, classes: Classes | None = None) -> list[LabelRow]:
    """Read lines of `video_id class_id start_s end_s`, or the columns of a header in any order.

    The class column may also contain the names of `classes`.
    """
    text = re.sub(r"(?m)^[ \t]*#.*$", "", read_text(uri))
    separator, header_line, _ = detect_dialect(uri, text, _is_header, len(COLUMN_ALIASES))
    cells_by_line = dict(split_rows(uri, text, separator))
    last_line = max(cells_by_line, default=0)
    header = _Header([*COLUMN_ALIASES, "score"])
    labels: list[LabelRow] = []
    for line, cells in cells_by_line.items():
        if _is_header(cells):
            header = _parse_header(Row(uri, line, {}), cells)
        elif not labels and line < last_line and _is_title(cells, is_above_header=line < header_line):
            if (
                separator != WHITESPACE
                and not header_line
                and len(cells) >= len(COLUMN_ALIASES)
                and all(cells)
            ):
                # Probably a header with unrecognized names, so the column order is unknown. This raises.
                _parse_header(Row(uri, line, {}), cells)
        else:
            labels.append(_parse_label(uri, line, cells, header, classes))
    return labels


def parse_span(row: Row) -> Span:
    """Return the span in the columns `start_s` and `end_s`. Raise an `InputError` if it is reversed."""
    span = Span(row.parse_cell("start_s", parse_time_s), row.parse_cell("end_s", parse_time_s))
    if span.end_s < span.start_s:
        raise row.create_error(f"it ends at {span.end_s:g} s, before it starts at {span.start_s:g} s")
    return span


def _is_title(cells: list[str], is_above_header: bool) -> bool:
    numeric_cells = [cell for cell in cells if re.match(r"(?i)-?\d|class[\s_]*\d", cell)]
    return len(numeric_cells) < (MIN_NUMERIC_CELLS_ABOVE_HEADER if is_above_header else MIN_NUMERIC_CELLS)


def _parse_label(uri: str, line: int, cells: list[str], header: _Header, classes: Classes | None) -> LabelRow:
    row = Row(uri, line, dict.fromkeys(header.columns, "") | dict(zip(header.columns, cells, strict=False)))
    extra_cells = cells[len(header.columns) :]
    if len(cells) < len(COLUMN_ALIASES) or any(extra_cells):
        raise row.create_error(f"{len(cells)} values, where {', '.join(COLUMN_ALIASES)} are expected")
    video_id = row.parse_cell("video_id", parse_video_id)
    class_id = row.parse_cell("class_id", partial(_parse_class, classes))
    span = parse_span(row)
    start_s = round(span.start_s * header.start_unit_s, TIME_DECIMALS)
    end_s = round(span.end_s * header.end_unit_s, TIME_DECIMALS)
    return LabelRow(Segment(video_id, class_id, start_s, end_s), row)


def _parse_heading(cell: str) -> _Heading:
    """Return the canonical name and the unit of a header cell, such as `start (ms)` or `endMs`."""
    name = normalize_name(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", cell))
    stem, _, unit = name.rpartition("_")
    if unit in UNITS_S and COLUMNS_BY_NAME.get(stem) in ("start_s", "end_s"):
        return _Heading(COLUMNS_BY_NAME[stem], UNITS_S[unit])
    return _Heading(COLUMNS_BY_NAME.get(name, name))


def _is_header(cells: list[str]) -> bool:
    """Return whether `cells` are a header, even one with an unrecognized name."""
    recognized_columns = COLUMN_ALIASES.keys() & {_parse_heading(cell).column for cell in cells}
    canonical_columns = COLUMN_ALIASES.keys() & set(map(normalize_name, cells))
    return len(cells) >= len(COLUMN_ALIASES) and (
        len(recognized_columns) >= MIN_RECOGNIZED_COLUMNS or len(canonical_columns) >= MIN_CANONICAL_COLUMNS
    )


def _parse_header(row: Row, cells: list[str]) -> _Header:
    """Parse a header. If several cells name one column, the order of `COLUMN_ALIASES` decides."""
    names = list(map(normalize_name, cells))
    headings = list(map(_parse_heading, cells))
    # The trailing space keeps a duplicate of a canonical name from overwriting the selected column.
    columns = [f"{name} " if name in COLUMN_ALIASES else name for name in names]
    units_s = {}
    for column, aliases in COLUMN_ALIASES.items():
        indices = [index for index, heading in enumerate(headings) if heading.column == column]
        if not indices:
            has_frames = "frame" in "".join(names)
            hint = "times must be in seconds, not frames" if has_frames else "rename its columns"
            raise row.create_error(
                f"the header {', '.join(cells)} has no {column}; it needs {', '.join(COLUMN_ALIASES)}: {hint}"
            )
        ranks = {name: rank for rank, name in enumerate((column, *aliases))}
        # Any other name, such as one with a unit, ranks with the first alias.
        best_index = min(indices, key=lambda index: ranks.get(names[index], 1))
        columns[best_index] = column
        units_s[column] = headings[best_index].unit_s
    return _Header(columns, units_s["start_s"], units_s["end_s"])


def _parse_class(classes: Classes | None, text: str) -> int:
    """Parse a class id, or else the name of exactly one of `classes`."""
    try:
        return parse_class_id(text)
    except ValueError as error:
        names = classes.names if classes else {}
        matching_ids = [
            class_id for class_id, name in names.items() if normalize_name(name) == normalize_name(text)
        ]
        if len(matching_ids) == 1:
            return matching_ids[0]
        raise ValueError(f"{error}, or the name of one class in classes.txt") from error


def resolve_file_references(labels: Sequence[LabelRow], recordings: Sequence[Recording]) -> list[LabelRow]:
    """Convert each label whose `video_id` is a file name to that file's recording and its clock."""
    video_ids = {recording.video_id for recording in recordings}
    if all(label.segment.video_id in video_ids for label in labels):
        return list(labels)
    files_by_path = _index_source_paths(recordings)

    def resolve_label(label: LabelRow) -> LabelRow:
        (reference, class_id, start_s, end_s), row = label
        # An integer is always a video id, even if no recording has it.
        if reference in video_ids or isinstance(reference, int):
            return label
        files = files_by_path.get(reference.casefold().replace("\\", "/"))
        if not files:
            return label
        if len(files) > 1:
            raise row.create_error(
                f"several files are named {reference}; give its directory too, or its video_id"
            )
        [(video_id, offset_s)] = files
        return LabelRow(
            Segment(video_id, class_id, max(start_s + offset_s, 0), max(end_s + offset_s, 0)), row
        )

    return list(map(resolve_label, labels))


def _index_source_paths(recordings: Sequence[Recording]) -> dict[str, set[tuple[VideoId, float]]]:
    """Return the sources' video ids and offsets by each suffix of their paths, with and without extension."""
    files_by_path = defaultdict(set)
    for recording in recordings:
        for source in recording.sources:
            parts = source.uri.casefold().split("/")
            for start in range(len(parts)):
                path = "/".join(parts[start:])
                path_stem, _, _ = path.rpartition(".")
                files_by_path[path].add((recording.video_id, source.offset_s))
                files_by_path[path_stem].add((recording.video_id, source.offset_s))
    return files_by_path
