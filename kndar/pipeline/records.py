"""The records that pass from one stage to the next."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Annotated, Literal

from pydantic import ConfigDict, Field, with_config

from kndar.core.types import Span, Stream, VideoId
from kndar.datasets.dataset import Recording, Source
from kndar.features.profiles import Profile
from kndar.pipeline.skipped_inputs import SkipCode, SkippedInput
from kndar.storage.cache_keys import CacheKeySpec


class ModelRole(Enum):
    """The function of a model in a plan. Each role has its own feature tables."""

    PRIMARY = auto()
    """The model that is being trained, or that the user has selected."""
    PRIOR = auto()
    """The model whose log odds the primary model corrects."""
    FALLBACK = auto()
    """The model for the recordings in which the primary model rejects every camera."""
    MIRRORED_FALLBACK = auto()
    """The same, where a rejected camera may be mirrored."""


@dataclass(frozen=True)
class SourceArtifacts:
    """A readable file, and the tables that were extracted from it."""

    source: Source
    tables: Mapping[str, str]
    """The URI of each table, by name. A user's table is its own only entry."""
    key_spec: CacheKeySpec = field(default_factory=lambda: CacheKeySpec({}, {}))
    """The versions and settings of the readers that produced `tables`."""
    unusable_spans: Sequence[Span] = ()
    """The time in which the video is frozen, or does not show the driver."""
    analysis_uri: str = ""
    """The URI of a video's `VideoAnalysis`."""
    camera_shifts: Sequence[Sequence[float]] = ()
    """For each shift of the camera: its time, and the x and y offset from then on."""


@with_config(ConfigDict(serialize_by_alias=True, validate_by_name=True))
@dataclass(frozen=True)
class FeatureSummary:
    """The metadata of a feature table. Field names and aliases are storage format."""

    duration_s: float = 0
    observed: tuple[Span, ...] = ()
    visible_fractions: Annotated[tuple[tuple[Stream, float], ...], Field(alias="seen")] = ()
    """The fraction of the time in which each stream observed the driver."""
    errors: Annotated[dict[str, str], Field(alias="faults")] = field(default_factory=dict)
    """The error message for each file with invalid content, by URI."""
    gaze_durations_s: Annotated[dict[str, float], Field(alias="looking_s")] = field(default_factory=dict)
    """The time for which the driver looked at each gaze region."""
    profiles: tuple[tuple[Stream, Profile], ...] = ()

    @property
    def visible_streams(self) -> list[Stream]:
        """The streams that observed the driver at any time."""
        return [stream for stream, fraction in self.visible_fractions if fraction]


@dataclass(frozen=True, kw_only=True)
class FileStatus:
    """The outcome of extracting one file. It is one element of `streams` in the JSON of `kndar extract`."""

    video_id: VideoId
    view: str
    kind: str
    path: str
    status: Literal["done", "cached", "partial", "failed"]
    reason: str | None
    keypoints: str | None
    tables: dict[str, str]
    """The URI of each of its tables, by name."""


@dataclass(frozen=True, kw_only=True)
class ExtractedRecording:
    """The result of extraction for one recording."""

    recording: Recording
    files: tuple[FileStatus, ...]
    """The status of each of `recording.sources`."""
    artifacts: tuple[SourceArtifacts, ...]
    """The tables of the files that the features were computed from."""
    features_key: str
    features_uri: str
    summary: FeatureSummary
    label_error: SkippedInput | None = None

    @property
    def video_id(self) -> VideoId:
        return self.recording.video_id

    @property
    def file_errors(self) -> list[SkippedInput]:
        errors = []
        for file in self.files:
            if file.reason:
                code = SkipCode.FILE_UNREADABLE if file.status == "failed" else SkipCode.FILE_INCOMPLETE
                errors.append(SkippedInput.from_recording(self.recording, code, file.reason, file.path))
        return errors

    @property
    def errors(self) -> list[SkippedInput]:
        return [*self.file_errors, self.label_error] if self.label_error else self.file_errors

    @property
    def status(self) -> Literal["complete", "partial", "unobserved", "failed"]:
        if self.files and all(file.status == "failed" for file in self.files):
            return "failed"
        if not self.summary.observed:
            return "unobserved"
        return "partial" if self.file_errors else "complete"


ExtractedFeatures = Mapping[ModelRole, Mapping[VideoId, ExtractedRecording]]
"""The result of extraction for a whole plan."""
