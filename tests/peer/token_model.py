"""A small image transformer with traps for `accuracy`. Run in ExecuTorch's environment, this exports it to a folder.

Its patches come from a convolution with a batch norm. Its first block is scaled down before the residual sum, so that
its errors do no harm. Its activation module is called twice, and its output rests on one token.
"""

import gzip
import sys
from pathlib import Path

import torch
from torch import nn


class Block(nn.Module):
    def __init__(self, scale):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(32), nn.Linear(32, 64), nn.Linear(64, 32)
        self.activation, self.skip, self.scale = nn.GELU(), nn.Identity(), scale

    def forward(self, tokens):
        return self.skip(tokens) + self.scale * self.down(self.activation(self.activation(self.up(self.norm(tokens)))))


class TokenModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, 32, 3, stride=2, padding=1), nn.BatchNorm2d(32)
        self.pool, self.damped, self.loud = nn.MaxPool2d(2), Block(0.01), Block(2.0)

    def forward(self, image, *, gain):
        tokens = self.pool(self.norm(self.conv(image))).flatten(2).transpose(1, 2)
        return self.loud(self.damped(tokens) * gain)[:, 0]


def token_model():
    """With weights that no version of torch draws differently."""
    model = TokenModel().eval()
    for number, tensor in enumerate(each for each in model.state_dict().values() if each.is_floating_point()):
        waves = torch.sin(torch.arange(tensor.numel(), dtype=torch.float64) ** 2 * 0.37 + number).reshape(tensor.shape)
        tensor.copy_(waves * tensor[0].numel() ** -0.5 if tensor.dim() > 1 else 0.6 + 0.3 * waves)
    return model


def export(folder):
    from executorch import exir
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner

    for name, dtype in (("tokens", torch.float32), ("tokens_half", torch.float16)):
        image, gain = torch.ones(1, 3, 16, 12, dtype=dtype), torch.ones(32, dtype=dtype)
        shapes = {"image": {2: 4 * torch.export.Dim("height", min=2, max=8)}, "gain": None}
        program = torch.export.export(token_model().to(dtype), (image,), {"gain": gain}, dynamic_shapes=shapes)
        for node in program.graph.nodes:  # It would hold this machine's paths.
            node.meta.pop("stack_trace", None)
        edge = exir.to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()], generate_etrecord=True)
        final, record = edge.to_executorch(), folder / f"{name}.etrecord"
        (folder / f"{name}.pte").write_bytes(final.buffer)
        final.get_etrecord().save(str(record))
        (folder / f"{name}.etrecord.gz").write_bytes(gzip.compress(record.read_bytes(), mtime=0))
        record.unlink()


if __name__ == "__main__":
    export(Path(sys.argv[1]))
