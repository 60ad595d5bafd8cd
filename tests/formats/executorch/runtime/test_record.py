"""`record` with runners of our own: turns, folders, failures and signals."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import lowerlens as ll
from common import cli

pytestmark = pytest.mark.posix
OLD, NEW = ll.sample("baseline/mobilenet.pte"), ll.sample("candidate/mobilenet.pte")
SAMPLES = OLD.parents[1]
REPLAY = ["cp", SAMPLES / "{side}/mobilenet.{process}.etdp", "{trace}"]


def shell(script):
    """A runner whose $0 is the trace, $1 the side and $2 the process. `replay` writes the side's bundled trace."""
    replay = f'replay() {{ cp "{SAMPLES}/{{side}}/mobilenet.{{process}}.etdp" "{{trace}}"; }}'
    return ["sh", "-c", f"{replay}\n{script}", "{trace}", "{side}", "{process}"]


def record(out, baseline=OLD, candidate=NEW, **settings):
    return ll.record(baseline, candidate, out, **{"processes": 1, "command": REPLAY, "progress": False} | settings)


def listing(folder):
    return sorted(
        str(each.relative_to(folder)) for each in folder.rglob("*") if not each.is_dir() and each.name[0] != "."
    )


def holding_open(pipe):
    """A script that hangs, with a child that ignores SIGTERM. The pipe reaches its end only when both are gone."""
    os.mkfifo(pipe)
    return f'exec 3>"{pipe}"; (trap "" TERM; echo running >&3; exec sleep 600) & echo waiting; wait'


def test_the_sides_take_turns_in_fresh_processes_and_can_be_reviewed(tmp_path, capsys):
    command = shell(f'echo $1 $2 {{runs}} {{threads}} $OMP_NUM_THREADS {{method}} $$ >>"{tmp_path}/turns"; replay')
    folders = record(tmp_path / "out", processes=3, runs=7, threads=2, command=command, progress=True)
    turns = [line.split() for line in (tmp_path / "turns").read_text().splitlines()]
    assert [side[0] + number for side, number, *_ in turns] == ["b1", "c1", "c2", "b2", "b3", "c3"]
    assert {tuple(turn[2:6]) for turn in turns} == {("7", "2", "2", "forward")}
    assert len({turn[6] for turn in turns}) == 6
    assert capsys.readouterr().err == ""
    assert sorted((tmp_path / "out").iterdir()) == list(folders)
    for folder in folders:
        assert {each.name: each.read_bytes() for each in folder.glob("[!.]*")} == {
            each.name: each.read_bytes() for each in (SAMPLES / folder.name).iterdir()
        }
    assert ll.review(*folders).verdict == "regressed"


