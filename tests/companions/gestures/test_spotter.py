"""Fitting and spotting, mostly on synthetic key points."""

from typing import NamedTuple

import numpy as np
import pytest

from kndar.companions.gestures.examples import collect_gesture_examples, extract_observations
from kndar.companions.gestures.spotter import EMISSION_DELAY_S, Repetition, Spotter
from kndar.companions.gestures.training import fit_gesture
from kndar.core.errors import InputError
from kndar.core.spans import WHOLE_RECORDING
from kndar.core.types import Segment, Span
from kndar.datasets.dataset import Recording
from kndar.pose.joints import JOINT_INDEX, JOINTS
from kndar.pose.keypoints import to_joint_array
from tests.support import REST_POSE, get_test_data_path, track_keypoints

FACE_POSE = {"left_ear": (345, 95), "right_ear": (295, 95), "upper_lip": (320, 115), "lower_lip": (320, 118)}
# Each movement is a joint and its peak displacement in pixels.
GESTURE_MOVEMENTS = {
    "raise": ("right_wrist", (0, -200)),
    "mirror check": ("nose", (-18, -4)),
    "yawn": ("lower_lip", (0, 14)),
}
OTHER_MOVEMENTS = {"rest": ("nose", (0, 0)), "half raise": ("right_wrist", (-45, -165))}
REST_DURATION_S = 1.5
MOVEMENT_DURATION_S = 2
PERIOD_S = REST_DURATION_S + MOVEMENT_DURATION_S
TRAILING_REST_S = 4
EPOCH_TIME_S = 1.8e9
LONG_GAP_S = 3600


class LiveFrame(NamedTuple):
    t_s: float
    repetitions: list[Repetition]
    has_reached_targets: bool


def synthesize_movements(names, seed=0, speed=1.0, frame_rate_hz=15):
    """Return frame times, joint positions and one span for each out-and-back movement in `names`."""
    generator = np.random.default_rng(seed)
    times_s = np.arange((PERIOD_S * len(names) + TRAILING_REST_S) / speed * frame_rate_hz) / frame_rate_hz
    xy = np.full((len(times_s), len(JOINTS), 2), np.nan)
    for joint, position in (REST_POSE | FACE_POSE).items():
        xy[:, JOINT_INDEX[joint]] = position + generator.normal(0, 0.5, (len(times_s), 2))
    spans = []
    for index, name in enumerate(names):
        span = Span((REST_DURATION_S + PERIOD_S * index) / speed, PERIOD_S * (index + 1) / speed)
        joint, peak_displacement = (GESTURE_MOVEMENTS | OTHER_MOVEMENTS)[name]
        envelope = np.sin(np.pi * np.interp(times_s, span, (0, 1))) ** 2
        xy[:, JOINT_INDEX[joint]] += envelope[:, None] * peak_displacement * generator.uniform(0.9, 1.1)
        spans.append(span)
    return times_s, xy, spans


def fit_synthetic_gesture(class_id, name):
    return fit_gesture(class_id, name, extract_observations(*synthesize_movements([name] * 3)), ["ann"])


def spot_repetitions(gestures, times_s, xy):
    spotter = Spotter(gestures)
    return spotter.push_frames(times_s, xy) + spotter.finish()


def compute_midpoint_s(interval):
    return (interval.start_s + interval.end_s) / 2


def remove_confidences(repetitions):
    return [repetition._replace(confidence=None) for repetition in repetitions]


def track_real_clip(name):
    table = track_keypoints(get_test_data_path(f"real-clips/{name}"), "video.sample_hz=15")
    return table["t_s"].to_numpy(), to_joint_array(table)[..., :2]


@pytest.fixture(scope="module")
def gestures():
    return [fit_synthetic_gesture(class_id, name) for class_id, name in enumerate(GESTURE_MOVEMENTS)]


@pytest.mark.parametrize(("speed", "frame_rate_hz"), [(1, 15), (0.4, 30), (1.8, 60), (1, 6)])
def test_spotter_with_any_speed_and_frame_rate_finds_each_repetition(gestures, speed, frame_rate_hz):
    names = ["yawn", "raise", "raise", "mirror check", "yawn"]
    times_s, xy, spans = synthesize_movements(names, seed=1, speed=speed, frame_rate_hz=frame_rate_hz)
    scaled_and_shifted_xy = 1.7 * xy + 40
    repetitions = spot_repetitions(gestures, times_s, scaled_and_shifted_xy)
    assert [repetition.name for repetition in repetitions] == names
    for repetition, span in zip(repetitions, spans, strict=True):
        assert span.start_s < compute_midpoint_s(repetition) < span.end_s


def test_spotter_on_rest_and_other_gestures_finds_nothing(gestures):
    times_s, xy, _ = synthesize_movements(["rest", "raise", "yawn"] * 5, seed=2)
    mirror_check_only = [gesture for gesture in gestures if gesture.name == "mirror check"]
    assert spot_repetitions(mirror_check_only, times_s, xy) == []


