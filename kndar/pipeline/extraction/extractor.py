"""Extract feature requests: read the videos, then compute one feature table for each recording."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from kndar.catalog.index import ArtifactRequest, DatasetIndex
from kndar.catalog.table_metadata import VideoTableMetadata
from kndar.config import Settings
from kndar.core.errors import KndarError
from kndar.core.types import VideoId
from kndar.datasets.dataset import Dataset, DatasetLayout, Recording, Source
from kndar.features.selection import FeatureRequest, filter_used_sources
from kndar.pipeline.context import Context
from kndar.pipeline.diagnostics import settings_log
from kndar.pipeline.extraction.artifact_cache import MISSING_FILE, ArtifactCache, ArtifactResult
from kndar.pipeline.extraction.feature_tables import FeatureTask, write_feature_table
from kndar.pipeline.extraction.label_validation import validate_labels
from kndar.pipeline.extraction.passenger_detection import find_passenger_files
from kndar.pipeline.extraction.road_camera_detection import find_road_files
from kndar.pipeline.extraction.videos import VideoResult, mark_as_passenger, read_videos
from kndar.pipeline.records import ExtractedRecording, FeatureSummary, FileStatus, ModelRole, SourceArtifacts
from kndar.readers.base import KEYPOINTS

FEATURES_DIRECTORY = "features"


class _PendingRecording(NamedTuple):
    """A recording whose videos have been read."""

    role: ModelRole
    recording: Recording
    videos: Mapping[Source, VideoResult]
    task: FeatureTask


class FeatureExtractor:
    """Serves the requests of one dataset from shared caches, and collects the results in `features`."""

    def __init__(self, context: Context, dataset: Dataset) -> None:
        self._context = context
        self._index = DatasetIndex(context.store, dataset.uri)
        self._index.register_files(dataset)
        self._video_cache = ArtifactCache(self._index, VideoTableMetadata)
        self._feature_cache = ArtifactCache(self._index, FeatureSummary)
        self.features: dict[ModelRole, dict[VideoId, ExtractedRecording]] = {role: {} for role in ModelRole}

    def extract(self, requests: Mapping[ModelRole, FeatureRequest]) -> None:
        """Add the recordings of `requests` to `features`. A bad file is recorded, and does not raise."""
        recordings = [
            pending for role, request in requests.items() for pending in self._read_sources(role, request)
        ]
        recordings = self._drop_unrecoverable_tables(recordings)
        keys = [pending.task.key_spec.key for pending in recordings]
        results = self._feature_cache.get_or_compute(
            dict(zip(keys, map(_build_artifact_request, recordings), strict=True)),
            partial(self._compute_feature_tables, dict(zip(keys, recordings, strict=True))),
        )
        for key, pending in zip(keys, recordings, strict=True):
            extracted = self._build_record(pending, results[key])
            self.features[pending.role][extracted.video_id] = validate_labels(extracted)

    def _read_sources(self, role: ModelRole, request: FeatureRequest) -> list[_PendingRecording]:
        """Run the readers on the videos of `request`, and leave out road cameras and passengers."""
        settings = request.settings
        if role is ModelRole.PRIMARY:
            for message in sorted(settings.find_unused_settings()):
                settings_log.warning("%s", message)
        dataset = self._index.restore_expired_sources(filter_used_sources(request.dataset, settings))
        sources = [source for source in dataset.sources if source.is_video and source.version]
        videos = read_videos(self._context, self._video_cache, sources, settings)

        # Both detectors compare files, so they also see the cached videos of the recordings not requested.
        full_dataset = self._index.restore_expired_sources(dataset.select_recordings(dataset.all_recordings))
        metadata = self._index.get_keypoint_metadata(full_dataset.sources)
        metadata.update({source: video.metadata for source, video in videos.items()})
        if dataset.layout is DatasetLayout.VIDEO_DIRECTORY:
            road_files = find_road_files(full_dataset.recordings, metadata)
            dataset = dataset.filter_sources(lambda source: source not in road_files)
            metadata = {source: metadata[source] for source in metadata.keys() - road_files}
        for source in find_passenger_files(full_dataset.recordings, metadata) & videos.keys():
            if source.view not in settings.pose.regions:  # an explicit region overrides the detector
                videos[source] = mark_as_passenger(videos[source])
        return [
            _PendingRecording(role, recording, videos, _build_feature_task(recording, videos, settings))
            for recording in dataset.recordings
        ]

    def _drop_unrecoverable_tables(self, recordings: Sequence[_PendingRecording]) -> list[_PendingRecording]:
        """Remove a user's expired tables from each task, unless the store has features that include them."""
        keys = {
            index: pending.task.key_spec.key
            for index, pending in enumerate(recordings)
            if any(map(_is_expired_table, pending.task.artifacts))
        }
        stored = self._feature_cache.find_existing(
            {key: _build_artifact_request(recordings[index]) for index, key in keys.items()}
        )
        filtered = list(recordings)
        for index, key in keys.items():
            if key not in stored:
                task = recordings[index].task
                remaining = tuple(file for file in task.artifacts if not _is_expired_table(file))
                filtered[index] = recordings[index]._replace(task=replace(task, artifacts=remaining))
        return filtered

    def _compute_feature_tables(
        self, recordings: Mapping[str, _PendingRecording], keys: Sequence[str]
    ) -> Sequence[FeatureSummary | KndarError]:
        store = self._context.store
        tasks = [(recordings[key].task, store.get_table_uri(FEATURES_DIRECTORY, key)) for key in keys]
        return self._context.cluster.try_map(write_feature_table, tasks, "Computing features")

    def _build_record(
        self, pending: _PendingRecording, features: ArtifactResult[FeatureSummary]
    ) -> ExtractedRecording:
        return ExtractedRecording(
            recording=pending.recording,
            files=tuple(_get_file_status(pending, source, features) for source in pending.recording.sources),
            artifacts=pending.task.artifacts,
            features_key=features.key,
            features_uri=self._context.store.get_table_uri(FEATURES_DIRECTORY, features.key),
            summary=features.metadata,
        )


