"""Runs in ExecuTorch's environment and never imports lowerlens: python executorch_side.py TASK RESULT FILE..."""

import hashlib
import json
import sys
from pathlib import Path

import torch
from executorch.devtools.etdump.serialize import deserialize_from_etdump_flatcc
from executorch.exir._serialize._program import deserialize_pte_binary
from executorch.exir.schema import Tensor
from executorch.exir.tensor import get_scalar_type
from executorch.extension.pybindings import portable_lib

CALLS = 6


def make_input(value, call):
    if not isinstance(value, Tensor):
        return next(iter(vars(value).values()))
    dtype = get_scalar_type(value.scalar_type)
    if not dtype.is_floating_point:
        return torch.randint(2, value.sizes).to(dtype)
    # All positive, all negative, then mixed, so that a branch on the data goes both ways.
    noise = torch.randn(value.sizes)
    return (noise.abs(), -noise.abs(), noise)[call % 3].to(dtype)


def digest(value):
    if not isinstance(value, torch.Tensor):
        return repr(value)
    return hashlib.sha256(value.contiguous().flatten().view(torch.uint8).numpy().tobytes()).hexdigest()


def outputs(path):
    """Every method's outputs over repeated calls, or why the runtime cannot run the program."""
    program = deserialize_pte_binary(path.read_bytes()).program
    data = path.with_suffix(".ptd")
    torch.manual_seed(0)
    try:
        module = portable_lib._load_for_executorch(str(path), str(data) if data.exists() else None)
        return [
            [
                digest(each)
                for each in module.run_method(plan.name, [make_input(plan.values[at].val, call) for at in plan.inputs])
            ]
            for call in range(CALLS)
            for plan in program.execution_plan
        ]
    except RuntimeError as error:
        return f"cannot run: {error}"


def trace(path):
    return json.loads(
        json.dumps(
            deserialize_from_etdump_flatcc(path.read_bytes()),
            default=lambda each: list(each) if isinstance(each, bytes) else vars(each),
        )
    )


if __name__ == "__main__":
    portable_lib._unsafe_reset_threadpool(1)
    task = {"outputs": outputs, "trace": trace}[sys.argv[1]]
    Path(sys.argv[2]).write_text(json.dumps([task(Path(name)) for name in sys.argv[3:]]))
