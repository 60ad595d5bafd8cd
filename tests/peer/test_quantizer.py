"""Quantized programs on the real runtime, against PyTorch's outputs and the exporters' own bytes."""

import json
import subprocess
import tempfile
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

import lowerlens as ll
from common import ROOT, blocks, cli
from executorch_peer import BORROW_PACKAGES, PEER, needs_peer, peer_environment
from lowerlens.formats.executorch.pte.program import contents_of
from lowerlens.formats.executorch.quantizer import nodes, schemes
from lowerlens.formats.executorch.runtime import bench, outputs, runners
from lowerlens.models.precision import SCHEMES

pytestmark = needs_peer

ZOO_OUTPUTS = [
    "table",
    "narrow",
    "head",
    "query",
    "doubled",
    "signs",
    "transposed",
    "clamped",
    "odd",
    "wide",
    "point",
    "depthwise",
    "grouped",
    "up",
    "line",
]
# A step of uniform rounding in so many bits, through up to three layers, leaves more than this.
LEAST_DB = {"int8": 33, "int8_weights": 38, "int4": 16, "float16": 64}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, script = tmp_path_factory.mktemp("quantizer"), Path(__file__).with_name("quantizer_exports.py")
    start = f"{BORROW_PACKAGES}; import runpy; runpy.run_path({str(script)!r})['main']({str(folder)!r})"
    done = subprocess.run([PEER, "-c", start], capture_output=True, text=True, env=peer_environment())
    assert done.returncode == 0, done.stderr[-3000:]
    return folder


@pytest.fixture(scope="module", autouse=True)
def one_runtime(tmp_path_factory):
    """Starting torch takes seconds, so one process runs all programs."""
    with (
        runners.serving(PEER, tmp_path_factory.mktemp("runtime") / "log") as server,
        pytest.MonkeyPatch.context() as patch,
    ):

        def run_process(words, threads, log, limit_s):
            log.touch()
            return server.ask(words[2:], limit_s)

        patch.setattr(bench, "serving", lambda *_: nullcontext(server))
        patch.setattr(outputs, "run_process", run_process)
        yield


def sqnr_db(expected, found):
    with np.errstate(divide="ignore"):
        return 10 * np.log10(np.square(expected).sum() / np.square(expected - found).sum())


def run(program, inputs):
    with bench.open_bench(program, runners.choose_runner(PEER, None), 60) as running:
        calls = bench.plan_batches(program, inputs, 1).calls
        return [[each.array() for each in call] for call in running.outputs(program, calls, "test")()]


def zoo_ratios(folder, scheme):
    """Each output's worst ratio against PyTorch, at the longest length and a short one."""
    after = ll.pte.quantize(folder / "zoo.pte", scheme).after
    found = run(after, [folder / f"zoo.{length}.inputs.npz" for length in (12, 3)])
    expected = [np.load(folder / f"zoo.{length}.outputs.npz") for length in (12, 3)]
    pairs = list(zip(expected, found, strict=True))
    return {name: min(sqnr_db(old[name], new[at]) for old, new in pairs) for at, name in enumerate(ZOO_OUTPUTS)}


@pytest.mark.parametrize("scheme", SCHEMES)
def test_every_kind_of_layer_stays_near_pytorch(folder, scheme):
    ratios = zoo_ratios(folder, scheme)
    assert {name: ratio for name, ratio in ratios.items() if not LEAST_DB[scheme] < ratio < 85} == {}


def test_a_layer_that_the_runtime_would_refuse_gets_the_next_scheme(folder):
    convolutions = dict.fromkeys(["stem", "wide", "point", "grouped", "up", "line"])
    others = {"depthwise": "float16", "narrow": "float16"}
    expected = {
        "float16": {},
        "int8": others,
        "int8_weights": others | dict.fromkeys(convolutions, "float16"),
        "int4": others | dict.fromkeys([*convolutions, "odd", "tied", "head"], "int8"),
    }
    for scheme, exceptions in expected.items():
        changes = ll.pte.quantize(folder / "zoo.pte", scheme).changes.set_index("module")
        assert len(changes) == 17
        assert changes.loc[changes["scheme"] != scheme, "scheme"].to_dict() == exceptions
        assert set(changes["reason"].dropna().index) == set(exceptions)


