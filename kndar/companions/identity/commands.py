"""The `identity` commands. The field names of their results are the documented JSON fields."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa

from kndar.companions.identity import persistence
from kndar.companions.identity.gallery import (
    EnrolledPerson,
    Gallery,
    IdentityMatch,
    average_window_embeddings,
)
from kndar.companions.identity.settings import IdentitySettings
from kndar.companions.identity.training import MIN_TRAINING_PEOPLE, fit_embedder
from kndar.companions.identity.unit_extraction import (
    extract_streams,
    extract_units,
    extract_units_by_driver,
    filter_readable,
    map_recordings,
    summarize_channels,
)
from kndar.companions.identity.units import UnitLayout, Units, choose_layout, concatenate_units
from kndar.companions.learning.training_loop import configure_torch
from kndar.config import DEFAULT_SETTINGS, Role, Settings
from kndar.core.errors import InputError, require_extra
from kndar.core.results import JobResult, Result
from kndar.core.types import Span
from kndar.datasets.dataset import Dataset, Recording, unify_id_types
from kndar.execution.worker_allocation import run_on_one_worker
from kndar.migration.upgrade import open_store
from kndar.pipeline.dataset_loading import open_dataset
from kndar.pipeline.diagnostics import Diagnostics
from kndar.pipeline.lifecycle import finalize_result, open_context
from kndar.pipeline.records import ExtractedRecording
from kndar.storage import artifacts, filesystem
from kndar.storage.cache_keys import compute_cache_key
from kndar.storage.filesystem import Location
from kndar.storage.layout import Store

# Part of the model id. Increment it when the same recordings and settings would give another model.
STAGE_VERSION = 1


@dataclass(frozen=True)
class IdentityTrainingResult(JobResult):
    """The model's id, its kind of unit (`steps` or `windows`), its driver count and its modalities."""

    model: str
    unit: str
    drivers: int
    modalities: list[str]


@dataclass(frozen=True)
class EnrolmentResult(JobResult):
    """The count of people whom this command enrolled, and a row for each person in the gallery."""

    model: str
    enrolled: int
    people: list[dict[str, Any]]


@dataclass(frozen=True)
class ForgetPersonResult(Result):
    """The name whose enrolment was deleted."""

    removed: str


@dataclass(frozen=True)
class IdentificationResult(JobResult):
    """The URI of the table of matches by window, and a row in `identities` for each recording."""

    model: str
    windows: str
    identities: list[dict[str, Any]]
    metrics: dict[str, Any] | None


@dataclass(frozen=True)
class AttributionResult(JobResult):
    """The relevance maps of a model, and the rows of their occlusion test."""

    model: str
    sensitivity: str
    """The URI of the image of the gradient map."""
    lrp: str
    """The URI of the image of the epsilon-LRP map."""
    occlusion: list[dict[str, Any]]


class _WindowMatch(NamedTuple):
    recording: Recording
    span: Span
    match: IdentityMatch


def fit_identity(
    dataset: Location, *, out: Location, settings: Settings = DEFAULT_SETTINGS
) -> IdentityTrainingResult:
    """Train an identity model on four or more drivers, and make it the store's current one."""
    loaded_dataset = open_dataset(dataset, settings, out)
    _check_driver_count(loaded_dataset, len({recording.driver for recording in loaded_dataset.recordings}))
    with open_context(out, settings) as context:
        recordings = extract_streams(context, loaded_dataset)
        readable_recordings = filter_readable(recordings)
        diagnostics = Diagnostics(recordings)
        identity_settings = settings.get_section(IdentitySettings)
        model_id = _compute_model_id(readable_recordings, identity_settings)
        if not filesystem.get_file_info(persistence.get_model_uri(context.store, model_id)):
            summaries = context.cluster.map(summarize_channels, readable_recordings, "Inspecting channels")
            layout = choose_layout(summaries, identity_settings)
            units_by_driver, diagnostics = extract_units_by_driver(context, recordings, layout)
            _check_driver_count(loaded_dataset, len(units_by_driver))
            task = partial(_fit_model, context.store, model_id, units_by_driver, layout, identity_settings)
            run_on_one_worker(context.cluster, task, settings.train.device, "Training")
        persistence.set_current_model(context.store, model_id)
        card = persistence.read_current_model(context.store).card
        result = IdentityTrainingResult(
            model=model_id,
            unit="steps" if card.layout.pressure_modality else "windows",
            drivers=len(card.drivers),
            modalities=list(card.layout.modalities),
        )
        return finalize_result(context, result, diagnostics)


