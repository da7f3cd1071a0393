"""Get the reader tables of videos from the cache. The string literals in key specs are hashed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from kndar.catalog.index import ArtifactRequest
from kndar.catalog.table_metadata import VideoTableMetadata
from kndar.config import Settings
from kndar.core.spans import WHOLE_RECORDING
from kndar.datasets.dataset import Source
from kndar.features.base import select_source_readers
from kndar.pipeline.context import Context
from kndar.pipeline.extraction.artifact_cache import ArtifactCache, ArtifactResult
from kndar.pipeline.extraction.video_tables import compute_video_tables
from kndar.pipeline.records import SourceArtifacts
from kndar.readers.base import KEYPOINTS, Reader
from kndar.readers.video_analysis import VideoAnalysis
from kndar.storage.cache_keys import CacheKeySpec
from kndar.storage.layout import Store


@dataclass(frozen=True, kw_only=True)
class VideoResult:
    """The reader tables of one video, and any error in computing them."""

    artifacts: SourceArtifacts
    metadata: VideoTableMetadata
    """The metadata of its first table, which has the key points if there are any."""
    is_new: bool
    """Whether any of its tables was computed by this command."""
    error: str | None
    """Why it cannot be used at all."""
    warning: str | None
    """Why some of its time cannot be used."""


def read_videos(
    context: Context, cache: ArtifactCache[VideoTableMetadata], sources: Sequence[Source], settings: Settings
) -> dict[Source, VideoResult]:
    """Return the tables that `settings` need of each of `sources`. A failure affects only its own video."""
    specs_by_view: dict[str, dict[type[Reader], CacheKeySpec]] = {}
    keys: dict[Source, dict[type[Reader], str]] = {}
    requests = {}
    for source in sources:
        if source.view not in specs_by_view:
            specs_by_view[source.view] = build_reader_specs(source, settings)
        file_choices = {
            "file": [source.uri, source.version],
            "mirrored": source.mirrored,
            "picture": source.video_overrides,
        }
        keys[source] = {}
        for reader, reader_spec in specs_by_view[source.view].items():
            key_spec = reader_spec | CacheKeySpec({}, file_choices)
            key = keys[source][reader] = key_spec.key
            requests[key] = ArtifactRequest(reader.directory, key_spec, [source], not source.expired)
    results = cache.get_or_compute(requests, partial(compute_video_tables, context, settings, keys))
    return {
        source: _build_result(context.store, source, specs_by_view[source.view], keys[source], results)
        for source in sources
    }


def build_reader_specs(source: Source, settings: Settings) -> dict[type[Reader], CacheKeySpec]:
    """Return the key spec of each reader for the view of `source`, without the identity of the file."""
    readers = select_source_readers(source, settings)
    first_reader = readers[0]
    analysis_spec = VideoAnalysis.get_cache_key_spec(settings, source.view) | CacheKeySpec(
        {}, {"finds driver": first_reader.get_table_name() == KEYPOINTS}
    )
    specs = {}
    for reader in readers:
        # A reader with inputs runs on the key points, so it depends on the pose reader too.
        input_spec = (
            first_reader.get_cache_key_spec(settings, source.view) if reader.inputs else CacheKeySpec({}, {})
        )
        reader_spec = reader.get_cache_key_spec(settings, source.view) | CacheKeySpec(
            {}, {"reader": reader.name}
        )
        specs[reader] = analysis_spec | input_spec | reader_spec
    return specs


def mark_as_passenger(video: VideoResult) -> VideoResult:
    """Return `video` with all of its time unusable, because the tracked person is not the driver."""
    source = video.artifacts.source
    artifacts = replace(
        video.artifacts,
        unusable_spans=WHOLE_RECORDING,
        key_spec=video.artifacts.key_spec | CacheKeySpec({}, {"passenger": True}),
    )
    warning = (
        f"{source.uri}: the person in it is not in the driver's seat of this camera's other files, "
        f"so it is unobserved; if they do drive, set pose.regions.{source.view}"
    )
    return replace(video, artifacts=artifacts, warning=warning)


def _build_result(
    store: Store,
    source: Source,
    specs: Mapping[type[Reader], CacheKeySpec],
    keys: Mapping[type[Reader], str],
    results_by_key: Mapping[str, ArtifactResult[VideoTableMetadata]],
) -> VideoResult:
    results = {reader: results_by_key[key] for reader, key in keys.items()}
    # An expired video keeps the tables that it has, and the columns of any others are NaN.
    usable = {reader: result for reader, result in results.items() if not (result.error and source.expired)}
    substituted_keys = {
        f"stand-in {reader.name}": result.key
        for reader, result in usable.items()
        if result.key != keys[reader]
    }
    first_result = next(iter(results.values()))
    artifacts = SourceArtifacts(
        source=source,
        tables={
            reader.get_table_name(): store.get_table_uri(reader.directory, result.key)
            for reader, result in usable.items()
        },
        key_spec=CacheKeySpec.from_specs(specs[reader] for reader in usable)
        | CacheKeySpec({}, substituted_keys),
        unusable_spans=first_result.metadata.frozen_spans,
        analysis_uri=store.get_uri("shards", first_result.key, "survey.json"),
        camera_shifts=first_result.metadata.camera_shifts,
    )
    reported = list((usable or results).values())
    return VideoResult(
        artifacts=artifacts,
        metadata=reported[0].metadata,
        is_new=any(result.is_new for result in reported),
        error=next((result.error for result in reported if result.error), None),
        warning=reported[0].metadata.error,
    )
