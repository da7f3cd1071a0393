"""Measure the latency of the review page and of a large report, and write the table of docs/review.md.

python benchmarks/review.py VIDEO    # a minute of 1080p cabin video
"""

import itertools
import random
import shutil
import statistics
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from common import publish_table
from playwright.sync_api import sync_playwright

from kndar import api
from kndar.core.types import Event, Segment, Span
from kndar.datasets.classes import DEFAULT_CLASSES
from kndar.datasets.dataset import Dataset, Recording
from kndar.outputs.report.page import render_page
from kndar.outputs.result_files import read_results, write_results
from kndar.outputs.run_results import Explanation, RecordingResult, RunResults
from kndar.review.queue import iterate_review_queue

DECISION_DELAY_MS = 2000
DECISION_COUNT = 20
EVENT_COUNT = 50_000
EVENTS_PER_RECORDING = 25
RECORDING_DURATION_S = 1800
DRIVER_COUNT = 200
QUEUE_BATCH_SIZE = 8
# JavaScript that uses the global variables of kndar/review/web/.
IS_NEXT_CLIP_PLAYING = (
    "(previousSubject) => getCurrentItem()?.subject !== previousSubject"
    " && playback.isReady && video.readyState > 2 && !video.paused"
)
EXPLANATION = Explanation(
    sketch=[[10 + 8 * joint_index, 50] for joint_index in range(11)],
    reasons=["height of the left wrist (dash)"] * 3,
)


@contextmanager
def record_duration(durations_s, key):
    """Store the wall time of the `with` block in `durations_s[key]`."""
    start_time = time.perf_counter()
    yield
    durations_s[key] = time.perf_counter() - start_time


def measure_clip_latency(page, directory, video):
    """Confirm events in four copies of `video`. Return the seconds until a clip plays, by row name."""
    dataset = directory / "dataset"
    dataset.mkdir()
    for hour in range(10, 14):
        shutil.copy(video, dataset / f"20270104_{hour}0000_NI.mp4")
    durations_s = {}
    latencies_s = {}
    with api.review(dataset, out=directory / "store") as server:
        with record_duration(durations_s, "the first clip plays"):
            page.goto(server.url)
            page.wait_for_function(IS_NEXT_CLIP_PLAYING, arg="")
        for index in range(DECISION_COUNT):
            page.wait_for_timeout(DECISION_DELAY_MS)
            subject = page.evaluate("getCurrentItem().subject")
            with record_duration(latencies_s, index):
                page.keyboard.press("y")
                page.wait_for_function(IS_NEXT_CLIP_PLAYING, arg=subject)
    durations_s[f"the next clip plays, median of {DECISION_COUNT}"] = statistics.median(latencies_s.values())
    durations_s["the same, at worst"] = max(latencies_s.values())
    return durations_s


def generate_recording_result(video_id, rng):
    """Return a result with one event of a random class and confidence in each of its first minutes."""
    events = []
    for minute in range(EVENTS_PER_RECORDING):
        class_id = rng.randint(1, 7)
        segment = Segment(video_id, class_id, 60 * minute, 60 * minute + 5)
        events.append(Event(segment, rng.random(), DEFAULT_CLASSES.tracks[class_id], runner_up=(None, 0.2)))
    details = {"started_at": f"2027-01-{1 + video_id % 28:02} 08:00"}
    return RecordingResult(
        recording=Recording(video_id, f"driver {video_id % DRIVER_COUNT}", (), details=details),
        status="complete",
        error_messages=[],
        duration_s=RECORDING_DURATION_S,
        observed=[Span(0, RECORDING_DURATION_S)],
        visible_fractions={},
        model="synthetic",
        driver_in_training=False,
        events=events,
        explanations=[EXPLANATION] * EVENTS_PER_RECORDING,
        tracks=DEFAULT_CLASSES.tracks,
    )


def measure_large_run(page, directory):
    """Return the seconds of each step of reviewing and reporting `EVENT_COUNT` events, by row name."""
    rng = random.Random(0)
    recording_count = EVENT_COUNT // EVENTS_PER_RECORDING
    recording_results = [generate_recording_result(video_id, rng) for video_id in range(recording_count)]
    recordings = [result.recording for result in recording_results]
    dataset = Dataset("set", (), DEFAULT_CLASSES)
    run_results = RunResults("r", dataset, DEFAULT_CLASSES, [], recording_results, metrics=None)
    write_results(str(directory), run_results)
    report_path = directory / "report.html"

    durations_s = {}
    with record_duration(durations_s, "reading them and ordering the queue"):
        queue = iterate_review_queue(read_results(str(directory), recordings).results)
        list(itertools.islice(queue, QUEUE_BATCH_SIZE))
    with record_duration(durations_s, "the next items of the queue"):
        list(itertools.islice(queue, QUEUE_BATCH_SIZE))
    with record_duration(durations_s, "writing the report"):
        report_path.write_text(render_page(run_results))
    with record_duration(durations_s, "opening it"):
        page.goto(report_path.as_uri())
    with record_duration(durations_s, "choosing a driver in it"):
        page.select_option("#driver", "driver 7")
        page.wait_for_function("() => filters.driver")
    return {f"{EVENT_COUNT:,} events: {step}": elapsed_s for step, elapsed_s in durations_s.items()}


def main(video):
    with tempfile.TemporaryDirectory() as scratch_directory, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        durations_s = measure_clip_latency(page, Path(scratch_directory), video)
        durations_s |= measure_large_run(page, Path(scratch_directory))
    rows = [[row_name, f"{elapsed_s:.2f}"] for row_name, elapsed_s in durations_s.items()]
    publish_table("review.md", "speed", ["until", "seconds"], rows)


if __name__ == "__main__":
    main(sys.argv[1])
