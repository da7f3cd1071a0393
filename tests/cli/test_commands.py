"""End-to-end tests of commands, each run in a subprocess."""

import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from kndar.storage import filesystem
from tests.support import DEFAULT_ACTIONS, ROOT, get_test_data_path, run_cli, skip_or_fail, write_dataset

LOOPBACK_ADDRESSES = {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


@pytest.fixture(scope="module")
def traced_demo(tmp_path_factory):
    """The outcome of `demo`, and strace's log of its network system calls."""
    if not shutil.which("strace"):
        skip_or_fail("strace")
    directory = tmp_path_factory.mktemp("demo")
    trace_path = directory / "trace.txt"
    system_calls = "trace=connect,bind,sendto,sendmsg,sendmmsg"
    strace_command = ("strace", "-f", "--seccomp-bpf", "-e", system_calls, "-o", trace_path)
    status, result, stderr = run_cli("demo", "--out", directory / "store", prefix=strace_command)
    assert status == 0
    return SimpleNamespace(metrics=result["metrics"], stderr=stderr, trace=trace_path.read_text())


def test_demo_with_held_out_driver_is_accurate(traced_demo):
    assert traced_demo.metrics["overlap"] >= 0.7
    assert traced_demo.metrics["drivers_in_training"] == []


def test_demo_stderr_states_that_data_is_synthetic(traced_demo):
    assert "synthetic" in traced_demo.stderr


def test_demo_sockets_use_only_loopback_addresses(traced_demo):
    addresses = set(re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', traced_demo.trace))
    assert addresses
    assert addresses <= LOOPBACK_ADDRESSES


@pytest.fixture(scope="module")
def s3_run(s3_server):
    """The first `run` on real videos, with the datasets and the store in one bucket."""
    bucket = s3_server.create_bucket()
    input_uri = f"{bucket}/in"
    store_uri = f"{bucket}/store"
    source_directory = get_test_data_path("gestures")
    for name in filesystem.list_files(source_directory):
        filesystem.write_bytes(f"{input_uri}/{name}", Path(source_directory, name).read_bytes())
    input_files = filesystem.list_files(input_uri)

    arguments = ("run", "--train", f"{input_uri}/train", "--test", f"{input_uri}/test", "--out", store_uri)
    status, result, _ = run_cli(*arguments)
    assert status == 0
    return SimpleNamespace(
        arguments=arguments,
        result=result,
        input_uri=input_uri,
        input_files=input_files,
        store_uri=store_uri,
        store_files=filesystem.list_files(store_uri),
    )


@pytest.fixture(scope="module")
def repeated_run_result(s3_run):
    return run_cli(*s3_run.arguments).result


def test_run_on_s3_extracts_every_video(s3_run):
    assert s3_run.result["extracted"] == 9


def test_run_on_real_videos_is_accurate(s3_run):
    assert s3_run.result["metrics"]["overlap"] >= 0.6


def test_run_on_s3_writes_report_with_class_names(s3_run):
    assert "one-hand wave" in filesystem.read_text(s3_run.result["report"])


def test_run_repeated_returns_cached_result(s3_run, repeated_run_result):
    assert repeated_run_result == s3_run.result | {"extracted": 0, "summary": None}


def test_run_repeated_leaves_store_unchanged(s3_run, repeated_run_result):
    assert filesystem.list_files(s3_run.store_uri) == s3_run.store_files


def test_run_repeated_leaves_inputs_unchanged(s3_run, repeated_run_result):
    assert filesystem.list_files(s3_run.input_uri) == s3_run.input_files


def test_evaluate_events_table_reproduces_run_overlap(s3_run):
    metrics = run_cli("evaluate", s3_run.result["events"], f"{s3_run.input_uri}/test").result
    assert metrics["overlap"] == s3_run.result["metrics"]["overlap"]


def test_evaluate_submission_reproduces_submission_overlap(s3_run):
    metrics = run_cli("evaluate", s3_run.result["submission"], f"{s3_run.input_uri}/test").result
    assert metrics["overlap"] == s3_run.result["metrics"]["submission"]["overlap"]


@pytest.mark.parametrize(
    ("command", "dataset_name", "options", "expected_message"),
    [
        ("extract", "nonexistent", (), "nonexistent: no such dataset"),
        ("extract", "unlabelled", ("--set", "video.hz=3"), "unknown setting video.hz"),
        ("train", "unlabelled", (), "no labelled actions"),
        ("predict", "unlabelled", (), "holds no model yet"),
    ],
)
def test_command_with_invalid_input_prints_one_error(
    tmp_path, command, dataset_name, options, expected_message
):
    write_dataset(tmp_path / "unlabelled", {"ann": DEFAULT_ACTIONS}, unlabelled=["ann"])
    status, result, stderr = run_cli(command, tmp_path / dataset_name, "--out", tmp_path / "store", *options)
    assert status == 2
    assert stderr == f"kndar: {result['error']}\n"
    assert expected_message in stderr


def test_extract_with_missing_bucket_prints_one_error(s3_server):
    dataset = get_test_data_path("gestures/test")
    status, _, stderr = run_cli("extract", dataset, "--out", "s3://no-such-bucket/store")
    assert status == 2
    assert stderr.count("\n") == 1


def test_inspect_with_invalid_credentials_prints_one_error_without_secret(s3_server, bucket):
    if not s3_server.is_minio:
        pytest.skip("moto accepts any credentials")
    environment = {"AWS_SECRET_ACCESS_KEY": "hunter2-wrong"}
    status, _, stderr = run_cli("inspect", f"{bucket}/dataset", env=environment)
    assert status == 2
    assert stderr.count("\n") == 1
    assert "credentials" in stderr
    assert "hunter2" not in stderr


def test_extract_job_with_skipped_input_exits_with_status_3(tmp_path):
    dataset = write_dataset(tmp_path / "dataset", {"ann": DEFAULT_ACTIONS, "bo": DEFAULT_ACTIONS})
    Path(dataset, "bo-dash.parquet").unlink()
    command = [sys.executable, ROOT / "jobs/extract.py", dataset, "--out", tmp_path / "store"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 3
    assert "1 done, 1 failed" in process.stdout


def test_inspect_valid_dataset_lists_recordings_and_labels():
    result = run_cli("inspect", get_test_data_path("gestures/test")).result
    assert len(result["recordings"]) == 3
    assert result["labels"][0] == [1, 3, 3.57, 6.17]
    assert result["problems"] == []
