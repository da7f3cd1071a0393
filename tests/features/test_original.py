import numpy as np
import pytest

from kndar.features.original import compute_original_features
from kndar.features.skeleton import Skeleton
from kndar.pose.joints import JOINT_INDEX
from tests.features.builders import SAMPLE_HZ, build_static_points

POSITIONS = {
    "nose": (300, 400),
    "left_shoulder": (400, 200),
    "left_elbow": (500, 200),
    "left_wrist": (600, 200),
    "left_ear": (340, 400),
    "right_ear": (260, 400),
    "upper_lip": (300, 410),
    "lower_lip": (300, 418),
}
STATIC_STEP = 1
BENT_ARM_STEP = 2


@pytest.fixture(scope="module")
def values():
    """The features as (columns, steps). The tests index columns, since their order is the original's."""
    points = build_static_points(POSITIONS)
    points[BENT_ARM_STEP, JOINT_INDEX["left_wrist"], :2] = (500, 300)
    return np.array(list(compute_original_features(Skeleton(points, (1000, 800), SAMPLE_HZ)).values()))


def test_original_features_any_skeleton_has_57_columns(values):
    assert len(values) == 57


@pytest.mark.parametrize(
    ("column_index", "expected"),
    [
        pytest.param(0, -0.8, id="angle of nose and corners"),
        pytest.param(3, 1, id="angle at left elbow"),
        pytest.param(16, 0.5, id="nose to lower corner"),
        pytest.param(19, 0.5, id="nose to upper corner"),
        pytest.param(27, 0.08, id="ear to ear"),
        pytest.param(34, 0.34, id="box width"),
        pytest.param(35, 0.25, id="box height"),
        pytest.param(36, 0.43, id="box x"),
        pytest.param(37, 0.375, id="box y"),
        pytest.param(47, 0, id="left wrist displacement"),
        pytest.param(56, 0.1, id="lip gap"),
    ],
)
def test_original_features_static_pose_match_geometry(values, column_index, expected):
    assert values[column_index, STATIC_STEP] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("column_index", "expected"),
    [
        pytest.param(3, 0, id="angle at left elbow"),
        pytest.param(47, 100 * 2**0.5 / 250, id="left wrist displacement"),
        pytest.param(52, 1, id="change of angle at left elbow"),
    ],
)
def test_original_features_bent_arm_match_geometry(values, column_index, expected):
    assert values[column_index, BENT_ARM_STEP] == pytest.approx(expected, abs=1e-6)


def test_original_features_missing_joints_are_nan(values):
    right_arm_columns = [2, 5, 33]
    assert np.isnan(values[right_arm_columns, STATIC_STEP]).all()


def test_original_features_first_step_has_nan_displacement(values):
    nose_displacements = values[38]
    assert np.isnan(nose_displacements[0])
