"""Synthetic drivers in video that is rotated, shifted or frozen, or that shows only a passenger."""

from dataclasses import replace

import av
import cv2
import numpy as np
import pytest

from kndar import api
from kndar.core.errors import InputError
from kndar.datasets.dataset import VideoOverrides
from kndar.demo.action_script import ACTIONS, DRIVING
from kndar.demo.cabin_drawing import draw_cabin, draw_person
from kndar.demo.generator import CAMERAS, DRIVERS, PASSENGER
from kndar.video.writer import encode_mp4
from tests.support import get_test_data_path, track_keypoints

DRIVER = DRIVERS[10001]
DRIVER_X_PX, _ = DRIVER.neck_px
CAMERA = CAMERAS["Dashboard"]
PASSENGER_X_PX = 170
FRONT_PASSENGER = replace(PASSENGER, shoulders_px=90, neck_px=(PASSENGER_X_PX, 150))
HAND_RAISED = ACTIONS[2]
SAMPLE_AT_1_HZ = "video.sample_hz=1"


def draw_frame(driver=DRIVING, passenger=None):
    """Return an image of the occupants in these postures. None is an empty seat."""
    image = draw_cabin(CAMERA, None)
    for person, posture in ((FRONT_PASSENGER, passenger), (DRIVER, driver)):
        if posture:
            draw_person(image, person, CAMERA, posture)
    return image


def write_noisy_video(path, images, noise_std=4, fps=1):
    random = np.random.default_rng(0)
    height, width, _ = images[0].shape
    noisy_images = [
        (image + random.normal(0, noise_std, (height, width, 1))).clip(0, 255).astype(np.uint8)
        for image in images
    ]
    path.write_bytes(encode_mp4(noisy_images, (width, height), fps))
    return str(path)


def write_multitrack_video(path, images):
    """Write one track for each of `images`, which it repeats for three frames."""
    with av.open(str(path), "w") as container:
        streams = [
            container.add_stream("libx264", 1, width=image.shape[1], height=image.shape[0])
            for image in images
        ]
        for _ in range(3):
            for stream, image in zip(streams, images, strict=True):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(image)))
        for stream in streams:
            container.mux(stream.encode())
    return str(path)


def track_nose_x(uri, *assignments, **options):
    return track_keypoints(uri, *assignments, **options)["nose_x"].to_numpy()


@pytest.mark.parametrize("present_s", [range(28), range(8), range(45, 60)])
def test_localization_driver_present_part_time_never_selects_passenger(tmp_path, present_s):
    with_driver = draw_frame(passenger=HAND_RAISED)
    without_driver = draw_frame(driver=None, passenger=HAND_RAISED)
    images = [with_driver if t_s in present_s else without_driver for t_s in range(60)]
    nose_x = track_nose_x(write_noisy_video(tmp_path / "a.mp4", images), SAMPLE_AT_1_HZ)
    assert np.isnan(np.delete(nose_x, present_s)).all()
    # The search for an absent driver backs off for up to 2 s.
    assert nose_x[present_s][2:] == pytest.approx(DRIVER_X_PX, abs=15)


@pytest.mark.parametrize("second_video_id", [1, 2])
def test_extract_file_with_only_passenger_is_unobserved(cluster, tmp_path, second_video_id):
    write_noisy_video(tmp_path / "a.mp4", [draw_frame(passenger=DRIVING)] * 6)
    write_noisy_video(tmp_path / "b.mp4", [draw_frame(driver=None, passenger=HAND_RAISED)] * 6)
    rows = f"1,ann,dash,a.mp4,0\n{second_video_id},ann,dash,b.mp4,6"
    (tmp_path / "recordings.csv").write_text(f"video_id,driver,view,path,offset_s\n{rows}")
    with_driver, without_driver = api.extract(tmp_path, out=tmp_path / "store").streams
    assert with_driver.status == "done"
    assert "not in the driver's seat" in without_driver.reason
    for path in (tmp_path / "store/features").iterdir():
        assert not api.read_table(path)["observed"].to_numpy()[40:].any()


@pytest.mark.parametrize("shift_px", [-250, 230])
def test_tracking_after_camera_shift_follows_driver(tmp_path, shift_px):
    image = draw_frame(passenger=DRIVING)
    height, width, _ = image.shape
    shifted_image = cv2.warpAffine(image, np.float32([[1, 0, shift_px], [0, 1, 12]]), (width, height))
    uri = write_noisy_video(tmp_path / "a.mp4", [image] * 12 + [shifted_image] * 8)
    table = track_keypoints(uri, SAMPLE_AT_1_HZ)
    expected_shifts_px = np.array([0] * 12 + [shift_px] * 8)
    assert table["nose_x"].to_numpy() == pytest.approx(DRIVER_X_PX + expected_shifts_px, abs=20)
    assert table["camera_x"].to_numpy() == pytest.approx(expected_shifts_px, abs=8)


