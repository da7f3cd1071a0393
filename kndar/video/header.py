"""The recording time in a video's header."""

from datetime import datetime

import av

from kndar.core.errors import InputError
from kndar.storage import filesystem
from kndar.video.container import open_container

MIN_PLAUSIBLE_YEAR = 2006
"""An earlier creation time is the default of a recorder whose clock was never set."""


def read_recording_time(uri: str) -> tuple[datetime, float] | None:
    """Return the creation time by the recorder's clock and the duration in seconds, or None if unknown."""
    try:
        with filesystem.open_seekable(uri, read_ahead=False) as file:
            try:
                with open_container(file) as container:
                    creation_time = datetime.fromisoformat(container.metadata.get("creation_time", ""))
                    duration_s = (container.duration or 0) / av.time_base
            except av.FFmpegError, ValueError:  # extraction reports unreadable files
                return None
    except InputError:
        return None
    if creation_time.year < MIN_PLAUSIBLE_YEAR:
        return None
    return creation_time.replace(tzinfo=None, microsecond=0), duration_s
