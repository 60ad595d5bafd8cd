"""Any number of builds in turns, what their traces say of the calls, and the outputs that are kept."""

import json
from pathlib import Path

import numpy as np
import pytest

import executor_runner
import lowerlens as ll
from common import ROOT, rows
from lowerlens.formats.executorch.runtime.recording import plan_recording, run_builds
from lowerlens.formats.executorch.runtime.runners import Ending

DATA = ROOT / "tests/data/executorch"
MOBILENET, NAMED = ll.sample("baseline/mobilenet.pte"), DATA / "named_inputs.pte"


@pytest.fixture
def runner(monkeypatch):
    """It makes every call in equal time. Asked for values, it gives its first input back, unless it is `mute`."""

    def run_here(words, _threads, log, _limit_s):
        log.touch()
        mode, program, inputs, trace, buffer = words
        calls, program = json.loads(Path(inputs, "calls.json").read_text()), ll.load(program)
        if not buffer or mode == "mute":
            executor_runner.write_trace(program, "forward", sum(call["repeat"] for call in calls), 10_000, trace)
            return Ending(0, None)
        writer = ll.etdump.Writer()
        for call in calls:
            writer.block("Execute")
            for instruction in program.instructions.query("method == 'forward'")["instruction"]:
                writer.log_profile("OPERATOR_CALL", instruction, instruction + 1, instruction=instruction)
            writer.log_value(np.fromfile(Path(inputs, call["inputs"][0]["file"]), np.float32), output=True)
        Path(buffer).write_bytes(writer.debug_buffer)
        Path(trace).write_bytes(writer.to_bytes())
        return Ending(0, None)

    monkeypatch.setattr("lowerlens.formats.executorch.runtime.turns.run_process", run_here)
    return lambda mode="echo": {"command": mode + " {program} {inputs} {trace} {debug_buffer}", "method": "forward"}


@pytest.mark.posix
def test_a_build_that_crashes_drops_out_and_the_others_go_on(tmp_path):
    script = f'echo $1$2 >>"{tmp_path}/turns"; [ $1$2 != b/../2 ] && cp "{MOBILENET.parent}/mobilenet.$2.etdp" "$0"'
    command = ["sh", "-c", script, "{trace}", "{side}", "{process}"]
    (out := tmp_path / "out").mkdir()
    recorded = run_builds(
        plan_recording(dict.fromkeys(["a", "b/../", "c"], MOBILENET), None, None, command, processes=3), out
    )
    assert (tmp_path / "turns").read_text().split() == ["a1", "b/../1", "c1", "c2", "b/../2", "a2", "a3", "c3"]
    assert (
        [len(list(each.folder.glob("*.etdp"))) for each in recorded]
        == [len(each.traces) for each in recorded]
        == [3, 0, 3]
    )
    assert ["status 1" in str(each.error) for each in recorded] == [False, True, False]


def test_a_profile_has_the_shapes_that_ran_and_keeps_them_when_saved(runner, tmp_path):
    """The FLOPs are those of PyTorch's FlopCounterMode for these shapes."""
    program, inputs = ll.load(DATA / "t5_decoder.pte"), [np.ones((1, 4), np.int64), np.ones((1, 7, 32), np.float32)]
    trace = ll.profile(program, inputs, runs=3, **runner())
    path = trace.save(tmp_path / "run.etdp")
    for each in (trace, ll.load(path, program=program)):
        assert rows(each.layers().modules[:1], "flops", "is_bound") == [(148_992, False)]
    assert ll.load(path, program=(DATA / "t5_decoder.pte").read_bytes()).layers().modules["is_bound"][0]
    assert (trace.measured_peak_bytes, trace.estimated_ram) == (None, program.ram())


def test_a_prompt_is_known_though_its_times_do_not_show_it(runner):
    trace = ll.profile(DATA / "llama_xnnpack_8da4w.pte.gz", tokens=7, runs=3, **runner())
    assert rows(trace.runs.query("executes"), "phase", "tokens") == [("prefill", 7), ("decode", 1), ("decode", 1)]
    assert "phases_inferred" not in set(trace.findings["code"])


def test_the_outputs_of_every_batch_are_kept_and_reviewed(runner, tmp_path):
    batches = [[np.arange(4.0) + at, np.ones(4)] for at in range(3)]
    folders = ll.record(NAMED, NAMED, tmp_path, 1, 2, batches, **runner())
    with np.load(folders[1] / "named_inputs.outputs.npz") as kept:
        assert [kept[f"forward:{at}:0"].tolist() for at in range(3)] == [first.tolist() for first, _ in batches]
    assert rows(ll.review(*folders).outputs, "method", "sqnr_db") == [("forward", np.inf)]


def test_a_runner_that_logs_nothing_is_still_timed(runner, tmp_path):
    findings = ll.review(*ll.record(NAMED, NAMED, tmp_path, 1, 2, **runner("mute"))).findings
    assert ("warning", "outputs_not_compared") in rows(findings, "severity", "code")
