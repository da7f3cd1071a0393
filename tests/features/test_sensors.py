import numpy as np
import pytest

from kndar.core.types import Stream
from kndar.datasets.tables.series import Series
from tests.features.builders import SAMPLE_HZ, compute_features

SENSOR = Stream("sensors", "box")
STEP_BEFORE_GAP = 5 * SAMPLE_HZ


@pytest.fixture(scope="module", params=[20, 50, 400], ids="{} Hz".format)
def table(request):
    """The features of a sine on a large offset and of a constant vector, with a gap from 12 to 16 s."""
    sensor_hz = request.param
    times_s = np.arange(20 * sensor_hz) / sensor_hz
    pressure = 101325 + np.sin(2 * np.pi * 4 * times_s)
    values = np.column_stack([pressure, np.full((len(times_s), 3), 2.0)])
    values[(times_s > 12) & (times_s < 16)] = np.nan
    series = Series(times_s, values, ("pressure", "acc_x", "acc_y", "acc_z"))
    table, _ = compute_features("sensors", {SENSOR: series})
    return table


def test_sensor_std_large_offset_equals_that_of_sine(table):
    assert table["sensors.box/pressure_spread"][STEP_BEFORE_GAP].as_py() == pytest.approx(0.5**0.5, abs=0.04)


def test_sensor_norm_constant_vector_equals_its_length(table):
    assert table["sensors.box/acc_size_mean"][STEP_BEFORE_GAP].as_py() == pytest.approx(12**0.5)


def test_sensor_features_gap_is_unobserved(table):
    assert [table["observed"][time_s * SAMPLE_HZ].as_py() for time_s in (10, 14, 18)] == [True, False, True]


def compute_constant_sensor_features(row_count, channel_count):
    names = tuple(f"c{index}" for index in range(channel_count))
    series = Series(np.arange(row_count) / 10, np.ones((row_count, channel_count)), names)
    return compute_features("sensors", {SENSOR: series})


@pytest.mark.parametrize(
    ("row_count", "channel_count", "expected"), [(0, 2, False), (1, 2, True), (50, 65, True)]
)
def test_sensor_features_extreme_shape_is_observed_unless_empty(row_count, channel_count, expected):
    table, _ = compute_constant_sensor_features(row_count, channel_count)
    assert table["observed"].to_numpy().any() == expected


@pytest.mark.parametrize(
    ("row_count", "channel_count", "expected"), [(0, 2, True), (1, 2, True), (50, 65, False)]
)
def test_waveform_group_extreme_shape_applies_up_to_channel_limit(row_count, channel_count, expected):
    _, valid_masks = compute_constant_sensor_features(row_count, channel_count)
    assert (Stream("fisher", "box") in valid_masks) == expected
