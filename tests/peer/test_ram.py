"""Estimates of RAM against the real runtime.

LOWERLENS_HEAP_MODELS names other models of `heap_side.py`; empty, it stands for all.
"""

import os
import subprocess
from pathlib import Path

import pytest

import lowerlens as ll
from common import read_json
from executorch_peer import PEER, needs_peer, run_in_peer
from lowerlens.formats.executorch.runtime.peak import measure_peak
from lowerlens.formats.executorch.runtime.runners import choose_runner

pytestmark = needs_peer


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    run_in_peer("heap_side.py", folder, *os.environ.get("LOWERLENS_HEAP_MODELS", "resnet mlp_int4 shared").split())
    found = sorted(folder.glob("*.pte"))
    assert found
    return found


def compiled(name, folder):
    [package] = Path(PEER).parents[1].glob("lib/*/site-packages/executorch")
    build = ["c++", "-std=c++17", "-DC10_USING_CUSTOM_GENERATED_MACROS", Path(__file__).with_name(name)]
    build += [f"-I{package}/include", f"-I{package}/include/executorch/runtime/core/portable_type/c10"]
    build += [f"-L{package}/lib", f"-Wl,-rpath,{package}/lib:{package.parent}/torch/lib,--no-as-needed", "-lexecutorch"]
    build += [
        f"-lexecutorch_{each}" for each in ("kernels_optimized", "kernels_quantized", "backend_xnnpack", "threadpool")
    ]
    subprocess.run([*build, "-o", folder / "probe"], check=True)
    return folder / "probe"


def test_the_estimated_heap_is_what_the_runtime_allocates(paths):
    estimates = [ll.load(path).footprint().query("place == 'heap'")["size_bytes"].sum() for path in paths]
    assert estimates == pytest.approx([read_json(path.with_suffix(".json"))["heap_bytes"] for path in paths], rel=0.1)


def test_the_estimated_peak_follows_the_loader_and_the_weight_cache(paths, tmp_path):
    probe = compiled("peak_probe.cpp", tmp_path)
    estimates, measured = {}, {}
    for path in paths:
        for loader, cache in (("file", False), ("file", True), ("mmap", False)):
            key = path.stem, loader, cache
            estimates[key] = ll.load(path).ram(loader=loader, weight_cache=cache).peak_bytes
            measured[key] = int(subprocess.check_output([probe, loader, str(int(cache)), path]))
    # The kernel counts resident pages in batches.
    assert estimates == pytest.approx(measured, rel=0.15, abs=2**19)


def test_the_python_runtime_peaks_where_it_is_estimated_to(paths):
    program = ll.load(paths[-1])
    measured = measure_peak(program, choose_runner(PEER, None))
    assert program.ram(loader=measured.loader).peak_bytes == pytest.approx(measured.peak_bytes, rel=0.15)


def test_the_runtime_tables_are_what_the_method_allocator_gives_out(tmp_path):
    paths = [ll.sample(name) for name in ("cond.pte", "mobilenet_portable.pte", "transformer_portable.pte")]
    used = [int(line) for line in subprocess.check_output([compiled("method_allocator.cpp", tmp_path), *paths]).split()]
    tables = [ll.load(path).footprint().set_index("part")["size_bytes"]["runtime tables"] for path in paths]
    assert tables == pytest.approx(used, rel=0.01)
