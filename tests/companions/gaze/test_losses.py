import pytest
import torch

from kndar.companions.gaze.losses import compute_complete_iou

BOX = torch.tensor([[0.0, 0, 2, 2]])


def test_compute_complete_iou_of_identical_boxes_is_one():
    assert compute_complete_iou(BOX, BOX).item() == pytest.approx(1)


def test_compute_complete_iou_of_disjoint_boxes_is_negative_distance_penalty():
    disjoint_box = torch.tensor([[4.0, 0, 6, 2]])
    squared_centre_distance = 4**2
    squared_enclosing_diagonal = 6**2 + 2**2
    expected_iou = -squared_centre_distance / squared_enclosing_diagonal
    assert compute_complete_iou(disjoint_box, BOX).item() == pytest.approx(expected_iou)
