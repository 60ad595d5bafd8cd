"""What a CI job relies on: a status that means what it says, a log that holds no command, and limits it can raise."""

import csv
import gzip
import io
import json
import os
import re
import subprocess
import sys
import warnings
from types import SimpleNamespace

import click
import pytest

import lowerlens as ll
from common import cli
from lowerlens.cli import main, options
from lowerlens.cli.output import without_commands
from lowerlens.wire.limits import NAMES, flag_of

STARTING = ["::error::x", " \u00a0::add-mask::x"]
ANYWHERE = ["a\n::error::x", "a\r ::error::x", "a ##[error]x", "a ##vso[task.complete]x"]


def obeyed(result):
    """The lines that GitHub's runner or Azure's agent would parse."""
    lines = re.split("[\r\n]", f"{result.stdout}\n{result.stderr}")
    return [line for line in lines if line.lstrip().startswith("::") or "##[" in line or "##vso[" in line]


def raising(error):
    def fail(*arguments, **keywords):
        raise error

    return fail


@pytest.mark.parametrize(
    ("error", "status"),
    [
        (MemoryError(), 2),
        (click.ClickException("no\n::error::x"), 2),
        (click.FileError("##[error]x"), 2),
        (BrokenPipeError(), 2),
        (click.Abort(), 130),
        (KeyboardInterrupt(), 130),
        (EOFError(), 70),
        (SystemExit(1), 70),
        (KeyError("##[error]x"), 70),
        (ValueError("a\n::error::x"), 70),
    ],
)
def test_no_failure_has_the_status_of_a_regression_or_prints_a_command(error, status, monkeypatch):
    monkeypatch.setattr(options, "load", raising(error))
    result = cli("info", "model.pte")
    assert (result.exit_code, obeyed(result)) == (status, [])


def test_a_warning_prints_no_command(monkeypatch):
    program = ll.load(ll.sample("cond.pte"))
    monkeypatch.setattr(options, "load", lambda path, **_: warnings.warn("a\n::error::x", stacklevel=1) or program)
    result = cli("info", "model.pte")
    assert ("error::x" in result.stderr, obeyed(result)) == (True, [])


def status_of(line, **variables):
    script = ["sh", "-c", f'exec "$0" -m lowerlens {line}', sys.executable, ll.sample("cond.pte")]
    return subprocess.run(script, env=os.environ | variables, capture_output=True).returncode


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize(
    ("line", "status"),
    [
        ('info "$1" >/dev/full 2>&1', 2),
        ('table "$1" segments --format csv >&-', 2),
        ("--help >/dev/full", 2),
        ("--misspelt 2>/dev/full", 2),
        ("info - <&- 2>&-", 2),
        ('info "$1" 2>/dev/full', 0),
    ],
)
def test_a_full_or_closed_stream_is_no_regression(line, status):
    assert status_of(line) == status


def test_on_windows_a_glob_is_expanded_only_in_a_list_of_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("b.pte", "a.pte", "[a].pte"):
        (tmp_path / name).touch()
    monkeypatch.setattr(options, "sys", SimpleNamespace(platform="win32"))
    words = ["?.pte", "[a].pte", "*.ptd", "-"]
    assert options.expanded(words) == ("a.pte", "b.pte", "[a].pte", "*.ptd", "-")


@pytest.mark.posix
def test_a_broken_installation_is_no_regression(tmp_path):
    (tmp_path / "click.py").write_text("raise ImportError('broken')")
    path = os.pathsep.join([str(tmp_path), *sys.path])
    assert [status_of(line, PYTHONPATH=path) for line in ("--version", "--version 2>&-")] == [70, 70]


@pytest.fixture
def traced(tmp_path):
    def write(names):
        writer = ll.etdump.Writer()
        writer.block("Execute")
        for at, name in enumerate(names):
            writer.log_profile(name, 10 * at, 10 * at + 5)
        return writer.save(tmp_path / "run.etdp", overwrite=True)

    return write


def test_a_name_is_no_command_in_a_table_and_is_the_same_name_in_json(traced):
    path = traced(STARTING + ANYWHERE)
    text, document = (cli("table", path, "events", *form) for form in ([], ["--format", "json"]))
    assert obeyed(text) == obeyed(document) == []
    assert {row["name"] for row in json.loads(document.stdout)} >= {*STARTING, *ANYWHERE}


def test_printed_csv_is_quoted_where_that_is_enough(traced, monkeypatch):
    names = ll.load(traced(STARTING)).events[["name"]]
    monkeypatch.setattr("lowerlens.cli.file_commands._find_frame", lambda *_: names)
    result = cli("table", traced(STARTING), "events", "--format", "csv")
    assert obeyed(result) == []
    assert [row["name"] for row in csv.DictReader(io.StringIO(result.stdout))] == names["name"].tolist()


@pytest.mark.parametrize("name", ANYWHERE)
def test_csv_that_cannot_be_printed_safely_goes_only_to_a_file(name, traced, tmp_path):
    result = cli("table", traced([name]), "events", "--format", "csv")
    assert (result.exit_code, result.stdout, obeyed(result)) == (2, "", [])
    assert cli("table", traced([name]), "events", "-o", tmp_path / "a.csv").exit_code == 0
    assert name.encode() in (tmp_path / "a.csv").read_bytes()


def test_markdown_gets_entities_and_ordinary_names_stay():
    assert without_commands("- a\n  ::b ##[c] aten::add", "markdown") == "- a\n  &#58;:b ##&#91;c] aten::add"


def test_every_command_takes_every_limit():
    for command in main.commands.values():
        assert {flag for each in command.params for flag in each.opts} >= set(map(flag_of, NAMES))


def test_a_refusal_names_the_option_and_the_variable_that_lift_it(tmp_path, monkeypatch):
    data = ll.sample("cond.pte").read_bytes()
    for _ in range(4):
        data = gzip.compress(data)
    (path := tmp_path / "packed").write_bytes(data)
    flag, variable = re.search(r"(--[a-z-]+).*(LOWERLENS_\w+)", cli("info", path).stderr).groups()
    assert [cli("info", path, *more).exit_code for more in ([flag, "4"], [], [flag, "many"])] == [0, 2, 2]
    monkeypatch.setenv(variable, "1e1")
    assert cli("info", path).exit_code == 0


def test_a_child_process_has_the_limits_of_its_parent(monkeypatch):
    monkeypatch.setattr(ll.limits, "rows", 2e9)
    script = "import lowerlens as ll; print(ll.limits.rows)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "2000000000\n"
