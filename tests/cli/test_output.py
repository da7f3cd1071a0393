"""The plain text that commands print."""

import tomllib

from typer.testing import CliRunner

from kndar.cli.app import app
from kndar.cli.output import print_result
from tests.support import ROOT


def test_print_result_with_submission_metrics_prints_path_and_overlap(capsys):
    metrics = {"overlap": 0.5, "submission": {"overlap": 0.4}, "per_class": []}
    print_result({"submission": "store/submission.txt", "metrics": metrics})
    stdout = capsys.readouterr().out
    assert "store/submission.txt" in stdout
    assert "0.500" in stdout


def test_print_result_with_long_cell_does_not_truncate_row(capsys):
    long_name = "a" * 90
    print_result({"people": [{"person": long_name, "could_be": ["b", "c"]}]})
    stdout = capsys.readouterr().out
    assert long_name in stdout
    assert "b, c" in stdout


def test_version_option_prints_project_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert CliRunner().invoke(app, ["--version"]).output == f"kndar {project['version']}\n"
