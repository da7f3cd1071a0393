"""Detect cameras that rarely see the driver, or that have moved."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from kndar.core.arrays import compute_xy_norm, nanmedian
from kndar.core.types import POSE, VideoId
from kndar.datasets.tables.series import Series
from kndar.outputs.run_results import Framing, RecordingResult
from kndar.pose.joints import compute_body_size_px, get_pair_indices

MIN_VISIBLE_FRACTION = 0.5
# In body sizes. Drivers lean, so a smaller displacement is no evidence that the camera moved.
MAX_DISPLACEMENT = 0.7
MIN_RECORDING_COUNT = 3
# Drift is measured between the first and the last of this many equal parts of a recording.
DRIFT_PART_COUNT = 3


def compute_framing(series: Series) -> Framing | None:
    """Return the driver's position and size in the pose `series`, or None if too few samples show them."""
    necks_px = series.values[:, get_pair_indices("shoulder"), :2].mean(axis=1)
    necks_px = necks_px[~np.isnan(necks_px[:, 0])]
    if len(necks_px) < DRIFT_PART_COUNT:
        return None
    first_px, *_, last_px = (np.median(part, axis=0) for part in np.array_split(necks_px, DRIFT_PART_COUNT))
    x, y = np.median(necks_px, axis=0).tolist()
    body_px = float(nanmedian(compute_body_size_px(series.values[..., :2])))
    return Framing(neck_px=(x, y), body_px=body_px, drift_px=float(compute_xy_norm(last_px - first_px)))


def find_camera_warnings(results: Sequence[RecordingResult]) -> Iterator[tuple[VideoId, str]]:
    """Yield each warning with its video id. Recordings are compared by vehicle, or else by driver."""
    framings_by_camera = defaultdict(list)
    for result in results:
        video_id = result.recording.video_id
        for stream, fraction in result.visible_fractions.items():
            if stream.kind == POSE and fraction < MIN_VISIBLE_FRACTION:
                yield video_id, f"the {stream.view} camera saw the driver {fraction:.0%} of the time"
        vehicle = result.recording.details.get("vehicle", result.recording.driver)
        for stream, framing in result.framings.items():
            framings_by_camera[vehicle, stream].append((video_id, framing))
            if framing.drift_px > MAX_DISPLACEMENT * framing.body_px:
                yield video_id, f"the {stream.view} camera seems to have moved during the recording"
    for (vehicle, stream), framings in framings_by_camera.items():
        if len(framings) < MIN_RECORDING_COUNT:
            continue
        median_px = np.median([framing.neck_px for _, framing in framings], axis=0)
        warning = f"the {stream.view} camera seems to have moved, against the other recordings of {vehicle}"
        for video_id, framing in framings:
            if compute_xy_norm(framing.neck_px - median_px) > MAX_DISPLACEMENT * framing.body_px:
                yield video_id, warning
