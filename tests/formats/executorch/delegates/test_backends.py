"""Delegates' blobs in forms that no corpus program has, damaged, and past the limits."""

import copy
import random
import struct

import flatbuffers
import pytest

import lowerlens as ll
from blobs import (
    first_blob,
    graph_tree,
    headed_blob,
    loaded_with,
    package_blob,
    unpacked_package,
    vela_blob,
    vela_blocks,
    with_blob,
)
from common import ROOT, rows, sample
from corpus import GOLDEN
from exercising import exercise, mutated
from lowerlens.formats.executorch.delegates import vulkan, xnnpack
from lowerlens.wire.flatschema import FlatField, Table, Union
from lowerlens.wire.source import MemorySource

ONE_OF_EACH = [
    "vulkan_state",
    "coreml_state",
    "ethosu_u65_cnn",
    "tosa_cnn_int8",
    "vgf_cnn_int8",
    "mlx_state",
    "openvino_views",
]


def golden(name):
    return ll.load(GOLDEN / f"delegates/{name}.pte", alone=True)


def messages(program, code):
    return list(program.findings.query("code == @code")["message"])


def facts(program):
    return dict(rows(program.delegate_facts.query("delegate == 0"), "key", "content"))


def weight_regions(program):
    return program.layout().regions.query("category in ('delegate_weight', 'named_data')")


def test_the_node_that_release_1_6_added_is_known():
    """ExecuTorch 1.6.0 exported the file from Linear, GELU(approximate="tanh") and Linear."""
    program = ll.load(ROOT / "tests/data/gelu_tanh_by_1_6.pte")
    assert rows(program.delegate_nodes, "op", "output_dims")[1] == ("XNNApproxGelu", ((2, 4),))
    assert not messages(program, "unknown_node")


def with_newer_tags(blob, ops):
    """The same XNNPACK graph, in which these ops have tags that no release has."""
    tree = graph_tree(blob, xnnpack.GRAPH)
    known = xnnpack.GRAPH.fields["nodes"].of.fields["call"].of.members
    calls = Union(**dict(list(known.items())[:100]), **{f"{op}2": known[op] for op in ops})
    schema = copy.copy(xnnpack.GRAPH)
    schema.fields = schema.fields | {"nodes": FlatField(1, "tables", Table("node", call=calls, debug_handle="u4"))}
    for node in tree["nodes"]:
        op, call = node["call"]
        node["call"] = (f"{op}2" if op in ops else op, call)
    return headed_blob(b"XH00", tree, schema)


