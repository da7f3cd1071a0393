"""Facial features: the opening of the eyes and mouth, and the orientation of the head and eyes."""

import numpy as np

from kndar.core.arrays import Floats
from kndar.core.grid import Columns, resample
from kndar.features.base import FeatureGroup, Features, StreamData
from kndar.features.columns import values_of
from kndar.features.dynamics import compute_context_features
from kndar.features.skeleton import Skeleton
from kndar.pose.joints import JOINT_INDEX, SIDES
from kndar.readers.base import KEYPOINTS
from kndar.readers.iris import IrisReader

CONTEXT_SCALES_S = (3,)
MIN_REFERENCE_LENGTH_PX = 1e-3
_FACE_DESCRIPTIONS = {
    **{f"{side}_eye_open": f"opening of the {side} eye" for side in SIDES},
    "mouth_gape": "opening of the mouth",
    "mouth_stretch": "width of the mouth",
    **{f"{angle}_deg": f"{angle} of the head" for angle in ("yaw", "pitch", "roll")},
}
_EYE_DESCRIPTIONS = {
    **{f"{side}_lid_gap": f"opening of the {side} eye" for side in SIDES},
    **{f"eye_{angle}_deg": f"{angle} of the eyes" for angle in ("yaw", "pitch")},
}


class FaceGroup(FeatureGroup):
    """Measures from the face mesh."""

    name = "face"
    inputs = (KEYPOINTS,)
    measure_descriptions = _FACE_DESCRIPTIONS

    def features(self, data: StreamData) -> Features | None:
        if data.series[KEYPOINTS].is_user_provided and np.isnan(data.skeleton["left_cheek"]).all():
            return None  # user-supplied key points rarely include the face mesh
        measures = compute_face_features(data.skeleton)
        if "context" not in data.settings.features.groups:
            return Features(measures, data.skeleton.visible_mask)
        windows = compute_context_features(measures, data.sample_hz, CONTEXT_SCALES_S)
        return Features(measures, data.skeleton.visible_mask, windows)


class EyesGroup(FeatureGroup):
    """Measures from the iris network."""

    name = "eyes"
    inputs = (IrisReader.name,)
    with_prior = True
    measure_descriptions = _EYE_DESCRIPTIONS

    def features(self, data: StreamData) -> Features:
        table = data.readings[IrisReader.name]
        values = resample(
            table["t_s"].to_numpy(), values_of(table, list(IrisReader.schema)), data.steps, data.sample_hz
        )
        return Features(dict(zip(IrisReader.schema, values.T, strict=True)), data.skeleton.visible_mask)


def compute_face_features(skeleton: Skeleton) -> Columns:
    """Return length ratios and head angles. Lengths are in 3D, so they barely depend on the angles."""

    def subtract_joints(first: str, second: str) -> Floats:
        return skeleton.points[:, JOINT_INDEX[first], :3] - skeleton.points[:, JOINT_INDEX[second], :3]

    horizontal_axis = subtract_joints("left_cheek", "right_cheek")
    vertical_axis = subtract_joints("chin", "forehead")
    mouth_axis = subtract_joints("left_lip_corner", "right_lip_corner")
    eye_openings = {
        f"{side}_eye_open": _compute_length_ratio(
            subtract_joints(f"{side}_upper_lid", f"{side}_lower_lid"),
            subtract_joints(f"{side}_outer_canthus", f"{side}_inner_canthus"),
        )
        for side in SIDES
    }
    horizontal_x, horizontal_y, _ = horizontal_axis.T
    return eye_openings | {
        "mouth_gape": _compute_length_ratio(subtract_joints("upper_lip", "lower_lip"), mouth_axis),
        "mouth_stretch": _compute_length_ratio(mouth_axis, horizontal_axis),
        "yaw_deg": _compute_out_of_plane_deg(horizontal_axis),
        "pitch_deg": _compute_out_of_plane_deg(vertical_axis),
        "roll_deg": np.degrees(np.arctan2(horizontal_y, horizontal_x)),
    }


def _compute_length_ratio(vectors: Floats, references: Floats) -> Floats:
    reference_lengths = np.maximum(np.linalg.norm(references, axis=1), MIN_REFERENCE_LENGTH_PX)
    return np.linalg.norm(vectors, axis=1) / reference_lengths


def _compute_out_of_plane_deg(vectors: Floats) -> Floats:
    """Return the angle between each (x, y, depth) vector and the image plane."""
    x, y, depth = vectors.T
    return np.degrees(np.arctan2(depth, np.hypot(x, y)))
