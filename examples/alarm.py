"""An alarm that rings until it has counted COUNT repetitions (default 10) of a taught gesture.

python examples/alarm.py STORE KEYPOINTS.parquet "jumping jack" [COUNT]

This example reads key points from a file. A live pose estimator can call `push` in the same way.
"""

import sys

from kndar import api


def read_frames(path):
    """Yield the time in seconds and the (x, y) position of each joint, for each row of a key point file."""
    for row in api.read_table(path).to_pylist():
        joint_names = [column.removesuffix("_x") for column in row if column.endswith("_x")]
        yield row["t_s"], {name: (row[f"{name}_x"], row[f"{name}_y"]) for name in joint_names}


def main(store, keypoints_path, gesture, target_count="10"):
    """Print each repetition. Exit with status 1 if `gesture` occurs fewer than `target_count` times."""
    spotter = api.gesture_spotter(store, targets={gesture: int(target_count)})
    print("\aRinging.")
    for t_s, joints in read_frames(keypoints_path):
        for repetition in spotter.push(t_s, joints):
            print(f"{repetition.name}: {spotter.counts[repetition.name]}")
        if spotter.reached:
            print(f"Stopped at {t_s:.1f} s. Good morning.")
            return
    sys.exit("Still ringing.")


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
