"""The scoring stage: store the class probabilities of each recording, by the model assigned to it."""

from collections.abc import Mapping, Sequence
from functools import partial

from kndar.core.types import VideoId
from kndar.pipeline.context import Context
from kndar.pipeline.inference.calibration import calibrate_recordings
from kndar.pipeline.inference.probability_tables import convert_to_prior, write_probabilities
from kndar.pipeline.planning.baselines import BaselineSample, select_baseline_samples
from kndar.pipeline.planning.plan import Assignment, ExtractionPlan
from kndar.pipeline.records import ExtractedFeatures, ModelRole
from kndar.pipeline.results import RunScores, ScoredRecording
from kndar.scorers.model import Calibration, Predictor
from kndar.storage.cache_keys import compute_cache_key

PROBABILITIES_DIRECTORY = "probabilities"


def score_recordings(context: Context, plan: ExtractionPlan, features: ExtractedFeatures) -> RunScores:
    """Score each recording of `plan` with the primary model, or with a fallback if that rejects it."""
    prior_uris = score_priors(context, plan, features)
    return score_assignments(context, plan.assign_models(features), features, prior_uris)


def score_priors(context: Context, plan: ExtractionPlan, features: ExtractedFeatures) -> dict[VideoId, str]:
    """Return the URI of the prior's log odds for each recording that it observed, if `plan` has a prior."""
    if ModelRole.PRIOR not in plan.models:
        return {}
    scores = score_assignments(context, plan.assign_prior(features), features, prior_uris={})
    stored_keys = context.store.list_table_keys(PROBABILITIES_DIRECTORY)
    prior_uris = {}
    pending = []
    for scored in scores.recordings:
        if scored.probabilities_uri:
            key = f"{scored.extracted.features_key}/prior-{scored.predictor_key}"
            uri = prior_uris[scored.extracted.video_id] = context.store.get_table_uri(
                PROBABILITIES_DIRECTORY, key
            )
            if key not in stored_keys:
                pending.append((scored, uri))
    context.cluster.map(partial(convert_to_prior, scores.predictors), pending, "Storing the starter's scores")
    return prior_uris


def score_assignments(
    context: Context,
    assignments: Sequence[Assignment],
    features: ExtractedFeatures,
    prior_uris: Mapping[VideoId, str],
) -> RunScores:
    """Score the recordings of `assignments`, unless the store already has their probabilities."""
    baseline_samples = select_baseline_samples(context.store, assignments, features)
    stored_keys = context.store.list_table_keys(PROBABILITIES_DIRECTORY)
    predictors: dict[str, Predictor] = {}
    recordings = []
    pending = []
    for assignment in assignments:
        samples = baseline_samples.get(assignment.role, [])
        predictor_keys = _add_predictors(context, assignment, samples, predictors)
        for extracted, predictor_key in zip(assignment.recordings, predictor_keys, strict=True):
            prior_uri = prior_uris.get(extracted.video_id) if assignment.plan.card.has_prior else None
            key = f"{extracted.features_key}/{predictor_key}"
            if prior_uri:
                key += f"-{compute_cache_key(prior_uri)}"
            is_observed = bool(extracted.summary.observed)
            scored = ScoredRecording(
                extracted=extracted,
                predictor_key=predictor_key,
                probabilities_uri=context.store.get_table_uri(PROBABILITIES_DIRECTORY, key)
                if is_observed
                else None,
                prior_uri=prior_uri,
                fallback_reason=assignment.fallback_reasons.get(extracted.video_id),
            )
            recordings.append(scored)
            if is_observed and key not in stored_keys:
                pending.append(scored)
    context.cluster.map(partial(write_probabilities, predictors), pending, "Scoring")
    return RunScores(predictors, recordings)


def _add_predictors(
    context: Context,
    assignment: Assignment,
    samples: Sequence[BaselineSample],
    predictors: dict[str, Predictor],
) -> list[str]:
    """Add the predictors of `assignment` to `predictors`, and return the key of each recording's."""
    plan = assignment.plan
    if not plan.needs_baselines:
        predictor = plan.model.build_predictor(plan, Calibration())
        predictors[predictor.key] = predictor
        return [predictor.key] * len(assignment.recordings)
    keys = []
    for calibration in calibrate_recordings(context, assignment, samples):
        predictor = plan.model.build_predictor(plan, calibration)
        predictors.setdefault(predictor.key, predictor)
        keys.append(predictor.key)
    return keys
