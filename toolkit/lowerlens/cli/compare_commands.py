"""The commands that compare builds (diff, review, check, accuracy and compare), and how they print a result."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import click

import lowerlens
from lowerlens.base.addresses import is_address, shown_name
from lowerlens.base.artifact import refuse_cut_off
from lowerlens.base.errors import UsageError
from lowerlens.cli import options, running
from lowerlens.cli.output import say, say_document, say_table
from lowerlens.comparisons.reports import ComparisonResult, Report, ReportedResult, report_of
from lowerlens.models.memory.footprint import LOADERS
from lowerlens.wire.atomic_file import all_or_none, save_bytes


def _output_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in (
        options.overwrite,
        click.option(
            "--json",
            "json_path",
            metavar="FILE",
            help="Also write the result as JSON. With -, print that instead of the text.",
        ),
        click.option(
            "--markdown",
            metavar="FILE",
            help="Also write the result as Markdown. With -, print that instead of the text.",
        ),
        click.option("--html", metavar="FILE", help="Also write the view as one offline page."),
    ):
        command = option(command)
    return command


def _deliver(result: ComparisonResult, to: dict[str, Any], **for_page: Any) -> None:
    report = _hand_over(result, to, **for_page)
    raise click.exceptions.Exit(1 if report.has_failed else 0 if result.passed else 2)


def _hand_over(result: ReportedResult, to: dict[str, Any], **for_page: Any) -> Report:
    """Write the files first, so that they and the exit status survive a reader that closes the pipe."""
    asked: list[tuple[str | None, Callable[[], str], Literal["json", "markdown"]]] = [
        (to["markdown"], result.to_markdown, "markdown"),
        (to["json_path"], result.to_json, "json"),
    ]
    report = report_of(result)
    documents = [(path, text(), form) for path, text, form in asked if path]
    with all_or_none():
        for path, text, _ in documents:
            if path != "-":
                save_bytes(text.encode(), path, to["overwrite"])
        if to["html"]:
            result.to_html(to["html"], overwrite=to["overwrite"], **for_page)
    for text, form in (printed := [(text, form) for path, text, form in documents if path == "-"]):
        say_document(text, form)
    if not printed:
        _say_report(result.headline, report)
    return report


def _say_report(headline: str, report: Report) -> None:
    say(headline)
    if report.rows:
        say("")
        say_table(report.headings, report.rows)
    for line in ["", *report.notes] if report.notes else ():
        say(line)


def _size_budgets(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in (
        click.option(
            "--memory-budget", metavar="AMOUNT", help="Fail if planned memory grows by more than this, such as 0 or 5%."
        ),
        click.option("--footprint-budget", metavar="AMOUNT", help="Fail if the estimated RAM grows by more than this."),
        click.option(
            "--size-budget", metavar="AMOUNT", help="Fail if the file grows by more than this, such as 64KiB or 1%."
        ),
    ):
        command = option(command)
    return command


def _budgets(**given: str | None) -> dict[str, str]:
    return {name: amount for name, amount in given.items() if amount is not None}


@click.command()
@click.argument("before")
@click.argument("after")
@_size_budgets
@_output_options
def diff(
    before: str, after: str, size_budget: str | None, memory_budget: str | None, footprint_budget: str | None, **to: Any
) -> None:
    """Compare two files of one kind. Exits 1 if a budget is exceeded, and 2 if one cannot be checked."""
    sides = [options.source_of(path) for path in (before, after)]
    result = lowerlens.diff(
        *sides, budgets=_budgets(size=size_budget, memory=memory_budget, footprint=footprint_budget)
    )
    for side in (result.before, result.after):
        refuse_cut_off(side)
    _deliver(result, to)


@click.command()
@click.argument("base")
@click.argument("candidate")
@click.option(
    "--allow-inconclusive",
    is_flag=True,
    help="Pass even if there are too few traces, or they are too noisy, for a verdict.",
)
@click.option("--method", metavar="NAME", multiple=True, help="A method that must have run. By default, all must have.")
@click.option(
    "--time-budget", metavar="AMOUNT", help="Allow a run to get slower by up to this much, such as 5% or 200us."
)
@click.option(
    "--min-sqnr", "min_sqnr_db", metavar="DB", type=float, help="Fail if a recorded output's SQNR is below this."
)
@_size_budgets
@_output_options
@options.ns_per_tick
def review(
    base: str,
    candidate: str,
    allow_inconclusive: bool,
    method: tuple[str, ...],
    time_budget: str | None,
    min_sqnr_db: float | None,
    size_budget: str | None,
    memory_budget: str | None,
    footprint_budget: str | None,
    ns_per_tick: float | None,
    **to: Any,
) -> None:
    """Say what got slower. Exits 1 on `regressed`, a new NaN, or a broken budget or floor, and 2 if it cannot judge.

    BASE and CANDIDATE are folders or quoted globs with a trace per process. A .pte beside the traces names their ops,
    and an ETRecord names their modules.
    """
    result = lowerlens.review(
        base,
        candidate,
        budgets=_budgets(time=time_budget, size=size_budget, memory=memory_budget, footprint=footprint_budget),
        ns_per_tick=ns_per_tick,
        method=method or None,
        allow_inconclusive=allow_inconclusive,
        min_sqnr_db=min_sqnr_db,
    )
    _deliver(result, to)


def _times(given: tuple[str, ...]) -> dict[str | None, str] | None:
    times = {phase or None: amount for phase, _, amount in (each.rpartition("=") for each in given)}
    if len(times) < len(given):
        raise UsageError("--max-time is given twice for one phase. Name each, as in --max-time decode=20ms.")
    return times or None


@click.command(context_settings={"show_default": True})
@click.argument("subject")
@click.option(
    "--max-size", metavar="AMOUNT", help="The largest size allowed for the file and its data files, such as 50MB."
)
@click.option("--max-ram", metavar="AMOUNT", help="The most RAM allowed at the peak, such as 512MiB.")
@click.option(
    "--max-time", metavar="[PHASE=]TIME", multiple=True, help="The longest time allowed for a run, such as 20ms."
)
@click.option("--min-sqnr", "min_sqnr_db", metavar="DB", type=float, help="The lowest SQNR allowed for any output.")
@click.option(
    "--baseline", metavar="FILE", help="The program, or the recorded folder, whose outputs are taken as correct."
)
@click.option("--loader", metavar="NAME", help="How the app loads it: file, mlock, mmap, buffer or flash.")
@click.option("--weight-cache", is_flag=True, help="Estimate RAM with XNNPACK's weight cache on.")
@click.option("--shared-arenas", is_flag=True, help="Estimate RAM with the methods sharing their arenas.")
@click.option("--processes", metavar="N", default=5, help="How many processes are timed.")
@running.settings
@_output_options
def check(
    subject: str, max_time: tuple[str, ...], inputs: tuple[str, ...], method: tuple[str, ...], **settings: Any
) -> None:
    """Check one build against limits. Exits 1 if a limit is broken, and 2 if one cannot be shown to hold.

    SUBJECT is a file, or a folder or quoted glob with a trace per process. A .pte is run if --max-time or --min-sqnr
    needs that.
    """
    to = {name: settings.pop(name) for name in ("html", "markdown", "json_path", "overwrite")}
    with running.runner_output():
        result = lowerlens.check(
            options.source_of(subject),
            max_time=_times(max_time),
            inputs=running.given(inputs),
            method=method or None,
            **settings,
        )
    _deliver(result, to)


@click.command(context_settings={"show_default": True})
@click.argument("baseline")
@click.argument("candidate")
@click.option("--min-sqnr", "min_sqnr_db", metavar="DB", type=float, help="Fail if an output's SQNR is below this.")
@click.option(
    "--threshold",
    "threshold_db",
    metavar="DB",
    default=100.0,
    help="A tensor counts as diverging if its SQNR is below this.",
)
@click.option(
    "--run", metavar="N", type=int, help="Compare only this run, counted from 0. By default, all are compared."
)
@click.option("--method", metavar="NAME", multiple=True, help="A method to compare. By default, all are compared.")
@click.option("--values", is_flag=True, help="Put each tensor's histograms and worst elements on the --html page.")
@running.inputs
@running.python
@running.command
@_output_options
def accuracy(
    baseline: str,
    candidate: str,
    min_sqnr_db: float | None,
    threshold_db: float,
    run: int | None,
    method: tuple[str, ...],
    values: bool,
    inputs: tuple[str, ...],
    python: str | None,
    command: str | None,
    **to: Any,
) -> None:
    """Say where two runs diverge. Exits 1 on a new NaN or below --min-sqnr, and 2 if something was not compared.

    Each side is a trace or its folder, with its debug buffer beside it as NAME.bin. A .pte and an ETRecord beside it
    give the modules. BASELINE can also be an .npz or a safetensors file of eager outputs. If both sides are programs,
    they are run, with the tensors inside XNNPACK exposed.
    """
    settings: dict[str, Any] = {
        "threshold_db": threshold_db,
        "min_sqnr_db": min_sqnr_db,
        "run": run,
        "method": method or None,
    }
    with running.runner_output():
        result = lowerlens.accuracy(
            baseline, candidate, **settings, inputs=running.given(inputs), python=python, command=command
        )
    _deliver(result, to, values=values)


def _named_builds(words: tuple[str, ...]) -> dict[str, list[str]] | list[str]:
    """A file can have an equals sign in its own name, and an address in its query."""
    parts = [
        word.partition("=") if "=" in word and not (os.path.lexists(word) or is_address(word)) else ("", "", word)
        for word in words
    ]
    if not any(equals for _, equals, _ in parts):
        return list(words)
    builds: dict[str, list[str]] = {}
    for name, equals, path in parts:
        builds.setdefault(name if equals else Path(shown_name(path)).stem or path, []).append(path)
    return builds


@click.command(context_settings={"show_default": True})
@click.argument("builds", nargs=-1, required=True, metavar="[NAME=]BUILD...")
@click.option("--no-run", is_flag=True, help="Run nothing, and report only what the files hold.")
@running.inputs
@running.python
@running.command
@running.processes
@running.settle
@click.option("--runs", metavar="N", default=30, help="How many times a process runs each method.")
@click.option("--method", metavar="NAME", multiple=True, help="A method to run. By default, all are run.")
@click.option("--tokens", metavar="N", type=int, help="The length of a language model's prompt.")
@click.option("--threads", metavar="N", default=1, help="The size of the runtime's thread pool.")
@click.option("--timeout", "timeout_s", metavar="SECONDS", default=600.0, help="How long one process may take.")
@click.option("--loader", type=click.Choice(list(LOADERS)), default="file", help="How the app loads a program.")
@click.option("--weight-cache", is_flag=True, help="Estimate RAM with XNNPACK's weight cache on.")
@click.option("--shared-arenas", is_flag=True, help="Estimate RAM with the methods sharing their arenas.")
@options.ns_per_tick
@click.option("--no-progress", is_flag=True, help="Show no progress, even in a terminal.")
@_output_options
def compare(
    builds: tuple[str, ...],
    no_run: bool,
    inputs: tuple[str, ...],
    method: tuple[str, ...],
    no_progress: bool,
    **settings: Any,
) -> None:
    """Compare the size, RAM, FLOPs, time and SQNR of several builds. This is not a gate, so it exits 0.

    A BUILD is a program, or a folder or quoted glob of its traces. ExecuTorch programs are run in turns, and SQNR is
    measured against the first. Files that are given the same NAME are one build, such as a .pte and its .ptd.
    """
    to = {name: settings.pop(name) for name in ("html", "markdown", "json_path", "overwrite")}
    with running.runner_output():
        result = lowerlens.compare(
            _named_builds(options.expanded(builds)),
            running.given(inputs),
            run=not no_run,
            method=method or None,
            progress=False if no_progress else None,
            **settings,
        )
    _hand_over(result, to)
