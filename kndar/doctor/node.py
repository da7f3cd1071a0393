"""Checks that a node has the command's package versions, store access and weights, and can read video."""

import platform
from functools import partial
from importlib.metadata import version

import tenacity

from kndar.config import Settings
from kndar.core.errors import KndarError
from kndar.doctor.check import Check, run_check
from kndar.doctor.sample_shard import create_sample_shard
from kndar.execution.nodes import Node
from kndar.models.hub import compute_model_digest
from kndar.models.siglip import MODEL
from kndar.readers.image import ImageReader
from kndar.readers.iris import IrisReader
from kndar.readers.pose import BlazePose
from kndar.storage import filesystem

COMPARED_PACKAGES = ("kndar", "ray", "torch", "xgboost")
VERSIONS_FIX = "use one image on every node"
STORE_FIX = "give every node the AWS_* variables, or mount the directory at the same path"
WEIGHTS_FIX = "run `kndar weights fetch --starter` there, or use the image"
VIDEO_FIX = "install the versions that constraints.txt lists"


def describe_versions() -> str:
    """Return the versions of Python and `COMPARED_PACKAGES`, without local labels such as `+cpu`."""
    descriptions = [f"Python {platform.python_version()}"]
    for package in COMPARED_PACKAGES:
        public_version, _, _ = version(package).partition("+")
        descriptions.append(f"{package} {public_version}")
    return ", ".join(descriptions)


def run_node_checks(
    settings: Settings, expected_versions: str, test_uri: str | None, is_shared_cluster: bool, node: Node
) -> list[Check]:
    """Check `node`, on which this must run. Store access is checked only if there is a `test_uri` to read."""
    checks = [run_check(f"{node.name}: versions", VERSIONS_FIX, partial(_check_versions, expected_versions))]
    if test_uri:
        checks.append(run_check(f"{node.name}: store", STORE_FIX, partial(_check_store, test_uri, node)))
    return [
        *checks,
        run_check(f"{node.name}: weights", WEIGHTS_FIX, partial(_check_weights, settings, is_shared_cluster)),
        run_check(f"{node.name}: video", VIDEO_FIX, partial(_check_video, settings)),
    ]


def _check_versions(expected_versions: str) -> str:
    actual_versions = describe_versions()
    if actual_versions != expected_versions:
        raise KndarError(f"it has {actual_versions}, but this command has {expected_versions}")
    return actual_versions


def _check_store(test_uri: str, node: Node) -> str:
    read_once = filesystem.read_bytes.retry_with(stop=tenacity.stop_after_attempt(1))
    filesystem.write_bytes(f"{test_uri}-{node.id}", read_once(test_uri))
    return "it can read and write the store"


def _check_weights(settings: Settings, is_shared_cluster: bool) -> str:
    BlazePose.check(settings)
    IrisReader.check(settings)
    if settings.image.model:
        ImageReader.check(settings)
    if compute_model_digest(MODEL):
        return "the pose weights and the starter's weights are present"
    if is_shared_cluster:
        raise KndarError("the starter's weights are missing, so each new node would download 800 MB")
    return "the pose weights are present; the starter's 800 MB are downloaded on first use"


def _check_video(settings: Settings) -> str:
    with create_sample_shard(settings, duration_s=1) as shard:
        if not shard.analysis.layout:
            raise KndarError("the driver in a synthetic video was not found")
    return "it decodes a synthetic video, and finds its driver"
