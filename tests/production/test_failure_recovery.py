"""Failure injection in real processes. Each run must give the same results as one without failures.

Each scenario runs once, in a module-scoped fixture that returns its outcomes.
"""

import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import numpy as np
import psutil
import pytest

from kndar.pose.keypoints import to_joint_array
from kndar.storage import artifacts, filesystem
from tests.production.ray_cluster import (
    LoopbackRayCluster,
    find_descendants,
    kill_process_tree,
    wait_for_submission,
)
from tests.production.throttling_proxy import serve_throttling_proxy
from tests.support import ROOT, get_test_data_path, run_cli, track_keypoints, wait_until

SHORT_SHARD_OPTIONS = ("--set", "video.shard_s=2")
VIDEO_PATHS = {1: "p1/001_front.mp4", 4: "p2/004_front.mp4"}
MIN_SHARD_COUNT = 5
KILL_COUNT = 10
OUTAGE_S = 20
# Python runs this at start-up. It kills any Ray worker at the moment when it opens crash.mp4.
CRASH_HOOK = """
import os, signal, sys

def kill_on_open(event, arguments):
    if event == "open" and str(arguments[0]).endswith("crash.mp4"):
        os.kill(os.getpid(), signal.SIGKILL)

if any(argument.endswith("default_worker.py") for argument in sys.orig_argv):
    sys.addaudithook(kill_on_open)
"""


@pytest.fixture(scope="module")
def expected_joints():
    """The joints of each of `VIDEO_PATHS`, extracted without failures."""
    return [
        to_joint_array(track_keypoints(get_test_data_path(f"gestures/train/{path}"), "video.shard_s=2"))
        for path in VIDEO_PATHS.values()
    ]


def upload_dataset(s3_server):
    """Upload a dataset of `VIDEO_PATHS` to a new bucket. Return its URI, and that of a store beside it."""
    bucket = s3_server.create_bucket()
    dataset = f"{bucket}/in"
    for path in (*VIDEO_PATHS.values(), "labels.txt", "classes.txt"):
        content = Path(get_test_data_path("gestures/train"), path).read_bytes()
        filesystem.write_bytes(f"{dataset}/{path}", content)
    manifest = "video_id,driver,view,path\n"
    for video_id, path in VIDEO_PATHS.items():
        driver = Path(path).parent.name
        manifest += f"{video_id},{driver},front,{path}\n"
    filesystem.write_bytes(f"{dataset}/recordings.csv", manifest.encode())
    return dataset, f"{bucket}/store"


def list_shard_write_times(store):
    """Return the modification time of each shard in `store`, by path."""
    s3_filesystem, directory = filesystem.get_filesystem(f"{store}/shards")
    return {
        path: metadata["LastModified"]
        for path, metadata in s3_filesystem.find(directory, detail=True).items()
        if path.endswith(".parquet")
    }


def wait_for_shards(store):
    """Return the shards once there are more than the tasks in flight, so that some are certainly complete."""
    wait_until(lambda: len(list_shard_write_times(store)) >= MIN_SHARD_COUNT)
    return list_shard_write_times(store)


def read_joints(stream):
    """Return the joints of an element of `streams` in the result of `extract`."""
    table, _metadata = artifacts.read_table(stream["keypoints"])
    return to_joint_array(table)


def kill_training_worker(nodes, s3_port):
    """Wait until `nodes` run two training workers, and kill the second once it has started to train."""

    def find_second_worker():
        workers = [worker for node in nodes for worker in find_descendants(node, "RayTrainWorker")]
        return workers[1] if len(workers) > 1 else None

    worker = wait_until(find_second_worker)

    # A worker connects to S3 to read its partition of the features, when training starts.
    def is_connected_to_s3():
        remote_addresses = [connection.raddr for connection in worker.net_connections()]
        return any(address and address.port == s3_port for address in remote_addresses)

    wait_until(is_connected_to_s3)
    worker.kill()


def run_with_node_loss(cluster, dataset, store, s3_port):
    """Submit `run`, replace a node during extraction, and kill a worker during training.

    Return the job's outcome, and the write times of the shards that were finished before the failures.
    """
    arguments = ("run", "--train", dataset, "--test", dataset, "--out", store, "--set", "train.workers=2")
    submission = cluster.submit_job(*SHORT_SHARD_OPTIONS, "--", *arguments)
    finished_shards = wait_for_shards(store)
    kill_process_tree(cluster.workers[0])
    cluster.add_worker()
    kill_training_worker(cluster.workers[1:], s3_port)
    return wait_for_submission(submission), finished_shards


def interrupt_job(cluster):
    submission = cluster.submit_job("--", "sleep", "600")
    wait_until(lambda: find_descendants(cluster.head, "sleep 600"))
    submission.send_signal(signal.SIGINT)
    return wait_for_submission(submission)


