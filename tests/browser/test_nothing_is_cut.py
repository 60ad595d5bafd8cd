"""At 900 px a table keeps what tells its rows apart, and every digit of a number that it shows."""

from playwright.sync_api import expect

import lowerlens as ll
from common import cli

from .test_pages import opened, pixels

# What a user cannot read of the numbers in sight: those that their cell or an edge of the list cuts.
CUT_NUMBERS = """() => [...document.querySelectorAll(".ll-rows .ll-number:not(.ll-at-edge)")].flatMap((cell) => {
  const range = document.createRange();
  range.selectNodeContents(cell);
  const [text, own, list] = [range, cell, cell.closest(".ll-list")].map((each) => each.getBoundingClientRect());
  const isOutside = text.left >= list.right || text.right <= list.left;
  const isWhole = text.left >= Math.max(own.left, list.left) && text.right <= Math.min(own.right - 5, list.right);
  return !text.width || isOutside || isWhole ? [] : [cell.textContent];
})"""
_FITS = "(list) => list.scrollWidth <= list.clientWidth"


def narrow(page, model, folder):
    page.set_viewport_size({"width": 900, "height": 1300})
    opened(page, model, folder)
    pixels(page)


def test_a_review_s_rows_keep_the_op_and_the_end_of_its_module(page, tmp_path):
    samples = ll.sample("bert.pte").parent
    narrow(page, ll.review(*(sorted(samples.glob(f"{name}.*.etdp.gz")) for name in ("bert", "bert_eager"))), tmp_path)
    page.locator(".ll-view").press("/")
    page.keyboard.type("GEMM attention")
    names = page.locator(".ll-rows .ll-row > :first-child")
    shown, whole = names.all_inner_texts(), names.evaluate_all("(cells) => cells.map((cell) => cell.title)")
    assert len(set(shown)) == len(shown) > 8
    assert all(text.split()[0] == label.split()[0] for text, label in zip(shown, whole, strict=True))
    assert names.evaluate_all("(cells) => cells.every((cell) => cell.scrollWidth <= cell.clientWidth)")
    assert page.evaluate(CUT_NUMBERS) == []


def test_an_accuracy_s_table_has_all_its_columns_in_sight(page, tmp_path):
    narrow(page, ll.accuracy(ll.sample("sound"), ll.sample("faulty")), tmp_path)
    page.get_by_role("button", name="Max error").click()
    page.locator(".ll-rows .ll-row").first.click()
    for key in ("End", "PageUp", "Home"):
        page.keyboard.press(key)
        assert page.locator(".ll-list").evaluate(_FITS)
        assert page.evaluate(CUT_NUMBERS) == []
    expect(page.locator(".ll-at-edge")).to_have_count(0)


def test_a_table_that_must_scroll_shows_a_number_whole_or_not_at_all(page, tmp_path):
    page.set_viewport_size({"width": 900, "height": 900})
    assert cli("report", ll.sample("tagger.etdp"), "--alone", "-o", tmp_path / "view.html").exit_code == 0
    page.goto((tmp_path / "view.html").as_uri())
    page.get_by_role("tab", name="Frames").click()
    page.get_by_label("Frame", exact=True).select_option(label="events")
    table, hidden = page.locator(".ll-list:visible"), 0
    assert not table.evaluate(_FITS)
    table.hover()
    for _ in range(8):
        page.mouse.wheel(47, 0)
        pixels(page)
        assert page.evaluate(CUT_NUMBERS) == []
        hidden += page.locator(".ll-at-edge").count()
    assert hidden
