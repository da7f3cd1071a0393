"""The training loop: AdamW with linear warm-up, cosine decay and gradient clipping."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from kndar.core.arrays import Ints
from kndar.core.errors import KndarError

RANDOM_SEED = 0
WARM_UP_FRACTION = 0.1
WEIGHT_DECAY = 0.01
MAX_GRADIENT_NORM = 5.0

LossFunction = Callable[[Ints, np.random.Generator], Mapping[str, Tensor]]
"""Maps the example indices of a batch to the terms of its loss, by name."""
LossHistory = list[dict[str, float]]
"""The mean of each loss term, for each epoch."""


def configure_torch(device: str, thread_count: int) -> str:
    """Seed torch, set its thread count and return the usable device. Call it before building a network."""
    torch.set_num_threads(thread_count)
    torch.manual_seed(RANDOM_SEED)
    # A node with a GPU may have a CPU build of torch.
    return device if torch.cuda.is_available() else "cpu"


def fit_network(
    network: nn.Module,
    parameter_groups: list[dict[str, Any]],
    compute_losses: LossFunction,
    example_count: int,
    batch_size: int,
    epoch_count: int,
) -> LossHistory:
    """Train `parameter_groups`, each at its `lr`, and leave `network` in eval mode."""
    generator = np.random.default_rng(RANDOM_SEED)
    # Batches have about equal sizes, because batch normalization fails on a remainder of one example.
    batch_count = max(1, round(example_count / batch_size))
    warm_up_step_count = math.ceil(WARM_UP_FRACTION * epoch_count * batch_count)
    step_count = epoch_count * batch_count

    def compute_learning_rate_factor(step: int) -> float:
        warm_up_factor = (step + 1) / warm_up_step_count
        decay_factor = (1 + math.cos(math.pi * step / step_count)) / 2
        return min(warm_up_factor, decay_factor)

    optimizer = torch.optim.AdamW(parameter_groups, weight_decay=WEIGHT_DECAY, fused=True)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, compute_learning_rate_factor)
    history = []
    for epoch in range(1, epoch_count + 1):
        loss_sums: dict[str, Tensor] = {}
        for indices in np.array_split(generator.permutation(example_count), batch_count):
            losses = compute_losses(indices, generator)
            optimizer.zero_grad()
            torch.stack(list(losses.values())).sum().backward()
            nn.utils.clip_grad_norm_(network.parameters(), MAX_GRADIENT_NORM)
            optimizer.step()
            scheduler.step()
            loss_sums = {name: loss_sums.get(name, 0) + loss.detach() for name, loss in losses.items()}
        mean_losses = {name: float(loss_sum) / batch_count for name, loss_sum in loss_sums.items()}
        if not math.isfinite(sum(mean_losses.values())):
            raise KndarError(f"training diverged in epoch {epoch}: the mean losses are {mean_losses}")
        history.append(mean_losses)
    network.eval()
    return history