@pytest.fixture(scope="module")
def cluster_jobs(s3_server):
    """The outcomes of jobs on one cluster, which is stopped afterwards so that it takes no CPU time."""
    dataset, store = upload_dataset(s3_server)
    jobs = SimpleNamespace(dataset=dataset, store=store, in_flight_count=1)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch_directory:
        cluster = LoopbackRayCluster(scratch_directory)
        try:
            cluster.add_worker()
            cluster.add_worker()
            submission = cluster.submit_job("--", "true", RAY_AUTH_TOKEN="", HOME=scratch_directory)
            jobs.unauthenticated = wait_for_submission(submission)
            s3_port = urlsplit(s3_server.url).port
            jobs.with_node_loss, jobs.finished_shards = run_with_node_loss(cluster, dataset, store, s3_port)
            failing_command = (
                "python",
                str(ROOT / "jobs/train.py"),
                "s3://no-such/it's; set",
                "--out",
                store,
            )
            jobs.failed = wait_for_submission(cluster.submit_job("--", *failing_command))
            jobs.interrupted = interrupt_job(cluster)
            jobs.detached = wait_for_submission(cluster.submit_job("--detach", "--", "sleep", "600"))
        finally:
            cluster.kill_nodes()
    return jobs


def test_submit_without_token_names_variable(cluster_jobs):
    status, result, _ = cluster_jobs.unauthenticated
    assert status == 2
    assert "RAY_AUTH_TOKEN" in result["error"]


def test_run_with_lost_node_and_training_worker_succeeds(cluster_jobs):
    status, result, log = cluster_jobs.with_node_loss
    assert status == 0, log
    assert result["status"] == "SUCCEEDED", log
    assert "2 workers" in log


def test_submit_with_failing_job_returns_its_status(cluster_jobs):
    status, result, _ = cluster_jobs.failed
    assert status == 2
    assert result["status"] == "FAILED"


def test_submit_with_shell_metacharacters_passes_arguments_unchanged(cluster_jobs):
    _, _, log = cluster_jobs.failed
    assert "it's; set" in log


def test_submit_on_sigint_stops_job(cluster_jobs):
    status, result, _ = cluster_jobs.interrupted
    assert status == 130
    assert result["status"] == "STOPPED"


def test_submit_with_detach_returns_before_job_ends(cluster_jobs):
    assert cluster_jobs.detached.result["status"] in ("PENDING", "RUNNING")


def wait_for_progress(process, store):
    """Wait until `store` holds a shard and five more files than now, or `process` has exited."""
    initial_count = len(filesystem.list_files(store))

    def has_progressed():
        return len(filesystem.list_files(store)) >= initial_count + 5 and list_shard_write_times(store)

    wait_until(lambda: process.poll() is not None or has_progressed())


@pytest.fixture(scope="module")
def repeated_kills(s3_server):
    """The outcome of two concurrent `nightly` runs, after `KILL_COUNT` runs were killed at random times."""
    dataset, store = upload_dataset(s3_server)
    rng = random.Random(5)
    finished_shards = {}
    arguments = ("nightly", dataset, "--out", store, *SHORT_SHARD_OPTIONS)
    # The lease of a run that will be killed is short, so that the next run does not wait long.
    command = [sys.executable, "-m", "kndar", *arguments, "--set", "nightly.lease_s=2"]
    for index in range(KILL_COUNT):
        process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        if index % 3 == 0:  # start-up takes most of a short run, so these kills wait until files are written
            wait_for_progress(process, store)
            time.sleep(rng.uniform(0, 0.5))
        else:
            time.sleep(rng.uniform(1, 6))
        kill_process_tree(process)
        process.wait()
        finished_shards = list_shard_write_times(store) | finished_shards
    with ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(run_cli, *arguments) for _ in range(2)]
    return SimpleNamespace(
        dataset=dataset,
        store=store,
        finished_shards=finished_shards,
        in_flight_count=0,
        concurrent_runs=[future.result() for future in futures],
        run_files=filesystem.list_files(f"{store}/runs"),
    )


def test_concurrent_nightly_runs_after_kills_both_succeed(repeated_kills):
    assert [run.status for run in repeated_kills.concurrent_runs] == [0, 0]


def test_concurrent_nightly_runs_after_kills_do_not_both_predict(repeated_kills):
    """Neither predicts if a killed run had already finished the night."""
    outcomes = [(run.result["action"], run.result["predicted"]) for run in repeated_kills.concurrent_runs]
    assert ("unchanged", 0) in outcomes


def test_nightly_after_kills_publishes_one_run(repeated_kills):
    run_markers = [path for path in repeated_kills.run_files if path.endswith("run.json")]
    assert len(run_markers) == 1


