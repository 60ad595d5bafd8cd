"""The edges and the groups that the schedule's graph is drawn from."""

import itertools

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lowerlens as ll
from common import rows, sample
from lowerlens.formats.executorch.rewrites.draft import PteDraft, assemble
from lowerlens.models.layers.tree import path_of
from lowerlens.models.schedule.model import StepGraph, fused_of
from lowerlens_widgets.graph.data import schedule_scene
from lowerlens_widgets.graph.figure import layered
from lowerlens_widgets.graph.flows import step_flows, underway_steps
from lowerlens_widgets.graph.groups import open_at_first
from lowerlens_widgets.graph.nesting import drawn_modules, nest, regrouped
from lowerlens_widgets.shell.row_keys import carried_rows
from lowerlens_widgets.shell.view import set_control

touches = st.lists(st.tuples(st.sampled_from(["read", "write"]), st.integers(0, 6), st.integers(1, 3)), max_size=3)
# A tuple is a container, with a list of children for each region.
programs = st.lists(
    st.recursive(touches, lambda inner: st.tuples(st.lists(inner, min_size=1, max_size=3)), max_leaves=5),
    min_size=1,
    max_size=5,
)


def schedule_of(program):
    steps, accesses = [], []

    def add(item, parent, region):
        step, is_container = len(steps), isinstance(item, tuple)
        kind = ("branch" if len(item) > 1 else "group") if is_container else "kernel"
        steps.append({"step": step, "name": kind, "lane": "main", "kind": kind, "parent": parent, "region": region})
        if is_container:
            for arm, children in enumerate(item):
                for child in children:
                    add(child, step, str(arm))
        else:
            accesses.extend((step, 0, *each) for each in item)

    for item in program:
        add(item, None, None)
    columns = ["step", "arena", "access", "offset_bytes", "size_bytes"]
    return ll.Schedule("test", StepGraph(pd.DataFrame(steps), pd.DataFrame(accesses, columns=columns)))


def flows_of(schedule):
    return step_flows(schedule.steps, schedule.accesses, rows(schedule.edges, "source_step", "target_step", "kind"))


def as_siblings(schedule, flows):
    parents = [parent for (parent,) in rows(schedule.steps, "parent")]

    def lineage(step):
        return [] if step is None else [*lineage(parents[step]), step]

    return {
        (*next(pair for pair in zip(lineage(source), lineage(target), strict=False) if pair[0] != pair[1]), kind)
        for source, target, kind in flows
    }


@given(programs)
def test_flows_are_the_edges_followed_to_the_last_writer_of_each_byte(program):
    schedule = schedule_of(program)
    flows, last, expected = flows_of(schedule), {}, set()
    accesses = rows(schedule.accesses, "step", "access", "offset_bytes", "size_bytes")
    for step, access, offset, size in sorted(accesses):
        if access == "read":
            expected |= {(last[byte], step) for byte in range(offset, offset + size) if byte in last}
        else:
            last |= dict.fromkeys(range(offset, offset + size), step)
    assert {(source, target) for source, target, kind in flows if kind == "data"} == expected
    assert as_siblings(schedule, flows) == set(rows(schedule.edges, "source_step", "target_step", "kind"))


def test_after_a_branch_either_arm_may_have_written_and_neither_feeds_the_other():
    write, read = [("write", 0, 4)], [("read", 0, 4)]
    flows = flows_of(schedule_of([write, ([write], [read, write]), read]))
    assert [flow[:2] for flow in flows if flow[2] == "data"] == [(0, 3), (2, 5), (4, 5)]


@pytest.mark.parametrize("name", ["jax_sharded_training-cache", "jax_control_flow-cache", "migraphx_if.txt"])
def test_the_flows_of_a_real_schedule_are_its_edges(name):
    schedule = sample(name).schedule()
    flows, edges = flows_of(schedule), set(rows(schedule.edges, "source_step", "target_step", "kind"))
    assert set(flows) != edges
    assert as_siblings(schedule, flows) == edges


def paths(nesting):
    def path(key):
        return [] if key <= 0 else [*path(nesting.groups[key].parent), ".".join(nesting.groups[key].path)]

    return list(map(path, nesting.group_of))


def split(*names):
    return [None if name is None else path_of(name) for name in names]


def chain(count):
    return [(*pair, "data") for pair in itertools.pairwise(range(count))]


def test_a_spread_call_leaves_its_nodes_in_their_own_modules():
    parents, modules, folds = [None, 0, 0], split("net", "net.0", "net.1"), {("net", "0"): "*", ("net", "1"): "*"}
    spread = nest(parents, [None] * 3, modules, folds, {0})
    assert paths(spread) == [["net"], ["net", "net.*", "net.0"], ["net", "net.*", "net.1"]]
    assert [group.copies for group in spread.groups if group.copies] == [2]
    assert [group.step for group in nest(parents, [None] * 3, modules, folds).groups if group.step >= 0] == [0]


