"""The Python side of the views of a sensitivity, a quantization and a tuning."""

import io
import math
from itertools import combinations

import pytest
from matplotlib.text import Text

import lowerlens as ll
from common import sample
from lowerlens.base.frames import frame_of
from lowerlens.models.precision import TuningTrial
from lowerlens_widgets.precision.data import by_role, named_rows, trials_headline
from lowerlens_widgets.shell.view import set_control, shown_scene
from precisions import example_sensitivity, example_tuning, sensitivity_of

QUERY = "bert.encoder.layer.1.attention.self.query"


def bert():
    return sample("bert.pte", etrecord="bert.etrecord")


def test_a_layer_and_its_module_select_each_other():
    views, modules = example_sensitivity().show().views, example_sensitivity().modules["module"]
    views["sensitivity"].selection = modules.index[modules == QUERY]
    assert views["layers"].selected["module"].tolist() == [QUERY]
    views["layers"].selection = views["layers"].subject.modules.query("module == 'bert.encoder.layer.1'").index
    assert set(views["sensitivity"].selected["module"]) == {each for each in modules if ".layer.1." in each}


def test_a_group_selects_its_members_and_is_kept_by_its_pattern():
    queries = [QUERY.replace(".1.", f".{at}.") for at in range(3)]
    views = sensitivity_of(bert(), {"*.query": 1.0}, {"*.query": queries}).show().views
    views["sensitivity"].selection = [0]
    assert sorted(views["layers"].selected["module"]) == queries
    assert shown_scene(views["sensitivity"]).data["keeps"][0]["patterns"] == ["'*.query'"]


def test_a_layer_without_a_module_is_linked_by_its_place():
    program = ll.load(ll.sample("bert.pte").read_bytes())
    layer = ll.pte.quantize(program).changes.iloc[-1]
    scene = shown_scene(sensitivity_of(program, {layer["module"]: 1.0}).show().views["sensitivity"])
    assert "#" in layer["module"]
    assert scene.uses[["instruction", "node"]].to_numpy().tolist() == [[layer["instruction"], layer["node"]]]
    assert (scene.call, scene.call_runs) == ("ll.pte.quantize(program, 'int4')", False)


def test_a_name_that_would_keep_other_layers_too_says_which():
    views = sensitivity_of(bert(), {"attn": 2.0, "attn.out": 1.0, "attn2": 0.5}).show().views
    assert [each["others"] for each in shown_scene(views["sensitivity"]).data["keeps"]] == [["'attn.out'"], [], []]


def test_only_layers_that_gain_are_labelled_among_many():
    gains = {"a": 0.05, "b": math.inf, "c": None, "d": 3.0, "e": -1.0}
    assert named_rows(sensitivity_of(bert(), gains).modules, "gain_db") == [1, 3, 0, 4]
    assert named_rows(sensitivity_of(bert(), gains | dict.fromkeys("fghij", 0.0)).modules, "gain_db") == [1, 3]


def test_the_same_layer_of_each_block_has_one_colour():
    gains = {"net.0.fc1": 1.0, "net.0.fc2": 2.0, "net.1.fc1": 0.5, "net.1.fc2": -1.0, "head": 0.1}
    colouring = by_role(sensitivity_of(bert(), gains).modules)
    assert (list(colouring.legend), colouring.fill.tolist()) == (["*.fc2", "*.fc1", "linear"], [1, 0, 1, 0, 2])


@pytest.mark.parametrize(
    ("gains", "sizes", "labelled"),
    [
        ([math.inf, 2.0, -0.5, None, -math.inf], [0, 10, 10**7, 5, -8], 4),
        ([None, None], [0, 0], 0),
        ([3 / (at + 1) for at in range(300)], [2**19] * 300, 8),
    ],
    ids=["extremes", "unknown", "crowd"],
)
def test_the_figure_has_labels_that_do_not_overlap(gains, sizes, labelled):
    named = {f"model.layers.{at}.mlp": gain for at, gain in enumerate(gains)}
    figure = sensitivity_of(bert(), named, sizes=sizes).plot()
    figure.savefig(io.BytesIO(), dpi=figure.dpi)
    boxes = [Text.get_window_extent(each) for each in figure.axes[0].texts]
    assert len(boxes) == labelled
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))


def test_a_quantization_opens_on_its_layers_and_the_graph_follows_the_scheme():
    views = ll.pte.quantize(sample("tagger.pte", etrecord="tagger.etrecord"), "int4").show().views
    assert list(views) == ["changes", "graph before", "graph after"]
    scene = shown_scene(views["changes"])
    assert scene.rows.equals(scene.subject.changes)
    assert any("could not take int4" in note for note in scene.data["notes"])
    assert scene.save_as == "tagger.rewritten.pte"
    steps = views["graph after"].subject.steps["name"].tolist()
    set_control(views["changes"], "scheme", "float16")
    assert "float16" in shown_scene(views["changes"]).data["scheme"].tolist()
    wanted = views["changes"].subject.after.schedule().steps["name"].tolist()
    assert views["graph after"].subject.steps["name"].tolist() == wanted != steps


def test_a_program_in_which_no_layer_changed_still_has_its_views():
    result = ll.pte.quantize(sample("tagger.pte"), keep="*")
    assert list(result.show().views) == ["changes"]
    result.plot().savefig(io.BytesIO(), dpi=20)


def test_a_tuning_draws_its_choices_and_says_which_one_won():
    scene = shown_scene(example_tuning().show().views["trials"])
    assert scene.data["whole"] == [0, 1, 2]
    assert scene.headline == (
        "Of 2 choices for the whole program, 1 met the floor. The chosen one takes 96.1 KiB, with 18 in int4, 3 in int8"
    )
    trials = [
        TuningTrial(kind, "1 in int8", 9, 30.0, None, None, kind == "search", False) for kind in ("search", "check")
    ]
    assert trials_headline(frame_of(TuningTrial, trials)).endswith(
        "but 1 of those missed it on the batches that were held out. None was chosen, so the program stays in float"
    )
