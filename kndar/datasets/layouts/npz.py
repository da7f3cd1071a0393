"""The feature files of the original KNDAR: `data` rows, and `labels` of class, video id and frame."""

import io
import math
import zipfile
from functools import lru_cache

import numpy as np

from kndar.core.arrays import Floats, Ints, find_runs
from kndar.core.errors import InputError
from kndar.core.limits import MAX_TABLE_BYTES
from kndar.core.spans import merge_spans
from kndar.core.types import Segment
from kndar.datasets.classes import EDITIONS
from kndar.datasets.dataset import Dataset, DatasetLayout, DatasetWarning, Recording, Source
from kndar.storage import filesystem

BACKGROUND_CLASS_ID = 18
UNLABELLED_CLASS_ID = -1
# The columns of the `labels` array.
CLASS_COLUMN, VIDEO_ID_COLUMN, FRAME_COLUMN = range(3)
VIEWS_BY_COLUMN_COUNT = {
    56: ("dash",),
    57: ("dash",),
    168: ("dash", "rear", "right"),
    171: ("dash", "rear", "right"),
}


@lru_cache(maxsize=1)
def _load_arrays(uri: str, version: str | None) -> tuple[Floats, Ints]:
    """Return the validated `data` and `labels` arrays. `version` is only part of the cache key."""
    file_info = filesystem.get_file_info(uri)
    if file_info and file_info.size_bytes > MAX_TABLE_BYTES:
        raise InputError(f"{uri}: over the limit of {MAX_TABLE_BYTES >> 20} MB; split it by video")
    content = io.BytesIO(filesystem.read_bytes(uri))
    try:
        archive = zipfile.ZipFile(content)
        if sum(_read_declared_size(archive, name) for name in ("data.npy", "labels.npy")) > MAX_TABLE_BYTES:
            raise InputError(
                f"{uri}: its arrays are over the limit of {MAX_TABLE_BYTES >> 20} MB; split it by video"
            )
        content.seek(0)
        with np.load(content, allow_pickle=False) as arrays:
            data = arrays["data"].astype(np.float32)
            labels = arrays["labels"].astype(int)
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{uri}: not an .npz file of plain `data` and `labels` arrays ({error})") from error
    if (
        data.ndim != 2
        or data.shape[1] not in VIEWS_BY_COLUMN_COUNT
        or labels.shape != (len(data), 3)
        or not len(data)
    ):
        raise InputError(
            f"{uri}: data is {data.shape} and labels {labels.shape}; expected (N, 56|57|168|171) and (N, 3)"
        )
    class_ids = labels[:, CLASS_COLUMN]
    invalid_rows = np.flatnonzero(
        (class_ids < UNLABELLED_CLASS_ID) | (class_ids > BACKGROUND_CLASS_ID) | (labels[:, FRAME_COLUMN] < 0)
    )
    if len(invalid_rows):
        row_index = invalid_rows[0]
        raise InputError(
            f"{uri}, row {row_index}: {labels[row_index]} is not a class, a video id and a frame"
        )
    return data, labels


def _read_declared_size(archive: zipfile.ZipFile, name: str) -> int:
    """Return an array's size in bytes according to its header, which NumPy allocates before reading."""
    with archive.open(name) as file:
        is_first_version = np.lib.format.read_magic(file) == (1, 0)
        read_header = (
            np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
        )
        shape, _, dtype = read_header(file)
    return math.prod(shape) * max(dtype.itemsize, np.dtype(np.float32).itemsize)


def _find_video_rows(labels: Ints, video_id: object) -> Ints:
    """Return the indices of the rows of `video_id`, in frame order."""
    rows = np.flatnonzero(labels[:, VIDEO_ID_COLUMN] == video_id)
    return rows[np.argsort(labels[rows, FRAME_COLUMN], kind="stable")]


def read_npz_dataset(uri: str, version: str, fps: float) -> Dataset:
    """Return a dataset with a recording for each video id. `fps` converts frame indices to seconds."""
    data, labels = _load_arrays(uri, version)
    sources = tuple(Source(view, "npz", uri, version) for view in VIEWS_BY_COLUMN_COUNT[data.shape[1]])
    recordings = []
    for video_id in np.unique(labels[:, VIDEO_ID_COLUMN]).tolist():
        class_ids, _, frames = labels[_find_video_rows(labels, video_id)].T
        frame_step = int(np.median(np.diff(frames))) if len(frames) > 1 else 1
        segments = [
            Segment(
                video_id,
                int(class_ids[start]),
                int(frames[start]) / fps,
                int(frames[stop - 1] + frame_step) / fps,
            )
            for start, stop in find_runs(class_ids)
            if class_ids[start] != UNLABELLED_CLASS_ID
        ]
        events = tuple(segment for segment in segments if segment.class_id != BACKGROUND_CLASS_ID)
        covered_spans = merge_spans(segment.span for segment in segments)
        recordings.append(Recording(video_id, f"video {video_id}", sources, events, covered_spans))
    warning = DatasetWarning(
        uri,
        None,
        "it names no drivers",
        "each video counts as one driver, so a person may be in several folds",
    )
    return Dataset(uri, tuple(recordings), EDITIONS["aicity2022"], (warning,), DatasetLayout.NPZ)


def read_npz_view(source: Source, video_id: object, fps: float) -> tuple[Floats, Floats]:
    """Return the times of one recording's rows, and one view's 56 or 57 columns."""
    data, labels = _load_arrays(source.uri, source.version)
    views = VIEWS_BY_COLUMN_COUNT[data.shape[1]]
    rows = _find_video_rows(labels, video_id)
    return labels[rows, FRAME_COLUMN] / fps, np.hsplit(data[rows], len(views))[views.index(source.view)]
