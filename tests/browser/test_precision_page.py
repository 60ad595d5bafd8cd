"""The pages of a sensitivity and a tuning, under real clicks and keys."""

from playwright.sync_api import expect

import lowerlens as ll
from browser.test_pages import opened
from precisions import example_sensitivity, example_tuning


def test_selected_layers_give_the_call_that_keeps_them_and_light_their_modules(page, tmp_path):
    first, second, third = example_sensitivity().modules["module"][:3]
    opened(page, example_sensitivity(), tmp_path)
    view = page.locator(".ll-view:visible")
    title, rows = view.locator(".ll-details .ll-title"), view.locator(".ll-table .ll-rows .ll-row")
    # The best layer is the highest dot, so it is the first that a sweep from above meets.
    x, y = page.evaluate("""() => {
      const canvas = document.querySelector("canvas");
      const { data, width } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
      const at = data.findIndex((red, at) => at % 4 === 0 && data[at + 3] > 200 && Math.abs(red - data[at + 2]) > 60);
      return [(at / 4) % width, Math.floor(at / 4 / width) + 4];
    }""")
    view.locator("canvas").click(position={"x": x, "y": y})
    expect(title).to_have_text(first)
    page.keyboard.press("ArrowDown")
    expect(title).to_have_text(second)
    rows.nth(2).click(modifiers=["Shift"])
    expect(title).to_have_text("2 layers")
    call = view.locator(".ll-call code").inner_text()
    assert call.endswith(f", 'int4', keep=[{second!r}, {third!r}])")
    program = ll.load(ll.sample("bert.pte"), etrecord=ll.sample("bert.etrecord"))
    changes = eval(f"ll.pte.quantize(program, {call.rpartition('), ')[2]}", {"ll": ll, "program": program}).changes
    assert set(changes["module"][changes["scheme"].isna()]) == {second, third}
    page.get_by_role("tab", name="Layers", exact=True).click()
    expect(view.locator(".ll-details")).to_contain_text(third)
    page.get_by_role("tab", name="Sensitivity").click()
    view.locator(".ll-headline").click()
    page.keyboard.press("Escape")
    expect(view.locator(".ll-call code")).not_to_contain_text("keep")


def test_a_tunings_page_has_its_layers_and_its_trials(page, tmp_path):
    opened(page, example_tuning(), tmp_path)
    view, layer = page.locator(".ll-view:visible"), example_tuning().changes.iloc[0]
    view.locator("canvas").click(position={"x": 50, "y": 40})
    expect(view.locator(".ll-details")).to_contain_text(f"{layer['module']}scheme{layer['scheme']}")
    page.get_by_role("tab", name="Trials").click()
    view.locator(".ll-rows .ll-row").first.click()
    expect(view.locator(".ll-details")).to_contain_text("missed")
    view.locator(".ll-headline").click()
    page.keyboard.press("ArrowRight")
    expect(view.locator(".ll-details .ll-title")).to_have_text("18 in int4, 3 in int8 (chosen)")
