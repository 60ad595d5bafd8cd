"""The README's example in marimo and in Notebook 7, and a host that paints white behind a dark theme."""

import re
from importlib.util import find_spec

import pytest
from playwright.sync_api import expect

import lowerlens as ll
from browser.test_shown_and_kept import report
from common import ROOT, sample
from driving import Notebook, lab_server, marimo_server, type_into, watched_page

# The README's first example, as far as its first view.
LOADING = re.search(r"```python\n(.*?)^trace\.layers\(\)\.show", (ROOT / "README.md").read_text(), re.S | re.M)[1]
PATIENTLY = {"timeout": 60_000}


def search_in_the_layers(page, holder):
    """It types letters that are the host's shortcuts too, and selects one module."""
    view = holder.locator(".ll-view:visible")
    view.get_by_label("Search").click()
    page.keyboard.type("layer.1.attention.self.key")
    expect(view.get_by_label("Search")).to_have_value("layer.1.attention.self.key")
    page.keyboard.press("Enter")
    view.locator(".ll-headline").click()
    page.keyboard.type("abxx")


def open_every_tab(holder):
    expect(holder.get_by_role("tab")).to_have_count(7)
    for tab in holder.get_by_role("tab").all():
        tab.click()
        expect(holder.locator(".ll-view[data-drawn]:visible")).to_have_count(1, **PATIENTLY)
    expect(holder.locator(".ll-view[data-drawn]")).to_have_count(7)


def needs(package):
    return pytest.mark.skipif(not find_spec(package), reason=f"{package} is not installed; the extra `hosts` has it")


@needs("marimo")
def test_in_marimo_the_tabs_and_the_explorer_work_and_a_selection_runs_other_cells(page, tmp_path):
    cells = [
        f"import marimo as mo\n{LOADING}",
        "tabs = mo.ui.anywidget(trace.show())\ntabs",
        "print('chosen:', *tabs.views['layers'].selected['module'], 'in', type(tabs.subject).__name__)",
        "ll.explore()",
    ]
    with marimo_server(tmp_path, *cells) as url:
        page.goto(url)
        tabs, explorer = page.locator(".ll-holder").first, page.locator(".ll-explorer")
        expect(explorer).to_be_visible(**PATIENTLY)
        search_in_the_layers(page, tabs)
        expect(page.get_by_text(re.compile(r"chosen: \S*attention.self.key in Layers"))).to_be_visible(**PATIENTLY)
        expect(page.locator(".marimo-cell")).to_have_count(len(cells))
        open_every_tab(tabs)
        expect(page.get_by_text(re.compile(r"chosen: \S*attention.self.key in Trace"))).to_be_visible(**PATIENTLY)

        type_into(explorer.get_by_label("Path", exact=True), str(ll.sample("transformer_xnnpack.pte")))
        page.keyboard.press("Enter")
        explorer.get_by_role("button", name="Deduplicate").click()
        expect(explorer.get_by_label("File to save")).to_be_visible(**PATIENTLY)
        explorer.locator("input[type=file]").set_input_files(ll.sample("transformer_xnnpack.etdp"))
        expect(explorer.get_by_role("tab", name="Timeline")).to_be_visible(**PATIENTLY)
        expect(explorer.get_by_role("tab", name="Memory")).to_be_visible()
        page.goto("about:blank")


@needs("notebook")
def test_in_notebook_7_every_tab_is_drawn_and_a_selection_reaches_python(browser, tmp_path):
    # Notebook's own shortcuts can read a plugin's settings before they have loaded.
    with lab_server(tmp_path) as url, watched_page(browser, allowed="reading 'schema'") as page:
        notebook = Notebook(page, url.replace("?", "notebooks/tour.ipynb?"))
        assert page.evaluate("window.jupyterapp.name") == "Jupyter Notebook"
        notebook.run(LOADING)
        notebook.show("trace.show()")
        cells = page.locator(".jp-Cell").count()
        search_in_the_layers(page, page.locator(".ll-holder"))
        notebook.wait_until("len(view.selected) and view.selected.module.str.endswith('attention.self.key').all()")
        assert page.locator(".jp-Cell").count() == cells
        open_every_tab(page.locator(".ll-holder"))
        page.goto("about:blank")


# For each element with text of its own, WCAG's contrast with all that is painted behind it.
FAINT_TEXT = """(root) => {
  const channels = (colour) => [...colour.match(/[\\d.]+/g).map(Number), 1].slice(0, 4);
  const over = ([r, g, b, alpha], under) => [r, g, b].map((each, at) => each * alpha + under[at] * (1 - alpha));
  const behind = (node) =>
    node ? over(channels(getComputedStyle(node).backgroundColor), behind(node.parentElement)) : [255, 255, 255];
  const linear = (each) => (each <= 10 ? each / 3294 : ((each / 255 + 0.055) / 1.055) ** 2.4);
  const light = ([r, g, b]) => 0.2126 * linear(r) + 0.7152 * linear(g) + 0.0722 * linear(b) + 0.05;
  const hasText = (node) => node.checkVisibility() && [...node.childNodes].some((child) => child.data?.trim());
  return [...root.querySelectorAll("*")].filter(hasText).filter((node) => {
    const ratio = light(channels(getComputedStyle(node).color)) / light(behind(node));
    return Math.max(ratio, 1 / ratio) < 4.5;
  }).map((node) => node.textContent);
}"""


def test_text_can_be_read_where_the_host_paints_white_behind_widgets_under_a_dark_theme(page, tmp_path):
    report(page, tmp_path, sample("thunky_race.pb"))
    page.add_style_tag(content="body { background: white; color: #ccc }")
    page.evaluate("document.body.className = 'vscode-dark'")
    holder = page.locator(".ll-holder")
    expect(holder).to_have_css("background-color", "rgb(21, 24, 28)")
    for tab in page.get_by_role("tab").all():
        tab.click()
        expect(holder.locator(".ll-of-error").first).to_be_in_viewport()
        assert holder.evaluate(FAINT_TEXT) == []
