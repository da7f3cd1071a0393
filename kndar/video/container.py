"""Opening of video containers with FFmpeg."""

import warnings
from typing import IO

import av
from av.codec.hwaccel import HWAccel
from av.container import InputContainer

# Playlist formats are excluded, because FFmpeg would open the files and hosts that they name.
ALLOWED_FORMATS = "mov,matroska,avi,mpegts,mpeg,asf,flv,ogg,dhav,h264,hevc"
UNKNOWN_RATE_HZ = 997
"""A sentinel: the frame rate that FFmpeg reports for a raw stream that declares none."""
BUFFER_BYTES = 256 * 1024

# Only raw streams accept the `framerate` option, and the format is unknown until the file is open.
warnings.filterwarnings("ignore", category=av.error.UnusedOptionWarning, module=__name__)


def open_container(file: IO[bytes], hwaccel: HWAccel | None = None, byte_offset: int = 0) -> InputContainer:
    """Open `file` for demuxing, ignoring its first `byte_offset` bytes."""
    file.seek(0)
    options = {
        "fflags": "+genpts",
        "format_whitelist": ALLOWED_FORMATS,
        "framerate": str(UNKNOWN_RATE_HZ),
        "skip_initial_bytes": str(byte_offset),
    }
    return av.open(file, "r", container_options=options, buffer_size=BUFFER_BYTES, hwaccel=hwaccel)


def list_video_streams(container: InputContainer) -> list[av.VideoStream]:
    """Return the video streams that have a decoder, excluding cover art."""
    cover_art = av.stream.Disposition.attached_pic
    return [
        stream
        for stream in container.streams.video
        if stream.codec_context and not stream.disposition & cover_art
    ]
