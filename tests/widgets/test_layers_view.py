"""What the layers view and its figure say of stages and of the roofline."""

import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

from layered import layers_of, linear, op, transformer_ops
from lowerlens.models.layers.model import headline_of, stages_of
from lowerlens_widgets.layers.roofline import roofline_note, roofline_points


def product(**more):
    return linear("a", (8, 8)) | more


@pytest.mark.parametrize(
    ("ops", "reason"),
    [
        ([product(time_ns=None)], "needs the time of each operation"),
        ([op("a", flops=None)], "this file holds only times"),
        ([op("a"), op("b", flops=None)], "none was found here. The FLOPs of 1 operation are not known"),
        ([op("a"), product(time_ns=None)], "out 1 operation with no time of its own."),
        ([product(is_bound=True), *[product(time_ns=0.0, is_bound=True)] * 2], "out 2 operations too short for the"),
        ([product(), product(is_bound=True)], "out 1 operation whose FLOPs are upper bounds."),
        ([op("a", flops=8)], "out 1 operation whose bytes are not known."),
    ],
)
def test_the_roofline_gives_the_reason_that_holds(ops, reason):
    layers = layers_of(ops)
    assert reason in roofline_note(layers, roofline_points(layers))


def test_a_stage_has_the_totals_and_medians_of_its_own_operations():
    forward = [each | {"stage": "forward"} for each in transformer_ops(4)]
    backward = [op(f"model.layers.{at}.attn", 1000.0 * (at + 1), stage="backward") for at in range(3)]
    layers = layers_of([*backward, *forward, op("head", 7.0)])
    _, stage, other = stages = stages_of(layers)
    assert [each.name for each in stages] == ["forward", "backward", "other"]
    timed = stage.nodes[stage.nodes["time_ns"].notna() & (stage.nodes["path"] == "model.layers.*.attn")]
    assert timed[["kind", "time_ns", "each_time_ns"]].to_numpy().tolist() == [["module", 6e3, 1500], ["own", 6e3, 1500]]
    assert headline_of(layers, "time_ns", other) == "100% of the 7 ns that its ops take is in head"
    assert stages_of(layers_of(forward)) == []


def test_the_figure_names_its_dots_and_keeps_its_advice_inside():
    advice = ("warning", "made_up", "XNNPACK_WORKSPACE " * 40)
    figure = layers_of(transformer_ops(), [advice]).plot()
    FigureCanvasAgg(figure).draw()
    _, words, roofline = figure.axes
    [text] = words.texts
    assert text.get_text().count("XNNPACK_WORKSPACE") == 40
    assert text.get_window_extent().x1 <= figure.bbox.x1
    assert {each.get_text() for each in roofline.texts} >= {"head", "model.layers.*.mlp.up", "model.layers.*.attn.qkv"}
