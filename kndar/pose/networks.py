"""The input crops of the detector, body and face networks, and the decoding of their outputs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kndar.core.arrays import Floats, compute_xy_norm
from kndar.pose.batching import InferenceCoroutine, InferenceRequest
from kndar.pose.joints import (
    BODY_JOINTS,
    FACE_MESH_POINTS,
    JOINT_INDEX,
    compute_body_size_px,
    get_pair_indices,
)
from kndar.pose.weights import BODY, DETECTOR, FACE
from kndar.video.frame import Crop, Frame

MIN_DETECTION_SCORE = 0.4
MIN_PRESENCE = 0.5
SAME_FACE_IOU = 0.3
MAX_PEOPLE = 6

ANCHORS_PER_CELL_BY_STRIDE_PX = {8: 2, 16: 2, 32: 6}
# For each anchor the detector outputs six (x, y) pairs. These are the indices of the first four.
DETECTOR_PAIR_COUNT = 6
FACE_CENTRE, FACE_SIZE, HIP_CENTRE, ABOVE_HEAD = range(4)
BODY_OUTPUT_CHANNELS = 5
"""x, y, depth, and the logits that the point is unoccluded and that it is inside the image."""
FACE_OUTPUT_CHANNELS = 3
"""x, y and depth."""

BODY_CROP_SCALE = 2.5
"""The side of a body crop, relative to the distance from the hips to the point above the head."""
# The side of a face crop is the largest of these multiples of three distances.
EAR_TO_EAR_SCALE = 1.6
EAR_TO_NOSE_SCALE = 1.9
EYES_TO_MOUTH_SCALE = 4.2
# The centre of a face crop is this weighted mean.
EYES_WEIGHT = 0.55
MOUTH_WEIGHT = 0.45

# Each of these deviations from the ideal crop is a crop error of 1: an offset as a fraction of the side,
# a log ratio of the sides, and a rotation.
CROP_OFFSET_TOLERANCE = 0.06
CROP_LOG_SCALE_TOLERANCE = 0.15
CROP_ROTATION_TOLERANCE_RAD = 0.2
CONVERGED_CROP_ERROR = 2
MAX_CROP_PASSES = 3


def _compute_anchor_centres_px() -> Floats:
    levels = []
    for stride_px, anchors_per_cell in ANCHORS_PER_CELL_BY_STRIDE_PX.items():
        coordinates = np.arange(stride_px / 2, DETECTOR.size_px, stride_px)
        cell_centres = np.stack(np.meshgrid(coordinates, coordinates), axis=-1).reshape(-1, 2)
        levels.append(cell_centres.repeat(anchors_per_cell, axis=0))
    return np.concatenate(levels)


ANCHORS_PX = _compute_anchor_centres_px()


@dataclass(frozen=True)
class Body:
    """One person's pose in one frame."""

    points: Floats
    """x, y, depth (all in pixels of the frame) and score, for each of `BODY_JOINTS`."""
    crop: Crop
    """The ideal input crop of the body network for this pose."""
    presence: float
    """The probability that the input crop contained a person."""

    def translate(self, offset_px: Floats) -> Body:
        """Return a copy that is offset by (x, y) `offset_px`."""
        dx, dy = offset_px.tolist()
        return Body(self.points + np.array([dx, dy, 0, 0]), self.crop.translate(dx, dy), self.presence)

    @cached_property
    def neck(self) -> Floats:
        """The midpoint of the shoulders."""
        return self.points[get_pair_indices("shoulder"), :2].mean(axis=0)

    @cached_property
    def size_px(self) -> float:
        return max(float(compute_body_size_px(self.points[:, :2])), 1)


def _apply_sigmoid(logits: Floats) -> Floats:
    return (1 + np.tanh(logits / 2)) / 2


def _create_upright_crop(centre: Floats, up_vector: Floats, side_px: float) -> Crop:
    x, y = centre.tolist()
    up_x, up_y = up_vector
    return Crop(x, y, max(float(side_px), 1), float(np.arctan2(up_x, -up_y)))


def _create_body_crop(hip_centre: Floats, above_head: Floats) -> Crop:
    up_vector = above_head - hip_centre
    return _create_upright_crop(hip_centre, up_vector, BODY_CROP_SCALE * float(compute_xy_norm(up_vector)))


