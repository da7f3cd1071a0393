"""Gait segmentation from insole pressure. A step is one foot's cycle, from mid-swing to mid-swing."""

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.signal import find_peaks

from kndar.core.arrays import Floats, Ints

PRESSURE_SAMPLE_HZ = 100
SMOOTHING_SIGMA_S = 0.2
MIN_STEP_DURATION_S = 0.5
MAX_STEP_DURATION_S = 2.5
SWING_LOAD_PERCENTILE = 5
STANCE_LOAD_PERCENTILE = 95
# Both are fractions of the stance load.
MAX_SWING_LOAD_FRACTION = 0.15
MIN_SWING_PROMINENCE_FRACTION = 0.15


def is_pressure_signal(load: Floats) -> bool:
    """Return whether `load` behaves like the pressure under a foot, which is near 0 during the swing."""
    swing_load, stance_load = np.percentile(load, [SWING_LOAD_PERCENTILE, STANCE_LOAD_PERCENTILE])
    return bool(abs(swing_load) < MAX_SWING_LOAD_FRACTION * stance_load)


def detect_step_pairs(left_load: Floats, right_load: Floats) -> tuple[Ints, Ints]:
    """Return each left step, and the first right step that starts during it. Omit those with none.

    The loads are sampled at `PRESSURE_SAMPLE_HZ`. Each row of a result is a start and a stop sample index.
    """
    left_steps = _detect_steps(left_load)
    right_steps = _detect_steps(right_load)
    left_starts, left_stops = left_steps.T
    right_starts, _ = right_steps.T
    next_right_indices = np.searchsorted(right_starts, left_starts)
    next_right_starts = np.append(right_starts, np.inf)[next_right_indices]
    paired_mask = next_right_starts < left_stops
    return left_steps[paired_mask], right_steps[next_right_indices[paired_mask]]


def _detect_steps(load: Floats) -> Ints:
    smoothed_load = gaussian_filter1d(load, SMOOTHING_SIGMA_S * PRESSURE_SAMPLE_HZ)
    min_prominence = MIN_SWING_PROMINENCE_FRACTION * np.percentile(smoothed_load, STANCE_LOAD_PERCENTILE)
    swing_indices, _ = find_peaks(-smoothed_load, prominence=min_prominence)
    steps = np.column_stack([swing_indices[:-1], swing_indices[1:]])
    durations_s = np.diff(swing_indices) / PRESSURE_SAMPLE_HZ
    return steps[(durations_s >= MIN_STEP_DURATION_S) & (durations_s <= MAX_STEP_DURATION_S)]
