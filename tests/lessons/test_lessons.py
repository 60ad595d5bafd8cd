"""Every exercise, with the notebook's own data, against answers that a learner might give by mistake."""

import re
from functools import cache

import nbformat
import numpy as np
import pandas as pd
import pytest

import lowerlens as ll
from common import ROOT, sample
from lowerlens.lessons import memory, quantization

FOLDER = ROOT / "notebooks/lessons"
WRONG_FORMS = [
    *(None, ..., True, 0, -1, 2.5, 10**400, float("nan"), float("inf"), pd.NA, 1j, "", "ab", b"ab", len, object()),
    *(
        [],
        (),
        {},
        set(),
        [None],
        [[]],
        ["a", "b"],
        [1.5] * 4,
        [(0,)] * 11,
        {"a": 1},
        {0: (0, 0)},
        np.array(3),
        np.eye(3),
    ),
    *(pd.Series([1, 2]), pd.Series({"a": 1}), pd.Series(), pd.DataFrame({"a": [1, 2]}), sample("tagger.etdp")),
]


def written(*events, one_run=True):
    writer = ll.etdump.Writer()
    for at, event in enumerate(events):
        if not (one_run and at):
            writer.block("Execute")
        writer.log_profile(*event)
    return writer


ADD, CALL, RUN = "native_call_add.out", "OPERATOR_CALL", "Method::execute"
# Python, in the notebook's variables after its solutions have run.
MISTAKES = {
    "offsets = 1_layout": ["offsets[:-1]", "offsets[::-1]", "[40, 140, 204, 205]", "[each + 64 for each in offsets]"],
    "best_alignment = 1_layout": ["best_alignment * 2", "best_alignment // 2", "best_alignment + 1", "2**39", "1"],
    "smaller = 1_layout": ["bloated", "program", "ll.pte.deduplicate(bloated)", "ll.pte.deduplicate(bloated).after"],
    "typical_ns = 2_profiling": [
        *("trace.runs.duration_ns.median()", "trace.runs.query('executes').duration_ns.median()", "typical_ns + 100"),
        *("trace.runs.query('measured').duration_ns.mean()", "typical_ns / 1e3", "trace.runs.duration_ns"),
        *("str(typical_ns)", "[typical_ns]"),
    ],
    "time_by_op = 2_profiling": [
        *("time_by_op[1:]", "time_by_op / 1e3", "time_by_op.to_frame()", "time_by_op.sum()", "{**time_by_op, 'x': 1}"),
        *("events.groupby('op').self_ns.mean()", "events.groupby('name').self_ns.sum()", "events.self_ns"),
        "pd.concat([time_by_op, time_by_op])",
    ],
    "writer = 2_profiling": [
        "written((ADD, 0, 150), (CALL, 150, 170), (RUN, 170, 200))",
        "written((ADD, 0, 150), (CALL, 150, 170), (RUN, 0, 200))",
        "written((RUN, 0, 30), (CALL, 0, 50), (ADD, 0, 200))",
        "written((ADD, 0, 150), (CALL, 0, 20), (RUN, 0, 30), one_run=False)",
        "written((ADD, 25, 175), (CALL, 15, 185), (RUN, 0, 200), ('more', 200, 300))",
        *("written()", "writer.to_bytes()"),
    ],
    "lifetimes = 3_memory": [
        *("{**lifetimes, 'stem': (1, 2)}", "{**lifetimes, 'scores': (6, 7)}", "{**lifetimes, 'stem': (1, 4, 5)}"),
        *("{**lifetimes, 'other': (0, 0)}", "{**lifetimes, 'stem': (1, float('nan'))}", "{'image': (0, 1)}"),
    ],
    "peak = 3_memory": ["(2, 100)", "(120, 3)", "(-4, 120)", "(3, 100)", "120", "(3, 120, 0)"],
    "offsets = 3_memory": [
        *("{'stem': 0}", "dict.fromkeys(offsets, 0)", "{**offsets, 'wide': 61}", "list(offsets.values())"),
        *("{name: at - 10 for name, at in offsets.items()}", "{**offsets, 'scores': 10.5}", "{**offsets, 'sum': None}"),
    ],
    "edges = 4_streams": ["edges[:-1]", "edges[1:]", "[pair[::-1] for pair in edges]", "[*edges, ('left', 'right')]"],
    "placement = 4_streams": [
        *("{**placement, 'scale': (1, 1)}", "{**placement, 'fetch': (2, 0)}", "{**placement, 'finish': (0, 4)}"),
        *("{name: (on, at + 1) for name, (on, at) in placement.items()}", "{**placement, 'join': (0, float('nan'))}"),
    ],
    "slices = 4_streams": [
        *("slices[:-1]", "[*slices, (0, 2**20, 4)]", "slices[::-1]", "[(1, at, size) for _, at, size in slices]"),
        *("[(0, at, at + size) for _, at, size in slices]", "[(0, 4096 * at, 4096) for at in range(11)]"),
        *("[(0, at + 1, size) for _, at, size in slices]", "[(0, 0, size) for size in sizes]"),
    ],
    "work = 5_intensity": [
        *("work[0]", "work[0] / work[1]", "(*work, 0)", "(work[0] + 1, work[1])", "(work[0], work[1] + 1)", "(0, 0)"),
        *("(work[0], None)", "(str(work[0]), work[1])", "{'flops': work[0], 'bytes': work[1]}", "(work[0] / 1e9, 2)"),
    ],
    "flops_per_byte = 5_intensity": [
        *("list(flops_per_byte.values())", "flops_per_byte['prefill']", "{'decode': flops_per_byte['decode']}"),
        *("{**flops_per_byte, 'decode': 0}", "{**flops_per_byte, 'decode': pd.NA}", "{**flops_per_byte, 'all': 1}"),
        *("{**flops_per_byte, 'decode': linear.flops / linear.moved_bytes}", "pd.Series(flops_per_byte) * 1.02"),
        *("{**flops_per_byte, 'prefill': 48 * flops_per_byte['decode']}", "pd.Series(flops_per_byte).to_frame()"),
    ],
    "tokens_per_s = 5_intensity": [
        *("{'prefill': 200}", "(200, 40)", "40", "{'prefill': 40, 'decode': 200}", "{'prefill': 200, 'decode': '40'}"),
        *("{'prefill': 2e-7, 'decode': 4e-8}", "{'prefill': 2e11, 'decode': 4e10}", "{'prefill': 200, 'decode': 41}"),
        "trace.phases.set_index('phase').tokens_per_s",
    ],
    "quantized = 6_quantization": [
        *("quantized[::-1]", "quantized[1]", "scale", "(scale, quantized[1][1:])", "(0, quantized[1])"),
        *("(scale, [32, -128, 0, 95, -21, 56])", "(scale, [32, -127, 0, 95, -21, float('nan')])"),
    ],
    "ratio_db = 6_quantization": ["ratio_db + 0.2", "str(ratio_db)", "[ratio_db]", "restored - weights"],
    "scales = 6_quantization": ["scales.T", "scales.ravel()", "scales[:1]", "scales[..., None]", "matrix / 7"],
    "gains = 6_quantization": [
        *("own_db", "list(gains.values())", "{'mix': gains['mix']}", "{**gains, 'up': 0}", "{**gains, 'tail': 1}"),
    ],
    "in_float = 6_quantization": ["'head'", "names", "['tail']", "[in_float]", "gains", "['head'] * 3"],
}
# The layer has 4 Mi weights in 2 MiB, and its 16 tokens have 64 KiB of inputs and 256 KiB of outputs. The model's
# weights take 25 ms to read, and a token takes 5 ms to compute.
NAMED_MISTAKES = [
    ("work", "(2**26, 0)", "multiply-add once"),
    ("work", "(2**23, 0)", "one token"),
    ("work", "work[::-1]", "FLOPs come first"),
    ("work", "(2**27, 2**21)", "weights alone"),
    ("work", "(2**27, 2**21 + 2**16)", "leave out the outputs"),
    ("work", "(2**27, 2**21 + 2**18)", "leave out the inputs"),
    ("work", "(2**27, 2**16 + 2**18)", "leave out the weights"),
    ("work", "(2**27, 2**25 + 2**16 + 2**18)", "again for each token"),
    ("work", "(2**27, 2**24 + 2**16 + 2**18)", "eight times over"),
    ("work", "(2**27, 2**22 + 2**16 + 2**18)", "count a byte for each weight"),
    ("work", "(2**27, 2**21 + 2**14 + 2**16)", "a float32 has four"),
    ("work", "(2**27, 2**21 + 2**12 + 2**14)", "activations of only one token"),
    ("flops_per_byte", "dict(zip(flops_per_byte, reversed(flops_per_byte.values())))", "prefill is that of decode"),
    ("flops_per_byte", "1 / pd.Series(flops_per_byte)", "upside down"),
    ("flops_per_byte", "{**flops_per_byte, 'decode': linear.flops.sum() / linear.weight_bytes.sum()}", "only the"),
    ("flops_per_byte", "{**flops_per_byte, 'decode': (linear.flops / linear.moved_bytes).mean()}", "mean of ratios"),
    ("flops_per_byte", "{**flops_per_byte, 'prefill': operations.flops.sum() / operations.moved_bytes.sum()}", "all"),
    ("tokens_per_s", "{'prefill': 5120, 'decode': 40}", "what memory allows, but arithmetic"),
    ("tokens_per_s", "{'prefill': 200, 'decode': 200}", "what arithmetic allows, but memory"),
    ("tokens_per_s", "{'prefill': 200, 'decode': 33.3}", "adds the two times"),
    ("tokens_per_s", "{'prefill': 1.56, 'decode': 40}", "runs per second"),
    ("tokens_per_s", "{'prefill': 0.64, 'decode': 0.025}", "seconds that a run takes"),
    ("tokens_per_s", "{'prefill': 400, 'decode': 40}", "multiply-add once"),
    ("tokens_per_s", "{'prefill': 200, 'decode': 5}", "bits with bytes"),
    ("tokens_per_s", "{'prefill': 200, 'decode': 20}", "counts a byte for each weight"),
]


