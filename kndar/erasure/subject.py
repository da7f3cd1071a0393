"""The identifiers of the driver who is being erased."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from kndar.datasets.dataset import normalize_driver_name


@dataclass
class ErasureSubject:
    """The names, input files and video ids that identify one driver."""

    names: set[str]
    """Each name that the driver has had, after `normalize_driver_name`."""
    file_uris: set[str] = field(default_factory=set)
    """The driver's files in datasets."""
    video_ids: set[str] = field(default_factory=set)

    def matches_name(self, value: object) -> bool:
        """Return whether `value` is a string whose normalized form is in `names`."""
        return isinstance(value, str) and normalize_driver_name(value) in self.names

    def matches_any_name(self, values: Iterable[object]) -> bool:
        return any(map(self.matches_name, values))
