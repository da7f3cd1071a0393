"""A video reader that decodes only the packets that the requested samples depend on."""

import bisect
import itertools
import math
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import IO, NamedTuple

import av
import numpy as np
from av.codec.hwaccel import HWAccel

from kndar.core.errors import InputError
from kndar.core.limits import MAX_DURATION_S, MAX_HOURS
from kndar.storage import filesystem
from kndar.video.clock import SeekPoint, retime_packets
from kndar.video.concatenation import is_concatenated
from kndar.video.container import list_video_streams, open_container
from kndar.video.frame import Frame, Orientation
from kndar.video.probe import CORRUPT_DATA_ERRORS, VideoMetadata, has_decoding_order_timestamps, probe_stream
from kndar.video.sampling import Schedule

MAX_SIDE_PX = 8192
MAX_GROUP_PACKETS = 600
SCANNED_SUFFIXES = (".ts", ".mts", ".m2ts", ".mpg", ".dav", "264", "265", ".hevc")
"""Probing reads these files from start to end."""
# From this area up, decoding is the main cost, and crops are downscaled several times. So samples move
# to cheaper frames, and the deblocking filter is skipped.
LARGE_FRAME_AREA_PX = 1280 * 720
DEFAULT_REORDER_PREROLL_S = 1.0
MAX_REORDERED_FRAMES = 32
KEY_FRAME_JITTER_S = 0.1
"""A key frame may be this much earlier than the previous one without counting as a clock reset."""
HIDDEN_FRAME_OFFSET_S = 1e3
"""Subtracted from the times of frames that an edit list hides, so that they are decoded but not sampled."""
START_SEEK_TARGET_S = -10
"""Well before 0, because the first packet's decoding timestamp precedes its presentation timestamp."""
SEEK_POINT_MARGIN_S = 1
"""DAV's timestamps need this long to stabilise after a seek."""

type FrameRequests = dict[int | None, list[int]]
"""The indices of the schedules that request each frame, by its timestamp."""


@dataclass
class GroupOfPictures:
    """Packets in decoding order, from a key frame up to the next one."""

    packets: list[av.Packet]
    times_s: list[float]


class DecoderOptions(NamedTuple):
    """How packets are decoded, and which class wraps the decoded frames."""

    deblock: bool = False
    """Whether to apply the deblocking filter even to frames of `LARGE_FRAME_AREA_PX` and more."""
    accelerator: HWAccel | None = None
    create_frame: Callable[[av.VideoFrame, float, Orientation], Frame] = Frame


DEFAULT_DECODER_OPTIONS = DecoderOptions()


@contextmanager
def open_video(
    uri: str,
    metadata: VideoMetadata | None = None,
    track_index: int = 0,
    options: DecoderOptions = DEFAULT_DECODER_OPTIONS,
) -> Iterator[Video]:
    """Open the video at `uri`, and probe track `track_index` unless `metadata` is provided.

    To read a long time range, pass the `metadata` from an earlier call, which also enables read-ahead.
    """
    read_ahead = metadata is not None or uri.lower().endswith(SCANNED_SUFFIXES)
    with filesystem.open_seekable(uri, read_ahead=read_ahead) as file, ExitStack() as containers:
        if metadata:
            track_index = metadata.track_index
        else:
            _validate_file(uri, file)
        try:
            yield Video(uri, file, containers, track_index, metadata, options)
        except av.FFmpegError as error:
            cause = "it is not a video, or its index is missing, as after a power cut"
            raise InputError(f"{uri}: cannot be read ({error.strerror}): {cause}") from error


def _validate_file(uri: str, file: IO[bytes]) -> None:
    file.seek(0)
    if not file.read(1):
        raise InputError(f"{uri}: the file is empty")
    if is_concatenated(file):
        raise InputError(
            f"{uri}: contains several concatenated files; list them separately, each with its offset_s"
        )


