"""The dependencies and the Python version that the package declares."""

import re
import subprocess
import sys
from importlib import metadata

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support import ROOT

# Its arguments are the modules to block: a None in `sys.modules` makes their import fail.
LOAD_EVERYTHING_SCRIPT = """
import importlib, pkgutil, sys
sys.modules.update(dict.fromkeys(sys.argv[1:]))
import kndar
from kndar import api
for module in pkgutil.walk_packages(kndar.__path__, "kndar."):
    if not module.name.endswith(("__main__", "identity.attribution")):
        importlib.import_module(module.name)
api.fetch_weights(settings=api.load_settings(["accurate"]))
api.fetch_gaze_weights()
"""


def resolve_dependencies(distribution_name):
    """Return the names of a distribution, installed without extras, and of its transitive dependencies."""
    visited = set()
    pending = [(canonicalize_name(distribution_name), "")]
    while pending:
        name, extra = pending.pop()
        if (name, extra) in visited:
            continue
        visited.add((name, extra))
        for requirement in map(Requirement, metadata.requires(name) or ()):
            if requirement.marker and not requirement.marker.evaluate({"extra": extra}):
                continue
            for required_extra in ("", *requirement.extras):
                pending.append((canonicalize_name(requirement.name), required_extra))
    return {name for name, _extra in visited}


def test_modules_and_networks_without_extras_load():
    required_distributions = resolve_dependencies("kndar") | {"setuptools"}
    blocked_modules = [
        module
        for module, distributions in metadata.packages_distributions().items()
        if required_distributions.isdisjoint(map(canonicalize_name, distributions))
        and module not in sys.stdlib_module_names
    ]
    assert {"pytest", "matplotlib"} <= set(blocked_modules)
    command = [sys.executable, "-c", LOAD_EVERYTHING_SCRIPT, *blocked_modules]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr[-2000:]


def test_constraints_pin_exactly_one_nccl_wheel():
    """Two NCCL wheels would install the same library file."""
    assert len(re.findall(r"(?m)^nvidia-nccl-", (ROOT / "constraints.txt").read_text())) == 1


def test_requires_python_matches_python_version_file():
    python_version = (ROOT / ".python-version").read_text().strip()
    assert f'requires-python = "=={python_version}.*"' in (ROOT / "pyproject.toml").read_text()
