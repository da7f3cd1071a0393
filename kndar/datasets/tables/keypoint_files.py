"""Read key point tables, whether kndar or another pose estimator wrote them."""

import itertools
import re
from functools import cache

import numpy as np

from kndar.core.arrays import Bools, Floats, find_runs, nanmedian
from kndar.core.errors import InputError
from kndar.datasets.tables.time_series import KEYPOINT_LIMITS, read_time_table
from kndar.pose.joints import JOINT_INDEX, JOINTS, SIDES, get_pair_indices
from kndar.pose.keypoints import CHANNELS

# A joint with a lower score is occluded or outside the frame, so its position is unreliable.
MIN_JOINT_SCORE = 0.02
# Rows with fewer than `MIN_JOINT_COUNT` joints are discarded if they last longer than `MAX_SPARSE_S`.
MIN_JOINT_COUNT = 4
MAX_SPARSE_S = 3
# In frame sizes. An estimator may extrapolate a joint beyond the frame, but not this far.
MAX_COORDINATE = 4
# Coordinates or scores up to this value are taken to be normalized to the range 0 to 1.
MAX_NORMALIZED_VALUE = 1.5
MAX_COCO_VISIBILITY = 2
# A longer table is subsampled to about this many rows to detect the unit of the coordinates.
UNIT_SAMPLE_ROWS = 1000
X_CHANNEL = 0
SCORE_CHANNEL = 3
SCORE_NAMES = (
    "score",
    "visibility",
    "confidence",
    "conf",
    "likelihood",
    "probability",
    "prob",
    "vis",
    "c",
    "p",
    "s",
    "v",
)


@cache
def _build_column_aliases() -> dict[str, str]:
    """Return the canonical column names by alias. Aliases are in lower case, without punctuation."""
    columns_by_alias: dict[str, str] = {}
    for joint in JOINTS:
        side, _, body_part = joint.partition("_")
        joint_names = [joint]
        if side in SIDES:
            for side_name in (side, side[0]):
                joint_names += [side_name + body_part, body_part + side_name]
        for channel, channel_names in zip(CHANNELS, (["x"], ["y"], ["z"], SCORE_NAMES), strict=True):
            for joint_name, channel_name in itertools.product(joint_names, channel_names):
                for alias in (joint_name + channel_name, channel_name + joint_name):
                    columns_by_alias[alias.replace("_", "")] = f"{joint}_{channel}"
    return columns_by_alias


def _normalize_keypoint_column(name: str) -> str | None:
    return _build_column_aliases().get(re.sub(r"^(pose|body|keypoints?|kpt?|landmarks?)|_", "", name))


def read_keypoints(
    uri: str, size_px: tuple[float, float] | None
) -> tuple[Floats, Floats, tuple[float, float]]:
    """Return a table's times, its key points in pixels with shape (time, joint, channel), and its frame size.

    `size_px` overrides the frame size in the table's metadata. Missing joints are NaN.
    """
    times_s, columns, metadata = read_time_table(uri, _normalize_keypoint_column, KEYPOINT_LIMITS)
    is_third_party = not metadata
    provided_joints = [joint for joint in JOINTS if f"{joint}_x" in columns or f"{joint}_y" in columns]
    if not provided_joints:
        raise InputError(f"{uri}: has no key point columns, such as left_wrist_x and left_wrist_y")
    size_px = size_px or metadata.get("size_px")
    if not size_px:
        raise InputError(f"{uri}: give the width and height of its frames in recordings.csv")
    points = np.full((len(JOINTS), len(CHANNELS), len(times_s)), np.nan, np.float32)
    for joint in provided_joints:
        if not {f"{joint}_x", f"{joint}_y"} <= columns.keys():
            raise InputError(f"{uri}: needs both {joint}_x and {joint}_y")
        joint_values = points[JOINT_INDEX[joint]]
        x, y, depth, score = joint_values
        x[:] = columns.pop(f"{joint}_x")
        y[:] = columns.pop(f"{joint}_y")
        depth[:] = columns.pop(f"{joint}_z", np.nan)
        score[:] = np.nan_to_num(columns.pop(f"{joint}_score", 1), nan=1)
        missing_mask = np.isnan(x + y)
        if is_third_party:
            missing_mask |= _detect_sentinels(x, y, max(size_px))
        joint_values[:, missing_mask] = np.nan
    if is_third_party and not np.isnan(points[:, X_CHANNEL]).all():
        _check_joint_count(uri, points)
        _convert_to_pixels(uri, points, size_px)
        _normalize_scores(points)
        _discard_sparse_rows(points, times_s)
    for joint_values in points:
        joint_values[:, joint_values[SCORE_CHANNEL] < MIN_JOINT_SCORE] = np.nan
    return times_s, np.moveaxis(points, -1, 0), (size_px[0], size_px[1])


