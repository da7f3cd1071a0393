"""The names and constants of format 1. They are storage format, and must not follow today's code."""

from kndar.core.types import Stream
from kndar.features.columns import Column

POSE_NETWORK_DIGESTS = [
    "9ba9dd3d42efaaba86b4ff0122b06f29c4122e756b329d89dca1e297fd8f866c",
    "e9a5c5cb17f736fafd4c2ec1da3b3d331d6edbe8a0d32395855aeb2cdfd64b9f",
    "1055cb9d4a9ca8b8c688902a3a5194311138ba256bcc94e336d8373a5f30c814",
]
READERS_BY_COLUMN = {"appearance": "image", "gaze": "gaze", "trajectories": "trajectories"}
"""The reader that added each optional column to a key point table."""
FEATURE_GROUPS = (
    "original",
    "posture",
    "statistics",
    "motion",
    "context",
    "given",
    "fisher",
    "appearance",
    "trajectories",
    "gaze",
)
SCORERS = ("given", "trees", "fisher", "image", "trajectories")
PLUGIN_VERSIONS = {
    **{f"{name} reader": 1 for name in ("blazepose", *READERS_BY_COLUMN.values())},
    "video survey": 1,
    **{f"{name} feature group": 1 for name in FEATURE_GROUPS},
    **{f"{name} scorer": 1 for name in SCORERS},
}


def parse_stream(name: str) -> Stream:
    """Parse `kind.view`."""
    kind, _, view = name.partition(".")
    return Stream(kind, view)


def parse_column(name: str) -> Column:
    """Parse `kind.view/measure` or `kind.view/measure:window`."""
    stream_name, _, feature_name = name.partition("/")
    return Column(parse_stream(stream_name), *feature_name.split(":", 1))
