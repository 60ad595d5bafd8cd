import base64
import gzip
import io
import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import tarfile
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import lowerlens as ll
from common import ROOT, rows, written_trace
from lowerlens.cli import main
from lowerlens.comparisons import trace_files
from lowerlens.comparisons.history import dataset
from lowerlens.wire.source import Source

BUILDS = ("8", "9", "10", "11")
STORED = ROOT / "tests/stored"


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


@pytest.mark.posix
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
    folder = STORED / "history_v1"
    history, stored = ll.History(folder), pd.concat(map(pd.read_parquet, sorted(folder.rglob("*.parquet"))))
    assert rows(history.ops, *stored) == rows(stored, *stored)
    assert history.trend["build"].unique().tolist() == ["007", "010"]


def assert_is_as_version_2_gave_it(history):
    """The figures are those of the release that wrote it. It put the commits in the order of their files' times."""
    wholes = history.trend.query("series == -1")
    assert rows(wholes, "device", "build", "median_ns") == [
        ("pixel", "f3c01d2", 51_000),
        ("pixel", "07bd2aa", 51_100),
        ("pixel", "a1f9c3e", 91_000),
        ("x86", "9", 1_670_942.5),
        ("x86", "10", 1_798_709.5),
    ]
    layer = history.modules.query("module == 'bert.encoder.layer.1'")
    assert rows(layer, "model", "build", "median_ns") == [("bert", "9", 521_672.5), ("bert", "10", 561_475)]
    assert rows(history.changes.query("device == 'pixel'"), "previous_build", "build", "op", "verdict") == [
        ("07bd2aa", "a1f9c3e", "conv.out", "slower"),
        ("07bd2aa", "a1f9c3e", "whole run", "slower"),
    ]


def test_a_history_stored_in_version_2_opens_whole():
    folder = STORED / "history_v2"
    history, stored = ll.History(folder), pd.concat(map(pd.read_parquet, sorted(folder.rglob("*.parquet"))))
    assert (len(stored), rows(history.ops, *stored)) == (398, rows(stored, *stored))
    assert_is_as_version_2_gave_it(history)


def test_collecting_into_version_1_keeps_its_rows_and_gives_every_file_one_schema(traces, tmp_path):
    out = shutil.copytree(STORED / "history_v1", tmp_path / "history")
    before = ll.History(out).ops
    before["trace"] = before["trace"].str.rpartition("/")[2]
    after = collect(traces / "8", out).ops
    pd.testing.assert_frame_equal(after[after["build"] != "8"].reset_index(drop=True), before)
    assert duckdb.execute("select count(phase) from read_parquet(?)", [f"{out}/*/*/*.parquet"]).fetchall() == [(12,)]
    assert json.loads((out / "_lowerlens.json").read_text())["format_version"] == 3


def collect(paths, out, **options):
    with ThreadPoolExecutor(1) as executor:
        return ll.collect(paths, out, executor, **options)


def write_builds(root, builds):
    """For each build, by its name, the ops of each file."""
    for age, (build, files) in enumerate(builds.items()):
        (root / build).mkdir(parents=True)
        for name, ops in files.items():
            (root / build / name).write_bytes(written_trace(ops))
            os.utime(root / build / name, (age, age))
    return root


@pytest.mark.parametrize("ops", [("conv.out", "relu.out"), ("mm.out", "softmax.out")])
def test_two_models_in_one_folder_are_kept_apart(ops, tmp_path):
    def files(factor):
        small = {f"small.{at}.etdp": [("conv.out", 50_000 + 100 * at), ("relu.out", 900)] for at in range(3)}
        return small | {f"large.{at}.etdp": [(ops[0], factor * 900_000 + 100 * at), (ops[1], 900)] for at in range(3)}

    history = collect(write_builds(tmp_path / "traces", {"1": files(1), "2": files(2)}), tmp_path / "history")
    assert rows(history.changes, "model", "op") == [("large", ops[0]), ("large", "whole run")]
    assert "small" in history.plot(model="small").get_suptitle() + history.plot(model="small").texts[-1].get_text()


