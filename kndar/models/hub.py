"""Pretrained models from a directory or the Hugging Face hub."""

import hashlib
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from kndar.core.arrays import Floats, Pixels
from kndar.core.devices import CUDA
from kndar.core.errors import InputError
from kndar.storage import filesystem
from kndar.storage.cache_keys import compute_cache_key

IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
IMAGENET_STD = np.array([0.229, 0.224, 0.225], np.float32)
CONFIG_FILE = "config.json"


def load_from_hub(loader: Callable[..., Any], name: str, setting: str, **options: Any) -> Any:
    """Call `loader`, a `from_pretrained` of transformers, on the hub name or directory `name`.

    If that fails, raise an `InputError` that starts with `setting`.
    """
    import transformers

    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    load = partial(loader, name, use_safetensors=True, **options)
    try:
        try:
            # A cached model is loaded without contacting the hub, so that a run stays private.
            return load(local_files_only=True)
        except OSError, ValueError:  # a tokenizer whose file is absent raises the second
            transformers.logging.enable_progress_bar()
            return load()
    except (OSError, ValueError, KeyError, ImportError) as error:
        raise InputError(f"{setting}: cannot load {name} ({str(error).strip().splitlines()[0]})") from error


def load_network(class_name: str, name: str, setting: str, device: str) -> Any:
    """Load model `name` as the transformers class `class_name`, ready for inference on `device`.

    It uses bfloat16 where the processor supports that natively, which is several times as fast as float32.
    """
    import torch
    import transformers

    torch.set_num_threads(1)  # there is already one worker for each core
    if device == CUDA:
        supports_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        supports_bfloat16 = torch.cpu.get_capabilities().get("avx512_bf16")
    dtype = torch.bfloat16 if supports_bfloat16 else torch.float32
    loader = getattr(transformers, class_name).from_pretrained
    return load_from_hub(loader, name, setting, dtype=dtype).eval().to(device)


def standardize_images(images: Pixels) -> Floats:
    """Standardise channels-last RGB `images` with ImageNet's mean and standard deviation."""
    return (images * np.float32(1 / 255) - IMAGENET_MEAN) / IMAGENET_STD


def compute_model_digest(name: str) -> str | None:
    """Return a digest of model `name`'s weights and configuration, or None if they are not downloaded."""
    directory = _find_local_directory(name)
    if directory is None:
        return None
    weight_files = sorted(directory.glob("*.safetensors"))
    if not weight_files:
        return None
    files = [*weight_files, directory / CONFIG_FILE]
    return compute_cache_key([compute_file_digest(str(file.resolve())) for file in files])


def _find_local_directory(name: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    try:
        if Path(name).is_dir():
            return Path(name)
        config_path = try_to_load_from_cache(name, CONFIG_FILE)
    except ValueError:  # not a valid hub name
        return None
    return Path(config_path).parent if isinstance(config_path, str) else None


def compute_file_digest(uri: str) -> str:
    """Return the SHA-256 of the file at `uri`. It is cached until the file changes."""
    return _compute_sha256(uri, filesystem.get_file_info(uri))


@cache
def _compute_sha256(uri: str, file_info: filesystem.FileInfo | None) -> str:
    """`file_info` is only a part of the cache key."""
    with filesystem.open_seekable(uri) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
