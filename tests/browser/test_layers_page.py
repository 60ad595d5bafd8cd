"""The layers view on a page, with a model whose every figure is known."""

import pytest
from playwright.sync_api import expect

import lowerlens as ll
from common import cli
from driving import type_into
from layered import layers_of, op, transformer_ops

ADVICE = ("warning", "made_up", "Fuse the two.", "model.layers.*.mlp")


def opened(page, layers, folder):
    page.goto(layers.to_html(folder / "view.html").as_uri())
    page.wait_for_selector("[data-drawn]")


@pytest.fixture
def view(page, tmp_path):
    ops = [
        each | {"time_ns": 60_000.0} if each["module"] == "model.layers.3.attn.out" else each
        for each in transformer_ops()
    ]
    opened(page, layers_of(ops, [ADVICE], run_ns=500_000), tmp_path)
    return page.locator(".ll-view")


def names(view):
    return view.locator(".ll-branch > :nth-child(2)")


def test_it_opens_on_the_cost_and_says_what_is_outside_the_modules(view):
    expect(names(view)).to_contain_text(["whole model", "layers.*", "mlp", "up", "(its own)", "head", "(no module)"])
    expect(view.locator(".ll-footnote")).to_contain_text("79.7 µs (16%) lies between its operations")
    view.get_by_role("button", name="Bytes").click()
    expect(view.locator(".ll-headline")).to_contain_text("of its 1.25 MiB of weights")
    expect(view.locator(".ll-caption")).to_contain_text("25 weights")


def test_a_remark_selects_its_module_and_keys_go_on_from_there(view):
    title = view.locator(".ll-details .ll-title")
    view.get_by_text("Fuse the two.").click()
    expect(title).to_have_text("model.layers.*.mlp, in 6 layers")
    expect(view.locator(".ll-details")).to_contain_text("768 KiB, 60%; 128 KiB each")
    view.get_by_role("button", name="model.layers.3 takes").click()
    expect(title).to_have_text("model.layers.3.attn.out")
    view.page.keyboard.press("ArrowLeft")
    expect(title).to_have_text("model.layers.3.attn")
    view.get_by_label("Fold these layers").click()
    view.page.keyboard.press("Escape")
    expect(title).to_have_text("whole model")
    expect(names(view).filter(has_text="layers.3")).to_have_count(0)


def test_a_search_finds_a_module_by_its_operation(view):
    type_into(view.get_by_label("Search"), "softmax")
    expect(names(view)).to_contain_text(["whole model", "model", "layers.*", "attn"])
    expect(names(view).filter(has_text="mlp")).to_have_count(0)
    expect(view.locator(".ll-table .ll-rows .ll-row")).to_have_text(["softmaxmodel.layers.*.attn624 µsportable"])


def test_the_roofline_takes_a_ceiling_or_says_why_it_is_empty(view, tmp_path):
    view.get_by_role("button", name="Roofline").click()
    view.locator(".ll-table").get_by_text("head").click()
    expect(view.locator(".ll-details")).not_to_contain_text("ceiling")
    view.get_by_label("Ceiling in GFLOP/s").press_sequentially("8")
    expect(view.locator(".ll-details")).to_contain_text("25% of what arithmetic allows")
    (folder := tmp_path / "untimed").mkdir()
    opened(view.page, layers_of([op("a", None)]), folder)
    view.get_by_role("button", name="Roofline").click()
    expect(view.locator(".ll-absent")).to_contain_text("needs the time of each operation")


def test_a_report_opens_on_the_layers_and_links_them(page, tmp_path):
    named = ["--program", ll.sample("tagger.pte"), "--etrecord", ll.sample("tagger.etrecord")]
    assert cli("report", ll.sample("tagger.etdp"), *named, "-o", tmp_path / "report.html").exit_code == 0
    page.goto((tmp_path / "report.html").as_uri())
    title = page.locator(".ll-view:visible .ll-details .ll-title")
    page.locator(".ll-tree").get_by_text("norm").click()
    page.locator("nav").get_by_text("Schedule").click()
    expect(title).to_contain_text("aten::native_layer_norm.out")
    page.locator(".ll-view:visible").press("ArrowDown")
    page.locator("nav").get_by_text("Layers").click()
    expect(title).to_have_text("fc")
