"""The manual and the list of public names, against the code."""

import ast
import re
import shlex
import shutil
from collections.abc import Sized
from dataclasses import asdict
from pathlib import Path

import pytest

import lowerlens as ll
import reference
from common import ROOT, blocks, cli
from lowerlens.cli import main

README = ROOT / "README.md"
PAGES = [README, ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]


def shown_values(source):
    """Run an example as a notebook would, and give each bare expression with its value."""
    names = {}
    for statement in ast.parse(source).body:
        text = ast.unparse(statement)
        if isinstance(statement, ast.Expr):
            yield text, eval(text, names)
        else:
            exec(text, names)


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_the_examples_show_something_and_write_what_they_say(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = "\n".join(blocks(page, "python"))
    shown = dict(shown_values(source))
    empty = [text for text, value in shown.items() if isinstance(value, Sized) and not len(value)]
    assert [text for text in empty if not text.endswith((".failures", ".findings"))] == []
    written = re.findall(r'\.(?:save|savefig|to_\w+)\("([^"]+)"', source)
    assert [name for name in written if not Path(name).stat().st_size] == []
    for name in re.findall(r'\.save\("([^"]+)"', source):
        assert "error" not in ll.load(name).findings["severity"].tolist(), name
    assert shown or written


def test_the_readme_quotes_what_its_example_gives(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shown = dict(shown_values("\n".join(blocks(README, "python"))))
    said = " ".join([repr(shown["ll.readable(trace.findings)"]), capsys.readouterr().out])
    quotes = re.findall(r"^> (.+) …$", README.read_text(), re.M)
    assert len(quotes) == 3
    assert [quote for quote in quotes if quote not in said] == []


@pytest.mark.slow
def test_every_command_that_starts_no_server_has_an_example_that_runs(tmp_path, monkeypatch):
    """The peer tests run the examples of those that need a runtime."""
    monkeypatch.chdir(shutil.copytree(ROOT / "sample_artifacts", tmp_path / "samples"))
    examples = [shlex.split(line)[1:] for line in "".join(blocks(ROOT / "docs/command-line.md", "sh")).splitlines()]
    assert {arguments[0] for arguments in examples} == set(main.commands) - {"lab", "open", "tune"}
    for arguments in examples:
        assert cli(*arguments).exit_code == 0, arguments


def test_every_link_leads_somewhere():
    targets = [
        page.parent / target for page in PAGES for target in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text())
    ]
    assert ROOT / "docs/api.md" in targets
    assert [target for target in targets if not target.exists()] == []


def test_the_manual_states_the_limits():
    assert [
        name
        for name, value in asdict(ll.limits).items()
        if f"| `{name}` | {value:,} |" not in (ROOT / "docs/limits.md").read_text()
    ] == []


@pytest.mark.parametrize("path", reference.PAGES)
def test_what_is_generated_is_current(path):
    """Adding to the public names is a decision, and taking from them breaks somebody's program."""
    assert (ROOT / path).read_text() == reference.PAGES[path](), "Run `python tests/support/reference.py`."


def test_frames_tab_complete():
    program = ll.load(ll.sample("tagger.pte"))
    assert set(program.frames._ipython_key_completions_()) == set(program.frames) <= set(dir(program))


def test_ci_runs_the_readmes_test_command():
    assert f"\n{blocks(README, 'sh')[1].strip()}" in (ROOT / ".ci/run").read_text()
