import shutil
from pathlib import Path

import boto3
import numpy as np
import pyarrow.parquet as pq
import pytest

from kndar import api
from kndar.companions.identity.gallery import EnrolledPerson
from kndar.companions.identity.persistence import write_person
from kndar.config import load_settings
from kndar.core.errors import InputError
from kndar.migration.upgrade import open_store
from kndar.storage import filesystem
from tests.support import DEFAULT_ACTIONS, get_test_data_path, write_dataset

INSOLE_SETTINGS = load_settings([], ["identity.epochs=8"])
KEYPOINT_SETTINGS = load_settings([], ["identity.epochs=1"])
ENROLLED_COUNT = 12
PROBE_RECORDING_COUNT = 24
PROBE_DURATION_S = 30


def list_enrolment_files(store):
    return list(store.glob("identity/*/people/*"))


def get_embedding_shifts(explanation, map_name):
    return [row["embedding_moved"] for row in explanation["occlusion"] if row["map"] == map_name]


@pytest.fixture(scope="module")
def insole_fit(cluster, tmp_path_factory):
    """A store in which nobody is enrolled, and the JSON of fitting its model."""
    store = tmp_path_factory.mktemp("identity_fit")
    result = api.fit_identity(get_test_data_path("insoles/train"), out=store, settings=INSOLE_SETTINGS)
    return store, result.as_json()


@pytest.fixture(scope="module")
def insole_enrolment(insole_fit, tmp_path_factory):
    """A copy of that store with enrolled people, and the JSON of enrolling them."""
    fitted_store, _ = insole_fit
    store = shutil.copytree(fitted_store, tmp_path_factory.mktemp("identity_enrolment") / "store")
    return store, api.enrol(get_test_data_path("insoles/enrol"), out=store).as_json()


@pytest.fixture(scope="module")
def enrolled_store(insole_enrolment):
    store, _ = insole_enrolment
    return store


@pytest.fixture(scope="module")
def identification(enrolled_store):
    return api.identify(get_test_data_path("insoles/probe"), out=enrolled_store).as_json()


@pytest.fixture(scope="module")
def explanation(enrolled_store):
    return api.explain_identity(get_test_data_path("insoles/enrol"), out=enrolled_store).as_json()


def test_fit_identity_on_insoles_uses_steps(insole_fit):
    _, result = insole_fit
    assert result["unit"] == "steps"


def test_identify_with_empty_gallery_raises(insole_fit):
    store, _ = insole_fit
    with pytest.raises(InputError, match="nobody is enrolled"):
        api.identify(get_test_data_path("insoles/probe"), out=store)


def test_enrol_on_insoles_enrols_every_driver(insole_enrolment):
    _, result = insole_enrolment
    assert result["enrolled"] == ENROLLED_COUNT


def test_identify_on_new_walks_accepts_enrolled_people_and_rejects_impostors(identification):
    assert min(identification["metrics"].values()) > 0.75


def test_identify_on_new_walks_covers_most_time_with_short_windows(identification):
    windows = pq.read_table(identification["windows"])
    durations_s = windows["end_s"].to_numpy() - windows["start_s"].to_numpy()
    assert durations_s.max() <= 10
    assert durations_s.sum() > 0.8 * PROBE_RECORDING_COUNT * PROBE_DURATION_S


def test_identify_with_impostors_writes_null_person_for_some_windows(identification):
    windows = pq.read_table(identification["windows"])
    assert 0 < windows["person"].null_count < len(windows)


def test_identify_on_new_walks_returns_one_identity_per_recording(identification):
    assert len(identification["identities"]) == PROBE_RECORDING_COUNT


@pytest.mark.parametrize("map_name", ["sensitivity", "lrp"])
def test_explain_identity_occluding_most_relevant_band_shifts_embeddings_most(explanation, map_name):
    top_band_shift, *other_shifts = get_embedding_shifts(explanation, map_name)
    assert top_band_shift > max(other_shifts)
    assert top_band_shift > 1.2 * max(get_embedding_shifts(explanation, "random"))


@pytest.mark.parametrize("map_name", ["sensitivity", "lrp"])
def test_explain_identity_on_insoles_writes_png(explanation, map_name):
    assert Path(explanation[map_name]).read_bytes().startswith(b"\x89PNG")


@pytest.fixture(scope="module")
def alias_dataset(tmp_path_factory):
    """A walk of enrolled person p041 under a name with path characters, and a file with other channels."""
    dataset = tmp_path_factory.mktemp("identity_alias")
    (dataset / "short.csv").write_text("t_s,other\n0,1\n1,2")
    walk_path = get_test_data_path("insoles/enrol/p041/001_insoles.parquet")
    rows = [
        "video_id,driver,view,kind,path",
        f"a,../twin,insoles,sensors,{walk_path}",
        "b,bo,insoles,sensors,short.csv",
    ]
    (dataset / "recordings.csv").write_text("\n".join(rows))
    return dataset


