"""Reading and writing a network as one safetensors file, with its model card in the header."""

from collections.abc import Mapping
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor, nn

from kndar.core.errors import InputError
from kndar.storage import artifacts, filesystem


def write_network(uri: str, network: nn.Module, card: Mapping[str, Any]) -> None:
    """Write the state dict of `network` to `uri`, with `card` as JSON in the file's metadata."""
    tensors = {name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}
    metadata = {"kndar": artifacts.serialize_json(card).decode()}
    filesystem.write_bytes(uri, safetensors.torch.save(tensors, metadata))


def read_network(uri: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return the state dict and the model card that are stored at `uri`."""
    content = filesystem.read_bytes(uri)
    try:
        return safetensors.torch.load(content), artifacts.parse_safetensors_metadata(uri, content)
    except (safetensors.SafetensorError, KeyError) as error:
        raise InputError(f"{uri}: corrupt, or not a kndar model file ({error})") from error
