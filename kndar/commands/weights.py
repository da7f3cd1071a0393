"""The command that downloads pretrained weights."""

from dataclasses import dataclass

from kndar.config import DEFAULT_SETTINGS, Settings
from kndar.core.results import Result
from kndar.models.siglip import embed_texts
from kndar.pose import weights
from kndar.readers.image import ImageReader


@dataclass(frozen=True)
class FetchWeightsResult(Result):
    """The result of `fetch_weights`: the location of the pose weights."""

    weights: str


def fetch_weights(*, starter: bool = False, settings: Settings = DEFAULT_SETTINGS) -> FetchWeightsResult:
    """Download the pose weights and any `image.model`; with that or `starter`, the zero-shot model's too."""
    if starter or settings.image.model:
        embed_texts(["a driver"])
    if settings.image.model:
        ImageReader.check(settings)
    return FetchWeightsResult(weights.fetch_weights(settings.pose.weights))
