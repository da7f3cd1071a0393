import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kndar import api
from kndar.config import load_settings
from kndar.core.errors import InputError
from kndar.storage import artifacts, filesystem
from tests.support import DEFAULT_ACTIONS, build_skeleton_table, get_test_data_path, write_dataset

pytestmark = pytest.mark.usefixtures("cluster")

THREE_DRIVERS = dict.fromkeys(("ann", "bo", "cy"), DEFAULT_ACTIONS)
OTHER_ACTIONS = ((2, 4, 8), (1, 20, 27))
SAMPLE_HZ = 6


def read_event_rows(result):
    table, _ = artifacts.read_table(result["events"], ["class_id", "start_s", "end_s"])
    return np.array([list(row.values()) for row in table.to_pylist()])


def read_card(store, model):
    return artifacts.read_json(filesystem.join_uri(str(store), "models", model, "model.json"))


@pytest.fixture(scope="module")
def store(cluster, tmp_path_factory):
    """Return a store that has a model of two views."""
    directory = tmp_path_factory.mktemp("trained")
    api.train(
        write_dataset(directory / "set", THREE_DRIVERS, ("dash", "rear")), out=str(directory / "store")
    ).as_json()
    return str(directory / "store")


def test_train_stores_json_card_with_booster_files(store):
    model = api.list_models(out=store).model
    assert sorted(file.suffix for file in Path(store, "models", model).iterdir()) == [".json", ".ubj", ".ubj"]
    card = read_card(store, model)
    assert card["drivers"] == ["ann", "bo", "cy"]
    assert list(card["classes"]["names"]) == ["1", "2"]
    history = card["training"]["pose.dash"]
    assert history["log_loss"][-1] < history["log_loss"][0]
    assert "pose.dash/" in next(iter(history["importances"]))


def test_model_id_unique_prefix_selects_model(store, tmp_path):
    model = api.list_models(out=store).model
    dataset = write_dataset(tmp_path / "set", {"di": ()})
    assert api.predict(dataset, out=store, model=model[:4].upper()).model == model
    store_copy = shutil.copytree(store, tmp_path / "copy")
    assert api.promote_model(model[:4], out=store_copy).model == model
    shutil.copytree(store_copy / "models" / model, store_copy / "models" / model[:4].ljust(12, "f"))
    with pytest.raises(InputError, match=f"could be {model} or"):
        api.promote_model(model[:4], out=store_copy)


def test_predict_missing_camera_or_bad_file_gives_distinct_statuses(store, tmp_path):
    dataset = write_dataset(
        tmp_path, {"di": OTHER_ACTIONS, "ed": (), "flo": (), "gus": ()}, ("rear",), unlabelled=("di",)
    )
    pq.write_table(
        pa.table({"t_s": [0, 40], "nose_x": [np.nan] * 2, "nose_y": [np.nan] * 2}),
        tmp_path / "flo-rear.parquet",
    )
    (tmp_path / "gus-rear.parquet").write_text("broken")
    result = api.predict(dataset, out=store).as_json()
    assert result["metrics"] is None
    assert read_event_rows(result) == pytest.approx(np.array(OTHER_ACTIONS), abs=0.4)
    assert Path(result["submission"]).read_text() == "di 2 4 8\ndi 1 20 27\n"
    rows = pq.read_table(result["recordings"]).to_pylist()
    assert [(row["status"], row["observed_s"]) for row in rows] == [
        ("complete", 40),
        ("complete", 40),
        ("unobserved", 0),
        ("failed", 0),
    ]
    assert api.predict(dataset, out=store).as_json()["run"] == result["run"]


def test_predict_event_across_two_files_stays_whole(store, tmp_path):
    table = build_skeleton_table(OTHER_ACTIONS)
    pq.write_table(table[:144], tmp_path / "a.parquet")
    pq.write_table(table[144:].set_column(0, "t_s", table["t_s"][:96]), tmp_path / "b.parquet")
    (tmp_path / "recordings.csv").write_text(
        "video_id,driver,view,kind,path,width,height,offset_s,vehicle\n"
        "1,=1+1,dash,keypoints,b.parquet,640,480,24,van\n1,=1+1,dash,keypoints,a.parquet,640,480,0,van\n"
    )
    result = api.predict(str(tmp_path), out=store).as_json()
    assert read_event_rows(result) == pytest.approx(np.array(OTHER_ACTIONS), abs=0.4)
    line = Path(result["events"]).with_suffix(".csv").read_text().splitlines()[1]
    assert line.startswith("1,'=1+1,2,")
    assert line.endswith(",van,")


