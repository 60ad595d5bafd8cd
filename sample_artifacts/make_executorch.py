"""Remake the ExecuTorch samples: python make_executorch.py FOLDER

It needs executorch 1.5.1 and torch 2.13.0; `tests/peer/environment.sh` builds an environment with both.
Weights are random but seeded. Traces are real measurements, so their times differ on every run.
"""

import shutil
import statistics
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import torch
from torch import nn


def conv(inputs: int, outputs: int, kernel: int = 1, stride: int = 1, groups: int = 1) -> nn.Module:
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups)


class InvertedResidual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, kernel: int) -> None:
        super().__init__()
        wide = 4 * inputs
        self.expand, self.project = conv(inputs, wide), conv(wide, outputs)
        self.depthwise = conv(wide, wide, kernel, stride, groups=wide)
        self.has_shortcut = stride == 1 and inputs == outputs

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.project(nn.functional.relu6(self.depthwise(nn.functional.relu6(self.expand(x)))))
        return x + y if self.has_shortcut else y


class MobileNet(nn.Module):
    """In the style of MobileNetV2. The `changed` one has a 5x5 window in its second block, and a new layer."""

    def __init__(self, changed: bool = False) -> None:
        super().__init__()
        stages = ((8, 12, 2), (12, 12, 1), (12, 16, 2), (16, 16, 1), (16, 24, 2), (24, 24, 1))
        blocks = [InvertedResidual(*stage, 5 if changed and at == 1 else 3) for at, stage in enumerate(stages)]
        self.stem, self.blocks = conv(3, 8, 3, 2), nn.Sequential(*blocks)
        self.gate = nn.Sequential(conv(8, 8), nn.Sigmoid()) if changed else nn.Identity()
        self.head, self.classifier = conv(24, 96), nn.Linear(96, 100)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        features = self.blocks(self.gate(nn.functional.relu6(self.stem(image))))
        return self.classifier(nn.functional.relu6(self.head(features)).mean((2, 3)))


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.norm1, self.norm2 = heads, nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = (each.unflatten(2, (self.heads, -1)).transpose(1, 2) for each in self.qkv(self.norm1(x)).chunk(3, 2))
        weights = (q @ k.transpose(2, 3) * q.shape[3] ** -0.5).softmax(3)
        x = x + self.out((weights @ v).transpose(1, 2).flatten(2))
        return x + self.mlp(self.norm2(x))


class Transformer(nn.Module):
    """A language model whose output layer is tied to its embedding."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.norm, self.head = nn.Embedding(768, 48), nn.LayerNorm(48), nn.Linear(48, 768, bias=False)
        self.blocks = nn.Sequential(Block(48, 4), Block(48, 4))
        self.head.weight = self.embedding.weight

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.head(self.norm(self.blocks(self.embedding(tokens))))


def example(name: str) -> torch.Tensor:
    torch.manual_seed(1)
    return torch.randint(768, (1, 24)) if "transformer" in name else torch.randn(1, 3, 48, 48)


def export(path: Path, model: nn.Module, delegated: bool = False, reuse: bool = True) -> None:
    from executorch import exir
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir.memory_planning import MemoryPlanningAlgorithmSuite, naive
    from executorch.exir.passes import MemoryPlanningPass

    graph = torch.export.export(model.eval(), (example(path.name),))
    edge = exir.to_edge_transform_and_lower(graph, partitioner=[XnnpackPartitioner()] if delegated else None)
    planning = MemoryPlanningPass() if reuse else MemoryPlanningPass(MemoryPlanningAlgorithmSuite([naive]))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(edge.to_executorch(exir.ExecutorchBackendConfig(memory_planning_pass=planning)).buffer)


def record(program: Path, trace: Path) -> None:
    from executorch.extension.pybindings import portable_lib

    portable_lib._unsafe_reset_threadpool(1)
    module, inputs = portable_lib._load_for_executorch(str(program), enable_etdump=True), (example(program.name),)
    seconds = timeit.repeat(lambda: module.forward(inputs), number=1, repeat=20)
    module.write_etdump_result_to_file(str(trace))
    print(statistics.median(seconds))


def record_quietest(traces: dict[Path, list[Path]], tries: int) -> None:
    """Record each program in many processes and keep the fastest, because a shared machine disturbs most.

    The programs take turns, so that a drift in the machine's speed falls on all.
    """
    with tempfile.TemporaryDirectory() as scratch:
        timed: dict[Path, list[tuple[float, Path]]] = {program: [] for program in traces}
        for number, program in enumerate(list(traces) * tries):
            path = Path(scratch, f"{number}.etdp")
            seconds = float(subprocess.check_output([sys.executable, __file__, "record", str(program), str(path)]))
            timed[program].append((seconds, path))
        for program, kept in traces.items():
            for (_, path), trace in zip(sorted(timed[program]), kept, strict=False):
                shutil.copy(path, trace)


def main(folder: Path) -> None:
    for name, build in (("mobilenet", MobileNet), ("transformer", Transformer)):
        for backend in ("portable", "xnnpack"):
            torch.manual_seed(0)
            export(program := folder / f"{name}_{backend}.pte", build(), delegated=backend == "xnnpack")
            record_quietest({program: [program.with_suffix(".etdp")]}, tries=2)
    torch.manual_seed(0)
    export(folder / "mobilenet_naive_plan.pte", MobileNet(), reuse=False)
    for side in ("baseline", "candidate"):
        torch.manual_seed(0)
        export(folder / side / "mobilenet.pte", MobileNet(changed=side == "candidate"))
    pair = [folder / side / "mobilenet.pte" for side in ("baseline", "candidate")]
    record_quietest({each: [each.with_suffix(f".{number}.etdp") for number in (1, 2, 3)] for each in pair}, tries=14)


if __name__ == "__main__":
    if sys.argv[1] == "record":
        record(Path(sys.argv[2]), Path(sys.argv[3]))
    else:
        main(Path(sys.argv[1]))
