"""The manifest layout: `recordings.csv` lists every file."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import cast

from kndar.core.concurrency import map_concurrently
from kndar.core.errors import InputError
from kndar.core.limits import MAX_DURATION_S, MAX_HOURS
from kndar.core.names import normalize_name
from kndar.core.types import Stream, VideoId
from kndar.datasets.dataset import (
    DatasetWarning,
    FileKind,
    Recording,
    Source,
    VideoOverrides,
    normalize_driver_name,
    parse_video_id,
)
from kndar.datasets.dates import parse_datetime
from kndar.datasets.tables.delimited_text import (
    Row,
    format_csv,
    parse_flag,
    parse_number,
    parse_offset_s,
    read_rows,
)
from kndar.storage import filesystem

REQUIRED_COLUMNS = ("video_id", "driver", "view", "path")
OPTIONAL_COLUMNS = (
    "kind",
    "width",
    "height",
    "offset_s",
    "mirrored",
    "rotation_deg",
    "aspect",
    "video_track",
)
FILE_KINDS = ("video", "keypoints", "scores", "sensors")
MIN_ASPECT = 0.1
MAX_ASPECT = 10


def read_manifest(
    uri: str, files: Mapping[str, filesystem.FileInfo], warnings: list[DatasetWarning]
) -> list[Recording]:
    """Read a manifest. `files` is its directory's listing by URI, which saves a request for each file."""
    rows = _normalize_view_names(_normalize_driver_names(read_rows(uri, REQUIRED_COLUMNS)))
    if not rows:
        raise InputError(f"{uri}: lists no recordings")
    source_uris = [
        filesystem.join_uri(filesystem.get_parent_uri(uri), row.parse_cell("path", str).replace("\\", "/"))
        for row in rows
    ]
    unlisted_uris = sorted(set(source_uris) - files.keys())
    unlisted_infos = map_concurrently(filesystem.get_file_info, unlisted_uris)
    file_infos = {**files, **dict(zip(unlisted_uris, unlisted_infos, strict=True))}

    rows_by_video_id: dict[VideoId, dict[Source, Row]] = defaultdict(dict)
    for row, source_uri in zip(rows, source_uris, strict=True):
        source = _parse_source(row, source_uri, file_infos[source_uri])
        rows_by_source = rows_by_video_id[row.parse_cell("video_id", parse_video_id)]
        if source in rows_by_source:
            cause = f"it repeats line {rows_by_source[source].line}"
            warnings.append(DatasetWarning(uri, row.line, cause, "skipped"))
        elif source.version is None:
            cause = f"there is no file {source_uri}"
            warnings.append(DatasetWarning(uri, row.line, cause, "skipped, unless the store has its tables"))
        rows_by_source.setdefault(source, row)
        if row["started_at"] and not parse_datetime(row["started_at"]):
            cause = f"started_at is {row['started_at']!r}, which is not a time such as 2027-01-31 08:00"
            warnings.append(DatasetWarning(uri, row.line, cause, "its events have no clock time or week"))
    return [
        _create_recording(video_id, rows_by_source, warnings)
        for video_id, rows_by_source in rows_by_video_id.items()
    ]


def format_manifest(recordings: Iterable[Recording], directory: str) -> str:
    """Return the content of a manifest of `recordings`, with paths relative to `directory`."""
    rows = []
    for recording in recordings:
        for source in recording.sources:
            row: dict[str, object] = {
                "video_id": recording.video_id,
                "driver": recording.driver,
                "view": source.view,
                "path": source.uri.removeprefix(f"{directory}/"),
                "kind": source.kind,
                "offset_s": source.offset_s,
                "mirrored": source.mirrored,
            }
            if source.size_px:
                row["width"], row["height"] = source.size_px
            rows.append(row | source.video_overrides._asdict() | recording.details)
    column_names = list(dict.fromkeys(name for row in rows for name in row))
    return format_csv(column_names, rows)


def _normalize_driver_names(rows: list[Row]) -> list[Row]:
    """Use each driver's first spelling, so that `Ann Lee` and `ann  lee` are never in different folds."""
    names_by_key: dict[str, str] = {}
    normalized_rows = []
    for row in rows:
        name = " ".join(unicodedata.normalize("NFC", row["driver"]).split())
        name = names_by_key.setdefault(normalize_driver_name(name), name)
        normalized_rows.append(replace(row, cells={**row.cells, "driver": name}))
    return normalized_rows


def _normalize_view_names(rows: list[Row]) -> list[Row]:
    """Replace a view name in full-width letters by its NFKC form, if another row uses that form."""
    views = {normalize_name(row["view"]) for row in rows}
    nfkc_views = (normalize_name(unicodedata.normalize("NFKC", row["view"])) for row in rows)
    return [
        replace(row, cells={**row.cells, "view": view}) if view and view in views else row
        for row, view in zip(rows, nfkc_views, strict=True)
    ]