def test_a_step_is_placed_from_one_noisy_trace_a_build_and_a_spike_is_none(tmp_path):
    noise = np.random.default_rng(0).normal(1, 0.02, (16, 2))
    levels = [(1.2 if build >= 9 else 1, 1.6 if build == 4 else 1) for build in range(16)] * noise
    builds = {
        str(build): {"run.etdp": [("conv.out", 50_000 * a), ("mm.out", 20_000 * b)]}
        for build, (a, b) in enumerate(levels)
    }
    steps = collect(write_builds(tmp_path / "traces", builds), tmp_path / "history").steps
    assert rows(steps, "build", "op") == [("9", "conv.out"), ("9", "whole run")]
    assert steps["ratio"][0] == pytest.approx(1.2, abs=0.03)


def test_everyday_traps(tmp_path):
    builds = {"12-31-2026": {"a.etdp": [("mm.out", 900)]}, "01-01-2027": {"a.etdp": [("mm.out", 900)]}}
    traces, out = write_builds(tmp_path / "traces", builds), tmp_path / "history"
    assert collect(traces, out).trend["build"].unique().tolist() == list(builds)
    (out / "README.md").write_text("Nightly timings.")
    assert collect(traces, out, ns_per_tick=1000).ops["total_ns"].unique().tolist() == [1_000_000]
    (empty := tmp_path / "empty").mkdir()
    assert collect([traces, empty], out).failures["path"].tolist() == [str(empty)]


def test_a_script_without_a_main_guard_works_where_processes_are_not_forked(traces, tmp_path):
    (script := tmp_path / "nightly.py").write_text(
        "import multiprocessing, sys, lowerlens as ll\nmultiprocessing.set_start_method('spawn', force=True)\n"
        "print(len(ll.collect(sys.argv[1], sys.argv[2]).ops))"
    )
    assert subprocess.check_output([sys.executable, script, traces, tmp_path / "history"], text=True) == f"{ROWS}\n"


@pytest.mark.posix
def test_workers_end_with_a_parent_that_is_killed():
    script = (
        "import os\nfrom lowerlens.comparisons.history.workers import local_workers\n"
        "workers = local_workers(2)\nworkers.submit(int).result()\nos.kill(os.getpid(), 9)"
    )
    # The pipe ends only when no worker holds it open.
    assert subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, timeout=60).returncode == -9


@pytest.mark.posix
def test_workers_that_are_left_drop_what_they_are_doing():
    script = (
        "import time\nfrom lowerlens.comparisons.history.workers import local_workers\n"
        "def endless():\n    while True: time.sleep(0.01)\n"
        "with local_workers(1) as workers:\n"
        "    futures = [workers.submit(call) for call in (int, endless, endless, endless, endless)]\n"
        "    futures[0].result()"
    )
    fork = "import multiprocessing\nmultiprocessing.set_start_method('fork')\n"
    assert subprocess.run([sys.executable, "-c", fork + script], timeout=60).returncode == 0


def test_ctrl_c_keeps_what_is_finished_and_drops_what_waits(traces, tmp_path):
    class Interrupted(Executor):
        def submit(self, call, *arguments):
            if len(futures) == 5:
                signal.default_int_handler(signal.SIGINT, None)
            futures.append(future := Future())
            if len(futures) <= 2:
                future.set_result(call(*arguments))
            return future

    futures = []
    with pytest.raises(KeyboardInterrupt):
        ll.collect(traces, tmp_path / "history", Interrupted())
    assert [each.cancelled() for each in futures] == [False, False, True, True, True]
    assert ll.History(tmp_path / "history").ops["digest"].nunique() == 2


def test_the_limits_hold_in_workers_that_were_started_before(tmp_path, monkeypatch):
    (trace := tmp_path / "run.etdp.gz").write_bytes(gzip.compress(TRACE))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        executor.submit(int).result()
        monkeypatch.setattr(ll.limits, "decompressed_bytes", 10)
        assert "over the limit of 10." in ll.collect(trace, tmp_path / "history", executor).failures["message"].item()


TRACE = written_trace([("mm.out", 900)])


