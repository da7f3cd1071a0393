"""The gesture model: a left-to-right HMM whose states hold one Gaussian for each joint.

A state's shortfall is the amount by which its log odds are below those of the best competing state.
Costs and rewards are in the same unit as log odds.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numba
import numpy as np
from pydantic import Field

from kndar.companions.gestures.mouth import MouthOpenThresholds
from kndar.companions.gestures.observations import (
    OBSERVED_JOINT_NAMES,
    OBSERVED_JOINTS,
    VALUES_PER_JOINT,
    X_VELOCITY,
    Y_VELOCITY,
)
from kndar.core.arrays import Floats

STATE_COUNT = 16

# A few examples underestimate the variance between people, so the square of this is added. In body sizes.
MIN_STD = 0.12
# Velocities depend on the performer's speed, so spotting adds the square of this to their variances.
SPOTTING_EXTRA_STD = np.array([0, 0, 0.21, 0.21])
# Emissions have the tails of a Student's t distribution, so that one outlier joint cannot dominate.
DEGREES_OF_FREEDOM = 7.5
# The weight of a Gaussian's log normalizer. At 1, the gesture with the least variance would always win.
LOG_NORMALIZER_WEIGHT = 0.19

# The background model's log likelihood for one joint is the bias plus the weight times its squared speed.
BACKGROUND_BIAS = -1.3
BACKGROUND_SPEED_WEIGHT = -5.0
# Added to the log odds of the negative states, which come from the gesture's training recordings.
NEGATIVE_STATE_BONUS = 0.8

# Other gestures are the best negatives. The SINGLE_GESTURE terms compensate for a lack of them: they apply
# in full to a library of one gesture, and decay with the gesture count by this exponent.
GESTURE_COUNT_EXPONENT = -1.5
SINGLE_GESTURE_JOINT_PENALTY = 0.66
SINGLE_GESTURE_NEGATIVE_STATE_BONUS = 1.6
# The fractional increase of the entry cost, which falls to 0 at SUFFICIENT_NEGATIVE_STATE_COUNT.
SINGLE_GESTURE_ENTRY_COST_INCREASE = 0.35
SUFFICIENT_NEGATIVE_STATE_COUNT = 12

# The cost of a tick is its shortfall minus the tolerance, clipped to the range from 0 to the maximum.
SHORTFALL_TOLERANCE = 0.65
MAX_TICK_COST = 40.0
# The reward is for each state entered, not for each tick, so that it does not depend on speed.
STATE_REWARD = 6.5
MAX_REWARD = STATE_COUNT * STATE_REWARD
ENTRY_COST = 0.475 * STATE_COUNT * STATE_REWARD
# A slow repetition has many self-transitions, so each pays only this fraction of its tick's cost.
SELF_TRANSITION_COST_FRACTION = 0.4
SELF_TRANSITION_COST = 0.025
SKIP_COST = 3.0

# A static pose must cost this multiple of the maximum net reward of a repetition.
STATIC_POSE_COST_FACTOR = 1.1
SHORTFALL_SCALES = (1, 1.5, 2, 3, 4, 6, 8, 11, 15)
ZERO_VELOCITY_FACTORS = np.array([1, 1, 0, 0])
DIVISION_EPSILON = 1e-12

StateValues = list[list[float]]
"""The means or the variances of one state: for each joint, those of x, y and their velocities."""
StateParameters = tuple[StateValues, StateValues]
"""The means and the variances of one state."""


@dataclass(frozen=True)
class Gesture:
    """A fitted gesture. Each field's alias, or else its name, is storage format."""

    class_id: int
    name: str
    joint_names: Annotated[tuple[str, ...], Field(alias="joints")]
    """The joints that were visible in the examples."""
    means: list[StateValues]
    variances: list[StateValues]
    example_count: Annotated[int, Field(alias="examples")]
    drivers: tuple[str, ...]
    mouth_thresholds: Annotated[MouthOpenThresholds | None, Field(alias="opening")] = None
    """Set only for a mouth-only gesture, which has no joints or states."""
    negative_states: Annotated[tuple[StateParameters, ...], Field(alias="rivals")] = ()
    """Unordered states that model the other movements in the training recordings."""

    def get_state_arrays(self) -> tuple[Floats, Floats]:
        """Return means and variances with shape (state, observed joint, value); NaN for an unused joint."""
        return self._expand_to_all_joints(list(zip(self.means, self.variances, strict=True)), STATE_COUNT)

    def get_negative_state_arrays(self) -> tuple[Floats, Floats]:
        """Return the arrays of `get_state_arrays` for `negative_states`."""
        return self._expand_to_all_joints(self.negative_states, len(self.negative_states))

    def _expand_to_all_joints(
        self, states: Sequence[StateParameters], state_count: int
    ) -> tuple[Floats, Floats]:
        means = np.full((state_count, len(OBSERVED_JOINTS), VALUES_PER_JOINT), np.nan)
        variances = means.copy()
        joint_indices = [OBSERVED_JOINT_NAMES.index(name) for name in self.joint_names]
        for state, (state_means, state_variances) in enumerate(states):
            means[state, joint_indices] = state_means
            variances[state, joint_indices] = state_variances
        return means, variances


