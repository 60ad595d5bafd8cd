import filecmp
import json
import os
import random
import re
import shutil
from ast import literal_eval

import nbconvert
import nbformat
import pytest
from playwright.sync_api import expect

import lowerlens as ll
from common import ROOT, sample, written_trace
from driving import Notebook, tab_through, type_into

PTE = "ll.load(ll.sample('transformer_xnnpack.pte'))"
BRANCHES = "ll.load(ll.sample('migraphx_if.txt'))"
PASSES = "ll.migraphx.memory_coloring(ll.migraphx.replace_allocate(ll.load(ll.sample('migraphx_views.mxr'))))"


def test_lab_opens_on_the_tour_which_draws_every_view(notebook):
    assert notebook.page.evaluate("window.jupyterapp.shell.currentWidget.title.label") == "tour.ipynb"
    notebook.command("notebook:run-all-cells")
    expect(notebook.page.locator(".ll-view[data-drawn]")).to_have_count(8, timeout=60_000)
    calls = notebook.page.locator(".ll-call:has(button) code").all_inner_texts()
    assert len(calls) == 2
    for call in calls:
        assert notebook.value(f"bool({call}.headline)") == "True"


@pytest.mark.parametrize(
    ("model", "canvas", "point", "condition"),
    [
        (f"{PTE}.layout()", 0, (0.02, 30), "view.selected.category.tolist() == ['header']"),
        (
            "ll.load(ll.sample('mobilenet_portable.etdp')).timeline()",
            2,
            (0.5, 30),
            "view.selected.name.tolist() == ['Method::execute']",
        ),
        (
            "ll.load(ll.sample('mobilenet_portable.pte')).memory()",
            0,
            (0.5, 50),
            "len(view.selected) and view.selected.first_step.max() <= view.selected.last_step.min()",
        ),
        (
            "ll.load(ll.sample('ckernel_tiny.json')).schedule()",
            0,
            (0.53, 152),
            "view.selected.name.tolist() == ['qkv_project']",
        ),
        (
            "ll.review(ll.sample('baseline'), ll.sample('candidate'))",
            0,
            (0.5, 30),
            "view.selected.verdict.tolist() == ['slower']",
        ),
    ],
    ids=["layout", "timeline", "memory", "schedule", "review"],
)
def test_a_click_reaches_python_and_a_selection_comes_back(notebook, model, canvas, point, condition):
    view = notebook.show(f"{model}.show()")
    picture = view.locator("canvas").nth(canvas)
    picture.click(position={"x": point[0] * picture.bounding_box()["width"], "y": point[1]})
    notebook.wait_until(condition)
    clicked = view.locator(".ll-details").text_content()
    notebook.value("setattr(view, 'selection', [4])")
    expect(view.locator(".ll-details")).not_to_have_text(clicked)
    notebook.page.keyboard.press("Escape")
    notebook.wait_until("view.selection == []")


def test_keys_stay_in_the_view_and_search_steps_through_matches(notebook):
    view = notebook.show(f"{PTE}.schedule(delegates=False).show()")
    cells = notebook.page.locator(".jp-Cell").count()
    view.locator(".ll-headline").click()
    notebook.page.keyboard.type("/layer_norm")
    expect(view.locator(".ll-found")).to_have_text("5 found")
    notebook.page.keyboard.press("Enter")
    notebook.wait_until("view.selected.name.tolist() == ['aten::native_layer_norm.out']")
    view.locator(".ll-headline").click()
    notebook.page.keyboard.press("ArrowUp")
    notebook.page.keyboard.press("b")
    notebook.wait_until("view.selection == [0]")
    assert notebook.page.locator(".jp-Cell").count() == cells


