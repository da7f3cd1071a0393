"""Read a key point, score, sensor or `.npz` file as a time series."""

import re
from dataclasses import dataclass, replace

import numpy as np

from kndar.config import Settings
from kndar.core import limits
from kndar.core.arrays import Floats
from kndar.core.errors import InputError
from kndar.core.types import VideoId
from kndar.datasets.dataset import Source
from kndar.datasets.layouts.npz import read_npz_view
from kndar.datasets.layouts.npz_columns import FEATURE_NAMES
from kndar.datasets.tables.keypoint_files import read_keypoints
from kndar.datasets.tables.time_series import SCORE_LIMITS, SENSOR_LIMITS, read_time_table
from kndar.pose.joints import JOINT_INDEX, JOINTS
from kndar.storage import filesystem

SCORE_TOLERANCE = 1e-3
_OPPOSITE_SIDES = {"left": "right", "right": "left"}
MIRRORED_JOINTS = [
    JOINT_INDEX[re.sub("left|right", lambda match: _OPPOSITE_SIDES[match[0]], name)] for name in JOINTS
]
"""For each joint, the index of the same joint on the other side of the body."""


@dataclass(frozen=True)
class Series:
    """The values of one file or stream, at their original sample times."""

    times_s: Floats
    values: Floats
    """Of shape (time, joint, channel) for key points, and otherwise (time, `names`)."""
    names: tuple[str, ...] = ()
    size_px: tuple[float, float] = (1, 1)
    is_user_provided: bool = False
    """Whether its key points come from a user's table."""

    def to_recording_clock(self, offset_s: float, time_scale: float) -> Series:
        """Return a copy whose times are shifted by `offset_s`, and then divided by `time_scale`."""
        return replace(self, times_s=(self.times_s + offset_s) / time_scale)


def read_series(source: Source, uri: str, video_id: VideoId, settings: Settings) -> Series:
    """Read the table of `source`. For a video, `uri` is that of its extracted key points."""
    file_info = None if source.is_video else filesystem.get_file_info(uri)
    if file_info and file_info.size_bytes > limits.MAX_TABLE_BYTES:
        raise InputError(f"{uri}: over the limit of {limits.MAX_TABLE_BYTES >> 20} MB for a table")
    match source.kind:
        case "video" | "keypoints":
            return _read_keypoint_series(source, uri)
        case "npz":
            times_s, values = read_npz_view(source, video_id, settings.dataset.npz_fps)
            return Series(times_s, values, FEATURE_NAMES[: values.shape[1]])
        case "scores":
            return _read_score_series(source.uri)
        case "sensors":
            table = read_time_table(source.uri, str, SENSOR_LIMITS)
            if not table.columns:
                raise InputError(f"{source.uri}: has no column other than t_s")
            return Series(table.times_s, np.column_stack(list(table.columns.values())), tuple(table.columns))


def _read_keypoint_series(source: Source, uri: str) -> Series:
    times_s, points, size_px = read_keypoints(uri, source.size_px if source.kind == "keypoints" else None)
    if source.mirrored and source.kind == "keypoints":
        points = points[:, MIRRORED_JOINTS]
        points[..., 0] = size_px[0] - points[..., 0]
    return Series(times_s, points, size_px=size_px, is_user_provided=not source.is_video)


def check_series_size(source: Source, series: Series, sample_hz: float, previous_row_count: int) -> None:
    """Raise an `InputError` if `series`, after `previous_row_count` rows, exceeds a recording's limits."""
    last_time_s = series.times_s[-1] if len(series.times_s) else 0
    step_count = (last_time_s + source.offset_s) * sample_hz
    if step_count > limits.MAX_STEPS + sample_hz:
        hours = limits.MAX_STEPS / sample_hz / 3600
        raise InputError(
            f"{source.uri}: it ends after the limit of {hours:.3g} hours for a recording at {sample_hz:g} Hz"
        )
    if not series.names and previous_row_count + len(series.times_s) > limits.MAX_KEYPOINT_ROWS:
        raise InputError(
            f"{source.uri}: its recording is over the limit of {limits.MAX_KEYPOINT_ROWS:,} rows in all views"
        )
    if (
        source.kind == "sensors"
        and step_count * len(series.names) * limits.SENSOR_STEP_VALUES > limits.MAX_SENSOR_VALUES
    ):
        raise InputError(
            f"{source.uri}: too long for its {len(series.names)} channels; split it into shorter recordings"
        )


def _normalize_score_column(name: str) -> str | None:
    match = re.fullmatch(r"p_0*(\d+|background)", name)
    return f"p_{match[1]}" if match else None


def _read_score_series(uri: str) -> Series:
    times_s, columns, _ = read_time_table(uri, _normalize_score_column, SCORE_LIMITS)
    if not columns:
        raise InputError(f"{uri}: has no score columns, such as p_1 and p_background")
    for name, values in columns.items():
        invalid_rows = np.flatnonzero((values < -SCORE_TOLERANCE) | (values > 1 + SCORE_TOLERANCE))
        if invalid_rows.size:
            cause = f"{name} is {values[invalid_rows[0]]:g} at {times_s[invalid_rows[0]]:g} s"
            raise InputError(f"{uri}: {cause}, but scores must be probabilities from 0 to 1")
    return Series(times_s, np.column_stack(list(columns.values())).clip(0, 1), tuple(columns))
