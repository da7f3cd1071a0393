"""Ray job: score each recording, merge the scores into events, and upload the submission.

ray job submit -- python jobs/merge.py DATASET --out STORE
"""

import sys

from kndar.cli.app import app

if __name__ == "__main__":
    app(["predict", *sys.argv[1:]], prog_name="kndar")
