"""Concurrent requests to storage."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

IO_THREAD_COUNT = 16


def map_concurrently[T, R](function: Callable[[T], R], arguments: Iterable[T]) -> list[R]:
    """Return `function(argument)` for each of `arguments`, in order. `function` should be I/O-bound."""
    with ThreadPoolExecutor(IO_THREAD_COUNT) as executor:
        return list(executor.map(function, arguments))
