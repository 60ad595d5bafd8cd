"""The layers of MIGraphX programs, and the advice on them. Listings are composed in the printer's form."""

import random
from math import prod

import pytest

import lowerlens as ll
from common import rows, sample
from lowerlens.base.artifact import capabilities_of


def shape(*dims):
    strides = [prod(dims[axis + 1 :]) for axis in range(len(dims))]
    return f"float_type, {{{', '.join(map(str, dims))}}}, {{{', '.join(map(str, strides))}}}"


def kernel(symbol):
    return f"gpu::code_object[code_object=4096,symbol_name={symbol},global=64,local=64,]"


class Composer:
    def __init__(self, timed=False):
        self.lines, self.timed = [], timed

    def add(self, op, inputs, dims, symbols="", ms=0, name=None):
        name = name or f"@{len(self.lines)}"
        line = f"{name} = {op}{f'({chr(44).join(inputs)})' if inputs else ''} -> {shape(*dims)}"
        self.lines.append(line + (f" # {symbols}" if symbols else "") + (f": {ms}ms, 1%" if self.timed else ""))
        return name

    def parameter(self, name, *dims):
        return self.add(f"@param:{name}", [], dims, name=name)

    def literal(self, *dims, symbols=""):
        return self.add(f"hip::hip_copy_literal[id=main:@literal:{len(self.lines)}]", [], dims, symbols)

    def kernel(self, symbol, inputs, dims, symbols="", ms=0):
        buffer = self.add(f"hip::allocate[shape={shape(*dims)}]", [], dims)
        return self.add(kernel(symbol), [*inputs, buffer], dims, symbols, ms)

    def slice(self, value, start, end, dims, axis=1):
        return self.add(f"slice[axes={{{axis}}},starts={{{start}}},ends={{{end}}}]", [value], dims)

    def text(self, *results):
        return "\n".join([*self.lines, f"@{len(self.lines)} = @return({','.join(results)})", ""])

    def load(self, *results):
        return ll.load(self.text(*results).encode())


def exported(ms=2):
    """With the names that torch.onnx.export of PyTorch 2.13 gives to nodes and initializers."""
    program = Composer(timed=True)
    x = program.parameter("input.1", 1, 3, 4, 4)
    block = "/features/features.0"
    filters = program.literal(5, 3, 3, 3, symbols="features.0.conv.0.0.weight")
    nodes = f"{block}/conv/conv.0/conv.0.0/Conv, {block}/conv/conv.0/conv.0.1/Relu"
    x = program.kernel("mlir_convolution_relu", [x, filters], (1, 5, 4, 4), nodes, ms)
    x = program.kernel("add_tanh_kernel", [x, x], (1, 5, 4, 4), f"{block}/Add, {block}/act/Tanh", 1)
    matrix = program.literal(80, 7, symbols="onnx::MatMul_22")
    x = program.kernel("mlir_reshape_dot", [x, matrix], (1, 7), "/layers.0/MatMul", 4)
    return program.load(program.kernel("softmax_kernel", [x], (1, 7), ms=3))


def test_onnx_names_give_pytorchs_modules_and_an_unnamed_kernel_has_none():
    layers = exported().layers()
    assert rows(layers.operations, "module", "module_from", "weight_bytes", "flops", "moved_bytes", "time_ns") == [
        ("features.0.conv.0.0", "symbol", 540, 2 * 80 * 27, 192 + 540 + 320, 2e6),
        ("features.0", "symbol", 0, 0, 320 + 320, 1e6),
        ("layers.0", "symbol", 2240, 2 * 80 * 7, 320 + 2240 + 28, 4e6),
        (None, None, 0, 0, 28 + 28, 3e6),
    ]
    assert rows(layers.weights, "name", "module", "module_from") == [
        ("features.0.conv.0.0.weight", "features.0.conv.0.0", "symbol"),
        ("onnx::MatMul_22", "layers.0", "reader"),
    ]
    assert layers.modules.set_index("module")["time_ns"][["", "features"]].tolist() == [10e6, 3e6]
    assert layers.findings.empty


def test_operations_join_the_schedule_and_agree_with_what_a_diff_and_a_review_compare():
    program, place = exported(), ["method", "instruction"]
    operations, capabilities = program.layers().operations, capabilities_of(program)
    assert operations.merge(program.schedule().steps, on=place)["name"].tolist() == operations["op"].tolist()
    for compared in (capabilities.operations(), capabilities.profile().operations):
        assert rows(compared.dropna(subset="module"), *place, "module") == rows(operations[:3], *place, "module")
    assert next(iter(capabilities.models)) == "layers"