def enrol(dataset: Location, *, out: Location, settings: Settings = DEFAULT_SETTINGS) -> EnrolmentResult:
    """Enrol each driver of `dataset`, replacing any enrolment of that name. The model is not retrained."""
    loaded_dataset = open_dataset(dataset, settings, out)
    with open_context(out, settings) as context:
        model = persistence.read_current_model(context.store)
        recordings = extract_streams(context, loaded_dataset)
        units_by_driver, diagnostics = extract_units_by_driver(context, recordings, model.card.layout)
        for driver, recording_units in units_by_driver.items():
            embeddings = model.embedder.embed_units(concatenate_units(recording_units))
            person = EnrolledPerson.from_embeddings(embeddings)
            persistence.write_person(context.store, model.card.id, driver, person)
        gallery = _read_gallery(context.store, model, settings)
        rows = [
            {"person": name, "units": gallery.people[name].unit_count, "could_be": confusable_names}
            for name, confusable_names in gallery.find_confusable_people().items()
        ]
        return finalize_result(
            context, EnrolmentResult(model.card.id, len(units_by_driver), rows), diagnostics
        )


def forget_person(name: str, *, out: Location) -> ForgetPersonResult:
    """Delete the enrolment of `name` from every model in the store."""
    persistence.remove_person(open_store(out, create=False), name)
    return ForgetPersonResult(name)


def identify(
    dataset: Location, *, out: Location, settings: Settings = DEFAULT_SETTINGS
) -> IdentificationResult:
    """Match each recording of `dataset` to an enrolled person, or reject it as unknown."""
    loaded_dataset = open_dataset(dataset, settings, out)
    with open_context(out, settings) as context:
        model, gallery = _read_model_and_gallery(context.store, settings)
        recordings = extract_streams(context, loaded_dataset)
        task = partial(_identify_windows, model, gallery)
        results, diagnostics = map_recordings(context, task, recordings, "Identifying")
        windows = []
        identities = []
        for recording, recording_windows in results:
            windows += [_WindowMatch(recording, span, match) for span, match in recording_windows]
            identities.append(
                _summarize_identity(gallery, recording, [match for _, match in recording_windows])
            )

        table = _build_window_table(windows)
        run_id = compute_cache_key(table.to_pydict())[:12]
        table_uri = context.store.get_uri("identity", model.card.id, "runs", f"{run_id}.parquet")
        artifacts.write_table(table_uri, table)
        metrics = _compute_metrics(gallery, windows)
        return finalize_result(
            context, IdentificationResult(model.card.id, table_uri, identities, metrics), diagnostics
        )


def explain_identity(
    dataset: Location, *, out: Location, settings: Settings = DEFAULT_SETTINGS
) -> AttributionResult:
    """Render the model's relevance maps, and test them by occlusion, with driver names as ground truth."""
    with require_extra("identity", "kndar identity explain"):
        from kndar.companions.identity.attribution import (
            compute_relevance_maps,
            generate_occlusion_bands,
            render_relevance_map,
            run_occlusion_test,
        )

    loaded_dataset = open_dataset(dataset, settings, out)
    with open_context(out, settings) as context:
        model, gallery = _read_model_and_gallery(context.store, settings)
        layout = model.card.layout
        recordings = extract_streams(context, loaded_dataset)
        units_by_driver, diagnostics = extract_units_by_driver(context, recordings, layout)
        units_by_person = [concatenate_units(recording_units) for recording_units in units_by_driver.values()]
        relevance_maps = compute_relevance_maps(model.embedder, units_by_person)

        feature_keys = [extracted.features_key for extracted in filter_readable(recordings)]
        dataset_key = compute_cache_key(feature_keys)[:12]
        image_uris = {}
        for name, relevance_map in relevance_maps.items():
            image_uris[name] = context.store.get_uri(
                "identity", model.card.id, "maps", dataset_key, f"{name}.png"
            )
            filesystem.write_bytes(image_uris[name], render_relevance_map(name, relevance_map, layout))

        bands = generate_occlusion_bands(relevance_maps, layout)
        rows = run_occlusion_test(model.embedder, gallery, units_by_driver, bands)
        result = AttributionResult(model.card.id, image_uris["sensitivity"], image_uris["lrp"], rows)
        return finalize_result(context, result, diagnostics)


