"""The key point reader. Another pose model is a subclass with its own `name`, `track` and `table`."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from kndar.config import Settings
from kndar.core.arrays import Bools, Floats, compute_span_mask
from kndar.plugins import Resources
from kndar.pose.batching import InferenceCoroutine, run_batched
from kndar.pose.cpu_runtime import CpuRuntime
from kndar.pose.frozen_frames import FrameDifferenceMeter, find_frozen_spans
from kndar.pose.interpolation import is_same_pose
from kndar.pose.joints import JOINTS
from kndar.pose.keypoints import CHANNELS, COLUMNS, KeypointRow, create_keypoint_table
from kndar.pose.networks import Body, measure_body
from kndar.pose.tracker import DriverTracker
from kndar.pose.weights import NETWORKS, read_weights
from kndar.readers.base import KEYPOINTS, Reader
from kndar.readers.video_analysis import Shard, VideoAnalysis
from kndar.storage.cache_keys import compute_cache_key
from kndar.video.frame import Frame
from kndar.video.sampling import Schedule

BODY_INTERVAL_S = 4 / 3
"""The longest time between runs of the body network: eight samples at 6 Hz, which bisect evenly."""
# With `video.key_frames`, the frames between two key frames are sampled, at a reduced rate, only if
# a joint moved by more than this many body sizes or the key frames are further apart than this.
MAX_SKIPPED_MOTION = 0.25
MAX_SKIPPED_S = 2.1
BETWEEN_KEY_FRAMES_HZ = 2.0
MISSING_JOINTS = np.full((len(JOINTS), len(CHANNELS)), np.nan)


class BlazePose(Reader):
    """Tracks the driver's body and face with BlazePose and the face mesh."""

    name = "blazepose"
    directory = "keypoints"
    version = 3
    settings = ("video.sample_hz", "video.key_frames", "pose.hold_still")
    schema = dict.fromkeys(("change", "camera_x", "camera_y"), pa.float32())  # in addition to the joints
    resources = Resources(gpu=True)

    def __init__(self, shard: Shard, settings: Settings, device: str) -> None:
        super().__init__(shard, settings, device)
        self._layout = shard.analysis.layout
        self._prefers_key_frames = settings.video.key_frames
        self._tracker = DriverTracker(self._layout) if self._layout else None
        self._runtime = CpuRuntime(settings.pose.weights)
        self._buffer_s = BODY_INTERVAL_S - 0.5 / self.sample_hz if settings.pose.hold_still else 0
        self._buffered_frames: list[Frame] = []
        self._keypoint_rows: list[KeypointRow] = []
        self._difference_meter = FrameDifferenceMeter()

    @classmethod
    def get_table_name(cls) -> str:
        return KEYPOINTS

    @classmethod
    def weights(cls, settings: Settings) -> str:
        return compute_cache_key([network.sha256 for network in NETWORKS])

    @classmethod
    def check(cls, settings: Settings) -> None:
        for network in NETWORKS:
            read_weights(network, settings.pose.weights)

    def schedule(self) -> Schedule | None:
        if not self._layout:
            return None
        if self._prefers_key_frames:
            sample_hz = min(self.sample_hz, BETWEEN_KEY_FRAMES_HZ)
            return Schedule(self.shard.start_s, self.shard.end_s, sample_hz, self._should_decode_between)
        return super().schedule()

    def _should_decode_between(self, earlier: Frame, later: Frame) -> bool:
        """Return whether two key frames differ too much in time or pose to skip the frames between them."""
        if later.t_s - earlier.t_s > MAX_SKIPPED_S:
            return True
        earlier_body = self._measure_key_frame(earlier)
        later_body = self._measure_key_frame(later)
        return not is_same_pose(earlier_body, later_body, MAX_SKIPPED_MOTION, MAX_SKIPPED_MOTION)

    def _measure_key_frame(self, frame: Frame) -> Body | None:
        """Return the body in the driver's median crop, and cache it for the tracker."""
        assert self._tracker and self._layout
        crop = self._layout.driver.crop
        body_cache = self._tracker.body_cache
        if (frame.t_s, crop) not in body_cache:
            [body_cache[frame.t_s, crop]] = run_batched([measure_body(frame, crop)], self._runtime)
        return body_cache[frame.t_s, crop]

    def track(self, frame: Frame | None) -> InferenceCoroutine[Sequence[tuple[Frame, Floats]]]:
        """Take the next `frame`, or None after the last. Return any frames now tracked, with their joints."""
        assert self._tracker
        if frame:
            self._buffered_frames.append(frame)
            if self._can_defer(frame):
                return []
        if not self._buffered_frames:
            return []
        samples = yield from self._tracker.track_frames(self._buffered_frames)
        self._buffered_frames = []
        for sample in samples:
            self._keypoint_rows.append(KeypointRow(sample.frame.t_s, sample.joints, sample.is_interpolated))
            difference = self._difference_meter.measure_difference(sample.frame, sample.layout.driver)
            shift_x_px, shift_y_px = sample.shift_px
            self.rows.append({"change": difference, "camera_x": shift_x_px, "camera_y": shift_y_px})
        return [(sample.frame, sample.joints) for sample in samples]

    def _can_defer(self, frame: Frame) -> bool:
        """Return whether `frame` may stay in the buffer, in case its pose can be interpolated."""
        assert self._tracker and self._layout
        is_measured = (frame.t_s, self._layout.driver.crop) in self._tracker.body_cache
        if is_measured or not self._keypoint_rows:
            return False
        return frame.t_s - self._keypoint_rows[-1].t_s < self._buffer_s

    def table(self) -> pa.Table:
        """Return the shard's key points in float64, so that a later reader of them gets the same values."""
        if not self._layout:
            end_s = min(self.shard.end_s, self.shard.analysis.metadata.header_duration_s)
            times_s = np.arange(self.shard.start_s * self.sample_hz, end_s * self.sample_hz) / self.sample_hz
            self._keypoint_rows = [
                KeypointRow(t_s, MISSING_JOINTS, is_interpolated=False) for t_s in times_s.tolist()
            ]
            self.rows = [{}] * len(times_s)
        table = create_keypoint_table(self._keypoint_rows)
        image_statistics = super().table()
        for name in self.schema:
            table = table.append_column(name, image_statistics[name])
        return table

    @classmethod
    def join(cls, shards: Iterable[pa.Table], analysis: VideoAnalysis) -> tuple[pa.Table, dict[str, Any]]:
        """Concatenate `shards` in float32, with NaN joints where the video is frozen.

        The metadata has the stored keys of `VideoTableMetadata`.
        """
        table = pa.concat_tables(_cast_joints_to_float32(shard) for shard in shards)
        times_s = table["t_s"].to_numpy()
        tracked_times_s = times_s[~np.isnan(table["nose_x"].to_numpy())]
        # An empty seat may not change for minutes, so a span counts only if the driver is in it.
        frozen_spans = [
            span
            for span in find_frozen_spans(times_s, table["change"].to_numpy())
            if compute_span_mask(tracked_times_s, [span]).any()
        ]
        if frozen_spans:
            table = _mask_joints(table, compute_span_mask(times_s, frozen_spans))
        positions = [analysis.layout.driver, *analysis.layout.passengers] if analysis.layout else []
        shifts_px = np.nan_to_num(np.column_stack([table["camera_x"], table["camera_y"]]))
        shift_indices = np.flatnonzero(np.diff(shifts_px, axis=0, prepend=0).any(axis=1))
        return table, {
            "frozen": frozen_spans,
            "seated": len(tracked_times_s) / max(len(times_s), 1),
            "knocks": np.column_stack([times_s, shifts_px])[shift_indices].tolist(),
            "seats": [[*position.neck, position.size_px] for position in positions],
        }


def _cast_joints_to_float32(table: pa.Table) -> pa.Table:
    types = dict(zip(table.schema.names, table.schema.types, strict=True))
    return table.cast(pa.schema(types | dict.fromkeys(COLUMNS, pa.float32())))


def _mask_joints(table: pa.Table, row_mask: Bools) -> pa.Table:
    """Return `table` with NaN joints in the rows where `row_mask` is true."""
    nan_or_zero = np.where(row_mask, np.nan, 0).astype(np.float32)
    columns = {name: table[name] for name in table.column_names}
    return pa.table(columns | {name: table[name].to_numpy() + nan_or_zero for name in COLUMNS})
