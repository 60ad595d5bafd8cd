"""Traces against what ExecuTorch's own reader found in them."""

import numpy as np
import pytest

import lowerlens as ll
from support import CORPUS, each_in_corpus, needs_corpus, read_json, rows

each_trace = each_in_corpus("executorch/*/*.etdp", keep=lambda path: path.with_suffix(".etdp.expected.json").exists())


def opened(path):
    wanted = read_json(f"{path}.expected.json")
    companions = {"program": wanted["program"], "debug_buffer": (wanted["debug_buffer"] or {}).get("file")}
    return ll.load(path, **{key: path.parent / name for key, name in companions.items() if name}), wanted


@each_trace
def test_events_are_those_of_the_producer(path):
    trace, wanted = opened(path)
    events = trace.events
    assert rows(trace.runs, "name", "events") == [
        (run["name"] or None, run["events"]["profile"]) for run in wanted["runs"]
    ]
    assert (len(trace.values), len(trace.allocations)) == (wanted["events"]["debug"], wanted["events"]["allocation"])
    names = events["name"].astype("str").mask(events["kind"] == "backend", "delegate:" + events["name"].astype("str"))
    totals = events["duration_ns"].groupby(names).agg(["count", "sum"])
    assert {name: {"count": count, "ticks": ticks} for name, (count, ticks) in totals.iterrows()} == wanted["by_name"]
    medians = events["duration_ns"].groupby([names, events["instruction"]]).median().to_dict()
    for each in (each for each in wanted["by_instruction"] if each["chain_index"] >= 0 and "::" not in each["name"]):
        assert medians[each["name"], each["instruction_id"]] == each["median_ticks"]


@each_trace
def test_self_times_add_up_to_the_wall_time(path):
    trace, wanted = opened(path)
    own = trace.events.groupby("run")["self_ns"].sum()
    assert (trace.events["self_ns"] >= 0).all()
    for run, each in enumerate(wanted["runs"]):
        if each["execute_ticks"] is not None:
            assert own[run] == each["execute_ticks"]


@each_trace
def test_methods_and_logged_values_are_those_of_the_producer(path):
    trace, wanted = opened(path)
    ran = trace.runs["method"][trace.runs["executes"]].tolist()
    if wanted["program"]:
        assert ran == (wanted["methods_run"] * len(ran))[: len(ran)]
    for row, each in enumerate(wanted["debug_events"] if wanted["debug_buffer"] else ()):
        value = trace.value(row)
        if not each["tensors"]:
            assert value == each["scalar"]
        for array, tensor in zip(value if isinstance(value, list) else [value], each["tensors"] or (), strict=False):
            assert list(array.shape) == tensor["sizes"]
            assert np.asarray(array, "float64").sum() == pytest.approx(tensor["sum"])


@needs_corpus
def test_the_trace_that_the_runtime_damaged_says_so():
    findings = ll.load(CORPUS / "executorch/etdump/dtypes_half_damaged.etdp").findings
    assert "float16" in findings.set_index("code")["message"]["damaged_by_runtime"]


@needs_corpus
def test_a_record_joins_as_in_the_inspector():
    folder = CORPUS / "executorch/etrecord"
    record, wanted = ll.load(folder / "tagger.etrecord"), read_json(folder / "tagger.etrecord.expected.json")
    nodes = record.nodes.set_index("name")
    # The record stores no getitem nodes; ExecuTorch's deserializer makes them up.
    for each in (each for each in wanted["edge_nodes"] if each["target"] != "getitem"):
        assert (nodes["debug_handle"][each["name"]], nodes["module"][each["name"]]) == (
            each["debug_handle"],
            each["modules"][-1] or "(model)",
        )
    targets = dict(rows(record.instructions, "instruction", "targets"))
    for each in (each for each in wanted["inspector_events"] if each["name"].endswith("_CALL")):
        assert list(targets[each["instruction_id"]]) == each["op_types"]
