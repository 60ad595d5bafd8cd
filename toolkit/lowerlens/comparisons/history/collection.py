"""Reduce many traces to a history dataset."""

import copy
import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence, Set
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import ExitStack, suppress
from dataclasses import fields
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from lowerlens.base.arguments import PathLike, as_path, check_positive, check_type
from lowerlens.base.errors import ArgumentTypeError, FileError, LowerlensError
from lowerlens.base.progress import counting, with_progress
from lowerlens.base.units import printable
from lowerlens.comparisons.history import dataset
from lowerlens.comparisons.history.build_order import arranged, stated_order
from lowerlens.comparisons.history.result import CollectedHistory, History
from lowerlens.comparisons.history.workers import local_workers, reruns_script
from lowerlens.comparisons.trace_files import (
    TraceOpener,
    expand,
    folder_processes,
    is_stray,
    listed_items,
    looks_like_a_trace,
    own_findings,
    process_folders,
    profile_of,
)
from lowerlens.wire.limits import Limits, limits

# Only this many results can wait in memory, however many traces there are.
_MOST_IN_FLIGHT = 64


class _TraceFile(NamedTuple):
    path: Path
    is_named: bool
    build: str
    device: str
    # Which of the given paths led to it.
    item: int


@with_progress("Collecting")
def collect(
    paths: Any,
    out: PathLike,
    executor: Executor | None = None,
    *,
    build: str | None = None,
    device: str | None = None,
    order: Sequence[str] | None = None,
    time: str | datetime | Mapping[str, str | datetime] | None = None,
    ns_per_tick: float | None = None,
    progress: bool | None = None,
) -> History:
    """Add traces to a history dataset. It skips those that it already has with the same labels and tick.

    Args:
        paths: A path, a folder or a glob, or a list of them from the oldest build to the newest. Linked folders are
            followed, and hidden ones are skipped.
        out: The dataset's folder, which is made if need be.
        executor: Any `concurrent.futures.Executor`, or a Dask client. By default local processes do the
            work, or threads in a script where processes are not forked.
        build: The traces' label, in which `{parent}` and `{grandparent}` stand for the folders above a trace. By
            default it comes from a folder named like `build=12`, else it is `{parent}`.
        device: The same for the device. By default it comes from a folder named like `device=pixel`, else it is
            `unknown`.
        order: The labels of builds, from the oldest to the newest. It overrules every other order, and also moves
            builds that the history has already.
        time: When the build was made, as a datetime or in ISO 8601, or a mapping from labels to such times. Builds that
            are not numbered are ordered by it. A time without a zone is in UTC.
        ns_per_tick: The length of a tick of the traces' clock, which is otherwise taken to be 1.
        progress: Whether a terminal or a notebook shows the progress. By default it does after a second.

    Returns:
        The whole dataset. Its `failures` has the files that could not be read.

    Raises:
        UsageError: An argument is wrong, or nothing gives the order of the new builds.
        LowerlensError: A path matches nothing, `out` holds something else or cannot be written, or a worker died.
    """
    folder = as_path(out, "out")
    if ns_per_tick is not None:
        check_positive(ns_per_tick, "ns_per_tick")
    if hasattr(executor, "get_executor"):  # A Dask client, known without importing Dask.
        executor = executor.get_executor(pure=False)  # type: ignore[union-attr]
    if executor is not None and not hasattr(executor, "submit"):
        raise ArgumentTypeError(f"executor must be an Executor or a Dask client, not {type(executor).__name__}.")
    items, failures = list(listed_items(paths)), dict[str, str]()
    files = list(_files(items, build, device, failures))
    # What a set or `Path.glob` gives is in no order of the user's.
    listing = _listing(files, is_ordered=not isinstance(paths, Set | Iterator))
    stated = stated_order(order, time, {label: None for builds in listing.values() for label in builds})
    damaged = dataset.prepare(folder, lambda known, present: arranged(known, present, listing, stated))
    with ExitStack() as stack:
        run = _Collector(folder, ns_per_tick, failures)
        run.collect(files, executor or stack.enter_context(local_workers(len(files), reruns_script())))
    failures |= {str(path): printable(str(error)) for path, error in damaged.items() if path not in run.written}
    fruitful = {file.item for file in files if file.path not in run.strays}
    for item in (each for number, each in enumerate(items) if number not in fruitful):
        failures.setdefault(str(item), f"{item} holds no trace.")
    return CollectedHistory(folder, sorted(failures.items()))


