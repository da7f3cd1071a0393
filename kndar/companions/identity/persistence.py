"""Storage of identity models and of the people enrolled with them, in one file each."""

from dataclasses import dataclass
from typing import Annotated

import pyarrow as pa
from pydantic import Field, TypeAdapter

from kndar.companions.file_patterns import FILE_PATTERNS
from kndar.companions.identity.gallery import EnrolledPerson, Gallery, ImpostorScores
from kndar.companions.identity.network import Embedder
from kndar.companions.identity.units import UnitLayout
from kndar.companions.learning.network_files import read_network, write_network
from kndar.companions.learning.training_loop import LossHistory
from kndar.core.errors import InputError
from kndar.storage import artifacts, filesystem
from kndar.storage.cache_keys import compute_cache_key
from kndar.storage.layout import Store

# The rows of a person's table.
_CENTROID_ROW = 0
_SUPPORT_VECTOR_ROWS = slice(1, None)


@dataclass(frozen=True)
class IdentityModelCard:
    """The metadata of an identity model. Each field's alias, or else its name, is storage format."""

    id: str
    layout: UnitLayout
    encoder_count: Annotated[int, Field(alias="encoders")]
    impostor_scores: Annotated[ImpostorScores, Field(alias="strangers")]
    drivers: tuple[str, ...]
    """The people in the training set."""
    loss_history: Annotated[LossHistory, Field(alias="losses")]


_CARD_ADAPTER = TypeAdapter(IdentityModelCard)


@dataclass(frozen=True)
class IdentityModel:
    """A trained embedder with its model card."""

    card: IdentityModelCard
    embedder: Embedder


def get_model_uri(store: Store, model_id: str) -> str:
    """Return the URI of the model's safetensors file."""
    return store.get_uri("identity", model_id, "model.safetensors")


def write_model(store: Store, model: IdentityModel) -> None:
    """Write `model` under its id, without making it the current model."""
    card_document = _CARD_ADAPTER.dump_python(model.card, mode="json", by_alias=True)
    write_network(get_model_uri(store, model.card.id), model.embedder, card_document)


def set_current_model(store: Store, model_id: str) -> None:
    """Make `model_id` the model that `read_current_model` returns."""
    artifacts.write_json(store.get_uri("identity", "current.json"), {"model": model_id})


def read_current_model(store: Store) -> IdentityModel:
    """Load the current model in eval mode. Raise `InputError` if there is none."""
    pointer_uri = store.get_uri("identity", "current.json")
    if not filesystem.get_file_info(pointer_uri):
        raise InputError(f"{store.uri}: holds no identity model; run `kndar identity fit` first")
    model_id = artifacts.read_json(pointer_uri)["model"]
    state_dict, card_document = read_network(get_model_uri(store, model_id))
    card = _CARD_ADAPTER.validate_python(card_document)
    embedder = Embedder(card.layout.channel_counts, card.encoder_count)
    embedder.load_state_dict(state_dict)
    return IdentityModel(card, embedder.eval())


def write_person(store: Store, model_id: str, name: str, person: EnrolledPerson) -> None:
    """Write `person` as a table whose first row is the centroid, followed by the support vectors."""
    table = pa.table(
        {"vector": [person.centroid, *person.support_vectors], "weight": [None, *person.support_weights]}
    )
    metadata = {"name": name, "units": person.unit_count}
    artifacts.write_table(store.get_uri("identity", model_id, _get_person_path(name)), table, metadata)


def read_gallery(store: Store, card: IdentityModelCard, false_accept_rate: float) -> Gallery:
    """Read the people who are enrolled with the model of `card`, and compute their threshold."""
    people = {}
    for uri in store.list_files(f"identity/{card.id}/people", ".parquet", FILE_PATTERNS):
        table, metadata = artifacts.read_table(uri)
        vectors = table["vector"].combine_chunks().flatten().to_numpy().reshape(len(table), -1)
        people[metadata["name"]] = EnrolledPerson(
            centroid=vectors[_CENTROID_ROW],
            support_vectors=vectors[_SUPPORT_VECTOR_ROWS],
            support_weights=table["weight"].to_numpy()[_SUPPORT_VECTOR_ROWS],
            unit_count=metadata["units"],
        )
    threshold = card.impostor_scores.compute_threshold(len(people), false_accept_rate)
    return Gallery(dict(sorted(people.items())), threshold)


def remove_person(store: Store, name: str) -> None:
    """Delete the enrolment of `name` from every model, including old versions in a versioned bucket."""
    person_path = _get_person_path(name)
    uris = store.list_files("identity", person_path, FILE_PATTERNS)
    for uri in uris:
        filesystem.delete_file(uri)
    old_versions = [
        (uri, version_id)
        for uri, version_id in filesystem.list_old_versions(store.get_uri("identity"))
        if uri.endswith(person_path)
    ]
    if not uris and not old_versions:
        raise InputError(f"{store.uri}: nobody is enrolled as {name!r}")
    for uri, version_id in old_versions:
        filesystem.delete_version(uri, version_id)


def _get_person_path(name: str) -> str:
    return f"people/{compute_cache_key(name.casefold())}.parquet"
