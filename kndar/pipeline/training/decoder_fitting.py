"""Fit the decoder of one track to out-of-fold scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from kndar.core.errors import InputError
from kndar.datasets.classes import Classes
from kndar.decoding.decoder import Decoder, Timeline
from kndar.decoding.fitting import fit_decoder
from kndar.evaluation.metrics import compute_metrics
from kndar.pipeline.context import Context
from kndar.pipeline.training.inputs import TrainingInputs
from kndar.pipeline.training.scorer_fitting import SplitScorers
from kndar.pipeline.training.tracks import TrackTask
from kndar.scorers.base import Scorer
from kndar.scorers.ensemble import apply_scorers, build_timeline
from kndar.scorers.prior import read_prior
from kndar.scorers.training_data import TrainingData, TrainingExample

MAX_TUNING_HOURS = 12


@dataclass(frozen=True)
class FittedTrack:
    """The scorers and the decoder of one track, for one split."""

    scorers: SplitScorers
    decoder: Decoder
    tuning_overlap: float | None
    """The decoder's overlap on the scores that it was tuned on. None if the split has no folds."""


def fit_decoders(
    context: Context, inputs: TrainingInputs, track: TrackTask, scorers: Sequence[SplitScorers]
) -> list[FittedTrack]:
    """Return the scorers and the decoder of `track` for each split in `scorers`."""
    if not all(split_scorers.final for split_scorers in scorers):
        titles = ", ".join(track.columns)
        raise InputError(f"{inputs.dataset.uri}: too little moves in its labelled time to train {titles}")
    fit_split = partial(_fit_split_decoder, track.data, list(inputs.prior_decoders.values()))
    results = context.cluster.map(fit_split, scorers, "Fitting the decoder")
    return [
        FittedTrack(split_scorers, decoder, overlap)
        for split_scorers, (decoder, overlap) in zip(scorers, results, strict=True)
    ]


def _fit_split_decoder(
    data: TrainingData, prior_decoders: Sequence[Decoder], scorers: SplitScorers
) -> tuple[Decoder, float | None]:
    settings = data.settings.decoder
    split = scorers.split
    examples = [example for example in data.examples if example.group not in split.excluded]
    tuning_examples = _select_tuning_examples(examples)
    scorers_by_group = {
        group: fold_scorers
        for fold, fold_scorers in zip(split.folds, scorers.by_fold, strict=True)
        for group in fold
    }
    timelines = [
        _score_example(data, example, scorers_by_group[example.group])
        for example in tuning_examples
        if example.group in scorers_by_group
    ]
    recordings = [example.recording for example in examples]
    decoder = fit_decoder(recordings, timelines, data.class_ids, data.sample_hz, settings, prior_decoders)
    if not timelines:
        return decoder, None
    predictions = [
        event.segment for timeline in timelines for event in decoder.decode_events(timeline, settings)
    ]
    tuning_recordings = [example.recording for example in tuning_examples]
    metrics = compute_metrics(predictions, tuning_recordings, Classes.from_ids(data.class_ids))
    return decoder, metrics["overlap"]


def _select_tuning_examples(examples: Sequence[TrainingExample]) -> Sequence[TrainingExample]:
    """Return the examples with labels, subsampled to `MAX_TUNING_HOURS`.

    Tuned on trips with no event as well, the decoder would suppress the rare classes.
    """
    labelled = [example for example in examples if example.recording.labels] or examples
    hours = sum(example.covered_s for example in labelled) / 3600
    return labelled[:: 1 + int(hours / MAX_TUNING_HOURS)]


def _score_example(data: TrainingData, example: TrainingExample, scorers: Sequence[Scorer]) -> Timeline:
    load_prior = partial(read_prior, example.prior_uri) if data.has_prior else None
    output = apply_scorers(example.features_uri, scorers, load_prior=load_prior)
    return build_timeline(example.recording.video_id, output.probabilities, data.sample_hz)
