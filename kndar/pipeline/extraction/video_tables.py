"""Compute reader tables on the cluster: analyze each video, read its shards in parallel, and join them."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa

from kndar.catalog.table_metadata import VideoTableMetadata
from kndar.config import Settings
from kndar.core.errors import FileUnavailableError, KndarError
from kndar.datasets.dataset import Source
from kndar.execution.tasks import Task, create_pool_spec
from kndar.execution.worker_allocation import allocate_shard_workers
from kndar.pipeline.context import Context
from kndar.pipeline.extraction.shard import ShardTask, read_shards
from kndar.readers.base import KEYPOINTS, Reader
from kndar.readers.video_analysis import VIDEO_ANALYSIS_ADAPTER, VideoAnalysis, analyze_video, plan_shards
from kndar.storage import artifacts, filesystem
from kndar.storage.layout import Store
from kndar.video.probe import DURATION_TOLERANCE_S, VideoMetadata

# An open group of pictures starts with a few frames that depend on the previous group.
MAX_LOST_START_S = 0.2
MAX_REPORTED_DEFECTS = 5


class _VideoTask(NamedTuple):
    source: Source
    store: Store
    keys: Mapping[type[Reader], str]
    """The table key of each of its readers, the pose reader first."""
    pending_readers: list[type[Reader]]
    """The readers whose tables are not cached."""

    @property
    def first_reader(self) -> type[Reader]:
        return next(iter(self.keys))

    def get_shard_uri(self, reader: type[Reader], file_name: str) -> str:
        return self.store.get_uri("shards", self.keys[reader], file_name)


class _PendingShard(NamedTuple):
    task: ShardTask
    output_uris: list[str]
    """One for each of `task.readers`."""


def compute_video_tables(
    context: Context,
    settings: Settings,
    keys: Mapping[Source, Mapping[type[Reader], str]],
    pending_keys: Sequence[str],
) -> list[VideoTableMetadata | KndarError]:
    """Write the table of each of `pending_keys`, and return its metadata or its video's error."""
    cluster = context.cluster
    videos = _list_video_tasks(context.store, keys, pending_keys)
    readers = {reader for video in videos for reader in video.keys}
    for reader in readers:
        reader.check(settings)
    device = settings.pose.device if any(reader.resources.gpu for reader in readers) else "cpu"
    planning_pools = (create_pool_spec(partial(_plan_pending_shards, settings)),)
    reading_pools = allocate_shard_workers(cluster, partial(_write_shards, settings), device)
    joining_pools = (create_pool_spec(partial(_join_shards, settings)),)
    results: dict[str, VideoTableMetadata | KndarError] = {}
    remaining_shard_counts: dict[Source, int] = {}

    def list_next_tasks(task: Task, outcome: Any) -> list[Task]:
        """Advance the video of `task`, without waiting for any other video."""
        video = task.tag
        if task.pool_specs is joining_pools:
            _, reader = task.task_input
            results[video.keys[reader]] = outcome
            return []
        if isinstance(outcome, KndarError):
            results.update({video.keys[reader]: outcome for reader in video.pending_readers})
            return []
        if task.pool_specs is planning_pools:
            remaining_shard_counts[video.source] = len(outcome)
            next_tasks = [Task(reading_pools, shard, video) for shard in outcome]
        else:
            remaining_shard_counts[video.source] -= 1
            next_tasks = []
        if remaining_shard_counts[video.source]:
            return next_tasks
        return [Task(joining_pools, (video, reader), video) for reader in video.pending_readers]

    planning_tasks = [Task(planning_pools, video, video) for video in videos]
    cluster.run_tasks(planning_tasks, "Tracking the driver", list_next_tasks)
    return [results[key] for key in pending_keys]


def _list_video_tasks(
    store: Store, keys: Mapping[Source, Mapping[type[Reader], str]], pending_keys: Sequence[str]
) -> list[_VideoTask]:
    """Return the videos with a pending key, largest first so that no worker ends with a long one."""
    unassigned_keys = set(pending_keys)
    videos = []
    for source, reader_keys in keys.items():
        pending_readers = [reader for reader, key in reader_keys.items() if key in unassigned_keys]
        if pending_readers:
            videos.append(_VideoTask(source, store, reader_keys, pending_readers))
            unassigned_keys.difference_update(reader_keys.values())  # a file may be listed twice
    return sorted(videos, key=lambda video: -filesystem.parse_size_bytes(str(video.source.version)))


