"""Divide the classes into tracks, each of which has its own scorers and decoder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from kndar.datasets.labels.coverage import restrict_to_track
from kndar.decoding.tracks import assign_tracks
from kndar.pipeline.training.columns import Columns
from kndar.pipeline.training.inputs import TrainingInputs
from kndar.scorers.training_data import TrainingData, TrainingExample


@dataclass(frozen=True)
class TrackTask:
    """The training data and scorer columns of one track."""

    name: str
    data: TrainingData
    """The examples, without the labels of other tracks."""
    columns: Mapping[str, Columns]
    """The columns of each scorer, by a title that is unique in the model."""


def divide_into_tracks(
    inputs: TrainingInputs, examples: Sequence[TrainingExample], columns: Mapping[str, Columns]
) -> list[TrackTask]:
    """Assign the classes of `examples` to tracks, and return a task for each track."""
    prior_tracks = {
        class_id: track for track, decoder in inputs.prior_decoders.items() for class_id in decoder.class_ids
    }
    declared_tracks = {**prior_tracks, **inputs.dataset.classes.tracks}
    tracks = assign_tracks((example.recording for example in examples), declared_tracks, prior_tracks)
    all_class_ids = {class_id for class_ids in tracks.values() for class_id in class_ids}
    tasks = []
    for track, class_ids in tracks.items():
        other_class_ids = all_class_ids.difference(class_ids)
        track_examples = tuple(
            replace(example, recording=restrict_to_track(example.recording, other_class_ids))
            for example in examples
        )
        suffix = f" ({track})" if len(tracks) > 1 else ""
        track_columns = {title + suffix: scorer_columns for title, scorer_columns in columns.items()}
        tasks.append(
            TrackTask(track, TrainingData(track_examples, class_ids, inputs.settings), track_columns)
        )
    return tasks
