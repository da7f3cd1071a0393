"""The labels of a dataset in the AI City layout: from a label table, or else from its annotation files."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from kndar.core.errors import InputError
from kndar.core.types import Segment, VideoId
from kndar.datasets.classes import EDITIONS, Classes, detect_edition
from kndar.datasets.dataset import DatasetWarning, Recording
from kndar.datasets.directory import DatasetDirectory
from kndar.datasets.labels.aicity_annotations import read_annotations
from kndar.datasets.labels.discovery import LabelSources
from kndar.datasets.labels.label_tables import LabelRow, read_segments, resolve_file_references
from kndar.datasets.layouts.aicity import AiCityTake, is_annotation_file
from kndar.storage import filesystem


def read_aicity_labels(
    directory: DatasetDirectory,
    recordings_by_take: Mapping[AiCityTake, Recording],
    sources: LabelSources,
    classes: Classes | None,
    warnings: list[DatasetWarning],
) -> tuple[list[LabelRow], set[VideoId]]:
    """Return the labels, and the ids of the recordings that an annotation file covers completely."""
    if sources.tool_uris and not sources.table_uri:
        return [], set()
    table_uri = sources.table_uri or _find_sibling_label_table(directory.dataset_uri)
    if not table_uri:
        return _read_annotation_files(directory, recordings_by_take, warnings)
    recordings = list(recordings_by_take.values())
    labels = resolve_file_references(read_segments(table_uri, classes), recordings)
    if not directory.find_file("video_ids.csv"):
        labels = _map_ordinals_to_video_ids(labels, recordings)
    return labels, set()


def _find_sibling_label_table(dataset_uri: str) -> str | None:
    """Find `labels/A1.txt` next to the directory `A1`, where the original KNDAR keeps it."""
    if filesystem.is_bucket(dataset_uri):
        return None
    uri = filesystem.join_uri(
        filesystem.get_parent_uri(dataset_uri), "labels", f"{filesystem.get_basename(dataset_uri)}.txt"
    )
    try:
        return uri if filesystem.get_file_info(uri) else None
    except InputError:  # the credentials may be limited to the dataset's prefix
        return None


def _map_ordinals_to_video_ids(labels: list[LabelRow], recordings: Sequence[Recording]) -> list[LabelRow]:
    """Without `video_ids.csv`, a label table may number the recordings from 1. Replace those numbers."""
    label_ids = {label.segment.video_id for label in labels}
    video_ids = [recording.video_id for recording in recordings]
    if label_ids.issubset(video_ids):
        return labels
    ids_by_ordinal: dict[VideoId, VideoId] = dict(enumerate(video_ids, start=1))
    if label_ids != ids_by_ordinal.keys():
        raise InputError(
            f"{labels[0].row.file}: labels {len(label_ids)} videos, where ids 1 to {len(video_ids)} are "
            f"expected for the {len(video_ids)} recordings; add a video_ids.csv that maps ids to videos"
        )
    return [
        LabelRow(segment._replace(video_id=ids_by_ordinal[segment.video_id]), row) for segment, row in labels
    ]


def _read_annotation_files(
    directory: DatasetDirectory,
    recordings_by_take: Mapping[AiCityTake, Recording],
    warnings: list[DatasetWarning],
) -> tuple[list[LabelRow], set[VideoId]]:
    takes_by_directory = defaultdict(set)
    for take, recording in recordings_by_take.items():
        for source in recording.sources:
            takes_by_directory[filesystem.get_parent_uri(source.uri)].add(take)
    labels = []
    uris_by_video_id: dict[VideoId, str] = {}
    uris_by_edition: dict[str | None, str] = {}
    for uri in directory.files:
        if not is_annotation_file(filesystem.get_basename(uri)):
            continue
        annotations_by_take = read_annotations(
            uri, takes_by_directory[filesystem.get_parent_uri(uri)], warnings
        )
        class_ids = set()
        for take, annotations in annotations_by_take.items():
            video_id = recordings_by_take[take].video_id
            first_uri = uris_by_video_id.setdefault(video_id, uri)
            if first_uri != uri:
                raise InputError(f"{uri}: labels the same videos as {first_uri}; remove one of them")
            for start_s, end_s, class_id, row in annotations:
                labels.append(LabelRow(Segment(video_id, class_id, start_s, end_s), row))
                class_ids.add(class_id)
        uris_by_edition.setdefault(detect_edition(class_ids), uri)
    if uris_by_edition.keys() >= EDITIONS.keys():
        raise InputError(
            f"{uris_by_edition['aicity2022']} has the 18 classes of 2022, "
            f"but {uris_by_edition['aicity2024']} has the 16 of later years. "
            "The same class id means different actions, so keep them in separate datasets"
        )
    return labels, set(uris_by_video_id)
