"""Assemble fitted tracks into a model, with the card that records what it was trained on."""

import statistics
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from kndar.config import Role
from kndar.core.types import POSE
from kndar.evaluation.drift import compute_profile_ranges
from kndar.pipeline.records import ExtractedRecording
from kndar.pipeline.training.decoder_fitting import FittedTrack
from kndar.pipeline.training.inputs import TrainingInputs, compute_model_id
from kndar.scorers.lineage import compute_lineage
from kndar.scorers.model import ModelCard
from kndar.scorers.trained_model import TrainedModel


def assemble_model(
    inputs: TrainingInputs,
    usable: Sequence[ExtractedRecording],
    held_out_drivers: frozenset[str],
    tracks: Mapping[str, FittedTrack],
) -> TrainedModel:
    """Return the model of `tracks`, which were fitted to `usable` without `held_out_drivers`."""
    trained_on = [extracted for extracted in usable if extracted.recording.driver not in held_out_drivers]
    sources = [file.source for extracted in usable for file in extracted.artifacts]
    overlaps = [track.tuning_overlap for track in tracks.values() if track.tuning_overlap is not None]
    profiles = (
        (extracted.recording.driver, stream, profile)
        for extracted in trained_on
        for stream, profile in extracted.summary.profiles
    )
    card = ModelCard(
        id=compute_model_id(inputs, usable, held_out_drivers),
        created_at=datetime.now(UTC).isoformat(timespec="seconds"),
        classes=inputs.dataset.classes,
        settings=inputs.settings.select_by_role(Role.FIXED, Role.MODEL),
        lineage=compute_lineage(inputs.dataset, inputs.settings),
        decoders={name: track.decoder for name, track in tracks.items()},
        pose_sources=tuple(sorted({source.kind for source in sources if source.stream.kind == POSE})),
        streams=tuple(sorted({source.stream for source in sources})),
        drivers=tuple(sorted({extracted.recording.driver for extracted in trained_on})),
        data={str(extracted.video_id): extracted.features_key for extracted in trained_on},
        tuning_overlap=statistics.mean(overlaps) if overlaps else None,
        training={
            title: history for track in tracks.values() for title, history in track.scorers.histories.items()
        },
        profiles=compute_profile_ranges(profiles),
    )
    return TrainedModel(card, tuple(scorer for track in tracks.values() for scorer in track.scorers.final))
