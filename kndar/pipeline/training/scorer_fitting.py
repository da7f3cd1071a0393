"""Fit the scorers of one track for every split: distributed where a scorer supports it, else as tasks."""

import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from kndar.execution.distributed_training import run_fit
from kndar.pipeline.context import Context
from kndar.pipeline.training.columns import Columns
from kndar.pipeline.training.tracks import TrackTask
from kndar.scorers.base import Fitted, Scorer, list_scorer_types, select_scorer_type
from kndar.scorers.training_data import Split, TrainingData
from kndar.storage import filesystem

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SplitScorers:
    """The fitted scorers of one track, for one split."""

    split: Split
    final: list[Scorer]
    by_fold: list[list[Scorer]]
    """For each of `split.folds`, the scorers that were fitted without it."""
    histories: dict[str, Any]


class _ScorerSpec(NamedTuple):
    title: str
    scorer_type: type[Scorer]
    columns: Columns


def fit_scorers(
    context: Context, track: TrackTask, splits: Sequence[Split], checkpoint_key: str
) -> list[SplitScorers]:
    """Return the scorers of each of `splits`. A rerun with the same `checkpoint_key` resumes."""
    type_names = list(list_scorer_types())
    specs = [
        _ScorerSpec(title, select_scorer_type(columns[0].stream), columns)
        for title, columns in track.columns.items()
    ]
    specs.sort(key=lambda spec: type_names.index(spec.scorer_type.name))
    distributed_specs = [spec for spec in specs if spec.scorer_type.resources.distributed]
    other_specs = [spec for spec in specs if spec not in distributed_specs]
    fits = _fit_distributed(context, track.data, distributed_specs, splits, checkpoint_key)
    fits |= _fit_in_tasks(context, track.data, other_specs, splits)
    return [
        _build_scorers(track.data, split, {spec: fits[spec.title, index] for spec in specs})
        for index, split in enumerate(splits)
    ]


def _build_scorers(data: TrainingData, split: Split, fits: Mapping[_ScorerSpec, Fitted]) -> SplitScorers:
    scorers = SplitScorers(split, final=[], by_fold=[[] for _ in split.folds], histories={})
    for spec, fitted in fits.items():
        if fitted.history:
            scorers.histories[spec.title] = fitted.history
        if fitted.contents[0] is None:
            log.warning("%s has too little in its labelled time, so it cannot help the model", spec.title)
        for destination, content in zip((scorers.final, *scorers.by_fold), fitted.contents, strict=True):
            if content is not None:
                scorer = spec.scorer_type(
                    title=spec.title,
                    columns=spec.columns,
                    class_ids=data.class_ids,
                    sample_hz=data.sample_hz,
                    content=content,
                )
                destination.append(scorer)
    return scorers


def _fit_in_tasks(
    context: Context, data: TrainingData, specs: Sequence[_ScorerSpec], splits: Sequence[Split]
) -> dict[tuple[str, int], Fitted]:
    """Return the result for each title and split index, from one task each."""
    tasks = {(spec.title, index): (spec, split) for spec in specs for index, split in enumerate(splits)}
    fits = context.cluster.map(partial(_fit_split, data), list(tasks.values()), "Fitting the other scorers")
    return dict(zip(tasks, fits, strict=True))


def _fit_split(data: TrainingData, spec_and_split: tuple[_ScorerSpec, Split]) -> Fitted:
    spec, split = spec_and_split
    return next(spec.scorer_type.fit(data, spec.columns, [split]))


def _fit_distributed(
    context: Context,
    data: TrainingData,
    specs: Sequence[_ScorerSpec],
    splits: Sequence[Split],
    checkpoint_key: str,
) -> dict[tuple[str, int], Fitted]:
    """Return the result for each title and split index, from one checkpointed job."""
    if not specs:
        return {}
    checkpoints_uri = context.store.get_uri("checkpoints", checkpoint_key)
    files = run_fit(partial(_fit_with_checkpoints, specs, splits), data, checkpoints_uri, context.cluster)
    for uri in filesystem.list_file_uris(checkpoints_uri):  # otherwise each night leaves a copy of its model
        filesystem.delete_file(uri)
    return {
        (spec.title, split_index): _read_fit(files, _format_fit_name(spec_index, split_index))
        for spec_index, spec in enumerate(specs)
        for split_index in range(len(splits))
    }


def _fit_with_checkpoints(
    specs: Sequence[_ScorerSpec], splits: Sequence[Split], data: TrainingData, directory: Path
) -> Iterator[None]:
    """Write each fit that `directory` does not yet have, and yield after each so that it is checkpointed."""
    for spec_index, spec in enumerate(specs):
        splits_by_name = {_format_fit_name(spec_index, index): split for index, split in enumerate(splits)}
        pending = {
            name: split for name, split in splits_by_name.items() if not (directory / f"{name}.json").exists()
        }
        fits = spec.scorer_type.fit(data, spec.columns, list(pending.values()))
        for name, fitted in zip(pending, fits, strict=False):
            _write_fit(directory, name, fitted, spec.scorer_type.suffix)
            yield


def _format_fit_name(spec_index: int, split_index: int) -> str:
    return f"scorer-{spec_index}-split-{split_index}"


def _write_fit(directory: Path, name: str, fitted: Fitted, suffix: str) -> None:
    """Write one file for each of `fitted.contents`, and then `<name>.json`, which lists them."""
    file_names: list[str | None] = []
    for index, content in enumerate(fitted.contents):
        if content is None:
            file_names.append(None)
        else:
            file_name = f"{name}-{index}.{suffix}"
            (directory / file_name).write_bytes(content)
            file_names.append(file_name)
    (directory / f"{name}.json").write_text(json.dumps({"files": file_names, "history": fitted.history}))


def _read_fit(files: Mapping[str, bytes], name: str) -> Fitted:
    manifest = json.loads(files[f"{name}.json"])
    contents = [files[file_name] if file_name else None for file_name in manifest["files"]]
    return Fitted(contents, manifest["history"])
