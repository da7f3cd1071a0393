import os
import shutil
import uuid
from pathlib import Path
from types import SimpleNamespace

import boto3
import pytest

from kndar import api
from kndar.storage import filesystem
from tests.production.fleet import Fleet
from tests.support import run_cli

pytestmark = pytest.mark.usefixtures("cluster")

OTHER_DRIVERS = ("beatrice", "cyprian", "dagobert", "eleanor")


@pytest.fixture(scope="module")
def bucket_erasure(cluster, tmp_path_factory):
    """Erase a driver from a versioned bucket after the dataset's directory has been renamed."""
    directory = tmp_path_factory.mktemp("bucket_erasure")
    bucket_name = f"test-{uuid.uuid4().hex[:12]}"
    client = boto3.client("s3")
    client.create_bucket(Bucket=bucket_name)
    client.put_bucket_versioning(Bucket=bucket_name, VersioningConfiguration={"Status": "Enabled"})
    fleet = Fleet(directory / "set", f"s3://{bucket_name}/store")
    fleet.add_trips(*OTHER_DRIVERS)
    previous_model_id = fleet.run_nightly().model
    fleet.get_trip_path(fleet.add_trips("annabel", "annabel", "beatrice", "annabel")).write_text("broken")
    nightly_result = fleet.run_nightly()
    assert "annabel" in fleet.training_drivers
    assert fleet.find_driver_traces("annabel")

    fleet.directory.rename(directory / "renamed")
    files_before = filesystem.list_files(fleet.store)
    dry_run = run_cli("erase", " ANNABEL", "--out", fleet.store).result
    files_after_dry_run = filesystem.list_files(fleet.store)
    result = api.erase("Annabel", out=fleet.store, delete=True)
    return SimpleNamespace(
        fleet=fleet,
        previous_model_id=previous_model_id,
        nightly_result=nightly_result,
        files_before=files_before,
        dry_run=dry_run,
        files_after_dry_run=files_after_dry_run,
        result=result,
    )


def test_erase_dry_run_lists_model_trained_on_driver(bucket_erasure):
    assert bucket_erasure.dry_run["models"] == [bucket_erasure.nightly_result.model]


def test_erase_dry_run_changes_no_file(bucket_erasure):
    assert bucket_erasure.files_after_dry_run == bucket_erasure.files_before


def test_erase_with_delete_changes_files_of_dry_run(bucket_erasure):
    assert bucket_erasure.result.files == bucket_erasure.dry_run["files"]


def test_erase_driver_of_current_model_restores_previous_model(bucket_erasure):
    assert bucket_erasure.result.model == bucket_erasure.previous_model_id


def test_erase_versioned_bucket_and_renamed_dataset_leaves_no_trace(bucket_erasure):
    assert bucket_erasure.result.remaining == []
    assert bucket_erasure.fleet.find_driver_traces("annabel") == []


def test_erase_shared_store_keeps_features_of_other_drivers(bucket_erasure):
    assert len(filesystem.list_files(f"{bucket_erasure.fleet.store}/features")) == 5


def test_erase_shared_run_keeps_events_of_other_drivers(bucket_erasure):
    prediction = bucket_erasure.nightly_result.prediction
    assert api.read_table(prediction.events_uri)["driver"].to_pylist() == ["beatrice"] * 3
    assert filesystem.read_text(prediction.submission).count("beatrice-1 ") == 3


def test_erase_repeated_changes_no_file(bucket_erasure):
    assert api.erase("annabel", out=bucket_erasure.fleet.store, delete=True).files == []


@pytest.fixture(scope="module")
def companion_erasure(cluster, tmp_path_factory):
    """Erase a driver who is still in the dataset and in three models, and then run `nightly` without them."""
    directory = tmp_path_factory.mktemp("companion_erasure")
    fleet = Fleet(directory / "set", directory / "store")
    fleet.add_trips(*OTHER_DRIVERS)
    fleet.run_nightly()
    labels_path = directory / "repetitions.txt"
    labels_path.write_text("".join(f"{name}-0 1 4 11\n{name}-0 1 27 33\n" for name in OTHER_DRIVERS))
    api.teach_gestures(fleet.directory, out=fleet.store, labels=labels_path)
    settings = api.load_settings([], ["identity.epochs=1"])
    for command in (api.fit_identity, api.enrol, api.identify):
        command(fleet.directory, out=fleet.store, settings=settings)
    driver = fleet.training_drivers[0]
    result = api.erase(driver, out=fleet.store, delete=True)
    traces_after_erasure = fleet.find_driver_traces(driver)
    fleet.remove_drivers(driver)
    return SimpleNamespace(
        fleet=fleet,
        driver=driver,
        result=result,
        traces_after_erasure=traces_after_erasure,
        nightly_result=fleet.run_nightly(),
    )


def test_erase_driver_in_every_model_deletes_all_models(companion_erasure):
    assert companion_erasure.result.model is None
    assert len(companion_erasure.result.models) == 3


def test_erase_store_with_companion_data_leaves_no_trace(companion_erasure):
    assert companion_erasure.traces_after_erasure == []


def test_erase_driver_still_in_dataset_reports_dataset_and_file(companion_erasure):
    fleet = companion_erasure.fleet
    reported_uris = [message.partition(": ")[0] for message in companion_erasure.result.remaining]
    assert reported_uris == [str(fleet.directory), str(fleet.get_trip_path(f"{companion_erasure.driver}-0"))]


def test_nightly_after_erasure_promotes_model_without_driver(companion_erasure):
    assert companion_erasure.nightly_result.action == "promoted"
    assert companion_erasure.nightly_result.predicted == 0
    assert companion_erasure.fleet.find_driver_traces(companion_erasure.driver) == []


def inject_interrupt(function, interrupted_uri):
    """Return a wrapper of `function` that raises `KeyboardInterrupt` when called with `interrupted_uri`."""

    def call_or_interrupt(uri, *arguments):
        if uri == interrupted_uri:
            raise KeyboardInterrupt
        return function(uri, *arguments)

    return call_or_interrupt


def test_erase_interrupted_at_any_file_completes_on_rerun(tmp_path, monkeypatch):
    fleet = Fleet(tmp_path / "set", tmp_path / "store")
    fleet.add_trips(*OTHER_DRIVERS)
    fleet.run_nightly()
    driver = fleet.training_drivers[0]
    fleet.remove_drivers(driver)
    backup_directory = shutil.copytree(fleet.store, tmp_path / "copy")
    for interrupted_uri in api.erase(driver, out=fleet.store).files:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            for function in (filesystem.delete_file, filesystem.write_bytes):
                patch.setattr(filesystem, function.__name__, inject_interrupt(function, interrupted_uri))
            api.erase(driver, out=fleet.store, delete=True)
        api.erase(driver, out=fleet.store, delete=True)
        assert fleet.find_driver_traces(driver) == []
        assert len(os.listdir(Path(fleet.store, "features"))) == 3
        shutil.rmtree(fleet.store)
        shutil.copytree(backup_directory, fleet.store)
