"""The review command."""

from dataclasses import dataclass, field
from typing import Any, Self

from kndar.catalog.publications import Publications
from kndar.config import DEFAULT_SETTINGS, Settings
from kndar.core.results import Result
from kndar.datasets.selection import ALL_RECORDINGS, Selection
from kndar.pipeline.dataset_loading import open_dataset
from kndar.pipeline.lifecycle import open_context
from kndar.pipeline.planning.run_mode import RunMode
from kndar.pipeline.predict import get_or_predict_results
from kndar.review.server import ReviewServer
from kndar.review.service import ReviewService
from kndar.storage.filesystem import Location


@dataclass(frozen=True)
class Review(Result):
    """A server that runs until it is closed, as by leaving a `with` block."""

    url: str
    server: ReviewServer = field(repr=False)

    def as_json(self) -> dict[str, Any]:
        return {"url": self.url}

    def wait(self) -> None:
        self.server.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.server.close()


def review(
    dataset: Location,
    *,
    out: Location,
    port: int = 0,
    host: str = "127.0.0.1",
    selection: Selection = ALL_RECORDINGS,
    settings: Settings = DEFAULT_SETTINGS,
) -> Review:
    """Serve a page that plays the events as they were last published, and stores review decisions."""
    loaded = selection.apply_to(open_dataset(dataset, settings, out))
    with open_context(out, settings) as context:
        publications = Publications(context.store, loaded)
        published, _ = get_or_predict_results(context, publications, loaded.recordings, RunMode.PREDICT)
    server = ReviewServer(ReviewService(context.store, loaded, published, settings), host, port)
    return Review(server.url, server)
