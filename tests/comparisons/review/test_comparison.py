import gzip
import json
import shutil

import numpy as np
import pandas as pd
import pytest

import lowerlens as ll
from common import ROOT, assert_same_frames, rows, written_trace
from lowerlens.comparisons.pairs import pair_operations

MODEL = [("conv.out", 50_000), ("relu.out", 500), ("conv.out", 140_000), ("relu.out", 500), ("mm.out", 30_000)]
JITTER = (0.99, 1.0, 1.012)


def side(ops, speeds=JITTER):
    return [ll.load(written_trace([(name, time * speed) for name, time in ops])) for speed in speeds]


def changed(review):
    return rows(review.ops.query("verdict != 'unchanged'"), "verdict", "baseline_instruction", "candidate_instruction")


def test_an_inserted_layer_leaves_the_rest_paired_and_the_changes_add_up():
    candidate = [*MODEL[:2], ("conv.out", 20_000), ("relu.out", 500), ("conv.out", 280_000), *MODEL[3:]]
    review = ll.review(side(MODEL), side(candidate))
    assert changed(review) == [("slower", 2, 4), ("added", None, 2), ("added", None, 3)]
    assert review.ops["change_ns"].sum() == pytest.approx(160_500, rel=0.002)
    assert review.ops["ratio_low"][0] < 2 < review.ops["ratio_high"][0]
    assert (review.verdict, ll.review(side(candidate), side(MODEL)).verdict) == ("regressed", "improved")


@pytest.mark.parametrize("seed", range(6))
def test_scattered_insertions_and_removals_leave_every_other_op_with_its_own_partner(seed):
    generator = np.random.default_rng(seed)
    ops = pd.DataFrame({"method": "forward", "op": generator.choice(list("abcde"), 400), "outputs": None})
    ops["inputs"] = [f"float32[{row}]" for row in ops.index]
    fate = generator.choice(["both", "before", "after"], 400, p=[0.8, 0.04, 0.16])
    before, after = ops[fate != "after"], ops[fate != "before"]
    pairs = pair_operations(before, after).query("before >= 0 and after >= 0")
    found = set(zip(before.index[pairs["before"]], after.index[pairs["after"]], strict=True))
    assert found >= {(row, row) for row in np.flatnonzero(fate == "both")}


def test_a_disturbed_process_is_left_out_but_a_slowdown_of_all_is_a_regression():
    review = ll.review(side(MODEL), side(MODEL, (0.995, 1.001, 1.01, 1.6)))
    assert (review.verdict, review.processes["used"].tolist()) == ("unchanged", [True] * 6 + [False])
    assert ll.review(side(MODEL), side(MODEL, (1.59, 1.6, 1.62))).verdict == "regressed"


def test_small_changes_alarm_only_when_they_add_up():
    many = [("conv.out", 1000), ("add.out", 4000)] * 100
    assert ll.review(side(many), side([("conv.out", 2000), *many[1:]])).verdict == "unchanged"
    review = ll.review(side(many), side([("conv.out", 1200), ("add.out", 4000)] * 100))
    assert (review.verdict, changed(review)) == ("regressed", [])
    assert rows(review.groups.query("verdict == 'slower'"), "op", "ops") == [("conv.out", 100)]


def test_a_tick_of_a_coarse_timer_is_no_alarm():
    def processes(first, second):
        return [
            ll.load(written_trace([("[A #1]", first), ("[B #1]", second), ("mm.out", 80_000 * speed)]))
            for speed in JITTER
        ]

    assert ll.review(processes(0, 1000), processes(1000, 2000)).verdict == "unchanged"


def test_an_op_that_left_its_delegate_is_explained():
    before, after = (
        [("[Convolution #1]", 50_000), middle] for middle in (("[Softmax (NC, F32) #1]", 1000), ("_softmax.out", 9000))
    )
    assert "fell out of the delegate" in ll.review(side(before, [1] * 3), side(after, [1] * 3)).headline


def test_one_trace_a_side_is_ranked_and_inconclusive():
    review = ll.review(side(MODEL, [1]), side([*MODEL[:4], ("mm.out", 90_000)], [1]))
    assert (review.verdict, review.passed, changed(review)) == ("inconclusive", False, [("unclear", 4, 4)])
    assert "three traces on each side" in review.findings["message"][0]


def test_unrelated_models_and_logged_intermediates_are_errors():
    review = ll.review(ll.sample("tagger.etdp"), ll.sample("mobilenet_portable.etdp"))
    assert {"unrelated_models", "logged_intermediates"} <= set(review.findings.query("severity == 'error'")["code"])


