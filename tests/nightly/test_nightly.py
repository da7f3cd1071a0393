import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kndar import api
from kndar.catalog.model_registry import ConcurrentUpdateError
from kndar.core.errors import InputError
from kndar.storage import artifacts, filesystem
from kndar.storage.layout import Store
from tests.production.fleet import Fleet
from tests.support import DEFAULT_ACTIONS, run_cli

pytestmark = pytest.mark.usefixtures("cluster")


def summarize_night(night):
    """Return the action, the number of files extracted, and the number of recordings predicted."""
    return night.action, night.extracted, night.predicted


@pytest.fixture
def fleet(tmp_path):
    return Fleet(tmp_path / "set", tmp_path / "store")


def test_nightly_unchanged_second_night_writes_only_lease(tmp_path, bucket):
    fleet = Fleet(tmp_path, bucket)
    fleet.add_trips(*"abcde")
    first = fleet.run_nightly()
    assert summarize_night(first) == ("promoted", 5, 5)
    assert len(fleet.holdout_drivers) == 1
    metrics = first.prediction.metrics
    assert metrics["true_events"] == 3
    assert metrics["overlap"] == first.gate["challenger"]["overlap"]
    summary = artifacts.read_json(first.summary)
    assert summary["recordings"] == {"complete": 5}
    assert summary["hours"] == pytest.approx(200 / 3600)
    files_before = filesystem.list_files(bucket)
    assert summarize_night(fleet.run_nightly()) == ("unchanged", 0, 0)
    changed_paths = {path for path, _ in filesystem.list_files(bucket).items() ^ files_before.items()}
    assert changed_paths == {"nightly/lease.json"}


def test_nightly_after_rollback_keeps_earlier_model(fleet):
    fleet.add_trips(*"abcde")
    first = fleet.run_nightly()
    first_gate = fleet.holdout_drivers
    fleet.add_trips(*"fghij")
    second = fleet.run_nightly()
    assert summarize_night(second) == ("promoted", 5, 5)
    assert set(first_gate) < set(fleet.holdout_drivers)
    assert set(second.prediction.events["driver"].to_pylist()) == set("fghij")
    assert run_cli("models", "rollback", "--out", fleet.store).result["model"] == first.model
    after_rollback = fleet.run_nightly(backfill=True)
    assert summarize_night(after_rollback) == ("unchanged", 0, 10)
    assert after_rollback.model == first.model
    models = api.list_models(out=fleet.store).models
    assert [model.current for model in models] == [True, False]
    assert all(model.gate["overlap"] > 0.8 for model in models)


def test_nightly_scrambled_labels_keeps_incumbent(fleet):
    fleet.add_trips(*"abcde")
    model = fleet.run_nightly().model
    fleet.mislabelled_drivers = set(fleet.training_drivers)
    fleet.write_metadata()
    night = fleet.run_nightly()
    assert summarize_night(night) == ("kept", 0, 0)
    assert night.model == model
    assert "below the floor" in night.reason


def build_perfect_scores(class_id, duration_s):
    """Return for each second whether it is within an action of `class_id` in `DEFAULT_ACTIONS`."""
    spans_s = [(start_s, end_s) for action_id, start_s, end_s in DEFAULT_ACTIONS if action_id == class_id]
    return [any(start_s <= t_s < end_s for start_s, end_s in spans_s) for t_s in range(duration_s)]


def test_nightly_table_missing_column_skips_only_its_recording(tmp_path):
    duration_s = 40
    columns = {
        "t_s": [t_s + 0.5 for t_s in range(duration_s)],
        "p_1": build_perfect_scores(1, duration_s),
        "p_2": build_perfect_scores(2, duration_s),
    }
    tables = [pa.table(columns)] * 8
    tables[0] = pa.table(columns | {"p_9": [0] * duration_s})
    tables[1] = pa.table(columns).drop_columns("p_2")
    rows = ["video_id,driver,view,kind,path"]
    labels = []
    for video_id, table in enumerate(tables):
        pq.write_table(table, tmp_path / f"{video_id}.parquet")
        rows.append(f"{video_id},d{video_id},dash,scores,{video_id}.parquet")
        labels += [f"{video_id} {class_id} {start_s} {end_s}" for class_id, start_s, end_s in DEFAULT_ACTIONS]
    (tmp_path / "recordings.csv").write_text("\n".join(rows))
    (tmp_path / "labels.txt").write_text("\n".join(labels))
    night = api.nightly(tmp_path, out=tmp_path / "store")
    assert night.prediction.recordings["events"].to_pylist() == [3, 0, 3, 3, 3, 3, 3, 3]
    assert night.error is None
    assert "lacks scores.dash/p_2" in night.set_aside[0]