def test_a_module_is_selected_from_both_sides_and_keeps_the_keys(notebook):
    view = notebook.show("ll.load(ll.sample('ckernel_qwen2.json')).layers().show()")
    view.locator(".ll-tree").get_by_text("mlp_up").click()
    notebook.wait_until("view.selected.module.tolist() == [f'layer.{at}.mlp_up' for at in range(24)]")
    view.get_by_role("button", name="Operations").click()
    notebook.page.keyboard.press("ArrowDown")
    notebook.wait_until("view.selected.module.iloc[0] == 'layer.0.mlp_down'")
    notebook.value("setattr(view, 'selection', view.subject.modules.query('module == \"layer.20\"').index)")
    expect(view.locator(".ll-tree .ll-chosen")).to_contain_text("layer.20")


def test_a_finding_reaches_python_and_every_tab_in_its_phase(notebook):
    notebook.show("ll.load(ll.sample('llama.etdp.gz'), program=ll.sample('llama.pte')).show()")
    page, view = notebook.page, notebook.page.locator(".ll-view:visible")
    title = view.locator(".ll-details .ll-title")
    view.get_by_label("Show", exact=True).select_option("prefill")
    view.get_by_role("button", name="too coarse for 85 of").click()
    page.get_by_role("tab", name="Schedule").click()
    expect(view.locator(".ll-name")).to_contain_text("with the times of prefill", timeout=30_000)
    expect(title).to_contain_text("85 steps")
    assert notebook.value("view.selected.duration_ns.tolist() == [0] * 85") == "True"
    page.get_by_role("tab", name="Findings").click()
    view.get_by_role("button", name="events inside delegates").click()
    page.get_by_role("tab", name="Layers").click()
    expect(title).to_have_text("126 operations", timeout=30_000)
    notebook.show("ll.load(ll.sample('thunky_race.pb')).show()")
    page.get_by_role("button", name="nothing orders them").click()
    notebook.wait_until("view.views['findings'].selection == [0] and view.views['schedule'].selection == [0, 2]")


def test_a_control_reruns_the_rewrite(notebook):
    view = notebook.show(f"{PASSES}.show()")
    view.get_by_label("offload_copy").check()
    expect(view.locator(".ll-call")).to_contain_text("offload_copy=True")
    view.get_by_label("Next change").click()
    notebook.wait_until(
        "view.selected.change.notna().sum() == 1 and not view.subject.after.outputs.parameter_name.notna().any()"
    )


def test_the_theme_follows_jupyterlab(notebook):
    view = notebook.show(f"{PTE}.layout().show()")
    notebook.page.evaluate("document.body.dataset.jpThemeLight = 'false'")
    expect(view).to_have_css("background-color", "rgb(21, 24, 28)")
    notebook.page.evaluate("document.body.dataset.jpThemeLight = 'true'")


def test_keys_in_a_control_stay_there_and_the_notebook_can_be_saved(notebook):
    view, page = notebook.show(f"{PASSES}.show()"), notebook.page
    cells = page.locator(".jp-Cell").count()
    for control in (view.get_by_label("Colour by"), view.get_by_label("offload_copy"), view.get_by_label("Zoom in")):
        control.focus()
        page.keyboard.type("abxx")
        assert page.locator(".jp-Cell").count() == cells
    is_dirty = "window.jupyterapp.shell.currentWidget.context.model.dirty"
    assert page.evaluate(is_dirty)
    page.keyboard.press("Control+s")
    page.wait_for_function(f"!{is_dirty}")

    view.get_by_label("offload_copy").press("Space")
    expect(view.locator(".ll-call")).to_contain_text("offload_copy=True")
    expect(view.get_by_label("offload_copy")).to_be_focused()


def test_a_tab_keeps_the_keys_and_a_row_is_chosen_by_keyboard(notebook):
    notebook.show("ll.load(ll.sample('tagger.pte')).show()")
    page, view = notebook.page, notebook.page.locator(".ll-view:visible")
    cells = page.locator(".jp-Cell").count()
    page.get_by_role("tab", name="Layout").click()
    page.keyboard.type("abxx")
    view.get_by_title("Size", exact=True).focus()
    by_size = sample("tagger.pte").layout().regions.sort_values("size_bytes", ascending=False, kind="stable").index
    page.keyboard.press("Tab")
    for key, rank in (("Enter", 0), ("ArrowDown", 1), ("End", -1)):
        page.keyboard.press(key)
        notebook.wait_until(f"view.selection == [{by_size[rank]}]")
        expect(view.locator(".ll-row.ll-chosen")).to_be_focused()
    page.keyboard.type("abxx")
    assert page.locator(".jp-Cell").count() == cells