def extract_dataset(context: Context, request: FeatureRequest) -> list[ExtractedRecording]:
    """Return the features of `request`, for a caller that has no model and therefore no plan."""
    extractor = FeatureExtractor(context, request.dataset)
    extractor.extract({ModelRole.PRIMARY: request})
    return list(extractor.features[ModelRole.PRIMARY].values())


def _build_feature_task(
    recording: Recording, videos: Mapping[Source, VideoResult], settings: Settings
) -> FeatureTask:
    artifacts = []
    for source in recording.sources:
        if source.version and not source.is_video:
            artifacts.append(SourceArtifacts(source, tables={source.table_name: source.uri}))
        elif source in videos and not videos[source].error:
            artifacts.append(videos[source].artifacts)
    return FeatureTask(recording.video_id, tuple(artifacts), settings)


def _build_artifact_request(pending: _PendingRecording) -> ArtifactRequest:
    artifacts = pending.task.artifacts
    is_computable = bool(artifacts) and not any(map(_is_expired_table, artifacts))
    return ArtifactRequest(
        FEATURES_DIRECTORY, pending.task.key_spec, pending.recording.sources, is_computable
    )


def _is_expired_table(artifacts: SourceArtifacts) -> bool:
    """Return whether this is a user's table that is gone. An expired video still has its reader tables."""
    return artifacts.source.expired and not artifacts.source.is_video


def _get_file_status(
    pending: _PendingRecording, source: Source, features: ArtifactResult[FeatureSummary]
) -> FileStatus:
    video = pending.videos.get(source)
    tables = next((dict(file.tables) for file in pending.task.artifacts if file.source == source), {})
    build_status = partial(
        FileStatus, video_id=pending.recording.video_id, view=source.view, kind=source.kind, path=source.uri
    )
    if tables:
        error = features.error or features.metadata.errors.get(source.uri)
    else:
        error = video.error if video else MISSING_FILE
    if error:
        reason = error if error.startswith(source.uri) else f"{source.uri}: {error}"
        return build_status(status="failed", reason=reason, keypoints=None, tables={})
    build_status = partial(build_status, keypoints=tables.get(KEYPOINTS), tables=tables)
    if video and video.warning:
        return build_status(status="partial", reason=video.warning)
    is_new = video.is_new if video else features.is_new
    return build_status(status="done" if is_new else "cached", reason=None)
