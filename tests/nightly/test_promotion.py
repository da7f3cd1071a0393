import pytest

from kndar.config import NightlySettings
from kndar.nightly.promotion import decide_promotion


def build_scores(overlap, false_events):
    """Return the scores on a holdout set of one hour."""
    return {"overlap": overlap, "false_events": false_events, "false_events_per_hour": false_events}


@pytest.mark.parametrize(
    ("overlap", "incumbent_overlap", "false_events", "expected"),
    [
        pytest.param(0.59, 0.6, 10, True, id="within the margin"),
        pytest.param(0.57, 0.6, 10, False, id="worse"),
        pytest.param(0.7, 0.6, 13, False, id="more false events"),
        pytest.param(0.34, 0.212, 10, True, id="below the floor and better"),
        pytest.param(0.3, 0.31, 10, False, id="below the floor and no better"),
    ],
)
def test_decide_promotion_applies_thresholds(overlap, incumbent_overlap, false_events, expected):
    challenger = build_scores(overlap, false_events)
    decision = decide_promotion(challenger, build_scores(incumbent_overlap, 10), NightlySettings())
    assert decision.promote == expected
    assert f"{overlap:.3f}" in decision.reason
    assert f"{incumbent_overlap:.3f}" in decision.reason
