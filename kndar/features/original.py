"""The 57 features of the original KNDAR (Vats and Anastasiu, 2022), in its order."""

import numpy as np

from kndar.core.arrays import Floats, compute_xy_norm
from kndar.core.grid import Columns
from kndar.datasets.layouts.npz_columns import (
    ANGLES,
    COCO_JOINTS,
    DISPLACEMENT_JOINTS,
    DISTANCES,
    FEATURE_NAMES,
    ROTATION_ANGLES,
)
from kndar.features.base import FeatureGroup, Features, StreamData
from kndar.features.skeleton import Skeleton, compute_straightness
from kndar.readers.base import KEYPOINTS

# The unit of a joint's displacement, as a fraction of the frame's width.
DISPLACEMENT_UNIT_FRACTION = 0.25
MIN_EAR_DISTANCE_PX = 1

_PHRASES = (
    *(f"angle at the {vertex} between the {first} and the {last}" for first, vertex, last in ANGLES),
    *(f"distance from the {first} to the {second}" for first, second in DISTANCES),
    *("box width", "box height", "sideways position of the box", "height of the box"),
    *(f"movement of the {joint}" for joint in DISPLACEMENT_JOINTS),
    *(f"change of the angle at the {vertex}" for _, vertex, _ in ROTATION_ANGLES),
    "lip gap",
)
_DESCRIPTIONS = dict(zip(FEATURE_NAMES, _PHRASES, strict=True))


class OriginalGroup(FeatureGroup):
    """Joint angles and distances, the bounding box, changes between steps, and the lip gap."""

    name = "original"
    inputs = (KEYPOINTS,)
    measure_descriptions = _DESCRIPTIONS

    def features(self, data: StreamData) -> Features:
        return Features(compute_original_features(data.skeleton), data.skeleton.visible_mask)


def compute_original_features(skeleton: Skeleton) -> Columns:
    """Return the columns `FEATURE_NAMES`. Lengths other than the lip gap are relative to the frame's size."""
    frame_size = np.array(skeleton.size_px, np.float32)
    width, height = frame_size
    positions = {joint: skeleton[joint] for joint in COCO_JOINTS}
    stacked_positions = np.array(list(positions.values()))
    box_min = np.fmin.reduce(stacked_positions).clip(0, frame_size)
    box_max = np.fmax.reduce(stacked_positions).clip(0, frame_size)
    positions |= {"lower_corner": np.array([0, height]), "upper_corner": np.zeros(2)}

    angles = [
        compute_straightness(positions[first], positions[vertex], positions[last])
        for first, vertex, last in ANGLES
    ]
    displacement_unit_px = width * DISPLACEMENT_UNIT_FRACTION
    lip_gap_px = compute_xy_norm(skeleton["upper_lip"] - skeleton["lower_lip"])
    ear_distance_px = compute_xy_norm(positions["left_ear"] - positions["right_ear"])
    values = [
        *angles,
        *(compute_xy_norm(positions[first] - positions[second]) / width for first, second in DISTANCES),
        *((box_max - box_min) / frame_size).T,
        *((box_max + box_min) / 2 / frame_size).T,
        *(
            compute_xy_norm(_subtract_previous_step(positions[joint])) / displacement_unit_px
            for joint in DISPLACEMENT_JOINTS
        ),
        *(np.abs(_subtract_previous_step(angle)) for angle in angles[: len(ROTATION_ANGLES)]),
        lip_gap_px / np.where(ear_distance_px >= MIN_EAR_DISTANCE_PX, ear_distance_px, np.nan),
    ]
    return dict(zip(FEATURE_NAMES, values, strict=True))


def _subtract_previous_step(values: Floats) -> Floats:
    """Return the backward difference along the first axis, which is NaN at the first step."""
    return np.diff(values, axis=0, prepend=np.full_like(values[:1], np.nan))
