"""The zero-shot model on real cabin video, in a video directory with no labels."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from kndar import api
from kndar.outputs.tables.submission import read_predictions
from tests.support import get_test_data_path

CLIPS = {
    "van/20270104_080000_NI": "real-clips/infrared1/13",  # a call, with glasses
    "van/20270104_090000_NI": "real-clips/infrared1/14",  # closed eyes
    "van/20270104_100000_NI": "real-clips/infrared1/15",  # a head turn to the right
    "van/20270104_110000_NI": "real-clips/infrared1/18",  # closed eyes behind glasses
    "van/20270104_120000_NI": "real-clips/infrared1/12",  # a yawn
    "car/20270111_080000_NI": "real-clips/day1/01",  # a yawn from 4.5 to 9.5 s
    "car/20270111_080000_NF": "awkward/nobody",
}


def add_clip(directory, name, clip):
    [source] = Path(get_test_data_path(Path(clip).parent)).glob(f"{Path(clip).name}.*")
    (directory / name).parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, directory / f"{name}{source.suffix}")


def select_events(prediction, *columns):
    return {tuple(row[column] for column in columns) for row in prediction.events.to_pylist()}


@pytest.fixture(scope="module")
def snapshot(cluster, tmp_path_factory):
    """Predict `CLIPS` once, and keep a copy of the dataset and the store."""
    root = tmp_path_factory.mktemp("zero_shot")
    for name, clip in CLIPS.items():
        add_clip(root / "live/cards", name, clip)
    prediction = api.predict(root / "live/cards", out=root / "live/store")
    shutil.copytree(root / "live", root / "snapshot")
    return root, prediction


@pytest.fixture
def predicted(snapshot):
    """Restore the snapshot in place, because cache keys include the paths and the modification times."""
    root, prediction = snapshot
    shutil.rmtree(root / "live")
    shutil.copytree(root / "snapshot", root / "live")
    return SimpleNamespace(dataset=root / "live/cards", store=root / "live/store", prediction=prediction)


def test_predict_video_directory_detects_each_action(predicted):
    assert select_events(predicted.prediction, "video_id", "class_name", "side") == {
        ("van/20270104_080000", "phone call", "right"),
        ("van/20270104_090000", "eyes closed", None),
        ("van/20270104_100000", "looking away", "right"),
        ("van/20270104_120000", "yawning", None),
        ("car/20270111_080000", "yawning", None),
    }


def test_predict_yawn_has_true_boundaries(predicted):
    yawn = predicted.prediction.events.to_pylist()[0]
    assert (yawn["start_s"], yawn["end_s"]) == pytest.approx((4.5, 9.5), abs=1)
    assert yawn["event_at"].startswith("2027-01-11 08:00:0")


def test_predict_empty_store_names_model_in_report(predicted):
    assert predicted.prediction.model == "starter"
    assert "trained on none of your data" in Path(predicted.prediction.report).read_text()


def test_predict_one_yawn_gives_weekly_rate(predicted):
    rates = predicted.prediction.rates.to_pylist()
    [rate] = (row for row in rates if row["driver"] == "car" and row["class_name"] == "yawning")
    assert rate["week"] == "2027-W02"
    assert rate["per_hour"] == pytest.approx(3600 / 14.5, rel=0.05)
    assert rate["per_hour_low"] < rate["per_hour"]


def test_predict_glasses_in_infrared_leaves_only_eyes_unobserved(predicted):
    recordings = predicted.prediction.recordings.to_pylist()
    [row] = (row for row in recordings if row["video_id"] == "van/20270104_110000")
    assert row["eyes_observed_s"] == 0
    assert row["hands_observed_s"] > 0
    assert "glasses in infrared" in row["reason"]


def test_predict_road_camera_is_not_an_error(predicted):
    prediction = api.predict(predicted.dataset, out=predicted.store, selection=api.Selection(["car"]))
    assert prediction.status_code == 0


def test_inspect_after_predict_lists_road_files(predicted):
    road_files = api.inspect(predicted.dataset, out=predicted.store).road_files
    assert [Path(uri).stem for uri in road_files] == ["20270111_080000_NF"]


def test_predict_fast_preset_leaves_eyes_unobserved(predicted):
    video = next(predicted.dataset.glob("car/*NI.*"))
    prediction = api.predict(video, out=predicted.store, settings=api.load_settings(["fast"]))
    assert prediction.status_code == 0
    assert prediction.recordings["eyes_observed_s"].to_pylist() == [0]
    assert select_events(prediction, "class_name") == {("yawning",)}


def test_predict_challenge_preset_uses_its_classes(predicted):
    prediction = api.predict(
        predicted.dataset, out=predicted.store, settings=api.load_settings(["aicity2024"])
    )
    submitted = {(segment.video_id, segment.class_id) for segment in read_predictions(prediction.submission)}
    assert submitted >= {("van/20270104_080000", 2), ("car/20270111_080000", 13)}
    _, unvalidated_note, unlisted_note = prediction.notes
    assert "eating" in unvalidated_note
    assert unlisted_note.endswith("eyes closed, looking away.")


def test_predict_described_class_is_detected(predicted):
    classes = "1 phone call\n20 gaping; track: jaw; description: yawning with the mouth wide open\n"
    (predicted.dataset / "classes.txt").write_text(classes)
    prediction = api.predict(predicted.dataset, out=predicted.store)
    assert select_events(prediction, "video_id", "class_id") == {
        ("van/20270104_080000", 1),
        ("van/20270104_120000", 20),
        ("car/20270111_080000", 20),
    }


def test_nightly_no_labels_publishes_with_zero_shot_model(predicted):
    night = api.nightly(predicted.dataset, out=predicted.store)
    assert night.model == "starter"
    assert night.action == "unchanged"
    assert night.predicted == 6


def test_nightly_new_trip_and_expired_file_keep_earlier_events(predicted):
    columns = ("video_id", "class_id", "start_s", "end_s", "confidence")
    earlier_events = select_events(predicted.prediction, *columns)
    api.nightly(predicted.dataset, out=predicted.store)
    add_clip(predicted.dataset, "van/20270105_080000_NI", "real-clips/infrared1/17")
    next(predicted.dataset.glob("van/20270104_080000_NI.*")).unlink()
    night = api.nightly(predicted.dataset, out=predicted.store)
    assert night.predicted == 1
    assert night.removed == 0
    assert select_events(night.prediction, "class_name") == {("eyes closed",)}
    all_events = select_events(api.predict(predicted.dataset, out=predicted.store), *columns)
    assert all_events == earlier_events | select_events(night.prediction, *columns)


def test_erase_driver_deletes_only_their_baselines(predicted):
    assert len(list(predicted.store.glob("normals/*/*"))) == 6
    api.erase("van", out=predicted.store, delete=True)
    assert len(list(predicted.store.glob("normals/*/*"))) == 1
