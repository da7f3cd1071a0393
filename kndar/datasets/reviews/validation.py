"""Check reviews against a dataset's classes and recordings."""

from collections.abc import Iterable, Sequence

from kndar.datasets.classes import DEFAULT_CLASSES, UNLISTED_CLASS_OFFSET, Classes
from kndar.datasets.dataset import DatasetWarning, Recording
from kndar.datasets.reviews.records import ReviewRecord


def check_review_class(review: ReviewRecord, classes: Classes) -> None:
    """Raise an `InputError` if the class id of a label is unknown, or conflicts with its class name."""
    if not review.decision.is_label:
        return
    class_id = review.segment.class_id
    if class_id not in classes.names:
        raise review.create_error(f"class {class_id} is not among the classes {classes.ids}")
    named_ids = [
        named_id
        for named_id, name in classes.names.items()
        if name.casefold() == review.class_name.casefold()
    ]
    if named_ids and class_id not in named_ids:
        raise review.create_error(
            f"class_id is {class_id}, but class_name is that of {named_ids[0]}; "
            "change both, or empty the name"
        )


def drop_outdated_reviews(
    reviews: Iterable[ReviewRecord],
    classes: Classes | None,
    recordings: Sequence[Recording],
    warnings: list[DatasetWarning],
) -> list[ReviewRecord]:
    """Drop stored reviews whose recording or class has changed. They cannot be edited, so are no error."""
    video_ids = {recording.video_id for recording in recordings}
    present_reviews = [review for review in reviews if review.segment.video_id in video_ids]
    if not classes:
        return present_reviews
    ids_by_name = {name.casefold(): class_id for class_id, name in classes.names.items()}
    valid_reviews = []
    for review in present_reviews:
        class_id = review.segment.class_id
        is_renumbered = ids_by_name.get(review.class_name.casefold(), class_id) != class_id
        if review.decision.is_label and (is_renumbered or class_id not in classes.names):
            cause = f"class {class_id} is no longer {review.class_name!r}"
            warnings.append(DatasetWarning(review.origin, None, cause, "skipped"))
        else:
            valid_reviews.append(review)
    return valid_reviews


def drop_unlisted_reviews(
    reviews: Iterable[ReviewRecord], warnings: list[DatasetWarning]
) -> list[ReviewRecord]:
    """Drop the labels of a default class whose id is offset because the dataset does not list it."""
    valid_reviews = []
    for review in reviews:
        class_id = review.segment.class_id
        if (
            review.decision.is_label
            and DEFAULT_CLASSES.names.get(class_id - UNLISTED_CLASS_OFFSET) == review.class_name
        ):
            cause = f"class {class_id} is a class of the starter model only"
            warnings.append(review.create_warning(cause, "correct it to a listed class to train on it"))
        else:
            valid_reviews.append(review)
    return valid_reviews
