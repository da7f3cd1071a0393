"""Load a `Dataset` from a directory or a URI: its recordings, then its labels, then its reviews."""

from collections.abc import Collection, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from kndar.config import DatasetSettings
from kndar.core.errors import InputError
from kndar.core.spans import WHOLE_RECORDING
from kndar.core.types import Span, VideoId
from kndar.datasets.class_inference import collect_class_ids, infer_classes, matches_default_classes
from kndar.datasets.classes import DEFAULT_CLASSES, EDITIONS, Classes
from kndar.datasets.dataset import (
    Dataset,
    DatasetLayout,
    DatasetWarning,
    FileAssignment,
    Recording,
    get_id_sort_key,
)
from kndar.datasets.directory import DatasetDirectory, list_dataset_directory
from kndar.datasets.labels.aicity_labels import read_aicity_labels
from kndar.datasets.labels.annotation_tools import read_labels, read_tool_files
from kndar.datasets.labels.class_files import read_classes
from kndar.datasets.labels.coverage import attach_labels, read_reviewed_spans
from kndar.datasets.labels.discovery import LabelSources, find_label_sources
from kndar.datasets.labels.label_tables import LabelRow, read_segments, resolve_file_references
from kndar.datasets.layouts import aicity
from kndar.datasets.layouts.manifest import read_manifest
from kndar.datasets.layouts.npz import read_npz_dataset
from kndar.datasets.layouts.roster import apply_roster
from kndar.datasets.layouts.video_directory import VIDEO_SUFFIXES, read_video_directory
from kndar.datasets.reviews.csv_files import read_reviews, split_reviews
from kndar.datasets.reviews.labels import apply_reviews
from kndar.datasets.reviews.records import ReviewRecord
from kndar.datasets.reviews.validation import drop_outdated_reviews, drop_unlisted_reviews
from kndar.storage import filesystem
from kndar.video.header import read_recording_time

MANIFEST_FILE = "recordings.csv"


class _LayoutContents(NamedTuple):
    layout: DatasetLayout
    recordings: list[Recording]
    labels: list[LabelRow]
    """From the label table or the AI City annotation files."""
    annotated_ids: Collection[VideoId] = ()
    """The recordings that are labelled completely, even if they have no label."""
    file_assignments: Mapping[str, FileAssignment] = {}


def resolve_dataset_uri(location: filesystem.Location) -> str:
    """Return the URI that identifies a dataset. For a manifest, it is that of its directory."""
    uri = filesystem.resolve_uri(location)
    return filesystem.get_parent_uri(uri) if filesystem.get_basename(uri).lower() == MANIFEST_FILE else uri


def load_dataset(
    location: filesystem.Location,
    settings: DatasetSettings,
    labels_file: filesystem.Location | None = None,
    former_classes: Collection[int] = (),
    *,
    file_assignments: Mapping[str, FileAssignment] = MappingProxyType({}),
    stored_reviews: Sequence[ReviewRecord] = (),
) -> Dataset:
    """Load a dataset in any layout.

    `labels_file` replaces its labels and review files. The labels of `former_classes` that it no longer
    has become background. `file_assignments` and `stored_reviews` are a store's records of the dataset.
    """
    uri = resolve_dataset_uri(location)
    if uri.lower().endswith(".npz") and (file_info := filesystem.get_file_info(uri)):
        dataset = read_npz_dataset(uri, file_info.version, settings.npz_fps)
    else:
        labels_uri = filesystem.resolve_uri(labels_file) if labels_file else None
        directory = list_dataset_directory(uri)
        dataset = _load_directory(
            directory, settings, labels_uri, former_classes, file_assignments, stored_reviews
        )
    return _select_views(dataset, settings.views)


def load_labels(location: filesystem.Location, settings: DatasetSettings) -> Dataset:
    """Load a dataset, or a label file as a dataset whose recordings have no sources."""
    uri = filesystem.resolve_uri(location)
    if uri.lower().endswith((".npz", f"/{MANIFEST_FILE}", *VIDEO_SUFFIXES)) or not filesystem.get_file_info(
        uri
    ):
        return load_dataset(uri, settings)
    classes_uri = filesystem.join_uri(filesystem.get_parent_uri(uri), "classes.txt")
    classes = read_classes(classes_uri) if filesystem.get_file_info(classes_uri) else None
    edition_classes = EDITIONS.get(settings.classes or "")
    labels, reviews = split_reviews(read_labels(uri, classes or edition_classes))
    if classes and not collect_class_ids([*labels, *reviews]) <= {0, *classes.ids}:
        classes = None  # classes.txt belongs to another label file in the directory
    if not classes and matches_default_classes([*labels, *reviews]):
        classes = DEFAULT_CLASSES
    classes = classes or edition_classes or infer_classes(uri, labels, reviews, may_be_aicity=True)

    video_ids = {label.segment.video_id for label in labels} | {review.segment.video_id for review in reviews}
    recordings = [Recording(video_id, "", ()) for video_id in sorted(video_ids, key=get_id_sort_key)]
    warnings: list[DatasetWarning] = []
    labelled = attach_labels(recordings, labels, {}, classes, warnings)
    reviewed = apply_reviews(labelled, reviews, classes, warnings)
    return Dataset(uri, reviewed, classes, tuple(warnings), DatasetLayout.LABEL_FILE)


