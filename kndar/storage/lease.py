"""Mutual exclusion between the processes that use a store. A lease expires unless it is renewed."""

import logging
import threading
import time
import uuid
from contextlib import suppress
from typing import Self

from kndar.core.errors import InputError, KndarError
from kndar.storage import artifacts
from kndar.storage.layout import Store

log = logging.getLogger(__name__)

RENEWALS_PER_TERM = 8
_IS_ACQUIRED_FIELD = "held"  # storage format


class Lease:
    """A context manager that blocks until it has acquired the lease, and renews it in a thread.

    Clocks are not compared: the lease has expired when a waiter has read the same version for `term_s`.
    """

    def __init__(self, store: Store, term_s: float) -> None:
        self._uri = store.get_uri("nightly", "lease.json")
        self._term_s = term_s
        self._version: str | None = None
        self._lock = threading.Lock()
        self._released = threading.Event()

    def __enter__(self) -> Self:
        replaced_version = self._wait_and_acquire()
        # This write expects a stale version, so it succeeds only if the server ignores the condition.
        if self._write_state(replaced_version, is_acquired=True):
            raise InputError(
                f"{self._uri}: this server ignores conditional writes; use one from 2025 or later"
            )
        threading.Thread(target=self._renew_until_released, daemon=True).start()
        return self

    def __exit__(self, *exception_info: object) -> None:
        with self._lock:
            self._released.set()
            self._write_state(self._version, is_acquired=False)

    def renew_or_raise(self) -> None:
        """Renew the lease, or raise a `KndarError` if it is lost. Call before any exclusive operation."""
        with self._lock:
            if not self._released.is_set() and not self._write_state(self._version, is_acquired=True):
                raise KndarError(
                    f"{self._uri}: another run took over the lease while this run could not reach the store"
                )

    def _wait_and_acquire(self) -> str | None:
        """Acquire the lease once it is released or expired, and return the version that was replaced."""
        last_version = None
        last_change_s = time.monotonic()
        while True:
            document, version = artifacts.read_json_with_version(self._uri)
            is_acquired = document.get(_IS_ACQUIRED_FIELD)
            if version != last_version:
                if is_acquired and not last_version:
                    log.info("Another run holds %s; waiting for it to end or expire", self._uri)
                last_version = version
                last_change_s = time.monotonic()
            is_available = not is_acquired or time.monotonic() - last_change_s > document["term_s"]
            if is_available and self._write_state(version, is_acquired=True):
                return version
            time.sleep(self._term_s / RENEWALS_PER_TERM)

    def _renew_until_released(self) -> None:
        with suppress(KndarError):  # the main thread raises it at its next renewal
            while not self._released.wait(self._term_s / RENEWALS_PER_TERM):
                self.renew_or_raise()

    def _write_state(self, expected_version: str | None, is_acquired: bool) -> bool:
        """Write the lease document if it is at `expected_version`, and return whether it was written."""
        document = {_IS_ACQUIRED_FIELD: is_acquired, "term_s": self._term_s, "nonce": uuid.uuid4().hex}
        version = artifacts.compare_and_swap_json(self._uri, document, expected_version)
        self._version = version or self._version
        return bool(version)
