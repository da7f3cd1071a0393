"""Run readers on shards of video. All readers of a shard share one decode. Needs neither Ray nor XGBoost."""

import logging
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from kndar.config import Settings
from kndar.core.arrays import Floats
from kndar.core.devices import CPU, CUDA
from kndar.core.errors import InputError
from kndar.pose.batching import InferenceCoroutine, run_batched
from kndar.pose.keypoints import to_joint_array
from kndar.pose.runtimes import get_runtime
from kndar.readers.base import Reader
from kndar.readers.pose import MISSING_JOINTS, BlazePose
from kndar.readers.video_analysis import Shard
from kndar.storage import artifacts
from kndar.video.frame import Frame
from kndar.video.nvdec import get_nvdec_accelerator
from kndar.video.reader import DecoderOptions, open_video
from kndar.video.sampling import Schedule

log = logging.getLogger(__name__)

PREFETCH_FRAME_COUNT = 8


class ShardTask(NamedTuple):
    """A shard, and the readers to run on it."""

    shard: Shard
    readers: Sequence[type[Reader]]
    pose_uri: str | None = None
    """The shard's stored key points, if `readers` need key points and do not include the pose reader."""


class ShardResult(NamedTuple):
    """The output of a `ShardTask`."""

    tables: list[pa.Table]
    """One table for each of the task's readers."""
    demuxed_until_s: float
    """The end time of the latest packet that was demuxed."""
    damaged_packet_count: int


def read_shards(
    tasks: Sequence[ShardTask], settings: Settings, device: str = CPU
) -> list[ShardResult | InputError]:
    """Return the result or the error of each task. The tasks advance together, and share network batches."""
    runtime = get_runtime(settings.pose.weights, device)
    options = select_decoder_options(settings, device)
    coroutines = [_read_with_fallback(task, settings, device, options) for task in tasks]
    if device != CUDA:
        return run_batched(coroutines, runtime)
    from kndar.pose.torch_runtime import use_inference_stream

    with use_inference_stream():
        return run_batched(coroutines, runtime)


def select_decoder_options(settings: Settings, device: str) -> DecoderOptions:
    """Return how video is decoded for `device`. For `CUDA`, torch must already have used the GPU."""
    # NVDEC cannot skip deblocking, so with `video.nvdec` CPUs deblock too, and all workers get equal pixels.
    deblock = settings.video.nvdec
    if device == CPU:
        return DecoderOptions(deblock)
    from kndar.video.device_frame import DeviceFrame

    accelerator = get_nvdec_accelerator() if settings.video.nvdec and device == CUDA else None
    return DecoderOptions(deblock, accelerator, partial(DeviceFrame, device=device))


def _read_with_fallback(
    task: ShardTask, settings: Settings, device: str, options: DecoderOptions
) -> InferenceCoroutine[ShardResult | InputError]:
    """Read a shard. If NVDEC reports any error, the CPU decoder reads it again and its result is final."""
    result = yield from _read_shard(task, settings, device, options)
    if options.accelerator and _has_errors(result):
        result = yield from _read_shard(task, settings, device, options._replace(accelerator=None))
        if not _has_errors(result):
            log.warning("%s: NVDEC failed on a valid video, which the CPU decoded", task.shard.source.uri)
    return result


def _has_errors(result: ShardResult | InputError) -> bool:
    return isinstance(result, InputError) or result.damaged_packet_count > 0


def _read_shard(
    task: ShardTask, settings: Settings, device: str, options: DecoderOptions
) -> InferenceCoroutine[ShardResult | InputError]:
    shard = task.shard
    metadata = shard.analysis.metadata
    readers = _ShardReaders(task, settings, device)
    if not readers.schedules:
        return ShardResult(readers.collect_tables(), metadata.header_duration_s, damaged_packet_count=0)
    try:
        with open_video(shard.source.uri, metadata, options=options) as video:
            frames = video.read_frames(readers.schedules)
            with closing(frames if device == CPU else _prefetch_frames(frames)) as frames:
                for frame, schedule_indices in frames:
                    for schedule_index in schedule_indices:
                        yield from readers.dispatch_frame(frame, schedule_index)
            yield from readers.flush_tracker()
    except InputError as error:
        return error
    return ShardResult(readers.collect_tables(), video.demuxed_until_s, video.damaged_packet_count)


class _ShardReaders:
    """The readers of one shard. Some have a frame schedule; the others get each frame that has key points."""

    def __init__(self, task: ShardTask, settings: Settings, device: str) -> None:
        shard = task.shard
        self._readers = [reader_class(shard, settings, device) for reader_class in task.readers]
        self.schedules: list[Schedule] = []
        self._scheduled_readers: list[Reader | None] = []
        """The reader of each schedule, or None for the schedule of the stored key points."""
        for reader in self._readers:
            schedule = None if reader.inputs else reader.schedule()
            if schedule:
                self.schedules.append(schedule)
                self._scheduled_readers.append(reader)
        self._stored_joints: dict[float, Floats] = {}
        if task.pose_uri and shard.analysis.layout:
            table, _ = artifacts.read_table(task.pose_uri)
            times_s = table["t_s"].to_numpy()
            self._stored_joints = dict(zip(times_s.tolist(), to_joint_array(table), strict=True))
            self.schedules.append(
                Schedule(shard.start_s, shard.end_s, settings.video.sample_hz, times_s=times_s)
            )
            self._scheduled_readers.append(None)

    def dispatch_frame(self, frame: Frame, schedule_index: int) -> InferenceCoroutine[None]:
        """Pass `frame` to the reader whose schedule requested it, and any key points on to the others."""
        reader = self._scheduled_readers[schedule_index]
        if reader is None:
            self._dispatch_joints([(frame, self._stored_joints[frame.t_s])])
        elif isinstance(reader, BlazePose):
            self._dispatch_joints((yield from reader.track(frame)))
        else:
            reader.read(frame, MISSING_JOINTS)

    def flush_tracker(self) -> InferenceCoroutine[None]:
        """Track the frames that the pose reader still buffers at the end of the shard."""
        for reader in self._scheduled_readers:
            if isinstance(reader, BlazePose):
                self._dispatch_joints((yield from reader.track(None)))

    def collect_tables(self) -> list[pa.Table]:
        return [reader.table() for reader in self._readers]

    def _dispatch_joints(self, tracked_frames: Sequence[tuple[Frame, Floats]]) -> None:
        for frame, joints in tracked_frames:
            for reader in self._readers:
                if reader.inputs:
                    reader.read(frame, joints)


def _prefetch_frames[T](frames: Iterator[T]) -> Generator[T]:
    """Decode up to `PREFETCH_FRAME_COUNT` frames ahead on another thread, while the networks run."""
    with ThreadPoolExecutor(1) as executor:
        futures = deque(executor.submit(next, frames, None) for _ in range(PREFETCH_FRAME_COUNT))
        while frame := futures.popleft().result():
            futures.append(executor.submit(next, frames, None))
            yield frame
