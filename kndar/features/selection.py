"""Select the files of a dataset that the enabled feature groups read."""

from typing import NamedTuple

from kndar.config import Settings
from kndar.core.errors import InputError
from kndar.datasets.dataset import Dataset
from kndar.features.base import select_feature_groups


class FeatureRequest(NamedTuple):
    """A request for the features of every recording in `dataset`, computed with `settings`."""

    dataset: Dataset
    settings: Settings


def filter_used_sources(dataset: Dataset, settings: Settings) -> Dataset:
    """Return `dataset` without the files that no feature group reads. Raise if that leaves none."""
    filtered = dataset.filter_sources(lambda source: bool(select_feature_groups(source, settings)))
    if dataset.sources and not filtered.sources:
        streams = ", ".join(sorted({str(source.stream) for source in dataset.sources}))
        raise InputError(
            f"{dataset.uri}: dataset.views, pose.skip_views and features.groups "
            f"({', '.join(settings.features.groups)}) leave nothing to read of {streams}"
        )
    return filtered
