"""`check`: open one build, run it if a limit needs that, and test it against each limit."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from lowerlens.base.arguments import PathLike, as_names, as_path, check_positive, check_type, is_local_path
from lowerlens.base.artifact import Artifact, capabilities_of, label_of, refuse_cut_off
from lowerlens.base.errors import UsageError
from lowerlens.base.findings import finding, findings_frame
from lowerlens.base.frames import frame_of
from lowerlens.base.progress import with_progress
from lowerlens.base.units import encodable, listed
from lowerlens.comparisons.budgets import parse_ceiling
from lowerlens.comparisons.check import limits
from lowerlens.comparisons.check.limits import PASSED, UNKNOWN, Ceiling, Limit
from lowerlens.comparisons.check.result import Check
from lowerlens.comparisons.gate import Evidence, Ledger
from lowerlens.comparisons.outputs import NOT_COMPARED, OutputChange, Outputs, as_floor, compare_kept, kept_beside
from lowerlens.comparisons.review import evidence
from lowerlens.comparisons.review.comparison import OpenedSide, open_side
from lowerlens.comparisons.sides import check_recordings, file_identity
from lowerlens.comparisons.trace_files import HOW_TO_GET_TIMES
from lowerlens.comparisons.verdicts import by_phase, gather
from lowerlens.formats.functions import args_among, compiled, with_args
from lowerlens.formats.loader import as_artifact
from lowerlens.formats.table import format_of, format_of_folder
from lowerlens.models.rewrite import Rewrite
from lowerlens.wire.kept_outputs import SUFFIX, read_outputs

_SIDE = "build"
# The errors that leave the other limits sound.
_OF_ONE_LIMIT = ("limit_unproven", NOT_COMPARED)


class _Subject(NamedTuple):
    name: str
    # What has its size and its memory.
    artifact: Artifact
    # Its processes, if it is a recording.
    side: OpenedSide | None


@with_progress("Checking")
def check(
    subject: Any,
    *,
    args: Any = None,
    max_size: str | int | None = None,
    max_ram: str | int | None = None,
    max_time: str | Mapping[str | None, str] | None = None,
    min_sqnr_db: float | None = None,
    baseline: Any = None,
    loader: str | None = None,
    weight_cache: bool = False,
    shared_arenas: bool = False,
    inputs: Any = None,
    python: PathLike | None = None,
    command: str | Sequence[PathLike] | None = None,
    method: str | Sequence[str] | None = None,
    tokens: int | None = None,
    processes: int = 5,
    runs: int = 30,
    threads: int = 1,
    timeout_s: float = 600,
    ns_per_tick: float | None = None,
    progress: bool | None = None,
) -> Check:
    """Check one build against ceilings on its size, RAM and time, and a floor on the quality of its outputs.

    An ExecuTorch program is run if a time or a floor needs that. Traces are judged as they are. A JAX function,
    a `Lowered` or an `Exported` is compiled and never run, so its RAM can be checked without an accelerator.

    Args:
        subject: Anything that `load` takes, or a build's traces as `review` takes them.
        args: The arguments of a jitted function, as `load` takes them. They may be shapes alone.
        max_size: The most bytes for the file with its data files, such as `"50MB"`.
        max_ram: The most bytes of RAM at the peak, such as `"512MiB"`.
        max_time: The longest time for a run of each phase, such as `"20ms"`. It can also be a dict by phase, in which
            the key None stands for all other phases. The whole 95% interval must lie within it.
        min_sqnr_db: The lowest ratio of signal to noise for any output, against the baseline's. A new NaN fails too.
        baseline: The program whose outputs are taken as correct. For traces, give the other folder of the same
            recording. For a `Rewrite` it is by default the program before.
        loader: How the app loads the program, as `ram` takes it. By default from a file, which needs the most.
        weight_cache: Whether XNNPACK's weight cache is on.
        shared_arenas: Whether the methods share their arenas.
        inputs: As `record` takes them. By default they are seeded.
        python: The Python, or the environment, that has ExecuTorch. By default this one.
        command: Another runner, as `record` takes it.
        method: The methods to run, by default all. In a file with several programs, the one whose memory counts.
        tokens: The length of a language model's prompt.
        processes: How many processes are timed.
        runs: How often a process runs each method.
        threads: The size of the runtime's thread pool.
        timeout_s: How long one process may take.
        ns_per_tick: The length of a tick of the traces' clock. It is otherwise taken to be 1.
        progress: Whether a terminal or a notebook shows the progress. By default it does after a second.

    Returns:
        The check, with its `limits` and whether it `passed`. A limit that cannot be shown to hold does not pass.

    Raises:
        UsageError: No limit is given, one is malformed, or the subject lacks the figure that a limit needs.
        RunnerError: The runtime is missing, or a process failed.
        LowerlensError: A file is missing or damaged.
    """
    size, ram = (
        None if each is None else _ceiling(name, each) for name, each in (("size", max_size), ("RAM", max_ram))
    )
    check_type(max_time, "max_time", str | Mapping | None, 'a time such as "20ms", or a dict of those by phase')
    by_name = max_time if isinstance(max_time, Mapping) else {} if max_time is None else {None: max_time}
    times, floor = {phase: _ceiling("time", each) for phase, each in by_name.items()}, as_floor(min_sqnr_db)
    if not (size or ram or times) and floor is None:
        raise UsageError("There is nothing to check. Give at least one of max_size, max_ram, max_time and min_sqnr_db.")
    if baseline is None and floor is not None and isinstance(subject, Rewrite):
        baseline = subject.before
    if (baseline is None) != (floor is None):
        raise UsageError(
            "min_sqnr_db= (--min-sqnr) compares the outputs with those of baseline= (--baseline). Give both."
        )
    if ns_per_tick is not None:
        check_positive(ns_per_tick, "ns_per_tick")
    setup = {"loader": loader, "weight_cache": weight_cache, "shared_arenas": shared_arenas}
    setup = {name: value for name, value in setup.items() if value is not None and value is not False}
    if setup and not ram:
        raise UsageError(f"{listed(f'{name}=' for name in setup)} is for max_ram= (--max-ram), which is not given.")
    methods = None if method is None else as_names(method, "method")

    ledger, rows = Ledger(), list[Limit]()
    args, inputs = args_among([subject], args, inputs)
    [subject] = with_args([subject], args)
    name, artifact, side = _open(compiled(subject), ns_per_tick)
    if side and (unused := [key for key, value in (("inputs", inputs), ("tokens", tokens)) if value is not None]):
        raise UsageError(f"{name} was recorded already, so {listed(f'{key}=' for key in unused)} cannot apply to it.")
    if size or ram:
        limits.check_sizes_known(ledger, artifact)
    rows += [limits.size_limit(ledger, artifact, size)] if size else []
    rows += [limits.ram_limit(ledger, artifact, ram, setup, methods)] if ram else []
    outputs: Sequence[Outputs | None] = ()
    if side:
        ledger.findings += side.findings
        recorded = check_recordings(ledger, _SIDE, side.folders)
        methods = methods or recorded
        if len(side.by_program) > 1 and (size or ram):
            evidence.check_one_program(ledger, _SIDE, list(side.by_program.values()))
        outputs = () if floor is None else _recorded_outputs(ledger, baseline, side, ns_per_tick)
    elif times or floor is not None:
        settings: dict[str, Any] = {"processes": processes, "runs": runs, "threads": threads, "timeout_s": timeout_s}
        settings |= {"inputs": inputs, "python": python, "command": command, "method": methods, "tokens": tokens}
        side, outputs, methods = _run(ledger, artifact, baseline, bool(times), ns_per_tick, settings)
    if side and times:
        rows += _timed(ledger, side, methods, times)
    changes: list[OutputChange] = []
    if floor is not None:
        known = len(ledger.findings)
        changes = compare_kept(ledger, outputs, methods or (evidence.methods_run(side.profiles) if side else ()), True)
        rows.append(limits.sqnr_limit(changes, floor, len(ledger.findings) == known))
    # A figure that comes from faulty files cannot show that a limit holds.
    if any(each.severity == "error" and each.code not in _OF_ONE_LIMIT for each in ledger.findings):
        rows = [each._replace(outcome=UNKNOWN) if each.outcome == PASSED else each for each in rows]
    frames = {
        "limits": frame_of(Limit, rows),
        "outputs": frame_of(OutputChange, changes),
        "evidence": frame_of(Evidence, ledger.evidence),
        "findings": findings_frame(evidence.merged(ledger.findings)),
    }
    return Check(name, frames)


def _ceiling(name: str, given: Any) -> Ceiling:
    text = str(int(given) if isinstance(given, float) and given.is_integer() else given).strip()
    return Ceiling(f"{text} B" if text.isdecimal() and name != "time" else text, parse_ceiling(name, text))


def _names_traces(given: Any) -> bool:
    """A list, a glob, or a folder that is not the files of one artifact."""
    if not is_local_path(given):
        return isinstance(given, list | tuple)
    if os.path.isdir(path := as_path(given, "subject")):  # noqa: PTH112 - it never raises
        return (found := format_of_folder(path)) is None or "timeline" in found.models
    return not os.path.lexists(path) and any(mark in str(given) for mark in "*?[")


def _open(given: Any, ns_per_tick: float | None) -> _Subject:
    if not _names_traces(given):
        refuse_cut_off(artifact := as_artifact(given, "subject"))
        if capabilities_of(artifact).profile is None:
            return _Subject(label_of(artifact), artifact, None)
        given = given if isinstance(given, str | os.PathLike) else artifact
    side = open_side(given, _SIDE, ns_per_tick, keeps_programs=True)
    trace = next(iter(side.by_program.values()))
    artifact = capabilities_of(trace).program or trace
    return _Subject(encodable(label_of(artifact)), artifact, side)


def _recorded_outputs(
    ledger: Ledger, baseline: Any, side: OpenedSide, ns_per_tick: float | None
) -> list[Outputs | None]:
    if (other := _open(baseline, ns_per_tick).side) is None:
        raise UsageError("The build to check is a recording, so baseline= must be the other folder of that recording.")
    check_recordings(ledger, "baseline", other.folders)
    shared = set(map(os.path.realpath, side.names)) & set(map(os.path.realpath, other.names))
    _require_other(ledger, not shared)
    return [kept_beside(each.names) for each in (other, side)]


def _require_other(ledger: Ledger, is_other: bool) -> None:
    message = "The baseline is the build itself, so a floor would hold whatever its outputs are."
    ledger.require(Evidence("programs", None, None, 2, 1 + is_other), finding("same_program", message))


def _run(
    ledger: Ledger,
    program: Artifact,
    baseline: Any,
    is_timed: bool,
    ns_per_tick: float | None,
    settings: Mapping[str, Any],
) -> tuple[OpenedSide | None, list[Outputs | None], list[str]]:
    """The build's processes, if it is timed; the outputs of the baseline and its own, if there is one; the methods."""
    if (module := format_of(program).records_in) is None:
        advice = f"{HOW_TO_GET_TIMES}." if is_timed else "Only an ExecuTorch program has outputs to compare."
        raise UsageError(f"{program.name} cannot be run. {advice}")
    recording, builds = import_module(module), {_SIDE: program}
    if baseline is not None:
        builds = {"baseline": as_artifact(baseline, "baseline")} | builds
        _require_other(ledger, len(set(map(file_identity, builds.values()))) == 2)
    plan = recording.plan_recording(builds, **settings)
    side, outputs = None, list[Outputs | None]()
    with tempfile.TemporaryDirectory() as scratch:
        for build in plan.builds:
            (folder := Path(scratch, build.side)).mkdir()
            alone = plan._replace(builds=[build], processes=plan.processes if is_timed and build.side == _SIDE else 0)
            [recorded] = recording.run_builds(alone, folder, with_outputs=baseline is not None)
            if recorded.error:
                raise recorded.error
            outputs.append(next(map(read_outputs, recorded.folder.glob(f"*{SUFFIX}")), None))
            if recorded.traces:
                side = open_side(recorded.open_traces(ns_per_tick), _SIDE, None, keeps_programs=False)
    return side, outputs, plan.methods


def _timed(
    ledger: Ledger, side: OpenedSide, methods: Sequence[str] | None, ceilings: Mapping[str | None, Ceiling]
) -> list[Limit]:
    if doubtful := next((each for each in side.profiles if each.counts_cycles), None):
        raise UsageError(
            f"A ceiling on time cannot be checked: {doubtful.name} ran on {doubtful.counts_cycles}, which counts "
            "cycles. Give the length of a tick as ns_per_tick= (--ns-per-tick), even if it is 1."
        )
    phases = by_phase(side.profiles)
    evidence.check_side(ledger, _SIDE, side.profiles)
    evidence.check_methods(ledger, _SIDE, side.profiles, methods)
    evidence.check_processes(ledger, _SIDE, side.profiles, phases)
    for own in phases.values():
        ledger.findings += evidence.mixed_findings(_SIDE, list(own.values()), gather(list(own.values())))
    return list(limits.time_limits(ledger, phases, ceilings))
