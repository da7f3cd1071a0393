"""Parser of GOO-style `annotations.json`, which lies beside the images or an `images` directory."""

import json
from collections.abc import Container
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from kndar.companions.gaze.boxes import BOTTOM_RIGHT, TOP_LEFT
from kndar.core.arrays import Floats
from kndar.core.errors import InputError
from kndar.core.names import normalize_name
from kndar.core.types import Box
from kndar.datasets.tables.delimited_text import read_text
from kndar.storage import filesystem

MAX_IMAGE_COUNT = 50_000
# The value of `gazeIdx` when the gazed object is occluded.
NO_BOX_INDEX = -1
# The next three are in normalized coordinates. A point may lie slightly outside the image.
IMAGE_CENTRE = 0.5
MAX_OFFSET_FROM_CENTRE = 0.55
FALLBACK_BOX_HALF_SIZE = 0.02


class _AnnotationSchema(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True)


class _BoxesSchema(_AnnotationSchema):
    bboxes: Annotated[list[Box], Field(min_length=1)]
    """The boxes of the objects, followed by that of the head."""


class _RenderParametersSchema(_AnnotationSchema):
    person: str | None = Field(default=None, alias="hum")


class _EntrySchema(_AnnotationSchema):
    """One entry of the file, in pixels. The aliases are the field names of the GOO dataset."""

    filename: str
    width: float = Field(gt=0)
    height: float = Field(gt=0)
    boxes: _BoxesSchema = Field(alias="ann")
    gazed_box_index: int = Field(alias="gazeIdx", ge=NO_BOX_INDEX)
    eye_x: float = Field(alias="hx")
    eye_y: float = Field(alias="hy")
    gaze_x: float = Field(alias="gaze_cx")
    gaze_y: float = Field(alias="gaze_cy")
    driver: str | None = None
    render_parameters: _RenderParametersSchema = Field(default=_RenderParametersSchema(), alias="envparams")


@dataclass(frozen=True)
class GazeAnnotation:
    """The ground truth of one image. Points and boxes are normalized by its width and height."""

    filename: str
    uri: str
    person: str | None
    head_box: Floats
    eye_point: Floats
    """The midpoint between the eyes."""
    gaze_point: Floats
    object_boxes: Floats
    gazed_box_index: int | None
    """An index into `object_boxes`, or None if the gazed object is occluded."""

    @property
    def gazed_box(self) -> Floats:
        """The box of the gazed object, or a small box around `gaze_point` if it has none."""
        if self.gazed_box_index is None:
            top_left = self.gaze_point - FALLBACK_BOX_HALF_SIZE
            bottom_right = self.gaze_point + FALLBACK_BOX_HALF_SIZE
            return np.append(top_left, bottom_right)
        return self.object_boxes[self.gazed_box_index]


def read_annotations(location: str) -> list[GazeAnnotation]:
    """Parse and validate `location`, which is a JSON file or a directory with `annotations.json`."""
    uri = filesystem.resolve_uri(location)
    if not uri.lower().endswith(".json"):
        uri = filesystem.join_uri(uri, "annotations.json")
    try:
        entries = json.loads(read_text(uri))
    except json.JSONDecodeError as error:
        raise InputError(f"{uri}, line {error.lineno}: not valid JSON ({error.msg})") from error
    if not isinstance(entries, list) or not 0 < len(entries) <= MAX_IMAGE_COUNT:
        raise InputError(f"{uri}: must be a list of 1 to {MAX_IMAGE_COUNT} entries, one for each image")
    directory = filesystem.get_parent_uri(uri)
    existing_paths = filesystem.list_files(directory)
    annotations = []
    for ordinal, entry in enumerate(entries, start=1):
        try:
            annotations.append(_convert_entry(_EntrySchema.model_validate(entry), directory, existing_paths))
        except ValidationError as error:
            first_error = error.errors()[0]
            field_path = ".".join(map(str, first_error["loc"])) or "value"
            raise InputError(f"{uri}, entry {ordinal}: {field_path}: {first_error['msg'].lower()}") from error
        except ValueError as error:
            raise InputError(f"{uri}, entry {ordinal}: {error}") from error
    return annotations


def _convert_entry(entry: _EntrySchema, directory: str, existing_paths: Container[str]) -> GazeAnnotation:
    size_px = np.array([entry.width, entry.height])
    boxes = np.array(entry.boxes.bboxes) / np.tile(size_px, 2)
    object_count = len(boxes) - 1
    head_box_index = object_count
    eye_point = np.array([entry.eye_x, entry.eye_y]) / size_px
    gaze_point = np.array([entry.gaze_x, entry.gaze_y]) / size_px

    if entry.gazed_box_index >= object_count:
        raise ValueError(
            f"gazeIdx is {entry.gazed_box_index}, but only {object_count} boxes precede the head box"
        )
    required_boxes = boxes[[entry.gazed_box_index, head_box_index]]
    if (required_boxes[:, BOTTOM_RIGHT] <= required_boxes[:, TOP_LEFT]).any():
        raise ValueError("the gazed box and the head box must be left, top, right, bottom")
    offsets_from_centre = np.abs(np.append(eye_point, gaze_point) - IMAGE_CENTRE)
    if not (offsets_from_centre <= MAX_OFFSET_FROM_CENTRE).all():
        raise ValueError(
            f"the head or the gaze point is outside the {entry.width:g} x {entry.height:g} image"
        )

    filename = entry.filename.replace("\\", "/")
    path = filename if filename in existing_paths else f"images/{filename}"
    person = normalize_name(entry.driver or entry.render_parameters.person or "")
    return GazeAnnotation(
        filename=filename,
        uri=f"{directory}/{path}",
        person=person or None,
        head_box=boxes[head_box_index],
        eye_point=eye_point,
        gaze_point=gaze_point,
        object_boxes=boxes[:object_count],
        gazed_box_index=None if entry.gazed_box_index == NO_BOX_INDEX else entry.gazed_box_index,
    )
