"""The demo's drivers, as a dataset in the AI City layout."""

from typing import NamedTuple

from kndar.core.arrays import Pixels
from kndar.datasets.classes import EDITIONS
from kndar.demo.action_script import compute_posture, generate_script
from kndar.demo.cabin_drawing import SIZE_PX, DemoCamera, DrawnPerson, draw_cabin, draw_person
from kndar.storage import filesystem
from kndar.video.writer import encode_mp4

FPS = 12
TAIL_S = 3
"""The duration of a video after its last action."""
DRIVERS = {
    10001: DrawnPerson((224, 176, 148), (70, 45, 30), (60, 110, 170), 118, (400, 150)),
    10002: DrawnPerson((150, 102, 72), (25, 20, 20), (190, 70, 60), 126, (415, 156)),
    10003: DrawnPerson((238, 198, 172), (165, 120, 60), (70, 140, 90), 108, (390, 146)),
    10004: DrawnPerson((196, 146, 108), (40, 32, 30), (205, 170, 70), 114, (408, 153)),
}
HELD_OUT_DRIVER = 10004
PASSENGER = DrawnPerson((215, 165, 135), (90, 60, 40), (130, 90, 160), 62, (120, 120))
CAMERAS = {
    "Dashboard": DemoCamera(parallax=0, zoom=1, shift_px=(0, 0)),
    "Rear_view": DemoCamera(parallax=0.18, zoom=0.9, shift_px=(-10, 10)),
    "Right_side_window": DemoCamera(parallax=0.4, zoom=1.05, shift_px=(5, 0)),
}


class DemoVideoSpec(NamedTuple):
    """One video to render. `driver` is a key of `DRIVERS`, and `camera` a key of `CAMERAS`."""

    uri: str
    driver: int
    camera: str


def prepare_demo(training_uri: str, test_uri: str) -> list[DemoVideoSpec]:
    """Write the labels of both datasets, and return the videos that do not exist yet."""
    classes = "".join(f"{class_id} {name}\n" for class_id, name in EDITIONS["aicity2024"].names.items())
    specs = []
    for driver in DRIVERS:
        dataset_uri = test_uri if driver == HELD_OUT_DRIVER else training_uri
        filesystem.write_bytes(filesystem.join_uri(dataset_uri, "classes.txt"), classes.encode())
        directory = filesystem.join_uri(dataset_uri, f"user_id_{driver}")
        rows = ["Filename,Camera View,Activity Type,Start Time,End Time,Label (Primary),Appearance Block"]
        for camera in CAMERAS:
            video_uri = filesystem.join_uri(directory, f"{camera}_user_id_{driver}_NoAudio_1.MP4")
            specs.append(DemoVideoSpec(video_uri, driver, camera))
            for class_id, start_s, end_s in generate_script(driver):
                times = f"{_format_time(start_s)},{_format_time(end_s)}"
                rows.append(f"{camera}_user_id_{driver}_1,{camera},Synthetic,{times},Class {class_id},None")
        filesystem.write_bytes(
            filesystem.join_uri(directory, f"user_id_{driver}.csv"), "\n".join(rows).encode()
        )
    return [spec for spec in specs if not filesystem.get_file_info(spec.uri)]


def draw_video(spec: DemoVideoSpec) -> None:
    """Render the driver's scripted actions from one camera, and write the MP4 file to `spec.uri`."""
    camera = CAMERAS[spec.camera]
    script = generate_script(spec.driver)
    cabin = draw_cabin(camera, PASSENGER)

    def draw_frame(index: int) -> Pixels:
        image = cabin.copy()
        draw_person(image, DRIVERS[spec.driver], camera, compute_posture(script, index / FPS, spec.driver))
        return image

    frame_count = (script[-1].end_s + TAIL_S) * FPS
    frames = map(draw_frame, range(frame_count))
    filesystem.write_bytes(spec.uri, encode_mp4(frames, SIZE_PX, FPS))


def _format_time(t_s: int) -> str:
    """Return a time of less than an hour as `0:mm:ss`."""
    minutes, seconds = divmod(t_s, 60)
    return f"0:{minutes:02}:{seconds:02}"
