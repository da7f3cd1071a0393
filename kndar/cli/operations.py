"""The handlers of the commands that operate a store and a cluster."""

import json
from typing import TYPE_CHECKING, Annotated

import typer

from kndar.cli.options import DatasetArgument, StoreOption
from kndar.cli.registration import register_command
from kndar.core.errors import InputError
from kndar.core.results import Result

if TYPE_CHECKING:
    from kndar.config import Settings

operations_app = typer.Typer()
models_app = typer.Typer(description="Manage a store's models.", no_args_is_help=True)
operations_app.add_typer(models_app, name="models")


@register_command(operations_app, "nightly")
def handle_nightly(
    settings: Settings,
    dataset: DatasetArgument,
    out: StoreOption,
    backfill: Annotated[
        bool, typer.Option("--backfill", help="Also predict already published recordings.")
    ] = False,
    allow_removals: Annotated[
        bool,
        typer.Option(
            "--allow-removals",
            help="Ignore nightly.max_removed_share.",
        ),
    ] = False,
) -> Result:
    """Retrain if labels changed; predict new recordings."""
    from kndar.commands.nightly import nightly

    return nightly(dataset, backfill=backfill, allow_removals=allow_removals, out=out, settings=settings)


@register_command(operations_app, "doctor")
def handle_doctor(
    settings: Settings,
    out: Annotated[str | None, typer.Option(metavar="STORE", help="Check this store too.")] = None,
) -> Result:
    """Check the store, the cluster and each GPU."""
    from kndar.commands.doctor import doctor

    return doctor(out=out, settings=settings)


@register_command(operations_app, "prune")
def handle_prune(
    settings: Settings,
    dataset: DatasetArgument,
    out: StoreOption,
    delete: Annotated[bool, typer.Option("--delete", help="Delete the listed files.")] = False,
) -> Result:
    """List or delete artifacts that no dataset refers to."""
    from kndar.commands.prune import prune

    return prune(dataset, delete=delete, out=out, settings=settings)


@register_command(operations_app, "erase")
def handle_erase(
    settings: Settings,
    driver: Annotated[str, typer.Argument(metavar="DRIVER")],
    out: StoreOption,
    delete: Annotated[bool, typer.Option("--delete", help="Erase the listed data.")] = False,
) -> Result:
    """List or erase all stored data of one driver."""
    from kndar.commands.erase import erase

    return erase(driver, out=out, delete=delete, settings=settings)


@register_command(operations_app, "submit")
def handle_submit(
    settings: Settings,
    context: typer.Context,
    address: Annotated[str, typer.Option(metavar="URL", help="The cluster's Jobs API, on port 8265.")],
    command: Annotated[
        list[str], typer.Argument(metavar="-- COMMAND...", help="A kndar command, or any other.")
    ],
    detach: Annotated[bool, typer.Option("--detach", help="Return once the job is accepted.")] = False,
    working_dir: Annotated[
        str | None, typer.Option(metavar="DIRECTORY", help="Upload this directory, and run in it.")
    ] = None,
) -> Result:
    """Run a command on a Ray cluster, and stream its logs."""
    from kndar.execution.submit import submit

    provided_values = settings.to_flat(exclude_unset=True)
    assignments = [f"--set={key}={json.dumps(value)}" for key, value in provided_values.items()]
    subcommand_names = getattr(context.find_root().command, "commands", ())
    if command[0] in subcommand_names:
        command = ["kndar", *command]
    if assignments and command[0] != "kndar":
        raise InputError("--config and --set apply only to a kndar command; put them after the --")
    return submit(address, [*command, *assignments], detach=detach, working_dir=working_dir)


@register_command(models_app, "list")
def handle_models_list(settings: Settings, out: StoreOption) -> Result:
    """List every model, with its data and scores."""
    from kndar.commands.models import list_models

    return list_models(out=out)


@register_command(models_app, "promote")
def handle_models_promote(
    settings: Settings, model: Annotated[str, typer.Argument(metavar="ID")], out: StoreOption
) -> Result:
    """Make a model the current one."""
    from kndar.commands.models import promote_model

    return promote_model(model, out=out)


@register_command(models_app, "rollback")
def handle_models_rollback(settings: Settings, out: StoreOption) -> Result:
    """Restore the previous current model."""
    from kndar.commands.models import roll_back_model

    return roll_back_model(out=out)