def test_a_step_without_a_module_is_drawn_between_its_neighbours():
    drawn = drawn_modules(split("a.x", None, None, "a.y", None, "b"), chain(6), ())
    assert drawn == split("a.x", "a", "a", "a.y", "b", "b")
    assert drawn_modules(split("a.x", "", "a.y", "", "b"), chain(5), ()) == split("a.x", "a", "a.y", "", "b")


def test_residual_sums_without_a_module_stay_with_their_layers():
    layers = split("h.0", "h.1", "h.2")
    modules = [each for layer in layers for each in (layer, None)]
    flows = sorted([*chain(6), (1, 3, "data"), (3, 5, "data")], key=lambda flow: flow[1::-1])
    assert drawn_modules(modules, flows, layers) == split("h.0", "h.0", "h.1", "h.1", "h.2", None)


def test_a_module_that_is_called_twice_is_no_box():
    modules = split("b.conv", "b.conv", "b.relu", "b.other", "b.other", "b.relu")
    nesting = regrouped(nest([None] * 6, [None] * 6, modules, {}), chain(6), ())
    assert [path[-1] for path in paths(nesting)] == ["b.conv", "b.conv", "b", "b.other", "b.other", "b"]


def test_a_wrapped_model_opens_on_its_folded_layers_with_the_steps_of_its_mask_in_one_box():
    layers = [f"a.b.h.{layer}" for layer in range(3)]
    modules = split("", "a", *["a.b"] * 12, *(layer for layer in layers for _ in range(10)), "a.head")
    nesting = regrouped(nest([None] * 45, [None] * 45, modules, dict.fromkeys(split(*layers), "*")), chain(45), ())
    closed = {
        ".".join(group.path)
        for group, is_open in zip(nesting.groups, open_at_first(nesting, [True] * 45), strict=True)
        if not is_open
    }
    assert closed == {"a.b.(first steps)", "a.b.h.*", *layers}


@pytest.mark.parametrize("delegates", [False, True])
def test_the_steps_amounts_add_up_to_those_of_the_layers(delegates):
    trace = sample("bert.etdp.gz", program="bert.pte", etrecord="bert.etrecord")
    amounts, whole = schedule_scene(trace.schedule(delegates=delegates)).data["amounts"], trace.layers().modules.iloc[0]
    assert [each.sum() for each in amounts.values()] == whole[["time_ns", "moved_bytes", "flops"]].tolist()


def test_a_long_schedule_on_several_streams_finds_its_modules_on_request(monkeypatch):
    monkeypatch.setattr("lowerlens_widgets.graph.data._MANY_STEPS", 10)
    schedule = sample("jax_sharded_training-cache").schedule()
    scene = schedule_scene(schedule)
    assert scene.rows["module"].isna().all()
    found = scene.with_choice("modules", 1)
    assert found.rows["module"].equals(schedule.steps["module"])
    assert carried_rows(scene.row_keys, [3, 40], found.row_keys) == [3, 40]
    assert schedule.steps["module"].notna().any()


def bert_trace():
    return sample("bert.etdp.gz", program="bert.pte", etrecord="bert.etrecord")


@pytest.mark.parametrize(
    ("artifact", "options", "has_parts"),
    [
        (bert_trace, {"delegates": True}, False),
        (bert_trace, {"delegates": False}, True),
        (lambda: sample("llama.pte", etrecord="llama.etrecord"), {"delegates": True}, False),
        (lambda: sample("jax_training.xplane.pb.gz"), {}, True),
    ],
)
def test_a_module_s_group_has_the_totals_of_the_layers_or_says_that_it_is_a_part(artifact, options, has_parts):
    modules = artifact().layers().modules.set_index("module")
    nesting = schedule_scene(artifact().schedule(**options)).data["nestings"][0]
    groups, own, whole = (
        pd.DataFrame(each) for each in (nesting["groups"], *map(nesting["sums"].get, ("own", "whole")))
    )
    named = groups[(groups["path"] == groups["scope"]) & groups["path"].isin(modules.index) & ~groups["is_region"]]
    members = {key: [path] for key, path in named["path"].items()}
    members |= {key: named["path"][named["parent"] == key].tolist() for key in groups.index[groups["copies"] > 0]}
    assert len(members) > 5
    assert (whole[["time", "bytes", "FLOPs"]] > 0).any(axis=None) == has_parts
    for name, column in {"time": "time_ns", "bytes": "moved_bytes", "FLOPs": "flops"}.items():
        shown = whole[name].fillna(own[name]).fillna(0)[list(members)]
        assert shown.tolist() == pytest.approx([modules[column][paths].sum() for paths in members.values()], rel=1e-9)


