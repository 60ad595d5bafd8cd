"""What holds for every format: honest errors, pickling, and links that are joins on the place."""

import ast
import pickle
import re

import pytest

import lowerlens as ll
from common import ROOT, SMALL, assert_same_frames, models_of, sample
from corpus import GOLDEN
from surface import frame_owners

PROGRAM, TRACE = ll.sample("tagger.pte"), ll.sample("tagger.etdp")


def calls(folder):
    """Every kind of public call, with arguments that are right."""
    program, graph, listing = sample("tagger.pte"), sample("ckernel_tiny.json"), sample("migraphx_if.txt")
    trace, thunks = sample("tagger.etdp", program="tagger.pte"), sample("thunky_race.pb")
    sides = {"baseline": ll.sample("baseline"), "candidate": ll.sample("candidate")}
    review, out = ll.review(**sides), {"path": folder / "out"}
    companions = {"program": PROGRAM, "debug_buffer": b"", "etrecord": None, "ns_per_tick": 2, "method": "forward"}
    recording = {"baseline": PROGRAM, "candidate": PROGRAM, "out": folder / "traces"}
    tables = {name: graph.frames[name] for name in ("nodes", "bindings", "buffers")}
    yield from [
        (ll.load, {"source": TRACE, **companions}),
        (ll.load, {"source": PROGRAM, "data": None}),
        (ll.load, {"source": ll.sample("migraphx_if.txt"), "rocm": None, "aliases": None}),
        (ll.load, {"source": ll.sample("ckernel_v8_decode.json"), "layout": None}),
        (ll.sample, {"name": "cond.pte"}),
        (ll.diff, {"a": PROGRAM, "b": PROGRAM, "budgets": None}),
        (ll.review, sides | {"budgets": None, "ns_per_tick": 1}),
        (ll.collect, {"paths": [], "out": folder / "history", "executor": None, "ns_per_tick": 1}),
        (ll.record, recording | {"processes": 1, "runs": 1, "inputs": None, "python": None, "command": None}),
        (ll.record, recording | {"method": None, "tokens": None, "threads": 1, "timeout_s": 1}),
        (ll.History, {"path": folder}),
        (ll.Review.from_json, out),
        (ll.MemoryPlan.from_csv, out),
        (program.constant, {"method": "forward", "value": 0}),
        (program.delegate_blob, {"method": "forward", "delegate": 0}),
        (program.named_array, {"key": ""}),
        (program.memory().replan, {"time_limit_s": 0}),
        (program.memory().to_csv, out | {"arena": 1}),
        (trace.value, {"row": 0}),
        (sample("mlp_bundled.bpte").test_value, {"row": 0}),
        (sample("mlp_external.ptd").named_array, {"key": ""}),
        (sample("migraphx_passes.log").program, {"listing": 0}),
        (sample("migraphx_passes.log").rewrite, {"listing": None}),
        (ll.pte.extract_delegate_segments, {"program": program, "segment_alignment": 16}),
        (ll.migraphx.replace_allocate, {"program": listing, "model": ll.migraphx.AllocationModel(), "rocm": None}),
        (ll.migraphx.memory_coloring, {"program": listing, "model": None, "rocm": None}),
        (ll.thunks.lower, {"program": thunks, "inputs": [(0, 0, 4096)] * 3, "scratch": (), "first_thunk_id": None}),
        (ll.ckernel.lower, {"graph": graph, "mode": "decode"}),
        (ll.ckernel.emit_schedule, {"graph": graph, "prefill": None}),
        (graph.footprint, {"part": None, "context_length": None, "weight_dtype": None}),
        (graph.replace, {"config": None, **tables}),
        (ll.etdump.Writer, {"clock": int, "debug_buffer_size": None}),
        (ll.etdump.Writer().save, out | {"debug_buffer": folder / "buffer"}),
    ]
    yield from ((core, {"program": program}) for core in (ll.pte.deduplicate, ll.pte.replan_memory))
    yield from ((call, {"part": None}) for call in (program.memory, program.footprint, trace.schedule))
    yield from ((call, {"part": None}) for call in (listing.memory, listing.schedule, thunks.memory))
    yield from ((each.save, out) for each in (program, graph, listing, thunks))
    yield from ((call, out) for call in (trace.to_chrome_trace, review.to_json, review.to_markdown, review.to_html))


