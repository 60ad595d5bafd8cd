"""RAM by module, and the findings that name the cause of a large figure."""

import pytest

import lowerlens as ll
from common import ROOT, sample
from corpus import GOLDEN
from edited import small, with_backend, with_blank_twin

DATA = ROOT / "tests/data/executorch"


def messages(program, code):
    return program.findings.query("code == @code")["message"].tolist()


@pytest.mark.parametrize("name", ["bert.pte", "llama.pte", "cond.pte", "cnn_ethos_u85.pte", "mlp_external.pte"])
def test_every_byte_that_a_method_holds_is_charged_once(name):
    program = sample(name)
    held = program.footprint().query("place != 'loading' and part != 'constants that it does not read'")
    layers = ll.load(ll.sample(name)).layers()
    assert layers.operations["ram_bytes"].sum() == layers.modules["ram_bytes"][0] == held["size_bytes"].sum()
    assert not layers.modules["is_ram_partial"][0]


def test_the_workspace_goes_to_the_nodes_that_fill_it():
    layers = ll.load(DATA / "cnn_bounds.pte", etrecord=DATA / "cnn_bounds.etrecord").layers()
    charged, pixels = layers.operations.query("op == 'XNNConv2d'")["ram_bytes"].tolist(), 4096**2
    # Nine pointers and a result of 8 channels for each pixel, then 16 channels at a quarter of them, then nothing.
    assert charged[:2] == pytest.approx([pixels * (72 + 32), pixels // 4 * (72 + 64)], rel=0.001)
    assert charged[2] < 2**13


def test_equal_layers_share_the_charge():
    path = GOLDEN / "models/bert_xnnpack.pte"
    modules = ll.load(path, etrecord=path.with_suffix(".etrecord.gz")).layers().modules
    sizes = modules.loc[modules["module"].str.fullmatch(r".*layer\.[0-9]+"), "ram_bytes"]
    assert len(sizes) > 1
    assert sizes.max() < 1.15 * sizes.min()


def test_ram_that_a_backend_does_not_tell_marks_the_totals():
    root = with_backend(sample("mobilenet_xnnpack.pte"), "BoardBackend").layers().modules.iloc[0]
    assert root["is_ram_partial"]
    assert root["ram_bytes"] > 0


def test_a_large_dynamic_bound_is_named():
    [message] = messages(ll.load(DATA / "cnn_bounds.pte", etrecord=DATA / "cnn_bounds.etrecord"), "ram_for_bounds")
    assert "input_1 is float32[1, 3, 4096, 4096]" in message
    assert not messages(sample("llama.pte"), "ram_for_bounds")


def test_the_weight_cache_packs_a_reused_layer_once():
    """The heap of ExecuTorch 1.5.1 after `load_method`, with XNNPACK's option `weight_cache_enabled` off and on."""
    program = small("reused_layer.pte")
    heaps = [program.footprint(weight_cache=on).query("place == 'heap'")["size_bytes"].sum() for on in (False, True)]
    assert heaps == pytest.approx([6_492_720, 369_792], rel=0.05)
    [message] = messages(program, "weights_packed_again")
    assert "23 further copies" in message
    twins = messages(with_blank_twin(program), "weights_packed_again")
    assert any("24 further copies of weights that XNNPACK has packed already for forward" in each for each in twins)
