"""Random exports that have work for the optimizer, and calls to try on them. It runs in ExecuTorch's environment.

A program is a chain of blocks, each of which takes the result before it and gives a tensor of `WIDTH` columns.
Exports are numbered. The first few have every block between them, and later ones draw them.
"""

import math
import random
from copy import deepcopy
from types import SimpleNamespace

import executorch.kernels.quantized  # noqa: F401
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import EdgeCompileConfig, ExecutorchBackendConfig, to_edge_transform_and_lower
from executorch.exir.dialects._ops import ops
from executorch.exir.passes import MemoryPlanningPass
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from random_exports import BLOCKS, PLAIN, ROWS, WIDTH
from torch.nn import functional

# The example of a dynamic export has `ROWS` rows.
MOST_ROWS = 7
STATE = ["total", "last", "table", "keys", "values"]
LEAST = torch.finfo(torch.float32).min

# The exporter removes dead work, unless it takes it to have an effect.
for op in (torch.ops.aten.erf.default, torch.ops.aten.erf.out, ops.edge.aten.erf.default):
    torch.fx.node.has_side_effect(op)


def attention(model, x, given, **masking):
    queries, keys, values = (each.view(1, -1, 2, 4).transpose(1, 2) for each in (model.linear(x), given.y, x))
    return functional.scaled_dot_product_attention(queries, keys, values, **masking).transpose(1, 2).reshape(-1, WIDTH)


def two_layers(model, x, given):
    return attention(model, x + attention(model, x, given, attn_mask=given.mask), given, attn_mask=given.mask) + x


def quantize(x, scale):
    return torch.ops.quantized_decomposed.quantize_per_tensor(x, scale, 3, -128, 127, torch.int8)


def dequantize(x, scale):
    return torch.ops.quantized_decomposed.dequantize_per_tensor(x, scale, 3, -128, 127, torch.int8)


def rounded(x, scale=0.02):
    return dequantize(quantize(x, scale), scale)


def cube(x):
    return x.reshape(-1, 2, 2, 2)


def permutes(model, x, given):
    cancelled = torch.sigmoid(x).T.contiguous().T + x
    return torch.tanh(cube(cancelled).permute(0, 2, 1, 3).permute(0, 1, 3, 2)).reshape(-1, WIDTH)


def copies(model, x, given):
    same = torch.cat([x.sin().clone()]).expand(x.shape).repeat(1, 1)[None].permute(1, 0, 2).squeeze(1)
    return same * x[:1].expand(x.shape) + x[:100] + cube(x).transpose(1, 3).reshape(-1, WIDTH)


def repeats(model, x, given):
    x.cos().erf()
    # The weight is stored twice if XNNPACK has it too.
    x = x + model.linear.weight.cumsum(0)[2]
    return model.linear(x) * x.cos() - model.linear(x).relu() + x.cos() * x.roll(1, 1) + x.roll(2, 1)


def constants(model, x, given):
    steps = torch.arange(WIDTH)
    table = model.weight.T[1:3].sum(0).sin() + (steps * 2 > 5).float() + model.weight[steps.flip(0), steps]
    return x * table + steps.float() + torch.full_like(given.y, 0.3).cos() + x @ model.weight.T


def convolutions(model, x, given):
    image = model.second(model.first(x.view(1, -1, 2, 4).permute(0, 2, 1, 3)).sin())
    return x + image.permute(0, 2, 1, 3).reshape(-1, WIDTH)


def channels_last(model, x, given):
    image = cube(x).contiguous(memory_format=torch.channels_last)
    return (image.sin() + image.clone().cos()).contiguous().view(-1, WIDTH)


def around_an_update(model, x, given):
    before, copy = model.keys * 2, model.keys.repeat(1, 1, 1, 1)
    torch.ops.llama.update_cache(x[:1].reshape(1, 1, 2, 4), model.keys, 2)
    return x + (model.keys * 2 - before * 0.5 + copy.sin()).view(ROWS, WIDTH).sum(0)


def views_of_state(model, x, given):
    before = model.total.view(-1).cos()
    model.total.view(-1)[:WIDTH].add_(x[0])
    return x + (before - model.total.view(-1).cos()).view(ROWS, WIDTH).mean(0)


def pooling(model, x, given):
    """Images with sizes of one, whose permutes keep the order of their bytes."""
    image = functional.max_pool2d(model.first(x.sum(0).view(1, 2, 1, 4)).relu(), (1, 2))
    pooled = model.second(image.mean((-1, -2), keepdim=True).sin()) * model.second(image).mean((-1, -2), keepdim=True)
    return x + pooled.view(2).repeat(4) + model.line(x.T[None]).cos()[0].T


