"""A third-party reader, feature group and scorer that detect whether the cabin light is on."""

import json
from typing import ClassVar

import numpy as np
import pyarrow as pa

from kndar.plugin_api import FeatureGroup, Features, Fitted, Reader, Scorer, resample, values_of


class Brightness(Reader):
    """Measures the mean brightness of each frame."""

    name = "brightness"
    schema: ClassVar = {"level": pa.float32()}
    settings = ("video.sample_hz", "plugins.options.side_px")

    def __init__(self, shard, settings, device):
        super().__init__(shard, settings, device)
        self.side_px = settings.plugins.options.get("side_px", 16)

    def read(self, frame, joints):
        self.rows.append({"t_s": frame.t_s, "level": frame.grey(self.side_px).mean()})


class Light(FeatureGroup):
    """Resamples the brightness onto the recording's time steps, as a stream of kind "light"."""

    name = "light"
    inputs = ("brightness",)
    stream_kind = "light"

    def features(self, data):
        table = data.readings["brightness"]
        levels = resample(table["t_s"].to_numpy(), table["level"].to_numpy(), data.steps, data.sample_hz)
        valid_mask = ~np.isnan(levels)
        return Features({"level": levels}, valid_mask)


class NearestMean(Scorer):
    """Scores each class by how near the brightness is to that class's mean in training."""

    name = "nearest mean"
    inputs = ("light",)
    suffix = "json"
    in_words = "the cabin light"

    @classmethod
    def fit(cls, training, columns, splits):
        for split in splits:
            yield Fitted([fit_class_means(training, columns, groups) for groups in split.left_out])

    def probabilities(self, table):
        class_means = json.loads(self.content)
        similarities = 1 / (1 + (values_of(table, self.columns) - class_means) ** 2)
        return similarities / similarities.sum(axis=1, keepdims=True)


def fit_class_means(training, columns, excluded_groups):
    """Return the mean brightness of each class as JSON, from the examples outside `excluded_groups`."""
    level_arrays = []
    target_arrays = []
    for example in training.examples:
        if example.group not in excluded_groups:
            table, example_targets, rows = training.labelled_rows(example, columns)
            level_arrays.append(values_of(table, columns, rows)[:, 0])
            target_arrays.append(example_targets[rows])
    levels = np.concatenate(level_arrays)
    targets = np.concatenate(target_arrays)
    class_means = [float(levels[targets == target].mean()) for target in np.unique(targets)]
    return json.dumps(class_means).encode()
