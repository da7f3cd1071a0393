import pytest

from kndar.core.types import Stream
from kndar.features.base import describe_column
from kndar.features.columns import Column


@pytest.mark.parametrize(
    ("measure", "window", "expected"),
    [
        ("right_lid_gap", "speed", "change in the opening of the right eye"),
        ("turn_left_shoulder-left_elbow-left_wrist", "", "change of the angle at the left elbow"),
        ("acc_x_mean", "since_0.5s", "change in the mean of acc x over the last 0.5 s"),
        ("acc_x_mean_from_usual", "", "mean of acc x from the usual"),
        ("looking_at_left_mirror", "before_1s", "look at the left mirror in the 1 s before"),
        ("cabin_light", "peak_4s", "cabin light peak 4s"),
    ],
)
def test_describe_column_each_group_returns_its_phrase(measure, window, expected):
    assert describe_column(Column(Stream("pose", "dash"), measure, window)) == f"{expected} (dash)"