@cache
def solved(lesson):
    """The lesson's variables with its solutions in place, and the call that checks each answer."""
    pieces = re.split(r"# %% (\S+)\n", (FOLDER / "solutions" / f"{lesson}.py").read_text())
    solutions = dict(zip(pieces[1::2], pieces[2::2], strict=True))
    names, checks = {"written": written, "pd": pd, "ADD": ADD, "CALL": CALL, "RUN": RUN}, {}
    for cell in nbformat.read(FOLDER / f"{lesson}.ipynb", 4).cells:
        if len(checks) < len(solutions) and cell.cell_type == "code":
            if check := re.fullmatch(r"\w+\.check_\w+\((\w+),.*", cell.source):
                checks[check[1]] = cell.source
            elif "plt.show()" not in cell.source:
                source = solutions.get(next(iter(cell.metadata.get("tags", ())), None), cell.source)
                exec(re.sub(r"\.(show|plot)\(\)", "", source), names)
    return names, checks


@pytest.mark.parametrize("exercise", MISTAKES)
def test_a_wrong_answer_gets_a_hint(exercise):
    variable, lesson = exercise.split(" = ")
    names, checks = solved(lesson)
    assert eval(checks[variable], names)
    for answer in (*WRONG_FORMS, *(eval(source, names) for source in MISTAKES[exercise])):
        feedback = eval(checks[variable], names | {variable: answer})
        assert not feedback, answer
        assert not re.search(r"Error|truth value|object has no", feedback.message)


