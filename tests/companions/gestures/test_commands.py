import json
import runpy
import shutil
from pathlib import Path

import pytest

from kndar import api
from kndar.config import Settings
from kndar.core.errors import InputError
from kndar.datasets.loader import load_dataset
from tests.support import ROOT, get_test_data_path

# Class ids in MSRC-12.
DUCK_CLASS_ID = 2
THROW_CLASS_ID = 8


def read_stored_gestures(store):
    return json.loads(Path(store, "gestures/taught.json").read_text())["gestures"]


def write_duck_labels(path):
    duck_lines = []
    for line in Path(get_test_data_path("msrc12/teach/labels.txt")).read_text().splitlines():
        _, class_id, *_ = line.split()
        if int(class_id) == DUCK_CLASS_ID:
            duck_lines.append(line)
    path.write_text("\n".join(duck_lines))


def write_throw_dataset(directory, recording, class_name):
    """Write a dataset that labels the throws of `recording` as class 1, which it calls `class_name`."""
    (directory / "recordings.csv").write_text(
        f"video_id,driver,view,kind,path,width,height\n1,a,front,keypoints,{recording.sources[0].uri},640,480"
    )
    throws = [label for label in recording.labels if label.class_id == THROW_CLASS_ID]
    (directory / "labels.txt").write_text("".join(f"1 1 {label.start_s} {label.end_s}\n" for label in throws))
    (directory / "classes.txt").write_text(f"1 {class_name}\n{THROW_CLASS_ID} drinking")


def run_alarm(store, recording, target_count):
    main = runpy.run_path(ROOT / "examples/alarm.py")["main"]
    main(store, recording.sources[0].uri, "throw", str(target_count))


@pytest.fixture(scope="module")
def store(cluster, tmp_path_factory):
    """A store with ten MSRC-12 gestures. Tests that change the library use `store_copy`."""
    store = tmp_path_factory.mktemp("gestures")
    api.teach_gestures(get_test_data_path("msrc12/teach"), out=store)
    return store


@pytest.fixture
def store_copy(store, tmp_path):
    return shutil.copytree(store, tmp_path / "store")


@pytest.fixture(scope="module")
def count_result(store):
    return api.count_gestures(get_test_data_path("msrc12/count"), out=store)


@pytest.fixture(scope="module")
def recording():
    return load_dataset(get_test_data_path("msrc12/count"), Settings().dataset).recordings[0]


def test_count_gestures_of_new_people_is_accurate(count_result):
    assert count_result.metrics["drivers_in_training"] == []
    assert count_result.metrics["repetition_f1"] > 0.88
    assert count_result.metrics["counts_within_one"] > 0.8


def test_count_gestures_in_background_time_reports_little(count_result):
    assert count_result.metrics["untaught_time_reported"] < 0.1


def test_count_gestures_of_dataset_writes_report(count_result):
    assert Path(count_result.report).exists()


def test_count_gestures_with_other_names_for_same_ids_has_events_but_no_metrics(store, recording, tmp_path):
    write_throw_dataset(tmp_path, recording, class_name="phoning")
    result = api.count_gestures(tmp_path, out=store)
    assert result.metrics is None
    assert "throw" in result.events["class_name"].to_pylist()


def test_count_gestures_with_other_id_for_same_name_matches_labels_by_name(store, recording, tmp_path):
    write_throw_dataset(tmp_path, recording, class_name="Throw")
    class_metrics = api.count_gestures(tmp_path, out=store).metrics["per_class"]
    recalls = {row["class_name"]: row["recall"] for row in class_metrics}
    assert recalls["throw"] > 0.7


def test_forget_gesture_by_name_in_other_case_removes_one(store_copy):
    assert len(api.forget_gesture("Duck", out=store_copy).gestures) == 9


def test_teach_gestures_with_one_class_leaves_other_gestures_unchanged(store, store_copy, tmp_path):
    api.forget_gesture("Duck", out=store_copy)
    write_duck_labels(tmp_path / "ducks.txt")
    api.teach_gestures(get_test_data_path("msrc12/teach"), out=store_copy, labels=tmp_path / "ducks.txt")
    assert read_stored_gestures(store_copy) == read_stored_gestures(store)


def test_teach_gestures_with_other_name_for_stored_id_raises(store_copy):
    with pytest.raises(InputError, match="the store has 'lift arms' as class 1"):
        api.teach_gestures(get_test_data_path("gestures/train"), out=store_copy)


def test_alarm_example_with_reachable_target_stops_after_it(store, recording, capsys):
    run_alarm(store, recording, target_count=2)
    _, _, remainder = capsys.readouterr().out.partition("Stopped at ")
    stop_time_s = float(remainder.split()[0])
    assert recording.labels[1].start_s < stop_time_s < recording.labels[3].end_s


def test_alarm_example_with_unreachable_target_exits_with_error(store, recording):
    with pytest.raises(SystemExit, match="Still ringing"):
        run_alarm(store, recording, target_count=50)
