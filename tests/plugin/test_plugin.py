"""The example plugins, installed as another package and run through the command line."""

import os
import pkgutil
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from kndar import plugin_api
from kndar.video.writer import encode_mp4
from tests.support import run_cli

ENTRY_POINTS = """
[kndar.readers]
brightness = example_plugins:Brightness
[kndar.feature_groups]
light = example_plugins:Light
[kndar.scorers]
nearest = example_plugins:NearestMean
"""
FPS = 6
DURATION_S = 12
LIGHT_SPANS_S = {1: (2, 6), 2: (4, 8)}
LABELS = "1 1 2 6\n2 1 4 8\n"


def install_plugins(site_directory):
    """Return the path of the installed module."""
    metadata_directory = site_directory / "toy-1.0.dist-info"
    metadata_directory.mkdir(parents=True)
    (metadata_directory / "METADATA").write_text("Metadata-Version: 2.1\nName: toy\nVersion: 1.0\n")
    (metadata_directory / "entry_points.txt").write_text(ENTRY_POINTS)
    return Path(shutil.copy(Path(__file__).with_name("example_plugins.py"), site_directory))


def write_light_dataset(directory):
    directory.mkdir()
    for video_id, (start_s, end_s) in LIGHT_SPANS_S.items():
        times_s = np.arange(DURATION_S * FPS) / FPS
        images = [np.full((32, 32, 3), 200 if start_s < t_s <= end_s else 40, np.uint8) for t_s in times_s]
        (directory / f"{video_id}.mp4").write_bytes(encode_mp4(images, (32, 32), FPS))
    (directory / "recordings.csv").write_text("video_id,driver,view,path\n1,ann,roof,1.mp4\n2,bo,roof,2.mp4")
    (directory / "labels.txt").write_text(LABELS)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The results of commands before and after the reader's version is incremented and a video expires."""
    root = tmp_path_factory.mktemp("plugin")
    dataset = root / "dataset"
    store = root / "store"
    module_path = install_plugins(root / "site")
    write_light_dataset(dataset)
    python_path = os.pathsep.join(filter(None, [str(module_path.parent), os.environ.get("PYTHONPATH")]))

    def run_command(command, *extra_options):
        options = ("--out", store, "--set", "features.groups=light", *extra_options)
        return run_cli(command, dataset, *options, env={"PYTHONPATH": python_path})

    runs = SimpleNamespace(store=store)
    runs.first_nightly = run_command("nightly")
    runs.misspelt_option = run_command("extract", "--set", "plugins.options.side=8")
    module_path.write_text(module_path.read_text().replace("(Reader):", "(Reader):\n    version = 2"))
    (dataset / "1.mp4").unlink()
    runs.predict_after_upgrade = run_command("predict")
    runs.nightly_after_upgrade = run_command("nightly")
    return runs


def test_nightly_with_plugins_predicts_the_labels(runs):
    assert Path(runs.first_nightly.result["submission"]).read_text() == LABELS


def test_report_with_plugin_scorer_names_it(runs):
    assert "the cabin light (roof)" in Path(runs.first_nightly.result["report"]).read_text()


def test_extraction_with_plugins_that_need_no_pose_writes_no_keypoints(runs):
    assert not (runs.store / "keypoints").exists()


def test_extract_misspelt_plugin_option_reports_unknown_setting(runs):
    assert "unknown setting plugins.options.side" in runs.misspelt_option.stderr


def test_predict_after_reader_upgrade_extracts_only_the_remaining_video(runs):
    assert runs.predict_after_upgrade.result["extracted"] == 1


def test_predict_after_reader_upgrade_reports_outdated_model(runs):
    assert runs.predict_after_upgrade.result["older_than"] == ["brightness reader"]


def test_predict_after_reader_upgrade_still_predicts_the_labels(runs):
    assert runs.predict_after_upgrade.status == 0
    assert Path(runs.predict_after_upgrade.result["submission"]).read_text() == LABELS


def test_nightly_after_reader_upgrade_trains_a_challenger(runs):
    assert runs.nightly_after_upgrade.result["challenger"] not in (None, runs.first_nightly.result["model"])


def test_nightly_after_reader_upgrade_predicts_nothing_again(runs):
    assert runs.nightly_after_upgrade.result["predicted"] == 0


@pytest.mark.parametrize(
    "path",
    [
        "kndar.readers.base:Reader",
        "kndar.readers.pose:BlazePose",
        "kndar.features.base:FeatureGroup",
        "kndar.features.base:Features",
        "kndar.features.columns:values_of",
        "kndar.features.grid:resample",
        "kndar.scorers.base:Fitted",
        "kndar.scorers.base:Scorer",
    ],
)
def test_plugin_api_documented_import_path_gives_the_same_object(path):
    _, name = path.split(":")
    assert pkgutil.resolve_name(path) is getattr(plugin_api, name)
