"""Real architectures, against what PyTorch, the exporter's visitors and a probe in the running process said of them."""

import re
from collections import Counter
from functools import cache

import pytest

import lowerlens as ll
from common import read_json, rows
from corpus import each_in_corpus

# A planted fault changes one weight's values and nothing else.
each_model = each_in_corpus("models/*.truth.json", keep=lambda path: "fault" not in path.name)


@cache
def case(path):
    truth = read_json(path)
    files = {key: name and path.with_name(name) for key, name in truth["files"].items()}
    program = ll.load(files["pte"], data=files["ptd"], etrecord=files["etrecord"])
    return truth, files, program, ll.load(files["etdump"], program=program)


def methods_of(truth):
    return list(dict.fromkeys(run["method"] for run in truth["runs"]))


def holds(module, other):
    return module in ("", other) or other.startswith(f"{module}.")


@each_in_corpus("models/*.truth.json", keep=lambda path: "portable" not in path.name and "fault" not in path.name)
def test_xnnpacks_events_have_their_own_nodes_and_modules(path):
    truth, _, _, trace = case(path)
    wanted = {(each["method"], each["instruction"], each["event"]): each for each in truth["xnnpack_events"]}
    found = {
        tuple(key): (node, module)
        for *key, node, module in rows(trace.backend_ops, "method", "instruction", "name", "node", "module")
    }
    assert {key: node for key, (node, _) in found.items()} == {key: each["node"] for key, each in wanted.items()}
    # The transposes that the backend adds have no module of their own.
    named = {key: each["module"] for key, each in wanted.items() if each["module"]}
    assert named
    assert {key: found[key][1] for key in named} == named


@each_model
def test_a_record_gives_instructions_and_nodes_their_modules(path):
    truth, _, program, _ = case(path)
    found = {}
    for method in methods_of(truth):
        found |= {
            tuple(key): module
            for *key, module in rows(program.layers(method).operations, "method", "instruction", "node", "module")
        }
    wanted = {
        (each["method"], each["instruction"], each.get("node")): each["module"]
        for each in (*truth["instructions"], *truth["xnnpack_nodes"])
        if each["op"] != "delegate"
    }
    assert set(found) == set(wanted)
    named = {key: module for key, module in wanted.items() if module is not None and not module.startswith("_empty")}
    # The exporter leaves PT2E's conversions in the root, and here they lie in the module that they serve.
    converts = {
        (each["method"], each["instruction"], each["node"])
        for each in truth["xnnpack_nodes"]
        if "Convert" in each["op"]
    }
    for key in [key for key in converts if named.get(key) == ""]:
        assert found[key]
        del named[key]
    assert sum(found[key] == module for key, module in named.items()) >= 0.98 * len(named)
    # Where it is not exact, it is an ancestor or missing, and never another module.
    assert [key for key, module in named.items() if not holds(found[key] or "", module)] == []


@each_in_corpus("models/*.truth.json", keep=lambda path: not re.search("fault|resnet_xnnpack", path.name))
def test_each_module_has_pytorchs_parameters_where_nothing_was_folded(path):
    truth, _, program, _ = case(path)
    found = dict(rows(program.layers(methods_of(truth)[-1]).modules, "module", "parameter_count"))
    # PyTorch lists a tied weight under each owner, and here it counts at its first reader.
    wanted = {
        module: size // 4
        for module, size in truth["parameter_bytes"].items()
        if found[module] or "lm_head" not in module
    }
    assert {module: found[module] for module in wanted} == wanted
    assert found[""] == sum(wanted.values())


@each_model
def test_weights_count_under_their_readers_and_once_in_the_root(path):
    truth, _, program, _ = case(path)
    found = dict(rows(program.layers(methods_of(truth)[-1]).modules, "module", "weight_bytes"))
    assert found[""] == pytest.approx(sum(each["bytes"] for each in truth["weights"]), rel=0.005)
    # Outer modules also hold the weights of fused kernels, for which the exporter has no module.
    users = {user for each in truth["weights"] for user in each["users"]}
    for module in {user for user in users if sum(holds(user, other) for other in users) == 1}:
        stored = sum(each["bytes"] for each in truth["weights"] if any(holds(module, user) for user in each["users"]))
        # A .ptd also names what nothing reads, such as a batch norm's counter.
        assert found[module] == pytest.approx(stored, rel=0.002, abs=8), module


