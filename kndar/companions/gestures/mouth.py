"""Mouth-only gestures, such as a yawn, modelled as a minimum lip gap and duration instead of an HMM.

Lip gaps and wrist ranges are in body sizes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kndar.companions.gestures.observations import (
    OBSERVED_JOINT_NAMES,
    OBSERVED_JOINTS,
    POSITION,
    TICK_RATE_HZ,
)
from kndar.core.arrays import Floats, nanmedian
from kndar.pose.joints import SIDES

MOUTH_INDEX = OBSERVED_JOINT_NAMES.index("mouth")
WRIST_INDICES = [OBSERVED_JOINT_NAMES.index(f"{side}_wrist") for side in SIDES]

MAX_SPEECH_LIP_GAP = 0.035
MIN_YAWN_LIP_GAP = 0.05
# With a larger wrist range, the gesture is an arm movement, and the mouth is open only from exertion.
MAX_WRIST_RANGE = 1.5
# The fraction of an example's ticks at which the lip gap must exceed MIN_YAWN_LIP_GAP.
MIN_OPEN_FRACTION = 0.3
CLOSED_GAP_PERCENTILE = 2
OPEN_GAP_PERCENTILE = 90
MIN_OPEN_TO_CLOSED_RATIO = 1.5
# The fitted thresholds are these fractions of the examples' open lip gap and of their open duration.
LIP_GAP_THRESHOLD_FRACTION = 0.3
DURATION_THRESHOLD_FRACTION = 0.4
DURATION_THRESHOLD_RANGE_S = (0.3, 1.0)
# A shorter closure does not end an interval.
MIN_CLOSED_DURATION_S = 0.7


class MouthOpenThresholds(NamedTuple):
    """The parameters of a mouth-only gesture. They are stored as a JSON array, in this order."""

    min_lip_gap: float
    min_duration_s: float


class MouthOpenInterval(NamedTuple):
    """The ticks from `start_tick` up to `stop_tick`, of which `open_fraction` have an open mouth."""

    start_tick: int
    stop_tick: int
    open_fraction: float


def compute_lip_gaps(observations: Floats) -> Floats:
    """Return the distance between the lips at each tick."""
    x_offsets, y_offsets = observations[:, MOUTH_INDEX, POSITION].T
    return np.hypot(x_offsets, y_offsets) * OBSERVED_JOINTS[MOUTH_INDEX].unit_length


def fit_mouth_thresholds(examples: Sequence[Floats]) -> MouthOpenThresholds | None:
    """Return thresholds fitted to `examples`, or None unless the mouth opens wide and the arms stay still."""
    lip_gaps_by_example = [compute_lip_gaps(example) for example in examples]
    open_fraction = np.median([np.mean(lip_gaps > MIN_YAWN_LIP_GAP) for lip_gaps in lip_gaps_by_example])
    wrist_ranges = nanmedian(
        np.array([np.ptp(example[:, WRIST_INDICES, POSITION], axis=0) for example in examples])
    )
    if open_fraction < MIN_OPEN_FRACTION or (wrist_ranges > MAX_WRIST_RANGE).any():
        return None
    closed_gap, open_gap = np.nanpercentile(
        np.concatenate(lip_gaps_by_example), (CLOSED_GAP_PERCENTILE, OPEN_GAP_PERCENTILE)
    )
    if open_gap < MIN_OPEN_TO_CLOSED_RATIO * closed_gap:
        return None
    min_lip_gap = float(np.clip(LIP_GAP_THRESHOLD_FRACTION * open_gap, MAX_SPEECH_LIP_GAP, MIN_YAWN_LIP_GAP))
    open_tick_counts = [np.count_nonzero(lip_gaps > min_lip_gap) for lip_gaps in lip_gaps_by_example]
    open_duration_s = np.median(open_tick_counts) / TICK_RATE_HZ
    min_duration_s = float(
        np.clip(DURATION_THRESHOLD_FRACTION * open_duration_s, *DURATION_THRESHOLD_RANGE_S)
    )
    return MouthOpenThresholds(round(min_lip_gap, ndigits=4), round(min_duration_s, ndigits=2))


class MouthOpenDetector:
    """Detects intervals in which the mouth is open, one tick at a time."""

    def __init__(self, thresholds: MouthOpenThresholds, strictness: float) -> None:
        self._min_lip_gap = thresholds.min_lip_gap
        self._min_open_tick_count = max(1, strictness * thresholds.min_duration_s * TICK_RATE_HZ)
        self._start_tick = 0
        self._stop_tick = 0
        self._open_tick_count = 0

    def push_lip_gap(self, tick: float, lip_gap: float) -> MouthOpenInterval | None:
        """Process one tick, and return the interval that it completes, if any."""
        if lip_gap > self._min_lip_gap:
            if self._open_tick_count == 0:
                self._start_tick = int(tick)
            self._stop_tick = int(tick) + 1
            self._open_tick_count += 1
        elif self._open_tick_count > 0 and tick - self._stop_tick >= MIN_CLOSED_DURATION_S * TICK_RATE_HZ:
            open_tick_count = self._open_tick_count
            self._open_tick_count = 0
            if open_tick_count >= self._min_open_tick_count:
                open_fraction = open_tick_count / (self._stop_tick - self._start_tick)
                return MouthOpenInterval(self._start_tick, self._stop_tick, open_fraction)
        return None
