"""A decoded frame in host memory, and square crops sampled directly from its YUV planes."""

import copy
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Literal, NamedTuple, Self

import av
import cv2
import numpy as np

from kndar.core.arrays import Floats, Pixels

PLANAR_FORMATS = ("yuv420p", "yuvj420p", "yuv422p", "yuvj422p", "yuv444p", "yuvj444p")
# The weights of red and blue in luma, by FFmpeg's colour space id. Other ids are treated as BT.601.
LUMA_WEIGHTS = {1: (0.2126, 0.0722), 9: (0.2627, 0.0593)}
BT601_LUMA_WEIGHTS = (0.299, 0.114)
FULL_RANGE = 2
"""FFmpeg's id for sample values from 0 to 255."""

MIN_OVERSAMPLING = 4
"""A subsampled image keeps at least this many pixels along each side of an output pixel."""

Border = Literal["black", "repeat"]


@dataclass(frozen=True)
class Crop:
    """A square region of the upright frame, in pixels, rotated clockwise about its centre."""

    x: float
    y: float
    side: float
    angle_rad: float = 0.0

    def translate(self, x_px: float, y_px: float) -> Crop:
        """Return a copy whose centre is offset by `x_px` and `y_px`."""
        return Crop(self.x + x_px, self.y + y_px, self.side, self.angle_rad)

    def compute_transform(self, size_px: int) -> Floats:
        """Return the 3x3 transform from a `size_px` image of the crop to the frame.

        Integer coordinates are pixel corners.
        """
        scale = self.side / size_px
        cos = scale * np.cos(self.angle_rad)
        sin = scale * np.sin(self.angle_rad)
        half = size_px / 2
        return np.array(
            [[cos, -sin, self.x - half * (cos - sin)], [sin, cos, self.y - half * (sin + cos)], [0, 0, 1]]
        )

    def map_points_to_frame(self, points: Floats, size_px: int) -> Floats:
        """Convert (x, y) `points` in a `size_px` image of the crop to frame coordinates."""
        matrix = self.compute_transform(size_px)
        return points @ matrix[:2, :2].T + matrix[:2, 2]


@dataclass(frozen=True)
class Orientation:
    """How stored pixels are displayed: scaled, rotated counter-clockwise, then mirrored."""

    width: int
    height: int
    """`width` and `height` are those of the displayed, upright image, in pixels."""
    quarter_turns: int = 0
    mirrored: bool = False

    def rotate(self, clockwise_quarters: int) -> Orientation:
        """Return the orientation after rotating the displayed image by `clockwise_quarters` x 90 degrees."""
        width, height = (self.height, self.width) if clockwise_quarters % 2 else (self.width, self.height)
        turns = self.quarter_turns + clockwise_quarters * (1 if self.mirrored else -1)
        return Orientation(width, height, turns % 4, self.mirrored)

    @cached_property
    def flipped_orientation(self) -> Orientation:
        """The orientation of the horizontally flipped image."""
        return replace(self, mirrored=not self.mirrored)

    @cached_property
    def upright_to_stored(self) -> Floats:
        """The 3x3 transform from upright pixels to fractions of the stored image's width and height."""
        matrix = np.diag([1 / self.width, 1 / self.height, 1])
        if self.mirrored:
            matrix = np.array([[-1, 0, 1], [0, 1, 0], [0, 0, 1]]) @ matrix
        inverse_quarter_turn = np.array([[0, -1, 1], [1, 0, 0], [0, 0, 1]])
        return np.linalg.matrix_power(inverse_quarter_turn, self.quarter_turns % 4) @ matrix


class ColourEncoding(NamedTuple):
    """How a frame's YUV values map to colours."""

    black: tuple[int, int, int]
    yuv_to_rgb: Floats
    """The 3x4 affine transform from stored values to red, green and blue from 0 to 255."""


@cache
def get_colour_encoding(colour_space: int, is_full_range: bool) -> ColourEncoding:
    """Return the encoding for FFmpeg's `colour_space` id."""
    black = (0 if is_full_range else 16, 128, 128)
    red, blue = LUMA_WEIGHTS.get(colour_space, BT601_LUMA_WEIGHTS)
    luma = np.array([red, 1 - red - blue, blue])
    to_yuv = np.array([luma, ([0, 0, 1] - luma) / (2 - 2 * blue), ([1, 0, 0] - luma) / (2 - 2 * red)])
    if not is_full_range:
        to_yuv *= np.array([[219], [224], [224]]) / 255
    to_rgb = np.linalg.inv(to_yuv)
    # OpenCV applies the transform in multiples of 1/1024. Rounding here gives equal pixels on every device.
    return ColourEncoding(black, np.round(np.column_stack([to_rgb, -to_rgb @ black]) * 1024) / 1024)


