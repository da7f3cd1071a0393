"""Load a dataset, and validate the settings against it and against the installed plugins."""

import difflib
import logging
from collections.abc import Collection

from kndar.catalog.dataset_loading import load_stored_dataset
from kndar.config import Settings
from kndar.core.errors import InputError
from kndar.datasets.dataset import Dataset
from kndar.features.base import get_feature_groups
from kndar.readers.base import load_readers
from kndar.storage.filesystem import Location

log = logging.getLogger(__name__)


def open_dataset(
    location: Location,
    settings: Settings,
    store_location: Location | None = None,
    *,
    labels: Location | None = None,
    for_training: bool = False,
    former_class_ids: Collection[int] = (),
) -> Dataset:
    """Return the dataset at `location`, with any reviews that the store at `store_location` has of it."""
    dataset = load_stored_dataset(location, settings.dataset, store_location, labels, former_class_ids)
    if not settings.dataset.views:
        for key in settings.get_view_keys():
            _check_view_names(dataset, key, settings.get_value(key))
    if settings.plugins.options:
        _check_plugin_options(settings.plugins.options)
    if for_training:
        require_labels(dataset)
        if dataset.unlabelled_classes:
            names = ", ".join(dataset.unlabelled_classes)
            log.warning("These classes have no labels, so the model cannot find them: %s", names)
    if dataset.problems:
        first, *others = dataset.problems
        log.warning("%s%s", first, f" ({len(others)} more: see `kndar inspect`)" if others else "")
    return dataset


def require_labels(dataset: Dataset) -> None:
    """Raise `InputError` if `dataset` has no labels."""
    if not dataset.labels:
        raise InputError(f"{dataset.uri}: has no labelled actions to train on; add a labels.txt")


def _check_view_names(dataset: Dataset, key: str, views: Collection[str]) -> None:
    """Raise for one of `views` that looks like a typo. Only warn about others: a camera may be absent."""
    dataset_views = {source.view for source in dataset.sources}
    for view in sorted(set(views) - dataset_views):
        matches = difflib.get_close_matches(view, sorted(dataset_views - set(views)), n=1)
        if matches:
            raise InputError(f"{dataset.uri}: {key} names {view}, which it lacks; did you mean {matches[0]}?")
        log.warning("%s names %s, which %s lacks", key, view, dataset.uri)


def _check_plugin_options(names: Collection[str]) -> None:
    from kndar.scorers.base import list_scorer_types  # `kndar extract` otherwise imports no scorer

    plugins = (*load_readers().values(), *get_feature_groups().values(), *list_scorer_types().values())
    declared_keys = {key for plugin in plugins for key in plugin.settings}
    unknown_keys = {f"plugins.options.{name}" for name in names} - declared_keys
    if unknown_keys:
        raise InputError(
            f"unknown setting {min(unknown_keys)}: no installed reader, group or scorer takes it"
        )
