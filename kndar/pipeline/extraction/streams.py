"""Load a recording's extracted tables, and join the files of each stream on the recording's clock."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from kndar.config import Settings
from kndar.core.arrays import compute_span_mask
from kndar.core.errors import InputError
from kndar.core.types import Stream, VideoId
from kndar.datasets.dataset import Source
from kndar.datasets.tables.series import Series, check_series_size, read_series
from kndar.datasets.tables.series_joining import (
    average_series,
    join_readings,
    join_series,
    remove_camera_shifts,
)
from kndar.features.base import StreamData
from kndar.pipeline.records import SourceArtifacts
from kndar.readers.base import KEYPOINTS
from kndar.readers.video_analysis import VIDEO_ANALYSIS_ADAPTER
from kndar.storage import artifacts, filesystem
from kndar.video.probe import VideoMetadata


def read_streams(
    video_id: VideoId,
    files: Iterable[SourceArtifacts],
    settings: Settings,
    *,
    pace: float = 1,
    stabilize: bool = True,
) -> tuple[list[StreamData], dict[str, InputError]]:
    """Return the tables of each stream, and by URI the error of each file that could not be read.

    Times are divided by `pace`. If `stabilize`, camera shifts are subtracted from the key points.
    """
    sample_hz = settings.video.sample_hz
    streams = []
    errors = {}
    keypoint_row_count = 0
    for stream, stream_files in itertools.groupby(files, lambda file: file.source.stream):
        # Several files may start at one offset, such as the scores of several models. They are averaged.
        series_by_offset = defaultdict[str, dict[float, list[Series]]](dict)
        readings = defaultdict(list)
        for file in stream_files:
            source = file.source
            try:
                for name, uri in file.tables.items():
                    if name != source.table_name:
                        readings[name].append((_read_usable_rows(uri, file), source.offset_s))
                        continue
                    series = read_series(source, uri, video_id, settings)
                    check_series_size(source, series, sample_hz, keypoint_row_count)
                    if name == KEYPOINTS:
                        keypoint_row_count += len(series.times_s)
                    series.values[compute_span_mask(series.times_s, file.unusable_spans)] = np.nan
                    if stabilize:
                        remove_camera_shifts(series, file.camera_shifts)
                    series = series.to_recording_clock(source.offset_s, pace)
                    series_by_offset[name].setdefault(source.offset_s, []).append(series)
            except InputError as error:
                errors[source.uri] = error
        joined_series = {
            name: join_series([average_series(group, sample_hz) for group in groups.values()], stabilize)
            for name, groups in series_by_offset.items()
        }
        joined_tables = {name: join_readings(tables, pace) for name, tables in readings.items()}
        if joined_series or joined_tables:
            streams.append(StreamData(stream, joined_series, joined_tables, settings))
    return streams, errors


def read_poses(
    video_id: VideoId, files: Sequence[SourceArtifacts], settings: Settings
) -> dict[Stream, Series]:
    """Return the key points of each camera, on the recording's clock and in the pixels of the video."""
    keypoint_files = [
        replace(file, tables={KEYPOINTS: file.tables[KEYPOINTS]})
        for file in files
        if KEYPOINTS in file.tables
    ]
    streams, _ = read_streams(video_id, keypoint_files, settings, stabilize=False)
    return {data.stream: data.series[KEYPOINTS] for data in streams}


def read_video_metadata(files: Iterable[SourceArtifacts]) -> dict[Source, VideoMetadata]:
    """Return the track and orientation that each video was read with. Expired videos are omitted."""
    metadata = {}
    for file in files:
        if file.analysis_uri and not file.source.expired and filesystem.get_file_info(file.analysis_uri):
            metadata[file.source] = VIDEO_ANALYSIS_ADAPTER.validate_python(
                artifacts.read_json(file.analysis_uri)
            ).metadata
    return metadata


def _read_usable_rows(uri: str, file: SourceArtifacts) -> pa.Table:
    table, _ = artifacts.read_table(uri)
    return table.filter(~compute_span_mask(table["t_s"].to_numpy(), file.unusable_spans))