@pytest.mark.parametrize(("variable", "answer", "hint"), NAMED_MISTAKES)
def test_a_common_mistake_about_intensity_is_named(variable, answer, hint):
    names, checks = solved("5_intensity")
    feedback = eval(checks[variable], names | {variable: eval(answer, names)})
    assert not feedback
    assert hint in feedback.message


@pytest.mark.parametrize(
    ("variable", "answer", "is_right"),
    [
        # The exact figures are 134,217,728 and 2,424,832, and then 24.14 and 3.167.
        ("work", (134e6, 2.4e6), True),
        ("work", (1e8, 2_424_832), False),
        ("work", (134_217_728, 2_424_000), False),
        ("flops_per_byte", {"prefill": 24.1, "decode": 3.17}, True),
        ("flops_per_byte", {"prefill": 24, "decode": 3.2}, True),
        ("flops_per_byte", {"prefill": 24, "decode": 3}, False),
        ("flops_per_byte", {"prefill": 20, "decode": 3.2}, False),
    ],
)
def test_a_rounded_answer_is_right_or_is_told_that_only_its_rounding_is_off(variable, answer, is_right):
    names, checks = solved("5_intensity")
    feedback = eval(checks[variable], names | {variable: answer})
    assert bool(feedback) == is_right
    assert ("but for the rounding" in feedback.message) != is_right


