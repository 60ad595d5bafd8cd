"""`record` with ExecuTorch's own Python runtime, in an environment that has no lowerlens."""

import numpy as np
import pytest

import lowerlens as ll
from common import ROOT, path_of
from executorch_peer import PEER, needs_peer

pytestmark = needs_peer
DATA = ROOT / "tests/data/executorch"


@pytest.fixture(autouse=True)
def _without_our_path(monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)


def recorded(baseline, candidate, out, **settings):
    folders = ll.record(baseline, candidate, out, processes=1, python=PEER, **settings)
    return [ll.load(*folder.glob("*.etdp"), program=next(folder.glob("*.pte"))) for folder in folders]


def test_a_language_model_runs_with_its_quantized_and_custom_kernels(tmp_path):
    program = ll.sample("llama.pte")
    for trace in recorded(program, program, tmp_path, runs=9):
        assert trace.runs["executes"].sum() == 9
        assert trace.phases["phase"].tolist() == ["prefill", "decode"]
        assert "phases_inferred" not in set(trace.findings["code"])
        assert {"llama", "quantized_decomposed"} <= {op.partition("::")[0] for op in trace.ops["op"]}


def test_scalars_halves_and_channels_last_are_as_the_runtime_wants_them(tmp_path):
    traces = recorded(DATA / "mixed_inputs.pte", DATA / "mixed_inputs_half.pte", tmp_path, runs=4)
    assert [trace.runs["executes"].sum() for trace in traces] == [4, 4]


def test_values_are_recorded_on_equal_inputs_and_show_what_quantizing_did(tmp_path):
    folders = ll.record(ll.sample("bert.pte"), path_of("bert_int8.pte"), tmp_path, 1, 3, python=PEER, values=True)
    accuracy = ll.accuracy(tmp_path / "baseline_values", tmp_path / "candidate_values", min_sqnr_db=30)
    assert accuracy.passed
    assert "first go wrong in bert.encoder.layer.0.attention.self." in accuracy.headline
    assert "logged_intermediates" not in set((review := ll.review(*folders)).findings["code"])
    assert review.outputs["sqnr_db"].tolist() == pytest.approx(accuracy.outputs["sqnr_db"].tolist(), abs=0.1)
    assert review.headline.startswith("Outputs changed")


def test_every_method_is_timed_and_logged_under_its_name_with_inputs_by_key(tmp_path):
    """`forward` and `keyed` both compute `left - 2 * right`, with the same ops, but take the two in another order."""
    program, left, right = DATA / "named_inputs.pte", np.arange(4.0), np.ones(4)
    inputs = {"forward": {"right": right, "left": left}, "keyed": {"left": left, "right": 2 * right}}
    for trace in recorded(program, program, tmp_path, runs=3, inputs=inputs, values=True):
        assert trace.phases["method"].tolist() == ["forward", "keyed", "nested", "scalars"]
    [path] = (tmp_path / "candidate_values").glob("*.etdp")
    trace = ll.load(path, program=program, debug_buffer=path.with_suffix(".bin"))
    outputs = {method: trace.value(row).tolist() for row, method in trace.values.query("is_output")["method"].items()}
    assert list(outputs) == ["forward", "keyed", "nested", "scalars"]
    assert (outputs["forward"], outputs["keyed"]) == ([-2, -1, 0, 1], [-4, -3, -2, -1])