@pytest.mark.parametrize(
    ("budgets", "passed"),
    [
        ({}, False),
        ({"time": "50%"}, True),
        ({"time": "10us"}, False),
        ({"time": "50%", "size": "1KiB"}, False),
        ({"time": "50%", "memory": "50%"}, True),
    ],
)
def test_budgets_adjust_the_gate(budgets, passed):
    review = ll.review(ll.sample("baseline"), ll.sample("candidate"), budgets=budgets)
    assert (review.verdict, review.passed) == ("regressed", passed)
    assert "weight 3x3 to 5x5" in review.headline


@pytest.mark.parametrize("budgets", [{"time": "5"}, {"time": "fast"}, {"speed": "5%"}, {"size": "1%"}])
def test_a_budget_that_cannot_be_checked_is_an_error(budgets):
    with pytest.raises(ll.LowerlensError, match="budget"):
        ll.review(side(MODEL), side(MODEL), budgets=budgets)


def test_json_round_trips_and_a_later_version_is_refused():
    review = ll.review(ll.sample("baseline"), ll.sample("candidate"), budgets={"size": "1%"})
    assert_same_frames(ll.Review.from_json(review.to_json().encode()), review)
    with pytest.raises(ll.LowerlensError, match="version 4"):
        ll.Review.from_json(json.dumps(json.loads(review.to_json()) | {"format_version": 4}).encode())


@pytest.mark.parametrize(("name", "frames"), [("review_v1.json", 7), ("review_v2.json.gz", 9)])
def test_a_review_that_a_release_stored_opens_whole(name, frames):
    data = (ROOT / "tests/stored" / name).read_bytes()
    data = gzip.decompress(data) if name.endswith(".gz") else data
    review, stored = ll.Review.from_json(data), json.loads(data)
    assert (review.verdict, review.headline, review.passed) == (stored["verdict"], stored["headline"], stored["passed"])
    names = set(review.frames) & set(stored)
    assert len(names) == frames
    for name in (name for name in names if stored[name]):
        columns = [column.replace("change", "growth") if name == "budgets" else column for column in stored[name][0]]
        assert rows(review.frames[name], *columns) == [tuple(row.values()) for row in stored[name]]
    whole = ["total_verdict" if column == "verdict" else column for column in stored["total"][0]]
    assert rows(review.phases, *whole) == [tuple(row.values()) for row in stored["total"]]
    assert_same_frames(ll.Review.from_json(review.to_json().encode()), review)


def test_a_stored_review_keeps_an_infinite_ratio():
    document = json.loads(ll.review(side(MODEL), side(MODEL, (1.1, 1.2))).to_json())
    document["phases"][0]["ratio_high"] = "inf"
    review = ll.Review.from_json(json.dumps(document).encode())
    assert review.phases["ratio_high"][0] == float("inf")
    assert json.loads(review.to_json())["phases"] == document["phases"]


def test_a_stored_review_without_the_time_of_a_run_is_refused():
    document = json.loads(ll.review(side(MODEL), side(MODEL, (1.1, 1.2))).to_json())
    document["phases"][0]["baseline_ns"] = None
    with pytest.raises(ll.LowerlensError, match="damaged"):
        ll.Review.from_json(json.dumps(document).encode())


def test_a_review_to_share_names_no_folder(tmp_path):
    new = shutil.copytree(ll.sample("candidate"), tmp_path / "private_name/candidate")
    shutil.copyfile(ll.sample("cond.pte"), new / "mobilenet.pte")
    review = ll.review(ll.sample("baseline"), new)
    assert "mobilenet.pte lies beside it, but is not joined" in review.to_json()
    assert "private" not in review.to_json() + review.to_markdown()


def test_a_tenth_in_one_op_shows_against_its_peers_on_a_machine_whose_speed_swings():
    def processes(speeds, first=1):
        ops = [("mm.out", 100_000 * first), *(("mm.out", 100_000 + 1000 * at) for at in range(7))]
        return side(ops, speeds)

    slow, fast = (1.1, 0.97, 1.05), (0.95, 1.08, 0.9)
    assert ll.review(processes(slow), processes(fast)).passed
    review = ll.review(processes(slow), processes(fast, 1.1))
    assert rows(review.ops.query("verdict == 'slower'"), "candidate_instruction", "basis") == [(0, "peers")]
    assert review.ops.query("basis == 'peers'")["ratio"].item() == pytest.approx(1.1, abs=0.001)
    assert review.headline.startswith("Slower in places")


def test_a_gain_in_most_ops_of_a_kind_does_not_make_the_rest_slower():
    before, after = ([("mm.out", 100_000 * (factor if at < 5 else 1)) for at in range(8)] for factor in (1, 0.7))
    assert ll.review(side(before), side(after)).verdict == "improved"
