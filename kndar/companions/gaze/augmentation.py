"""Random augmentation of gaze examples: flip, rotation, scale, translation, lighting and head box jitter."""

from dataclasses import dataclass

import cv2
import numpy as np

from kndar.companions.gaze.boxes import BOTTOM_RIGHT, TOP_LEFT
from kndar.companions.gaze.examples import GazeExample
from kndar.companions.gaze.offset_regressor import GazeOffsetRegressor
from kndar.companions.gaze.preprocessing import GazeInput, build_network_inputs
from kndar.core.arrays import Floats, Pixels
from kndar.datasets.tables.series import MIRRORED_JOINTS

FLIP_PROBABILITY = 0.5
IDENTITY_TRANSFORM_PROBABILITY = 0.3
MAX_ROTATION_DEG = 20
SCALE_RANGE = (0.9, 1.2)
MAX_TRANSLATION_FRACTION = 0.1
LOG_GAMMA_STD = 0.3
LOG_CHANNEL_GAIN_STD = 0.1
HEAD_JITTER_FRACTION = 0.1


@dataclass(frozen=True)
class _AffineTransform:
    """A similarity transform of an image. Its methods take and return normalized coordinates."""

    matrix: Floats
    """The 2 x 3 matrix, which acts on pixel coordinates."""
    size_px: np.ndarray

    def transform_points(self, points: Floats) -> Floats:
        return (_apply_matrix(self.matrix, points * self.size_px) / self.size_px).astype(np.float32)

    def transform_box(self, box: Floats) -> Floats:
        """Move and scale `box`, which stays axis-aligned."""
        scale = np.hypot(self.matrix[0, 0], self.matrix[0, 1])
        half_size = (box[BOTTOM_RIGHT] - box[TOP_LEFT]) / 2 * scale
        centre = self.transform_points((box[TOP_LEFT] + box[BOTTOM_RIGHT]) / 2)
        return np.concatenate([centre - half_size, centre + half_size], dtype=np.float32)

    def warp_image(self, image: Pixels) -> Pixels:
        size_px = self.size_px.tolist()
        return cv2.warpAffine(
            cv2.resize(image, size_px), self.matrix, size_px, borderMode=cv2.BORDER_REPLICATE
        )


def augment_example(
    example: GazeExample, regressor: GazeOffsetRegressor, input_size_px: int, generator: np.random.Generator
) -> dict[str, Floats]:
    """Return the network inputs and the targets of one random augmentation of `example`."""
    original = example.decode_input()
    annotation = example.annotation
    is_flipped = generator.random() < FLIP_PROBABILITY
    required_points = np.array([original.eye_point, annotation.gaze_point])
    transform = _sample_transform(original.size_px, required_points, is_flipped, generator)
    lookup_table = _sample_lighting_lookup_table(generator)
    head_box = _perturb_head_box(original.head_box, generator)

    joints_xy = original.joints_xy[MIRRORED_JOINTS] if is_flipped else original.joints_xy
    augmented = GazeInput(
        image=cv2.LUT(transform.warp_image(original.image), lookup_table),
        head_box=transform.transform_box(head_box),
        eye_point=transform.transform_points(original.eye_point),
        joints_xy=transform.transform_points(joints_xy),
        depth_map=None if original.depth_map is None else transform.warp_image(original.depth_map),
        body_orientation=original.body_orientation,
    )
    original_offset = regressor.predict_offset(original.eye_point, original.body_orientation)
    regressed_point = transform.transform_points(original.eye_point + original_offset)
    return build_network_inputs(augmented, input_size_px) | {
        "regressed_offset": regressed_point - augmented.eye_point,
        "gazed_box": transform.transform_box(annotation.gazed_box),
        "gaze_point": transform.transform_points(annotation.gaze_point),
    }


def _sample_transform(
    size_px: np.ndarray, required_points: Floats, is_flipped: bool, generator: np.random.Generator
) -> _AffineTransform:
    """Sample a transform. If it moves one of `required_points` out of the image, only the flip is applied."""
    rotation_deg = generator.uniform(-1, 1) * MAX_ROTATION_DEG
    scale = generator.uniform(*SCALE_RANGE)
    matrix = cv2.getRotationMatrix2D((size_px / 2).tolist(), rotation_deg, scale)
    matrix[:, 2] += generator.uniform(-MAX_TRANSLATION_FRACTION, MAX_TRANSLATION_FRACTION, size=2) * size_px
    points_px = _apply_matrix(matrix, required_points * size_px)
    is_out_of_bounds = (points_px < 0).any() or (points_px > size_px).any()
    if generator.random() < IDENTITY_TRANSFORM_PROBABILITY or is_out_of_bounds:
        matrix = np.eye(2, 3)
    if is_flipped:
        width_px, _ = size_px
        flip_matrix = np.array([[-1, 0, width_px], [0, 1, 0]])
        matrix = flip_matrix @ np.vstack([matrix, (0, 0, 1)])
    return _AffineTransform(matrix, size_px)


def _apply_matrix(matrix: Floats, points_px: Floats) -> Floats:
    linear_map = matrix[:, :2]
    translation_px = matrix[:, 2]
    return points_px @ linear_map.T + translation_px


def _sample_lighting_lookup_table(generator: np.random.Generator) -> Pixels:
    """Return a table for `cv2.LUT` that applies a random gamma and a random gain for each colour channel."""
    gamma = np.exp(generator.normal(0, LOG_GAMMA_STD))
    channel_gains = np.exp(generator.normal(0, LOG_CHANNEL_GAIN_STD, size=3))
    intensities = (np.arange(256)[:, None] / 255) ** gamma * channel_gains
    return (255 * intensities.clip(0, 1)).astype(np.uint8)[None]


def _perturb_head_box(head_box: Floats, generator: np.random.Generator) -> Floats:
    head_size = head_box[BOTTOM_RIGHT] - head_box[TOP_LEFT]
    return head_box + HEAD_JITTER_FRACTION * generator.uniform(-1, 1, size=4) * np.tile(head_size, 2)
