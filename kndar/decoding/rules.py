"""Rule-based decoding, which `decoder.method=rules` selects."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d

from kndar.config import DecoderSettings
from kndar.core.arrays import Bools, Floats, Ints, find_runs

SMOOTHING_WINDOW_S = 1.0
UNOBSERVED_INDEX = -1


class _ClassRun(NamedTuple):
    class_index: int
    start: int
    stop: int


def decode_by_rules(
    probabilities: Floats, observed: Bools, sample_hz: float, settings: DecoderSettings
) -> Ints:
    """Return rows of class index, start step and stop step, from the argmax of smoothed `probabilities`.

    Runs of one class are merged across gaps of up to `settings.gap_s`. Then those shorter than
    `settings.min_length_s` are dropped.
    """
    window_steps = max(1, round(SMOOTHING_WINDOW_S * sample_hz))
    odd_window_steps = 2 * (window_steps // 2) + 1
    smoothed = uniform_filter1d(probabilities, odd_window_steps, axis=0)
    class_indices = np.where(observed, smoothed.argmax(axis=1), UNOBSERVED_INDEX)
    max_gap_steps = settings.gap_s * sample_hz
    min_length_steps = settings.min_length_s * sample_hz

    # Unobserved runs are included, so that no merge spans one. Background and very short runs are not.
    merged: list[_ClassRun] = []
    for start, stop in find_runs(class_indices):
        class_index = int(class_indices[start])
        is_action = class_index > 0 and stop - start >= min(window_steps, min_length_steps)
        if merged and merged[-1].class_index == class_index and start - merged[-1].stop <= max_gap_steps:
            merged[-1] = merged[-1]._replace(stop=stop)
        elif is_action or class_index == UNOBSERVED_INDEX:
            merged.append(_ClassRun(class_index, start, stop))
    segments = [run for run in merged if run.class_index > 0 and run.stop - run.start >= min_length_steps]
    return np.array(segments, int).reshape(-1, len(_ClassRun._fields))
