"""The run that last published each recording of a dataset."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from kndar.catalog.index import DatasetIndex
from kndar.core.concurrency import map_concurrently
from kndar.datasets.classes import Classes
from kndar.datasets.dataset import Dataset, Recording
from kndar.outputs.result_files import PublishedResults, compute_input_hash, read_results
from kndar.storage import artifacts
from kndar.storage.cache_keys import compute_cache_key
from kndar.storage.layout import Store


@dataclass(frozen=True)
class Publications:
    """Recordings are listed by a hash of their id, so the file has no personal data."""

    store: Store
    dataset: Dataset
    publisher: Literal["anybody", "nightly"] = "anybody"
    """Part of the stored file name. `nightly` has a separate file, so other runs do not change its rates."""

    def record_run(self, recordings: Iterable[Recording], run_directory: str) -> None:
        """Record that the run in `run_directory` has the latest results of `recordings`."""
        run_path = run_directory.removeprefix(f"{self.store.uri}/")
        entries = {key: [version, run_path] for key, version in self._compute_keys_and_versions(recordings)}
        while True:
            document, document_version = artifacts.read_json_with_version(self._uri)
            stored = document.get("runs", {})
            updated = stored | entries
            if updated == stored or artifacts.compare_and_swap_json(
                self._uri, {"runs": updated}, document_version
            ):
                return

    def read_results(self, recordings: Sequence[Recording]) -> PublishedResults:
        """Return, in order, the results of those `recordings` whose files are unchanged since publication."""
        document, _ = artifacts.read_json_with_version(self._uri)
        entries = document.get("runs", {})
        recordings_by_run = defaultdict(list)
        for recording, (key, version) in zip(
            recordings, self._compute_keys_and_versions(recordings), strict=True
        ):
            published_version, run_path = entries.get(key, (None, None))
            if published_version == version:
                recordings_by_run[self.store.get_uri(run_path)].append(recording)
        runs = map_concurrently(
            lambda directory: read_results(directory, recordings_by_run[directory]), list(recordings_by_run)
        )
        names = {class_id: name for run in runs for class_id, name in run.classes.names.items()}
        if self.dataset.classes.declared:
            names.update(self.dataset.classes.names)
        tracks = {class_id: track for run in runs for class_id, track in run.classes.tracks.items()}
        results = {result.recording.video_id: result for run in runs for result in run.results}
        return PublishedResults(
            results=[
                results[recording.video_id] for recording in recordings if recording.video_id in results
            ],
            classes=Classes(dict(sorted(names.items())), tracks=tracks),
            outdated_ids={video_id for run in runs for video_id in run.outdated_ids},
        )

    @property
    def _uri(self) -> str:
        return self.store.get_uri("published", f"{compute_cache_key(self.dataset.uri)}-{self.publisher}.json")

    def _compute_keys_and_versions(self, recordings: Iterable[Recording]) -> list[tuple[str, str]]:
        restored = DatasetIndex(self.store, self.dataset.uri).restore_expired_sources(
            self.dataset.select_recordings(recordings)
        )
        return [
            (compute_cache_key(recording.video_id), compute_input_hash(recording))
            for recording in restored.recordings
        ]
