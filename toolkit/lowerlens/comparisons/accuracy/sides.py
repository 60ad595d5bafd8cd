"""The traces that `accuracy` compares, with their debug buffers, and how their executions are paired."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from lowerlens.base.arguments import as_path, is_local_path
from lowerlens.base.artifact import Artifact, capabilities_of, joining_findings, label_of
from lowerlens.base.errors import MismatchError, UsageError, about_file
from lowerlens.base.finding_codes import Gate
from lowerlens.base.findings import as_evidence, finding
from lowerlens.base.units import counted, listed
from lowerlens.comparisons.gate import Evidence, Ledger
from lowerlens.formats.loader import as_artifact, load
from lowerlens.models.logged import LoggedRun
from lowerlens.wire.compression import unpacked


def _buffer_beside(trace: Path) -> Path | None:
    buffer = unpacked(trace).with_suffix(".bin")
    return buffer if buffer != unpacked(trace) and buffer.is_file() else None


def open_traces(given: Any, side: str) -> list[Artifact]:
    """A folder can hold a trace for each method."""
    if not is_local_path(given):
        return [as_artifact(given, side)]
    path = as_path(given, side)
    if not path.is_dir():
        return [_open_trace(path, side)]
    paths = [each for each in sorted(path.iterdir()) if each.name[0] != "." and _is_trace(each, side)]
    if not paths:
        raise UsageError(
            f"{given} must hold a trace with its debug buffer, such as run.etdp and run.bin, and has none."
        )
    return [_open_trace(each, side) for each in paths]


def _is_trace(path: Path, side: str) -> bool:
    return _buffer_beside(path) is not None and capabilities_of(load(path, alone=True)).logged is not None


def _open_trace(path: Path, side: str) -> Artifact:
    """Joined with the program, the record and the debug buffer beside it."""
    trace = as_artifact(path, side, debug_buffer=_buffer_beside(path))
    if refused := [each for each in joining_findings(trace) if each.severity != "note" and each.place != "data"]:
        raise MismatchError(f"{path}: {refused[0].message}")
    return trace


class Execution(NamedTuple):
    # Among those of its side that logged values.
    run: int
    method: str | None
    trace: Artifact
    reader: Callable[[], LoggedRun]

    def read(self) -> LoggedRun:
        with about_file(self.trace.name):
            return self.reader()


class LoggedExecutions(NamedTuple):
    """Those of one side."""

    chosen: list[Execution]
    # The methods that have to be compared.
    wanted: list[str]


def executions_of(
    ledger: Ledger, traces: Sequence[Artifact], run: int | None, methods: list[str] | None
) -> LoggedExecutions:
    found, known = list[Execution](), dict[str, None]()
    for trace in traces:
        with about_file(trace.name):
            if (read := capabilities_of(trace).logged) is None:
                raise UsageError("holds no logged tensors. Give an ETDump with its debug buffer.")
            logged = read()
        found += [Execution(at, method, trace, run) for at, (method, run) in enumerate(logged.executions, len(found))]
        known |= dict.fromkeys(logged.methods)
        problems = as_evidence(logged.findings, Gate.VALUES, label_of(trace))
        ledger.findings += (each for each in problems if each.severity == "error")
    with about_file(traces[0].name):
        if run is not None and not 0 <= run < len(found):
            raise UsageError(f"has {counted(len(found), 'run')} with values, so run= cannot be {run}.")
        if unknown := [name for name in methods or () if name not in known]:
            has = (
                f"Its program has {listed(known)}." if known else "Its methods are known only if its program is given."
            )
            raise UsageError(f"has no method {unknown[0]!r}. {has}")
    chosen = [each for each in found if run in (None, each.run) and (not methods or each.method in methods)]
    return LoggedExecutions(chosen, methods or list(known))


def pair_executions(ledger: Ledger, old: LoggedExecutions, new: LoggedExecutions) -> list[tuple[Execution, Execution]]:
    """By method and turn. Where a side's methods are not known, or each side has but one, by turn alone."""
    by_method = min(len(old.wanted), len(new.wanted)) > 0 and max(len(old.wanted), len(new.wanted)) > 1
    groups: dict[str | None, tuple[list[Execution], list[Execution]]] = defaultdict(lambda: ([], []))
    for side, own in enumerate((old, new)):
        for each in own.chosen:
            groups[each.method if by_method else None][side].append(each)
    for method, (before, after) in groups.items():
        message = (
            f"The baseline has {counted(len(before), 'run')}{f' of {method}' if method else ''} with values and the "
            f"candidate {len(after):,}, so not all were compared. Let both do the same work, or choose one with run=."
        )
        counts = len(before), len(after)
        ledger.require(Evidence("runs", method, None, max(counts), min(counts)), finding("runs_unpaired", message))
    pairs = [pair for before, after in groups.values() for pair in zip(before, after, strict=False)]
    check_methods(ledger, "baseline", old, [pair[0] for pair in pairs])
    check_methods(ledger, "candidate", new, [pair[1] for pair in pairs])
    return sorted(pairs, key=lambda pair: pair[1].run)


def check_methods(ledger: Ledger, side: str, own: LoggedExecutions, compared: Sequence[Execution]) -> None:
    for method in own.wanted:
        message = (
            f"The method {method} was not compared. Log its values on both sides, or name the methods to compare with "
            "method= (--method on the command line)."
        )
        is_compared = any(each.method == method for each in compared)
        ledger.require(
            Evidence("method", method, side, 1, int(is_compared)), finding("method_not_run", message, method)
        )
