"""Monotonic timestamps for streams whose own are missing or restart: TS, Dahua's DAV, and raw streams."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import av

# A step between packets outside these limits is a clock reset, and not jitter or a pause.
MAX_BACKWARD_STEP_S = 0.2
MAX_FORWARD_STEP_S = 3600
UNKNOWN_BYTE_OFFSET = -1


class SeekPoint(NamedTuple):
    """A packet that reading can start from. It is stored as a JSON array, so the field order is fixed."""

    byte_offset: int
    packet_index: int
    packet_size: int
    pts_offset: int
    """The ticks that are added to the file's timestamps at this packet."""
    pts: int
    """The corrected presentation timestamp."""


def retime_packets(
    packets: Iterable[av.Packet], tick_s: float, frame_ticks: int, start: SeekPoint | None = None
) -> Iterator[tuple[av.Packet, SeekPoint]]:
    """Rewrite the timestamps of `packets` to continue across clock resets, and yield each with its position.

    Packets without a timestamp are spaced `frame_ticks` apart. `start` is the position of the first packet,
    if that is not the start of the file.
    """
    pts_offset = start.pts_offset if start else 0
    first_index = start.packet_index if start else 0
    previous_dts = None
    end_pts = 0
    for index, packet in enumerate(packets, first_index):
        pts = index * frame_ticks if packet.pts is None else packet.pts
        dts = pts if packet.dts is None else packet.dts
        if previous_dts is not None:
            step_s = (dts - previous_dts) * tick_s
            if not -MAX_BACKWARD_STEP_S < step_s < MAX_FORWARD_STEP_S:
                pts_offset = end_pts - pts
        previous_dts = dts
        end_pts = max(end_pts, pts + pts_offset + frame_ticks)
        packet.pts = pts + pts_offset
        packet.dts = dts + pts_offset
        byte_offset = UNKNOWN_BYTE_OFFSET if packet.pos is None else packet.pos
        yield packet, SeekPoint(byte_offset, index, packet.size, pts_offset, pts + pts_offset)
