"""Ridge regression of the gaze offset on body pose, which generalizes from a small gaze dataset."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kndar.companions.gaze.annotations import IMAGE_CENTRE
from kndar.companions.gaze.body_orientation import ORIENTATION_FLIP_SIGNS
from kndar.core.arrays import Floats

OFFSET_FLIP_SIGNS = np.array([-1, 1])
# The ridge penalty is 1, so an input with a larger scale is regularized less.
EYE_POINT_SCALE = 5
ORIENTATION_SCALE = 0.7
INTERCEPT_SCALE = 10
MIN_RESIDUAL_STD = 0.05


@dataclass(frozen=True)
class GazeOffsetRegressor:
    """A linear model of the offset from the eye point to the gaze point, in normalized coordinates.

    The field names are storage format.
    """

    weights: list[list[float]]
    covariance: list[list[float]]
    """The covariance of the residuals."""

    @classmethod
    def from_examples(
        cls, eye_points: Sequence[Floats], body_orientations: Sequence[Floats], gaze_points: Sequence[Floats]
    ) -> GazeOffsetRegressor:
        """Fit the model to the examples and to their horizontal flips."""
        eye_array = np.array(eye_points)
        orientation_array = np.array(body_orientations)
        offsets = np.subtract(gaze_points, eye_points)
        flipped_eye_array = (eye_array - IMAGE_CENTRE) * OFFSET_FLIP_SIGNS + IMAGE_CENTRE
        design_matrix = np.vstack(
            [
                _build_design_matrix(eye_array, orientation_array),
                _build_design_matrix(flipped_eye_array, orientation_array * ORIENTATION_FLIP_SIGNS),
            ]
        )
        targets = np.vstack([offsets, offsets * OFFSET_FLIP_SIGNS])
        ridge_penalty = np.eye(design_matrix.shape[1])
        weights = np.linalg.solve(design_matrix.T @ design_matrix + ridge_penalty, design_matrix.T @ targets)
        residuals = targets - design_matrix @ weights
        covariance = np.cov(residuals.T) + MIN_RESIDUAL_STD**2 * np.eye(2)
        return cls(weights.tolist(), covariance.tolist())

    def predict_offset(self, eye_point: Floats, body_orientation: Floats) -> Floats:
        """Return the x and y offset from `eye_point` to the gaze point."""
        [offset] = _build_design_matrix(eye_point[None], body_orientation[None]) @ self.weights
        return offset.astype(np.float32)

    def compute_likelihood(self, residuals: Floats) -> Floats:
        """Return the Gaussian likelihood of `residuals`, scaled to a peak of 1. The last axis is x and y."""
        squared_distances = (residuals @ np.linalg.inv(self.covariance) * residuals).sum(axis=-1)
        return np.exp(-squared_distances / 2)


def _build_design_matrix(eye_points: Floats, body_orientations: Floats) -> Floats:
    return np.column_stack(
        [
            EYE_POINT_SCALE * (eye_points - IMAGE_CENTRE),
            ORIENTATION_SCALE * body_orientations,
            np.full(len(eye_points), INTERCEPT_SCALE),
        ]
    )