class Video:
    """One video track of an open file. Create it with `open_video`."""

    def __init__(
        self,
        uri: str,
        file: IO[bytes],
        containers: ExitStack,
        track_index: int,
        metadata: VideoMetadata | None,
        options: DecoderOptions,
    ) -> None:
        self._uri = uri
        self._file = file
        self._containers = containers
        self._container = containers.enter_context(open_container(file, options.accelerator))
        self._create_frame = options.create_frame
        streams = list_video_streams(self._container)
        if track_index >= len(streams):
            raise InputError(
                f"{uri}: has {len(streams)} decodable video tracks, so there is no track {track_index + 1}"
            )
        self._stream = streams[track_index]
        self._tick_s = float(self._stream.time_base or 1)
        self._decoder = self._stream.codec_context
        width, height = self._decoder.width, self._decoder.height
        if max(width, height) > MAX_SIDE_PX:
            raise InputError(
                f"{uri}: its {width}x{height} frames are over the limit of {MAX_SIDE_PX} pixels a side"
            )
        self._decoder.thread_count = 1  # there is already one reader for each core
        self._has_large_frames = width * height >= LARGE_FRAME_AREA_PX
        if self._has_large_frames and not options.deblock:
            self._decoder.options = {"skip_loop_filter": "all"}
        self._reorders_timestamps = has_decoding_order_timestamps(self._container, self._stream)
        self._input_pts: list[int] = []
        """The timestamps of the packets sent to the decoder since the last seek."""
        self._recent_output_pts: list[int] = []
        self._display_index = 0
        self.damaged_packet_count = 0
        self.demuxed_until_s = 0.0
        """The end time of the latest packet demuxed so far."""
        if metadata is None:
            probed = probe_stream(uri, self._container, self._stream)
            self.metadata = replace(probed, track_index=track_index, track_count=len(streams))
            metadata = replace(self.metadata, preroll_s=self._measure_preroll_s())
            self.damaged_packet_count = 0
        self.metadata = metadata

    def _measure_preroll_s(self) -> float:
        """Return the preroll that is needed if a key frame alone gives no complete image or reliable time."""
        packets = itertools.islice(self._read_packets_from(0), 1, MAX_GROUP_PACKETS)
        second_key_packet = next((packet for packet in packets if packet.is_keyframe), None)
        if second_key_packet is None or second_key_packet.pts is None:
            return DEFAULT_REORDER_PREROLL_S if self._reorders_timestamps else 0.0
        # With intra refresh, as streaming cameras use, a key frame updates only a strip of the image.
        if self._reorders_timestamps or not self._decode_key_frame(second_key_packet):
            key_frame_interval_s = self._to_seconds(second_key_packet.pts)
            return 2 * key_frame_interval_s
        return 0.0

    def read_key_frame_before(self, t_s: float) -> Frame | None:
        """Return the frame at or before `t_s` that is cheapest to decode, or None if there is none."""
        if self.metadata.preroll_s:
            frames = list(self.sample_frames(t_s, t_s + 1, sample_hz=1))
            return frames[0] if frames else None
        packet = next(self._read_packets_from(t_s), None)
        return self._decode_key_frame(packet) if packet else None

    def sample_frames(self, start_s: float, end_s: float, sample_hz: float) -> Iterator[Frame]:
        """Yield one frame for each multiple of the sampling period from `start_s` up to `end_s`."""
        return (frame for frame, _ in self.read_frames([Schedule(start_s, end_s, sample_hz)]))

    def read_frames(self, schedules: Sequence[Schedule]) -> Generator[tuple[Frame, list[int]]]:
        """Decode each frame once, and yield it with the indices of the `schedules` that request it."""
        start_s = min(schedule.start_s - 0.5 / schedule.sample_hz for schedule in schedules)
        end_s = max(schedule.end_s for schedule in schedules)
        groups = self._read_groups(start_s - self.metadata.preroll_s, end_s)
        requests: FrameRequests = {}
        next_key_frame = None
        for group, next_group in itertools.pairwise(itertools.chain(groups, [None])):
            assert group
            next_group_s = min(next_group.times_s) if next_group else None
            selections = [
                schedule.select_packets(
                    np.array(group.times_s), next_group_s, self._has_large_frames
                ).tolist()
                for schedule in schedules
            ]
            may_continue = self._reorders_timestamps or not all(
                schedule.is_finished for schedule in schedules
            )
            next_needs_group = may_continue and next_group is not None and not self._is_closed(next_group)
            key_frame = next_key_frame
            next_key_frame = None
            for schedule_index, schedule in enumerate(schedules):
                can_skip = next_group and self._is_closed(group) and self._is_closed(next_group)
                if schedule.should_decode and selections[schedule_index] and next_group and can_skip:
                    key_frame = key_frame or self._decode_key_frame(group.packets[0])
                    next_key_frame = self._decode_key_frame(next_group.packets[0])
                    if key_frame and next_key_frame and not schedule.should_decode(key_frame, next_key_frame):
                        includes_key_frame = schedule.start_s <= group.times_s[0] + 0.5 / schedule.sample_hz
                        selections[schedule_index] = [0] if includes_key_frame else []
                for packet_index in selections[schedule_index]:
                    requests.setdefault(group.packets[packet_index].pts, []).append(schedule_index)
            if next_needs_group or (self._reorders_timestamps and requests):
                packet_count = len(group.packets)
            else:
                packet_count = max(itertools.chain(*selections), default=-1) + 1
            if packet_count == 1 and key_frame and not next_needs_group:
                yield key_frame, requests.pop(group.packets[0].pts)
            else:
                yield from self._decode_frames(group.packets[:packet_count], requests, not next_needs_group)

    def _is_closed(self, group: GroupOfPictures) -> bool:
        """Return whether `group` can be decoded without the previous group."""
        starts_with_key_frame = group.packets[0].is_keyframe and group.times_s[0] == min(group.times_s)
        return starts_with_key_frame and not self.metadata.preroll_s

    def _decode_key_frame(self, packet: av.Packet) -> Frame | None:
        frames = [frame for frame, _ in self._decode_frames([packet], {packet.pts: []}, drain=True)]
        return frames[0] if frames else None

    def _decode_frames(
        self, packets: list[av.Packet], requests: FrameRequests, drain: bool
    ) -> Iterator[tuple[Frame, list[int]]]:
        """Decode `packets`, and yield and remove the `requests` that they satisfy.

        If `drain`, the decoder's delayed frames are output too, and it is reset.
        """
        for packet in [*packets, None] if drain else packets:
            is_needed = not packet or packet.pts in requests or self._reorders_timestamps
            self._decoder.skip_frame = "DEFAULT" if is_needed else "NONREF"
            for decoded in self._decode_packet(packet):
                pts = self._infer_display_pts(decoded) if self._reorders_timestamps else decoded.pts
                if pts is not None and pts in requests:
                    frame = self._create_frame(decoded, self._to_seconds(pts), self.metadata.orientation)
                    yield frame, requests.pop(pts)
        if drain:
            self._decoder.flush_buffers()
            self._recent_output_pts.clear()

    def _infer_display_pts(self, decoded: av.VideoFrame) -> int | None:
        """Give the nth output frame the nth packet's timestamp, for streams timestamped in decoding order."""
        pts = decoded.pts or 0
        if decoded.key_frame or not self._recent_output_pts:
            # Resynchronise. This frame is displayed after those that were decoded later but output earlier.
            reordered_count = sum(output_pts > pts for output_pts in self._recent_output_pts)
            self._display_index = bisect.bisect_left(self._input_pts, pts) + reordered_count
        self._recent_output_pts = [*self._recent_output_pts[-MAX_REORDERED_FRAMES:], pts]
        index = self._display_index
        self._display_index += 1
        return self._input_pts[index] if index < len(self._input_pts) else None

    def _decode_packet(self, packet: av.Packet | None) -> list[av.VideoFrame]:
        if self._reorders_timestamps and packet and packet.pts is not None:
            self._input_pts.append(packet.pts)
        try:
            return self._decoder.decode(packet)
        except CORRUPT_DATA_ERRORS:
            self.damaged_packet_count += 1
            return []

    def _demux_packets(self, start: SeekPoint | None = None) -> Iterator[av.Packet]:
        """Yield timestamped packets from the container's position, which is `start` if that is provided."""
        packets: Iterator[av.Packet] = (
            packet for packet in self._container.demux(self._stream) if packet.size
        )
        if start:
            packets = _skip_to_key_frame(packets)
        if self.metadata.seek_points:
            retimed_packets = retime_packets(packets, self._tick_s, self.metadata.frame_ticks, start)
            packets = (packet for packet, _ in retimed_packets)
        try:
            for packet in packets:
                if self._reorders_timestamps:
                    packet.pts = packet.dts
                if packet.pts is not None:
                    yield packet
        except av.InvalidDataError:
            self.damaged_packet_count += 1  # the earlier packets remain valid

    def _to_seconds(self, pts: int) -> float:
        return (pts - self.metadata.origin_pts) * self._tick_s

    def _read_groups(self, start_s: float, end_s: float) -> Iterator[GroupOfPictures]:
        """Yield the groups from `start_s`. The last starts at or after `end_s`, and has only two packets."""
        group = GroupOfPictures([], [])
        key_frame_s = -math.inf
        for packet in self._read_packets_from(start_s):
            assert packet.pts is not None
            if group.packets and (packet.is_keyframe or len(group.packets) == MAX_GROUP_PACKETS):
                yield group
                group = GroupOfPictures([], [])
            t_s = self._to_seconds(packet.pts)
            if packet.is_keyframe:
                if t_s < key_frame_s - KEY_FRAME_JITTER_S:
                    raise InputError(
                        f"{self._uri}: its timestamps jump back from {key_frame_s:.1f} s to {t_s:.1f} s; "
                        "split the file there"
                    )
                key_frame_s = t_s
            if t_s > MAX_DURATION_S:
                raise InputError(f"{self._uri}: timestamp {t_s:.0f} s is over the limit of {MAX_HOURS} hours")
            self.demuxed_until_s = max(self.demuxed_until_s, t_s + (packet.duration or 0) * self._tick_s)
            group.packets.append(packet)
            group.times_s.append(t_s if t_s >= 0 else t_s - HIDDEN_FRAME_OFFSET_S)
            # In an open group, the second packet is displayed before the key frame.
            if len(group.packets) > 1 and min(group.times_s[0], group.times_s[1]) >= end_s:
                break
        if group.packets:
            yield group

    def _read_packets_from(self, t_s: float) -> Iterator[av.Packet]:
        """Return the packets from a key frame at or before `t_s`, retrying seeks that overshoot."""
        self._input_pts.clear()
        backoff_s = 0.0
        while True:
            packets = _skip_to_key_frame(self._seek_packets(t_s - backoff_s))
            first = next(packets, None)
            is_file_start = backoff_s > t_s + 1
            is_early_enough = first and first.pts is not None and self._to_seconds(first.pts) <= max(t_s, 0)
            if is_file_start or is_early_enough:
                return itertools.chain([first] if first else [], packets)
            backoff_s = 2 * backoff_s + 1 if backoff_s < t_s else math.inf

    def _seek_packets(self, t_s: float) -> Iterator[av.Packet]:
        """Return the packets from about `t_s`, or from the first byte if `t_s` is below -1."""
        if t_s >= -1 and not self.metadata.seek_points:
            target_s = t_s if t_s > 0 else START_SEEK_TARGET_S
            target_pts = self.metadata.origin_pts + int(target_s / self._tick_s)
            with suppress(av.PermissionError):  # AVI and FLV reject a time before their first packet
                self._container.seek(target_pts, stream=self._stream)
                return self._demux_packets()
        # The first seek point is the start of the file, which is reached by reopening it.
        earlier_points = [
            point
            for point in self.metadata.seek_points[1:]
            if self._to_seconds(point.pts) <= t_s - SEEK_POINT_MARGIN_S
        ]
        if earlier_points and earlier_points[-1].byte_offset >= 0:
            seek_point = earlier_points[-1]
            try:
                self._container.seek(seek_point.byte_offset, unsupported_byte_offset=True)
            except av.PermissionError:  # DAV cannot seek by byte, but a file can start at any of its frames
                self._reopen_container(seek_point.byte_offset)
            packets = self._demux_packets(seek_point)
            first = next(packets, None)
            if first and first.size == seek_point.packet_size:
                return itertools.chain([first], packets)
        self._reopen_container(byte_offset=0)
        return self._demux_packets()

    def _reopen_container(self, byte_offset: int) -> None:
        self._container = self._containers.enter_context(open_container(self._file, byte_offset=byte_offset))
        self._stream = list_video_streams(self._container)[self.metadata.track_index]


def _skip_to_key_frame(packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
    return itertools.dropwhile(lambda packet: not packet.is_keyframe, packets)
