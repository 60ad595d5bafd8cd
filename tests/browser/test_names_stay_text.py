"""One hostile name, put into every format and followed to everything that lowerlens writes."""

import csv
import io
import json
import re

import pytest

import lowerlens as ll
from common import cli, models_of, written_trace
from driving import type_into
from layered import layers_of, linear, op, phased_timeline
from lowerlens.base.findings import finding
from precisions import sensitivity_of

NAME = "=1+1</script><img src=x onerror=alert(1)>*/$x^$|\x1b[31m@all"


def replaced(name, old, piece):
    """In a binary file, a piece of the name that is as long as the text that it replaces."""
    data = ll.sample(name).read_bytes()
    assert old in data
    return data.replace(old, piece.encode().ljust(len(old), b"_")[: len(old)])


def ckernel():
    document = json.loads(ll.sample("ckernel_tiny.json").read_text())
    document["nodes"][0]["op"] = document["buffers"][0]["name"] = NAME
    return json.dumps(document).encode()


def thunks(folder):
    virtual = ll.load(ll.sample("thunky_race.pb"))
    after = ll.thunks.lower(virtual, [(0, 4096 * at, 4096) for at in range(9)], annotation=NAME).after
    return after.save(folder / "lowered.pb").read_bytes()


def pte(_):
    data = replaced("transformer_xnnpack.pte", b"aten::native_layer_norm", "=<img src=x>$x^$|\x1b[1m*/")
    return data.replace(b"forward\0", b"<i>$^$|\0")


FILES = {
    "pte": (pte, "instructions"),
    "etdump": (lambda _: written_trace([(f"[{NAME}]", 5000), ("add.out", 100)]), "events"),
    "migraphx": (
        lambda _: re.sub(
            "symbol_name=\\w+", "symbol_name=<img/src=x>$x^$|*/", ll.sample("migraphx_if.txt").read_text()
        ).encode(),
        "instructions",
    ),
    "thunks": (thunks, "thunks"),
    "ckernel": (lambda _: ckernel(), "nodes"),
}


def assert_page_has_only_text(page, path):
    page.on("dialog", lambda dialog: pytest.fail(f"A script ran: {dialog.message}"))
    page.goto(path.as_uri())
    page.wait_for_selector("[data-drawn]")
    seen = page.locator("body").inner_text()
    for tab in range(page.locator("nav:visible button").count()):
        page.locator("nav button").nth(tab).click()
        view = page.locator(".ll-view:visible")
        for menu in view.get_by_label("Frame").all():
            for option in menu.locator("option").all_inner_texts():
                view.get_by_label("Frame").select_option(option)
                seen += view.inner_text()
        type_into(view.get_by_label("Search"), "img")
        view.get_by_label("Search").press("Enter")
        seen += view.inner_text()
    assert "<img" in seen
    assert page.locator("img").count() == 0


@pytest.mark.parametrize("kind", FILES)
def test_a_name_stays_text(kind, page, tmp_path):
    make, frame = FILES[kind]
    (path := tmp_path / "<img src=x>$^$\x1b[1m").write_bytes(make(tmp_path))
    artifact = ll.load(path)
    assert "<img" not in artifact._repr_html_()
    for model in models_of(artifact):
        model.plot().savefig(io.BytesIO(), dpi=20)
    printed = cli("info", path).output + cli("table", path, frame, "--rows", "0").output + repr(artifact)
    assert "<img" in printed
    assert "\x1b" not in printed
    cells = [
        cell for row in csv.reader(io.StringIO(cli("table", path, frame, "--format", "csv").stdout)) for cell in row
    ]
    assert any("<img" in cell for cell in cells)
    assert not any(cell.startswith("=") for cell in cells)
    assert cli("report", path, "-o", tmp_path / "report.html").exit_code == 0
    assert_page_has_only_text(page, tmp_path / "report.html")


def test_a_name_stays_text_in_layers_and_phases(page, tmp_path):
    texts = dict.fromkeys(("origin", "detail", "source"), NAME)
    ops = [*(linear(f"{NAME}.{at}.{NAME}", (8, 8), **texts) for at in range(3)), op(f"{NAME}.0", name=NAME)]
    layers = layers_of(ops, [("warning", "made_up", NAME, NAME)])
    for at, model in enumerate([phased_timeline([(NAME, 900), ("decode", 10)]), layers]):
        model.plot().savefig(io.BytesIO(), dpi=20)
        assert_page_has_only_text(page, model.to_html(tmp_path / f"{at}.html"))
    for button in ("Roofline", "Bytes", "Operations"):
        page.get_by_role("button", name=button).click()
        page.locator(".ll-table .ll-rows .ll-row").first.click()
        assert "\x1b" not in page.locator("body").text_content()
    assert page.locator("img").count() == 0


def test_a_name_stays_text_in_a_sensitivity(page, tmp_path):
    gains = {f"{NAME}.0": 2.0, f"{NAME}.1": 1.0}
    model = sensitivity_of(ll.load(ll.sample("tagger.pte")), gains, findings=[finding("scheme_refused", NAME)])
    model.plot().savefig(io.BytesIO(), dpi=20)
    assert_page_has_only_text(page, model.to_html(tmp_path / "view.html"))


def test_a_name_stays_text_among_builds(page, tmp_path):
    model = ll.compare({NAME: written_trace([(NAME, 5000)]), f"{NAME} 2": ll.sample("cond.pte")}, run=False)
    model.plot().savefig(io.BytesIO(), dpi=20)
    assert not re.search(r"<|\x1b|@all|(?<!\\)\$", model.to_markdown())
    assert_page_has_only_text(page, model.to_html(tmp_path / "view.html"))


def test_a_name_stays_text_in_a_review_a_history_and_generated_c(page, tmp_path):
    for build, time in (("1", 5000), ("2", 9000)):
        (tmp_path / build).mkdir()
        for process in range(3):
            (tmp_path / build / f"{process}.etdp").write_bytes(written_trace([(NAME, time + process)]))
    review = ll.review(tmp_path / "1", tmp_path / "2")
    markdown = review.to_markdown()
    assert not re.search(r"<|\x1b|@all|(?<!\\)\$", markdown)
    assert len({len(re.findall(r"(?<!\\)\|", line)) for line in markdown.splitlines() if line.startswith("|")}) == 1
    assert "\x1b" not in cli("review", tmp_path / "1", tmp_path / "2").output
    for figure in (
        review.plot(),
        ll.collect([tmp_path / "1", tmp_path / "2"], tmp_path / "history", device=NAME).plot(),
    ):
        figure.savefig(io.BytesIO(), dpi=20)
    assert_page_has_only_text(page, review.to_html(tmp_path / "review.html"))
    assert "img" not in re.sub(r"/\*.*?\*/", "", ll.ckernel.emit_schedule(ll.load(ckernel())))
