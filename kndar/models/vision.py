"""One embedding interface for the hub's image and video models."""

import math
from functools import lru_cache
from typing import TYPE_CHECKING

from kndar.core.arrays import Floats
from kndar.core.errors import InputError
from kndar.models.hub import IMAGENET_MEAN, IMAGENET_STD, load_from_hub, load_network

if TYPE_CHECKING:
    from torch import Tensor

DEFAULT_SIZE_PX = 224
SETTING = "image.model"
# These accept an image of any size, although their configuration names one.
VARIABLE_SIZE_MODEL_TYPES = ("dinov2", "dinov2_with_registers")


class VisionModel:
    """The image or video model with hub name or directory `name`, loaded on `device`."""

    def __init__(self, name: str, device: str) -> None:
        import torch
        import transformers

        self._model = load_network("AutoModel", name, SETTING, device)
        config = getattr(self._model.config, "vision_config", self._model.config)
        self.frames_per_input: int = getattr(config, "num_frames", 1)
        """The length of a video model's clips, or 1 for an image model."""
        self.size_px: int | None = (
            None if config.model_type in VARIABLE_SIZE_MODEL_TYPES else getattr(config, "image_size", None)
        )
        """The side of the input image, or None if any is accepted."""
        try:
            processor_config, _ = load_from_hub(
                transformers.ImageProcessingMixin.get_image_processor_dict, name, SETTING
            )
        except InputError:  # a directory may hold only the network
            processor_config = {}
        self._mean = torch.tensor(processor_config.get("image_mean", IMAGENET_MEAN), device=device).reshape(
            -1, 1, 1
        )
        self._std = torch.tensor(processor_config.get("image_std", IMAGENET_STD), device=device).reshape(
            -1, 1, 1
        )
        size_px = self.size_px or DEFAULT_SIZE_PX
        try:
            self.embed(torch.zeros(self.frames_per_input, 3, size_px, size_px, device=device))
        except Exception as error:  # other kinds of model may raise any type
            raise InputError(f"{SETTING}: {name} does not accept images ({error!r:.200})") from error

    def embed(self, images: Tensor) -> Floats:
        """Return the concatenated vectors of `images` (RGB from 0 to 255), or of the clips that they form."""
        import torch

        batch = ((images * (1 / 255) - self._mean) / self._std).to(self._model.dtype)
        with torch.inference_mode():
            if self.frames_per_input > 1:
                vectors = self._embed_clips(batch.unflatten(0, (-1, self.frames_per_input)))
            else:
                vectors = self._embed_images(batch)
        return vectors.float().cpu().numpy().ravel()

    def _embed_clips(self, clips: Tensor) -> Tensor:
        if not hasattr(self._model, "get_video_features"):
            return self._model(pixel_values=clips).last_hidden_state.mean(dim=1)
        output = self._model.get_video_features(pixel_values=clips)
        return getattr(output, "pooler_output", output)

    def _embed_images(self, images: Tensor) -> Tensor:
        """Return each image's global vector, concatenated with the mean of its central patches."""
        import torch

        output = getattr(self._model, "vision_model", self._model)(pixel_values=images)
        hidden_state = output.last_hidden_state
        if hidden_state.ndim == 4:  # a convolutional network's feature map
            feature_map = hidden_state
            global_vectors = feature_map.mean(dim=(2, 3))
        else:
            token_count = hidden_state.shape[1]
            grid_side = math.isqrt(token_count)
            patch_count = grid_side**2
            has_class_token = token_count > patch_count
            global_vectors = hidden_state[:, 0] if has_class_token else output.pooler_output
            feature_map = hidden_state[:, -patch_count:].mT.unflatten(2, (grid_side, grid_side))
        # The centre of a crop shows the hand and any object in it; its edges show mostly the car.
        map_side = feature_map.shape[2]
        centre = slice(map_side // 4, map_side - map_side // 4)
        return torch.cat([global_vectors, feature_map[..., centre, centre].mean(dim=(2, 3))], dim=1)


@lru_cache(maxsize=1)
def load_vision_model(name: str, digest: str | None, device: str) -> VisionModel:
    """Return a cached model. `digest` is only a part of the cache key, so that changed weights reload."""
    return VisionModel(name, device)
