"""The explorer, and what the tabs do beyond showing: rewrites, modes, calls, saved pictures and closing."""

import gc
import io
import pickle
import weakref
from xml.dom import minidom

import pytest
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output

import lowerlens as ll
from common import assert_same_frames, sample, written_trace
from lowerlens_widgets.shell.view import set_control, shown_scene


def ask(widget, *buffers, **request):
    """The reply that the browser would get."""
    sent = []
    widget.send = lambda content, buffers=None: sent.append(content)
    widget._hear(widget, request, list(buffers))
    return sent[-1]["reply"]


def banners(holder):
    return [each["text"] for each in holder._layout["banners"]]


def test_an_error_leaves_open_what_was_open(tmp_path):
    explorer = ll.explore()
    with pytest.raises(ll.LowerlensError, match="No file is open"):
        _ = explorer.views
    ask(explorer, sample="tagger.etdp")
    assert explorer.artifacts[0].program.name.endswith("tagger.pte")
    assert "gone.pte: no such file" in ask(explorer, paths=[str(tmp_path / "gone.pte")])["error"]
    explorer.selection = [0]
    assert explorer.selected.equals(explorer.views["layers"].selected)
    assert "gone.pte: no such file" in banners(ll.explore("gone.pte"))[0]


def test_an_upload_keeps_to_its_own_folder():
    explorer, data = ll.explore(), ll.sample("migraphx_if.txt").read_bytes()
    for chunk in (data[:100], data[100:]):
        ask(explorer, memoryview(chunk), batch="b", number=0, name="../a.txt")
    ask(explorer, uploaded="b")
    assert explorer.artifacts[0].name.endswith("/_a.txt")
    assert len(explorer.artifacts[0].instructions) == len(sample("migraphx_if.txt").instructions)


def test_a_program_that_does_not_fit_is_named():
    trace, own, other = map(ll.sample, ("tagger.etdp", "tagger.pte", "mobilenet_portable.pte"))

    def messages(*files):
        return banners(ll.explore(*files))

    refusal, *joined = messages(trace, other)
    assert "tagger.etdp is not joined with mobilenet_portable.pte: " in refusal
    assert ["tagger.pte, which lies beside" in joined[0], "tagger.etrecord, which" in joined[1]] == [True, True]
    assert str(trace.parent) not in refusal
    assert "each of them fits" in messages(trace, own, own)[0]
    [note] = messages(trace, other, own)
    assert note.startswith("tagger.pte: It is joined with tagger.etrecord")


def test_a_finding_has_a_button_for_its_rewrite_and_rewrites_follow_each_other(tmp_path):
    shown = (program := sample("transformer_xnnpack.pte")).show()
    assert list(shown_scene(shown.views["layers"]).rewrites) == ["deduplicate"]
    ask(shown.views["findings"], rewrite="deduplicate")
    ask(shown.views["rewrite"], rewrite="replan_memory")
    assert list(shown.views)[shown.selected_index] == "rewrite"
    ask(shown.views["rewrite"], save=str(tmp_path / "new.pte"), overwrite=False)
    wanted = ll.pte.replan_memory(ll.pte.deduplicate(program).after).after.save(tmp_path / "wanted.pte")
    assert (tmp_path / "new.pte").read_bytes() == wanted.read_bytes()


def test_the_graphs_beside_a_result_are_those_of_the_result_on_show():
    shown = sample("transformer_portable.pte").show()
    own = len(shown.views)
    ask(shown.views["findings"], rewrite="optimize(program, exact=False)")
    assert shown._layout["titles"][own:] == ["Rewrite", "Graph before", "Graph after"]
    inexact = shown.views["graph after"].subject
    set_control(shown.views["rewrite"], "exact", "the same bits")
    wanted = shown.views["rewrite"].subject.after.schedule().steps
    assert len(shown.views["graph after"].subject.steps) == len(wanted) != len(inexact.steps)
    ask(shown.views["rewrite"], rewrite="deduplicate")
    assert shown._layout["titles"][own:] == ["Rewrite"]


def displayed(widget):
    InteractiveShell.instance()
    with capture_output() as captured:
        widget._ipython_display_()
    InteractiveShell.clear_instance()
    return [output.data for output in captured.outputs]


