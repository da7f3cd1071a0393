"""Tracking of the driver's key points in real and synthetic video."""

from dataclasses import replace

import numpy as np
import pytest

from kndar.config import load_settings
from kndar.core.devices import CPU, TORCH_CPU
from kndar.datasets.dataset import Source
from kndar.demo.action_script import ACTIONS, DRIVING
from kndar.demo.cabin_drawing import SIZE_PX, draw_cabin, draw_person
from kndar.demo.generator import CAMERAS, DRIVERS, PASSENGER
from kndar.pipeline.extraction.shard import ShardTask, read_shards
from kndar.pose.joints import JOINT_INDEX, SCORE_CHANNEL, VISIBILITY_THRESHOLD, get_pair_indices
from kndar.pose.keypoints import IS_INTERPOLATED_COLUMN, to_joint_array
from kndar.readers.pose import BlazePose
from kndar.readers.video_analysis import analyze_video, plan_shards
from kndar.video.frame import Crop
from kndar.video.reader import open_video
from kndar.video.writer import encode_mp4
from tests.support import get_test_data_path, track_keypoints

DRIVER = DRIVERS[10001]
DRIVER_X_PX, _ = DRIVER.neck_px
CAMERA = CAMERAS["Dashboard"]
HAND_RAISED = ACTIONS[2]
UPPER_BODY_JOINTS = [
    JOINT_INDEX["nose"],
    *get_pair_indices("shoulder"),
    *get_pair_indices("elbow"),
    *get_pair_indices("wrist"),
]
FPS = 6
NO_INTERPOLATION = "pose.hold_still=false"
BASE_HEIGHT_PX = 480
# Frame indices in the video of a motionless driver.
HAND_RAISED_FRAMES = slice(11, 13)
MOUTH_OPEN_FRAME = 20


def write_synthetic_video(path, postures, passenger=PASSENGER):
    """Write a frame for each of the driver's `postures`. None is an empty seat."""
    images = [draw_cabin(CAMERA, passenger) for _ in postures]
    for image, posture in zip(images, postures, strict=True):
        if posture:
            draw_person(image, DRIVER, CAMERA, posture)
    path.write_bytes(encode_mp4(images, SIZE_PX, FPS))
    return str(path)


def get_upper_body_xy(table):
    return to_joint_array(table)[:, UPPER_BODY_JOINTS, :2]


def track_nose_x(uri, *assignments):
    return track_keypoints(uri, *assignments)["nose_x"].to_numpy()


@pytest.fixture(scope="module")
def base_table():
    return track_keypoints(get_test_data_path("awkward/base.mp4"))


@pytest.mark.parametrize(
    "name",
    [
        "hevc.mov",
        "index-at-end.MP4",
        "rotated.mp4",
        "starts-at-10s.ts",
        "grey-full-range.mp4",
        "mirrored.mp4",
        "small-25fps.mkv",
        "variable-rate.mp4",
    ],
)
def test_tracking_reencoded_video_matches_original(base_table, name):
    table = track_keypoints(get_test_data_path(f"awkward/{name}"), mirrored=name == "mirrored.mp4")
    assert table["t_s"].to_numpy() == pytest.approx(base_table["t_s"].to_numpy(), abs=0.035)
    height_px = 242 if name.startswith("small") else BASE_HEIGHT_PX
    differences = get_upper_body_xy(table) / height_px - get_upper_body_xy(base_table) / BASE_HEIGHT_PX
    assert np.linalg.norm(differences, axis=-1).mean(axis=1).max() < 0.02


def test_tracking_empty_room_gives_nan_rows():
    table = track_keypoints(get_test_data_path("awkward/nobody.mp4"))
    assert len(table) == 15
    assert np.isnan(to_joint_array(table)).all()


def test_tracking_two_people_selects_the_larger():
    assert (track_nose_x(get_test_data_path("awkward/passenger-on-left.mp4")) > 640).all()


def test_tracking_two_people_with_region_selects_the_one_inside():
    uri = get_test_data_path("awkward/passenger-on-left.mp4")
    assert (track_nose_x(uri, "pose.regions.front=0,0,0.5,1") < 640).all()


@pytest.mark.parametrize("hold_still", [True, False])
def test_tracking_driver_absent_beside_passenger_gives_nan(tmp_path, hold_still):
    passenger = replace(PASSENGER, shoulders_px=100, neck_px=(200, 150))
    postures = [DRIVING] * 24 + [None] * 12 + [DRIVING] * 24
    uri = write_synthetic_video(tmp_path / "absent.mp4", postures, passenger)
    nose_x = track_nose_x(uri, f"pose.hold_still={hold_still}")
    is_absent = np.array([posture is None for posture in postures])
    assert np.isnan(nose_x[is_absent]).all()
    assert nose_x[~is_absent] == pytest.approx(DRIVER_X_PX, abs=15)


def test_tracking_real_person_disappears_gives_nan(tmp_path):
    def read_first_image(name, crop):
        with open_video(get_test_data_path(f"awkward/{name}")) as video:
            return next(video.sample_frames(0, 1, FPS)).rgb(crop, 480, "repeat")

    person_image = read_first_image("base.mp4", Crop(360, 240, 480))
    empty_image = read_first_image("nobody.mp4", Crop(100, 240, 480))
    path = tmp_path / "disappears.mp4"
    path.write_bytes(encode_mp4([person_image] * 24 + [empty_image] * 12, (480, 480), FPS))
    is_tracked = ~np.isnan(track_nose_x(path, NO_INTERPOLATION))
    assert is_tracked.tolist() == [True] * 24 + [False] * 12


