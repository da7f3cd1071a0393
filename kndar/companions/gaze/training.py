"""Training of the gaze network on augmented examples."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from kndar.companions.gaze.augmentation import augment_example
from kndar.companions.gaze.examples import GazeExample
from kndar.companions.gaze.losses import compute_gaze_losses
from kndar.companions.gaze.network import GazeNetwork, load_pretrained_backbone
from kndar.companions.gaze.offset_regressor import GazeOffsetRegressor
from kndar.companions.gaze.preprocessing import collate_batch, load_depth_model
from kndar.companions.gaze.settings import DEPTH_FROM_FILES, GazeSettings
from kndar.companions.learning.training_loop import LossHistory, fit_network
from kndar.core.arrays import Ints

BATCH_SIZE = 8
LEARNING_RATE = 2e-3
PRETRAINED_LEARNING_RATE_FACTOR = 0.1
MODALITY_DROPOUT = 0.2
# With fewer people, the head backbone overfits to their appearance and does not learn gaze direction.
MIN_PEOPLE_FOR_HEAD_CROP = 4
# These inputs use `gaze.backbone`, and the others use `gaze.side_backbone`.
RGB_INPUT_NAMES = ("head", "image")


def build_network(settings: GazeSettings, uses_head_crop: bool = True) -> GazeNetwork:
    """Return an untrained gaze network on the backbones that `settings` names."""
    backbones = {
        name: load_pretrained_backbone(settings.backbone, "gaze.backbone") for name in RGB_INPUT_NAMES
    }
    side_modalities = ("pose", "depth") if settings.depth else ("pose",)
    for name in side_modalities:
        backbones[name] = load_pretrained_backbone(settings.side_backbone, "gaze.side_backbone")
    return GazeNetwork(backbones, uses_head_crop)


def fetch_networks(settings: GazeSettings) -> None:
    """Download the pretrained backbones and depth model that `settings` names."""
    build_network(settings)
    fetch_depth_model(settings)


def fetch_depth_model(settings: GazeSettings) -> None:
    """Download and load the depth model, if `gaze.depth` names one."""
    if settings.depth not in (None, DEPTH_FROM_FILES):
        load_depth_model(settings.depth)


def train_network(
    examples: Sequence[GazeExample], regressor: GazeOffsetRegressor, settings: GazeSettings, device: str
) -> tuple[GazeNetwork, LossHistory]:
    """Build a network and train it on `examples`. Pretrained backbones are frozen unless `gaze.fine_tune`."""
    people = {example.annotation.person for example in examples}
    uses_head_crop = None in people or len(people) >= MIN_PEOPLE_FOR_HEAD_CROP
    network = build_network(settings, uses_head_crop).to(device, memory_format=torch.channels_last)

    def compute_batch_losses(indices: Ints, generator: np.random.Generator) -> dict[str, Tensor]:
        augmented_examples = [
            augment_example(examples[index], regressor, settings.size_px, generator) for index in indices
        ]
        batch = collate_batch(augmented_examples, device)
        dropout_mask = generator.random((len(indices), len(network.branches))) < MODALITY_DROPOUT
        # An example that would lose every modality keeps the first, which is the image.
        dropout_mask[dropout_mask.all(axis=1), 0] = False
        for modality, example_mask in zip(network.branches, dropout_mask.T, strict=True):
            batch[modality][example_mask] = torch.randn_like(batch[modality][example_mask])
        return compute_gaze_losses(
            network(batch), batch, torch.from_numpy(dropout_mask).to(device), settings.energy_weight
        )

    pretrained_backbones = nn.ModuleList(
        backbone
        for name, backbone in network.get_backbones().items()
        if name in RGB_INPUT_NAMES or settings.side_backbone
    )
    pretrained_backbones.requires_grad_(settings.fine_tune)
    pretrained_parameters = set(pretrained_backbones.parameters())
    new_parameters = [
        parameter for parameter in network.parameters() if parameter not in pretrained_parameters
    ]
    parameter_groups = [
        {"params": pretrained_backbones.parameters(), "lr": PRETRAINED_LEARNING_RATE_FACTOR * LEARNING_RATE},
        {"params": new_parameters, "lr": LEARNING_RATE},
    ]
    network.train()
    pretrained_backbones.train(settings.fine_tune)
    loss_history = fit_network(
        network, parameter_groups, compute_batch_losses, len(examples), BATCH_SIZE, settings.epochs
    )
    return network, loss_history
