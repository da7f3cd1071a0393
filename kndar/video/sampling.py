"""Selection of the frames to sample, from packet timestamps and before any decoding."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kndar.core.arrays import Bools, Floats, Ints
from kndar.video.frame import Frame

MAX_SHIFT_PERIODS = 0.41
"""How far a sample may move to a cheaper frame, in sampling periods: two frames, at 30 fps and 6 Hz."""


def to_sample_index(t_s: Floats | float, sample_hz: float) -> Ints:
    """Return the index of the multiple of the sampling period that is nearest to `t_s`."""
    return np.floor(np.asarray(t_s) * sample_hz + 0.5).astype(int)


def _select_samples(times_s: Floats, next_group_s: float, sample_hz: float, prefer_cheap: bool) -> Ints:
    """Return indices into `times_s`, the presentation times of a group of pictures in decoding order.

    Each multiple of the sampling period takes the nearest frame. `next_group_s` is the start of the next
    group. If `prefer_cheap`, a sample moves to a frame that must be decoded anyway, and the last sample
    moves earlier, since nothing after it is decoded.
    """
    display_order = np.argsort(times_s, kind="stable")
    periods = times_s[display_order] * sample_hz
    sample_indices = to_sample_index(times_s[display_order], sample_hz)
    cost = np.abs(periods - sample_indices)
    next_index = to_sample_index(next_group_s, sample_hz)
    next_cost = abs(next_group_s * sample_hz - next_index)
    prefer_cheap = prefer_cheap and sample_indices[0] < next_index
    # A sample that both groups cover takes the nearer frame, or the next key frame, which is decoded anyway.
    prefers_key_frame = prefer_cheap and next_cost <= MAX_SHIFT_PERIODS
    is_deferred = (sample_indices == next_index) & ((cost > next_cost) | prefers_key_frame)
    if prefer_cheap:
        is_movable = cost <= MAX_SHIFT_PERIODS
        is_last_sample = sample_indices == sample_indices[~is_deferred].max()
        # Distances are at most 0.5, so I and P frames rank before all others.
        cost = np.where(is_movable & _is_i_or_p_frame(times_s)[display_order], cost - 1, cost)
        # The last sample's candidates rank before those, in decoding order.
        cost = np.where(is_movable & is_last_sample, display_order - len(display_order) - 2, cost)
    ranking = np.lexsort((cost, sample_indices))
    ranking = ranking[~is_deferred[ranking]]
    _, first_of_each_sample = np.unique(sample_indices[ranking], return_index=True)
    return display_order[ranking[first_of_each_sample]]


def _is_i_or_p_frame(times_s: Floats) -> Bools:
    """Return a mask of the packets that are displayed after all those decoded before them."""
    return times_s >= np.maximum.accumulate(times_s)


@dataclass
class Schedule:
    """The frames that a reader requests: one for each sampling period from `start_s` up to `end_s`."""

    start_s: float
    end_s: float
    sample_hz: float
    should_decode: Callable[[Frame, Frame], bool] | None = None
    """Takes two consecutive key frames, and returns whether to sample the frames between them."""
    times_s: Floats | None = None
    """If set, exactly the frames with these times are selected."""
    _next_sample_index: int = 0

    def select_packets(self, times_s: Floats, next_group_s: float | None, prefer_cheap: bool) -> Ints:
        """Return the indices of the packets to sample from a group of pictures. Groups must come in order.

        `next_group_s` is None for the last group.
        """
        if next_group_s is None:
            next_group_s = float(times_s.max()) + 2 / self.sample_hz  # too late to compete for a sample
        selected = _select_samples(times_s, next_group_s, self.sample_hz, prefer_cheap)
        sample_indices = to_sample_index(times_s[selected], self.sample_hz)
        first_index = max(self._next_sample_index, int(to_sample_index(self.start_s, self.sample_hz)))
        self._next_sample_index = max(first_index, sample_indices.max(initial=-1) + 1)
        if self.times_s is not None:
            return np.flatnonzero(np.isin(times_s, self.times_s))
        return selected[(sample_indices >= first_index) & (sample_indices <= self._max_sample_index)]

    @property
    def is_finished(self) -> bool:
        return self.times_s is None and self._next_sample_index > self._max_sample_index

    @property
    def _max_sample_index(self) -> float:
        return self.end_s * self.sample_hz - 0.5
