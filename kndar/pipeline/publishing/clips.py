"""Render a span of a published recording as an H.264 clip of all its views, including road cameras."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress

from kndar.config import Settings
from kndar.core.errors import InputError
from kndar.core.types import POSE, Span
from kndar.datasets.dataset import Recording, Source
from kndar.outputs.rendering.overlay import PANEL_HEIGHT_PX, build_panels, render_panels
from kndar.outputs.run_results import RecordingResult
from kndar.pipeline.extraction.streams import read_poses, read_video_metadata
from kndar.pipeline.records import SourceArtifacts
from kndar.readers.base import KEYPOINTS
from kndar.video.probe import VideoMetadata
from kndar.video.reader import open_video

MARGIN_S = 2
# A dashcam's event copy may lie inside a longer file, so the last file to start may not cover the span.
PRECEDING_FILE_COUNT = 3


def pad_span(span: Span, duration_s: float) -> Span:
    """Return `span` with `MARGIN_S` on each side, as far as a recording of `duration_s` has it."""
    end_s = max(min(span.end_s + MARGIN_S, duration_s), span.end_s)
    return Span(max(span.start_s - MARGIN_S, 0), end_s)


def render_clip(
    result: RecordingResult,
    span: Span,
    settings: Settings,
    skeleton: bool = False,
    height_px: int = PANEL_HEIGHT_PX,
) -> bytes:
    """Return the MP4 file of `span`. A view with no video shows the skeleton, as all do if `skeleton`."""
    files = []
    for source in _select_files(result.recording, span):
        keypoints_uri, analysis_uri = result.table_uris.get(source.uri, ("", ""))
        tables = {KEYPOINTS: keypoints_uri} if keypoints_uri else {}
        files.append(SourceArtifacts(source, tables, analysis_uri=analysis_uri))
    videos = _probe_videos([file for file in files if file.source.is_video and file.source.version])
    video_streams = {source.stream for source in videos}
    skeleton_files = [file for file in files if skeleton or file.source.stream not in video_streams]
    poses = read_poses(result.recording.video_id, skeleton_files, settings)
    return render_panels(build_panels(poses, videos), span, None, height_px)


def _select_files(recording: Recording, span: Span) -> Iterator[Source]:
    """Yield for each camera the files that start within `span`, and the last few that start before it."""
    camera_files = (source for source in recording.sources if source.stream.kind == POSE)
    for _, sources in itertools.groupby(camera_files, lambda source: source.view):
        started = [source for source in sources if source.offset_s < span.end_s]
        inside_count = sum(source.offset_s > span.start_s for source in started)
        yield from started[-(PRECEDING_FILE_COUNT + inside_count) :]


def _probe_videos(files: Sequence[SourceArtifacts]) -> dict[Source, VideoMetadata]:
    """Return the metadata of each readable video: as it was extracted, or else from its header."""
    stored = read_video_metadata(files)
    metadata = {}
    for file in files:
        if file.source in stored:
            metadata[file.source] = stored[file.source]
        else:
            with suppress(InputError), open_video(file.source.uri) as video:
                metadata[file.source] = video.metadata
    return metadata
