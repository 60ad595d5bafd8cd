"""lowerlens in one process with jax, whose own copies of XLA's protos must not clash with it."""

import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

SCRIPT = """
import {}, {}
compiled = jax.jit(lambda x: jax.numpy.tanh(x @ x).sum()).lower(jax.numpy.ones((32, 32))).compile()
allocations = lowerlens.load(compiled).allocations
print(allocations.query("role == 'parameter'")["size_bytes"].sum(), compiled.memory_analysis().argument_size_in_bytes)
"""


@pytest.mark.skipif(not find_spec("jax"), reason="jax is not installed")
@pytest.mark.parametrize("order", [("jax", "lowerlens.thunks"), ("lowerlens.thunks", "jax")])
def test_a_compiled_function_loads_in_either_import_order(order):
    command = [sys.executable, "-c", SCRIPT.format(*order)]
    assert subprocess.check_output(command, text=True, env=os.environ | {"JAX_PLATFORMS": "cpu"}).split() == [
        "4096",
        "4096",
    ]
