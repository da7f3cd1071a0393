"""Run the code of an earlier commit in a subprocess."""

import os
import subprocess
import sys
import tomllib

from tests.support import ROOT, skip_or_fail


def check_out_release(commit, directory):
    """Write the package at `commit` to `directory`, with metadata that shadows the installed entry points."""
    command = ["git", "archive", commit, "kndar", "pyproject.toml"]
    archive = subprocess.run(command, cwd=ROOT, capture_output=True)
    if archive.returncode:
        skip_or_fail(f"commit {commit} in git")
    metadata_directory = directory / "kndar-0.dist-info"
    metadata_directory.mkdir(parents=True)
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=directory, check=True)
    project = tomllib.loads((directory / "pyproject.toml").read_text())["project"]
    lines = []
    for group, entry_points in project.get("entry-points", {}).items():
        lines += [f"[{group}]", *(f"{name} = {target}" for name, target in entry_points.items())]
    (metadata_directory / "entry_points.txt").write_text("\n".join(lines))
    (metadata_directory / "METADATA").write_text("Metadata-Version: 2.1\nName: kndar\nVersion: 0\n")


def run_with_release(directory, script, *arguments):
    """Run the Python source `script` with the package in `directory`. Ray workers import that package too."""
    environment = os.environ | {"PYTHONPATH": f"{directory}{os.pathsep}{ROOT}"}
    subprocess.run([sys.executable, "-c", script, *arguments], cwd=directory, env=environment, check=True)
