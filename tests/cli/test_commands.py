import io
import json

import pandas as pd
import pytest

import lowerlens as ll
from common import ROOT, SMALL, cli, sample
from lowerlens.cli.lab_command import copy_notebooks, explorer_notebook


def test_info_gives_the_summary_and_findings_as_text_or_json():
    paths = [ll.sample(name) for name in ("transformer_xnnpack.pte", *SMALL)]
    assert "stored twice" in cli("info", *paths).stdout
    described = json.loads(cli("info", "--json", *paths).stdout)
    assert [each["kind"] for each in described] == [ll.load(path).kind for path in paths]
    assert described[0]["findings"][0]["code"] == "duplicate_data"


@pytest.mark.parametrize(
    "content",
    [None, b"", b"plain words", ll.sample("mobilenet_portable.pte").read_bytes()[:-9]],
    ids=["missing", "empty", "foreign", "cut off"],
)
@pytest.mark.parametrize("command", [["info"], ["table", "segments"]])
def test_bad_input_gives_one_message_and_status_2(content, command, tmp_path):
    if content is not None:
        (tmp_path / "model.pte").write_bytes(content)
    result = cli(command[0], tmp_path / "model.pte", *command[1:])
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
    assert "model.pte" in result.stderr


@pytest.mark.parametrize("name", SMALL)
@pytest.mark.slow
def test_every_frame_can_be_written_in_every_format(name, tmp_path):
    for frame, table in sample(name).frames.items():
        for suffix, read in (("csv", pd.read_csv), ("json", pd.read_json), ("parquet", pd.read_parquet)):
            path = tmp_path / f"{frame}.{suffix}"
            assert cli("table", ll.sample(name), frame, "--alone", "-o", path).exit_code == 0
            assert len(read(path)) == len(table)


def test_table_gives_the_layers_of_the_part_that_is_asked_for():
    named = ["--etrecord", ll.sample("tagger.etrecord"), "--format", "csv"]
    modules = pd.read_csv(io.StringIO(cli("table", ll.sample("tagger.pte"), "modules", *named).stdout))
    assert modules.set_index("module")["weight_bytes"]["fc"] == 4 * (3 * 6 + 3)
    path = ROOT / "tests/data/executorch/methods_pooled.pte"
    for method in ll.load(path).methods["method"]:
        printed = cli("table", path, "layers.operations", "--part", method, "--format", "csv").stdout
        assert set(pd.read_csv(io.StringIO(printed))["method"]) == {method}
    assert "--part applies only to" in cli("table", path, "segments", "--part", "forward").stderr


def test_table_reaches_a_models_frame_and_names_the_choices():
    path = ll.sample("tagger.pte")
    assert (
        pd.read_csv(io.StringIO(cli("table", path, "layout.regions", "--format", "csv").stdout))["size_bytes"].sum()
        == path.stat().st_size
    )
    assert "aten::cumsum.out" in cli("table", ll.sample("tagger.etdp"), "ops", "--program", path).stdout
    assert "segments" in cli("table", path, "nothing").stderr


def test_rewrite_writes_once_unless_told_to_overwrite(tmp_path):
    command = ["rewrite", ll.sample("transformer_xnnpack.pte"), "--deduplicate", "--inline", "-o", tmp_path / "out.pte"]
    assert [cli(*each).exit_code for each in (command, command, [*command, "--overwrite"])] == [0, 2, 0]
    assert set(ll.load(tmp_path / "out.pte").delegates["location"]) == {"inline"}


@pytest.mark.parametrize(
    ("base", "candidate", "options", "status"),
    [
        ("*.etdp", "../candidate", [], 1),
        ("*.etdp", "../candidate", ["--time-budget", "50%"], 0),
        ("../candidate", "*.etdp", [], 0),
        ("*.1.etdp", "../candidate/*.1.etdp", [], 2),
        ("*.1.etdp", "../candidate/*.1.etdp", ["--allow-inconclusive"], 0),
        ("*.nothing", "../candidate", [], 2),
        ("mobilenet.pte", "../candidate", [], 2),
    ],
)
def test_review_gates_a_merge(base, candidate, options, status):
    assert cli("review", ll.sample("baseline") / base, ll.sample("baseline") / candidate, *options).exit_code == status


def test_review_delivers_markdown_json_and_a_page(tmp_path):
    result = cli(
        "review",
        ll.sample("baseline"),
        ll.sample("candidate"),
        "--markdown",
        "-",
        "--json",
        tmp_path / "r.json",
        "--html",
        tmp_path / "r.html",
    )
    assert result.stdout.startswith("**Not passed. Regressed")
    assert ll.Review.from_json(tmp_path / "r.json").to_markdown() == result.stdout
    assert "3x3 to 5x5" in (tmp_path / "r.html").read_text()


def test_a_budget_gates_a_diff():
    command = ["diff", ll.sample("baseline/mobilenet.pte"), ll.sample("candidate/mobilenet.pte")]
    assert [
        cli(*command, *budget).exit_code for budget in ([], ["--size-budget", "1%"], ["--size-budget", "1MiB"])
    ] == [0, 1, 0]


def test_collect_labels_builds_by_folder(tmp_path):
    assert (
        cli("collect", ll.sample("baseline"), ll.sample("candidate"), "-o", tmp_path, "--device", "x86").exit_code == 0
    )
    assert set(ll.History(tmp_path).ops["build"]) == {"baseline", "candidate"}


def test_a_file_in_place_of_a_command_is_opened_and_a_misspelt_command_is_not(tmp_path, monkeypatch):
    started = []
    monkeypatch.setattr("lowerlens.cli.lab_command._become", lambda *arguments: started.append(arguments))
    assert cli(ll.sample("tagger.pte"), "--no-browser").exit_code == 0
    [(command, environment)] = started
    assert command[-1] == "--no-browser"
    assert json.loads(environment["LOWERLENS_GIVEN_FILES"]) == [str(ll.sample("tagger.pte"))]
    assert "no such file" in cli(tmp_path / "missing.pte").output
    assert "No such command" in cli("reveiw").output
    assert len(started) == 1


def test_lab_never_overwrites_a_notebook(tmp_path):
    copy_notebooks(tmp_path)
    edited = [tmp_path / "tour.ipynb", explorer_notebook(tmp_path, ("model.pte",))]
    for path in edited:
        assert json.loads(path.read_text())["cells"]
        path.write_text("edited")
    copy_notebooks(tmp_path)
    assert explorer_notebook(tmp_path, ("model.pte",)) != explorer_notebook(tmp_path, ("other/model.pte",))
    assert [path.read_text() for path in edited] == ["edited"] * 2
