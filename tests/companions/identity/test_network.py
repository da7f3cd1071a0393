import pytest
import torch

from kndar.companions.identity.network import compute_triplet_loss


def test_compute_triplet_loss_on_unit_circle_selects_semi_hard_or_farthest_negative():
    angles = torch.deg2rad(torch.tensor([0.0, 60, 30, 90]))
    embeddings = torch.stack([angles.cos(), angles.sin()], dim=1)
    person_ids = torch.tensor([0, 0, 1, 2])
    margin = 1.25
    # The squared distances between points that are 60, 90 and 30 degrees apart.
    positive_distance = 1
    semi_hard_distance = 2
    farthest_distance = 2 - 3**0.5
    # The anchor at 0 degrees has a negative beyond its positive. The one at 60 degrees has none.
    first_loss = positive_distance - semi_hard_distance + margin
    second_loss = positive_distance - farthest_distance + margin
    loss = compute_triplet_loss(embeddings, person_ids, margin)
    assert loss == pytest.approx((first_loss + second_loss) / 2, abs=1e-5)
