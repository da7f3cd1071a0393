"""The first pass over a video, which finds the positions of the driver and of any passengers.

Distances are in body sizes (see `compute_body_size_px`) unless their name has a unit.
"""

from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass, replace
from typing import NamedTuple

import numpy as np

from kndar.core.arrays import Floats, compute_xy_norm
from kndar.core.types import Box
from kndar.pose.batching import InferenceCoroutine
from kndar.pose.camera_shift import NO_SHIFT_PX, CameraShiftEstimator
from kndar.pose.networks import Body, detect_people, refine_body
from kndar.video.frame import Crop, Frame, Orientation
from kndar.video.reader import Video

WHOLE_FRAME: Box = (0, 0, 1, 1)
# Probe frames are the few frames, spread over the video, that this pass examines.
MIN_PROBE_COUNT = 5
MAX_PROBE_COUNT = 24
PROBE_INTERVAL_S = 20
RETRY_PROBE_FACTOR = 4
"""An ambiguous result is recomputed from this many times as many probe frames."""
FALLBACK_PROBE_RANGE_S = 10
# A detection must exceed one of these, because at lower scores both networks detect people in furniture.
CONFIDENT_DETECTION_SCORE = 0.6
CONFIDENT_PRESENCE = 0.98
MIN_DETECTION_RATE = 0.6
"""An occupant is persistent if detected at least this often, relative to the most often detected one."""
SAME_OCCUPANT_DISTANCE = 0.7
"""How far the neck of one occupant moves between probe frames."""
MAX_LEAN_DISTANCE = 1.3
"""Further than a driver leans."""
MAX_TILT_RAD = np.radians(60)
"""About how far a driver reclines, seen from the side."""
# A rotation is applied if its score exceeds both this multiple of no rotation's, and this much a frame.
MIN_ROTATION_SCORE_RATIO = 2
MIN_ROTATION_SCORE_PER_FRAME = 0.3
BOUNDARY_PROBE_COUNT = 2
"""An occupant is present at the start or end of a video if detected in this many first or last probes."""

type Detections = dict[float, Body]
"""One occupant's bodies by frame time, with the camera shift removed."""


@dataclass(frozen=True)
class OccupantPosition:
    """One occupant's median position. It is stored as part of a `VideoAnalysis`."""

    crop: Crop
    neck: tuple[float, float]
    size_px: float

    def compute_distance(self, body: Body | OccupantPosition) -> float:
        """Return the distance to `body` in body sizes, treating the log ratio of their sizes as depth."""
        offset = compute_xy_norm(np.subtract(body.neck, self.neck)) / max(self.size_px, body.size_px)
        return float(np.hypot(offset, np.log(body.size_px / self.size_px)))

    def translate(self, offset_px: tuple[float, float]) -> OccupantPosition:
        """Return a copy that is offset by (x, y) `offset_px`."""
        x, y = self.neck
        dx, dy = offset_px
        return OccupantPosition(self.crop.translate(dx, dy), (x + dx, y + dy), self.size_px)

    @classmethod
    def from_bodies(cls, bodies: list[Body]) -> OccupantPosition:
        """Return the median position of `bodies`."""
        x, y = np.median([body.neck for body in bodies], axis=0).tolist()
        crop = Crop(*np.median([astuple(body.crop) for body in bodies], axis=0).tolist())
        return cls(crop, (x, y), float(np.median([body.size_px for body in bodies])))


@dataclass(frozen=True)
class OccupantLayout:
    """The positions of all occupants in a video. It is stored as part of a `VideoAnalysis`."""

    driver: OccupantPosition
    passengers: tuple[OccupantPosition, ...]
    driver_detection_rate: float = 1.0
    """The fraction of the probe frames in which the driver was detected."""
    shift_estimator: CameraShiftEstimator | None = None
    """Its reference frame is the one that the positions refer to."""

    def translate(self, offset_px: tuple[float, float]) -> OccupantLayout:
        """Return a copy in which every position is offset by (x, y) `offset_px`."""
        passengers = tuple(passenger.translate(offset_px) for passenger in self.passengers)
        return replace(self, driver=self.driver.translate(offset_px), passengers=passengers)


class _LayoutEstimate(NamedTuple):
    layout: OccupantLayout | None
    is_ambiguous: bool
    """Whether no driver was found, or an occupant larger than the persistent ones entered or left."""


