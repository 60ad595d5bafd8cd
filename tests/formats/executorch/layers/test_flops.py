"""Each op has no FLOPs, so many, or an unknown number. Expected counts are worked out from the ops' definitions."""

import struct

import numpy as np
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
)
from common import rows, sample
from corpus import GOLDEN
from edited import edited, small, with_backend, with_operators
from lowerlens.formats.executorch.delegates import tosa, vulkan, xnnpack
from lowerlens.formats.executorch.delegates.coreml_work import operation_work
from lowerlens.formats.executorch.delegates.mlx_work import ChainShapes
from lowerlens.formats.executorch.delegates.vulkan_work import call_work
from lowerlens.formats.executorch.kernel_work import kernel_work
from lowerlens.formats.executorch.work import ATTENTION, flops_of, matmul
from lowerlens.models.shapes import Shape


def golden(name):
    return ll.load(GOLDEN / f"delegates/{name}.pte", alone=True)


def unknown_ops(program):
    layers = program.layers()
    ops = list(layers.operations.query("flops.isna()")["op"])
    assert bool(layers.modules["is_flops_partial"][0]) == bool(ops)
    messages = "".join(layers.findings.query("code == 'unknown_flops'")["message"])
    assert all(op in messages for op in ops)
    return ops


def test_a_cortex_m_convolution_is_counted():
    operations = small("cortex_m_cnn.pte").layers().operations
    assert list(operations["flops"]) == [2 * 16 * 16 * 16 * 3 * 3 * 8, 2 * 32 * 4]


def test_an_unheard_of_kernel_or_backend_is_unknown():
    program = ll.load(GOLDEN / "executorch/pte/mlp_portable.pte")
    assert unknown_ops(program) == []
    assert set(unknown_ops(with_operators(program, {"aten::relu": "board::blend"}))) == {"board::blend.out"}
    assert unknown_ops(with_backend(golden("mlx_state"), "BoardBackend")) == ["BoardBackend"]


def test_a_damaged_blob_has_unknown_flops_and_weights():
    program = golden("vulkan_mlp_int4")
    operations = loaded_with(program, first_blob(program)[:40]).layers().operations
    assert rows(operations, "op", "flops", "weight_bytes") == [("VulkanBackend", None, None)]


def xnnpack_with_new_op(blob):
    tree = graph_tree(blob, xnnpack.GRAPH)
    tree["nodes"][0]["call"] = ("newer 200", {})
    return headed_blob(b"XH00", tree, xnnpack.GRAPH)


def vulkan_with_new_op(blob):
    tree = graph_tree(blob, vulkan.GRAPH)
    tree["calls"][0]["name"] = b"et_vk.linear_blend.default"
    tree["constants"] = [constant | {"offset": 0} for constant in tree["constants"]]
    return headed_blob(b"VH00", tree, vulkan.GRAPH)


def coreml_with_new_op(blob):
    files = unpacked_package(blob)
    return package_blob({path: data.replace(b"\x0a\x04relu\x12", b"\x0a\x04blip\x12") for path, data in files.items()})


def ethos_u_with_new_op(blob):
    blocks = vela_blocks(blob)
    blocks["cmd_data"] = blocks["cmd_data"][:-4] + struct.pack("<I", 0x0F)  # In place of the stop.
    return vela_blob(blocks)


