import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import pandas as pd
import pytest

import lowerlens as ll
from support import rows, written_trace

BUILDS = ("8", "9", "10", "11")


@pytest.fixture
def traces(tmp_path):
    """From build 10 on, a layer comes first and the second convolution takes twice as long."""
    for build in BUILDS:
        (folder := tmp_path / "traces" / build).mkdir(parents=True)
        ops = [("conv.out", 50_000), ("relu.out", 900), ("conv.out", 70_000)]
        ops = [("pad.out", 5000), *ops[:2], ("conv.out", 140_000)] if int(build) >= 10 else ops
        for process, speed in enumerate((0.99, 1, 1.01)):
            (folder / f"{process}.etdp").write_bytes(written_trace([(name, time * speed) for name, time in ops]))
    return tmp_path / "traces"


ROWS = 3 * (4 + 4 + 5 + 5)


def test_pandas_and_duckdb_read_the_dataset_and_the_change_is_placed(traces, tmp_path):
    history = ll.collect(traces, out := tmp_path / "history", device="lab/phone 1")
    assert len(pd.read_parquet(out)) == len(history.ops) == ROWS
    query = "select distinct device from read_parquet(?, hive_partitioning = true)"
    assert duckdb.execute(query, [f"{out}/*/*/*.parquet"]).fetchall() == [("lab/phone 1",)]
    assert rows(history.changes, "build", "op", "verdict") == [
        ("10", "pad.out", "added"),
        ("10", "conv.out", "slower"),
        ("10", "whole run", "slower"),
    ]
    slower = history.trend[history.trend["series"] == history.changes["series"][1]]
    assert rows(slower, "build", "instruction") == list(zip(BUILDS, (2, 2, 3, 3), strict=True))
    assert "at build 10" in history.plot().get_suptitle()


def test_bad_files_are_listed_and_stop_nothing(traces, tmp_path):
    (bad := traces / "8" / "cut.etdp").write_bytes((traces / "8" / "0.etdp").read_bytes()[:200])
    (traces / "8" / "notes.txt").write_text("not a trace")
    with ThreadPoolExecutor(2) as executor:
        history = ll.collect([traces, tmp_path / "gone.etdp"], tmp_path / "history", executor)
    assert (history.failures["path"].tolist(), len(history.ops)) == ([str(tmp_path / "gone.etdp"), str(bad)], ROWS)


def test_a_killed_collection_resumes_with_no_lost_or_doubled_rows(traces, tmp_path):
    script = (
        "import itertools, os, sys, concurrent.futures as futures, lowerlens as ll\nsaves = itertools.count()\n"
        "os.fsync = lambda _: next(saves) == 6 and os.kill(os.getpid(), 9)\n"
        "ll.collect(sys.argv[1], sys.argv[2], futures.ThreadPoolExecutor(1))"
    )
    out = tmp_path / "history"
    assert subprocess.run([sys.executable, "-c", script, traces, out]).returncode == -9
    assert 0 < len(ll.History(out).ops) < ROWS
    ll.collect(traces, out)
    assert len(ll.collect(traces, out).ops) == ROWS


def test_a_dask_cluster_gives_the_same_rows(traces, tmp_path):
    from distributed import Client, LocalCluster

    with (
        LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster,
        Client(cluster) as client,
    ):
        history = ll.collect(traces, tmp_path / "dask", client)
    pd.testing.assert_frame_equal(history.ops, ll.collect(traces, tmp_path / "local").ops)


def test_a_folder_with_other_things_in_it_is_not_taken_over(traces):
    with pytest.raises(ll.LowerlensError, match="not a history"):
        ll.collect(traces, traces)


def test_a_history_stored_in_version_1_opens_whole():
    folder = Path(__file__).with_name("stored") / "history_v1"
    history, stored = ll.History(folder), pd.concat(map(pd.read_parquet, sorted(folder.rglob("*.parquet"))))
    assert rows(history.ops, *stored) == rows(stored, *stored)
    assert history.trend["build"].unique().tolist() == ["007", "010"]
