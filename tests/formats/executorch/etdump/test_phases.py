"""A language model's runs, by phase. Traces are replayed from a real one, with known lengths and times."""

from functools import cache

import numpy as np
import pytest

import lowerlens as ll
from common import ROOT, rows, sample, written_trace

POOLED = ROOT / "tests/data/executorch/methods_pooled"
PROMPT, STEPS = 48, 24  # Of the sample.


@cache
def recorded_runs():
    """The events of the sample's prefill, and of one of its steps."""
    events = sample("llama.etdp.gz").events
    return [
        rows(events[events["run"] == run], "name", "kind", "instruction", "start_ns", "duration_ns") for run in (1, 12)
    ]


def replayed(pattern, **options):
    """A run for each letter: `p` is the prefill, `d` a step, and `s` a step on a machine three times as slow."""
    writer = ll.etdump.Writer()
    for number, letter in enumerate(pattern):
        writer.block("Execute")
        events, factor = recorded_runs()[letter != "p"], 3 if letter == "s" else 1
        for name, kind, instruction, start, duration in events:
            start = number * 10**8 + factor * (start - events[-1][3])
            log = writer.log_delegate if kind == "backend" else writer.log_profile
            log(name, start, start + factor * duration, **({} if instruction is None else {"instruction": instruction}))
    return ll.load(writer.to_bytes(), program=sample("llama.pte"), **options)


def letters(trace):
    return "".join(phase[0] for phase in trace.runs["phase"].dropna())


def test_the_figures_of_a_talk():
    trace = ll.load(ll.sample("llama.etdp.gz"), program=sample("llama.pte"), tokens=PROMPT)
    first, *steps = trace.events.query("name == 'Method::execute'")["duration_ns"].tolist()
    assert rows(trace.phases, "phase", "runs", "tokens", "first_token_ns", "min_ns", "total_ns") == [
        ("prefill", 1, PROMPT, first, first, first),
        ("decode", STEPS, STEPS, None, min(steps), sum(steps)),
    ]
    assert trace.phases["tokens_per_s"].tolist() == pytest.approx([1e9 * PROMPT / first, 1e9 / np.median(steps)])
    assert {"first token", "each token", "time of prefill", "time of decode"} < set(trace.summary())
    assert rows(trace.ops.query("op == 'llama::custom_sdpa.out'").drop_duplicates("phase"), "phase", "calls") == [
        ("prefill", 1),
        ("decode", STEPS),
    ]
    assert trace.layers().name.endswith("decode")
    assert trace.timeline().headline.startswith("Prefill takes")


def test_a_trace_alone_has_its_phases_too_and_says_that_they_are_inferred():
    assert letters(sample("llama.etdp.gz")) == "p" + "d" * STEPS
    assert "phases_inferred" in set(sample("llama.etdp.gz").findings["code"])


@pytest.mark.parametrize(
    ("pattern", "phases"),
    [("pppdddd", "pppdddd"), ("pdddpddd", "pdddpddd"), ("psddsd", "pddddd"), ("pppp", "ffff"), ("sddd", "ffff")],
)
def test_chunks_and_later_prompts_are_prefill_and_slow_steps_are_not(pattern, phases):
    assert letters(replayed(pattern)) == phases


def test_a_long_prompt_is_spread_over_as_many_chunks_as_it_needs():
    trace = replayed("pddddd", tokens=64)
    assert (letters(trace), trace.runs["tokens"].tolist()) == ("ppdddd", [63, 1, 1, 1, 1, 1])
    assert trace.phases["first_token_ns"][0] == trace.runs["duration_ns"][:2].sum()


def test_a_count_for_each_run_settles_the_phases():
    trace = replayed("dddd", tokens=np.array([2, 1, 3, 1]))
    assert (letters(trace), "phases_inferred" in set(trace.findings["code"])) == ("pdpd", False)


@pytest.mark.parametrize(
    ("tokens", "message"), [([5, 1], "3 executions"), ([99, 1, 1], "at most 63"), (0, "positive"), ("8", "integer")]
)
def test_counts_that_do_not_fit_are_refused(tokens, message):
    with pytest.raises(ll.LowerlensError, match=message):
        replayed("pdd", tokens=tokens)


def test_a_cache_is_too_long_only_for_a_short_talk():
    def advice(tokens):
        return replayed("pddd", tokens=tokens).findings.query("code == 'cache_too_long'")["message"].tolist()

    assert advice(48) == []
    [message] = advice(10)
    assert "holds 128 positions, and this trace fed it at most 13" in message
    assert "ll.pte.limit_context(program, 32)" in message


TURNS = ["prefill", "decode", "decode"] * 4


@pytest.mark.parametrize("method", [None, ["prefill", "decode"], TURNS])
def test_static_methods_with_the_same_ops_are_told_apart(method):
    trace = ll.load(POOLED.with_suffix(".etdp"), program=POOLED.with_suffix(".pte"), method=method)
    assert trace.runs["method"].dropna().tolist() == TURNS
    assert trace.runs["cold"].sum() == 2
    assert ("methods_inferred" in set(trace.findings["code"])) == (method != TURNS)


def test_a_list_of_methods_of_the_wrong_length_is_refused():
    with pytest.raises(ValueError, match="12 executions, but method= has 11"):
        ll.load(POOLED.with_suffix(".etdp"), program=POOLED.with_suffix(".pte"), method=TURNS[1:])


def timed(durations):
    """A run of two ops for each duration, which is that of the second."""
    writer, now = ll.etdump.Writer(), 0
    for duration in durations:
        writer.block("Execute")
        writer.log_profile("OPERATOR_CALL", now, now + 10**6, instruction=0)
        writer.log_profile("OPERATOR_CALL", now + 10**6, now := now + 10**6 + duration, instruction=1)
        writer.log_profile("Method::execute", now - 10**6 - duration, now)
    return ll.load(writer.to_bytes())


def test_growth_ignores_a_stall_and_a_stall_is_not_growth():
    growing = [10**6 + 200_000 * run for run in range(20)]
    assert (timed(growing).phases["growth_ns"][0], timed(growing).findings.empty) == (200_000, True)
    growing[9] += 8 * 10**6
    assert timed(growing).phases["growth_ns"][0] == 200_000
    assert rows(timed(growing).findings, "code", "place") == [("preempted", "run 9")]


def test_a_phase_that_is_not_there_is_refused_with_those_that_are():
    with pytest.raises(ValueError, match="'decode', 'prefill'"):
        sample("llama.etdp.gz").layers("encode")
    assert ll.load(written_trace([("mm.out", 1000)])).phases["phase"].tolist() == ["run"]
