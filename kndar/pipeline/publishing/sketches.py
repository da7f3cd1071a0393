"""Add what the report draws from key points and video: sketches, thumbnails and camera positions."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from kndar.config import Settings
from kndar.outputs.report.camera_warnings import compute_framing
from kndar.outputs.report.explanations import build_sketch, encode_thumbnail
from kndar.outputs.run_results import RecordingResult
from kndar.pipeline.context import Context
from kndar.pipeline.extraction.streams import read_poses, read_video_metadata
from kndar.pipeline.results import RecordingEvents


def add_sketches(
    context: Context, events: Sequence[RecordingEvents], settings: Settings
) -> list[RecordingResult]:
    """Return the result of each of `events`, with a sketch for each event and a framing for each camera."""
    return context.cluster.map(partial(_sketch_recording, settings), events, "Sketching events")


def _sketch_recording(settings: Settings, detected: RecordingEvents) -> RecordingResult:
    extracted = detected.extracted
    result = detected.result
    if not extracted.summary.observed:
        return result
    poses = read_poses(extracted.video_id, extracted.artifacts, settings)
    videos = read_video_metadata(extracted.artifacts) if settings.report.faces else {}
    explanations = [
        replace(
            explanation,
            sketch=build_sketch(event.segment, poses),
            thumbnail_uri=encode_thumbnail(event.segment, videos),
        )
        for event, explanation in zip(result.events, result.explanations, strict=True)
    ]
    framings = {}
    for stream, series in poses.items():
        if camera_framing := compute_framing(series):
            framings[stream] = camera_framing
    return replace(result, explanations=explanations, framings=framings)
