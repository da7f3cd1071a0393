"""Compute the prompt embeddings and driver baselines that a model's plan asks for."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from pydantic import TypeAdapter

from kndar.config import Settings
from kndar.models.siglip import embed_texts
from kndar.pipeline.context import Context
from kndar.pipeline.planning.baselines import BaselineSample, get_baseline_uris
from kndar.pipeline.planning.plan import Assignment
from kndar.readers.scene import SceneReader
from kndar.scorers.model import Calibration, DriverBaseline, PromptEmbeddings
from kndar.storage import artifacts, filesystem
from kndar.storage.cache_keys import compute_cache_key
from kndar.zero_shot.baseline import estimate_baseline

_BASELINE_ADAPTER = TypeAdapter(DriverBaseline)


def calibrate_recordings(
    context: Context, assignment: Assignment, samples: Sequence[BaselineSample]
) -> Iterator[Calibration]:
    """Store the baseline of each of `samples`, then yield the calibration of each assigned recording."""
    plan = assignment.plan
    prompt_embeddings = _embed_prompts(context, plan.prompts, plan.request.settings)
    context.cluster.map(partial(_write_baseline, prompt_embeddings), samples, "Estimating driver baselines")
    for extracted in assignment.recordings:
        uris = get_baseline_uris(context.store, extracted)
        baselines = {view: _read_baseline(uri) for view, uri in uris.items()}
        yield Calibration(prompt_embeddings, baselines)


def _embed_prompts(context: Context, prompts: Sequence[str], settings: Settings) -> PromptEmbeddings:
    uri = context.store.get_uri(
        "sentences", f"{compute_cache_key(prompts, SceneReader.weights(settings))}.json"
    )
    if not filesystem.get_file_info(uri):
        [embeddings] = context.cluster.map(embed_texts, [prompts], "Embedding the prompts")
        artifacts.write_json(uri, {"vectors": embeddings.tolist()})
    return dict(zip(prompts, np.array(artifacts.read_json(uri)["vectors"], np.float32), strict=True))


def _read_baseline(uri: str) -> DriverBaseline:
    return _BASELINE_ADAPTER.validate_python(artifacts.read_json(uri))


def _write_baseline(prompt_embeddings: PromptEmbeddings, sample: BaselineSample) -> None:
    baseline = estimate_baseline(sample.feature_uris, sample.view, prompt_embeddings)
    for uri in sample.output_uris:
        artifacts.write_json(uri, _BASELINE_ADAPTER.dump_python(baseline, mode="json"))
