"""Dense trajectories (Wang et al., 2011): points tracked by optical flow, and descriptors of their paths."""

from collections import deque
from functools import cached_property
from typing import ClassVar

import cv2
import numpy as np
import pyarrow as pa

from kndar.config import Settings
from kndar.core.arrays import Floats, Ints, Pixels, compute_xy_norm
from kndar.readers.base import Reader
from kndar.readers.video_analysis import Shard
from kndar.video.frame import Frame
from kndar.video.sampling import Schedule, to_sample_index

COLUMN = "trajectories"
FRAME_HZ = 10
LONG_SIDE_PX = 320
# A descriptor covers a volume around the path, of 2 x 2 spatial cells by `TEMPORAL_CELL_COUNT` cells.
TEMPORAL_CELL_COUNT = 3
FRAMES_PER_CELL = 5
TRAJECTORY_FRAME_COUNT = TEMPORAL_CELL_COUNT * FRAMES_PER_CELL
"""The length of a trajectory, in frames."""
MARGIN_S = (TRAJECTORY_FRAME_COUNT / 2 + 1) / FRAME_HZ
"""How far a trajectory extends on each side of its midpoint."""

SEED_GRID_PX = 5
CELL_PX = 16
BLOCK_PX = 4
"""Histograms are accumulated in blocks of this side, and cells are averaged from them."""
ANGLE_BIN_COUNT = 8
# The bins of image gradients (HOG), of flow (HOF, with one more for no motion), and of the gradients of
# the flow's x and y components (MBH).
BIN_COUNTS = (ANGLE_BIN_COUNT, ANGLE_BIN_COUNT + 1, ANGLE_BIN_COUNT, ANGLE_BIN_COUNT)
CELL_COUNT = 2 * 2 * TEMPORAL_CELL_COUNT
DESCRIPTOR_PART_SIZES = (
    2 * TRAJECTORY_FRAME_COUNT,
    CELL_COUNT * ANGLE_BIN_COUNT,
    CELL_COUNT * (ANGLE_BIN_COUNT + 1),
    2 * CELL_COUNT * ANGLE_BIN_COUNT,
)
"""The lengths of a descriptor's parts: shape, HOG, HOF and MBH."""

FLOW_MEDIAN_FILTER_PX = 5
MIN_CORNER_QUALITY = 0.001
"""Relative to the frame's strongest corner."""
MIN_FLOW_PX = 0.4
MIN_PATH_STD_PX = 1.7
# A path is a tracking error if one step exceeds both this length and this fraction of the whole path.
MAX_STEP_PX = 20
MAX_STEP_FRACTION = 0.7
MAX_TRAJECTORIES_PER_START = 96
"""A random subset describes the motion as well as all trajectories do, and bounds time and storage."""
MAX_TRAJECTORIES_PER_S = MAX_TRAJECTORIES_PER_START * FRAME_HZ / FRAMES_PER_CELL
"""The maximum number of trajectories a second."""
QUANTIZATION_SCALE = 127
"""Descriptor values from -1 to 1 are multiplied by this, and stored as int8."""
EPSILON = 1e-9


class _FlowField:
    """The optical flow from the frame at `t_s` to the next one."""

    def __init__(self, t_s: float, grey: Pixels, next_grey: Pixels) -> None:
        self.t_s = t_s
        self.grey = grey
        flow = cv2.calcOpticalFlowFarneback(
            grey,
            next_grey,
            None,
            pyr_scale=0.5,
            levels=3,
            winsize=11,
            iterations=2,
            poly_n=5,
            poly_sigma=1.1,
            flags=0,
        )
        self.flow = cv2.merge([cv2.medianBlur(axis, FLOW_MEDIAN_FILTER_PX) for axis in cv2.split(flow)])

    @cached_property
    def cell_histograms(self) -> Floats:
        """The histograms of the cell centred on each block, with shape (rows, columns, sum(BIN_COUNTS))."""
        flow_x, flow_y = cv2.split(self.flow)
        is_static = compute_xy_norm(self.flow) < MIN_FLOW_PX
        histograms = [
            _compute_angle_histograms(*_compute_gradients(self.grey)),
            _compute_angle_histograms(np.where(is_static, 0, flow_x), np.where(is_static, 0, flow_y)),
            _accumulate_blocks(np.zeros(is_static.shape, int), weights=is_static, bin_count=1),
            _compute_angle_histograms(*_compute_gradients(flow_x)),
            _compute_angle_histograms(*_compute_gradients(flow_y)),
        ]
        blocks_per_cell = CELL_PX // BLOCK_PX
        return cv2.blur(np.dstack(histograms).astype(np.float32), (blocks_per_cell, blocks_per_cell))


