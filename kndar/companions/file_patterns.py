"""The paths that the companions write in a store, by top-level directory."""

from kndar.storage.file_patterns import KEY_PATTERN, SHORT_KEY_PATTERN

FILE_PATTERNS = {
    "gestures": r"taught\.json",
    "identity": (
        rf"current\.json|{SHORT_KEY_PATTERN}/(model\.safetensors|people/{KEY_PATTERN}\.parquet"
        rf"|runs/{SHORT_KEY_PATTERN}\.parquet|maps/{SHORT_KEY_PATTERN}/.+\.png)"
    ),
    "gaze": (
        rf"current\.json|{SHORT_KEY_PATTERN}\.safetensors"
        rf"|evaluations/{SHORT_KEY_PATTERN}/(metrics\.json|looks\.jpg)"
    ),
}
