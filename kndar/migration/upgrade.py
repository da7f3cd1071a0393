"""Open a store: create it if it is new, and migrate it if an earlier version of kndar wrote it."""

from contextlib import suppress

from kndar.core.errors import InputError, WriteRefusedError
from kndar.migration.format_1 import migrate_format_1
from kndar.migration.missing_fields import add_missing_fields
from kndar.migration.sensor_groups import add_statistics_group
from kndar.storage import artifacts, filesystem
from kndar.storage.layout import STORE_MARKER, Store

# A revision completes the files of a store within one format. A marker without one is at revision 0.
STORE_REVISION = 1


def open_store(location: filesystem.Location, create: bool = True) -> Store:
    """Return the store at `location`, in the current format and revision.

    Wrong credentials and missing buckets raise here, before any work starts. Each migration step is
    idempotent and the marker is written last, so the next call completes an interrupted migration.
    """
    store = Store(filesystem.resolve_uri(location))
    marker_uri = store.get_uri(STORE_MARKER)
    if not filesystem.get_file_info(marker_uri):
        if not create:
            raise InputError(f"{location}: there is no kndar store here")
        artifacts.write_json(marker_uri, {"revision": STORE_REVISION})
    elif artifacts.read_json(marker_uri).get("revision", 0) < STORE_REVISION:
        if artifacts.read_format_version(marker_uri) == 1:
            migrate_format_1(store)
        add_missing_fields(store)
        add_statistics_group(store)
        with suppress(WriteRefusedError):  # a read-only store that needed no change stays readable
            artifacts.write_json(marker_uri, {"revision": STORE_REVISION})
    return store