def test_a_step_through_the_passes_keeps_every_setting_and_hides_no_change(notebook):
    page = notebook.page
    page.set_viewport_size({"width": 900, "height": 1300})
    view = notebook.show(f"ll.migraphx.memory_coloring(ll.migraphx.replace_allocate({BRANCHES})).show()")
    view.get_by_label("Next pass").click()
    expect(view.locator(".ll-strip button").nth(1)).to_have_attribute("aria-pressed", "true")
    [*_, arena] = view.get_by_label("Arena").locator("option").all_inner_texts()
    view.get_by_label("Arena").select_option(arena)
    view.get_by_label("Colour by").select_option("role")
    type_into(view.get_by_label("Search"), "load")
    view.get_by_label("Next pass").press("Enter")
    expect(view.locator(".ll-headline")).to_contain_text("memory_coloring")
    expect(view.locator(".ll-headline")).to_contain_text(re.compile(r"; memory (stays at|goes from) \d+ B"))
    expect(view.get_by_label("Next pass")).to_be_focused()
    for label, kept in (("Arena", arena), ("Colour by", "role"), ("Search", "load")):
        expect(view.get_by_label(label)).to_have_value(kept)
    expect(view.locator(".ll-pieces", has_text="(scratch)").first).to_be_visible()
    is_whole = "(lines) => lines.length > 0 && lines.every((each) => each.scrollWidth <= each.clientWidth)"
    page.wait_for_function(f"({is_whole})([...document.querySelectorAll('.ll-pieces')])", timeout=5000)
    # Two presses before the kernel has answered are two steps.
    view.get_by_label("Previous pass").evaluate("(button) => [button.click(), button.click()]")
    expect(view.locator(".ll-headline")).to_contain_text("2 passes")
    page.set_viewport_size({"width": 1300, "height": 1300})


def test_a_review_of_5000_ops_has_its_notes_its_ribbons_distinct_labels_and_named_ratios(notebook, tmp_path):
    """The machine sways every `mm` of a process alike, so the first of them is slower only against its peers."""
    for side, (head, first, conv) in {"old": (["b", "relu"], 1, 1), "new": ([], 1.5, 2)}.items():
        for process, sway in enumerate((0.7, 1, 1.4)):
            ops = [(op, 1000) for op in ("a", *head, "c", "relu", "d")] + [("conv", 200_000 * conv + process)]
            ops += [("mm", 150_000 * sway * (first if at == 0 else 1)) for at in range(8)]
            ops += [(f"op{at % 7}", 2000) for at in range(5000)]
            (tmp_path / f"{side}.{process}.etdp").write_bytes(written_trace(ops, runs=2))
    view = notebook.show(
        f"ll.review({str(tmp_path / 'old.*')!r}, {str(tmp_path / 'new.*')!r}, budgets={{'time': '1 ns'}}).show()"
    )
    notes = view.locator(".ll-note").all_inner_texts()
    assert "budget" in notes[0]
    assert notes[-1] == "From 3 processes of the baseline and 3 of the candidate."
    ribboned = """(canvas) => {
      const row = canvas.getContext("2d").getImageData(0, (canvas.height - 22) / 2, canvas.width, 1).data;
      return row.filter((value, at) => at % 4 === 3 && value > 0).length / canvas.width;
    }"""
    assert view.locator("canvas").nth(1).evaluate(ribboned) > 0.7

    names = view.locator(".ll-rows .ll-row > :first-child")
    type_into(view.get_by_label("Search"), "relu")
    expect(names).to_have_text(["relu at 2, was at 4", "relu at 2, removed"])
    for op, ratio, basis in (
        ("conv", "2.00", "From its own times"),
        ("mm", "1.50", "Relative to the other ops of its kind"),
    ):
        type_into(view.get_by_label("Search"), f"{op} slower")
        names.click()
        expect(view.locator(".ll-details dd", has_text=basis)).to_contain_text(ratio)


