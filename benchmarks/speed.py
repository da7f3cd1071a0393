"""Time extraction against a MediaPipe script, as whole commands, and write the tables of docs/performance.md.

python benchmarks/speed.py VIDEOS --peer "PYTHON SCRIPT" [--encodings WORD...]
"""

import argparse
import multiprocessing
import shlex
import tempfile
import time
from pathlib import Path

import av
import numpy as np
import pyarrow.parquet as pq
from common import measure_command, publish_table, run_kndar

from kndar.core.grid import resample
from kndar.pose.keypoints import compute_agreement, to_joint_array

PAGE = "performance.md"
REFERENCE_COMMAND = "extract --config exact"
EXTRACT_COMMANDS = (REFERENCE_COMMAND, "extract", "extract --config fast")
VIDEO_DURATION_S = 60
SAMPLE_HZ = 6


def decode_every_frame(path):
    """Decode a video on one thread, and return the time of its last frame."""
    with av.open(str(path)) as container:
        container.streams.video[0].codec_context.thread_count = 1
        return max(frame.time for frame in container.decode(video=0))


def measure_decoding_s(videos):
    """Return the time to decode all `videos`, with one process for each core."""
    start_time = time.perf_counter()
    with multiprocessing.Pool() as pool:
        pool.map(decode_every_frame, videos, chunksize=1)
    return time.perf_counter() - start_time


def measure_peer_s(peer_command, videos):
    """Return the wall time of `peer_command`, with `videos` as its arguments."""
    return measure_command(*shlex.split(peer_command), *videos).elapsed_s


def read_resampled_joints(stream):
    """Return the joints of an element of `streams` in the result of `extract`, on a grid of `SAMPLE_HZ`."""
    table = pq.read_table(stream["keypoints"])
    return resample(table["t_s"].to_numpy(), to_joint_array(table), VIDEO_DURATION_S * SAMPLE_HZ, SAMPLE_HZ)


def measure_kndar(videos, commands):
    """Run each command with an empty store. Return the wall times and the joints of each video, by command.

    Only the `EXTRACT_COMMANDS` have joints.
    """
    durations_s = {}
    joints = {}
    with tempfile.TemporaryDirectory() as dataset:
        rows = "".join(f"{index},{index},dash,{video.resolve()}\n" for index, video in enumerate(videos))
        Path(dataset, "recordings.csv").write_text(f"video_id,driver,view,path\n{rows}")
        for index, command in enumerate(commands):
            measurement = run_kndar(*command.split(), dataset, "--out", f"{dataset}/store-{index}")
            durations_s[command] = measurement.elapsed_s
            if command in EXTRACT_COMMANDS:
                joints[command] = [read_resampled_joints(stream) for stream in measurement.result["streams"]]
    return durations_s, joints


def benchmark_commands(videos, peer_command):
    """Compare each command with the peer and with decoding alone, and its key points with `exact`'s."""
    peer_s = measure_peer_s(peer_command, videos)
    durations_s, joints = measure_kndar(videos, (*EXTRACT_COMMANDS, "predict"))
    decoding_s = measure_decoding_s(videos)

    def format_row(name, elapsed_s, agreement=""):
        speedup = peer_s / elapsed_s
        return [name, f"{elapsed_s:.0f}", f"{speedup:.2f}x", f"{elapsed_s / decoding_s:.2f}x", agreement]

    rows = [format_row("the MediaPipe script", peer_s)]
    for command, elapsed_s in durations_s.items():
        agreement = ""
        if command in joints:
            agreements = list(map(compute_agreement, joints[command], joints[REFERENCE_COMMAND], strict=True))
            agreement = f"{np.mean(agreements):.1%}"
        rows.append(format_row(f"`{command}`", elapsed_s, agreement))
    rows.append(format_row("decoding every frame, and no more", decoding_s))
    header = ["", "seconds", "speed against the script", "time against decoding", "samples near `exact`"]
    publish_table(PAGE, "speed", header, rows)


def benchmark_encodings(videos, peer_command, encodings):
    """Measure the speedup over the peer on the videos whose names contain each of `encodings`."""
    rows = []
    for encoding in encodings:
        matching_videos = [video for video in videos if encoding in video.name]
        peer_s = measure_peer_s(peer_command, matching_videos)
        durations_s, _joints = measure_kndar(matching_videos, EXTRACT_COMMANDS)
        rows.append([encoding, *(f"{peer_s / elapsed_s:.2f}x" for elapsed_s in durations_s.values())])
    publish_table(PAGE, "encodings", ["encoding", "`exact`", "default", "`fast`"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video_directory", type=Path, help="a directory of MP4 files of one minute each")
    parser.add_argument("--peer", required=True, help="a command that takes videos and prints JSON")
    parser.add_argument(
        "--encodings", nargs="+", default=("dashcam", "bframes", "fleet"), help="substrings of the file names"
    )
    arguments = parser.parse_args()
    videos = sorted(arguments.video_directory.glob("*.mp4"))
    benchmark_commands(videos, arguments.peer)
    benchmark_encodings(videos, arguments.peer, arguments.encodings)


if __name__ == "__main__":
    main()
