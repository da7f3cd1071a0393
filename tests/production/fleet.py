"""A synthetic fleet: a key point dataset that tests modify between nightly runs, and its store."""

import itertools

import boto3
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from kndar import api
from kndar.catalog.model_registry import ModelRegistry
from kndar.storage import artifacts, filesystem
from kndar.storage.layout import Store
from tests.support import DEFAULT_ACTIONS, build_skeleton_table

RANDOM_LABEL_COUNT = 3
RANDOM_LABEL_DURATION_S = 3
# Random labels start at distinct multiples of their duration, below this multiple.
RANDOM_LABEL_SLOT_COUNT = 12


class Fleet:
    """A dataset in which every trip has `DEFAULT_ACTIONS`. Changes rewrite no other trip's file."""

    def __init__(self, directory, store):
        self.directory = directory
        self.store = str(store)
        self.registry = ModelRegistry(Store(self.store))
        self.drivers_by_trip = {}
        """The driver of each trip, by trip id."""
        self.unlabelled_trips = set()
        """The ids of the trips that have no labels."""
        self.mislabelled_drivers = set()
        """The drivers whose labels are random."""
        self.class_names = {1: "phoning", 2: "texting"}
        directory.mkdir(exist_ok=True)

    def add_trips(self, *drivers, labelled=True):
        """Add one trip for each of `drivers`, and return the id of the last trip."""
        for driver in drivers:
            candidate_ids = (f"{driver}-{index}" for index in itertools.count())
            trip_id = next(candidate for candidate in candidate_ids if candidate not in self.drivers_by_trip)
            self.drivers_by_trip[trip_id] = driver
            if not labelled:
                self.unlabelled_trips.add(trip_id)
            self.write_trip_file(trip_id)
        self.write_metadata()
        return trip_id

    def write_trip_file(self, trip_id):
        """Write the key point file of a trip. Its content depends only on `trip_id`."""
        table = build_skeleton_table(DEFAULT_ACTIONS, seed=list(trip_id.encode()))
        pq.write_table(table, self.get_trip_path(trip_id))

    def get_trip_path(self, trip_id):
        return self.directory / f"{trip_id}.parquet"

    def remove_drivers(self, *drivers):
        """Remove the trips of `drivers` from the manifest and the labels. Their key point files remain."""
        self.drivers_by_trip = {
            trip_id: driver for trip_id, driver in self.drivers_by_trip.items() if driver not in drivers
        }
        self.write_metadata()

    def write_metadata(self):
        """Write the manifest, the labels and the class list."""
        manifest_lines = ["video_id,driver,view,kind,path,width,height"]
        label_lines = []
        rng = np.random.default_rng(0)
        for trip_id, driver in self.drivers_by_trip.items():
            manifest_lines.append(f"{trip_id},{driver},dash,keypoints,{trip_id}.parquet,640,480")
            if trip_id in self.unlabelled_trips:
                continue
            random_actions = generate_random_actions(rng)
            actions = random_actions if driver in self.mislabelled_drivers else DEFAULT_ACTIONS
            label_lines += [f"{trip_id} {class_id} {start_s} {end_s}" for class_id, start_s, end_s in actions]
        class_lines = [f"{class_id} {name}\n" for class_id, name in self.class_names.items()]
        (self.directory / "recordings.csv").write_text("\n".join(manifest_lines))
        (self.directory / "labels.txt").write_text("\n".join(label_lines))
        (self.directory / "classes.txt").write_text("".join(class_lines))

    def run_nightly(self, *assignments, **options):
        """Run `nightly` with the settings `assignments` and the keyword arguments `options`."""
        settings = api.load_settings([], ["train.trees=40", *assignments])
        return api.nightly(self.directory, out=self.store, settings=settings, **options)

    @property
    def holdout_drivers(self):
        """The drivers in the holdout set."""
        return artifacts.read_json(Store(self.store).holdout_set_uri)["drivers"]

    @property
    def training_drivers(self):
        """The drivers that the current model was trained on."""
        return self.registry.load_card(self.registry.read_pointer().current_id).drivers

    def find_driver_traces(self, driver):
        """Return the store's files and old object versions whose path or content contains `driver`."""
        uris = [filesystem.join_uri(self.store, path) for path in filesystem.list_files(self.store)]
        traces = [uri for uri in uris if contains_name(uri, filesystem.read_bytes(uri), driver)]
        if self.store.startswith("s3://"):
            # An old version of a table is a trace even without the name: it may hold the driver's key points.
            traces += [
                key
                for key, content in read_old_versions(self.store)
                if key.endswith(".parquet") or contains_name(key, content, driver)
            ]
        return traces


def generate_random_actions(rng):
    """Return non-overlapping (class_id, start_s, end_s) tuples of classes 1 and 2."""
    slots = rng.choice(RANDOM_LABEL_SLOT_COUNT, RANDOM_LABEL_COUNT, replace=False)
    start_times_s = sorted(slots * RANDOM_LABEL_DURATION_S)
    return [(rng.integers(1, 3), start_s, start_s + RANDOM_LABEL_DURATION_S) for start_s in start_times_s]


def read_old_versions(store):
    """Yield the key and content of each object version in the bucket of `store` that is not the latest."""
    client = boto3.client("s3")
    bucket = store.removeprefix("s3://").partition("/")[0]
    for page in client.get_paginator("list_object_versions").paginate(Bucket=bucket):
        for version in page.get("Versions", ()):
            if not version["IsLatest"]:
                response = client.get_object(
                    Bucket=bucket, Key=version["Key"], VersionId=version["VersionId"]
                )
                yield version["Key"], response["Body"].read()


def contains_name(path, content, name):
    """Search a file's path and bytes. Parquet is compressed, so every row of its text is decoded too."""
    text = path.encode() + content
    if path.endswith(".parquet"):
        table = pq.read_table(pa.BufferReader(content))
        for column in table.columns:
            if not pa.types.is_primitive(column.type):
                text += str(column.to_pylist()).encode()
    return name.lower().encode() in text.lower()
