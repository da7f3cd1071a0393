"""Interpolation of the pose between two measured samples, and the tests of whether that is valid."""

import cv2
import numpy as np

from kndar.core.arrays import Floats, Ints, Pixels, compute_xy_norm
from kndar.pose.driver_localization import OccupantPosition
from kndar.pose.joints import ABOVE_HIPS, FACE_MESH_POINTS, SCORE_CHANNEL, SIDES, VISIBILITY_THRESHOLD
from kndar.pose.networks import Body
from kndar.video.frame import Frame

# Samples are compared as thumbnails of the driver's region, whose pixels are called cells.
CELLS_PER_BODY_SIZE = 12
THUMBNAIL_RADIUS = 2
"""In body sizes: as far as the head and hands can reach from the neck."""
SAMPLES_PER_CELL_SIDE = 4
"""Averaging all of a cell's pixels would cost as much as running the face mesh."""
MIN_CHANGED_CELLS = 2
NOISE_LEVELS = 12
"""How much noise and moving shadows change a cell, in levels of 255."""
NEIGHBOURHOOD_KERNEL = np.ones((3, 3), np.uint8)


def _list_head_mesh_indices() -> Ints:
    """Return, for each head joint in the order of `BODY_JOINTS`, four face mesh points that move with it."""
    nose = ["upper_lip", "upper_lip", "left_inner_canthus", "right_inner_canthus"]
    eyes = [f"{side}_{part}" for side in SIDES for part in ("inner_canthus", "lower_lid", "outer_canthus")]
    ears_and_mouth = [f"{side}_{part}" for part in ("cheek", "lip_corner") for side in SIDES]
    names_by_joint = [nose, *([name] * len(nose) for name in eyes + ears_and_mouth)]
    mesh_names = list(FACE_MESH_POINTS)
    return np.array([[mesh_names.index(name) for name in names] for names in names_by_joint])


HEAD_MESH_INDICES = _list_head_mesh_indices()
HEAD_JOINT_COUNT = len(HEAD_MESH_INDICES)


def is_same_pose(
    first: Body | None, second: Body | None, head_tolerance: float, arm_tolerance: float
) -> bool:
    """Return whether every visible joint above the hips moved no more than its tolerance, in body sizes."""
    if first is None or second is None:
        return first is second
    before = first.points[ABOVE_HIPS]
    after = second.points[ABOVE_HIPS]
    is_head_joint = np.arange(len(before)) < HEAD_JOINT_COUNT
    tolerances_px = np.where(is_head_joint, head_tolerance, arm_tolerance) * first.size_px
    has_moved = compute_xy_norm(before[:, :2] - after[:, :2]) > tolerances_px
    is_visible = np.maximum(before[:, SCORE_CHANNEL], after[:, SCORE_CHANNEL]) > VISIBILITY_THRESHOLD
    return not has_moved[is_visible].any()


def interpolate_body(first: Body, second: Body, fraction: float) -> Body:
    """Return the linear interpolation from `first` (`fraction` 0) to `second` (`fraction` 1)."""
    return Body(first.points + fraction * (second.points - first.points), first.crop, first.presence)


def move_head_joints(body: Body, mesh_offsets_px: Floats) -> Body:
    """Return `body` with each head joint moved by the mean (x, y) offset of its face mesh points."""
    points = body.points.copy()
    points[:HEAD_JOINT_COUNT, :2] += mesh_offsets_px[HEAD_MESH_INDICES].mean(axis=1)
    return Body(points, body.crop, body.presence)


def downsample_driver_region(frame: Frame, driver: OccupantPosition) -> Pixels:
    """Return a luma thumbnail of the region within `THUMBNAIL_RADIUS` of the driver's neck."""
    window = frame.crop_luma(driver.neck, THUMBNAIL_RADIUS * driver.size_px)
    # The cell size is converted from upright pixels to stored pixels.
    cell_px = driver.size_px / CELLS_PER_BODY_SIZE * frame.luma_plane.size**0.5
    cell_px /= (frame.orientation.width * frame.orientation.height) ** 0.5
    row_count, column_count = (max(1, round(side_px / cell_px)) for side_px in window.shape)
    subsampled_size = (SAMPLES_PER_CELL_SIDE * column_count, SAMPLES_PER_CELL_SIDE * row_count)
    subsampled = cv2.resize(window, subsampled_size, interpolation=cv2.INTER_NEAREST)
    return cv2.resize(subsampled, (column_count, row_count), interpolation=cv2.INTER_AREA)


def has_transient_change(before: Pixels, between: list[Pixels], after: Pixels) -> bool:
    """Return whether a thumbnail in `between` differs from both ends, as when a hand moves and returns."""
    has_resolution_changed = any(thumbnail.shape != before.shape for thumbnail in (*between, after))
    if has_resolution_changed:
        return True
    lower_bound = cv2.erode(np.minimum(before, after), NEIGHBOURHOOD_KERNEL).astype(int) - NOISE_LEVELS
    upper_bound = cv2.dilate(np.maximum(before, after), NEIGHBOURHOOD_KERNEL).astype(int) + NOISE_LEVELS
    return any(
        np.count_nonzero((thumbnail < lower_bound) | (thumbnail > upper_bound)) >= MIN_CHANGED_CELLS
        for thumbnail in between
    )
