"""The memory view of a JAX program, on an exported page."""

from playwright.sync_api import expect

from common import sample


def test_the_peak_is_listed_whole_and_coloured_by_role_module_or_stage(page, tmp_path):
    plan = sample("jax_training.xplane.pb.gz").memory()
    page.goto(plan.to_html(tmp_path / "view.html").as_uri())
    details, legend, caption = (page.locator(f".ll-{name}") for name in ("details", "legend", "caption"))
    expect(page.locator(".ll-headline")).to_have_text(plan.headline)
    expect(caption).to_have_text(f"{len(plan.peak)} buffers live at the peak, with 7.94 MiB")
    # The seventh is as large as the sixth.
    expect(details).to_contain_text(f"in {len(plan.peak) - 6} more buffers of up to 256 KiB")

    expect(legend).to_contain_text("saved activations")
    for entry in ("layers/attn", "backward"):
        page.get_by_label("Colour by").press("ArrowDown")
        expect(legend).to_contain_text(entry)

    page.get_by_role("row").filter(has=page.get_by_title("layers/attn", exact=True)).first.click()
    expect(details).to_contain_text("modulelayers/attnstageforwardsavedyes, for the backward pass")
    # A weight has no box in the map.
    page.get_by_role("row").filter(has=page.get_by_title("weights", exact=True)).first.click()
    expect(details).to_contain_text("of parameter allocation")
    page.get_by_role("button", name="gradients").click()
    expect(details).to_contain_text("704 KiB")
    page.get_by_role("button", name="All buffers").click()
    expect(caption).to_contain_text(f"{plan.buffers['alias_of'].isna().sum()} buffers, and")
