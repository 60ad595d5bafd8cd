"""Traces against what ExecuTorch's own reader found in them, and the writer against what its runtime wrote."""

import numpy as np
import pandas as pd
import pytest

import lowerlens as ll
from common import read_json, rows
from corpus import each_in_corpus

DTYPES = {
    "BOOL": "bool",
    "BYTE": "uint8",
    "CHAR": "int8",
    "SHORT": "int16",
    "INT": "int32",
    "LONG": "int64",
    "FLOAT": "float32",
    "DOUBLE": "float64",
}


def has_answers(path):
    return path.with_suffix(".etdp.expected.json").exists()


each_trace = each_in_corpus("executorch/*/*.etdp", keep=has_answers)


def opened(path):
    """The trace, and the producer's answers with the `bytes` of its debug buffer."""
    wanted = read_json(f"{path}.expected.json")
    companions = {"program": wanted["program"], "debug_buffer": (wanted["debug_buffer"] or {}).get("file")}
    paths = {key: path.parent / name for key, name in companions.items() if name}
    wanted["bytes"] = paths["debug_buffer"].read_bytes() if "debug_buffer" in paths else b""
    return ll.load(path, alone=True, **paths), wanted


def delegate_id(event):
    """A backend's name or number for one of the producer's events, or None."""
    number = event["delegate_debug_id_int"]
    return event["delegate_debug_id_str"] or (None if number == -1 else number)


def place(event):
    """The chain and the instruction. The runtime's -1 for no chain is unsigned in a debug event."""
    return (None, None) if event["chain_index"] in (-1, 2**64 - 1) else (event["chain_index"], event["instruction_id"])


def assert_same_events(trace, wanted):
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
    first = [each for each in wanted["first_events"] if each["kind"] == "profile"]
    assert rows(events[: len(first)], "run", "start_ns", "duration_ns") == [
        (each["run"], each["start_time"], each["end_time"] - each["start_time"]) for each in first
    ]
    assert [(data or b"").hex() for [data] in rows(events[: len(first)], "metadata")] == [
        each["delegate_debug_metadata"] or "" for each in first
    ]
    allocated = trace.allocations.groupby(["run", "allocator", "name"])["size_bytes"].sum()
    assert allocated.to_dict() == {
        (number, int(allocator), run["allocators"][int(allocator) - 1]): size
        for number, run in enumerate(wanted["runs"])
        for allocator, size in run["allocated_bytes_by_allocator_id"].items()
    }


def assert_same_values(trace, wanted):
    assert rows(trace.values, "run", "chain", "instruction", "is_output") == [
        (each["run"], *place(each), each["is_output"]) for each in wanted["debug_events"]
    ]
    assert trace.values["name"][trace.values["from_backend"]].tolist() == [
        str(name) for name in map(delegate_id, wanted["debug_events"]) if name is not None
    ]
    for row, each in enumerate(wanted["debug_events"] if wanted["debug_buffer"] else ()):
        value = trace.value(row)
        if not each["tensors"]:
            assert (value, type(value)) == (each["scalar"], type(each["scalar"]))
            continue
        for array, tensor in zip(value if isinstance(value, list) else [value], each["tensors"], strict=True):
            np.testing.assert_array_equal(array, stored_tensor(tensor, wanted["bytes"]), strict=True)
            assert np.asarray(array, "float64").sum() == pytest.approx(tensor["sum"])


def stored_tensor(tensor, buffer):
    dtype = np.dtype(DTYPES[tensor["dtype"]])
    strides = [stride * dtype.itemsize for stride in tensor["strides"]]
    return np.ndarray(tensor["sizes"], dtype, buffer, max(tensor["offset"], 0), strides)


@each_trace
def test_events_are_those_of_the_producer(path):
    assert_same_events(*opened(path))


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
    assert_same_values(trace, wanted)


def log_again(writer, event, buffer):
    """One of the runtime's debug events, logged from the producer's account of it."""
    arrays = [stored_tensor(tensor, buffer) for tensor in event["tensors"]]
    value = {"Tensor": arrays and arrays[0], "TensorList": arrays}.get(event["value_type"], event["scalar"])
    chain, instruction = place(event)
    if delegate_id(event) is None:
        writer.log_value(value, output=event["is_output"], instruction=instruction, chain=chain)
    else:
        writer.log_delegate_value(delegate_id(event), value, instruction=instruction, chain=chain)


