"""The local descriptors that Fisher vectors encode: windows of a sensor, or dense trajectories of a video."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.lib.stride_tricks import sliding_window_view

from kndar.core.arrays import Bools, Floats, Ints
from kndar.core.grid import find_nearest_rows
from kndar.features import sensors
from kndar.features.base import FeatureGroup, Features, StreamData
from kndar.features.fisher_vectors import Codebook
from kndar.readers import trajectories

SENSOR_WINDOW_S = 0.6
POOLING_WINDOW_S = 2.0
SHORT_DENSITY_WINDOW_S = 0.4
VECTOR_BATCH_SIZE = 256


class WaveformGroup(FeatureGroup):
    """A sensor's resampled channels, from which a scorer computes Fisher vectors."""

    name = "fisher"
    inputs = ("sensors",)
    stream_kind = "fisher"

    def features(self, data: StreamData) -> Features | None:
        if len(data.series["sensors"].names) > sensors.MAX_WAVEFORM_CHANNELS:
            return None
        sensor = data.get_or_compute(sensors.SensorChannels)
        return Features(sensor.compute_waveform(), sensor.valid_mask)


class TrajectoryGroup(FeatureGroup):
    """A video's serialized trajectory descriptors, from which a scorer computes Fisher vectors."""

    name = "trajectories"
    inputs = ("trajectories",)
    stream_kind = "trajectories"

    def features(self, data: StreamData) -> Features:
        times_s = data.readings[self.name]["t_s"].to_numpy()
        valid_mask = find_nearest_rows(times_s, data.steps, data.sample_hz) >= 0
        column = data.align_binary_column(self.name, trajectories.COLUMN, valid_mask)
        return Features({trajectories.COLUMN: column}, valid_mask)


@dataclass(frozen=True)
class Descriptors:
    """The local descriptors of one stream of one recording."""

    steps: Ints
    """The step of each descriptor, sorted ascending."""
    values: np.ndarray
    """One row per descriptor."""
    valid_mask: Bools
    """The steps at which the stream has input."""
    sample_hz: float
    is_video: bool

    @classmethod
    def from_trajectories(cls, column: pa.ChunkedArray, sample_hz: float) -> Descriptors:
        """Deserialize the column of `TrajectoryGroup`."""
        steps, values = trajectories.parse_trajectory_descriptors(column)
        return cls(steps, values, column.is_valid().to_numpy(), sample_hz, is_video=True)

    @classmethod
    def from_waveforms(cls, samples: Floats, sample_hz: float) -> Descriptors:
        """Return the flattened window of `samples` (steps, columns) around each step, if it has no NaN."""
        width = max(1, round(SENSOR_WINDOW_S * sample_hz))
        padded = np.pad(samples, ((width // 2, (width - 1) // 2), (0, 0)), "edge")
        windows = sliding_window_view(padded, width, axis=0).reshape(len(samples), -1)
        valid_mask = ~np.asarray(np.isnan(windows).any(axis=1))
        return cls(np.flatnonzero(valid_mask), windows[valid_mask], valid_mask, sample_hz, is_video=False)

    def split_blocks(self, rows: slice | Ints) -> list[Floats]:
        """Return `values[rows]`, split by columns into one block per codebook. A sensor has one block."""
        split_indices = np.cumsum(trajectories.DESCRIPTOR_PART_SIZES[:-1]).tolist() if self.is_video else []
        return np.split(self.values[rows].astype(np.float32), split_indices, axis=1)

    def iterate_fisher_vectors(self, codebooks: Sequence[Codebook], steps: Ints) -> Iterator[Floats]:
        """Yield batches with a row for each of the sorted `steps`: its Fisher vector, and two densities."""
        last_step = len(self.valid_mask) - 1
        # No trajectory is centred within `MARGIN_S` of either end of a video.
        margin = min(round(trajectories.MARGIN_S * self.sample_hz), last_step // 2) if self.is_video else 0
        for start in range(0, len(steps), VECTOR_BATCH_SIZE):
            centres = steps[start : start + VECTOR_BATCH_SIZE].clip(margin, last_step - margin)
            row_ranges, densities = self._find_windows(centres, POOLING_WINDOW_S)
            _, short_densities = self._find_windows(centres, SHORT_DENSITY_WINDOW_S)
            unique_ranges, inverse_indices = np.unique(row_ranges, axis=0, return_inverse=True)
            first_row = unique_ranges.min()
            blocks = self.split_blocks(slice(first_row, unique_ranges.max()))
            vectors = np.hstack(
                [
                    codebook.encode_ranges(block, unique_ranges - first_row)
                    for codebook, block in zip(codebooks, blocks, strict=True)
                ]
            )
            # Fisher vectors have unit norm, so the density restores the amount of motion.
            yield np.hstack([vectors[inverse_indices] * densities, densities, short_densities])

    def _find_windows(self, centres: Ints, width_s: float) -> tuple[Ints, Floats]:
        """Return each window's start and stop row, and its density: the root of row count over capacity."""
        radius = round(width_s * self.sample_hz / 2)
        row_ranges = np.searchsorted(self.steps, centres[:, None] + [-radius, radius + 1])
        max_rows_per_step = trajectories.MAX_TRAJECTORIES_PER_S / self.sample_hz if self.is_video else 1
        capacity = (2 * radius + 1) * max_rows_per_step
        return row_ranges, np.sqrt(np.diff(row_ranges) / capacity, dtype=np.float32)
