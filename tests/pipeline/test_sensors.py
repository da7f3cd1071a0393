from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kndar import api
from kndar.catalog.model_registry import ModelRegistry
from kndar.core.errors import InputError
from kndar.storage.layout import Store
from kndar.video.writer import encode_mp4
from tests.support import get_test_data_path

pytestmark = pytest.mark.usefixtures("cluster")

SWERVE = 1
BUMP = 2
MOTION_ASSIGNMENTS = ["features.groups=statistics,fisher,trajectories"]


def load_current_model(store):
    registry = ModelRegistry(Store(str(store)))
    return registry.load_model(registry.read_pointer().current_id)


def write_trips(directory, seeds, amplitude=1.0):
    """Write synthetic trips. Only the camera shows a swerve, and only the accelerometer a bump."""
    directory.mkdir()
    rows = ["video_id,driver,view,kind,path"]
    labels = []
    for seed in seeds:
        rng = np.random.default_rng(seed)
        starts_s = dict(zip(rng.permutation([SWERVE, BUMP]).tolist(), (3, 11), strict=True))
        labels += [f"{seed} {class_id} {start_s} {start_s + 4}" for class_id, start_s in starts_s.items()]
        road = rng.integers(0, 255, (6, 40, 3), np.uint8).repeat(8, axis=0).repeat(8, axis=1)
        shifts = (2 * np.clip(frame_index - 10 * starts_s[SWERVE], 0, 40) for frame_index in range(180))
        (directory / f"{seed}.mp4").write_bytes(
            encode_mp4((np.roll(road, shift, 1) for shift in shifts), (320, 48), 10)
        )
        times_s = np.arange(18 * 40) / 40
        bump_mask = (times_s >= starts_s[BUMP]) & (times_s < starts_s[BUMP] + 4)
        acceleration = 9.8 + amplitude * (
            bump_mask * np.sin(25 * times_s) + rng.normal(0, 0.05, len(times_s))
        )
        pq.write_table(pa.table({"t_s": times_s, "up": acceleration}), directory / f"{seed}.parquet")
        rows += [f"{seed},d{seed},road,video,{seed}.mp4", f"{seed},d{seed},box,sensors,{seed}.parquet"]
    (directory / "recordings.csv").write_text("\n".join(rows))
    (directory / "labels.txt").write_text("\n".join(labels))
    return directory


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("trips")
    write_trips(directory / "train", range(1, 7))
    write_trips(directory / "test", (7, 8))
    return directory


def test_run_video_with_sensor_detects_classes_of_both(directory):
    def detect_class_ids(*assignments):
        settings = api.load_settings([], [*MOTION_ASSIGNMENTS, *assignments])
        metrics = api.run(
            directory / "train", directory / "test", out=directory / "store", settings=settings
        ).metrics
        return {row["class_id"] for row in metrics["per_class"] if row["recall"] == row["precision"] == 1}

    assert detect_class_ids() == {SWERVE, BUMP}
    model = load_current_model(directory / "store")
    assert sorted(scorer.title for scorer in model.scorers) == [
        "fisher.box",
        "sensors.box",
        "trajectories.road",
    ]
    assert [scorer.name for scorer in model.scorers] == ["trees", "fisher", "trajectories"]
    assert detect_class_ids("dataset.views=road") == {SWERVE}
    assert detect_class_ids("dataset.views=box") == {BUMP}


def test_crossval_codebooks_exclude_held_out_driver(tmp_path):
    settings = api.load_settings([], ["features.groups=fisher"])
    scores = []
    for name, amplitude in (("baseline", 1), ("amplified", 50)):
        dataset = write_trips(tmp_path / name, range(1, 5))
        (dataset / "1.parquet").write_bytes(
            (write_trips(tmp_path / f"{name}-1", [1], amplitude) / "1.parquet").read_bytes()
        )
        events = api.crossval(dataset, out=tmp_path / "store", folds=2, settings=settings).events.to_pylist()
        scores.append([(row["start_s"], row["confidence"]) for row in events if row["driver"] == "d3"])
    baseline_scores, amplified_scores = scores
    assert baseline_scores
    assert amplified_scores == baseline_scores


def test_run_pose_skipped_for_one_view_uses_trajectories(tmp_path):
    videos = Path(get_test_data_path("gestures/train"))
    road_video = get_test_data_path("awkward/nobody.mp4")
    rows = [
        "video_id,driver,view,path",
        f"1,p1,front,{videos}/p1/001_front.mp4",
        f"2,p2,front,{videos}/p2/004_front.mp4",
        f"1,p1,road,{road_video}",
        f"2,p2,road,{road_video}",
    ]
    (tmp_path / "recordings.csv").write_text("\n".join(rows))
    source_labels = [line.split() for line in (videos / "labels.txt").read_text().splitlines()]
    new_ids = {"1": "1", "4": "2"}
    labels = [
        " ".join([new_ids[video_id], *fields]) for video_id, *fields in source_labels if video_id in new_ids
    ]
    (tmp_path / "labels.txt").write_text("\n".join(labels))
    settings = api.load_settings([], ["features.groups=posture,trajectories", "pose.skip_views=Road"])
    prediction = api.run(tmp_path, tmp_path, out=tmp_path / "store", settings=settings)
    names = {scorer.title for scorer in load_current_model(tmp_path / "store").scorers}
    assert {"pose.front", "trajectories.front"} <= names
    assert "pose.road" not in names
    assert prediction.events.num_rows
    assert prediction.set_aside == []


@pytest.mark.parametrize(
    ("assignment", "cause"),
    [
        ("features.groups=posture", "leave nothing to read of sensors.waist"),
        ("pose.regions.wiast=0,0,1,1", "did you mean waist"),
    ],
)
def test_extract_settings_matching_no_stream_raises(tmp_path, assignment, cause):
    with pytest.raises(InputError, match=cause):
        api.extract(get_test_data_path("hapt"), out=tmp_path, settings=api.load_settings([], [assignment]))
