"""A seeded simulation of nightly runs on S3, with one change to the dataset before each.

KNDAR_NIGHTS sets the number of nights (60 for a long run), and KNDAR_SEED the seed.
"""

import itertools
import os
import random
from collections import Counter
from typing import NamedTuple

import boto3
import pytest

from kndar import api
from tests.production.fleet import Fleet

NIGHT_COUNT = int(os.environ.get("KNDAR_NIGHTS", 12))
SEED = int(os.environ.get("KNDAR_SEED", 0))
INITIAL_DRIVER_COUNT = 4
LABELLED_PROBABILITY = 0.6
DELIVERY_PROBABILITY = 0.5
"""The probability, on each night, that a missing or corrupt file is replaced by a valid one."""
CHANGE_TYPES = (
    "new_driver",
    "missing_file",
    "removed_driver",
    "changed_classes",
    "corrupt_file",
    "uppercase_name",
    "erased_driver",
    "expired_file",
    "new_trip",
    "no_change",
)


class NightRecord(NamedTuple):
    error: str | None
    publication_counts: dict[str, int]
    """How often each trip of the dataset has been published so far."""
    unreadable_trips: set[str]
    leaked_trips: set[str]
    """The trips that a model was both trained and evaluated on."""
    leaked_drivers: set[str]
    """The same for drivers. It is empty if the holdout set consists of trips."""
    removed_training_drivers: set[str]
    """The training drivers of the current model that are no longer in the dataset."""


class Simulation:
    """Applies each of `CHANGE_TYPES` to `fleet` in a random order, repeatedly, and records each night."""

    def __init__(self, fleet):
        self.fleet = fleet
        self.nights = []
        self.erased_drivers = set()
        self._rng = random.Random(SEED)
        self._unused_names = (f"person{index:03}x" for index in itertools.count())
        self._publication_counts = Counter()
        self._unreadable_trips = set()
        self._removed_drivers = set()
        self._pending_changes = []

    def run_nights(self):
        self.fleet.add_trips(*itertools.islice(self._unused_names, INITIAL_DRIVER_COUNT))
        for index in range(NIGHT_COUNT):
            is_last_night = index == NIGHT_COUNT - 1
            for trip_id in sorted(self._unreadable_trips):
                if self._rng.random() < DELIVERY_PROBABILITY or is_last_night:
                    self._unreadable_trips.remove(trip_id)
                    self.fleet.write_trip_file(trip_id)
            if index > 0 and not is_last_night:
                if not self._pending_changes:
                    self._pending_changes = self._rng.sample(CHANGE_TYPES, len(CHANGE_TYPES))
                self._apply_change(self._pending_changes.pop())
            self._record_night(self.fleet.run_nightly(allow_removals=True))

    def _apply_change(self, change_type):
        fleet = self.fleet
        driver = self._rng.choice(sorted({name.lower() for name in fleet.drivers_by_trip.values()}))
        is_labelled = self._rng.random() < LABELLED_PROBABILITY
        match change_type:
            case "new_driver":
                fleet.add_trips(next(self._unused_names), labelled=is_labelled)
            case "new_trip":
                fleet.add_trips(driver, labelled=is_labelled)
            case "missing_file":
                self._add_unreadable_trip(driver, is_labelled).unlink()
            case "corrupt_file":
                self._add_unreadable_trip(driver, is_labelled).write_text("corrupt")
            case "expired_file":
                published_trips = sorted(self._publication_counts.keys() & fleet.drivers_by_trip.keys())
                fleet.get_trip_path(self._rng.choice(published_trips)).unlink(missing_ok=True)
            case "removed_driver" | "erased_driver" if self._has_other_labelled_driver(driver):
                fleet.remove_drivers(driver, driver.upper())
                self._removed_drivers.add(driver)
                if change_type == "erased_driver":
                    self._erase_removed_driver()
            case "changed_classes":
                self._change_classes()
            case "uppercase_name":
                fleet.drivers_by_trip |= {
                    trip: name.upper() for trip, name in fleet.drivers_by_trip.items() if name == driver
                }
        fleet.write_metadata()

    def _add_unreadable_trip(self, driver, is_labelled):
        """Add a trip, and return the path of its file, which the caller deletes or corrupts."""
        trip_id = self.fleet.add_trips(driver, labelled=is_labelled)
        self._unreadable_trips.add(trip_id)
        return self.fleet.get_trip_path(trip_id)

    def _has_other_labelled_driver(self, driver):
        usable_trips = (
            self.fleet.drivers_by_trip.keys() - self.fleet.unlabelled_trips - self._unreadable_trips
        )
        return any(self.fleet.drivers_by_trip[trip_id].lower() != driver for trip_id in usable_trips)

    def _erase_removed_driver(self):
        driver = self._rng.choice(sorted(self._removed_drivers - self.erased_drivers))
        self.erased_drivers.add(driver)
        api.erase(driver, out=self.fleet.store, delete=True)

    def _change_classes(self):
        """Rename, remove or add a class."""
        suffix = len(self._pending_changes)
        with_renamed_class = {1: f"call {suffix}", 2: "texting"}
        with_removed_class = {1: "phoning"}
        with_added_class = self.fleet.class_names | {2: "texting", 3 + suffix: f"new {suffix}"}
        self.fleet.class_names = self._rng.choice([with_renamed_class, with_removed_class, with_added_class])

    def _record_night(self, night):
        rows = night.prediction.recordings.to_pylist() if night.prediction else []
        self._publication_counts.update(row["video_id"] for row in rows if row["observed_s"])
        leaked_trips = set()
        leaked_drivers = set()
        for evaluation in (night.gate or {}).values():
            card = self.fleet.registry.load_card(evaluation["model"])
            holdout = api.read_table(evaluation["report"].replace("report.html", "recordings.parquet"))
            leaked_trips |= set(holdout["video_id"].to_pylist()) & card.data.keys()
            if "held-out trips" not in night.reason:
                leaked_drivers |= set(holdout["driver"].to_pylist()) & set(card.drivers)
        training_drivers = {name.lower() for name in self.fleet.training_drivers}
        record = NightRecord(
            error=night.error,
            publication_counts={
                trip_id: self._publication_counts[trip_id] for trip_id in self.fleet.drivers_by_trip
            },
            unreadable_trips=set(self._unreadable_trips),
            leaked_trips=leaked_trips,
            leaked_drivers=leaked_drivers,
            removed_training_drivers=training_drivers & self._removed_drivers,
        )
        self.nights.append(record)