def test_the_review_notebook_refuses_a_baseline_alone(notebook):
    cells = json.loads((ROOT / "notebooks/review.ipynb").read_text())["cells"]
    parameters, reviewing, *_ = ("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    notebook.start(f"{parameters}\nbaseline = {str(ll.sample('baseline'))!r}\n{reviewing}")
    output = notebook.page.locator(".jp-Cell").last.locator(".jp-OutputArea")
    expect(output).to_contain_text("ValueError: Set both baseline and candidate", timeout=30_000)


def test_an_accuracy_leads_from_its_worst_tensor_to_that_layer(notebook):
    view = notebook.show("ll.accuracy(ll.sample('sound'), ll.sample('faulty')).show()")
    module = literal_eval(notebook.value("view.views['accuracy'].subject.first_divergence['module']"))
    expect(view.locator(".ll-headline")).to_contain_text(module)
    view.locator(".ll-rows .ll-row").first.click()
    expect(view.locator(".ll-details")).to_contain_text("adds error")
    expect(view.locator(".ll-details")).to_contain_text("worst elements")
    notebook.wait_until(f"view.selected.module.tolist() == [{module!r}]")
    notebook.page.get_by_role("tab", name="Layers").click()
    expect(notebook.page.locator(".ll-view:visible .ll-details .ll-title")).to_have_text(module)


def test_copy_gives_a_call_that_runs_for_a_file_outside_the_project(notebook, tmp_path):
    path = shutil.copy(ll.sample("tagger.pte"), tmp_path)
    notebook.page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    view = notebook.show(f"ll.pte.deduplicate(ll.load({path!r})).show()")
    view.get_by_role("button", name="Copy").click()
    expect(view.locator(".ll-call button")).to_have_text("Copied")
    call = notebook.page.evaluate("navigator.clipboard.readText()")
    assert notebook.value(f"{call}.before.name") == repr(path)


def test_standalone_layers_run_the_rewrite_that_their_finding_names(notebook):
    notebook.show(f"{PTE}.layers().show()").get_by_role("button", name="Deduplicate", exact=True).click()
    expect(notebook.page.get_by_label("File to save")).to_have_value(
        "transformer_xnnpack.rewritten.pte", timeout=30_000
    )


def test_a_view_inside_an_output_widget_hides_only_its_picture(notebook):
    shown = "with (box := ipywidgets.Output()):\n    display(ll.load(ll.sample('tagger.pte')).layout().show())"
    notebook.run(f"import ipywidgets, lowerlens as ll\n{shown}\nbox")
    notebook.page.wait_for_selector(".jp-OutputArea img", state="attached")
    expect(notebook.page.locator(".jp-OutputArea img")).to_be_hidden()
    expect(notebook.page.locator(".ll-view")).to_be_visible()


def saved_outputs(notebook):
    return notebook.page.evaluate("window.jupyterapp.shell.currentWidget.content.model.toJSON().cells.at(-1).outputs")


def test_slow_work_says_what_it_is_doing_and_leaves_nothing_to_see(notebook, tmp_path):
    """A pipe keeps `load` waiting until it is written to."""
    page, line = notebook.page, notebook.page.locator(".ll-progress")
    notebook.run("import lowerlens as ll\nprogram = ll.load(ll.sample('tagger.pte'))")
    notebook.run("program = ll.load(ll.sample('tagger.pte'))")
    assert saved_outputs(notebook) == []
    os.mkfifo(pipe := tmp_path / "<b>$slow$.pte")
    notebook.start(f"print('before')\nprogram = ll.load({str(pipe)!r})\nprint('after')\nll.load({str(pipe)!r})")
    for content in (ll.sample("tagger.pte").read_bytes(), b"no program"):
        expect(line).to_contain_text("Loading <b>$slow$.pte")
        pipe.write_bytes(content)
        expect(page.locator(".jp-Cell").last.locator(".jp-OutputArea")).to_contain_text("after")
    expect(page.locator(".jp-Cell").last).to_contain_text("ForeignError")
    expect(line).to_have_count(0)
    before, emptied, after, _error = saved_outputs(notebook)
    assert (before["text"], emptied["data"], after["text"]) == ("before\n", {"text/plain": ""}, "after\n")


def explorer(notebook):
    notebook.run("import lowerlens as ll\nview = ll.explore()\nview")
    return notebook.page.locator(".ll-explorer")


def test_an_upload_of_200_mb_arrives_whole_and_a_drop_joins_its_files(notebook, tmp_path):
    box, data = explorer(notebook), ll.sample("tagger.pte").read_bytes() + random.Random(0).randbytes(200_000_000)
    (large := tmp_path / "large.pte").write_bytes(data)
    box.locator("input[type=file]").set_input_files(large)
    expect(box.get_by_label("Sent so far")).to_be_visible(timeout=30_000)
    expect(box.locator(".ll-name")).to_contain_text("large.pte", timeout=300_000)
    assert filecmp.cmp(literal_eval(notebook.value("view.artifacts[0].name")), large, shallow=False)
    large.unlink()

    files = {name: list(ll.sample(name).read_bytes()) for name in ("tagger.etdp", "tagger.pte")}
    dropped = notebook.page.evaluate_handle(
        """(files) => {
          const dropped = new DataTransfer();
          for (const name in files) dropped.items.add(new File([new Uint8Array(files[name])], name));
          return dropped;
        }""",
        files,
    )
    box.locator(".ll-chooser").dispatch_event("drop", {"dataTransfer": dropped})
    box.locator(".ll-table").get_by_text("aten::cumsum.out").click()
    box.get_by_role("tab", name="Schedule").click()
    expect(box.locator(".ll-view:visible .ll-details")).to_contain_text("6  aten::cumsum.out")
    notebook.wait_until("view.selected.name.tolist() == ['aten::cumsum.out']")


def test_a_file_is_picked_deduplicated_saved_and_opened_again(notebook, tmp_path):
    box, path = explorer(notebook), tmp_path / "model.pte"
    path.write_bytes(ll.sample("transformer_xnnpack.pte").read_bytes())
    typed = box.get_by_label("Path", exact=True)
    typed.press_sequentially(str(tmp_path))
    box.get_by_label("Browse").click()
    box.get_by_role("button", name="model.pte").click()
    box.get_by_role("button", name="Deduplicate").click()
    box.get_by_label("File to save").press("Control+a")
    box.get_by_label("File to save").press_sequentially(str(path))
    box.get_by_label("Save the result").click()
    expect(box.locator(".ll-alert:visible")).to_contain_text("already exists. Tick overwrite")
    assert path.read_bytes() == ll.sample("transformer_xnnpack.pte").read_bytes()
    type_into(typed, str(path))
    box.get_by_label("overwrite").check()
    box.get_by_label("Save the result").click()
    expect(box.get_by_role("status")).to_contain_text("Saved as")
    typed.press("Enter")
    notebook.wait_until("'duplicate_data' not in set(view.artifacts[0].findings.code)")
    path.write_bytes(ll.sample("migraphx_if.txt").read_bytes())
    typed.press("Enter")
    notebook.wait_until("view.artifacts[0].kind == 'migraphx'")


def test_the_explorer_works_by_keyboard_alone_and_its_saved_picture_is_of_what_is_open(notebook, tmp_path):
    box, keyboard = explorer(notebook), notebook.page.keyboard
    (tmp_path / "builds").mkdir()
    shutil.copy(ll.sample("transformer_xnnpack.pte"), tmp_path / "builds/model.pte")
    cells = notebook.page.locator(".jp-Cell").count()
    type_into(box.get_by_label("Path", exact=True), str(tmp_path))
    keyboard.press("Tab")
    keyboard.press("Enter")
    box.get_by_role("button", name="builds/").press("Enter")
    expect(box.get_by_role("button", name="model.pte")).to_be_focused()
    keyboard.press("Shift+Tab")
    keyboard.press("Shift+Tab")
    expect(box.get_by_label("Parent folder")).to_be_focused()
    tab_through(box)
    box.get_by_role("button", name="model.pte").press("Enter")
    expect(box.get_by_label("Browse")).to_be_focused(timeout=30_000)
    picture = notebook.page.locator(".jp-OutputArea img")
    expect(picture).to_have_attribute("alt", sample("transformer_xnnpack.pte").layout().headline, timeout=30_000)
    expect(picture).to_be_hidden()
    assert "image/png" in saved_outputs(notebook)[-1]["data"]

    box.get_by_role("button", name="Deduplicate").press("Enter")
    expect(box.get_by_label("File to save")).to_be_visible(timeout=30_000)
    expect(box.locator(".ll-pane:visible > .ll-view")).to_be_focused()
    keyboard.type("abxx")
    assert notebook.page.locator(".jp-Cell").count() == cells
    tab_through(box)


def test_a_tab_keeps_its_place_and_its_view_can_be_displayed_by_itself(notebook):
    page = notebook.page
    notebook.show("ll.load(ll.sample('mobilenet_portable.pte')).show()")
    page.get_by_role("tab", name="Layout").click()
    table = page.locator(".ll-table .ll-list:visible", has=page.get_by_title("Size", exact=True))
    assert table.evaluate("(list) => { list.scrollTop = 66; return list.scrollTop; }") == 66
    page.get_by_role("tab", name="Frames").click()
    expect(page.get_by_label("Frame", exact=True)).to_be_visible(timeout=30_000)
    page.get_by_role("tab", name="Layout").click()
    expect(table).to_have_js_property("scrollTop", 66)
    notebook.wait_until("list(view.views)[view.selected_index] == 'layout'")

    notebook.run("display(view)\ndisplay(view.views['layout'])")
    tables = page.locator(".ll-view:visible .ll-table")
    expect(tables).to_have_count(2)
    for clicked, other, row in ((0, 1, 2), (1, 0, 4)):
        tables.nth(clicked).locator(f"[aria-rowindex='{row}']").click()
        expect(tables.nth(other).locator(".ll-chosen")).to_have_attribute("aria-rowindex", str(row))


def open_tab(notebook, name):
    notebook.page.get_by_role("tab", name=name).click()
    return notebook.page.locator(".ll-view:visible")


def test_a_step_selects_its_buffers_and_not_their_aliases_too(notebook):
    notebook.show(f"{BRANCHES}.show()")
    search = open_tab(notebook, "Schedule").get_by_label("Search")
    type_into(search, "exp_kernel")
    search.press("Enter")
    notebook.wait_until("len(view.views['schedule'].selection) == 1")
    expect(open_tab(notebook, "Memory").locator(".ll-details")).to_contain_text("2 bufferssize128 B")
    assert notebook.value("int(view.selected.size_bytes.sum())") == "128"


def test_passes_that_buttons_ran_all_run_again_and_can_be_stepped_back(notebook):
    notebook.show("ll.load(ll.sample('migraphx_views.mxr')).show()")
    view = open_tab(notebook, "Memory")
    headline = view.locator(".ll-headline")
    for name, lead in (
        ("replace_allocate",) * 2,
        ("dead_code_elimination", "2 passes"),
        ("memory_coloring", "3 passes"),
    ):
        view.get_by_role("button", name=name, exact=True).click()
        expect(headline).to_contain_text(lead)
    view.get_by_label("ROCm").select_option("7.2.3")
    expect(headline).to_contain_text(re.compile(r"3 passes.* 64 B \(ROCm 7\.2\.3\)"))
    for name in ("memory_coloring", "dead_code_elimination", "replace_allocate"):
        view.get_by_label("Previous pass").press("Enter")
        expect(headline).to_contain_text(name)
    # A pass goes on from the one on show.
    view.get_by_role("button", name="memory_coloring", exact=True).click()
    expect(headline).to_contain_text("2 passes")


def test_a_logs_memory_follows_the_chosen_pass(notebook):
    view = notebook.show("ll.load(ll.sample('migraphx_passes.log')).show()")
    view.get_by_label("Next pass").click()
    expect(view.locator(".ll-headline")).to_contain_text("dead_code_elimination")
    view = open_tab(notebook, "Memory")
    expect(view.get_by_label("After pass")).to_have_value("dead_code_elimination (line 87)")
    expect(view.locator(".ll-headline")).to_contain_text("without offsets yet; 64 B is live")
    view.get_by_label("After pass").press("ArrowUp")
    expect(view.locator(".ll-headline")).to_contain_text("128 B is live")
    expect(open_tab(notebook, "Findings")).to_be_visible()
    expect(open_tab(notebook, "Rewrite").locator(".ll-headline")).to_contain_text("replace_allocate")


def test_a_strip_of_18_passes_keeps_its_amounts_in_a_narrow_window(notebook):
    notebook.page.set_viewport_size({"width": 900, "height": 1300})
    first = "ll.load(ll.sample('migraphx_resnet.txt'))"
    view = notebook.show("ll.migraphx.dead_code_elimination(" * 18 + first + ")" * 18 + ".show()")
    amounts = view.locator(".ll-strip button > span:first-child")
    expect(amounts).to_have_text([re.compile(r"\d MiB")] * 19)
    assert amounts.evaluate_all("(all) => all.every((each) => each.scrollWidth <= each.clientWidth)")
    notebook.page.set_viewport_size({"width": 1300, "height": 1300})


def test_all_tabs_follow_the_mode(notebook):
    notebook.show("ll.load(ll.sample('ckernel_tiny.json')).show()").get_by_label("Mode", exact=True).select_option(
        "decode"
    )
    notebook.page.get_by_role("tab", name="Schedule").click()
    view = notebook.page.locator(".ll-view:visible")
    expect(view.get_by_label("Mode", exact=True)).to_have_value("decode")
    expect(view.locator(".ll-code .ll-row").first).to_have_text("void ck_v2_run_decode(void) {")
    assert view.locator(".ll-code").evaluate("(pane) => pane.scrollWidth <= pane.clientWidth")


def test_a_control_goes_back_when_its_rewrite_fails_or_its_kernel_is_gone_and_a_picture_is_saved(
    notebook, browser, tmp_path
):
    """This is the last test, as it restarts the kernel."""
    (path := tmp_path / "model.pte").write_bytes(ll.sample("transformer_xnnpack.pte").read_bytes())
    view, page = notebook.show(f"ll.pte.deduplicate(ll.load({str(path)!r})).show()"), notebook.page
    path.write_bytes(b"exported again")
    expect(page.locator(".jp-OutputArea img")).to_be_hidden()
    view.get_by_label("Alignment").select_option("16 B")
    expect(view.locator(".ll-alert")).to_contain_text("has changed on disk")
    expect(view.get_by_label("Alignment")).to_have_value("as it is")

    page.evaluate("window.jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    view.get_by_label("Alignment").select_option("4 KiB")
    expect(view.locator(".ll-alert")).to_contain_text("run this cell again", timeout=15_000)
    expect(view.get_by_label("Alignment")).to_have_value("as it is")

    notebook.command("docmanager:save")
    saved = nbformat.reads(page.evaluate("window.jupyterapp.shell.currentWidget.content.model.toString()"), 4)
    page.goto("about:blank")
    # The page that nbconvert writes asks the network for scripts, which a picture must not need.
    with browser.new_page(offline=True) as exported:
        exported.route(lambda _: True, lambda route: route.abort())
        exported.set_content(nbconvert.HTMLExporter().from_notebook_node(saved)[0])
        expect(exported.locator(".jp-OutputArea img")).to_be_visible()
    # JupyterLab logs the widget that it cannot find, so this page is not watched for errors.
    with browser.new_page() as reopened:
        Notebook(reopened, notebook.url)
        reopened.wait_for_selector(".jp-OutputArea-output.jupyter-widgets", state="attached")
        expect(reopened.locator(".jp-OutputArea img")).to_be_visible()
        expect(reopened.get_by_text("model not found")).to_be_hidden()
