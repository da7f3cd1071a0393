import cv2
import numpy as np
import pytest
import torch
import transformers

from kndar.companions.gaze.annotations import read_annotations
from kndar.companions.gaze.examples import read_example
from kndar.companions.gaze.offset_regressor import GazeOffsetRegressor
from kndar.companions.gaze.settings import GazeSettings
from kndar.companions.gaze.training import train_network
from kndar.config import load_settings
from kndar.demo.gaze_dataset import write_gaze_dataset

IMAGE_COUNT = 2


def write_depth_maps(directory):
    directory.mkdir()
    for index in range(IMAGE_COUNT):
        cv2.imwrite(directory / f"0-{index}.png", np.arange(60000, dtype=np.uint16).reshape(200, 300))


def write_untrained_depth_model(directory):
    config = transformers.GLPNConfig(
        hidden_sizes=[8] * 4,
        depths=[1] * 4,
        num_attention_heads=[1] * 4,
        decoder_hidden_size=8,
        initializer_range=0.3,
    )
    torch.manual_seed(0)
    transformers.GLPNForDepthEstimation(config).save_pretrained(directory)


@pytest.fixture(scope="module", params=["files", "model"])
def depth_dataset(request, tmp_path_factory):
    """Settings and examples whose depth maps come from files, or from a model."""
    directory = tmp_path_factory.mktemp("depth")
    write_gaze_dataset(str(directory), [0], IMAGE_COUNT)
    if request.param == "files":
        depth_source = "files"
        write_depth_maps(directory / "depth")
    else:
        depth_source = directory / "untrained"
        write_untrained_depth_model(depth_source)
    settings = load_settings([], ["gaze.epochs=1", "gaze.size_px=64", f"gaze.depth={depth_source}"])
    return settings, [read_example(settings, annotation) for annotation in read_annotations(str(directory))]


def test_read_example_with_depth_source_rescales_depth_map_to_8_bits(depth_dataset):
    _, examples = depth_dataset
    assert np.ptp(examples[0].decode_input().depth_map) > 200


def test_train_network_with_depth_source_trains_third_modality(depth_dataset):
    settings, examples = depth_dataset
    zero_regressor = GazeOffsetRegressor(weights=np.zeros((12, 2)), covariance=None)
    network, [losses] = train_network(examples, zero_regressor, settings.get_section(GazeSettings), "cpu")
    assert list(network.branches) == ["image", "pose", "depth"]
    assert losses["energy"] > 0
