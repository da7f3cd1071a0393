"""Fit a decoder to out-of-fold scores. With little data, its parameters stay near their defaults.

The objective is the summed overlap: the overlap metric times the label count.
"""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_expit, softmax

from kndar.config import DecoderSettings
from kndar.core.arrays import Floats, Ints
from kndar.core.types import Segment
from kndar.datasets.dataset import Recording
from kndar.datasets.time_steps import compute_observed_spans, compute_step_targets
from kndar.decoding.decoder import Decoder, Timeline
from kndar.decoding.fusion import Fusion, fit_weighted_fusions
from kndar.decoding.label_priors import build_initial_decoder
from kndar.evaluation.matching import Match, compute_overlap_score, find_overlap_matches
from kndar.evaluation.metrics import compute_covered_hours, filter_scorable

# The search grid, as offsets from the initial log `event_cost` and `background_bias`.
LOG_COST_OFFSETS = (-1.4, -0.5, 0.4, 1.3, 2.1)
BIAS_OFFSETS = (-0.8, -0.4, 0, 0.4, 0.8)
# The standard deviations of a Gaussian prior on those offsets.
LOG_COST_PRIOR_STD = 1.4
BIAS_PRIOR_STD = 0.3
# A difference in summed overlap of about one event's is treated as significant.
SIGNIFICANT_OVERLAP = 1.0
MAX_FUSION_STEPS = 20_000
MIN_SHIFT_MATCH_COUNT = 5
# The standard error of a median is about this many mean absolute deviations, over the root of the count.
MEDIAN_ERROR_FACTOR = 1.6


class _ScoredDecoder(NamedTuple):
    decoder: Decoder
    summed_overlap: float


@dataclass
class _TuningSet:
    """Labelled recordings and their timelines, in the same order."""

    recordings: Sequence[Recording]
    timelines: Sequence[Timeline]
    settings: DecoderSettings

    def __post_init__(self) -> None:
        self.labels = [label for recording in self.recordings for label in recording.labels]
        self.covered_spans = {recording.video_id: recording.covered_spans for recording in self.recordings}

    def fuse_scores(self, fusion: Fusion) -> list[Floats]:
        """Return the log probabilities of each timeline."""
        return [fusion.compute_log_probabilities(timeline.scores) for timeline in self.timelines]

    def decode_segments(self, decoder: Decoder, fused_scores: Sequence[Floats]) -> list[Ints]:
        """Return the step segments of each timeline."""
        return [
            decoder.decode_segments(log_probabilities, timeline.observed, self.settings)
            for log_probabilities, timeline in zip(fused_scores, self.timelines, strict=True)
        ]

    def convert_to_seconds(self, decoder: Decoder, step_segments: Sequence[Ints]) -> list[Segment]:
        """Return the segments of all timelines, as one list."""
        segments_by_timeline = map(decoder.convert_to_seconds, self.timelines, step_segments, strict=True)
        return list(itertools.chain.from_iterable(segments_by_timeline))


def fit_decoder(
    recordings: Sequence[Recording],
    timelines: Sequence[Timeline],
    class_ids: Sequence[int],
    sample_hz: float,
    settings: DecoderSettings,
    prior_decoders: Sequence[Decoder] = (),
) -> Decoder:
    """Fit lengths and pauses to all `recordings`, and the other parameters to those that have a timeline.

    `prior_decoders` are those of the zero-shot model, if the scorers were trained on its scores.
    """
    decoder = build_initial_decoder(recordings, class_ids, sample_hz)
    if prior_decoders:
        decoder = _inherit_from_prior(decoder, prior_decoders)
    recordings_by_id = {recording.video_id: recording for recording in recordings}
    timelines = [timeline for timeline in timelines if timeline.scores and timeline.observed.any()]
    tuning_set = _TuningSet(
        recordings=[recordings_by_id[timeline.video_id] for timeline in timelines],
        timelines=timelines,
        # The constraint of one event per class is applied only in prediction.
        settings=settings.model_copy(update={"once_per_recording": False}),
    )
    if not tuning_set.labels:
        return decoder
    decoder = replace(decoder, events_per_hour=_compute_label_rate(tuning_set, sample_hz))
    # Reviews leave most false positives and misses unlabelled, so tuning on them would over-detect.
    is_tuning_biased = bool(prior_decoders) and any(
        recording.single_track_coverage for recording in recordings
    )
    if settings.method == "learned" and not is_tuning_biased:
        candidates = [
            _tune_cost_and_bias(replace(decoder, fusion=fusion), tuning_set)
            for fusion in _propose_fusions(tuning_set, class_ids, sample_hz)
        ]
        summed_overlaps = np.array([candidate.summed_overlap for candidate in candidates])
        summed_overlaps[0] += SIGNIFICANT_OVERLAP / 2  # the margin by which the unweighted mean is preferred
        decoder = candidates[summed_overlaps.argmax()].decoder
    return _calibrate_confidence(decoder, tuning_set)


