"""Feature groups that indicate which named region of a view the driver is looking at."""

import numpy as np

from kndar.companions.gaze.angles import (
    compute_gaze_angles,
    compute_region_mask,
    get_angle_regions,
    get_box_regions,
)
from kndar.companions.gaze.reader import REGION_COLUMN, GazeReader
from kndar.config import Settings
from kndar.core.grid import Columns, find_nearest_rows
from kndar.features.base import FeatureGroup, Features, StreamData
from kndar.features.dynamics import compute_context_features, compute_motion_features
from kndar.features.face import EyesGroup

MEASURE_PREFIX = "looking_at_"


class _GazeRegionGroup(FeatureGroup):
    @classmethod
    def describe_measure(cls, measure: str) -> str | None:
        if not measure.startswith(MEASURE_PREFIX):
            return None
        return f"look at the {measure.removeprefix(MEASURE_PREFIX)}"


class GazeGroup(_GazeRegionGroup):
    """Computes the features of the regions that are boxes in the image."""

    name = "gaze"
    inputs = (GazeReader.name,)

    @classmethod
    def is_on(cls, settings: Settings, view: str) -> bool:
        return bool(get_box_regions(settings, view))

    def features(self, data: StreamData) -> Features:
        table = data.readings[GazeReader.name]
        row_indices = find_nearest_rows(table["t_s"].to_numpy(), data.steps, data.sample_hz)
        # A time step with no nearby row has index -1, which selects the appended None.
        gazed_regions = np.array([*table[REGION_COLUMN].to_pylist(), None], object)[row_indices]
        missing_mask = np.array([region is None for region in gazed_regions])
        region_masks = {
            region: np.where(missing_mask, np.nan, gazed_regions == region)
            for region in get_box_regions(data.settings, data.stream.view)
        }
        return _build_region_features(data, region_masks)


class GazeAnglesGroup(_GazeRegionGroup):
    """Computes the features of the regions that are ranges of angles."""

    version = 2
    name = "gaze_angles"
    inputs = EyesGroup.inputs
    settings = ("gaze.regions.{view}",)

    @classmethod
    def is_on(cls, settings: Settings, view: str) -> bool:
        return bool(get_angle_regions(settings, view))

    def features(self, data: StreamData) -> Features:
        angles = compute_gaze_angles(data.skeleton, dict(EyesGroup().features(data).measures))
        regions = get_angle_regions(data.settings, data.stream.view)
        region_masks = {name: compute_region_mask(angles, region) for name, region in regions.items()}
        return _build_region_features(data, region_masks)


def _build_region_features(data: StreamData, region_masks: Columns) -> Features:
    """Return the features of `region_masks`, which are 1 or 0 per time step, and NaN with no estimate."""
    measures = {f"{MEASURE_PREFIX}{name}": mask for name, mask in region_masks.items()}
    enabled_groups = data.settings.features.groups
    motion_columns = compute_motion_features(measures, data.sample_hz) if "motion" in enabled_groups else {}
    context_columns = (
        compute_context_features(measures, data.sample_hz) if "context" in enabled_groups else {}
    )
    dwell_times_s = {
        f"{name} ({data.stream.view})": float(np.nansum(mask)) / data.sample_hz
        for name, mask in region_masks.items()
    }
    return Features(measures, data.skeleton.visible_mask, motion_columns | context_columns, dwell_times_s)