class GaussianStates:
    """Scores observations against the Gaussians of each state. `joint_penalty` is subtracted per joint."""

    def __init__(self, means: Floats, variances: Floats, joint_penalty: float = 0.0) -> None:
        variances = variances + SPOTTING_EXTRA_STD**2
        min_variances = MIN_STD**2 + SPOTTING_EXTRA_STD**2
        log_normalizers = np.log(variances / min_variances).sum(axis=-1) / 2
        self._means = np.ascontiguousarray(means)
        self._precisions = 1 / variances
        self._joint_costs = LOG_NORMALIZER_WEIGHT * log_normalizers + joint_penalty

    def compute_log_odds(self, observations: Floats) -> Floats:
        """Return the log odds against the background model, summed over visible joints, as (tick, state)."""
        return _compute_log_odds(observations, self._means, self._precisions, self._joint_costs)


class StackedHmms:
    """The HMMs of several gestures, as arrays whose first axis is the gesture."""

    def __init__(self, gestures: Sequence[Gesture]) -> None:
        state_arrays = [gesture.get_state_arrays() for gesture in gestures]
        means = np.array([gesture_means for gesture_means, _ in state_arrays])
        variances = np.array([gesture_variances for _, gesture_variances in state_arrays])
        hmm_count = len([gesture for gesture in gestures if not gesture.mouth_thresholds])
        single_gesture_weight = max(1, hmm_count) ** GESTURE_COUNT_EXPONENT
        joint_penalty = SINGLE_GESTURE_JOINT_PENALTY * single_gesture_weight

        self._gesture_count = len(gestures)
        self._states = GaussianStates(np.concatenate(means), np.concatenate(variances), joint_penalty)
        self._negative_states = [
            GaussianStates(*gesture.get_negative_state_arrays(), joint_penalty) for gesture in gestures
        ]
        self._negative_state_bonus = (
            NEGATIVE_STATE_BONUS + SINGLE_GESTURE_NEGATIVE_STATE_BONUS * single_gesture_weight
        )

        missing_negative_fractions = np.array(
            [
                max(0, 1 - len(gesture.negative_states) / SUFFICIENT_NEGATIVE_STATE_COUNT)
                for gesture in gestures
            ]
        )
        self.entry_costs = ENTRY_COST * (
            1 + SINGLE_GESTURE_ENTRY_COST_INCREASE * single_gesture_weight * missing_negative_fractions
        )
        self.shortfall_scales = np.array(
            [find_shortfall_scale(gesture) or SHORTFALL_SCALES[-1] for gesture in gestures]
        )
        joint_variances = np.nan_to_num(means.var(axis=1).sum(axis=-1))
        total_variances = np.maximum(joint_variances.sum(axis=1, keepdims=True), DIVISION_EPSILON)
        self.joint_motion_fractions = joint_variances / total_variances
        """Each joint's fraction of the variance of the state means, with shape (gesture, joint)."""

    def compute_log_odds(self, observations: Floats) -> Floats:
        """Return the log odds against the background model, with shape (tick, gesture, state)."""
        log_odds = self._states.compute_log_odds(observations)
        return log_odds.reshape(len(observations), self._gesture_count, STATE_COUNT)

    def compute_negative_log_odds(self, observations: Floats) -> Floats:
        """Return the log odds of the best negative state, or the background's 0, as (tick, gesture)."""
        best_log_odds = [
            states.compute_log_odds(observations).max(axis=1, initial=-np.inf)
            for states in self._negative_states
        ]
        return np.maximum(np.column_stack(best_log_odds) + self._negative_state_bonus, 0)


