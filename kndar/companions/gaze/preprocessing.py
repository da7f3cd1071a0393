"""Conversion of an image and a pose to the gaze network's inputs, for training and inference."""

from functools import cache
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
import transformers

from kndar.core.arrays import Floats, Pixels
from kndar.core.types import Box
from kndar.models.hub import load_from_hub, standardize_images
from kndar.outputs.rendering.drawing import draw_skeleton
from kndar.pose.joints import compute_body_size_px, get_pair_indices

IMAGE_WIDTH_PX = 640
HEAD_INPUT_SIZE_PX = 128
DEPTH_INPUT_SIZE_PX = 224
# The side of the head crop, as a multiple of the longer side of the head box.
HEAD_CROP_SCALE = 1.2
MIN_HEAD_CROP_PX = 4


class GazeInput(NamedTuple):
    """One RGB image with a person's pose. Points and boxes are normalized by its width and height."""

    image: Pixels
    head_box: Floats
    eye_point: Floats
    joints_xy: Floats
    """The x and y of each joint, or NaN if it is not visible."""
    depth_map: Pixels | None
    body_orientation: Floats
    """The result of `estimate_body_orientation`."""

    @property
    def size_px(self) -> np.ndarray:
        """The width and height of `image`."""
        height, width, _ = self.image.shape
        return np.array([width, height])


def build_network_inputs(gaze_input: GazeInput, size_px: int) -> dict[str, Floats]:
    """Return the network's inputs by name. Images are standardized, with shape (channel, row, column)."""
    pose_image = np.zeros((size_px, size_px, 3), np.uint8)
    draw_skeleton(pose_image, gaze_input.joints_xy * size_px)
    images = {
        "head": _resize_to_square(_crop_head(gaze_input), HEAD_INPUT_SIZE_PX),
        "image": _resize_to_square(gaze_input.image, size_px),
        "pose": pose_image,
    }
    if gaze_input.depth_map is not None:
        images["depth"] = np.dstack([_resize_to_square(gaze_input.depth_map, size_px)] * 3)
    head_mask = np.zeros((1, size_px, size_px), np.float32)
    left, top, right, bottom = np.rint(gaze_input.head_box.clip(0, 1) * size_px).astype(int)
    head_mask[0, top : bottom + 1, left : right + 1] = 1
    channels_first = {name: standardize_images(image).transpose(2, 0, 1) for name, image in images.items()}
    return channels_first | {"head_mask": head_mask, "eye_point": gaze_input.eye_point.astype(np.float32)}


def compute_relative_head_box(gaze_input: GazeInput) -> Floats:
    """Return the head box relative to the midpoint of the ears, in body sizes. It is NaN with no pose."""
    joints_px = gaze_input.joints_xy * gaze_input.size_px
    corners_px = gaze_input.head_box.reshape(2, 2) * gaze_input.size_px
    ear_midpoint_px = joints_px[get_pair_indices("ear")].mean(axis=0)
    return ((corners_px - ear_midpoint_px) / compute_body_size_px(joints_px)).ravel()


def estimate_head_corners_px(joints_px: Floats, relative_head_box: Box) -> Floats:
    """Return the two corners of the head box for a pose: the inverse of `compute_relative_head_box`."""
    ear_midpoint_px = joints_px[get_pair_indices("ear")].mean(axis=0)
    return ear_midpoint_px + np.reshape(relative_head_box, (2, 2)) * compute_body_size_px(joints_px)


def collate_batch(examples: list[dict[str, Floats]], device: Any) -> dict[str, torch.Tensor]:
    """Stack the arrays of `examples` into one tensor on `device` for each name."""
    return {
        name: torch.from_numpy(np.array([example[name] for example in examples])).to(device)
        for name in examples[0]
    }


@cache
def load_depth_model(model_name: str) -> Any:
    """Load a depth estimation model from the hub or a directory, once per process."""
    from_pretrained = transformers.AutoModelForDepthEstimation.from_pretrained
    return load_from_hub(from_pretrained, model_name, "gaze.depth").eval()


def estimate_depth(model_name: str, image: Pixels) -> Pixels:
    """Return the 8-bit depth map of an RGB `image`, at the model's output resolution."""
    pixels = torch.from_numpy(standardize_images(_resize_to_square(image, DEPTH_INPUT_SIZE_PX))).permute(
        2, 0, 1
    )
    with torch.inference_mode():
        [depth_map] = load_depth_model(model_name)(pixels[None]).predicted_depth
        return normalize_depth(depth_map.numpy())


def normalize_depth(depth_map: np.ndarray) -> Pixels:
    """Rescale `depth_map` to the range 0 to 255, so that its unit is irrelevant."""
    return cv2.normalize(depth_map, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)


def _crop_head(gaze_input: GazeInput) -> Pixels:
    corners_px = gaze_input.head_box.reshape(2, 2) * gaze_input.size_px
    head_size_px = np.ptp(corners_px, axis=0).max()
    max_side_px = 2 * gaze_input.size_px.max()
    side_px = int(np.clip(HEAD_CROP_SCALE * head_size_px, MIN_HEAD_CROP_PX, max_side_px))
    return cv2.getRectSubPix(gaze_input.image, (side_px, side_px), corners_px.mean(axis=0).tolist())


def _resize_to_square(image: Pixels, side_px: int) -> Pixels:
    is_downscaling = side_px < image.shape[0]
    interpolation = cv2.INTER_AREA if is_downscaling else cv2.INTER_LINEAR
    return cv2.resize(image, (side_px, side_px), interpolation=interpolation)