def folders(root, *builds):
    """The files of the first are the newest, as a copy may leave them."""
    write_builds(root, {build: {"run.etdp": [("mm.out", 900)]} for build in reversed(builds)})
    return [root / build for build in builds]


def order_of(history, device="unknown"):
    return history.trend.query("device == @device")["build"].unique().tolist()


@pytest.mark.parametrize(
    "builds",
    [
        ("v1.9", "v1.9.1", "v1.10"),
        ("2026-12-31", "2027-01-01"),
        ("20261231", "20270101"),
        ("31.12.2026", "01.01.2027"),
        ("12034567890", "12101234567"),
        ("baseline", "candidate"),
    ],
    ids=str,
)
def test_labels_give_the_order_where_they_count(builds, tmp_path):
    folders(tmp_path / "traces", *builds)
    (tmp_path / "traces/README.md").write_text("Nightly timings, and no build.")
    assert order_of(collect(tmp_path / "traces", tmp_path / "history")) == list(builds)


@pytest.mark.parametrize(
    "builds",
    [
        ("a1f9c3e", "07bd2aa"),
        ("a2f9c3e", "a1f8c2e"),
        ("9123456", "1234567"),
        ("02-01-2027", "01-02-2027"),
        ("12-31-26", "01-01-27"),
        ("fp32", "fp16"),
        ("v2.0-rc1", "v2.0"),
    ],
    ids=str,
)
def test_other_labels_follow_the_list_and_a_folder_or_glob_of_them_is_refused(builds, tmp_path):
    paths, out = folders(traces := tmp_path / "traces", *builds), tmp_path / "history"
    for unordered in (traces, traces / "*", traces.glob("*"), set(paths)):
        with pytest.raises(ll.LowerlensError, match=r"order=.*--order.*--time"):
            collect(unordered, out)
    assert not out.exists()
    collect(paths, out)
    assert order_of(ll.History(shutil.copytree(out, tmp_path / "copy"))) == list(builds)


def test_numbered_builds_keep_their_order_among_others(tmp_path):
    nine, ten, hotfix, eleven, eight = folders(tmp_path, "9", "10", "hotfix", "11", "8")
    for paths in ([ten, nine], hotfix, eleven, eight):
        history = collect(paths, tmp_path / "history")
    assert order_of(history) == ["8", "9", "10", "hotfix", "11"]


def test_a_later_collection_adds_to_the_stored_order(tmp_path):
    traces, out = tmp_path / "traces", tmp_path / "history"
    collect(folders(traces, "oak"), out)
    folders(traces, "elm")
    collect(traces, out)
    collect([traces / "oak", *folders(traces, "yew"), traces / "elm"], out)
    history = collect(traces, out, device="pixel")
    assert order_of(history) == order_of(history, "pixel") == ["oak", "yew", "elm"]
    assert order_of(collect([], out, order=["elm", "unbuilt", "oak", "yew"])) == ["elm", "oak", "yew"]
    with pytest.raises(ll.LowerlensError, match="order names none of the builds"):
        collect([], out, order=["Elm", "Oak"])


def test_builds_follow_their_times_whenever_they_are_collected(tmp_path):
    oak, elm, ash = folders(tmp_path / "traces", "oak", "elm", "ash")
    with pytest.raises(ll.LowerlensError, match="One time was given for several"):
        collect([oak, elm], out := tmp_path / "history", time="2026-05-01")
    collect([ash, oak], out, time={"ash": "2026-05-01T12:00", "oak": "2026-04-30"})
    assert order_of(collect(elm, out, time="2026-05-01T13:00+02:00")) == ["oak", "elm", "ash"]
    assert order_of(collect([], out, time={"oak": pd.Timestamp("2026-06-01")})) == ["elm", "ash", "oak"]


