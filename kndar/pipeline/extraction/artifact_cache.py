"""Look tables up in the store, and compute and index those that are missing."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from kndar.catalog.index import ArtifactRequest, DatasetIndex
from kndar.core.errors import KndarError

MISSING_FILE = "no such file"


@dataclass(frozen=True)
class ArtifactResult[Metadata]:
    """The outcome of one cache request: a table's key and metadata, or an error."""

    key: str
    """The key of the table to use. If the requested one cannot be computed, it may be an older version's."""
    metadata: Metadata
    """The metadata type's defaults if there is an `error`."""
    is_new: bool = False
    error: str | None = None


class ArtifactCache[Metadata]:
    """Remembers failures as well as successes, so that no key is attempted twice during one extraction."""

    def __init__(self, index: DatasetIndex, metadata_type: type[Metadata]) -> None:
        self._index = index
        self._metadata_type = metadata_type
        self._results: dict[str, ArtifactResult[Metadata]] = {}

    def find_existing(self, requests: Mapping[str, ArtifactRequest]) -> dict[str, ArtifactResult[Metadata]]:
        """Register `requests` in the index, and return the results that exist without computing any."""
        new_requests = {key: request for key, request in requests.items() if key not in self._results}
        if new_requests:
            for key, stored in self._index.claim_artifacts(new_requests, self._metadata_type).items():
                self._results[key] = ArtifactResult(stored.key, stored.metadata)
        return {key: self._results[key] for key in requests if key in self._results}

    def get_or_compute(
        self,
        requests: Mapping[str, ArtifactRequest],
        compute: Callable[[Sequence[str]], Sequence[Metadata | KndarError]],
    ) -> dict[str, ArtifactResult[Metadata]]:
        """Return a result for each key in `requests`.

        `compute` is called at most once, with the keys that are not cached. It writes their tables, and
        returns the metadata or the error of each.
        """
        existing = self.find_existing(requests)
        pending_keys = [
            key for key, request in requests.items() if key not in existing and request.is_computable
        ]
        if pending_keys:
            computed = {}
            for key, outcome in zip(pending_keys, compute(pending_keys), strict=True):
                if isinstance(outcome, KndarError):
                    self._results[key] = self._build_failure(key, str(outcome))
                else:
                    self._results[key] = ArtifactResult(key, outcome, is_new=True)
                    computed[key] = outcome
            self._index.record_metadata(computed, self._metadata_type)
        return {key: self._results.get(key) or self._build_failure(key, MISSING_FILE) for key in requests}

    def _build_failure(self, key: str, error: str) -> ArtifactResult[Metadata]:
        return ArtifactResult(key, self._metadata_type(), error=error)
