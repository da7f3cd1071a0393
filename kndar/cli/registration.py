"""Registration of a command handler: the shared options, logging, output and the exit status."""

import functools
import inspect
import json
import logging
import sys
from annotationlib import Format
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Any, Concatenate

import typer

from kndar.cli.options import AssignmentsOption, ConfigsOption, JsonOption
from kndar.core.errors import KndarError
from kndar.core.results import Result

if TYPE_CHECKING:
    from kndar.config import Settings

type Handler = Callable[Concatenate[Settings, ...], Result]
"""A function of the settings and of one command's arguments, which Typer parses from its annotations."""

SHARED_PARAMETERS = [
    inspect.Parameter("configs", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=ConfigsOption),
    inspect.Parameter(
        "assignments", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=AssignmentsOption
    ),
    inspect.Parameter("as_json", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=JsonOption),
]


def register_command(app: typer.Typer, name: str) -> Callable[[Handler], Handler]:
    """Return a decorator that adds a handler to `app` as command `name`, with `SHARED_PARAMETERS`."""

    def register_handler(handler: Handler) -> Handler:
        @functools.wraps(handler)
        def run_command(
            configs: list[str] | None, assignments: list[str] | None, as_json: bool, **arguments: Any
        ) -> None:
            from kndar.config import load_settings

            _configure_logging()
            try:
                with redirect_stdout(sys.stderr):  # Ray prints its workers' messages to stdout
                    result = handler(load_settings(configs or (), assignments or ()), **arguments)
            except KndarError as error:
                _report_error(error, as_json)
                raise typer.Exit(error.exit_status) from error
            _report_result(result, as_json)
            result.wait()
            raise typer.Exit(result.status_code)

        # FORWARDREF leaves `Settings` unresolved, since it is imported only for type checking.
        signature = inspect.signature(handler, annotation_format=Format.FORWARDREF)
        _settings_parameter, *command_parameters = signature.parameters.values()
        parameters = [*command_parameters, *SHARED_PARAMETERS]
        run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        app.command(name)(run_command)
        return handler

    return register_handler


def _configure_logging() -> None:
    logger = logging.getLogger("kndar")
    logger.handlers = [logging.StreamHandler(sys.stderr)]
    logger.setLevel(logging.INFO)
    logger.propagate = False


def _report_error(error: KndarError, as_json: bool) -> None:
    print(f"kndar: {error}", file=sys.stderr)
    if as_json:
        print(json.dumps({"error": str(error)}))


def _report_result(result: Result, as_json: bool) -> None:
    """Print the skipped inputs and the error of `result` to stderr, and its fields to stdout."""
    from kndar.cli.output import print_result

    for message in (*result.set_aside, result.error):
        if message:
            print(f"kndar: {message}", file=sys.stderr)
    if as_json:
        print(json.dumps(result.as_json()))
    else:
        print_result(result.to_display_fields())
    sys.stdout.flush()
