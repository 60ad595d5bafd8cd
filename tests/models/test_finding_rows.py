"""Which operations a finding is about. They are told here from the frames, by what each message says."""

import pickle

import pytest

import lowerlens as ll
from common import ROOT, sample
from layered import layers_of, linear, op

DATA = ROOT / "tests/data/executorch"


def coded(owner, code):
    return owner.findings.query("code == @code").iloc[0]


def test_the_kernels_outside_the_delegate_are_the_pieces_of_attention():
    trace = sample("bert.etdp.gz", program="bert.pte", etrecord="bert.etrecord")
    layers = trace.layers()
    pieces = layers.operations.query("origin == 'scaled_dot_product_attention' and op.str.startswith('aten::')")
    pieces = pieces[~pieces["op"].str.contains("view")]
    assert f"goes to {len(pieces)} kernels" in layers.findings["message"][0]
    as_tuple = next(layers.findings.itertuples())
    repeated = coded(trace, "outside_delegate")
    for row in (0, -len(layers.findings), layers.findings.iloc[0], as_tuple, layers.findings.head(1), repeated):
        assert layers.operations_of(row).equals(pieces)
    assert pickle.loads(pickle.dumps(layers)).operations_of(repeated).equals(pieces)


def test_nodes_are_given_without_the_rest_of_their_calls():
    layers = sample("llama.etdp.gz", program="llama.pte").layers("prefill")
    too_short = layers.operations.query("node.notna() and time_ns == 0")
    assert layers.operations_of(coded(layers, "coarse_clock")).equals(too_short)


@pytest.mark.parametrize(
    ("name", "code", "word"),
    [("permutes_cancel", "permutes_cancel", "permute"), ("quantize_pair", "quantize_pairs_cancel", "quantize")],
)
def test_advice_without_a_record_has_its_operations(name, code, word):
    program = ll.load(DATA / f"{name}.pte")
    found = coded(program, code)
    ops = program.layers().operations_of(found)["op"]
    assert f"goes to {len(ops)} " in found.message
    assert ops.str.contains(word).all()


def test_every_advice_on_operations_names_some_of_its_own_method():
    program = ll.load(DATA / "advice_cases.pte", etrecord=DATA / "advice_cases.etrecord")
    seen = {}
    for method in program.methods["method"]:
        layers = program.layers(method)
        for found in layers.findings.query("code != 'bound_below_declared'").itertuples():
            assert set(layers.operations_of(found)["method"]) == {method}, found.message
            seen[found.code] = layers, found
    assert set(seen) >= {"outside_delegate", "constant_work", "idle_copy", "cross_attention_recomputed"}
    with pytest.raises(ll.LowerlensError, match=r"belongs to another part\. Use layers\('"):
        seen["idle_copy"][0].operations_of(seen["cross_attention_recomputed"][1])


def test_a_total_names_what_it_leaves_out():
    ops = [linear("a", (4, 4)), op("b", name="odd", flops=None), op("b", weight_bytes=None), op("c")]
    layers = layers_of(ops, [("warning", "made_up", "About nothing.")])
    found = {each.code: layers.operations_of(each).index.tolist() for each in layers.findings.itertuples()}
    assert found == {"made_up": [], "unknown_flops": [1], "weights_unknown": [2]}


def test_what_is_no_finding_is_refused():
    layers = layers_of([op("a", flops=None), linear("b", (4, 4))])
    foreign = coded(ll.load(DATA / "permutes_cancel.pte"), "permutes_cancel")
    for given, message in ((1, "no finding 1"), ("unknown_flops", "not str"), (foreign, "no such finding")):
        with pytest.raises(ll.LowerlensError, match=message):
            layers.operations_of(given)


def test_a_schedule_has_the_times_of_the_phase_that_is_asked_for():
    trace = sample("llama.etdp.gz", program="llama.pte")
    for phase in ("prefill", "decode"):
        medians = trace.ops.query("phase == @phase and name == 'OPERATOR_CALL'").set_index("instruction")["median_ns"]
        for delegates in (True, False):
            steps = trace.schedule(phase, delegates).steps.query("node.isna()").set_index("instruction")
            assert steps["duration_ns"][medians.index].tolist() == medians.round().tolist()