def _inherit_from_prior(decoder: Decoder, prior_decoders: Sequence[Decoder]) -> Decoder:
    """Return `decoder` with the prior's event cost, minimum lengths and boundary shifts, and with no bias."""
    prior_models = {model.class_id: model for prior in prior_decoders for model in prior.duration_models}
    models = tuple(
        replace(
            prior_models.get(model.class_id, model),
            median_length_s=model.median_length_s,
            log_length_std=model.log_length_std,
        )
        for model in decoder.duration_models
    )
    return replace(
        decoder, duration_models=models, event_cost=prior_decoders[0].event_cost, background_bias=0.0
    )


def _compute_label_rate(tuning_set: _TuningSet, sample_hz: float) -> float:
    """Return the labels per covered hour, over the recordings that have labels other than reviews."""
    recordings = []
    observed = {}
    for recording, timeline in zip(tuning_set.recordings, tuning_set.timelines, strict=True):
        if recording.labels and not recording.single_track_coverage:
            recordings.append(recording)
            observed[timeline.video_id] = compute_observed_spans(timeline.observed, sample_hz)
    covered_hours = compute_covered_hours(recordings, observed)
    label_count = sum(len(recording.labels) for recording in recordings)
    return label_count / covered_hours if covered_hours else 0.0


def _propose_fusions(tuning_set: _TuningSet, class_ids: Sequence[int], sample_hz: float) -> list[Fusion]:
    """Return the candidate fusions. The first is the unweighted mean."""
    scorer_names = sorted({name for timeline in tuning_set.timelines for name in timeline.scores})
    if len(scorer_names) == 1:
        return [Fusion()]
    stride = 1 + sum(len(timeline.observed) for timeline in tuning_set.timelines) // MAX_FUSION_STEPS
    score_batches = defaultdict(list)
    target_batches = []
    for recording, timeline in zip(tuning_set.recordings, tuning_set.timelines, strict=True):
        targets = compute_step_targets(recording, class_ids, np.arange(len(timeline.observed)) / sample_hz)
        rows = np.flatnonzero((targets >= 0) & timeline.observed)[::stride]
        target_batches.append(targets[rows])
        missing_scores = np.full((len(rows), len(class_ids) + 1), np.nan, np.float32)
        for name in scorer_names:
            batch = timeline.scores[name][rows] if name in timeline.scores else missing_scores
            score_batches[name].append(batch)
    all_targets = np.concatenate(target_batches)
    if not len(all_targets):
        return [Fusion()]
    scores = {name: np.concatenate(batches) for name, batches in score_batches.items()}
    return [Fusion(), *fit_weighted_fusions(scores, all_targets, len(tuning_set.labels))]


