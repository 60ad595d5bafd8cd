"""JAX's live objects as a user hands them over. `test_jax.py` runs this in a process of its own, with two devices."""

import re
import tempfile
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import lowerlens as ll
from common import ROOT, rows

ROWS, WIDTH, HIDDEN = 8, 16, 32
FORWARD_FLOPS = 2 * 2 * ROWS * WIDTH * HIDDEN
MESH = jax.make_mesh((2,), ("data",), axis_types=(jax.sharding.AxisType.Auto,))
BY_ROW = jax.NamedSharding(MESH, jax.P("data"))


def predict(params, x):
    with jax.named_scope("up"):
        hidden = jnp.tanh(x @ params["up"])
    with jax.named_scope("down"):
        return hidden @ params["down"]


def descend(params, x, rate=0.1):
    gradients = jax.grad(lambda params: predict(params, x).sum())(params)
    return jax.tree.map(lambda weight, gradient: weight - rate * gradient, params, gradients)


def arrays(rows=ROWS):
    up, down, x = (np.full(shape, 0.01, "float32") for shape in [(WIDTH, HIDDEN), (HIDDEN, WIDTH), (rows, WIDTH)])
    return jax.device_put(({"up": up, "down": down}, x))


def shapes_of(tree):
    return jax.tree.map(lambda each: jax.ShapeDtypeStruct(each.shape, each.dtype) if eqx.is_array(each) else each, tree)


def reserved(compiled):
    sizes = getattr(compiled, "compiled", compiled).memory_analysis()
    return (
        sizes.argument_size_in_bytes + sizes.output_size_in_bytes + sizes.temp_size_in_bytes - sizes.alias_size_in_bytes
    )


def allocated(program):
    return program.allocations.query("role not in ['constant', 'thread_local']")["size_bytes"].sum()


def flops_by_module(program):
    return program.layers().operations.query("flops > 0").groupby("module")["flops"].sum().to_dict()


def values(tree):
    return [np.array(each).tolist() for each in jax.tree.leaves(tree) if eqx.is_array(each)]


class Mlp(nnx.Module):
    def __init__(self):
        self.up = nnx.Linear(WIDTH, HIDDEN, kernel_init=nnx.initializers.ones, rngs=nnx.Rngs(0))
        self.down = nnx.Linear(HIDDEN, WIDTH, kernel_init=nnx.initializers.ones, rngs=nnx.Rngs(0))

    def __call__(self, x):
        return self.down(jnp.tanh(self.up(x)))

    @nnx.jit
    def predict(self, x):
        return self(x)


def nnx_step(net, optimizer, x, power):
    optimizer.update(net, nnx.grad(lambda net: (net(x) ** power).sum())(net))


def nnx_arguments():
    net = Mlp()
    return net, nnx.Optimizer(net, optax.sgd(0.1, momentum=0.9), wrt=nnx.Param), arrays()[1]


def eqx_predict(net, x):
    return jax.vmap(net)(x), "no array"


def eqx_arguments():
    return eqx.nn.MLP(WIDTH, WIDTH, HIDDEN, 1, key=jax.random.key(0)), arrays()[1]


def test_every_stage_has_the_functions_name_and_its_scopes():
    function, args = jax.jit(predict), shapes_of(arrays())
    exported = jax.export.deserialize(jax.export.export(function, platforms=["cuda"])(*args).serialize())
    programs = [*map(ll.load, [function.trace(*args), function.lower(*args), exported]), ll.load(function, args=args)]
    assert [each.kind for each in programs] == ["hlo", "hlo", "hlo", "thunks"]
    for program in programs:
        assert repr(program).startswith("predict")
        assert flops_by_module(program) == dict.fromkeys(["up", "down"], FORWARD_FLOPS // 2)
        assert program.parameters["name"].tolist() == ["params['down']", "params['up']", "x"]
        assert all("jax_live.py:" in each for each in program.layers().operations.query("flops > 0")["source"])
    assert ll.load(jax.jit(lambda x: -x).lower(1.0)).name == "lambda"


def test_an_export_keeps_its_donations_and_takes_its_open_sizes_from_args():
    function, (params, x) = jax.jit(descend, donate_argnums=0), shapes_of(arrays())
    open_rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape(f"rows, {WIDTH}"), "float32")
    exported = jax.export.export(function)(params, open_rows)
    with pytest.raises(ll.UsageError, match=r"rows,16.*args="):
        ll.load(exported)
    assert allocated(ll.load(exported, args=(params, x))) == reserved(function.lower(params, x).compile())


