"""The chart in a real API server with KubeRay's CRDs. There is no operator, so the tests set job statuses."""

import gzip
import json
import os
import shutil
import subprocess
import sys
from http import HTTPStatus
from types import SimpleNamespace

import pytest
import requests

from tests.conftest import find_free_port
from tests.support import ROOT, TIMEOUT_S, get_test_data_path, skip_or_fail, wait_until

NAMESPACE_PATH = "/api/v1/namespaces/fleet"
RAY_JOBS_PATH = "/apis/ray.io/v1/namespaces/fleet/rayjobs"
NIGHTLY_JOB_PATH = f"{RAY_JOBS_PATH}/fleet-nightly"
INSTALLATION_JOB_PATH = f"{RAY_JOBS_PATH}/fleet-once-1"
ADMIN_TOKEN = "admin"


class ApiServer:
    """An etcd and a kube-apiserver on loopback ports, with their files in `directory`."""

    def __init__(self, directory):
        self._directory = directory
        self._processes = []
        self.port = find_free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.certificate_path = str(directory / "apiserver.crt")

    def start(self):
        etcd_url = f"http://127.0.0.1:{find_free_port()}"
        peer_url = f"http://127.0.0.1:{find_free_port()}"
        (self._directory / "tokens.csv").write_text(f"{ADMIN_TOKEN},admin,1,system:masters\n")
        key_command = ["openssl", "genrsa", "-out", self._directory / "key"]
        subprocess.run(key_command, check=True, capture_output=True)
        commands = (
            f"etcd --data-dir=etcd --listen-client-urls={etcd_url} --advertise-client-urls={etcd_url} "
            f"--listen-peer-urls={peer_url} --unsafe-no-fsync",
            f"kube-apiserver --etcd-servers={etcd_url} --cert-dir=. --secure-port={self.port} "
            "--bind-address=127.0.0.1 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none "
            "--token-auth-file=tokens.csv --authorization-mode=RBAC --service-account-key-file=key "
            "--service-account-signing-key-file=key --service-account-issuer=test "
            "--service-cluster-ip-range=10.0.0.0/24",
        )
        with (self._directory / "log").open("w") as log_file:
            for command in commands:
                process = subprocess.Popen(
                    command.split(), cwd=self._directory, stdout=log_file, stderr=log_file
                )
                self._processes.append(process)
        wait_until(self._is_ready)

    def stop(self):
        for process in self._processes:
            process.kill()
            process.wait()

    def send_request(self, method, path, body=None, token=ADMIN_TOKEN):
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {token}", "Content-Type": content_type}
        url = self.url + path
        return requests.request(
            method, url, json=body, headers=headers, verify=self.certificate_path, timeout=TIMEOUT_S
        )

    def _is_ready(self):
        for process in self._processes:
            assert process.poll() is None, (self._directory / "log").read_text()[-2000:]
        try:
            return self.send_request("GET", "/readyz").ok
        except OSError:
            return False


def build_custom_resource_definition(kind):
    plural = f"{kind.lower()}s"
    with gzip.open(get_test_data_path(f"kuberay/{plural}-v1.schema.json.gz")) as file:
        schema = json.load(file)
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": schema},
        "subresources": {"status": {}},
    }
    names = {"kind": kind, "plural": plural}
    return {
        "metadata": {"name": f"{plural}.ray.io"},
        "spec": {"group": "ray.io", "scope": "Namespaced", "names": names, "versions": [version]},
    }


