"""Body orientation: the 3D unit vectors of the face, the shoulder line and the ear line, as nine values."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kndar.core.arrays import Floats, compute_xy_norm
from kndar.pose.batching import InferenceCoroutine
from kndar.pose.joints import JOINT_INDEX, get_pair_indices
from kndar.pose.networks import Body, refine_body
from kndar.video.frame import Crop, Frame

# A horizontal flip negates x. It also swaps left and right, which reverses the shoulder and ear lines.
ORIENTATION_FLIP_SIGNS = np.array([[-1, 1, 1], [1, -1, -1], [1, -1, -1]]).ravel()


class BodyCropGeometry(NamedTuple):
    """A square crop relative to a head. Both fields are multiples of the head's size."""

    side: float
    downward_offset: float
    """The distance from the centre of the head down to that of the crop."""


SMALL_BODY_CROP = BodyCropGeometry(side=6, downward_offset=2)
MEDIUM_BODY_CROP = BodyCropGeometry(side=8, downward_offset=2.5)
LARGE_BODY_CROP = BodyCropGeometry(side=10, downward_offset=3)


def compute_head_crop(corners_px: Floats) -> Crop:
    """Return the smallest square that is centred on, and contains, the box with `corners_px`."""
    x, y = corners_px.mean(axis=0).tolist()
    return Crop(x, y, float(np.ptp(corners_px, axis=0).max()))


def compute_body_crop(head_crop: Crop, geometry: BodyCropGeometry) -> Crop:
    """Return the crop that `geometry` describes for `head_crop`, in pixels."""
    y = head_crop.y + geometry.downward_offset * head_crop.side
    return Crop(head_crop.x, y, geometry.side * head_crop.side)


def find_body_for_head(head_crop: Crop, frame: Frame, body_crop: Crop) -> InferenceCoroutine[Body | None]:
    """Return the body in `body_crop` if its nose is within one head size of `head_crop`'s centre."""
    body = yield from refine_body(frame, body_crop)
    if not body:
        return None
    nose_xy = body.points[JOINT_INDEX["nose"], :2]
    nose_distance_px = compute_xy_norm(nose_xy - (head_crop.x, head_crop.y))
    return body if nose_distance_px < head_crop.side else None


def estimate_body_orientation(frame: Frame, head_crop: Crop, joints: Floats) -> InferenceCoroutine[Floats]:
    """Return the mean orientation of `joints` and of the same body in three crops and their flips.

    The pose network's z coordinate is noisy, so a single estimate has several degrees more error.
    """
    flipped_head_crop = replace(head_crop, x=frame.orientation.width - head_crop.x)
    flipped_frame = frame.flip_horizontally()
    orientations = [compute_body_orientation(joints)]
    orientations += yield from _estimate_crop_orientations(frame, head_crop)
    flipped_orientations = yield from _estimate_crop_orientations(flipped_frame, flipped_head_crop)
    orientations += [orientation * ORIENTATION_FLIP_SIGNS for orientation in flipped_orientations]
    nonzero_count = int(np.count_nonzero(np.any(orientations, axis=1)))
    return np.sum(orientations, axis=0) / max(nonzero_count, 1)


def compute_body_orientation(joints: Floats) -> Floats:
    """Return the orientation of one pose. A vector is 0 if one of its joints is missing."""
    xyz = joints[:, :3]
    face_vector = xyz[JOINT_INDEX["nose"]] - xyz[get_pair_indices("ear")].mean(axis=0)
    shoulder_vector = np.subtract(*xyz[get_pair_indices("shoulder")])
    ear_vector = np.subtract(*xyz[get_pair_indices("ear")])
    vectors = np.array([face_vector, shoulder_vector, ear_vector])
    return np.nan_to_num(vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).ravel()


def _estimate_crop_orientations(frame: Frame, head_crop: Crop) -> InferenceCoroutine[list[Floats]]:
    orientations = []
    for geometry in (SMALL_BODY_CROP, MEDIUM_BODY_CROP, LARGE_BODY_CROP):
        body = yield from find_body_for_head(head_crop, frame, compute_body_crop(head_crop, geometry))
        if body:
            orientations.append(compute_body_orientation(body.points))
    return orientations
