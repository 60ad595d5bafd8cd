from html import escape

import pandas as pd
import pytest

import lowerlens as ll
from lowerlens.base.cards import finding_notes
from lowerlens.base.findings import finding


@pytest.fixture(scope="module")
def trace():
    return ll.load(ll.sample("bert.1.etdp.gz"), program=ll.load(ll.sample("bert.pte")))


def test_a_card_has_the_headline_and_the_advice_whole(trace):
    advice = trace.findings["message"].iloc[0]
    assert len(advice) > 400
    for subject in (trace, trace.layers()):
        for text in (advice, trace.layers().headline):
            assert text in repr(subject)
            assert escape(text) in subject._repr_html_()


def test_a_review_keeps_the_whole_run_in_its_card():
    folder = ll.sample("bert.pte").parent
    review = ll.review(folder / "bert.*.etdp.gz", folder / "bert_eager.*.etdp.gz")
    lines = repr(review).splitlines()
    assert lines[1].strip() == review.headline
    assert any(line.split()[:3] == ["whole", "run", "faster"] for line in lines)
    assert len(lines) < 16


def test_the_card_of_ram_has_each_part_once_and_the_total():
    program = ll.load(ll.sample("bert.pte"))
    lines, needs = repr(program.ram()).splitlines(), program.footprint()
    [packed] = (line for line in lines if "packed weights" in line)
    size = needs["size_bytes"][needs["part"] == "XNNPACK packed weights"].sum()
    assert packed.endswith(f"about {size / 1024:.0f} KiB")
    assert lines[-1].endswith(f"about {program.ram().peak_bytes / 2**20:.2f} MiB")


def test_one_kind_of_finding_hides_no_other():
    many = [finding("live_overlap", f"overlap {at}") for at in range(20)]
    notes = finding_notes([*many, finding("not_utf8", "names")])
    assert [text for _, text in notes[-2:]] == ["names", "The frame `findings` has 15 more."]


def test_readable_gives_units_and_whole_text_and_changes_nothing():
    text = "<b>$x$</b> " + "long " * 100
    frame = pd.DataFrame(
        {"time_ns": [1616482.0, None], "size_bytes": [541120, 3], "offset_bytes": [4097, 0], "message": [text, "a\x1b"]}
    )
    before, options = frame.copy(), pd.get_option("display.max_colwidth")
    shown = ll.readable(frame)
    first, second = repr(shown).splitlines()[1:]
    assert first.split()[:6] == ["0", "1.62", "ms", "528", "KiB", "4,097"]
    assert text.strip() in first
    assert second.split() == ["1", "3", "B", "0", "a\\x1b"]
    assert escape(text) in shown._repr_html_()
    pd.testing.assert_frame_equal(frame, before)
    assert pd.get_option("display.max_colwidth") == options


def test_readable_takes_aggregates_and_says_what_it_leaves_out():
    frame = pd.DataFrame({"op": ["a", "a", "b"], "time_ns": [1000, 2000, 5]})
    assert repr(ll.readable(frame.groupby("op")["time_ns"].sum())).splitlines()[1].split() == ["a", "3", "µs"]
    lines = repr(ll.readable(frame.groupby("op").agg(["sum", "count"]), rows=1)).splitlines()
    assert lines[1].split() == ["a", "3", "µs", "2"]
    assert lines[2] == "The first 1 of 2 rows"
    assert repr(ll.readable(frame.iloc[:0])).endswith("No rows")


@pytest.mark.parametrize("arguments", [([1],), (pd.DataFrame(), -1), (pd.DataFrame(), "3")])
def test_readable_refuses_wrong_arguments(arguments):
    with pytest.raises(ll.LowerlensError):
        ll.readable(*arguments)
