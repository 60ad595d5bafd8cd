"""One process of the default runner: python runtime_script.py PROGRAM DATA INPUTS TRACE THREADS DEBUG_BUFFER

For outputs in place of a trace: python runtime_script.py --outputs PROGRAM DATA INPUTS...
For the times of programs that take turns: python runtime_script.py --times INPUTS PROGRAM...
With --serve, each line that it reads is one of those two tasks, as a JSON list of its words.

It runs in ExecuTorch's environment, which may lack lowerlens and may have an older Python.
"""

from __future__ import annotations

import json
import sys
import time
import warnings
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

# EX_UNAVAILABLE and EX_CONFIG of sysexits.h.
NO_RUNTIME, NO_TRACER = 69, 78
OUTPUTS, TIMES, SERVE = "--outputs", "--times", "--serve"
DONE = "lowerlens: done"
_TURNS_S, _LEAST_TURNS = 1, 7
# These register their kernels as they load. Their Python modules would also import a compiler, which takes seconds.
_KERNEL_LIBRARIES = ("kernels/quantized/*quantized_ops_aot_lib.*", "extension/llm/custom_ops/*custom_ops_aot_lib.*")


def _bindings() -> Any:
    """`portable_lib` imports the whole exporter, which triples a process's start.

    All that it adds to the extension is to find Windows's libraries and OpenVINO's.
    """
    if sys.platform != "win32" and not find_spec("openvino"):
        with suppress(ImportError):  # Other releases name it otherwise.
            return import_module("executorch.extension.pybindings._C")
    return import_module("executorch.extension.pybindings.portable_lib")


def _register_kernels(torch: Any) -> None:
    folders = import_module("executorch").__path__
    for pattern in _KERNEL_LIBRARIES:
        for library in [each for folder in folders for each in Path(folder).glob(pattern)][:1]:
            try:
                torch.ops.load_library(str(library))
            except OSError as error:  # Most programs run without it.
                print(f"{library} was not loaded: {error}", file=sys.stderr)


def _input(torch: Any, described: Any, folder: Path) -> Any:
    if not isinstance(described, dict):
        return described
    data, dtype = bytearray((folder / described["file"]).read_bytes()), getattr(torch, described["dtype"])
    dims, order = described["dims"], described["dim_order"]
    # The clone is aligned as torch aligns its own tensors.
    flat = torch.frombuffer(data, dtype=dtype).clone() if data else torch.empty(0, dtype=dtype)
    return flat.reshape([dims[axis] for axis in order]).permute([order.index(axis) for axis in range(len(dims))])


@cache
def _start(threads: int) -> tuple[Any, Any]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They would crowd the cause of a failure out of the last lines.
            torch = import_module("torch")
            runtime = _bindings()
    except (ImportError, OSError) as error:
        print(f"{type(error).__name__}: {error}", file=sys.stderr)
        sys.exit(NO_RUNTIME)
    _register_kernels(torch)
    # The bindings have only these spellings.
    runtime._unsafe_reset_threadpool(threads)  # noqa: SLF001
    return torch, runtime


def _output(torch: Any, value: Any, path: Path) -> Any:
    if not torch.is_tensor(value):
        return value
    flat = value.contiguous().reshape(-1)
    path.write_bytes(flat.view(torch.uint8).numpy().tobytes() if len(flat) else b"")
    return {"file": path.name, "dtype": str(value.dtype).rpartition(".")[2], "dims": list(value.shape)}


def write_outputs(program: str, data: str, *folders: str) -> None:
    """Each folder's calls get a new load of the program. One whose calls fail is left without `outputs.json`."""
    torch, runtime = _start(1)
    for folder in map(Path, folders):
        described = []
        try:
            module = runtime._load_for_executorch(program, *filter(None, [data]))  # noqa: SLF001
            for number, call in enumerate(json.loads((folder / "calls.json").read_text())):
                results = module.run_method(call["method"], [_input(torch, each, folder) for each in call["inputs"]])
                described.append(
                    [_output(torch, each, folder / f"{number}.{at}.out") for at, each in enumerate(results)]
                )
        except RuntimeError as error:
            print(f"RuntimeError: {error}", file=sys.stderr)
        else:
            (folder / "outputs.json").write_text(json.dumps(described))


def write_times(inputs: str, *programs: str) -> None:
    """For each program, the sum of each call's least time, in seconds."""
    torch, runtime = _start(1)
    # CPU time leaves out what other processes take, but on Windows it ticks too coarsely.
    clock = time.perf_counter if sys.platform == "win32" else time.process_time
    modules, sums = [runtime._load_for_executorch(each) for each in programs], [0.0] * len(programs)  # noqa: SLF001
    for call in json.loads(Path(inputs, "calls.json").read_text()):
        values = [_input(torch, each, Path(inputs)) for each in call["inputs"]]
        times: list[list[float]] = [[] for _ in modules]
        end = time.monotonic() + _TURNS_S
        while len(times[0]) < _LEAST_TURNS or time.monotonic() < end:
            for module, own in zip(modules, times, strict=True):
                start = clock()
                module.run_method(call["method"], values)
                own.append(clock() - start)
        sums = [so_far + min(own) for so_far, own in zip(sums, times, strict=True)]
    Path(inputs, "times.json").write_text(json.dumps(sums))


def serve() -> None:
    for line in sys.stdin:
        task, *words = json.loads(line)
        _TASKS[task](*words)
        print(f"\n{DONE}", flush=True)


_TASKS: dict[str, Any] = {OUTPUTS: write_outputs, TIMES: write_times, SERVE: serve}


def main(program: str, data: str, inputs: str, trace: str, threads: str, debug_buffer: str) -> None:
    torch, runtime = _start(int(threads))
    try:
        options = {"enable_etdump": True, "debug_buffer_size": Path(debug_buffer).stat().st_size if debug_buffer else 0}
        module = runtime._load_for_executorch(program, *filter(None, [data]), **options)  # noqa: SLF001
        for call in json.loads(Path(inputs, "calls.json").read_text()):
            values = [_input(torch, each, Path(inputs)) for each in call["inputs"]]
            for _ in range(call["repeat"]):
                module.run_method(call["method"], values)
        module.write_etdump_result_to_file(trace, debug_buffer or None)
    except RuntimeError as error:  # The runtime has logged the reason, and a traceback of this script adds nothing.
        sys.exit(f"RuntimeError: {error}")
    # A runtime without the tracer takes the same calls, and writes nothing.
    if not Path(trace).exists():
        sys.exit(NO_TRACER)


if __name__ == "__main__":
    if sys.argv[1] in _TASKS:
        _TASKS[sys.argv[1]](*sys.argv[2:])
    else:
        main(*sys.argv[1:])
