import numpy as np
import pytest

from kndar.core.grid import compute_moving_mean, resample

NAN = float("nan")


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        pytest.param(0, 0, id="first row"),
        pytest.param(1, 1, id="between rows"),
        pytest.param(2, 2, id="row before NaN"),
        pytest.param(4, NAN, id="NaN row"),
        pytest.param(6, 6, id="row after NaN"),
        pytest.param(12, NAN, id="long gap"),
        pytest.param(19, 19, id="after long gap"),
        pytest.param(23, NAN, id="past last row"),
    ],
)
def test_resample_irregular_rows_interpolates_only_short_gaps(step, expected):
    times_s = np.array([0, 1, 2, 3, 9, 10.0])
    values = np.array([0, 2, NAN, 6, 18, 20])
    assert resample(times_s, values, 24, sample_hz=2)[step] == pytest.approx(expected, nan_ok=True)


def test_moving_mean_with_nan_averages_valid_values():
    values = np.array([[1, 3, NAN, NAN, NAN, 8]], np.float32)
    means = compute_moving_mean(values, width_s=2, sample_hz=1)
    assert means[0, 1:] == pytest.approx([2, 3, NAN, 8, 8], nan_ok=True)
