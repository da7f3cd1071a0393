"""The health checks of stores, nodes and GPUs. Torch's CPU device substitutes for a GPU."""

import boto3
import pytest

from kndar import api
from kndar.config import DEFAULT_SETTINGS
from kndar.core.devices import TORCH_CPU
from kndar.doctor import gpu
from kndar.doctor.node import run_node_checks
from kndar.execution.nodes import Node, detect_gpu_error
from kndar.storage import filesystem
from tests.conftest import find_free_port
from tests.support import run_cli

NODE = Node("1", "worker", 2, 1, False)


def get_failures(checks):
    """Return the error messages, by name, of the checks that failed and suggest a fix."""
    return {check.name: check.found for check in checks if not check.ok and check.fix}


def test_doctor_new_directory_without_gpu_or_cluster_passes_and_leaves_no_files(tmp_path):
    status, result, _ = run_cli("doctor", "--out", tmp_path / "new", "--set", "pose.device=cpu")
    assert status == 0
    assert [check["ok"] for check in result["checks"]] == [True] * 9
    assert not filesystem.list_files(str(tmp_path))


def test_doctor_versioned_bucket_ignoring_preconditions_fails_and_leaves_no_versions(
    bucket, cluster, monkeypatch
):
    def write_unconditionally(uri, content, expected_version):
        filesystem.write_bytes(uri, content)
        return "1"

    name = bucket.removeprefix("s3://")
    boto3.client("s3").put_bucket_versioning(Bucket=name, VersioningConfiguration={"Status": "Enabled"})
    monkeypatch.setattr(filesystem, "compare_and_swap", write_unconditionally)
    checks = api.doctor(out=f"{bucket}/store").checks
    assert list(get_failures(checks)) == ["store: conditional writes"]
    [versioning_check] = [check for check in checks if check.name == "store: versioning"]
    assert versioning_check.found.startswith("on")
    assert not filesystem.list_files(bucket)
    assert not filesystem.list_old_versions(bucket)


def test_doctor_wrong_credentials_and_unreachable_cluster_reports_both_with_fixes(bucket):
    address = f"cluster.address=127.0.0.1:{find_free_port()}"
    status, result, _ = run_cli(
        "doctor", "--out", bucket, "--set", address, env={"AWS_SECRET_ACCESS_KEY": "wrong-secret"}
    )
    assert status == 1
    assert "wrong-secret" not in str(result)
    assert [(check["name"], check["ok"], bool(check["fix"])) for check in result["checks"]] == [
        ("store: access", False, True),
        ("cluster", False, True),
    ]


def test_node_checks_wrong_versions_no_store_and_no_weights_all_fail(tmp_path):
    settings = api.load_settings([], [f"pose.weights={tmp_path}"])
    checks = run_node_checks(
        settings, "kndar 0.0", str(tmp_path / "unmounted"), is_shared_cluster=True, node=NODE
    )
    assert list(get_failures(checks)) == [
        "worker: versions",
        "worker: store",
        "worker: weights",
        "worker: video",
    ]


def test_gpu_checks_old_driver_reports_its_version(tmp_path, monkeypatch):
    if not detect_gpu_error():
        pytest.skip("this machine's GPU works")
    monkeypatch.setattr(gpu, "DRIVER_FILE", tmp_path / "version")
    gpu.DRIVER_FILE.write_text("NVRM version: NVIDIA UNIX x86_64 Kernel Module  550.90.07  Fri May 31 2024")
    failures = get_failures(gpu.run_gpu_checks(DEFAULT_SETTINGS, NODE))
    assert failures.keys() == {"worker, GPU: driver", "worker, GPU: kernel"}
    assert failures["worker, GPU: driver"] == "550.90.07 is too old"


def run_short_workload_checks(monkeypatch, duration_s, settings=DEFAULT_SETTINGS):
    monkeypatch.setattr(gpu, "SAMPLE_S", duration_s)
    monkeypatch.setattr(gpu, "SHARDS_PER_BATCH", 1)
    return gpu.run_workload_checks(settings, "GPU", TORCH_CPU)


def test_workload_checks_correct_device_all_pass(monkeypatch):
    checks = run_short_workload_checks(monkeypatch, duration_s=2)
    assert [check.ok for check in checks] == [True] * 4
    assert checks[0].found.startswith("100%")


def test_workload_checks_misaligned_crops_fails_key_points(monkeypatch):
    monkeypatch.setattr("kndar.video.device_frame.TO_GRID", [[2, 0, -0.8], [0, 2, -1]])
    checks = run_short_workload_checks(monkeypatch, duration_s=1)
    assert list(get_failures(checks)) == ["GPU: key points"]


def test_workload_checks_nvdec_required_but_unavailable_fails_nvdec(monkeypatch):
    settings = DEFAULT_SETTINGS.override_values({"video.nvdec": True})
    checks = run_short_workload_checks(monkeypatch, duration_s=1, settings=settings)
    assert get_failures(checks) == {"GPU: NVDEC": "video.nvdec is true, but the CPU decoded an H.264 sample"}
