"""The graph draws what is true, and keeps the user's place, under real clicks and keys."""

from xml.etree import ElementTree

from playwright.sync_api import expect

import lowerlens as ll
from common import cli, sample
from lowerlens.lessons import streams

from .test_graph_page import SVG, bert, shown, texts


def go_to(page, query):
    """Select the first match, and leave no search behind."""
    page.locator(".ll-view:visible").press("/")
    page.keyboard.type(query)
    for key in ("Enter", "Control+a", "Backspace"):
        page.keyboard.press(key)


def click_text(page, start, across=3):
    at = next(point for text, point in texts(page).items() if text.startswith(start))
    page.locator("canvas:visible").first.click(position={"x": at["x"] + across, "y": at["y"]})
    return at


def fact(page, name):
    return page.locator(".ll-details dt").get_by_text(name, exact=True).locator("+ dd")


def saved(page):
    with page.expect_download() as download:
        page.get_by_label("Save the graph as SVG").click()
    return ElementTree.parse(download.value.path())


def open_groups(page):
    return {each.text for each in saved(page).iter(f"{SVG}text") if (each.text or "").startswith("▾")}


def test_an_asynchronous_collective_leads_to_its_done_its_overlap_and_its_readers(page, tmp_path):
    shown(page, sample("jax_sharded_training_sync-cache").schedule(), tmp_path)
    click_text(page, "all-gather.6.1", 20)
    # Steps 16 to 42 are on the main stream, and six of them are the dones of other gathers.
    expect(fact(page, "overlaps")).to_contain_text("21 steps (16 to 42)")
    expect(fact(page, "consumers").locator("button")).to_have_text(
        ["44 custom-call.26", "53 custom-call.28", "59 custom-call.39"]
    )
    fact(page, "done at").get_by_role("button", name="43 async_done").click()
    assert {"42", "43", "44"} <= set(texts(page))
    page.locator(".ll-view").press("/")
    page.keyboard.type("gather")
    boxes = [each for each in saved(page).iter(f"{SVG}rect") if each.get("height") == "24"]
    assert len(boxes) > 88
    assert not any(each.get("opacity") for each in boxes)


def test_a_box_counts_its_other_weights_and_a_mode_keeps_the_place(page, tmp_path):
    shown(page, sample("ckernel_qwen2.json").schedule(), tmp_path)
    go_to(page, "layer.2.qkv_project")
    before, groups = texts(page), open_groups(page)
    assert {"fp32[14×64×896]", "fp32[14×64]", "+4", "rope", "≤ 260 MiB moved"} <= set(before)  # noqa: RUF001
    page.get_by_label("Mode").press("ArrowDown")
    expect(page.locator(".ll-call")).to_contain_text("lower")
    expect(fact(page, "module")).to_have_text("layer.2.qkv_project")
    assert abs(texts(page)["qkv_project"]["y"] - before["qkv_project"]["y"]) < 2
    assert open_groups(page) == groups > {"▾ layer.2"}


def test_a_delegate_opens_where_it_is_and_its_switch_keeps_the_groups_and_the_selection(page, tmp_path):
    shown(page, bert().schedule(delegates=False), tmp_path)
    go_to(page, "layer.1 XnnpackBackend")
    title = page.locator(".ll-details .ll-title")
    name = title.inner_text().split(maxsplit=1)[1]
    groups, at = open_groups(page), click_text(page, f"▸ {name}")
    after = texts(page)
    assert max(abs(after[f"▾ {name}"][axis] - at[axis]) for axis in "xy") < 2
    assert open_groups(page) == groups | {f"▾ {name}"}
    expect(title).to_contain_text(name)
    page.get_by_label("Open delegates").click()
    expect(page.get_by_label("Group by")).to_be_visible()
    expect(title).to_contain_text(name)
    expect(page.locator(".ll-crumbs")).to_contain_text("layer.1")
    page.get_by_label("Group by").press("ArrowDown")
    assert any(text.startswith(f"▾ {name}") for text in texts(page))


def test_a_neighbourhood_opens_in_sight_and_a_saved_search_is_not_dimmed(page, tmp_path):
    shown(page, bert().schedule(), tmp_path)
    go_to(page, "softmax layer.1.")
    before = texts(page)
    plain = [each.get("fill") for each in saved(page).iter(f"{SVG}rect")]
    page.get_by_label("Search").press_sequentially("softmax")
    assert [each.get("fill") for each in saved(page).iter(f"{SVG}rect")] == plain
    for key in ("ArrowDown", "ArrowDown"):
        page.get_by_label("Hops").press(key)
    page.get_by_label("neighbourhood").click()
    box, near = page.locator("canvas:visible").bounding_box(), texts(page)
    whole = {each.text for each in saved(page).find(f"{SVG}g").iter(f"{SVG}text")}
    assert set(near) == whole
    assert all(0 < at["x"] < box["width"] and 0 < at["y"] < box["height"] for at in near.values())
    page.get_by_label("neighbourhood").click()
    assert texts(page)["Softmax"] == before["Softmax"]


def test_the_graph_opens_to_steps_that_lie_in_many_groups(page, tmp_path):
    assert cli("report", ll.sample("bert.pte"), "-o", tmp_path / "view.html").exit_code == 0
    page.goto((tmp_path / "view.html").as_uri())
    page.get_by_role("tab", name="Layers").click()
    page.get_by_text("45 kernels outside the delegate").locator("visible=true").click()
    page.get_by_role("tab", name="Schedule").click()
    expect(page.locator(".ll-details:visible .ll-title")).to_have_text("45 steps")
    assert {"▾ layer.0", "▾ layer.1", "▾ layer.2"} <= open_groups(page)


def test_a_small_graph_has_its_reuse_edges(page, tmp_path):
    steps = [("load", [], "a"), ("left", ["a"], "b"), ("fetch", [], "d"), ("scale", ["d"], "a")]
    shown(page, streams.schedule_of(steps), tmp_path)

    def dashed():
        return [
            each for each in saved(page).find(f"{SVG}g").iter(f"{SVG}path") if each.get("stroke-dasharray") == "5 3"
        ]

    assert dashed()
    page.get_by_label("reuse").click()
    assert not dashed()


def test_a_decode_step_s_graph_has_the_shapes_that_ran(page, tmp_path):
    program = sample("llama.pte", etrecord="llama.etrecord")
    shown(page, ll.load(ll.sample("llama.etdp.gz"), program=program, tokens=48).schedule(), tmp_path)
    go_to(page, "embedding_byte")
    expect(fact(page, "result")).to_have_text("float32[1, 1, 64]")
    expect(fact(page, "writes")).to_contain_text("≤ float32[1, 63, 64], ≤ 15.8 KiB")
