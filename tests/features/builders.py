"""Builders of inputs and feature tables for the tests of `kndar.features`."""

import numpy as np
import pyarrow.parquet as pq

from kndar.config import Settings
from kndar.datasets.dataset import Source
from kndar.datasets.tables.series import read_series
from kndar.features.base import StreamData
from kndar.features.table import build_feature_table
from kndar.pose.joints import JOINT_INDEX, JOINTS

SAMPLE_HZ = 6
FRAME_WIDTH_PX = 640
FRAME_HEIGHT_PX = 480


def build_static_points(positions, step_count=3):
    """Return key points that stay at `positions`, by joint. All other joints are NaN."""
    points = np.full((step_count, len(JOINTS), 4), np.nan, np.float32)
    for joint, (x, y) in positions.items():
        points[:, JOINT_INDEX[joint]] = (x, y, 0, 1)
    return points


def load_keypoint_series(directory, table, size_px=(FRAME_WIDTH_PX, FRAME_HEIGHT_PX), mirrored=False):
    """Write `table` to `directory`, and read it back as a user's key point file."""
    path = directory / "points.parquet"
    pq.write_table(table, path)
    source = Source("dash", "keypoints", str(path), "1", size_px=size_px, mirrored=mirrored)
    return read_series(source, source.uri, 1, Settings())


def compute_features(table_name, series_by_stream):
    """Return the feature table with default settings, and each stream's mask of steps that have input."""
    streams = [
        StreamData(stream, {table_name: series}, {}, Settings())
        for stream, series in series_by_stream.items()
    ]
    with build_feature_table(streams, SAMPLE_HZ) as table:
        return next(table.iterate_batches()), table.valid_masks
