import numpy as np
import pandas as pd
import pytest

import lowerlens as ll
from common import rows, sample
from lowerlens_widgets.shell.view import set_control


@pytest.fixture(scope="module")
def view():
    return ll.load(ll.sample("transformer_xnnpack.pte")).layout().show()


def test_a_boolean_mask_selects_its_rows(view):
    regions = view.subject.regions
    large = [row for row, size in enumerate(regions["size_bytes"]) if size > 2000]
    mask = regions["size_bytes"] > 2000
    by_size = regions.sort_values("size_bytes")
    assert 2 < len(large) < len(regions)
    for given in (mask, mask.to_numpy(bool), mask.tolist(), mask.array, by_size["size_bytes"] > 2000):
        view.selection = []
        view.selection = given
        assert view.selection == large
    view.selection = mask.astype("boolean").mask(regions.index == large[0])
    assert view.selection == large[1:]


def test_a_mask_of_another_frame_is_refused(view):
    count = len(view.subject.regions)
    view.selection = [3]
    with pytest.raises(ll.LowerlensError, match=f"has 2 values, and this view has {count} rows"):
        view.selection = [True, False]
    with pytest.raises(ll.LowerlensError, match="index of this mask"):
        view.selection = pd.Series(True, np.arange(count) + 1)
    assert view.selection == [3]


def test_a_finding_selects_its_operations_in_its_phase_and_outlasts_a_control():
    trace = sample("llama.etdp.gz", program="llama.pte")
    views, layers = trace.show().views, trace.layers("prefill")
    operations = layers.operations_of(layers.findings.query("code == 'coarse_clock'"))
    wanted = set(rows(operations, "instruction", "node"))
    set_control(views["layers"], "part", "prefill")
    views["layers"].selection = {"rows": [], "items": operations.index.tolist()}
    for choice in ("off", "on"):
        set_control(views["schedule"], "delegates", choice)
    steps, spans = views["schedule"].selected, views["timeline"].selected
    assert set(rows(steps, "instruction", "node")) == set(rows(spans, "instruction", "node")) == wanted
    assert set(trace.events["phase"][spans["event_row"]]) == {"prefill"}
    assert views["schedule"].subject.steps.equals(trace.schedule("prefill").steps)


@pytest.mark.parametrize("name", ["jax_training.xplane.pb.gz", "llama.etdp.gz"])
def test_a_selected_span_names_its_event(name):
    trace = sample(name)
    view = trace.timeline().show()
    view.selection = range(0, len(view.subject.spans), 7)
    spans = view.selected
    assert rows(trace.events.iloc[spans["event_row"]], "name", "start_ns") == rows(spans, "name", "start_ns")


def test_a_race_selects_both_of_its_thunks():
    views = sample("thunky_race.pb").show().views
    views["findings"].selection = [0]
    assert views["findings"].selected["message"].item().startswith("Thunk 2 (device_to_device_copy) and the async")
    assert rows(views["schedule"].selected, "step", "name") == [(0, "async_start"), (2, "device_to_device_copy")]