def _parse_source(row: Row, uri: str, file_info: filesystem.FileInfo | None) -> Source:
    return Source(
        view=row.parse_cell("view", _parse_view),
        kind=row.parse_cell("kind", _parse_kind) if row["kind"] else "video",
        uri=uri,
        version=file_info.version if file_info else None,
        offset_s=row.parse_cell("offset_s", _parse_offset_s) if row["offset_s"] else 0.0,
        mirrored=row.parse_cell("mirrored", parse_flag) if row["mirrored"] else False,
        size_px=_parse_frame_size(row),
        video_overrides=VideoOverrides(
            row.parse_cell("rotation_deg", _parse_rotation_deg) if row["rotation_deg"] else None,
            row.parse_cell("aspect", _parse_aspect) if row["aspect"] else None,
            row.parse_cell("video_track", _parse_video_track) if row["video_track"] else None,
        ),
    )


def _create_recording(
    video_id: VideoId, rows_by_source: dict[Source, Row], warnings: list[DatasetWarning]
) -> Recording:
    first_row = next(iter(rows_by_source.values()))
    driver = first_row["driver"]
    details: dict[str, str] = {}
    rows_by_start: dict[tuple[Stream, float], Row] = {}
    for source, row in rows_by_source.items():
        if row.parse_cell("driver", str) != driver:
            raise row.create_error(f"recording {video_id} has the driver {driver!r} on line {first_row.line}")
        earlier_row = rows_by_start.setdefault((source.stream, source.offset_s), row)
        if earlier_row is not row:
            cause = (
                f"line {earlier_row.line} already gives the stream {source.stream} of recording {video_id}"
            )
            hint = "if one file follows the other, give their offset_s"
            if source.kind != "scores":
                raise row.create_error(f"{cause}; {hint}")
            warnings.append(DatasetWarning(row.file, row.line, cause, f"their mean is taken, so {hint}"))
        extra_cells = {
            name: cell
            for name, cell in row.cells.items()
            if cell and name not in REQUIRED_COLUMNS + OPTIONAL_COLUMNS
        }
        details = extra_cells | details  # the earliest row takes precedence
    sources = sorted(rows_by_source, key=lambda source: (source.stream, source.offset_s))
    return Recording(video_id, driver, tuple(sources), details=details)


def _parse_frame_size(row: Row) -> tuple[float, float] | None:
    if not row["width"] and not row["height"]:
        return None
    return row.parse_cell("width", _parse_positive_float), row.parse_cell("height", _parse_positive_float)


def _parse_view(text: str) -> str:
    if not normalize_name(text):
        raise ValueError("it must contain a letter or a digit")
    return normalize_name(text)


def _parse_kind(text: str) -> FileKind:
    singular_name = normalize_name(text).replace("_", "").removesuffix("s")
    for kind in FILE_KINDS:
        if kind.removesuffix("s") == singular_name:
            return cast(FileKind, kind)
    raise ValueError(f"it must be one of {', '.join(FILE_KINDS)}")


def _parse_offset_s(text: str) -> float:
    offset_s = parse_offset_s(text)
    if abs(offset_s) > MAX_DURATION_S:
        raise ValueError(f"the limit is {MAX_HOURS} hours from the start of the recording")
    return offset_s


def _parse_positive_float(text: str) -> float:
    value = parse_number(text)
    if value <= 0:
        raise ValueError("it must be above 0")
    return value


def _parse_rotation_deg(text: str) -> int:
    angle_deg = parse_number(re.sub(r"(?i)\s*(°|deg\w*)$", "", text))
    if angle_deg % 90 != 0:
        raise ValueError("it must be 0, 90, 180 or 270, clockwise")
    return int(angle_deg) % 360


def _parse_aspect(text: str) -> float:
    """Parse a ratio such as `16:9`, `16/9`, `16x9` or `1.78`."""
    # A spreadsheet interprets 16:9 as a time, and saves it as 16:09:00.
    ratio_text = re.sub(r"(:\d+):00$", r"\1", text.lower())
    terms = [_parse_positive_float(term) for term in re.split(r"\s*[:/x]\s*", ratio_text)]
    aspect = terms[0] / terms[1] if len(terms) > 1 else terms[0]
    if not MIN_ASPECT <= aspect <= MAX_ASPECT:
        raise ValueError("it must be an aspect ratio such as 16:9")
    return aspect


def _parse_video_track(text: str) -> int:
    track = parse_number(text)
    if track < 1 or not track.is_integer():
        raise ValueError("it must be the index of a video track, counted from 1")
    return int(track)