def vgf_with_new_op(blob):
    """A SPIR-V operator is opcode 12 with its length, and then its type, result, set and number."""
    words = list(struct.unpack(f"<{len(blob) // 4}I", blob[: len(blob) // 4 * 4]))
    at = next(at for at, word in enumerate(words) if word & 0xFFFF == 12 and word >> 16 > 5 and words[at + 4] == 2)
    return blob[: 4 * (at + 4)] + struct.pack("<I", 999) + blob[4 * (at + 5) :]


def mlx_with_new_op(blob):
    """The tag of QuantizedMatmul is 121, and padding comes before it."""
    return blob.replace(bytes([0, 0, 121]), bytes([0, 0, 250]))


def openvino_with(old, new):
    def edit(blob):
        start, size = struct.unpack_from("<2Q", blob, 32)
        model = blob[start : start + size]
        pattern = [stored ^ plain for stored, plain in zip(model, b"<?xml versio", strict=False)]
        plain = bytes(byte ^ pattern[at % 12] for at, byte in enumerate(model)).replace(old, new)
        return blob[:40] + struct.pack("<Q", len(plain)) + blob[48:start] + plain

    return edit


@pytest.mark.parametrize(
    ("name", "edit", "op"),
    [
        ("mobilenet_xnnpack.pte", xnnpack_with_new_op, "unknown"),
        ("vulkan_mlp_int4", vulkan_with_new_op, "et_vk.linear_blend.default"),
        ("coreml_mlp_int4", coreml_with_new_op, "blip"),
        ("ethosu_u65_cnn", ethos_u_with_new_op, "unknown"),
        ("mlx_mlp_int4", mlx_with_new_op, "unknown"),
        ("vgf_cnn_int8", vgf_with_new_op, "unknown"),
        ("openvino_views", openvino_with(b'type="FullyConnected"', b'type="Blend"'), "Blend"),
    ],
)
def test_an_unheard_of_node_is_unknown(name, edit, op):
    program = sample(name) if name.endswith(".pte") else golden(name)
    assert set(unknown_ops(loaded_with(program, edit(first_blob(program))))) == {op}


def test_a_tosa_operator_that_no_table_lists_is_unknown(monkeypatch):
    monkeypatch.delitem(tosa.OPERATORS, 8)  # MAX_POOL2D
    assert unknown_ops(golden("tosa_cnn_int8")) == ["unknown"]


def test_an_unheard_of_mlx_instruction_leaves_the_products_after_it_unknown():
    shapes = ChainShapes({0: Shape("float32", (2, 8)), 1: Shape("float32", (8, 4))})
    assert shapes.work("TanhNode", {}, [0], [2]).flops == 0
    assert shapes.work("AddmmNode", {}, [2, 1], [3]).flops == 2 * 2 * 8 * 4
    assert shapes.work("unknown", {}, [], []) is None
    assert shapes.work("AddmmNode", {}, [2, 1], [3]) is None


def sizes(*literals):
    return [{"literal": literal} for literal in literals]


CUBE, ROWS = np.zeros((2, 6, 4)), np.zeros((5, 3), int)


@pytest.mark.parametrize(
    ("op", "call", "inputs", "result"),
    [
        ("Reshape", {"shape": sizes(3, -1)}, [0], CUBE.reshape(3, -1)),
        ("Concatenate", {"axis": -2}, [0, 0], np.concatenate([CUBE, CUBE], -2)),
        ("Stack", {"axis": -1}, [0, 0, 0], np.stack([CUBE] * 3, -1)),
        ("Slice", dict(zip(("along", "start", "stop"), sizes(1, 1, -1), strict=True), step=3), [0], CUBE[:, 1:-1:3]),
        ("Take", {"taken": {"kind": 2, "tensor": 1}, "axis": 1}, [0], CUBE.take(ROWS, 1)),
        ("Mean", {"axes": (-1,), "keeps": 1}, [0], CUBE.mean(-1, keepdims=True)),
        ("Argmax", {}, [0], CUBE.argmax(0)),
        ("Pad", {"sizes": sizes(0, 0, 1, 2, 0, 3)}, [0], np.pad(CUBE, [(0, 0), (1, 2), (0, 3)])),
        ("Tile", {"sizes": sizes(1, 2, 3)}, [0], np.tile(CUBE, (1, 2, 3))),
        ("Repeat", {"count": {"literal": 3}, "axis": 1}, [0], CUBE.repeat(3, 1)),
    ],
)
def test_mlx_derives_a_temporarys_shape_as_numpy_does(op, call, inputs, result):
    described = (CUBE.shape, ROWS.shape, (result.shape[-1], 7))
    shapes = ChainShapes({at: Shape("float32", dims) for at, dims in enumerate(described)})
    shapes.work(f"{op}Node", call, inputs, [3])
    assert shapes.work("AddmmNode", {}, [3, 2], [4]).flops == 2 * result.size * 7


def test_a_product_in_a_loop_counts_for_each_trip_or_is_unknown():
    program = with_operators(ll.load(GOLDEN / "executorch/pte/map_loop.pte"), {"aten::mul": "aten::mm"})
    trips, width = program.tensors.query("value == 0")["dims"].item()
    assert program.layers().modules["flops"][0] == trips * 2 * width * width

    def make_dynamic(method):
        method["values"][0]["content"][1]["dynamism"] = 1

    assert unknown_ops(edited(program, make_dynamic)) == ["aten::mm.out"]


def test_what_lies_in_a_branch_is_a_bound():
    program = ll.load(GOLDEN / "executorch/pte/cond.pte")
    operations = program.layers().operations
    first_jump = program.instructions.query("kind == 'jump_false'")["instruction"].min()
    assert not operations[operations["instruction"] < first_jump]["is_bound"].any()
    assert operations[operations["instruction"] > first_jump]["is_bound"].iloc[0]


def test_the_rest_of_a_call_marks_no_total_as_partial():
    layers = sample("bert.etdp.gz", program="bert.pte", etrecord="bert.etrecord").layers()
    rest = layers.operations.query("op.str.endswith('(unexplained)')")
    assert set(rows(rest, "flops", "weight_bytes")) == {(0, 0)}
    assert rows(layers.modules, "is_flops_partial", "is_weights_partial")[0] == (False, False)


# A 3 by 3 filter from 4 to 6 channels, applied at 5 by 7 positions.
FILTERED = 2 * 5 * 7 * 6 * 4 * 3 * 3
CACHE = 4 * 2 * 8 * 16 * 100  # Two tokens, 8 heads of 16 features, and 100 positions.


@pytest.mark.parametrize(
    ("op", "settings", "inputs", "output", "flops"),
    [
        ("aten::relu_.default", (), [(4,)], (4,), 0),
        ("aten::convolution.out", (True,), [(1, 4, 5, 7), (4, 6, 3, 3)], (1, 6, 11, 15), FILTERED),
        (
            "aten::convolution_backward.out",
            (False, (False, True, True)),
            [(1, 6, 5, 7), (), (6, 4, 3, 3)],
            (),
            FILTERED,
        ),
        ("cortex_m::quantized_conv2d_nhwc.out", (), [(1, 7, 9, 4), (6, 3, 3, 4)], (1, 5, 7, 6), FILTERED),
        ("cortex_m::quantized_depthwise_conv2d.out", (), [(1, 6, 7, 9), (1, 3, 3, 6)], (1, 6, 5, 7), FILTERED // 4),
        ("cortex_m::quantized_transpose_conv2d.out", (), [(1, 4, 5, 7), (6, 3, 3, 4)], (1, 6, 11, 15), FILTERED),
        ("cortex_m::quantized_batch_matmul.out", (), [(2, 3, 4), (2, 5, 4)], (2, 3, 5), 2 * 2 * 3 * 4 * 5),
        (
            "cadence::quantized_conv2d_nhwc_dilated_asym8sxsym8s_asym8s.per_tensor_out",
            (),
            [(1, 9, 11, 4), (6, 3, 3, 4)],
            (1, 5, 7, 6),
            FILTERED,
        ),
        ("cadence::transposed_convolution.out", (True,), [(1, 5, 7, 4), (6, 3, 3, 4)], (1, 11, 15, 6), FILTERED),
        ("cadence::quantized_matmul_asym8uxasym8u_asym8u.out", (), [(3, 4), (5, 4)], (3, 5), 2 * 3 * 4 * 5),
        ("cadence::quantized_relu_asym8s_asym8s.per_tensor_out", (), [(4,)], (4,), 0),
        ("torchao::_linear_8bit_act_4bit_weight.out", (), [(3, 32), (999,)], (3, 8), 2 * 3 * 32 * 8),
        ("llama::custom_sdpa.out", (), [(1, 2, 8, 16), (1, 100, 2, 16)], (1, 2, 8, 16), CACHE),
        ("llama::custom_quantized_sdpa.out", (True,), [(1, 8, 2, 16), (1, 2, 100, 16)], (1, 8, 2, 16), CACHE),
    ],
)
def test_a_kernel_has_the_flops_of_its_definition(op, settings, inputs, output, flops):
    assert flops_of(kernel_work(op, settings), inputs, output) == flops


@pytest.mark.parametrize(
    "op", ["llama::quantized_moe_ffn.out", "cadence::quantized_linear_blend.out", "aten::blend.out"]
)
def test_a_kernel_that_cannot_be_counted_is_unknown(op):
    assert kernel_work(op) is None


@pytest.mark.parametrize(
    ("left", "right", "output"),
    [((3, 4), (4, 5), (3, 5)), ((4, 3), (5, 4), (3, 5)), ((4,), (3, 4, 5), (3, 5)), ((3, 5, 4), (4,), (3, 5))],
)
def test_a_matmul_sums_over_the_same_length_however_it_is_transposed(left, right, output):
    assert flops_of(matmul([left, right], output), [left, right], output) == 2 * 3 * 4 * 5


def test_fused_attention_has_the_flops_of_its_two_products():
    query, key, value, output = (1, 2, 8, 16), (1, 2, 10, 16), (1, 2, 10, 4), (1, 2, 8, 4)
    expected = 2 * (2 * 8 * 10 * 16) + 2 * (2 * 8 * 4 * 10)
    assert flops_of(ATTENTION, [query, key, value], output) == expected
    inputs = [(8, 10), key, query, value]
    work = operation_work("scaled_dot_product_attention", [b"attn_mask", b"key", b"query", b"value"], inputs, output)
    assert flops_of(work, inputs, output) == expected
    shapes = ChainShapes({at: Shape("float32", dims) for at, dims in enumerate((query, key, value))})
    assert shapes.work("SdpaNode", {}, [0, 1, 2], [3]).flops == expected


def test_a_quantized_vulkan_convolution_does_not_count_its_filters_padding():
    source, padded, output = (1, 6, 7, 9), (10, 28), (1, 10, 5, 7)
    arguments = [source, None, 0, padded, (12,), (12,), None, 0, None, (3, 3), (1, 1), (0, 0), (1, 1), 2, None, output]
    work = call_work("et_vk.q8ta_conv2d.default", arguments)
    assert flops_of(work, [source, padded], output) == 2 * 10 * 5 * 7 * 3 * 3 * (6 // 2)


def test_one_block_of_weights_is_a_whole_total_though_no_command_has_a_known_part_of_it():
    program = golden("ethosu_u65_cnn")
    layers = program.layers()
    blocks = [vela_blocks(program.delegate_blob("forward", at))["weight_data"] for at in (0, 1)]
    assert rows(layers.modules, "weight_bytes", "is_weights_partial") == [(sum(map(len, blocks)), False)]
    assert layers.operations.query("node.notna()")["weight_bytes"].isna().all()
    assert "weights_unknown" not in set(layers.findings["code"])
    assert "At least" not in layers.headline
