"""The GPU's frames and crops, on torch's CPU device."""

import av
import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kndar.core.devices import CPU, TORCH_CPU
from kndar.models.crops import FrameCrop, crop_images
from kndar.video.device_frame import DeviceFrame, crop_frames
from kndar.video.frame import FULL_RANGE, Crop, Frame, Orientation

NVDEC_FORMAT = "nv12"
CROPS = st.builds(Crop, st.floats(-20, 120), st.floats(-20, 80), st.floats(8, 150), st.floats(-3.2, 3.2))


def create_decoded_frame(pixel_format, width=96, height=64):
    coarse = np.random.default_rng(width).integers(0, 256, (4, 6, 3), np.uint8)
    image = cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)
    return av.VideoFrame.from_ndarray(image).reformat(format=pixel_format)


def create_frame_pair(decoded, quarter_turns=0, mirrored=False):
    orientation = Orientation(decoded.width, decoded.height, mirrored=mirrored).rotate(quarter_turns)
    return Frame(decoded, 0, orientation), DeviceFrame(decoded, 0, orientation, TORCH_CPU)


def assert_same_pixels(device_image, host_image):
    errors = np.abs(device_image.permute(1, 2, 0).numpy() - host_image)
    assert errors.max() <= 4
    assert errors.mean() < 0.25


@settings(max_examples=60)
@given(
    pixel_format=st.sampled_from([NVDEC_FORMAT, "yuv420p", "yuvj422p", "yuv420p10le", "gray"]),
    quarter_turns=st.integers(0, 3),
    mirrored=st.booleans(),
    crop=CROPS,
    border=st.sampled_from(["black", "repeat"]),
)
def test_crop_frames_any_format_and_crop_matches_host_crop(
    pixel_format, quarter_turns, mirrored, crop, border
):
    host_frame, device_frame = create_frame_pair(create_decoded_frame(pixel_format), quarter_turns, mirrored)
    [image] = crop_frames([device_frame], [crop], 32, border)
    assert_same_pixels(image, host_frame.rgb(crop, 32, border))


def test_crop_frames_mixed_resolutions_keeps_request_order():
    pairs = [create_frame_pair(create_decoded_frame(NVDEC_FORMAT, width)) for width in (96, 128, 96, 112)]
    crops = [Crop(30 + 10 * index, 30, 40) for index in range(len(pairs))]
    images = crop_frames([device_frame for _, device_frame in pairs], crops, 16, "repeat")
    for image, (host_frame, _), crop in zip(images, pairs, crops, strict=True):
        assert_same_pixels(image, host_frame.rgb(crop, 16, "repeat"))


def test_crop_frames_full_range_nv12_matches_host_crop():
    decoded = create_decoded_frame(NVDEC_FORMAT)
    decoded.color_range = FULL_RANGE
    host_frame, device_frame = create_frame_pair(decoded)
    [image] = crop_frames([device_frame], [Crop(48, 32, 120)], 32, "black")
    assert_same_pixels(image, host_frame.rgb(Crop(48, 32, 120), 32))


def test_crop_images_on_device_matches_cpu():
    host_frame, device_frame = create_frame_pair(create_decoded_frame("yuv420p"))
    crop = Crop(40, 30, 90, 0.3)
    [host_image] = crop_images([FrameCrop(host_frame, crop)], 24, CPU)
    [device_image] = crop_images([FrameCrop(device_frame, crop)], 24, TORCH_CPU)
    assert_same_pixels(device_image, host_image.permute(1, 2, 0).numpy())


def test_device_frame_nv12_uses_decoder_memory_without_copy():
    decoded = create_decoded_frame(NVDEC_FORMAT)
    frame = DeviceFrame(decoded, 0, Orientation(decoded.width, decoded.height), CPU)
    addresses = [frame.luma_tensor.data_ptr(), frame.chroma_tensor.data_ptr()]
    assert addresses == [plane.buffer_ptr for plane in decoded.planes]


@pytest.mark.parametrize("pixel_format", [NVDEC_FORMAT, "yuv420p"])
def test_device_frame_grey_equals_host_frame(pixel_format):
    host_frame, device_frame = create_frame_pair(create_decoded_frame(pixel_format), quarter_turns=1)
    np.testing.assert_array_equal(device_frame.grey(16), host_frame.grey(16))
