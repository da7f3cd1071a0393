"""The base class of frame readers, feature groups and scorers, and their discovery through entry points."""

import pkgutil
from functools import cache
from importlib.metadata import entry_points
from operator import attrgetter
from typing import Any, ClassVar, NamedTuple

from kndar.config import Settings
from kndar.storage.cache_keys import CacheKeySpec


class Resources(NamedTuple):
    """The hardware that a plugin can use."""

    gpu: bool = False
    """Whether it runs faster on a GPU, if one is available."""
    distributed: bool = False
    """Whether several workers can fit it together, each on a partition of the examples."""


class Plugin:
    """A frame reader, feature group or scorer. Its class attributes determine its cache keys."""

    family: ClassVar[str]
    """The type of plugin, such as "reader". It is hashed into cache keys, so it is storage format."""
    name: ClassVar[str]
    version: ClassVar[int] = 1
    """Increment it when the output changes. A column whose meaning changes must also take a new name."""
    settings: ClassVar[tuple[str, ...]] = ()
    """The settings keys that its output depends on. `{view}` is replaced by the stream's view."""
    inputs: ClassVar[tuple[str, ...]] = ()
    """The tables that a reader or a group takes, or the stream kinds that a scorer takes."""
    resources: ClassVar[Resources] = Resources()

    @classmethod
    def weights(cls, settings: Settings) -> str | None:
        """Return a digest of the content of any pretrained weights that it runs."""
        return None

    @classmethod
    def get_lineage(cls, settings: Settings) -> CacheKeySpec:
        """Return its version and the digest of its weights, which a trained model records."""
        label = f"{cls.name} {cls.family}"
        digest = cls.weights(settings)
        return CacheKeySpec({label: cls.version}, {label: digest} if digest else {})

    @classmethod
    def get_cache_key_spec(cls, settings: Settings, view: str) -> CacheKeySpec:
        """Return its lineage, and the values for `view` of the settings that its output depends on."""
        setting_values = {key: settings.get_value(key.format(view=view)) for key in cls.settings}
        return cls.get_lineage(settings) | CacheKeySpec({}, setting_values)


@cache
def load_plugins(group: str, *built_in_paths: str) -> dict[str, Any]:
    """Return plugin classes by name: those at `built_in_paths`, then those in entry point group `group`."""
    plugins = [pkgutil.resolve_name(path) for path in built_in_paths]
    for entry_point in sorted(entry_points(group=group), key=attrgetter("name")):
        plugins.append(entry_point.load())
    return {plugin.name: plugin for plugin in plugins}
