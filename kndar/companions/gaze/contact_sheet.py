"""A contact sheet of evaluated examples, with the ground truth in green and the prediction in red."""

from collections.abc import Sequence
from itertools import batched

import cv2
import numpy as np

from kndar.companions.gaze.boxes import BOTTOM_RIGHT, TOP_LEFT
from kndar.companions.gaze.examples import encode_image
from kndar.companions.gaze.metrics import EvaluatedExample
from kndar.core.arrays import Floats, Pixels

COLUMN_COUNT = 4
TILE_SIZE_PX = (400, 300)
TRUTH_RGB = (60, 220, 60)
PREDICTION_RGB = (255, 60, 60)
MAX_HEATMAP_OPACITY = 0.7


def render_contact_sheet(evaluated_examples: Sequence[EvaluatedExample]) -> bytes:
    """Return a JPEG with one tile for each example, showing its heatmap, gaze points and boxes."""
    tiles = [_render_tile(evaluated) for evaluated in evaluated_examples]
    blank_tile_count = -len(tiles) % COLUMN_COUNT
    tiles += [np.zeros_like(tiles[0])] * blank_tile_count
    sheet = np.vstack([np.hstack(row) for row in batched(tiles, COLUMN_COUNT, strict=True)])
    return encode_image(".jpg", cv2.cvtColor(sheet, cv2.COLOR_RGB2BGR))


def _render_tile(evaluated: EvaluatedExample) -> Pixels:
    annotation = evaluated.example.annotation
    estimate = evaluated.estimate
    image = cv2.resize(evaluated.example.decode_input().image, TILE_SIZE_PX)
    heatmap = cv2.resize(estimate.heatmap / estimate.heatmap.max(), TILE_SIZE_PX)
    opacity = MAX_HEATMAP_OPACITY * heatmap[..., None]
    tile = (image * (1 - opacity) + opacity * PREDICTION_RGB).astype(np.uint8)
    _draw_gaze(tile, annotation.eye_point, annotation.gaze_point, annotation.gazed_box[None], TRUTH_RGB)
    _draw_gaze(tile, annotation.eye_point, estimate.gaze_point, estimate.boxes, PREDICTION_RGB)
    return tile


def _draw_gaze(
    tile: Pixels, eye_point: Floats, gaze_point: Floats, boxes: Floats, colour: tuple[int, int, int]
) -> None:
    cv2.line(tile, _to_pixels(eye_point), _to_pixels(gaze_point), colour, thickness=2, lineType=cv2.LINE_AA)
    for box in boxes:
        cv2.rectangle(tile, _to_pixels(box[TOP_LEFT]), _to_pixels(box[BOTTOM_RIGHT]), colour, thickness=1)


def _to_pixels(normalized_point: Floats) -> list[int]:
    return np.rint(normalized_point * TILE_SIZE_PX).astype(int).tolist()
