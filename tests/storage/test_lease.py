"""Conditional writes, and the lease that is built on them."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from kndar.core.errors import KndarError
from kndar.storage import filesystem, lease
from kndar.storage.layout import Store
from kndar.storage.lease import Lease
from tests.support import TIMEOUT_S, wait_until

WRITER_COUNT = 8
SHORT_TERM_S = 0.2
# Its holder does not renew during a test.
LONG_TERM_S = 100_000


class SimulatedClock:
    """Replaces `time` for a waiter. Each `sleep` calls `on_sleep`, and then advances by `step_s`."""

    def __init__(self, step_s, on_sleep=lambda: None):
        self.now_s = 0
        self._step_s = step_s
        self._on_sleep = on_sleep

    def monotonic(self):
        return self.now_s

    def sleep(self, _duration_s):
        self._on_sleep()
        self.now_s += self._step_s


def test_compare_and_swap_concurrent_writers_accepts_exactly_one(root_uri):
    uri = filesystem.join_uri(root_uri, "new", "pointer")
    version = None
    for round_index in range(3):
        contents = [f"{round_index} {writer}".encode() for writer in range(WRITER_COUNT)]
        with ThreadPoolExecutor(WRITER_COUNT) as pool:
            versions = pool.map(
                filesystem.compare_and_swap, [uri] * WRITER_COUNT, contents, [version] * WRITER_COUNT
            )
        [version] = filter(None, versions)
        assert filesystem.read_bytes_with_version(uri)[1] == version


def test_lease_while_renewed_excludes_waiter_for_several_terms(bucket, monkeypatch):
    store = Store(bucket)
    is_released = threading.Event()

    def read_version():
        return filesystem.read_bytes_with_version(store.get_uri("nightly", "lease.json"))[1]

    def wait_for_renewal():
        version = read_version()
        wait_until(lambda: is_released.is_set() or read_version() != version)

    def acquire_lease():
        with Lease(store, SHORT_TERM_S):
            return is_released.is_set()

    clock = SimulatedClock(SHORT_TERM_S, wait_for_renewal)
    monkeypatch.setattr(lease, "time", clock)
    with ThreadPoolExecutor(1) as pool:
        with Lease(store, SHORT_TERM_S):
            waiter = pool.submit(acquire_lease)
            wait_until(lambda: waiter.done() or clock.now_s > 5 * SHORT_TERM_S)
            is_acquired_early = waiter.done()
            is_released.set()
        assert not is_acquired_early
        assert waiter.result(TIMEOUT_S)


def test_lease_without_renewal_passes_to_waiter_after_its_term(bucket, monkeypatch):
    clock = SimulatedClock(LONG_TERM_S / 4)
    monkeypatch.setattr(lease, "time", clock)
    with Lease(Store(bucket), LONG_TERM_S) as stalled:
        with Lease(Store(bucket), LONG_TERM_S) as successor:
            successor.renew_or_raise()
        assert clock.now_s > LONG_TERM_S
        with pytest.raises(KndarError, match="took over"):
            stalled.renew_or_raise()