def is_nv12(decoded: av.VideoFrame) -> bool:
    """Return whether `decoded` has NVDEC's 8-bit layout, in either host or device memory."""
    return (decoded.sw_format or decoded.format).name == "nv12"


def _convert_to_planar(decoded: av.VideoFrame) -> av.VideoFrame:
    if decoded.format.name in PLANAR_FORMATS:
        return decoded
    return decoded.reformat(format="yuv420p", threads=1)


class Frame:
    """One video frame. Orientation and colour conversion are applied to crops, never to the whole image."""

    def __init__(self, decoded: av.VideoFrame, t_s: float, orientation: Orientation) -> None:
        # NV12 is converted only on demand, so that NVDEC's frames can stay in device memory.
        self._decoded = decoded if is_nv12(decoded) else _convert_to_planar(decoded)
        self.t_s = t_s
        self.orientation = orientation
        is_jpeg_format = self._decoded.format.name.startswith("yuvj")
        is_full_range = is_jpeg_format or self._decoded.color_range == FULL_RANGE
        self.colour_encoding = get_colour_encoding(self._decoded.colorspace, is_full_range)

    @cached_property
    def planes(self) -> list[Pixels]:
        """The Y, U and V planes in host memory, in stored orientation."""
        return [
            np.frombuffer(plane, np.uint8).reshape(-1, plane.line_size)[: plane.height, : plane.width]
            for plane in _convert_to_planar(self._decoded).planes
        ]

    @property
    def luma_plane(self) -> Pixels:
        return self.planes[0]

    @property
    def is_hardware_decoded(self) -> bool:
        return self._decoded.format.name == "cuda"

    def reorient(self, orientation: Orientation) -> Self:
        """Return a frame that shares these pixels and has another `orientation`."""
        reoriented = copy.copy(self)
        reoriented.orientation = orientation
        return reoriented

    def flip_horizontally(self) -> Self:
        """Return a frame that shares these pixels and is flipped horizontally."""
        return self.reorient(self.orientation.flipped_orientation)

    def rgb(self, crop: Crop, size_px: int, border: Border = "black") -> Pixels:
        """Return `crop` as an RGB image of `size_px` by `size_px`, sampled bilinearly."""
        crop_to_stored = self.orientation.upright_to_stored @ crop.compute_transform(size_px)
        channels = []
        for plane, black in zip(self.planes, self.colour_encoding.black, strict=True):
            height, width = plane.shape
            matrix = crop_to_stored[:2] * [[width], [height]]
            matrix[:, 2] += matrix[:, :2].sum(axis=1) / 2 - 0.5  # OpenCV puts integers at pixel centres
            channels.append(
                cv2.warpAffine(
                    plane,
                    matrix,
                    (size_px, size_px),
                    flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
                    borderMode=cv2.BORDER_CONSTANT if border == "black" else cv2.BORDER_REPLICATE,
                    borderValue=black,
                )
            )
        return cv2.transform(cv2.merge(channels), self.colour_encoding.yuv_to_rgb)

    def grey(self, long_side_px: int, subsample: bool = False) -> Pixels:
        """Return the upright image in greyscale, resized so that its longer side is `long_side_px`.

        If `subsample`, only some of the pixels are averaged, which is faster.
        """
        stride = 1
        if subsample:
            stride = max(1, max(self.luma_plane.shape) // (MIN_OVERSAMPLING * long_side_px))
        orientation = self.orientation
        scale = long_side_px / max(orientation.width, orientation.height)
        width = max(1, round(scale * orientation.width))
        height = max(1, round(scale * orientation.height))
        stored_size = (height, width) if orientation.quarter_turns % 2 else (width, height)
        resized = cv2.resize(self.luma_plane[::stride, ::stride], stored_size, interpolation=cv2.INTER_AREA)
        upright = np.rot90(resized, orientation.quarter_turns)
        return np.ascontiguousarray(np.fliplr(upright) if orientation.mirrored else upright)

    def crop_luma(self, centre: tuple[float, float], radius_px: float) -> Pixels:
        """Return the luma within `radius_px` of the upright point `centre`, in stored orientation."""
        size = np.array(self.luma_plane.shape[::-1])
        to_stored = self.orientation.upright_to_stored
        corners = (
            np.add(centre, [[-radius_px], [radius_px]]) @ to_stored[:2, :2].T + to_stored[:2, 2]
        ) * size
        top_left = np.clip(corners.min(axis=0), 0, size - 1).astype(int)
        left, top = top_left
        right, bottom = np.maximum(corners.max(axis=0).astype(int), top_left + 1)
        return self.luma_plane[top:bottom, left:right]
