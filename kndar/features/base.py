"""The `FeatureGroup` plugin interface, its input and output types, and the registry of groups."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from kndar.config import Settings
from kndar.core.arrays import Bools
from kndar.core.errors import InputError
from kndar.core.grid import resample
from kndar.core.types import Stream
from kndar.datasets.dataset import Source
from kndar.datasets.tables.series import Series
from kndar.features.augmentation import Augmentation
from kndar.features.columns import Column
from kndar.features.skeleton import Skeleton
from kndar.plugins import Plugin, load_plugins
from kndar.readers.base import KEYPOINTS, Reader, load_readers, select_readers_for_tables


@dataclass(frozen=True)
class StreamData:
    """The input of a feature group: one stream's tables, with times on the recording's clock."""

    stream: Stream
    series: dict[str, Series]
    """Key points and user-supplied tables, by table name."""
    readings: dict[str, pa.Table]
    """The tables of all other readers, by table name."""
    settings: Settings
    steps: int = 0
    """The length of the recording's time grid."""
    augmentation: Augmentation | None = None

    @property
    def sample_hz(self) -> float:
        return self.settings.video.sample_hz

    @cached_property
    def skeleton(self) -> Skeleton:
        """The key points on the time grid, with `augmentation` applied."""
        series = self.series[KEYPOINTS]
        points = resample(series.times_s, series.values, self.steps, self.sample_hz)
        skeleton = Skeleton(points, series.size_px, self.sample_hz)
        return self.augmentation.transform_skeleton(skeleton) if self.augmentation else skeleton

    def get_or_compute[T](self, compute: Callable[[StreamData], T]) -> T:
        """Return `compute(self)`, which is cached so that several groups can use it."""
        if compute not in self._cache:
            self._cache[compute] = compute(self)
        return self._cache[compute]

    def align_binary_column(self, table_name: str, column_name: str, valid_mask: Bools) -> pa.ChunkedArray:
        """Return a reader's binary column on the time grid, with each value at its nearest step.

        A step that has no value is empty bytes. A step outside `valid_mask` is null.
        """
        table = self.readings[table_name]
        values = table[column_name]
        rows = np.flatnonzero(values.is_valid().to_numpy())
        steps = np.round(table["t_s"].to_numpy()[rows] * self.sample_hz).astype(int)
        in_range_mask = (steps >= 0) & (steps < self.steps)
        rows_by_step = np.full(self.steps, -1)
        rows_by_step[steps[in_range_mask]] = rows[in_range_mask]
        aligned = values.take(pa.array(rows_by_step, mask=rows_by_step < 0)).fill_null(b"")
        return aligned.take(pa.array(np.arange(self.steps), mask=~valid_mask))

    @cached_property
    def _cache(self) -> dict[Callable[[StreamData], Any], Any]:
        return {}


class Features(NamedTuple):
    """The output of a feature group for one stream."""

    measures: Mapping[str, Any]
    """By name, one value per step: a numeric array, or an Arrow column for a specialized scorer."""
    valid_mask: Bools
    """The steps at which the stream has input. Numeric columns are set to NaN at all others."""
    windows: Mapping[tuple[str, str], Any] = {}
    """Statistics of measures over time, by the names of the measure and the window."""
    gaze_durations_s: Mapping[str, float] = {}
    """The total time for which the gaze was in each named region, for the report."""


class FeatureGroup(Plugin):
    """Computes columns for each stream that has one of the tables in `inputs`."""

    family = "feature group"
    stream_kind: ClassVar[str | None] = None
    """If set, the columns form a separate stream of this kind, which is scored separately."""
    with_prior: ClassVar[bool] = False
    """Whether `train.prior=starter` enables the group, regardless of `features.groups`."""
    measure_descriptions: ClassVar[Mapping[str, str]] = {}
    """The report's phrase for each measure. One that is not listed is shown by its name."""
    window_descriptions: ClassVar[Mapping[str, str]] = {}
    """The report's phrase for each window, in which `{}` is replaced by that of the measure."""

    @classmethod
    def describe_measure(cls, measure: str) -> str | None:
        """Return the phrase for one of the group's measures. Override this if their names depend on input."""
        return cls.measure_descriptions.get(measure)

    @classmethod
    def is_on(cls, settings: Settings, view: str) -> bool:
        """Return whether `settings` enable the group for `view`."""
        return cls.name in settings.features.groups or (cls.with_prior and settings.train.prior == "starter")

    def features(self, data: StreamData) -> Features | None:
        """Return columns with `data.steps` values each, or None if the group does not apply to `data`."""
        raise NotImplementedError


def get_feature_groups() -> dict[str, type[FeatureGroup]]:
    """Return the built-in and installed groups by name, in the order of their columns."""
    builtin_paths = [
        "original:OriginalGroup",
        "posture:PostureGroup",
        "sensors:StatisticsGroup",
        "dynamics:MotionGroup",
        "dynamics:ContextGroup",
        "face:FaceGroup",
        "face:EyesGroup",
        "precomputed:PrecomputedGroup",
        "descriptors:WaveformGroup",
        "appearance:AppearanceGroup",
        "appearance:ScenesGroup",
        "descriptors:TrajectoryGroup",
    ]
    return load_plugins("kndar.feature_groups", *(f"kndar.features.{path}" for path in builtin_paths))


def describe_column(column: Column) -> str:
    """Return a phrase such as `height of the left wrist in the 3 s after (dash)`."""
    measure = column.measure
    template = f"{{}} {column.window}"
    for group in reversed(
        get_feature_groups().values()
    ):  # the first group that describes a name takes precedence
        measure = group.describe_measure(column.measure) or measure
        template = group.window_descriptions.get(column.window, template)
    phrase = template.replace("{}", measure).replace("_", " ").strip()
    return f"{phrase} ({column.stream.view})"


def select_feature_groups(source: Source, settings: Settings) -> list[type[FeatureGroup]]:
    """Return the enabled groups that have an input among the tables that `source` provides."""
    if unknown_names := set(settings.features.groups) - get_feature_groups().keys():
        raise InputError(
            f"features.groups: unknown group {min(unknown_names)!r}; "
            f"choose from {', '.join(get_feature_groups())}"
        )
    readers = load_readers().values() if source.is_video else ()
    table_names = {source.table_name, *(reader.get_table_name() for reader in readers)}
    if source.view in settings.pose.skip_views:
        table_names -= {KEYPOINTS, *(reader.get_table_name() for reader in readers if reader.inputs)}
    if settings.dataset.views and source.view not in settings.dataset.views:
        return []
    return [
        group
        for group in get_feature_groups().values()
        if table_names.intersection(group.inputs) and group.is_on(settings, source.view)
    ]


def select_source_readers(source: Source, settings: Settings) -> list[type[Reader]]:
    """Return the readers that must run on `source` for its enabled feature groups."""
    table_names = {name for group in select_feature_groups(source, settings) for name in group.inputs}
    return select_readers_for_tables(table_names, settings) if source.is_video else []