@each_model
def test_flops_of_layers_equal_pytorchs_counter(path):
    truth, files, program, trace = case(path)
    if tokens := truth["runs"][0]["tokens"]:
        trace = ll.load(files["etdump"], program=program, tokens=tokens)
    for phase, wanted in truth["flops"].items():
        operations = trace.layers(None if phase == "run" else phase).operations
        found = dict(rows(operations.groupby("module", as_index=False)["flops"].sum(), "module", "flops"))
        # An export attends to another length of a cache than eager PyTorch does.
        layers = {name: flops for name, flops in wanted.items() if not tokens or name in truth["parameter_bytes"]}
        assert layers
        assert {name: found[name] for name in layers} == layers
        assert not operations["is_bound"][operations["module"].isin(layers)].any()


@each_in_corpus(
    "models/*.truth.json",
    keep=lambda path: (
        path.stem in ("bert_xnnpack.truth", "bert_portable.truth", "llama_methods_xnnpack.truth", "llama_xnnpack.truth")
    ),
)
def test_a_checkpoint_names_the_weights_of_a_float_transformer(path):
    truth, files, _, _ = case(path)
    layers = ll.load(files["pte"], weights=files["checkpoint"], alone=True).layers(methods_of(truth)[-1])
    found = dict(rows(layers.modules, "module", "weight_bytes"))
    assert {module: found.get(module) for module in truth["parameter_bytes"]} == truth["parameter_bytes"]
    assert set(layers.operations["module_from"].dropna()) == {"checkpoint"}


@each_model
def test_runs_fall_into_their_phases(path):
    truth, _, _, trace = case(path)
    wanted = [(run["method"] if run["phase"] == "run" else run["phase"], run["method"]) for run in truth["runs"]]
    assert rows(trace.runs.query("executes"), "phase", "method") == wanted
    assert {(phase, method): runs for phase, method, runs in rows(trace.phases, "phase", "method", "runs")} == Counter(
        wanted
    )


@each_model
def test_no_time_is_dropped_from_the_layers(path):
    _, _, _, trace = case(path)
    phase = trace.phases["phase"].iloc[-1]
    events = trace.events[trace.events["run"].isin(trace.runs.query("measured and phase == @phase")["run"])]
    calls = events[events["kind"].isin(["operator", "delegate"])].groupby("instruction")["duration_ns"].median()
    # Medians of the parts of a call do not add up to the call's exactly.
    assert trace.layers(phase).modules["time_ns"][0] == pytest.approx(calls.sum(), rel=0.1)


ADVICE = {
    "bert_portable": set(),
    "bert_xnnpack": {"outside_delegate"},
    "bert_xnnpack_int8": {"outside_delegate", "float_in_quantized"},
    "llama_methods_xnnpack": {"outside_delegate", "tied_embedding_twice", "logits_for_every_token"},
    "llama_xnnpack_8da4w": {"outside_delegate", "float_in_quantized", "logits_for_every_token"},
    "native_llama_8da4w": set(),
    "native_llama_permutes": {"permutes_cancel"},
    "resnet_xnnpack": set(),
    "resnet_xnnpack_int8": set(),
}


@each_in_corpus("models/*.truth.json", keep=lambda path: path.name.partition(".")[0] in ADVICE)
def test_advice_follows_how_the_model_was_exported(path):
    truth, _, _, trace = case(path)
    assert set(trace.findings.query("severity != 'note'")["code"]) == ADVICE[truth["case"]]


@each_in_corpus("models/native_llama_8da4w.truth.json", golden=False)
def test_no_time_of_a_custom_op_is_left_unitemized(path):
    assert dict(rows(case(path)[3].breakdown, "part", "total_ns"))["not itemized"] == 0
