"""What is inside delegates against what each backend's own reader found there."""

import pickle
import re
from hashlib import sha256

import pytest

import lowerlens as ll
from common import assert_same_frames, read_json, rows
from corpus import each_in_corpus
from lowerlens.formats.executorch.pte.program import contents_of

each_program = each_in_corpus("delegates/**/*.pte")
WEIGHTS = ("delegate_weight", "named_data")


def loaded(path):
    return ll.load(path, data=sorted(path.parent.glob(f"{path.stem}.*.ptd")))


def answers(path):
    return read_json(f"{path}.expected.json")["delegates"]


def of(frame, answer):
    return frame[(frame["method"] == answer["method"]) & (frame["delegate"] == answer["delegate"])]


def as_tuples(shapes):
    return None if shapes is None else tuple(map(tuple, shapes))


def weight_bytes(answer):
    """Where the named data is a whole package, only some of it is weights."""
    if "weight_bytes_by_offset" in answer["extra"]:
        return sum(answer["extra"]["weight_bytes_by_offset"].values())
    if answer["inline_constant_bytes"] is None:
        return None
    return answer["inline_constant_bytes"] + sum(answer["named_constants"].values())


@each_program
def test_nodes_are_those_of_the_backends_own_reader(path):
    nodes = loaded(path).delegate_nodes
    for answer in answers(path):
        assert rows(of(nodes, answer), "backend", "node", "op", "output_dims") == [
            (answer["backend"], position, each["name"], as_tuples(each["outputs"]))
            for position, each in enumerate(answer["operators"] or ())
        ]


@each_program
def test_operands_and_arguments_are_those_of_the_backends_own_reader(path):
    graphs = contents_of(loaded(path)).payloads.graphs
    for answer in answers(path):
        graph = graphs[answer["method"], answer["delegate"]]

        def dims(keys, graph=graph):
            return tuple(graph.open_dims.get(key) or graph.tensors[key].dims for key in keys if key in graph.tensors)

        for node, wanted in zip(graph.nodes, answer["operators"] or (), strict=True):
            assert wanted["inputs"] is None or dims(node.inputs) == as_tuples(wanted["inputs"])
        for keys, wanted in ((graph.inputs, answer["inputs"]), (graph.outputs, answer["outputs"])):
            if wanted is None:
                assert keys is None
            elif graph.open_dims:  # The answer is then a default shape.
                assert len(keys) == len(wanted)
            else:
                assert dims(keys) == as_tuples(each["shape"] for each in wanted)


@each_program
def test_the_uses_of_weights_add_up_to_each_nodes_bytes_and_name_the_producers_keys(path):
    program = loaded(path)
    for answer in answers(path):
        nodes, weights = of(program.delegate_nodes, answer), of(program.delegate_weights, answer)
        assert set(rows(weights, "backend", "node", "op")) <= set(rows(nodes, "backend", "node", "op"))
        held = {node: size for node, size in rows(nodes.dropna(subset="weight_bytes"), "node", "weight_bytes") if size}
        assert weights.groupby("node")["size_bytes"].sum().loc[lambda sizes: sizes > 0].to_dict() == held
        for key, size in rows(weights.dropna(subset="key"), "key", "size_bytes"):
            assert answer["named_constants"][key] == size


@each_program
def test_a_nodes_values_lead_to_nodes_that_make_the_shapes_that_it_reads(path):
    for answer in answers(path):
        nodes, made = of(loaded(path).delegate_nodes, answer), {}
        for (inputs, outputs), wanted in zip(
            rows(nodes, "input_values", "output_values"), answer["operators"] or (), strict=True
        ):
            if inputs and wanted["inputs"] is not None:
                assert {made[value] for value in inputs if value in made} <= set(as_tuples(wanted["inputs"]))
            if outputs and len(outputs) == len(wanted["outputs"] or ()):
                made.update(zip(outputs, as_tuples(wanted["outputs"]), strict=True))


@each_program
def test_weights_and_scratch_are_those_of_the_backends_own_reader(path):
    program = loaded(path)
    for answer in answers(path):
        extra = answer["extra"]
        scratch = (answer["scratch_bytes"], None if answer["scratch_bytes"] is None else True)
        if "shared_object_bytes" in extra:
            scratch = (sum(extra["shared_object_bytes"].values()), False)
        elif extra.get("fast_scratch_bytes"):
            scratch = (answer["scratch_bytes"], False)
        found = rows(of(program.delegates, answer), "weight_bytes", "scratch_bytes", "scratch_is_exact")
        assert found == [(weight_bytes(answer), *scratch)]


