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


def shown_values(source, names):
    """Run an example as a notebook would, and give each bare expression with its value."""
    for statement in ast.parse(source).body:
        text = ast.unparse(statement)
        if isinstance(statement, ast.Expr):
            yield text, eval(text, names)
        else:
            exec(text, names)


def examples(page):
    """Each Python example, with the block of text that directly follows it, or None."""
    code = r"((?:(?!```).*\n)*)```\n"
    found = re.finditer(rf"^```python\n{code}(?:\s*```text\n{code})?", page.read_text(), re.M)
    return [each.groups() for each in found]


def is_quoted_rightly(quoted, printed):
    """Lines may be wrapped anywhere between words, and … stands for any text."""
    pattern = ".*".join(re.escape(" ".join(piece.split())) for piece in quoted.split("…"))
    return re.fullmatch(pattern, " ".join(printed.split())) is not None


@pytest.mark.parametrize(
    ("quoted", "is_right"),
    [("a run\n takes 5 ms", True), ("a … 5 ms", True), ("a run …", True), ("a run", False), ("a … 6 ms", False)],
)
def test_a_quote_may_wrap_and_elide_but_not_differ(quoted, is_right):
    assert is_quoted_rightly(quoted, "a run takes 5 ms\n") == is_right


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_the_examples_show_print_and_write_what_they_say(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert [example for example, _ in examples(page)] == blocks(page, "python")
    source, shown, names = "\n".join(blocks(page, "python")), {}, {}
    for example, quoted in examples(page):
        shown.update(shown_values(example, names))
        printed = capsys.readouterr().out
        assert quoted is None or is_quoted_rightly(quoted, printed), f"The page has:\n{quoted}\nIt prints:\n{printed}"
    empty = [text for text, value in shown.items() if isinstance(value, Sized) and not len(value)]
    assert [text for text in empty if not text.endswith((".failures", ".findings"))] == []
    written = re.findall(r'\.(?:save|savefig|to_\w+)\("([^"]+)"', source)
    assert [name for name in written if not Path(name).stat().st_size] == []
    for name in re.findall(r'\.save\("([^"]+)"', source):
        assert "error" not in ll.load(name).findings["severity"].tolist(), name
    assert shown or written


def test_the_readme_quotes_what_its_example_gives(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shown = dict(shown_values("\n".join(blocks(README, "python")), {}))
    said = " ".join([repr(shown["ll.readable(trace.findings)"]), capsys.readouterr().out])
    quotes = re.findall(r"^> (.+) …$", README.read_text(), re.M)
    assert len(quotes) == 3
    assert [quote for quote in quotes if quote not in said] == []


@pytest.mark.slow
def test_every_command_that_starts_no_server_has_an_example_that_runs(tmp_path, monkeypatch):
    """The peer tests run the examples of those that need a runtime."""
    monkeypatch.chdir(shutil.copytree(ROOT / "sample_artifacts", tmp_path / "samples"))
    commands = [shlex.split(line)[1:] for line in "".join(blocks(ROOT / "docs/command-line.md", "sh")).splitlines()]
    assert {arguments[0] for arguments in commands} == set(main.commands) - {"lab", "open", "tune"}
    for arguments in commands:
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
