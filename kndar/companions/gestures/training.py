"""Fitting one gesture's HMM to its labelled repetitions with Baum-Welch, independently of other gestures."""

import itertools
import logging
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kndar.companions.gestures.examples import concatenate_observations
from kndar.companions.gestures.hmm import MIN_STD, STATE_COUNT, Gesture, StateParameters, find_shortfall_scale
from kndar.companions.gestures.mouth import fit_mouth_thresholds
from kndar.companions.gestures.observations import (
    OBSERVED_JOINT_NAMES,
    TICK_RATE_HZ,
    VALUES_PER_JOINT,
    X_POSITION,
)
from kndar.core.arrays import Bools, Floats, nanmean
from kndar.core.errors import InputError

MIN_REPETITION_TICKS = 3
MAX_REPETITION_DURATION_S = 30
# A joint is modelled if it is visible in this fraction of the examples' ticks.
MIN_VISIBLE_FRACTION = 0.6
# Shorter examples are upsampled to this length, so that they can pass through every state.
MIN_TRAINING_TICKS = 2 * STATE_COUNT

EM_ITERATION_COUNT = 4
EM_TOLERANCE = 0.5
SELF_TRANSITION_PROBABILITY = 0.6
NEXT_STATE_PROBABILITY = 0.4
MEAN_PRIOR_WEIGHT = 1e-3
POSTERIOR_EPSILON = 1e-9
# Variances are fixed, and inflated by this factor, while Baum-Welch estimates the means.
EM_VARIANCE_FACTOR = 3
POOLED_VARIANCE_WEIGHT = 0.3
MEAN_DECIMALS = 4
VARIANCE_DECIMALS = 5

MAX_NEGATIVE_STATE_COUNT = 28
TICKS_PER_NEGATIVE_STATE = 10
MAX_BACKGROUND_TICKS = 20_000
# The squared Mahalanobis distance from a negative state to the gesture's nearest state must exceed this.
MIN_NEGATIVE_SQUARED_DISTANCE = 5


def fit_gesture(
    class_id: int,
    name: str,
    examples: Sequence[Floats],
    drivers: Sequence[str],
    background: Sequence[Floats] = (),
) -> Gesture:
    """Fit a gesture's HMM to `examples`, and its negative states to the `background` observations."""
    examples = [example for example in examples if len(example) >= MIN_REPETITION_TICKS]
    if not examples:
        raise InputError(
            f"both shoulders must be visible for {MIN_REPETITION_TICKS / TICK_RATE_HZ} s "
            f"of a repetition of {name!r}"
        )
    gesture = Gesture(
        class_id=class_id,
        name=name,
        joint_names=(),
        means=[],
        variances=[],
        example_count=len(examples),
        drivers=tuple(sorted(set(drivers))),
    )
    if mouth_thresholds := fit_mouth_thresholds(examples):
        return replace(gesture, mouth_thresholds=mouth_thresholds)

    visible_fractions = (~np.isnan(np.concatenate(examples)[..., X_POSITION])).mean(axis=0)
    joint_mask = visible_fractions >= MIN_VISIBLE_FRACTION
    means, variances = _fit_states([example[:, joint_mask] for example in examples])
    gesture = replace(
        gesture,
        joint_names=tuple(itertools.compress(OBSERVED_JOINT_NAMES, joint_mask)),
        means=means.round(MEAN_DECIMALS).tolist(),
        variances=variances.round(VARIANCE_DECIMALS).tolist(),
    )
    if find_shortfall_scale(gesture) is None:
        raise InputError(
            f"the repetitions of {name!r} have too little motion in common; "
            "label each from just before it starts to just after it ends"
        )
    return replace(gesture, negative_states=_fit_negative_states(gesture, joint_mask, background))