def test_an_export_for_several_platforms_counts_the_work_of_one():
    exported = jax.export.export(jax.jit(predict), platforms=["cpu", "cuda", "tpu"])(*arrays())
    assert sum(flops_by_module(ll.load(exported)).values()) == FORWARD_FLOPS


def test_an_export_for_other_devices_loads_but_is_not_compiled_for_these():
    args = shapes_of(arrays())
    sharded = jax.export.export(jax.jit(predict, in_shardings=(None, BY_ROW)))(*args)
    foreign = jax.export.export(jax.jit(predict), platforms=["tpu"])(*args)
    for exported, why in [(sharded, "2 devices"), (foreign, "for tpu")]:
        assert sum(flops_by_module(ll.load(exported)).values()) == FORWARD_FLOPS
        with pytest.raises(ll.UsageError, match=why):
            ll.check(exported, max_ram="1GiB")


@pytest.mark.parametrize(
    ("function", "arguments", "modules"),
    [
        (nnx.jit(nnx_step, static_argnums=3, donate_argnums=(0, 1)), lambda: (*nnx_arguments(), 2), {"up", "down"}),
        (eqx.filter_jit(eqx_predict, donate="all-except-first"), eqx_arguments, {"layers/0", "layers/1"}),
    ],
    ids=["nnx", "equinox"],
)
def test_a_frameworks_wrappers_load_at_every_stage_and_from_shapes(function, arguments, modules):
    args = arguments()
    compiled = (lowered := function.lower(*args)).compile()
    assert (ll.load(lowered).kind, ll.load(lowered).name) == ("hlo", function.__wrapped__.__name__)
    assert allocated(ll.load(compiled)) == allocated(live := ll.load(function, args=args)) == reserved(compiled)
    assert set(flops_by_module(live)) == modules
    shaped = ll.load(function, args=shapes_of(args))
    assert (shaped.name, flops_by_module(shaped)) == (live.name, flops_by_module(live))
    # Equinox returns a marker of its own, in a tuple.
    assert allocated(shaped) == pytest.approx(reserved(compiled), abs=32)


def test_an_equinox_model_that_is_jitted_itself_keeps_its_weights_as_arguments():
    net, x = eqx_arguments()
    for model, row in [(net, x[0]), shapes_of((net, x[0]))]:
        program = ll.load(eqx.filter_jit(model), args=(row,))
        modules = program.parameters.query("role == 'weights'")["module"]
        assert (program.name, modules.tolist()) == ("MLP", ["layers/0", "layers/0", "layers/1", "layers/1"])


def test_the_stages_of_nnx_name_their_own_arrays():
    lowered = nnx.jit(nnx_step, static_argnums=3).lower(*nnx_arguments(), 2)
    for program in map(ll.load, [lowered, lowered.compile()]):
        modules = program.parameters.groupby("role")["module"].agg(lambda each: set(each.dropna()))
        assert modules["weights"] == modules["optimizer"] == {"up", "down"}
    holder = nnx.List([net := Mlp(), net])
    twice = ll.load(nnx.jit(lambda net, holder, same, x: holder[1](x)), args=(net, holder, net, arrays()[1]))
    assert set(flops_by_module(twice)) == {"up", "down"}


