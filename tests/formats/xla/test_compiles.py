"""Compiles in a profile, a review and a diff. tests/data/xla/README.md says what each step did."""

from functools import cache
from pathlib import Path

import pytest

import lowerlens as ll
from common import rows
from composed_profiles import Reference, event, profile
from lowerlens.formats.xla.profile import programs

DATA = Path(__file__).parents[2] / "data/xla/compiles"
LOWER, COMPILE = "lower_sharding_computation", "backend_compile_and_load"


@cache
def recorded(name):
    return ll.load(DATA / f"{name}.xplane.pb.gz")


def op(name, start_ns, duration_ns, program=1):
    names = {"hlo_op": Reference(name), "hlo_module": Reference("jit_f")}
    return event(name, start_ns, duration_ns, **names, program_id=program, run_id=start_ns, device_ordinal=0)


def test_each_compile_has_its_cause():
    compiles = recorded("causes").compiles
    assert rows(compiles, "step_num", "function", "cause", "changed") == [
        (0, "rank", None, None),
        (2, "rank", "shape", "tokens"),
        (3, "rank", "shape", "tokens"),
        (4, "rank", "other", None),
        (5, "rank", "other", None),
        (6, "cos", None, None),
        (6, None, None, None),
    ]
    assert "f32[4,32] to f16[4,32]" in compiles["reason"][2]
    assert "constant went from 1 to 2 at mk.py:52" in compiles["reason"][3]
    assert "weak type" in compiles["reason"][4]


def test_only_compiling_again_is_advised_against():
    [(place, message)] = rows(recorded("causes").findings.query("code == 'recompiles'"), "place", "message")
    assert place == "rank"
    assert repr(recorded("causes")).splitlines()[1].strip().startswith("Compiling takes")
    assert message.startswith("rank (mk.py:52) was compiled again 4 times")


def test_a_hit_in_the_cache_is_a_compile_with_its_cause_too():
    assert rows(recorded("cache_hits").compiles, "step_num", "reason") == [
        (1, "rows went from f32[2,4] to f32[3,4]."),
        (3, "rows went from f32[3,4] to f32[5,4]."),
    ]


def test_compiling_is_in_the_headline_the_activity_and_the_timeline():
    host = [
        event("train", 0, 1000, step_num=7),
        event("PjitFunction(f)", 100, 850),
        event("PjitFunction(f)", 101, 848),
        event("PjitFunction(inner)", 110, 20),
        event(LOWER, 200, 100),
        event(COMPILE, 300, 601),
    ]
    trace = ll.load(profile({"/host:CPU": {"python": host, "pool": [op("dot.1", 950, 40)]}}))
    assert rows(trace.compiles, "step_num", "function", "start_ns", "duration_ns") == [(7, "f", 101, 800)]
    assert rows(trace.activity, "compute_ns", "idle_ns", "compile_ns") == [(40, 960, 800)]
    timeline = trace.timeline()
    assert timeline.headline == (
        "Compiling takes 800 ns of the 1 µs recorded. "
        "A run of train takes 1 µs: 4% compute, 80% waiting for compilation, 16% idle"
    )
    assert rows(timeline.spans.query("track == 'compiling'"), "name", "run", "duration_ns") == [("compiling f", 0, 800)]
    assert "recompiles" not in set(trace.findings["code"])


def test_a_compile_inside_anothers_tracing_counts_once():
    host = [
        event("PjitFunction(f)", 0, 1000),
        event("PjitFunction(jit(table))", 100, 300),
        event(COMPILE, 150, 200),
        event(COMPILE, 500, 400),
    ]
    trace = ll.load(profile({"/host:CPU": {"python": host, "pool": [op("dot.1", 950, 40)]}}))
    assert rows(trace.compiles, "step_num", "function", "duration_ns") == [(None, "f", 650), (None, "table", 250)]
    assert trace.timeline().headline.startswith("Compiling takes 900 ns")


def test_a_plain_copy_is_a_transfer():
    ops = [op("copy.3", 0, 70), op("dot.1", 50, 50)]
    assert rows(ll.load(profile({"/host:CPU": {"pool": ops}})).ops, "name", "kind") == [
        ("copy.3", "transfer"),
        ("dot.1", "compute"),
    ]


def test_a_review_names_compiling_and_adds_neither_products_nor_memory():
    sides = [[recorded(f"{side}{process}") for process in range(2)] for side in ("baseline", "candidate")]
    review = ll.review(*sides, budgets={"memory": "1%"})
    assert review.verdict == "regressed"
    assert "compiling step again and again now takes" in review.headline
    added = review.ops.query("verdict == 'added'")
    assert not added["op"].str.contains("ynn|dot").any()
    # By the wall clock a step went from about 30 ms to about 315 ms.
    assert added.query("op == 'compiling'")["candidate_ns"].item() == pytest.approx(285e6, rel=0.25)
    assert abs(review.budgets["growth"].item()) < 100
    assert "planned memory grows" not in ll.diff(sides[0][0], sides[1][0]).headline.lower()


def test_a_diff_shows_a_static_value_and_nothing_for_a_weak_type():
    trace = recorded("causes")
    first, _, _, static, weak = (trace.program(name) for name in trace.compiles["program"][:5])
    assert ll.diff(first, static).headline == "The f32 constant went from 1 to 2 at mk.py:52"
    assert ll.diff(first, weak).changes.empty


@pytest.mark.parametrize(
    ("line", "old", "new", "headline"),
    [
        ("c = bf16[] constant({})", "0.5", "1e-3", "The bf16 constant went from 0.5 to 0.000999451"),
        ("c = pred[] constant({})", "true", "false", "The pred constant went from true to false"),
        (
            "s = f32[2,4] slice(p), slice={{[{}], [0:4]}}",
            "0:2",
            "2:4",
            "The start of a slice went from [0, 0] to [2, 0]",
        ),
        ("r = f32[4,4] reverse(p), dimensions={{{}}}", "0", "1", "The axes of a reverse went from [0] to [1]"),
        ("k = pred[4,4] compare(p, p), direction={}", "LT", "LE", "The comparison went from LT to LE"),
    ],
)
def test_a_diff_of_text_shows_what_else_a_static_argument_can_become(line, old, new, headline):
    sides = (f"HloModule m\nENTRY main {{\np = f32[4,4] parameter(0)\n{line.format(each)}\n}}" for each in (old, new))
    assert ll.diff(*sides).headline == headline


def test_each_module_is_read_once_to_match_all_programs_from_the_cache(monkeypatch):
    parsed, parse = [], programs.parse_proto
    monkeypatch.setattr(programs, "parse_proto", lambda data: parsed.append(data) or parse(data))
    trace = ll.load(DATA / "cache_hits.xplane.pb.gz")
    assert len(parsed) == len(set(parsed)) == (trace.programs["launches"] > 0).sum() == 3
