"""Render a recording as one video: its views side by side, with skeletons and captions."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from kndar.core.arrays import Pixels
from kndar.core.grid import resample
from kndar.core.spans import intersect_spans, subtract_spans
from kndar.core.types import Segment, Span, Stream
from kndar.datasets.classes import Classes
from kndar.datasets.dataset import Recording, Source
from kndar.datasets.tables.series import Series
from kndar.outputs.rendering.drawing import CAPTION_HEIGHT_PX, draw_skeleton, render_caption, resize_frame
from kndar.video.frame import Frame
from kndar.video.probe import VideoMetadata
from kndar.video.reader import open_video
from kndar.video.writer import encode_mp4

FPS = 12
PANEL_HEIGHT_PX = 360
PANEL_BACKGROUND = 45
EMPTY_PANEL_ASPECT = (16, 9)
MAX_FRAME_AGE_S = 2.5


class Panel(NamedTuple):
    """One view: its videos, its skeleton, or both."""

    name: str
    videos: Mapping[Source, VideoMetadata]
    pose: Series | None

    def compute_width_px(self, height_px: int) -> int:
        """Return the width that keeps the aspect ratio. It is even, as H.264 requires."""
        if self.pose:
            width, height = self.pose.size_px
        elif self.videos:
            orientation = next(iter(self.videos.values())).orientation
            width, height = orientation.width, orientation.height
        else:
            width, height = EMPTY_PANEL_ASPECT
        return 2 * max(round(height_px * width / height / 2), 1)


def build_panels(poses: Mapping[Stream, Series], videos: Mapping[Source, VideoMetadata]) -> list[Panel]:
    """Return a panel for each stream in `poses` or `videos`, or one placeholder if both are empty."""
    panels = []
    for stream in dict.fromkeys([*poses, *(source.stream for source in videos)]):
        stream_videos = {source: metadata for source, metadata in videos.items() if source.stream == stream}
        panels.append(Panel(stream.view, stream_videos, poses.get(stream)))
    return panels or [Panel("no picture of this recording is left", {}, None)]


def render_panels(
    panels: Sequence[Panel],
    span: Span,
    format_captions: Callable[[float], Sequence[str]] | None = None,
    height_px: int = PANEL_HEIGHT_PX,
) -> bytes:
    """Encode `span` of `panels`, side by side, as MP4.

    `format_captions` maps a time to the lines below the panels. With it, their names are drawn above.
    """
    frame_count = max(1, math.ceil((span.end_s - span.start_s) * FPS))
    widths_px = [panel.compute_width_px(height_px) for panel in panels]
    total_width_px = sum(widths_px)
    header = np.hstack([render_caption(panel.name, panel.compute_width_px(height_px)) for panel in panels])

    def compose_frames() -> Iterator[Pixels]:
        panel_images = [_render_panel(panel, span, frame_count, height_px) for panel in panels]
        for index, images in enumerate(zip(*panel_images, strict=True)):
            frame = np.hstack(images)
            if format_captions:
                lines = format_captions(span.start_s + index / FPS)
                frame = np.vstack([header, frame, *(render_caption(line, total_width_px) for line in lines)])
            yield frame

    caption_count = 1 + len(format_captions(span.start_s)) if format_captions else 0
    return encode_mp4(compose_frames(), (total_width_px, height_px + caption_count * CAPTION_HEIGHT_PX), FPS)


def render_overlay(
    recording: Recording,
    panels: Sequence[Panel],
    events: Sequence[Segment] | None,
    observed: Sequence[Span],
    classes: Classes,
    span: Span,
) -> bytes:
    """Encode `panels` with the predicted and labelled classes below. Without a model, `events` is None."""

    def format_classes(
        segments: Sequence[Segment], valid_spans: Sequence[Span], t_s: float, default: str
    ) -> str:
        active = [segment for segment in segments if segment.start_s <= t_s < segment.end_s]
        if active:
            return ", ".join(classes.get_name(segment.class_id) for segment in active)
        return "none" if any(start_s <= t_s < end_s for start_s, end_s in valid_spans) else default

    def format_captions(t_s: float) -> tuple[str, str]:
        predicted = "no model" if events is None else format_classes(events, observed, t_s, "not observed")
        labelled = format_classes(recording.labels, recording.covered_spans, t_s, "not labelled")
        return f"{t_s:.1f} s   predicted: {predicted}", f"label: {labelled}"

    return render_panels(panels, span, format_captions)


def _render_panel(panel: Panel, span: Span, frame_count: int, height_px: int) -> Iterator[Pixels]:
    """Yield `frame_count` images, each with the latest video frame and the resampled skeleton."""
    width_px = panel.compute_width_px(height_px)
    joints_xy = None
    if pose := panel.pose:
        scale = width_px / pose.size_px[0]
        joints_xy = resample(pose.times_s - span.start_s, pose.values[..., :2], frame_count, FPS) * scale
    frames = _read_frames(panel.videos, span)
    current = None
    upcoming = next(frames, None)
    for index in range(frame_count):
        t_s = span.start_s + index / FPS
        while upcoming and upcoming.t_s < t_s + 0.5 / FPS:
            current = upcoming
            upcoming = next(frames, None)
        image = np.full((height_px, width_px, 3), PANEL_BACKGROUND, np.uint8)
        if current and t_s - current.t_s < MAX_FRAME_AGE_S:
            pixels = resize_frame(current.frame, width_px)[:height_px]
            image[: len(pixels)] = pixels
        if joints_xy is not None:
            draw_skeleton(image, joints_xy[index])
        yield image


class _TimedFrame(NamedTuple):
    t_s: float
    """Seconds from the start of the recording, not of the file."""
    frame: Frame


def _read_frames(videos: Mapping[Source, VideoMetadata], span: Span) -> Iterator[_TimedFrame]:
    """Yield the frames of one stream's `videos` in `span`. Where files overlap, the later one is read."""
    file_spans = [
        Span(source.offset_s, source.offset_s + (metadata.header_duration_s or math.inf))
        for source, metadata in videos.items()
    ]
    sources_by_span: dict[Span, Source] = {}
    for index, source in enumerate(videos):
        for uncovered in subtract_spans(file_spans[index], file_spans[index + 1 :]):
            sources_by_span |= dict.fromkeys(intersect_spans(uncovered, [span]), source)
    for start_s, end_s in sorted(sources_by_span):
        source = sources_by_span[Span(start_s, end_s)]
        with open_video(source.uri, videos[source]) as video:
            for frame in video.sample_frames(start_s - source.offset_s, end_s - source.offset_s, FPS):
                yield _TimedFrame(frame.t_s + source.offset_s, frame)