def test_nightly_edited_classes_rejects_only_moved_ids(fleet):
    fleet.add_trips(*"abc")
    fleet.run_nightly()
    for classes, names in [
        ({1: "on a call", 2: "texting"}, {"on a call", "texting"}),
        ({1: "on a call", 2: "texting", 3: "eating"}, {"on a call", "texting"}),
        ({1: "on a call", 3: "eating"}, {"on a call"}),
    ]:
        fleet.class_names = classes
        fleet.add_trips("a", labelled=False)
        night = fleet.run_nightly("nightly.min_overlap=1")  # which keeps the incumbent
        assert night.error is None
        assert set(night.prediction.events["class_name"].to_pylist()) == names
    fleet.class_names = {1: "eating", 3: "on a call"}
    fleet.write_metadata()
    with pytest.raises(InputError, match=r"is class \d, but in model"):
        fleet.run_nightly()


def test_nightly_late_file_waits_for_grace_period(fleet):
    fleet.add_trips("a", "b")
    fleet.run_nightly()
    late_id = fleet.add_trips("late", labelled=False)
    fleet.get_trip_path(late_id).unlink()
    waiting = fleet.run_nightly()
    assert waiting.waiting == 1
    assert waiting.predicted == 0
    overdue = fleet.run_nightly("nightly.grace_hours=0")
    assert overdue.predicted == 1
    assert len(overdue.set_aside) == 1
    assert overdue.error is None
    fleet.write_trip_file(late_id)
    assert summarize_night(fleet.run_nightly()) == ("unchanged", 1, 1)
    fleet.get_trip_path("a-0").unlink()
    expired = fleet.run_nightly(backfill=True)
    assert summarize_night(expired) == ("unchanged", 0, 3)
    assert expired.set_aside == []
    assert expired.prediction.event_count == 9


def test_nightly_transient_read_error_publishes_after_recovery(fleet, monkeypatch):
    fleet.add_trips("a", "b")
    fleet.run_nightly()
    file = fleet.get_trip_path(fleet.add_trips("c", labelled=False))
    listing = filesystem.list_files(str(fleet.directory))
    with monkeypatch.context() as patch:  # it is listed, but is missing when a worker opens it
        list_files = filesystem.list_files
        patch.setattr(
            filesystem, "list_files", lambda uri: listing if uri == str(fleet.directory) else list_files(uri)
        )
        moved_file = file.rename(fleet.directory.with_name("moved"))
        assert "no such file" in fleet.run_nightly().set_aside[0]
        retry = fleet.run_nightly()
        assert retry.predicted == 0
        assert retry.set_aside == []
    moved_file.rename(file)
    assert fleet.run_nightly().prediction.event_count == 3
    assert fleet.run_nightly().predicted == 0


def test_nightly_many_bad_files_fails_every_night(fleet):
    fleet.add_trips("a", "b")
    fleet.run_nightly()
    bad, good = (fleet.add_trips(name, labelled=False) for name in ("bad", "good"))
    fleet.get_trip_path(bad).write_text("broken")
    one_bad = fleet.run_nightly()
    assert one_bad.error is None
    assert len(one_bad.set_aside) == 1
    assert one_bad.prediction.event_count == 3
    for trip in (bad, good):
        fleet.get_trip_path(trip).write_text("broken again")
    assert fleet.run_nightly().error == fleet.run_nightly().error == "2 of 2 new files could not be used"
    assert fleet.run_nightly("nightly.max_failed_share=1").error is None
    assert summarize_night(fleet.run_nightly()) == ("unchanged", 0, 0)


def test_nightly_failed_training_still_predicts(fleet):
    fleet.add_trips("a", "b")
    model = fleet.run_nightly().model
    fleet.unlabelled_trips = set(fleet.drivers_by_trip)
    fleet.get_trip_path(fleet.add_trips("bad")).write_text("broken")
    night = fleet.run_nightly()
    assert summarize_night(night) == ("kept", 0, 1)
    assert night.model == model
    assert "retraining failed" in night.error


@pytest.mark.parametrize(("rename", "expected_count"), [(str.upper, 0), ("{} Smith".format, 3)])
def test_nightly_renamed_driver_is_not_withdrawn(fleet, rename, expected_count):
    fleet.add_trips(*"abc")
    model = fleet.run_nightly().model
    gate = fleet.holdout_drivers
    fleet.drivers_by_trip = {trip: rename(driver) for trip, driver in fleet.drivers_by_trip.items()}
    fleet.write_metadata()
    night = fleet.run_nightly()
    assert night.predicted == expected_count
    assert model in fleet.registry.read_pointer().history
    assert [name[0] for name in fleet.holdout_drivers] == gate


