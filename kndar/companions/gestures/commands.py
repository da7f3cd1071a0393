"""The `gestures` commands. The field names of their results are the documented JSON fields."""

import importlib
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from kndar.companions.gestures.detector import GestureDetector
from kndar.companions.gestures.examples import GestureExamples, collect_gesture_examples
from kndar.companions.gestures.hmm import Gesture
from kndar.companions.gestures.library import GestureLibrary
from kndar.companions.gestures.observations import TICK_RATE_HZ
from kndar.companions.gestures.settings import GestureSettings
from kndar.companions.gestures.spotter import Spotter
from kndar.companions.gestures.training import MAX_REPETITION_DURATION_S, fit_gesture
from kndar.config import DEFAULT_SETTINGS, Settings
from kndar.core.errors import InputError, require_extra
from kndar.core.names import normalize_name
from kndar.core.results import JobResult
from kndar.datasets.classes import Classes
from kndar.datasets.dataset import Dataset, Recording
from kndar.features.selection import FeatureRequest
from kndar.migration.upgrade import open_store
from kndar.pipeline.dataset_loading import open_dataset
from kndar.pipeline.diagnostics import Diagnostics
from kndar.pipeline.extraction.extractor import extract_dataset
from kndar.pipeline.extraction.streams import read_poses
from kndar.pipeline.lifecycle import finalize_result, open_context
from kndar.pipeline.predict import predict_directly
from kndar.pipeline.publishing.run_writer import Prediction
from kndar.pipeline.records import ExtractedRecording
from kndar.readers.base import KEYPOINTS
from kndar.storage import artifacts
from kndar.storage.filesystem import Location

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class GestureLibraryResult(JobResult):
    """The id and the view of the gesture library, and one row for each gesture."""

    model: str
    view: str | None
    gestures: list[dict[str, Any]]


@dataclass(frozen=True)
class GestureCountResult(Prediction):
    """A published run, with a row in `counts` for each recording and gesture that occurs in it."""

    counts: list[dict[str, Any]]


def teach_gestures(
    dataset: Location, *, out: Location, labels: Location | None = None, settings: Settings = DEFAULT_SETTINGS
) -> GestureLibraryResult:
    """Fit a gesture to each labelled class, replacing any with its id. Other gestures are unchanged."""
    with require_extra("gestures", "kndar gestures teach"):
        importlib.import_module("hmmlearn")
    loaded_dataset = open_dataset(dataset, settings, out, labels=labels, for_training=True)
    with open_context(out, settings) as context:
        library = GestureLibrary.from_store(context.store)
        class_names = {
            label.class_id: loaded_dataset.classes.names[label.class_id] for label in loaded_dataset.labels
        }
        _check_class_names(loaded_dataset, class_names, library)
        _check_label_durations(loaded_dataset)
        view, request = _request_gesture_view(
            loaded_dataset.select_recordings(loaded_dataset.labelled_recordings), library, settings
        )
        recordings = extract_dataset(context, request)
        examples_by_recording = context.cluster.map(
            partial(_collect_examples, settings), recordings, "Extracting repetitions"
        )
        new_gestures = [
            _fit_class(class_id, name, examples_by_recording) for class_id, name in class_names.items()
        ]
        retained_gestures = [gesture for gesture in library.gestures if gesture.class_id not in class_names]
        library = library.replace_gestures([*retained_gestures, *new_gestures], library.view or view)
        return finalize_result(context, _describe_library(library), Diagnostics(recordings))


def forget_gesture(name: str, *, out: Location) -> GestureLibraryResult:
    """Remove one gesture, by its name or its class id."""
    library = GestureLibrary.read_non_empty(open_store(out, create=False))
    retained_gestures = [
        gesture
        for gesture in library.gestures
        if name.casefold() not in (gesture.name.casefold(), str(gesture.class_id))
    ]
    if len(retained_gestures) == len(library.gestures):
        stored_names = ", ".join(gesture.name for gesture in library.gestures)
        raise InputError(f"{out}: holds no gesture {name!r}; it has {stored_names}")
    return _describe_library(library.replace_gestures(retained_gestures, library.view))


def count_gestures(
    dataset: Location, *, out: Location, labels: Location | None = None, settings: Settings = DEFAULT_SETTINGS
) -> GestureCountResult:
    """Detect and count the repetitions of the store's gestures, and publish them as a run."""
    loaded_dataset = open_dataset(dataset, settings, out, labels=labels)
    with open_context(out, settings) as context:
        library = GestureLibrary.read_non_empty(context.store)
        class_names = {gesture.class_id: gesture.name for gesture in library.gestures}
        loaded_dataset = _map_labels_to_gestures(loaded_dataset, class_names)
        _, request = _request_gesture_view(loaded_dataset, library, settings)
        detector = GestureDetector(library, settings)
        prediction, diagnostics = predict_directly(context, request, detector, "Counting")
        event_table, _ = artifacts.read_table(prediction.events_uri)
        events = event_table.to_pylist()
        counts = Counter(
            (event["video_id"], event["class_id"]) for event in events if event["review"] != "rejected"
        )
        rows = [
            {"video_id": video_id, "class_id": class_id, "class_name": class_names[class_id], "count": count}
            for (video_id, class_id), count in counts.items()
        ]
        return finalize_result(context, GestureCountResult(rows, **vars(prediction)), diagnostics)