@pytest.fixture(scope="module")
def motionless_uri(tmp_path_factory):
    """A driver who moves only to raise a hand briefly, and to open the mouth for one frame."""
    postures = [DRIVING] * 25
    postures[HAND_RAISED_FRAMES] = [HAND_RAISED] * 2
    postures[MOUTH_OPEN_FRAME] = replace(DRIVING, mouth_open=0.4)
    return write_synthetic_video(tmp_path_factory.mktemp("video") / "motionless.mp4", postures)


@pytest.fixture(scope="module")
def interpolated_table(motionless_uri):
    return track_keypoints(motionless_uri)


@pytest.fixture(scope="module")
def exact_table(motionless_uri):
    return track_keypoints(motionless_uri, NO_INTERPOLATION)


def test_interpolation_motionless_body_is_interpolated(interpolated_table):
    assert interpolated_table[IS_INTERPOLATED_COLUMN].to_numpy()[1:8].all()


def test_interpolation_brief_hand_movement_is_measured(interpolated_table):
    assert not interpolated_table[IS_INTERPOLATED_COLUMN].to_numpy()[HAND_RAISED_FRAMES].any()


def test_interpolation_disabled_measures_every_sample(exact_table):
    assert not exact_table[IS_INTERPOLATED_COLUMN].to_numpy().any()


def test_interpolation_synthetic_video_is_near_exact_result(interpolated_table, exact_table):
    errors_px = np.abs(get_upper_body_xy(interpolated_table) - get_upper_body_xy(exact_table))
    assert errors_px.max() < 0.1 * DRIVER.shoulders_px


def test_interpolation_mouth_open_for_one_frame_is_measured(interpolated_table):
    gaps_px = interpolated_table["lower_lip_y"].to_numpy() - interpolated_table["upper_lip_y"].to_numpy()
    closed_gap_px = max(gaps_px[MOUTH_OPEN_FRAME - 1], gaps_px[MOUTH_OPEN_FRAME + 1])
    assert gaps_px[MOUTH_OPEN_FRAME] > closed_gap_px + 1.5


@pytest.fixture(scope="module")
def real_cabin_table():
    return track_keypoints(get_test_data_path("real-clips/day1/01.mp4"))


def test_interpolation_real_video_skips_most_samples(real_cabin_table):
    assert real_cabin_table[IS_INTERPOLATED_COLUMN].to_numpy().mean() > 0.5


def test_interpolation_real_video_is_near_exact_result(real_cabin_table):
    exact = to_joint_array(track_keypoints(get_test_data_path("real-clips/day1/01.mp4"), NO_INTERPOLATION))
    errors_px = np.linalg.norm(get_upper_body_xy(real_cabin_table) - exact[:, UPPER_BODY_JOINTS, :2], axis=-1)
    is_visible = exact[:, UPPER_BODY_JOINTS, SCORE_CHANNEL] > VISIBILITY_THRESHOLD
    shoulder_axis = exact[:, JOINT_INDEX["left_shoulder"], :2] - exact[:, JOINT_INDEX["right_shoulder"], :2]
    # Multiplication keeps NaN, so a sample in which the driver is lost counts as an error.
    max_errors_px = (errors_px * is_visible).max(axis=1)
    assert np.mean(max_errors_px < 0.1 * np.linalg.norm(shoulder_axis, axis=-1)) > 0.97


def read_exact_joints(tasks, device=CPU):
    results = read_shards(tasks, load_settings(["exact"]), device)
    return np.concatenate([to_joint_array(result.tables[0]) for result in results])


@pytest.fixture(scope="module")
def shard_tasks():
    source = Source("front", "video", get_test_data_path("clips/gestures.mp4"), "1")
    analysis = analyze_video(source, load_settings(["exact"]), locate_driver=True)
    return [ShardTask(shard, [BlazePose]) for shard in plan_shards(source, analysis, shard_s=2)[1:4]]


@pytest.fixture(scope="module")
def unbatched_joints(shard_tasks):
    return np.concatenate([read_exact_joints([task]) for task in shard_tasks])


def test_read_shards_batched_equals_unbatched(shard_tasks, unbatched_joints):
    np.testing.assert_array_equal(read_exact_joints(shard_tasks), unbatched_joints)


def test_read_shards_on_torch_is_within_two_pixels_of_litert(shard_tasks, unbatched_joints):
    errors_px = np.abs(read_exact_joints(shard_tasks, TORCH_CPU) - unbatched_joints)
    assert errors_px[:, UPPER_BODY_JOINTS, :2].max() < 2


def test_tracking_real_side_views_finds_the_driver():
    uris = [get_test_data_path(f"cabin-drivers/{name}.mp4") for name in ("p002", "p014")]
    nose_x = np.concatenate([track_nose_x(uri) for uri in uris])
    assert np.mean(~np.isnan(nose_x)) >= 0.97


def test_tracking_key_frame_mode_samples_between_key_frames_only_if_pose_changes(tmp_path):
    uri = write_synthetic_video(tmp_path / "a.mp4", [DRIVING] * 30 + [HAND_RAISED] * 31)
    times_s = track_keypoints(uri, "video.key_frames=true")["t_s"].to_numpy()
    samples_per_key_frame, _ = np.histogram(times_s, bins=(0, 1.9, 3.9, 5.9, 7.9))
    assert samples_per_key_frame.tolist() == [1, 1, 4, 1]