def test_nightly_holdout_drivers_removed_refits_incumbent(fleet):
    fleet.add_trips(*"abcde")
    fleet.run_nightly()
    fleet.remove_drivers(*fleet.holdout_drivers)
    fleet.add_trips(*set(fleet.drivers_by_trip.values()))
    night = fleet.run_nightly(allow_removals=True)
    assert night.action == "promoted"
    assert "refitted without the gate" in night.reason
    for scores in night.gate.values():
        assert not set(scores["drivers"]) & set(fleet.registry.load_card(scores["model"]).drivers)


def test_nightly_two_drivers_holds_out_trips(fleet):
    fleet.add_trips(*"abab")
    assert fleet.run_nightly().prediction.metrics is None
    fleet.add_trips(*"ab")
    night = fleet.run_nightly()
    assert night.action == "promoted"
    assert "held-out trips" in night.reason
    assert fleet.training_drivers == ("a", "b")
    assert len(fleet.registry.load_card(night.model).data) == 5


def test_nightly_no_holdout_set_keeps_incumbent(fleet):
    fleet.add_trips("a", "b")
    model = fleet.run_nightly().model
    night = fleet.run_nightly("train.depth=2")
    assert night.action == "kept"
    assert night.model == model
    assert "no valid gate" in night.reason
    manual_model = api.train(
        fleet.directory, out=fleet.store, settings=api.load_settings([], ["train.trees=5"])
    ).model
    stale_pointer = fleet.registry.read_pointer()
    assert stale_pointer.current_id == model
    fleet.registry.promote_model(manual_model)
    with pytest.raises(ConcurrentUpdateError):
        fleet.registry.promote_model(night.challenger, stale_pointer)
    assert fleet.registry.roll_back() == model
    assert fleet.run_nightly("train.depth=2", "report.faces=true", "identity.epochs=3").action == "unchanged"


def test_nightly_withdrawn_driver_retires_model(fleet):
    fleet.add_trips("a", "b")
    first = fleet.run_nightly().model
    fleet.remove_drivers("b")
    with pytest.raises(InputError, match="1 of 2 published recordings are missing"):
        fleet.run_nightly()
    assert "withdrawn" in fleet.run_nightly(allow_removals=True).reason
    assert fleet.training_drivers == ("a",)
    api.promote_model(first, out=fleet.store)
    assert fleet.run_nightly().model != first


def test_prune_removed_recordings_deletes_only_unlisted_artifacts(fleet, tmp_path):
    fleet.add_trips(*"abcde")
    first = fleet.run_nightly()
    removed_driver, shared_driver = fleet.training_drivers[:2]
    other_dataset = tmp_path / "other"
    other_dataset.mkdir()
    row = f"1,x,dash,keypoints,{fleet.get_trip_path(f'{shared_driver}-0')},640,480"
    (other_dataset / "recordings.csv").write_text(f"video_id,driver,view,kind,path,width,height\n{row}")
    api.extract(other_dataset, out=fleet.store)
    fleet.remove_drivers(removed_driver, shared_driver)
    listing = api.prune(fleet.directory, out=fleet.store)
    assert len(listing.files) == 6  # features, four variants and probabilities, of `removed_driver` only
    assert listing.models == [first.model]
    assert listing.runs == [filesystem.get_parent_uri(first.prediction.report)]
    assert all(map(os.path.exists, listing.files))
    assert api.prune(fleet.directory, out=fleet.store, delete=True).files == listing.files
    assert not any(map(os.path.exists, listing.files))
    assert api.extract(other_dataset, out=fleet.store).extracted == 0
    for file in fleet.directory.iterdir():
        file.unlink()
    with pytest.raises(InputError, match="empty"):
        api.prune(fleet.directory, out=fleet.store, delete=True)


def test_extract_concurrent_commands_keep_both_results(fleet, monkeypatch):
    fleet.add_trips("a")
    original_swap = artifacts.compare_and_swap_json

    def swap_after_concurrent_extract(*arguments):
        monkeypatch.setattr(artifacts, "compare_and_swap_json", original_swap)
        api.extract(fleet.directory, out=fleet.store, settings=api.load_settings([], ["video.sample_hz=3"]))
        return original_swap(*arguments)

    monkeypatch.setattr(artifacts, "compare_and_swap_json", swap_after_concurrent_extract)
    api.extract(fleet.directory, out=fleet.store)
    assert len(Store(fleet.store).list_table_keys("features")) == 2
    assert api.prune(fleet.directory, out=fleet.store).files == []


def test_train_partly_labelled_recording_augments_only_labelled_time(fleet):
    fleet.add_trips("a")
    (fleet.directory / "labels.txt").write_text("a-0 1 5 10")
    (fleet.directory / "reviewed.csv").write_text("video_id,start_s,end_s\na-0,0,5")
    api.train(fleet.directory, out=fleet.store)
    ends_s = [
        api.read_table(uri)["t_s"][-1].as_py()
        for uri in Store(fleet.store).list_keyed_files()
        if "/variants/" in uri
    ]
    assert ends_s == pytest.approx([10] * 4, abs=0.4)