def test_tensorflows_names_keep_their_slashes():
    program = Composer()
    x = program.add("relu", [program.parameter("x", 4)], [4], "net/block.1/act/Relu")
    assert program.load(x).layers().modules["module"].tolist() == ["", "net", "net/block.1", "net/block.1/act"]


def test_a_named_parameter_is_a_weight_but_an_input_or_a_cache_is_not():
    program = Composer()
    x = program.add("dot", [program.parameter("input.1", 2, 8), program.parameter("layer.0.up", 8, 6)], (2, 6))
    query, keys = program.parameter("query", 1, 2, 6), program.parameter("past_key_values.0.key", 1, 6, 9)
    layers = program.load(x, program.add("dot", [query, keys], (1, 2, 9))).layers()
    assert rows(layers.operations, "module", "module_from") == [("layer.0", "weight"), (None, None)]
    assert rows(layers.weights, "name", "size_bytes") == [("layer.0.up", 192)]


def test_resnet_50_has_the_flops_that_pytorch_counts():
    assert sample("migraphx_resnet.txt").layers().modules["flops"][0] == 8_178_368_512


def test_a_fused_body_gives_its_products_and_a_dynamic_size_is_a_bound():
    text = f"""module: "main"
a = @param:a -> {shape(6, 8)}
b = @param:b -> {shape(8, 5)}
n = @param:n -> dynamic, float_type, {{[1..4], 8}}
@3 = gpu::mlir_op[op=dot](a,b), [body] -> {shape(30)}
@4 = dot(n,b) -> dynamic, float_type, {{[1..4], 5}}
@5 = @return(@3,@4)

module: "body"
body:y0 = @param:y0 -> {shape(6, 8)}
body:y1 = @param:y1 -> {shape(8, 5)}
body:@2 = dot(body:y0,body:y1) -> {shape(6, 5)}
body:@3 = reshape[dims={{30}}](body:@2) -> {shape(30)}
body:@4 = @return(body:@3)
"""
    assert rows(ll.load(text.encode()).layers().operations, "flops", "is_bound") == [(480, False), (320, True)]


def test_a_branch_may_not_run_and_its_time_is_counted_once():
    text = f"""module: "main"
c = @param:c -> bool_type, {{1}}, {{0}}: 0ms, 1%
a = @param:a -> {shape(4, 4)}: 0ms, 1%
@2 = if(c), [yes] -> [{shape(4, 4)}]: 5ms, 100%
@3 = @return(@2)

module: "yes"
yes:@0 = dot(a,a) -> {shape(4, 4)}: 4ms, 80%
yes:@1 = @return(yes:@0)
"""
    operations = ll.load(text.encode()).layers().operations
    assert rows(operations, "method", "op", "flops", "is_bound", "time_ns") == [
        ("main", "if", 0, False, 1e6),
        ("yes", "dot", 128, True, 4e6),
    ]


def test_a_compiled_products_flops_are_right_or_missing_whatever_the_order_of_its_operands():
    rng, program, expected, results = random.Random(16), Composer(), [], []
    for _ in range(300):
        batch, m, k, n = (rng.choice([1, 2, 4, 8, 16]) for _ in range(4))
        before, after = rng.random() < 0.4, rng.random() < 0.3
        right = rng.choice([(k, n), (batch, k, n)])
        dims = [(batch * m * k,) if before else (batch, m, k), right, rng.choice([(n,), (batch, m, n)])]
        operands = [program.literal(*each) for each in rng.sample(dims, 3)]
        symbol = f"mlir_{'reshape_' if before else ''}dot_add{'_reshape' if after else ''}"
        results.append(program.kernel(symbol, operands, (batch * m, n, 1) if after else (batch, m, n)))
        expected.append(2 * batch * m * k * n)
    layers = program.load(*results).layers()
    known = layers.operations.assign(expected=expected).dropna(subset="flops")
    assert len(known) > 200 and known["flops"].tolist() == known["expected"].tolist()
    assert f"leave out {300 - len(known)} operations" in layers.findings["message"].item()


@pytest.mark.parametrize("op", ["frobnicate", *map(kernel, ["frobnicate_kernel", "add_frob_kernel", "mlir_dot_frob"])])
def test_an_op_that_no_table_lists_has_unknown_flops(op):
    program = Composer()
    x = program.add("relu", [program.parameter("x", 4, 4)], (4, 4))
    layers = program.load(program.add(op, [x, x, x], (4, 4))).layers()
    assert rows(layers.operations, "flops") == [(0,), (None,)]
    assert layers.modules["is_flops_partial"][0] and layers.findings["code"].tolist() == ["unknown_flops"]


