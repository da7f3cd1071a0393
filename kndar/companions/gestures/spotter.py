"""Online gesture spotting: one Viterbi pass over the HMMs of all gestures and a background model."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numba
import numpy as np

from kndar.companions.gestures.hmm import (
    MAX_REWARD,
    MAX_TICK_COST,
    SELF_TRANSITION_COST,
    SELF_TRANSITION_COST_FRACTION,
    SHORTFALL_TOLERANCE,
    SKIP_COST,
    STATE_COUNT,
    STATE_REWARD,
    Gesture,
    StackedHmms,
)
from kndar.companions.gestures.mouth import MouthOpenDetector, compute_lip_gaps
from kndar.companions.gestures.observations import (
    MAX_INTERPOLATED_GAP_S,
    TICK_RATE_HZ,
    X_POSITION,
    ObservationEncoder,
    split_on_gaps,
)
from kndar.core.arrays import Bools, Floats, Ints
from kndar.core.errors import InputError
from kndar.pose.joints import JOINT_INDEX, JOINTS

# A repetition is emitted this long after its end, unless a better path has replaced it by then.
EMISSION_DELAY_S = 2.0
EMISSION_DELAY_TICKS = round(EMISSION_DELAY_S * TICK_RATE_HZ)
# While less of a gesture's motion is visible, its paths do not advance, and pay OCCLUSION_COST per tick.
MIN_VISIBLE_MOTION_FRACTION = 0.6
OCCLUSION_COST = 1.0
FRAME_BATCH_SIZE = 2000
FINAL_STATE = STATE_COUNT - 1
NO_GESTURE = -1


class Repetition(NamedTuple):
    """One detected repetition of the gesture called `name`."""

    class_id: int
    name: str
    start_s: float
    end_s: float
    confidence: float
    """Its reward as a fraction of `MAX_REWARD`; for a mouth-only gesture, the fraction of open ticks."""


class _RepetitionCandidate(NamedTuple):
    gesture_index: int
    start_tick: int
    stop_tick: int
    reward: float


class Spotter:
    """Counts repetitions in frames pushed in time order. `targets` maps gesture names to counts to reach."""

    def __init__(
        self, gestures: Sequence[Gesture], targets: Mapping[str, int] | None = None, strictness: float = 1.0
    ) -> None:
        self._gestures = gestures
        self._hmms = StackedHmms(gestures)
        self._target_counts = dict(targets or {})
        self._entry_costs = strictness * self._hmms.entry_costs
        names = [gesture.name for gesture in gestures]
        if invalid_names := self._target_counts.keys() - names:
            raise InputError(
                f"no gesture is named {min(invalid_names)!r}; the gestures are {', '.join(names)}"
            )
        self._strictness = strictness
        self.counts: Counter[str] = Counter()
        self._last_time_s = -np.inf
        self._reset_state(0.0)

    @property
    def reached(self) -> bool:
        """Whether there are targets, and all of them are met."""
        return bool(self._target_counts) and all(
            self.counts[name] >= count for name, count in self._target_counts.items()
        )

    def push(self, t_s: float, joints: Mapping[str, Sequence[float]]) -> list[Repetition]:
        """Process one frame, and return the repetitions that are now final.

        `joints` maps the COCO name of each visible joint to its x and y, in pixels.
        """
        xy = np.full((1, len(JOINTS), 2), np.nan)
        for name, point in joints.items():
            if name not in JOINT_INDEX:
                raise InputError(f"no joint is named {name!r}; use COCO's names, such as left_wrist")
            xy[0, JOINT_INDEX[name]] = point[:2]
        if not self._last_time_s <= t_s < np.inf:
            raise InputError(
                f"t_s must be finite and must not decrease, but {t_s} s follows {self._last_time_s} s"
            )
        follows_gap = t_s - self._last_time_s > MAX_INTERPOLATED_GAP_S
        return self._process_frames(np.array([t_s]), xy, follows_gap)

    def push_frames(self, times_s: Floats, xy: Floats) -> list[Repetition]:
        """Process many frames like `push`. `xy` has shape (frame, joint, 2), for all of `JOINTS`."""
        repetitions = []
        for frame_range in split_on_gaps(times_s, self._last_time_s):
            for batch_start in range(frame_range.start_index, frame_range.stop_index, FRAME_BATCH_SIZE):
                batch = slice(batch_start, min(batch_start + FRAME_BATCH_SIZE, frame_range.stop_index))
                follows_gap = frame_range.follows_gap and batch_start == frame_range.start_index
                repetitions += self._process_frames(times_s[batch], xy[batch], follows_gap)
        return repetitions

    def finish(self) -> list[Repetition]:
        """End a recording, and return the pending repetitions."""
        repetitions = self._emit_repetitions(self._encoder.tick_count)
        return repetitions + self._advance_mouth_detectors(tick=np.inf, lip_gap=0)

    def _reset_state(self, origin_s: float) -> None:
        self._encoder = ObservationEncoder(origin_s)
        # The next three describe the best path into each state, and have shape (gesture, state).
        self._path_scores = np.full((len(self._gestures), STATE_COUNT), -np.inf)
        """The score relative to the best path that is currently outside all gestures."""
        self._path_rewards = np.zeros_like(self._path_scores)
        """The rewards minus the costs since the path entered the gesture, without the entry cost."""
        self._path_start_ticks = np.zeros(self._path_scores.shape, np.int64)
        self._candidates: list[_RepetitionCandidate] = []
        self._mouth_detectors = [
            (gesture, MouthOpenDetector(gesture.mouth_thresholds, self._strictness))
            for gesture in self._gestures
            if gesture.mouth_thresholds
        ]

    def _process_frames(self, times_s: Floats, xy: Floats, follows_gap: bool) -> list[Repetition]:
        repetitions = []
        if follows_gap:
            repetitions += self.finish()
            self._reset_state(float(times_s[0]))
        self._last_time_s = float(times_s[-1])
        start_tick = self._encoder.tick_count
        observations = self._encoder.encode_frames(times_s, xy)
        visible_joint_mask = ~np.isnan(observations[..., X_POSITION])
        visible_motion_fractions = visible_joint_mask @ self._hmms.joint_motion_fractions.T
        visible_gesture_mask = visible_motion_fractions >= MIN_VISIBLE_MOTION_FRACTION
        log_odds = self._hmms.compute_log_odds(observations)
        negative_log_odds = self._hmms.compute_negative_log_odds(observations)
        for row, lip_gap in enumerate(compute_lip_gaps(observations)):
            tick = start_tick + row
            if self._mouth_detectors:
                repetitions += self._advance_mouth_detectors(tick, lip_gap)
            completed_index = _advance_viterbi(
                self._path_scores,
                self._path_rewards,
                self._path_start_ticks,
                tick,
                log_odds[row],
                negative_log_odds[row],
                visible_gesture_mask[row],
                self._hmms.shortfall_scales,
                self._entry_costs,
            )
            if completed_index != NO_GESTURE:
                candidate = _RepetitionCandidate(
                    gesture_index=completed_index,
                    start_tick=int(self._path_start_ticks[completed_index, FINAL_STATE]),
                    stop_tick=tick + 1,
                    reward=self._path_rewards[completed_index, FINAL_STATE],
                )
                self._candidates.append(candidate)
            if self._candidates:
                repetitions += self._emit_repetitions(tick + 1 - EMISSION_DELAY_TICKS)
        return repetitions

    def _emit_repetitions(self, max_stop_tick: int) -> list[Repetition]:
        """Return the repetitions on the best path that end by `max_stop_tick`, and drop conflicting paths."""
        backtrace: list[_RepetitionCandidate] = []
        for candidate in reversed(self._candidates):
            if not backtrace or candidate.stop_tick <= backtrace[-1].start_tick:
                backtrace.append(candidate)
        repetitions = []
        for candidate in reversed(backtrace):
            if candidate.stop_tick > max_stop_tick:
                continue
            self._path_scores[self._path_start_ticks < candidate.stop_tick] = -np.inf
            self._candidates = [
                other for other in self._candidates if other.start_tick >= candidate.stop_tick
            ]
            gesture = self._gestures[candidate.gesture_index]
            confidence = float(candidate.reward) / MAX_REWARD
            repetitions.append(
                self._record_repetition(gesture, candidate.start_tick, candidate.stop_tick, confidence)
            )
        return repetitions

    def _advance_mouth_detectors(self, tick: float, lip_gap: float) -> list[Repetition]:
        repetitions = []
        for gesture, detector in self._mouth_detectors:
            if interval := detector.push_lip_gap(tick, lip_gap):
                repetitions.append(
                    self._record_repetition(
                        gesture, interval.start_tick, interval.stop_tick, interval.open_fraction
                    )
                )
        return repetitions

    def _record_repetition(
        self, gesture: Gesture, start_tick: int, stop_tick: int, confidence: float
    ) -> Repetition:
        self.counts[gesture.name] += 1
        start_s = self._to_seconds(start_tick)
        end_s = self._to_seconds(stop_tick)
        return Repetition(gesture.class_id, gesture.name, start_s, end_s, confidence)

    def _to_seconds(self, tick: int) -> float:
        return round(self._encoder.origin_s + tick / TICK_RATE_HZ, ndigits=3)


@numba.njit(cache=True)
def _advance_viterbi(
    scores: Floats,
    rewards: Floats,
    start_ticks: Ints,
    tick: int,
    log_odds: Floats,
    negative_log_odds: Floats,
    visible_mask: Bools,
    shortfall_scales: Floats,
    entry_costs: Floats,
) -> int:
    """Advance `scores`, `rewards` and `start_ticks` by one tick, in place.

    Return the index of the gesture whose completion at `tick` beats the filler model, or `NO_GESTURE`.
    The filler may take any negative state or any state of any gesture, in any order, so a gesture
    gains on it only by visiting its states in the right order.
    """
    overall_best_log_odds = log_odds.max()
    for gesture in range(len(scores)):
        if not visible_mask[gesture]:
            scores[gesture] -= OCCLUSION_COST
            continue
        best_log_odds = log_odds[gesture].max()
        gesture_shortfall = max(overall_best_log_odds, negative_log_odds[gesture]) - best_log_odds
        # In descending order, so that each state reads the values of its predecessors at the previous tick.
        for state in range(FINAL_STATE, -1, -1):
            state_shortfall = shortfall_scales[gesture] * (best_log_odds - log_odds[gesture, state])
            cost = min(max(gesture_shortfall + state_shortfall - SHORTFALL_TOLERANCE, 0.0), MAX_TICK_COST)

            best_source = state
            best_increment = -SELF_TRANSITION_COST - SELF_TRANSITION_COST_FRACTION * cost
            step_transition = (state - 1, STATE_REWARD - cost)
            skip_transition = (state - 2, STATE_REWARD - SKIP_COST - cost)
            for source, increment in (step_transition, skip_transition):
                best_score = scores[gesture, best_source] + best_increment
                if source >= 0 and scores[gesture, source] + increment > best_score:
                    best_source = source
                    best_increment = increment
            score = scores[gesture, best_source] + best_increment
            reward = rewards[gesture, best_source] + best_increment
            start_tick = start_ticks[gesture, best_source]

            if state == 0 and STATE_REWARD - cost - entry_costs[gesture] > score:
                reward = STATE_REWARD - cost
                score = reward - entry_costs[gesture]
                start_tick = tick
            scores[gesture, state] = score
            rewards[gesture, state] = reward
            start_ticks[gesture, state] = start_tick

    best_gesture = int(scores[:, FINAL_STATE].argmax())
    if scores[best_gesture, FINAL_STATE] <= 0:
        return NO_GESTURE
    scores -= scores[best_gesture, FINAL_STATE].item()
    return best_gesture
