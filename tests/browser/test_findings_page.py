"""From a finding to its operations, and through the stages of a training step, on a report."""

import re

import pytest
from playwright.sync_api import expect

import lowerlens as ll
from common import ROOT, sample
from driving import watched_page
from lowerlens.base.units import format_ns
from lowerlens_widgets.shell.export import save_report

TRACES = {
    "bert": lambda: sample("bert.1.etdp.gz", program="bert.pte", etrecord="bert.etrecord"),
    "llama": lambda: sample("llama.etdp.gz", program="llama.pte"),
    "bare": lambda: ll.load(ROOT / "tests/data/executorch/permutes_cancel.pte"),
    "race": lambda: sample("thunky_race.pb"),
    "jax": lambda: sample("jax_training.xplane.pb.gz"),
}


class Report:
    """One file's tabs."""

    def __init__(self, section):
        self.section, self.keys = section, section.page.keyboard
        self.view = section.locator(".ll-view:visible")
        self.title, self.caption = (self.view.locator(name) for name in (".ll-details .ll-title", ".ll-caption"))
        self.rows = self.view.locator(".ll-table .ll-rows .ll-row")

    def open(self, tab):
        self.section.get_by_role("tab", name=tab).click()


@pytest.fixture(scope="module")
def report(browser, tmp_path_factory):
    path = save_report([load() for load in TRACES.values()], tmp_path_factory.mktemp("page") / "report.html", False)
    with watched_page(browser) as page:

        def opened(name, tab):
            page.goto(path.as_uri())
            own = Report(page.locator("section").nth(list(TRACES).index(name)))
            own.open(tab)
            return own

        yield opened


@pytest.mark.parametrize("tab", ["Layers", "Findings"])
def test_a_finding_selects_exactly_its_kernels_in_every_tab(report, tab):
    bert = report("bert", tab)
    bert.view.get_by_role("button", name="45 kernels outside the delegate").click()
    bert.open("Layers")
    expect(bert.title).to_have_text("45 operations")
    expect(bert.caption).to_contain_text("45 operations in the selection")
    expect(bert.view.locator(".ll-remark.ll-chosen")).to_contain_text("45 kernels")
    expect(bert.view.locator(".ll-details")).not_to_contain_text("Xnnpack")
    bert.open("Schedule")
    expect(bert.title).to_contain_text("45 steps")
    bert.open("Timeline")
    expect(bert.view.locator(".ll-details")).to_contain_text("45 calls")


def test_a_finding_on_the_prefill_turns_the_other_tabs_to_it(report):
    llama = report("llama", "Timeline")
    llama.view.get_by_label("Order", exact=True).select_option("left-heavy")
    llama.open("Layers")
    llama.view.get_by_label("Show", exact=True).select_option("prefill")
    llama.view.get_by_role("button", name="clock is too coarse for 85 of").click()
    llama.open("Timeline")
    expect(llama.caption).to_contain_text("(prefill)")
    expect(llama.title).to_have_text("85 calls")
    llama.open("Schedule")
    expect(llama.view.locator(".ll-name")).to_contain_text("with the times of prefill")
    expect(llama.title).to_contain_text("85 steps")
    # A control leaves the operations selected.
    llama.open("Layers")
    llama.view.get_by_label("Show", exact=True).select_option("decode")
    expect(llama.title).to_have_text("85 operations")


def test_a_row_of_findings_leads_to_operations_that_have_no_module(report):
    bare = report("bare", "Findings")
    bare.rows.first.focus()
    bare.keys.press("Enter")
    bare.open("Layers")
    expect(bare.title).to_have_text("2 operations")
    bare.open("Schedule")
    expect(bare.title).to_contain_text("2 steps")


def test_an_error_above_the_tabs_selects_its_steps(report):
    race = report("race", "Schedule")
    race.section.get_by_role("button", name="nothing orders them").click()
    expect(race.title).to_contain_text("2 steps")


