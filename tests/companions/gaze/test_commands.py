import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pyarrow.parquet as pq
import pytest

from kndar import api
from kndar.companions.gaze.annotations import read_annotations
from kndar.config import load_settings
from kndar.core.errors import InputError
from kndar.demo.cabin_drawing import SIZE_PX
from kndar.demo.gaze_dataset import GAZE_REGIONS, draw_gaze_image, generate_driver, write_gaze_dataset
from kndar.video.writer import encode_mp4
from tests.support import get_test_data_path

FAST_SETTINGS = load_settings([], ["gaze.epochs=12", "gaze.size_px=64"])
BOX_REGION_ASSIGNMENTS = [f"gaze.regions.dash.{name}={list(box)}" for name, box in GAZE_REGIONS.items()]
ANGLE_REGION_SETTINGS = load_settings(
    [], ["gaze.regions.dash.ahead.yaw_deg=-20,20", "gaze.regions.dash.aside={yaw_deg: [20, 180]}"]
)
REAL_VIDEO = "real-clips/day9/06.mp4"
FRAME_RATE_HZ = 6


def read_report_data(report_path):
    _, _, remainder = Path(report_path).read_text().partition('type="application/json">')
    embedded_json, _, _ = remainder.partition("</script>")
    return json.loads(embedded_json)


def read_first_feature_table(store):
    return pq.read_table(next((store / "features").iterdir()))


def read_first_person(dataset):
    return read_annotations(str(dataset))[0].person


@pytest.fixture(scope="module")
def training_dataset(tmp_path_factory):
    dataset = tmp_path_factory.mktemp("gaze_training_dataset")
    write_gaze_dataset(str(dataset), range(12), 8)
    return dataset


@pytest.fixture(scope="module")
def model_path(cluster, training_dataset, tmp_path_factory):
    store = tmp_path_factory.mktemp("gaze_store")
    return Path(api.train_gaze(training_dataset, out=store, settings=FAST_SETTINGS).file)


@pytest.fixture(scope="module")
def gaze_store(model_path):
    """The store whose current gaze model is `model_path`. Tests that write to it use a copy."""
    return model_path.parent.parent


@pytest.fixture(scope="module")
def evaluation(gaze_store, tmp_path_factory):
    """The JSON of an evaluation on 32 images of four new drivers, of which one image is corrupt."""
    directory = tmp_path_factory.mktemp("gaze_evaluation")
    store = shutil.copytree(gaze_store, directory / "store")
    write_gaze_dataset(str(directory / "test"), range(100, 104), 8)
    (directory / "test/images/100-0.jpg").write_text("plain text")
    return api.evaluate_gaze(directory / "test", out=store).as_json()


def test_evaluate_gaze_with_corrupt_image_skips_it(evaluation):
    assert evaluation["pictures"] == 31
    assert "100-0.jpg: not an image" in evaluation["set_aside"][0]


def test_evaluate_gaze_on_new_drivers_finds_gazed_object(evaluation):
    assert evaluation["metrics"]["energy_accuracy"] > 0.85


@pytest.mark.parametrize("baseline", ["image_centre", "mean_offset"])
def test_evaluate_gaze_on_new_drivers_halves_baseline_distance(evaluation, baseline):
    metrics = evaluation["metrics"]
    assert metrics["distance"] < metrics["baselines"][baseline]["distance"] / 2


def test_evaluate_gaze_on_new_drivers_writes_contact_sheet(evaluation):
    _, width_px, _ = cv2.imread(evaluation["looks"]).shape
    assert width_px == 1600


@pytest.fixture(scope="module")
def video_dataset(tmp_path_factory):
    """Two videos in which the driver looks at the road for 7 s and at the console for 3 s."""
    dataset = tmp_path_factory.mktemp("gaze_videos")
    region_by_second = ["road"] * 4 + ["console"] * 3 + ["road"] * 3
    for seed in (200, 201):
        frames = []
        for region in region_by_second:
            image, _, _ = draw_gaze_image(generate_driver(seed), region, np.random.default_rng(1))
            frames += [image] * FRAME_RATE_HZ
        (dataset / f"{seed}.mp4").write_bytes(encode_mp4(frames, SIZE_PX, FRAME_RATE_HZ))
    (dataset / "recordings.csv").write_text("video_id,driver,view,path\n1,a,dash,200.mp4\n2,b,dash,201.mp4")
    (dataset / "labels.txt").write_text("1 8 4 7\n2 8 4 7")
    return dataset


@pytest.fixture(scope="module")
def action_store(model_path, video_dataset, tmp_path_factory):
    """A store with an action model that uses box regions. Tests that write to it use a copy."""
    store = tmp_path_factory.mktemp("gaze_action_store")
    settings = load_settings([], [*BOX_REGION_ASSIGNMENTS, f"gaze.model={model_path}"])
    api.train(video_dataset, out=store, settings=settings)
    return store


def test_extract_with_box_regions_and_no_gaze_model_raises(cluster, video_dataset, tmp_path):
    with pytest.raises(InputError, match=r"needs gaze\.model"):
        api.extract(video_dataset, out=tmp_path, settings=load_settings([], BOX_REGION_ASSIGNMENTS))


def test_train_with_box_regions_adds_feature_columns(action_store):
    column_names = read_first_feature_table(action_store).column_names
    assert {"pose.dash/looking_at_road", "pose.dash/looking_at_road:before_3s"} <= set(column_names)


