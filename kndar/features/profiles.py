"""A stream's profile: the summary statistics of a feature table that drift detection compares."""

import re
from collections import defaultdict

import numpy as np

from kndar.core.arrays import Floats, nanmean
from kndar.core.grid import compute_median_period_s
from kndar.datasets.tables.series import Series
from kndar.features.base import StreamData
from kndar.features.skeleton import Skeleton
from kndar.readers.base import KEYPOINTS

Profile = dict[str, float]
"""Statistics by name. The names are stored in model cards."""

MAX_SENSOR_ROWS = 100_000
PEAK_QUANTILE = 0.98
# A quantity is steady if this quantile of its magnitude exceeds this fraction of its peak.
TROUGH_QUANTILE = 0.1
MIN_STEADY_FRACTION = 0.25
# The key of a sensor's statistic is a prefix and the name of a quantity. These strings are storage format.
MAGNITUDE_PREFIX = "size of "
STEADINESS_PREFIX = "steadiness of "
UNNAMED_QUANTITY = "its channels"


def compute_profile(data: StreamData) -> Profile:
    """Return the finite statistics of a pose or sensor stream. Other streams have none."""
    if series := data.series.get(KEYPOINTS):
        profile = _compute_camera_profile(data.skeleton, series)
    elif series := data.series.get("sensors"):
        profile = _compute_sensor_profile(series)
    else:
        return {}
    if len(series.times_s) > 1 and (series.names or series.is_user_provided):
        profile["step_s"] = compute_median_period_s(series.times_s, data.sample_hz)
    return {name: float(value) for name, value in profile.items() if np.isfinite(value)}


def _compute_camera_profile(skeleton: Skeleton, series: Series) -> Profile:
    """Return the median vectors that depend on the camera's angle, in body sizes."""

    def compute_median(vectors: Floats) -> Floats:
        valid_vectors = vectors[~np.isnan(vectors[:, 0])]
        if len(valid_vectors) <= skeleton.visible_mask.sum() / 2:
            return np.full(2, np.nan)
        return np.median(valid_vectors, axis=0) / skeleton.body_px

    if not skeleton.visible_mask.any():
        return {}
    shoulders_x, shoulders_y = compute_median(skeleton["left_shoulder"] - skeleton["right_shoulder"])
    face_x, _ = compute_median(skeleton["nose"] - skeleton.compute_midpoint("ear"))
    wrists_x, _ = compute_median(skeleton.compute_midpoint("wrist") - skeleton.neck)
    return {
        "shoulders_x": shoulders_x,
        "shoulders_y": shoulders_y,
        "face_x": face_x,
        "wrists_x": wrists_x,
        "has_wrists": not series.is_user_provided or not np.isnan(skeleton.compute_midpoint("wrist")).all(),
    }


def _compute_sensor_profile(series: Series) -> Profile:
    """Return each quantity's magnitude, as of `acc` for `acc_x` to `acc_z`, and whether it stays above 0."""
    columns_by_quantity = defaultdict(list)
    for index, name in enumerate(series.names):
        quantity = re.sub(r"(^|_)([xyz]|\d+)$", "", name) or UNNAMED_QUANTITY
        columns_by_quantity[quantity].append(index)
    stride = 1 + len(series.values) // MAX_SENSOR_ROWS
    profile: Profile = {}
    for quantity, columns in columns_by_quantity.items():
        magnitudes = np.sqrt(nanmean(series.values[::stride, columns] ** 2, axis=1))
        magnitudes = magnitudes[~np.isnan(magnitudes)]
        peak = float(np.quantile(magnitudes, PEAK_QUANTILE)) if len(magnitudes) else 0
        if peak > 0:
            profile[MAGNITUDE_PREFIX + quantity] = peak
            is_steady = np.quantile(magnitudes, TROUGH_QUANTILE) > peak * MIN_STEADY_FRACTION
            profile[STEADINESS_PREFIX + quantity] = float(is_steady)
    profile["duration_s"] = float(np.ptp(series.times_s)) if profile else 0
    return profile
