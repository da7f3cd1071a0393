"""Segmentation of a recording into units, the fixed-size inputs of the identity network.

A unit is a pair of gait steps if there is insole pressure, and otherwise `identity.window_s` of data.
Consecutive units are grouped into decision windows, each of which is matched to a person.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from kndar.companions.identity.channels import (
    Channel,
    Channels,
    ChannelSummary,
    get_body_side,
    get_stream_name,
    group_by_modality,
    sum_foot_pressure,
)
from kndar.companions.identity.settings import IdentitySettings
from kndar.companions.identity.steps import PRESSURE_SAMPLE_HZ, detect_step_pairs
from kndar.core.arrays import Bools, Floats, Ints
from kndar.core.errors import InputError
from kndar.core.grid import resample
from kndar.core.types import Span

SAMPLES_PER_UNIT = 48
MIN_VALID_FRACTION = 0.3
# Spans follow the left foot, and the right foot's last step ends later. This keeps the total under 10 s.
MAX_WINDOW_DURATION_S = 9.0
MAX_GAP_IN_WINDOW_S = 3.0


class Units(NamedTuple):
    """The units of one recording, in time order."""

    values: Floats
    """The values with shape (unit, channel, sample), which are NaN where missing."""
    spans_s: Floats
    """The start and end time of each unit."""

    def subsample_windows(self, target_unit_count: int) -> Units:
        """Return evenly spaced whole decision windows, with at most about `target_unit_count` units."""
        stride = math.ceil(len(self.values) / target_unit_count)
        windows = self.group_into_windows()[::stride]
        return Units(
            values=np.concatenate([self.values[window] for window in windows]),
            spans_s=np.concatenate([self.spans_s[window] for window in windows]),
        )

    def group_into_windows(self) -> list[slice]:
        """Return the decision windows as slices of units. None contains a gap over `MAX_GAP_IN_WINDOW_S`."""
        starts_s, ends_s = self.spans_s.T
        if not len(starts_s):
            return []
        gaps_s = starts_s[1:] - ends_s[:-1]
        split_indices = np.flatnonzero(gaps_s > MAX_GAP_IN_WINDOW_S) + 1
        windows = []
        for start, stop in itertools.pairwise([0, *split_indices.tolist(), len(starts_s)]):
            boundaries = start + _partition_evenly(starts_s[start:stop], ends_s[start:stop])
            windows += [slice(*bounds) for bounds in itertools.pairwise(boundaries.tolist())]
        return windows

    def get_window_span(self, window: slice) -> Span:
        """Return the time from the start of the first unit of `window` to the end of its last."""
        starts_s, ends_s = self.spans_s[window].T
        return Span(float(starts_s[0]), float(ends_s[-1]))


def _partition_evenly(starts_s: Floats, ends_s: Floats) -> Ints:
    """Return the boundary indices of the fewest equal groups of units within `MAX_WINDOW_DURATION_S`."""
    unit_count = len(starts_s)
    min_window_count = max(1, int((ends_s[-1] - starts_s[0]) / MAX_WINDOW_DURATION_S))
    for window_count in range(min_window_count, unit_count + 1):
        boundaries = np.arange(window_count + 1) * unit_count // window_count
        durations_s = ends_s[boundaries[1:] - 1] - starts_s[boundaries[:-1]]
        if durations_s.max() <= MAX_WINDOW_DURATION_S:
            break
    return boundaries


def concatenate_units(recording_units: Sequence[Units]) -> Floats:
    """Return the `values` of several recordings as one array."""
    return np.concatenate([units.values for units in recording_units])


@dataclass(frozen=True)
class UnitLayout:
    """A model's channels and segmentation. Each field's alias, or else its name, is storage format."""

    modalities: dict[str, tuple[str, ...]]
    """The channel names of each modality. The network has one branch for each."""
    pressure_modality: Annotated[str | None, Field(alias="pressure")]
    """The modality in which steps are detected, or None if units have the fixed duration `window_s`."""
    window_s: float

    @property
    def channel_names(self) -> list[str]:
        """The names along the channel axis of a unit."""
        return [name for names in self.modalities.values() for name in names]

    @property
    def channel_counts(self) -> list[int]:
        """The channel count of each modality."""
        return [len(names) for names in self.modalities.values()]

    @property
    def pressure_mask(self) -> Bools:
        """Whether each channel belongs to `pressure_modality`."""
        pressure_names = self.modalities[self.pressure_modality] if self.pressure_modality else ()
        return np.isin(self.channel_names, pressure_names)

    def segment_channels(self, channels: Channels) -> Units:
        """Return the units of a recording. A whole stream may be missing, but not one of its channels."""
        duration_s = self._validate_channels(channels)
        sample_hz = PRESSURE_SAMPLE_HZ if self.pressure_modality else SAMPLES_PER_UNIT / self.window_s
        sample_count = max(1, int(duration_s * sample_hz) + 1)
        empty_channel = Channel(np.empty(0), np.empty(0))
        signals = {
            name: resample(*channels.get(name, empty_channel), sample_count, sample_hz)
            for name in self.channel_names
        }
        left_bounds, right_bounds = self._find_unit_bounds(signals, sample_count)
        left_positions = _compute_sample_positions(left_bounds)
        right_positions = _compute_sample_positions(right_bounds)

        channel_values = []
        for name, signal in signals.items():
            positions = right_positions if get_body_side(name) == "right" else left_positions
            channel_values.append(np.interp(positions, np.arange(sample_count), signal))
        values = np.stack(channel_values, axis=1)
        # Compress the range, so that a lightly loaded sensor is not negligible beside a fully loaded one.
        values[:, self.pressure_mask] = np.sqrt(values[:, self.pressure_mask].clip(0))
        valid_mask = (~np.isnan(values)).mean(axis=(1, 2)) >= MIN_VALID_FRACTION
        return Units(values[valid_mask].astype(np.float32), left_bounds[valid_mask] / sample_hz)

    def _validate_channels(self, channels: Channels) -> float:
        """Raise `InputError` unless `channels` fit the layout. Return the time of their last sample."""
        stream_names = {get_stream_name(name) for name in channels}
        end_times_s = []
        for name in self.channel_names:
            if name in channels:
                if len(channels[name].times_s):
                    end_times_s.append(channels[name].times_s[-1])
            elif get_stream_name(name) in stream_names:
                raise InputError(f"lacks {name}, which the identity model was fitted on")
        if not end_times_s:
            raise InputError(
                f"has none of the streams that the identity model was fitted on: {', '.join(self.modalities)}"
            )
        return max(end_times_s)

    def _find_unit_bounds(self, signals: dict[str, Floats], sample_count: int) -> tuple[Ints, Ints]:
        """Return the start and stop sample index of each unit, for the left side and for the right side."""
        if self.pressure_modality:
            pressure_names = self.modalities[self.pressure_modality]
            return detect_step_pairs(
                sum_foot_pressure(signals, pressure_names, "left"),
                sum_foot_pressure(signals, pressure_names, "right"),
            )
        starts = np.arange(0, sample_count - SAMPLES_PER_UNIT + 1, SAMPLES_PER_UNIT)
        bounds = np.column_stack([starts, starts + SAMPLES_PER_UNIT])
        return bounds, bounds


def _compute_sample_positions(bounds: Ints) -> Floats:
    """Return `SAMPLES_PER_UNIT` evenly spaced fractional sample indices for each row of `bounds`."""
    starts, stops = bounds.T
    return np.linspace(starts, stops, SAMPLES_PER_UNIT, endpoint=False, axis=-1)


def choose_layout(summaries: Sequence[ChannelSummary], settings: IdentitySettings) -> UnitLayout:
    """Return a layout of all channels in `summaries`. By default, units are steps if most have pressure."""
    channel_names = sorted({name for summary in summaries for name in summary.channel_names})
    pressure_modalities = [summary.pressure_modality for summary in summaries if summary.pressure_modality]
    has_steps = 2 * len(pressure_modalities) > len(summaries)
    if settings.unit == "steps" and not has_steps:
        raise InputError("identity.unit is steps, but no sensor has pressures such as left_1 and right_1")
    uses_steps = has_steps and settings.unit != "windows"
    pressure_modality = pressure_modalities[0] if uses_steps else None
    return UnitLayout(group_by_modality(channel_names), pressure_modality, settings.window_s)
