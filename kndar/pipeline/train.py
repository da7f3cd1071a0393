"""Training, from a labelled dataset to a stored model. Read `prepare_training`, then `fit_models`."""

from collections.abc import Sequence

from kndar.catalog.model_registry import ModelRegistry
from kndar.datasets.dataset import Dataset
from kndar.pipeline.context import Context
from kndar.pipeline.diagnostics import Diagnostics, attach_to_errors
from kndar.pipeline.extraction.extract import extract_features
from kndar.pipeline.inference.scoring import score_priors
from kndar.pipeline.planning.plan import plan_training
from kndar.pipeline.records import ModelRole
from kndar.pipeline.training.assembly import assemble_model
from kndar.pipeline.training.columns import select_scorer_columns
from kndar.pipeline.training.decoder_fitting import FittedTrack, fit_decoders
from kndar.pipeline.training.examples import build_examples, build_split
from kndar.pipeline.training.inputs import TrainingInputs, compute_model_id, select_usable_recordings
from kndar.pipeline.training.scorer_fitting import fit_scorers
from kndar.pipeline.training.tracks import divide_into_tracks
from kndar.scorers.trained_model import TrainedModel
from kndar.storage.cache_keys import compute_cache_key

NO_DRIVERS: frozenset[str] = frozenset()


def prepare_training(context: Context, dataset: Dataset) -> TrainingInputs:
    """Extract the features of `dataset` and, if the model is to have a prior, score that."""
    plan = plan_training(dataset, context.settings)
    features = extract_features(context, plan)
    prior_uris = score_priors(context, plan, features)
    prior = plan.models.get(ModelRole.PRIOR)
    return TrainingInputs(
        dataset=dataset,
        settings=plan.request.settings,
        recordings=plan.get_recordings(features),
        prior_uris=prior_uris,
        prior_decoders=prior.card.decoders if prior else {},
    )


def train_model(context: Context, inputs: TrainingInputs) -> TrainedModel:
    """Return the model of `inputs`. Its id is their hash, so it is fitted only if the store lacks it."""
    registry = ModelRegistry(context.store)
    with attach_to_errors(Diagnostics(inputs.recordings)):
        model_id = compute_model_id(inputs, select_usable_recordings(inputs), NO_DRIVERS)
        if registry.has_model(model_id):
            return registry.load_model(model_id)
        [model] = fit_models(context, inputs, [NO_DRIVERS])
    registry.add_model(model)
    return model


def fit_models(
    context: Context, inputs: TrainingInputs, held_out: Sequence[frozenset[str]]
) -> list[TrainedModel]:
    """Return a model for each set of drivers in `held_out`, no part of which was fitted on them."""
    usable = select_usable_recordings(inputs)
    model_ids = [compute_model_id(inputs, usable, drivers) for drivers in held_out]
    columns = select_scorer_columns(usable, inputs.settings)
    examples = build_examples(context, inputs, usable, columns)
    splits = [build_split(inputs, examples, drivers) for drivers in held_out]

    tracks_by_model: list[dict[str, FittedTrack]] = [{} for _ in held_out]
    for track in divide_into_tracks(inputs, examples, columns):
        scorers = fit_scorers(context, track, splits, checkpoint_key=compute_cache_key(model_ids, track.name))
        fitted_tracks = fit_decoders(context, inputs, track, scorers)
        for tracks, fitted_track in zip(tracks_by_model, fitted_tracks, strict=True):
            tracks[track.name] = fitted_track

    return [
        assemble_model(inputs, usable, drivers, tracks)
        for drivers, tracks in zip(held_out, tracks_by_model, strict=True)
    ]