def _compute_gradients(image: Floats | Pixels) -> tuple[Floats, Floats]:
    return cv2.Sobel(image, cv2.CV_32F, dx=1, dy=0, ksize=1), cv2.Sobel(
        image, cv2.CV_32F, dx=0, dy=1, ksize=1
    )


def _compute_angle_histograms(x: Floats, y: Floats) -> Floats:
    """Return each block's histogram of the vectors (`x`, `y`), splitting each magnitude between two bins."""
    magnitude, angle_rad = cv2.cartToPolar(x, y)
    bin_position = angle_rad * np.float32(ANGLE_BIN_COUNT / (2 * np.pi))
    lower_bin = bin_position.astype(np.int32)
    upper_weight = magnitude * (bin_position - lower_bin.astype(np.float32))
    lower_bin &= ANGLE_BIN_COUNT - 1  # a fast modulo, since the count is a power of two
    lower_histograms = _accumulate_blocks(lower_bin, magnitude - upper_weight, ANGLE_BIN_COUNT)
    upper_histograms = _accumulate_blocks(lower_bin, upper_weight, ANGLE_BIN_COUNT)
    return lower_histograms + np.roll(upper_histograms, shift=1, axis=2)


def _accumulate_blocks(bins: Ints, weights: np.ndarray, bin_count: int) -> Floats:
    """Sum the pixels' `weights` by block and bin. The result has shape (rows, columns, bin_count)."""
    block_rows, block_columns = (np.arange(side_px) // BLOCK_PX for side_px in bins.shape)
    column_count = block_columns[-1] + 1
    shape = (block_rows[-1] + 1, column_count, bin_count)
    flat_indices = (block_rows[:, None] * column_count + block_columns) * bin_count + bins
    return np.bincount(flat_indices.ravel(), weights.ravel(), np.prod(shape)).reshape(shape)


def _sample_nearest(image: Floats, points: Floats) -> Floats:
    """Return the pixel of `image` that is nearest to each of the (x, y) `points`."""
    x, y = np.moveaxis(np.rint(points).astype(int), -1, 0)
    return image[y.clip(0, image.shape[0] - 1), x.clip(0, image.shape[1] - 1)]


def _compute_paths(flow_fields: list[_FlowField]) -> Floats:
    """Return paths that start on texture, move and do not jump, with shape (frames + 1, paths, 2)."""
    corner_strength = cv2.cornerMinEigenVal(flow_fields[0].grey, blockSize=3)
    grid_offset_px = SEED_GRID_PX // 2
    grid_strength = corner_strength[grid_offset_px::SEED_GRID_PX, grid_offset_px::SEED_GRID_PX]
    rows, columns = np.nonzero(grid_strength > MIN_CORNER_QUALITY * corner_strength.max())
    points = [np.column_stack([columns, rows]) * float(SEED_GRID_PX) + grid_offset_px]
    for flow_field in flow_fields:
        points.append(points[-1] + _sample_nearest(flow_field.flow, points[-1]))
    paths = np.array(points)
    steps_px = compute_xy_norm(np.diff(paths, axis=0))
    has_jump = steps_px.max(axis=0) > np.maximum(MAX_STEP_PX, MAX_STEP_FRACTION * steps_px.sum(axis=0))
    is_moving = paths.std(axis=0).max(axis=1) > MIN_PATH_STD_PX
    shuffled_indices = np.random.default_rng(0).permutation(np.flatnonzero(is_moving & ~has_jump))
    return paths[:, shuffled_indices[:MAX_TRAJECTORIES_PER_START]]


def _compute_descriptors(flow_fields: list[_FlowField]) -> bytes:
    """Return an int8 descriptor for each path. Each part is L1-normalised, then its square root is taken."""
    paths = _compute_paths(flow_fields)
    path_count = paths.shape[1]
    if path_count == 0:
        return b""
    cell_offsets_px = CELL_PX / 2 * np.array([(-1, -1), (1, -1), (-1, 1), (1, 1)])
    frame_histograms = [
        _sample_nearest(flow_field.cell_histograms, (points[:, None] + cell_offsets_px) / BLOCK_PX)
        for flow_field, points in zip(flow_fields, paths[:-1], strict=True)
    ]
    volume_shape = (TEMPORAL_CELL_COUNT, FRAMES_PER_CELL, path_count, len(cell_offsets_px), -1)
    histograms = np.reshape(frame_histograms, volume_shape).sum(axis=1)
    parts = [np.diff(paths, axis=0), *np.split(histograms, np.cumsum(BIN_COUNTS[:-1]), axis=-1)]
    flat_parts = [part.swapaxes(0, 1).reshape(path_count, -1) for part in parts]
    normalised = np.hstack(
        [part / (np.abs(part).sum(axis=1, keepdims=True) + EPSILON) for part in flat_parts]
    )
    return (
        np.rint(QUANTIZATION_SCALE * np.sign(normalised) * np.sqrt(np.abs(normalised)))
        .astype(np.int8)
        .tobytes()
    )


class TrajectoryReader(Reader):
    """Starts trajectories every `FRAMES_PER_CELL` frames, and buffers only one trajectory's flow fields."""

    name = "trajectories"
    schema: ClassVar = {COLUMN: pa.large_binary()}
    settings = ("video.sample_hz",)

    def __init__(self, shard: Shard, settings: Settings, device: str) -> None:
        super().__init__(shard, settings, device)
        self._previous_frame: tuple[float, Pixels] | None = None
        """The time and greyscale image of the previous frame."""
        self._flow_fields: deque[_FlowField] = deque()
        self._descriptors_by_midpoint_s: dict[float, bytes] = {}

    def schedule(self) -> Schedule:
        return Schedule(max(self.shard.start_s - MARGIN_S, 0), self.shard.end_s + MARGIN_S, FRAME_HZ)

    def read(self, frame: Frame, joints: Floats) -> None:
        last_row_s = self.rows[-1]["t_s"] if self.rows else self.shard.start_s - 1 / self.sample_hz
        last_index, sample_index = to_sample_index(np.array([last_row_s, frame.t_s]), self.sample_hz)
        if last_index < sample_index < self.shard.end_s * self.sample_hz - 0.5:
            self.rows.append({"t_s": frame.t_s})
        grey = frame.grey(LONG_SIDE_PX)
        if self._previous_frame:
            self._flow_fields.append(_FlowField(*self._previous_frame, grey))
        self._previous_frame = (frame.t_s, grey)
        if len(self._flow_fields) == TRAJECTORY_FRAME_COUNT:
            midpoint_s = (self._flow_fields[0].t_s + frame.t_s) / 2
            self._descriptors_by_midpoint_s[midpoint_s] = _compute_descriptors(list(self._flow_fields))
            for _ in range(FRAMES_PER_CELL):
                self._flow_fields.popleft()

    def table(self) -> pa.Table:
        """Return a table in which each trajectory with its midpoint in the shard is in the nearest row."""
        times_s = np.array([row["t_s"] for row in self.rows])
        for midpoint_s, descriptors in self._descriptors_by_midpoint_s.items():
            if self.shard.start_s <= midpoint_s < self.shard.end_s and self.rows:
                row = self.rows[np.abs(times_s - midpoint_s).argmin()]
                row[COLUMN] = row.get(COLUMN, b"") + descriptors
        return super().table()


def parse_trajectory_descriptors(column: pa.ChunkedArray) -> tuple[Ints, Ints]:
    """Return the row index and the int8 descriptor of each trajectory in `column`."""
    descriptor_size = sum(DESCRIPTOR_PART_SIZES)
    contents = [content or b"" for content in column.to_pylist()]
    row_indices = np.repeat(
        np.arange(len(contents)), [len(content) // descriptor_size for content in contents]
    )
    return row_indices, np.frombuffer(b"".join(contents), np.int8).reshape(-1, descriptor_size)
