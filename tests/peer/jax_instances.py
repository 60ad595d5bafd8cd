"""Load small models of each framework, and print their roles and their FLOPs by module."""

import json
import pickle
import tempfile

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from flax import nnx

import lowerlens as ll

X = jnp.ones((5, 8))


def described(artifact):
    layers, parameters = artifact.layers(), artifact.parameters.fillna({"module": "", "role": "unknown"})
    return {
        "flops": layers.operations.query("flops > 0").groupby("module")["flops"].sum().to_dict(),
        "findings": layers.findings["code"].tolist(),
        "roles": dict(zip(parameters["name"], parameters["role"], strict=True)),
        "modules": dict(zip(parameters["name"], parameters["module"], strict=True)),
    }


def refusal(source, model):
    try:
        ll.load(source, model=model)
    except ll.LowerlensError as error:
        return str(error)
    return None


class Net(nnx.Module):
    def __init__(self, width=16):
        rngs = nnx.Rngs(0)
        self.hidden = nnx.List([nnx.Linear(8, width, rngs=rngs), nnx.Linear(width, width, rngs=rngs)])
        self.drop = nnx.Dropout(0.1, rngs=rngs)
        self.last = nnx.Linear(width, 3, rngs=rngs)

    def __call__(self, x):
        for layer in self.hidden:
            x = jnp.tanh(layer(x))
        with jax.named_scope("readout"):
            return self.last(self.drop(x))


def by_position():
    @nnx.jit
    def step(net, optimizer, x):
        optimizer.update(net, nnx.grad(lambda net: (net(x) ** 2).sum())(net))

    net = Net()
    optimizer = nnx.Optimizer(net, optax.sgd(0.1, momentum=0.9), wrt=nnx.Param)
    live = step.lower(net, optimizer, X).compile()
    # A live object would bring its model along.
    compiled = bytes(live.runtime_executable().serialize())
    plain = ll.load(compiled)
    yield "nnx", described(pickle.loads(pickle.dumps(ll.load(compiled, model=net))))
    yield "nnx_text", described(ll.load(live.as_text(), model=net))
    yield "nnx_call", described(ll.load(step, args=(net, optimizer, X)))
    yield "wider", refusal(compiled, nnx.eval_shape(lambda: Net(12)))
    yield "no_model", refusal(compiled, "net")
    with tempfile.TemporaryDirectory() as folder:
        step(net, optimizer, X)
        with jax.profiler.trace(folder):
            step(net, optimizer, X)
            jax.block_until_ready(nnx.state(net))
        yield "nnx_profile", described(ll.load(folder, model=net))
        yield "nnx_joined", described(ll.load(folder, program=plain, model=net))
    yield "nnx_unnamed", described(plain)

    mlp = eqx.nn.MLP(8, 3, 16, 2, activation=jnp.tanh, key=jax.random.key(0))
    apply = eqx.filter_jit(lambda x, power, mlp: jax.vmap(mlp)(x) ** power)
    yield "equinox", described(ll.load(apply.lower(X, 2, mlp).compile().compiled.as_text(), model=mlp))


def forward(tree, x):
    for layer in tree["trunk"]:
        x = jnp.tanh(x @ layer["w"])
    return x @ tree["top"]["w"]


def by_use():
    """The names mislead on purpose."""
    tree = {"trunk": [{"w": jnp.ones((8, 16))}, {"w": jnp.ones((16, 16))}], "top": {"w": jnp.ones((16, 3))}}
    gradient = jax.grad(lambda tree, x: (forward(tree, x) ** 2).sum())
    clipped = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(0.1))
    for name, optimizer in {"clipped": clipped, "adafactor": optax.adafactor(0.1, min_dim_size_to_factor=2)}.items():

        def step(cache, params, weights, optimizer=optimizer):
            updates, params = optimizer.update(gradient(cache, weights), params, cache)
            return params, optax.apply_updates(cache, updates)

        yield name, described(ll.load(jax.jit(step).lower(tree, optimizer.init(tree), X)))
    yield "gradients", described(ll.load(jax.jit(lambda cache, weights: gradient(cache, weights)).lower(tree, X)))

    def decode(cache, params, weights, at):
        params = params.at[at].set(forward(cache, weights))
        return params, params.sum()

    yield "decoding", described(ll.load(jax.jit(decode).lower(tree, jnp.ones((9, 5, 3)), X, 2)))

    def distil(teacher, student, x):
        return jax.grad(lambda student: ((forward(student, x) - forward(teacher, x)) ** 2).sum())(student)

    yield "distilling", described(ll.load(jax.jit(distil).lower(tree, tree, X)))

    def recur(tree, state, x):
        state = 0.9 * state + x @ tree["trunk"][0]["w"]
        return state @ tree["top"]["w"], state

    yield "recurrent", described(ll.load(jax.jit(recur).lower(tree, jnp.ones((5, 16)), X)))
    yield "symmetric", described(ll.load(jax.jit(lambda a, b: a @ b).lower(X, X.T)))


if __name__ == "__main__":
    print(json.dumps(dict([*by_position(), *by_use()])))