def extras_of(schedule):
    """The boxes that are no steps, by their numbers, and the edges that end on them."""
    extras = dict(schedule_scene(schedule).data["extras"])
    ties, _, boxes = extras.pop("ties"), extras.pop("routes"), pd.DataFrame(extras)
    return boxes.set_axis(boxes.index + len(schedule.steps)), set(zip(ties["source"], ties["target"], strict=True))


def test_inputs_lead_to_their_readers_and_an_output_comes_from_either_arm():
    program = sample("cond.pte")
    boxes, ties = extras_of(program.schedule())
    tensors, instructions = program.tensors, program.instructions
    [given], [result] = (tensors["value"][tensors[flag]] for flag in ("is_input", "is_output"))
    readers, writers = (
        [at for at, each in rows(instructions, "instruction", "arguments") if value in each]
        for value in (given, result)
    )
    first, last = boxes.index
    assert rows(boxes, "title", "note", "size_bytes") == [
        ("input 0", "float32[2, 6]", 48),
        ("output 0", "float32[2, 6]", 48),
    ]
    assert ties == {(first, step) for step in readers} | {(step, last) for step in writers}


FUSED = """HloModule m
inner {
  a = f32[4] parameter(0)
  b = f32[4] parameter(1)
  ROOT sum = f32[4] add(a, b)
  unused = f32[4] negate(a)
}
ENTRY main {
  x = f32[2,2] parameter(0)
  y = f32[4] parameter(1)
  grown = f32[2,2] exponential(x)
  flat = f32[4] bitcast(grown)
  ROOT fused = f32[4] fusion(y, flat), kind=kLoop, calls=inner
}
"""


def test_a_fusion_holds_its_instructions_and_each_parameter_knows_its_step(tmp_path):
    (path := tmp_path / "fused.txt").write_text(FUSED)
    boxes, ties = extras_of(ll.load(path).schedule())
    assert rows(boxes, "title", "step", "fed_by") == [
        ("parameter", 1, -1),
        ("parameter", 1, 0),
        ("negate", 1, -1),
        ("add", 1, -1),
    ]
    assert ties == {(2, 4), (2, 5), (3, 5)}


def test_the_parameters_of_an_executable_s_fusions_are_fed_along_its_edges():
    schedule = sample("jax_sharded_training-cache").schedule()
    fed = {(each.fed_by, each.step) for each in fused_of(schedule) if each.fed_by >= 0}
    drawn = pd.DataFrame(schedule_scene(schedule).data["flows"])
    assert len(fed) > 20
    assert rows(drawn, "source", "target") == [flow[:2] for flow in flows_of(schedule)]
    assert fed <= set(rows(drawn[drawn["kind"] == 0], "source", "target"))


def test_a_removed_op_is_drawn_on_the_other_side_after_the_step_that_it_followed():
    small, large = (ll.load(ll.sample(side) / "mobilenet.pte") for side in ("baseline", "candidate"))
    # The larger one has a convolution and a sigmoid after its second instruction.
    ops = large.instructions["op"].tolist()
    assert ops[:2] + ops[4:] == small.instructions["op"].tolist()
    for marked, kind in [
        (ll.diff(large, small).mark(small.schedule()), "removed"),
        (ll.review(ll.sample("baseline"), ll.sample("candidate")).mark(small.schedule(), "baseline"), "added"),
    ]:
        boxes, _ = extras_of(marked)
        [(step, about)] = rows(boxes[boxes["kind"] == kind], "step", "about")
        assert (step, sorted(about.split())) == (1, ops[2:4])


def test_the_tab_opens_into_delegates_and_keeps_that_switch_from_method_to_method():
    draft = PteDraft(sample("tagger.pte"))
    [first], draft.edited = draft.tree["methods"], True
    draft.tree["methods"].append(first | {"name": b"again", "delegates": list(map(dict, first["delegates"]))})
    view = assemble(draft).show().views["schedule"]
    assert view.subject.steps["node"].notna().any()
    set_control(view, "delegates", "off")
    set_control(view, "part", "again")
    assert set(rows(view.subject.steps, "method", "node")) == {("again", None)}


def test_the_static_picture_has_the_boxes_that_the_graph_opens_with():
    [axes] = bert_trace().schedule(delegates=True).plot().axes
    height = {text.get_text(): -text.get_position()[1] for text in axes.texts}
    assert (
        height["input 0"]
        > height["bert.embeddings"]
        > height["bert.encoder.layer.* \N{MULTIPLICATION SIGN}3"]
        > height["output 0"]
    )


