"""Runs in ExecuTorch's environment: python quantizer_exports.py FOLDER

It writes models with every kind of layer, the exporters' own quantized forms of them, and PyTorch's answers.
"""

import copy
import json
import logging
import sys
import warnings
from pathlib import Path

import executorch.kernels.quantized  # noqa: F401
import numpy as np
import torch
from executorch import exir
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer import xnnpack_quantizer
from torch import nn
from torchao import quantization
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

import lowerlens as ll


class Transposed(nn.Module):
    """As GPT-2's layers, whose matrix is [in, out]."""

    def __init__(self):
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.randn(64, 24) / 8), nn.Parameter(torch.randn(24))

    def forward(self, x):
        return torch.addmm(self.bias, x.view(-1, 64), self.weight)


class Zoo(nn.Module):
    """Each output depends on few layers, so that none can hide another's fault."""

    def __init__(self):
        super().__init__()
        self.tied, self.table, self.narrow = nn.Embedding(50, 64), nn.Embedding(50, 64), nn.Embedding(50, 32)
        self.head = nn.Linear(64, 50, bias=False)
        self.head.weight = self.tied.weight
        self.query, self.doubled, self.clamped, self.signs = (nn.Linear(64, 40) for _ in range(4))
        self.odd, self.transposed = nn.Linear(40, 7), Transposed()
        self.stem, self.wide, self.point = (
            nn.Conv2d(3, 8, 3),
            nn.Conv2d(8, 8, 3, padding=1),
            nn.Conv2d(8, 8, 1),
        )
        self.depthwise, self.grouped = nn.Conv2d(8, 8, 3, groups=8), nn.Conv2d(8, 8, 3, groups=2)
        self.up, self.line = nn.ConvTranspose2d(8, 4, 2, stride=2), nn.Conv1d(64, 8, 3, padding=1)
        with torch.no_grad():
            self.query.bias.normal_()
            self.clamped.bias.normal_()
            # The same integers under other scales, which a cache of weights must not take for the same.
            self.doubled.weight.copy_(2 * self.query.weight)
            self.doubled.bias.copy_(self.query.bias)
            self.signs.weight[:3] = torch.stack(
                [-self.signs.weight[0].abs(), self.signs.weight[1].abs(), torch.zeros(64)]
            )

    def forward(self, tokens, short_tokens, image):
        x, y = self.table(tokens), self.stem(image).relu()
        results = {"table": x, "narrow": self.narrow(short_tokens), "head": self.head(self.tied(tokens).tanh())}
        results |= {name: getattr(self, name)(x) for name in ("query", "doubled", "signs", "transposed")}
        results |= {"clamped": self.clamped(x).relu(), "odd": self.odd(results["query"])}
        results |= {name: getattr(self, name)(y) for name in ("wide", "point", "depthwise", "grouped", "up")}
        return results | {"line": self.line(x.transpose(1, 2))}


class Plain(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.first, self.second = nn.Conv2d(3, 4, 3), nn.Linear(64, 96), nn.Linear(96, 10)
        self.table = nn.Embedding(20, 64)

    def forward(self, image, tokens):
        return self.second(self.first(self.conv(image).flatten(1) + self.table(tokens)).relu())


class Stack(nn.Module):
    """Residual layers that matter more or less, and not in the order of their own noise."""

    def __init__(self, widths=(64,) * 8):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(64, width) for width in widths)
        self.gains = (torch.linspace(0.3, 1.2, len(widths))[torch.randperm(len(widths))] ** 2).tolist()

    def forward(self, x):
        for layer, gain in zip(self.layers, self.gains, strict=True):
            x = x + gain * layer(x).tanh().view(len(x), -1, 64).mean(1)
        return x


def lower(path, model, inputs, shapes=None, with_record=True):
    lowered = exir.to_edge_transform_and_lower(
        torch.export.export(model, inputs, dynamic_shapes=shapes),
        partitioner=[XnnpackPartitioner()],
        generate_etrecord=with_record,
    ).to_executorch(exir.ExecutorchBackendConfig(do_quant_fusion_and_const_prop=not with_record))
    path.write_bytes(lowered.buffer)
    if with_record:
        lowered.get_etrecord().save(path.with_suffix(".etrecord"))
    return path


def write_zoo(folder):
    def inputs(length):
        return torch.randint(50, (1, length)), torch.randint(50, (1, 5), dtype=torch.int32), torch.randn(1, 3, 10, 10)

    model = Zoo().eval()
    lower(folder / "zoo.pte", model, inputs(6), ({1: torch.export.Dim("length", max=12)}, None, None))
    for length in (12, 3):
        given = inputs(length)
        np.savez(folder / f"zoo.{length}.inputs.npz", *given)
        np.savez(folder / f"zoo.{length}.outputs.npz", **model(*given))


def write_plain(folder):
    model, inputs = Plain().eval(), (torch.randn(1, 3, 6, 6), torch.tensor([3]))
    ours = ll.pte.quantize(lower(folder / "plain.pte", model, inputs), "int4", keep=["conv", "second"], search=False)
    config = xnnpack_quantizer.get_symmetric_quantization_config(is_per_channel=True, is_dynamic=True)
    quantizer = xnnpack_quantizer.XNNPACKQuantizer().set_global(config)
    prepared = prepare_pt2e(torch.export.export(copy.deepcopy(model), inputs).module(), quantizer)
    prepared(*inputs)
    lower(folder / "pt2e.pte", convert_pt2e(prepared), inputs, with_record=False)
    groups = torch.int4, quantization.PerGroup(32)
    quantization.quantize_(model, quantization.Int8DynamicActivationIntxWeightConfig(*groups), ours.filter_fn("int4"))
    quantization.quantize_(model, quantization.IntxWeightOnlyConfig(*groups), ours.filter_fn("int4", "embedding"))
    lower(folder / "torchao.pte", model, inputs, with_record=False)


def write_stack(folder):
    """With the gain of leaving each layer out of torch's own weight-only int8."""
    model, batches = Stack().eval(), torch.randn(6, 16, 64)
    lower(folder / "stack.pte", model, (batches[0],))
    np.save(folder / "stack.npy", batches)

    def sqnr_db(left_out):
        trial = copy.deepcopy(model)
        for layer in (each for at, each in enumerate(trial.layers) if at != left_out):
            scales, zeros = layer.weight.abs().amax(1) / 127, torch.zeros(64, dtype=torch.int32)
            layer.weight.copy_(torch.fake_quantize_per_channel_affine(layer.weight, scales, zeros, 0, -127, 127))
        noises = [(trial(each) - model(each)).square().sum() / model(each).square().sum() for each in batches]
        return -10 * torch.stack(noises).mean().log10().item()

    (folder / "stack.json").write_text(json.dumps({f"layers.{at}": sqnr_db(at) - sqnr_db(None) for at in range(8)}))


def main(folder):
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    with torch.no_grad():
        for write in (write_zoo, write_plain, write_stack):
            write(Path(folder))


if __name__ == "__main__":
    main(sys.argv[1])