def test_predict_with_box_regions_reports_dwell_times(action_store, video_dataset, tmp_path):
    store = shutil.copytree(action_store, tmp_path / "store")
    report_data = read_report_data(api.predict(video_dataset, out=store).report)
    expected_times_s = {"road (dash)": 7, "mirror (dash)": 0, "console (dash)": 3, "phone (dash)": 0}
    assert dict(report_data["recordings"][0]["looking"]) == pytest.approx(expected_times_s, abs=0.6)


def test_extract_with_changed_regions_reuses_keypoints(action_store, video_dataset, model_path, tmp_path):
    store = shutil.copytree(action_store, tmp_path / "store")
    keypoint_paths = sorted((store / "keypoints").iterdir())
    settings = load_settings([], [BOX_REGION_ASSIGNMENTS[0], f"gaze.model={model_path}"])
    result = api.extract(video_dataset, out=store, settings=settings)
    assert result.extracted == 2
    assert sorted((store / "keypoints").iterdir()) == keypoint_paths


def test_predict_with_modified_gaze_weights_raises(action_store, video_dataset, model_path, tmp_path):
    store = shutil.copytree(action_store, tmp_path / "store")
    modified_path = tmp_path / "modified.safetensors"
    modified_path.write_bytes(model_path.read_bytes()[:-4] + bytes(4))
    with pytest.raises(InputError, match="other weights in the gaze reader"):
        api.predict(video_dataset, out=store, settings=load_settings([], [f"gaze.model={modified_path}"]))


def test_predict_gaze_on_image_returns_point_and_region(gaze_store, tmp_path):
    image, _, gaze_point_px = draw_gaze_image(generate_driver(300), "console", np.random.default_rng(2))
    image_path = tmp_path / "Upper-case-suffix.PNG"
    cv2.imwrite(image_path, cv2.cvtColor(image, cv2.COLOR_RGB2BGR))
    settings = load_settings([], BOX_REGION_ASSIGNMENTS)
    [estimate] = api.predict_gaze(image_path, out=gaze_store, settings=settings).looks
    assert estimate["region"] == "console"
    assert (estimate["x"], estimate["y"]) == pytest.approx(gaze_point_px / SIZE_PX, abs=0.2)


def test_erase_of_evaluated_driver_deletes_contact_sheet_and_no_model(gaze_store, tmp_path):
    store = shutil.copytree(gaze_store, tmp_path / "store")
    write_gaze_dataset(str(tmp_path / "test"), [400], 2)
    contact_sheet_path = Path(api.evaluate_gaze(tmp_path / "test", out=store).looks)
    result = api.erase(read_first_person(tmp_path / "test"), out=store, delete=True)
    assert result.models == []
    assert not contact_sheet_path.exists()


def test_erase_of_training_driver_deletes_model(gaze_store, training_dataset, model_path, tmp_path):
    store = shutil.copytree(gaze_store, tmp_path / "store")
    result = api.erase(read_first_person(training_dataset).upper(), out=store, delete=True)
    assert result.models == [f"gaze model {model_path.stem}"]
    assert result.remaining == []
    assert not list(store.glob("gaze/*.*"))


@pytest.fixture(scope="module")
def angle_prediction():
    return api.predict_gaze(get_test_data_path(REAL_VIDEO), settings=ANGLE_REGION_SETTINGS)


@pytest.fixture(scope="module")
def valid_estimates(angle_prediction):
    return [estimate for estimate in angle_prediction.looks if estimate["yaw_deg"] is not None]


def test_predict_gaze_with_angle_regions_needs_no_model(angle_prediction):
    assert angle_prediction.model is None


def test_predict_gaze_on_video_returns_angles_every_half_second(valid_estimates):
    assert len(valid_estimates) > 30
    assert valid_estimates[1]["t_s"] == pytest.approx(0.5, abs=0.1)


def test_predict_gaze_on_video_omits_implausible_eye_rotations(valid_estimates):
    # Without MAX_EYE_ROTATION_DEG, the maximum is 131 degrees.
    assert max(abs(estimate["yaw_deg"]) for estimate in valid_estimates) < 110


def test_predict_gaze_with_angle_regions_assigns_region_by_yaw(valid_estimates):
    for estimate in valid_estimates:
        assert (estimate["region"] == "ahead") == (abs(estimate["yaw_deg"]) < 20)


def test_extract_with_angle_regions_agrees_with_predict_gaze(cluster, valid_estimates, tmp_path):
    video_path = get_test_data_path(REAL_VIDEO)
    (tmp_path / "recordings.csv").write_text(f"video_id,driver,view,path\n1,ann,dash,{video_path}")
    api.extract(tmp_path, out=tmp_path / "store", settings=ANGLE_REGION_SETTINGS)
    ahead_mask = read_first_feature_table(tmp_path / "store")["pose.dash/looking_at_ahead"]
    expected_fraction = np.mean([estimate["region"] == "ahead" for estimate in valid_estimates])
    assert np.nanmean(ahead_mask) == pytest.approx(expected_fraction, abs=0.15)


def test_predict_gaze_on_video_without_person_has_status_3(tmp_path):
    assert api.predict_gaze(get_test_data_path("awkward/nobody.mp4"), out=tmp_path).status_code == 3