@pytest.fixture(scope="module")
def alias_identification(enrolled_store, alias_dataset):
    return api.identify(alias_dataset, out=enrolled_store).as_json()


@pytest.fixture(scope="module")
def alias_enrolment(enrolled_store, alias_dataset, tmp_path_factory):
    """A copy of the store in which the alias is enrolled too, and the JSON of enrolling it."""
    store = shutil.copytree(enrolled_store, tmp_path_factory.mktemp("identity_alias_enrolment") / "store")
    return store, api.enrol(alias_dataset, out=store).as_json()


def test_identify_with_enrolled_person_under_alias_flags_other_name(alias_identification):
    [identity] = alias_identification["identities"]
    assert identity["person"] == "p041"
    assert identity["other_name"] is True


def test_identify_without_enrolled_driver_names_has_no_metrics(alias_identification):
    assert alias_identification["metrics"] is None


def test_identify_with_missing_channel_skips_recording(alias_identification):
    assert "recording b: lacks sensors.insoles/left_1" in alias_identification["set_aside"][0]


def test_enrol_with_enrolled_person_under_alias_lists_original_name(alias_enrolment):
    _, result = alias_enrolment
    assert result["people"][0]["could_be"] == ["p041"]


def test_forget_person_in_other_case_deletes_only_that_enrolment(alias_enrolment, tmp_path):
    alias_store, _ = alias_enrolment
    store = shutil.copytree(alias_store, tmp_path / "store")
    api.forget_person("../Twin", out=store)
    assert len(list_enrolment_files(store)) == ENROLLED_COUNT


def test_forget_person_called_twice_raises(alias_enrolment, tmp_path):
    alias_store, _ = alias_enrolment
    store = shutil.copytree(alias_store, tmp_path / "store")
    api.forget_person("../Twin", out=store)
    with pytest.raises(InputError, match="nobody is enrolled as"):
        api.forget_person("../twin", out=store)


def test_forget_person_in_versioned_bucket_deletes_old_versions(bucket):
    boto3.client("s3").put_bucket_versioning(
        Bucket=bucket.removeprefix("s3://"), VersioningConfiguration={"Status": "Enabled"}
    )
    store = open_store(f"{bucket}/store")
    for name in ("ann", "ann", "bo"):
        write_person(store, "0123456789ab", name, EnrolledPerson.from_embeddings(np.eye(4, dtype=np.float32)))
    api.forget_person("Ann", out=store.uri)
    assert len(filesystem.list_files(store.get_uri("identity"))) == 1
    assert filesystem.list_old_versions(store.get_uri("identity")) == []


@pytest.fixture(scope="module")
def keypoint_fit(cluster, tmp_path_factory):
    """A store, and the JSON of fitting its model on key points of four drivers in two views."""
    directory = tmp_path_factory.mktemp("identity_keypoints")
    actions_by_driver = dict.fromkeys(("ann", "bo", "cy", "di"), DEFAULT_ACTIONS)
    dataset = write_dataset(directory / "dataset", actions_by_driver, ("dash", "rear"))
    store = directory / "store"
    return store, api.fit_identity(dataset, out=store, settings=KEYPOINT_SETTINGS).as_json()


@pytest.fixture(scope="module")
def three_driver_dataset(tmp_path_factory):
    actions_by_driver = dict.fromkeys(("ann", "bo", "cy"), DEFAULT_ACTIONS)
    return write_dataset(tmp_path_factory.mktemp("identity_three_drivers") / "dataset", actions_by_driver)


def test_fit_identity_on_keypoints_uses_windows_and_one_modality_per_view(keypoint_fit):
    _, result = keypoint_fit
    assert result["unit"] == "windows"
    assert result["modalities"] == ["pose.dash", "pose.rear"]


def test_enrol_on_keypoints_with_missing_view_uses_every_window(keypoint_fit, three_driver_dataset):
    store, _ = keypoint_fit
    result = api.enrol(three_driver_dataset, out=store, settings=KEYPOINT_SETTINGS).as_json()
    assert [row["units"] for row in result["people"]] == [19] * 3


def test_fit_identity_with_three_drivers_raises(three_driver_dataset, tmp_path):
    with pytest.raises(InputError, match="has 3 usable drivers"):
        api.fit_identity(three_driver_dataset, out=tmp_path, settings=KEYPOINT_SETTINGS)
