"""A night's run: publish the recordings that are new, or that can now be read or scored after a failure."""

from collections.abc import Sequence
from dataclasses import replace

from kndar.catalog.publications import Publications
from kndar.datasets.dataset import Dataset, Recording
from kndar.nightly.state import NightlyState
from kndar.outputs.result_files import PublishedResults
from kndar.pipeline.context import Context
from kndar.pipeline.diagnostics import NO_DIAGNOSTICS, Diagnostics
from kndar.pipeline.extraction.extractor import extract_dataset
from kndar.pipeline.planning.models import select_model
from kndar.pipeline.planning.run_mode import RunMode
from kndar.pipeline.predict import get_or_predict_results, predict_dataset, republish_results
from kndar.pipeline.publishing.run_writer import Prediction
from kndar.pipeline.records import ExtractedRecording
from kndar.scorers.model import Model
from kndar.storage.cache_keys import compute_cache_key

# Storage format: a value of `NightlyState.failures` is this prefix and a model id, or `_hash_file_failures`.
UNSCORED_PREFIX = "unscored by "


def list_failed_recordings(state: NightlyState, recordings: Sequence[Recording]) -> list[Recording]:
    """Return those of `recordings` that were published with an unreadable file, and are unchanged since."""
    failed_ids = {key for key, value in state.failures.items() if not value.startswith(UNSCORED_PREFIX)}
    return [
        recording
        for recording in recordings
        if str(recording.video_id) in failed_ids and not state.is_new(recording)
    ]


def retry_failed_recordings(context: Context, failed: Dataset, state: NightlyState, model: Model) -> None:
    """Extract `failed` again, and mark as new in `state` each recording whose failures have changed.

    Errors are not returned, so that a failure is reported on one night only.
    """
    request = model.request_features(failed, context.settings, strict=False)
    for recording, extracted in zip(failed.recordings, extract_dataset(context, request), strict=True):
        key = str(recording.video_id)
        if _hash_file_failures(extracted) != state.failures[key]:
            del state.published_versions[key]
            if recording.covered_spans:
                state.labelled_version = None


def needs_rescoring(state: NightlyState, recording: Recording, model_id: str) -> bool:
    """Return whether a model other than `model_id` left `recording` wholly unscored."""
    value = state.failures.get(str(recording.video_id), "")
    return value.startswith(UNSCORED_PREFIX) and value != UNSCORED_PREFIX + model_id


def publish_night(
    context: Context, dataset: Dataset, new: Sequence[Recording], state: NightlyState, model_id: str
) -> tuple[Prediction | None, Diagnostics]:
    """Publish `new` and the recordings with new review decisions, with rates over all that are published.

    The prediction is None if nothing has changed since the last night.
    """
    publications = Publications(context.store, dataset, "nightly")
    new_ids = {recording.video_id for recording in new}
    old = [
        recording
        for recording in dataset.recordings
        if recording.video_id not in new_ids and not state.is_new(recording)
    ]
    # The errors of these recordings were reported on the night that first published them.
    earlier, _ = get_or_predict_results(context, publications, old, RunMode.NIGHTLY_REPAIR)
    earlier = earlier._replace(results=[replace(result, error_messages=[]) for result in earlier.results])
    rates_key = compute_cache_key(sorted(str(recording.video_id) for recording in (*new, *old)))
    if new:
        model = select_model(context.store, dataset, model_id)
        prediction, diagnostics = _publish_new_recordings(
            context, dataset.select_recordings(new), state, model, earlier
        )
    elif earlier.outdated_ids or (old and rates_key != state.rates_key):
        prediction = republish_results(context, dataset, earlier)
        diagnostics = NO_DIAGNOSTICS
    else:
        return None, NO_DIAGNOSTICS
    published = [*new, *(recording for recording in old if recording.video_id in earlier.outdated_ids)]
    publications.record_run(published, prediction.directory)
    Publications(context.store, dataset).record_run(published, prediction.directory)
    state.rates_path = prediction.rates_uri.removeprefix(f"{context.store.uri}/")
    state.rates_key = rates_key
    return prediction, diagnostics


def _publish_new_recordings(
    context: Context, dataset: Dataset, state: NightlyState, model: Model, earlier: PublishedResults
) -> tuple[Prediction, Diagnostics]:
    """Publish `dataset`, and record that in `state`. The result has an error if too many files failed."""
    outcome = predict_dataset(context, dataset, model, RunMode.NIGHTLY, earlier)
    prediction = outcome.prediction
    present_files = [
        file
        for scored in outcome.recordings
        for source, file in zip(scored.extracted.recording.sources, scored.extracted.files, strict=True)
        if source.version
    ]
    failed_files = [file for file in present_files if file.status == "failed"]
    failed_ids = {file.video_id for file in failed_files}
    max_fraction = context.settings.nightly.max_failed_share
    max_failed_count = max(max_fraction * len(present_files), 1) if max_fraction else 0
    if len(failed_files) > max_failed_count:
        error = f"{len(failed_files)} of {len(present_files)} new files could not be used"
        prediction = replace(prediction, error=error)
        # The failed recordings stay new, so that every night fails until an operator intervenes.
        state.mark_published(
            recording for recording in dataset.recordings if recording.video_id not in failed_ids
        )
    else:
        state.mark_published(dataset.recordings)

    unobserved_ids = set(prediction.unobserved)
    for scored in outcome.recordings:
        extracted = scored.extracted
        key = str(extracted.video_id)
        # The model rejected it if the driver is visible in it, or if the model reads none of its files.
        is_rejected = extracted.video_id in unobserved_ids and (
            extracted.summary.observed or not extracted.files
        )
        state.failures.pop(key, None)
        if extracted.video_id in failed_ids:
            state.failures[key] = _hash_file_failures(extracted)
        elif is_rejected or scored.fallback_reason:
            state.failures[key] = f"{UNSCORED_PREFIX}{prediction.model}"
    return prediction, outcome.diagnostics


def _hash_file_failures(extracted: ExtractedRecording) -> str:
    return compute_cache_key([file.status == "failed" for file in extracted.files])
