"""A short video of one synthetic driver, for checking an installation."""

from kndar.demo.action_script import ACTIONS, DRIVING
from kndar.demo.cabin_drawing import SIZE_PX, draw_cabin, draw_person
from kndar.demo.generator import CAMERAS, DRIVERS
from kndar.video.writer import encode_mp4

FPS = 30
POSTURE_DURATION_S = 5
PHONE_CALL_POSTURE = ACTIONS[2]


def generate_sample_video(seconds: int) -> bytes:
    """Return an MP4 file that repeats three postures: driving, a phone call, and driving."""
    camera = CAMERAS["Dashboard"]
    driver = next(iter(DRIVERS.values()))
    images = []
    for posture in (DRIVING, PHONE_CALL_POSTURE, DRIVING):
        image = draw_cabin(camera, passenger=None)
        draw_person(image, driver, camera, posture)
        images.append(image)
    frames_per_posture = POSTURE_DURATION_S * FPS
    frames = (images[index // frames_per_posture % len(images)] for index in range(seconds * FPS))
    return encode_mp4(frames, SIZE_PX, FPS)