def test_the_command_takes_no_order_from_a_glob_that_the_shell_expanded(tmp_path, monkeypatch):
    def run(out, *arguments):
        monkeypatch.setattr("lowerlens.comparisons.history.workers.local_workers", lambda: ThreadPoolExecutor(1))
        result = CliRunner().invoke(main, ["collect", *map(str, arguments), "-o", str(tmp_path / out)])
        return order_of(ll.History(tmp_path / out)) if result.exit_code == 0 else (result.exit_code, result.stderr)

    ash, elm, oak = paths = folders(tmp_path / "traces", "ash", "elm", "oak")
    for expanded in (paths, [each / "run.etdp" for each in paths]):
        status, message = run("refused", *expanded)
        assert (status, "--order" in message) == (2, True)
    assert run("typed", oak, ash, elm) == ["oak", "ash", "elm"]
    assert run("some", ash, oak) == ["ash", "oak"]
    assert run("narrow", *folders(tmp_path / "many", "a", "b", "c", "d", "e")[:4])[0] == 2
    assert run("ordered", *paths, "--order", "elm,oak\nash\n") == ["elm", "oak", "ash"]
    assert run("repeated", *paths, "--order", "elm,oak", "--order", "ash") == ["elm", "oak", "ash"]
    assert run("timed", ash, elm, "--time", "ash=2027-01-01", "--time", "elm=2026-01-01") == ["elm", "ash"]


def test_a_history_holds_no_folder_above_the_project(tmp_path, monkeypatch):
    folders(tmp_path / "private/project/traces", "1")
    monkeypatch.chdir(tmp_path / "private/project")
    paths = [Path("traces").absolute(), *folders(tmp_path / "private/elsewhere", "2")]
    assert collect(paths, "history").ops["trace"].unique().tolist() == ["traces/1/run.etdp", "run.etdp"]
    assert not any(b"private" in each.read_bytes() for each in Path("history").rglob("*.*"))


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(STORED / "history_v2", tmp_path / "history")


def test_a_migration_keeps_the_order_and_all_that_is_the_users(old):
    own = min(old.rglob("*.parquet"))
    table = pq.ParquetFile(own).read()
    pq.write_table(table.append_column("celsius", pa.array([41.5] * len(table))), own)
    foreign = [own.with_name(name) for name in ("temperatures.parquet", f"{'a' * 32}.parquet", "notes.parquet")]
    for path in foreign[:2]:
        pq.write_table(pa.table({"celsius": [44.0]}), path)
    foreign[2].write_text("No Parquet at all.")
    before, ops = [each.read_bytes() for each in foreign], ll.History(old).ops.drop(columns="trace")
    history = collect([], old)
    assert_is_as_version_2_gave_it(history)
    pd.testing.assert_frame_equal(history.ops.drop(columns="trace"), ops)
    assert ([each.read_bytes() for each in foreign], len(history.failures)) == (before, 0)
    assert set(pd.read_parquet(own)["celsius"]) == {41.5}
    assert not any(b"nightly" in each.read_bytes() for each in old.rglob("*.*"))


def test_a_migration_that_is_cut_off_loses_nothing(old, monkeypatch):
    writes = [dataset._write_table] * 3
    with monkeypatch.context() as patch, pytest.raises(IndexError):
        patch.setattr(dataset, "_write_table", lambda *arguments: writes.pop()(*arguments))
        collect([], old)
    assert_is_as_version_2_gave_it(ll.History(old))
    assert_is_as_version_2_gave_it(collect([], old))


def test_old_builds_that_are_copied_in_are_renewed_and_their_place_is_not_guessed(tmp_path):
    collect(folders(tmp_path, "8"), out := tmp_path / "history")
    shutil.copytree(STORED / "history_v1/build=007", out / "build=007")
    assert order_of(ll.History(out)) == ["007", "8"]
    shutil.copytree(STORED / "history_v1/build=010", out / "build=main")
    assert set(ll.History(out).ops["trace"]) == {"run.etdp", "0.etdp", "1.etdp"}
    with pytest.raises(ll.LowerlensError, match="not known for 'main'"):
        order_of(collect([], out))
    assert order_of(collect([], out, order=["main", "007"])) == ["main", "007", "8"]
    assert {tuple(pq.read_schema(each).names) for each in out.rglob("*.parquet")} == {tuple(dataset.STORED)}