def time_again(writer, event):
    times = event.start_ns, event.start_ns + event.duration_ns
    where = {} if pd.isna(event.instruction) else {"instruction": event.instruction, "chain": event.chain}
    if event.kind == "backend":
        identifier = event.name if pd.isna(event.delegate_index) else event.delegate_index
        writer.log_delegate(identifier, *times, metadata=event.metadata or b"", **where)
    else:
        writer.log_profile(event.name, *times, **where)


def can_be_repeated(path):
    """The writer repeats neither the runtime's damage nor the Python bindings' offsets, which are not on 64 bytes."""
    return has_answers(path) and not path.stem.endswith(("damaged", "pybindings"))


@each_in_corpus("executorch/etdump/*.etdp", keep=can_be_repeated)
def test_the_runtimes_calls_give_the_runtimes_trace_and_debug_buffer(path):
    recorded, wanted = opened(path)
    writer = ll.etdump.Writer()
    for number, run in enumerate(wanted["runs"]):
        writer.block(run["name"])
        assert list(map(writer.allocator, run["allocators"])) == list(range(1, len(run["allocators"]) + 1))
        for allocation in rows(recorded.allocations.query("run == @number"), "allocator", "size_bytes"):
            writer.allocation(*allocation)
        for event in recorded.events.query("run == @number").itertuples():
            time_again(writer, event)
        for event in (each for each in wanted["debug_events"] if each["run"] == number):
            log_again(writer, event, wanted["bytes"])
    data = writer.to_bytes()
    assert (int.from_bytes(data[:4], "little"), data[8:12].decode()) == (len(data) - 4, wanted["identifier"])
    assert writer.debug_buffer == wanted["bytes"]
    written = ll.load(data, debug_buffer=writer.debug_buffer or None)
    assert_same_events(written, wanted)
    assert_same_values(written, wanted)


@each_in_corpus("executorch/etdump/toy_delegate_intermediates.etdp")
def test_nested_timers_log_the_inner_event_first_as_the_runtime_does(path):
    inner, outer = read_json(f"{path}.expected.json")["first_events"][:2]
    ticks = iter([outer["start_time"], inner["start_time"], inner["end_time"], outer["end_time"]])
    writer = ll.etdump.Writer(clock=ticks.__next__)
    writer.block("Default")
    with writer.profile(outer["name"]), writer.profile(inner["name"]):
        pass
    assert rows(ll.load(writer.to_bytes()).events, "name", "start_ns", "duration_ns") == [
        (each["name"], each["start_time"], each["end_time"] - each["start_time"]) for each in (inner, outer)
    ]


@each_in_corpus("executorch/etdump/dtypes_half_damaged.etdp")
def test_the_trace_that_the_runtime_damaged_says_so(path):
    findings = ll.load(path, alone=True).findings
    assert "float16" in findings.set_index("code")["message"]["damaged_by_runtime"]


@each_in_corpus("executorch/etrecord/*.etrecord")
def test_a_record_joins_as_in_the_inspector(path):
    record, wanted = ll.load(path), read_json(f"{path}.expected.json")
    # The record stores no getitem nodes; ExecuTorch's deserializer makes them up.
    assert rows(record.nodes, "name", "debug_handle", "module", "stack_trace") == [
        (each["name"], each["debug_handle"], each["modules"][-1], each["stack_trace"])
        for each in wanted["edge_nodes"]
        if each["target"] != "getitem"
    ]
    assert rows(record.instructions.dropna(subset="backend"), "method", "instruction", "backend") == [
        (method, int(instruction), each["name"])
        for method, delegates in wanted["delegate_map"].items()
        for instruction, each in delegates.items()
    ]
    targets = dict(rows(record.instructions, "instruction", "targets"))
    for each in (each for each in wanted["inspector_events"] if each["name"].endswith("_CALL")):
        assert list(targets[each["instruction_id"]]) == each["op_types"]