def find_shortfall_scale(gesture: Gesture) -> float | None:
    """Return the first of `SHORTFALL_SCALES` at which no static pose of `gesture` scores as a repetition.

    It exceeds 1 for a small movement, whose states are similar, and is None if they are nearly identical.
    """
    means, variances = gesture.get_state_arrays()
    static_poses = means * ZERO_VELOCITY_FACTORS
    log_odds = GaussianStates(means, variances).compute_log_odds(static_poses)
    shortfalls = log_odds.max(axis=1, keepdims=True) - log_odds
    for scale in SHORTFALL_SCALES:
        costs = (scale * shortfalls - SHORTFALL_TOLERANCE).clip(0, MAX_TICK_COST)
        if _compute_min_path_costs(costs).min() >= STATIC_POSE_COST_FACTOR * (MAX_REWARD - ENTRY_COST):
            return scale
    return None


def _compute_min_path_costs(costs: Floats) -> Floats:
    """Return, for `costs` with shape (pose, state), the cost of each pose's cheapest path through the states.

    A path may skip any state but the first and the last, though not two in a row.
    """
    first_state_costs, *later_state_costs = costs.T
    path_costs = first_state_costs
    skipping_path_costs = np.full_like(path_costs, np.inf)
    for state_costs in later_state_costs:
        entering_path_costs = np.minimum(path_costs, skipping_path_costs) + state_costs
        skipping_path_costs = path_costs + STATE_REWARD + SKIP_COST
        path_costs = entering_path_costs
    return path_costs


@numba.njit(cache=True)
def _compute_log_odds(observations: Floats, means: Floats, precisions: Floats, joint_costs: Floats) -> Floats:
    log_odds = np.empty((len(observations), len(means)))
    for tick, state in np.ndindex(log_odds.shape):
        additive_terms = 0.0
        # Multiplying the joints' Student's t kernels needs only one logarithm for each state.
        kernel_product = 1.0
        for joint in range(observations.shape[1]):
            squared_distance = 0.0
            for component in range(VALUES_PER_JOINT):
                residual = observations[tick, joint, component] - means[state, joint, component]
                squared_distance += residual * residual * precisions[state, joint, component]
            if not np.isnan(squared_distance):
                squared_speed = (
                    observations[tick, joint, X_VELOCITY] ** 2 + observations[tick, joint, Y_VELOCITY] ** 2
                )
                additive_terms -= (
                    joint_costs[state, joint] + BACKGROUND_BIAS + BACKGROUND_SPEED_WEIGHT * squared_speed
                )
                kernel_product *= 1 + squared_distance / DEGREES_OF_FREEDOM
        kernel_exponent = (DEGREES_OF_FREEDOM + VALUES_PER_JOINT) / 2
        log_odds[tick, state] = additive_terms - kernel_exponent * np.log(kernel_product)
    return log_odds
