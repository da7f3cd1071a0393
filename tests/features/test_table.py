import numpy as np
import pytest

from kndar.core.types import Stream
from kndar.datasets.tables.series import Series
from kndar.features.columns import values_of
from tests.features.builders import compute_features, load_keypoint_series
from tests.support import DEFAULT_ACTIONS, build_skeleton_table

DASH = Stream("pose", "dash")
REAR = Stream("pose", "rear")
OCCLUDED_STEPS = slice(60, 120)


@pytest.fixture(scope="module")
def dash_series(tmp_path_factory):
    return load_keypoint_series(tmp_path_factory.mktemp("dash"), build_skeleton_table(DEFAULT_ACTIONS))


@pytest.fixture(scope="module")
def two_view_features(dash_series):
    """The table and masks of two views, of which the rear has no key points in `OCCLUDED_STEPS`."""
    rear_series = Series(dash_series.times_s, dash_series.values.copy(), size_px=dash_series.size_px)
    rear_series.values[OCCLUDED_STEPS] = np.nan
    return compute_features("keypoints", {DASH: dash_series, REAR: rear_series})


def test_feature_table_occluded_view_leaves_other_columns_unchanged(dash_series, two_view_features):
    table, _ = two_view_features
    expected, _ = compute_features("keypoints", {DASH: dash_series})
    names = expected.column_names
    np.testing.assert_array_equal(values_of(table, names), values_of(expected, names))


def test_feature_table_occluded_view_has_nan_columns(two_view_features):
    table, _ = two_view_features
    rear_names = [name for name in table.column_names if name.startswith(f"{REAR}/")]
    assert rear_names
    assert np.isnan(values_of(table, rear_names, OCCLUDED_STEPS)).all()


def test_feature_table_one_occluded_view_is_observed_throughout(two_view_features):
    table, _ = two_view_features
    assert table["observed"].to_pylist() == [True] * 240


def test_feature_table_occluded_view_has_fewer_valid_steps(two_view_features):
    _, valid_masks = two_view_features
    assert valid_masks[REAR].sum() == 180


def test_feature_table_short_and_long_gap_marks_only_long_gap_unobserved(tmp_path):
    short_gap = [10, 11]
    long_gap = list(range(60, 72))
    series = load_keypoint_series(tmp_path, build_skeleton_table([]))
    series.values[short_gap + long_gap] = np.nan
    table, _ = compute_features("keypoints", {DASH: series})
    assert np.flatnonzero(~table["observed"].to_numpy()).tolist() == long_gap