@pytest.mark.parametrize(
    ("module", "scheme"), [("wide", "int8_weights"), ("depthwise", "int8"), ("odd", "int4"), ("wide", "int4")]
)
def test_the_runtime_does_refuse_those(folder, monkeypatch, module, scheme):
    monkeypatch.setattr(schemes, "refusal", lambda *_: None)
    # Groups do not divide such rows, so the weights cannot even be rounded.
    with pytest.raises((ll.errors.RunnerError, ValueError)):
        run(ll.pte.quantize(folder / "zoo.pte", {module: scheme}).after, None)


def test_a_bias_left_in_a_weight_only_layer_would_be_dropped(folder, monkeypatch):
    real = nodes.NodeQuantizer._filtered

    def with_bias_inside(self, node, *arguments):
        made = real(self, node, *arguments)
        if made[-1].op != "XNNAdd":
            return made
        made[0].arguments[2], made[0].outputs, made[0].clamp = made[1].arguments[1], node.outputs, node.clamp
        return made[:1]

    monkeypatch.setattr(nodes.NodeQuantizer, "_filtered", with_bias_inside)
    assert zoo_ratios(folder, {"query": "int8_weights"})["query"] < 10


def test_convolutions_that_shared_a_convert_would_go_wrong(folder, monkeypatch):
    real = nodes.NodeQuantizer._convert
    made = {}

    def shared(self, node, kind, source, scheme):
        if (key := (node.call, source)) in made:
            return made[key], []
        made[key], converts = real(self, node, kind, source, scheme)
        return made[key], converts

    monkeypatch.setattr(nodes.NodeQuantizer, "_convert", shared)
    ratios = zoo_ratios(folder, dict.fromkeys(["wide", "point"], "int8"))
    assert min(ratios["wide"], ratios["point"]) < 25


def stored(program, dtypes):
    """The bytes of its weights of some types, wherever they lie."""
    contents = contents_of(program)
    named = [each.extent.read() for each in contents.entries if each.dtype in dtypes]
    tensors = (each for method in contents.running_methods for each in method.tensors_by_value.values())
    constants = {each.index: each.extent for each in contents.stored}
    own = (each for each in tensors if each.storage == "constant" and each.dtype in dtypes)
    return sorted(named + [constants[each.data_index].part(0, each.size_bytes).read() for each in own])


def test_int8_has_the_bytes_and_the_outputs_of_pt2e(folder):
    ours, theirs = ll.pte.quantize(folder / "plain.pte", keep="table").after, ll.load(folder / "pt2e.pte")
    assert len(stored(ours, {"qcint8"})) == 3
    assert stored(ours, {"qcint8", "float32"}) == stored(theirs, {"qcint8", "float32"})
    assert np.array_equal(run(ours, None), run(theirs, None))


def test_int4_without_the_search_has_the_bytes_of_torchao_under_our_filter(folder):
    ours = ll.pte.quantize(folder / "plain.pte", "int4", keep=["conv", "second"], search=False).after
    theirs, dtypes = ll.load(folder / "torchao.pte"), {"qbint4", "bfloat16", "uint8"}
    assert len(stored(ours, dtypes)) == 3
    assert stored(ours, dtypes) == stored(theirs, dtypes)
    assert np.array_equal(run(ours, None), run(theirs, None))


