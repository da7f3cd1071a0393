"""Tracking of the driver from frame to frame, without switching to another occupant.

Distances are in body sizes (see `compute_body_size_px`) unless their name has a unit.
"""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from functools import cached_property

import numpy as np

from kndar.core.arrays import Floats, Pixels, compute_xy_norm
from kndar.pose.batching import InferenceCoroutine
from kndar.pose.camera_shift import NO_SHIFT_PX
from kndar.pose.driver_localization import OccupantLayout, OccupantPosition
from kndar.pose.interpolation import (
    downsample_driver_region,
    has_transient_change,
    interpolate_body,
    is_same_pose,
    move_head_joints,
)
from kndar.pose.joints import JOINTS
from kndar.pose.keypoints import CHANNELS
from kndar.pose.networks import (
    MAX_CROP_PASSES,
    Body,
    compute_crop_error,
    compute_face_crop,
    detect_people,
    measure_body,
    measure_face,
    wrap_angle,
)
from kndar.video.frame import Crop, Frame

MAX_ACQUISITION_DISTANCE = 1.1
"""How far from the driver's median position a track may start."""
MAX_STEP_DISTANCE = 0.7
"""How far the driver may move from a neighbouring sample."""
SEARCH_WINDOW_SIDE = 4
MAX_SEARCH_BACKOFF_S = 2.0
RETRY_CROP_ERROR = 3
"""From this crop error up, the same frame is measured again with a better crop."""
BLEND_CROP_ERRORS = (1.5, 3.5)
"""Between these errors, the median crop blends into the ideal one. A narrower range amplifies jitter."""
SHIFT_CHECK_INTERVAL_S = 0.45
MIN_CAMERA_SHIFT = 0.3
"""A smaller shift of the image does not move the layout."""
MAX_INTERPOLATED_MOTION = 0.1
MAX_INTERPOLATED_HEAD_MOTION = 0.25
"""The limit for head joints when the face mesh corrects their interpolation."""
MAX_HEAD_CORRECTION = 0.15


@dataclass
class Sample:
    """The tracker's state and result for one frame."""

    frame: Frame
    layout: OccupantLayout
    shift_px: tuple[float, float]
    """The camera shift, which `layout` already includes."""
    body: Body | None = None
    face: Floats | None = None
    is_interpolated: bool = True
    """Whether the body network was skipped."""

    @property
    def joints(self) -> Floats:
        """A row as in `Body.points` for each of `JOINTS`, with NaN for those not detected."""
        if self.body is None or self.face is None:
            return np.full((len(JOINTS), len(CHANNELS)), np.nan)
        return np.concatenate([self.body.points, self.face])

    @property
    def has_face(self) -> bool:
        return self.face is not None and not np.isnan(self.face[0, 0])

    @cached_property
    def thumbnail(self) -> Pixels:
        return downsample_driver_region(self.frame, self.layout.driver)


