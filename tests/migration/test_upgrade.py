"""The revisions of a format 2 store."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from kndar import api
from kndar.core.errors import WriteRefusedError
from kndar.storage import filesystem
from tests.migration.releases import check_out_release, run_with_release

SENSOR_SCRIPT = """
import json, pathlib, sys
from kndar import api

root = pathlib.Path(sys.argv[1])
settings = api.load_settings([], ["features.groups=original", "train.trees=10"])
events = api.run(root / "dataset", root / "dataset", out=root / "store", settings=settings).events
(root / "expected.json").write_text(json.dumps(events.drop_columns("run").to_pylist()))
"""


def write_sensor_dataset(directory):
    """Write two recordings in which an accelerometer vibrates from 5 s to 10 s."""
    directory.mkdir()
    times_s = np.arange(20 * 40) / 40
    vibration = ((times_s >= 5) & (times_s < 10)) * np.sin(25 * times_s)
    for seed in (1, 2):
        values = vibration + np.random.default_rng(seed).normal(0, 0.05, len(times_s))
        pq.write_table(pa.table({"t_s": times_s, "up": values}), directory / f"{seed}.parquet")
    (directory / "recordings.csv").write_text(
        "video_id,driver,view,kind,path\n1,ann,box,sensors,1.parquet\n2,bob,box,sensors,2.parquet"
    )
    (directory / "labels.txt").write_text("1 1 5 10\n2 1 5 10")


def test_sensor_model_of_original_group_returns_same_events_with_expired_table(tmp_path):
    write_sensor_dataset(tmp_path / "dataset")
    check_out_release("d97acb4", tmp_path / "code")
    run_with_release(tmp_path / "code", SENSOR_SCRIPT, tmp_path)
    (tmp_path / "dataset/1.parquet").unlink()
    events = api.predict(tmp_path / "dataset", out=tmp_path / "store").events
    assert events["video_id"].to_pylist() == [1, 2]
    assert events.drop_columns("run").to_pylist() == json.loads((tmp_path / "expected.json").read_text())


def test_open_store_at_earlier_revision_without_write_access_succeeds(tmp_path, monkeypatch):
    def reject_write(uri, content):
        raise WriteRefusedError(uri)

    (tmp_path / "store.json").write_text('{"format_version": 2}')
    monkeypatch.setattr(filesystem, "write_bytes", reject_write)
    assert api.list_models(out=tmp_path).models == []