def detect_people(frame: Frame, window: Crop) -> InferenceCoroutine[list[tuple[Crop, float]]]:
    """Return an initial body crop and a score for each face in `window`, in order of decreasing score."""
    output = yield InferenceRequest(DETECTOR, frame, window)
    anchor_scores = _apply_sigmoid(output.scores)
    anchor_indices = np.flatnonzero(anchor_scores > MIN_DETECTION_SCORE)
    anchor_indices = anchor_indices[np.argsort(-anchor_scores[anchor_indices])]
    scores = anchor_scores[anchor_indices]
    offsets = output.coordinates.reshape(-1, DETECTOR_PAIR_COUNT, 2)[anchor_indices]
    points = offsets + ANCHORS_PX[anchor_indices, None]
    face_sizes = offsets[:, FACE_SIZE]
    top_left = points[:, FACE_CENTRE] - face_sizes / 2
    bottom_right = points[:, FACE_CENTRE] + face_sizes / 2
    areas = face_sizes.prod(axis=1)

    # Weighted non-maximum suppression.
    is_unassigned = np.ones(len(anchor_indices), bool)
    people: list[tuple[Crop, float]] = []
    while is_unassigned.any() and len(people) < MAX_PEOPLE:
        best = is_unassigned.argmax()
        overlap_sizes = np.minimum(bottom_right, bottom_right[best]) - np.maximum(top_left, top_left[best])
        intersections = overlap_sizes.clip(0).prod(axis=1)
        unions = areas + areas[best] - intersections
        is_same_face = is_unassigned & (intersections > SAME_FACE_IOU * unions)
        is_same_face[best] = True
        is_unassigned &= ~is_same_face
        mean_points = np.average(points[is_same_face], axis=0, weights=scores[is_same_face])
        body_axis = window.map_points_to_frame(mean_points[[HIP_CENTRE, ABOVE_HEAD]], DETECTOR.size_px)
        people.append((_create_body_crop(*body_axis), scores[best]))
    return people


def measure_body(frame: Frame, crop: Crop) -> InferenceCoroutine[Body | None]:
    """Run the body network on `crop` of `frame`. Return None if it contains no person."""
    output = yield InferenceRequest(BODY, frame, crop)
    presence = output.scores[0]
    if presence < MIN_PRESENCE:
        return None
    values = output.coordinates.reshape(-1, BODY_OUTPUT_CHANNELS)
    xy = crop.map_points_to_frame(values[:, :2], BODY.size_px)
    depth = values[:, 2] * crop.side / BODY.size_px
    visibility_logits = values[:, 3:]
    scores = _apply_sigmoid(visibility_logits.min(axis=1))
    joint_count = len(BODY_JOINTS)
    # The two points after the joints define the next crop.
    ideal_crop = _create_body_crop(hip_centre=xy[joint_count], above_head=xy[joint_count + 1])
    return Body(np.column_stack([xy, depth, scores])[:joint_count], ideal_crop, presence)


def compute_face_crop(body: Body) -> Crop:
    """Return the input crop of the face network, from the head joints of `body`."""
    eyes = body.points[get_pair_indices("eye"), :2].mean(axis=0)
    mouth = body.points[get_pair_indices("mouth"), :2].mean(axis=0)
    ears = body.points[get_pair_indices("ear"), :2]
    nose = body.points[JOINT_INDEX["nose"], :2]
    sides_px = (
        EAR_TO_EAR_SCALE * compute_xy_norm(ears[0] - ears[1]),
        EAR_TO_NOSE_SCALE * compute_xy_norm(ears - nose).max(),
        EYES_TO_MOUTH_SCALE * compute_xy_norm(eyes - mouth),
    )
    centre = EYES_WEIGHT * eyes + MOUTH_WEIGHT * mouth
    return _create_upright_crop(centre, eyes - mouth, float(np.max(sides_px)))


def measure_face(frame: Frame, crop: Crop) -> InferenceCoroutine[Floats]:
    """Return a row as in `Body.points` for each of `FACE_MESH_POINTS`; all NaN if `crop` has no face."""
    output = yield InferenceRequest(FACE, frame, crop)
    presence = _apply_sigmoid(output.scores)[0]
    values = output.coordinates.reshape(-1, FACE_OUTPUT_CHANNELS)[list(FACE_MESH_POINTS.values())]
    xy = crop.map_points_to_frame(values[:, :2], FACE.size_px)
    depth = values[:, 2] * crop.side / FACE.size_px
    points = np.column_stack([xy, depth, np.full(len(xy), presence)])
    return points if presence >= MIN_PRESENCE else np.full_like(points, np.nan)


def refine_body(frame: Frame, crop: Crop) -> InferenceCoroutine[Body | None]:
    """Measure the body in `crop`, and again in its ideal crop until that converges. Return the last body."""
    body = None
    for _ in range(MAX_CROP_PASSES):
        measured_body = yield from measure_body(frame, crop)
        if measured_body is None:
            break
        body = measured_body
        if compute_crop_error(crop, body.crop) < CONVERGED_CROP_ERROR:
            break
        crop = body.crop
    return body


def wrap_angle(angle_rad: float) -> float:
    """Return the equivalent of `angle_rad` from -pi up to pi."""
    return (angle_rad + np.pi) % (2 * np.pi) - np.pi


def compute_crop_error(actual: Crop, ideal: Crop) -> float:
    """Return how far `actual` is from `ideal`. Up to 1, the body network's output hardly changes."""
    offset = np.hypot(actual.x - ideal.x, actual.y - ideal.y) / ideal.side
    log_scale = abs(np.log(actual.side / ideal.side))
    rotation_rad = abs(wrap_angle(actual.angle_rad - ideal.angle_rad))
    return float(
        max(
            offset / CROP_OFFSET_TOLERANCE,
            log_scale / CROP_LOG_SCALE_TOLERANCE,
            rotation_rad / CROP_ROTATION_TOLERANCE_RAD,
        )
    )