def install_chart(server, kubeconfig_path):
    """Install KubeRay's CRDs, then the chart in a namespace with the `restricted` Pod Security Standard."""
    definitions_path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    for kind in ("RayJob", "RayCluster"):
        definition = build_custom_resource_definition(kind)
        server.send_request("POST", definitions_path, definition).raise_for_status()
    metadata = {"name": "fleet", "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
    server.send_request("POST", "/api/v1/namespaces", {"metadata": metadata}).raise_for_status()
    wait_until(lambda: server.send_request("GET", RAY_JOBS_PATH).ok)
    wait_until(lambda: "rayjobs" in server.send_request("GET", "/apis/ray.io/v1").text)  # helm uses discovery
    command = [
        "helm",
        "install",
        "fleet",
        ROOT / "infra/kndar",
        "--namespace=fleet",
        "--set=image=kndar,dataset=s3://b/in,store=s3://b/out,once.command={doctor}",
        f"--kube-apiserver={server.url}",
        f"--kube-ca-file={server.certificate_path}",
        f"--kube-token={ADMIN_TOKEN}",
    ]
    subprocess.run(command, check=True, env=os.environ | {"KUBECONFIG": str(kubeconfig_path)})


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A running `ApiServer` with the chart installed."""
    if not all(map(shutil.which, ("etcd", "kube-apiserver", "helm", "openssl"))):
        skip_or_fail("etcd, kube-apiserver, helm and openssl")
    directory = tmp_path_factory.mktemp("kubernetes")
    api_server = ApiServer(directory)
    try:
        api_server.start()
        install_chart(api_server, kubeconfig_path=directory / "nonexistent")
        yield api_server
    finally:
        api_server.stop()


@pytest.fixture(scope="module")
def launcher_pod_spec(server):
    cron_job = server.send_request("GET", "/apis/batch/v1/namespaces/fleet/cronjobs/fleet-nightly").json()
    return cron_job["spec"]["jobTemplate"]["spec"]["template"]["spec"]


@pytest.fixture(scope="module")
def launcher_token(server, launcher_pod_spec):
    token_path = f"{NAMESPACE_PATH}/serviceaccounts/{launcher_pod_spec['serviceAccountName']}/token"
    return server.send_request("POST", token_path, {"spec": {}}).json()["status"]["token"]


@pytest.fixture(scope="module")
def start_launcher(server, launcher_pod_spec, launcher_token, tmp_path_factory):
    """A function that starts the launcher pod's command for a night, as a local process."""
    mount_directory = tmp_path_factory.mktemp("launcher")
    config_map = server.send_request("GET", f"{NAMESPACE_PATH}/configmaps/fleet-nightly").json()
    for name, text in (config_map["data"] | {"token": launcher_token, "namespace": "fleet"}).items():
        (mount_directory / name).write_text(text)
    shutil.copyfile(server.certificate_path, mount_directory / "ca.crt")
    environment = {
        "KUBERNETES_SERVICE_HOST": "127.0.0.1",
        "KUBERNETES_SERVICE_PORT": str(server.port),
        "KNDAR_ACCOUNT_DIRECTORY": str(mount_directory),
        "KNDAR_POLL_S": "0.1",
    }
    _interpreter, *pod_arguments = launcher_pod_spec["containers"][0]["command"]

    def start_process(night):
        command = [sys.executable]
        for argument in pod_arguments:
            local_argument = argument.replace("/job/", f"{mount_directory}/").replace("/opt/kndar", str(ROOT))
            command.append(local_argument.replace("$(NIGHT)", night))
        return subprocess.Popen(
            command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )

    return start_process


def get_nightly_job_metadata(server):
    return server.send_request("GET", NIGHTLY_JOB_PATH).json()["metadata"]


def wait_for_job_uid(server, launcher):
    """Wait until `launcher` polls the nightly RayJob, and return the job's uid."""
    assert "waiting for the KubeRay operator" in launcher.stdout.readline()
    return get_nightly_job_metadata(server)["uid"]


def finish_job(server, launcher, **status):
    """Set the nightly RayJob's status, wait until `launcher` exits, and return its remaining output."""
    server.send_request("PATCH", f"{NIGHTLY_JOB_PATH}/status", {"status": status}).raise_for_status()
    output, _ = launcher.communicate(timeout=TIMEOUT_S)
    return output


@pytest.fixture(scope="module")
def first_night(server, start_launcher):
    """A night whose launcher is evicted and replaced, and whose job then succeeds."""
    evicted_launcher = start_launcher("monday")
    original_job_uid = wait_for_job_uid(server, evicted_launcher)
    evicted_launcher.kill()
    evicted_launcher.communicate()

    launcher = start_launcher("monday")
    job_uid = wait_for_job_uid(server, launcher)
    finish_job(server, launcher, jobDeploymentStatus="Complete", jobStatus="SUCCEEDED")
    return SimpleNamespace(original_job_uid=original_job_uid, job_uid=job_uid, status=launcher.returncode)


@pytest.fixture(scope="module")
def second_night(server, start_launcher, first_night):
    """The night after `first_night`, whose job fails."""
    launcher = start_launcher("tuesday")
    wait_until(lambda: get_nightly_job_metadata(server).get("deletionTimestamp"))
    # There is no garbage collector to remove the finalizer.
    server.send_request("PATCH", NIGHTLY_JOB_PATH, {"metadata": {"finalizers": None}})
    job_uid = wait_for_job_uid(server, launcher)
    output = finish_job(server, launcher, jobDeploymentStatus="Failed", message="past its deadline")
    return SimpleNamespace(job_uid=job_uid, output=output, status=launcher.returncode)


def test_gpu_group_after_installation_retains_label(server):
    job_spec = server.send_request("GET", INSTALLATION_JOB_PATH).json()["spec"]
    _cpu_group, gpu_group = job_spec["rayClusterSpec"]["workerGroupSpecs"]
    assert gpu_group["labels"] == {"kndar-gpu-only": "true"}


def test_pods_in_restricted_namespace_are_admitted(server, launcher_pod_spec):
    job_spec = server.send_request("GET", INSTALLATION_JOB_PATH).json()["spec"]
    cluster_spec = job_spec["rayClusterSpec"]
    pod_specs = [launcher_pod_spec, job_spec["submitterPodTemplate"]["spec"]]
    for group in (cluster_spec["headGroupSpec"], *cluster_spec["workerGroupSpecs"]):
        pod_specs.append(group["template"]["spec"])
    server.send_request("POST", f"{NAMESPACE_PATH}/serviceaccounts", {"metadata": {"name": "default"}})
    for pod_spec in pod_specs:
        pod = {"metadata": {"name": "dry-run"}, "spec": pod_spec}
        path = f"{NAMESPACE_PATH}/pods?dryRun=All&fieldValidation=Strict"
        response = server.send_request("POST", path, pod)
        assert response.ok, response.text


def test_launcher_after_eviction_reattaches_to_job(first_night):
    assert first_night.job_uid == first_night.original_job_uid


def test_launcher_with_successful_job_exits_with_status_0(first_night):
    assert first_night.status == 0


def test_launcher_on_next_night_replaces_job(first_night, second_night):
    assert second_night.job_uid != first_night.job_uid


def test_launcher_with_failed_job_exits_with_its_message(second_night):
    assert second_night.status == 1
    assert "past its deadline" in second_night.output


@pytest.mark.parametrize("path", [INSTALLATION_JOB_PATH, f"{NAMESPACE_PATH}/secrets"])
def test_launcher_token_for_other_resources_is_forbidden(server, launcher_token, path):
    assert server.send_request("GET", path, token=launcher_token).status_code == HTTPStatus.FORBIDDEN
