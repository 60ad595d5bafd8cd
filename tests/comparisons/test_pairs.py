"""Diffs and reviews in the modules of the model."""

import shutil
from functools import cache

import pandas as pd
import pytest

import lowerlens as ll
from common import path_of, rows, sample, written_trace
from lowerlens.models.layers.folding import Folding
from lowerlens.models.layers.model import folded_tree_of

QUERY = "bert.encoder.layer.1.attention.self.query"
WIDE = "bert.encoder.layer.1.intermediate.dense"
WIDTH = 32


def replayed(name, speed, slowed=()):
    """The sample's warm runs on a machine of another speed, with the nodes of some modules at twice their time."""
    events = ll.load(path_of(f"{name}.etdp.gz"), program=sample(f"{name}.pte", etrecord=f"{name}.etrecord")).events
    writer, now = ll.etdump.Writer(), 0
    for _, run in events[events["run"] > 1].groupby("run"):
        writer.block("Execute")
        start = begun = now
        for event, kind, instruction, module, self_ns in rows(run, "name", "kind", "instruction", "module", "self_ns"):
            is_inner, before = kind in ("kernel", "backend"), now
            now += int(self_ns * speed * (2 if kind == "backend" and module in slowed else 1))
            if kind == "method":
                writer.log_profile(event, start, now)
            else:
                log = writer.log_delegate if kind == "backend" else writer.log_profile
                log(event, before if is_inner else begun, now, instruction=instruction)
                begun = begun if is_inner else now
    return writer.to_bytes()


@cache
def side(name, slowed=(), speeds=(0.99, 1, 1.01)):
    program = sample(f"{name}.pte", etrecord=f"{name}.etrecord")
    return [ll.load(replayed(name, speed, slowed), program=program) for speed in speeds]


def test_a_review_names_the_module_that_changed_and_no_other():
    module = WIDE
    review = ll.review(side("bert"), side("bert", (module,)))
    assert rows(review.ops.query("verdict != 'unchanged'"), "module", "phase", "verdict") == [
        (module, "forward", "slower")
    ]
    slower = review.modules.query("verdict != 'unchanged'")["module"].tolist()
    assert module in slower
    assert all(module.startswith(each) for each in slower)
    assert review.modules.query("module == @module")["ratio"].item() == pytest.approx(2, abs=0.05)
    assert module in review.headline


def test_quantizing_reads_as_layers_that_became_smaller():
    review = ll.review(side("bert"), side("bert_int8"))
    sizes = rows(review.modules.query("module == @QUERY"), "baseline_weight_bytes", "candidate_weight_bytes")
    # A filter and a bias, and then also a scale for each row.
    assert sizes == [(4 * WIDTH * WIDTH + 4 * WIDTH, WIDTH * WIDTH + 8 * WIDTH)]
    # A module that holds delegate calls has the weights of their nodes: here a query, a key and a value.
    attention = review.modules.set_index("module")["baseline_weight_bytes"][QUERY.removesuffix(".query")]
    assert attention == 3 * sizes[0][0]
    linear = review.ops[review.ops["op"].str.startswith("Fully Connected")]
    assert (len(linear), linear["ratio"].notna().all()) == (18, True)


def test_a_diff_of_paths_finds_their_records_and_pairs_weights_by_role(tmp_path):
    diff = ll.diff(ll.sample("bert.pte"), path_of("bert_int8.pte"))
    assert "18 linear layers in bert.encoder.layer.* went from 147 KiB to 42.8 KiB" in diff.headline
    own = diff.changes.query("subject == 'tensor' and module == @QUERY")
    assert sorted(rows(own, "change", "change_bytes")) == [("added", 4 * WIDTH), ("shrank", -3 * WIDTH * WIDTH)]
    assert "3 × bert.encoder.layer.\\*.output.dense" in diff.to_markdown()  # noqa: RUF001
    bare = ll.diff(*(shutil.copy(path_of(name), tmp_path) for name in ("bert.pte", "bert_int8.pte"))).changes
    assert set(bare.query("subject == 'tensor'")["reason"].dropna()) == {"weight float32 to qcint8"}


def test_a_build_that_is_faster_overall_says_what_was_gained_and_lost():
    before, after = ([("conv.out", conv), ("mm.out", mm)] for conv, mm in ((500_000, 50_000), (400_000, 90_000)))
    sides = [
        [written_trace([(op, time * speed) for op, time in ops]) for speed in (0.99, 1, 1.01)]
        for ops in (before, after)
    ]
    review = ll.review(*sides)
    assert review.verdict == "regressed"
    assert review.headline.startswith("Mixed: a run goes from 550 µs to 490 µs (-10.9%). Gained: conv.out")
    assert "Lost: mm.out at 1 takes 1.80 times as long" in review.headline


def test_a_history_follows_modules(tmp_path):
    for build, slowed in (("1", ()), ("2", (WIDE,))):
        (folder := tmp_path / "traces" / build).mkdir(parents=True)
        for name in ("bert.pte", "bert.etrecord"):
            shutil.copy(ll.sample(name), folder)
        for number, speed in enumerate((0.99, 1.01)):
            (folder / f"{number}.etdp").write_bytes(replayed("bert", speed, slowed))
    history = ll.collect(tmp_path / "traces", tmp_path / "history")
    first, second = history.modules.query("module == @WIDE")["median_ns"]
    assert second / first == pytest.approx(2, abs=0.05)
    assert rows(history.steps.query("series >= 0"), "build", "model", "module") == [("2", "bert", WIDE)]


@pytest.mark.parametrize(
    ("names", "widths", "folded"),
    [
        ([f"Block_{at}/Dense_0" for at in range(4)], [8, 8, 8, 8], "Block_*/Dense_0"),
        ([f"layers.{at}.mlp" for at in range(4)], [8, 8, 8, 8], "layers.*.mlp"),
        ([f"stages.{at}.conv" for at in range(4)], [1, 2, 4, 8], "stages.3.conv"),
    ],
)
def test_comparisons_fold_layers_as_the_layers_view_does(names, widths, folded):
    ops = pd.DataFrame({"module": names, "op": "dot", "weight_bytes": widths, "is_bound": False})
    weights = ops.assign(weight=range(4), size_bytes=widths)
    layers = ll.Layers("test", ops, weights, separator="/" if "/" in folded else ".")
    assert folded in set(folded_tree_of(layers).nodes["path"])
    assert Folding.of_operations(ops).folded(names[3]) == folded