@pytest.mark.parametrize(
    ("op", "inner", "flops"),
    [("pointwise", "relu", 0), ("pointwise", "frobnicate", None), ("gpu::precompile_op[op=gpu::ck_gemm]", "relu", 128)],
)
def test_a_fused_op_has_its_own_flops_and_its_bodys(op, inner, flops):
    text = f"""module: "main"
a = @param:a -> {shape(4, 4)}
@1 = {op}(a,a), [body] -> {shape(4, 4)}
@2 = @return(@1)

module: "body"
body:x0 = @param:x0 -> {shape(1)}
body:@1 = {inner}(body:x0) -> {shape(1)}
body:@2 = @return(body:@1)
"""
    assert rows(ll.load(text.encode()).layers().operations, "flops") == [(flops,)]


@pytest.mark.parametrize(
    ("op", "keys"),
    [
        ("gpu::ck_gemm_softmax_gemm", (2, 3, 8, 7)),
        (kernel("ck_gemm_softmax_gemm_kernel"), (2, 3, 8, 7)),
        (kernel("mlir_dot_mul_reshape_reduce_max_sub_exp_reduce_sum_div_dot"), (2, 3, 8, 7)),
        (kernel("mlir_transpose_dot_softmax_dot"), (2, 7, 3, 8)),
    ],
)
def test_attention_has_the_flops_of_its_two_products(op, keys):
    program, result = Composer(), (2, 3, 5, 4)
    operands = [program.literal(*dims) for dims in ((2, 3, 5, 8), keys, (2, 3, 7, 4))]
    attention = program.add(op, [*operands, program.add("hip::allocate", [], result)], result)
    assert program.load(attention).layers().operations["flops"].tolist() == [2 * 6 * (5 * 8 * 7 + 5 * 7 * 4)]


def test_a_recurrent_layer_has_two_products_for_each_step():
    program = Composer()
    operands = [program.literal(*dims) for dims in ((5, 2, 3), (1, 4 * 6, 3), (1, 4 * 6, 6))]
    layers = program.load(program.add("lstm[hidden_size=6]", operands, (5, 1, 2, 6))).layers()
    assert layers.operations["flops"].tolist() == [5 * (2 * 2 * 3 * 24 + 2 * 2 * 6 * 24)]


@pytest.mark.parametrize("is_compiled", [False, True])
def test_packed_weights_have_the_flops_and_the_parameters_of_unpacked_ones(is_compiled):
    program = Composer()
    x, packed = program.parameter("x", 2, 8), program.literal(8, 3)
    program.lines[-1] = program.lines[-1].replace("float_type", "uint8_type")
    scales = program.literal(6)
    if is_compiled:
        result = program.kernel("mlir_unpack_int4_dequantizelinear_dot", [packed, scales, x], (2, 6))
    else:
        operands = [program.add(op, [each], (8, 6)) for op, each in (("unpack_int4", packed), ("broadcast", scales))]
        result = program.add("dot", [x, program.add("dequantizelinear", operands, (8, 6))], (2, 6))
    layers = program.load(result).layers()
    assert layers.modules["flops"][0] == 2 * 2 * 8 * 6
    # A compiled kernel does not tell its scales from a bias.
    assert layers.weights["parameter_count"].tolist() == [8 * 6, 6 if is_compiled else 0]


def test_a_summary_alone_gives_its_groups():
    text = "Summary:\ngpu::code_object::mlir_dot: 8ms / 4 = 2ms, 80%\ngpu::gemm: 2ms / 2 = 1ms, 20%\n"
    layers = ll.load(text.encode()).layers()
    assert rows(layers.operations, "op", "time_ns") == [("gpu::code_object::mlir_dot", 8e6), ("gpu::gemm", 2e6)]
    assert layers.modules["weight_bytes"].isna().all()


def test_a_summary_tells_which_of_its_groups_have_no_flops():
    text = "Summary:\ngpu::code_object::add_kernel: 8ms / 4 = 2ms, 80%\ngpu::gemm: 2ms / 2 = 1ms, 20%\n"
    assert rows(ll.load(text.encode()).layers().operations, "flops") == [(0,), (None,)]


def advice(artifact):
    found = artifact.findings
    return found[found["code"].isin(["concat_undone", "unfused_kernel"])]


