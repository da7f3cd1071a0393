"""Migrate a format 1 dataset index, and the key point and feature tables that it lists."""

import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pyarrow as pa

from kndar.core.arrays import compute_valid_row_mask
from kndar.features.columns import COLUMNS_METADATA_KEY, Column, attach_column_metadata, values_of
from kndar.migration.documents import Document
from kndar.migration.format_1_names import POSE_NETWORK_DIGESTS, READERS_BY_COLUMN, parse_column, parse_stream
from kndar.storage import artifacts, filesystem
from kndar.storage.cache_keys import compute_cache_key
from kndar.storage.layout import Store

# Each thread holds a whole table in memory.
THREAD_COUNT = 4
VIDEO_SUFFIXES = (".mp4", ".mov", ".mkv", ".avi", ".ts")
NON_FEATURE_COLUMN_COUNT = 2
GESTURE_SAMPLE_HZ = 15.0
KEYPOINT_STAGE_VERSION = 1
FORMAT_1_DEFAULT_SETTINGS: Document = {
    "video.sample_hz": 6.0,
    "video.shard_s": 60.0,
    "pose.regions": {},
    "image.interval_s": 1.0,
    "image.model": "facebook/dinov2-small",
}


def find_recordings_by_features_key(store: Store) -> dict[str, Document]:
    """Return the row of a run's recordings table that each features key belongs to.

    A run lists its keys by fold, and within a fold in the order of the rows. Each fold has its own model,
    and the folds are ordered by their first driver.
    """
    recordings: dict[str, Document] = {}
    for marker_uri in store.list_run_markers():
        table, _ = artifacts.read_table(
            filesystem.join_uri(filesystem.get_parent_uri(marker_uri), "recordings.parquet")
        )
        rows = table.to_pylist()
        first_drivers: dict[str, str] = {}
        for row in sorted(rows, key=lambda row: row["driver"]):
            first_drivers.setdefault(row["model"], row["driver"])
        rows.sort(key=lambda row: first_drivers[row["model"]])
        recordings |= dict(zip(artifacts.read_json(marker_uri)["features"], rows, strict=False))
    return recordings


def upgrade_index(
    store: Store, model_settings: list[Document], recordings: dict[str, Document], index: Document
) -> Document:
    """Return `index` in format 2, after upgrading its tables. `recordings` is by features key."""
    stored_keys = store.list_table_keys("keypoints") | store.list_table_keys("features")

    def upgrade_entry(directory: str, key: str) -> dict[str, Document]:
        inputs = index[directory][key]["inputs"]
        entry = {"folder": directory, "inputs": inputs, "recipe": [{}, {}], "footer": None}
        if key not in stored_keys:
            return {key: entry}
        if directory == "features":
            return {key: _upgrade_feature_table(store, key, entry)}
        return _split_keypoint_table(store, model_settings, key, entry)

    tables: dict[str, Document] = {}
    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        for directory in ("keypoints", "features"):
            for entries in pool.map(partial(upgrade_entry, directory), index[directory]):
                tables |= entries
    recordings_by_source = {}
    for key in index["features"].keys() & recordings.keys():
        for source_uri in index["features"][key]["inputs"]:
            recordings_by_source[source_uri] = [[recordings[key]["driver"], recordings[key]["video_id"]]]
    return {
        "dataset": index["dataset"],
        "versions": index["versions"],
        "owners": recordings_by_source,
        "tables": tables,
    }


def _upgrade_feature_table(store: Store, key: str, entry: Document) -> Document:
    """Upgrade a feature table and return its index entry.

    The features of video are skipped, since they can be recomputed from the stored key points. Those of
    a user's table cannot be recomputed once that table expires.
    """
    if all(uri.lower().endswith(VIDEO_SUFFIXES) for uri in entry["inputs"]):
        return entry
    uri = store.get_table_uri("features", key)
    table, metadata = artifacts.read_table(uri)
    if COLUMNS_METADATA_KEY not in table.schema.metadata:
        columns = [parse_column(name) for name in table.column_names[NON_FEATURE_COLUMN_COUNT:]]
        table = _mask_embeddings(table, columns)
        metadata["seen"] = [[parse_stream(name), fraction] for name, fraction in metadata["seen"].items()]
        artifacts.write_table(uri, attach_column_metadata(table, columns), metadata)
    key_settings = {"video.sample_hz": round(len(table) / metadata["duration_s"], 6)}
    return entry | {"recipe": [{"feature table": 1}, key_settings], "footer": metadata}


