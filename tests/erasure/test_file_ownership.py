"""`erase` and `prune` delete only the files that kndar wrote."""

import shutil
from pathlib import Path

import boto3
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kndar import api
from kndar.companions.file_patterns import FILE_PATTERNS as COMPANION_FILE_PATTERNS
from kndar.storage import artifacts, filesystem
from kndar.storage.file_patterns import FILE_PATTERNS, is_artifact_path
from kndar.storage.layout import Store
from tests.production.fleet import Fleet

pytestmark = pytest.mark.usefixtures("cluster")

KEY = "0123456789abcdef01234567"
SHORT_KEY = "0123456789ab"
DRAFT_NAME = f".{'0' * 32}.draft"
FOREIGN_PATHS = [
    *(
        f"{directory}/{name}"
        for directory in FILE_PATTERNS | COMPANION_FILE_PATTERNS
        for name in (".DS_Store", "notes.json", "annabel.parquet", "exp1/model.json", "exp1/run.json")
    ),
    f"runs/{SHORT_KEY}/run.json",
    f"runs/{SHORT_KEY}/report.html",
    f"runs/{SHORT_KEY}/recordings.parquet",
    f"exports/elan-{SHORT_KEY}/export.json",
    f"keypoints/{KEY}.parquet",
    "checkpoints/exp1/checkpoint_000001/weights.pt",
    "gaze/weights.safetensors",
]


@pytest.fixture(scope="module")
def populated_fleet(cluster, tmp_path_factory):
    """A dataset that is also its own store, with a model, a run and an export; and a backup of it."""
    directory = tmp_path_factory.mktemp("ownership") / "fleet"
    fleet = Fleet(directory, directory)
    fleet.add_trips("annabel", "beatrice")
    fleet.run_nightly()
    api.export(directory, out=directory, format="elan")
    return fleet, shutil.copytree(directory, directory.with_name("backup"))


@pytest.fixture
def fleet(populated_fleet):
    original, backup = populated_fleet
    shutil.rmtree(original.directory)
    shutil.copytree(backup, original.directory)
    restored = Fleet(original.directory, original.store)
    restored.drivers_by_trip = dict(original.drivers_by_trip)
    return restored


def write_files(directory, paths):
    files = [Path(directory, path) for path in paths]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("{}")
    return files


def list_missing(files):
    return [file for file in files if not file.exists()]


def test_file_patterns_populated_store_matches_every_artifact(fleet):
    paths = [
        path for path in filesystem.list_files(fleet.store) if "/" in path and not path.endswith("/.lock")
    ]
    assert len(paths) > 20
    assert [path for path in paths if not is_artifact_path(path)] == []


def test_erase_unknown_name_changes_no_file(fleet):
    write_files(
        fleet.store, [*FOREIGN_PATHS, f"features/{DRAFT_NAME}", f"previews/{SHORT_KEY}/submission.txt"]
    )
    before = filesystem.list_files(fleet.store)
    assert api.erase("nobody", out=fleet.store, delete=True).files == []
    after = filesystem.list_files(fleet.store)
    assert {path for path in before if before[path] != after.get(path)} <= {
        "nightly/lease.json",
        "nightly/.lock",
    }


def test_erase_foreign_files_keeps_them(fleet):
    kndar_directories = [path for path in fleet.directory.glob("*/*") if path.is_dir()]
    files = write_files(fleet.store, [*FOREIGN_PATHS, *(path / "notes.txt" for path in kndar_directories)])
    api.erase("annabel", out=fleet.store, delete=True)
    assert list_missing(files) == []
    for file in files:
        file.unlink()
    input_names = ["annabel-0.parquet", "labels.txt", "recordings.csv"]
    assert fleet.find_driver_traces("annabel") == [str(fleet.directory / name) for name in input_names]


def test_erase_file_added_to_export_reports_it(fleet):
    [export_directory] = fleet.directory.glob("exports/*")
    [file] = write_files(export_directory, ["corrected.eaf"])
    remaining = api.erase("annabel", out=fleet.store, delete=True).remaining
    assert list(export_directory.iterdir()) == [file]
    assert str(file) in [message.partition(": ")[0] for message in remaining]


