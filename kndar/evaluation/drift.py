"""Detect whether a stream's profile is far outside those that a model was trained on."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, NamedTuple

from pydantic import ConfigDict, Field, with_config

from kndar.core.types import POSE, Stream
from kndar.features.profiles import MAGNITUDE_PREFIX, STEADINESS_PREFIX, Profile


class _AngleMeasure(NamedTuple):
    weight: float
    mirrored_sign: int
    max_gap: float = math.inf


# In body sizes. Hands can be anywhere, so their gap is capped.
ANGLE_MEASURES = {
    "shoulders_x": _AngleMeasure(weight=1, mirrored_sign=1),
    "shoulders_y": _AngleMeasure(weight=1.5, mirrored_sign=-1),
    "face_x": _AngleMeasure(weight=1.5, mirrored_sign=-1),
    "wrists_x": _AngleMeasure(weight=0.3, mirrored_sign=-1, max_gap=1),
}
# Distances over those measures. A new driver gives about 0.5 with the same camera, and 1 with a similar one.
MAX_CAMERA_DISTANCE = 1.05
MIN_SUSPICIOUS_DISTANCE = 0.4
MIN_MIRROR_GAIN = 0.6
MAX_SWAPPED_VIEW_RATIO = 0.6
SINGLE_DRIVER_MARGIN = 0.9
MAX_SIDE_VIEW_SHOULDERS_X = 0.7
MIN_FRONT_VIEW_SHOULDERS_X = 0.9
# Ratios of a sensor's magnitude to the training range. One that rests at 0 may be idle for a short time.
MAX_GROWTH_RATIO = 5
MAX_STEADY_SHRINK_RATIO = 4
MAX_IDLE_SHRINK_RATIO = 7
MAX_IDLE_S = 120
MAX_STEP_RATIO = 20
UNIT_FACTORS = {9.81: "m/s2 and g", 57.3: "degrees and radians", 1000: "a unit and its thousandths"}
UNIT_LOG_TOLERANCE = 0.6


@with_config(ConfigDict(serialize_by_alias=True))
@dataclass(frozen=True)
class ProfileRanges:
    """The profiles of one stream in a model's training data. Field names and aliases are storage format."""

    driver_count: Annotated[int, Field(alias="people")]
    limits: dict[str, tuple[float, float]]
    """The minimum and maximum of each statistic."""


def compute_profile_ranges(
    profiles: Iterable[tuple[str, Stream, Profile]],
) -> tuple[tuple[Stream, ProfileRanges], ...]:
    """Aggregate (driver, stream, profile) triples by stream."""
    drivers = defaultdict(set)
    limits = defaultdict[Stream, dict[str, tuple[float, float]]](dict)
    for driver, stream, profile in profiles:
        drivers[stream].add(driver)
        for name, value in profile.items():
            low, high = limits[stream].get(name, (value, value))
            limits[stream][name] = (min(low, value), max(high, value))
    return tuple((stream, ProfileRanges(len(drivers[stream]), limits[stream])) for stream in limits)


def detect_distribution_shift(
    stream: Stream, profile: Profile, ranges_by_stream: Mapping[Stream, ProfileRanges]
) -> str | None:
    """Return a message with the likely cause if `profile` is far outside the ranges of `stream`."""
    limits = ranges_by_stream[stream].limits
    _, max_step_s = limits.get("step_s", (0, math.inf))
    if profile.get("step_s", 0) > MAX_STEP_RATIO * max_step_s:
        return f"its rows are {profile['step_s']:g} s apart, far more than in training; is t_s in seconds?"
    if stream.kind != POSE:
        return _detect_unit_mismatch(profile, limits)
    if not profile.get("has_wrists", True) and "wrists_x" in limits:
        return "it has no wrists, which the model was trained on"
    return _detect_camera_mismatch(stream, profile, ranges_by_stream)


def is_possibly_mirrored(profile: Profile, ranges: ProfileRanges) -> bool:
    """Return whether the mirror image of `profile` is at least as near to `ranges` as `profile` is."""
    return _compute_distance(profile, ranges, mirrored=True) <= _compute_distance(profile, ranges)


def _detect_camera_mismatch(
    stream: Stream, profile: Profile, ranges_by_stream: Mapping[Stream, ProfileRanges]
) -> str | None:
    ranges = ranges_by_stream[stream]
    distance = _compute_distance(profile, ranges)
    if distance < MIN_SUSPICIOUS_DISTANCE:
        return None
    if distance - _compute_distance(profile, ranges, mirrored=True) > MIN_MIRROR_GAIN:
        return "it looks like the mirror image of the training data; change `mirrored` in recordings.csv"
    distances_by_view = {
        other.view: _compute_distance(profile, other_ranges)
        for other, other_ranges in ranges_by_stream.items()
        if other.kind == POSE
    }
    nearest_view = min(distances_by_view, key=distances_by_view.__getitem__)
    if distances_by_view[nearest_view] < MAX_SWAPPED_VIEW_RATIO * distance:
        return f"it looks like the model's {nearest_view} view; are the views swapped?"
    is_side_model = max(map(abs, ranges.limits.get("shoulders_x", [1]))) < MAX_SIDE_VIEW_SHOULDERS_X
    is_front_view = abs(profile.get("shoulders_x", 0)) > MIN_FRONT_VIEW_SHOULDERS_X
    # The ranges of few drivers underestimate the variation between drivers.
    is_outside_margin = distance > MIN_SUSPICIOUS_DISTANCE + SINGLE_DRIVER_MARGIN / ranges.driver_count
    if distance > MAX_CAMERA_DISTANCE or (is_side_model and is_front_view and is_outside_margin):
        return "its camera sees the driver from another angle than in training; train on this camera"
    return None


def _compute_distance(profile: Profile, ranges: ProfileRanges, mirrored: bool = False) -> float:
    """Return the weighted Euclidean distance from `profile` to `ranges`, over `ANGLE_MEASURES`."""
    weighted_gaps = []
    for name, measure in ANGLE_MEASURES.items():
        if name in profile and name in ranges.limits:
            low, high = ranges.limits[name]
            value = profile[name] * measure.mirrored_sign if mirrored else profile[name]
            gap = max(low - value, value - high, 0)
            weighted_gaps.append(measure.weight * min(gap, measure.max_gap))
    return math.hypot(*weighted_gaps)


def _detect_unit_mismatch(profile: Profile, limits: Mapping[str, tuple[float, float]]) -> str | None:
    for key in sorted(key for key in profile.keys() & limits.keys() if key.startswith(MAGNITUDE_PREFIX)):
        quantity = key.removeprefix(MAGNITUDE_PREFIX)
        magnitude = profile[key]
        low, high = limits[key]
        is_always_steady, _ = limits[STEADINESS_PREFIX + quantity]
        if is_always_steady:
            min_magnitude = low / MAX_STEADY_SHRINK_RATIO
        else:
            min_magnitude = low / MAX_IDLE_SHRINK_RATIO if profile["duration_s"] > MAX_IDLE_S else 0
        if not min_magnitude <= magnitude <= MAX_GROWTH_RATIO * high:
            ratio = magnitude / math.sqrt(low * high)
            hint = _format_unit_hint(ratio)
            return f"{quantity} is {ratio:.2g} times its size in training{hint}; give it in the same units"
    return None


def _format_unit_hint(ratio: float) -> str:
    for factor, units in UNIT_FACTORS.items():
        if abs(abs(math.log(ratio)) - math.log(factor)) < UNIT_LOG_TOLERANCE:
            return f", as between {units}"
    return ""