@pytest.mark.parametrize(
    ("views", "assignments", "message"),
    [
        (("roof",), [], r"has the stream pose\.roof, but"),
        (("dash",), ["features.groups=original"], r"was trained with features\.groups"),
        (("dash",), ["video.sample_hz=3"], r"was trained with video\.sample_hz=6"),
    ],
)
def test_predict_input_unlike_training_raises(store, tmp_path, views, assignments, message):
    with pytest.raises(InputError, match=message):
        api.predict(
            write_dataset(tmp_path, {"di": OTHER_ACTIONS}, views),
            out=store,
            settings=load_settings([], assignments),
        ).as_json()


def test_train_unlabelled_time_is_not_background(tmp_path):
    drivers = dict.fromkeys("abcdefgh", DEFAULT_ACTIONS)
    dataset = write_dataset(tmp_path / "set", drivers, unlabelled="cdefgh")
    (tmp_path / "set/reviewed.csv").write_text("video_id,start_s,end_s\nc,0,4\nd,0,4\ne,0,4\nf,0,4\ng,0,4\n")
    result = api.run(
        dataset, write_dataset(tmp_path / "new", {"di": OTHER_ACTIONS}), out=str(tmp_path / "store")
    ).as_json()
    assert result["metrics"]["overlap"] > 0.85
    assert read_card(tmp_path / "store", result["model"])["drivers"] == list("abcdefg")


def test_train_one_recording_generalizes(tmp_path):
    training = write_dataset(tmp_path / "one", {"ann": DEFAULT_ACTIONS})
    testing = write_dataset(tmp_path / "new", {"di": OTHER_ACTIONS})
    assert api.run(training, testing, out=str(tmp_path / "store")).as_json()["metrics"]["overlap"] > 0.8


def test_crossval_held_out_driver_is_never_fitted(tmp_path):
    dataset = write_dataset(tmp_path / "set", THREE_DRIVERS | {"di": (*OTHER_ACTIONS, (5, 32, 38))})
    result = api.crossval(dataset, out=str(tmp_path / "store"), folds=2).as_json()
    assert result["folds"] == [["ann", "cy"], ["bo", "di"]]
    assert {row["class_id"]: row["recall"] for row in result["metrics"]["per_class"]} == {1: 1, 2: 1, 5: 0}
    first_overlap, second_overlap = (metrics["overlap"] for metrics in result["fold_metrics"])
    low, high = result["metrics"]["intervals"]["overlap"]
    assert second_overlap < result["metrics"]["overlap"] < first_overlap
    assert low < result["metrics"]["overlap"] < high


def test_predict_min_confidence_by_class_filters_events(store, tmp_path):
    dataset = write_dataset(tmp_path, {"di": OTHER_ACTIONS})

    def predict_class_ids(*assignments):
        return (
            api.predict(dataset, out=store, settings=load_settings([], assignments))
            .events["class_id"]
            .to_pylist()
        )

    assert predict_class_ids("decoder.min_confidence_of.2=1") == [1]
    assert predict_class_ids("decoder.min_confidence=1", "decoder.min_confidence_of.2=0.1") == [2]
    with pytest.raises(InputError, match="names yawning, but the classes are"):
        predict_class_ids("decoder.min_confidence_of.yawning=0.5")


def test_predict_stores_fused_probabilities(store, tmp_path):
    recordings = api.predict(write_dataset(tmp_path, {"di": OTHER_ACTIONS}), out=store).recordings
    table = pq.read_table(recordings["probabilities"][0].as_py()).to_pylist()
    assert table[6 * SAMPLE_HZ]["fused.actions/p_2"] > 0.5
    assert table[14 * SAMPLE_HZ]["fused.actions/p_background"] > 0.5


def test_run_unused_setting_warns_once(tmp_path, caplog):
    dataset = write_dataset(tmp_path / "set", {"ann": DEFAULT_ACTIONS})
    settings = load_settings([], ["decoder.gap_s=2", "train.trees=3"])
    api.run(dataset, dataset, out=tmp_path / "store", settings=settings)
    assert caplog.messages.count("decoder.gap_s has no effect without decoder.method=rules") == 1


