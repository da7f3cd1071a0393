"""The analysis of a video that all its readers share, and the division of the video into shards."""

import math
from dataclasses import dataclass, replace

from pydantic import ConfigDict, TypeAdapter, with_config

from kndar.config import Settings
from kndar.core.errors import InputError
from kndar.core.types import Box
from kndar.datasets.dataset import Source
from kndar.plugins import Plugin
from kndar.pose.batching import InferenceCoroutine, run_batched
from kndar.pose.cpu_runtime import CpuRuntime
from kndar.pose.driver_localization import (
    MAX_TILT_RAD,
    MIN_DETECTION_RATE,
    WHOLE_FRAME,
    OccupantLayout,
    estimate_rotation,
    locate_occupants,
)
from kndar.video.frame import Orientation
from kndar.video.probe import VideoMetadata
from kndar.video.reader import Video, open_video

MIN_LAST_SHARD_FRACTION = 0.25
"""A remainder up to this fraction of a shard is added to the previous shard."""

# Storage format: the JSON keys of fields in `VideoAnalysis` and in the dataclasses that it contains.
_STORED_NAMES = {
    "layout": "seat",
    "passengers": "others",
    "driver_detection_rate": "share",
    "shift_estimator": "scene",
    "header_duration_s": "stated_duration_s",
    "preroll_s": "lead_in_s",
    "track_index": "track",
    "track_count": "tracks",
    "undecodable_start_s": "lost_start_s",
    "is_complete": "is_whole",
    "seek_points": "anchors",
}


@with_config(ConfigDict(alias_generator=lambda name: _STORED_NAMES.get(name, name), serialize_by_alias=True))
@dataclass(frozen=True)
class VideoAnalysis(Plugin):
    """What is computed once for a video before its shards are read. It is a `Plugin` for its cache key."""

    # Storage format: `family` and `name` are hashed into cache keys.
    family = "survey"
    name = "video"
    version = 2
    settings = ("video.shard_s", "video.nvdec", "pose.regions.{view}")

    metadata: VideoMetadata
    layout: OccupantLayout | None
    """None if no driver was found, or none was searched for."""


VIDEO_ANALYSIS_ADAPTER = TypeAdapter(VideoAnalysis)
"""Converts a `VideoAnalysis` to and from its stored JSON."""


@dataclass(frozen=True)
class Shard:
    """The time range of a video that one task reads."""

    source: Source
    analysis: VideoAnalysis
    start_s: float
    end_s: float


def analyze_video(source: Source, settings: Settings, locate_driver: bool) -> VideoAnalysis:
    """Probe `source`, select its video track, and if `locate_driver`, find its occupants and rotation.

    It always runs on the CPU, so that tracking starts from the same layout on every device.
    """
    track_number = source.video_overrides.video_track  # counted from 1
    if track_number:
        return _analyze_track(source, track_number - 1, settings, locate_driver)
    first_analysis = _analyze_track(source, 0, settings, locate_driver)
    if first_analysis.metadata.track_count == 1:
        return first_analysis
    analyses = [first_analysis]
    for track_index in range(1, first_analysis.metadata.track_count):
        analyses.append(_analyze_track(source, track_index, settings, locate_driver))
    candidates = [analysis for analysis in analyses if _has_persistent_driver(analysis.layout)]
    if not candidates:
        candidates = [analysis for analysis in analyses if analysis.layout]
    if len(candidates) > 1 or not locate_driver:
        track_numbers = [str(analysis.metadata.track_index + 1) for analysis in candidates or analyses]
        raise InputError(
            f"{source.uri}: cannot choose between video tracks {' and '.join(track_numbers)}; "
            "name one in the video_track column of recordings.csv"
        )
    return candidates[0] if candidates else first_analysis


def _has_persistent_driver(layout: OccupantLayout | None) -> bool:
    return layout is not None and layout.driver_detection_rate >= MIN_DETECTION_RATE


def _analyze_track(
    source: Source, track_index: int, settings: Settings, locate_driver: bool
) -> VideoAnalysis:
    region = settings.pose.regions.get(source.view, WHOLE_FRAME)
    overrides = source.video_overrides
    with open_video(source.uri, track_index=track_index) as video:
        file_orientation = video.metadata.orientation
        if overrides.aspect:
            file_orientation = replace(
                file_orientation, width=round(file_orientation.height * overrides.aspect)
            )
        _set_orientation(video, file_orientation, (overrides.rotation_deg or 0) // 90, source.mirrored)
        if not locate_driver:
            return VideoAnalysis(video.metadata, layout=None)
        if overrides.rotation_deg is None:
            search = _locate_with_rotation(video, region, file_orientation, source.mirrored)
        else:
            search = locate_occupants(video, region)
        [layout] = run_batched([search], CpuRuntime(settings.pose.weights))
        return VideoAnalysis(video.metadata, layout)


def _locate_with_rotation(
    video: Video, region: Box, file_orientation: Orientation, mirrored: bool
) -> InferenceCoroutine[OccupantLayout | None]:
    """Locate the occupants. Unless that finds an upright driver, estimate and apply a rotation of `video`."""
    layout = yield from locate_occupants(video, region)
    if layout and _has_persistent_driver(layout) and abs(layout.driver.crop.angle_rad) < MAX_TILT_RAD:
        return layout
    _set_orientation(video, file_orientation, quarter_turns=0, mirrored=False)
    quarter_turns = yield from estimate_rotation(video)
    _set_orientation(video, file_orientation, quarter_turns, mirrored)
    if quarter_turns == 0:
        return layout
    return (yield from locate_occupants(video, region))


def _set_orientation(video: Video, file_orientation: Orientation, quarter_turns: int, mirrored: bool) -> None:
    """Give `video` the `file_orientation`, rotated clockwise, and then flipped if `mirrored`."""
    orientation = file_orientation.rotate(quarter_turns)
    if mirrored:
        orientation = orientation.flipped_orientation
    video.metadata = replace(video.metadata, orientation=orientation)


def plan_shards(source: Source, analysis: VideoAnalysis, shard_s: float) -> list[Shard]:
    """Divide a video into shards of `shard_s`. The last has no end, since the header may be wrong."""
    shard_count = max(1, math.ceil(analysis.metadata.header_duration_s / shard_s - MIN_LAST_SHARD_FRACTION))
    ends_s = [*(index * shard_s for index in range(1, shard_count)), math.inf]
    return [Shard(source, analysis, index * shard_s, end_s) for index, end_s in enumerate(ends_s)]
