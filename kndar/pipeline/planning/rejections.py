"""Find the streams and recordings that are out of distribution for a model."""

from typing import NamedTuple

from kndar.core.types import POSE, Stream
from kndar.datasets.dataset import Recording
from kndar.evaluation.drift import detect_distribution_shift, is_possibly_mirrored
from kndar.pipeline.records import ExtractedRecording, ModelRole
from kndar.scorers.model import ModelCard


class Rejection(NamedTuple):
    """A recording that has video, and no view that the model can score."""

    recording: Recording
    reason: str
    fallback_role: ModelRole
    has_unknown_stream: bool
    """Whether it has a camera that the model was not trained on, and so did not extract."""


def find_shifted_streams(card: ModelCard, extracted: ExtractedRecording) -> dict[Stream, str]:
    """Return a message for each stream of `extracted` that is out of distribution for the model."""
    training_ranges = dict(card.profiles)
    messages = {}
    for stream, profile in extracted.summary.profiles:
        if stream in training_ranges:
            shift = detect_distribution_shift(stream, profile, training_ranges)
            if shift:
                messages[stream] = f"{stream} is not scored: {shift}"
    return messages


def find_rejection(card: ModelCard, recording: Recording, extracted: ExtractedRecording) -> Rejection | None:
    """Return why the model scores no view of `recording`, if so. `extracted` has its known streams."""
    video_streams = {source.stream for source in recording.sources if source.is_video}
    unknown_streams = sorted(video_streams - set(card.streams))
    shifted_streams = find_shifted_streams(card, extracted)
    visible_views = {stream.view for stream in extracted.summary.visible_streams}
    scored_views = visible_views - {stream.view for stream in shifted_streams}
    if not video_streams or scored_views or not (shifted_streams or unknown_streams):
        return None
    causes = list(shifted_streams.values())
    causes += [f"model {card.id} was not trained on {stream}" for stream in unknown_streams]
    training_ranges = dict(card.profiles)
    is_mirrored = any(
        is_possibly_mirrored(profile, training_ranges[stream])
        for stream, profile in extracted.summary.profiles
        if stream in shifted_streams and stream.kind == POSE
    )
    return Rejection(
        recording=recording,
        reason=f"recording {recording.video_id}: {'; '.join(causes)}",
        fallback_role=ModelRole.MIRRORED_FALLBACK if is_mirrored else ModelRole.FALLBACK,
        has_unknown_stream=bool(unknown_streams),
    )
