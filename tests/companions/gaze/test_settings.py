import pytest

from kndar.config import load_settings
from kndar.core.errors import InputError


def test_load_settings_with_decreasing_angle_range_raises():
    with pytest.raises(InputError, match="two increasing values"):
        load_settings([], ["gaze.regions.dash.road.yaw_deg=20,-20"])
