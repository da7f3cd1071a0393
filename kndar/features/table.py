"""Combine the features of a recording's streams into one table.

All the columns of a stream are NaN at steps where it has no input. `observed` is true where any stream has.
"""

import math
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import IO

import numpy as np
import pyarrow as pa

from kndar.core.arrays import Bools, Floats, find_runs
from kndar.core.grid import compute_median_period_s
from kndar.core.types import POSE, Stream
from kndar.features.augmentation import Augmentation
from kndar.features.base import Features, StreamData, get_feature_groups
from kndar.features.columns import Column, attach_column_metadata
from kndar.features.profiles import Profile, compute_profile

# A shorter gap in the input is a tracking dropout. It counts as observed, so it does not end an event.
MAX_FILLED_GAP_S = 0.9
BATCH_ROW_COUNT = 20_000
MAX_MEMORY_BYTES = 64 << 20
# Stops rounding error from adding a step to the grid.
STEP_COUNT_TOLERANCE = 1e-3
VALUE_SIZE_BYTES = np.dtype(np.float32).itemsize


@dataclass
class FeatureTable:
    """A recording's features. Numeric columns are spooled to `file`, so one group at a time is in memory."""

    times_s: Floats
    sample_hz: float
    file: IO[bytes]
    valid_masks: dict[Stream, Bools] = field(default_factory=dict)
    """For each stream, the steps at which it has input."""
    gaze_durations_s: dict[str, float] = field(default_factory=dict)
    """The total time for which the gaze was in each region."""
    profiles: dict[Stream, Profile] = field(default_factory=dict)
    _columns: dict[Column, int | pa.ChunkedArray] = field(default_factory=dict)
    """The byte offset in `file` of each numeric column, and the values of each other column."""

    @cached_property
    def observed(self) -> Bools:
        """The steps at which any stream has input, with short gaps filled."""
        empty_mask = np.zeros(len(self.times_s), bool)  # gives the result its length if there is no stream
        return fill_short_gaps(np.any([empty_mask, *self.valid_masks.values()], axis=0), self.sample_hz)

    def add_stream(self, data: StreamData) -> None:
        """Add the columns of each enabled group that reads `data`. A variant gets only pose columns."""
        table_names = data.series.keys() | data.readings.keys()
        for group in get_feature_groups().values():
            stream = Stream(group.stream_kind or data.stream.kind, data.stream.view)
            if table_names.isdisjoint(group.inputs) or not group.is_on(data.settings, stream.view):
                continue
            if data.augmentation and stream.kind != POSE:
                continue
            if features := group().features(data):
                self._write_features(stream, features, data.augmentation)
            del features  # frees its memory before the next group runs
        if not data.augmentation and (profile := compute_profile(data)):
            self.profiles[data.stream] = profile

    def iterate_batches(self) -> Iterator[pa.Table]:
        """Yield the table in batches of up to `BATCH_ROW_COUNT` rows."""
        for start in range(0, len(self.times_s), BATCH_ROW_COUNT):
            rows = slice(start, start + BATCH_ROW_COUNT)
            batch = {"t_s": self.times_s[rows], "observed": self.observed[rows]}
            byte_count = VALUE_SIZE_BYTES * len(batch["t_s"])
            for column, offset_or_values in self._columns.items():
                if isinstance(offset_or_values, int):
                    self.file.seek(offset_or_values + VALUE_SIZE_BYTES * start)
                    batch[str(column)] = np.frombuffer(self.file.read(byte_count), np.float32)
                else:
                    batch[str(column)] = offset_or_values[rows]
            yield attach_column_metadata(pa.table(batch), list(self._columns))

    def _write_features(self, stream: Stream, features: Features, augmentation: Augmentation | None) -> None:
        self.valid_masks[stream] = features.valid_mask | self.valid_masks.get(stream, False)
        self.gaze_durations_s.update(features.gaze_durations_s)
        nan_where_invalid = np.where(features.valid_mask, 0, np.nan).astype(np.float32)
        columns = {Column(stream, measure): values for measure, values in features.measures.items()}
        for (measure, window), values in features.windows.items():
            columns[Column(stream, measure, window)] = values
        for column, values in columns.items():
            if isinstance(values, np.ndarray):
                if augmentation:
                    values = augmentation.add_noise(values, is_window=bool(column.window))
                self._columns[column] = self.file.tell()
                self.file.write(np.add(values, nan_where_invalid, dtype=np.float32).tobytes())
            else:
                self._columns[column] = values


@contextmanager
def build_feature_table(
    streams: list[StreamData], sample_hz: float, augmentation: Augmentation | None = None
) -> Iterator[FeatureTable]:
    """Compute the features of `streams`, emptying that list so that each is freed after use.

    With `augmentation`, `streams` are on the variant's clock, and the table's times on the recording's.
    """
    step_count = _count_steps(streams, sample_hz)
    speed_factor = augmentation.speed_factor if augmentation else 1
    with tempfile.SpooledTemporaryFile(MAX_MEMORY_BYTES) as file:
        table = FeatureTable(np.arange(step_count) / sample_hz * speed_factor, sample_hz, file)
        while streams:
            table.add_stream(replace(streams.pop(0), steps=step_count, augmentation=augmentation))
        yield table


def fill_short_gaps(valid_mask: Bools, sample_hz: float) -> Bools:
    """Return `valid_mask` with each gap shorter than `MAX_FILLED_GAP_S` set to true, except at either end."""
    filled_mask = valid_mask.copy()
    for start, stop in find_runs(valid_mask):
        is_interior = start > 0 and stop < len(valid_mask)
        if is_interior and stop - start < MAX_FILLED_GAP_S * sample_hz:
            filled_mask[start:stop] = True
    return filled_mask


def _count_steps(streams: list[StreamData], sample_hz: float) -> int:
    """Return the length of the grid that extends half a period past the last row of any stream."""
    time_columns = []
    for data in streams:
        if data.series:
            time_columns += [series.times_s for series in data.series.values()]
        else:
            time_columns += [table["t_s"].to_numpy() for table in data.readings.values()]
    ends_s = [
        times_s[-1] + compute_median_period_s(times_s, sample_hz) / 2
        for times_s in time_columns
        if len(times_s)
    ]
    return max(1, math.ceil(max(ends_s, default=0) * sample_hz - STEP_COUNT_TOLERANCE))
