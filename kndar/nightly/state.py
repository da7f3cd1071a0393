"""The state of a dataset that `nightly` persists between its runs."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from kndar.config import DEFAULT_SETTINGS, Role, Settings
from kndar.core.errors import InputError
from kndar.datasets.dataset import Dataset, DatasetLayout, Recording, normalize_driver_name
from kndar.outputs.result_files import compute_input_hash
from kndar.scorers.model import ModelCard
from kndar.storage import artifacts, filesystem
from kndar.storage.cache_keys import compute_cache_key
from kndar.storage.layout import Store

# Storage format: the JSON key of each field of `NightlyState` whose name differs from it.
_STORED_NAMES = {
    "published_versions": "published",
    "plugin_versions": "versions",
    "weight_digests": "weights",
    "driver_by_video_id": "owners",
    "driver_renames": "renamed",
    "failures": "unfinished",
    "holdout_video_ids": "gate_trips",
    "rates_path": "rates",
    "rates_key": "rates_of",
}
_FIELD_NAMES = {stored_name: name for name, stored_name in _STORED_NAMES.items()}


@dataclass
class NightlyState:
    """One dataset's state. Recordings are identified by their video id, as a string."""

    published_versions: dict[str, str] = field(default_factory=dict)
    """The version of each recording's files when it was last predicted."""
    incomplete_since: dict[str, float] = field(default_factory=dict)
    """The Unix time at which each incomplete recording was first listed with a missing file."""
    labelled_version: str | None = None
    """A hash of the labelled data and the settings that the last challenger was trained on."""
    plugin_versions: dict[str, int] = field(default_factory=dict)
    weight_digests: dict[str, str] = field(default_factory=dict)
    """The digests of that challenger's pretrained weights. With `plugin_versions`, they are its lineage."""
    drivers: list[str] = field(default_factory=list)
    """Every driver who has ever been in the dataset."""
    driver_by_video_id: dict[str, str] = field(default_factory=dict)
    """The driver of each recording, from which a renamed driver is detected."""
    driver_renames: dict[str, str] = field(default_factory=dict)
    """The current name of each renamed driver, by normalized former name."""
    failures: dict[str, str] = field(default_factory=dict)
    """The failure of each recording that was published with one. It is retried each night."""
    holdout_video_ids: list[str] = field(default_factory=list)
    """The holdout set, if there are too few drivers to hold out whole drivers."""
    rates_path: str | None = None
    """The path of the latest rates table, relative to the store."""
    rates_key: str | None = None
    """A hash of the video ids in that table."""

    @classmethod
    def read(cls, store: Store, dataset: Dataset) -> NightlyState:
        """Return the stored state of `dataset`, or an empty state if there is none."""
        uri = _get_state_uri(store, dataset)
        if not filesystem.get_file_info(uri):
            return cls()
        document: dict[str, Any] = artifacts.read_json(uri)
        return cls(**{_FIELD_NAMES.get(key, key): value for key, value in document.items()})

    def write(self, store: Store, dataset: Dataset) -> None:
        document = {_STORED_NAMES.get(name, name): value for name, value in vars(self).items()}
        artifacts.write_json(_get_state_uri(store, dataset), document)

    def restore_driver_spellings(self, dataset: Dataset) -> Dataset:
        """Return `dataset` with the name of each driver who is in this state spelled as it is there."""
        spellings = {
            normalize_driver_name(name): name for name in (*self.drivers, *self.driver_by_video_id.values())
        }
        recordings = (
            replace(
                recording, driver=spellings.get(normalize_driver_name(recording.driver), recording.driver)
            )
            for recording in dataset.recordings
        )
        return dataset.replace_recordings(recordings)

    def get_current_name(self, name: str) -> str:
        """Return the name that a driver has after any renames."""
        return self.driver_renames.get(normalize_driver_name(name), name)

    def get_training_driver_keys(self, card: ModelCard) -> set[str]:
        """Return the normalized current name of each of `card.drivers`."""
        return {self._get_current_key(name) for name in card.drivers}

    def list_withdrawn_drivers(self, card: ModelCard) -> list[str]:
        """Return those of `card.drivers` who were in the dataset and have no recording in it now."""
        all_keys = {self._get_current_key(name) for name in self.drivers}
        active_keys = {normalize_driver_name(name) for name in self.driver_by_video_id.values()}
        withdrawn_keys = all_keys - active_keys
        return [name for name in card.drivers if self._get_current_key(name) in withdrawn_keys]

    def sync_recordings(self, dataset: Dataset, max_removed_fraction: float) -> list[str]:
        """Update the state from `dataset`, and return the published video ids that it no longer lists.

        Raise `InputError` if they exceed `max_removed_fraction`, because the listing may be broken.
        """
        video_ids = {str(recording.video_id) for recording in dataset.recordings}
        removed_ids = sorted(self.published_versions.keys() - video_ids)
        published_count = len(self.published_versions)
        if len(removed_ids) > max_removed_fraction * published_count:
            raise InputError(
                f"{dataset.uri}: {len(removed_ids)} of {published_count} published recordings are missing "
                f"(first: video_id={removed_ids[0]}), which exceeds "
                f"nightly.max_removed_share={max_removed_fraction}; pass --allow-removals to continue"
            )
        for video_id in removed_ids:
            del self.published_versions[video_id]
            self.failures.pop(video_id, None)
        self._update_drivers(dataset)
        now = time.time()
        self.incomplete_since = {
            video_id: self.incomplete_since.get(video_id, now) for video_id in _list_incomplete_ids(dataset)
        }
        return removed_ids

    def is_waiting(self, recording: Recording, grace_hours: float) -> bool:
        """Return whether `recording` has been incomplete for less than `grace_hours`."""
        since = self.incomplete_since.get(str(recording.video_id))
        return since is not None and time.time() - since < grace_hours * 3600

    def is_new(self, recording: Recording) -> bool:
        """Return whether `recording` is unpublished, or its files have changed since it was published."""
        return self.published_versions.get(str(recording.video_id)) != compute_input_hash(recording)

    def mark_published(self, recordings: Iterable[Recording]) -> None:
        self.published_versions |= {
            str(recording.video_id): compute_input_hash(recording) for recording in recordings
        }

    def _get_current_key(self, name: str) -> str:
        return normalize_driver_name(self.get_current_name(name))

    def _update_drivers(self, dataset: Dataset) -> None:
        """Record the drivers of `dataset`. A name that disappears while its recordings remain is a rename."""
        driver_by_video_id = {str(recording.video_id): recording.driver for recording in dataset.recordings}
        active_keys = {normalize_driver_name(name) for name in driver_by_video_id.values()}
        new_renames = {
            normalize_driver_name(former_name): driver_by_video_id[video_id]
            for video_id, former_name in self.driver_by_video_id.items()
            if video_id in driver_by_video_id and normalize_driver_name(former_name) not in active_keys
        }
        renames = {
            key: new_renames.get(normalize_driver_name(name), name)
            for key, name in self.driver_renames.items()
        }
        renames |= new_renames
        self.driver_renames = {key: name for key, name in renames.items() if key not in active_keys}
        self.driver_by_video_id = driver_by_video_id
        self.drivers = sorted({*self.drivers, *driver_by_video_id.values()})


