"""Reading shards through the GPU's code path, on torch's CPU device."""

import av
import numpy as np
import pytest

from kndar.config import DEFAULT_SETTINGS
from kndar.core.devices import CPU, TORCH_CPU
from kndar.datasets.dataset import Source
from kndar.pipeline.extraction import shard as shard_module
from kndar.pipeline.extraction.shard import ShardTask, read_shards
from kndar.pose.keypoints import to_joint_array
from kndar.readers.iris import IrisReader
from kndar.readers.pose import BlazePose
from kndar.readers.scene import BODY, SceneReader
from kndar.readers.video_analysis import Shard, analyze_video
from kndar.video import reader as video_reader
from kndar.video.reader import DecoderOptions
from tests.support import get_test_data_path


@pytest.fixture(scope="module")
def shard():
    source = Source("dash", "video", get_test_data_path("real-clips/day7/05.mp4"), "1")
    return Shard(source, analyze_video(source, DEFAULT_SETTINGS, locate_driver=True), 0, 2)


def read_tables(shard, readers, device):
    [result] = read_shards([ShardTask(shard, [BlazePose, *readers])], DEFAULT_SETTINGS, device)
    return result.tables


def read_table(shard, reader, device):
    _, table = read_tables(shard, [reader], device)
    return table


@pytest.fixture(scope="module")
def iris_tables(shard):
    return {device: read_table(shard, IrisReader, device) for device in (CPU, TORCH_CPU)}


@pytest.mark.parametrize(("column", "tolerance"), [("left_lid_gap", 0.01), ("eye_yaw_deg", 1)])
def test_iris_reader_on_device_matches_cpu(iris_tables, column, tolerance):
    expected = iris_tables[CPU][column]
    actual = iris_tables[TORCH_CPU][column]
    assert np.isfinite(expected).sum() > 8
    np.testing.assert_allclose(actual, expected, atol=tolerance)


def test_scene_reader_on_device_matches_cpu(shard):
    def read_first_vector(device):
        return np.frombuffer(read_table(shard, SceneReader, device)[BODY][0].as_py(), np.float16)

    assert read_first_vector(TORCH_CPU).astype(float) @ read_first_vector(CPU) > 0.995


class FailingDecoder:
    """A codec context whose hardware fails on every packet."""

    def __init__(self, error):
        self.width = self.height = 64
        self._error = error

    def decode(self, packet):
        raise self._error

    def flush_buffers(self):
        pass


@pytest.mark.parametrize(
    "error",
    [av.ExternalError(1, "Generic error in an external library"), av.InvalidDataError(1, "Invalid data")],
)
def test_read_shards_nvdec_error_falls_back_to_cpu_decoder(shard, monkeypatch, caplog, error):
    [expected] = read_tables(shard, [], CPU)
    initialize_video = video_reader.Video.__init__

    def initialize_with_failing_nvdec(video, uri, file, containers, track_index, metadata, options):
        initialize_video(
            video, uri, file, containers, track_index, metadata, options._replace(accelerator=None)
        )
        if options.accelerator:
            video._decoder = FailingDecoder(error)

    monkeypatch.setattr(video_reader.Video, "__init__", initialize_with_failing_nvdec)
    monkeypatch.setattr(
        shard_module, "select_decoder_options", lambda *_: DecoderOptions(accelerator=object())
    )
    [actual] = read_tables(shard, [], CPU)
    np.testing.assert_array_equal(to_joint_array(actual), to_joint_array(expected))
    assert "NVDEC failed on a valid video" in caplog.text