def concatenated(ranges, also_returned=False, axis=1):
    program = Composer(timed=True)
    x, y = program.parameter("x", 2, 3), program.parameter("y", 2, 5)
    both = program.kernel("concat_kernel", [x, y], (2, 8), "/embed/Concat", ms=1)
    parts = [program.slice(both, *each, (2, len(range(8)[slice(*each)])), axis) for each in ranges]
    results = [program.kernel("softmax_kernel", [part], (2, 1), ms=3 / len(parts)) for part in parts]
    return program.load(*results, *([both] if also_returned else []))


@pytest.mark.parametrize(("ranges", "axis"), [([(3, 8), (0, 3)], 1), ([(-5, 2**63 - 1)], -1)])
def test_slices_that_undo_a_concat_are_named_with_its_time(ranges, axis):
    program = concatenated(ranges, axis=axis)
    [(severity, code, message, place)] = rows(advice(program), "severity", "code", "message", "place")
    assert (severity, code, place) == ("warning", "concat_undone", "@3")
    assert all(part in message for part in ("in embed", "1 ms, 25% of", "To remove the concat, use its inputs"))
    assert program.layers().findings["message"].tolist() == [message]
    assert rows(program.layers().operations_of(advice(program)), "op", "time_ns") == [("concat_kernel", 1e6)]


def test_a_concat_that_does_something_gets_no_advice():
    assert advice(concatenated([(0, 4), (4, 8)])).empty
    assert advice(concatenated([(0, 3), (2, 8)])).empty
    assert advice(concatenated([(0, 3), (3, 8)], also_returned=True)).empty


def stack(views, producer="mlir_dot_add", consumer="quantizelinear_kernel", shared=False, depth=3):
    program, results = Composer(timed=True), []
    x = program.parameter("x", 4, 4)
    for layer in range(depth):
        made = x = program.kernel(producer, [x], (4, 4), ms=3)
        for view in views:
            x = program.add(view, [x], (4, 4))
        x = program.kernel(consumer, [x], (4, 4), f"/layers.{layer}/attn/QuantizeLinear", ms=1)
        results += [made] if shared else []
    return program, [x, *results]


TRANSPOSE, RESHAPE = "transpose[permutation={1, 0}]", "reshape_lazy[dims={4, 4}]"
SLICE = "slice[axes={1},starts={0},ends={4}]"


@pytest.mark.parametrize(
    ("blocker", "case"),
    [
        ("transpose", {"views": [RESHAPE, TRANSPOSE]}),
        ("transpose", {"views": [TRANSPOSE], "producer": "add_relu_kernel", "consumer": "convert_kernel"}),
        ("slice", {"views": [SLICE, RESHAPE, TRANSPOSE], "shared": True}),
    ],
)
def test_kernels_that_a_view_keeps_from_fusing_are_one_finding_with_their_sum(blocker, case):
    program, results = stack(**case)
    message = advice(program.load(*results)).query("message.str.contains('attn')")["message"].item()
    assert all(part in message for part in ("3 calls", "layers.*.attn", "3 ms, 25% of", f"before the {blocker}"))


@pytest.mark.parametrize(
    "case",
    [
        {"views": []},
        {"views": [RESHAPE]},
        {"views": [TRANSPOSE], "shared": True},
        {"views": [TRANSPOSE], "producer": "pooling_kernel"},
        {"views": [TRANSPOSE], "consumer": "reduce_max_kernel"},
    ],
)
def test_a_kernel_that_would_run_alone_anyway_gets_no_advice(case):
    program, results = stack(**case)
    assert advice(program.load(*results)).empty


def test_a_gate_of_two_slices_and_a_program_that_is_not_compiled_get_no_advice():
    program = Composer()
    both = program.kernel("mlir_dot", [program.parameter("x", 4, 4)], (4, 8))
    halves = [program.slice(both, start, start + 4, (4, 4)) for start in (0, 4)]
    gated = program.kernel("sigmoid_mul_kernel", halves, (4, 4))
    unfused = program.add("relu", [program.add(TRANSPOSE, [gated], (4, 4))], (4, 4))
    assert advice(program.load(unfused)).empty


def test_a_text_of_two_programs_has_the_layers_and_the_advice_of_each():
    texts = [program.text(*results) for program, results in (stack([], depth=1), stack([TRANSPOSE], depth=2))]
    log = ll.load("\n".join(texts).encode())
    assert advice(log)["place"].item().startswith("listing 1, @")
    for part, count in zip(capabilities_of(log).parts, (4, 2), strict=True):
        assert len(log.layers(part).operations.merge(log.schedule(part).steps, on=["method", "instruction"])) == count
