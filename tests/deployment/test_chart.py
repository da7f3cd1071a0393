"""The manifests that `helm template` renders from the chart, and the chart's entry point."""

import base64
import gzip
import json
import os
import shutil
import subprocess
import sys

import jsonschema
import pytest
import yaml

from kndar.execution.nodes import GPU_ONLY_LABEL
from tests.support import DEFAULT_ACTIONS, ROOT, get_test_data_path, skip_or_fail, write_dataset

REQUIRED_VALUES = {"image": "kndar:cuda", "dataset": "s3://b/in", "store": "s3://b/out"}


def render_chart(**values):
    """Return the chart's manifests by kind, and the RayJob in its ConfigMap under the key `nightly`."""
    if not shutil.which("helm"):
        skip_or_fail("helm")
    command = ["helm", "template", "fleet", ROOT / "infra/kndar", "--kube-version=1.33.0", "--values=-"]
    output = subprocess.check_output(command, input=json.dumps(REQUIRED_VALUES | values), text=True)
    manifests = {document["kind"]: document for document in yaml.safe_load_all(output) if document}
    manifests["nightly"] = yaml.safe_load(manifests["ConfigMap"]["data"]["rayjob.yaml"])
    return manifests


def build_strict_schema(schema):
    """Return a copy of `schema` that rejects unknown fields, which Kubernetes would silently drop."""
    if not isinstance(schema, dict):
        return schema
    strict_schema = {key: build_strict_schema(value) for key, value in schema.items()}
    if strict_schema.get("type") == "object" and "properties" in strict_schema:
        strict_schema["additionalProperties"] = False
    return strict_schema


def validate_resource(resource, plural_name):
    with gzip.open(get_test_data_path(f"kuberay/{plural_name}-v1.schema.json.gz")) as file:
        schema = build_strict_schema(json.load(file))
    jsonschema.Draft7Validator(schema).validate(resource)


def get_job_environment(job):
    return yaml.safe_load(job["spec"]["runtimeEnvYAML"])["env_vars"]


def get_worker_groups(job):
    return job["spec"]["rayClusterSpec"]["workerGroupSpecs"]


def get_container(worker_group):
    [container] = worker_group["template"]["spec"]["containers"]
    return container


@pytest.fixture(scope="module", params=[0, 3])
def max_gpu_workers(request):
    return request.param


@pytest.fixture(scope="module")
def ray_jobs(max_gpu_workers):
    """The nightly RayJob and the one that runs at installation."""
    manifests = render_chart(
        once={"command": ["demo"]},
        gpuWorkers={"maxReplicas": max_gpu_workers},
        storage={"secretName": "s3", "endpoint": "http://m:9000"},
    )
    return [manifests["nightly"], manifests["RayJob"]]


@pytest.fixture(scope="module")
def default_manifests():
    return render_chart()


def test_ray_jobs_match_kuberay_schemas(ray_jobs):
    for job in ray_jobs:
        validate_resource(job, "rayjobs")
        validate_resource({"spec": job["spec"]["rayClusterSpec"]}, "rayclusters")


def test_ray_jobs_by_default_are_retried_twice(ray_jobs):
    assert [job["spec"]["backoffLimit"] for job in ray_jobs] == [2, 2]


def test_ray_jobs_require_token_authentication(ray_jobs):
    for job in ray_jobs:
        assert job["spec"]["rayClusterSpec"]["authOptions"] == {"mode": "token"}


def test_ray_jobs_have_gpu_group_only_with_gpu_workers(ray_jobs, max_gpu_workers):
    expected_groups = [("cpu", 1), ("gpu", 0)] if max_gpu_workers else [("cpu", 1)]
    for job in ray_jobs:
        groups = [(group["groupName"], group["minReplicas"]) for group in get_worker_groups(job)]
        assert groups == expected_groups


def test_ray_jobs_select_cuda_only_with_gpu_workers(ray_jobs, max_gpu_workers):
    for job in ray_jobs:
        arguments = json.loads(base64.b64decode(get_job_environment(job)["KNDAR_ARGUMENTS"]))
        assert ("pose.device=cuda" in arguments) == (max_gpu_workers > 0)