def _get_or_compute_analysis(settings: Settings, video: _VideoTask) -> VideoAnalysis:
    uri = video.get_shard_uri(video.first_reader, "survey.json")
    if filesystem.get_file_info(uri):
        return VIDEO_ANALYSIS_ADAPTER.validate_python(artifacts.read_json(uri))
    analysis = analyze_video(
        video.source, settings, locate_driver=video.first_reader.get_table_name() == KEYPOINTS
    )
    artifacts.write_json(uri, VIDEO_ANALYSIS_ADAPTER.dump_python(analysis, mode="json"))
    return analysis


def _plan_pending_shards(settings: Settings, video: _VideoTask) -> list[_PendingShard]:
    """Return a task for each shard of `video` that a pending reader has not yet written."""
    first_reader = video.first_reader
    readers = [reader for reader in video.keys if reader in video.pending_readers or reader is first_reader]
    stored_files = {reader: filesystem.list_files(video.get_shard_uri(reader, "")) for reader in readers}
    shards = plan_shards(video.source, _get_or_compute_analysis(settings, video), settings.video.shard_s)
    pending_shards = []
    for index, shard in enumerate(shards):
        file_name = f"{index}.parquet"
        missing_readers = [reader for reader in readers if file_name not in stored_files[reader]]
        if set(missing_readers).isdisjoint(video.pending_readers):
            continue
        reuses_keypoints = first_reader not in missing_readers and any(
            reader.inputs for reader in missing_readers
        )
        keypoints_uri = video.get_shard_uri(first_reader, file_name) if reuses_keypoints else None
        output_uris = [video.get_shard_uri(reader, file_name) for reader in missing_readers]
        pending_shards.append(_PendingShard(ShardTask(shard, missing_readers, keypoints_uri), output_uris))
    return pending_shards


def _write_shards(settings: Settings, device: str, batch: list[_PendingShard]) -> list[KndarError | None]:
    results = read_shards([shard.task for shard in batch], settings, device)
    for shard, result in zip(batch, results, strict=True):
        if not isinstance(result, KndarError):
            metadata = {"reached_s": result.demuxed_until_s, "damaged_packets": result.damaged_packet_count}
            for uri, table in zip(shard.output_uris, result.tables, strict=True):
                artifacts.write_table(uri, table, metadata)
    return [result if isinstance(result, KndarError) else None for result in results]


def _join_shards(settings: Settings, video_and_reader: tuple[_VideoTask, type[Reader]]) -> VideoTableMetadata:
    video, reader = video_and_reader
    source = video.source
    analysis = _get_or_compute_analysis(settings, video)
    file_info = filesystem.get_file_info(source.uri)
    if file_info and file_info.version != source.version:
        raise FileUnavailableError(f"{source.uri}: it changed while it was being read; run again")
    shard_count = len(plan_shards(source, analysis, settings.video.shard_s))
    shard_metadata = []

    def read_shard_tables() -> Iterator[pa.Table]:
        for index in range(shard_count):
            table, metadata = artifacts.read_table(video.get_shard_uri(reader, f"{index}.parquet"))
            shard_metadata.append(metadata)
            yield table

    table, reader_metadata = reader.join(read_shard_tables(), analysis)
    duration_s = max(shard["reached_s"] for shard in shard_metadata)
    damaged_packet_count = sum(shard["damaged_packets"] for shard in shard_metadata)
    defects = _describe_defects(analysis.metadata, duration_s, damaged_packet_count)
    for start_s, end_s in reader_metadata.get("frozen", ()):
        defects.append(f"the picture is frozen from {start_s:.1f} to {end_s:.1f} s")
    orientation = analysis.metadata.orientation
    metadata = reader_metadata | {
        "size_px": [orientation.width, orientation.height],
        "duration_s": duration_s,
        "fault": f"{source.uri}: {'; '.join(defects[:MAX_REPORTED_DEFECTS])}" if defects else None,
    }
    artifacts.write_table(video.store.get_table_uri(reader.directory, video.keys[reader]), table, metadata)
    return VideoTableMetadata.model_validate(metadata)


def _describe_defects(metadata: VideoMetadata, decoded_s: float, damaged_packet_count: int) -> list[str]:
    defects = []
    if metadata.undecodable_start_s > MAX_LOST_START_S:
        defects.append(
            f"its start is missing: the {metadata.undecodable_start_s:.1f} s before its first key frame "
            "cannot be decoded, and times count from that frame"
        )
    if decoded_s < metadata.header_duration_s - DURATION_TOLERANCE_S and not metadata.is_complete:
        defects.append(
            f"cut short at {decoded_s:.1f} s of {metadata.header_duration_s:.1f} s, so its end is missing"
        )
    elif damaged_packet_count and not defects:
        defects.append(f"damaged; {damaged_packet_count} of its packets could not be decoded")
    return defects
