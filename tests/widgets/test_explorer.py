"""The explorer, and what the tabs do beyond showing: rewrites, modes, calls, saved pictures and closing."""

import gc
import io
import json
import pickle
import shutil
import weakref
from html import escape
from pathlib import Path, PurePath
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
    assert Path(explorer.artifacts[0].name).name == "_a.txt"
    assert len(explorer.artifacts[0].instructions) == len(sample("migraphx_if.txt").instructions)


def upload(explorer, *files):
    """Each is a sample's name, or a name and its content."""
    for number, file in enumerate(files):
        name, data = (PurePath(file).name, ll.sample(file).read_bytes()) if isinstance(file, str) else file
        ask(explorer, data, batch="b", number=number, name=name)
    return ask(explorer, uploaded="b")


def labels(explorer):
    return explorer._files["labels"]


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (2, 3, 1, 0), (1, 0, 2, 3)])
def test_files_that_are_uploaded_one_by_one_are_joined(order):
    names, explorer = ("tagger.pte", "tagger.etrecord", "tagger.etdp", "tagger.debug.bin"), ll.explore()
    for at in order:
        assert upload(explorer, names[at]) == {}
    trace = explorer.artifacts[explorer._files["chosen"]]
    wanted = sample("tagger.etdp", program="tagger.pte", etrecord="tagger.etrecord", debug_buffer="tagger.debug.bin")
    assert_same_frames(explorer.views["layers"].subject, wanted.layers())
    assert trace.values.equals(wanted.values)


def test_an_upload_replaces_its_own_kind_and_a_second_program_starts_afresh():
    explorer = ll.explore()
    upload(explorer, "tagger.pte", "tagger.etrecord")
    upload(explorer, "mobilenet_portable.etdp")
    assert any("mobilenet_portable.etdp is not joined with tagger.pte" in each for each in banners(explorer))
    upload(explorer, "tagger.etdp")
    assert labels(explorer) == ["tagger.pte", "tagger.etrecord", "tagger.etdp"]
    upload(explorer, "tagger.pte")
    assert labels(explorer) == ["tagger.pte"]
    upload(explorer, "migraphx_if.txt")
    assert labels(explorer) == ["migraphx_if.txt"]
    # A path has its own folder to look in, and an open program must not take the place of the one there.
    upload(explorer, "tagger.pte")
    ask(explorer, paths=[str(ll.sample("tagger.etdp"))])
    assert [each.program.name for each in explorer.artifacts] == [str(ll.sample("tagger.pte"))]


def test_a_checkpoint_names_the_weights_of_the_open_program(tmp_path):
    program = ll.load(ll.sample("transformer_portable.pte"), alone=True)
    weight = program.layout().regions.query("category == 'constant'").nlargest(1, "size_bytes").iloc[0]
    values = ll.sample("transformer_portable.pte").read_bytes()[weight.offset_bytes :][: weight.size_bytes]
    entry = {"dtype": "F32", "shape": list(map(int, weight.dims)), "data_offsets": [0, len(values)]}
    header = json.dumps({"named.by.checkpoint.weight": entry}).encode()
    checkpoint, explorer = ("model.safetensors", len(header).to_bytes(8, "little") + header + values), ll.explore()
    assert upload(explorer, checkpoint)["error"].startswith("model.safetensors is a checkpoint")
    upload(explorer, "transformer_portable.pte")
    for added in (checkpoint, "transformer_portable.etdp"):
        upload(explorer, added)
        assert "named.by.checkpoint" in set(explorer.views["layers"].subject.modules["module"])


def test_a_buffer_goes_to_one_trace_and_nothing_else_is_taken_for_one():
    explorer, trace = ll.explore(), ll.sample("tagger.etdp").read_bytes()
    buffer = ll.sample("tagger.debug.bin").read_bytes()
    assert "open its trace first" in upload(explorer, ("b.bin", buffer))["error"]
    upload(explorer, ("a.etdp", trace), ("b.etdp", trace))
    assert "any of a.etdp, b.etdp" in upload(explorer, ("c.bin", buffer))["error"]
    assert "zip archive" in upload(explorer, ("b.bin", b"PK\x03\x04" + bytes(len(buffer))))["error"]
    assert upload(explorer, ("notes.txt", b"hello"))["error"].startswith("notes.txt is text")
    upload(explorer, ("b.bin", buffer))
    assert ["no_debug_buffer" in set(each.findings["code"]) for each in explorer.artifacts] == [True, False]
    given = ll.explore(ll.sample("tagger.debug.bin"), ll.sample("tagger.etdp"))
    assert "no_debug_buffer" not in set(given.artifacts[0].findings["code"])


def test_files_of_one_name_are_told_apart(tmp_path):
    for build in ("old", "new"):
        (tmp_path / build).mkdir()
        shutil.copy(ll.sample("cond.pte"), tmp_path / build / "model.pte")
    old, new = tmp_path / "old/model.pte", tmp_path / "new/model.pte"
    wanted = ["old/model.pte", "new/model.pte", "migraphx_if.txt", "old/model.pte (2)"]
    assert labels(ll.explore(old, new, ll.sample("migraphx_if.txt"), old)) == wanted


def test_a_files_errors_stand_above_its_tabs_and_in_its_picture(tmp_path):
    whole = ll.sample("transformer_xnnpack.pte").read_bytes()
    (path := tmp_path / "cut.pte").write_bytes(whole[: len(whole) // 2])
    [message] = (program := ll.load(path)).findings.query("code == 'cut_off'")["message"]
    for holder in (program.show(), ll.explore(path)):
        assert message in banners(holder)[0]
        assert escape(message) in displayed(holder)[1]["text/html"]
    trace = ll.load(ll.sample("transformer_xnnpack.etdp"), program=program)
    assert sum(message in each for each in banners(trace.show())) == 1
    assert banners(sample("transformer_xnnpack.pte").show()) == []
    assert "race" in set((racing := sample("thunky_race.pb")).findings["code"])
    assert racing.findings["message"][0] in banners(racing.show())[0]


def test_a_holder_carries_its_views_and_can_be_observed():
    shown, sent, observed = ll.load(ll.sample("tagger.pte")).show(), [], []
    shown._send = lambda message, buffers=None: sent.append(message.get("state", {}))
    shown.observe(lambda change: observed.append(change["new"]), "selection")
    shown.set_state({"0:selection": [1]})
    assert observed == [[1]] == [shown.views["layers"].selection]
    # The browser is not told its own selection, nor any scene twice.
    assert not any("0:selection" in state for state in sent)
    for tab in (1, 0, 1):
        ask(shown, tab=tab)
    assert [key for state in sent for key in state if key.endswith("_scene")] == ["1:_scene"]
    assert shown.views["layout"].comm is None
    assert observed[-1] == shown.selection == shown.views["layout"].selection != [1]
    assert {"0:_scene", "1:_scene", "1:selection"} <= set(shown.get_state())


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
