import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kndar.companions.identity.channels import ChannelSummary, extract_channels
from kndar.companions.identity.settings import IdentitySettings
from kndar.companions.identity.units import MAX_WINDOW_DURATION_S, SAMPLES_PER_UNIT, Units, choose_layout
from kndar.core.errors import InputError
from kndar.core.types import Stream
from kndar.datasets.tables.series import Series

STEP_DURATION_S = 1.2
GAPS_AND_DURATIONS_S = st.lists(
    st.tuples(st.sampled_from([0, 0, 0, 1, 20]), st.floats(0.5, 2.5)), max_size=60
)


@pytest.fixture
def channels():
    """Twelve seconds of walking, with two pressure sensors and an accelerometer on each foot."""
    times_s = np.arange(1200) / 100
    left_load = np.sin(2 * np.pi * (times_s / STEP_DURATION_S)).clip(0)
    right_load = np.sin(2 * np.pi * (times_s / STEP_DURATION_S + 0.5)).clip(0)
    columns = {
        "left_1": left_load,
        "left_2": 4 * left_load,
        "right_1": right_load,
        "right_2": 4 * right_load,
        "left_acc_x": left_load - 0.5,
        "right_acc_x": right_load - 0.5,
    }
    series = Series(times_s, np.column_stack(list(columns.values())), tuple(columns))
    return extract_channels({Stream("sensors", "shoes"): series})


@pytest.fixture
def layout(channels):
    return choose_layout([ChannelSummary.from_channels(channels)], IdentitySettings())


def test_choose_layout_with_insoles_separates_pressure_from_acceleration(layout):
    assert layout.pressure_modality == "sensors.shoes"
    assert layout.channel_counts == [4, 2]


def test_segment_channels_with_pressure_returns_one_unit_per_step(layout, channels):
    units = layout.segment_channels(channels)
    assert len(units.values) >= 7
    assert np.diff(units.spans_s) == pytest.approx(STEP_DURATION_S, abs=0.03)


def test_segment_channels_with_pressure_aligns_each_channel_to_its_foot(layout, channels):
    peak_indices = layout.segment_channels(channels).values.argmax(axis=2)
    assert peak_indices == pytest.approx(SAMPLES_PER_UNIT / 2, abs=1)


def test_segment_channels_with_missing_channel_raises(layout, channels):
    del channels["sensors.shoes/left_2"]
    with pytest.raises(InputError, match=r"lacks sensors\.shoes/left_2"):
        layout.segment_channels(channels)


def build_units(gaps_and_durations_s):
    spans_s = np.cumsum(gaps_and_durations_s).reshape(-1, 2)
    return Units(values=np.zeros(len(spans_s)), spans_s=spans_s)


@given(GAPS_AND_DURATIONS_S)
def test_group_into_windows_of_any_units_contains_each_once_in_order(gaps_and_durations_s):
    unit_indices = list(range(len(gaps_and_durations_s)))
    windows = build_units(gaps_and_durations_s).group_into_windows()
    assert [index for window in windows for index in unit_indices[window]] == unit_indices


@given(GAPS_AND_DURATIONS_S)
def test_group_into_windows_of_any_units_respects_maximum_duration(gaps_and_durations_s):
    units = build_units(gaps_and_durations_s)
    for window in units.group_into_windows():
        assert np.ptp(units.spans_s[window]) <= MAX_WINDOW_DURATION_S