def test_a_trace_and_standalone_layers_can_run_the_rewrite_that_a_finding_names():
    trace = sample("transformer_xnnpack.etdp", program="transformer_xnnpack.pte")
    wanted = ll.pte.deduplicate(trace.program).changes
    tabs = trace.show()
    assert "deduplicate" in shown_scene(tabs.views["findings"]).rewrites
    ask(tabs.views["layers"], rewrite="deduplicate")
    assert tabs.views["rewrite"].subject.changes.equals(wanted)

    standalone = trace.layers().with_ceiling(gflop_per_s=1).show()
    assert list(shown_scene(standalone).rewrites) == ["deduplicate"]
    ask(standalone.views["layers"], rewrite="deduplicate")
    assert standalone._layout["titles"] == ["Layers", "Rewrite"]
    assert standalone.views["rewrite"].subject.changes.equals(wanted)
    standalone.selection = [0]
    assert standalone.selected.equals(standalone.subject.modules.head(1))
    displayed(result := standalone.views["rewrite"])
    standalone.close()
    assert result.comm is None
    assert not shown_scene(pickle.loads(pickle.dumps(trace.layers())).show()).rewrites


def test_all_tabs_follow_the_mode_and_stay_linked():
    shown = (graph := sample("ckernel_qwen2.json")).show()
    memory, lowered = shown.views["memory"], ll.ckernel.lower(graph, "decode").after
    set_control(shown.views["schedule"], "mode", "decode")
    assert_same_frames(memory.subject, lowered.memory())
    assert_same_frames(shown.views["layers"].subject, lowered.layers())
    shown.views["schedule"].selection = [1]
    assert set(memory.selected["name"]) == set(lowered.schedule().accesses.query("step == 1")["buffer"])


def with_calls(folder):
    (path := folder / "my program's.pte").write_bytes(ll.sample("mlp_external.pte").read_bytes())
    yield ll.pte.replan_memory(ll.pte.deduplicate(ll.load(str(path), data=ll.sample("mlp_external.ptd"))).after)
    yield ll.pte.extract_delegate_segments(sample("tagger.pte"), 4096)
    log = sample("migraphx_passes.log")
    yield from (log.rewrite(), ll.migraphx.memory_coloring(ll.migraphx.replace_allocate(log.program(1))))
    yield from (ll.ckernel.lower(sample("ckernel_tiny.json"), "decode"), sample("ckernel_tiny.json").schedule())
    yield ll.thunks.lower(sample("thunky_race.pb"), [(0, 4096 * at, 4096) for at in range(9)])


def test_every_call_that_can_be_copied_runs_as_it_stands(tmp_path):
    for model in with_calls(tmp_path):
        first = shown_scene(model.show())
        for scene in (first, *(first.with_choice(name, -1) for name in first.controls)):
            assert scene.call_runs
            assert_same_frames(
                *(getattr(each, "after", each) for each in (eval(scene.call, {"ll": ll}), scene.subject))
            )
    assert not shown_scene(ll.pte.deduplicate(ll.load(ll.sample("tagger.pte").read_bytes())).show()).call_runs


@pytest.mark.parametrize("make", [lambda each: each.show(), lambda each: each.timeline().show(), ll.explore])
def test_a_widget_is_displayed_before_its_picture_and_frees_its_file_when_closed(make):
    artifact = ll.load(written_trace([("<img>", 100)]))
    alive, widget = weakref.ref(artifact), make(artifact)
    live, static = displayed(widget)
    assert live["application/vnd.jupyter.widget-view+json"]["model_id"] == widget.model_id
    assert static["image/png"].startswith("iVBOR")
    assert static["text/html"].count("<img") == 1
    widget.close()
    del artifact, widget
    gc.collect()
    assert alive() is None


def test_a_name_that_xml_forbids_leaves_an_svg_well_formed():
    ll.load(written_trace([("[a\ufffeb\uffff]", 1000)])).timeline().plot().savefig(image := io.BytesIO(), format="svg")
    assert minidom.parseString(image.getvalue()).documentElement.tagName == "svg"
