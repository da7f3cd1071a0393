"""The metadata needed to read part of a video: its timestamps, duration and orientation."""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import cast

import av
import numpy as np
from av.container import InputContainer
from av.sidedata.sidedata import Type

from kndar.core.errors import InputError
from kndar.core.limits import MAX_DURATION_S, MAX_HOURS
from kndar.video.clock import SeekPoint, retime_packets
from kndar.video.container import UNKNOWN_RATE_HZ
from kndar.video.frame import Orientation

DURATION_TOLERANCE_S = 0.5
"""The header of a complete file may overstate its duration by this much."""
SEEK_POINT_INTERVAL_S = 5
DEFAULT_RATE_HZ = 25
MAX_RATE_HZ = 240
NO_TIMESTAMPS_FLAG = cast(int, av.format.Flags.no_timestamps.value)
UNRELIABLE_TIMESTAMPS_FLAGS = cast(int, av.format.Flags.ts_discont.value) | NO_TIMESTAMPS_FLAG
# These formats timestamp packets in decoding order, which differs from display order if there are B frames.
DECODING_ORDER_FORMATS = ("h264", "hevc", "avi", "dhav")
# What decoders raise for corrupt data. `PermissionError` is FFmpeg's generic error code, -1.
CORRUPT_DATA_ERRORS = (av.InvalidDataError, av.PermissionError, av.ArgumentError, av.PatchWelcomeError)


@dataclass(frozen=True)
class VideoMetadata:
    """Properties of one video track. It is stored as part of a `VideoAnalysis`."""

    orientation: Orientation
    origin_pts: int
    """The timestamp of the first displayed frame."""
    header_duration_s: float
    """The duration according to the header, which may be wrong."""
    preroll_s: float = 0.0
    """How long before a frame decoding must start, for that frame to be correct."""
    track_index: int = 0
    track_count: int = 1
    undecodable_start_s: float = 0.0
    """The duration of the packets before the first decodable frame."""
    is_complete: bool = False
    """Whether the audio shows that the file is complete, even if the video ends early."""
    frame_ticks: int = 1
    """The duration of a frame, in units of the stream's time base."""
    seek_points: tuple[SeekPoint, ...] = ()
    """Key frames to start reading from. It is empty if the file's timestamps are reliable."""


def has_decoding_order_timestamps(container: InputContainer, stream: av.VideoStream) -> bool:
    """Return whether the timestamps of `stream` follow decoding order, and that is not display order."""
    has_b_frames = stream.codec_context.name in ("h264", "hevc") and stream.codec_context.has_b_frames
    return bool(has_b_frames) and container.format.name in DECODING_ORDER_FORMATS


def probe_stream(uri: str, container: InputContainer, stream: av.VideoStream) -> VideoMetadata:
    """Decode `stream` up to its first frame. If its timestamps are unreliable, also demux the rest."""
    tick_s = float(stream.time_base or 1)
    frame_ticks = _compute_frame_ticks(uri, container, stream, tick_s)
    needs_retiming = _has_format_flag(container, UNRELIABLE_TIMESTAMPS_FLAGS)
    packets = _read_until_corrupt(container.demux(stream))
    if needs_retiming:
        positioned_packets: Iterator[tuple[av.Packet, SeekPoint | None]] = retime_packets(
            packets, tick_s, frame_ticks
        )
    else:
        positioned_packets = ((packet, None) for packet in packets)

    first_frame = None
    leading_pts = []
    seek_points: list[SeekPoint] = []
    end_pts = 0
    # The final None drains the decoder.
    for packet, seek_point in itertools.chain(positioned_packets, [(None, None)]):
        if packet and has_decoding_order_timestamps(container, stream):
            packet.pts = packet.dts
        if first_frame is None:
            if packet and packet.pts is not None and not packet.is_discard:
                leading_pts.append(packet.pts)
            first_frame = _try_decode_frame(stream, packet)
        if packet and seek_point:
            end_pts = max(end_pts, seek_point.pts + frame_ticks)
            if packet.is_keyframe and (
                not seek_points or (seek_point.pts - seek_points[-1].pts) * tick_s >= SEEK_POINT_INTERVAL_S
            ):
                seek_points.append(seek_point)
        elif first_frame:
            break
    if first_frame is None or first_frame.pts is None:
        raise InputError(f"{uri}: contains no decodable frame")
    stream.codec_context.flush_buffers()

    start_pts = min(leading_pts, default=first_frame.pts)
    if not needs_retiming:
        end_pts = _get_header_end_pts(container, stream, start_pts)
    duration_s = max(end_pts - first_frame.pts, 0) * tick_s
    if duration_s > MAX_DURATION_S:
        raise InputError(f"{uri}: its duration of {duration_s:.0f} s is over the limit of {MAX_HOURS} hours")
    return VideoMetadata(
        _read_orientation(first_frame, stream),
        first_frame.pts,
        duration_s,
        undecodable_start_s=(first_frame.pts - start_pts) * tick_s,
        is_complete=not needs_retiming and _has_audio_until(container, stream, end_pts),
        frame_ticks=frame_ticks,
        seek_points=tuple(seek_points),
    )


