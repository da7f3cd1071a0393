"""The prototyping encoder-decoder of Moon et al. (2022), with one branch for each modality.

`channel_counts` is the channel count of each modality. The attribute names of the submodules of
`Encoder` and `Embedder` are safetensors keys, and therefore storage format.
"""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from kndar.companions.identity.units import SAMPLES_PER_UNIT
from kndar.core.arrays import Floats

CONV_CHANNELS = (32, 64, 64)
KERNEL_SIZE = 7
# Each convolution halves the sample count.
BRANCH_OUTPUT_SIZE = CONV_CHANNELS[-1] * (SAMPLES_PER_UNIT // 2 ** len(CONV_CHANNELS))
HIDDEN_SIZE = 256
EMBEDDING_SIZE = 128
DROPOUT = 0.2
# The fraction of an embedding's squared norm that comes from the standardized unit itself.
RAW_UNIT_WEIGHT = 0.2
INFERENCE_BATCH_SIZE = 1024

# Storage format: the safetensors keys of the standardization buffers.
_INPUT_MEAN_KEY = "centre"
_INPUT_STD_KEY = "spread"


class Encoder(nn.Module):
    """A convolutional branch for each modality, followed by a shared multilayer perceptron."""

    def __init__(self, channel_counts: Sequence[int]) -> None:
        super().__init__()
        self.channel_counts = list(channel_counts)
        self.branches = nn.ModuleList(_build_encoder_branch(count) for count in channel_counts)
        self.head = nn.Sequential(
            nn.Linear(len(channel_counts) * BRANCH_OUTPUT_SIZE, HIDDEN_SIZE),
            nn.ReLU(),
            nn.Dropout(DROPOUT),
            nn.Linear(HIDDEN_SIZE, EMBEDDING_SIZE),
        )

    def forward(self, standardized_units: Tensor) -> Tensor:
        """Return unnormalized embeddings."""
        modality_inputs = standardized_units.split(self.channel_counts, dim=1)
        branch_outputs = [
            branch(inputs) for branch, inputs in zip(self.branches, modality_inputs, strict=True)
        ]
        return self.head(torch.cat(branch_outputs, dim=1))


class Embedder(nn.Module):
    """Concatenates the outputs of an ensemble of encoders and the standardized unit itself.

    Each encoder is trained with some people held out. An encoder discards traits that do not vary among
    its few training people, and the unit preserves those. In the methods, `encoder_index` restricts
    the ensemble to one encoder.
    """

    def __init__(self, channel_counts: Sequence[int], encoder_count: int) -> None:
        super().__init__()
        self.register_buffer(_INPUT_MEAN_KEY, torch.zeros(sum(channel_counts), SAMPLES_PER_UNIT))
        self.register_buffer(_INPUT_STD_KEY, torch.ones(sum(channel_counts), 1))
        self.encoders = nn.ModuleList(Encoder(channel_counts) for _ in range(encoder_count))

    @property
    def input_mean(self) -> Tensor:
        """The mean training unit, with shape (channel, sample)."""
        return self.get_buffer(_INPUT_MEAN_KEY)

    @property
    def input_std(self) -> Tensor:
        """The standard deviation of each channel in the training set, with shape (channel, 1)."""
        return self.get_buffer(_INPUT_STD_KEY)

    def standardize_units(self, units: Floats | Tensor) -> Tensor:
        """Return the z-scores of `units`. A missing value becomes 0, which is the mean."""
        units = torch.as_tensor(units, device=self.input_mean.device)
        return ((units - self.input_mean) / self.input_std).nan_to_num()

    def get_components(self, encoder_index: int | None = None) -> list[tuple[nn.Module, float]]:
        """Return the module of each component of the embedding, with its fraction of the squared norm."""
        encoders = list(self.encoders) if encoder_index is None else [self.encoders[encoder_index]]
        encoder_weight = (1 - RAW_UNIT_WEIGHT) / len(encoders)
        return [*((encoder, encoder_weight) for encoder in encoders), (nn.Flatten(), RAW_UNIT_WEIGHT)]

    def forward(self, standardized_units: Tensor, encoder_index: int | None = None) -> Tensor:
        """Return embeddings of norm 1."""
        component_outputs = [
            functional.normalize(component(standardized_units)) * weight**0.5
            for component, weight in self.get_components(encoder_index)
        ]
        return torch.cat(component_outputs, dim=1)

    @torch.no_grad()
    def embed_units(self, units: Floats, encoder_index: int | None = None) -> Floats:
        """Standardize `units` and return their embeddings, computed in batches."""
        batches = self.standardize_units(units).split(INFERENCE_BATCH_SIZE)
        return np.concatenate([self(batch, encoder_index).cpu().numpy() for batch in batches])


class PrototypeDecoder(nn.Module):
    """Reconstructs a person's mean unit, the prototype, from an embedding. Only training uses it."""

    def __init__(self, channel_counts: Sequence[int]) -> None:
        super().__init__()
        self.projection = nn.Sequential(
            nn.Linear(EMBEDDING_SIZE, HIDDEN_SIZE),
            nn.ReLU(),
            nn.Linear(HIDDEN_SIZE, len(channel_counts) * BRANCH_OUTPUT_SIZE),
        )
        self.branches = nn.ModuleList(_build_decoder_branch(count) for count in channel_counts)

    def forward(self, embeddings: Tensor) -> Tensor:
        """Return standardized prototypes, with shape (unit, channel, sample)."""
        # The factor gives the elements of a normalized embedding a mean square of 1.
        features = self.projection(embeddings * EMBEDDING_SIZE**0.5)
        modality_features = features.unflatten(1, (len(self.branches), CONV_CHANNELS[-1], -1)).unbind(1)
        branch_outputs = [
            branch(inputs) for branch, inputs in zip(self.branches, modality_features, strict=True)
        ]
        return torch.cat(branch_outputs, dim=1)


def compute_triplet_loss(embeddings: Tensor, person_ids: Tensor, margin: float) -> Tensor:
    """Return the semi-hard triplet loss of normalized `embeddings`, on squared distances.

    The negative for each anchor and positive is the nearest one that is farther from the anchor than
    the positive, or the farthest one if there is none.
    """
    distances = 2 - 2 * embeddings @ embeddings.T
    same_person_mask = person_ids[:, None] == person_ids
    sorted_negative_distances = distances.masked_fill(same_person_mask, torch.inf).sort(dim=1).values
    negative_counts = (~same_person_mask).sum(dim=1, keepdim=True)
    farthest_indices = (negative_counts - 1).clamp(min=0)
    semi_hard_indices = torch.searchsorted(sorted_negative_distances, distances, right=True)
    negative_distances = sorted_negative_distances.gather(
        1, torch.minimum(semi_hard_indices, farthest_indices)
    )
    diagonal_mask = torch.eye(len(person_ids), dtype=torch.bool, device=person_ids.device)
    positive_mask = same_person_mask & ~diagonal_mask
    triplet_losses = functional.relu(distances - negative_distances + margin)[positive_mask]
    return triplet_losses.sum() / positive_mask.sum().clamp(min=1)


def _build_encoder_branch(channel_count: int) -> nn.Module:
    layers: list[nn.Module] = []
    for in_channels, out_channels in itertools.pairwise((channel_count, *CONV_CHANNELS)):
        layers.append(nn.Conv1d(in_channels, out_channels, KERNEL_SIZE, stride=2, padding=KERNEL_SIZE // 2))
        layers.append(nn.ReLU())
    return nn.Sequential(*layers, nn.Flatten())


def _build_decoder_branch(channel_count: int) -> nn.Module:
    layers: list[nn.Module] = []
    for in_channels, out_channels in itertools.pairwise((*reversed(CONV_CHANNELS), channel_count)):
        layers.append(nn.ReLU())
        layers.append(nn.ConvTranspose1d(in_channels, out_channels, kernel_size=4, stride=2, padding=1))
    return nn.Sequential(*layers)
