"""How far a program raises the peak of a process's resident memory: python peak_script.py PROGRAM DATA INPUTS RESULT

It runs in ExecuTorch's environment, on Linux, whose kernel keeps that peak and lets a process reset it. There is no
tracer, since that allocates too.
"""

from __future__ import annotations

import ctypes
import json
import re
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path

# EX_OSFILE of sysexits.h.
NO_PROCFS = 72
_PAGE_IN = 22  # MADV_POPULATE_READ, from Linux 5.14 on.


def _status_bytes(key: str) -> int:
    return 1024 * int(Path("/proc/self/status").read_text().split(f"{key}:")[1].split()[0])


def _settle() -> None:
    """The runtime's code is paged in, and freed memory is given back, so that neither shows in the growth."""
    libc = ctypes.CDLL(None)
    maps = Path("/proc/self/maps").read_text()
    for start, end in re.findall(r"^(\w+)-(\w+) r.*/(?:executorch/.*\.so|libtorch_cpu\.so)", maps, re.MULTILINE):
        libc.madvise(ctypes.c_void_p(int(start, 16)), ctypes.c_size_t(int(end, 16) - int(start, 16)), _PAGE_IN)
    with suppress(AttributeError):  # Only glibc has it.
        libc.malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")


def _is_locked(paths: list[str]) -> bool:
    """The bindings try to lock what they map, and go on if a limit forbids that. A lock can miss the last page."""
    pattern = r"^(\w+)-(\w+) (?:\S+ +){4}(.*)\n(?:.*\n)*?VmFlags:(.*)"
    sizes = {True: 0, False: 0}
    for start, end, path, flags in re.findall(pattern, Path("/proc/self/smaps").read_text(), re.MULTILINE):
        if path in paths:
            sizes["lo" in flags.split()] += int(end, 16) - int(start, 16)
    return sizes[True] >= sizes[False]


def main(program: str, data: str, inputs: str, result: str) -> None:
    script = import_module("runtime_script")
    torch, runtime = script._start(1)  # noqa: SLF001
    calls = json.loads(Path(inputs, "calls.json").read_text())
    values = [[script._input(torch, each, Path(inputs)) for each in call["inputs"]] for call in calls]  # noqa: SLF001
    try:
        _settle()
    except OSError:
        sys.exit(NO_PROCFS)
    files, before = list(filter(None, [program, data])), _status_bytes("VmRSS")
    try:
        module = runtime._load_for_executorch(*files)  # noqa: SLF001
        for call, own in zip(calls, values):  # noqa: B905
            module.run_method(call["method"], own, clone_outputs=False)
    except RuntimeError as error:
        sys.exit(f"RuntimeError: {error}")
    peak = _status_bytes("VmHWM") - before
    is_locked = _is_locked([str(Path(each).resolve()) for each in files])
    Path(result).write_text(json.dumps({"peak_bytes": peak, "loader": "mlock" if is_locked else "mmap"}))


if __name__ == "__main__":
    main(*sys.argv[1:])