def test_a_partial_plan_can_be_drawn():
    plan = memory.plan_of(solved("3_memory")[0]["steps"], {"stem": 0})
    assert plan.buffers["offset_bytes"].count() == 1
    assert plan.plot().axes[0].collections


def test_the_second_bar_of_the_lessons_trace_is_the_cold_run_and_plainly_so():
    runs = solved("2_profiling")[0]["trace"].runs
    assert (runs["executes"].tolist()[:2], runs["run"][runs["cold"]].tolist()) == ([False, True], [1])
    first, *later = solved("2_profiling")[0]["trace"].runs.query("executes")["duration_ns"]
    assert first > 1.4 * max(later)


def checked_quantization(variable, source):
    names, checks = solved("6_quantization")
    return eval(checks[variable], names | {variable: eval(source, names)})


BASE = "output_sqnr(names)"
# The solutions, as a message might spell them.
GIVEN_AWAY = {
    "quantized": r"0\.02|\b(32|95|21|56)\b",
    "ratio_db": r"\b2[78]\b",
    "scales": r"\d\.\d\d",
    "gains": r"\d",
    "in_float": r"stem|narrow|head|20\.8",
}


@pytest.mark.parametrize(
    ("variable", "answer", "hint"),
    [
        ("quantized", "(1.9 / 127, quantized[1])", "most positive"),
        ("quantized", "(50, quantized[1])", "upside down"),
        ("quantized", "(2.54 / 128, quantized[1])", "divides by 128"),
        ("quantized", "(5.08 / 255, quantized[1])", "divides by 127.5"),
        ("quantized", "(2.54 / 255, quantized[1])", "half of the codes"),
        ("quantized", "(4.44 / 255, quantized[1])", "centred on zero"),
        ("quantized", "(-0.02, -quantized[1])", "negative"),
        ("quantized", "(0.02, weights / 0.02)", "not rounded"),
        ("quantized", "(0.02, (weights / 0.02).astype(int))", "drop the fraction"),
        ("quantized", "(0.02, weights // 0.02)", "rounded down"),
        ("quantized", "(0.02, quantized[1] * 0.02)", "restored weights"),
        ("quantized", "(0.02, [32, -127, 0, 95, -21, 55])", "code of 1.113"),
        ("ratio_db", "627", "plain ratio"),
        ("ratio_db", "-28", "upside down"),
        ("ratio_db", "55.9", "twice too large"),
        ("ratio_db", "14", "square root"),
        ("ratio_db", "64.4", "natural logarithm"),
        ("ratio_db", "27", "more digits"),
        ("scales", "np.full((2, 2), 9 / 7)", "whole matrix"),
        ("scales", "[[0.071, 1.3], [0.11, 0.11]]", "whole row"),
        ("scales", "scales.max(1)", "each needs its own"),
        ("scales", "scales.max(1, keepdims=True)", "each needs its own"),
        ("scales", "matrix.reshape(2, 2, 4).max(2) / 7", "most positive"),
        ("scales", "scales * 7 / 127", "for 8 bits"),
        ("scales", "scales * 7 / 8", "divides by 8"),
        ("scales", "scales.round(2)", "more digits"),
        ("gains", f"pd.Series(gains) + {BASE}", "SQNR of that trial"),
        ("gains", "-pd.Series(gains)", "wrong sign"),
        ("gains", "{name: output_sqnr([name]) for name in names}", "only that layer"),
        ("gains", f"{{name: output_sqnr([name]) - {BASE} for name in names}}", "only that layer"),
        ("gains", f"{{**gains, 'up': output_sqnr(names[2:]) - {BASE}}}", "earlier layers"),
        ("in_float", "['mix']", "largest gain first"),
        ("in_float", "['head', 'stem', 'down']", "cheapest"),
        ("in_float", "['up', 'narrow', 'head']", "gains little for its bytes"),
        ("in_float", "['narrow', 'head']", "9,648 bytes left"),
        ("in_float", "['mix', 'head']", "848 over"),
        ("in_float", "['up', 'down', 'mix']", "layers to quantize"),
    ],
)
def test_a_common_mistake_about_quantization_is_named_without_the_answer(variable, answer, hint):
    feedback = checked_quantization(variable, answer)
    assert not feedback
    assert hint in feedback.message
    assert not re.search(GIVEN_AWAY[variable], feedback.message)


