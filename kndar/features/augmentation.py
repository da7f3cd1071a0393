"""Random augmentation of key points, which simulates other drivers when the training set has few."""

from dataclasses import replace

import numpy as np

from kndar.core.arrays import Floats, nanmean, nanmedian
from kndar.features.skeleton import Skeleton

LOG_SPEED_STD = 0.2
LINEAR_TRANSFORM_STD = 0.07
# In body sizes.
TRANSLATION_STD = 0.1
KNOT_INTERVAL_S = 10
# In standard deviations of a column. Noise makes trees choose splits with a margin.
MEASURE_NOISE_STD = 0.12
WINDOW_NOISE_STD = 0.4


class Augmentation:
    """The random transforms of one variant of a recording, determined by `seed` and the order of calls."""

    def __init__(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)
        self.speed_factor = float(np.exp(self._rng.normal(0, LOG_SPEED_STD)))
        """Seconds of the recording per second of the variant."""

    def transform_skeleton(self, skeleton: Skeleton) -> Skeleton:
        """Apply a random affine transform, which changes smoothly between knots `KNOT_INTERVAL_S` apart."""
        times_s = np.arange(len(skeleton.points)) / skeleton.sample_hz
        knot_indices, fractions = np.divmod(times_s / KNOT_INTERVAL_S, 1)
        knot_indices = knot_indices.astype(int)
        knot_count = knot_indices[-1] + 2
        smoothstep = (fractions**2 * (3 - 2 * fractions))[:, None, None]

        def sample_smooth_noise(std: float, shape: tuple[int, int]) -> Floats:
            knots = self._rng.normal(0, std, (knot_count, *shape))
            return knots[knot_indices] * (1 - smoothstep) + knots[knot_indices + 1] * smoothstep

        matrices = np.eye(2) + sample_smooth_noise(LINEAR_TRANSFORM_STD, shape=(2, 2))
        translations = sample_smooth_noise(TRANSLATION_STD * skeleton.body_px, shape=(1, 2))
        centre = np.nan_to_num(nanmedian(skeleton.neck))
        points = skeleton.points.copy()
        points[..., :2] = (points[..., :2] - centre) @ matrices + centre
        points[..., :2] += translations
        return replace(skeleton, points=points)

    def add_noise(self, column: Floats, is_window: bool) -> Floats:
        """Return `column` plus Gaussian noise, of which a window statistic gets more than a measure."""
        values = column.astype(np.float32)[None]
        deviations = values - nanmean(values, axis=1)[:, None]
        noise_std = np.sqrt(nanmean(deviations**2, axis=1))
        # An array, so that the product is computed in float64 before it is rounded to float32.
        noise_std *= np.array([WINDOW_NOISE_STD if is_window else MEASURE_NOISE_STD])
        return values[0] + noise_std * self._rng.standard_normal(len(column), np.float32)
