"""Conversion between key point arrays and tables, and comparison of key points."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from kndar.core.arrays import Floats, compute_xy_norm
from kndar.pose.joints import ABOVE_HIPS, JOINTS, SCORE_CHANNEL, VISIBILITY_THRESHOLD, get_pair_indices

CHANNELS = ("x", "y", "z", "score")
COLUMNS = tuple(f"{joint}_{channel}" for joint in JOINTS for channel in CHANNELS)
IS_INTERPOLATED_COLUMN = "held"  # storage format
AGREEMENT_TOLERANCE = 0.1
"""In shoulder widths."""


class KeypointRow(NamedTuple):
    """One sample of a key point table."""

    t_s: float
    joints: Floats
    """Shape (len(JOINTS), len(CHANNELS))."""
    is_interpolated: bool


def create_keypoint_table(rows: Sequence[KeypointRow]) -> pa.Table:
    """Return a table with the columns `t_s`, `COLUMNS` in float64, and `IS_INTERPOLATED_COLUMN`."""
    values = np.array([row.joints for row in rows], np.float64).reshape(len(rows), len(COLUMNS))
    return pa.table(
        {
            "t_s": pa.array([row.t_s for row in rows], pa.float64()),
            **dict(zip(COLUMNS, np.ascontiguousarray(values.T), strict=True)),
            IS_INTERPOLATED_COLUMN: pa.array([row.is_interpolated for row in rows], pa.bool_()),
        }
    )


def to_joint_array(table: pa.Table) -> Floats:
    """Return the values of a key point `table`, with shape (rows, len(JOINTS), len(CHANNELS))."""
    return np.array([table[column] for column in COLUMNS]).T.reshape(len(table), len(JOINTS), len(CHANNELS))


def compute_agreement(joints: Floats, reference: Floats) -> float:
    """Return the fraction of samples in which `joints` agree with `reference`.

    A sample agrees if every joint above the hips that is visible in `reference` is within
    `AGREEMENT_TOLERANCE`.
    """
    shoulder_width_px = np.nanmedian(
        compute_xy_norm(np.diff(reference[:, get_pair_indices("shoulder"), :2], axis=1))
    )
    errors_px = compute_xy_norm(joints[:, ABOVE_HIPS, :2] - reference[:, ABOVE_HIPS, :2])
    is_near = errors_px < AGREEMENT_TOLERANCE * shoulder_width_px
    is_visible = reference[:, ABOVE_HIPS, SCORE_CHANNEL] > VISIBILITY_THRESHOLD
    return float((is_near | ~is_visible).all(axis=1).mean())