def locate_occupants(video: Video, region: Box = WHOLE_FRAME) -> InferenceCoroutine[OccupantLayout | None]:
    """Return the occupants' layout, or None if no driver's neck is in `region` (fractions of the frame)."""
    frames = _read_probe_frames(video)
    whole_window, *end_windows = _create_search_windows(video.metadata.orientation, region)
    layout, is_ambiguous = yield from _estimate_layout(frames, [whole_window], region)
    if layout and not is_ambiguous:
        return layout
    more_frames = _iterate_probe_frames(video, RETRY_PROBE_FACTOR * len(frames))
    windows = [whole_window] if layout else [whole_window, *end_windows]
    retry = yield from _estimate_layout(more_frames, windows, region, layout)
    return retry.layout or layout


def estimate_rotation(video: Video) -> InferenceCoroutine[int]:
    """Return the number of clockwise quarter turns that makes the people in `video` upright."""
    frames = _read_probe_frames(video)[:MIN_PROBE_COUNT]
    scores = []
    for quarter_turns in range(4):
        orientation = video.metadata.orientation.rotate(quarter_turns)
        whole_window, *_ = _create_search_windows(orientation, WHOLE_FRAME)
        tilts_rad = []
        for frame in frames:
            bodies = yield from _detect_bodies(frame.reorient(orientation), whole_window)
            if bodies:
                tilts_rad.append(min(abs(body.crop.angle_rad) for body in bodies))
        scores.append(sum(np.cos(tilt_rad) for tilt_rad in tilts_rad if tilt_rad < MAX_TILT_RAD))
    best_turns = int(np.argmax(scores))
    threshold = max(MIN_ROTATION_SCORE_RATIO * scores[0], MIN_ROTATION_SCORE_PER_FRAME * len(frames))
    return best_turns if scores[best_turns] > threshold else 0


def _read_probe_frames(video: Video) -> list[Frame]:
    count = np.clip(video.metadata.header_duration_s / PROBE_INTERVAL_S, MIN_PROBE_COUNT, MAX_PROBE_COUNT)
    return list(_iterate_probe_frames(video, int(count)))


def _iterate_probe_frames(video: Video, count: int) -> Iterator[Frame]:
    """Yield up to `count` evenly spaced key frames, then early frames if there were too few."""
    duration_s = video.metadata.header_duration_s
    yielded_times_s: set[float] = set()
    for t_s in (np.arange(count) + 0.5) * duration_s / count:
        frame = video.read_key_frame_before(t_s)
        if frame and frame.t_s not in yielded_times_s:
            yielded_times_s.add(frame.t_s)
            yield frame
    missing_count = MIN_PROBE_COUNT - len(yielded_times_s)
    if missing_count > 0:
        end_s = min(duration_s, FALLBACK_PROBE_RANGE_S) if duration_s else FALLBACK_PROBE_RANGE_S
        yield from video.sample_frames(end_s / (missing_count + 1), end_s, (missing_count + 1) / end_s)


def _create_search_windows(orientation: Orientation, region: Box) -> list[Crop]:
    """Return a crop of all of `region`, then one of each end of it, in which small faces appear larger."""
    corners = np.reshape(region, (2, 2)) * (orientation.width, orientation.height)
    top_left, bottom_right = corners
    size = bottom_right - top_left
    short_side = size.min()
    squares = [
        (corners.mean(axis=0), size.max()),
        (top_left + short_side / 2, short_side),
        (bottom_right - short_side / 2, short_side),
    ]
    return [Crop(float(x), float(y), float(side)) for (x, y), side in squares]


def _detect_bodies(frame: Frame, window: Crop) -> InferenceCoroutine[list[Body]]:
    bodies = []
    detections = yield from detect_people(frame, window)
    for crop, score in detections:
        body = yield from refine_body(frame, crop)
        if body and (score > CONFIDENT_DETECTION_SCORE or body.presence > CONFIDENT_PRESENCE):
            bodies.append(body)
    return bodies


def _estimate_layout(
    frames: Iterable[Frame], windows: list[Crop], region: Box, prior: OccupantLayout | None = None
) -> InferenceCoroutine[_LayoutEstimate]:
    """Estimate the layout from `frames`, searching `windows` in rotation and every position in `prior`."""
    occupants: list[Detections] = []
    shift_estimator = prior.shift_estimator if prior else None
    prior_positions = [prior.driver, *prior.passengers] if prior else []
    shifts_px = {}
    shift_px = NO_SHIFT_PX
    for index, frame in enumerate(frames):
        bodies = yield from _detect_bodies(frame, windows[index % len(windows)])
        if bodies and not shift_estimator:
            shift_estimator = CameraShiftEstimator.from_frame(frame)
        if shift_estimator:
            shift_px = shift_estimator.estimate_shift_px(frame, shift_px)
        shifts_px[frame.t_s] = shift_px
        for body in bodies:
            _assign_to_occupant(occupants, frame.t_s, body.translate(np.negative(shift_px)))
        for position in prior_positions:
            match = yield from _find_body_at(position, frame, shift_px)
            if match:
                _assign_to_occupant(occupants, frame.t_s, match)
    if not occupants:
        return _LayoutEstimate(None, is_ambiguous=True)
    # The detector needs a face, so it often misses a driver seen from the side. Only a list can be reread.
    if len(occupants) > 1 and isinstance(frames, list):
        for detections in occupants:
            yield from _add_missed_detections(detections, frames, shifts_px)
    layout, is_ambiguous = _select_driver(occupants, sorted(shifts_px), region, frame.orientation)
    if layout:
        layout = replace(layout, shift_estimator=shift_estimator)
    return _LayoutEstimate(layout, is_ambiguous)


