"""Parse the start time and the camera view from a dashcam's file name."""

import re
from datetime import datetime

# Such as BlackVue's 20270104_081500_NF, Viofo's 2027_0104_081500_0012F and NO20270104-081500-000012F.
TIMESTAMP_PATTERN = re.compile(
    r"(?<!\d)20(\d\d)[-_.]?(\d\d)[-_.]?(\d\d)[-_. T]{0,2}(\d\d)[-_.:]?(\d\d)[-_.:]?(\d\d)"
)
TWO_DIGIT_YEAR_PATTERN = re.compile(r"(?<!\d)(\d\d)(\d\d)(\d\d)[-_](\d\d)(\d\d)(\d\d)(?!\d)")
CHANNEL_PATTERN = re.compile(r"(?<![a-z])(?:ch|cam|channel)[-_]?0*(\d{1,2})(?!\d)")
# The camera's letter may follow a letter for the recording mode, and precede one for the upload type.
CAMERA_LETTER_PATTERN = re.compile(r"(?:[\d_-]|_[a-z])([frbicto])[ls]?$")
VIEWS_BY_LETTER = {
    "f": "front",
    "r": "rear",
    "b": "rear",
    "i": "cabin",
    "c": "cabin",
    "t": "telephoto",
    "o": "optional",
}
VIEWS_BY_WORD = {"front": "front", "road": "front", "rear": "rear", "back": "rear"}
VIEWS_BY_WORD |= dict.fromkeys(("cabin", "interior", "inside", "inward", "driver"), "cabin")
DEFAULT_VIEW = "cabin"


def parse_start_time(file_name: str) -> datetime | None:
    """Return the timestamp in `file_name`, or None if it has no valid one."""
    match = _search_timestamp(file_name)
    if not match:
        return None
    year_in_century, month, day, hour, minute, second = map(int, match.groups())
    try:
        return datetime(2000 + year_in_century, month, day, hour, minute, second)
    except ValueError:
        return None


def parse_camera_view(path: str) -> str:
    """Return the view in a file's name, or else in a directory's. `path` is relative to the vehicle's."""
    *directories, stem = path.rpartition(".")[0].lower().split("/")
    if channel_match := CHANNEL_PATTERN.search("/".join([stem, *directories])):
        return f"channel_{channel_match[1]}"
    timestamp_match = _search_timestamp(stem)
    suffix = stem[timestamp_match.end() :] if timestamp_match else ""
    if letter_match := CAMERA_LETTER_PATTERN.search(suffix):
        return VIEWS_BY_LETTER[letter_match[1]]
    for name in (stem, *reversed(directories)):
        for word in re.split(r"[^a-z]+", name):
            if word in VIEWS_BY_WORD:
                return VIEWS_BY_WORD[word]
    return DEFAULT_VIEW


def _search_timestamp(name: str) -> re.Match[str] | None:
    return TIMESTAMP_PATTERN.search(name) or TWO_DIGIT_YEAR_PATTERN.search(name)
