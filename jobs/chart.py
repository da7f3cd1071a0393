"""Ray job: the Helm chart's entry point. A run that succeeded apart from skipped inputs exits with 0."""

import base64
import json
import os
import sys

from kndar.cli.app import app
from kndar.core.results import SKIPPED_INPUTS_EXIT_STATUS

if __name__ == "__main__":
    arguments = json.loads(base64.b64decode(os.environ["KNDAR_ARGUMENTS"]))
    try:
        app(arguments, prog_name="kndar")
    except SystemExit as system_exit:
        sys.exit(0 if system_exit.code == SKIPPED_INPUTS_EXIT_STATUS else system_exit.code)
