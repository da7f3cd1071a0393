"""A cabin with a driver and a passenger, in simple shapes that the pose network detects as people."""

from dataclasses import dataclass

import cv2
import numpy as np

from kndar.core.arrays import Floats, Pixels

Colour = tuple[int, int, int]
Point = tuple[float, float, float]
"""An offset from the neck in shoulder widths: to the figure's left, down, and forward."""

SIZE_PX = (640, 360)
SUBPIXEL_BITS = 4
CABIN_TOP_COLOUR = (150, 152, 158)
CABIN_BOTTOM_COLOUR = (70, 72, 78)
WINDOW_COLOUR = (190, 210, 228)
BACKREST_COLOUR = (48, 48, 54)
TROUSERS_COLOUR = (60, 75, 115)
STEERING_WHEEL_COLOUR = (25, 25, 28)
SCLERA_COLOUR = (240, 240, 240)
IRIS_COLOUR = (45, 30, 25)
LIP_COLOUR = (165, 85, 85)
MOUTH_COLOUR = (60, 20, 25)
# The sign of the first coordinate on each side of the figure.
RIGHT = -1
LEFT = 1


@dataclass(frozen=True)
class DrawnPerson:
    """The RGB colours, shoulder width and neck position of a synthetic person."""

    skin: Colour
    hair: Colour
    shirt: Colour
    shoulders_px: float
    neck_px: tuple[float, float]


@dataclass(frozen=True)
class DemoCamera:
    """The projection of the cabin into one view."""

    parallax: float
    """A point shifts horizontally by this fraction of its forward offset."""
    zoom: float
    shift_px: tuple[float, float]


@dataclass(frozen=True)
class DrawnPosture:
    """The joint positions, and the mouth opening from 0 to 1. The default has both hands on the wheel."""

    right_elbow: Point = (-0.72, 0.72, 0.2)
    right_wrist: Point = (-0.42, 1.1, 0.7)
    left_elbow: Point = (0.72, 0.72, 0.2)
    left_wrist: Point = (0.42, 1.1, 0.7)
    head: Point = (0, -0.55, 0)
    mouth_open: float = 0.0


class _Canvas:
    """Draws shapes whose coordinates are `Point`s and whose sizes are in shoulder widths."""

    def __init__(self, image: Pixels, person: DrawnPerson, camera: DemoCamera) -> None:
        self._image = image
        self._parallax = camera.parallax
        self._shoulder_width_px = person.shoulders_px * camera.zoom
        centre = np.array(SIZE_PX) / 2
        self._origin = (person.neck_px - centre) * camera.zoom + centre + camera.shift_px

    def _project_point(self, point: Floats | Point) -> tuple[int, int]:
        """Return the image position of `point`, in fixed point with `SUBPIXEL_BITS` fractional bits."""
        left, down, forward = point
        x, y = self._origin + self._shoulder_width_px * np.array([left + self._parallax * forward, down])
        return round(x * 2**SUBPIXEL_BITS), round(y * 2**SUBPIXEL_BITS)

    def _scale_to_px(self, size: float) -> int:
        return max(1, round(size * self._shoulder_width_px))

    def draw_line(self, start: Floats | Point, end: Floats | Point, width: float, colour: Colour) -> None:
        cv2.line(
            self._image,
            self._project_point(start),
            self._project_point(end),
            colour,
            self._scale_to_px(width),
            cv2.LINE_AA,
            SUBPIXEL_BITS,
        )

    def draw_limb(self, start: Floats | Point, end: Floats | Point, width: float, colour: Colour) -> None:
        """Draw a line that is shaded like a cylinder."""
        for fraction, brightness in ((1, 0.7), (0.8, 0.9), (0.45, 1)):
            self.draw_line(start, end, width * fraction, _scale_brightness(colour, brightness))

    def draw_ellipse(
        self,
        centre: Floats | Point,
        radii: tuple[float, float],
        colour: Colour,
        outline_width: float | None = None,
    ) -> None:
        """Draw a filled ellipse, or only its outline if `outline_width` is set."""
        axes = [round(radius * self._shoulder_width_px * 2**SUBPIXEL_BITS) for radius in radii]
        thickness = cv2.FILLED if outline_width is None else self._scale_to_px(outline_width)
        cv2.ellipse(
            self._image,
            self._project_point(centre),
            axes,
            0,
            0,
            360,
            colour,
            thickness,
            cv2.LINE_AA,
            SUBPIXEL_BITS,
        )

    def draw_polygon(self, corners: list[Point], colour: Colour) -> None:
        vertices = np.array([self._project_point(corner) for corner in corners])
        cv2.fillPoly(self._image, [vertices], colour, cv2.LINE_AA, SUBPIXEL_BITS)


