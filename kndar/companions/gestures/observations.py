"""Encoding of key points as HMM observations: each joint's relative position and velocity.

Key points are resampled to `TICK_RATE_HZ`, and a tick is the index of one such sample.
Observations have shape (tick, observed joint, value), and are NaN for a joint that is not visible.
"""

from itertools import pairwise
from typing import NamedTuple

import numba
import numpy as np

from kndar.core.arrays import Floats
from kndar.pose.joints import JOINT_INDEX, JOINTS, SIDES, compute_body_size_px, get_pair_indices

TICK_RATE_HZ = 15
MEDIAN_WINDOW_TICKS = 6 * TICK_RATE_HZ
VELOCITY_LAG_TICKS = 3
MAX_INTERPOLATED_GAP_S = 2.5
TICK_ROUNDING_TOLERANCE = 1e-6
MIN_FRAME_INTERVAL_TICKS = 1e-9
MIN_BODY_SIZE_PX = 1e-6

# The indices of the last axis of observations.
X_POSITION = 0
Y_POSITION = 1
X_VELOCITY = 2
Y_VELOCITY = 3
POSITION = slice(X_POSITION, Y_POSITION + 1)
VALUES_PER_JOINT = 4

# The columns of the median window are the neck's x and y, and the body size.
_BODY_SIZE_COLUMN = 2
_NO_JOINT = -1


class RelativeJoint(NamedTuple):
    """The position of a point relative to an origin. Each is the midpoint of two of `JOINTS`."""

    name: str
    point_indices: list[int]
    origin_indices: list[int] | None
    """If None, the origin is the median of the point over the last `MEDIAN_WINDOW_TICKS`."""
    unit_length: float = 1.0
    """The length that is encoded as 1, in body sizes."""


class FrameRange(NamedTuple):
    """Consecutive frames with no gap over `MAX_INTERPOLATED_GAP_S` between them."""

    start_index: int
    stop_index: int
    follows_gap: bool


def _repeat_joint_index(name: str) -> list[int]:
    return [JOINT_INDEX[name]] * 2


_LIMB_JOINT_ORIGINS = {"wrist": "shoulder", "elbow": "shoulder", "knee": "hip"}
OBSERVED_JOINTS = (
    RelativeJoint("neck", get_pair_indices("shoulder"), None),
    RelativeJoint("head", _repeat_joint_index("nose"), get_pair_indices("shoulder")),
    RelativeJoint("hips", get_pair_indices("hip"), get_pair_indices("shoulder")),
    RelativeJoint("face", _repeat_joint_index("nose"), get_pair_indices("ear"), unit_length=0.4),
    RelativeJoint(
        "mouth", _repeat_joint_index("lower_lip"), _repeat_joint_index("upper_lip"), unit_length=0.2
    ),
    *(
        RelativeJoint(
            f"{side}_shoulder", _repeat_joint_index(f"{side}_shoulder"), get_pair_indices("shoulder")
        )
        for side in SIDES
    ),
    *(
        RelativeJoint(
            f"{side}_{joint}", _repeat_joint_index(f"{side}_{joint}"), _repeat_joint_index(f"{side}_{origin}")
        )
        for side in SIDES
        for joint, origin in _LIMB_JOINT_ORIGINS.items()
    ),
)
OBSERVED_JOINT_NAMES = [joint.name for joint in OBSERVED_JOINTS]
# OBSERVED_JOINTS as arrays, for numba.
_JOINT_INDICES = np.array(
    [[*joint.point_indices, *(joint.origin_indices or (_NO_JOINT, _NO_JOINT))] for joint in OBSERVED_JOINTS]
)
_UNIT_LENGTHS = np.array([joint.unit_length for joint in OBSERVED_JOINTS])


