"""Other packages reach the zero-shot model through the `Model` interface."""

import re
import tokenize
from pathlib import Path

import kndar

PACKAGE = Path(kndar.__file__).parent
# The `--starter` flag of `weights fetch`, and the parameter of `api.fetch_weights`.
PUBLIC_FLAG = "starter"


def list_identifiers(path):
    with tokenize.open(path) as file:
        tokens = tokenize.generate_tokens(file.readline)
        return {token.string for token in tokens if token.type == tokenize.NAME}


def test_zero_shot_outside_its_package_is_named_in_two_modules():
    modules = {
        path.relative_to(PACKAGE).as_posix()
        for path in PACKAGE.rglob("*.py")
        if not path.is_relative_to(PACKAGE / "zero_shot")
        and any(re.search("(?i)zero_?shot|starter", name) for name in list_identifiers(path) - {PUBLIC_FLAG})
    }
    assert modules == {"pipeline/planning/models.py", "pipeline/inference/calibration.py"}
