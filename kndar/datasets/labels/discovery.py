"""Find the files that hold a dataset's labels and reviews."""

from collections.abc import Sequence
from typing import NamedTuple

from kndar.core.errors import InputError
from kndar.datasets.classes import Classes
from kndar.datasets.directory import DatasetDirectory
from kndar.datasets.labels.annotation_tools import TOOL_FILE_PATTERN, find_tool_files
from kndar.datasets.labels.label_tables import read_segments
from kndar.storage import filesystem


class LabelSources(NamedTuple):
    """The URIs of a dataset's label and review files."""

    table_uri: str | None
    """The file with one label in each line."""
    tool_uris: Sequence[str] = ()
    """The files of ELAN, BORIS and Label Studio."""
    review_uris: Sequence[str] = ()


def find_label_sources(
    directory: DatasetDirectory, override_uri: str | None, classes: Classes | None
) -> LabelSources:
    """Return the label files in `directory`, or only those at `override_uri` if it is set."""
    if override_uri:
        sources = LabelSources(override_uri)
    else:
        sources = LabelSources(
            _find_label_table(directory, classes),
            directory.find_files(TOOL_FILE_PATTERN),
            directory.find_files(r"reviews/.*\.csv"),
        )
    if sources.table_uri and (tool_uris := find_tool_files(sources.table_uri)):
        return sources._replace(table_uri=None, tool_uris=tool_uris)
    return sources


def _find_label_table(directory: DatasetDirectory, classes: Classes | None) -> str | None:
    """Return the URI of the label table. Several tables with different labels are an error."""
    dataset_name = filesystem.get_basename(directory.dataset_uri).lower()
    paths = ("labels.txt", "labels.csv", "labels.tsv", f"labels/{dataset_name}.txt")
    uris = list(filter(None, map(directory.find_file, paths)))
    if not uris:
        if misnamed_uris := directory.find_files(r"labels?\.\w+(\.\w+)?"):
            raise InputError(
                f"{misnamed_uris[0]}: labels are read only from labels.txt, labels.csv or labels.tsv"
            )
        return None
    if len(uris) > 1:
        label_sets = {frozenset(label.segment for label in read_segments(uri, classes)) for uri in uris}
        if len(label_sets) > 1:
            raise InputError(
                f"{' and '.join(uris)} contain different labels; remove all but one, or merge them"
            )
    return uris[0]
