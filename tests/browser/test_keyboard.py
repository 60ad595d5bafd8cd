"""Tab reaches every control, forward and back, every text box takes typing, and no button loses the focus."""

from playwright.sync_api import expect

import lowerlens as ll
from browser.test_shown_and_kept import report
from common import sample
from driving import tab_through
from lowerlens_widgets.shell.bundler import VIEWS
from precisions import example_sensitivity, example_tuning

# Gives false past the last button. Those that leave the page are not pressed.
FOCUS_BUTTON = """(view, at) => {
  const isWanted = (each) => each.checkVisibility() && !/SVG|screen|Copy/.test(each.textContent);
  const button = [...view.querySelectorAll("button:enabled")].filter(isWanted)[at];
  button?.focus();
  return button?.textContent ?? false;
}"""
HAS_FOCUS = "(view) => view.matches(':focus-within') && document.activeElement.checkVisibility()"


def press_every_button(view):
    handle, keyboard = view.element_handle(), view.page.keyboard
    for at in range(40):
        if (name := handle.evaluate(FOCUS_BUTTON, at)) is False:
            break
        keyboard.press("Enter")
        assert handle.evaluate(HAS_FOCUS), name


def walk_every_tab(page):
    """Gives the modules of the views that the page has."""
    for holder in page.locator(".ll-holder").all():
        for tab in holder.get_by_role("tab").all() or [None]:
            if tab:
                tab.click()
            expect(holder.locator(".ll-view[data-drawn]:visible")).to_be_visible()
            tab_through(holder)
            # A switcher, such as Roofline or Rows, brings controls of its own.
            for switch in (
                holder.get_by_role("button", name="Roofline").or_(holder.get_by_text("Rows", exact=True)).all()
            ):
                if switch.is_visible():
                    switch.press("Enter")
                    tab_through(holder)
            press_every_button(holder.locator(".ll-view:visible"))
    return page.evaluate("JSON.parse(files.textContent).flatMap(({ tabs }) => tabs.map(({ module }) => module))")


def test_tab_reaches_every_control_of_every_view_and_every_box_takes_typing(page, tmp_path):
    report(page, tmp_path, sample("tagger.etdp", program="tagger.pte", etrecord="tagger.etrecord"))
    walked = walk_every_tab(page)
    results = [
        sample("migraphx_passes.log").rewrite(),
        ll.diff(sample("tagger.pte"), sample("mlp_external.pte")),
        ll.accuracy(ll.sample("sound"), ll.sample("faulty")),
        ll.compare([ll.sample("tagger.pte"), ll.sample("cond.pte")], run=False),
        example_sensitivity(),
        example_tuning(),
    ]
    for at, result in enumerate(results):
        page.goto(result.to_html(tmp_path / f"{at}.html").as_uri())
        page.wait_for_selector("[data-drawn]")
        walked += walk_every_tab(page)
    assert set(walked) == set(VIEWS.values())


def pixels(view):
    view.evaluate("() => new Promise((drawn) => requestAnimationFrame(() => requestAnimationFrame(drawn)))")
    return view.locator("canvas").first.evaluate("(canvas) => canvas.toDataURL()")


def test_arrows_go_along_the_tabs_and_a_tab_keeps_its_zoom(page, tmp_path):
    view = report(page, tmp_path, sample("mobilenet_portable.pte"))
    page.get_by_role("tab", name="Memory").click()
    whole = pixels(view)
    view.get_by_label("Zoom in").click()
    assert (zoomed := pixels(view)) != whole
    page.get_by_role("tab", name="Memory").focus()
    for key in ("End", "ArrowLeft", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("tab", selected=True)).to_have_text("Findings")
    expect(page.get_by_role("tab", selected=True)).to_be_focused()
    page.get_by_role("tab", name="Memory").click()
    assert pixels(view) == zoomed
