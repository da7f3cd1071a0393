"""The `kndar` command, and the handlers of its main subcommands."""

from typing import TYPE_CHECKING, Annotated

import typer

from kndar.cli.companions import companions_app
from kndar.cli.operations import operations_app
from kndar.cli.options import (
    DatasetArgument,
    DriversOption,
    LabelsOption,
    ModelOption,
    SinceOption,
    StoreOption,
    UntilOption,
    build_selection,
)
from kndar.cli.registration import register_command
from kndar.core.results import Result

if TYPE_CHECKING:
    from kndar.config import Settings

# Pretty exceptions are disabled because they print local variables, which may contain credentials.
app = typer.Typer(
    description="Detect driver actions, with start and end times, in cabin video.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
weights_app = typer.Typer(description="Manage the weights of the pretrained networks.", no_args_is_help=True)
app.add_typer(weights_app, name="weights")
app.add_typer(operations_app)
app.add_typer(companions_app)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"kndar {version('kndar')}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


@register_command(app, "demo")
def handle_demo(settings: Settings, out: StoreOption = "kndar-demo") -> Result:
    """Generate synthetic drivers, train, and predict a held-out one."""
    from kndar.commands.demo import demo

    return demo(out=out, settings=settings)


@register_command(app, "inspect")
def handle_inspect(
    settings: Settings,
    dataset: DatasetArgument,
    labels: LabelsOption = None,
    out: Annotated[
        str | None, typer.Option(metavar="STORE", help="Use this store's index of a video directory.")
    ] = None,
    write_manifest: Annotated[
        str | None, typer.Option(metavar="FILE", help="Write a recordings.csv to edit.")
    ] = None,
    write_classes: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="Write a classes.txt, by default with the starter model's classes."
        ),
    ] = None,
) -> Result:
    """List a dataset's recordings, labels and problems."""
    from kndar.commands.inspect import inspect

    return inspect(
        dataset,
        labels=labels,
        out=out,
        settings=settings,
        write_manifest=write_manifest,
        write_classes=write_classes,
    )


@register_command(app, "extract")
def handle_extract(settings: Settings, dataset: DatasetArgument, out: StoreOption) -> Result:
    """Track the driver; store key points and features."""
    from kndar.commands.extract import extract

    return extract(dataset, out=out, settings=settings)


@register_command(app, "train")
def handle_train(
    settings: Settings, dataset: DatasetArgument, out: StoreOption, labels: LabelsOption = None
) -> Result:
    """Train a model, and make it the store's current model."""
    from kndar.commands.train import train

    return train(dataset, out=out, labels=labels, settings=settings)


@register_command(app, "predict")
def handle_predict(
    settings: Settings,
    dataset: DatasetArgument,
    out: StoreOption,
    model: ModelOption = None,
    labels: LabelsOption = None,
    drivers: DriversOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
) -> Result:
    """Detect events; write the submission, tables and report."""
    from kndar.commands.predict import predict

    selection = build_selection(drivers, since, until)
    return predict(dataset, model=model, selection=selection, out=out, labels=labels, settings=settings)


@register_command(app, "review")
def handle_review(
    settings: Settings,
    dataset: DatasetArgument,
    out: StoreOption,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The port to listen on; 0 selects a free one.")
    ] = 0,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="The address to listen on.")] = "127.0.0.1",
    drivers: DriversOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
) -> Result:
    """Serve a page that plays events and saves review decisions."""
    from kndar.commands.review import review

    selection = build_selection(drivers, since, until)
    return review(dataset, out=out, port=port, host=host, selection=selection, settings=settings)


@register_command(app, "export")
def handle_export(
    settings: Settings,
    dataset: DatasetArgument,
    out: StoreOption,
    format: Annotated[str, typer.Option(metavar="clips|elan|boris|label-studio")],
    drivers: DriversOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
) -> Result:
    """Write the events as clips, or for an annotation tool."""
    from kndar.commands.export import export

    selection = build_selection(drivers, since, until)
    return export(dataset, out=out, format=format, selection=selection, settings=settings)


@register_command(app, "run")
def handle_run(
    settings: Settings,
    train: Annotated[str, typer.Option(metavar="DATASET", help="The labelled recordings to train on.")],
    test: Annotated[str, typer.Option(metavar="DATASET", help="The recordings to predict.")],
    out: StoreOption,
    labels: Annotated[str | None, typer.Option(metavar="FILE", help="Labels for the training set.")] = None,
) -> Result:
    """Train on one dataset and predict another."""
    from kndar.commands.predict import run

    return run(train, test, out=out, labels=labels, settings=settings)


@register_command(app, "crossval")
def handle_crossval(
    settings: Settings,
    dataset: DatasetArgument,
    out: StoreOption,
    folds: Annotated[int, typer.Option(min=2, help="The number of folds; a driver is in one.")] = 4,
    labels: LabelsOption = None,
) -> Result:
    """Cross-validate, with each driver held out in one fold."""
    from kndar.commands.crossval import crossval

    return crossval(dataset, folds=folds, out=out, labels=labels, settings=settings)


@register_command(app, "evaluate")
def handle_evaluate(
    settings: Settings,
    predictions: Annotated[
        str, typer.Argument(metavar="PREDICTIONS", help="A submission or an events table.")
    ],
    labels: Annotated[str, typer.Argument(metavar="LABELS", help="A label file or a dataset.")],
    against: Annotated[
        str | None, typer.Option(metavar="PREDICTIONS", help="Also compare with these predictions.")
    ] = None,
) -> Result:
    """Score predictions against labels."""
    from kndar.commands.evaluate import evaluate

    return evaluate(predictions, labels, against=against, settings=settings)


@register_command(app, "render")
def handle_render(
    settings: Settings,
    dataset: DatasetArgument,
    out: StoreOption,
    video_id: Annotated[str, typer.Option(metavar="ID", help="The recording to render.")],
    event: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Render only its Nth predicted event.")
    ] = None,
    skeleton_only: Annotated[bool, typer.Option("--skeleton-only", help="Omit the video frames.")] = False,
    model: ModelOption = None,
) -> Result:
    """Write a video with skeletons, predictions and labels."""
    from kndar.commands.render import render

    return render(
        dataset,
        out=out,
        settings=settings,
        video_id=video_id,
        event=event,
        skeleton_only=skeleton_only,
        model=model,
    )


@register_command(weights_app, "fetch")
def handle_weights_fetch(
    settings: Settings,
    starter: Annotated[
        bool, typer.Option("--starter", help="Also fetch the starter model's weights.")
    ] = False,
    gaze: Annotated[bool, typer.Option("--gaze", help="Also fetch the backbones of `gaze train`.")] = False,
) -> Result:
    """Download the pose weights; with --config accurate, also the image and starter models."""
    from kndar.commands.weights import fetch_weights

    if gaze:
        from kndar.companions.gaze.commands import fetch_gaze_weights

        fetch_gaze_weights(settings=settings)
    return fetch_weights(starter=starter, settings=settings)


def main() -> None:
    """Run the command in `sys.argv`, and exit with its status."""
    app(prog_name="kndar")
