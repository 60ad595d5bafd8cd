"""The page of builds side by side, under real clicks and keys."""

from playwright.sync_api import expect

import lowerlens as ll
from browser.test_pages import opened
from lowerlens.base.units import format_flops


def test_two_builds_are_held_against_each_other_and_modules_open(page, tmp_path):
    samples = ll.sample("bert.pte").parent
    result = ll.compare({"sdpa": samples / "bert.*.etdp.gz", "eager": samples / "bert_eager.*.etdp.gz"})
    opened(page, result, tmp_path)
    builds, modules = (page.locator(f"{box} .ll-rows .ll-row") for box in (".ll-builds", ".ll-below"))
    expect(builds.first).to_contain_text("beaten by eager")
    builds.first.click()
    page.keyboard.press("Shift+ArrowDown")
    details = page.locator(".ll-details")
    expect(details).to_contain_text("eager against sdpa")
    expect(details).to_contain_text(f"{100 * (1 - result.phases['ratio'][1]):.1f}%")
    expect(details).to_contain_text("In a notebook, their review opens here.")
    page.get_by_label("Plot").select_option(label="RAM")
    page.get_by_label("By module").select_option(label="FLOPs")
    expect(modules.first).to_contain_text("10.6 MFLOP")
    modules.nth(1).click()
    expect(modules.first).to_contain_text("encoder.layer.*")
    page.get_by_role("button", name="Show the module that holds this one").click()
    expect(modules.first).to_contain_text("whole model")
    page.keyboard.press("/")
    page.keyboard.type("query")
    expect(modules).to_have_count(1)
    page.get_by_label("Add up equal layers").click()
    expect(modules).to_have_count(3)


def test_jax_steps_are_plotted_by_memory_and_flops_and_differ_by_stage(page, tmp_path):
    dump = ll.load(ll.sample("jax_dump"))
    result = ll.compare({"narrow": dump.program("jit_train_step(2)"), "wide": dump.program("jit_train_step(4)")})
    opened(page, result, tmp_path)
    expect(page.get_by_label("Plot").locator(":checked")).to_have_text("FLOPs")
    expect(page.get_by_label("against").locator(":checked")).to_have_text("RAM")
    backward = format_flops(result.changes.query("stage == 'backward'")["change_flops"].sum())
    page.get_by_label("By module").select_option(label="FLOPs")
    page.locator(".ll-by-module select").nth(1).select_option(label="backward")
    page.get_by_label("As changes from the first").click()
    expect(page.locator(".ll-below .ll-rows .ll-row").first).to_contain_text(f"+{backward}")
    page.locator(".ll-builds .ll-rows .ll-row").first.click()
    page.keyboard.press("Shift+ArrowDown")
    expect(page.locator(".ll-details")).to_contain_text(f"backward FLOPs+{backward}")
