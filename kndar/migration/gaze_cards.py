"""Upgrade the card of a format 1 gaze model in memory.

The file cannot be rewritten: action models record its digest, and it may lie outside the store.
"""

from typing import Any

# None represents the people in training images that have no driver name.
UNKNOWN_PEOPLE = (None,)


def upgrade_gaze_card(card: dict[str, Any]) -> dict[str, Any]:
    """Return `card` with the fields that format 2 introduced, set to the behaviour of format 1 models."""
    return {"guide": None, "reads_heads": True, "people": UNKNOWN_PEOPLE} | card