def test_paths_stay_one_word_and_nothing_reaches_a_shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    odd = Path(shutil.copy(OLD, "a b; $(touch x) {runs} 'c.pte"))
    Path("my runner").write_text(f'#!/bin/sh\nprintf "%s\\n" "$@" >words; cp "{OLD.with_suffix(".1.etdp")}" "$1"')
    Path("my runner").chmod(0o755)
    record("my out", odd, odd, command="'./my runner' {trace} --model={program} && $HOME ${HOME} {} {{runs}}")
    _, model, *rest = Path("words").read_text().splitlines()
    assert model.startswith("--model=/") and model.endswith(f"/candidate/{odd}")
    assert rest == ["&&", "$HOME", "${HOME}", "{}", "{runs}"]
    assert listing(Path("my out/baseline")) == [f"{odd.stem}.1.etdp", odd.name]
    assert not Path("x").exists()


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("seq 100; printf 'no \\033[2Jdevice' >&2; exit 3", r"(?s)status 3\..*:\n  \| 82\n.*\| no \\x1b\[2Jdevice$"),
        ("replay; kill -SEGV $$", "killed by SIGSEGV.*printed nothing"),
        ("echo done", r"wrote no trace.*\n  \| done"),
        ('touch "$0"', "cannot be used"),
        (f'head -c 5000 "{NEW.with_suffix(".1.etdp")}" >"$0"', "cannot be used"),
        (f'cp "{SAMPLES}/tagger.etdp" "$0"', "does not match .*candidate/mobilenet.pte"),
        ('cp "{program}" "$0"', "It is an ExecuTorch program"),
        ('cp loaded.etdp "$0"', "holds no run"),
    ],
)
def test_a_failed_process_is_explained_and_leaves_nothing(script, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    writer = ll.etdump.Writer()
    writer.block("Default")
    writer.log_profile("Method::init", 1, 2)
    writer.save("loaded.etdp")
    with pytest.raises(ll.LowerlensError, match=message) as caught:
        record("deep/out", command=shell(f"if [ $1 = baseline ]; then replay; else {script}; fi"))
    assert str(caught.value).startswith(f"Process 1 of the candidate, {NEW}, ")
    assert list(tmp_path.iterdir()) == [tmp_path / "loaded.etdp"]


def test_a_hang_is_stopped_with_its_children(tmp_path):
    command = shell(holding_open(tmp_path / "pipe"))
    with subprocess.Popen(["cat", tmp_path / "pipe"], stdout=subprocess.PIPE) as reader:
        with pytest.raises(ll.LowerlensError, match=r"stopped after 1 s.*timeout_s=.*\n  \| waiting"):
            record(tmp_path / "out", command=command, timeout_s=1)
        assert reader.communicate(timeout=60)[0] == b"running\n"
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_a_signal_leaves_no_process_and_keeps_the_earlier_recording(number, tmp_path):
    record(out := tmp_path / "out", processes=2)
    before = listing(out)
    command = shell(f"[ $1 = candidate ] || {{ replay; exit; }}; {holding_open(tmp_path / 'pipe')}")
    script = (
        "import signal, sys, lowerlens; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "lowerlens.record(*sys.argv[1:4], command=sys.argv[4:], overwrite=True)"
    )
    with (
        subprocess.Popen([sys.executable, "-c", script, OLD, NEW, out, *command], stderr=subprocess.DEVNULL) as process,
        (tmp_path / "pipe").open() as pipe,
    ):
        assert pipe.readline() == "running\n"
        with pytest.raises(ll.LowerlensError, match="another recording"):
            record(out, overwrite=True)
        process.send_signal(number)
        assert (process.wait(), pipe.read()) == (-number, "")
    assert listing(out) == before


def test_a_recording_is_replaced_only_when_told_and_with_what_a_killed_one_left(tmp_path):
    record(tmp_path, processes=2)
    with pytest.raises(ll.LowerlensError, match="overwrite=True"):
        record(tmp_path)
    (abandoned := tmp_path / ".recording.partial.killed").mkdir()
    (abandoned / "output").touch()
    record(tmp_path, tmp_path / "baseline/mobilenet.pte", overwrite=True)
    assert listing(tmp_path) == [
        f"{side}/mobilenet.{ending}" for side in ("baseline", "candidate") for ending in ("1.etdp", "pte")
    ]


def test_a_record_is_taken_from_beside_the_program_or_from_the_list(tmp_path):
    program, command = ll.sample("tagger.pte"), ["cp", ll.sample("tagger.etdp"), "{trace}"]
    given = [ll.load(program.read_bytes()), ll.sample("tagger.etrecord")]
    folders = record(tmp_path, program, given, command=command)
    assert list(map(listing, folders)) == [
        [f"{stem}.1.etdp", f"{stem}.etrecord", f"{stem}.pte"] for stem in ("tagger", "model")
    ]


def test_a_data_file_is_found_or_given_and_never_guessed(tmp_path):
    def copied(baseline):
        script = f'[ -f "{{data}}" ] && cp "{ll.sample("mlp_allocations.etdp")}" "$0"'
        return listing(record(tmp_path / "out", baseline, external, command=shell(script), overwrite=True)[0])

    external, data = ll.sample("mlp_external.pte"), ll.sample("mlp_external.ptd")
    assert copied(external) == ["mlp_external.1.etdp", "mlp_external.ptd", "mlp_external.pte"]
    with pytest.raises(ll.LowerlensError, match=r"\.ptd file that was not found"):
        copied(alone := shutil.copy(external, tmp_path / "model.pte"))
    shutil.copy(data, tmp_path / "weights.ptd")
    assert "weights.ptd" in copied(alone)
    shutil.copy(data, tmp_path / "tuned.ptd")
    with pytest.raises(ll.LowerlensError, match=r"not joined with any of tuned\.ptd, weights\.ptd"):
        copied(alone)
    assert copied([alone, tmp_path / "tuned.ptd"]) == ["model.1.etdp", "model.pte", "tuned.ptd"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"command": "run {program}"}, r"must have \{trace\}"),
        ({"command": "run {trace} {modle}"}, r"\{modle\}, which is none of \{program\}"),
        ({"command": "run '{trace}"}, "cannot be split"),
        ({"command": "./no-such-runner {trace}"}, "could not be started: ./no-such-runner"),
        ({"command": "false {trace} && true"}, "without a shell"),
        ({"python": sys.executable}, "Give one of them"),
        ({"command": None, "python": "no/such/python"}, "no/such/python is neither a Python"),
        ({"inputs": [1]}, "would not reach it"),
        ({"processes": 0}, "processes must be a positive"),
        ({"method": "decode"}, "no method 'decode' to run. It has forward"),
        ({"baseline": ll.sample("tagger.etdp")}, "must be an ExecuTorch program"),
        ({"baseline": ll.sample("tagger.pte")}, r"takes \(float32\[1, 2, 8, 8\]\).*\(float32\[1, 3, 48, 48\]\)"),
    ],
)
def test_a_mistake_is_named(settings, message, tmp_path):
    with pytest.raises(ll.LowerlensError, match=message):
        record(tmp_path / "out", **settings)
    assert not (tmp_path / "out").exists()


def test_a_cut_off_program_is_not_run(tmp_path):
    (cut := tmp_path / "cut.pte").write_bytes(ll.sample("mobilenet_xnnpack.pte").read_bytes()[:-1000])
    with pytest.raises(ll.LowerlensError, match=r"cut\.pte is cut off"):
        record(tmp_path / "out", candidate=cut)


def test_the_command_exits_2_and_says_what_to_do_without_a_runtime(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    result = cli("record", OLD, NEW, "-o", tmp_path / "out", "--python", tmp_path / "bare", "--no-progress")
    problem, output = result.stderr.splitlines()
    assert result.exit_code == 2
    assert f"{tmp_path}/bare/bin/python cannot import ExecuTorch's runtime" in problem
    assert 'pip install "executorch>=1.5" torch' in problem
    assert output == "  | ModuleNotFoundError: No module named 'torch'"


def test_a_runtime_without_the_tracer_is_told_to_upgrade(tmp_path, monkeypatch):
    """As the wheel of 1.4 does, it takes every call and writes nothing."""
    (bindings := tmp_path / "executorch/extension/pybindings").mkdir(parents=True)
    for module in (tmp_path / "torch.py", bindings / "_C.py", bindings / "portable_lib.py"):
        module.write_text("from unittest.mock import MagicMock\n__getattr__ = MagicMock().__getattr__")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(ll.LowerlensError, match=r"has no event tracer.*from 1\.5 on: upgrade"):
        record(tmp_path / "out", command=None, runs=1)