def _scale_brightness(colour: Colour, brightness: float) -> Colour:
    red, green, blue = (min(255, round(value * brightness)) for value in colour)
    return red, green, blue


def draw_cabin(camera: DemoCamera, passenger: DrawnPerson | None) -> Pixels:
    """Return an RGB image of everything behind the driver."""
    width, height = SIZE_PX
    vertical_gradient = np.linspace(CABIN_TOP_COLOUR, CABIN_BOTTOM_COLOUR, height)
    image = np.repeat(vertical_gradient[:, None], width, axis=1).astype(np.uint8)
    cv2.rectangle(image, (40, 15), (width - 40, 120), WINDOW_COLOUR, cv2.FILLED)
    if passenger:
        draw_person(image, passenger, camera, DrawnPosture(), has_steering_wheel=False)
    return image


def draw_person(
    image: Pixels,
    person: DrawnPerson,
    camera: DemoCamera,
    posture: DrawnPosture,
    has_steering_wheel: bool = True,
    gaze_direction: Floats | None = None,
) -> None:
    """Draw a seated person on `image`. `gaze_direction` (x, y in the image) shifts the face and irises."""
    canvas = _Canvas(image, person, camera)
    canvas.draw_line((0, 0.45, -0.3), (0, 1.6, -0.3), 1.35, BACKREST_COLOUR)
    for side in (RIGHT, LEFT):
        canvas.draw_limb((0.22 * side, 1.6, 0), (0.35 * side, 2.3, 0.6), 0.42, TROUSERS_COLOUR)
    _draw_torso(canvas, person)
    _draw_head(canvas, person, posture.head)
    gaze = np.zeros(3) if gaze_direction is None else np.append(gaze_direction, 0)
    _draw_face(canvas, person, posture, gaze)
    _draw_arm(canvas, person, RIGHT, posture.right_elbow, posture.right_wrist)
    _draw_arm(canvas, person, LEFT, posture.left_elbow, posture.left_wrist)
    if has_steering_wheel:
        canvas.draw_ellipse((0, 1.62, 0.9), (0.55, 0.36), STEERING_WHEEL_COLOUR, outline_width=0.07)


def _draw_torso(canvas: _Canvas, person: DrawnPerson) -> None:
    half_outline = [(0.15, -0.1), (0.52, 0.02), (0.46, 0.6), (0.42, 1.5)]
    for width, brightness in ((1, 0.8), (0.8, 0.92), (0.5, 1)):
        left_corners = [(width * x, y, 0.0) for x, y in half_outline]
        right_corners = [(-width * x, y, 0.0) for x, y in reversed(half_outline)]
        canvas.draw_polygon(left_corners + right_corners, _scale_brightness(person.shirt, brightness))