@pytest.mark.parametrize("ops", [["XNNConv2d"], ["XNNConv2d", "XNNDepthwiseConv2d", "XNNAdd"]])
def test_a_node_of_a_newer_kind_keeps_its_weights(ops):
    before = sample("mobilenet_xnnpack.pte")
    after = loaded_with(before, with_newer_tags(first_blob(before), ops))
    old, new = (program.delegate_nodes.query("delegate == 0") for program in (before, after))
    assert list(new["op"]) == ["unknown" if op in ops else op for op in old["op"]]
    assert list(after.delegates["weight_bytes"]) == list(before.delegates["weight_bytes"])
    assert weight_regions(after)["name"].str.contains("float32").all()
    # A weight whose id is also some node's stride or size is tied to no node, and never to a wrong one.
    assert (new["weight_bytes"].fillna(0) <= old["weight_bytes"]).all()
    assert new.query("op == 'unknown'")["weight_bytes"].sum() > 0
    assert messages(after, "unknown_node")


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_a_blob_that_cannot_be_read_is_a_finding_and_stays_opaque(name):
    whole = golden(name)
    blob = first_blob(whole)
    program = loaded_with(whole, blob[: len(blob) // 2])
    assert len(messages(program, "damaged_payload")) == 1
    assert rows(program.delegates, "weight_bytes", "scratch_bytes")[0] == (None, None)
    assert rows(program.delegate_nodes, "delegate", "op") == rows(
        whole.delegate_nodes.query("delegate > 0"), "delegate", "op"
    )
    assert len(blob) // 2 in list(program.layout().regions.query("category == 'delegate'")["size_bytes"])


@pytest.mark.slow
@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_mutated_blobs_raise_nothing_else(name):
    program, generator = golden(name), random.Random(name)
    for _ in range(4):
        assert exercise(with_blob(program, mutated(first_blob(program), generator)), drawn=False)


def test_weights_that_each_delegate_holds_are_duplicates_that_no_core_removes():
    program = golden("vulkan_split_weights_in_blob")
    copies = program.layout().regions.query("duplicate_of.notna()")
    # One Linear(32, 32) in float32 is used by two delegates.
    assert rows(copies, "category", "size_bytes") == [("delegate_weight", 4096), ("delegate_weight", 128)]
    assert messages(ll.pte.deduplicate(program).after, "duplicate_data") == messages(program, "duplicate_data")


@pytest.mark.parametrize("name", ["coreml_two_methods", "ethosu_u65_cnn", "tosa_cnn_int8"])
def test_records_heads_and_zero_points_are_not_called_duplicates(name):
    assert not messages(golden(name), "duplicate_data")


@pytest.mark.parametrize(
    ("name", "slack"),
    [
        ("vulkan_split_weights_in_blob", 0),
        ("ethosu_u65_cnn", 0),
        ("vgf_cnn_int8", 0),
        ("openvino_views", 0),
        ("coreml_two_methods", 2048),
        ("mlx_mlp_int4", 0),
    ],
)
def test_reading_a_delegate_reads_none_of_its_weights(name, slack, monkeypatch):
    """The search for the start of a Core ML index may go `slack` bytes past it."""
    data = (GOLDEN / f"delegates/{name}.pte").read_bytes()
    weights = rows(weight_regions(ll.load(data)), "offset_bytes", "size_bytes")
    program, reads, read = ll.load(data), [], MemorySource.read
    monkeypatch.setattr(MemorySource, "read", lambda *given: reads.append(given[1:]) or read(*given))
    assert len(program.delegate_nodes)
    assert program.delegates["weight_bytes"].sum() > slack
    overlaps = (min(at + size, start + length) - max(at, start) for at, size in reads for start, length in weights)
    assert reads
    assert sum(overlap for overlap in overlaps if overlap > 0) <= slack


def test_a_package_that_is_not_given_is_a_finding():
    reference = b'CMJR{"version": 1, "key": "elsewhere", "functionName": "main"}'
    program = loaded_with(golden("coreml_state"), reference)
    assert len(messages(program, "external_data_missing")) == 1
    assert rows(program.delegates, "weight_bytes") == [(None,)]
    assert rows(program.delegate_parts, "key", "size_bytes") == [("elsewhere", None)]


def test_commands_that_are_not_given_are_a_finding_and_the_rest_is_read():
    whole = golden("ethosu_u65_cnn")
    program = loaded_with(whole, vela_blob(vela_blocks(first_blob(whole)) | {"cmd_data": "c" * 64}))
    assert len(messages(program, "external_data_missing")) == 1
    assert program.delegate_nodes.query("delegate == 0").empty
    assert rows(program.delegates, "weight_bytes", "scratch_bytes") == rows(
        whole.delegates, "weight_bytes", "scratch_bytes"
    )
    # Only the commands tell whether a second scratch area is used.
    assert not program.delegates["scratch_is_exact"][0]


def test_weights_that_are_not_given_have_no_size_unless_the_blob_states_it():
    assert rows(golden("ethosu_u85_mlp_external").delegates, "weight_bytes") == [(None,)]
    assert rows(golden("vulkan_mlp_external").delegates, "weight_bytes") == [(17_824,)]


def test_a_compiled_core_ml_package_gives_its_files_and_weights():
    whole = golden("coreml_state")
    files = {path.rpartition("/")[2]: data for path, data in unpacked_package(first_blob(whole)).items()}
    compiled = {
        "top/model.mlmodelc/metadata.json": b"[]",
        "top/model.mlmodelc/weights/weight.bin": files["weight.bin"],
        "top/metadata.json": files["metadata.json"],
    }
    program = loaded_with(whole, package_blob(compiled))
    assert list(program.delegate_parts["name"]) == list(compiled)
    assert list(weight_regions(program)["size_bytes"]) == [1024, 64, 512]
    assert program.delegate_nodes.empty
    assert program.findings.empty


def test_early_ethos_u_blobs_are_read():
    whole = golden("ethosu_u55_cnn_inline")
    blocks = vela_blocks(first_blob(whole))
    argument = struct.pack("<8i", 1, 3, 5, 0, 0, 2, 64, 1)
    early = {name: blocks[name] for name in ("vela_bin_stream", "cmd_data", "weight_data")}
    early |= {"scratch_data": bytes(320), "inputs": argument, "outputs": argument, "vela_end_stream": b""}
    program = loaded_with(whole, vela_blob(early), backend=b"ArmBackend")
    assert program.delegates["scratch_bytes"][0] == 320
    assert facts(program)["input 0"] == "[3, 5] of 2 bytes each, at offset 64"
    assert facts(program)["chip"] == "Ethos-U55"


def qnn_options(graph_names):
    """SM8550 with a V73 and 8 MB, in burst mode and float16. Some releases have `graph_names` in the third slot."""
    builder = flatbuffers.Builder()

    def table(*fields):
        builder.StartObject(len(fields))
        for slot, field in enumerate(fields):
            if isinstance(field, list):
                builder.PrependUOffsetTRelativeSlot(slot, field[0], 0)
            else:
                builder.PrependInt32Slot(slot, field, 0)
        return [builder.EndObject()]

    path, folder = [builder.CreateString("")], [builder.CreateString("saver_output")]
    moved = [[builder.CreateString("forward")]] if graph_names else []
    fields = [table(43, table(73, 8)), table(2, table(0, 2, 1)), *moved, path, 1, 0, 0, 2, 1, 0, 0, folder]
    builder.Finish(table(*fields)[0])
    return bytes(builder.Output())


@pytest.mark.parametrize(("start", "graph_names"), [(256, False), (20, True)])
def test_qnn_gives_its_envelope_and_only_options_whose_place_is_sure(start, graph_names):
    blob = struct.pack("<IqQ", 0x5678ABCD, 7, 1000).ljust(start, b"\0") + b"\1" * 1000
    specs = [{"key": b"qnn_compile_spec", "value": qnn_options(graph_names)}]
    program = loaded_with(golden("vulkan_state"), blob, backend=b"QnnBackend", compile_specs=specs)
    found, wanted = facts(program), ["SM8550", "V73", "8", "kHtpFp16", "kHtpBurst"]
    assert [found[key] for key in ("chip", "htp_arch", "vtcm_size_in_mb", "precision", "performance_mode")] == wanted
    later = (found.get("profile_level"), found.get("shared_buffer"))
    assert later == ((None, None) if graph_names else ("kProfileDetailed", "true"))
    assert rows(program.delegate_parts, "offset_bytes", "size_bytes") == [
        (program.delegates["offset_bytes"][0] + start, 1000)
    ]
    assert rows(program.delegates, "weight_bytes", "scratch_bytes") == [(None, None)]


@pytest.mark.parametrize("backend", [b"OpenvinoBackend", b"QnnBackend", b"ArmBackend", b"NeutronBackend", b"Mine"])
def test_a_blob_in_a_form_with_no_published_layout_is_opaque_and_no_fault(backend):
    program = loaded_with(golden("coreml_state"), b"anything at all" * 9, backend=backend)
    assert program.findings.empty
    assert program.delegate_nodes.empty
    assert rows(program.delegates, "weight_bytes") == [(None,)]


def test_an_opaque_blob_is_not_called_code():
    program = loaded_with(golden("coreml_state"), b"weights, maybe" * 9000, backend=b"QnnBackend")
    assert "is delegate blobs" in program.layout().headline


def test_lists_that_every_call_shares_are_refused_past_the_limit():
    calls = [{"name": b"cat", "arguments": [1] * 200}] * 10
    values = [{"content": ("tensor", {"constant": -1})}, {"content": ("values", {"items": [0] * 1000})}]
    blob = headed_blob(b"VH00", {"calls": calls, "values": values}, vulkan.GRAPH)
    (message,) = messages(loaded_with(golden("vulkan_state"), blob), "damaged_payload")
    assert "limits.rows" in message


def test_folders_are_refused_past_the_limit_on_nesting():
    blob = package_blob({"a/" * 200 + "metadata.json": b"{}"})
    (message,) = messages(loaded_with(golden("coreml_state"), blob), "damaged_payload")
    assert "limits.depth" in message


@pytest.mark.parametrize(
    "index",
    [
        b'{"nodes":' + b"[" * 100_000,
        b'{"nodes":[{"name":"a","kind":1,"children":{"a":0,"b":0},"dataRegion":{"offset":0,"size":0}}]}',
        b'{"nodes":[{"name":"metadata.json","kind":0,"dataRegion":{"offset":-1,"size":2}}]}',
    ],
    ids=["deep", "circular", "outside"],
)
def test_an_impossible_index_is_a_finding(index):
    assert messages(loaded_with(golden("coreml_state"), b"{}" + index[::-1]), "damaged_payload")


def test_xml_that_declares_entities_is_not_parsed():
    xml = b'<?xml version="1.0"?><!DOCTYPE net [<!ENTITY a "a">]><net name="&a;"/>'
    blob = struct.pack("<6Q", 48, 0, 48, 0, 48, len(xml)) + xml
    (message,) = messages(loaded_with(golden("openvino_views"), blob), "damaged_payload")
    assert "entities" in message
