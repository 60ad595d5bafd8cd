"""The command that adds traces to a history."""

import glob
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

import lowerlens
from lowerlens.base.errors import UsageError
from lowerlens.base.private_paths import common_start
from lowerlens.cli import options
from lowerlens.cli.output import closed_pipe_forgiven, complain, say

# So many paths are seldom alphabetical by chance, and a pattern such as `[a-f]*` cannot be told from its matches.
_MANY_PATHS = 4


@click.command()
@click.argument("paths", nargs=-1)
@click.option("-o", "--out", metavar="FOLDER", required=True, help="The dataset to create or to add to.")
@click.option(
    "--build",
    metavar="LABEL",
    help=(
        "The label of each trace's build. {parent} and {grandparent} stand for the names of its folders. [default: "
        "{parent}]"
    ),
)
@click.option(
    "--device", metavar="LABEL", help="The label of each trace's device, written like --build. [default: unknown]"
)
@click.option(
    "--order",
    metavar="LABELS",
    multiple=True,
    help="The builds from the oldest to the newest, separated by commas or line breaks.",
)
@click.option("--time", metavar="[LABEL=]TIME", multiple=True, help="When the build was made, in ISO 8601.")
@click.option(
    "--dask", metavar="ADDRESS", help="Run on the Dask scheduler at this address, rather than in local processes."
)
@options.ns_per_tick
def collect(
    paths: tuple[str, ...], out: str, order: tuple[str, ...], time: tuple[str, ...], dask: str | None, **settings: Any
) -> None:
    """Collect traces into a Parquet history. Bad files are listed and skipped, and make the exit status 2."""
    from lowerlens.comparisons.history.workers import local_workers

    if not (paths or order or time):
        raise click.UsageError(
            "Give the paths of traces. To order the builds that the history already has, give --order or --time."
        )
    from lowerlens.comparisons.history.result import holdings_of

    labels = [each.strip() for each in re.split("[,\n]", ",".join(order)) if each.strip()] if order else None
    # `collect` takes a list as an order, and an iterator as none.
    given = iter(paths) if _may_be_expanded_glob(paths) else paths
    with _dask_client(dask) if dask else local_workers() as executor:
        history = lowerlens.collect(given, out, executor, order=labels, time=_times(time), **settings)
    for message in history.failures["message"]:
        complain(message)
    with closed_pipe_forgiven():
        say(f"History at {history.name}: {holdings_of(history)}")
    raise click.exceptions.Exit(2 if len(history.failures) else 0)


def _times(given: Sequence[str]) -> str | dict[str, str] | None:
    parts = [each.rpartition("=") for each in given]
    if all(label for label, _, _ in parts):
        return {label: time for label, _, time in parts} or None
    if len(given) > 1:
        raise UsageError("With more than one --time, each must name its build, as in --time LABEL=TIME.")
    return given[0]


def _may_be_expanded_glob(given: Sequence[str]) -> bool:
    """The shell leaves no sign of a glob but its result: all the matches of a pattern, in alphabetical order.

    Paths from several globs, as in `pixel/* galaxy/*`, show it folder by folder.
    """
    paths = [Path(each) for each in given]
    runs = ([path for path in paths if path.parent == parent] for parent in {path.parent for path in paths})
    return _may_be_matches(paths) or any(_may_be_matches(run) for run in runs if all(map(Path.is_dir, run)))


def _may_be_matches(paths: list[Path]) -> bool:
    texts = list(map(str, paths))
    # Most locales sort without regard to case, and many without regard to punctuation.
    keys = (str, str.casefold, lambda text: re.sub(r"[\W_]", "", text.casefold()))
    if len(paths) < 2 or not (paths == sorted(paths) or any(texts == sorted(texts, key=key) for key in keys)):
        return False
    if len(paths) >= _MANY_PATHS:
        return True
    if len({len(path.parts) for path in paths}) > 1:
        return len({path.name for path in paths}) == 1 or all(map(Path.is_file, paths))
    pattern = Path(*map(_narrowest_pattern, zip(*(path.parts for path in paths), strict=True)))
    matches = map(Path, glob.glob(str(pattern)))  # noqa: PTH207 - Path.glob takes no absolute pattern.
    return {each for each in matches if each.is_dir() == paths[0].is_dir()} <= set(paths)


def _narrowest_pattern(names: Sequence[str]) -> str:
    start = common_start(names)
    end = common_start([name.removeprefix(start)[::-1] for name in names])[::-1]
    return glob.escape(start) if len(set(names)) == 1 else f"{glob.escape(start)}*{glob.escape(end)}"


def _dask_client(address: str) -> Any:
    try:
        from distributed import Client

        return Client(address, timeout=10)
    except ImportError as error:
        raise UsageError("--dask needs the package `distributed`, which the extra `dask` installs.") from error
    except (OSError, ValueError) as error:
        raise UsageError(f"No Dask scheduler answers at {address}: {error}") from error