class ObservationEncoder:
    """A causal encoder, so the result does not depend on how frames are batched. Tick 0 is at `origin_s`."""

    def __init__(self, origin_s: float) -> None:
        self.origin_s = origin_s
        self.tick_count = 0
        self._last_frame_ticks: Floats = np.empty(0)
        self._last_frame_xy: Floats = np.empty((0, len(JOINTS), 2))
        # Both are ring buffers, indexed by tick.
        self._median_window = np.full((MEDIAN_WINDOW_TICKS, _BODY_SIZE_COLUMN + 1), np.nan)
        self._recent_positions = np.full((VELOCITY_LAG_TICKS, len(OBSERVED_JOINTS), 2), np.nan)

    def encode_frames(self, times_s: Floats, xy: Floats) -> Floats:
        """Return the observations of the new ticks up to the last frame. `xy` has shape (frame, joint, 2)."""
        frame_ticks = np.concatenate([self._last_frame_ticks, (times_s - self.origin_s) * TICK_RATE_HZ])
        xy = np.concatenate([self._last_frame_xy, xy])
        self._last_frame_ticks = frame_ticks[-1:]
        self._last_frame_xy = xy[-1:]
        start_tick = self.tick_count
        self.tick_count = int(frame_ticks[-1] + TICK_ROUNDING_TOLERANCE) + 1
        resampled_xy = _interpolate_frames(frame_ticks, xy, np.arange(start_tick, self.tick_count))
        return _encode_observations(
            resampled_xy,
            compute_body_size_px(resampled_xy),
            start_tick,
            self._median_window,
            self._recent_positions,
        )


def split_on_gaps(times_s: Floats, previous_time_s: float = -np.inf) -> list[FrameRange]:
    """Split the frames at `times_s` into ranges. `previous_time_s` is the time of the frame before them."""
    if not len(times_s):
        return []
    follows_gap_mask = np.diff(times_s, prepend=previous_time_s) > MAX_INTERPOLATED_GAP_S
    boundaries = sorted({0, *np.flatnonzero(follows_gap_mask).tolist(), len(times_s)})
    return [FrameRange(start, stop, bool(follows_gap_mask[start])) for start, stop in pairwise(boundaries)]


def _interpolate_frames(frame_ticks: Floats, xy: Floats, ticks: np.ndarray) -> Floats:
    """Interpolate `xy` linearly at `ticks`, or take the nearer frame where either neighbour is NaN."""
    next_indices = np.minimum(frame_ticks.searchsorted(ticks), len(frame_ticks) - 1)
    previous_indices = np.maximum(next_indices - 1, 0)
    intervals = np.maximum(
        frame_ticks[next_indices] - frame_ticks[previous_indices], MIN_FRAME_INTERVAL_TICKS
    )
    fractions = (ticks - frame_ticks[previous_indices]) / intervals
    previous_xy = xy[previous_indices]
    interpolated_xy = previous_xy + fractions[:, None, None] * (xy[next_indices] - previous_xy)
    nearest_indices = np.where(fractions > 0.5, next_indices, previous_indices)
    return np.where(np.isnan(interpolated_xy), xy[nearest_indices], interpolated_xy)


@numba.njit(cache=True)
def _encode_observations(
    xy: Floats, body_sizes_px: Floats, start_tick: int, median_window: Floats, recent_positions: Floats
) -> Floats:
    """Return the observations of resampled `xy`, and update the two ring buffers in place."""
    observations = np.empty((len(xy), len(_JOINT_INDICES), VALUES_PER_JOINT))
    for row in range(len(xy)):
        window_row = median_window[(start_tick + row) % MEDIAN_WINDOW_TICKS]
        lagged_positions = recent_positions[(start_tick + row) % VELOCITY_LAG_TICKS]
        window_row[_BODY_SIZE_COLUMN] = body_sizes_px[row]
        median_size_px = max(np.nanmedian(median_window[:, _BODY_SIZE_COLUMN]), MIN_BODY_SIZE_PX)
        for joint in range(len(_JOINT_INDICES)):
            first_point, second_point, first_origin, second_origin = _JOINT_INDICES[joint]
            values = observations[row, joint]
            for axis in range(2):
                point_px = (xy[row, first_point, axis] + xy[row, second_point, axis]) / 2
                if first_origin == _NO_JOINT:
                    window_row[axis] = point_px
                    origin_px = np.nanmedian(median_window[:, axis])
                else:
                    origin_px = (xy[row, first_origin, axis] + xy[row, second_origin, axis]) / 2
                position = (point_px - origin_px) / median_size_px / _UNIT_LENGTHS[joint]
                displacement = position - lagged_positions[joint, axis]
                velocity = 0 if np.isnan(displacement) else displacement * TICK_RATE_HZ / VELOCITY_LAG_TICKS
                values[X_POSITION + axis] = position
                values[X_VELOCITY + axis] = velocity
                lagged_positions[joint, axis] = position
            # Speed saturates at 1, so that a fast repetition has observations like those of a slow one.
            values[X_VELOCITY:] /= 1 + np.hypot(values[X_VELOCITY], values[Y_VELOCITY])
            if np.isnan(values[X_POSITION] + values[Y_POSITION]):
                values[:] = np.nan
    return observations
