"""The commands that open JupyterLab: on the notebooks, or on the views of some files."""

import hashlib
import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import click

from lowerlens.base.addresses import has_secret, is_address, shown_name
from lowerlens.base.arguments import as_path
from lowerlens.base.artifact import label_of
from lowerlens.base.bridge import GIVEN_FILES
from lowerlens.base.bundled_files import bundled_folder
from lowerlens.base.errors import FileError, UsageError
from lowerlens.base.units import listed, printable
from lowerlens.cli.options import expanded
from lowerlens.formats.loader import load_together
from lowerlens.wire.atomic_file import all_or_none, save_bytes

_TOUR = "tour.ipynb"


@all_or_none()
def copy_notebooks(folder: Path) -> None:
    """Add the notebooks that the folder lacks. One that is there may have been edited, and stays."""
    source = bundled_folder("notebooks")
    for notebook in source.rglob("*.ipynb"):
        target = folder / notebook.relative_to(source)
        if ".ipynb_checkpoints" not in notebook.parts and not target.exists():
            try:
                target.parent.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise FileError(
                    f"{target.parent} cannot be made: {error.strerror}. Choose another with --folder."
                ) from error
            save_bytes(notebook.read_bytes(), target, False)


def explorer_notebook(folder: Path, files: tuple[str, ...]) -> Path:
    """A notebook of its own for these files, so that notes on other files are not lost."""
    from nbformat import v4

    paths = [file if is_address(file) else str(as_path(file).resolve()) for file in files]
    source = (
        f"# Press Shift+Enter to run this cell.\nimport lowerlens as ll\n\nll.explore({', '.join(map(repr, paths))})"
    )
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    stem = "".join(letter if letter.isalnum() else "_" for letter in Path(files[0]).stem[:40])
    target = folder / f"explore_{stem}_{hashlib.sha256(source.encode()).hexdigest()[:6]}.ipynb"
    if not target.exists():
        notebook = v4.new_notebook(cells=[v4.new_code_cell(source, id="explore")], metadata={"kernelspec": kernel})
        save_bytes(v4.writes(notebook).encode(), target, False)
    return target


def _with_server_options(command: Callable[..., None]) -> click.Command:
    for decorate in (
        click.option("--ip", help="The address to serve on."),
        click.option("--port", type=int, help="The port to serve on."),
        click.argument("arguments", metavar="[FILE]... [--JUPYTER-OPTION=VALUE]...", nargs=-1, type=click.UNPROCESSED),
    ):
        command = decorate(command)
    return click.command(command.__name__.removesuffix("_files"), context_settings={"ignore_unknown_options": True})(
        command
    )


@_with_server_options
@click.option(
    "--folder",
    metavar="FOLDER",
    default="lowerlens-notebooks",
    show_default=True,
    help="The folder for your copies of the notebooks.",
)
def lab(arguments: tuple[str, ...], folder: str, port: int | None, ip: str | None) -> None:
    """Open JupyterLab on the tour, or on an explorer for each FILE.

    Other options, such as --no-browser, are passed to JupyterLab.
    """
    files = _files_among(arguments)
    if signed := next(filter(has_secret, files), None):
        raise UsageError(
            f"{shown_name(signed)}: its login or query would be written into a notebook. `lowerlens ADDRESS` opens it "
            "and writes nothing."
        )
    load_together(files)  # A bad file is reported here, not in the browser.
    root = Path(os.path.realpath(as_path(folder)))
    copy_notebooks(root)
    opened = explorer_notebook(root, files).name if files else _TOUR
    _serve(root, [f"--LabApp.default_url=/lab/tree/{opened}"], arguments, port, ip, {})


@_with_server_options
def open_files(arguments: tuple[str, ...], port: int | None, ip: str | None) -> None:
    """Open the browser on the views of each FILE, and write nothing. `lowerlens FILE...` does the same."""
    if not (files := _files_among(arguments)):
        raise click.UsageError("Give a file to open.")
    page = {"page_config_data": {"lowerlensTitle": printable(listed(map(label_of, load_together(files)), 2))}}
    # A workspace of its own leaves the user's tabs as they are.
    settings = ["--LabApp.default_url=/lab/workspaces/lowerlens?reset", f"--ServerApp.tornado_settings={page!a}"]
    # Python would otherwise import modules from the folder of the files.
    _serve(Path.cwd(), settings, arguments, port, ip, {GIVEN_FILES: json.dumps(files), "PYTHONSAFEPATH": "1"})


def _files_among(arguments: tuple[str, ...]) -> tuple[str, ...]:
    return expanded([each for each in arguments if not each.startswith("-")])


def _serve(
    root: Path,
    settings: list[str],
    arguments: tuple[str, ...],
    port: int | None,
    ip: str | None,
    environment: dict[str, str],
) -> NoReturn:
    command = [sys.executable, "-P", "-m", "jupyterlab", f"--ServerApp.root_dir={root}", *settings]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--allow-root")
    command += [f"--{name}={value}" for name, value in (("port", port), ("ip", ip)) if value is not None]
    command += [each for each in arguments if each.startswith("-")]
    # The kernel is started as `python`, which has to be this environment's even if it was never activated.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    _become(command, os.environ | environment | {"PATH": path})


def _become(command: list[str], environment: dict[str, str]) -> NoReturn:
    """On Windows, exec splits an argument at its spaces and gives the prompt back, so there we wait for a child."""
    if sys.platform != "win32":
        os.execve(command[0], command, environment)
    with subprocess.Popen(command, env=environment) as child:
        # The console sends Ctrl+C to the child too, which decides what it means.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    raise click.exceptions.Exit(child.returncode)
