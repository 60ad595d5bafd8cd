"""`expose`, as far as the files tell. tests/peer/test_inner_values.py runs what it makes."""

import pytest

import lowerlens as ll
from common import ROOT
from lowerlens.formats.executorch.optimizer import exposing

TOKENS = ROOT / "tests/data/executorch/tokens.pte"


def exposed(rewrite):
    return rewrite.changes[["module", "before", "after"]].to_numpy().tolist()


def test_dynamic_tensors_get_their_bounds_and_not_the_sizes_of_the_example():
    """It was exported for 16 by 12 pixels and takes up to 32 by 12, which become 8 by 3 tokens."""
    rewrite = ll.pte.expose(TOKENS)
    found = exposed(rewrite)
    assert ["conv", "XNNConv2d", "float32[1, 16, 6, 32]"] in found
    assert ["pool", "XNNMaxPooling2d", "float32[1, 8, 3, 32]"] in found
    assert ["loud.up", "XNNFullyConnected", "float32[1, 24, 64]"] in found
    assert rewrite.after.instructions["op"].equals(rewrite.before.instructions["op"])
    assert ll.pte.expose(rewrite).changes.empty


def test_modules_are_chosen_by_patterns_and_a_second_choice_keeps_the_first():
    first = ll.pte.expose(TOKENS, "loud.up")
    second = ll.pte.expose(first, ["damped.u*"])
    assert [row[0] for row in exposed(first) + exposed(second)] == ["loud.up", "damped.up"]
    assert len(second.after.tensors) == len(first.after.tensors) + 1
    with pytest.raises(ll.LowerlensError, match=r"'up' matches no module.*'\*\.up'"):
        ll.pte.expose(TOKENS, "up")


@pytest.mark.parametrize(
    ("limit", "most", "reason"), [("MOST_EXTERNALS", 4, "arguments"), ("_USUAL_BYTES", 31_000, "may take")]
)
def test_at_a_limit_layers_come_first_and_the_rest_is_counted(monkeypatch, limit, most, reason):
    everything = len(ll.pte.expose(TOKENS).changes)
    monkeypatch.setattr(exposing, limit, most)
    rewrite = ll.pte.expose(TOKENS)
    assert {"conv", "damped.up"} <= set(rewrite.changes["module"])
    [message] = rewrite.findings["message"]
    assert reason in message
    assert f"{everything - len(rewrite.changes)} tensors" in message