@pytest.mark.parametrize("damage", [lambda data: data[:500], lambda data: data[:30] + bytes(8) + data[38:]])
def test_a_damaged_file_is_named_and_is_collected_anew(damage, tmp_path):
    paths, out = folders(tmp_path, "1", "2"), tmp_path / "history"
    before, damaged = collect(paths, out).ops, max(out.rglob("*.parquet"))
    damaged.write_bytes(damage(damaged.read_bytes()))
    with pytest.raises(ll.LowerlensError, match=f"build=2.*{damaged.name} is damaged"):
        len(ll.History(out).ops)
    history = collect(paths, out)
    pd.testing.assert_frame_equal(history.ops, before)
    assert history.failures.empty


def test_another_tick_keeps_the_columns_that_a_user_added(tmp_path):
    collect(paths := folders(tmp_path, "1"), out := tmp_path / "history")
    [own] = out.rglob("*.parquet")
    pd.read_parquet(own).assign(commit="a1f9c3e").to_parquet(own)
    collect(paths, out, ns_per_tick=2)
    assert set(rows(pd.read_parquet(own), "total_ns", "commit")) == {(2000, "a1f9c3e")}


@pytest.mark.parametrize("pattern", ["", "*", "*/*.etdp", "**/*.etdp"])
@pytest.mark.posix
def test_links_are_followed_once_and_hidden_folders_are_passed_over(pattern, tmp_path):
    first, _ = folders(traces := tmp_path / ".cache/traces [arm64]", "1", ".partial")
    second, _ = folders(tmp_path / "other_disk", "a1f9c3e", "unrelated")
    links = {"2": second, "latest": first, "3": tmp_path / "gone", "1/again": traces, "2/up": second.parent}
    for name, target in links.items():
        (traces / name).symlink_to(target)
    history = collect(traces / pattern, tmp_path / "history")
    assert (order_of(history), history.failures["path"].tolist()) == (["1", "2"], [str(traces / "3")])


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_long_text_among_traces_is_judged_by_its_start(pack, tmp_path, monkeypatch):
    [folder] = folders(tmp_path, "1")
    monkeypatch.setattr(trace_files, "_LONG_TEXT_BYTES", 2**21)
    log = b"I/ActivityManager: all is well after 3 ms\n" * 60_000
    (folder / "logcat.txt").write_bytes(pack(log))
    (folder / "events.json").write_bytes(pack(b'{"traceEvents": [\n' + b'{"ph": "X"},\n' * 200_000 + b"{}]}"))
    (folder / "console.txt").write_bytes(pack(b"The trace:\n" + base64.b64encode(TRACE + bytes(2**21)) + b"\n"))
    read, whole = [], Source.whole
    monkeypatch.setattr(Source, "whole", lambda source: read.append(Path(source.name).name) or whole(source))
    review = ll.review(folder, ll.sample("candidate"))
    assert "skipped: events.json, logcat.txt." in " ".join(review.findings["message"])
    assert {"console.txt", "events.json", "logcat.txt"} & set(read) == {"console.txt"}


def test_a_large_archive_is_passed_over_and_a_large_trace_is_not(tmp_path, monkeypatch):
    [folder] = folders(tmp_path, "1")
    with tarfile.open(folder / "logs.tar.gz", "w:gz") as archive:
        (member := tarfile.TarInfo("logcat.txt")).size = 10**5
        archive.addfile(member, io.BytesIO(bytes(member.size)))
    (folder / "logcat.txt.gz").write_bytes(gzip.compress(b"All is well.\n" * 1000))
    monkeypatch.setattr(ll.limits, "decompressed_bytes", 10)
    assert collect(folder, tmp_path / "history").failures.empty
    assert "logcat.txt.gz, logs.tar.gz" in " ".join(ll.review(folder, ll.sample("candidate")).findings["message"])
    large = {"listing.gz": ll.sample("migraphx_if.txt").read_bytes(), "second.gz": TRACE}
    for name, data in large.items():
        (folder / name).write_bytes(gzip.compress(data))
    assert [Path(each).name for each in collect(folder, tmp_path / "history").failures["path"]] == list(large)
    with pytest.raises(ll.LowerlensError, match="over the limit"):
        ll.review(folder, ll.sample("candidate"))
