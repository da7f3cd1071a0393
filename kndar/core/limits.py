"""Input size limits that keep a worker's memory under 2 GB. docs/datasets.md lists them."""

_DEFAULT_SAMPLE_HZ = 6

MAX_HOURS = 16
MAX_DURATION_S = MAX_HOURS * 3600
MAX_STEPS = MAX_DURATION_S * _DEFAULT_SAMPLE_HZ
"""The maximum length of a recording's time grid. A higher `video.sample_hz` therefore allows fewer hours."""
MAX_KEYPOINT_ROWS = 3 * MAX_STEPS + 10_000
"""The maximum row count, summed over a recording's views."""
MAX_KEYPOINT_VALUES = 200 * MAX_STEPS
"""The maximum value count in the columns that are read from one file."""
MAX_TABLE_BYTES = 512 << 20
MAX_SENSOR_VALUES = 20_000_000
"""The maximum value count of one sensor stream, both as sampled and on the time grid."""
SENSOR_STEP_VALUES = 6
"""The number of values that each channel counts as, per step of the time grid."""
MAX_RENDERED_S = 2 * 3600
