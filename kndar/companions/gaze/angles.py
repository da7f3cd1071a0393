"""Gaze angles, which add eye rotation to head rotation, and the named regions of a view."""

import numpy as np

from kndar.companions.gaze.settings import AngleRegion, GazeSettings
from kndar.config import Settings
from kndar.core.arrays import Floats
from kndar.core.grid import Columns
from kndar.core.types import Box
from kndar.features.face import compute_face_features
from kndar.features.skeleton import Skeleton

# No eye rotates further, so a larger estimate is an error, as for a closed or occluded eye.
MAX_EYE_ROTATION_DEG = 55


def get_box_regions(settings: Settings, view: str) -> dict[str, Box]:
    """Return the `gaze.regions` of `view` that are boxes in the image, by name."""
    regions = settings.get_section(GazeSettings).regions.get(view, {})
    return {name: region for name, region in regions.items() if not isinstance(region, dict)}


def get_angle_regions(settings: Settings, view: str) -> dict[str, AngleRegion]:
    """Return the `gaze.regions` of `view` that are ranges of angles, by name."""
    regions = settings.get_section(GazeSettings).regions.get(view, {})
    return {name: region for name, region in regions.items() if isinstance(region, dict)}


def compute_gaze_angles(skeleton: Skeleton, eye_measures: Columns) -> Columns:
    """Return `yaw_deg`, positive to the driver's left, and `pitch_deg`, positive downwards.

    Both are relative to the camera, and NaN where the eye rotation is missing or implausible.
    """
    head_measures = compute_face_features(skeleton)
    eye_rotation_deg = np.hypot(eye_measures["eye_yaw_deg"], eye_measures["eye_pitch_deg"])
    valid_mask = eye_rotation_deg < MAX_EYE_ROTATION_DEG
    return {
        name: np.where(valid_mask, head_measures[name] + eye_measures[f"eye_{name}"], np.nan)
        for name in ("yaw_deg", "pitch_deg")
    }


def compute_region_mask(angles: Columns, region: AngleRegion) -> Floats:
    """Return, for each time step, 1 if `angles` are in `region`, 0 if not, and NaN if they are missing."""
    range_masks = [
        (lower_deg <= angles[name]) & (angles[name] < upper_deg)
        for name, (lower_deg, upper_deg) in region.items()
    ]
    return np.where(np.isnan(angles["yaw_deg"]), np.nan, np.all(range_masks, axis=0))
