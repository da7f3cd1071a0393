"""The types that represent a dataset, independently of its layout."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from datetime import datetime
from enum import Enum, auto
from typing import Literal, NamedTuple

from kndar.core.types import POSE, Segment, Span, Stream, VideoId
from kndar.datasets.classes import Classes
from kndar.datasets.dates import parse_datetime

FileKind = Literal["video", "keypoints", "scores", "sensors", "npz"]
ReviewKind = Literal["confirmed", "corrected", "rejected", "added", "clean"]


class ReviewDecision(NamedTuple):
    """A reviewer's decision on an event, or on a span of time."""

    review: ReviewKind
    segment: Segment
    """The event after the review. A clean span holds no events other than the labelled ones."""
    predicted: Segment
    """The event that the reviewer saw, or `segment` if there was none."""
    model: str = ""

    @property
    def is_label(self) -> bool:
        return self.review not in ("rejected", "clean")


class DatasetWarning(NamedTuple):
    """A problem that did not stop the dataset from loading."""

    file: str
    line: int | None
    cause: str
    action: str
    """How the loader handled the problem, or how the user can correct it."""

    def __str__(self) -> str:
        position = f"{self.file}, line {self.line}" if self.line else self.file
        return f"{position}: {self.cause}; {self.action}"

    def as_json(self) -> dict[str, object]:
        """Return the fields and the formatted `message`."""
        return self._asdict() | {"message": str(self)}


class VideoOverrides(NamedTuple):
    """Video properties from a manifest. A field that is None is detected from the file."""

    rotation_deg: int | None = None
    """The clockwise rotation that makes the frames upright, applied after that in the file's metadata."""
    aspect: float | None = None
    """Width over height, before `rotation_deg` is applied."""
    video_track: int | None = None
    """The video track to read, counted from 1."""


NO_OVERRIDES = VideoOverrides()


@dataclass(frozen=True)
class Source:
    """One file of a stream. Files with the same `stream` are consecutive in time."""

    view: str
    kind: FileKind
    uri: str
    version: str | None
    """None if the file is missing."""
    offset_s: float = 0.0
    mirrored: bool = False
    size_px: tuple[float, float] | None = None
    video_overrides: VideoOverrides = NO_OVERRIDES
    expired: bool = field(default=False, compare=False, repr=False)
    """True if the file was deleted, and `version` is the last one in the store's index."""

    @property
    def stream(self) -> Stream:
        return Stream(self.kind if self.kind in ("scores", "sensors") else POSE, self.view)

    @property
    def is_video(self) -> bool:
        return self.kind == "video"

    @property
    def table_name(self) -> str:
        """The name of the file's table. For a video, that of the main table that is extracted from it."""
        return "keypoints" if self.is_video else self.kind

    @property
    def fingerprint(self) -> list[object]:
        """The values that determine the file's contribution to its recording. Their order is hashed."""
        values: list[object] = [
            self.view,
            self.kind,
            self.uri,
            self.version,
            self.offset_s,
            self.mirrored,
            self.size_px,
        ]
        if self.video_overrides != NO_OVERRIDES:
            values.append(self.video_overrides)
        return values


@dataclass(frozen=True)
class Recording:
    """The files and labels of one trip, on a common clock."""

    video_id: VideoId
    driver: str
    sources: tuple[Source, ...]
    labels: tuple[Segment, ...] = ()
    covered_spans: tuple[Span, ...] = ()
    """The annotated spans. Inside them, unlabelled time is background; outside, its class is unknown."""
    details: dict[str, str] = field(default_factory=dict)
    """The manifest's other columns."""
    review_decisions: tuple[ReviewDecision, ...] = ()
    """Oldest first. They are already applied to `labels`."""
    single_track_coverage: tuple[Segment, ...] = ()
    """The parts of `covered_spans` that are annotated only on the track of their class, by a review."""

    @property
    def started_at(self) -> datetime | None:
        return parse_datetime(self.details.get("started_at", ""))


class FileAssignment(NamedTuple):
    """The trip and offset of a file in a video directory. A store keeps it, so that neither changes.

    It is stored as a JSON array, so the field order is storage format.
    """

    video_id: str
    view: str
    offset_s: float
    vehicle: str
    started_at: str
    """The start of its trip, or empty if that is unknown."""
    max_next_start_s: float
    """The longest delay after this file's start at which another file still continues the trip."""


