"""A directory of videos: consecutive files form a trip, and each top-level directory is a vehicle."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from kndar.core.concurrency import map_concurrently
from kndar.datasets.cameras.file_names import parse_camera_view, parse_start_time
from kndar.datasets.dataset import FileAssignment, Recording, Source, parse_video_id
from kndar.storage import filesystem

VIDEO_SUFFIXES: tuple[str, ...] = (
    ".mp4",
    ".mov",
    ".mkv",
    ".avi",
    ".ts",
    ".m4v",
    ".mts",
    ".m2ts",
    ".mpg",
    ".webm",
)
VIDEO_SUFFIXES += (".wmv", ".flv", ".dav", ".h264", ".264", ".h265", ".265", ".hevc")
# A dashcam's loop files last up to ten minutes. A file name gives no duration, so this one is assumed.
MAX_FILE_DURATION_S = 11 * 60
MAX_TRIP_DURATION_S = 12 * 3600
# A creation time in a header may be that of a copy, so such a file must start this close to another's end.
BOUNDARY_TOLERANCE_S = 3

HeaderReader = Callable[[str], tuple[datetime, float] | None]
"""Returns a video's creation time and its duration in seconds, or None if its header lacks them."""

_Trips = dict[tuple[str, str], list[FileAssignment]]
"""The files of each trip, by vehicle and video id."""


class _NewVideo(NamedTuple):
    uri: str
    start_time: datetime | None
    duration_s: float
    has_time_in_name: bool


def read_video_directory(
    root_uri: str,
    files: Mapping[str, filesystem.FileInfo],
    stored_assignments: Mapping[str, FileAssignment],
    read_header: HeaderReader,
) -> tuple[list[Recording], dict[str, FileAssignment]]:
    """Return a recording for each trip, and the assignment of each file by URI.

    `stored_assignments` never change. A file that is in them but not in `files` is a source with no version.
    """
    assignments = dict(stored_assignments)
    trips: _Trips = defaultdict(list)
    for assignment in stored_assignments.values():
        trips[assignment.vehicle, assignment.video_id].append(assignment)
    new_uris = [uri for uri in files if uri.lower().endswith(VIDEO_SUFFIXES) and uri not in assignments]
    for video in _read_start_times(new_uris, read_header):
        assignment = _assign_video(video, root_uri, trips)
        assignments[video.uri] = assignment
        trips[assignment.vehicle, assignment.video_id].append(assignment)

    sources_by_id = defaultdict(list)
    for uri, assignment in sorted(assignments.items()):
        version = files[uri].version if uri in files else None
        source = Source(assignment.view, "video", uri, version, assignment.offset_s)
        sources_by_id[assignment.video_id].append(source)
    recordings = [_create_recording(trip[0], sources_by_id[trip[0].video_id]) for trip in trips.values()]
    return recordings, assignments


def _read_start_times(uris: Sequence[str], read_header: HeaderReader) -> list[_NewVideo]:
    """Return the videos in order of start time, which comes from the file name or else from the header."""
    start_times = {uri: parse_start_time(filesystem.get_basename(uri)) for uri in uris}
    untimed_uris = [uri for uri in uris if not start_times[uri]]
    headers = dict(zip(untimed_uris, map_concurrently(read_header, untimed_uris), strict=True))
    videos = []
    for uri in uris:
        start_time, duration_s = headers.get(uri) or (start_times[uri], MAX_FILE_DURATION_S)
        videos.append(_NewVideo(uri, start_time, duration_s, has_time_in_name=uri not in headers))
    return sorted(videos, key=lambda video: (video.start_time or datetime.min, video.uri))


def _assign_video(video: _NewVideo, root_uri: str, trips: _Trips) -> FileAssignment:
    """Assign `video` to the most recently created trip that it continues, or else to a new trip."""
    path = video.uri.removeprefix(f"{root_uri}/")
    if "/" in path:
        vehicle, _, path_in_vehicle = path.partition("/")
    else:
        vehicle = filesystem.get_basename(root_uri)
        path_in_vehicle = path
    path_stem, _, _ = path.rpartition(".")
    video_id = f"{vehicle}/{video.start_time:%Y%m%d_%H%M%S}" if video.has_time_in_name else path_stem
    if (vehicle, video_id) in trips:
        video_id = path
    assignment = FileAssignment(
        video_id=video_id,
        view=parse_camera_view(path_in_vehicle),
        offset_s=0,
        vehicle=vehicle,
        started_at=video.start_time.isoformat(" ") if video.start_time else "",
        max_next_start_s=video.duration_s + BOUNDARY_TOLERANCE_S,
    )
    if not video.start_time:
        return assignment
    for (trip_vehicle, trip_id), trip in reversed(trips.items()):
        trip_started_at = trip[0].started_at
        if trip_vehicle != vehicle or not trip_started_at:
            continue
        offset_s = (video.start_time - datetime.fromisoformat(trip_started_at)).total_seconds()
        if _is_continuation(trip, offset_s, video.has_time_in_name):
            return assignment._replace(video_id=trip_id, offset_s=offset_s, started_at=trip_started_at)
    return assignment


def _is_continuation(trip: Sequence[FileAssignment], offset_s: float, has_time_in_name: bool) -> bool:
    """Return whether a file that starts `offset_s` after `trip` belongs to it.

    A file that starts before the trip does not, since it would shift the trip's clock.
    """
    if not -BOUNDARY_TOLERANCE_S <= offset_s < MAX_TRIP_DURATION_S:
        return False
    if has_time_in_name:
        return offset_s <= max(file.offset_s + file.max_next_start_s for file in trip)
    window_s = 2 * BOUNDARY_TOLERANCE_S  # centred on the end of a file
    return any(
        0 <= file.offset_s + file.max_next_start_s - offset_s <= window_s
        for file in trip
        if file.max_next_start_s > window_s
    )


def _create_recording(first_file: FileAssignment, sources: Sequence[Source]) -> Recording:
    details = {"vehicle": first_file.vehicle}
    if first_file.started_at:
        details["started_at"] = first_file.started_at
    sorted_sources = tuple(sorted(sources, key=lambda source: (source.view, source.offset_s)))
    return Recording(parse_video_id(first_file.video_id), first_file.vehicle, sorted_sources, details=details)
