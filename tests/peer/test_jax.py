"""lowerlens beside jax: in one process with its own copies of XLA's protos, and on what it compiles today."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import lowerlens as ll
from replaying import assert_replanning_keeps_every_value
from xla_dumps import assert_lifetimes_are_those_of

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


@pytest.mark.skipif(not find_spec("jax"), reason="jax is not installed")
def test_freshly_compiled_control_flow_has_the_memory_that_xla_reports(tmp_path):
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": f"--xla_dump_to={tmp_path}"}
    script = Path(__file__).with_name("jax_programs.py")
    reserved = json.loads(subprocess.check_output([sys.executable, script, tmp_path], env=environment))
    assert reserved
    for name, size in reserved.items():
        executable = ll.load(tmp_path / f"{name}.bin")
        constants = executable.allocations.query("role == 'constant'")["size_bytes"].sum()
        assert executable.memory().arenas["size_bytes"].sum() - constants == size
        assert executable.findings.empty
        assert executable.memory().findings.empty
        assert_lifetimes_are_those_of(executable, next(tmp_path.glob(f"*.jit_{name}.*-live-range.txt")))
        assert_replanning_keeps_every_value(executable)


@pytest.mark.skipif(not find_spec("jax"), reason="jax is not installed")
def test_a_fresh_profile_joins_its_live_compiled_and_agrees_with_jax(tmp_path):
    command = [sys.executable, Path(__file__).with_name("jax_profiling.py"), tmp_path]
    answers = json.loads(subprocess.check_output(command, env=os.environ | {"JAX_PLATFORMS": "cpu"}))
    assert {name: ours for name, (ours, _) in answers.items()} == {name: jaxs for name, (_, jaxs) in answers.items()}
    assert len(answers["calls"][0]) > 10


@pytest.mark.skipif(not all(map(find_spec, ["flax", "optax", "equinox"])), reason="flax, optax or Equinox is missing")
def test_live_objects_load_compare_and_profile():
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": "--xla_force_host_platform_device_count=2"}
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", Path(__file__).with_name("jax_live.py")]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_no_call_imports_jax_unless_it_is_given_one_of_its_objects():
    script = """
import sys, lowerlens as ll
path = ll.sample("jax_sharded_training-cache")
ll.profile, ll.check(path, max_ram="1GiB").passed, ll.compare([path]).headline, ll.diff(path, path).headline
assert not {"jax", "jaxlib", "flax", "equinox"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
