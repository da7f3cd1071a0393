"""Statistics of sensor channels of any sample rate, at each step of the time grid."""

import itertools
import re

import numpy as np

from kndar.core.arrays import Floats, compute_valid_row_mask, nanmedian
from kndar.core.grid import Columns, compute_median_period_s, compute_moving_mean, resample
from kndar.features.base import FeatureGroup, Features, StreamData

SHORT_WINDOW_S = 0.5
LONG_WINDOW_S = 2.0
# A frequency band is the difference between moving means of consecutive widths, starting from the signal.
BAND_WIDTHS_S = (0.08, 0.2, 0.5, 1.2)
MIN_PERIOD_S = 1e-4
MIN_VARIANCE = 1e-12
WAVEFORM_HZ = 24
# With more, fitting a codebook takes minutes, and a Fisher vector has more values than there are examples.
MAX_WAVEFORM_CHANNELS = 64
# A sensor has fewer measures than a pose, so it gets one more scale.
CONTEXT_SCALES_S = (1, 3, 9, 27)
AXES = "xyz"


class StatisticsGroup(FeatureGroup):
    """The moving mean, std, band amplitudes and skew of each channel, and correlations between axes."""

    name = "statistics"
    inputs = ("sensors",)

    @classmethod
    def describe_measure(cls, measure: str) -> str | None:
        if measure.endswith("_mean_from_usual"):
            return f"mean of {measure.removesuffix('_mean_from_usual')} from the usual"
        match = re.fullmatch(r"(?P<channel>.+)_(?P<statistic>mean|spread|skew|band_\d|correlation)", measure)
        return f"{match['statistic']} of {match['channel']}" if match else None

    def features(self, data: StreamData) -> Features:
        sensor = data.get_or_compute(SensorChannels)
        return Features(sensor.compute_statistics(), sensor.valid_mask)


class SensorChannels:
    """A sensor stream's channels, plus the norm of each vector (`acc_size` for `acc_x` to `acc_z`)."""

    def __init__(self, data: StreamData) -> None:
        self._series = data.series["sensors"]
        self._step_count = data.steps
        self._grid_hz = data.sample_hz
        self._sensor_hz = 1 / max(compute_median_period_s(self._series.times_s, self._grid_hz), MIN_PERIOD_S)
        channels = dict(zip(self._series.names, self._series.values.T.astype(np.float64), strict=True))
        self._vector_prefixes = _find_vector_prefixes(list(channels))
        for prefix in self._vector_prefixes:  # the norm does not depend on the sensor's orientation
            norms = np.sqrt(sum(channels[prefix + axis] ** 2 for axis in AXES))
            channels.setdefault(f"{prefix}size", norms)
        self._channel_names = list(channels)
        values = np.array(list(channels.values()))
        # Centring stops a large constant, such as air pressure, from cancelling a small variance.
        self._medians = np.nan_to_num(nanmedian(values, axis=1))[:, None]
        self._centred = values - self._medians
        centred_means = self._smooth_rows(self._centred, SHORT_WINDOW_S)
        self.means = self._resample_statistic("mean", centred_means + self._medians)
        variances = self._smooth_rows(self._centred**2, SHORT_WINDOW_S) - centred_means**2
        self.stds = self._resample_statistic("spread", np.sqrt(np.maximum(variances, 0)))
        self.valid_mask = compute_valid_row_mask(np.column_stack(list(self.means.values())))

    def compute_statistics(self) -> Columns:
        """Return the columns of `StatisticsGroup`. `mean_from_usual` is the mean minus the median."""
        centred_means = self._resample_statistic(
            "mean_from_usual", self._smooth_rows(self._centred, SHORT_WINDOW_S)
        )
        return self.means | centred_means | self.stds | self._compute_bands() | self._compute_moments()

    def compute_waveform(self) -> Columns:
        """Return the channels at about `WAVEFORM_HZ`, with one column for each sample within a step."""
        samples_per_step = max(1, round(WAVEFORM_HZ / self._grid_hz))
        waveform_hz = samples_per_step * self._grid_hz
        names = self._series.names
        smoothed = self._smooth_rows(self._centred, 1 / waveform_hz) + self._medians
        without_norms = smoothed[: len(names)]
        sample_count = self._step_count * samples_per_step
        samples = resample(self._series.times_s, without_norms.T, sample_count, waveform_hz)
        return {
            f"{name}_{phase}": samples[phase::samples_per_step, index]
            for index, name in enumerate(names)
            for phase in range(samples_per_step)
        }

    def _compute_bands(self) -> Columns:
        """Return the mean absolute amplitude in each frequency band."""
        columns: Columns = {}
        finer = self._centred
        for band_index, width_s in enumerate(BAND_WIDTHS_S, start=1):
            coarser = self._smooth_rows(self._centred, width_s)
            columns |= self._resample_statistic(
                f"band_{band_index}", self._smooth_rows(np.abs(finer - coarser), LONG_WINDOW_S)
            )
            finer = coarser
        return columns

    def _compute_moments(self) -> Columns:
        """Return each channel's skew, and the correlation between each pair of a vector's axes."""
        z_scores = self._centred - self._smooth_rows(self._centred, LONG_WINDOW_S)
        z_scores /= np.sqrt(np.maximum(self._smooth_rows(z_scores**2, LONG_WINDOW_S), MIN_VARIANCE))
        columns = self._resample_statistic(
            "skew", self._smooth_rows(z_scores * z_scores * z_scores, LONG_WINDOW_S)
        )
        z_scores_by_channel = dict(zip(self._channel_names, z_scores, strict=True))
        for prefix in self._vector_prefixes:
            for first_axis, second_axis in itertools.combinations(AXES, 2):
                products = (
                    z_scores_by_channel[prefix + first_axis] * z_scores_by_channel[prefix + second_axis]
                )
                correlations = self._smooth_rows(products[None], LONG_WINDOW_S)
                pair_name = f"{prefix}{first_axis}_with_{second_axis}"
                columns |= self._resample_statistic("correlation", correlations, [pair_name])
        return columns

    def _smooth_rows(self, rows: Floats, width_s: float) -> Floats:
        return compute_moving_mean(rows, width_s, self._sensor_hz)

    def _resample_statistic(self, statistic: str, rows: Floats, names: list[str] | None = None) -> Columns:
        """Return `rows` on the time grid, as `<name>_<statistic>`. `names` defaults to all channels."""
        resampled = resample(self._series.times_s, rows.T, self._step_count, self._grid_hz).T
        names = names or self._channel_names
        return {f"{name}_{statistic}": row for name, row in zip(names, resampled, strict=True)}


def _find_vector_prefixes(channel_names: list[str]) -> list[str]:
    """Return each prefix, such as `acc_` or the empty string, that has a channel for all three axes."""
    prefixes = [name.removesuffix("x") for name in channel_names if re.fullmatch(r"(.*_)?x", name)]
    return [prefix for prefix in prefixes if all(prefix + axis in channel_names for axis in AXES)]
