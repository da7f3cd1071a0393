"""Compute and store the feature table of one recording."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pydantic import TypeAdapter

from kndar.config import Settings
from kndar.core.arrays import compute_span_mask
from kndar.core.errors import FileUnavailableError
from kndar.core.spans import WHOLE_RECORDING
from kndar.core.types import Span, VideoId
from kndar.datasets.time_steps import compute_observed_spans
from kndar.features.augmentation import Augmentation
from kndar.features.base import select_feature_groups
from kndar.features.table import build_feature_table
from kndar.pipeline.extraction.streams import read_streams
from kndar.pipeline.records import FeatureSummary, SourceArtifacts
from kndar.storage import artifacts
from kndar.storage.cache_keys import CacheKeySpec, compute_cache_key

FEATURE_TABLE_VERSION = 2
_SUMMARY_ADAPTER = TypeAdapter(FeatureSummary)
# Keeps a step whose time is a rounding error before the start of a span.
TIME_EPSILON_S = 1e-6


@dataclass(frozen=True)
class FeatureTask:
    """The inputs of one feature table: a recording, or one augmented copy of it."""

    video_id: VideoId
    artifacts: tuple[SourceArtifacts, ...]
    settings: Settings
    variant: int = 0
    """The number of an augmented copy, or 0 for the recording itself."""
    stored_spans: tuple[Span, ...] = WHOLE_RECORDING
    """The time whose rows are written."""

    @cached_property
    def key_spec(self) -> CacheKeySpec:
        """The inputs of the unaugmented table. The string literals are hashed, so they must not change."""
        settings = self.settings
        choices: dict[str, object] = {
            "video.sample_hz": settings.video.sample_hz,
            "groups": sorted(settings.features.groups),
            "files": [file.source.fingerprint for file in self.artifacts],
        }
        if any(file.source.kind == "npz" for file in self.artifacts):  # one such file has many recordings
            choices["npz"] = [self.video_id, settings.dataset.npz_fps]
        key_spec = CacheKeySpec({"feature table": FEATURE_TABLE_VERSION}, choices)
        for index, file in enumerate(self.artifacts):
            groups = select_feature_groups(file.source, settings)
            file_spec = file.key_spec | CacheKeySpec.from_specs(
                group.get_cache_key_spec(settings, file.source.view) for group in groups
            )
            file_choices = {f"{index} {name}": value for name, value in file_spec.parameters.items()}
            key_spec |= CacheKeySpec(file_spec.versions, file_choices)
        return key_spec


def write_feature_table(task_and_uri: tuple[FeatureTask, str]) -> FeatureSummary:
    """Write the table of a task to a URI, and return its summary."""
    task, uri = task_and_uri
    sample_hz = task.settings.video.sample_hz
    augmentation = None
    if task.variant:
        # The seed does not depend on any URI, so the same data gives the same model in any store.
        augmentation = Augmentation(int(compute_cache_key(task.video_id, task.variant), 16))
    pace = augmentation.speed_factor if augmentation else 1
    streams, errors = read_streams(task.video_id, task.artifacts, task.settings, pace=pace)
    for file in task.artifacts:
        error = errors.get(file.source.uri)
        if isinstance(error, FileUnavailableError) and not file.source.expired:
            raise error  # it may be transient, so it must not be cached
    with build_feature_table(streams, sample_hz, augmentation) as table:
        summary = FeatureSummary(
            duration_s=len(table.observed) / sample_hz,
            observed=tuple(compute_observed_spans(table.observed, sample_hz)),
            visible_fractions=tuple(
                (stream, float(np.mean(mask))) for stream, mask in table.valid_masks.items()
            ),
            errors={file_uri: str(error) for file_uri, error in errors.items()},
            gaze_durations_s=table.gaze_durations_s,
            profiles=tuple(table.profiles.items()),
        )
        batches = table.iterate_batches()
        if task.stored_spans != WHOLE_RECORDING:
            batches = (
                batch.filter(compute_span_mask(batch["t_s"].to_numpy() + TIME_EPSILON_S, task.stored_spans))
                for batch in batches
            )
        artifacts.write_parts(uri, batches, _SUMMARY_ADAPTER.dump_python(summary, mode="json"))
    return summary