def _draw_arm(canvas: _Canvas, person: DrawnPerson, side: int, elbow: Point, wrist: Point) -> None:
    shoulder = np.array([0.46 * side, 0.1, 0])
    sleeve_end = 0.45 * shoulder + 0.55 * np.array(elbow)
    canvas.draw_limb(shoulder, elbow, 0.22, person.skin)
    canvas.draw_limb(shoulder, sleeve_end, 0.28, person.shirt)
    canvas.draw_limb(elbow, wrist, 0.18, person.skin)

    forearm_direction = np.subtract(wrist, elbow)
    forearm_direction /= np.linalg.norm(forearm_direction)
    perpendicular = np.array([forearm_direction[1], -forearm_direction[0], 0])
    palm = wrist + 0.1 * forearm_direction
    canvas.draw_ellipse(palm, (0.1, 0.1), person.skin)
    for finger_offset in (-0.07, -0.025, 0.025, 0.07):
        knuckle = wrist + 0.12 * forearm_direction + finger_offset * perpendicular
        fingertip = wrist + 0.3 * forearm_direction + 1.3 * finger_offset * perpendicular
        canvas.draw_limb(knuckle, fingertip, 0.05, person.skin)


def _draw_head(canvas: _Canvas, person: DrawnPerson, centre: Point) -> None:
    """Draw the neck, hair, ears and skin."""
    neck_base = (0, -0.06, 0)
    canvas.draw_limb(neck_base, centre, 0.24, _scale_brightness(person.skin, 0.9))
    canvas.draw_ellipse(np.add(centre, (0, -0.08, 0)), (0.27, 0.29), person.hair)
    for side in (RIGHT, LEFT):
        ear = np.add(centre, (0.245 * side, 0.03, 0))
        canvas.draw_ellipse(ear, (0.04, 0.07), _scale_brightness(person.skin, 0.85))
    for size, brightness in ((1, 0.85), (0.9, 0.94), (0.7, 1)):
        colour = _scale_brightness(person.skin, brightness)
        canvas.draw_ellipse(np.add(centre, (0, 0.04, 0.03)), (0.23 * size, 0.3 * size), colour)
    hairline = np.add(centre, (0, -0.23, 0))
    canvas.draw_ellipse(hairline, (0.2, 0.08), person.hair)


def _draw_face(canvas: _Canvas, person: DrawnPerson, posture: DrawnPosture, gaze: Floats) -> None:
    """Draw the eyes, eyebrows, nose and mouth, shifted along the 3D vector `gaze`."""
    centre = np.add(posture.head, (0, 0, 0.12)) + 0.05 * gaze
    for side in (RIGHT, LEFT):
        eye = np.add(centre, (0.095 * side, -0.01, 0))
        canvas.draw_ellipse(eye, (0.062, 0.04), _scale_brightness(person.skin, 0.75))
        canvas.draw_ellipse(eye, (0.048, 0.022), SCLERA_COLOUR)
        canvas.draw_ellipse(eye + gaze * (0.025, 0.01, 0), (0.022, 0.022), IRIS_COLOUR)
        eyebrow_start = np.add(eye, (-0.05 * side, -0.065, 0))
        eyebrow_end = np.add(eye, (0.055 * side, -0.06, 0))
        canvas.draw_line(eyebrow_start, eyebrow_end, 0.02, person.hair)

    nose_bridge = np.add(centre, (0.015, 0.01, 0))
    nose_tip = np.add(centre, (0.025, 0.1, 0.03))
    nostrils = np.add(centre, (0, 0.115, 0.03))
    canvas.draw_line(nose_bridge, nose_tip, 0.015, _scale_brightness(person.skin, 0.8))
    canvas.draw_ellipse(nostrils, (0.045, 0.018), _scale_brightness(person.skin, 0.68))

    mouth = np.add(centre, (0, 0.2 + 0.02 * posture.mouth_open, 0))
    canvas.draw_ellipse(mouth, (0.08, 0.026 + 0.05 * posture.mouth_open), LIP_COLOUR)
    canvas.draw_ellipse(mouth, (0.065, 0.005 + 0.05 * posture.mouth_open), MOUTH_COLOUR)
