"""The synthetic video on which nodes and GPUs are checked."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kndar.config import Settings
from kndar.datasets.dataset import Source
from kndar.demo.sample_video import generate_sample_video
from kndar.readers.video_analysis import Shard, analyze_video


@contextmanager
def create_sample_shard(settings: Settings, duration_s: int) -> Iterator[Shard]:
    """Yield a shard that covers a temporary synthetic video of `duration_s`."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "sample.mp4")
        path.write_bytes(generate_sample_video(duration_s))
        source = Source("sample", "video", str(path), "1")
        yield Shard(source, analyze_video(source, settings, locate_driver=True), 0, duration_s)
