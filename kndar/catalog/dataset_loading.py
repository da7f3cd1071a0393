"""Load a dataset together with a store's records of it."""

from collections.abc import Collection

from kndar.catalog.index import DatasetIndex
from kndar.catalog.review_log import ReviewLog
from kndar.config import DatasetSettings
from kndar.datasets.dataset import Dataset
from kndar.datasets.loader import load_dataset, resolve_dataset_uri
from kndar.storage import filesystem
from kndar.storage.layout import Store


def load_stored_dataset(
    location: filesystem.Location,
    settings: DatasetSettings,
    store_location: filesystem.Location | None,
    labels_file: filesystem.Location | None = None,
    former_classes: Collection[int] = (),
) -> Dataset:
    """Call `load_dataset` with the file assignments and reviews at `store_location`, if that is set.

    `labels_file` replaces the stored reviews, as it does the dataset's labels.
    """
    if not store_location:
        return load_dataset(location, settings, labels_file, former_classes)
    store = Store(filesystem.resolve_uri(store_location))
    dataset_uri = resolve_dataset_uri(location)
    return load_dataset(
        location,
        settings,
        labels_file,
        former_classes,
        file_assignments=DatasetIndex(store, dataset_uri).file_assignments,
        stored_reviews=() if labels_file else ReviewLog(store, dataset_uri).read_reviews(),
    )