@pytest.mark.parametrize(
    ("variable", "answer"),
    [
        ("quantized", "(0.02, [32, -127, 0, 95, -21, 56])"),
        ("ratio_db", "28"),
        ("scales", "[[0.071, 1.3], [0.043, 0.11]]"),
        ("scales", "scales.round(3)"),
        ("gains", "pd.Series(gains).round(1)"),
        ("in_float", "{'head', 'narrow', 'stem'}"),
    ],
)
def test_an_answer_about_quantization_may_be_rounded_or_worked_by_hand(variable, answer):
    assert checked_quantization(variable, answer)


def test_codes_may_come_from_a_rounded_scale_and_a_tie_may_go_either_way():
    assert quantization.check_codes((1 / 127, [127, 114]), [1, 0.9], 8)
    assert quantization.check_codes((0.0079, [127, 117]), [1, 0.926], 8)
    assert all(quantization.check_codes((1, [7, code]), [7, 2.5], 4) for code in (2, 3))


def test_a_round_trip_shares_scales_within_a_row_and_keeps_zeros():
    weights = [[7, 2.4, 0, 0], [-14, 2.9, 0.7, 0.16]]
    np.testing.assert_allclose(quantization.round_trip(weights, 4, 2), [[7, 2, 0, 0], [-14, 2, 0.7, 0.2]])
    np.testing.assert_allclose(quantization.round_trip(weights, 4), [[8, 2, 0, 0], [-14, 2, 0, 0]])
    with pytest.raises(ll.LowerlensError, match="row of 4 weights"):
        quantization.round_trip(weights, 4, 8)
    with pytest.raises(ll.LowerlensError, match="from 2 to 32"):
        quantization.round_trip(weights, 1)
    assert quantization.sqnr_db([3, 4], [3, 4.5]) == pytest.approx(20)
    assert quantization.sqnr_db([3, 4], [3, 4]) == np.inf


def test_the_quantization_lessons_figures_are_as_its_text_says():
    names = solved("6_quantization")[0]
    gains, output_sqnr, kept = pd.Series(names["gains"]), names["output_sqnr"], names["in_float"]
    assert names["by_bits"]["sqnr_db"].diff().dropna().between(5.8, 6.8).all()
    assert names["by_bits"]["sqnr_db"][8] - names["others_db"] == pytest.approx(4 * 6, abs=0.5)
    assert names["own_db"]["up"] < names["own_db"].drop("up").min() - 5
    assert gains["up"] < gains.max() / 10
    assert gains.idxmax() not in kept
    assert output_sqnr(gains.index.drop(kept)) - output_sqnr(gains.index) > gains[kept].sum() + 1
