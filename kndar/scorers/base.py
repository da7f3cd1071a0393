"""The scorer plugin: it turns the feature columns of one stream into class probabilities."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from kndar.core.arrays import Floats, Ints
from kndar.core.types import Stream
from kndar.features.columns import Column
from kndar.plugins import Plugin, load_plugins
from kndar.scorers.training_data import Split, TrainingData

BUILTIN_SCORERS = (
    "kndar.scorers.precomputed:PrecomputedScorer",
    "kndar.scorers.trees:XGBoostScorer",
    "kndar.scorers.linear_svm:WaveformSvm",
    "kndar.scorers.image:ImageHead",
    "kndar.scorers.linear_svm:TrajectorySvm",
)


class Fitted(NamedTuple):
    """The result of fitting one scorer type to one `Split`."""

    contents: Sequence[bytes | None]
    """Serialized parameters for each element of `Split.left_out`; None where too little data remains."""
    history: dict[str, Any] | None = None
    """Validation curves and feature importances, for the report."""


@dataclass(frozen=True)
class Scorer(Plugin):
    """The base class of scorer plugins. A subclass implements `fit` and `probabilities`."""

    family = "scorer"
    takes_prior: ClassVar[bool] = False
    """Whether it learns a correction to the model's prior, if the model has one."""
    supports_sides: ClassVar[bool] = False
    """Whether it implements `score_sides`."""
    suffix: ClassVar[str] = "bin"
    """The extension of the file in which `content` is stored."""
    in_words: ClassVar[str] = "another scorer"
    """Its display name in the report."""

    title: str
    """Its unique name within a model, such as `pose.dash`."""
    columns: tuple[Column, ...]
    class_ids: tuple[int, ...]
    sample_hz: float
    content: bytes = field(repr=False)
    """Its serialized parameters. They are stored unchanged, so they must not be a pickle."""

    @classmethod
    def fit(
        cls, training: TrainingData, columns: Sequence[Column], splits: Sequence[Split]
    ) -> Iterator[Fitted]:
        """Yield one result for each of `splits`, in order."""
        raise NotImplementedError

    def probabilities(self, table: pa.Table) -> Floats:
        """Return an array of steps by classes, background first. The row of an unobserved step is NaN."""
        raise NotImplementedError

    def compute_contributions(self, table: pa.Table, steps: Ints, labels: Ints) -> Floats | None:
        """Return each column's contribution to class index `labels[i]` at `steps[i]`; None if unsupported."""
        return None

    def score_sides(self, table: pa.Table, class_id: int) -> dict[str, Floats]:
        """Return the log odds at each step for each hand or direction of `class_id`."""
        return {}

    def list_unobserved_reasons(self, table: pa.Table) -> list[str]:
        """Return the reasons for any NaN rows at steps in which the driver is visible."""
        return []

    def select_input_columns(self, names: Collection[str]) -> list[str]:
        """Return the columns to pass to `probabilities`, given the column `names` of a feature table."""
        return [str(column) for column in self.columns]

    def find_missing_columns(self, names: Collection[str]) -> list[Column]:
        """Return the required columns that are missing from the column `names` of a feature table."""
        return [column for column in self.columns if str(column) not in names]

    def create_nan_probabilities(self, steps: int) -> Floats:
        """Return a result of `probabilities` that has `steps` rows, all NaN."""
        return np.full((steps, len(self.class_ids) + 1), np.nan, np.float32)


def list_scorer_types() -> dict[str, type[Scorer]]:
    """Return the built-in scorer types and then the installed ones, by name."""
    return load_plugins("kndar.scorers", *BUILTIN_SCORERS)


def select_scorer_type(stream: Stream) -> type[Scorer]:
    """Return the last scorer type whose `inputs` has the kind of `stream`. The default is XGBoost."""
    scorer_types = list_scorer_types()
    for scorer_type in reversed(scorer_types.values()):
        if stream.kind in scorer_type.inputs:
            return scorer_type
    return scorer_types["trees"]
