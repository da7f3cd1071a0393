"""Stores that version 0.1.0 wrote are migrated with nothing lost."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from kndar import api
from kndar.demo.gaze_dataset import write_gaze_dataset
from kndar.storage import filesystem
from tests.migration.releases import check_out_release, run_with_release
from tests.support import DEFAULT_ACTIONS, get_test_data_path, write_dataset

RELEASE = "a161235"
FIRST_FORMAT_2_RELEASE = "d97acb4"
# The old commit runs this, so its imports are that commit's. One process runs all commands, with one Ray.
RELEASE_SCRIPT = """
import json, os, sys
from kndar import api
from kndar.config import ClusterSettings
from kndar.gaze.commands import run_train
from kndar.identity.commands import run_enrol, run_fit, run_identify
from kndar.pipeline.cluster import Cluster

with Cluster(ClusterSettings()) as cluster:
    cluster.ray
    os.chdir(sys.argv[1])
    motion_settings = api.load_settings([], ["features.groups=posture,motion,trajectories"])
    tables = {"run": api.run("videos", "videos", out="store", settings=motion_settings).events}
    api.teach_gestures("videos", out="store")
    tables["count"] = api.count_gestures("videos", out="store").events
    tables["night"] = api.nightly("tables", out="nights").prediction.events
    results = {name: table.to_pylist() for name, table in tables.items()}
    settings = api.load_settings([], ["identity.epochs=1", "gaze.epochs=1", "gaze.size_px=64"])
    run_fit("tables", "nights", settings)
    run_enrol("tables", "nights", settings)
    results["identities"] = run_identify("tables", "nights", settings)["identities"]
    results["gaze_model"] = run_train("gaze", "nights", settings)["model"]
