"""The `lowerlens` command.

It exits 0 on success, 1 on a regression or an exceeded budget, 2 on input that it cannot use, and 70 on a bug of ours.
"""

import atexit
import gc
import io
import os
import re
import signal
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from lowerlens import __version__
from lowerlens.base.errors import CRASHED, LowerlensError
from lowerlens.cli import (
    collect_command,
    compare_commands,
    file_commands,
    lab_command,
    profile_command,
    program_commands,
    quantize_commands,
)
from lowerlens.cli.options import limit_options
from lowerlens.cli.output import complain, complain_in_lines, settle_streams


class _Commands(click.Group):
    """Catch every exception first. Click and Python mostly exit with 1, which here means a regression."""

    def make_context(self, *arguments: Any, **keywords: Any) -> click.Context:
        with _failures_reported():
            return super().make_context(*arguments, **keywords)

    def invoke(self, ctx: click.Context) -> Any:
        with _failures_reported(), warnings.catch_warnings():
            warnings.showwarning = _show_warning
            return super().invoke(ctx)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        """Treat a word that looks like a file as one to open. Any other word is a command, perhaps misspelt."""
        is_file = args[0] not in self.commands and (re.search(r"[./\\]", args[0]) or os.path.exists(args[0]))  # noqa: PTH110
        return super().resolve_command(ctx, ["open", *args] if is_file else args)

    def add_command(self, cmd: click.Command, name: str | None = None) -> None:
        cmd.params += limit_options()
        super().add_command(cmd, name)


@contextmanager
def _failures_reported() -> Iterator[None]:
    try:
        yield
    except click.exceptions.Exit:
        raise
    except BaseException as error:  # noqa: BLE001 - reported
        status = CRASHED
        try:
            status = _report(error)
        finally:  # Even the report can fail, as when memory has run out.
            raise click.exceptions.Exit(status) from error
    finally:
        settle_streams()


def _report(error: BaseException) -> int:
    """Say what went wrong, and give the status for it."""
    match error:
        case KeyboardInterrupt() | click.Abort():
            complain("interrupted.")
            return 128 + signal.SIGINT
        case SystemExit(code=int(code)) if code > 128:  # A signal, after its cleanups.
            return code
        case click.ClickException():
            error.show(text := io.StringIO())
            complain_in_lines(text.getvalue())
        case MemoryError():
            complain("ran out of memory.")
        case LowerlensError() | OSError():
            complain(error)
        case _:
            complain_in_lines("".join(traceback.format_exception(error)))
            return CRASHED
    return 2


def _show_warning(message: Warning | str, category: type[Warning], *_place: Any, **_more: Any) -> None:
    complain(f"{category.__name__}: {message}")


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__)
def main() -> None:
    """Open the files that ML compilers and runtimes leave behind.

    `lowerlens FILE...` shows their views in the browser.
    """
    # The process is about to end, so a last collection over all of pandas would be time lost.
    atexit.register(gc.freeze)


for _command in (
    lab_command.lab,
    lab_command.open_files,
    file_commands.info,
    file_commands.table,
    file_commands.report,
    program_commands.optimize,
    quantize_commands.quantize,
    quantize_commands.tune,
    program_commands.rewrite,
    compare_commands.compare,
    compare_commands.diff,
    profile_command.profile,
    program_commands.record,
    compare_commands.review,
    compare_commands.check,
    collect_command.collect,
    compare_commands.accuracy,
):
    main.add_command(_command)