def test_extract_two_score_tables_of_one_view_averages_them(tmp_path):
    (tmp_path / "recordings.csv").write_text(
        "video_id,driver,view,kind,path\n1,ann,dash,scores,a.csv\n1,ann,dash,scores,b.csv"
    )
    for name, score in (("a", 0.2), ("b", 0.6)):
        (tmp_path / f"{name}.csv").write_text("t_s,p_1\n" + "".join(f"{t_s},{score}\n" for t_s in range(9)))
    api.extract(tmp_path, out=tmp_path / "store")
    table = pq.read_table(next((tmp_path / "store/features").rglob("*.parquet")))
    assert table["scores.dash/p_1"].to_numpy()[:48] == pytest.approx(0.4, abs=1e-3)


def test_crossval_one_usable_driver_raises(tmp_path):
    dataset = write_dataset(
        tmp_path / "set", {"ann": DEFAULT_ACTIONS, "ann2": DEFAULT_ACTIONS, "bo": DEFAULT_ACTIONS}
    )
    manifest = tmp_path / "set/recordings.csv"
    manifest.write_text(manifest.read_text().replace("ann2,ann2", "2,ann").replace("ann,ann", "1,ann"))
    (tmp_path / "set/labels.txt").write_text("1 1 5 10\n2 1 5 10\nbo 1 5 10")
    (tmp_path / "set/bo-dash.parquet").write_text("broken")
    with pytest.raises(InputError, match="no usable driver is left to train on without ann"):
        api.crossval(dataset, out=tmp_path / "store", folds=2)


def test_predict_region_of_another_view_merges_with_model_settings(tmp_path):
    dataset = write_dataset(tmp_path / "set", {"ann": DEFAULT_ACTIONS}, ("dash", "rear"))
    out = tmp_path / "store"
    model = api.train(dataset, out=out, settings=load_settings([], ["pose.regions.dash=0,0,0.5,1"])).model
    prediction = api.predict(dataset, out=out, settings=load_settings([], ["pose.regions.rear=0.5,0,1,1"]))
    run = json.loads(Path(prediction.report).with_name("run.json").read_text())
    assert run["settings"]["pose.regions"] == {"dash": [0, 0, 0.5, 1], "rear": [0.5, 0, 1, 1]}
    assert run["models"] == [model]


def test_train_two_workers_learn_class_of_one_partition(bucket, tmp_path, caplog):
    caplog.set_level("INFO", "kndar")
    actions = {"ann": (*DEFAULT_ACTIONS, (5, 35, 39)), "bo": DEFAULT_ACTIONS}
    testing = write_dataset(tmp_path / "new", {"di": (*OTHER_ACTIONS, (5, 32, 37))})
    result = api.run(
        write_dataset(tmp_path / "set", actions),
        testing,
        out=bucket,
        settings=load_settings([], ["train.workers=2"]),
    ).as_json()
    assert read_event_rows(result)[:, 0].tolist() == [2, 1, 5]
    assert "2 workers" in caplog.text
    assert not filesystem.list_files(f"{bucket}/checkpoints")


def test_run_original_npz_with_original_recipe_gives_submission(tmp_path):
    rng = np.random.default_rng(0)
    classes = np.tile(np.repeat([18, 0, 18, 7, 18], 120), 3)
    labels = np.column_stack([classes, np.repeat([1, 2, 3], 600), np.tile(np.arange(600) * 5, 3)])
    data = rng.normal(0, 1, (1800, 171))
    data[:, 50:70] += 3 * (classes[:, None] == 0) - 3 * (classes[:, None] == 7)
    np.savez(tmp_path / "A1.npz", data=data[:1200], labels=labels[:1200])
    labels[1200:, 0] = -1
    np.savez(tmp_path / "A2.npz", data=data[1200:], labels=labels[1200:])
    settings = load_settings(["original"], ["train.trees=3,30", "train.depth=2,8"])
    result = api.run(
        str(tmp_path / "A1.npz"), str(tmp_path / "A2.npz"), out=str(tmp_path / "store"), settings=settings
    ).as_json()
    assert Path(result["submission"]).read_text() == "3 0 20 40\n3 7 60 80\n"
    card = read_card(tmp_path / "store", result["model"])
    assert len(card["scorers"][0]["columns"]) == 171
    assert len(card["training"]["pose"]["search"]) == 4
    assert card["training"]["pose"]["trees"] == 30

    np.savez(tmp_path / "faceless.npz", data=data[1200:, :168], labels=labels[1200:])
    faceless = api.predict(tmp_path / "faceless.npz", out=tmp_path / "store")
    assert faceless.event_count == 0
    assert "lacks pose.dash/lip_gap" in faceless.set_aside[0]
    first, second = (api.train(tmp_path / "A1.npz", out=tmp_path / "store") for _ in range(2))
    assert second.model == first.model
    assert second.summary is None
    np.savez(tmp_path / "pickled.npz", data=np.array([{}]), labels=labels)
    with pytest.raises(InputError, match="plain"):
        api.train(str(tmp_path / "pickled.npz"), out=str(tmp_path / "store"), settings=settings).as_json()


