"""The results of a run, from which its tables and its report are built.

`result_files.py` stores a `RecordingResult` as JSON, so its field names and those of the records in it are
storage format, unless `_STORED_NAMES` maps them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from pydantic import ConfigDict, with_config

from kndar.core.spans import subtract_spans, sum_durations_s
from kndar.core.types import Event, Segment, Span, Stream
from kndar.datasets.classes import Classes
from kndar.datasets.dataset import Dataset, Recording
from kndar.datasets.reviews.events import ReviewedEvent, apply_review_decisions
from kndar.evaluation.records import RunMetrics
from kndar.scorers.model import Predictor

# Unobserved time up to this length is not reported.
MAX_IGNORED_GAP_S = 0.5
# The stored name of each field of `RecordingResult`, or of a dataclass in it, whose Python name differs.
_STORED_NAMES = {
    "error_messages": "faults",
    "visible_fractions": "seen",
    "gaze_durations_s": "looking_s",
    "observed_by_track": "by_track",
    "unobserved_reasons": "why_unobserved",
    "is_fallback": "stands_in",
    "table_uris": "tables",
    "thumbnail_uri": "picture",
    "review_decisions": "verdicts",
    "covered_spans": "covered",
    "single_track_coverage": "one_track",
}


@dataclass(frozen=True)
class Explanation:
    """The evidence that the report shows for one event."""

    sketch: list[list[int] | None]
    """The x and y of each of `SKETCH_JOINTS`, within a square of `SKETCH_SIZE`."""
    reasons: list[str]
    thumbnail_uri: str | None = None
    """A thumbnail, as a data URI."""


@dataclass(frozen=True)
class Framing:
    """The driver's median neck position and body size in one camera, and how far the neck drifted."""

    neck_px: tuple[float, float]
    body_px: float
    drift_px: float


@with_config(ConfigDict(alias_generator=lambda name: _STORED_NAMES.get(name, name), serialize_by_alias=True))
@dataclass(frozen=True)
class RecordingResult:
    """The status, observed time and detected events of one recording."""

    recording: Recording
    status: str
    error_messages: Sequence[str]
    duration_s: float
    observed: Sequence[Span]
    visible_fractions: dict[Stream, float]
    """The fraction of the time in which the driver is visible, by stream."""
    model: str
    driver_in_training: bool
    events: Sequence[Event] = ()
    explanations: Sequence[Explanation] = ()
    """The explanation of each of `events`, in the same order."""
    framings: dict[Stream, Framing] = field(default_factory=dict)
    gaze_durations_s: dict[str, float] = field(default_factory=dict)
    """The time for which the driver looked at each gaze region, by name."""
    tracks: Mapping[int, str] = field(default_factory=dict)
    """The track of each class that the model can detect."""
    observed_by_track: Mapping[str, Sequence[Span]] = field(default_factory=dict)
    """The observed spans of each track."""
    unobserved_reasons: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The causes of each track's unobserved time."""
    is_fallback: bool = False
    """Whether a fallback model, and not the run's model, detected the events."""
    near_misses: Sequence[Event] = ()
    features_key: str = ""
    probabilities_uri: str | None = None
    table_uris: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    """The URIs of each source's key points and video analysis, by the source's URI."""

    @cached_property
    def reviewed_events(self) -> list[ReviewedEvent]:
        return apply_review_decisions(self.events, self.recording.review_decisions, self.tracks)

    @property
    def accepted_segments(self) -> list[Segment]:
        """The events after review decisions, without the rejected ones."""
        return [event.segment for event in self.reviewed_events if event.is_counted]

    @property
    def observed_s(self) -> float:
        return sum_durations_s(self.observed)

    @property
    def reason(self) -> str | None:
        """The causes of all missing or unobserved time, as one message, or None if there is no such time."""
        causes = self.error_messages or self._describe_gaps()
        return "; ".join([*causes, *self._describe_unobserved_tracks()]) or None

    def _describe_gaps(self) -> list[str]:
        all_gaps = subtract_spans(Span(0, self.duration_s), self.observed)
        gaps = [gap for gap in all_gaps if gap.duration_s > MAX_IGNORED_GAP_S]
        if not gaps:
            return []
        return [
            f"no stream saw the driver for {sum_durations_s(gaps):.1f} s, first at {gaps[0].start_s:.1f} s"
        ]

    def _describe_unobserved_tracks(self) -> list[str]:
        messages = []
        for track, spans in self.observed_by_track.items():
            unobserved_s = self.observed_s - sum_durations_s(spans)
            if unobserved_s > MAX_IGNORED_GAP_S:
                message = f"{track} could not be judged for {unobserved_s:.1f} s of the time in view"
                causes = self.unobserved_reasons.get(track)
                messages.append(f"{message} ({', '.join(causes)})" if causes else message)
        return messages


@dataclass(frozen=True)
class RunResults:
    """The results of all recordings of one run, with its metrics and models."""

    run: str
    dataset: Dataset
    classes: Classes
    model_ids: Sequence[str]
    recordings: Sequence[RecordingResult]
    metrics: RunMetrics | None
    trained_models: Sequence[Predictor] = ()
    """The models whose notes and training curves the report shows."""
    earlier_results: Sequence[RecordingResult] = ()
    """The dataset's other recordings, as earlier runs published them. They count only in the rates."""

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(note for model in self.trained_models for note in model.notes))

    @property
    def unlearned_classes(self) -> list[str]:
        """The names of the classes that none of the models can detect."""
        if not self.trained_models:
            return []
        learned_ids = {class_id for model in self.trained_models for class_id in model.card.class_ids}
        return [name for class_id, name in self.classes.names.items() if class_id not in learned_ids]
