"""Draw skeletons and captions on RGB images."""

import cv2
import numpy as np

from kndar.core.arrays import Floats, Pixels
from kndar.pose.joints import JOINT_INDEX, SIDES
from kndar.video.frame import Crop, Frame

SKETCH_JOINTS = (
    "nose",
    *(f"{side}_{part}" for side in SIDES for part in ("ear", "shoulder", "elbow", "wrist", "hip")),
)
_BONES_OF_ONE_SIDE = (("shoulder", "elbow"), ("elbow", "wrist"), ("shoulder", "hip"))
BONES = (
    ("left_shoulder", "right_shoulder"),
    ("left_hip", "right_hip"),
    *(("nose", f"{side}_ear") for side in SIDES),
    *((f"{side}_{start}", f"{side}_{end}") for side in SIDES for start, end in _BONES_OF_ONE_SIDE),
)
LEFT_COLOUR = (70, 160, 255)
RIGHT_COLOUR = (255, 150, 50)
WHITE = (240, 240, 240)
# Clips outlier coordinates to the integer range that OpenCV accepts.
MAX_COORDINATE_PX = 1e5
CAPTION_HEIGHT_PX = 30
CAPTION_BACKGROUND = 24
CAPTION_ORIGIN_PX = (10, 21)
CAPTION_FONT_SCALE = 0.6


def resize_frame(frame: Frame, width_px: int) -> Pixels:
    """Return all of `frame`, upright and scaled to `width_px`."""
    width, height = frame.orientation.width, frame.orientation.height
    side = max(width, height)
    square = frame.rgb(Crop(side / 2, side / 2, side), round(width_px * side / width))
    return np.ascontiguousarray(square[: round(width_px * height / width), :width_px])


def draw_skeleton(image: Pixels, xy: Floats) -> None:
    """Draw on `image` in place. `xy` holds each joint's position in pixels, and NaN if it is not visible."""
    points = {}
    for joint in SKETCH_JOINTS:
        position = xy[JOINT_INDEX[joint]].clip(-MAX_COORDINATE_PX, MAX_COORDINATE_PX)
        if not np.isnan(position).any():
            points[joint] = tuple(np.round(position).astype(int).tolist())
    for start, end in BONES:
        if start in points and end in points:
            colour = _select_bone_colour(start, end)
            cv2.line(image, points[start], points[end], colour, thickness=2, lineType=cv2.LINE_AA)
    for point in points.values():
        cv2.circle(image, point, radius=3, color=WHITE, thickness=cv2.FILLED, lineType=cv2.LINE_AA)


def _select_bone_colour(start_joint: str, end_joint: str) -> tuple[int, int, int]:
    if end_joint.startswith("left"):
        return LEFT_COLOUR
    return WHITE if start_joint.startswith("left") else RIGHT_COLOUR


def render_caption(text: str, width_px: int) -> Pixels:
    """Return an RGB image of `text`, `width_px` wide and `CAPTION_HEIGHT_PX` high."""
    image = np.full((CAPTION_HEIGHT_PX, width_px, 3), CAPTION_BACKGROUND, np.uint8)
    font = cv2.FONT_HERSHEY_SIMPLEX
    cv2.putText(image, text, CAPTION_ORIGIN_PX, font, CAPTION_FONT_SCALE, WHITE, lineType=cv2.LINE_AA)
    return image
