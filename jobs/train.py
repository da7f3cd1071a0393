"""Ray job: train a model on features and labels.

ray job submit -- python jobs/train.py DATASET --out STORE
"""

import sys

from kndar.cli.app import app

if __name__ == "__main__":
    app(["train", *sys.argv[1:]], prog_name="kndar")
