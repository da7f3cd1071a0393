"""Detect the files in which the tracked person is where the camera's other files show a passenger."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from kndar.catalog.table_metadata import VideoTableMetadata
from kndar.core.types import VideoId
from kndar.datasets.dataset import Recording, Source
from kndar.pose.driver_localization import MAX_LEAN_DISTANCE, SAME_OCCUPANT_DISTANCE

# Of two people in one frame the larger drives, unless the other is tracked in this many times the trips.
OVERRIDE_TRIP_RATIO = 3
# Of two people who are tracked in one trip, one below this size ratio is further from the camera.
MAX_PASSENGER_SIZE_RATIO = 0.8


class _NeckPosition(NamedTuple):
    x_px: float
    y_px: float
    body_size_px: float


class _FileOccupants(NamedTuple):
    video_id: VideoId
    source: Source
    positions: Sequence[_NeckPosition]
    """The tracked person first."""


@dataclass(eq=False)
class _OccupantCluster:
    """The occupants of one seat, across files."""

    position: _NeckPosition
    sources: list[Source] = field(default_factory=list)
    """The files in which the occupant of this seat was the tracked person."""
    video_ids: set[VideoId] = field(default_factory=set)


def find_passenger_files(
    recordings: Sequence[Recording], metadata: Mapping[Source, VideoTableMetadata]
) -> set[Source]:
    """Compare the files of each camera: one view of one vehicle or, if there is none, of one driver."""
    files_by_camera = defaultdict(list)
    for recording in recordings:
        owner = recording.details.get("vehicle", recording.driver)
        for source in recording.sources:
            if source in metadata and metadata[source].occupant_positions:
                positions = [_NeckPosition(*values) for values in metadata[source].occupant_positions]
                camera = (owner, source.view, metadata[source].size_px)
                files_by_camera[camera].append(_FileOccupants(recording.video_id, source, positions))
    clusters = (cluster for files in files_by_camera.values() for cluster in _find_passenger_clusters(files))
    return {source for cluster in clusters for source in cluster.sources}


def _find_passenger_clusters(files: Sequence[_FileOccupants]) -> Iterator[_OccupantCluster]:
    clusters: list[_OccupantCluster] = []
    # Each pair is the presumed driver, and the presumed passenger.
    pairs: set[tuple[_OccupantCluster, _OccupantCluster]] = set()
    tracked_by_trip = defaultdict(set)
    for file in files:
        tracked, *others = (_get_or_add_cluster(clusters, position) for position in file.positions)
        tracked.sources.append(file.source)
        tracked.video_ids.add(file.video_id)
        tracked_by_trip[file.video_id].add(tracked)
        pairs.update((tracked, other) for other in others if other is not tracked)
    for trip_clusters in tracked_by_trip.values():
        for first, second in itertools.permutations(trip_clusters, 2):
            is_smaller = second.position.body_size_px < MAX_PASSENGER_SIZE_RATIO * first.position.body_size_px
            if is_smaller and _compute_distance(first.position, second.position) > MAX_LEAN_DISTANCE:
                pairs.add((first, second))
    for driver, passenger in pairs:
        if (passenger, driver) in pairs and driver.position.body_size_px <= passenger.position.body_size_px:
            continue  # of two contradictory pairs, the one with the larger driver decides
        is_overridden = len(passenger.video_ids) > OVERRIDE_TRIP_RATIO * len(driver.video_ids)
        yield driver if is_overridden else passenger


def _get_or_add_cluster(clusters: list[_OccupantCluster], position: _NeckPosition) -> _OccupantCluster:
    nearest = min(clusters, key=lambda cluster: _compute_distance(cluster.position, position), default=None)
    if nearest is None or _compute_distance(nearest.position, position) >= SAME_OCCUPANT_DISTANCE:
        nearest = _OccupantCluster(position)
        clusters.append(nearest)
    return nearest


def _compute_distance(first: _NeckPosition, second: _NeckPosition) -> float:
    """Return the offset in body sizes, combined with the log ratio of the sizes."""
    offset_px = math.hypot(first.x_px - second.x_px, first.y_px - second.y_px)
    offset = offset_px / max(first.body_size_px, second.body_size_px)
    return math.hypot(offset, math.log(first.body_size_px / second.body_size_px))
