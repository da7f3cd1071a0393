"""The names and indices of the joints in a key point table, and the body size that they imply."""

import numpy as np

from kndar.core.arrays import Floats, compute_xy_norm, nanmean

SIDES = ("left", "right")
VISIBILITY_THRESHOLD = 0.5
"""A joint with a higher score is visible."""
SCORE_CHANNEL = 3
"""The index of a joint's score, after x, y and depth."""
HEAD_HEIGHT_TO_BODY_SIZE = 1.6
"""The ratio of the shoulder width to the distance from the neck to the centre of the head."""


def _expand_sides(*parts: str) -> list[str]:
    return [f"{side}_{part}" for part in parts for side in SIDES]


BODY_JOINTS = (
    "nose",
    *(f"{side}_{part}" for side in SIDES for part in ("eye_inner", "eye", "eye_outer")),
    *_expand_sides("ear", "mouth", "shoulder", "elbow", "wrist", "pinky", "index", "thumb"),
    *_expand_sides("hip", "knee", "ankle", "heel", "foot_index"),
)
"""The joints in the order of BlazePose's output. COCO's 17 are among them."""

FACE_MESH_POINTS = {
    "upper_lip": 13,
    "lower_lip": 14,
    "right_lip_corner": 61,
    "left_lip_corner": 291,
    "forehead": 10,
    "chin": 152,
    "right_upper_lid": 159,
    "right_lower_lid": 145,
    "right_outer_canthus": 33,
    "right_inner_canthus": 133,
    "left_upper_lid": 386,
    "left_lower_lid": 374,
    "left_outer_canthus": 263,
    "left_inner_canthus": 362,
    "right_cheek": 234,
    "left_cheek": 454,
}
"""The index of each named point in the face mesh's output."""
JOINTS = (*BODY_JOINTS, *FACE_MESH_POINTS)
JOINT_INDEX = {name: index for index, name in enumerate(JOINTS)}


def get_pair_indices(part: str) -> list[int]:
    """Return the indices of the left and right joints of `part`, such as `wrist`."""
    return [JOINT_INDEX[name] for name in _expand_sides(part)]


ABOVE_HIPS = slice(JOINT_INDEX["left_hip"])
"""The joints of the head, shoulders, arms and hands."""


def compute_body_size_px(xy: Floats) -> Floats:
    """Return the body size: an estimate of the frontal shoulder width that is robust to body rotation.

    `xy` has shape (..., joints, 2). Joints that are NaN are ignored.
    """
    shoulders = xy[..., get_pair_indices("shoulder"), :]
    head = nanmean(xy[..., [JOINT_INDEX["nose"], *get_pair_indices("ear")], :], axis=-2)
    shoulder_width_px = compute_xy_norm(shoulders[..., 0, :] - shoulders[..., 1, :])
    return np.fmax(
        shoulder_width_px, HEAD_HEIGHT_TO_BODY_SIZE * compute_xy_norm(head - nanmean(shoulders, axis=-2))
    )
