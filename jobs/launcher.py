"""The nightly CronJob's pod: create the night's RayJob, or reattach to it after an eviction, and wait for it.

python jobs/launcher.py RAYJOB_FILE NIGHT
"""

import os
import sys
import time
from collections.abc import Mapping
from http import HTTPStatus
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict

import requests
import yaml

ACCOUNT_DIRECTORY = Path(
    os.environ.get("KNDAR_ACCOUNT_DIRECTORY", "/var/run/secrets/kubernetes.io/serviceaccount")
)
POLL_INTERVAL_S = float(os.environ.get("KNDAR_POLL_S", "10"))
REQUEST_TIMEOUT_S = 30
NIGHT_ANNOTATION = "kndar/night"
TERMINAL_DEPLOYMENT_STATUSES = ("Complete", "Failed", "ValidationFailed")


class RayJobMetadata(TypedDict):
    """The fields of `RayJob.metadata` that the launcher reads."""

    name: str
    annotations: NotRequired[dict[str, str]]


class RayJobStatus(TypedDict, total=False):
    """The fields of `RayJob.status` that the launcher reads. The KubeRay operator sets them."""

    jobDeploymentStatus: str
    jobStatus: str
    message: str


class RayJob(TypedDict):
    """The fields of KubeRay's RayJob resource that the launcher reads."""

    metadata: RayJobMetadata
    status: NotRequired[RayJobStatus]


def build_job_url(name: str) -> str:
    """Return the URL of RayJob `name` in the pod's namespace, or of the collection if `name` is empty."""
    host = os.environ["KUBERNETES_SERVICE_HOST"]
    port = os.environ["KUBERNETES_SERVICE_PORT"]
    authority = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    namespace = (ACCOUNT_DIRECTORY / "namespace").read_text()
    return f"https://{authority}/apis/ray.io/v1/namespaces/{namespace}/rayjobs/{name}".rstrip("/")


def send_request(
    method: Literal["GET", "POST", "DELETE"], name: str = "", body: Mapping[str, Any] | None = None
) -> RayJob | None:
    """Return the Kubernetes API's response, or None on a conflict or if RayJob `name` does not exist.

    Connection errors and statuses from 429 up are retried without limit. Any other failure exits.
    """
    url = build_job_url(name)
    while True:
        token = (ACCOUNT_DIRECTORY / "token").read_text()  # the kubelet rotates it
        try:
            response = requests.request(
                method,
                url,
                json=body,
                headers={"Authorization": f"Bearer {token}"},
                verify=str(ACCOUNT_DIRECTORY / "ca.crt"),
                timeout=REQUEST_TIMEOUT_S,
            )
        except requests.RequestException as error:
            print(f"Waiting for the Kubernetes API: {error}", flush=True)
        else:
            if response.ok:
                return response.json()
            if response.status_code == HTTPStatus.CONFLICT:
                return None
            if response.status_code == HTTPStatus.NOT_FOUND and name:
                return None
            if response.status_code < HTTPStatus.TOO_MANY_REQUESTS:
                sys.exit(f"{method} {url}: {response.text}")
        time.sleep(POLL_INTERVAL_S)


def ensure_job(job: RayJob, night: str) -> None:
    """Create `job` unless it exists for `night`. A job of the same name from another night is deleted."""
    name = job["metadata"]["name"]
    job["metadata"]["annotations"] = {NIGHT_ANNOTATION: night}
    while True:
        existing_job = send_request("GET", name)
        if existing_job is None:
            send_request("POST", body=job)
        elif existing_job["metadata"].get("annotations", {}).get(NIGHT_ANNOTATION) == night:
            return
        else:
            send_request("DELETE", name, {"propagationPolicy": "Foreground"})
            time.sleep(POLL_INTERVAL_S)


def wait_for_job(name: str) -> str | None:
    """Poll RayJob `name` until it ends. Return None if it succeeded, and otherwise an error message."""
    previous_status = None
    while job := send_request("GET", name):
        status = job.get("status", {})
        deployment_status = status.get("jobDeploymentStatus") or "waiting for the KubeRay operator"
        if deployment_status != previous_status:
            message = f"{name}: {deployment_status}"
            if deployment_status == "Initializing":
                message += "; if this persists, `kubectl describe pods` shows the cause"
            print(message, flush=True)
            previous_status = deployment_status
        if deployment_status in TERMINAL_DEPLOYMENT_STATUSES:
            if status.get("jobStatus") == "SUCCEEDED":
                return None
            return f"{name}: {status.get('message', deployment_status)}"
        time.sleep(POLL_INTERVAL_S)
    return f"{name} was deleted before it ended"


def main(job_path: Path, night: str) -> None:
    """Run the RayJob in `job_path` once for `night`, and exit with status 1 unless it succeeds."""
    job: RayJob = yaml.safe_load(job_path.read_text())
    ensure_job(job, night)
    sys.exit(wait_for_job(job["metadata"]["name"]))


if __name__ == "__main__":
    main(job_path=Path(sys.argv[1]), night=sys.argv[2])
