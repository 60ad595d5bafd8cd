"""Every exercise, with the notebook's own data, against answers that a learner might give by mistake."""

import re
from functools import cache

import nbformat
import numpy as np
import pandas as pd
import pytest

import lowerlens as ll
from common import ROOT, sample
from lowerlens.lessons import memory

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
    ("work", "(2**27, 2**22 + 2**16 + 2**18)", "give a weight a byte"),
    ("work", "(2**27, 2**21 + 2**14 + 2**16)", "a float32 has four"),
    ("work", "(2**27, 2**21 + 2**12 + 2**14)", "activations of one token"),
    ("flops_per_byte", "dict(zip(flops_per_byte, reversed(flops_per_byte.values())))", "prefill is that of decode"),
    ("flops_per_byte", "1 / pd.Series(flops_per_byte)", "upside down"),
    ("flops_per_byte", "{**flops_per_byte, 'decode': linear.flops.sum() / linear.weight_bytes.sum()}", "only the"),
    ("flops_per_byte", "{**flops_per_byte, 'decode': (linear.flops / linear.moved_bytes).mean()}", "mean of ratios"),
    ("flops_per_byte", "{**flops_per_byte, 'prefill': operations.flops.sum() / operations.moved_bytes.sum()}", "all"),
    ("tokens_per_s", "{'prefill': 5120, 'decode': 40}", "what memory allows, but arithmetic"),
    ("tokens_per_s", "{'prefill': 200, 'decode': 200}", "what arithmetic allows, but memory"),
    ("tokens_per_s", "{'prefill': 200, 'decode': 33.3}", "adds the two times"),
    ("tokens_per_s", "{'prefill': 1.56, 'decode': 40}", "runs a second"),
    ("tokens_per_s", "{'prefill': 0.64, 'decode': 0.025}", "seconds that a run takes"),
    ("tokens_per_s", "{'prefill': 400, 'decode': 40}", "multiply-add once"),
    ("tokens_per_s", "{'prefill': 200, 'decode': 5}", "bits for bytes"),
    ("tokens_per_s", "{'prefill': 200, 'decode': 20}", "gives a weight a byte"),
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
            else:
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