def test_a_compiled_function_names_the_axes_of_its_mesh():
    params, x = shapes_of(arrays())
    program = ll.load(
        jax.jit(descend, out_shardings=jax.NamedSharding(MESH, jax.P())), args=(params, x.update(sharding=BY_ROW))
    )
    assert set(map(tuple, program.collectives["mesh_axes"])) == {("data",)}


def test_methods_and_partials_bring_their_own_arguments():
    params, x = arrays()
    assert sum(flops_by_module(ll.load(Mlp().predict, args=x)).values()) == FORWARD_FLOPS
    assert sum(flops_by_module(ll.load(partial(jax.jit(predict), x=x), args=[params])).values()) == FORWARD_FLOPS


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda step, args: ll.load(step), "Add args="),
        (lambda step, args: ll.load(predict, args=args), "jax.jit first"),
        (lambda step, args: ll.load(step.lower(*args), args=args), "is for a jitted function"),
        (lambda step, args: ll.load(step, args=args[0]), "not dict"),
        (lambda step, args: ll.profile(step), "arguments once"),
        (lambda step, args: ll.profile(predict, args), "give a jitted function"),
        (lambda step, args: ll.profile(step, shapes_of(args)), "must hold arrays"),
        (lambda step, args: ll.profile(step, args, threads=4), "threads= is for an ExecuTorch"),
    ],
)
def test_a_wrong_call_says_what_to_do(call, message):
    with pytest.raises(ll.UsageError, match=message):
        call(jax.jit(predict), arrays())


def test_a_check_compiles_whatever_it_is_given_and_is_exact_to_the_byte():
    function, args = jax.jit(predict), shapes_of(arrays())
    compiled = function.lower(*args).compile()
    needed = reserved(compiled)
    for subject in [compiled, function.lower(*args), jax.export.export(function)(*args)]:
        assert [ll.check(subject, max_ram=size).passed for size in (needed, needed - 1)] == [True, False]
    assert ll.check(function, args=args, max_ram=needed).passed


def test_comparisons_and_the_explorer_take_functions():
    args, forward, training = shapes_of(arrays()), jax.jit(predict), jax.jit(descend)
    builds = ll.compare([forward, training, forward.lower(*shapes_of(arrays(2 * ROWS)))], args).builds
    assert builds["build"].tolist() == ["predict (1)", "descend", "predict (3)"]
    # The loss itself is not needed, and nor is the gradient of x.
    assert builds["flops"].tolist() == [FORWARD_FLOPS, 2 * FORWARD_FLOPS, 2 * FORWARD_FLOPS]
    # The smaller batch needs less of everything, and is no better for that.
    assert builds["is_pareto"].tolist() == [True, False, True]
    assert builds["ram_bytes"][0] == reserved(forward.lower(*args).compile())
    assert ll.diff(forward, training, args=args).name == "descend against predict"
    assert [each.name for each in ll.explore(forward, training, args=args).artifacts] == ["predict", "descend"]


