"""The feature columns that the zero-shot model reads of one view."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from kndar.core.arrays import Floats, Ints
from kndar.core.types import POSE, Stream
from kndar.features.columns import Column, values_of
from kndar.pose.joints import SIDES
from kndar.readers.image import parse_appearance_vectors
from kndar.readers.scene import BODY, FACE
from kndar.scorers.model import DriverBaseline, PromptEmbeddings

FEATURE_GROUPS = ("posture", "face", "eyes", "scenes")
EYE_MEASURES = tuple(f"{side}_{name}" for name in ("eye_open", "lid_gap") for side in SIDES)
ARM_MEASURES = tuple(
    f"{side}_{name}" for side in SIDES for name in ("wrist_x", "wrist_y", "wrist_seen", "hand_to_face")
)
MEASURES = (
    *EYE_MEASURES,
    *ARM_MEASURES,
    "mouth_gape",
    "mouth_stretch",
    "yaw_deg",
    "pitch_deg",
    "head_yaw",
    "nose_y",
    "shoulders_x",
)
CROPS = (BODY, FACE)


@dataclass(frozen=True, kw_only=True)
class ViewFeatures:
    """One view of a recording's feature table. `features[measure]` is that measure at each step."""

    table: pa.Table
    view: str
    sample_hz: float
    prompt_embeddings: PromptEmbeddings
    baseline: DriverBaseline

    def __getitem__(self, measure: str) -> Floats:
        return values_of(self.table, [Column(Stream(POSE, self.view), measure)])[:, 0]

    def get_baseline(self, measure: str) -> float:
        """Return the driver's baseline of `measure`, or NaN if it was never observed."""
        return self.baseline.measures.get(measure, np.nan)

    def compute_deviation(self, measure: str) -> Floats:
        """Return `measure` minus its baseline, at each step."""
        return self[measure] - self.get_baseline(measure)

    def compute_similarity(self, crop: str, direction: Floats) -> Floats:
        """Return the projection of the latest embedding of `crop` onto `direction`, at each step.

        It is NaN before the first embedding, and while the driver is not visible.
        """
        rows, embeddings = self._embeddings[crop]
        projections = np.append(np.nan, embeddings @ direction if len(rows) else [])
        latest_index = np.searchsorted(rows, np.arange(len(self.table)), side="right")
        return np.where(np.isnan(self["shoulders_x"]), np.nan, projections[latest_index])

    @cached_property
    def _embeddings(self) -> dict[str, tuple[Ints, Floats]]:
        return {crop: decode_embeddings(self.table, self.view, crop) for crop in CROPS}


def list_measure_columns(view: str) -> tuple[Column, ...]:
    return tuple(Column(Stream(POSE, view), measure) for measure in MEASURES)


def list_columns(view: str) -> tuple[Column, ...]:
    return (*list_measure_columns(view), *(Column(Stream("scene", view), crop) for crop in CROPS))


def decode_embeddings(table: pa.Table, view: str, crop: str) -> tuple[Ints, Floats]:
    """Return the indices of the rows that have an image embedding of `crop`, and those embeddings."""
    name = str(Column(Stream("scene", view), crop))
    column = table[name] if name in table.column_names else pa.chunked_array([], pa.binary())
    return parse_appearance_vectors(column)