def test_a_row_of_operations_selects_them_and_keeps_the_table(report):
    bert = report("bert", "Layers")
    bert.view.get_by_role("button", name="45 kernels").click()
    bert.rows.filter(has_text="logical_not").first.click()
    expect(bert.caption).to_contain_text("45 operations")
    count = bert.view.locator(".ll-table .ll-chosen > :nth-child(3)").inner_text()
    bert.open("Schedule")
    expect(bert.title).to_contain_text(f"{count} steps")
    bert.open("Layers")
    bert.view.locator(".ll-table .ll-chosen").click()
    bert.open("Schedule")
    expect(bert.title).to_contain_text("45 steps")


def test_the_stage_switch_finds_the_slowest_module_of_the_backward_pass(report):
    operations = TRACES["jax"]().layers().operations.query("stage == 'backward'")
    jax = report("jax", "Layers")
    jax.view.get_by_role("button", name="Backward", exact=True).click()
    headline = jax.view.locator(".ll-headline")
    expect(headline).to_contain_text(re.compile(f"^Backward pass: .* {format_ns(operations['time_ns'].sum())} "))
    expect(jax.caption).to_contain_text(f"{len(operations)} backward operations")
    slowest = operations.groupby("module")["time_ns"].sum().nlargest(1)
    expect(headline).to_contain_text(slowest.index[0])
    row = jax.view.locator(".ll-tree .ll-row").filter(has=jax.section.page.get_by_title(slowest.index[0], exact=True))
    expect(row).to_contain_text(format_ns(slowest.iloc[0]))
    row.click()
    expect(jax.view.locator(".ll-details")).to_contain_text(format_ns(slowest.iloc[0]))
    jax.keys.press("Escape")
    expect(headline).not_to_contain_text("Backward")


def test_the_timelines_table_adds_up_only_what_a_search_finds(report):
    timeline = TRACES["jax"]().timeline()
    jax = report("jax", "Timeline")
    run = int(re.search(r"run (\d+)", jax.caption.inner_text())[1])
    spans = timeline.spans.query(f"run == {run} and op.notna()")
    found = spans[spans["detail"].str.contains("backward", na=False) & spans["module"].str.contains("mlp", na=False)]
    by_op = found.groupby("op")["self_ns"].sum()
    assert by_op["dot"] < spans.query("op == 'dot'")["self_ns"].sum()
    jax.view.locator(".ll-headline").click()
    jax.keys.type("/backward mlp")
    expect(jax.caption).to_contain_text(f"{format_ns(by_op.sum())} found")
    dots = jax.rows.filter(has=jax.section.page.get_by_title("dot", exact=True))
    expect(dots).to_contain_text(format_ns(by_op["dot"]))
    jax.keys.type("x")
    expect(jax.caption).to_contain_text("nothing found")


def test_a_left_heavy_delegate_call_has_its_own_name(report):
    llama = report("llama", "Timeline")
    llama.view.get_by_label("Order", exact=True).select_option("left-heavy")
    events = TRACES["llama"]().events.query("phase == 'decode' and kind == 'delegate'")
    chart, tooltip = llama.view.get_by_label("Flame chart"), llama.view.locator(".ll-tooltip")
    chart.hover(position={"x": 30, "y": 55})
    expect(tooltip.locator(".ll-title")).to_have_text("XnnpackBackend")
    whole, own = (format_ns(events[name].sum() / events["run"].nunique()) for name in ("duration_ns", "self_ns"))
    expect(tooltip).to_contain_text(re.compile(f"per run{whole}, .*unexplained{own}, "))


def test_finding_the_modules_of_a_long_schedule_keeps_the_place(page, tmp_path, monkeypatch):
    monkeypatch.setattr("lowerlens_widgets.graph.data._MANY_STEPS", 10)
    page.goto(sample("jax_sharded_training-cache").schedule().to_html(tmp_path / "view.html").as_uri())
    title, rows = page.locator(".ll-details .ll-title"), page.get_by_role("button", name="Rows")
    page.locator(".ll-headline").click()
    page.keyboard.type("/all-gather.6.1\n")
    expect(title).to_contain_text("all-gather.6.1")
    chosen, headline = title.inner_text(), page.locator(".ll-headline").element_handle()
    page.get_by_label("Find modules and fusions").check()
    headline.wait_for_element_state("hidden")
    expect(title).to_have_text(chosen)
    expect(rows).to_have_attribute("aria-pressed", "true")
    expect(page.get_by_label("Search")).to_have_value("all-gather.6.1")
