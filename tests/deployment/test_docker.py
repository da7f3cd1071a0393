"""Static checks of the Dockerfile and the compose file."""

import pytest
import yaml

from tests.support import ROOT


@pytest.fixture
def services():
    return yaml.safe_load((ROOT / "docker/compose.yaml").read_text())["services"]


def test_base_image_matches_python_version_file():
    python_version = (ROOT / ".python-version").read_text().strip()
    assert f"ARG BASE_IMAGE=python:{python_version}-slim" in (ROOT / "docker/Dockerfile").read_text()


def test_compose_ports_are_published_only_on_loopback(services):
    port_mappings = [mapping for service in services.values() for mapping in service.get("ports", ())]
    host_addresses = [mapping.split(":")[0] for mapping in port_mappings]
    assert host_addresses == ["127.0.0.1", "127.0.0.1"]


@pytest.mark.parametrize("service_name", ["head", "worker", "demo"])
def test_compose_ray_service_requires_token(services, service_name):
    assert services[service_name]["environment"]["RAY_AUTH_MODE"] == "token"


def test_compose_builds_each_image_once(services):
    built_images = [service["image"] for service in services.values() if "build" in service]
    assert built_images == ["${MINIO_IMAGE:-kndar-minio}", "${KNDAR_IMAGE:-kndar-compose}"]
