"""The handlers of the `gestures`, `identity` and `gaze` commands."""

from typing import TYPE_CHECKING, Annotated

import typer

from kndar.cli.options import DatasetArgument, LabelsOption, StoreOption
from kndar.cli.registration import register_command
from kndar.core.results import Result

if TYPE_CHECKING:
    from kndar.config import Settings

companions_app = typer.Typer()
gestures_app = typer.Typer(
    description="Learn a gesture from a few examples, and count its repetitions.", no_args_is_help=True
)
identity_app = typer.Typer(
    description="Identify the person in a recording, or reject them as unknown.", no_args_is_help=True
)
gaze_app = typer.Typer(description="Estimate a person's gaze target.", no_args_is_help=True)
companions_app.add_typer(gestures_app, name="gestures")
companions_app.add_typer(identity_app, name="identity")
companions_app.add_typer(gaze_app, name="gaze")


@register_command(gestures_app, "teach")
def handle_gestures_teach(
    settings: Settings, dataset: DatasetArgument, out: StoreOption, labels: LabelsOption = None
) -> Result:
    """Learn each labelled class; each label is one repetition."""
    from kndar.companions.gestures.commands import teach_gestures

    return teach_gestures(dataset, out=out, labels=labels, settings=settings)


@register_command(gestures_app, "count")
def handle_gestures_count(
    settings: Settings, dataset: DatasetArgument, out: StoreOption, labels: LabelsOption = None
) -> Result:
    """Detect and count the taught gestures."""
    from kndar.companions.gestures.commands import count_gestures

    return count_gestures(dataset, out=out, labels=labels, settings=settings)


@register_command(gestures_app, "forget")
def handle_gestures_forget(
    settings: Settings, gesture: Annotated[str, typer.Argument(metavar="NAME|ID")], out: StoreOption
) -> Result:
    """Remove one gesture."""
    from kndar.companions.gestures.commands import forget_gesture

    return forget_gesture(gesture, out=out)


@register_command(identity_app, "fit")
def handle_identity_fit(settings: Settings, dataset: DatasetArgument, out: StoreOption) -> Result:
    """Train the embedding model on four or more people."""
    from kndar.companions.identity.commands import fit_identity

    return fit_identity(dataset, out=out, settings=settings)


@register_command(identity_app, "enrol")
def handle_identity_enrol(settings: Settings, dataset: DatasetArgument, out: StoreOption) -> Result:
    """Add or replace each driver in the gallery, without retraining."""
    from kndar.companions.identity.commands import enrol

    return enrol(dataset, out=out, settings=settings)


@register_command(identity_app, "forget")
def handle_identity_forget(
    settings: Settings, person: Annotated[str, typer.Argument(metavar="NAME")], out: StoreOption
) -> Result:
    """Remove an enrolled person."""
    from kndar.companions.identity.commands import forget_person

    return forget_person(person, out=out)


@register_command(identity_app, "identify")
def handle_identity_identify(settings: Settings, dataset: DatasetArgument, out: StoreOption) -> Result:
    """Identify the person in each recording, or report unknown."""
    from kndar.companions.identity.commands import identify

    return identify(dataset, out=out, settings=settings)


@register_command(identity_app, "explain")
def handle_identity_explain(settings: Settings, dataset: DatasetArgument, out: StoreOption) -> Result:
    """Plot the model's attributions, and validate them by occlusion."""
    from kndar.companions.identity.commands import explain_identity

    return explain_identity(dataset, out=out, settings=settings)


@register_command(gaze_app, "train")
def handle_gaze_train(settings: Settings, dataset: DatasetArgument, out: StoreOption) -> Result:
    """Train on GOO-style annotations."""
    from kndar.companions.gaze.commands import train_gaze

    return train_gaze(dataset, out=out, settings=settings)


@register_command(gaze_app, "evaluate")
def handle_gaze_evaluate(
    settings: Settings,
    dataset: DatasetArgument,
    out: StoreOption,
    folds: Annotated[
        int | None, typer.Option(min=2, help="Cross-validate new models instead of the current one.")
    ] = None,
) -> Result:
    """Evaluate a model against two baselines, with example images."""
    from kndar.companions.gaze.commands import evaluate_gaze

    return evaluate_gaze(dataset, folds=folds, out=out, settings=settings)


@register_command(gaze_app, "predict")
def handle_gaze_predict(
    settings: Settings,
    file: Annotated[str, typer.Argument(metavar="FILE", help="An image or a video.")],
    out: Annotated[str | None, typer.Option(metavar="STORE", help="Use this store's gaze model.")] = None,
) -> Result:
    """Estimate the gaze target. Without a model, report the head and eye angles."""
    from kndar.companions.gaze.commands import predict_gaze

    return predict_gaze(file, out=out, settings=settings)