class _Collector:
    """Hands traces to workers, and writes the rows that come back."""

    def __init__(self, folder: Path, ns_per_tick: float | None, failures: dict[str, str]) -> None:
        self._folder, self._ns_per_tick, self._failures = folder, ns_per_tick, failures
        self._pending: dict[Future[pd.DataFrame | str | None], tuple[Path, Path]] = {}
        self.strays, self.written = set[Path](), set[Path]()

    def collect(self, files: list[_TraceFile], executor: Executor) -> None:
        with counting(len(files), "files") as count:
            try:
                for file in files:
                    count.done += not self._submit(file, executor)
                    if len(self._pending) >= _MOST_IN_FLIGHT:
                        count.done += self._finish_some()
                while self._pending:
                    count.done += self._finish_some()
            finally:
                # After Ctrl-C, or the death of a worker, what waits is dropped and what is done is kept.
                for future in [each for each in self._pending if not each.cancel()]:
                    if future.done() and future.exception() is None:
                        self._finish(future)

    def _submit(self, file: _TraceFile, executor: Executor) -> bool:
        path = file.path
        try:
            place = dataset.place_of(self._folder, file.build, file.device, _digest(path))
        except OSError as error:
            self._failures[str(path)] = _unreadable(path, error)
            return False
        if dataset.is_collected(place, self._ns_per_tick or 1) or any(
            place == each for _, each in self._pending.values()
        ):
            return False
        future = executor.submit(_reduce, path.absolute(), file.is_named, self._ns_per_tick, copy.copy(limits))
        self._pending[future] = path, place
        return True

    def _finish_some(self) -> int:
        done = wait(self._pending, return_when=FIRST_COMPLETED).done
        for future in done:
            self._finish(future)
        return len(done)

    def _finish(self, future: Future[pd.DataFrame | str | None]) -> None:
        path, place = self._pending[future]
        try:
            result = future.result()
        except BrokenExecutor as error:
            raise FileError(
                f"A worker died at or near {path}. The traces collected so far are kept. Run again to continue."
            ) from error
        if isinstance(result, str):
            self._failures[str(path)] = result
        elif result is None:
            self.strays.add(path)
        else:
            dataset.write_rows(result.assign(digest=place.stem, trace=printable(str(path))), place)
            self.written.add(place)
        del self._pending[future]


def _files(items: list[Any], build: str | None, device: str | None, failures: dict[str, str]) -> Iterator[_TraceFile]:
    """Those that may be traces. What cannot be read is added to `failures`."""
    for number, item in enumerate(items):
        check_type(item, "each of paths", str | os.PathLike, "a path, a folder or a glob")
        for path, is_named in expand(item, recursive=True):
            try:
                if path.is_dir():
                    os.scandir(path).close()
                path.stat()
                if is_named or not is_stray(path):
                    labels = _label(path, "build", build, "{parent}"), _label(path, "device", device, "unknown")
                    yield _TraceFile(path, is_named, *labels, number)
            except OSError as error:
                failures[str(path)] = _unreadable(path, error)
            except LowerlensError as error:
                failures[str(path)] = printable(str(error))


def _unreadable(path: Path, error: OSError) -> str:
    problem = "is a link that cannot be followed" if os.path.islink(path) else "cannot be read"  # noqa: PTH114
    return printable(f"{path} {problem}: {error.strerror}.")


def _listing(files: list[_TraceFile], is_ordered: bool) -> dict[str, dict[str, int]]:
    """By device, each build with its place among the given paths. A folder of logs or notes is no build."""
    listing: dict[str, dict[str, int]] = {}
    for file in files:
        if file.build not in listing.get(file.device, ()) and _holds_times(file.path):
            listing.setdefault(file.device, {})[file.build] = file.item if is_ordered else 0
    return listing


def _holds_times(path: Path) -> bool:
    with suppress(LowerlensError):
        return looks_like_a_trace(path) or TraceOpener().open(path, is_named=False) is not None
    return False


def _label(path: Path, key: str, given: str | None, default: str) -> str:
    folders = folder_processes(path)[path] if path.is_dir() else path.absolute().parent
    if given is None and (named := [part for part in folders.parts if part.startswith(f"{key}=")]):
        return named[-1].removeprefix(f"{key}=") or "unknown"
    label = default if given is None else str(given)
    return printable(label.replace("{parent}", folders.name).replace("{grandparent}", folders.parent.name)) or "unknown"


def _digest(path: Path) -> str:
    if path.is_dir():
        # The digest leaves out files that a viewer has since written beside them.
        files = sorted(
            each for folder in process_folders(path) for each in folder.iterdir() if ".xplane.pb" in each.name
        )
        return (
            _digest(files[0])
            if len(files) == 1
            else hashlib.sha256("".join(map(_digest, files)).encode()).hexdigest()[:32]
        )
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _reduce(path: Path, is_named: bool, ns_per_tick: float | None, allowed: Limits) -> pd.DataFrame | str | None:
    """In a worker: a trace's rows, or why it has none. None is for a file that is no trace."""
    if limits != allowed:
        for field in fields(allowed):
            setattr(limits, field.name, getattr(allowed, field.name))
    try:
        if (joined := TraceOpener(ns_per_tick).open(path, is_named)) is None:
            return None
        profile = profile_of(joined)
        recorded = path.stat().st_mtime_ns
    except (LowerlensError, OSError) as error:
        return printable(str(error))
    if fault := next((each for each in own_findings(profile) if each.severity == "error"), None):
        return printable(f"{path}: {fault.message}")
    return dataset.profile_rows(profile).assign(recorded_ns=recorded, ns_per_tick=ns_per_tick or 1)
