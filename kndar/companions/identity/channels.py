"""A recording's streams as named scalar channels, and their grouping into modalities."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from kndar.companions.identity.steps import is_pressure_signal
from kndar.core.arrays import Floats, nanmean
from kndar.core.types import Stream
from kndar.datasets.tables.series import Series
from kndar.outputs.rendering.drawing import SKETCH_JOINTS
from kndar.pose.joints import JOINT_INDEX, SIDES, get_pair_indices

SENSOR_STREAM_PREFIX = "sensors."
# Matches a side prefix, and an index or axis suffix. What remains of `left_acc_x` is the quantity, `acc`.
_SENSOR_AFFIX_PATTERN = re.compile(r"^(left|right)_?|_?(\d+|(?<![a-z])[xyz])$")


class Channel(NamedTuple):
    """One scalar time series."""

    times_s: Floats
    values: Floats


Channels = dict[str, Channel]
"""Channels by name, which has the form `stream/column`."""


class ChannelSummary(NamedTuple):
    """The channels of one recording that are not all NaN, and its pressure modality if it has one."""

    channel_names: list[str]
    pressure_modality: str | None

    @classmethod
    def from_channels(cls, channels: Channels) -> ChannelSummary:
        """Summarize `channels`. The pressure modality is the first sensor that has a load for each foot."""
        signals = {
            name: channel.values for name, channel in channels.items() if not np.isnan(channel.values).all()
        }
        pressure_modalities = (
            modality
            for modality, names in group_by_modality(list(signals)).items()
            if modality.startswith(SENSOR_STREAM_PREFIX)
            and all(is_pressure_signal(sum_foot_pressure(signals, names, side)) for side in SIDES)
        )
        return cls(list(signals), next(pressure_modalities, None))


def extract_channels(series_by_stream: Mapping[Stream, Series]) -> Channels:
    """Return a channel for each sensor column, and for the x and y of each of `SKETCH_JOINTS`."""
    channels: Channels = {}
    for stream, series in series_by_stream.items():
        if stream.kind == "sensors":
            columns = dict(zip(series.names, series.values.T, strict=True))
        else:
            columns = _compute_joint_columns(series)
        for column, values in columns.items():
            channels[f"{stream}/{column}"] = Channel(series.times_s, values)
    return channels


def group_by_modality(channel_names: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """Group channels by modality, which is one quantity of a sensor, or all joints of a camera."""
    names_by_modality = defaultdict(list)
    for name in channel_names:
        stream, _, column = name.partition("/")
        quantity = _SENSOR_AFFIX_PATTERN.sub("", column) if stream.startswith(SENSOR_STREAM_PREFIX) else ""
        names_by_modality[f"{stream} {quantity}".strip()].append(name)
    return {modality: tuple(names) for modality, names in names_by_modality.items()}


def get_stream_name(channel_name: str) -> str:
    """Return the part of `channel_name` before the first slash."""
    stream, _, _ = channel_name.partition("/")
    return stream


def get_body_side(channel_name: str) -> str | None:
    """Return `left` or `right` if the channel's column name starts with it."""
    return next((side for side in SIDES if f"/{side}" in channel_name), None)


def sum_foot_pressure(signals: Mapping[str, Floats], channel_names: Sequence[str], side: str) -> Floats:
    """Return the load on one foot: the sum of those of `channel_names` that are on `side`."""
    foot_signals = [signals[name] for name in channel_names if get_body_side(name) == side]
    return np.atleast_1d(np.nansum(foot_signals, axis=0))


def _compute_joint_columns(series: Series) -> dict[str, Floats]:
    _, height_px = series.size_px
    xy = series.values[..., :2] / height_px
    # Relative to the neck, so that the model cannot identify people by their position in the image.
    xy = xy - nanmean(xy[:, get_pair_indices("shoulder")], axis=1)[:, None]
    return {
        f"{joint}_{axis_name}": xy[:, JOINT_INDEX[joint], axis]
        for joint in SKETCH_JOINTS
        for axis, axis_name in enumerate("xy")
    }