def compute_labelled_version(recordings: Sequence[Recording], dataset: Dataset, settings: Settings) -> str:
    """Return a hash of the files and labels of `recordings`, the classes, and the training settings."""
    versions = [
        [compute_input_hash(recording), recording.labels, recording.covered_spans] for recording in recordings
    ]
    # Defaults are omitted, so that an upgrade which adds a setting cannot undo a rollback.
    defaults = DEFAULT_SETTINGS.to_flat()
    training_settings = settings.select_by_role(Role.FIXED, Role.MODEL)
    overrides = sorted((key, value) for key, value in training_settings.items() if value != defaults[key])
    return compute_cache_key(versions, dataset.classes.names, *overrides, *dataset.classes.tracks.items())


def _get_state_uri(store: Store, dataset: Dataset) -> str:
    return store.get_uri("nightly", f"{compute_cache_key(dataset.uri)}.json")


def _list_incomplete_ids(dataset: Dataset) -> list[str]:
    """Return the video ids of the recordings that have a missing file."""
    expected_count = 0
    if dataset.layout is DatasetLayout.AI_CITY:  # with no manifest, all recordings should have as many files
        expected_count = max(len(recording.sources) for recording in dataset.recordings)
    return [
        str(recording.video_id)
        for recording in dataset.recordings
        if len(recording.sources) < expected_count or not all(source.version for source in recording.sources)
    ]