def scalars(model, x, given):
    """XNNPACK's graph declares a scalar with one dimension."""
    first = x[0, 0]
    return x * torch.sigmoid((first * first + first)[None])[0] + torch.sigmoid(first)[None].cos() * torch.sigmoid(first)


def fusable(model, x, given):
    """XNNPACK may fuse these once they are in one call."""
    image = (x * x).repeat(1, 1).sum(0).view(1, 1, 2, 4)
    scaled = x * torch.rsqrt((image * image).repeat(1, 1, 1, 1).mean((-1, -2), keepdim=True).view(1, 1) + 0.1)
    return ((scaled * 0.3).repeat(1, 1) * 0.7 + x).repeat(1, 1).clamp(-2, 2) / 3 + x * torch.sigmoid(x).repeat(1, 1)


def computed_weights(model, x, given):
    """Each is computed in two calls."""

    def product(x):
        rows = torch.bmm(x[None], model.weight[None].permute(0, 2, 1))[0]
        return functional.linear(rows, model.weight * model.weight, model.linear.bias)

    return product(product(x).sin())


def channels_last_calls(model, x, given):
    """Calls take and give tensors whose channels lie last, one of which depends on no input."""

    def last(image):
        return image.contiguous(memory_format=torch.channels_last).sin()

    image = model.first(last(x.view(1, -1, 2, 4).permute(0, 2, 1, 3)))
    table = model.second(last(model.weight.view(1, 2, 8, 4).cos())).cos().sum(2, keepdim=True)
    image = model.second(image.cos()) + model.second(image) * table
    return x + image.sin().permute(0, 2, 1, 3).reshape(-1, WIDTH)


def dynamic_quantization(model, x, given):
    """Linear layers as PT2E leaves them. Two share their quantized input, and a third quantizes the same again."""
    quantized = torch.ops.quantized_decomposed

    def converted(rows):
        scaling = *quantized.choose_qparams.tensor(rows, -128, 127, 2**-12, torch.int8), -128, 127, torch.int8
        return quantized.dequantize_per_tensor.tensor(quantized.quantize_per_tensor.tensor(rows, *scaling), *scaling)

    def linear(rows, name, bias=None):
        stored = (getattr(model, f"{name}_{part}") for part in ("integers", "scales", "zeros"))
        return functional.linear(rows, quantized.dequantize_per_channel(*stored, 0, -127, 127, torch.int8), bias)

    shared = converted(given.y)
    both = linear(shared, "query", model.linear.bias).sin() * linear(shared, "key")
    return x + both + linear(converted(given.y), "value").relu()


def causal(model, x, given):
    return attention(model, x, given, is_causal=True)


def unmasked(model, x, given):
    return attention(model, x * 30, given) / 30


def biased(model, x, given):
    return attention(model, x, given, attn_mask=given.bias)


def padded(model, x, given):
    return attention(model, x, given, attn_mask=given.mask[:1]) + x


def halves(model, x, given):
    return x + (model.halves(given.y.half()).sin() * given.y.half()).T.contiguous().T.float()


# What rounds does so to an input: after `exact=False`, a last bit of any other tensor could become a whole step.
def roundings(model, x, given):
    return x + rounded(rounded(rounded(given.y)), 0.05)


def moved_integers(model, x, given):
    return x + rounded(cube(rounded(given.y)).permute(0, 3, 1, 2)).reshape(-1, WIDTH)


def added_integers(model, x, given):
    return x + rounded(rounded(rounded(given.y) + rounded(given.y.abs())).T).T


# The first exports: whether each is delegated, whether it is dynamic, and its blocks. Dynamic ones cost the most.
FIRST = [
    (True, False, [two_layers, causal, unmasked, permutes, scalars, added_integers, dynamic_quantization]),
    (False, False, [biased, permutes, roundings, moved_integers, copies, constants, repeats, around_an_update]),
    (True, False, [convolutions, channels_last_calls, halves, pooling, fusable, computed_weights, repeats]),
    (False, True, [convolutions, channels_last, views_of_state]),
    (True, True, [padded]),
]
ANY_ROWS = list(dict.fromkeys(block for _, _, blocks in FIRST for block in blocks))
FIXED_ROWS = [
    lambda model, x, given, block=block: block(model, x, given.y)
    for block in (*PLAIN, *BLOCKS["buffer"], *BLOCKS["cache"])
]