def _load_directory(
    directory: DatasetDirectory,
    settings: DatasetSettings,
    labels_uri: str | None,
    former_classes: Collection[int],
    file_assignments: Mapping[str, FileAssignment],
    stored_reviews: Sequence[ReviewRecord],
) -> Dataset:
    uri = directory.dataset_uri
    warnings: list[DatasetWarning] = []
    classes_uri = directory.find_file("classes.txt")
    classes = read_classes(classes_uri) if classes_uri else EDITIONS.get(settings.classes or "")
    sources = find_label_sources(directory, labels_uri, classes)
    contents = _read_layout(directory, sources, classes, file_assignments, warnings)
    is_aicity = contents.layout is DatasetLayout.AI_CITY

    tool_labels, annotated_ids = read_tool_files(sources.tool_uris, classes, contents.recordings)
    annotated_ids.update(contents.annotated_ids)
    table_labels, reviews = split_reviews(contents.labels)
    labels = table_labels + tool_labels
    for review_uri in sources.review_uris:
        reviews += read_reviews(review_uri)
    reviews += drop_outdated_reviews(stored_reviews, classes, contents.recordings, warnings)
    reviews = drop_unlisted_reviews(reviews, warnings)

    if not classes and not table_labels and matches_default_classes([*labels, *reviews]):
        classes = DEFAULT_CLASSES
    classes = classes or infer_classes(uri, labels, reviews, is_aicity)
    if labels and is_aicity and not classes.declared:
        action = "classes are named by id; pass --config aicity2022 or aicity2024"
        warnings.append(DatasetWarning(uri, None, "the labels do not identify the AI City edition", action))
    removed_ids = collect_class_ids([*labels, *reviews]).intersection(former_classes) - {0, *classes.ids}
    if removed_ids:
        cause = f"class {min(removed_ids)} has been removed"
        warnings.append(DatasetWarning(uri, None, cause, "its labels are background"))
        annotated_ids.update(label.segment.video_id for label in labels)
        labels = [label for label in labels if label.segment.class_id not in removed_ids]
        reviews = [review for review in reviews if review.segment.class_id not in removed_ids]

    recordings = sorted(contents.recordings, key=lambda recording: get_id_sort_key(recording.video_id))
    covered_spans: dict[VideoId, list[Span]] = {video_id: [*WHOLE_RECORDING] for video_id in annotated_ids}
    if spans_uri := directory.find_file("reviewed.csv"):
        covered_spans |= read_reviewed_spans(
            spans_uri, (recording.video_id for recording in recordings), warnings
        )
    labelled = attach_labels(recordings, labels, covered_spans, classes, warnings)
    reviewed = apply_reviews(labelled, reviews, classes, warnings)
    return Dataset(
        uri,
        reviewed,
        classes,
        tuple(warnings),
        contents.layout,
        ids_assigned=is_aicity and not directory.find_file("video_ids.csv"),
        file_assignments=contents.file_assignments,
    )


def _read_layout(
    directory: DatasetDirectory,
    sources: LabelSources,
    classes: Classes | None,
    file_assignments: Mapping[str, FileAssignment],
    warnings: list[DatasetWarning],
) -> _LayoutContents:
    """Detect the layout of `directory`, and read its recordings and their labels."""

    def read_label_table(recordings: Sequence[Recording]) -> list[LabelRow]:
        return (
            resolve_file_references(read_segments(sources.table_uri, classes), recordings)
            if sources.table_uri
            else []
        )

    if manifest_uri := directory.find_file(MANIFEST_FILE):
        recordings = read_manifest(manifest_uri, directory.files, warnings)
        return _LayoutContents(DatasetLayout.MANIFEST, recordings, read_label_table(recordings))

    if not file_assignments and aicity.is_challenge_layout(directory.files):
        sources_by_take = aicity.find_takes(directory.files, warnings)
        recordings_by_take = aicity.create_recordings(
            sources_by_take, directory.find_file("video_ids.csv"), warnings
        )
        labels, annotated_ids = read_aicity_labels(directory, recordings_by_take, sources, classes, warnings)
        return _LayoutContents(
            DatasetLayout.AI_CITY, list(recordings_by_take.values()), labels, annotated_ids
        )

    recordings, assignments = read_video_directory(
        directory.root_uri, directory.files, file_assignments, read_recording_time
    )
    if not recordings:
        raise InputError(f"{directory.dataset_uri}: contains neither recordings.csv nor any video")
    if roster_uri := directory.find_file("roster.csv"):
        recordings = apply_roster(recordings, roster_uri, warnings)
    labels = read_label_table(recordings)
    return _LayoutContents(DatasetLayout.VIDEO_DIRECTORY, recordings, labels, file_assignments=assignments)


def _select_views(dataset: Dataset, views: Collection[str]) -> Dataset:
    if not views:
        return dataset
    available_views = {source.view for source in dataset.sources}
    if missing_views := set(views) - available_views:
        raise InputError(
            f"{dataset.uri}: dataset.views names {min(missing_views)}, "
            f"but its views are {', '.join(sorted(available_views))}"
        )
    return dataset.filter_sources(lambda source: source.view in views)