def test_erase_files_of_killed_jobs_deletes_them(fleet):
    paths = [
        f"features/{DRAFT_NAME}",
        f"runs/{SHORT_KEY}/{DRAFT_NAME}",
        f"identity/{SHORT_KEY}/people/{DRAFT_NAME}",
        f"checkpoints/{KEY}/checkpoint_2027-01-04_08-15-00.123456/0-0.json",
    ]
    files = write_files(fleet.store, paths)
    api.erase("annabel", out=fleet.store, delete=True)
    assert list_missing(files) == files


@pytest.mark.parametrize("written_count", [1, 2, 3])
@pytest.mark.parametrize(("driver", "is_deleted"), [("annabel", True), ("nobody", False)])
def test_erase_interrupted_run_deletes_it_if_it_holds_driver(fleet, written_count, driver, is_deleted):
    [run_directory] = fleet.directory.glob("runs/*")
    written_names = ["submission.txt", "report.html", "recordings.parquet"][:written_count]
    for file in run_directory.iterdir():
        if file.name not in written_names:
            file.unlink()
    api.erase(driver, out=fleet.store, delete=True)
    assert len(list(run_directory.iterdir())) == (0 if is_deleted else written_count)


def test_prune_foreign_files_and_drafts_keeps_them(fleet):
    files = write_files(fleet.store, [*FOREIGN_PATHS, f"features/{DRAFT_NAME}", f"shards/{KEY}/{DRAFT_NAME}"])
    fleet.remove_drivers("annabel")
    assert api.prune(fleet.directory, out=fleet.store, delete=True).files
    assert list_missing(files) == []


def test_prune_table_in_no_index_deletes_it_only_if_marked(fleet):
    marked_uri, foreign_uri = (Store(fleet.store).get_table_uri("features", digit * 24) for digit in "12")
    artifacts.write_table(marked_uri, pa.table({"t_s": [0.0]}))
    pq.write_table(pa.table({"t_s": [0.0]}), foreign_uri)
    assert api.prune(fleet.directory, out=fleet.store, delete=True).files == [marked_uri]


@pytest.mark.parametrize("path", ["keypoints/annabel.parquet", f"keypoints/{KEY}.parquet"])
def test_prune_input_in_store_directory_keeps_it(fleet, path):
    artifacts.write_table(str(fleet.directory / path), pq.read_table(fleet.get_trip_path("annabel-0")))
    manifest = fleet.directory / "recordings.csv"
    manifest.write_text(manifest.read_text().replace("annabel-0.parquet", path))
    api.prune(fleet.directory, out=fleet.store, delete=True)
    assert (fleet.directory / path).exists()


@pytest.fixture
def versioned_store(bucket, fleet):
    """A store with one driver's table, and an old version of both a foreign file and one of kndar's."""
    boto3.client("s3").put_bucket_versioning(
        Bucket=bucket.removeprefix("s3://"), VersioningConfiguration={"Status": "Enabled"}
    )
    api.extract(fleet.directory, out=bucket)
    for path in ("runs/notes.txt", f"sentences/{KEY}.json") * 2:
        filesystem.write_bytes(f"{bucket}/{path}", b"{}")
    return bucket


@pytest.mark.parametrize(("driver", "expected_count"), [("annabel", 0), ("nobody", 1)])
def test_erase_versioned_bucket_purges_only_artifact_versions_if_driver_exists(
    versioned_store, driver, expected_count
):
    api.erase(driver, out=versioned_store, delete=True)
    assert len(filesystem.list_old_versions(f"{versioned_store}/runs")) == 1
    assert len(filesystem.list_old_versions(f"{versioned_store}/sentences")) == expected_count


def test_erase_killed_before_purging_versions_purges_them_on_rerun(versioned_store, monkeypatch):
    def raise_interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(filesystem, "delete_version", raise_interrupt)
        api.erase("annabel", out=versioned_store, delete=True)
    api.erase("annabel", out=versioned_store, delete=True)
    assert filesystem.list_old_versions(f"{versioned_store}/features") == []