class DatasetLayout(Enum):
    """How a dataset's files are organized."""

    MANIFEST = auto()
    VIDEO_DIRECTORY = auto()
    AI_CITY = auto()
    NPZ = auto()
    LABEL_FILE = auto()
    """Labels only: the recordings have no sources."""


@dataclass(frozen=True)
class Dataset:
    """Recordings with their labels and classes."""

    uri: str
    recordings: tuple[Recording, ...]
    classes: Classes
    problems: tuple[DatasetWarning, ...] = ()
    layout: DatasetLayout = DatasetLayout.MANIFEST
    ids_assigned: bool = False
    """True if kndar generated the video ids, as for the AI City layout without `video_ids.csv`."""
    file_assignments: Mapping[str, FileAssignment] = field(default_factory=dict)
    """By URI. Empty unless `layout` is `VIDEO_DIRECTORY`."""

    @property
    def all_recordings(self) -> tuple[Recording, ...]:
        """The recordings of the complete dataset, which a `DatasetSubset` also has."""
        return self.recordings

    @property
    def video_id_source(self) -> str:
        if self.ids_assigned:
            return "assigned by kndar: driver x 100 + take"
        return "from file names" if self.layout is DatasetLayout.VIDEO_DIRECTORY else "supplied"

    @property
    def labelled_recordings(self) -> tuple[Recording, ...]:
        """The recordings that have annotated spans."""
        return tuple(recording for recording in self.recordings if recording.covered_spans)

    @property
    def unlabelled_classes(self) -> list[str]:
        labelled_ids = {label.class_id for label in self.labels}
        return [name for class_id, name in self.classes.names.items() if class_id not in labelled_ids]

    @property
    def sources(self) -> list[Source]:
        return [source for recording in self.recordings for source in recording.sources]

    @property
    def has_video(self) -> bool:
        return any(source.is_video for source in self.sources)

    @property
    def labels(self) -> list[Segment]:
        return [label for recording in self.recordings for label in recording.labels]

    def replace_recordings(self, recordings: Iterable[Recording]) -> Dataset:
        """Return a complete dataset of `recordings`, even if this one is a subset."""
        values = {attribute.name: getattr(self, attribute.name) for attribute in fields(Dataset)}
        return replace(Dataset(**values), recordings=tuple(recordings))

    def select_recordings(self, recordings: Iterable[Recording]) -> DatasetSubset:
        """Return a subset with `recordings`, which keeps `all_recordings`."""
        return DatasetSubset(
            **vars(self.replace_recordings(recordings)), parent_recordings=self.all_recordings
        )

    def filter_sources(self, predicate: Callable[[Source], bool]) -> DatasetSubset:
        """Return every recording, with only the sources that satisfy `predicate`, which may be none."""
        return self.select_recordings(
            replace(recording, sources=tuple(filter(predicate, recording.sources)))
            for recording in self.recordings
        )


@dataclass(frozen=True, kw_only=True)
class DatasetSubset(Dataset):
    """Some of a dataset's recordings or sources."""

    parent_recordings: tuple[Recording, ...] = field(compare=False)

    @property
    def all_recordings(self) -> tuple[Recording, ...]:
        return self.parent_recordings


def parse_video_id(text: str) -> VideoId:
    """Return an integer if `text` is one, so that `7` and `7.0` are equal. `007` stays a string."""
    match = re.fullmatch(r"(0|[1-9][0-9]{0,17})(\.0+)?", text)
    return int(match[1]) if match else unicodedata.normalize("NFC", text)


def get_id_sort_key(video_id: VideoId) -> tuple[bool, VideoId]:
    """Return a sort key that orders integer ids before string ids."""
    return isinstance(video_id, str), video_id


def unify_id_types(video_ids: Sequence[VideoId]) -> list[VideoId]:
    """Return `video_ids` with a single type, for a table column: strings, if any id is a string."""
    has_text_id = any(isinstance(video_id, str) for video_id in video_ids)
    return [str(video_id) if has_text_id else video_id for video_id in video_ids]


def normalize_driver_name(name: str) -> str:
    """Return `name` with normalized Unicode, whitespace and case, for comparing driver names."""
    return " ".join(unicodedata.normalize("NFC", name).split()).casefold()