@each_in_corpus("delegates/coreml*.pte")
def test_a_core_ml_package_has_the_files_that_upstream_unpacks(path):
    program = loaded(path)
    for answer in answers(path):
        assert dict(rows(of(program.delegate_parts, answer), "name", "size_bytes")) == answer["extra"]["files"]
        assert [name for (name,) in rows(of(program.delegate_nodes, answer), "name")] == [
            each["id"] and f"{each['id']}:{each['name']}" for each in answer["operators"]
        ]


@each_in_corpus("delegates/public/qnn*.pte", golden=False)
def test_qnn_options_are_those_that_flatc_reads(path):
    program = loaded(path)
    for answer in answers(path):
        extra, facts = answer["extra"], dict(rows(of(program.delegate_facts, answer), "key", "content"))
        options, chip = extra["options"], extra["options"]["soc_info"]
        wanted = {"chip": chip["soc_model"], "signature": extra["signature"], **chip["htp_info"], **options}
        wanted |= options["backend_options"] | options["backend_options"]["htp_options"]
        assert {"chip", "htp_arch", "precision", "profile_level"} <= facts.keys()
        assert {key: value.lower() for key, value in facts.items()} == {key: str(wanted[key]).lower() for key in facts}
        assert list(of(program.delegate_parts, answer)["size_bytes"]) == [extra["context_bytes"]]


@each_program
def test_the_layout_counts_weights_wherever_they_lie(path):
    program, wanted = loaded(path), read_json(f"{path}.expected.json")
    regions, segments = program.layout().regions, dict(rows(program.named_data, "key", "segment"))
    assert regions["size_bytes"].sum() == wanted["size"]
    stored = {}
    for answer in wanted["delegates"]:
        stored[answer["blob_sha256"]] = answer["inline_constant_bytes"] or 0
        for key in segments.keys() & answer["named_constants"].keys():
            is_package = "files" in answer["extra"]
            stored[segments[key]] = weight_bytes(answer) if is_package else answer["named_constants"][key]
    assert regions.loc[regions["category"].isin(WEIGHTS), "size_bytes"].sum() == sum(stored.values())


@each_program
def test_a_sound_program_has_no_finding_but_waste(path):
    assert set(loaded(path).findings["code"]) <= {"duplicate_data", "tied_embedding_twice", "costly_padding"}


@each_in_corpus("delegates/*_external.pte")
def test_data_that_was_not_given_is_a_finding(path):
    findings = ll.load(path, alone=True).findings
    assert [code for code in findings["code"] if code != "costly_padding"] == ["external_data_missing"]


@each_program
@pytest.mark.parametrize("rewrite", ["extract_delegate_segments", "inline_delegate_segments", "deduplicate"])
def test_rewrites_leave_blobs_and_what_is_in_them_as_they_were(path, rewrite):
    before = loaded(path)
    after = getattr(ll.pte, rewrite)(before).after
    for answer in answers(path):
        assert sha256(after.delegate_blob(answer["method"], answer["delegate"])).hexdigest() == answer["blob_sha256"]
    assert after.delegate_nodes.equals(before.delegate_nodes)


@each_program
def test_a_program_pickles_once_its_delegates_are_read(path):
    program = loaded(path)
    regions = program.layout().regions
    copy = pickle.loads(pickle.dumps(program))
    assert_same_frames(program, copy)
    assert copy.layout().regions.equals(regions)


@each_in_corpus("delegates/*.pte", keep=lambda path: re.match("(mlx|openvino|tosa|vulkan)_(mlp|cnn)", path.name))
def test_a_model_has_its_own_count_of_parameters_in_every_backend_and_precision(path):
    layers = {"mlp": [(32, 64), (64, 32), (32, 8)], "cnn": [(3 * 9, 8), (9, 8), (8, 16), (256, 10)]}
    wanted = sum((inputs + 1) * outputs for inputs, outputs in layers[path.stem.split("_")[1]])
    assert loaded(path).layers().modules["parameter_count"].iloc[0] == wanted
