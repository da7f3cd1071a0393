"""Identifiers and small value types that every layer uses."""

from typing import NamedTuple

Box = tuple[float, float, float, float]
"""Left, top, right and bottom."""

VideoId = int | str
POSE = "pose"
"""The kind of stream that holds a camera's key points."""


class Span(NamedTuple):
    """A time interval, in seconds."""

    start_s: float
    end_s: float

    @property
    def duration_s(self) -> float:
        return self.end_s - self.start_s


class Segment(NamedTuple):
    """A labelled or predicted action: a class and a time span in one recording."""

    video_id: VideoId
    class_id: int
    start_s: float
    end_s: float

    @property
    def span(self) -> Span:
        return Span(self.start_s, self.end_s)

    @property
    def duration_s(self) -> float:
        return self.end_s - self.start_s

    def replace_span(self, span: Span) -> Segment:
        """Return a copy with the start and end of `span`."""
        return Segment(self.video_id, self.class_id, span.start_s, span.end_s)


class Event(NamedTuple):
    """A predicted segment, with its confidence from 0 to 1."""

    segment: Segment
    confidence: float
    track: str = "actions"
    side: str | None = None
    """The hand or the gaze direction, or None if the model does not estimate it."""
    runner_up: tuple[int | None, float] | None = None
    """The id of the second most probable class (None for background), and its probability."""


class Stream(NamedTuple):
    """One kind of data from one camera or sensor. Each stream is scored separately."""

    kind: str
    view: str

    def __str__(self) -> str:
        return f"{self.kind}.{self.view}"
