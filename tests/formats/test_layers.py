"""The layers of XLA executables, of C-Kernel graphs, and of a format that knows no modules."""

import pytest

from common import rows, sample
from lowerlens.base.artifact import capabilities_of
from lowerlens.formats.xla.hlo.scopes import module_of
from lowerlens.models.layers.plain import plain_layers


@pytest.mark.parametrize(
    ("op_name", "module"),
    [
        ("jit(step)/jvp(Net)/while/body/closed_call/layers/attn/bqhd,bkhd->bhqk/transpose", "Net/layers/attn"),
        ("jit(step)/transpose(jvp(Net))/checkpoint/rematted_computation/mlp/jit(_where)/select_n", "Net/mlp"),
        ("jit(step)/transpose(jvp(Net))/head/jvp(Net)/head/checkpoint/out/dot_general", "Net/head/out"),
        ("jit(step)/vmap(jvp(encoder/~/linear))/dot_general", "encoder/~/linear"),
        ("jit(step)/while/body/body/cond/branch_1_fun/add", "body"),
        ("jit(step)/Net/(jvp(a)/b/all_gather:jvp(a)/c/all_gather)", "Net/a"),
        ("jit(step)/first/mul;jit(step)/second/add", "first"),
        ("jit(step)/transpose(jvp())/mul", None),
        ("params['mlp/~/linear']['w']", None),
    ],
)
def test_a_module_is_the_scopes_of_an_op_name(op_name, module):
    assert module_of(op_name) == module


@pytest.mark.parametrize("name", ["jax_sharded_training-cache", "ckernel_tiny.json", "ckernel_v8_decode.json"])
def test_operations_are_steps_and_have_the_modules_that_a_diff_compares(name):
    artifact, place = sample(name), ["method", "instruction"]
    operations, steps = artifact.layers().operations, artifact.schedule().steps
    assert operations.merge(steps, on=place)["name"].tolist() == operations["op"].tolist()
    named = [
        rows(table.dropna(subset="module"), *place, "module")
        for table in (operations, capabilities_of(artifact).operations())
    ]
    assert named[0] == named[1] != []


def test_thunks_without_an_hlo_module_tell_only_that_copies_have_no_flops():
    layers = sample("thunky_race.pb").layers()
    assert len(layers.operations) and layers.modules["module"].tolist() == [""]
    assert layers.modules[["weight_bytes", "moved_bytes"]].isna().all(axis=None)
    assert layers.operations["flops"].tolist() == [0] * 4


def test_qwen2_has_the_weights_of_the_published_model_and_a_prefills_flops_are_a_bound():
    graph = sample("ckernel_qwen2.json")
    modules = graph.layers().modules.set_index("module")
    hidden, intermediate, context = 896, 4864, graph.config["context_window"]
    assert modules.loc["layer.23.mlp_down", ["weight_bytes", "flops", "is_bound"]].tolist() == [
        4 * hidden * (intermediate + 1),
        2 * context * hidden * intermediate,
        True,
    ]
    # The engine adds biases that the model lacks. Its head is tied, and so is stored once.
    assert 1 < modules["weight_bytes"][""] / (4 * 494_032_768) < 1.07
    assert modules["weight_bytes"]["footer"] > 4 * hidden * 151_936


def test_a_schedule_alone_gives_its_working_steps():
    operations = plain_layers(sample("migraphx_if.txt").schedule()).operations
    assert operations["method"].nunique() == 3
    assert not operations["op"].isin(["if", "allocate"]).any()
