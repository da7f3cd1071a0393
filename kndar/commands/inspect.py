"""The inspect command."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from kndar.catalog.dataset_loading import load_stored_dataset
from kndar.catalog.index import DatasetIndex
from kndar.config import DEFAULT_SETTINGS, Settings
from kndar.core.errors import InputError
from kndar.core.results import Result
from kndar.core.spans import WHOLE_RECORDING
from kndar.core.types import Segment
from kndar.datasets.classes import DEFAULT_CLASSES
from kndar.datasets.dataset import Dataset, DatasetLayout, DatasetWarning, Recording, Source, unify_id_types
from kndar.datasets.layouts.manifest import format_manifest
from kndar.pipeline.extraction.road_camera_detection import find_road_files
from kndar.storage import filesystem
from kndar.storage.filesystem import Location
from kndar.storage.layout import Store

RECORDING_COLUMNS = ("video_id", "driver", "views", "labels", "covered")


@dataclass(frozen=True)
class Inspection(Result):
    """The result of `inspect`: a dataset's recordings, labels and problems, as tables."""

    dataset: Dataset
    road_files: Sequence[str] = ()
    """The files of a video directory that extraction has attributed to road cameras."""

    @property
    def recordings(self) -> pa.Table:
        return _build_table(self.as_json()["recordings"], RECORDING_COLUMNS)

    @property
    def labels(self) -> pa.Table:
        return _build_table([label._asdict() for label in self.dataset.labels], Segment._fields)

    @property
    def problems(self) -> pa.Table:
        return _build_table(self.as_json()["problems"], DatasetWarning._fields)

    def as_json(self) -> dict[str, Any]:
        return {
            "dataset": self.dataset.uri,
            "video_ids": self.dataset.video_id_source,
            "classes": dict(self.dataset.classes.names),
            "recordings": [_describe_recording(recording) for recording in self.dataset.recordings],
            "road_files": self.road_files,
            "labels": self.dataset.labels,
            "unlabelled_classes": self.dataset.unlabelled_classes,
            "problems": [problem.as_json() for problem in self.dataset.problems],
        }

    def to_display_fields(self) -> dict[str, Any]:
        dataset = self.dataset
        rows = self.recordings.to_pylist()
        if dataset.layout is DatasetLayout.VIDEO_DIRECTORY:
            for row, recording in zip(rows, dataset.recordings, strict=True):
                row.update(started_at=recording.details.get("started_at"), files=len(recording.sources))
        unlabelled_classes = dataset.unlabelled_classes if dataset.labels else []
        # A value of None is not printed.
        return self.as_json() | {
            "recordings": len(dataset.recordings),
            "labels": len(dataset.labels),
            "unlabelled_classes": ", ".join(unlabelled_classes) or None,
            "road_files": len(self.road_files) or None,
            "rows": rows,
            "problems": None,
            "lines": dataset.problems,
        }


def inspect(
    dataset: Location,
    *,
    labels: Location | None = None,
    out: Location | None = None,
    write_manifest: Location | None = None,
    write_classes: Location | None = None,
    settings: Settings = DEFAULT_SETTINGS,
) -> Inspection:
    """Read a dataset's recordings and labels, and list its problems. It never overwrites a file."""
    loaded = load_stored_dataset(dataset, settings.dataset, out, labels)
    road_files: set[Source] = set()
    if out and loaded.layout is DatasetLayout.VIDEO_DIRECTORY:
        index = DatasetIndex(Store(filesystem.resolve_uri(out)), loaded.uri)
        loaded = index.restore_expired_sources(loaded)
        road_files = find_road_files(loaded.recordings, index.get_keypoint_metadata(loaded.sources))
    if write_manifest:
        uri = filesystem.resolve_uri(write_manifest)
        cabin_dataset = loaded.filter_sources(lambda source: source not in road_files)
        _write_new_file(uri, format_manifest(cabin_dataset.recordings, filesystem.get_parent_uri(uri)))
    if write_classes:
        classes = loaded.classes if loaded.classes.declared or loaded.labels else DEFAULT_CLASSES
        _write_new_file(filesystem.resolve_uri(write_classes), classes.as_text())
    return Inspection(loaded, sorted(source.uri for source in road_files))


def _write_new_file(uri: str, text: str) -> None:
    if filesystem.get_file_info(uri):
        raise InputError(f"{uri}: already exists, and is not overwritten")
    filesystem.write_bytes(uri, text.encode())


def _build_table(rows: Sequence[Mapping[str, Any]], column_names: Sequence[str]) -> pa.Table:
    columns = {name: [row[name] for row in rows] for name in column_names}
    if "video_id" in columns:
        columns["video_id"] = unify_id_types(columns["video_id"])
    return pa.table(columns)


def _describe_recording(recording: Recording) -> dict[str, Any]:
    if recording.covered_spans == WHOLE_RECORDING:
        coverage = "all"
    elif recording.covered_spans:
        coverage = "part"
    else:
        coverage = "none"
    return {
        "video_id": recording.video_id,
        "driver": recording.driver,
        "views": list(dict.fromkeys(source.view for source in recording.sources)),
        "streams": [
            {
                "view": source.view,
                "kind": source.kind,
                "offset_s": source.offset_s,
                "mirrored": source.mirrored,
                "path": source.uri,
            }
            for source in recording.sources
        ],
        "labels": len(recording.labels),
        "covered": coverage,
        "reviewed": [] if coverage == "all" else recording.covered_spans,
        "details": recording.details,
    }
