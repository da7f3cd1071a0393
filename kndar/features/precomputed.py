"""The feature group of user-supplied columns: another model's scores, or the original KNDAR's features."""

from kndar.config import Settings
from kndar.core.arrays import compute_valid_row_mask
from kndar.core.grid import resample
from kndar.features.base import FeatureGroup, Features, StreamData


class PrecomputedGroup(FeatureGroup):
    """Resamples the columns of its input onto the time grid. It is always enabled."""

    name = "given"
    inputs = ("scores", "npz")

    @classmethod
    def is_on(cls, settings: Settings, view: str) -> bool:
        return True

    def features(self, data: StreamData) -> Features:
        [series] = data.series.values()
        values = resample(series.times_s, series.values, data.steps, data.sample_hz)
        return Features(dict(zip(series.names, values.T, strict=True)), compute_valid_row_mask(values))
