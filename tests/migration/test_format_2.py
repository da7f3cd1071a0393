"""Stores that commit d97acb4 wrote give the same results with today's code.

Set KNDAR_TEST_STORE_CACHE to a directory to keep the stores between runs. Delete that directory after any
change to the datasets or to scenario.py.
"""

import json
import os
import shutil
from pathlib import Path

import pytest

from kndar import api
from tests.migration import scenario
from tests.migration.fields import list_stored_fields
from tests.migration.releases import check_out_release, run_with_release
from tests.support import DEFAULT_ACTIONS, get_test_data_path, wait_until, write_dataset

pytestmark = pytest.mark.usefixtures("cluster")

RELEASE = "d97acb4"
# All commands run in one process, so that they share one Ray instance.
RELEASE_SCRIPT = """
import pathlib, sys
import kndar
from kndar.config import ClusterSettings
from kndar.execution.cluster import Cluster
from tests.migration.scenario import record_release

assert pathlib.Path(kndar.__file__).is_relative_to(pathlib.Path.cwd())
with Cluster(ClusterSettings()) as cluster:
    cluster.ray
    record_release(pathlib.Path(sys.argv[1]))
"""
CLIPS = {
    "ann": "real-clips/day1/01.mp4",
    "bob": "real-clips/infrared1/13.avi",
    "di": "real-clips/infrared1/12.avi",
}
GAZE_IMAGE_COUNT = 8
EXTRACTION_DIRECTORIES = ("keypoints", "readings", "features", "normals", "sentences")
# No longer written: nothing reads `model`, and `skipped_inputs` has replaced `set_aside`.
RETIRED_FIELDS = {"models:model", "runs:set_aside", "gates:set_aside"}


def write_datasets(directory):
    for driver, clip in CLIPS.items():
        (directory / "video" / driver).mkdir(parents=True)
        shutil.copyfile(
            get_test_data_path(clip), directory / "video" / driver / f"20270104_080000_NI{Path(clip).suffix}"
        )
    write_dataset(directory / "tables", dict.fromkeys("abcd", DEFAULT_ACTIONS))
    annotations = json.loads(Path(get_test_data_path("gaze/annotations.json")).read_text())[:GAZE_IMAGE_COUNT]
    (directory / "gaze/images").mkdir(parents=True)
    (directory / "gaze/annotations.json").write_text(json.dumps(annotations))
    for annotation in annotations:
        image = f"gaze/images/{annotation['filename']}"
        shutil.copyfile(get_test_data_path(image), directory / image)


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """A directory with `datasets`, and the `stores` and `expected.json` of d97acb4. Tests only read it."""
    cache = os.environ.get("KNDAR_TEST_STORE_CACHE") or tmp_path_factory.mktemp("format_2")
    root = Path(cache).resolve() / RELEASE
    if not (root / "expected.json").exists():
        shutil.rmtree(root, ignore_errors=True)
        check_out_release(RELEASE, root / "code")
        write_datasets(root / "datasets")
        run_with_release(root / "code", RELEASE_SCRIPT, root)
    return root


@pytest.fixture
def stores(release, tmp_path):
    """A copy of the stores. The datasets are not copied, because their paths are part of the cache keys."""
    return shutil.copytree(release / "stores", tmp_path / "stores")


def read_expected(release, query):
    return json.loads((release / "expected.json").read_text())[query.__name__]


def list_extraction_files(stores):
    return {file for directory in EXTRACTION_DIRECTORIES for file in stores.glob(f"*/{directory}/**/*")}


def assert_same_result(actual, expected, path="result"):
    """Compare JSON values. `actual` may have additional fields, and floats may differ by rounding errors."""
    if isinstance(expected, dict):
        for name, value in expected.items():
            assert name in actual, path
            assert_same_result(actual[name], value, f"{path}.{name}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, value in enumerate(expected):
            assert_same_result(actual[index], value, f"{path}[{index}]")
    else:
        assert actual == pytest.approx(expected, abs=1e-4), path


def test_release_results_include_reviews_and_events_of_each_model(release):
    """The comparisons below would also pass on empty results."""
    zero_shot = read_expected(release, scenario.predict_zero_shot)
    assert {event["review"] for event in zero_shot["events"]} == {
        "confirmed",
        "corrected",
        "rejected",
        "added",
    }
    for query in (scenario.predict_with_prior, scenario.predict_with_promoted_model, scenario.count_gestures):
        assert any(event["confidence"] for event in read_expected(release, query)["events"]), query.__name__
    priors = [model["settings"]["train.prior"] for model in read_expected(release, scenario.list_models)]
    assert priors == ["starter", "none"]
    assert read_expected(release, scenario.predict_gaze)["looks"][0]["x"] is not None


@pytest.mark.parametrize("query", scenario.QUERIES)
def test_query_on_old_store_returns_same_result_without_extraction(release, stores, query):
    extraction_files = list_extraction_files(stores)
    assert_same_result(query(release / "datasets", stores), read_expected(release, query))
    assert list_extraction_files(stores) == extraction_files


@pytest.mark.parametrize(
    "query", [scenario.predict_zero_shot, scenario.predict_with_prior, scenario.predict_with_promoted_model]
)
def test_predict_without_cached_scores_returns_same_result(release, stores, query):
    for pattern in ("video/features", "*/probabilities", "*/runs"):
        for directory in list(stores.glob(pattern)):
            shutil.rmtree(directory)
    assert_same_result(query(release / "datasets", stores), read_expected(release, query))


def test_new_store_has_every_field_of_old_store(release, tmp_path):
    """A renamed field loads as its default value with no error, but it is also written under the new name."""

    def copy_reviews(dataset, store):
        shutil.copytree(release / "stores/video/verdicts", store / "verdicts")

    scenario.build_stores(release / "datasets", tmp_path, copy_reviews)
    for name in ("video", "tables"):
        expected_fields = list_stored_fields(release / "stores" / name) - RETIRED_FIELDS
        assert sorted(expected_fields - list_stored_fields(tmp_path / name)) == []


def test_new_review_has_every_field_of_old_reviews(release, stores, browser):
    store = stores / "video"
    expected_fields = {field for field in list_stored_fields(store) if field.startswith("verdicts:")}
    shutil.rmtree(store / "verdicts")
    with api.review(release / "datasets/video", out=store) as server, browser.new_page() as page:
        page.goto(server.url)

        def confirm_event():
            page.keyboard.press("y")
            return any(store.glob("verdicts/*/*.json"))

        wait_until(confirm_event)
    assert sorted(expected_fields - list_stored_fields(store)) == []
