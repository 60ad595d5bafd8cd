"""The Python side of the views. `browser/` has the other side."""

import io

import pytest

import lowerlens as ll
from common import SMALL, models_of, rows, sample, written_trace
from lowerlens.formats.xla.thunks.executable import contents_of
from lowerlens.models.timeline.model import span_table
from lowerlens_widgets.shell.view import set_control
from lowerlens_widgets.timeline.flames import left_heavy
from precisions import example_sensitivity, example_tuning


def chained(name):
    return ll.migraphx.memory_coloring(ll.migraphx.dead_code_elimination(ll.migraphx.replace_allocate(sample(name))))


RESULTS = {
    "deduplicate": lambda: ll.pte.deduplicate(sample("tagger.pte")),
    "replan_memory": lambda: ll.pte.replan_memory(sample("mobilenet_naive_plan.pte")),
    "migraphx passes": lambda: chained("migraphx_if.txt"),
    "ckernel.lower": lambda: ll.ckernel.lower(sample("ckernel_tiny.json"), "decode"),
    "thunks.lower": lambda: ll.thunks.lower(sample("thunky_race.pb"), [(0, 4096 * at, 4096) for at in range(9)]),
    "quantize": lambda: ll.pte.quantize(sample("tagger.pte")),
    "sensitivity": example_sensitivity,
    "tune": example_tuning,
    "review": lambda: ll.review(ll.sample("baseline"), ll.sample("candidate")),
    "compare": lambda: ll.compare([ll.sample("tagger.etdp"), ll.sample("migraphx_if.txt")]),
    "diff": lambda: ll.diff(sample("tagger.pte"), sample("mlp_external.pte")),
}


@pytest.mark.parametrize("name", SMALL)
def test_every_model_of_a_file_has_a_view_a_figure_and_a_page(name, tmp_path):
    for at, model in enumerate(models_of(sample(name))):
        assert_shown_three_ways(model, tmp_path / f"{at}.html")


@pytest.mark.parametrize("name", RESULTS)
def test_every_result_has_a_view_a_figure_and_a_page(name, tmp_path):
    assert_shown_three_ways(RESULTS[name](), tmp_path / "view.html")


def assert_shown_three_ways(model, path):
    view = model.show()
    view.selection = [0]
    assert len(view.selected) == 1
    figure = model.plot()
    figure.savefig(io.BytesIO(), dpi=30)
    assert model.headline[:20] in figure.get_suptitle().replace("\n", " ")
    page = model.to_html(path).read_text()
    assert "src=" not in page
    assert "href=" not in page.replace('href="data:,"', "")


def test_an_executable_with_no_thunks_still_has_its_views():
    empty = contents_of(ll.load(ll.sample("thunky_race.pb").read_bytes())).message
    del empty.thunks[:]
    views = ll.load(empty.SerializeToString()).show().views
    assert [views[name].selected.empty for name in views] == [True] * 5


def test_a_selection_outside_the_frame_is_refused():
    view = sample("tagger.pte").layout().show()
    with pytest.raises(ll.LowerlensError, match="no row 999"):
        view.selection = [999]


@pytest.mark.parametrize(
    ("control", "label"),
    [("offload_copy", "on"), ("needs_out_params", "off"), ("rocm", "7.1.1"), ("shown", "2. dead_code_elimination")],
)
def test_a_control_reruns_the_rewrite_and_shows_a_call_that_does_the_same(control, label):
    view = (original := chained("migraphx_views.mxr")).show()
    set_control(view, control, label)
    assert not view.subject.changes.equals(original.changes)
    assert (
        eval(view.subject.call, {"ll": ll, "program": sample("migraphx_views.mxr")}).after.to_text()
        == view.subject.after.to_text()
    )


def test_an_op_picked_in_the_timeline_lights_its_node_buffers_and_weights():
    trace = sample("mobilenet_portable.etdp", program="mobilenet_portable.pte")
    shown = trace.show()
    assert [len(pane) for pane in shown._layout["panes"][:2]] == [1, 0]
    shown.selection = [trace.events.query("op == 'aten::convolution.out' and instruction == 0").index[-1]]
    assert shown.views["schedule"].selected["step"].tolist() == [0]
    assert shown.views["memory"].selected["detail"].tolist() == ["float32[1, 3, 48, 48]", "float32[1, 8, 24, 24]"]
    assert shown.views["layout"].selected["dims"].tolist() == [(8, 3, 3, 3), (8,)]


def tagger():
    return sample("tagger.etdp", program="tagger.pte", etrecord="tagger.etrecord")


def test_a_module_selects_its_weights_spans_buffers_and_steps():
    shown = tagger().show()
    assert next(iter(shown.views)) == "layers"
    shown.selection = tagger().layers().modules.query("module == 'norm'").index
    assert set(shown.views["timeline"].selected["name"]) == {"OPERATOR_CALL", "native_call_native_layer_norm.out"}
    assert shown.views["schedule"].selected["name"].tolist() == ["aten::native_layer_norm.out"]
    assert shown.views["layout"].selected["dims"].tolist() == [(6,), (6,)]
    assert len(shown.views["memory"].selected) == 4  # Its input, its result, and the mean and deviation.


def test_a_span_selects_its_innermost_module_also_in_a_tab_that_was_closed_meanwhile():
    shown = tagger().show()
    shown.selected_index = list(shown.views).index("timeline")
    shown.selection = tagger().events.index[tagger().events["name"].str.startswith("Convolution")][:1]
    [layers] = shown._content.panes[0]
    shown.selected_index = 0
    assert layers.selected["module"].tolist() == ["conv"]
    held = shown.views["schedule"]
    shown.selection = [0]
    assert held.selected["instruction"].unique().tolist() == [0, 1, 2, 3, 4]


def test_left_heavy_merges_equal_ops_and_puts_the_longest_first():
    sites = span_table(ll.load(written_trace([("a", 100), ("b", 300), ("a", 150), ("a", 100)])).timeline()).sites
    nodes = left_heavy(sites, [3])[1]
    calls = nodes[sites["depth"][nodes["site"]].to_numpy() == 1]
    assert rows(calls, "start_ns", "duration_ns", "calls") == [(0, 350, 3), (350, 300, 1)]