json.dump(results, open("expected.json", "w"))
"""
MIGRATION_SCRIPT = "import sys; from kndar.store.opening import open_store; open_store(sys.argv[1])"
EXPIRED_VIDEO_ID = 1
MAX_WRITE_COUNT = 99


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """A directory with a `snapshot` of the datasets and stores, which were written in `workspace`."""
    root = tmp_path_factory.mktemp("format_1")
    check_out_release(RELEASE, root / "code")
    reader_path = root / "code/kndar/video/reader.py"
    reader_path.write_text(
        reader_path.read_text().replace('metadata_errors="replace",', "")
    )  # removed in PyAV 19
    videos = root / "workspace/videos"
    videos.mkdir(parents=True)
    for name in ("p1/001_front.mp4", "p2/004_front.mp4", "labels.txt", "classes.txt"):
        shutil.copyfile(get_test_data_path(f"gestures/train/{name}"), videos / Path(name).name)
    (videos / "recordings.csv").write_text(
        "video_id,driver,view,path\n1,p1,front,001_front.mp4\n4,p2,front,004_front.mp4"
    )
    write_dataset(root / "workspace/tables", dict.fromkeys("abcde", DEFAULT_ACTIONS))
    write_gaze_dataset(str(root / "workspace/gaze"), [0], 8)
    run_with_release(root / "code", RELEASE_SCRIPT, root / "workspace")
    (videos / "001_front.mp4").unlink()
    shutil.copytree(root / "workspace", root / "snapshot")
    return root


def restore_workspace(release):
    """Restore the snapshot at its original path, because dataset paths are part of the cache keys."""
    shutil.rmtree(release / "workspace")
    return shutil.copytree(release / "snapshot", release / "workspace")


@pytest.fixture
def workspace(release):
    return restore_workspace(release)


@pytest.fixture
def expected(release):
    return json.loads((release / "snapshot/expected.json").read_text())


def pair_events(events, expected_rows):
    """Return each event with its expected row. Both have the old columns, except the run id."""
    assert expected_rows
    columns = [name for name in expected_rows[0] if name != "run"]
    rows = events.select(columns).to_pylist()
    comparable_rows = [{name: row[name] for name in columns} for row in expected_rows]
    return list(zip(rows, comparable_rows, strict=True))


@pytest.mark.parametrize("store_name", ["store", "nights"])
def test_migration_interrupted_at_each_write_resumes(workspace, monkeypatch, store_name):
    store = workspace / store_name
    write_bytes = filesystem.write_bytes

    def write_or_interrupt(uri, content):
        nonlocal remaining_writes
        if remaining_writes == 0:
            raise KeyboardInterrupt
        remaining_writes -= 1
        write_bytes(uri, content)

    monkeypatch.setattr(filesystem, "write_bytes", write_or_interrupt)
    for write_limit in range(MAX_WRITE_COUNT):
        remaining_writes = write_limit
        try:
            model_id = api.list_models(out=store).model
            break
        except KeyboardInterrupt:
            assert json.loads((store / "store.json").read_text())["format_version"] == 1
    else:
        pytest.fail("the migration did not finish")
    assert write_limit > 1
    assert model_id


def test_predict_after_migration_returns_same_events(workspace, expected, cluster):
    prediction = api.predict(workspace / "videos", out=workspace / "store")
    assert prediction.set_aside == []
    assert prediction.extracted == 1
    for row, expected_row in pair_events(prediction.events, expected["run"]):
        # The video that has not expired is extracted again, with today's tracker.
        tolerance = 0 if row["video_id"] == EXPIRED_VIDEO_ID else 0.2
        assert row == pytest.approx(expected_row, abs=tolerance)


def test_count_gestures_after_migration_finds_same_repetitions(workspace, expected, cluster):
    events = api.count_gestures(workspace / "videos", out=workspace / "store").events
    for row, expected_row in pair_events(events, expected["count"]):
        assert row["video_id"] == expected_row["video_id"]
        assert row["class_id"] == expected_row["class_id"]
        assert expected_row["start_s"] < (row["start_s"] + row["end_s"]) / 2 < expected_row["end_s"]


def test_prune_after_migration_keeps_tables_of_expired_video(workspace):
    assert api.prune(workspace / "videos", out=workspace / "store").files == []


def test_identify_after_migration_names_same_people(workspace, expected, cluster):
    assert api.identify(workspace / "tables", out=workspace / "nights").identities == expected["identities"]


def test_predict_gaze_with_format_1_model_returns_a_point(workspace, expected):
    result = api.predict_gaze(workspace / "gaze/images/0-0.jpg", out=workspace / "nights")
    assert result.model == expected["gaze_model"]
    assert 0 < result.looks[0]["x"] < 1


def test_nightly_after_migration_publishes_nothing_again(workspace, cluster):
    night = api.nightly(workspace / "tables", out=workspace / "nights")
    assert night.action == "unchanged"
    assert night.predicted == 0


def test_backfill_with_expired_table_returns_same_events(workspace, expected, cluster):
    (workspace / "tables/a-dash.parquet").unlink()
    night = api.nightly(workspace / "tables", out=workspace / "nights", backfill=True)
    assert night.set_aside == []
    for row, expected_row in pair_events(night.prediction.events, expected["night"]):
        assert row == expected_row


@pytest.fixture(scope="module", params=["format_1", "migrated_by_format_2_release"])
def erasure(request, release, tmp_path_factory):
    """The result of erasing driver `a` after the dataset was deleted, and a copy of the resulting store."""
    workspace = restore_workspace(release)
    store = workspace / "nights"
    directory = tmp_path_factory.mktemp("erasure")
    if request.param != "format_1":
        check_out_release(FIRST_FORMAT_2_RELEASE, directory / "code")
        run_with_release(directory / "code", MIGRATION_SCRIPT, store)
    shutil.rmtree(workspace / "tables")
    result = api.erase("a", out=store, delete=True)
    [gaze_model_path] = store.glob("gaze/*.safetensors")
    [events_path] = store.glob("runs/*/events.parquet")
    return SimpleNamespace(
        result=result,
        gaze_model_path=gaze_model_path,
        events=api.read_table(events_path),
        store=shutil.copytree(store, directory / "store"),
    )


def test_erase_with_format_1_gaze_model_reports_it_as_remaining(erasure):
    """Format 1 did not record the people in a gaze model's training images."""
    remaining_paths = [message.partition(": ")[0] for message in erasure.result.remaining]
    assert remaining_paths == [str(erasure.gaze_model_path)]


def test_erase_with_removed_dataset_deletes_feature_tables(erasure):
    assert any("/features/" in uri for uri in erasure.result.files)


def test_erase_with_removed_dataset_removes_source_paths_from_documents(erasure):
    assert [path for path in erasure.store.rglob("*.json") if "a-dash" in path.read_text()] == []


def test_erase_with_removed_dataset_deletes_only_events_of_driver(erasure):
    assert set(erasure.events["driver"].to_pylist()) == set("bcde")


def test_events_table_after_migration_has_null_review_column(erasure):
    assert erasure.events["review"].null_count == len(erasure.events)
