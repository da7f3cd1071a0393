"""The paths that kndar writes in a store. A file at any other path is never deleted or rewritten.

A store may share its directory with a dataset, or with the output of other programs.
"""

import re
from collections.abc import Mapping

KEY_PATTERN = "[0-9a-f]{24}"
SHORT_KEY_PATTERN = "[0-9a-f]{12}"

_TABLE = rf"{KEY_PATTERN}\.parquet"
_RUN_FILE = (
    rf"{SHORT_KEY_PATTERN}/((events|recordings|rates)\.(parquet|csv)|results\.parquet|(run|metrics)\.json"
    r"|report\.html|submission(-with-assigned-ids)?\.txt)"
)
_EXPORT_FILE = (
    rf"(clips|elan|boris|label-studio)-{SHORT_KEY_PATTERN}/(export\.json|clips\.csv|list\.txt|events\.boris"
    r"|tasks\.json|interface\.xml|[\w-]+\.eaf|(\d+_[^/]*/)?[\w-]+\.mp4)"
)
_RAY_TRAIN_FILE = (
    rf"{KEY_PATTERN}/(\.validate_storage_marker|checkpoint_manager_snapshot\.json|checkpoint_[\d_.-]+/[^/]+)"
)

# In these directories, a path starts with the key of the table that the file derives from.
KEYED_FILE_PATTERNS = {
    "keypoints": _TABLE,
    "readings": _TABLE,
    "features": _TABLE,
    "shards": rf"{KEY_PATTERN}/(survey\.json|\d+\.parquet)",
    "variants": rf"{KEY_PATTERN}/({KEY_PATTERN}-)?\d+\.parquet",
    "probabilities": rf"{KEY_PATTERN}/(prior-)?(starter|{SHORT_KEY_PATTERN})[\w-]*\.parquet",
    "renders": rf"{KEY_PATTERN}/{KEY_PATTERN}\.mp4",
    "normals": rf"{KEY_PATTERN}/{KEY_PATTERN}\.json",
}
RUN_FILE_PATTERNS = {"runs": _RUN_FILE, "gates": _RUN_FILE, "previews": _RUN_FILE}
FILE_PATTERNS = {
    **KEYED_FILE_PATTERNS,
    **RUN_FILE_PATTERNS,
    "models": rf"current\.json|{SHORT_KEY_PATTERN}/(model\.json|gate\.json|scorer-\d+\.[\w.]+)",
    "checkpoints": _RAY_TRAIN_FILE,
    "datasets": rf"{KEY_PATTERN}\.json",
    "nightly": rf"({KEY_PATTERN}|gate|lease|erasure)\.json",
    "summaries": r"\d{8}T\d{6}\.\d{6}Z\.json",
    "sentences": rf"{KEY_PATTERN}\.json",
    "verdicts": rf"{KEY_PATTERN}/{KEY_PATTERN}\.json",
    "published": rf"{KEY_PATTERN}-(anybody|nightly)\.json",
    "exports": _EXPORT_FILE,
}
"""A regular expression for the paths below each top-level directory."""


def is_artifact_path(path: str, patterns: Mapping[str, str] = FILE_PATTERNS) -> bool:
    """Return whether kndar writes a file at `path`, which is relative to the store."""
    directory, _, subpath = path.partition("/")
    return directory in patterns and re.fullmatch(patterns[directory], subpath) is not None


def format_export_name(video_id: object) -> str:
    """Return the stem of a recording's file names in an export."""
    return re.sub(r"[^\w-]+", "_", str(video_id))[:80]
