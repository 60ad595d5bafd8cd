"""Roles and instances in what jax, flax.nnx and Equinox make today, against figures worked out from the shapes."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not find_spec("jax"), reason="jax is not installed")
# Five rows go through widths of 8, 16, 16 and 3. The first layer has no gradient for its input.
FORWARD = (2 * 5 * 8 * 16, 2 * 5 * 16 * 16, 2 * 5 * 16 * 3)
TRAINING = (2 * FORWARD[0], 3 * FORWARD[1], 3 * FORWARD[2])


@pytest.fixture(scope="module")
def cases():
    command = [sys.executable, Path(__file__).with_name("jax_instances.py")]
    return json.loads(subprocess.check_output(command, env=os.environ | {"JAX_PLATFORMS": "cpu"}))


def by_argument(case):
    return {(name.partition("[")[0].partition(".")[0], role) for name, role in case["roles"].items()}


@pytest.mark.parametrize("name", ["nnx", "nnx_text", "nnx_call", "nnx_profile", "nnx_joined"])
def test_a_model_names_what_nnx_passes_by_position_in_one_tree_with_its_scopes(cases, name):
    case = cases[name]
    assert case["flops"] == dict(zip(["hidden/0", "hidden/1", "last/readout"], TRAINING, strict=True))
    state = sorted(case["modules"][name] for name, role in case["roles"].items() if role == "optimizer")
    assert state == ["", *sorted(2 * ["hidden/0", "hidden/1", "last"])]


def test_without_the_model_the_classes_stand_in_and_a_joined_program_stays_as_it_was(cases):
    assert cases["nnx_unnamed"]["flops"] == {"Net/Linear": sum(TRAINING[:2]), "Net/Linear/readout": TRAINING[2]}
    assert "unnamed_weights" in cases["nnx_unnamed"]["findings"] and "unnamed_weights" not in cases["nnx"]["findings"]


def test_a_model_is_found_among_the_other_arguments_of_equinox(cases):
    assert cases["equinox"]["flops"] == {f"layers/{at}": flops for at, flops in enumerate(FORWARD)}


def test_a_model_that_does_not_fit_is_refused(cases):
    assert "model= does not fit jit_step: its hidden/0/bias has the shape (12,), and net.states" in cases["wider"]
    assert "model= takes a flax.nnx or Equinox module" in cases["no_model"]


@pytest.mark.parametrize("name", ["clipped", "adafactor", "gradients"])
def test_a_gradient_is_in_its_weights_module_whatever_becomes_of_it(cases, name):
    assert cases[name]["flops"] == dict(zip(["trunk/0", "trunk/1", "top"], TRAINING, strict=True))
    state = set() if name == "gradients" else {("params", "optimizer")}
    assert by_argument(cases[name]) == {("cache", "weights"), ("weights", "inputs"), *state}


def test_a_cache_is_what_results_are_written_into(cases):
    roles = {("cache", "weights"), ("params", "cache"), ("weights", "inputs"), ("at", "inputs")}
    assert by_argument(cases["decoding"]) == roles
    assert by_argument(cases["recurrent"]) == {("tree", "weights"), ("state", "cache"), ("x", "inputs")}


def test_two_models_with_the_same_keys_stay_apart_and_only_one_has_gradients(cases):
    names = [f"{model}/{name}" for model in ("teacher", "student") for name in ("trunk/0", "trunk/1", "top")]
    assert cases["distilling"]["flops"] == dict(zip(names, FORWARD + TRAINING, strict=True))


def test_neither_factor_of_a_lone_product_is_said_to_be_the_weight(cases):
    assert cases["symmetric"]["roles"] == {"a": "unknown", "b": "unknown"}
