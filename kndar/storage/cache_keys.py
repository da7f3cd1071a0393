"""Cache keys: hashes of everything that a stored artifact depends on."""

import hashlib
import json
from collections.abc import Iterable
from functools import reduce
from typing import Any, NamedTuple

KEY_LENGTH = 24


class CacheKeySpec(NamedTuple):
    """The dependencies of an artifact. It is stored as a JSON array, so the field order is storage format."""

    versions: dict[str, int]
    """The version of each reader, feature group and scorer that computes the artifact."""
    parameters: dict[str, Any]
    """Their settings, the digests of their weights, and their input files."""

    def __or__(self, other: CacheKeySpec) -> CacheKeySpec:
        return CacheKeySpec(self.versions | other.versions, self.parameters | other.parameters)

    @classmethod
    def from_specs(cls, specs: Iterable[CacheKeySpec]) -> CacheKeySpec:
        """Return the union of `specs`. For a repeated name, the last spec takes precedence."""
        return reduce(cls.__or__, specs, cls({}, {}))

    @property
    def key(self) -> str:
        return compute_cache_key(self.versions, self.parameters)

    def is_compatible_with(self, other: CacheKeySpec) -> bool:
        """Return whether the parameters that both specs have are equal. Versions are ignored."""
        common_names = sorted(self.parameters.keys() & other.parameters.keys())
        values = [self.parameters[name] for name in common_names]
        other_values = [other.parameters[name] for name in common_names]
        # Compared by hash, so that a tuple equals the list that it becomes in a stored spec.
        return compute_cache_key(values) == compute_cache_key(other_values)


def compute_cache_key(*dependencies: Any) -> str:
    """Return a hash of `dependencies`, which must be serializable as JSON."""
    return hashlib.sha256(json.dumps(dependencies, sort_keys=True).encode()).hexdigest()[:KEY_LENGTH]
