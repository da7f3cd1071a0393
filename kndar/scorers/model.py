"""The interface that trained models and the zero-shot model share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import ConfigDict, Field, with_config

from kndar.config import Settings
from kndar.core.arrays import Floats
from kndar.core.types import Stream, VideoId
from kndar.datasets.classes import Classes
from kndar.datasets.dataset import Dataset
from kndar.decoding.decoder import Decoder
from kndar.evaluation.drift import ProfileRanges
from kndar.features.selection import FeatureRequest
from kndar.scorers.base import Scorer
from kndar.storage.cache_keys import CacheKeySpec

BUILTIN_MODEL_ID = "starter"
"""The id of the zero-shot model, which every store has."""

PromptEmbeddings = Mapping[str, Floats]
"""The text embedding of each prompt."""


@dataclass(frozen=True, kw_only=True)
class ModelCard:
    """A model's metadata and decoders. The field names are the storage format of `model.json`."""

    id: str
    classes: Classes
    decoders: dict[str, Decoder]
    """The decoder of each track."""
    created_at: str
    settings: dict[str, Any]
    """The settings that it was trained with, by their `section.key` names."""
    lineage: CacheKeySpec
    """The plugin versions and the digests of the pretrained weights that it was trained with."""
    pose_sources: tuple[str, ...]
    """The kinds of file that its key points came from."""
    streams: tuple[Stream, ...]
    """The streams of its training data, including any with too little data to fit a scorer."""
    drivers: tuple[str, ...]
    """The drivers that any scorer or decoder was fitted on."""
    data: dict[str, str]
    """The features key of each training recording, by video id."""
    tuning_overlap: float | None
    """The overlap on drivers held out from the scorers. It is optimistic: the decoder was tuned on them."""
    training: dict[str, Any]
    """The hyperparameter search, validation curves and feature importances of each scorer."""
    profiles: tuple[tuple[Stream, ProfileRanges], ...]
    """The distribution of each stream in training. An out-of-distribution stream is not scored."""

    @property
    def class_ids(self) -> tuple[int, ...]:
        """The classes that the decoders can emit."""
        return tuple(self.tracks)

    @property
    def tracks(self) -> dict[int, str]:
        """The track of each class in `class_ids`."""
        return {class_id: track for track, decoder in self.decoders.items() for class_id in decoder.class_ids}

    @property
    def sample_hz(self) -> float:
        return next(iter(self.decoders.values())).sample_hz

    @property
    def has_prior(self) -> bool:
        return self.settings.get("train.prior") == BUILTIN_MODEL_ID


@with_config(ConfigDict(serialize_by_alias=True, validate_by_name=True))
@dataclass(frozen=True)
class DriverBaseline:
    """The typical feature values of one driver in one camera. Field names and aliases are storage format."""

    measures: dict[str, float]
    """The typical value of each measure that was ever observed."""
    embedding: Annotated[tuple[float, ...], Field(alias="look")]
    """The mean image embedding of normal driving, or () if there is none."""


@dataclass(frozen=True)
class Calibration:
    """The prompt embeddings and driver baselines that a `ModelPlan` asks for."""

    prompt_embeddings: PromptEmbeddings = field(default_factory=dict)
    baselines: Mapping[str, DriverBaseline] = field(default_factory=dict)
    """The baseline of each view of one recording."""


@dataclass(frozen=True)
class Predictor:
    """A model that is ready to score: its scorers and, in `card`, its decoders."""

    card: ModelCard
    scorers: tuple[Scorer, ...]
    calibration_key: str = ""
    """A hash that distinguishes the predictors of one model, if it has several."""
    notes: tuple[str, ...] = ()
    """Caveats that are published with its events."""

    @property
    def key(self) -> str:
        """The name under which its probabilities are cached."""
        return f"{self.card.id}-{self.calibration_key}" if self.calibration_key else self.card.id

    def get_scorers(self, track: str) -> list[Scorer]:
        """Return the scorers whose classes are those of `track`."""
        return [scorer for scorer in self.scorers if scorer.class_ids == self.card.decoders[track].class_ids]


@dataclass(frozen=True, kw_only=True)
class ModelPlan:
    """What `model` needs in order to predict one dataset, and what it cannot do there."""

    model: Model
    card: ModelCard
    request: FeatureRequest
    prompts: Sequence[str] = ()
    """The texts whose embeddings its scorers need."""
    needs_baselines: bool = False
    notes: tuple[str, ...] = ()
    """Caveats that are published with its events."""
    removed_class_ids: frozenset[int] = frozenset()
    """The model's classes that the dataset no longer lists. Their events are dropped."""
    outdated_plugins: Sequence[str] = ()
    """The readers, feature groups and scorers whose version has changed since training."""
    ignored_settings: Sequence[str] = ()
    """The keys that the user has set and the model does not read."""
    unsupported_recordings: Mapping[VideoId, str] = field(default_factory=dict)
    """The reason for each recording of which the model can read no file."""


class Model(ABC):
    """Anything that can predict a dataset."""

    @abstractmethod
    def request_features(self, dataset: Dataset, settings: Settings, *, strict: bool) -> FeatureRequest:
        """Return the files of `dataset` that the model reads, and the settings to extract them with.

        If `strict`, a setting or a stream that conflicts with the model raises `InputError`. Otherwise it is
        ignored.
        """

    @abstractmethod
    def plan_prediction(self, dataset: Dataset, settings: Settings, *, strict: bool) -> ModelPlan:
        """Check that the model is compatible with `dataset`, and return all that it needs to predict it."""

    @abstractmethod
    def build_predictor(self, plan: ModelPlan, calibration: Calibration) -> Predictor:
        """Return the predictor for the recordings that share `calibration`."""
