"""Frames in the memory of a torch device, and batches of crops sampled there."""

from collections import defaultdict
from collections.abc import Sequence

import av
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from kndar.core.arrays import Pixels
from kndar.video.frame import Border, Crop, Frame, Orientation, is_nv12

# grid_sample's coordinates run from -1 to 1 across both the crop and the frame.
FROM_GRID = np.array([[1, 0, 1], [0, 1, 1], [0, 0, 1]])
TO_GRID = np.array([[2, 0, -1], [0, 2, -1]])
GRID_SIDE = 2


class DeviceFrame(Frame):
    """A frame whose planes are tensors on `device`. Those of NVDEC's frames are used without a copy.

    The host also has the luma plane, for motion statistics. Construction waits until both are complete,
    so the tensors may be read from any CUDA stream.
    """

    def __init__(self, decoded: av.VideoFrame, t_s: float, orientation: Orientation, device: str) -> None:
        super().__init__(decoded, t_s, orientation)
        if is_nv12(self._decoded):
            # PyAV refuses the stream that torch would pass if it were given the plane itself.
            luma, chroma = (torch.from_dlpack(plane.__dlpack__()) for plane in self._decoded.planes)
            chroma = chroma.permute(2, 0, 1)
        else:
            luma = torch.from_numpy(self.planes[0])
            chroma = torch.from_numpy(np.stack(self.planes[1:]))
        self.luma_tensor = luma[None].to(device)
        """Shape (1, height, width)."""
        self.chroma_tensor = chroma.to(device)
        """Shape (2, chroma height, chroma width)."""
        self._luma_plane = _copy_to_host(luma)

    @property
    def luma_plane(self) -> Pixels:
        return self._luma_plane


def _copy_to_host(plane: Tensor) -> Pixels:
    if not plane.is_cuda:
        return plane.numpy()
    # With the padding between its rows the plane is contiguous, so it is one transfer and needs no kernel.
    height, width = plane.shape
    row_stride = plane.stride(0)
    flat = plane.as_strided([(height - 1) * row_stride + width], [1])
    pinned = torch.empty(flat.shape, dtype=torch.uint8, pin_memory=True).copy_(flat)
    return pinned.as_strided(plane.shape, plane.stride()).numpy()


def crop_frames(frames: Sequence[Frame], crops: Sequence[Crop], size_px: int, border: Border) -> Tensor:
    """Return one crop of each `DeviceFrame`, with the values that `Frame.rgb` gives.

    The result is float32 RGB from 0 to 255, with shape (len(frames), 3, size_px, size_px).
    """
    batches: dict[tuple[torch.Size, torch.Size], dict[int, DeviceFrame]] = defaultdict(dict)
    for index, frame in enumerate(frames):
        assert isinstance(frame, DeviceFrame)
        batches[frame.luma_tensor.shape, frame.chroma_tensor.shape][index] = frame
    images: dict[int, Tensor] = {}
    for batch in batches.values():
        batch_images = _crop_batch(list(batch.values()), [crops[index] for index in batch], size_px, border)
        if len(batches) == 1:
            return batch_images
        images.update(zip(batch, batch_images, strict=True))
    return torch.stack([images[index] for index in range(len(frames))])


def _crop_batch(frames: list[DeviceFrame], crops: list[Crop], size_px: int, border: Border) -> Tensor:
    """Crop `frames`, whose planes all have the same shapes."""
    luma = torch.stack([frame.luma_tensor for frame in frames])
    chroma = torch.stack([frame.chroma_tensor for frame in frames])

    def to_device(values: Sequence[object]) -> Tensor:
        return torch.from_numpy(np.array(values, np.float32)).to(luma.device, non_blocking=True)

    transforms = [
        TO_GRID @ frame.orientation.upright_to_stored @ crop.compute_transform(GRID_SIDE) @ FROM_GRID
        for frame, crop in zip(frames, crops, strict=True)
    ]
    grid = functional.affine_grid(
        to_device(transforms), [len(frames), 1, size_px, size_px], align_corners=False
    )
    # Black is subtracted before sampling and added afterwards, so that zero padding is black.
    black = to_device([frame.colour_encoding.black for frame in frames])[..., None, None]
    padding_mode = "zeros" if border == "black" else "border"
    channels = [
        functional.grid_sample(planes, grid, padding_mode=padding_mode, align_corners=False)
        for planes in (luma - black[:, :1], chroma - black[:, 1:])
    ]
    yuv = (torch.cat(channels, dim=1) + black).round()
    to_rgb = to_device([frame.colour_encoding.yuv_to_rgb for frame in frames])[..., None, None]
    rgb = (to_rgb[:, :, :3] * yuv[:, None]).sum(dim=2) + to_rgb[:, :, 3]
    return round_to_pixel_values(rgb)


def round_to_pixel_values(images: Tensor) -> Tensor:
    """Round halves up and clamp to the range 0 to 255, as OpenCV does for 8-bit images."""
    return (images + 0.5).floor().clamp(0, 255)
