"""The schedule view's graph, and its rows when folded, on an exported page."""

from xml.etree import ElementTree

from playwright.sync_api import expect

import lowerlens as ll
from common import sample
from driving import type_into
from lowerlens.base.units import format_ns

from .test_pages import opened, pixels

SVG = "{http://www.w3.org/2000/svg}"
# Notes where the canvas writes each text, so that a test can aim at what a user sees.
WATCH_TEXT = """{
  const { fillText, clearRect } = CanvasRenderingContext2D.prototype;
  CanvasRenderingContext2D.prototype.clearRect = function (...given) {
    this.canvas.texts = {};
    clearRect.apply(this, given);
  };
  CanvasRenderingContext2D.prototype.fillText = function (text, x, y) {
    const point = this.getTransform().transformPoint({ x, y });
    this.canvas.texts[text] = { x: point.x, y: point.y };
    fillText.call(this, text, x, y);
  };
}"""


def shown(page, schedule, folder):
    page.add_init_script(WATCH_TEXT)
    opened(page, schedule, folder)


def texts(page):
    pixels(page)
    return page.locator("canvas:visible").first.evaluate("(canvas) => canvas.texts")


def find(page, query):
    type_into(page.get_by_label("Search"), query)
    page.keyboard.press("Enter")
    page.locator(".ll-headline").click()


def bert():
    return sample("bert.etdp.gz", program="bert.pte", etrecord="bert.etrecord")


def test_the_graph_opens_folded_with_totals_and_a_group_opens_in_place(page, tmp_path):
    shown(page, bert().schedule(delegates=True), tmp_path)
    before, canvas, fold = texts(page), page.locator("canvas:visible"), "encoder.layer.* ×3"  # noqa: RUF001
    assert {text[2:] for text in before if text.startswith("▸")} == {"(first steps)", "embeddings", fold}
    assert before["input 0"]["y"] < before["▸ embeddings"]["y"] < before["output 0"]["y"]
    total = bert().layers().modules.set_index("module")["time_ns"]["bert.embeddings"]
    assert any(text.startswith(f"{format_ns(total)} · ") for text in before)
    at = before[f"▸ {fold}"]
    canvas.hover(position={"x": before["▸ embeddings"]["x"] + 50, "y": before["▸ embeddings"]["y"]})
    expect(page.locator(".ll-tooltip")).to_contain_text("not delegated")
    canvas.click(position={"x": at["x"] + 3, "y": at["y"]})
    after = texts(page)
    assert abs(after[f"▾ {fold}"]["x"] - at["x"]) < 2
    assert abs(after[f"▾ {fold}"]["y"] - at["y"]) < 2
    assert {"▸ layer.0", "▸ layer.1", "▸ layer.2"} <= set(after)


def test_search_opens_down_to_a_node_whose_edge_has_a_shape_and_whose_neighbourhood_exports(page, tmp_path):
    schedule = bert().schedule(delegates=True)
    shown(page, schedule, tmp_path)
    find(page, "softmax layer.1.")
    expect(page.locator(".ll-crumbs")).to_contain_text("layer.1 › attention › self")  # noqa: RUF001
    page.get_by_label("neighbourhood").check()
    near = texts(page)
    at = next(point for text, point in near.items() if text.startswith("Softmax"))
    above = next(point for text, point in near.items() if text.startswith("Add"))
    tooltip = page.locator(".ll-tooltip")
    for x in range(0, 340, 8):
        page.locator("canvas:visible").hover(position={"x": at["x"] + x, "y": (at["y"] + above["y"]) / 2 + 8})
        if tooltip.is_visible():
            break
    expect(tooltip).to_contain_text("float32[1, 4, 96, 96], 144 KiB")
    with page.expect_download() as download:
        page.get_by_label("Save the graph as SVG").click()
    written = [each.text for each in ElementTree.parse(download.value.path()).iter(f"{SVG}text")]
    assert written[:2] == [schedule.name, schedule.headline]
    assert "not delegated" in written
    assert not any(text.startswith(("FullyConnected", "▸")) for text in written)


def test_a_folded_step_has_its_own_neighbours_and_stays_selected(page, tmp_path):
    schedule = sample("transformer_portable.pte").schedule()
    names, title = schedule.steps["name"], page.locator(".ll-details .ll-title")
    shown(page, schedule, tmp_path)
    page.get_by_role("button", name="Rows").click()
    find(page, names[29])
    for _ in range((names[:29] == names[29]).sum()):
        page.get_by_label("Search").press("Enter")
    edges = schedule.edges
    ends = {*edges.query("target_step == 29")["source_step"], *edges.query("source_step == 29")["target_step"]}
    assert set(page.locator(".ll-details .ll-link").all_inner_texts()) == {f"{end} {names[end]}" for end in ends}
    page.locator(".ll-view").press("ArrowLeft")
    expect(title).to_contain_text(f"28  {names[28]}")
    page.locator(".ll-details").get_by_role("button", name=f"29 {names[29]}").click()
    # It shares the row of step 1, which now shows its number.
    assert set(texts(page)) & {"1", "29"} == {"29"}
    page.get_by_label("fold repeats").uncheck()
    assert {"28", "29", "30"} <= set(texts(page))
    expect(title).to_contain_text("29 ")


def test_a_fusion_is_found_by_an_op_inside_it_and_opens(page, tmp_path):
    program = sample("jax_training.xplane.pb.gz")
    shown(page, program.schedule(), tmp_path)
    find(page, "exponential")
    expect(page.locator(".ll-details dt", has_text="fuses").locator("+ dd")).to_contain_text("exponential")
    name = page.locator(".ll-details .ll-title").inner_text().split()[1]
    before = texts(page)
    at = next(point for text, point in before.items() if text.startswith(f"▸ {name}"))
    page.locator("canvas:visible").click(position={"x": at["x"] + 3, "y": at["y"]})
    after = texts(page)
    assert "exponential" not in before
    assert after[f"▾ {name}"]["y"] < after["parameter"]["y"] < after["exponential"]["y"]


def test_what_a_diff_removed_is_a_box_in_the_candidate_s_graph(page, tmp_path):
    small, large = (ll.load(ll.sample(side) / "mobilenet.pte") for side in ("baseline", "candidate"))
    shown(page, ll.diff(large, small).mark(small.schedule()), tmp_path)
    at = texts(page)["2 ops"]
    page.locator("canvas:visible").hover(position=at)
    expect(page.locator(".ll-tooltip")).to_contain_text("aten::sigmoid.out")


def test_a_time_below_the_clocks_tick_is_not_shown_as_none_and_a_kernel_is_no_result(page, tmp_path):
    trace = sample("bert.1.etdp.gz", program="bert.pte", etrecord="bert.etrecord")
    assert trace.events.query("name.str.contains('Reshape')")["duration_ns"].median() == 0
    shown(page, trace.schedule(delegates=True), tmp_path)
    find(page, "layer.1.attention.self reshape")
    assert "< 1 tick" in texts(page)
    assert "0 ns" not in texts(page)
    expect(page.locator(".ll-head")).to_contain_text("Result")
    (other := tmp_path / "other").mkdir()
    shown(page, sample("ckernel_tiny.json").schedule(), other)
    expect(page.locator(".ll-head")).to_contain_text("Detail")
