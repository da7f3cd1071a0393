"""A model's lineage: the versions of the plugins, and the pretrained weights, that produced its features."""

from collections.abc import Mapping

from kndar.config import Settings
from kndar.datasets.dataset import Dataset
from kndar.features.base import select_feature_groups, select_source_readers
from kndar.plugins import Plugin
from kndar.readers.video_analysis import VideoAnalysis
from kndar.scorers.base import list_scorer_types
from kndar.storage.cache_keys import CacheKeySpec


def compute_lineage(dataset: Dataset, settings: Settings) -> CacheKeySpec:
    """Return the current lineage of all scorers, and of the readers and groups that `dataset` needs."""
    plugins: set[type[Plugin]] = set(list_scorer_types().values())
    distinct_sources = {(source.view, source.kind): source for source in dataset.sources}
    for source in distinct_sources.values():
        plugins.update(select_feature_groups(source, settings), select_source_readers(source, settings))
    if dataset.has_video:
        plugins.add(VideoAnalysis)
    return CacheKeySpec.from_specs(plugin.get_lineage(settings) for plugin in plugins)


def find_changed_plugins(previous: Mapping[str, object], current: Mapping[str, object]) -> list[str]:
    """Return the names that are in both mappings with different values (versions, or weight digests)."""
    return sorted(name for name in previous.keys() & current.keys() if previous[name] != current[name])
