"""The labelled recordings that scorers are fitted to, and the rows that each contributes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from kndar.config import Settings
from kndar.core.arrays import Bools, Floats, Ints, compute_span_mask
from kndar.core.spans import Span, merge_spans
from kndar.datasets.dataset import Recording
from kndar.datasets.time_steps import BACKGROUND, UNKNOWN, compute_step_targets
from kndar.features.columns import Column
from kndar.scorers.prior import read_prior
from kndar.storage import artifacts

# A step is near a label if it is within this many seconds of one.
NEAR_LABEL_S = 60
# The prior pseudo-labels an unlabelled step if its best class leads the next by this many log odds.
PSEUDO_LABEL_MARGIN = 2.0
# A recording has at most this many pseudo-labelled steps for each labelled one, or this much time if more.
PSEUDO_LABEL_RATIO = 2
MIN_PSEUDO_LABEL_S = 300


@dataclass(frozen=True, kw_only=True)
class TrainingExample:
    """A labelled recording, and the URIs of its feature tables."""

    recording: Recording
    group: str
    """The unit of cross-validation: the driver, or the recording if there is only one driver."""
    features_uri: str
    variant_uris: tuple[str, ...] = ()
    """The feature tables of its augmented copies."""
    prior_uri: str | None = None
    covered_s: float
    """The time that is both labelled and observed."""
    near_label_s: float
    """The part of `covered_s` that is near a label or a review decision."""


@dataclass(frozen=True)
class Split:
    """The groups that one model must not be fitted on, and the folds of the remaining groups."""

    excluded: frozenset[str]
    folds: tuple[frozenset[str], ...]

    @property
    def left_out(self) -> list[frozenset[str]]:
        """The groups that are excluded from the final scorer, then from the scorer of each fold."""
        return [self.excluded, *(self.excluded | fold for fold in self.folds)]


@dataclass(frozen=True)
class TrainingData:
    """The examples and classes of one track, and the hardware to fit its scorers on."""

    examples: tuple[TrainingExample, ...]
    class_ids: tuple[int, ...]
    settings: Settings
    device: str = "cpu"
    threads: int = 1

    @property
    def sample_hz(self) -> float:
        return self.settings.video.sample_hz

    @property
    def has_prior(self) -> bool:
        return self.settings.train.prior == "starter"

    @cached_property
    def background_fraction(self) -> float:
        """The fraction to sample of the time far from any label, so that it never exceeds the rest."""
        near_label_s = sum(example.near_label_s for example in self.examples)
        background_s = sum(example.covered_s for example in self.examples) - near_label_s
        return min(near_label_s / max(background_s, 1), 1)

    def labelled_rows(
        self, example: TrainingExample, columns: Sequence[Column], variant_uri: str | None = None
    ) -> tuple[pa.Table, Ints, Ints]:
        """Return the table of `example`, the class index of each row, and the indices of the rows to fit."""
        table = artifacts.read_columns(variant_uri or example.features_uri, ["t_s", *map(str, columns)])
        times_s = table["t_s"].to_numpy()
        targets = compute_step_targets(example.recording, self.class_ids, times_s)
        unlabelled_mask = targets == UNKNOWN
        if self.background_fraction < 1:
            near_label_mask = compute_span_mask(times_s, compute_near_label_spans(example.recording))
            background_rows = np.flatnonzero((targets == BACKGROUND) & ~near_label_mask)
            draws = np.random.default_rng(0).random(len(background_rows))
            targets[background_rows[draws > self.background_fraction]] = UNKNOWN
        if self.has_prior:
            log_odds = self.read_prior_log_odds(example, table)
            if not variant_uri:
                self._add_pseudo_labels(targets, unlabelled_mask, log_odds)
            targets[np.isnan(log_odds[:, 0])] = UNKNOWN
        has_features = table.num_columns > 1
        return table, targets, np.flatnonzero((targets != UNKNOWN) & has_features)

    def read_prior_log_odds(self, example: TrainingExample, table: pa.Table) -> Floats:
        """Return the prior's log odds for each row of `table`, or zeros if there is no prior."""
        if not self.has_prior:
            return np.zeros((len(table), len(self.class_ids) + 1), np.float32)
        steps = np.round(table["t_s"].to_numpy() * self.sample_hz).astype(int)
        return read_prior(example.prior_uri, self.class_ids).get_log_odds(steps)

    def _add_pseudo_labels(self, targets: Ints, unlabelled_mask: Bools, log_odds: Floats) -> None:
        """Set `targets`, in place, where the prior is confident. That regularizes a model towards it."""
        ranked = np.sort(log_odds, axis=1)
        margins = ranked[:, -1] - ranked[:, -2]
        rows = np.flatnonzero(unlabelled_mask & (margins > PSEUDO_LABEL_MARGIN))
        labelled_count = (targets != UNKNOWN).sum()
        max_count = max(PSEUDO_LABEL_RATIO * labelled_count, MIN_PSEUDO_LABEL_S * self.sample_hz)
        stride = 1 + int(len(rows) / max_count)
        rows = rows[::stride]
        targets[rows] = log_odds[rows].argmax(axis=1)


def compute_near_label_spans(recording: Recording) -> tuple[Span, ...]:
    """Return the merged spans within `NEAR_LABEL_S` of a label or a review decision."""
    segments = (*recording.labels, *recording.single_track_coverage)
    return merge_spans(
        Span(segment.start_s - NEAR_LABEL_S, segment.end_s + NEAR_LABEL_S) for segment in segments
    )


def split_groups(groups: Iterable[str], fold_count: int) -> tuple[frozenset[str], ...]:
    """Assign the sorted groups to folds round-robin. With fewer than two groups there are no folds."""
    ordered = sorted(set(groups))
    fold_count = min(fold_count, len(ordered))
    if fold_count < 2:
        return ()
    return tuple(frozenset(ordered[index::fold_count]) for index in range(fold_count))


def partition_examples(
    examples: Sequence[TrainingExample], rank: int, worker_count: int
) -> list[TrainingExample]:
    """Return the examples of worker `rank`. Each goes, longest first, to the least loaded worker."""
    loads_s = [0.0] * worker_count
    partition = []
    for example in sorted(examples, key=lambda example: -example.covered_s):
        worker = int(np.argmin(loads_s))
        loads_s[worker] += example.covered_s
        if worker == rank:
            partition.append(example)
    return partition
