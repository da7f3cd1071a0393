"""Gaze estimation in one image or video file, outside any dataset."""

import tempfile
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pyarrow as pa

from kndar.companions.gaze.angles import (
    compute_gaze_angles,
    compute_region_mask,
    get_angle_regions,
    get_box_regions,
)
from kndar.companions.gaze.examples import read_image, round_to_even_px
from kndar.companions.gaze.reader import GazeReader, estimate_gaze, find_gazed_region, load_gaze_estimator
from kndar.companions.gaze.settings import GazeSettings
from kndar.config import Settings
from kndar.core.arrays import Floats
from kndar.core.errors import InputError
from kndar.datasets.dataset import Source
from kndar.features.skeleton import Skeleton
from kndar.pipeline.extraction.shard import ShardTask, read_shards
from kndar.pose.joints import JOINT_INDEX
from kndar.readers.iris import IrisReader
from kndar.readers.pose import BlazePose
from kndar.readers.video_analysis import Shard, analyze_video, plan_shards
from kndar.video.frame import Frame
from kndar.video.writer import encode_mp4

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff")
MAX_IMAGE_SIDE_PX = 1920
# An image is processed as a still video of one second.
STILL_VIDEO_FRAME_COUNT = 6
# The valid range of `video.sample_hz`.
MIN_SAMPLE_HZ = 0.5
MAX_SAMPLE_HZ = 60
DEFAULT_VIEW = "dash"
OUTPUT_DECIMALS = 3


class GazePredictionReader(IrisReader):
    """Produces the rows of `gaze predict`: time, gaze angles, gaze point and gazed region."""

    def __init__(self, shard: Shard, settings: Settings, device: str) -> None:
        super().__init__(shard, settings, device)
        self._box_regions = get_box_regions(settings, shard.source.view)
        self._angle_regions = get_angle_regions(settings, shard.source.view)
        model_uri = settings.get_section(GazeSettings).model
        needs_model = model_uri or self._box_regions
        self._estimator = (
            load_gaze_estimator(model_uri, GazeReader.weights(settings), device) if needs_model else None
        )

    def read(self, frame: Frame, joints: Floats) -> None:
        super().read(frame, joints)
        iris_row = self.rows.pop()
        eye_measures = {name: np.array([value]) for name, value in iris_row.items()}
        angles = compute_gaze_angles(Skeleton(joints[None], (1, 1), 1), eye_measures)
        gazed_regions = [
            name
            for name, region in self._angle_regions.items()
            if compute_region_mask(angles, region).item() == 1
        ]
        gaze_point = np.full(2, np.nan)
        has_pose = not np.isnan(joints[JOINT_INDEX["nose"], 0])
        if self._estimator and has_pose:
            estimate = estimate_gaze(self._estimator, frame, joints, self._runtime)
            gaze_point = estimate.gaze_point
            if self._box_regions:
                gazed_regions.append(find_gazed_region(estimate.heatmap, self._box_regions))
        x, y = gaze_point
        values = {"t_s": frame.t_s, **{name: angle.item() for name, angle in angles.items()}, "x": x, "y": y}
        row = {
            name: None if np.isnan(value) else round(float(value), OUTPUT_DECIMALS)
            for name, value in values.items()
        }
        self.rows.append(row | {"region": next(filter(None, gazed_regions), None)})

    def table(self) -> pa.Table:
        return pa.Table.from_pylist(self.rows)


def estimate_gaze_in_file(settings: Settings, uri: str) -> list[dict[str, Any]]:
    """Return one row for an image, or one for each `gaze.interval_s` of a video."""
    if uri.lower().endswith(IMAGE_SUFFIXES):
        return _estimate_gaze_in_image(settings, uri)
    return _estimate_gaze_in_video(settings, uri)


def _estimate_gaze_in_image(settings: Settings, uri: str) -> list[dict[str, Any]]:
    image = read_image(uri, cv2.IMREAD_COLOR_RGB)
    height, width, _ = image.shape
    scale = min(1, MAX_IMAGE_SIDE_PX / max(image.shape))
    size_px = (round_to_even_px(scale * width), round_to_even_px(scale * height))
    frames = [cv2.resize(image, size_px, interpolation=cv2.INTER_AREA)] * STILL_VIDEO_FRAME_COUNT
    with tempfile.NamedTemporaryFile(suffix=".mp4") as video_file:
        Path(video_file.name).write_bytes(encode_mp4(frames, size_px, STILL_VIDEO_FRAME_COUNT))
        return _estimate_gaze_in_video(settings, video_file.name)[:1]


def _estimate_gaze_in_video(settings: Settings, uri: str) -> list[dict[str, Any]]:
    gaze_settings = settings.get_section(GazeSettings)
    views = list(settings.dataset.views or gaze_settings.regions)
    if len(views) > 1:
        raise InputError(f"gaze.regions names {' and '.join(views)}; choose one with --set dataset.views=...")
    source = Source(views[0] if views else DEFAULT_VIEW, "video", uri, "")
    sample_hz = float(np.clip(1 / gaze_settings.interval_s, MIN_SAMPLE_HZ, MAX_SAMPLE_HZ))
    settings = settings.override_values({"video.sample_hz": sample_hz, "video.key_frames": False})
    rows = []
    for shard in plan_shards(source, analyze_video(source, settings, True), settings.video.shard_s):
        [result] = read_shards([ShardTask(shard, [BlazePose, GazePredictionReader])], settings)
        if isinstance(result, InputError):
            raise result
        _, gaze_table = result.tables
        rows += gaze_table.to_pylist()
    return rows