def test_ray_jobs_shut_down_cluster_after_finishing(ray_jobs):
    for job in ray_jobs:
        assert job["spec"]["shutdownAfterJobFinishes"]


def test_ray_jobs_use_autoscaler_v2(ray_jobs):
    for job in ray_jobs:
        assert job["spec"]["rayClusterSpec"]["autoscalerOptions"]["version"] == "v2"


def test_gpu_group_with_cpu_workers_has_gpu_only_label(default_manifests):
    cpu_group, gpu_group = get_worker_groups(default_manifests["nightly"])
    assert cpu_group.get("labels") is None
    assert gpu_group["labels"] == {GPU_ONLY_LABEL: "true"}


def test_gpu_group_without_cpu_workers_has_no_label():
    [gpu_group] = get_worker_groups(render_chart(cpuWorkers={"maxReplicas": 0})["nightly"])
    assert gpu_group.get("labels") is None


def test_worker_requests_fit_nodes_of_8_and_16_cores(default_manifests):
    cpu_group, gpu_group = get_worker_groups(default_manifests["nightly"])
    assert get_container(cpu_group)["resources"]["requests"]["cpu"] < 8
    assert get_container(gpu_group)["resources"]["requests"]["cpu"] < 16


def test_worker_environment_with_group_value_overrides_global_value():
    manifests = render_chart(env={"A": 1, "B": "global"}, gpuWorkers={"env": {"B": "group"}})
    cpu_group, gpu_group = get_worker_groups(manifests["nightly"])
    for group, expected_value in [(cpu_group, "global"), (gpu_group, "group")]:
        expected_variables = [{"name": "A", "value": "1"}, {"name": "B", "value": expected_value}]
        assert get_container(group)["env"][-2:] == expected_variables


def test_cron_job_forbids_concurrent_runs(default_manifests):
    assert default_manifests["CronJob"]["spec"]["concurrencyPolicy"] == "Forbid"


def test_launcher_deadline_exceeds_ray_job_deadline(default_manifests):
    launcher_job = default_manifests["CronJob"]["spec"]["jobTemplate"]["spec"]
    ray_job = default_manifests["nightly"]["spec"]
    assert launcher_job["activeDeadlineSeconds"] > ray_job["activeDeadlineSeconds"]


def test_launcher_failure_policy_ignores_evictions(default_manifests):
    launcher_job = default_manifests["CronJob"]["spec"]["jobTemplate"]["spec"]
    assert launcher_job["podFailurePolicy"]["rules"] == [
        {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}
    ]


def test_launcher_role_covers_only_ray_jobs(default_manifests):
    rules = default_manifests["Role"]["rules"]
    assert [(rule["resources"], rule.get("resourceNames")) for rule in rules] == [
        (["rayjobs"], None),
        (["rayjobs"], ["fleet-nightly"]),
    ]


def run_entry_point(*command):
    """Render a RayJob for `command`, run its entry point locally, and return the exit status."""
    job = render_chart(once={"command": command}, gpuWorkers={"maxReplicas": 0})["RayJob"]
    script = job["spec"]["entrypoint"].replace("python /opt/kndar", str(ROOT))
    return subprocess.run([sys.executable, script], env=os.environ | get_job_environment(job)).returncode


@pytest.fixture(scope="module")
def partial_extraction(tmp_path_factory):
    """The exit status and store of `extract` on a path with shell metacharacters and one missing file."""
    directory = tmp_path_factory.mktemp("entry-point")
    dataset = write_dataset(directory / "it's $(a) set", {"ann": DEFAULT_ACTIONS, "bo": DEFAULT_ACTIONS})
    os.remove(f"{dataset}/bo-dash.parquet")
    store = directory / "store"
    return run_entry_point("extract", dataset, "--out", str(store)), store


def test_entry_point_with_skipped_input_exits_with_status_0(partial_extraction):
    status, _store = partial_extraction
    assert status == 0


def test_entry_point_with_shell_metacharacters_passes_arguments_unchanged(partial_extraction):
    _status, store = partial_extraction
    assert len(list(store.glob("features/*"))) == 1


def test_entry_point_with_missing_dataset_exits_with_status_2(tmp_path):
    assert run_entry_point("extract", str(tmp_path / "nonexistent"), "--out", str(tmp_path / "store")) == 2
