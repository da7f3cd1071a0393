"""SigLIP, a vision-language model whose image and text embeddings share one space."""

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from kndar.core.arrays import Floats
from kndar.core.devices import CPU
from kndar.models.hub import load_from_hub, load_network

if TYPE_CHECKING:
    from torch import Tensor

MODEL = "google/siglip-base-patch16-224"
IMAGE_SIZE_PX = 224
TEXT_TOKEN_COUNT = 64
ERROR_CONTEXT = "the starter"


def embed_images(images: Tensor, device: str) -> Floats:
    """Return a unit vector for each RGB image, whose values run from 0 to 255."""
    tower = _load_tower("SiglipVisionModel", device)
    return _compute_unit_vectors(tower, (images / 127.5 - 1).to(tower.dtype))


def embed_texts(texts: Sequence[str]) -> Floats:
    """Return a unit vector for each text."""
    import transformers

    tokenizer = load_from_hub(transformers.SiglipTokenizer.from_pretrained, MODEL, ERROR_CONTEXT)
    tokens = tokenizer(
        list(texts), return_tensors="pt", padding="max_length", truncation=True, max_length=TEXT_TOKEN_COUNT
    )
    return _compute_unit_vectors(_load_tower("SiglipTextModel", CPU), tokens["input_ids"])


@cache
def _load_tower(class_name: str, device: str) -> Any:
    return load_network(class_name, MODEL, ERROR_CONTEXT, device)


def _compute_unit_vectors(tower: Any, inputs: Tensor) -> Floats:
    import torch

    with torch.inference_mode():
        vectors = tower(inputs).pooler_output.float().cpu().numpy()
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
