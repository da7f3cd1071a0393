"""The reader of eyelids and irises. Behind glasses, the face mesh alone misses most closed eyes."""

import itertools
from typing import Any

import numpy as np
import pyarrow as pa

from kndar.config import Settings
from kndar.core.arrays import Floats, compute_xy_norm
from kndar.core.devices import CPU
from kndar.plugins import Resources
from kndar.pose.batching import InferenceOutput, InferenceRequest
from kndar.pose.joints import JOINT_INDEX, SIDES
from kndar.pose.runtimes import get_runtime
from kndar.pose.weights import IRIS, read_weights
from kndar.readers.base import KEYPOINTS, Reader
from kndar.readers.video_analysis import Shard
from kndar.video.frame import Crop, Frame

# In eye widths.
CROP_SIDE = 2.3
EYEBALL_RADIUS = 0.42
# Indices into the network's eye contour.
OUTER_CORNER = 0
LOWER_LID = 4
INNER_CORNER = 8
UPPER_LID = 12
FRAMES_PER_GPU_BATCH = 8


class IrisReader(Reader):
    """Measures each eye's lid gap, in eye widths, and the gaze angles relative to the head."""

    name = "iris"
    inputs = (KEYPOINTS,)
    schema = dict.fromkeys(("left_lid_gap", "right_lid_gap", "eye_yaw_deg", "eye_pitch_deg"), pa.float32())
    resources = Resources(gpu=True)

    def __init__(self, shard: Shard, settings: Settings, device: str) -> None:
        super().__init__(shard, settings, device)
        self._runtime = get_runtime(settings.pose.weights, device)
        self._batch_size = 1 if device == CPU else FRAMES_PER_GPU_BATCH
        self._pending_rows: list[dict[str, Any]] = []
        self._pending_requests: list[InferenceRequest] = []

    @classmethod
    def weights(cls, settings: Settings) -> str:
        return IRIS.sha256

    @classmethod
    def check(cls, settings: Settings) -> None:
        read_weights(IRIS, settings.pose.weights)

    def read(self, frame: Frame, joints: Floats) -> None:
        row = {"t_s": frame.t_s, **dict.fromkeys(self.schema, np.nan)}
        self.rows.append(row)
        if np.isnan(joints[JOINT_INDEX["left_outer_canthus"], 0]):
            return
        self._pending_rows.append(row)
        self._pending_requests += [_create_eye_request(frame, joints, side) for side in SIDES]
        if len(self._pending_rows) >= self._batch_size:
            self._measure_pending()

    def table(self) -> pa.Table:
        self._measure_pending()
        return super().table()

    def _measure_pending(self) -> None:
        eyes = map(_measure_eye, self._runtime.run_inference(self._pending_requests))
        eye_pairs = itertools.batched(eyes, len(SIDES), strict=True)
        for row, (left_eye, right_eye) in zip(self._pending_rows, eye_pairs, strict=True):
            left_gap, left_inward, left_downward = left_eye
            right_gap, right_inward, right_downward = right_eye
            iris_offset = np.array([right_inward - left_inward, right_downward + left_downward]) / 2
            yaw_deg, pitch_deg = np.degrees(np.arcsin((iris_offset / EYEBALL_RADIUS).clip(-1, 1)))
            row.update(zip(self.schema, map(float, (left_gap, right_gap, yaw_deg, pitch_deg)), strict=True))
        self._pending_rows = []
        self._pending_requests = []


def _create_eye_request(frame: Frame, joints: Floats, side: str) -> InferenceRequest:
    corners = joints[[JOINT_INDEX[f"{side}_outer_canthus"], JOINT_INDEX[f"{side}_inner_canthus"]], :2]
    if side == "left":  # the network was trained only on right eyes
        frame = frame.flip_horizontally()
        corners[:, 0] = frame.orientation.width - corners[:, 0]
    eye_axis = corners[1] - corners[0]
    x, y = corners.mean(axis=0).tolist()
    side_px = max(CROP_SIDE * float(compute_xy_norm(eye_axis)), 1)
    return InferenceRequest(IRIS, frame, Crop(x, y, side_px, float(np.arctan2(eye_axis[1], eye_axis[0]))))


def _measure_eye(output: InferenceOutput) -> Floats:
    """Return the lid gap, and the iris's offset towards the nose and downwards, in eye widths."""
    contour, iris = (points.reshape(-1, 3)[:, :2] for points in output)
    iris_offset = iris[0] - contour[[OUTER_CORNER, INNER_CORNER]].mean(axis=0)
    lid_gap = compute_xy_norm(contour[UPPER_LID] - contour[LOWER_LID])
    return np.append(lid_gap, iris_offset) / compute_xy_norm(contour[INNER_CORNER] - contour[OUTER_CORNER])
