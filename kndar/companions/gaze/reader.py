"""The reader that estimates which box region the driver looks at.

Every job imports this module, so it imports torch lazily.
"""

from functools import lru_cache
from typing import TYPE_CHECKING, ClassVar

import cv2
import numpy as np
import pyarrow as pa

from kndar.companions.gaze.angles import get_box_regions
from kndar.companions.gaze.body_orientation import compute_head_crop, estimate_body_orientation
from kndar.companions.gaze.boxes import BOTTOM_RIGHT, TOP_LEFT
from kndar.companions.gaze.settings import DEPTH_FROM_FILES, GazeSettings
from kndar.config import Settings
from kndar.core.arrays import Floats, compute_xy_norm
from kndar.core.errors import InputError
from kndar.core.types import Box
from kndar.models.hub import compute_file_digest
from kndar.outputs.rendering.drawing import resize_frame
from kndar.plugins import Resources
from kndar.pose.batching import Runtime, run_batched
from kndar.pose.cpu_runtime import CpuRuntime
from kndar.pose.joints import get_pair_indices
from kndar.readers.base import KEYPOINTS, Reader
from kndar.readers.video_analysis import Shard
from kndar.storage import filesystem
from kndar.video.frame import Frame

if TYPE_CHECKING:
    from kndar.companions.gaze.estimator import GazeEstimate, GazeEstimator

REGION_COLUMN = "gaze"
# The stored value for a gaze point that is farther than MAX_REGION_DISTANCE from every region.
NO_REGION = ""
# In normalized coordinates.
MAX_REGION_DISTANCE = 0.05
# A frame that arrives this much before the end of `gaze.interval_s` still gets a new estimate.
INTERVAL_TOLERANCE_S = 0.05


@lru_cache(maxsize=1)
def load_gaze_estimator(uri: str, digest: str, device: str) -> GazeEstimator:
    """Load a model for video. `digest` is only part of the cache key, so that a changed file is reloaded."""
    import torch

    from kndar.companions.gaze.estimator import GazeEstimator

    torch.set_num_threads(1)
    estimator = GazeEstimator.from_file(uri, device)
    if estimator.card.depth_source == DEPTH_FROM_FILES:
        raise InputError(f"gaze.model: {uri} reads depth from files, which video does not have")
    return estimator


def find_gazed_region(heatmap: Floats, regions: dict[str, Box]) -> str:
    """Return the region nearest to the maximum of `heatmap`, or `NO_REGION`. Ties go by centre distance."""
    boxes = np.array(list(regions.values()))
    _, _, _, peak_cell = cv2.minMaxLoc(heatmap)
    peak_point = (np.array(peak_cell) + 0.5) / len(heatmap)
    box_distances = compute_xy_norm(peak_point - peak_point.clip(boxes[:, TOP_LEFT], boxes[:, BOTTOM_RIGHT]))
    centre_distances = compute_xy_norm(peak_point - (boxes[:, TOP_LEFT] + boxes[:, BOTTOM_RIGHT]) / 2)
    nearest_index = np.lexsort((centre_distances, box_distances))[0]
    return list(regions)[nearest_index] if box_distances[nearest_index] <= MAX_REGION_DISTANCE else NO_REGION


def estimate_gaze(estimator: GazeEstimator, frame: Frame, joints: Floats, runtime: Runtime) -> GazeEstimate:
    """Estimate the gaze of the person with `joints` in `frame`. The head box is derived from `joints`."""
    from kndar.companions.gaze.preprocessing import (
        IMAGE_WIDTH_PX,
        GazeInput,
        estimate_depth,
        estimate_head_corners_px,
    )

    size_px = np.array([frame.orientation.width, frame.orientation.height])
    card = estimator.card
    joints_px = joints[:, :2]
    head_corners_px = estimate_head_corners_px(joints_px, card.relative_head_box)
    head_crop = compute_head_crop(head_corners_px)
    [body_orientation] = run_batched([estimate_body_orientation(frame, head_crop, joints)], runtime)
    image = resize_frame(frame, IMAGE_WIDTH_PX)
    gaze_input = GazeInput(
        image=image,
        head_box=(head_corners_px / size_px).ravel(),
        eye_point=joints_px[get_pair_indices("eye")].mean(axis=0) / size_px,
        joints_xy=joints_px / size_px,
        depth_map=estimate_depth(card.depth_source, image) if card.depth_source else None,
        body_orientation=body_orientation,
    )
    return next(estimator.estimate_batch([gaze_input]))


class GazeReader(Reader):
    """Estimates the gazed region once per `gaze.interval_s`. The value is null where no head is visible."""

    name = "gaze"
    schema: ClassVar = {REGION_COLUMN: pa.string()}
    version = 2
    inputs = (KEYPOINTS,)
    settings = ("gaze.regions.{view}", "gaze.interval_s")
    resources = Resources(gpu=True)

    def __init__(self, shard: Shard, settings: Settings, device: str) -> None:
        super().__init__(shard, settings, device)
        gaze_settings = settings.get_section(GazeSettings)
        self._estimator = load_gaze_estimator(gaze_settings.model, self.weights(settings), device)
        self._regions = get_box_regions(settings, shard.source.view)
        self._interval_s = gaze_settings.interval_s
        self._last_estimate_s = -np.inf
        self._runtime = CpuRuntime(settings.pose.weights)

    @classmethod
    def weights(cls, settings: Settings) -> str:
        model_uri = settings.get_section(GazeSettings).model
        if not model_uri:
            raise InputError("gaze.regions needs gaze.model: the file that `kndar gaze train` names")
        if not filesystem.get_file_info(model_uri):
            raise InputError(f"gaze.model: {model_uri}: no such file")
        return compute_file_digest(model_uri)

    @classmethod
    def check(cls, settings: Settings) -> None:
        load_gaze_estimator(settings.get_section(GazeSettings).model, cls.weights(settings), "cpu")

    def read(self, frame: Frame, joints: Floats) -> None:
        if np.isnan(joints[get_pair_indices("eye"), :2]).any():
            self._last_estimate_s = -np.inf
            region = None
        elif frame.t_s - self._last_estimate_s < self._interval_s - INTERVAL_TOLERANCE_S:
            region = self.rows[-1][REGION_COLUMN]
        else:
            self._last_estimate_s = frame.t_s
            estimate = estimate_gaze(self._estimator, frame, joints, self._runtime)
            region = find_gazed_region(estimate.heatmap, self._regions)
        self.rows.append({"t_s": frame.t_s, REGION_COLUMN: region})
