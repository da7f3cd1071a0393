"""One prediction that needs every role: a trained model, its prior, a fallback and a driver baseline."""

import datetime
import json
import shutil
import subprocess
from collections import Counter
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

from kndar import api
from kndar.execution.cluster import Cluster
from kndar.pipeline import predict
from kndar.pipeline.extraction import extractor, videos
from tests.support import get_test_data_path

SETTINGS = api.load_settings([], ["train.trees=5", "video.sample_hz=1", "train.prior=starter"])
MIRRORED_ID = 9


def cut_clip(source_name, start_s, duration_s, destination):
    source = get_test_data_path(f"cabin-drivers/{source_name}")
    command = ["ffmpeg", "-v", "error", "-ss", str(start_s), "-t", str(duration_s), "-i", source, "-an"]
    subprocess.run([*command, "-preset", "ultrafast", "-crf", "18", destination], check=True)


def write_manifest(directory, *rows):
    header = "video_id,driver,view,path,mirrored,started_at"
    (directory / "recordings.csv").write_text("\n".join([header, *rows]))
    shutil.copy(get_test_data_path("cabin-drivers/classes.txt"), directory)


@pytest.fixture(scope="module")
def scenario(cluster, tmp_path_factory):
    """Predict one day of two trips, one mirrored. Driver `c` also has a trip on an earlier day."""
    train_directory, test_directory, store = (
        tmp_path_factory.mktemp(name) for name in ("train", "test", "store")
    )
    cut_clip("p002.mp4", 0, 28, train_directory / "a.mp4")
    write_manifest(train_directory, "1,a,right,a.mp4,,")
    (train_directory / "labels.txt").write_text("1 6 4 7\n1 9 7 10\n1 6 14 17\n1 8 17 20\n1 2 24 27")
    api.train(train_directory, out=store, settings=SETTINGS)

    shutil.copy(get_test_data_path("cabin-drivers/p042.mp4"), test_directory / "mirrored.mp4")
    cut_clip("p002.mp4", 28, 6, test_directory / "earlier.mp4")
    cut_clip("p002.mp4", 35, 6, test_directory / "today.mp4")
    write_manifest(
        test_directory,
        "7,c,right,earlier.mp4,,2027-01-04 08:00",
        "8,c,right,today.mp4,,2027-01-05 08:00",
        f"{MIRRORED_ID},b,right,mirrored.mp4,true,2027-01-05 09:00",
    )
    selection = api.Selection(since=datetime.date(2027, 1, 5))
    with (
        mock.patch.object(predict, "extract_features", wraps=predict.extract_features) as extract_features,
        mock.patch.object(videos, "compute_video_tables", wraps=videos.compute_video_tables) as read_videos,
        mock.patch.object(Cluster, "try_map", autospec=True, side_effect=Cluster.try_map) as try_map,
    ):
        prediction = api.predict(test_directory, out=store, selection=selection, settings=SETTINGS)
    return SimpleNamespace(
        dataset=test_directory,
        store=store,
        selection=selection,
        prediction=prediction,
        extraction_count=extract_features.call_count,
        video_calls=[call.args for call in read_videos.call_args_list],
        feature_uris=[
            uri
            for call in try_map.call_args_list
            if call.args[1] is extractor.write_feature_table
            for _, uri in call.args[2]
        ],
    )


def list_mirrored_events(prediction):
    return [event for event in prediction.events.to_pylist() if event["video_id"] == MIRRORED_ID]


def test_predict_with_all_roles_calls_extraction_once(scenario):
    assert scenario.extraction_count == 1


def test_predict_with_all_roles_decodes_each_video_once(scenario):
    decode_counts = Counter(
        Path(source.uri).stem
        for _, _, keys_by_source, pending_keys in scenario.video_calls
        for source, keys in keys_by_source.items()
        if set(keys.values()) & set(pending_keys)
    )
    assert decode_counts == {"today": 1, "mirrored": 1, "earlier": 1}


def test_predict_with_all_roles_computes_each_feature_table_once(scenario):
    # Two tables for the model, two that the prior and the fallback share, and one for the baseline.
    assert list(Counter(scenario.feature_uris).values()) == [1] * 5


def test_predict_baseline_recording_is_not_reported(scenario):
    assert scenario.prediction.extracted == 2


def test_predict_repeated_runs_no_task(scenario):
    repeated = api.predict(
        scenario.dataset, out=scenario.store, selection=scenario.selection, settings=SETTINGS
    )
    assert repeated.as_json() == scenario.prediction.as_json() | {"extracted": 0, "summary": None}


def test_predict_mirrored_camera_is_assigned_to_fallback(scenario):
    models = scenario.prediction.recordings["model"].to_pylist()
    assert models == [api.list_models(out=scenario.store).model, "starter"]


def test_predict_mirrored_camera_exits_with_reason(scenario):
    [message] = scenario.prediction.set_aside
    assert "mirror image" in message
    assert scenario.prediction.status_code == 3


def test_predict_mirrored_camera_stores_typed_error(scenario):
    [error] = json.loads(Path(scenario.prediction.directory, "run.json").read_text())["skipped_inputs"]
    del error["message"]
    assert error == {"code": "fallback_used", "video_id": MIRRORED_ID, "driver": "b", "uri": None}


def test_fallback_mirrored_camera_detects_only_listed_classes_without_side(scenario):
    events = list_mirrored_events(scenario.prediction)
    assert {(event["class_id"], event["class_name"], event["side"]) for event in events} == {
        (6, "drinking", None),
        (7, "reaching behind", None),
    }


def test_fallback_events_are_left_out_of_submission(scenario):
    lines = Path(scenario.prediction.submission).read_text().splitlines()
    assert [line for line in lines if line.split()[0] == str(MIRRORED_ID)] == []