@pytest.mark.parametrize("occluded_joints", [("right_wrist", "lower_lip"), JOINTS], ids=["moving", "all"])
def test_spotter_with_occluded_joints_finds_nothing(gestures, occluded_joints):
    times_s, xy, _ = synthesize_movements(["rest", "raise", "yawn"] * 5, seed=2)
    xy[:, [JOINT_INDEX[name] for name in occluded_joints]] = np.nan
    assert spot_repetitions(gestures, times_s, xy) == []


def test_spotter_on_static_pose_of_small_gesture_finds_nothing(gestures):
    times_s, xy, [span] = synthesize_movements(["mirror check"])
    movement_poses = xy[(times_s > span.start_s) & (times_s < span.end_s)]
    for pose in movement_poses[::3]:
        assert spot_repetitions(gestures, times_s, np.broadcast_to(pose, xy.shape)) == []


@pytest.mark.parametrize("name", ["raise", "mirror check"])
def test_fit_gesture_with_background_and_missed_labels_rejects_only_other_movements(name):
    times_s, xy, spans = synthesize_movements([name, "half raise", name, "half raise", name, name, name])
    # The last two repetitions have no label.
    labels = tuple(Segment(1, 1, *spans[index]) for index in (0, 2, 4))
    recording = Recording(1, "ann", (), labels, WHOLE_RECORDING)
    [examples] = collect_gesture_examples(recording, times_s, xy).values()
    gesture = fit_gesture(1, name, examples.repetitions, ["ann"], examples.background)
    assert gesture.negative_states

    times_s, xy, spans = synthesize_movements(["half raise", name, "half raise", name], seed=1)
    midpoints_s = [compute_midpoint_s(repetition) for repetition in spot_repetitions([gesture], times_s, xy)]
    assert midpoints_s == pytest.approx([compute_midpoint_s(spans[index]) for index in (1, 3)], abs=0.5)


def test_fit_gesture_without_motion_raises():
    with pytest.raises(InputError, match="too little motion"):
        fit_synthetic_gesture(1, "rest")


@pytest.fixture(scope="module")
def live_keypoints():
    """Six repetitions with wall-clock frame times, and a long gap after the third."""
    times_s, xy, _ = synthesize_movements(["raise", "yawn"] * 3, seed=3, frame_rate_hz=24)
    return times_s + EPOCH_TIME_S + np.where(times_s > 11.2, LONG_GAP_S, 0), xy


@pytest.fixture(scope="module")
def live_frames(gestures, live_keypoints):
    """The result of pushing each frame of `live_keypoints` to a spotter with a target of two raises."""
    spotter = Spotter(gestures, {"raise": 2})
    frames = []
    for t_s, points in zip(*live_keypoints, strict=True):
        repetitions = spotter.push(t_s, dict(zip(JOINTS, points, strict=True)))
        frames.append(LiveFrame(t_s, repetitions, spotter.reached))
    return frames


@pytest.fixture(scope="module")
def live_repetitions(live_frames):
    return [repetition for frame in live_frames for repetition in frame.repetitions]


def test_spotter_push_of_single_frames_equals_push_frames(gestures, live_keypoints, live_repetitions):
    batch_repetitions = spot_repetitions(gestures, *live_keypoints)
    assert len(live_repetitions) == 6
    assert remove_confidences(live_repetitions) == remove_confidences(batch_repetitions)


def test_spotter_push_of_single_frames_emits_within_delay_or_after_gap(live_frames):
    delays_s = [frame.t_s - repetition.end_s for frame in live_frames for repetition in frame.repetitions]
    assert delays_s
    assert all(delay_s < EMISSION_DELAY_S + 0.2 or delay_s > LONG_GAP_S for delay_s in delays_s)


def test_spotter_reached_after_target_count_becomes_and_stays_true(live_frames, live_repetitions):
    second_raise = live_repetitions[2]
    first_reached_frame = next(frame for frame in live_frames if frame.has_reached_targets)
    assert first_reached_frame.t_s > second_raise.end_s
    assert live_frames[-1].has_reached_targets


def test_spotter_push_with_decreasing_time_raises(gestures):
    spotter = Spotter(gestures)
    spotter.push(1, {})
    with pytest.raises(InputError, match="must not decrease"):
        spotter.push(0, {})


@pytest.fixture(scope="module")
def real_yawn():
    """A gesture fitted to one real yawn from each of two people."""
    examples = extract_observations(*track_real_clip("day1/01.mp4"), [Span(4.5, 9.5)])
    examples += extract_observations(*track_real_clip("mixed5/66.mp4"), [Span(0.5, 6.5)])
    return fit_gesture(1, "yawn", examples, ["a", "b"])


def test_spotter_on_real_yawn_of_new_person_finds_it(real_yawn):
    [repetition] = spot_repetitions([real_yawn], *track_real_clip("day9/06.mp4"))
    assert (repetition.start_s, repetition.end_s) == pytest.approx((8.5, 12.5), abs=1)


def test_spotter_on_real_clip_without_yawn_finds_nothing(real_yawn):
    assert spot_repetitions([real_yawn], *track_real_clip("infrared1/08.avi")) == []