def _detect_sentinels(x: Floats, y: Floats, frame_side_px: float) -> Bools:
    """Return a mask of the values that mean an undetected joint: (0, 0), (-1, -1) or a huge coordinate."""
    is_repeated_value = (x == y) & ((x <= 0) | (x > frame_side_px))
    return is_repeated_value | (np.fmax(abs(x), abs(y)) > MAX_COORDINATE * frame_side_px)


# In the functions below, `points` has the shape (joint, channel, time) and is modified in place.


def _check_joint_count(uri: str, points: Floats) -> None:
    valid_mask = ~np.isnan(points[:, X_CHANNEL])
    valid_joints = [joint for joint, joint_mask in zip(JOINTS, valid_mask, strict=True) if joint_mask.any()]
    if len(valid_joints) < MIN_JOINT_COUNT or not valid_mask[get_pair_indices("shoulder")].any():
        raise InputError(
            f"{uri}: too few joints to score ({', '.join(valid_joints)}); "
            f"it needs a shoulder and at least {MIN_JOINT_COUNT} joints, with columns such as left_wrist_x"
        )


def _convert_to_pixels(uri: str, points: Floats, size_px: tuple[float, float]) -> None:
    """Scale normalized coordinates by `size_px`. Raise an `InputError` if the person is outside the frame."""
    width_px, height_px = size_px
    first_elbow_index = get_pair_indices("elbow")[0]
    row_stride = 1 + points.shape[-1] // UNIT_SAMPLE_ROWS
    head_and_shoulders_xy = points[:first_elbow_index, :2, ::row_stride]
    median_xy = nanmedian(head_and_shoulders_xy.transpose(0, 2, 1).reshape(-1, 2))
    if (abs(median_xy) <= MAX_NORMALIZED_VALUE).all():
        points[:, :SCORE_CHANNEL] *= np.array([width_px, height_px, width_px], np.float32)[:, None]
        median_xy = median_xy * size_px
    if (median_xy < 0).any() or (median_xy > size_px).any():
        raise InputError(
            f"{uri}: the head and shoulders are outside its {width_px:g}x{height_px:g} frame; "
            "coordinates must be pixels, or fractions from 0 to 1, from the top left corner"
        )


def _normalize_scores(points: Floats) -> None:
    """Scale COCO visibility flags (0, 1 or 2) or percentages to the range 0 to 1."""
    max_score = np.nanmax(points[:, SCORE_CHANNEL])
    if max_score > MAX_NORMALIZED_VALUE:
        points[:, SCORE_CHANNEL] /= MAX_COCO_VISIBILITY if max_score <= MAX_COCO_VISIBILITY else 100


def _discard_sparse_rows(points: Floats, times_s: Floats) -> None:
    sparse_mask = (~np.isnan(points[:, X_CHANNEL])).sum(axis=0) < MIN_JOINT_COUNT
    for start, stop in find_runs(sparse_mask):
        if sparse_mask[start] and times_s[stop - 1] - times_s[start] > MAX_SPARSE_S:
            points[..., start:stop] = np.nan
