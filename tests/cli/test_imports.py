"""The libraries that each entry point imports, which determine its startup time."""

import subprocess
import sys

import pytest

from kndar import api


@pytest.mark.parametrize(
    ("module", "slow_libraries"),
    [
        ("kndar.cli.app", {"numpy", "pyarrow", "pydantic", "fsspec"}),
        ("kndar.api", {"ray", "xgboost", "torch", "sklearn"}),
        ("kndar.commands.extract", {"ray", "xgboost", "torch", "numba"}),
        ("kndar.pipeline.extraction.shard", {"ray", "xgboost"}),
    ],
)
def test_module_import_loads_no_slow_library(module, slow_libraries):
    code = f"import sys, {module}; print(*sys.modules)"
    loaded_modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert slow_libraries.intersection(loaded_modules) == set()


def test_api_exports_including_lazy_imports_resolve():
    assert [name for name in api.__all__ if not hasattr(api, name)] == []