def _has_format_flag(container: InputContainer, flags: int) -> bool:
    return bool(cast(int, container.format.flags) & flags)


def _compute_frame_ticks(uri: str, container: InputContainer, stream: av.VideoStream, tick_s: float) -> int:
    rate_hz = stream.guessed_rate or stream.average_rate or DEFAULT_RATE_HZ
    if _has_format_flag(container, NO_TIMESTAMPS_FLAG):
        rate_hz = stream.codec_context.framerate or UNKNOWN_RATE_HZ
        if rate_hz > MAX_RATE_HZ:
            raise InputError(f"{uri}: a raw stream that declares no frame rate; remux it into an MP4 file")
    return max(1, round(1 / rate_hz / tick_s))


def _read_until_corrupt(packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
    """Yield the non-empty `packets`, and stop if the demuxer meets invalid data."""
    with suppress(av.InvalidDataError):
        yield from (packet for packet in packets if packet.size)


def _try_decode_frame(stream: av.VideoStream, packet: av.Packet | None) -> av.VideoFrame | None:
    try:
        return next(iter(stream.codec_context.decode(packet)), None)
    except CORRUPT_DATA_ERRORS:
        return None


def _get_header_end_pts(container: InputContainer, stream: av.VideoStream, start_pts: int) -> int:
    if stream.duration:
        return start_pts + stream.duration
    duration_ticks = round((container.duration or 0) / av.time_base / (stream.time_base or 1))
    # Matroska and FLV measure their duration from 0, even if the first frame is later.
    return duration_ticks if duration_ticks > start_pts else start_pts + duration_ticks


def _has_audio_until(container: InputContainer, stream: av.VideoStream, end_pts: int) -> bool:
    """Return whether the header's duration is that of the audio, which may be longer than the video."""
    has_duration_per_track = container.format.name.startswith(("mov", "avi"))
    if has_duration_per_track or not container.streams.audio:
        return False
    if container.format.name != "flv":  # FLV yields no packets after a seek past its last key frame
        with suppress(av.PermissionError):
            container.seek(end_pts, stream=stream)
    packets = _read_until_corrupt(container.demux(container.streams.audio[0]))
    times_s = (float(packet.pts * packet.time_base) for packet in packets if packet.pts and packet.time_base)
    return max(times_s, default=0) > end_pts * (stream.time_base or 1) - 2 * DURATION_TOLERANCE_S


def _read_orientation(decoded: av.VideoFrame, stream: av.VideoStream) -> Orientation:
    """Return the orientation given by the display matrix and the sample aspect ratio."""
    linear_part = np.eye(2)
    if display_matrix := decoded.side_data.get(Type.DISPLAYMATRIX):
        linear_part = np.frombuffer(bytes(display_matrix), np.int32).reshape(3, 3)[:2, :2].astype(float)
    (xx, xy), (yx, yy) = linear_part
    is_mirrored = bool(xx * yy < xy * yx)  # the determinant is negative
    quarter_turns = round(-np.arctan2(xy, -xx if is_mirrored else xx) / (np.pi / 2)) % 4
    width = round(decoded.width * (stream.sample_aspect_ratio or 1))
    height = decoded.height
    if quarter_turns % 2:
        width, height = height, width
    return Orientation(width, height, quarter_turns, is_mirrored)