def test_nightly_after_kills_registers_one_model(repeated_kills):
    assert len(run_cli("models", "list", "--out", repeated_kills.store).result["models"]) == 1


@pytest.fixture(scope="module")
def s3_outage(s3_server):
    """The outcome of `nightly` while S3 throttles requests, and is also down for `OUTAGE_S` seconds."""
    if not s3_server.is_minio:
        pytest.skip("moto loses its objects when it stops")
    dataset, store = upload_dataset(s3_server)
    arguments = ("nightly", dataset, "--out", store, *SHORT_SHARD_OPTIONS, "--set", "cluster.cpus=2")
    with serve_throttling_proxy(s3_server.url) as (proxy_url, throttled_paths), ThreadPoolExecutor(1) as pool:
        future = pool.submit(run_cli, *arguments, env={"AWS_ENDPOINT_URL": proxy_url})
        finished_shards = wait_for_shards(store)
        s3_server.stop()
        time.sleep(OUTAGE_S)
        s3_server.start()
        run = future.result()
    assert len(throttled_paths) > 20
    return SimpleNamespace(
        dataset=dataset, store=store, finished_shards=finished_shards, in_flight_count=2, run=run
    )


def test_nightly_with_throttling_and_outage_promotes_model(s3_outage):
    status, result, log = s3_outage.run
    assert status == 0, log
    assert result["action"] == "promoted", log


@pytest.fixture(scope="module", params=["cluster_jobs", "repeated_kills", "s3_outage"])
def scenario(request):
    """Each scenario on S3, with its `dataset`, its `store`, and its `finished_shards` before a failure.

    Each of its `in_flight_count` tasks may have written a shard, been interrupted, and written it again.
    """
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def repeated_extraction(scenario):
    """The outcome of `extract` on the store that `scenario` left."""
    return run_cli("extract", scenario.dataset, "--out", scenario.store, *SHORT_SHARD_OPTIONS)


def test_extract_after_failures_finds_everything_cached(repeated_extraction):
    assert repeated_extraction.status == 0
    assert repeated_extraction.result["extracted"] == 0


def test_keypoints_after_failures_are_identical(repeated_extraction, expected_joints):
    for stream, joints in zip(repeated_extraction.result["streams"], expected_joints, strict=True):
        np.testing.assert_array_equal(read_joints(stream), joints)


@pytest.mark.usefixtures("repeated_extraction")
def test_shards_finished_before_failures_are_not_rewritten(scenario):
    assert scenario.finished_shards
    rewritten_shards = scenario.finished_shards.items() - list_shard_write_times(scenario.store).items()
    assert len(rewritten_shards) <= scenario.in_flight_count


@pytest.mark.usefixtures("repeated_extraction")
def test_predict_after_failures_is_accurate(scenario):
    assert run_cli("predict", scenario.dataset, "--out", scenario.store).result["metrics"]["overlap"] > 0.6


@pytest.fixture(scope="module")
def extraction_with_crashes(tmp_path_factory):
    """The outcome of `extract` on a valid video, and on one that kills every worker that opens it."""
    directory = tmp_path_factory.mktemp("crashes")
    valid_video = get_test_data_path(f"gestures/train/{VIDEO_PATHS[1]}")
    crashing_video = directory / "crash.mp4"
    shutil.copyfile(get_test_data_path(f"gestures/train/{VIDEO_PATHS[4]}"), crashing_video)
    (directory / "recordings.csv").write_text(
        f"video_id,driver,view,path\n1,p1,front,{valid_video}\n4,p2,front,{crashing_video}"
    )
    (directory / "hooks").mkdir()
    (directory / "hooks/sitecustomize.py").write_text(CRASH_HOOK)
    environment = {"PYTHONPATH": str(directory / "hooks")}
    return run_cli("extract", directory, "--out", directory / "store", *SHORT_SHARD_OPTIONS, env=environment)


def test_extract_with_crashing_video_skips_only_that_video(extraction_with_crashes):
    status, result, _ = extraction_with_crashes
    assert status == 3
    assert [stream["status"] for stream in result["streams"]] == ["done", "failed"]


def test_extract_with_crashing_video_reports_file_and_cause(extraction_with_crashes):
    _valid_stream, failed_stream = extraction_with_crashes.result["streams"]
    assert "crash.mp4: its worker crashed" in failed_stream["reason"]


def test_extract_with_crashing_video_gives_identical_keypoints_for_other_video(
    extraction_with_crashes, expected_joints
):
    valid_stream, _failed_stream = extraction_with_crashes.result["streams"]
    np.testing.assert_array_equal(read_joints(valid_stream), expected_joints[0])
