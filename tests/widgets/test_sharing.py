"""What is made to be shared holds no folder above the project, and no tensor's elements."""

import base64
import gzip
import json
import re
import shutil
import zipfile

import numpy as np
import pytest
from matplotlib.text import Text

import lowerlens as ll
from common import cli, models_of
from lowerlens_widgets.shell.view import shown_scene
from precisions import sensitivity_of

PRIVATE = "ada_lovelace"
HLO = rf"""HloModule m

ENTRY main {{
  a = f32[8,8] parameter(0)
  b = f32[8,8] dot(a, a), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}, metadata={{op_name="jit(f)/net/dot_general" source_file="/cluster/{PRIVATE}/work/text/model.py" source_line=7}}
  c = f32[8,8] negate(b), metadata={{op_name="jit(f)/net/neg" source_file="/cluster/{PRIVATE}/work/audio/model.py" source_line=8}}
  unreadable ( /home/{PRIVATE}/work/notes.txt
  ROOT d = f32[8,8] abs(c), metadata={{op_name="jit(f)/net/abs" source_file="C:\\Users\\{PRIVATE}\\head.py" source_line=9}}
}}
"""  # noqa: E501
OUT_OF_MEMORY = f"""RESOURCE_EXHAUSTED: Out of memory while trying to allocate 256 bytes.
Peak buffers:
\tBuffer 1:
\t\tSize: 256B
\t\tOperator: op_name="jit(f)/net/dot_general" source_file="/home/{PRIVATE}/work/model.py" source_line=7
\t\tXLA Label: fusion
\t\tShape: f32[8,8]
\t\t==========================
"""
# The smallest sample of each kind. Those with companions are opened with them.
SAMPLES = ll.samples().assign(size=lambda table: [ll.sample(name).stat().st_size for name in table["name"]])
SAMPLES = SAMPLES.sort_values("size").drop_duplicates("kind")


@pytest.fixture
def private(tmp_path, monkeypatch):
    """A folder outside the project."""
    (folder := tmp_path / PRIVATE / "my builds").mkdir(parents=True)
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    return folder


def copied(name, folder):
    """A record's stack traces move into a private folder too."""
    (target := folder / name).parent.mkdir(exist_ok=True)
    if target.suffix != ".etrecord":
        return (shutil.copytree if ll.sample(name).is_dir() else shutil.copy)(ll.sample(name), target)
    with zipfile.ZipFile(ll.sample(name)) as record, zipfile.ZipFile(target, "w") as copy:
        for entry in record.namelist():
            copy.writestr(entry, record.read(entry).replace(rb"File \"", rf"File \"/home/{PRIVATE}/work/".encode()))
    return target


def scenes_of(page):
    files = json.loads(re.search(r'id="files">(.*?)</script>', page.read_text())[1])
    return [scene for file in files for tab in file["tabs"] for scene in tab["scenes"]]


def decoded(page):
    """Its title and its scenes, with their binary columns."""
    parts = (scene["spec"] + base64.b64decode(scene["blob"]).decode("latin-1") for scene in scenes_of(page))
    return "\n".join([re.search("<title>.*</title>", page.read_text())[0], *parts])


def assert_shareable(text):
    assert PRIVATE not in text
    assert re.findall(r"(?<![\w./)])/[\w./-]+\.py\b", text) == []


def assert_model_is_shareable(model, folder):
    assert_shareable(decoded(model.to_html(folder / "view.html", overwrite=True)))
    assert_shareable("\n".join([repr(model), *(text.get_text() for text in model.plot().findobj(Text))]))


@pytest.mark.parametrize("sample", list(SAMPLES.itertuples()), ids=lambda sample: sample.kind)
@pytest.mark.slow
def test_nothing_that_is_written_of_any_kind_of_file_holds_a_private_folder(sample, private, tmp_path):
    files = [copied(name, private) for name in (sample.name, *sample.companions)]
    assert cli("report", *files, "-o", tmp_path / "report.html").exit_code == 0
    assert_shareable(decoded(tmp_path / "report.html"))
    assert_shareable(cli("info", "--json", *files).stdout)


@pytest.mark.slow
def test_no_result_holds_a_private_folder(private, tmp_path):
    def load(name):
        return ll.load(copied(name, private))

    program, graph = load("tagger.pte"), load("ckernel_tiny.json")
    sides = {name: copied(name, private) for name in ("baseline", "candidate", "sound", "faulty")}
    for model in (
        ll.pte.replan_memory(program),
        ll.pte.quantize(program),
        sensitivity_of(program, {"conv": 1.0}),
        ll.migraphx.dead_code_elimination(load("migraphx_if.txt")),
        ll.ckernel.lower(graph, "decode"),
        ll.diff(program, load("mlp_external.pte")),
        ll.review(sides["baseline"], sides["candidate"]),
        ll.compare({"old": sides["baseline"], "crashed": program}, command=["false", "{program}", "{trace}"]),
        ll.accuracy(sides["sound"], sides["faulty"]),
    ):
        assert_model_is_shareable(model, tmp_path)
    assert_shareable(str(ll.ckernel.emit_schedule(graph)))