@pytest.mark.parametrize("wrong", [object(), [0, 1.5]], ids=["an object", "a list"])
def test_a_wrong_argument_is_named_and_never_blamed_on_a_file(wrong, tmp_path):
    def complaint(call, arguments):
        try:
            call(**arguments)
        except (TypeError, ValueError) as error:
            return str(error) if isinstance(error, ll.LowerlensError) else ""
        return ""

    complaints = {
        (call.__qualname__, name): complaint(call, arguments | {name: wrong})
        for call, arguments in calls(tmp_path)
        for name in arguments
    }
    assert [(*key, text) for key, text in complaints.items() if key[1] not in text or "damaged" in text] == []


def test_a_bug_of_ours_is_not_reported_as_damage(monkeypatch):
    monkeypatch.setattr("lowerlens.formats.executorch.etdump.damage.read_dump", lambda source: [][0])
    with pytest.raises(IndexError):
        ll.review(ll.sample("baseline"), ll.sample("candidate"))


@pytest.mark.parametrize(
    ("name", "model", "advice"),
    [
        ("tagger.etdp", "memory", "program="),
        ("tagger.pte", "timeline", "ETDump"),
        ("thunky_race.pb", "layout", "schedule"),
    ],
)
def test_a_model_that_a_file_does_not_give_says_what_is_missing(name, model, advice):
    with pytest.raises(ll.LowerlensError, match=f"{name} has no .*{advice}"):
        getattr(sample(name), model)()


def test_a_trace_gives_the_memory_of_its_program():
    assert_same_frames(sample("tagger.etdp", program="tagger.pte").memory(), sample("tagger.pte").memory())


@pytest.mark.slow
def test_everything_pickles_before_and_after_use():
    fresh = [ll.load(ll.sample(name)) for name in SMALL]
    models = [model for name in SMALL for model in models_of(sample(name))]
    for each in (*fresh, *models, *frame_owners().values()):
        for _ in ("before", "after"):
            assert_same_frames(copy := pickle.loads(pickle.dumps(each)), each)
            assert repr(copy) == repr(each)


def test_an_artifact_pickles_although_its_layers_then_build_its_memory_plan():
    program = ll.load(ll.sample("jax_control_flow-cache"))
    layers = program.layers()
    assert_same_frames(pickle.loads(pickle.dumps(program)).layers(), layers)


def test_a_weight_of_another_method_leads_to_its_steps_and_back():
    program = ll.load(GOLDEN / "executorch/pte/multi_method.pte")
    views, regions = program.show().views, program.layout().regions
    schedule, layout = views["schedule"], views["layout"]
    assert set(schedule.subject.steps["method"]) == {"forward"}
    layout.selection = regions.index[regions["category"] == "named_data"][:1].tolist()
    assert schedule.selected[["method", "kind"]].drop_duplicates().to_numpy().tolist() == [["decode", "delegate"]]
    schedule.selection = []
    schedule.selection = [0]
    assert set(layout.selected["category"]) == {"delegate", "named_data"}


def test_no_module_imports_anothers_private_name():
    """Ruff holds this for members, but lets it pass for imports within one distribution."""
    sources = [path for folder in ("toolkit", "widgets/lowerlens_widgets") for path in (ROOT / folder).rglob("*.py")]
    imports = [
        node for path in sources for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.ImportFrom)
    ]
    assert imports
    assert [(node.module, each.name) for node in imports for each in node.names if re.match("_[^_]", each.name)] == []
