"""Checks that a store supports writes, conditional writes, and the deletion of old object versions."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

import tenacity

from kndar.core.errors import KndarError
from kndar.doctor.check import Check, run_check
from kndar.storage import filesystem

PERMISSIONS_FIX = "grant the permissions that docs/production.md lists"
ACCESS_FIX = f"check the path, AWS_ENDPOINT_URL and the credentials; {PERMISSIONS_FIX}"
CONDITIONAL_WRITES_FIX = "use a directory, S3, or a MinIO from 2025 or later"
VERSIONING_FIX = f"{PERMISSIONS_FIX}, or `erase` cannot finish"


@contextmanager
def run_store_checks(store_uri: str | None) -> Iterator[tuple[list[Check], str | None]]:
    """Yield the checks of `store_uri`, and if it is writable, the URI of a temporary test file in it."""
    if not store_uri:
        yield [], None
        return
    directory = filesystem.join_uri(store_uri, f".doctor-{uuid.uuid4().hex}")
    test_uri = filesystem.join_uri(directory, "test")
    access_check = run_check(
        "store: access", ACCESS_FIX, partial(_check_access, store_uri, directory, test_uri)
    )
    if not access_check.ok:
        yield [access_check], None
        return
    checks = [
        access_check,
        run_check(
            "store: conditional writes", CONDITIONAL_WRITES_FIX, partial(_check_conditional_writes, test_uri)
        ),
        run_check("store: versioning", VERSIONING_FIX, partial(_check_versioning, directory)),
    ]
    try:
        yield checks, test_uri
    finally:
        with suppress(KndarError):
            filesystem.delete_directory(directory)


def _check_access(store_uri: str, directory: str, test_uri: str) -> str:
    write_once = filesystem.write_bytes.retry_with(stop=tenacity.stop_after_attempt(1))
    write_once(test_uri, b"first")
    filesystem.read_bytes(test_uri)
    if not filesystem.list_files(directory):
        raise KndarError(f"{test_uri} was written, but is not listed")
    return f"{store_uri} can be written, read and listed"


def _check_conditional_writes(test_uri: str) -> str:
    _, version = filesystem.read_bytes_with_version(test_uri) or (None, None)
    # The second write names a stale version, so it must be rejected.
    if not filesystem.compare_and_swap(test_uri, b"second", version) or filesystem.compare_and_swap(
        test_uri, b"third", version
    ):
        raise KndarError("the server ignores write preconditions, so two nightly runs could overlap")
    return "enforced"


def _check_versioning(directory: str) -> str:
    had_old_versions = filesystem.delete_old_versions(directory)
    return "on, and old versions can be erased" if had_old_versions else "off, so deletion is permanent"