def _check_driver_count(dataset: Dataset, driver_count: int) -> None:
    if driver_count < MIN_TRAINING_PEOPLE:
        raise InputError(
            f"{dataset.uri}: has {driver_count} usable drivers, "
            f"and an identity model needs {MIN_TRAINING_PEOPLE}"
        )


def _compute_model_id(recordings: Sequence[ExtractedRecording], settings: IdentitySettings) -> str:
    training_inputs = [[extracted.features_key, extracted.recording.driver] for extracted in recordings]
    return compute_cache_key(STAGE_VERSION, training_inputs, settings.select_by_role(Role.COMPANION))[:12]


def _read_gallery(store: Store, model: persistence.IdentityModel, settings: Settings) -> Gallery:
    false_accept_rate = settings.get_section(IdentitySettings).stranger_rate
    return persistence.read_gallery(store, model.card, false_accept_rate)


def _read_model_and_gallery(store: Store, settings: Settings) -> tuple[persistence.IdentityModel, Gallery]:
    """Return the current model and its gallery. Raise `InputError` if the gallery is empty."""
    model = persistence.read_current_model(store)
    gallery = _read_gallery(store, model, settings)
    if not gallery.people:
        raise InputError(
            f"{store.uri}: nobody is enrolled with model {model.card.id}; run `kndar identity enrol`"
        )
    return model, gallery


def _fit_model(
    store: Store,
    model_id: str,
    units_by_driver: Mapping[str, Sequence[Units]],
    layout: UnitLayout,
    settings: IdentitySettings,
    device: str,
    thread_count: int,
) -> None:
    device = configure_torch(device, thread_count)
    embedder, impostor_scores, loss_history = fit_embedder(units_by_driver, layout, settings, device)
    card = persistence.IdentityModelCard(
        id=model_id,
        layout=layout,
        encoder_count=len(embedder.encoders),
        impostor_scores=impostor_scores,
        drivers=tuple(sorted(units_by_driver)),
        loss_history=loss_history,
    )
    persistence.write_model(store, persistence.IdentityModel(card, embedder))


def _identify_windows(
    model: persistence.IdentityModel, gallery: Gallery, extracted: ExtractedRecording
) -> list[tuple[Span, IdentityMatch]]:
    units = extract_units(model.card.layout, max_unit_count=None, extracted=extracted)
    windows = units.group_into_windows()
    window_embeddings = average_window_embeddings(model.embedder.embed_units(units.values), windows)
    spans = [units.get_window_span(window) for window in windows]
    return list(zip(spans, gallery.match_embeddings(window_embeddings), strict=True))


def _summarize_identity(
    gallery: Gallery, recording: Recording, matches: Sequence[IdentityMatch]
) -> dict[str, Any]:
    """Return the recording's row, which names the person who matches more than half of its windows."""
    vote_counts = Counter(match.person for match in matches)
    [(top_person, top_count)] = vote_counts.most_common(1)
    person = top_person if 2 * top_count > len(matches) else None
    return {
        "video_id": recording.video_id,
        "driver": recording.driver,
        "person": person,
        "agreeing": vote_counts[person] / len(matches),
        "other_name": person not in (None, gallery.find_enrolled_name(recording.driver)),
    }


def _compute_metrics(gallery: Gallery, windows: Sequence[_WindowMatch]) -> dict[str, float | None] | None:
    """Return the rates, or None if no driver name is enrolled, since the names are then no ground truth."""
    drivers = [window.recording.driver for window in windows]
    if not any(gallery.find_enrolled_name(driver) for driver in set(drivers)):
        return None
    return gallery.compute_rates(drivers, [window.match for window in windows])


def _build_window_table(windows: Sequence[_WindowMatch]) -> pa.Table:
    video_ids = unify_id_types([window.recording.video_id for window in windows])
    rows = [
        {
            "video_id": video_id,
            "driver": window.recording.driver,
            **window.span._asdict(),
            **window.match._asdict(),
        }
        for video_id, window in zip(video_ids, windows, strict=True)
    ]
    table = pa.Table.from_pylist(rows)
    # The column is a string column even if all of its values are null.
    return table.set_column(table.column_names.index("person"), "person", table["person"].cast(pa.string()))
