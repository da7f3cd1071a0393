"""Select the recordings from which each missing driver baseline is estimated.

A recording keeps the baseline that it was first scored with, so that later trips never change its events.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kndar.core.spans import sum_durations_s
from kndar.core.types import VideoId
from kndar.datasets.dataset import Recording, normalize_driver_name
from kndar.features.selection import FeatureRequest
from kndar.pipeline.planning.plan import Assignment
from kndar.pipeline.records import ExtractedFeatures, ExtractedRecording, ModelRole
from kndar.storage import filesystem
from kndar.storage.cache_keys import compute_cache_key
from kndar.storage.layout import Store

BASELINE_DIRECTORY = "normals"
BASELINE_VERSION = 1
# A baseline is estimated from this much observed time, if the driver has that much.
TARGET_DURATION_S = 2 * 3600


class DriverCamera(NamedTuple):
    """The identity of a baseline: a normalized driver name, a vehicle and a view."""

    driver: str
    vehicle: str
    view: str

    @classmethod
    def from_recording(cls, recording: Recording, view: str) -> DriverCamera:
        return cls(normalize_driver_name(recording.driver), recording.details.get("vehicle", ""), view)


@dataclass(frozen=True)
class BaselineSample:
    """The data for the baseline of one driver in one camera."""

    view: str
    output_uris: Sequence[str]
    """One for each recording that has no baseline yet."""
    feature_uris: Sequence[str]
    pending_recordings: Sequence[Recording]
    """The recordings to extract next, if the sample is still shorter than `TARGET_DURATION_S`."""


def get_baseline_uris(store: Store, extracted: ExtractedRecording) -> dict[str, str]:
    """Return the URI of the baseline of each view in which the driver is visible.

    It is keyed by the key points of the view's first file, so it stays the same when a trip gains files.
    """
    visible_views = {stream.view for stream in extracted.summary.visible_streams}
    file_name = (
        f"{compute_cache_key(normalize_driver_name(extracted.recording.driver), BASELINE_VERSION)}.json"
    )
    uris = {}
    for file in reversed(extracted.files):  # the order of the views is hashed into `Predictor.key`
        if file.keypoints and file.view in visible_views:
            keypoints_key = filesystem.get_basename(file.keypoints).removesuffix(".parquet")
            uris[file.view] = store.get_uri(BASELINE_DIRECTORY, keypoints_key, file_name)
    return uris


def select_baseline_samples(
    store: Store, assignments: Sequence[Assignment], features: ExtractedFeatures
) -> dict[ModelRole, list[BaselineSample]]:
    """Return a sample for each baseline that `assignments` need and that the store does not have."""
    assignments = [assignment for assignment in assignments if assignment.plan.needs_baselines]
    if not assignments:
        return {}
    existing_uris = set(store.list_files(BASELINE_DIRECTORY))
    samples = {}
    for assignment in assignments:
        samples[assignment.role] = _select_samples(
            store, assignment, features[assignment.role], existing_uris
        )
        # A fallback shares the prior's baselines where both read the same key points.
        existing_uris.update(uri for sample in samples[assignment.role] for uri in sample.output_uris)
    return samples


def list_baseline_requests(
    store: Store, assignments: Sequence[Assignment], features: ExtractedFeatures
) -> dict[ModelRole, FeatureRequest]:
    """Return the features that incomplete baseline samples need next, or {} if all are complete."""
    samples = select_baseline_samples(store, assignments, features)
    requests = {}
    for assignment in assignments:
        pending = {
            recording.video_id: recording
            for sample in samples.get(assignment.role, ())
            for recording in sample.pending_recordings
        }
        if pending:
            dataset, settings = assignment.plan.request
            videos = dataset.select_recordings(pending.values()).filter_sources(
                lambda source: source.is_video
            )
            requests[assignment.role] = FeatureRequest(videos, settings)
    return requests


def _select_samples(
    store: Store,
    assignment: Assignment,
    available: Mapping[VideoId, ExtractedRecording],
    existing_uris: Collection[str],
) -> list[BaselineSample]:
    missing_uris = defaultdict(list)
    assigned = defaultdict(list)
    for extracted in assignment.recordings:
        for view, uri in get_baseline_uris(store, extracted).items():
            camera = DriverCamera.from_recording(extracted.recording, view)
            assigned[camera].append(extracted.recording)
            if uri not in existing_uris:
                missing_uris[camera].append(uri)
    others = defaultdict(list)
    assigned_ids = {extracted.video_id for extracted in assignment.recordings}
    dataset = assignment.plan.request.dataset
    for recording in reversed(dataset.all_recordings):  # latest first
        if recording.video_id not in assigned_ids:
            for view in {source.view for source in recording.sources if source.is_video}:
                others[DriverCamera.from_recording(recording, view)].append(recording)
    return [
        _fill_sample(camera.view, uris, assigned[camera], others[camera], available)
        for camera, uris in missing_uris.items()
    ]


def _fill_sample(
    view: str,
    output_uris: Sequence[str],
    assigned: Sequence[Recording],
    others: Sequence[Recording],
    available: Mapping[VideoId, ExtractedRecording],
) -> BaselineSample:
    """Take `assigned` and then `others`, until `TARGET_DURATION_S` is reached or one is not yet extracted."""
    feature_uris: list[str] = []
    duration_s = 0.0
    for index, recording in enumerate((*assigned, *others)):
        if duration_s >= TARGET_DURATION_S:
            break
        extracted = available.get(recording.video_id)
        if extracted is None:
            # Observed time is unknown before extraction, so the batches double in size: 1, 2, 4 and so on.
            start = index - len(assigned)
            batch = others[start : 2 * start + 1]
            pending = [recording for recording in batch if recording.video_id not in available]
            return BaselineSample(view, output_uris, feature_uris, pending)
        is_visible = any(stream.view == view for stream in extracted.summary.visible_streams)
        if is_visible and extracted.features_uri not in feature_uris:
            feature_uris.append(extracted.features_uri)
            duration_s += sum_durations_s(extracted.summary.observed)
    return BaselineSample(view, output_uris, feature_uris, pending_recordings=())
