"""Print the requirements that an image installs: python requirements.py [EXTRA...]."""

import sys
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
extras = {"gestures", "identity"}.intersection(sys.argv[1:])
requirements = list(project["dependencies"])
for extra in extras:
    requirements += project["optional-dependencies"][extra]
print(*requirements, sep="\n")
