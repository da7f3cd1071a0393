"""Input batches for image models, cropped on whichever device holds the frames."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np

from kndar.core.devices import CPU
from kndar.video.frame import Crop, Frame

if TYPE_CHECKING:
    from torch import Tensor

OVERSAMPLING = 2


class FrameCrop(NamedTuple):
    """A region of a frame whose pixels have not been sampled yet."""

    frame: Frame
    crop: Crop


def crop_images(frame_crops: Sequence[FrameCrop], size_px: int, device: str) -> Tensor:
    """Return float32 RGB from 0 to 255, with shape (len(frame_crops), 3, size_px, size_px).

    Each crop is sampled at `OVERSAMPLING` times the size and averaged, so that detail does not alias.
    """
    import torch

    from kndar.video.device_frame import crop_frames, round_to_pixel_values

    sampled_px = OVERSAMPLING * size_px
    if device == CPU:
        images = [
            cv2.resize(frame.rgb(crop, sampled_px), (size_px, size_px), interpolation=cv2.INTER_AREA)
            for frame, crop in frame_crops
        ]
        return torch.from_numpy(np.array(images)).permute(0, 3, 1, 2).float()
    frames, crops = zip(*frame_crops, strict=True)
    sampled = crop_frames(frames, crops, sampled_px, "black")
    return round_to_pixel_values(torch.nn.functional.avg_pool2d(sampled, OVERSAMPLING))