def test_remat_trades_saved_activations_for_recomputed_flops():
    layers, (params, x) = 6, shapes_of(arrays(64 * ROWS))
    stacked = jax.tree.map(lambda each: each.update(shape=(layers, *each.shape)), params)

    def gradient(wrap):
        layer = wrap(lambda x, params: (predict(params, x), None))
        return jax.jit(jax.grad(lambda stacked, x: jax.lax.scan(layer, x, stacked)[0].sum()))

    steps = {"plain": gradient(lambda layer: layer), "remat": gradient(jax.checkpoint)}
    result = ll.compare(steps, args=(stacked, x))
    plain, remat = (reserved(each.lower(stacked, x).compile()) for each in steps.values())
    changes = result.changes.query("build == 'remat'")
    # Constants are not in JAX's figure.
    assert changes["change_bytes"].sum() == pytest.approx(remat - plain, abs=64)
    # The backward pass needs the result of the first product again, and not that of the second.
    assert rows(changes.query("change_flops != 0"), "module", "stage", "change_flops") == [
        ("up", "recompute", layers * 64 * FORWARD_FLOPS // 2)
    ]
    assert changes.iloc[0][["module", "stage"]].tolist() == ["up", "forward"]
    assert result.headline.startswith("remat needs the least RAM")
    assert f"{1 - remat / plain:.0%} less than plain, with 17% more FLOPs" in result.headline


def test_the_manuals_example_runs():
    code = re.search(r"## From your own code\s+```py\n(.*?)```", (ROOT / "docs" / "jax.md").read_text(), re.DOTALL)[1]
    names = dict(zip(["params", "batch"], arrays(), strict=True), jax=jax, ll=ll, train_step=descend)
    exec(code, names)
    assert len(names["trace"].runs) == 5


def assert_is_clean(trace, name, runs=3):
    """Each step has its one launch, and nothing else ran or was compiled."""
    assert trace.runs[["name", "step_num"]].to_numpy().tolist() == [[name, step] for step in range(runs)]
    assert len(trace.launches) == runs
    assert not trace.events["name"].str.contains("compile").any()
    assert trace.findings.query("severity == 'error'").empty
    assert trace.layers().operations.query("flops > 0")["time_ns"].notna().all()


def test_a_profile_leaves_donated_arrays_and_no_files(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    params, x = arrays()
    args = jax.device_put(params, jax.NamedSharding(MESH, jax.P())), jax.device_put(x, BY_ROW)
    before, step = values(args), jax.jit(descend, donate_argnums=0, static_argnums=2)
    assert_is_clean(trace := ll.profile(step, (*args, 0.5), runs=3), "descend")
    assert_is_clean(ll.profile(step.lower(*args, 0.5).compile(), args=args, runs=3), "descend")
    assert (values(args), list(tmp_path.iterdir())) == (before, [])
    assert ll.load(trace.save("step.xplane.pb")).runs.equals(trace.runs)


@pytest.mark.parametrize(
    "bound",
    [
        lambda *args: (nnx.jit(nnx_step, static_argnums=3), (*args, 2)),
        lambda *args: (nnx.jit(nnx_step, donate_argnums=(0, 1)), (*args, 2.0)),
        lambda *args: (nnx.jit(nnx_step, graph=False, donate_argnums=(0, 1)), (*args, 2.0)),
        lambda net, optimizer, x: (nnx.jit_partial(nnx_step, net, optimizer, graph=False), (x, 2.0)),
    ],
    ids=["static", "donated", "tree", "partial"],
)
def test_a_profile_does_not_advance_an_nnx_model(bound):
    state = nnx_arguments()
    before, (step, args) = values(state), bound(*state)
    assert_is_clean(ll.profile(step, args, runs=3), "nnx_step")
    assert values(state) == before
    step(*args)
    assert (state[1].step[...], values(state) == before) == (1, False)


@pytest.mark.filterwarnings("ignore:Some donated buffers")
def test_a_profile_of_equinox_or_an_export_leaves_the_model():
    args = eqx_arguments()
    before = values(args)
    assert_is_clean(ll.profile(eqx.filter_jit(eqx_predict, donate="all"), args, runs=3), "eqx_predict")
    assert values(args) == before
    before, exported = values(args := arrays()), jax.export.export(jax.jit(descend, donate_argnums=0))(*args)
    assert_is_clean(ll.profile(exported, args, runs=3), "descend")
    assert values(args) == before


def test_a_profile_does_not_write_to_a_reference():
    def count(total, x):
        total[...] += x @ x.T

    total = jax.new_ref(jnp.zeros((ROWS, ROWS)))
    assert_is_clean(ll.profile(jax.jit(count), (total, arrays()[1]), runs=3), "count")
    assert not total[...].any()


def test_a_profile_inside_the_users_own_leaves_that_one_running(tmp_path):
    with jax.profiler.trace(tmp_path), pytest.raises(ll.RunnerError, match="already"):
        ll.profile(jax.jit(predict), arrays())
    assert list(tmp_path.rglob("*.xplane.pb"))
