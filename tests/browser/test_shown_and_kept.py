"""What a view shows agrees with the frames, can be reached by keyboard, and outlasts a control."""

from playwright.sync_api import expect

import lowerlens as ll
from browser.test_pages import opened, pixels
from common import sample, written_trace
from driving import type_into
from lowerlens.base.units import format_ns
from lowerlens.lessons.memory import plan_of
from lowerlens_widgets.shell.export import save_report
from lowerlens_widgets.shell.palette import PALETTE


def report(page, folder, *artifacts):
    page.goto(save_report(artifacts, folder / "report.html", False).as_uri())
    page.wait_for_selector("[data-drawn]")
    return page.locator(".ll-view:visible")


def test_the_timeline_counts_calls_as_ops_does(page, tmp_path):
    trace = sample("tagger.etdp", program="tagger.pte")
    [op] = trace.ops.query("op == 'aten::cumsum.out'").itertuples()
    view = report(page, tmp_path, trace)
    page.get_by_role("tab", name="Schedule").click()
    type_into(view.locator(".ll-search"), "cumsum")
    view.locator(".ll-search").press("Enter")
    page.get_by_role("tab", name="Timeline").click()
    expect(view.locator(".ll-details")).to_contain_text(f"{op.calls} calls, {format_ns(op.total_ns)}")
    expect(view.locator(".ll-row", has_text="aten::cumsum.out").locator("span").nth(1)).to_have_text("1")


def test_left_heavy_details_hold_a_whole_call_and_a_pan_takes_the_table_along(page, tmp_path):
    opened(page, ll.load(written_trace([("a", 400), ("a", 400)], overhead=0)).timeline(), tmp_path)
    flame = page.locator("canvas").nth(2)
    expect(page.locator(".ll-caption")).to_contain_text("run 2")
    box = flame.bounding_box()
    page.mouse.move(box["x"] + 0.9 * box["width"], box["y"] + 30)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.1 * box["width"], box["y"] + 30, steps=2)
    page.mouse.up()
    expect(page.locator(".ll-caption")).to_contain_text("run 3")
    expect(page.locator(".ll-details .ll-title")).to_contain_text("Run 3")
    page.get_by_label("Order").select_option("left-heavy")
    pixels(page)
    flame.click(position={"x": 300, "y": 55})
    expect(page.locator(".ll-details")).to_contain_text("2 calls, 800 ns")
    flame.hover(position={"x": 310, "y": 55})
    expect(page.locator(".ll-tooltip")).to_contain_text("self time800 ns")


def test_the_peak_accounts_for_every_buffer_and_thin_ones_keep_their_colours(page, tmp_path):
    names = [f"b{at}" for at in range(700)]
    opened(page, plan_of([*((name, 1, []) for name in names), ("all", 1, names)]), tmp_path)
    expect(page.locator(".ll-details")).to_contain_text("695 Bin 695 more buffers of up to 1 B")
    column = page.locator("canvas").evaluate(
        "(canvas) => [...canvas.getContext('2d').getImageData(canvas.width - 12, 100, 1, 255).data]"
    )
    seen = {f"#{bytes(column[at : at + 3]).hex().upper()}" for at in range(0, len(column), 4)}
    assert seen & set(PALETTE)
    assert seen <= {*PALETTE, "#D9DEE4"}


def test_rows_are_chosen_by_keyboard_and_every_control_has_a_name(page, tmp_path):
    opened(page, (layout := sample("tagger.pte").layout()), tmp_path)
    by_size = layout.regions.sort_values("size_bytes", ascending=False, kind="stable")["name"].tolist()
    page.get_by_title("Size", exact=True).focus()
    for key, rank in (("Tab", None), ("Enter", 0), ("ArrowDown", 1), ("End", -1)):
        page.keyboard.press(key)
        if rank is not None:
            expect(page.locator(".ll-details .ll-title")).to_have_text(by_size[rank])
            expect(page.locator(".ll-row.ll-chosen")).to_be_focused()
    page.get_by_title("Size", exact=True).press("Enter")
    expect(page.get_by_title("Size", exact=True)).to_be_focused()

    report(page, tmp_path, sample("bert.etdp.gz", program="bert.pte"), sample("migraphx_passes.log"))
    for tab in page.locator("nav button").all():
        tab.click()
    nameless = """(controls) => controls
      .filter((each) => !/\\w/.test(each.ariaLabel || each.labels[0]?.textContent || each.title || each.textContent))
      .map((each) => each.outerHTML)"""
    assert page.locator(":is(button, input, select)").evaluate_all(nameless) == []


def test_a_report_steps_through_passes_and_keeps_its_settings(page, tmp_path):
    page.set_viewport_size({"width": 900, "height": 1200})
    view = report(page, tmp_path, log := sample("migraphx_passes.log"))
    view.get_by_label("Colour by").select_option("role")
    type_into(view.get_by_label("Search"), "load")
    view.get_by_label("Next pass").focus()
    page.keyboard.press("Enter")
    page.keyboard.press("Enter")
    [size] = log.rewrite(11).after.memory().arenas["size_bytes"]
    expect(view.locator(".ll-headline")).to_contain_text("memory_coloring")
    expect(view.locator(".ll-headline")).to_contain_text(f"{size} B")
    expect(view.locator(".ll-strip [aria-pressed=true]")).to_contain_text(f"{size} B")
    expect(view.get_by_label("Colour by")).to_have_value("role")
    expect(view.get_by_label("Search")).to_have_value("load")
    view.locator(".ll-strip button").first.click()
    expect(view.locator(".ll-headline")).to_contain_text("replace_allocate")
    expect(view.locator(".ll-pieces b", has_text="hip::allocate").first).to_be_in_viewport(ratio=1)


def test_the_tabs_of_a_report_share_their_mode(page, tmp_path):
    view = report(page, tmp_path, graph := sample("ckernel_tiny.json"))
    view.get_by_label("Mode", exact=True).select_option("decode")
    page.get_by_role("tab", name="Memory").click()
    expect(view.locator(".ll-headline")).to_have_text(ll.ckernel.lower(graph, "decode").after.memory().headline)