def _add_missed_detections(
    detections: Detections, frames: list[Frame], shifts_px: dict[float, tuple[float, float]]
) -> InferenceCoroutine[None]:
    """Run the body network at the occupant's position in each of `frames` that has no detection."""
    position = _compute_position(detections)
    for frame in frames:
        if frame.t_s not in detections:
            body = yield from _find_body_at(position, frame, shifts_px[frame.t_s])
            if body:
                detections[frame.t_s] = body


def _find_body_at(
    position: OccupantPosition, frame: Frame, shift_px: tuple[float, float]
) -> InferenceCoroutine[Body | None]:
    """Return the body at `position`, if any. Both are in coordinates without the camera's `shift_px`."""
    shifted_position = position.translate(shift_px)
    body = yield from refine_body(frame, shifted_position.crop)
    if body and shifted_position.compute_distance(body) < SAME_OCCUPANT_DISTANCE:
        return body.translate(np.negative(shift_px))
    return None


def _compute_position(detections: Detections) -> OccupantPosition:
    return OccupantPosition.from_bodies(list(detections.values()))


def _assign_to_occupant(occupants: list[Detections], t_s: float, body: Body) -> None:
    """Add `body` to the nearest of `occupants`, or add a new occupant if none is near."""
    distances = [_compute_position(detections).compute_distance(body) for detections in occupants]
    if distances and min(distances) < SAME_OCCUPANT_DISTANCE:
        occupants[int(np.argmin(distances))].setdefault(t_s, body)
    else:
        occupants.append({t_s: body})


def _is_in_region(point_px: Floats | tuple[float, float], region: Box, orientation: Orientation) -> bool:
    left, top, right, bottom = region
    x, y = np.clip(np.divide(point_px, (orientation.width, orientation.height)), 0, 1)
    return bool(left <= x <= right and top <= y <= bottom)


def _select_driver(
    occupants: list[Detections], times_s: list[float], region: Box, orientation: Orientation
) -> _LayoutEstimate:
    """Select the largest persistent occupant, or a larger one in another seat at the video's start or end."""
    positions = [_compute_position(detections) for detections in occupants]
    candidates = [
        index for index, position in enumerate(positions) if _is_in_region(position.neck, region, orientation)
    ]
    if not candidates:
        return _LayoutEstimate(None, is_ambiguous=True)

    def get_size_px(index: int) -> float:
        return positions[index].size_px

    def is_different_person(index: int, driver_index: int) -> bool:
        """Return whether occupant `index` is another person, and not the driver leaning."""
        appears_beside_driver = any(
            compute_xy_norm(occupants[index][t_s].neck - occupants[driver_index][t_s].neck)
            > get_size_px(driver_index) / 2
            for t_s in occupants[index].keys() & occupants[driver_index].keys()
        )
        is_distant = positions[driver_index].compute_distance(positions[index]) > MAX_LEAN_DISTANCE
        return appears_beside_driver or is_distant or index not in candidates

    def is_present_at_start_or_end(index: int) -> bool:
        boundaries_s = (times_s[:BOUNDARY_PROBE_COUNT], times_s[-BOUNDARY_PROBE_COUNT:])
        return any(set(boundary_s) <= occupants[index].keys() for boundary_s in boundaries_s)

    min_detection_count = MIN_DETECTION_RATE * max(len(occupants[index]) for index in candidates)
    persistent = [index for index in candidates if len(occupants[index]) >= min_detection_count]
    driver_index = max(persistent, key=get_size_px)
    larger = [
        index
        for index in candidates
        if get_size_px(index) > get_size_px(driver_index) and is_different_person(index, driver_index)
    ]
    # A person who leans into the cabin appears mid-video. A driver is present from the start, or to the end.
    driver_index = max([driver_index, *filter(is_present_at_start_or_end, larger)], key=get_size_px)
    passengers = tuple(
        position for index, position in enumerate(positions) if is_different_person(index, driver_index)
    )
    detection_rate = len(occupants[driver_index]) / len(times_s)
    return _LayoutEstimate(OccupantLayout(positions[driver_index], passengers, detection_rate), bool(larger))
