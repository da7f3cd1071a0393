"""Ray job: extract key points and features from videos.

ray job submit -- python jobs/extract.py DATASET --out STORE
"""

import sys

from kndar.cli.app import app

if __name__ == "__main__":
    app(["extract", *sys.argv[1:]], prog_name="kndar")
