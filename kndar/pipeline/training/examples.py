"""Build the training examples, with augmented copies if labels are scarce, and their splits."""

from collections.abc import Mapping, Sequence

from kndar.core.errors import InputError
from kndar.core.spans import intersect_spans
from kndar.core.types import POSE, Span
from kndar.datasets.dataset import Recording
from kndar.pipeline.context import Context
from kndar.pipeline.extraction.feature_tables import FeatureTask, write_feature_table
from kndar.pipeline.records import ExtractedRecording
from kndar.pipeline.training.columns import Columns
from kndar.pipeline.training.inputs import TrainingInputs, compute_observed_s
from kndar.scorers.training_data import Split, TrainingExample, compute_near_label_spans, split_groups
from kndar.storage.cache_keys import compute_cache_key

# Augmented copies raise the time near labels towards this total.
TARGET_DURATION_S = 8 * 3600
MAX_VARIANTS = 4


def build_examples(
    context: Context,
    inputs: TrainingInputs,
    usable: Sequence[ExtractedRecording],
    columns: Mapping[str, Columns],
) -> list[TrainingExample]:
    """Return an example for each of `usable`. Augmented copies are stored if any scorer reads pose."""
    spans = [_list_near_label_spans(extracted.recording) for extracted in usable]
    durations_s = list(map(compute_observed_s, usable, spans, strict=True))
    has_pose = any(scorer_columns[0].stream.kind == POSE for scorer_columns in columns.values())
    variant_count = 0
    if has_pose and inputs.settings.train.recipe == "robust":
        variant_count = min(MAX_VARIANTS, int(TARGET_DURATION_S / sum(durations_s)) - 1)
    has_one_driver = len({extracted.recording.driver for extracted in usable}) == 1
    stored_keys = context.store.list_table_keys("variants")
    examples = []
    pending = []
    for extracted, near_label_spans, near_label_s in zip(usable, spans, durations_s, strict=True):
        recording = extracted.recording
        variant_uris = []
        for variant in range(1, variant_count + 1) if near_label_spans else ():
            key = f"{extracted.features_key}/{compute_cache_key(near_label_spans)}-{variant}"
            uri = context.store.get_table_uri("variants", key)
            variant_uris.append(uri)
            if key not in stored_keys:
                task = FeatureTask(
                    recording.video_id,
                    extracted.artifacts,
                    inputs.settings,
                    variant=variant,
                    stored_spans=near_label_spans,
                )
                pending.append((task, uri))
        example = TrainingExample(
            recording=recording,
            group=str(recording.video_id) if has_one_driver else recording.driver,
            features_uri=extracted.features_uri,
            variant_uris=tuple(variant_uris),
            prior_uri=inputs.prior_uris.get(recording.video_id),
            covered_s=compute_observed_s(extracted, recording.covered_spans),
            near_label_s=near_label_s,
        )
        examples.append(example)
    context.cluster.map(write_feature_table, pending, "Augmenting the recordings")
    return examples


def build_split(
    inputs: TrainingInputs, examples: Sequence[TrainingExample], held_out_drivers: frozenset[str]
) -> Split:
    """Return the split of a model that must not be fitted on `held_out_drivers`."""
    excluded = frozenset(
        example.group for example in examples if example.recording.driver in held_out_drivers
    )
    groups = {example.group for example in examples} - excluded
    if not groups:
        raise InputError(
            f"{inputs.dataset.uri}: no usable driver is left to train on without {min(held_out_drivers)}"
        )
    return Split(excluded, split_groups(groups, inputs.settings.train.folds))


def _list_near_label_spans(recording: Recording) -> tuple[Span, ...]:
    spans = compute_near_label_spans(recording)
    return tuple(part for span in spans for part in intersect_spans(span, recording.covered_spans))
