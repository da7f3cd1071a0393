"""Synthetic drivers who look at fixed regions of the cabin, as a dataset with GOO-style annotations."""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

import cv2
import numpy as np

from kndar.core.arrays import Floats, Pixels
from kndar.demo.action_script import ACTIONS, DRIVING
from kndar.demo.cabin_drawing import SIZE_PX, DemoCamera, DrawnPerson, draw_cabin, draw_person
from kndar.demo.generator import PASSENGER
from kndar.storage import filesystem

CAMERA = DemoCamera(parallax=0, zoom=1, shift_px=(0, 0))
GAZE_REGIONS = {
    "road": (0.82, 0.08, 0.98, 0.36),
    "mirror": (0.32, 0.02, 0.46, 0.14),
    "console": (0.28, 0.62, 0.44, 0.92),
    "phone": (0.72, 0.74, 0.82, 0.96),
}
"""The left, top, right and bottom of each region, as fractions of the image."""
REGION_COLOUR = (35, 40, 50)
GAZE_NOISE_STD = 0.1
# As a fraction of the shoulder width.
HEAD_RADIUS = 0.33


class GazeImage(NamedTuple):
    """An RGB image, with the positions of the head and of the gaze target in pixels."""

    image: Pixels
    head_px: Floats
    target_px: Floats


def generate_driver(seed: int) -> DrawnPerson:
    """Return a driver with random colours, size and position."""
    rng = np.random.default_rng(seed)
    colours = [
        np.array([238, 198, 172]) - rng.random() * np.array([100, 105, 105]),
        rng.uniform(0.15, 1) * np.array([165, 120, 70]),
        rng.uniform(40, 220, 3),
    ]
    skin, hair, shirt = map(tuple, np.array(colours, int).tolist())
    neck_x, neck_y = rng.uniform((380, 140), (420, 160)).tolist()
    return DrawnPerson(skin, hair, shirt, rng.uniform(104, 128), (neck_x, neck_y))


def draw_gaze_image(driver: DrawnPerson, region: str, rng: np.random.Generator) -> GazeImage:
    """Draw `driver` in a random posture, looking at a random point of `GAZE_REGIONS[region]`."""
    image = draw_cabin(CAMERA, PASSENGER)
    corners_px = {name: np.reshape(box, (2, 2)) * SIZE_PX for name, box in GAZE_REGIONS.items()}
    for corners in corners_px.values():
        top_left, bottom_right = corners.astype(int).tolist()
        cv2.rectangle(image, top_left, bottom_right, REGION_COLOUR, thickness=3)
    postures = [DRIVING] * len(ACTIONS) + list(ACTIONS.values())
    posture = postures[rng.integers(len(postures))]
    head_x, head_y, _ = posture.head
    head_px = np.add(driver.neck_px, driver.shoulders_px * np.array([head_x, head_y]))
    target_px = np.asarray(rng.uniform(*corners_px[region]))
    direction = (target_px - head_px) / np.linalg.norm(target_px - head_px)
    noisy_direction = direction + rng.normal(0, GAZE_NOISE_STD, 2)
    draw_person(image, driver, CAMERA, posture, gaze_direction=noisy_direction)
    return GazeImage(image, head_px, target_px)


def write_gaze_dataset(directory: str, seeds: Iterable[int], images_per_driver: int) -> None:
    """Write `images/` and `annotations.json` for one driver per seed, who looks at each region in turn."""
    regions = list(GAZE_REGIONS)
    annotations = []
    for seed in seeds:
        driver = generate_driver(seed)
        rng = np.random.default_rng([seed, 1])
        for index in range(images_per_driver):
            region_index = index % len(regions)
            gaze_image = draw_gaze_image(driver, regions[region_index], rng)
            file_name = f"{seed}-{index}.jpg"
            _, jpeg = cv2.imencode(".jpg", cv2.cvtColor(gaze_image.image, cv2.COLOR_RGB2BGR))
            filesystem.write_bytes(filesystem.join_uri(directory, "images", file_name), jpeg.tobytes())
            annotation = {"filename": file_name, "driver": seed, "gazeIdx": region_index}
            annotations.append(annotation | _describe_geometry(gaze_image, driver))
    filesystem.write_bytes(
        filesystem.join_uri(directory, "annotations.json"), json.dumps(annotations).encode()
    )


def _describe_geometry(gaze_image: GazeImage, driver: DrawnPerson) -> dict[str, Any]:
    """Return the annotation fields that are in pixels. The last of the boxes is the head."""
    width, height = SIZE_PX
    head_x, head_y = gaze_image.head_px.tolist()
    target_x, target_y = gaze_image.target_px.tolist()
    radius_px = HEAD_RADIUS * driver.shoulders_px
    region_boxes = np.multiply(list(GAZE_REGIONS.values()), (width, height, width, height)).tolist()
    head_box = [head_x - radius_px, head_y - radius_px, head_x + radius_px, head_y + radius_px]
    return {
        "ann": {"bboxes": [*region_boxes, head_box]},
        "hx": head_x,
        "hy": head_y,
        "gaze_cx": target_x,
        "gaze_cy": target_y,
        "width": width,
        "height": height,
    }
