"""`record` runs the methods that were asked for, and a review judges each of them."""

import gzip
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

import executor_runner
import lowerlens as ll
from common import ROOT, blocks
from lowerlens.formats.executorch.runtime.runners import Ending

DATA = ROOT / "tests/data/executorch"
# Its decode and its prefill have the same ops.
ALIKE, NAMED, LLAMA = DATA / "methods_pooled.pte", DATA / "named_inputs.pte", DATA / "llama_xnnpack_8da4w.pte.gz"
DOCUMENTED = shlex.split(blocks("docs/runners.md", "console")[0].replace("\\\n", "").splitlines()[0])[-1]


@pytest.fixture
def record(tmp_path, monkeypatch):
    """Records with the manual's command. Gives the folders, and each process's method and inputs."""

    def record(program, op_ns=lambda _side, _method: 10_000, command=DOCUMENTED, out="out", **settings):
        ran = []

        def run_here(words, _threads, log, _limit_s):
            log.touch()
            side = re.search(r"(baseline|candidate)[/\\][^/\\]*\.etdp", " ".join(words))[1]
            ran.append(executor_runner.main(words[1:], lambda method: op_ns(side, method)))
            return Ending(0, None)

        monkeypatch.setattr("lowerlens.formats.executorch.runtime.turns.run_process", run_here)
        settings = {"processes": 1, "runs": 4, "progress": False} | settings
        return ll.record(program, program, tmp_path / out, command=command, **settings), ran

    return record


