from typing import NamedTuple

import av
import cv2
import numpy as np
import pytest

from kndar.config import Settings
from kndar.pose.keypoints import to_joint_array
from kndar.readers.trajectories import (
    DESCRIPTOR_PART_SIZES,
    QUANTIZATION_SCALE,
    TRAJECTORY_FRAME_COUNT,
    TrajectoryReader,
    parse_trajectory_descriptors,
)
from kndar.readers.video_analysis import Shard
from kndar.video.frame import Frame, Orientation
from tests.support import get_test_data_path, read_video, track_keypoints

FLOW_DIRECTION_COUNT = 8


class TrackedMotion(NamedTuple):
    rows: np.ndarray
    descriptors: np.ndarray
    expected_heading: tuple[int, int]


def track_moving_texture(speed_px, orientation):
    """Return the trajectory rows and descriptors of a texture that moves right by `speed_px` per frame."""
    texture = cv2.GaussianBlur(np.random.default_rng(0).integers(0, 255, (180, 320, 3), np.uint8), (0, 0), 2)
    texture = cv2.normalize(texture, None, 0, 255, cv2.NORM_MINMAX)
    reader = TrajectoryReader(Shard(None, None, 0, 2), Settings(), "cpu")
    for index in range(TRAJECTORY_FRAME_COUNT + 1):
        image = av.VideoFrame.from_ndarray(np.roll(texture, speed_px * index, axis=1))
        reader.read(Frame(image, index / 10, orientation), None)
    return parse_trajectory_descriptors(reader.table()["trajectories"])


def split_median_descriptor(descriptors):
    """Return the blocks of shape, gradient histograms, flow histograms and motion boundary histograms."""
    return np.split(
        np.median(descriptors, axis=0) / QUANTIZATION_SCALE, np.cumsum(DESCRIPTOR_PART_SIZES[:-1])
    )


@pytest.fixture(
    scope="module",
    params=[
        pytest.param((Orientation(320, 180), (1, 0)), id="upright"),
        pytest.param((Orientation(320, 180, mirrored=True), (-1, 0)), id="mirrored"),
        pytest.param((Orientation(180, 320, quarter_turns=1), (0, -1)), id="rotated"),
    ],
)
def motion(request):
    orientation, expected_heading = request.param
    rows, descriptors = track_moving_texture(2, orientation)
    return TrackedMotion(rows, descriptors, expected_heading)


def test_trajectories_moving_texture_have_426_values(motion):
    assert motion.descriptors.shape[1] == 426


def test_trajectories_moving_texture_are_stored_at_their_middle(motion):
    assert set(motion.rows) <= {4, 5}


def test_trajectory_shape_moving_texture_sums_to_heading(motion):
    shape, _, _, _ = split_median_descriptor(motion.descriptors)
    displacements = (np.sign(shape) * shape**2).reshape(-1, 2)
    assert displacements.sum(axis=0) == pytest.approx(motion.expected_heading, abs=0.1)


def test_flow_histogram_moving_texture_peaks_at_heading(motion):
    _, _, flow, _ = split_median_descriptor(motion.descriptors)
    histogram = flow.reshape(-1, FLOW_DIRECTION_COUNT + 1).sum(axis=0)  # one more bin counts no motion
    heading_x, heading_y = motion.expected_heading
    revolutions = np.arctan2(heading_y, heading_x) / (2 * np.pi)
    assert histogram.argmax() == round(revolutions * FLOW_DIRECTION_COUNT) % FLOW_DIRECTION_COUNT


def test_trajectories_static_texture_are_empty():
    rows, _ = track_moving_texture(0, Orientation(320, 180))
    assert len(rows) == 0


@pytest.fixture(scope="module")
def video_path():
    return get_test_data_path("clips/gestures.mp4")


@pytest.fixture(scope="module")
def unsharded_tables(video_path):
    return read_video(video_path, "features.groups=trajectories")


@pytest.fixture(scope="module")
def sharded_tables_with_pose(video_path):
    return read_video(video_path, "features.groups=posture,trajectories", "video.shard_s=3")


def count_valid_rows(tables):
    return tables["trajectories"]["trajectories"].is_valid().to_numpy().sum()


def test_read_video_only_trajectories_runs_no_other_reader(unsharded_tables):
    assert list(unsharded_tables) == ["trajectories"]


def test_read_video_with_trajectories_leaves_keypoints_unchanged(video_path, sharded_tables_with_pose):
    expected = track_keypoints(video_path, "video.shard_s=3")
    np.testing.assert_array_equal(
        to_joint_array(sharded_tables_with_pose["keypoints"]), to_joint_array(expected)
    )


def test_trajectory_times_sharded_video_equal_unsharded(unsharded_tables, sharded_tables_with_pose):
    expected = unsharded_tables["trajectories"]["t_s"].to_pylist()
    assert sharded_tables_with_pose["trajectories"]["t_s"].to_pylist() == expected


def test_trajectory_times_sharded_video_are_consecutive_steps(sharded_tables_with_pose):
    times_s = sharded_tables_with_pose["trajectories"]["t_s"].to_numpy()
    assert np.diff(np.round(times_s * 6)).tolist() == [1] * (len(times_s) - 1)


def test_trajectories_real_video_fill_several_rows(unsharded_tables):
    assert count_valid_rows(unsharded_tables) > 5


def test_trajectories_sharded_video_fill_as_many_rows(unsharded_tables, sharded_tables_with_pose):
    assert abs(count_valid_rows(unsharded_tables) - count_valid_rows(sharded_tables_with_pose)) <= 1
