"""Shared fixtures: an S3 server, a private Ray instance and a browser."""

import os
import shutil
import socket
import subprocess
import sys
import urllib.request
import uuid

import boto3
import hypothesis
import pytest
from playwright.sync_api import sync_playwright

from kndar.config import ClusterSettings
from kndar.execution.cluster import Cluster
from tests.support import skip_or_fail, wait_until

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=100, database=None
)
hypothesis.settings.load_profile("seeded")

CHROMIUM_FLAGS = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
)
# Playwright's default of 30 s is too short for a clip to be encoded under CPU contention.
BROWSER_TIMEOUT_MS = 180_000
ACCESS_KEY_ID = "kndar-test"
SECRET_ACCESS_KEY = "kndar-test-secret"


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class S3Server:
    """An S3 server on a loopback port: MinIO if it is on PATH, and otherwise moto."""

    def __init__(self, directory):
        self.is_minio = bool(shutil.which("minio"))
        port = find_free_port()
        self.url = f"http://127.0.0.1:{port}"
        self._command = (
            ["minio", "server", str(directory), "--address", f"127.0.0.1:{port}", "--quiet"]
            if self.is_minio
            else [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
        )

    def start(self):
        environment = {
            "MINIO_ROOT_USER": ACCESS_KEY_ID,
            "MINIO_ROOT_PASSWORD": SECRET_ACCESS_KEY,
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
        }
        self._process = subprocess.Popen(
            self._command, env=os.environ | environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        wait_until(self._is_ready)

    def _is_ready(self):
        assert self._process.poll() is None, "the S3 server exited during start-up"
        path = "/minio/health/cluster" if self.is_minio else "/moto-api/"
        try:
            urllib.request.urlopen(self.url + path).close()
        except OSError:
            return False
        return True

    def stop(self):
        self._process.kill()
        self._process.wait()

    def create_bucket(self):
        """Create a bucket with a unique name, and return its URI."""
        name = f"test-{uuid.uuid4().hex[:12]}"
        boto3.client("s3").create_bucket(Bucket=name)
        return f"s3://{name}"


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    """A running `S3Server`, which the AWS_* environment variables refer to."""
    server = S3Server(tmp_path_factory.mktemp("s3"))
    if os.environ.get("CI") and not server.is_minio:
        skip_or_fail("minio on PATH")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", server.url)
        patch.setenv("AWS_ACCESS_KEY_ID", ACCESS_KEY_ID)
        patch.setenv("AWS_SECRET_ACCESS_KEY", SECRET_ACCESS_KEY)
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        server.start()
        yield server
        server.stop()


@pytest.fixture
def bucket(s3_server):
    """The URI of an empty bucket."""
    return s3_server.create_bucket()


@pytest.fixture(scope="module")
def cluster(s3_server):
    """One private Ray instance for a module's tests. Commands that run in this process connect to it."""
    with Cluster(ClusterSettings()) as private_cluster:
        assert private_cluster.ray.is_initialized()
        yield private_cluster


@pytest.fixture(scope="module")
def browser():
    """A headless Chromium, whose pages time out after `BROWSER_TIMEOUT_MS`."""
    if not shutil.which("chromium"):
        skip_or_fail("chromium")
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS, timeout=BROWSER_TIMEOUT_MS
        )
        open_page = chromium.new_page

        def open_page_with_timeout(**options):
            page = open_page(**options)
            page.set_default_timeout(BROWSER_TIMEOUT_MS)
            return page

        chromium.new_page = open_page_with_timeout
        yield chromium