@pytest.mark.parametrize("slow", ["decode", "prefill"])
def test_a_review_judges_each_method_by_every_process_though_they_look_alike(record, slow):
    # The processes last 3 s, so that a clock which starts anew falls as one of 32 bits does when it wraps.
    op_ns = 3 * 10**9 // (4 * ll.load(ALIKE).methods["instructions"].max())
    folders, ran = record(ALIKE, lambda *run: op_ns if run == ("candidate", slow) else op_ns // 20, processes=3)
    assert [method for method, _ in ran] == ["decode", "prefill"] * 6
    for folder in folders:
        paths = list(folder.glob("*.etdp"))
        assert len(paths) == 3
        trace = ll.load(paths[0], program=ALIKE)
        assert trace.runs.query("executes")["method"].tolist() == ["decode"] * 4 + ["prefill"] * 4
        assert trace.runs["start_ns"].dropna().is_monotonic_increasing
        assert not {"clock_wrapped", "method_ambiguous", "methods_inferred"} & set(trace.findings["code"])
    review = ll.review(*folders)
    assert review.verdict == "regressed"
    assert review.phases.query("verdict == 'regressed'")["phase"].tolist() == [slow]


def test_one_of_two_methods_that_look_alike_keeps_its_name(record):
    folders, _ = record(ALIKE, method="prefill")
    assert ll.load(*folders[0].glob("*.etdp"), program=ALIKE).phases["method"].tolist() == ["prefill"]


@pytest.mark.parametrize(
    ("program", "method", "flag", "message"),
    [
        (
            NAMED,
            "scalars",
            "--method_name=nested",
            "ran 'nested', but should have run 'scalars'.*--method_name={method}",
        ),
        (NAMED, ["nested", "scalars"], "--method_name=nested", "ran 'nested', but should have run 'nested', 'scalars'"),
        (NAMED, ["nested", "scalars"], "--method_name={method} --method_name=nested", "should have run 'scalars'"),
        (ALIKE, "prefill", "", "does not tell which of its methods ran"),
        (ALIKE, None, "", "does not tell which of its methods ran"),
        (ALIKE, None, "--cpu_threads={inputs}", "made 1 run where 8 of 'decode', 'prefill' were asked for"),
    ],
)
def test_a_runner_that_may_have_run_other_methods_is_refused(record, program, method, flag, message, tmp_path):
    with pytest.raises(ll.LowerlensError, match=message):
        record(program, command=f"runner --model_path={{program}} --etdump_path={{trace}} {flag}", method=method)
    assert not (tmp_path / "out").exists()


def test_scalars_get_files_even_under_a_folder_with_a_comma(record):
    _, ran = record(NAMED, method="scalars", out="a,b")
    assert ran[0][1][1:] == [np.int64(3).tobytes(), np.float64(0.5).tobytes(), b"\x01", b""]


@pytest.mark.parametrize(("tokens", "length"), [(None, 31), (5, 5)])
def test_a_prompt_has_the_length_that_the_runners_program_takes(record, tokens, length):
    folders, ran = record(LLAMA, tokens=tokens)
    assert np.frombuffer(ran[0][1][1], np.int64).tolist() == list(range(length))
    trace = ll.load(*folders[0].glob("*.etdp"), program=LLAMA)
    assert trace.runs.query("executes")[["phase", "tokens"]].to_numpy().tolist() == [["forward", length]] * 4
    assert next(folders[0].glob("*.pte")).read_bytes() == gzip.decompress(LLAMA.read_bytes())


def test_a_prompt_in_chunks_is_refused_where_one_call_is_repeated(record):
    with pytest.raises(ll.LowerlensError, match="cannot run a prompt in chunks"):
        record(ll.sample("llama.pte"), tokens=70)


def test_a_data_file_reaches_the_runner(record):
    assert [method for method, _ in record(ll.sample("mlp_external.pte"))[1]] == ["forward"] * 2


def logging_runner(monkeypatch, ran):
    """Logs an output of the method that `ran` gives for the one asked for, if it gives any."""
    program = ll.load(ALIKE)

    def run_here(words, _threads, log, _limit_s):
        log.touch()
        trace, buffer, asked = words
        writer, method = ll.etdump.Writer(), ran(asked) or asked
        writer.block("Execute")
        for instruction in range(program.methods.set_index("method").loc[method, "instructions"]):
            writer.log_profile("OPERATOR_CALL", instruction, instruction + 1, instruction=instruction)
        if buffer and ran(asked):
            [dims] = program.tensors.query("is_output and method == @method")["dims"]
            writer.log_value(np.ones(dims, np.float32), output=True)
            Path(buffer).write_bytes(writer.debug_buffer)
        Path(trace).write_bytes(writer.to_bytes())
        return Ending(0, None)

    monkeypatch.setattr("lowerlens.formats.executorch.runtime.turns.run_process", run_here)
    return {"command": "{trace} {debug_buffer} {method}", "values": True, "processes": 1, "runs": 1, "progress": False}


def test_values_are_logged_for_every_method(tmp_path, monkeypatch):
    ll.record(ALIKE, ALIKE, tmp_path, **logging_runner(monkeypatch, lambda asked: asked))
    paths = sorted((tmp_path / "candidate_values").glob("*.etdp"))
    traces = [ll.load(path, program=ALIKE, debug_buffer=path.with_suffix(".bin")) for path in paths]
    assert [trace.values["method"].tolist() for trace in traces] == [["decode"], ["prefill"]]


@pytest.mark.parametrize(
    ("ran", "message"),
    [
        (lambda _: "decode", "should have run 'prefill', but logged outputs whose shapes differ"),
        (lambda _: None, "no tensors"),
    ],
)
def test_values_of_another_method_or_of_none_are_refused(ran, message, tmp_path, monkeypatch):
    with pytest.raises(ll.LowerlensError, match=message):
        ll.record(ALIKE, ALIKE, tmp_path, **logging_runner(monkeypatch, ran))


def test_a_runner_that_cannot_log_half_precision_does_not_cost_the_times(tmp_path, monkeypatch):
    program = ROOT / "tests/data/executorch/tokens_half.pte"

    def run_here(words, _threads, log, _limit_s):
        log.touch()
        trace, buffer = words
        executor_runner.write_trace(ll.load(program, alone=True), "forward", 1, 1000, trace)
        if buffer:
            Path(trace).write_bytes(program.with_name("half_logged.etdp").read_bytes())
        return Ending(0, None)

    monkeypatch.setattr("lowerlens.formats.executorch.runtime.turns.run_process", run_here)
    with pytest.raises(ll.LowerlensError, match="The times were recorded"):
        ll.record(program, program, tmp_path, 1, 1, command="{trace} {debug_buffer}", values=True, progress=False)
    assert [path.parent.name for path in sorted(tmp_path.glob("*/*.etdp"))] == ["baseline", "candidate"]
