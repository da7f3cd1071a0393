"""Detect the road cameras of a video directory: those that seldom show a seated person."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import mean

from kndar.catalog.table_metadata import VideoTableMetadata
from kndar.datasets.dataset import Recording, Source

# A cabin camera shows a person in one position for at least this fraction of its time. Pedestrians move.
MIN_OCCUPANCY = 0.4


def find_road_files(
    recordings: Sequence[Recording], metadata: Mapping[Source, VideoTableMetadata]
) -> set[Source]:
    """Return the files of each camera with low occupancy, in the vehicles that also have a cabin camera."""
    sources_by_camera = defaultdict(list)
    for recording in recordings:
        for source in recording.sources:
            sources_by_camera[recording.details["vehicle"], source.view].append(source)
    cabin_cameras = {
        camera
        for camera, sources in sources_by_camera.items()
        if _compute_occupancy(sources, metadata) >= MIN_OCCUPANCY
    }
    vehicles_with_cabin_camera = {vehicle for vehicle, _ in cabin_cameras}
    road_files = set()
    for (vehicle, view), sources in sources_by_camera.items():
        if vehicle in vehicles_with_cabin_camera and (vehicle, view) not in cabin_cameras:
            road_files.update(sources)
    return road_files


def _compute_occupancy(sources: Sequence[Source], metadata: Mapping[Source, VideoTableMetadata]) -> float:
    fractions = (metadata[source].occupied_fraction for source in sources if source in metadata)
    valid_fractions = [fraction for fraction in fractions if fraction is not None]
    return mean(valid_fractions) if valid_fractions else 0
