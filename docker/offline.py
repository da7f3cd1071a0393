"""Run `nightly` and `review` on a directory of synthetic video, inside the image and with no network."""

import tempfile
from pathlib import Path

import requests

from kndar import api
from kndar.demo.sample_video import generate_sample_video

with tempfile.TemporaryDirectory() as scratch_directory:
    dataset = Path(scratch_directory, "dataset")
    store = Path(scratch_directory, "store")
    (dataset / "van").mkdir(parents=True)
    (dataset / "van/20270104_081500.mp4").write_bytes(generate_sample_video(seconds=30))
    result = api.nightly(dataset, out=store)
    assert result.model == "starter", result
    assert result.predicted == 1, result
    assert result.status_code == 0, result
    with api.review(dataset, out=store, port=0) as server, requests.Session() as session:
        session.get(server.url).raise_for_status()
    print("nightly and review succeeded with no network.")