def track_repeated_image(path, repeated_s, noise_std):
    """Return the mask of untracked samples, at 6 Hz, where the repeats follow and precede 1 s of driving."""
    fps = 6
    repeated_images = [draw_frame(HAND_RAISED) for _ in range(fps * repeated_s)]
    for index, image in enumerate(repeated_images):  # the recorder's on-screen clock keeps running
        cv2.putText(image, f"{index / fps:.1f}", (5, 20), cv2.FONT_HERSHEY_SIMPLEX, 0.6, (255, 255, 255))
    driving_images = [draw_frame()] * fps
    uri = write_noisy_video(path, driving_images + repeated_images + driving_images, noise_std, fps)
    return np.isnan(track_nose_x(uri))


def test_tracking_frozen_video_gives_nan_only_while_frozen(tmp_path):
    is_untracked = track_repeated_image(tmp_path / "a.mp4", repeated_s=14, noise_std=0)
    assert not is_untracked[:7].any()
    assert is_untracked[12:-6].all()
    assert not is_untracked[-6:].any()


@pytest.mark.parametrize(("repeated_s", "noise_std"), [(6, 0), (14, 4)], ids=["brief", "noisy"])
def test_tracking_motionless_driver_is_not_frozen(tmp_path, repeated_s, noise_std):
    assert not track_repeated_image(tmp_path / "a.mp4", repeated_s, noise_std).any()


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
@pytest.mark.parametrize("mirrored", [False, True])
def test_analysis_rotated_camera_gives_upright_keypoints(tmp_path, quarter_turns, mirrored):
    image = np.fliplr(draw_frame()) if mirrored else draw_frame()
    uri = write_noisy_video(tmp_path / "a.mp4", [np.rot90(image, quarter_turns)] * 5)
    for overrides in (VideoOverrides(), VideoOverrides(rotation_deg=90 * quarter_turns)):
        nose_x = track_nose_x(uri, SAMPLE_AT_1_HZ, mirrored=mirrored, video_overrides=overrides)
        assert nose_x == pytest.approx(DRIVER_X_PX, abs=15)


def test_analysis_aspect_override_restores_width(tmp_path):
    image = draw_frame()
    height, width, _ = image.shape
    uri = write_noisy_video(tmp_path / "a.mp4", [cv2.resize(image, (width // 2, height))] * 3)
    nose_x = track_nose_x(uri, video_overrides=VideoOverrides(aspect=width / height))
    assert nose_x == pytest.approx(DRIVER_X_PX, abs=15)


def test_analysis_one_of_two_tracks_has_driver_selects_it(tmp_path):
    uri = write_multitrack_video(tmp_path / "a.mkv", [draw_frame(driver=None), draw_frame()])
    assert track_nose_x(uri) == pytest.approx(DRIVER_X_PX, abs=15)


@pytest.fixture(scope="module")
def two_person_tracks_uri(tmp_path_factory):
    images = [draw_frame(), draw_frame(driver=None, passenger=DRIVING)]
    return write_multitrack_video(tmp_path_factory.mktemp("video") / "a.mkv", images)


def test_analysis_two_tracks_with_people_raises_error(two_person_tracks_uri):
    with pytest.raises(InputError, match=r"tracks 1 and 2; .* video_track column"):
        track_nose_x(two_person_tracks_uri)


def test_analysis_video_track_override_selects_that_track(two_person_tracks_uri):
    nose_x = track_nose_x(two_person_tracks_uri, video_overrides=VideoOverrides(video_track=2))
    assert nose_x == pytest.approx(PASSENGER_X_PX, abs=15)


@pytest.fixture(scope="module")
def recorder_streams(cluster, tmp_path_factory):
    """The results of extracting real recorders' files. The first does not start with a key frame."""
    directory = tmp_path_factory.mktemp("recorders")
    names = ("real-clips/infrared1/08.avi", "field/camera.dav", "field/audio-longer.mkv", "field/raw.h264")
    rows = [f"{index},d{index},dash,{get_test_data_path(name)}" for index, name in enumerate(names)]
    (directory / "recordings.csv").write_text("\n".join(["video_id,driver,view,path", *rows]))
    return api.extract(directory, out=directory / "store").streams


def test_extract_recorder_files_reports_only_the_undecodable_start(recorder_streams):
    truncated_stream, *complete_streams = recorder_streams
    assert "its start is missing: the 1.6 s" in truncated_stream.reason
    assert [stream.reason for stream in complete_streams] == [None] * 3


def test_extract_recorder_files_reads_every_sample(recorder_streams):
    row_counts = [len(api.read_table(stream.keypoints)) for stream in recorder_streams]
    assert row_counts == pytest.approx([27, 33, 33, 33], abs=1)
