"""A timeline that is too long to send: in JupyterLab it reaches every event, and a page says what it lacks."""

import re
from pathlib import Path

import pandas as pd
import pytest
from playwright.sync_api import expect

import lowerlens as ll
from browser.test_pages import opened, pixels
from driving import type_into
from layered import long_timeline
from lowerlens.base.units import format_ns

SIZE = 2000, 50


@pytest.fixture(scope="module")
def timeline():
    return long_timeline(*SIZE)


@pytest.fixture
def view(notebook):
    support = str(Path(__file__).parents[1] / "support")
    notebook.run(f"import sys\nsys.path.append({support!r})\nfrom layered import long_timeline")
    return notebook.show(f"long_timeline{SIZE}.show()")


def line(view, name):
    return view.locator(".ll-rows .ll-row", has_text=name).locator("span")


def totals_of(spans, name):
    own = spans[spans["name"] == name]
    return [name, f"{len(own):,}", format_ns(own["self_ns"].sum())]


def zoom_out(view):
    for _ in range(20):
        view.press("-")
    pixels(view.page)


def brush(view, first, last):
    box, page = view.get_by_label("Flame chart").bounding_box(), view.page
    page.keyboard.down("Shift")
    page.mouse.move(box["x"] + first * box["width"], box["y"] + 30)
    page.mouse.down()
    page.mouse.move(box["x"] + last * box["width"], box["y"] + 30, steps=3)
    page.mouse.up()
    page.keyboard.up("Shift")


def test_search_and_keys_reach_an_event_that_was_never_sent(notebook, view, timeline):
    spans = timeline.spans
    [needle] = spans.query("op == 'needle'").itertuples()
    type_into(view.locator(".ll-search"), "op3")
    expect(view.locator(".ll-found")).to_have_text(f"{(spans['op'] == 'op3').sum():,} found")
    type_into(view.locator(".ll-search"), "needle")
    view.locator(".ll-search").press("Enter")
    notebook.wait_until(f"view.selection == [{needle.Index}]")
    expect(view.locator(".ll-details")).to_contain_text(f"takes{format_ns(needle.duration_ns)}")
    expect(view.locator(".ll-caption")).to_contain_text(f"run {needle.run} ")
    type_into(view.locator(".ll-search"), "")
    expect(line(view, "op1")).to_contain_text(totals_of(spans[spans["run"] == needle.run], "op1"))
    expect(view.get_by_label("Flame chart")).to_have_attribute("aria-busy", "false")
    for key, row in (("ArrowRight", needle.Index + 1), ("ArrowUp", needle.run), ("ArrowLeft", needle.run - 1)):
        view.press(key)
        notebook.wait_until(f"view.selection == [{row}]")
    expect(view.locator(".ll-ends")).to_contain_text("1,999 calls")


def test_a_range_and_a_selection_count_every_event(notebook, view, timeline):
    spans = timeline.spans
    zoom_out(view)
    brush(view, 0.5, 1.1)
    expect(view.locator(".ll-caption")).to_contain_text("the chosen")
    expect(line(view, "op1").nth(1)).to_have_text(re.compile(r"^(9,9|10,0)\d\d$"))
    view.press("Escape")
    notebook.value("setattr(view, 'selection', view.subject.spans.query('op == \"op1\"').index)")
    warm = spans.query("op == 'op1' and run > 0")
    expect(view.locator(".ll-details .ll-title")).to_have_text("20,000 calls of op1")
    expect(view.locator(".ll-details")).to_contain_text(f"{len(warm):,} calls, {format_ns(warm['duration_ns'].sum())}")
    view.get_by_label("Order").select_option("left-heavy")
    pixels(view.page)
    view.get_by_label("Flame chart").click(position={"x": 20, "y": 55})
    notebook.wait_until("len(view.selected) == 10 and view.selected.run.nunique() == view.selected.op.nunique() == 1")


def test_a_page_has_its_chosen_runs_in_full_and_says_what_it_lacks(page, timeline, tmp_path):
    page.goto(timeline.to_html(tmp_path / "page.html", runs=[7, 1500]).as_uri())
    view, spans = page.locator(".ll-view[data-drawn]"), timeline.spans
    expect(view).to_contain_text("a summary of the trace's 102,000 events, and 2 runs in full")
    expect(line(view, "op2")).to_contain_text(totals_of(spans[spans["run"] == 7], "op2"))
    view.get_by_label("Next run").click()
    expect(line(view, "op2")).to_contain_text(totals_of(spans[spans["run"] == 1500], "op2"))
    pixels(page)
    brush(view, 0.2, 0.6)
    expect(view.locator(".ll-caption")).to_contain_text("Self time in the chosen")
    zoom_out(view)
    brush(view, 0.2, 0.9)
    expect(view.locator(".ll-caption")).to_contain_text("only a summary of the chosen")
    expect(view.locator(".ll-rows .ll-row")).to_have_count(0)


def test_many_threads_are_left_out_until_a_search_leads_into_one(page, timeline, tmp_path):
    ops = timeline.spans.query("run == 0").astype({"track": "str", "label": "str"})
    waits = [ops[:1].assign(track=f"thread {at}", label=f"wait {at}", self_ns=10**9) for at in range(20)]
    opened(page, ll.Timeline("", pd.concat([ops, *waits]), timeline.runs[:1], timeline.counters[:0]), tmp_path)
    expect(line(page, "op1").first).to_be_visible()
    expect(line(page, "wait")).to_have_count(0)
    type_into(page.locator(".ll-search"), "wait 13")
    page.locator(".ll-search").press("Enter")
    expect(page.get_by_label("20 tracks without ops")).to_be_checked()
    expect(line(page, "wait")).to_contain_text(["wait 13", "1", "1 s"])