@pytest.fixture(scope="module")
def simulation(cluster, s3_server, tmp_path_factory):
    """A finished simulation, whose store is a versioned bucket."""
    bucket = s3_server.create_bucket()
    boto3.client("s3").put_bucket_versioning(
        Bucket=bucket.removeprefix("s3://"), VersioningConfiguration={"Status": "Enabled"}
    )
    simulation = Simulation(Fleet(tmp_path_factory.mktemp("fleet"), bucket))
    simulation.run_nights()
    return simulation


def test_nightly_after_each_change_reports_no_error(simulation):
    assert [night.error for night in simulation.nights] == [None] * NIGHT_COUNT


def test_nightly_after_each_change_has_published_each_readable_trip_once(simulation):
    for index, night in enumerate(simulation.nights):
        for trip_id, count in night.publication_counts.items():
            expected_count = 0 if trip_id in night.unreadable_trips else 1
            assert count == expected_count, f"night {index}, trip {trip_id}"


def test_holdout_set_after_each_change_excludes_training_trips(simulation):
    assert [night.leaked_trips for night in simulation.nights] == [set()] * NIGHT_COUNT


def test_holdout_set_of_drivers_excludes_training_drivers(simulation):
    assert [night.leaked_drivers for night in simulation.nights] == [set()] * NIGHT_COUNT


def test_current_model_after_each_change_excludes_removed_drivers(simulation):
    assert [night.removed_training_drivers for night in simulation.nights] == [set()] * NIGHT_COUNT


def test_store_after_last_night_has_no_trace_of_erased_drivers(simulation):
    assert simulation.erased_drivers
    for driver in simulation.erased_drivers:
        assert simulation.fleet.find_driver_traces(driver) == []