def _tune_cost_and_bias(decoder: Decoder, tuning_set: _TuningSet) -> _ScoredDecoder:
    """Set `event_cost` and `background_bias` to their posterior mean over a grid, and fit boundary shifts."""
    fused_scores = tuning_set.fuse_scores(decoder.fusion)
    labels = tuning_set.labels

    def evaluate_parameters(log_cost: float, bias: float) -> _ScoredDecoder:
        candidate = replace(decoder, event_cost=float(np.exp(log_cost)), background_bias=float(bias))
        step_segments = tuning_set.decode_segments(candidate, fused_scores)
        unrounded = tuning_set.convert_to_seconds(replace(candidate, whole_seconds=False), step_segments)
        matches = find_overlap_matches(filter_scorable(unrounded, tuning_set.covered_spans), labels)
        candidate = _fit_boundary_shifts(candidate, matches)
        shifted = tuning_set.convert_to_seconds(candidate, step_segments)
        overlap = compute_overlap_score(filter_scorable(shifted, tuning_set.covered_spans), labels)
        return _ScoredDecoder(candidate, len(labels) * overlap)

    offsets = np.array(list(itertools.product(LOG_COST_OFFSETS, BIAS_OFFSETS)))
    grid = offsets + np.array([np.log(decoder.event_cost), decoder.background_bias])
    summed_overlaps = np.array([evaluate_parameters(*point).summed_overlap for point in grid])
    log_priors = -((offsets / (LOG_COST_PRIOR_STD, BIAS_PRIOR_STD)) ** 2).sum(axis=1) / 2
    posterior = softmax(summed_overlaps / SIGNIFICANT_OVERLAP + log_priors)
    mean_log_cost, mean_bias = posterior @ grid
    return evaluate_parameters(mean_log_cost, mean_bias)


def _fit_boundary_shifts(decoder: Decoder, matches: Sequence[Match]) -> Decoder:
    """Set each class's shifts to the systematic boundary error of all `matches`, plus its residual."""
    errors_s = np.array([np.subtract(label.span, prediction.span) for label, prediction in matches])
    errors_s = errors_s.reshape(-1, 2)
    class_ids = np.array([label.class_id for label, _ in matches])
    overall_shifts_s = _estimate_systematic_error_s(errors_s)
    models = []
    for model in decoder.duration_models:
        residuals_s = errors_s[class_ids == model.class_id] - overall_shifts_s
        start_shift_s, end_shift_s = (overall_shifts_s + _estimate_systematic_error_s(residuals_s)).tolist()
        models.append(replace(model, start_shift_s=start_shift_s, end_shift_s=end_shift_s))
    return replace(decoder, duration_models=tuple(models))


def _estimate_systematic_error_s(errors_s: Floats) -> Floats:
    """Return the median start and end error, each shrunk towards 0 according to its sampling variance."""
    if len(errors_s) < MIN_SHIFT_MATCH_COUNT:
        return np.zeros(2)
    median_s = np.median(errors_s, axis=0)
    mean_deviation_s = np.abs(errors_s - median_s).mean(axis=0)
    variance = (MEDIAN_ERROR_FACTOR * mean_deviation_s) ** 2 / len(errors_s)
    return median_s * (1 - variance / (median_s**2 + 1e-9)).clip(min=0)


def _calibrate_confidence(decoder: Decoder, tuning_set: _TuningSet) -> Decoder:
    """Fit `confidence_weights` to whether each event has an overlap match, by logistic regression."""
    fused_scores = tuning_set.fuse_scores(decoder.fusion)
    step_segments = tuning_set.decode_segments(decoder, fused_scores)
    predictions = tuning_set.convert_to_seconds(decoder, step_segments)
    matched = {prediction for _, prediction in find_overlap_matches(predictions, tuning_set.labels)}
    scorable = set(filter_scorable(predictions, tuning_set.covered_spans))
    scorable_mask = np.array([prediction in scorable for prediction in predictions], bool)
    target_signs = np.where([prediction in matched for prediction in predictions], 1, -1)[scorable_mask]
    feature_batches = map(decoder.compute_confidence_features, fused_scores, step_segments, strict=True)
    features = np.concatenate(list(feature_batches))[scorable_mask]
    default_weights = np.array(decoder.confidence_weights, float)

    def compute_loss(weights: Floats) -> float:
        penalty = ((weights - default_weights) ** 2).sum() / 2
        return penalty - log_expit(target_signs * (features @ weights)).sum()

    return replace(decoder, confidence_weights=tuple(minimize(compute_loss, default_weights).x.tolist()))
