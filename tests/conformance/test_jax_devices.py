"""Shardings, collectives and compiles against what JAX itself reported of the same programs."""

import re
from functools import cache

import pytest

import lowerlens as ll
from common import counts, read_json, rows
from corpus import each_in_corpus

CASES = "jax_models/*.truth.json"
each_sharded = each_in_corpus(CASES, keep=lambda path: "shardings" in read_json(path))
each_profile = each_in_corpus(CASES, keep=lambda path: "compiles" in read_json(path))
UNITS = {"KiB": 2**10, "MiB": 2**20, "ms": 10**6, "s": 10**9}


@cache
def case(path):
    truth = read_json(path)
    return ll.load(path.parent / truth["file"]), truth


def promised(artifact, code):
    """The first amount in each finding of that code."""
    messages = artifact.findings.query("code == @code")["message"]
    return [
        float(found[1]) * UNITS[found[2]] for found in (re.search(r"([\d.]+) (KiB|MiB|ms|s)\b", m) for m in messages)
    ]


@each_sharded
def test_each_argument_has_the_shard_and_the_copies_that_jax_gave_it(path):
    program, truth = case(path)
    assert rows(program.parameters, "name", "global_dims", "dims", "copies") == [
        (each["name"], tuple(each["global_dims"]), tuple(each["shard_dims"]), each["copies"])
        for each in truth["shardings"]
    ]
    assert program.parameters["size_bytes"].sum() == truth["memory"]["argument_bytes"]


@each_sharded
def test_collectives_are_those_of_the_text_and_each_has_a_line(path):
    program, truth = case(path)
    assert counts(program.collectives["opcode"]) == truth["collectives"]
    assert program.collectives["source"].notna().all()
    assert set(program.collectives["group_size"]) == {truth["devices"]}
    gathered = program.collectives.query("opcode == 'all-gather' and stage == 'forward'")
    for module, size, repeat in rows(gathered, "module", "size_bytes", "repeat"):
        assert size * repeat == truth["global_weight_bytes"][module]


@each_sharded
def test_only_a_forgotten_weight_gets_advice_and_its_gain_is_near_the_twins(path):
    program, truth = case(path)
    if "replicated_weight" not in truth["advice"]:
        assert promised(program, "replicated_weight") == []
        return
    assert promised(program, "replicated_weight") == [pytest.approx(truth["gain"]["total_bytes"]["gain"], rel=0.15)]
    layers = program.layers()
    advice = layers.findings.query("code == 'replicated_weight'").iloc[0]
    assert advice["place"] == truth["planted"]["module"]
    assert truth["planted"]["module"] in set(layers.operations_of(advice)["module"])


@each_profile
def test_compiles_are_those_that_jax_reported(path):
    trace, truth = case(path)
    assert rows(trace.compiles, "step_num", "function", "cause", "changed") == [
        (each["step"], each["function"], each["cause"], each["changed"]) for each in truth["compiles"]
    ]
    gains = [pytest.approx(truth["gain"]["wall_ns"]["gain"], rel=0.05)] if truth["compiles"] else []
    assert promised(trace, "recompiles") == gains
    assert trace.timeline().headline.startswith("Compiling takes") == bool(gains)