def test_a_traces_sources_are_shared_without_their_folders(private, tmp_path):
    trace, program, record = (copied(f"tagger.{suffix}", private) for suffix in ("etdp", "pte", "etrecord"))
    assert ll.load(record).nodes["stack_trace"].str.contains(PRIVATE).any()
    joined = ll.load(trace, program=program, etrecord=record)
    for model in models_of(joined):
        assert_model_is_shareable(model, tmp_path)
    written = joined.to_chrome_trace(tmp_path / "trace.json").read_text()
    assert_shareable(written)
    assert any(".py:" in event["args"].get("source", "") for event in json.loads(written)["traceEvents"])


def test_stack_frames_of_another_machine_keep_their_file_and_line(private, tmp_path):
    (path := private / "m.hlo.txt.gz").write_bytes(gzip.compress(HLO.encode()))
    (report := private / "error.txt").write_text(OUT_OF_MEMORY)
    assert cli("report", path, report, "-o", tmp_path / "report.html").exit_code == 0
    assert_shareable(decoded(tmp_path / "report.html"))
    module = ll.load(path)
    assert module.instructions["source"].dropna().str.contains(PRIVATE).all()
    for text in (
        decoded(module.layers().to_html(tmp_path / "layers.html")),
        module.layers().show().get_state()["_scene"]["spec"],
        *(cli("table", path, "instructions", "--format", form).stdout for form in ("csv", "json")),
    ):
        assert_shareable(text)
        assert {"text/model.py:7", "audio/model.py:8", "head.py:9"} <= set(re.findall(r"[\w/]+\.py:\d", text))


@pytest.mark.parametrize("is_in_project", [True, False])
def test_a_live_call_runs_and_a_pages_starts_at_the_project(private, tmp_path, monkeypatch, is_in_project):
    if is_in_project:
        monkeypatch.chdir(private.parent)
    rewrite = ll.pte.deduplicate(ll.load(copied("tagger.pte", private)))
    live = json.loads(rewrite.show().get_state()["_scene"]["spec"])["call"]
    assert eval(live, {"ll": ll}).headline == rewrite.headline
    shared = json.loads(scenes_of(rewrite.to_html(tmp_path / "view.html"))[0]["spec"])["call"]
    assert shared == f"ll.pte.deduplicate(ll.load('{'my builds/' * is_in_project}tagger.pte'))"


def logged(folder, name, tensor):
    writer = ll.etdump.Writer()
    writer.block("Execute")
    for event in ("native_call_op.out", "OPERATOR_CALL"):
        writer.log_profile(event, 0, 1, instruction=0)
    writer.log_value(np.float32(tensor), instruction=0)
    writer.log_value(np.float32(tensor), output=True)
    return writer.save(folder / f"{name}.etdump", folder / f"{name}.bin")


def holds(page, number):
    return str(number) in decoded(page) or np.float64(number).tobytes().decode("latin-1") in decoded(page)


@pytest.mark.parametrize("elements", [[7312.5], [7312.5, 1], [[7312.5], [7312.5]]])
def test_an_accuracy_holds_elements_only_when_asked(tmp_path, elements):
    sides = logged(tmp_path, "one", elements), logged(tmp_path, "other", np.zeros_like(elements))
    accuracy = ll.accuracy(*sides)
    assert not holds(accuracy.to_html(tmp_path / "plain.html"), 7312.5)
    assert holds(accuracy.to_html(tmp_path / "asked.html", values=True), 7312.5)
    for options in ([], ["--values"]):
        cli("accuracy", *sides, "--html", tmp_path / "cli.html", "--overwrite", *options)
        assert holds(tmp_path / "cli.html", 7312.5) == bool(options)
    view = accuracy.show().views["accuracy"]
    assert "7312.5" not in view.get_state()["_scene"]["spec"]
    assert shown_scene(view).answer({"row": 0}, [])["spread"]["worst"][0][1] == "7312.5 → 0"


def test_a_report_holds_no_logged_value(tmp_path):
    trace, buffer = logged(tmp_path, "one", [7312.5, 1]), tmp_path / "one.bin"
    assert ll.load(trace, debug_buffer=buffer).values["max_value"].max() == 7312.5
    assert cli("report", trace, "--debug-buffer", buffer, "-o", tmp_path / "report.html").exit_code == 0
    assert not holds(tmp_path / "report.html", 7312.5)
    assert "lowerlens table FILE values" in decoded(tmp_path / "report.html")


def test_a_page_holds_no_elements_of_a_printed_literal(tmp_path):
    (path := tmp_path / "program.txt").write_text(
        "@0 = @literal{7312.5, 2} -> float_type, {2}, {1}\n"
        "@1 = @literal{0.125} -> float_type, {1}, {0}\n"
        "@2 = @return(@0)\n"
    )
    assert cli("report", path, "-o", tmp_path / "report.html").exit_code == 0
    for page in (
        tmp_path / "report.html",
        ll.migraphx.dead_code_elimination(ll.load(path)).to_html(tmp_path / "pass.html"),
    ):
        assert (holds(page, 7312.5), holds(page, 0.125)) == (False, True)
