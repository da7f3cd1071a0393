import numpy as np
import pytest

from kndar.core.errors import InputError
from kndar.datasets.tables.series import Series
from kndar.datasets.tables.series_joining import join_series
from kndar.pose.joints import JOINT_INDEX
from tests.features.builders import FRAME_WIDTH_PX, build_static_points, load_keypoint_series
from tests.support import DEFAULT_ACTIONS, build_skeleton_table


@pytest.fixture
def joined_series():
    first = Series(np.arange(4.0), build_static_points({"nose": (10, 10)}, 4), size_px=(100, 100))
    second = Series(np.arange(2.0), build_static_points({"nose": (40, 40)}, 2), size_px=(200, 200))
    return join_series([first, second.to_recording_clock(3, 1)])


def test_join_series_overlapping_files_have_one_row_per_time(joined_series):
    assert joined_series.times_s.tolist() == [0, 1, 2, 3, 4]


def test_join_series_different_frame_sizes_scales_to_first(joined_series):
    assert joined_series.values[:, JOINT_INDEX["nose"], 0].tolist() == [10, 10, 10, 20, 20]


def test_read_series_mirrored_source_swaps_sides(tmp_path):
    table = build_skeleton_table(DEFAULT_ACTIONS)
    unmirrored = load_keypoint_series(tmp_path, table).values
    mirrored = load_keypoint_series(tmp_path, table, mirrored=True).values
    expected_x = FRAME_WIDTH_PX - unmirrored[:, JOINT_INDEX["right_wrist"], 0]
    assert mirrored[:, JOINT_INDEX["left_wrist"], 0] == pytest.approx(expected_x)


def test_read_series_missing_frame_size_raises(tmp_path):
    with pytest.raises(InputError, match="width and height"):
        load_keypoint_series(tmp_path, build_skeleton_table([]), size_px=None)


def test_read_series_missing_axis_raises(tmp_path):
    with pytest.raises(InputError, match="both nose_x and nose_y"):
        load_keypoint_series(tmp_path, build_skeleton_table([]).drop_columns("nose_y"))