def _fit_states(examples: Sequence[Floats]) -> tuple[Floats, Floats]:
    """Return the means and variances of a left-to-right HMM, with shape (state, joint, value)."""
    from hmmlearn.hmm import GaussianHMM  # an optional dependency, which spotting does not need

    # hmmlearn warns about small training sets, which are intended here.
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    examples = [
        np.repeat(example, math.ceil(MIN_TRAINING_TICKS / len(example)), axis=0) for example in examples
    ]
    lengths = [len(example) for example in examples]
    vectors = np.concatenate(examples).reshape(sum(lengths), -1)

    # Initialize from a uniform segmentation of each example, which also imputes the missing values.
    initial_states = np.concatenate([np.arange(length) * STATE_COUNT // length for length in lengths])
    initial_means = np.array([nanmean(vectors[initial_states == state]) for state in range(STATE_COUNT)])
    initial_means = np.where(np.isnan(initial_means), nanmean(vectors), initial_means)
    vectors = np.where(np.isnan(vectors), initial_means[initial_states], vectors)
    residual_variances = (vectors - initial_means[initial_states]).var(axis=0)

    hmm = GaussianHMM(
        STATE_COUNT, "diag", params="m", init_params="", n_iter=EM_ITERATION_COUNT, tol=EM_TOLERANCE
    )
    hmm.startprob_ = np.eye(STATE_COUNT)[0]
    self_transitions = SELF_TRANSITION_PROBABILITY * np.eye(STATE_COUNT)
    hmm.transmat_ = self_transitions + NEXT_STATE_PROBABILITY * np.eye(STATE_COUNT, k=1)
    hmm.transmat_[-1, -1] = 1
    hmm.means_ = initial_means
    hmm.means_prior = initial_means
    hmm.means_weight = MEAN_PRIOR_WEIGHT
    hmm.covars_ = np.tile(EM_VARIANCE_FACTOR * (residual_variances + MIN_STD**2), (STATE_COUNT, 1))
    hmm.fit(vectors, lengths)

    posteriors = hmm.predict_proba(vectors, lengths) + POSTERIOR_EPSILON
    state_variances = np.array(
        [
            np.average((vectors - mean) ** 2, axis=0, weights=posterior)
            for mean, posterior in zip(hmm.means_, posteriors.T, strict=True)
        ]
    )
    shape = (STATE_COUNT, -1, VALUES_PER_JOINT)
    return hmm.means_.reshape(shape), _regularize_variances(state_variances).reshape(shape)


def _regularize_variances(variances: Floats) -> Floats:
    """Shrink each state's variances towards the pooled ones, and add `MIN_STD` squared."""
    pooled_variances = variances.mean(axis=0)
    return (1 - POOLED_VARIANCE_WEIGHT) * variances + POOLED_VARIANCE_WEIGHT * pooled_variances + MIN_STD**2


def _fit_negative_states(
    gesture: Gesture, joint_mask: Bools, background: Sequence[Floats]
) -> tuple[StateParameters, ...]:
    """Cluster `background` into states. Omit those near the gesture's, which may come from missed labels."""
    from sklearn.cluster import KMeans

    observations = concatenate_observations(background)[:, joint_mask]
    complete_mask = ~np.isnan(observations).any(axis=(1, 2))
    observations = np.unique(observations[complete_mask].round(MEAN_DECIMALS), axis=0)
    stride = 1 + len(observations) // MAX_BACKGROUND_TICKS
    observations = observations[::stride]
    cluster_count = min(MAX_NEGATIVE_STATE_COUNT, len(observations) // TICKS_PER_NEGATIVE_STATE)
    if cluster_count == 0:
        return ()

    vectors = observations.reshape(len(observations), -1)
    cluster_indices = KMeans(cluster_count, n_init=3, random_state=0).fit_predict(vectors)
    clusters = [observations[cluster_indices == index] for index in range(cluster_count)]
    means = np.array([cluster.mean(axis=0) for cluster in clusters])
    variances = _regularize_variances(np.array([cluster.var(axis=0) for cluster in clusters]))
    squared_distances = ((means[:, None] - gesture.means) ** 2 / gesture.variances).sum(axis=(2, 3))
    distinct_mask = squared_distances.min(axis=1) > MIN_NEGATIVE_SQUARED_DISTANCE
    distinct_means = means[distinct_mask].round(MEAN_DECIMALS).tolist()
    distinct_variances = variances[distinct_mask].round(VARIANCE_DECIMALS).tolist()
    return tuple(zip(distinct_means, distinct_variances, strict=True))
