"""The arguments and options that several commands share."""

from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from kndar.datasets.selection import Selection

DATE_FORMATS = ["%Y-%m-%d"]

DatasetArgument = Annotated[
    str, typer.Argument(metavar="DATASET", help="A directory, a video or a URI.", show_default=False)
]
StoreOption = Annotated[
    str, typer.Option("--out", metavar="STORE", help="The directory or URI of the store.")
]
LabelsOption = Annotated[
    str | None, typer.Option(metavar="FILE", help="Use this label file instead of the dataset's.")
]
ModelOption = Annotated[str | None, typer.Option(metavar="ID", help="Use this model, or `starter`.")]
DriversOption = Annotated[
    list[str] | None, typer.Option("--driver", metavar="NAME", help="Select this driver; repeatable.")
]
SinceOption = Annotated[
    datetime | None,
    typer.Option(formats=DATE_FORMATS, metavar="YYYY-MM-DD", help="The first day of started_at to select."),
]
UntilOption = Annotated[
    datetime | None,
    typer.Option(formats=DATE_FORMATS, metavar="YYYY-MM-DD", help="The last day of started_at to select."),
]
ConfigsOption = Annotated[
    list[str] | None,
    typer.Option(
        "--config",
        metavar="NAME|FILE",
        help="A YAML file, or aicity2022, aicity2024, original, exact, fast, accurate or goo.",
    ),
]
AssignmentsOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override one setting.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


def build_selection(drivers: list[str] | None, since: datetime | None, until: datetime | None) -> Selection:
    """Return the `Selection` for the values of `--driver`, `--since` and `--until`."""
    from kndar.datasets.selection import Selection

    first_day = since.date() if since else None
    last_day = until.date() if until else None
    return Selection(drivers or (), first_day, last_day)