@given(st.sets(st.tuples(st.integers(0, 9), st.integers(0, 9)).filter(lambda pair: pair[0] != pair[1]), max_size=20))
def test_in_the_static_layout_nothing_passes_through_a_box(edges):
    x, layer, routes = layered(10, edges)
    for one, other in itertools.combinations(range(10), 2):
        assert layer[one] != layer[other] or abs(x[one] - x[other]) > 1
    for edge, route in routes.items():
        upper, lower = sorted(edge, key=layer.__getitem__)
        assert (route[0], route[-1], len(route) - 1) == (x[upper], x[lower], layer[lower] - layer[upper])
        for passed, at in enumerate(route[1:-1], layer[upper] + 1):
            assert all(abs(x[box] - at) > 0.5 for box in range(10) if layer[box] == passed)


def test_a_schedule_says_which_phase_its_times_are_of():
    assert sample("llama.etdp.gz", program="llama.pte").schedule().name.endswith("forward, with the times of decode")
    assert sample("tagger.etdp", program="tagger.pte").schedule().name == "tagger.pte: forward"


def test_a_shape_is_the_one_that_ran_or_is_marked_as_a_bound():
    program = sample("llama.pte", etrecord="llama.etrecord")
    decode = ll.load(ll.sample("llama.etdp.gz"), program=program, tokens=48).schedule().steps["detail"].dropna()
    stored = program.schedule().steps["detail"].dropna()
    # The program takes up to 63 tokens, and a decode step has one.
    for details in (decode, stored):
        assert details[details.str.contains(r"\b63\b")].str.contains("≤").all()
    assert (stored[16], decode[16]) == ("≤ float32[1, 63, 64]", "float32[1, 1, 64]")
    assert not sample("cond.pte").schedule().steps["detail"].str.contains("≤").any()


def test_the_nodes_of_closed_delegates_are_joined_as_they_are_when_open():
    opened, closed = (sample("tagger.pte").schedule(delegates=each) for each in (True, False))
    boxes, ties = extras_of(closed)
    routes = schedule_scene(closed).data["extras"]["routes"]
    is_node = opened.steps["node"].notna()
    step_of = [*opened.steps["step"][~is_node], *opened.steps["step"][is_node]]
    assert boxes["title"][boxes["kind"] == "node"].tolist() == opened.steps["name"][is_node].tolist()
    pairs = {*ties, *zip(routes["source"], routes["target"], strict=True)}
    assert {(step_of[one], step_of[other]) for one, other in pairs if max(one, other) < len(step_of)} == {
        (source, target)
        for source, target, kind in flows_of(opened)
        if kind == "data" and is_node[[source, target]].any()
    }


@pytest.mark.parametrize("name", ["jax_sharded_training-cache", "jax_sharded_training_sync-cache"])
def test_no_fold_draws_a_start_or_a_done_at_another_s_place(name):
    schedule = sample(name).schedule()
    pairs = rows(schedule.steps.dropna(subset="awaits"), "awaits", "step")
    assert pairs
    for layout in schedule_scene(schedule).data["layouts"]:
        drawn = layout["step"][layout["rowOf"]]
        assert [drawn[done] - drawn[start] for start, done in pairs] == [done - start for start, done in pairs]


def test_of_two_results_of_one_start_each_has_its_own_readers():
    steps = pd.DataFrame(
        {"step": range(6), "parent": [None, 0, 0, None, None, None], "awaits": [*[None] * 3, 0, None, None]}
    )
    touched = [(1, "write", 0), (2, "write", 4), (4, "read", 4), (5, "read", 0)]
    accesses = pd.DataFrame(touched, columns=["step", "access", "offset_bytes"]).assign(arena=0, size_bytes=4)
    schedule = ll.Schedule("test", StepGraph(steps.assign(name="", lane="main", kind="kernel"), accesses))
    found = underway_steps(schedule.steps, schedule.accesses, flows_of(schedule))
    assert list(found) == [(0, 0, 3, [4, 5]), (1, 0, 3, [5]), (2, 0, 3, [4])]


def test_a_control_keeps_the_selected_steps_though_it_numbers_them_anew():
    view = sample("tagger.pte").schedule().show()
    view.selection = view.subject.steps["node"].dropna().index[-1:]
    [instruction] = view.selected["instruction"]
    set_control(view, "delegates", "off")
    assert rows(view.selected, "instruction", "node") == [(instruction, None)]
    view = sample("ckernel_tiny.json").show().views["schedule"]
    view.selection = view.subject.steps.query("module == 'layer.1.attn_proj'").index[:1]
    set_control(view, "mode", "decode")
    assert view.selected["module"].tolist() == ["layer.1.attn_proj"]
