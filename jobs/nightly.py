"""Ray job: retrain if labels changed, and predict new recordings.

ray job submit -- python jobs/nightly.py DATASET --out STORE
"""

import sys

from kndar.cli.app import app

if __name__ == "__main__":
    app(["nightly", *sys.argv[1:]], prog_name="kndar")
