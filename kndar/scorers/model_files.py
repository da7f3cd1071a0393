"""Save and load a trained model: `model.json`, and one file for the parameters of each scorer."""

from dataclasses import dataclass

from pydantic import TypeAdapter

from kndar.core.errors import InputError
from kndar.features.columns import Column
from kndar.scorers.base import Scorer, list_scorer_types
from kndar.scorers.model import ModelCard
from kndar.scorers.trained_model import TrainedModel
from kndar.storage import artifacts, filesystem

MODEL_FILE = "model.json"


@dataclass(frozen=True, kw_only=True)
class _ScorerEntry:
    """One element of `scorers` in `model.json`. The field names are storage format."""

    kind: str
    name: str
    columns: tuple[Column, ...]
    class_ids: tuple[int, ...]
    file: str | None
    """None if the scorer has no parameters."""


_CARD_ADAPTER = TypeAdapter(ModelCard)
_ENTRIES_ADAPTER = TypeAdapter(list[_ScorerEntry])


def save_model(directory: str, model: TrainedModel) -> None:
    """Write `model` to `directory`. `MODEL_FILE` is written last, so it marks a complete model."""
    entries = []
    for index, scorer in enumerate(model.scorers):
        file_name = f"scorer-{index}.{scorer.suffix}" if scorer.content else None
        if file_name:
            filesystem.write_bytes(filesystem.join_uri(directory, file_name), scorer.content)
        entry = _ScorerEntry(
            kind=scorer.name,
            name=scorer.title,
            columns=scorer.columns,
            class_ids=scorer.class_ids,
            file=file_name,
        )
        entries.append(entry)
    document = _CARD_ADAPTER.dump_python(model.card, mode="json")
    document["scorers"] = _ENTRIES_ADAPTER.dump_python(entries, mode="json")
    artifacts.write_json(filesystem.join_uri(directory, MODEL_FILE), document)


def load_card(directory: str) -> ModelCard:
    """Return the card of the model in `directory`, without reading its scorers' parameters."""
    return _CARD_ADAPTER.validate_python(artifacts.read_json(filesystem.join_uri(directory, MODEL_FILE)))


def load_model(directory: str) -> TrainedModel:
    """Return the model in `directory`. Raise `InputError` if one of its scorers is not installed."""
    document = artifacts.read_json(filesystem.join_uri(directory, MODEL_FILE))
    card = _CARD_ADAPTER.validate_python(document)
    entries = _ENTRIES_ADAPTER.validate_python(document["scorers"])
    return TrainedModel(card, tuple(_load_scorer(directory, card, entry) for entry in entries))


def _load_scorer(directory: str, card: ModelCard, entry: _ScorerEntry) -> Scorer:
    scorer_type = list_scorer_types().get(entry.kind)
    if scorer_type is None:
        raise InputError(f"model {card.id} needs the scorer {entry.kind!r}, which is not installed")
    return scorer_type(
        title=entry.name,
        columns=entry.columns,
        class_ids=entry.class_ids,
        sample_hz=card.sample_hz,
        content=filesystem.read_bytes(filesystem.join_uri(directory, entry.file)) if entry.file else b"",
    )
