"""The typed error for an input that is left out, wholly or in part, while the command continues."""

from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Self

from kndar.core.types import VideoId
from kndar.datasets.dataset import Recording


class SkipCode(StrEnum):
    """Why an input was skipped. The values are stored in runs and summaries."""

    FILE_UNREADABLE = auto()
    """The file is missing, or nothing could be read from it."""
    FILE_INCOMPLETE = auto()
    """The file has unusable time: it is truncated, damaged or frozen, or it shows a passenger."""
    LABELS_OUT_OF_RANGE = auto()
    RECORDING_UNSUPPORTED = auto()
    """The model can read none of the recording's streams."""
    STREAM_REJECTED = auto()
    """A stream is out of distribution for the model, or lacks one of its columns."""
    FALLBACK_USED = auto()
    """The model rejected every camera, so the zero-shot model scored the recording."""
    INSUFFICIENT_DATA = auto()
    EXPORT_FAILED = auto()


@dataclass(frozen=True, kw_only=True)
class SkippedInput:
    """Code branches on `code` and the ids. `message` is only displayed."""

    code: SkipCode
    message: str
    video_id: VideoId | None = None
    driver: str | None = None
    uri: str | None = None

    @classmethod
    def from_recording(
        cls, recording: Recording, code: SkipCode, message: str, uri: str | None = None
    ) -> Self:
        return cls(code=code, message=message, video_id=recording.video_id, driver=recording.driver, uri=uri)
