"""Small, untrained networks of each hub architecture, saved as the hub saves them."""

import json

import numpy as np
import pytest
import torch
import transformers

from kndar.config import load_settings
from kndar.core.devices import CPU, TORCH_CPU
from kndar.core.errors import InputError
from kndar.datasets.dataset import Source
from kndar.models.vision import VisionModel
from kndar.pipeline.extraction.shard import ShardTask, read_shards
from kndar.readers.image import ImageReader, parse_appearance_vectors
from kndar.readers.pose import BlazePose
from kndar.readers.video_analysis import Shard, analyze_video
from tests.support import get_test_data_path, read_video

SMALL_OPTIONS = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
IMAGE_OPTIONS = SMALL_OPTIONS | {"image_size": 32, "patch_size": 8}
VIDEO_OPTIONS = IMAGE_OPTIONS | {"num_frames": 4}
CONFIGS = {
    "siglip": {"vision_config": IMAGE_OPTIONS, "text_config": SMALL_OPTIONS},
    "clip": {"vision_config": IMAGE_OPTIONS, "text_config": SMALL_OPTIONS},
    "vit": IMAGE_OPTIONS,
    "videomae": VIDEO_OPTIONS,
    "xclip": {
        "vision_config": VIDEO_OPTIONS | {"mit_hidden_size": 16, "mit_intermediate_size": 16},
        "text_config": SMALL_OPTIONS,
        "projection_dim": 16,
    },
}


def save_model(directory, model_type, options):
    config = transformers.AutoConfig.for_model(model_type, **options)
    transformers.AutoModel.from_config(config).save_pretrained(directory)
    return str(directory)


@pytest.mark.parametrize("model_type", CONFIGS)
def test_image_reader_any_architecture_gives_finite_distinct_vectors(tmp_path, model_type):
    model_path = save_model(tmp_path, model_type, CONFIGS[model_type])
    tables = read_video(get_test_data_path("awkward/base.mp4"), f"image.model={model_path}")
    _, vectors = parse_appearance_vectors(tables["image"]["appearance"])
    assert len(vectors) > 1
    assert np.isfinite(vectors).all()
    assert (vectors[0] != vectors[-1]).any()


def test_vision_model_with_preprocessor_config_applies_its_mean(tmp_path):
    def embed_uniform_image(mean, pixel_value):
        preprocessor_config = {"image_mean": [mean] * 3, "image_std": [0.5] * 3}
        (tmp_path / "preprocessor_config.json").write_text(json.dumps(preprocessor_config))
        return VisionModel(str(tmp_path), CPU).embed(torch.full((1, 3, 32, 32), float(pixel_value)))

    save_model(tmp_path, "vit", IMAGE_OPTIONS)
    vector = embed_uniform_image(0.2, 102)
    # 102 / 255 - 0.2 equals 153 / 255 - 0.4.
    assert vector == pytest.approx(embed_uniform_image(0.4, 153), abs=0.02)
    assert vector != pytest.approx(embed_uniform_image(0.4, 102), abs=0.02)


def test_vision_model_text_architecture_raises_error_naming_the_setting(tmp_path):
    with pytest.raises(InputError, match=r"image\.model: .* does not accept images"):
        VisionModel(save_model(tmp_path, "bert", SMALL_OPTIONS), CPU)


@pytest.mark.parametrize("model_type", ["vit", "xclip"])
def test_image_reader_on_device_matches_cpu(tmp_path, model_type):
    settings = load_settings([], [f"image.model={save_model(tmp_path, model_type, CONFIGS[model_type])}"])
    source = Source("dash", "video", get_test_data_path("awkward/base.mp4"), "1")
    task = ShardTask(
        Shard(source, analyze_video(source, settings, locate_driver=True), 0, 3), [BlazePose, ImageReader]
    )

    def read_vectors(device):
        [result] = read_shards([task], settings, device)
        _, image_table = result.tables
        _, vectors = parse_appearance_vectors(image_table["appearance"])
        return vectors

    assert read_vectors(TORCH_CPU) == pytest.approx(read_vectors(CPU), abs=0.05)
