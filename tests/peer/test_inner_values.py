"""Exposed programs on the real runtime: against eager PyTorch, in half precision, and in a failed verification."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

import lowerlens as ll
from common import ROOT
from corpus import GOLDEN
from executorch_peer import BORROW_PACKAGES, PEER, needs_peer
from lowerlens.base.recipe import Recipe
from lowerlens.models.rewrite import Rewrite

pytestmark = needs_peer
DATA = ROOT / "tests/data/executorch"
IMAGE = np.random.default_rng(0).normal(size=(1, 3, 24, 12)).astype(np.float32)


@pytest.fixture(scope="module")
def live():
    script = f"{BORROW_PACKAGES}; import eager_side"
    ran = subprocess.run([PEER, "-c", script, DATA], cwd=Path(__file__).parent, stdout=subprocess.PIPE, check=True)
    return json.loads(ran.stdout.splitlines()[-1])


def test_every_module_of_a_live_model_is_paired_but_the_convolution_that_its_batch_norm_was_folded_into(live):
    inner = [f"{block}{name}" for block in ("damped", "loud") for name in ("", ".norm", ".up", ".activation", ".down")]
    assert set(live["sound"]) >= {"norm", "pool", "loud.skip", *inner}
    assert min(live["sound"].values()) > 100
    assert set(live["unpaired"]) - {"damped.skip"} == {"conv"}


def test_a_live_model_is_left_as_it_was_even_if_it_fails(live):
    assert live["is_unchanged"]
    assert "The eager TokenModel failed" in live["failure"]


def test_the_layers_that_matter_in_pytorch_come_first_though_the_others_are_as_noisy(live):
    useful = {name for name, gain in live["gains"].items() if gain > 0.5}
    assert {module for module, _, _ in live["layers"][:2]} == useful == {"loud.up", "loud.down"}
    harmless = [(share, added_db) for module, share, added_db in live["layers"] if module.startswith("damped")]
    assert [(share < 0.01, added_db < 35) for share, added_db in harmless] == [(True, True)] * 2


def test_static_int8_images_are_dequantized_and_get_their_channels_back(tmp_path):
    trace = ll.load(
        GOLDEN / "models/resnet_xnnpack.debug.etdp", debug_buffer=GOLDEN / "models/resnet_xnnpack.debug.bin"
    )
    eager = np.load(GOLDEN / "models/resnet.eager.npz")
    found = ll.accuracy(dict(eager), GOLDEN / "models/resnet_xnnpack_int8.pte", inputs=trace.value(0), python=PEER)
    images = found.points[[eager[name].ndim == 4 for name in found.points["module"]]]
    assert (len(images) > 20, images["sqnr_db"].between(20, 60).all(), found.findings.empty) == (True, True, True)
    assert images["dims"].tolist() == [eager[name].shape for name in images["module"]]


def test_a_half_precision_build_that_overflows_is_found_to_the_node_and_keeps_its_times(tmp_path):
    """The largest float16 is 65,504, and some tokens are above 1.1 when they are multiplied by the gain."""
    inputs, programs = [IMAGE, np.full(32, 60_000, np.float32)], (DATA / "tokens.pte", DATA / "tokens_half.pte")
    folders = ll.record(*programs, tmp_path, 1, 2, inputs, PEER, values=True)
    found = ll.accuracy(tmp_path / "baseline_values", tmp_path / "candidate_values", threshold_db=20)
    first = found.first_divergence
    assert (first["node_op"], first["module"], first["new_nonfinite"] > 0) == ("XNNMultiply", "", True)
    assert (found.passed, found.outputs["new_nonfinite"].item()) == (False, 32)
    assert (folders[1] / "tokens_half.pte").read_bytes() == programs[1].read_bytes()
    assert ll.load(*folders[1].glob("*.etdp")).runs["executes"].sum() == 2


def test_a_rewrite_that_fails_to_verify_names_its_first_wrong_node():
    program, data = ll.load(DATA / "tokens.pte"), bytearray((DATA / "tokens.pte").read_bytes())
    weights = program.delegate_weights.query("role == 'bias' and size_bytes == 4 * 64")
    # The last bias of 64 numbers is that of loud.up.
    bias = program.named_data.set_index("key").loc[weights["key"].iloc[-1], "offset_bytes"]
    data[bias : bias + 4] = np.float32(3).tobytes()
    broken = ll.load(bytes(data), etrecord=DATA / "tokens.etrecord.gz")
    verified = Rewrite(program, broken, dict, headline=str, recipe=Recipe("broken")).verify(python=PEER)
    assert (verified.passed, verified.layers["module"].tolist()) == (False, ["loud.up"])
    assert "first go wrong in loud.up" in verified.headline
    assert verified.first_divergence["node_op"] == "XNNFullyConnected"
