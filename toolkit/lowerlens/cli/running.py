"""What the commands that run programs share: their options, and verifying a rewrite before it is written."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from lowerlens.base.errors import RunnerError, UsageError
from lowerlens.cli import options
from lowerlens.cli.output import complain, say

output = click.option(
    "-o",
    "--output",
    metavar="FILE",
    help="Where to save the result. Without this, the command only reports what would change.",
)
python = click.option("--python", metavar="PATH", help="The Python, or the environment, that has ExecuTorch.")
command = click.option(
    "--command", metavar="TEMPLATE", help="The command of another runner. It is run without a shell."
)
inputs = click.option(
    "--inputs", metavar="FILE", multiple=True, help="The inputs: an .npz, a .bpte, or a .npy for each input."
)
processes = click.option(
    "--processes", metavar="N", type=int, help="How many processes run each build. The default is five or more."
)
settle = click.option(
    "--settle",
    "settle_s",
    metavar="SECONDS",
    type=float,
    help="How long to keep adding processes while the verdict is in doubt. The default is 300, or 0 with --processes.",
)
no_verify = click.option(
    "--no-verify", is_flag=True, help="Skip running the old and the new program to compare their outputs."
)


def settings(decorated: Callable[..., Any]) -> Callable[..., Any]:
    """Those of a command that times one program."""
    for option in (
        options.ns_per_tick,
        click.option("--timeout", "timeout_s", metavar="SECONDS", default=600.0, help="How long one process may take."),
        command,
        python,
        click.option("--threads", metavar="N", default=1, help="The size of the runtime's thread pool."),
        click.option("--runs", metavar="N", default=30, help="How many times a process runs each method."),
        click.option("--tokens", metavar="N", type=int, help="The length of a language model's prompt."),
        click.option("--method", metavar="NAME", multiple=True, help="A method to run. By default, all are run."),
        inputs,
    ):
        decorated = option(decorated)
    return decorated


def verify(
    result: Any, verifies: bool, files: tuple[str, ...], runner: dict[str, Any], min_sqnr_db: float | None = None
) -> None:
    """A floor makes the command a gate, so it then writes nothing that it has not measured."""
    from lowerlens.pte import runner_at_hand

    if min_sqnr_db is not None and not verifies:
        raise UsageError(
            "--min-sqnr cannot be checked without running the program, so it does not go with --no-verify."
        )
    if not verifies:
        say("Not verified, as --no-verify asks.")
    elif min_sqnr_db is None and runner_at_hand(**runner) is None:
        say("Not verified: this Python has no ExecuTorch. Name one that has with --python.")
    else:
        way_out = " To write it anyway, pass --no-verify." if min_sqnr_db is None else ""
        with runner_output(f"Not verified, so nothing was written.{way_out}"):
            _verify(result, files, runner, min_sqnr_db)


def save(result: Any, path: str | None, overwrite: bool) -> None:
    say(
        "Nothing was written. Name a file with -o to save it."
        if path is None
        else f"Wrote {result.after.save(path, overwrite=overwrite)}"
    )


def _verify(result: Any, files: tuple[str, ...], runner: dict[str, Any], min_sqnr_db: float | None) -> None:
    from lowerlens.comparisons.reports import report_of

    try:
        verified = result.verify(given(files), **runner, min_sqnr_db=min_sqnr_db)
    except RunnerError as error:
        if any(runner.values()) or min_sqnr_db is not None:
            raise
        # If a runtime was not requested and lacks the program's backend, treat it as if there were none.
        say(f"Not verified: the ExecuTorch here cannot run the original. {str(error).splitlines()[-1].lstrip(' |')}")
        return
    say(verified.headline)
    if not verified.passed:
        complain("Nothing was written.")
        is_wrong = report_of(verified).has_failed or verified.findings["code"].isin(["bits_differ", "run_failed"]).any()
        raise click.exceptions.Exit(1 if is_wrong else 2)


def given(files: tuple[str, ...]) -> Any:
    return files[0] if len(files) == 1 else files or None


@contextmanager
def runner_output(ending: str | None = None) -> Iterator[None]:
    """A runner's last lines are shown as lines."""
    try:
        yield
    except RunnerError as error:
        problem, *output = str(error).split("\n")
        complain(problem)
        for line in output:
            say(line, err=True)
        if ending:
            complain(ending)
        raise click.exceptions.Exit(2) from error
