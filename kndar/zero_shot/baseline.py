"""Estimate a driver's baseline from unlabelled recordings."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from kndar.core.arrays import nanmedian
from kndar.features.columns import values_of
from kndar.readers.scene import BODY
from kndar.scorers.model import DriverBaseline, PromptEmbeddings
from kndar.storage import artifacts
from kndar.zero_shot.actions import OBJECT_ACTIONS
from kndar.zero_shot.prompts import compute_action_direction
from kndar.zero_shot.view_features import (
    EYE_MEASURES,
    MEASURES,
    decode_embeddings,
    list_columns,
    list_measure_columns,
)

DEFAULT_PERCENTILE = 50
# Eyes are seldom wider than at rest, and lips are seldom narrower.
PERCENTILES = dict.fromkeys(EYE_MEASURES, 75) | {"mouth_stretch": 25}


def estimate_baseline(
    feature_uris: Sequence[str], view: str, prompt_embeddings: PromptEmbeddings
) -> DriverBaseline:
    """Return the baseline of `view` over the feature tables at `feature_uris`."""
    column_names = [str(column) for column in list_columns(view)]
    tables = [artifacts.read_columns(uri, column_names) for uri in feature_uris]
    return DriverBaseline(
        measures=_estimate_measures(tables, view),
        embedding=_estimate_embedding(tables, view, prompt_embeddings),
    )


def _estimate_measures(tables: Sequence[pa.Table], view: str) -> dict[str, float]:
    matrix = np.concatenate([values_of(table, list_measure_columns(view)) for table in tables])
    measures = {}
    for measure, values in zip(MEASURES, matrix.T, strict=True):
        valid_values = values[~np.isnan(values)]
        if len(valid_values):
            percentile = PERCENTILES.get(measure, DEFAULT_PERCENTILE)
            measures[measure] = round(float(np.percentile(valid_values, percentile)), 4)
    return measures


def _estimate_embedding(
    tables: Sequence[pa.Table], view: str, prompt_embeddings: PromptEmbeddings
) -> tuple[float, ...]:
    """Return the mean of the half of the image embeddings that is least similar to holding an object."""
    batches = []
    for table in tables:
        rows, embeddings = decode_embeddings(table, view, BODY)
        if len(rows):
            batches.append(embeddings)
    if not batches:
        return ()
    embeddings = np.concatenate(batches)
    directions = [compute_action_direction(action, prompt_embeddings) for action in OBJECT_ACTIONS]
    similarities = (embeddings @ np.transpose(directions)).mean(axis=1)
    mean = embeddings[similarities <= nanmedian(similarities)].mean(axis=0, dtype=float)
    return tuple(mean.round(5).tolist())
