import numpy as np
import pytest

from kndar.features.posture import compute_posture_features
from kndar.features.skeleton import Skeleton
from tests.features.builders import SAMPLE_HZ, build_static_points
from tests.support import REST_POSE


def compute_static_posture(positions):
    return compute_posture_features(Skeleton(build_static_points(positions), (1920, 1080), SAMPLE_HZ))


def test_posture_features_rest_pose_are_in_body_sizes():
    assert compute_static_posture(REST_POSE)["left_wrist_y"][0] == pytest.approx(1.3)


def test_posture_features_scaled_and_translated_pose_are_unchanged():
    offset = np.array([200, -40])
    expected = compute_static_posture(REST_POSE)
    actual = compute_static_posture(
        {joint: np.multiply(position, 1.7) + offset for joint, position in REST_POSE.items()}
    )
    for name in expected:
        if "in_frame" not in name:
            np.testing.assert_allclose(expected[name], actual[name], atol=1e-5, err_msg=name)
