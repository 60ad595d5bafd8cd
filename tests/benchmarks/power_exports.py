"""Runs in ExecuTorch's environment: python power_exports.py FOLDER NUMBER...

Each number draws a model, which is written as base.pte and, with one layer a tenth wider, as slower.pte.
"""

import random
import sys
import warnings
from pathlib import Path

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from torch import nn


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


class Gated(nn.Module):
    def __init__(self, width, hidden):
        super().__init__()
        self.norm, self.down = nn.LayerNorm(width), nn.Linear(hidden, width)
        self.gate, self.up = nn.Linear(width, hidden), nn.Linear(width, hidden)

    def forward(self, x):
        y = self.norm(x)
        return x + self.down(nn.functional.silu(self.gate(y)) * self.up(y))


def encoder(width, hidden):
    return nn.TransformerEncoderLayer(width, 4, hidden, 0, "gelu", batch_first=True)


def convolutions(width, hidden):
    return nn.Sequential(nn.Conv2d(width, hidden, 3, padding=1), nn.ReLU(), nn.Conv2d(hidden, width, 1), nn.Hardswish())


def inverted(width, hidden):
    depthwise = nn.Conv2d(hidden, hidden, 3, padding=1, groups=hidden)
    return Residual(nn.Conv2d(width, hidden, 1), nn.ReLU6(), depthwise, nn.ReLU6(), nn.Conv2d(hidden, width, 1))


def basic(width, hidden):
    first, second = nn.Conv2d(width, hidden // 4, 3, padding=1), nn.Conv2d(hidden // 4, width, 3, padding=1)
    return Residual(first, nn.BatchNorm2d(hidden // 4), nn.ReLU(), second, nn.BatchNorm2d(width))


def perceptron(width, hidden):
    return Residual(nn.LayerNorm(width), nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width))


def model_of(number, is_wider):
    draw = random.Random(number)
    block = (encoder, convolutions, Gated, inverted, basic, perceptron)[number % 6]
    count, side = draw.randint(3, 6), draw.choice([20, 24, 28, 32])
    is_image = block in (convolutions, inverted, basic)
    width = draw.choice([24, 32, 48] if is_image else [128, 192, 256])
    hidden, at = draw.choice([160, 200, 240, 320] if is_image else [480, 640, 800]), draw.randrange(count)
    blocks = (block(width, hidden + (is_wider and each == at) * hidden // 10) for each in range(count))
    return nn.Sequential(*blocks).eval(), torch.randn((1, width, side, side) if is_image else (1, 2 * side, width))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for each in sys.argv[2:]:
        (folder := Path(sys.argv[1], each)).mkdir(parents=True, exist_ok=True)
        for name in ("base", "slower"):
            model, example = model_of(int(each), name == "slower")
            edge = to_edge_transform_and_lower(
                torch.export.export(model, (example,)), partitioner=[XnnpackPartitioner()]
            )
            (folder / f"{name}.pte").write_bytes(edge.to_executorch().buffer)
