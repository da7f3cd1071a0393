"""Temporal features: the speed of measures, and their statistics over moving windows."""

from collections.abc import Sequence

import numpy as np

from kndar.core.arrays import Bools, Floats
from kndar.core.grid import Columns, compute_moving_mean, shift_steps
from kndar.features import sensors
from kndar.features.base import FeatureGroup, Features, StreamData
from kndar.features.posture import get_posture_features
from kndar.pose.joints import SIDES
from kndar.readers.base import KEYPOINTS

CONTEXT_SCALES_S = (1, 3, 9)
CHANGE_LAGS_S = (0.5, 2, 6, 15)
MAX_CHANGE_SMOOTHING_S = 2
# A speed is a central difference over one period of this rate on each side, whatever the sample rate is.
SPEED_REFERENCE_HZ = 6
ACTIVITY_WINDOW_S = 2
_ARM_MEASURES = ("wrist_x", "wrist_y", "elbow_x", "elbow_y", "hand_to_face", "arm_reach", "wrist_seen")
# Windows multiply the column count, so they are computed only for the most informative posture measures.
PRIMARY_MEASURES = (
    *("neck_x", "neck_y", "head_x", "head_y", "nose_y", "head_yaw", "head_pitch", "shoulders_x", "hips_y"),
    *("mouth_open", "hands_apart", "either_hand_to_face", "either_wrist_y", "either_hand_to_wheel"),
    *(f"{side}_{measure}" for side in SIDES for measure in _ARM_MEASURES),
)
_MOTION_DESCRIPTIONS = {"speed": "change in the {}", "activity": "restlessness in the {}"}

WindowColumns = dict[tuple[str, str], Floats]
"""Columns by the names of the measure and the window."""


def _describe_context_windows() -> dict[str, str]:
    descriptions = {}
    for scale_s in {*CONTEXT_SCALES_S, *sensors.CONTEXT_SCALES_S}:
        descriptions[f"before_{scale_s}s"] = f"{{}} in the {scale_s} s before"
        descriptions[f"after_{scale_s}s"] = f"{{}} in the {scale_s} s after"
        descriptions[f"spread_{scale_s}s"] = f"variation in the {{}} over {scale_s} s"
    for lag_s in CHANGE_LAGS_S:
        descriptions[f"since_{lag_s}s"] = f"change in the {{}} over the last {lag_s} s"
        descriptions[f"until_{lag_s}s"] = f"change in the {{}} over the next {lag_s} s"
    return descriptions


class MotionGroup(FeatureGroup):
    """The speeds of the primary measures of a pose or sensor stream."""

    name = "motion"
    inputs = (KEYPOINTS, "sensors")
    window_descriptions = _MOTION_DESCRIPTIONS

    def features(self, data: StreamData) -> Features:
        measures, valid_mask = _get_primary_measures(data)
        return Features({}, valid_mask, compute_motion_features(measures, data.sample_hz))


class ContextGroup(FeatureGroup):
    """Moving statistics of the primary measures. A sensor stream also gets lagged differences."""

    name = "context"
    inputs = (KEYPOINTS, "sensors")
    window_descriptions = _describe_context_windows()

    def features(self, data: StreamData) -> Features:
        measures, valid_mask = _get_primary_measures(data)
        if KEYPOINTS in data.series:
            return Features({}, valid_mask, compute_context_features(measures, data.sample_hz))
        windows = compute_context_features(measures, data.sample_hz, sensors.CONTEXT_SCALES_S)
        windows |= compute_change_features(data.get_or_compute(sensors.SensorChannels).means, data.sample_hz)
        return Features({}, valid_mask, windows)


def compute_motion_features(columns: Columns, sample_hz: float) -> WindowColumns:
    """Return signed speeds, and `activity`, their mean magnitude: high for speech, and low for a yawn."""
    values = _stack_columns(columns)
    offset = max(1, round(sample_hz / SPEED_REFERENCE_HZ))
    speeds = (shift_steps(values, offset) - shift_steps(values, -offset)) * (sample_hz / (2 * offset))
    activities = compute_moving_mean(np.abs(speeds), ACTIVITY_WINDOW_S, sample_hz)
    return _name_rows(columns, "speed", speeds) | _name_rows(columns, "activity", activities)


def compute_context_features(
    columns: Columns, sample_hz: float, scales_s: Sequence[int] = CONTEXT_SCALES_S
) -> WindowColumns:
    """Return for each of `scales_s` the mean before each step, the mean after it, and the std around it."""
    values = _stack_columns(columns)
    windows: WindowColumns = {}
    for scale_s in scales_s:
        means = compute_moving_mean(values, scale_s, sample_hz)
        stds = np.sqrt(np.maximum(compute_moving_mean(values**2, scale_s, sample_hz) - means**2, 0))
        half_width = max(1, round(scale_s * sample_hz / 2))
        windows |= _name_rows(columns, f"before_{scale_s}s", shift_steps(means, -half_width))
        windows |= _name_rows(columns, f"after_{scale_s}s", shift_steps(means, half_width))
        windows |= _name_rows(columns, f"spread_{scale_s}s", stds)
    return windows


def compute_change_features(columns: Columns, sample_hz: float) -> WindowColumns:
    """Return backward and forward differences at each lag, which cancel the offset of a sensor's mount."""
    values = _stack_columns(columns)
    windows: WindowColumns = {}
    for lag_s in CHANGE_LAGS_S:
        means = compute_moving_mean(values, min(lag_s, MAX_CHANGE_SMOOTHING_S), sample_hz)
        lag_steps = max(1, round(lag_s * sample_hz))
        windows |= _name_rows(columns, f"since_{lag_s}s", means - shift_steps(means, -lag_steps))
        windows |= _name_rows(columns, f"until_{lag_s}s", shift_steps(means, lag_steps) - means)
    return windows


def _get_primary_measures(data: StreamData) -> tuple[Columns, Bools]:
    """Return the measures that windows are computed over, and the mask of the steps that have input."""
    if KEYPOINTS in data.series:
        posture = get_posture_features(data)
        return {name: posture[name] for name in PRIMARY_MEASURES}, data.skeleton.visible_mask
    sensor = data.get_or_compute(sensors.SensorChannels)
    return sensor.means | sensor.stds, sensor.valid_mask


def _stack_columns(columns: Columns) -> Floats:
    return np.array(list(columns.values()), np.float32)


def _name_rows(columns: Columns, window: str, rows: Floats) -> WindowColumns:
    """Return `rows`, which are in the order of `columns`, by measure and `window`."""
    return {(measure, window): row for measure, row in zip(columns, rows, strict=True)}
