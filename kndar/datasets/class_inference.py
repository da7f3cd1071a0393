"""Infer the classes of a dataset that does not declare them, from its labels and reviews."""

from collections.abc import Iterable, Sequence

from kndar.core.errors import InputError
from kndar.datasets.classes import DEFAULT_CLASSES, EDITIONS, MAX_CLASSES, Classes, detect_edition
from kndar.datasets.labels.label_tables import LabelRow
from kndar.datasets.reviews.records import ReviewRecord

LabelOrReview = LabelRow | ReviewRecord


def collect_class_ids(records: Iterable[LabelOrReview]) -> set[int]:
    """Return the distinct class ids of `records`."""
    return {record.segment.class_id for record in records}


def matches_default_classes(records: Sequence[LabelOrReview]) -> bool:
    """Return whether all of `records` have ids of `DEFAULT_CLASSES`, and at least one has its name too."""
    names = DEFAULT_CLASSES.names
    has_default_name = any(
        names.get(record.segment.class_id) == record.class_name.casefold() for record in records
    )
    return has_default_name and collect_class_ids(records) <= {0, *names}


def infer_classes(
    dataset_uri: str, labels: Sequence[LabelRow], reviews: Sequence[ReviewRecord], may_be_aicity: bool
) -> Classes:
    """Return the classes of an AI City edition if `may_be_aicity` and the ids fit one, else those in use."""
    action_reviews = [review for review in reviews if review.decision.review != "clean"]
    class_ids = collect_class_ids([*labels, *action_reviews])
    if may_be_aicity and (edition := detect_edition(class_ids)):
        return EDITIONS[edition]
    if len(class_ids) > MAX_CLASSES:
        raise InputError(
            f"{dataset_uri}: its labels have {len(class_ids)} classes, over the limit of {MAX_CLASSES}"
        )
    names = dict(Classes.from_ids(class_ids).names)
    records: list[LabelOrReview] = [*labels, *reviews]
    for record in records:
        if record.class_name and record.segment.class_id in class_ids:
            names[record.segment.class_id] = record.class_name
    return Classes(names, declared=False)
