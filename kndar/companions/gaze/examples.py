"""An annotated image with its pose and depth map, compressed so that thousands fit in memory."""

import posixpath
from dataclasses import dataclass

import av
import cv2
import numpy as np

from kndar.companions.gaze.annotations import GazeAnnotation
from kndar.companions.gaze.body_orientation import (
    MEDIUM_BODY_CROP,
    BodyCropGeometry,
    compute_body_crop,
    compute_head_crop,
    estimate_body_orientation,
    find_body_for_head,
)
from kndar.companions.gaze.preprocessing import IMAGE_WIDTH_PX, GazeInput, estimate_depth, normalize_depth
from kndar.companions.gaze.settings import DEPTH_FROM_FILES, GazeSettings
from kndar.config import Settings
from kndar.core.arrays import Floats, Pixels
from kndar.core.errors import InputError
from kndar.pose.batching import InferenceCoroutine, run_batched
from kndar.pose.cpu_runtime import CpuRuntime
from kndar.pose.joints import JOINTS
from kndar.pose.networks import detect_people
from kndar.storage import filesystem
from kndar.video.frame import Crop, Frame, Orientation

DETECTION_CROP = BodyCropGeometry(side=6, downward_offset=1)


@dataclass(frozen=True)
class GazeExample:
    """A training or evaluation example. See `GazeInput` for the meaning of the pose fields."""

    annotation: GazeAnnotation
    image_jpeg: bytes
    joints_xy: Floats
    depth_png: bytes | None
    body_orientation: Floats

    def decode_input(self) -> GazeInput:
        """Decompress the image and the depth map, and return them with the pose."""
        return GazeInput(
            image=_decode_image(self.image_jpeg, cv2.IMREAD_COLOR_RGB),
            head_box=self.annotation.head_box,
            eye_point=self.annotation.eye_point,
            joints_xy=self.joints_xy,
            depth_map=_decode_image(self.depth_png, cv2.IMREAD_GRAYSCALE) if self.depth_png else None,
            body_orientation=self.body_orientation,
        )


def read_example(settings: Settings, annotation: GazeAnnotation) -> GazeExample:
    """Read the image of `annotation`, resize it to `IMAGE_WIDTH_PX`, and estimate its pose and depth."""
    image = read_image(annotation.uri, cv2.IMREAD_COLOR_RGB)
    height, width, _ = image.shape
    size_px = (IMAGE_WIDTH_PX, round_to_even_px(IMAGE_WIDTH_PX * height / width))
    image = cv2.resize(image, size_px, interpolation=cv2.INTER_AREA)
    frame = Frame(av.VideoFrame.from_ndarray(image), 0, Orientation(*size_px))

    head_crop = compute_head_crop(annotation.head_box.reshape(2, 2) * size_px)
    runtime = CpuRuntime(settings.pose.weights)
    [joints] = run_batched([_estimate_pose(frame, head_crop)], runtime)
    [body_orientation] = run_batched([estimate_body_orientation(frame, head_crop, joints)], runtime)

    depth_map = None
    depth_source = settings.get_section(GazeSettings).depth
    if depth_source == DEPTH_FROM_FILES:
        raw_depth_map = read_image(_get_depth_map_uri(annotation), cv2.IMREAD_ANYDEPTH)
        depth_map = cv2.resize(normalize_depth(raw_depth_map), size_px)
    elif depth_source:
        depth_map = estimate_depth(depth_source, image)
    return GazeExample(
        annotation=annotation,
        image_jpeg=encode_image(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR)),
        joints_xy=joints[:, :2] / size_px,
        depth_png=None if depth_map is None else encode_image(".png", depth_map),
        body_orientation=body_orientation,
    )


def read_image(uri: str, imread_flags: int) -> Pixels:
    """Read and decode the image at `uri`. Raise `InputError` if it cannot be decoded."""
    content = filesystem.read_bytes(uri)
    image = _decode_image(content, imread_flags) if content else None
    if image is None:
        raise InputError(f"{uri}: not an image")
    return image


def encode_image(suffix: str, image: Pixels) -> bytes:
    """Compress a BGR or greyscale `image` in the file format that `suffix` names."""
    _, buffer = cv2.imencode(suffix, image)
    return buffer.tobytes()


def round_to_even_px(length_px: float) -> int:
    """Return the nearest positive even length, as chroma subsampling requires."""
    return max(2, 2 * round(length_px / 2))


def _decode_image(content: bytes, imread_flags: int) -> Pixels:
    return cv2.imdecode(np.frombuffer(content, np.uint8), imread_flags)


def _get_depth_map_uri(annotation: GazeAnnotation) -> str:
    dataset_prefix = annotation.uri.removesuffix(annotation.filename).removesuffix("images/")
    stem, _ = posixpath.splitext(annotation.filename)
    return f"{dataset_prefix}depth/{stem}.png"


def _estimate_pose(frame: Frame, head_crop: Crop) -> InferenceCoroutine[Floats]:
    """Return x, y and z of each joint of the person whose head is in `head_crop`, or NaN."""
    detections = yield from detect_people(frame, compute_body_crop(head_crop, DETECTION_CROP))
    candidate_crops = [crop for crop, _ in detections]
    # The detector needs a visible face, so a fixed crop below the head is the fallback.
    candidate_crops.append(compute_body_crop(head_crop, MEDIUM_BODY_CROP))
    joints = np.full((len(JOINTS), 3), np.nan)
    for crop in candidate_crops:
        body = yield from find_body_for_head(head_crop, frame, crop)
        if body:
            joints[: len(body.points)] = body.points[:, :3]
            break
    return joints