def _mask_embeddings(table: pa.Table, columns: list[Column]) -> pa.Table:
    """Set image embeddings to null where the driver is not visible, and to empty between two samples."""
    for column in columns:
        if column.stream.kind != "image":
            continue
        pose_columns = [other for other in columns if other.stream == ("pose", column.stream.view)]
        visible_mask = compute_valid_row_mask(values_of(table, pose_columns))
        indices = pa.array(np.arange(len(table)), mask=~visible_mask)
        embeddings = table[str(column)].fill_null(b"").take(indices)
        table = table.set_column(table.column_names.index(str(column)), str(column), embeddings)
    return table


def _split_keypoint_table(
    store: Store, model_settings: list[Document], key: str, entry: Document
) -> dict[str, Document]:
    """Copy each optional reader's column to its own table, and return the index entries of all tables."""
    uri = store.get_table_uri("keypoints", key)
    reader_columns = [name for name in artifacts.read_schema(uri).names if name in READERS_BY_COLUMN]
    settings_by_key = dict(_enumerate_keys(model_settings, entry["inputs"], reader_columns))
    key_settings = settings_by_key.get(key, {})
    metadata = artifacts.read_metadata(uri)

    def build_entry(directory: str, reader: str) -> Document:
        key_spec = [{f"{reader} reader": 1, "video survey": 1}, key_settings | {"reader": reader}]
        return entry | {"folder": directory, "recipe": key_spec, "footer": metadata}

    entries = {key: build_entry("keypoints", "blazepose")}
    if not reader_columns:
        return entries
    table, _ = artifacts.read_table(uri, ["t_s", "nose_x", *reader_columns])
    if "trajectories" in reader_columns and np.isnan(table["nose_x"]).all():
        entries[key] = entry  # pose estimation was disabled, so the table has no key points
    for name in reader_columns:
        reader_key = compute_cache_key(key, name)
        artifacts.write_table(
            store.get_table_uri("readings", reader_key), table.select(["t_s", name]), metadata
        )
        entries[reader_key] = build_entry("readings", READERS_BY_COLUMN[name])
    return entries


def _enumerate_keys(
    model_settings: list[Document], inputs: dict[str, str], reader_columns: list[str]
) -> Iterator[tuple[str, Document]]:
    """Yield the format 1 key of a video under each likely combination of settings, with that combination.

    Format 1 did not store the settings of a table, so they can be recovered only by matching its key.
    """
    [(video_uri, video_version)] = inputs.items()
    key_suffix = ["trajectories"] if "trajectories" in reader_columns else []
    distinct_settings = {compute_cache_key(overrides): overrides for overrides in ({}, *model_settings)}
    for overrides in distinct_settings.values():
        settings = FORMAT_1_DEFAULT_SETTINGS | overrides
        image = None
        if "appearance" in reader_columns:
            image = {"model": settings["image.model"], "interval_s": settings["image.interval_s"]}
        sample_rates_hz = {settings["video.sample_hz"], GESTURE_SAMPLE_HZ}
        regions = [None, *settings["pose.regions"].values()]
        booleans = (False, True)
        combinations = itertools.product(sample_rates_hz, regions, booleans, booleans, booleans)
        for sample_hz, region, key_frames, interpolate, mirrored in combinations:
            video = {"sample_hz": sample_hz, "shard_s": settings["video.shard_s"], "key_frames": key_frames}
            if settings.get("video.nvdec"):
                video["nvdec"] = True
            source = [video_uri, video_version, mirrored]
            key_parts = [source, POSE_NETWORK_DIGESTS, video, [region, interpolate], image, *key_suffix]
            key_settings = {
                "mirrored": mirrored,
                "pose.regions.{view}": region,
                "pose.hold_still": interpolate,
                "video.sample_hz": sample_hz,
                "video.key_frames": key_frames,
            }
            yield compute_cache_key(KEYPOINT_STAGE_VERSION, *key_parts), key_settings