def test_crossval_real_scores_reaches_expected_overlap(tmp_path):
    metrics = api.crossval(
        get_test_data_path("a1-scores"), out=str(tmp_path), settings=load_settings(["aicity2024"]), folds=2
    ).as_json()["metrics"]
    assert metrics["overlap"] >= 0.73


def test_train_image_model_separates_classes_with_same_pose(tmp_path):
    """Two classes with one posture, which differ only in what the hand holds."""
    import cv2

    from kndar.demo.action_script import ACTIONS, DRIVING
    from kndar.demo.cabin_drawing import SIZE_PX, draw_cabin, draw_person
    from kndar.demo.generator import CAMERAS, DRIVERS
    from kndar.video.writer import encode_mp4

    def draw_frame(person, class_id):
        image = draw_cabin(CAMERAS["Dashboard"], None)
        draw_person(image, person, CAMERAS["Dashboard"], ACTIONS[8] if class_id else DRIVING)
        x, y = (np.array(person.neck_px) + person.shoulders_px * np.array([-1.7, 0.55])).astype(int).tolist()
        if class_id == 1:
            cv2.circle(image, (x, y), 22, (230, 30, 30), cv2.FILLED)
        elif class_id == 2:
            cv2.rectangle(image, (x - 12, y - 25), (x + 12, y + 25), (10, 10, 10), cv2.FILLED)
        return image

    for name, drivers in (("train", list(DRIVERS)[:3]), ("test", list(DRIVERS)[3:])):
        directory = tmp_path / name
        directory.mkdir()
        for driver in drivers:
            images = [
                draw_frame(DRIVERS[driver], class_id) for class_id in (0, 1, 0, 2, 0) for _ in range(18)
            ]
            (directory / f"{driver}.mp4").write_bytes(encode_mp4(images, SIZE_PX, 6))
        (directory / "recordings.csv").write_text(
            "video_id,driver,view,path\n"
            + "".join(f"{driver},{driver},dash,{driver}.mp4\n" for driver in drivers)
        )
        (directory / "labels.txt").write_text(
            "".join(f"{driver} 1 3 6\n{driver} 2 9 12\n" for driver in drivers)
        )
    result = api.run(
        str(tmp_path / "train"),
        str(tmp_path / "test"),
        out=str(tmp_path / "store"),
        settings=load_settings([], ["image.model=facebook/dinov2-small"]),
    ).as_json()
    assert result["metrics"]["f1"] == 1
    scores = pq.read_table(next((tmp_path / "store/probabilities").iterdir()))
    assert scores["image.dash/p_1"][27].as_py() > 0.5
    assert scores["image.dash/p_2"][63].as_py() > 0.5
    embedding_counts = [pq.read_metadata(file).num_rows for file in (tmp_path / "store/readings").iterdir()]
    assert len(embedding_counts) == 4
    assert all(5 <= count <= 8 for count in embedding_counts)


def test_train_fails_after_extraction_summary_lists_skipped_inputs(tmp_path):
    dataset = write_dataset(tmp_path / "dataset", {"ann": DEFAULT_ACTIONS})
    (tmp_path / "dataset" / "ann-dash.parquet").write_bytes(b"not Parquet")
    with pytest.raises(InputError):
        api.train(dataset, out=tmp_path / "store")
    [summary_path] = (tmp_path / "store" / "summaries").iterdir()
    [skipped_input] = json.loads(summary_path.read_text())["skipped_inputs"]
    assert "ann-dash.parquet" in skipped_input["message"]