def gesture_spotter(
    store: Location, *, targets: Mapping[str, int] | None = None, settings: Settings = DEFAULT_SETTINGS
) -> Spotter:
    """Return a spotter of the gestures in `store`, for live frames. `targets` maps names to counts."""
    gestures = GestureLibrary.read_non_empty(open_store(store, create=False)).gestures
    return Spotter(gestures, targets, settings.get_section(GestureSettings).strictness)


def _describe_library(library: GestureLibrary) -> GestureLibraryResult:
    rows = [
        {
            "class_id": gesture.class_id,
            "class_name": gesture.name,
            "examples": gesture.example_count,
            "drivers": len(gesture.drivers),
        }
        for gesture in library.gestures
    ]
    return GestureLibraryResult(library.id, library.view, rows)


def _check_label_durations(dataset: Dataset) -> None:
    for label in dataset.labels:
        if label.end_s - label.start_s > MAX_REPETITION_DURATION_S:
            raise InputError(
                f"{dataset.uri}: the label at {label.start_s:g} s of recording {label.video_id} "
                f"is over the limit of {MAX_REPETITION_DURATION_S} s; label each repetition separately"
            )


def _check_class_names(dataset: Dataset, class_names: dict[int, str], library: GestureLibrary) -> None:
    """Raise `InputError` if a class has the id of a stored gesture but not its name, or the reverse."""
    for gesture in library.gestures:
        for class_id, name in class_names.items():
            has_same_id = class_id == gesture.class_id
            has_same_name = name.casefold() == gesture.name.casefold()
            if has_same_id != has_same_name:
                raise InputError(
                    f"{dataset.uri}: class {class_id} is {name!r}, but the store has {gesture.name!r} "
                    f"as class {gesture.class_id}; change classes.txt, or use `kndar gestures forget`"
                )


def _request_gesture_view(
    dataset: Dataset, library: GestureLibrary, settings: Settings
) -> tuple[str, FeatureRequest]:
    """Return the library's view, or else the one with the most files, and a request for its key points."""
    dataset = dataset.filter_sources(lambda source: source.table_name == KEYPOINTS)
    file_counts = Counter(source.view for source in dataset.sources)
    if not file_counts:
        raise InputError(f"{dataset.uri}: has no video or key points")
    if library.view and library.view not in file_counts and len(file_counts) > 1:
        raise InputError(
            f"{dataset.uri}: has no view {library.view}, which the gestures were taught from; "
            f"choose one of {', '.join(file_counts)} with --set dataset.views=..."
        )
    [(most_common_view, _)] = file_counts.most_common(1)
    view = library.view if library.view in file_counts else most_common_view
    if len(file_counts) > 1:
        log.info("Using the %s view", view)
    # The default sample rate is for actions, which are slower than gestures. Explicit settings still win.
    view_settings = Settings.from_flat(
        {"video.sample_hz": TICK_RATE_HZ, "features.groups": "posture"} | settings.to_flat(exclude_unset=True)
    )
    return str(view), FeatureRequest(
        dataset.filter_sources(lambda source: source.view == view), view_settings
    )


def _collect_examples(settings: Settings, extracted: ExtractedRecording) -> dict[int, GestureExamples]:
    """Return the examples in the only pose stream of `extracted` by class id; none if it has no stream."""
    poses = read_poses(extracted.video_id, extracted.artifacts, settings)
    if not poses:
        return {}
    series = next(iter(poses.values()))
    xy = series.values[..., :2]
    return collect_gesture_examples(extracted.recording, series.times_s, xy)


def _fit_class(
    class_id: int, name: str, examples_by_recording: Sequence[Mapping[int, GestureExamples]]
) -> Gesture:
    repetitions = []
    background = []
    drivers = []
    for examples_by_class in examples_by_recording:
        if class_id in examples_by_class:
            examples = examples_by_class[class_id]
            repetitions += examples.repetitions
            background += examples.background
            drivers.append(examples.driver)
    return fit_gesture(class_id, name, repetitions, drivers, background)


def _map_labels_to_gestures(dataset: Dataset, gesture_names: dict[int, str]) -> Dataset:
    """Return `dataset` with only its gesture labels, matched by name if it has class names, else by id."""
    if dataset.classes.declared:
        ids_by_name = {normalize_name(name): class_id for class_id, name in gesture_names.items()}
        class_id_map = {
            class_id: ids_by_name[normalize_name(name)]
            for class_id, name in dataset.classes.names.items()
            if normalize_name(name) in ids_by_name
        }
    else:
        class_id_map = {class_id: class_id for class_id in gesture_names}

    def relabel_recording(recording: Recording) -> Recording:
        labels = tuple(
            label._replace(class_id=class_id_map[label.class_id])
            for label in recording.labels
            if label.class_id in class_id_map
        )
        # A dataset that has no gesture among its classes is no evidence that gestures are absent.
        covered_spans = recording.covered_spans if class_id_map else ()
        return replace(recording, labels=labels, covered_spans=covered_spans, single_track_coverage=())

    relabelled_dataset = dataset.select_recordings(map(relabel_recording, dataset.recordings))
    return replace(relabelled_dataset, classes=Classes(gesture_names))