class Model(torch.nn.Module):
    def __init__(self, blocks, generator):
        super().__init__()
        self.linear, self.norm = torch.nn.Linear(WIDTH, WIDTH), torch.nn.LayerNorm(WIDTH)
        self.halves = torch.nn.Linear(WIDTH, WIDTH).half()
        self.first, self.second = (torch.nn.Conv2d(2, 2, 3, padding=1) for _ in range(2))
        self.line = torch.nn.Conv1d(WIDTH, WIDTH, 3, padding=1)
        self.weight = torch.nn.Parameter(torch.randn(WIDTH, WIDTH) / 3)
        for name in STATE:
            self.register_buffer(name, torch.randn((1, ROWS, 2, 4) if name in ("keys", "values") else (ROWS, WIDTH)))
        self.register_buffer("row", torch.tensor([1]))
        for name in ("query", "key", "value"):
            self.register_buffer(f"{name}_integers", torch.randint(-127, 128, (WIDTH, WIDTH), dtype=torch.int8))
            self.register_buffer(f"{name}_scales", (torch.rand(WIDTH) + 0.5) / 300)
            self.register_buffer(f"{name}_zeros", torch.zeros(WIDTH, dtype=torch.int64))
        self.blocks, self.shown, self.used = blocks, generator.randrange(len(blocks)), {"weight"}
        # Every pass of the exporter goes over every weight, so only one stays that nothing may read.
        (trial := deepcopy(self))(*inputs(ROWS, 0))
        for name in {*self._modules, *self._buffers} - trial.used:
            delattr(self, name)

    def __getattr__(self, name):
        self.__dict__.get("used", set()).add(name)
        return super().__getattr__(name)

    def forward(self, x, y, mask, bias):
        made, given = [], SimpleNamespace(y=y, mask=mask, bias=bias)
        for block in self.blocks:
            made.append(x := block(self, x, given))
        return x + 1, made[self.shown], made[self.shown].view(-1)


def inputs(rows, hidden):
    """`hidden` is the share of rows that the masks hide wholly. The float mask mixes both ways to hide a position."""
    mask = (torch.rand(rows, rows) < 0.6) & (torch.arange(rows)[:, None] >= hidden * rows)
    ways = torch.where((torch.rand(rows, rows) < 0.5) & (torch.arange(rows)[:, None] > 0), LEAST, -math.inf)
    return torch.randn(rows, WIDTH), torch.randn(rows, WIDTH), mask, torch.where(mask, torch.randn(rows, rows), ways)


def export(number):
    """The program's bytes, and its calls as pairs of a method and its inputs."""
    generator = random.Random(number)
    torch.manual_seed(number)
    drawn = number % 2 == 0, number % 5 == 2, generator.sample(ANY_ROWS, 2)[: 1 + (number % 3 == 0)]
    is_delegated, is_dynamic, blocks = FIRST[number] if number < len(FIRST) else drawn
    blocks = [*blocks, *generator.sample(FIXED_ROWS, not is_dynamic)]
    generator.shuffle(blocks)
    has_two = len(blocks) > 1 and generator.random() < 0.15
    parts = {"forward": blocks[:-1], "second": blocks[-1:]} if has_two else {"forward": blocks}
    rows = torch.export.Dim("rows", min=2, max=MOST_ROWS)
    shapes = ({0: rows}, {0: rows}, {0: rows, 1: rows}, {0: rows, 1: rows}) if is_dynamic else None
    with torch.no_grad():
        methods = {
            name: torch.export.export(Model(own, generator), inputs(ROWS, 0), dynamic_shapes=shapes)
            for name, own in parts.items()
        }
    per_op = number >= len(FIRST) and generator.random() < 0.15
    edge = to_edge_transform_and_lower(
        methods,
        partitioner=[XnnpackPartitioner(per_op_mode=per_op)] if is_delegated else None,
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
    )
    # The exporter takes a cache for an output, and has to plan it.
    has_cache = any("update_cache" in each.graph_module.code for each in methods.values())
    config = ExecutorchBackendConfig(
        passes=[InitializedMutableBufferPass(STATE)],
        memory_planning_pass=MemoryPlanningPass(
            alloc_graph_input=generator.random() < 0.6, alloc_graph_output=generator.random() < 0.6 or has_cache
        ),
        run_reinplace_pass=generator.random() < 0.3,
        remove_view_copy=generator.random() < 0.8,
    )
    sizes = (ROWS, MOST_ROWS, 2, 5) if is_dynamic else (ROWS,) * 4
    calls = [(name, inputs(*each)) for each in zip(sizes, (0, 0.5, 1, 0.2), strict=True) for name in parts]
    return edge.to_executorch(config).buffer, calls