def test_sensitivity_agrees_with_leaving_each_layer_out_in_pytorch(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    found = ll.pte.sensitivity(folder / "stack.pte", folder / "stack.npy", "int8_weights", python=PEER)
    expected = json.loads((folder / "stack.json").read_text())
    modules = found.modules.set_index("module")
    assert list(modules.index) == sorted(expected, key=expected.get, reverse=True)
    assert modules["gain_db"].to_dict() == pytest.approx(expected, abs=0.01)
    # Three bytes a weight, less the scales and the node that adds the bias.
    assert modules["extra_bytes"].between(3 * 64 * 64 - 1024, 3 * 64 * 64).all()
    assert found.findings.empty and list(tmp_path.iterdir()) == []


def test_a_metric_gets_each_batch_and_ranks_the_layers(folder):
    batches, seen = np.load(folder / "stack.npy"), []

    def closeness(before, after, inputs):
        seen.append(inputs)
        return -np.abs(before - after).max()

    found = ll.pte.sensitivity(
        folder / "stack.pte", iter(batches), "int4", closeness, groups="layers.[0-3]", python=PEER
    )
    assert np.array_equal(seen[-6:], batches)
    assert found.modules["metric_gain"].is_monotonic_decreasing and len(found.modules) == 5
    whole = ll.pte.quantize(folder / "stack.pte", "int4")
    pairs = zip(run(whole.before, batches), run(whole.after, batches), strict=True)
    assert found.metric == pytest.approx(np.mean([closeness(old[0], new[0], None) for old, new in pairs]))


def worst_db(rewrite, batches):
    return rewrite.verify(batches, python=PEER).outputs["sqnr_db"].min()


def size(rewrite):
    return contents_of(rewrite.after).source.size


def test_tuning_meets_its_floor_on_other_batches_and_beats_one_scheme(folder):
    program, batches = (
        ll.load(folder / "stack.pte", etrecord=folder / "stack.etrecord"),
        list(np.load(folder / "stack.npy")),
    )
    coarse, fine = (ll.pte.quantize(program, each) for each in ("int4", "int8"))
    floor = worst_db(coarse, batches) + 5
    assert floor < worst_db(fine, batches)
    best = ll.pte.tune(program, batches, floor, schemes=["int4", "int8"], python=PEER)
    assert size(coarse) < size(best) < size(fine)
    assert floor <= worst_db(best, batches) < floor + 3
    assert "On 2 batches that the search did not use" in best.headline
    assert best.trials.query("chosen and kind == 'check'")["passed"].tolist() == [True]
    again = ll.pte.quantize(program, json.loads(json.dumps(best.scheme, sort_keys=True)))
    assert contents_of(again.after).source.whole() == contents_of(best.after).source.whole()


def test_the_commands_gate_on_the_outputs(folder, tmp_path):
    common = folder / "stack.pte", "--python", PEER, "-o", tmp_path / "small.pte"
    refused = cli("quantize", *common, "--scheme", "int4", "--min-sqnr", "40")
    assert refused.exit_code == 1 and "only seeded" in refused.output and list(tmp_path.iterdir()) == []
    common += ("--inputs", folder / "stack.npy")
    unmet = cli("tune", *common, "--min-sqnr", "150", "--scheme", "int8", "--group", "layers")
    assert unmet.exit_code == 2 and "Lower the floor" in unmet.output and list(tmp_path.iterdir()) == []
    passed = cli("quantize", *common, "--min-sqnr", "30")
    assert passed.exit_code == 0 and "dB in 6 runs" in passed.output and "seeded" not in passed.output
    assert sorted(each.name for each in tmp_path.iterdir()) == ["small.etrecord", "small.pte"]


def test_a_new_nan_is_never_written(folder, tmp_path, monkeypatch):
    def overflowing(rows):
        return nodes.int8_rows(rows)._replace(codes=np.full(rows.shape, np.nan, np.float16), scales=None)

    monkeypatch.setattr(nodes, "float16_rows", overflowing)
    done = cli(
        "quantize",
        folder / "plain.pte",
        "--layer",
        "table=float16",
        "--layer",
        "second=float16",
        "--python",
        PEER,
        "-o",
        tmp_path / "small.pte",
    )
    assert done.exit_code == 1 and "NaN" in done.output and list(tmp_path.iterdir()) == []


def test_the_manual(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(runners.sys, "executable", PEER)
    ll.pte.quantize(folder / "stack.pte", {}).after.save("model.pte")
    Path("model.etrecord").write_bytes((folder / "stack.etrecord").read_bytes())
    np.savez("batches.npz", np.load(folder / "stack.npy"))
    names = {"ll": ll, "np": np, "batches": list(np.load(folder / "stack.npy"))}
    exec("\n".join(blocks(ROOT / "docs/tuning.md", "py")), names)
    assert names["best"].verify(names["batches"], min_sqnr_db=25).passed
    for line in "".join(blocks(ROOT / "docs/quantizing.md", "console")).splitlines():
        assert cli(*line.split()[1:], "--python", PEER, "--overwrite").exit_code == 0, line
    assert ll.load("tuned.pte").layout().regions.equals(ll.load("again.pte").layout().regions)
