"""Remake the JAX samples: JAX_PLATFORMS=cpu python make_jax.py FOLDER

It needs `jax[cuda13]==0.12.1` and no GPU: the programs are compiled for a described H100, and never run.
"""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

# XLA reads its flags when jax is imported.
os.environ["XLA_FLAGS"] = (
    "--xla_gpu_autotune_level=0 --xla_gpu_enable_triton_gemm=false --xla_gpu_enable_latency_hiding_scheduler=true"
)
# An executable records where the CUDA toolkit was, so that is given relative to the folder that `main` moves to.
os.environ["CUDA_ROOT"] = "nvidia/cu13"

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import topologies
from jax.experimental.compilation_cache import compilation_cache
from jax.sharding import Mesh, NamedSharding, PartitionSpec

H100 = """
platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3" runtime_version { major: 13 }
gpu_device_info {
  name: "NVIDIA H100 80GB HBM3" cuda_compute_capability { major: 9 feature_extension: ACCELERATED_FEATURES }
  core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  registers_per_core_limit: 65536 registers_per_block_limit: 65536
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448 shared_memory_per_core: 233472
  device_memory_size: 84942979072 memory_bandwidth: 3352320000000 l2_cache_size: 52428800
  driver_version: "13.0.0" runtime_version: "13.0.0" compile_time_toolkit_version: "13.0.0"
  dnn_version: "9.12.0" cub_version: "3.0.1"
}
"""


def loss(layers: list[tuple[Any, Any]], x: Any) -> Any:
    for number, (up, down) in enumerate(layers):
        with jax.named_scope(f"layer{number}"):
            x = x + jax.nn.gelu(jax.nn.standardize(x) @ up) @ down
    return jnp.mean(x.astype(jnp.float32) ** 2)


def train_step(layers: list[tuple[Any, Any]], x: Any) -> Any:
    return jax.tree.map(lambda weight, slope: weight - 0.01 * slope, layers, jax.grad(loss)(layers, x))


def solver(matrix: Any, steps: Any) -> Any:
    """A scan around a branch around a loop."""

    def shrink(x: Any) -> Any:
        return jax.lax.while_loop(lambda x: jnp.abs(x).max() > 1, lambda x: x / 2, x)

    def step(x: Any, push: Any) -> Any:
        x = jax.lax.cond(push.sum() > 0, shrink, jnp.tanh, x @ matrix + push)
        return x, x.mean()

    return jax.lax.scan(step, matrix, steps)


def save_cache_entry(path: Path, function: Callable[..., Any], *arguments: Any, **options: Any) -> None:
    with tempfile.TemporaryDirectory() as cache:
        compilation_cache.reset_cache()
        jax.config.update("jax_compilation_cache_dir", cache)
        jax.jit(function).lower(*arguments).compile(options)
        shutil.copy(next(Path(cache).glob(f"jit_{function.__name__}-*-cache")), path)


def main(folder: Path) -> None:
    os.chdir(Path(jax.__file__).parents[1])
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    jax.config.update("jax_persistent_cache_min_entry_size_bytes", -1)
    jax.config.update("jax_hlo_source_file_canonicalization_regex", ".*/")
    jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
    devices = topologies.get_topology_desc("h100", "cuda", topology="1x1x4", target_config=H100).devices

    def array(mesh: Mesh, dims: tuple[int, ...], *split: str, dtype: Any = jnp.bfloat16) -> Any:
        return jax.ShapeDtypeStruct(dims, dtype, sharding=NamedSharding(mesh, PartitionSpec(*split)))

    four, one = (Mesh(np.array(devices[:count]), ("data",)) for count in (4, 1))
    layers = [(array(four, (2048, 8192), "data"), array(four, (8192, 2048), "data"))] * 4
    batch = array(four, (32768, 2048), "data")
    save_cache_entry(folder / "jax_sharded_training-cache", train_step, layers, batch)
    synchronous = {"xla_gpu_enable_latency_hiding_scheduler": False}
    save_cache_entry(folder / "jax_sharded_training_sync-cache", train_step, layers, batch, **synchronous)
    matrix, steps = (array(one, dims, dtype=jnp.float32) for dims in ((64, 64), (10, 64)))
    save_cache_entry(folder / "jax_control_flow-cache", solver, matrix, steps)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
