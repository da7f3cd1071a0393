"""Detection of frozen video. A motionless driver differs from it by breathing and by sensor noise."""

import numpy as np

from kndar.core.arrays import Floats, Pixels, find_runs
from kndar.pose.driver_localization import OccupantPosition
from kndar.video.frame import Frame

MIN_FROZEN_S = 10
SAMPLED_SIDE_PX = 64
MAX_FROZEN_DIFFERENCE = 0.15
"""In levels of 255. Real cabins differ by 0.5 or more between samples, and frozen ones by 0.1 or less."""
# An encoder reproduces a frozen image slightly differently at each key frame. These limit such artefacts:
# their size in levels, their length in consecutive samples, and their fraction of a frozen span.
MAX_ARTEFACT_DIFFERENCE = 3
MAX_ARTEFACT_SAMPLES = 2
MAX_ARTEFACT_FRACTION = 0.4


class FrameDifferenceMeter:
    """Compares samples only around the driver, since an on-screen clock keeps running over a frozen image."""

    def __init__(self) -> None:
        self._previous_window: Pixels = np.empty(0, np.uint8)

    def measure_difference(self, frame: Frame, driver: OccupantPosition) -> float:
        """Return the mean absolute luma difference from the previous sample, or NaN for the first."""
        full_window = frame.crop_luma(driver.neck, driver.size_px)
        stride = max(1, max(full_window.shape) // SAMPLED_SIDE_PX)
        window = full_window[::stride, ::stride].copy()
        previous_window = self._previous_window
        self._previous_window = window
        if previous_window.shape != window.shape:
            return np.nan
        return float(np.abs(window.astype(np.int16) - previous_window).mean())


def find_frozen_spans(times_s: Floats, differences: Floats) -> list[tuple[float, float]]:
    """Return the first and last time of each run of repeated samples that lasts `MIN_FROZEN_S` or more."""
    is_unchanged = differences < MAX_FROZEN_DIFFERENCE
    is_repeat = is_unchanged.copy()
    for start, stop in find_runs(is_unchanged):
        if (
            stop - start <= MAX_ARTEFACT_SAMPLES
            and not (differences[start:stop] > MAX_ARTEFACT_DIFFERENCE).any()
        ):
            is_repeat[start:stop] = True
    return [
        (float(times_s[start]), float(times_s[stop - 1]))
        for start, stop in find_runs(is_repeat)
        if times_s[stop - 1] - times_s[start] >= MIN_FROZEN_S
        and is_unchanged[start:stop].mean() >= 1 - MAX_ARTEFACT_FRACTION
    ]
