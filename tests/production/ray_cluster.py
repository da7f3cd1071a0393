"""A multi-node Ray cluster on loopback addresses, whose nodes tests can kill."""

import contextlib
import itertools
import json
import os
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from tests.conftest import find_free_port
from tests.support import TIMEOUT_S, CliResult, wait_until


class LoopbackRayCluster:
    """A head and workers. Each node has a separate address, process tree and home directory."""

    def __init__(self, scratch_directory):
        self._scratch_directory = scratch_directory
        self._head_port = find_free_port()
        jobs_port = find_free_port()
        self._jobs_url = f"http://127.0.0.1:{jobs_port}"
        self._environment = {
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_USAGE_STATS_ENABLED": "0",
        }
        self._addresses = (f"127.0.0.{index}" for index in itertools.count(2))
        self.workers = []
        self.head = self._start_node(
            "--head",
            "--num-cpus=0",
            f"--port={self._head_port}",
            f"--dashboard-port={jobs_port}",
            f"--temp-dir={scratch_directory}",
        )

    def add_worker(self):
        self.workers.append(self._start_node(f"--address=127.0.0.2:{self._head_port}", "--num-cpus=1"))

    def submit_job(self, *arguments, **environment):
        """Start `kndar submit` with `arguments` and extra `environment` variables, and return its process."""
        return subprocess.Popen(
            [sys.executable, "-m", "kndar", "submit", "--json", "--address", self._jobs_url, *arguments],
            env=os.environ | self._environment | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def kill_nodes(self):
        for node in (self.head, *self.workers):
            kill_process_tree(node)

    def _start_node(self, *options):
        home_directory = Path(tempfile.mkdtemp(dir=self._scratch_directory))
        # With this file in its home directory, Ray does not query the cloud metadata service.
        (home_directory / "ray_bootstrap_config.yaml").write_text("{}")
        bin_directory = Path(sys.executable).parent
        node_environment = {
            "HOME": str(home_directory),
            "TMPDIR": str(home_directory),
            "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache")),
            "PATH": f"{bin_directory}:{os.environ['PATH']}",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
            "PYTHONUNBUFFERED": "1",
        }
        command = [
            bin_directory / "ray",
            "start",
            "--block",
            "--object-store-memory=100000000",
            f"--node-ip-address={next(self._addresses)}",
            "--dashboard-agent-listen-port=0",
            "--min-worker-port=0",
            "--max-worker-port=0",
            *options,
        ]
        environment = os.environ | self._environment | node_environment
        log_path = home_directory / "log"
        with log_path.open("w") as log_file:
            node = psutil.Popen(
                command, env=environment, cwd=home_directory, stdout=log_file, stderr=log_file
            )
        wait_until(lambda: "Ray runtime started" in log_path.read_text() or node.poll() is not None)
        assert node.poll() is None, log_path.read_text()
        return node


def wait_for_submission(process):
    """Wait until a process from `submit_job` exits, and return its `CliResult`."""
    stdout, stderr = process.communicate(timeout=TIMEOUT_S)
    return CliResult(process.returncode, json.loads(stdout), stderr)


def kill_process_tree(root):
    """Kill parents first, so that none reports the exit of its children or restarts them."""
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in [root, *root.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


def find_descendants(root, command_substring):
    """Return the descendants of the process `root` whose command line contains `command_substring`."""
    matches = []
    for process in root.children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if command_substring in " ".join(process.cmdline()):
                matches.append(process)
    return matches