class DriverTracker:
    """Tracks the driver of `layout` through consecutive batches of frames."""

    def __init__(self, layout: OccupantLayout) -> None:
        self._initial_layout = layout
        self._layout = layout
        self._shift_px = NO_SHIFT_PX
        self._next_shift_check_s = 0.0
        self._last_sample: Sample | None = None
        self._last_detection_s: float | None = None
        self._next_search_s = 0.0
        self.body_cache: dict[tuple[float, Crop], Body | None] = {}
        """Results of `measure_body` that the caller has already computed, by frame time and crop."""

    def track_frames(self, frames: Sequence[Frame]) -> InferenceCoroutine[list[Sample]]:
        """Measure the face in each of `frames`, and the body in the last and wherever it has moved."""
        samples = [self._create_sample(frame) for frame in frames]
        if self._last_sample:
            span = [self._last_sample, *samples]
        else:
            yield from self._measure_sample(samples[0], neighbour=None)
            span = samples
        if span[-1].is_interpolated:
            yield from self._measure_sample(span[-1], neighbour=span[0])
        yield from self._fill_span(span)
        self._last_sample = span[-1]
        return samples

    def _fill_span(self, span: list[Sample]) -> InferenceCoroutine[None]:
        """Interpolate between the measured ends of `span`, or if that is invalid, bisect it."""
        if len(span) <= 2:
            return
        first, *between, last = span
        is_valid = yield from self._interpolate_samples(first, between, last)
        if is_valid:
            return
        middle = len(span) // 2
        yield from self._measure_sample(span[middle], neighbour=first if first.body else last)
        yield from self._fill_span(span[: middle + 1])
        yield from self._fill_span(span[middle:])

    def _interpolate_samples(
        self, first: Sample, between: list[Sample], last: Sample
    ) -> InferenceCoroutine[bool]:
        """Interpolate the poses of `between`, and return whether the thumbnails and face meshes agree."""
        has_face = first.has_face and last.has_face
        head_tolerance = MAX_INTERPOLATED_HEAD_MOTION if has_face else MAX_INTERPOLATED_MOTION
        if first.layout is not last.layout:
            return False
        if not is_same_pose(first.body, last.body, head_tolerance, MAX_INTERPOLATED_MOTION):
            return False
        if has_transient_change(first.thumbnail, [sample.thumbnail for sample in between], last.thumbnail):
            return False
        head_correction_px = np.zeros(2)
        for sample in between:
            sample.body = None
            if not (first.body and last.body):
                continue
            fraction = (sample.frame.t_s - first.frame.t_s) / (last.frame.t_s - first.frame.t_s)
            sample.body = interpolate_body(first.body, last.body, fraction)
            face_crop = compute_face_crop(sample.body).translate(*head_correction_px.tolist())
            sample.face = yield from measure_face(sample.frame, face_crop)
            if first.face is not None and last.face is not None and has_face:
                residuals_px = (sample.face - first.face - fraction * (last.face - first.face))[:, :2]
                mean_residual_px = compute_xy_norm(residuals_px).mean()
                is_face_lost = np.isnan(mean_residual_px)
                if is_face_lost or mean_residual_px >= MAX_HEAD_CORRECTION * first.body.size_px:
                    return False
                sample.body = move_head_joints(sample.body, residuals_px)
                head_correction_px = residuals_px.mean(axis=0)
        return True

    def _create_sample(self, frame: Frame) -> Sample:
        """Return an unmeasured sample, after moving the layout if the camera has shifted."""
        shift_estimator = self._initial_layout.shift_estimator
        if shift_estimator and frame.t_s >= self._next_shift_check_s:
            self._next_shift_check_s = frame.t_s + SHIFT_CHECK_INTERVAL_S
            shift_px = shift_estimator.estimate_shift_px(frame, self._shift_px)
            if (
                compute_xy_norm(np.subtract(shift_px, self._shift_px))
                > MIN_CAMERA_SHIFT * self._layout.driver.size_px
            ):
                self._shift_px = shift_px
                self._layout = self._initial_layout.translate(shift_px)
        return Sample(frame, self._layout, self._shift_px)

    def _measure_sample(self, sample: Sample, neighbour: Sample | None) -> InferenceCoroutine[None]:
        """Set the body and face of `sample`. `neighbour` is a measured sample that is close in time."""
        prior_body = neighbour.body if neighbour and neighbour.layout is sample.layout else None
        sample.body = yield from self._find_driver(sample.frame, sample.layout, prior_body)
        sample.is_interpolated = False
        if sample.body:
            self._last_detection_s = max(sample.frame.t_s, self._last_detection_s or 0)
            sample.face = yield from measure_face(sample.frame, compute_face_crop(sample.body))

    def _find_driver(
        self, frame: Frame, layout: OccupantLayout, prior_body: Body | None
    ) -> InferenceCoroutine[Body | None]:
        """Try the crop of `prior_body`, then the driver's median crop, then the detector."""
        driver = layout.driver
        first_crop = _blend_crop(layout, prior_body.crop) if prior_body else driver.crop
        crops = [first_crop] if first_crop == driver.crop else [first_crop, driver.crop]
        for crop in crops:
            body = yield from self._measure_driver(frame, crop, layout, prior_body)
            if body:
                return body
        if frame.t_s < self._next_search_s and not prior_body:
            return None
        detections = yield from detect_people(frame, Crop(*driver.neck, SEARCH_WINDOW_SIDE * driver.size_px))
        for crop, _ in detections:
            body = yield from self._measure_driver(frame, crop, layout, prior_body)
            if body:
                return body
        # Back off: the longer the driver has been absent, the less often the detector runs.
        if self._last_detection_s is None:
            self._last_detection_s = frame.t_s
        absent_s = frame.t_s - self._last_detection_s
        self._next_search_s = frame.t_s + min(absent_s / 2, MAX_SEARCH_BACKOFF_S)
        return None

    def _measure_driver(
        self, frame: Frame, crop: Crop, layout: OccupantLayout, prior_body: Body | None
    ) -> InferenceCoroutine[Body | None]:
        """Measure the body in `crop`, refining the crop if necessary. Return it if it is the driver's."""
        driver_body = None
        for _ in range(MAX_CROP_PASSES):
            body = self.body_cache.get((frame.t_s, crop))
            if body is None:
                body = yield from measure_body(frame, crop)
            if body is None:
                break
            driver_body = body if _is_driver(body, layout, prior_body) else None
            if compute_crop_error(crop, body.crop) < RETRY_CROP_ERROR:
                break
            crop = _blend_crop(layout, body.crop)
        return driver_body


def _blend_crop(layout: OccupantLayout, ideal: Crop) -> Crop:
    """Return the driver's median crop if it is near `ideal`, `ideal` if it is far, and otherwise a blend.

    A fixed crop keeps the network's jitter from feeding back into its input. Blending, unlike switching,
    keeps devices whose outputs differ slightly from selecting very different crops.
    """
    median = layout.driver.crop
    weight = np.interp(compute_crop_error(median, ideal), BLEND_CROP_ERRORS, (0, 1))
    rotation_rad = wrap_angle(ideal.angle_rad - median.angle_rad)
    difference = np.array([ideal.x - median.x, ideal.y - median.y, ideal.side - median.side, rotation_rad])
    return Crop(*(astuple(median) + weight * difference).tolist())


def _is_driver(body: Body, layout: OccupantLayout, prior_body: Body | None) -> bool:
    driver_distance = layout.driver.compute_distance(body)
    passenger_distances = [passenger.compute_distance(body) for passenger in layout.passengers]
    if any(distance < driver_distance / 2 for distance in passenger_distances):
        return False
    if prior_body and OccupantPosition.from_bodies([prior_body]).compute_distance(body) < MAX_STEP_DISTANCE:
        return True
    is_nearest_to_driver = all(driver_distance < distance for distance in passenger_distances)
    return is_nearest_to_driver and driver_distance < MAX_ACQUISITION_DISTANCE
