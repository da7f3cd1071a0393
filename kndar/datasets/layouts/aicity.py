"""The AI City layout, in which each video's file name gives its driver, take and view."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from kndar.core.types import VideoId
from kndar.datasets.dataset import DatasetWarning, Recording, Source, parse_video_id
from kndar.datasets.layouts.video_directory import VIDEO_SUFFIXES
from kndar.datasets.tables.delimited_text import Row, read_text
from kndar.storage import filesystem

TAKES_PER_DRIVER = 100
# `id` must start a word, or a dashcam's VID_2027_01_04 would be driver 2027.
TAKE_PATTERN = re.compile(
    r"(?i)(?:user(?:id)?|(?<![a-z])id)[\W_]*(\d{1,12})[\W_]+(?:no[\W_]*audio[\W_]*)?(\d{1,2})(?!\d)"
)


class AiCityTake(NamedTuple):
    """One session of one driver, recorded by up to three cameras."""

    driver: int
    take_id: int

    @property
    def assigned_id(self) -> int:
        """A video id that is independent of other recordings, so it is stable when some are added."""
        return self.driver * TAKES_PER_DRIVER + self.take_id


def parse_take(name: str) -> AiCityTake | None:
    """Return the driver and take in a file name, or None."""
    match = TAKE_PATTERN.search(name)
    return AiCityTake(int(match[1]), int(match[2])) if match else None


def parse_view(name: str) -> str | None:
    """Return the view that `name` contains: `dash`, `rear`, `right` or None."""
    match = re.search("dash|rear|right", name.lower())
    return match[0] if match else None


def is_annotation_file(name: str) -> bool:
    """Return whether the file name `name` is like `user_id_24026.csv`."""
    return bool(re.fullmatch(r"(?i)user[\W_]*(id)?[\W_]*\d+.*\.csv", name))


def is_challenge_layout(uris: Collection[str]) -> bool:
    """Return whether most videos have the challenge's names, or some do and its CSV files are present."""
    names = [filesystem.get_basename(uri).lower() for uri in uris]
    video_names = [name for name in names if name.endswith(VIDEO_SUFFIXES)]
    matching_count = len([name for name in video_names if parse_take(name) and parse_view(name)])
    if "video_ids.csv" in names or any(map(is_annotation_file, names)):
        return matching_count > 0
    return matching_count > len(video_names) / 2


def find_takes(
    files: Mapping[str, filesystem.FileInfo], warnings: list[DatasetWarning]
) -> dict[AiCityTake, list[Source]]:
    """Return the videos of each take, sorted by driver and then take."""
    sources_by_take: dict[AiCityTake, dict[str, Source]] = defaultdict(dict)
    for uri, file_info in files.items():
        name = filesystem.get_basename(uri)
        if not name.lower().endswith(VIDEO_SUFFIXES):
            continue
        take = parse_take(name)
        view = parse_view(name)
        if not take or not view:
            cause = "not named like Dashboard_user_id_1_NoAudio_2.MP4"
            warnings.append(DatasetWarning(uri, None, cause, "skipped"))
        elif view in sources_by_take[take]:
            cause = f"same driver, take and view as {sources_by_take[take][view].uri}"
            warnings.append(DatasetWarning(uri, None, cause, "skipped"))
        else:
            sources_by_take[take][view] = Source(view, "video", uri, file_info.version)
    return {
        take: [sources_by_view[view] for view in sorted(sources_by_view)]
        for take, sources_by_view in sorted(sources_by_take.items())
    }


class SuppliedId(NamedTuple):
    """A video id from `video_ids.csv`, with its row for error messages."""

    video_id: VideoId
    row: Row


def read_video_ids(uri: str) -> dict[AiCityTake, SuppliedId]:
    """Read lines of an id and the names of its videos, with any quoting and separator."""
    ids_by_take: dict[AiCityTake, SuppliedId] = {}
    takes_by_id: dict[VideoId, AiCityTake] = {}
    for line, content in enumerate(read_text(uri).splitlines(), start=1):
        cells = [cell.strip(" '\"") for cell in re.split(r"[,;\t|]", content)]
        takes = set(filter(None, map(parse_take, cells)))
        if not takes:
            continue
        row = Row(uri, line, {"video_id": next((cell for cell in cells if not parse_take(cell)), "")})
        video_id = row.parse_cell("video_id", parse_video_id)
        if len(takes) > 1:
            raise row.create_error("its videos are of different drivers or takes")
        [take] = takes
        ids_by_take.setdefault(take, SuppliedId(video_id, row))
        takes_by_id.setdefault(video_id, take)
        if ids_by_take[take].video_id != video_id or takes_by_id[video_id] != take:
            raise row.create_error(
                f"an earlier line gives id {video_id} to other videos, or these videos another id"
            )
    return ids_by_take


def create_recordings(
    sources_by_take: Mapping[AiCityTake, list[Source]], ids_uri: str | None, warnings: list[DatasetWarning]
) -> dict[AiCityTake, Recording]:
    """Return a recording for each take, with its id in the file `ids_uri`, or else its `assigned_id`."""
    supplied_ids = read_video_ids(ids_uri) if ids_uri else {}
    for take, (video_id, row) in supplied_ids.items():
        if take not in sources_by_take:
            cause = f"the dataset has no video with id {video_id}"
            warnings.append(DatasetWarning(row.file, row.line, cause, "skipped"))
    rows_by_id = dict(supplied_ids.values())
    recordings = {}
    for take, sources in sources_by_take.items():
        video_id = supplied_ids[take].video_id if take in supplied_ids else take.assigned_id
        if ids_uri and take not in supplied_ids:
            cause = f"it does not list {filesystem.get_basename(sources[0].uri)}"
            if video_id in rows_by_id:
                raise rows_by_id[video_id].create_error(
                    f"{cause}, whose assigned id would also be {video_id}; add it"
                )
            warnings.append(DatasetWarning(ids_uri, None, cause, f"assigned the id {video_id}"))
        recordings[take] = Recording(video_id, str(take.driver), tuple(sources))
    return recordings
