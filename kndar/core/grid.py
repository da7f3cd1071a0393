"""Resampling onto a recording's uniform time grid, and moving windows. A step is one index of the grid."""

import cv2
import numpy as np

from kndar.core.arrays import Floats, Ints

# A gap between rows is interpolated unless it exceeds both limits. A period is the median time between rows.
MAX_GAP_S = 2.5
MAX_GAP_PERIODS = 2.5
# Just over a half, so that rounding cannot drop a step that is midway between two rows.
MAX_NEAREST_DISTANCE_PERIODS = 0.501
# A step that is within this fraction of a gap from a row takes that row's value exactly.
SNAP_FRACTION = 1e-3

Columns = dict[str, Floats]
"""Arrays with one value per step, by name."""


def compute_median_period_s(times_s: Floats, sample_hz: float) -> float:
    """Return the median time between rows, or `1 / sample_hz` if there are fewer than two."""
    return float(np.median(np.diff(times_s))) if len(times_s) > 1 else 1 / sample_hz


def resample(times_s: Floats, values: Floats, step_count: int, sample_hz: float) -> Floats:
    """Linearly interpolate `values`, whose first axis is time, at each multiple of `1 / sample_hz`.

    In a long gap or beside a NaN, a step takes the nearest row, or NaN if that is over half a period away.
    """
    if not len(times_s):
        return np.full((step_count, *values.shape[1:]), np.nan, np.float32)
    grid_s = np.arange(step_count) / sample_hz
    period_s = compute_median_period_s(times_s, sample_hz)
    next_rows = np.searchsorted(times_s, grid_s).clip(max=len(times_s) - 1)
    previous_rows = (next_rows - 1).clip(min=0)
    gaps_s = times_s[next_rows] - times_s[previous_rows]
    fractions = (grid_s - times_s[previous_rows]) / np.maximum(gaps_s, 1e-9)

    closest_rows = np.where(fractions < 0.5, previous_rows, next_rows)
    max_distance_s = MAX_NEAREST_DISTANCE_PERIODS * max(period_s, 1 / sample_hz)
    resampled = values[closest_rows].astype(np.float32)
    resampled[np.abs(times_s[closest_rows] - grid_s) > max_distance_s] = np.nan

    is_between_rows = (fractions > SNAP_FRACTION) & (fractions < 1 - SNAP_FRACTION)
    mask = is_between_rows & (gaps_s <= max(MAX_GAP_S, MAX_GAP_PERIODS * period_s))
    broadcast_shape = (-1,) + (1,) * (values.ndim - 1)
    weights = fractions[mask].reshape(broadcast_shape).astype(np.float32)
    interpolated = values[previous_rows[mask]] * (1 - weights) + values[next_rows[mask]] * weights
    resampled[mask] = np.where(np.isnan(interpolated), resampled[mask], interpolated)
    return resampled


def find_nearest_rows(times_s: Floats, step_count: int, sample_hz: float) -> Ints:
    """Return the index of the row nearest to each step, or -1 where `resample` would give NaN."""
    rows = resample(times_s, np.arange(len(times_s), dtype=float), step_count, sample_hz)
    return np.rint(np.nan_to_num(rows, nan=-1)).astype(int)


def compute_moving_mean(values: Floats, width_s: float, sample_hz: float) -> Floats:
    """Return the mean in a centred window of `width_s`, ignoring NaN. `values` has shape (columns, steps)."""
    width = 2 * round(width_s * sample_hz / 2) + 1

    def apply_box_filter(rows: Floats) -> Floats:
        return cv2.blur(rows, (width, 1), borderType=cv2.BORDER_REPLICATE) if rows.size else rows

    valid_mask = ~np.isnan(values)
    if valid_mask.all():
        return apply_box_filter(values)
    valid_fractions = apply_box_filter(valid_mask.astype(values.dtype))
    has_valid_value = valid_fractions > 0.5 / width  # the threshold allows for rounding error
    zero_filled_means = apply_box_filter(np.where(valid_mask, values, 0))
    return zero_filled_means / np.where(has_valid_value, valid_fractions, np.nan)


def shift_steps(values: Floats, offset: int) -> Floats:
    """Return `values[..., step + offset]` for each step, with the index clamped to the array."""
    step_count = values.shape[-1]
    return values[..., (np.arange(step_count) + offset).clip(0, step_count - 1)]
