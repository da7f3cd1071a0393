import numpy as np
import pytest

from kndar.companions.gaze.offset_regressor import GazeOffsetRegressor


def test_offset_regressor_fitted_on_one_side_predicts_mirrored_offset():
    right_orientation = np.array([0.8, 0, 0.6, 1, 0, 0, 1, 0, 0])
    left_orientation = np.array([-0.8, 0, 0.6, 1, 0, 0, 1, 0, 0])
    eye_point = np.array([0.5, 0.3])
    gaze_point = eye_point + np.array([0.3, 0.1])
    regressor = GazeOffsetRegressor.from_examples(
        [eye_point] * 30, [right_orientation] * 30, [gaze_point] * 30
    )
    assert regressor.predict_offset(eye_point, left_orientation) == pytest.approx([-0.3, 0.1], abs=0.03)
