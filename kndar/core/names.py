"""Normalization of user-supplied names."""

import re
import unicodedata


def normalize_name(text: str) -> str:
    """Return a name in snake case, so that `Video ID` and `video_id` are the same."""
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFC", text).lower()).strip("_")
