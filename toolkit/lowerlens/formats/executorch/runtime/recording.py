"""Any number of builds, run in turns on equal inputs, each into a folder of its own."""

import hashlib
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lowerlens.base.arguments import PathLike, as_integer, check_positive
from lowerlens.base.bridge import make_settling
from lowerlens.base.errors import RunnerError, UsageError
from lowerlens.base.progress import counting, working
from lowerlens.formats.executorch.dtypes import numpy_dtype
from lowerlens.formats.executorch.etdump.trace import Trace
from lowerlens.formats.executorch.runtime.batches import given_calls
from lowerlens.formats.executorch.runtime.builds import Build, open_builds
from lowerlens.formats.executorch.runtime.calls import MethodCall, first_calls, plan_calls
from lowerlens.formats.executorch.runtime.inputs import align_inputs
from lowerlens.formats.executorch.runtime.outputs import random_methods, run_sessions
from lowerlens.formats.executorch.runtime.peak import MeasuredPeak, measure_peak
from lowerlens.formats.executorch.runtime.runners import Runner, choose_runner, runner_at_hand, unwinding_on_signals
from lowerlens.formats.executorch.runtime.signatures import chosen_methods, shared_slots
from lowerlens.formats.executorch.runtime.turns import Recorder, UnusableRunnerError
from lowerlens.models.logged import Elements
from lowerlens.wire.kept_outputs import SUFFIX, KeptOutputs, write_outputs
from lowerlens.wire.manifest import write_manifest
from lowerlens.wire.source import MemorySource

_PROCESSES, _SETTLE_S = 5, 300


class Plan(NamedTuple):
    runner: Runner
    builds: list[Build]
    methods: list[str]
    # Those that are timed. There are none for a runner that has its own inputs.
    calls: list[MethodCall]
    # Those whose outputs are kept: each method's first, and then the user's further batches.
    kept_calls: list[MethodCall]
    processes: int
    runs: int
    threads: int
    timeout_s: float
    # The methods that take inputs, and were given none.
    seeded: list[str]
    # For how long further processes may be added while a verdict is in doubt.
    settle_s: float = 0


class RecordedBuild(NamedTuple):
    build: Build
    folder: Path
    # One for each process. A build that failed has none.
    traces: list[Path]
    # By method. None if the runner gave none.
    outputs: dict[str, KeptOutputs] | None = None
    peak: MeasuredPeak | None = None
    error: RunnerError | None = None

    def open_traces(self, ns_per_tick: float | None = None) -> list[Trace]:
        """In memory and joined with the build's own program, so that they outlive the folder."""
        return [
            Trace(
                MemorySource(path.read_bytes(), f"<{self.build.side}, process {process}>"),
                self.build.program,
                ns_per_tick=ns_per_tick,
            )
            for process, path in enumerate(self.traces, 1)
        ]


def can_run(python: PathLike | None, command: str | Sequence[PathLike] | None) -> bool:
    return runner_at_hand(python, command) is not None


def plan_recording(
    given: Mapping[str, Any] | Sequence[Build],
    inputs: Any = None,
    python: PathLike | None = None,
    command: str | Sequence[PathLike] | None = None,
    *,
    method: str | Sequence[str] | None = None,
    tokens: int | None = None,
    processes: int | None = None,
    settle_s: float | None = None,
    runs: int = 30,
    threads: int = 1,
    timeout_s: float = 600,
) -> Plan:
    """Every mistake in the arguments is found here, before anything runs."""
    settle_s = _SETTLE_S * (processes is None) if settle_s is None else settle_s
    if settle_s != 0:
        check_positive(settle_s, "settle_s")
    processes = _PROCESSES if processes is None else processes
    counts = {"processes": processes, "runs": runs, "threads": threads} | ({} if tokens is None else {"tokens": tokens})
    for name, count in counts.items():
        as_integer(count, name)
        check_positive(count, name)
    check_positive(timeout_s, "timeout_s")
    runner = choose_runner(python, command)
    if not runner.takes_inputs and (inputs is not None or tokens is not None):
        raise UsageError("command has neither {inputs} nor {input_files}, so inputs= and tokens= would not reach it.")
    builds = open_builds(given) if isinstance(given, Mapping) else given
    runner.check(builds)
    methods = chosen_methods(builds, method)
    builds, names = align_inputs(builds, methods)
    slots = {name: shared_slots(builds, name) for name in methods}
    batches = given_calls(inputs, builds, slots, names, is_chosen=method is not None)
    firsts = {name: own[0].values for name, own in batches.items()}
    calls = plan_calls(builds, slots, firsts, int(runs), tokens, runner.takes_one_call) if runner.takes_inputs else []
    kept = first_calls(calls) + [call for own in batches.values() for call in own[1:]]
    seeded = [name for name in methods if slots[name] and name not in batches]
    return Plan(
        runner, builds, methods, calls, kept, int(processes), int(runs), int(threads), timeout_s, seeded, settle_s
    )


def run_builds(plan: Plan, folder: Path, with_peak: bool = False, *, with_outputs: bool = True) -> list[RecordedBuild]:
    """Each build goes to a numbered folder in `folder`. One that fails drops out, and the others go on."""
    folders = [folder.absolute() / str(number) for number in range(len(plan.builds))]
    for each in folders:
        each.mkdir()
    with unwinding_on_signals(), scratch_in(folder) as scratch:
        recorded = take_turns(plan, folders, scratch, True, with_outputs, with_peak)
    for each in folders:
        write_manifest(each, plan.methods)
    return recorded


@contextmanager
def scratch_in(folder: Path) -> Iterator[Path]:
    """{input_files} has commas between its paths, so they cannot lie under a folder that has one in its name."""
    with tempfile.TemporaryDirectory(dir=None if "," in str(folder.absolute()) else folder.absolute()) as name:
        yield Path(name)


def take_turns(
    plan: Plan,
    folders: Sequence[Path],
    scratch: Path,
    goes_on: bool = False,
    with_outputs: bool = True,
    with_peak: bool = False,
) -> list[RecordedBuild]:
    """With `goes_on`, a build's failure is its `error`. Otherwise it is raised."""
    recorders = [
        Recorder(plan.runner, build, folder, scratch / str(number), plan.threads, plan.timeout_s)
        for number, (build, folder) in enumerate(zip(plan.builds, folders, strict=True))
    ]
    jobs = [each.prepare(plan.methods, plan.calls, plan.runs) for each in recorders]
    recorded = [RecordedBuild(each.build, each.folder, []) for each in recorders]

    @contextmanager
    def surviving(at: int) -> Iterator[None]:
        try:
            yield
        except RunnerError as error:
            if not goes_on or isinstance(error, UnusableRunnerError):
                raise
            for path in recorded[at].traces:
                path.unlink()
            recorded[at] = RecordedBuild(plan.builds[at], folders[at], [], error=error)

    with counting(len(recorders) * plan.processes, "processes") as turns_taken:
        for process, planned in _turns(plan, recorded, not goes_on):
            turns_taken.total = len(recorders) * planned
            # Running early or late in a round may cost time, so every other round runs in reverse order.
            for at in range(len(recorders))[:: 1 if process % 2 else -1]:
                if not recorded[at].error:
                    with surviving(at), working(f"{plan.builds[at].side} {process}"):
                        recorded[at].traces.append(recorders[at].take_turn(jobs[at], process))
                turns_taken.done += 1
    for at, recorder in enumerate(recorders):
        if not recorded[at].error:
            with surviving(at), working(f"Measuring {recorder.build.side}"):
                outputs = _keep_outputs(plan, recorder) if with_outputs else None
                calls = first_calls(plan.calls)
                peak = measure_peak(recorder.build, plan.runner, calls, plan.timeout_s) if with_peak else None
                recorded[at] = recorded[at]._replace(outputs=outputs, peak=peak)
    return recorded


def _turns(plan: Plan, recorded: list[RecordedBuild], by_ops: bool) -> Iterator[tuple[int, int]]:
    """Each turn's number, and how many are planned by then. `recorded` grows meanwhile."""
    planned, judged = plan.processes, 0
    yield from ((process, planned) for process in range(1, planned + 1))
    if not plan.settle_s or len(recorded) < 2:
        return
    settling, end = make_settling(by_ops), time.monotonic() + plan.settle_s
    while not settling.is_firm([each._replace(traces=each.traces[judged:]).open_traces() for each in recorded]):
        judged, planned = planned, 2 * planned
        for process in range(judged + 1, planned + 1):
            if time.monotonic() >= end:
                return
            yield process, planned


def _keep_outputs(plan: Plan, recorder: Recorder) -> dict[str, KeptOutputs] | None:
    """The outputs come from a separate process, which is not timed. Methods that draw random numbers are left out."""
    runner, build, calls = plan.runner, recorder.build, plan.kept_calls
    if not runner.gives_outputs:
        return None
    [results] = run_sessions(runner, build, [calls], recorder.scratch, plan.timeout_s)
    if isinstance(results, RunnerError):
        if runner.python:
            raise results
        return None  # Another runner need not be able to log every dtype, and its times are good without.
    kept, random = {}, random_methods(build.pte)
    for method in (each for each in plan.methods if each not in random):
        own = [at for at, call in enumerate(calls) if call.method == method]
        batches = [list(map(_array, results[at])) for at in own]
        kept[method] = KeptOutputs(_digest([calls[at] for at in own]), batches)
    write_outputs(recorder.folder / f"{build.stem}{SUFFIX}", kept)
    return kept


def _array(output: Elements) -> NDArray[Any]:
    return np.frombuffer(output.raw(), numpy_dtype(output.dtype)).reshape(output.dims)


def _digest(calls: list[MethodCall]) -> bytes:
    digest = hashlib.sha256()
    for value in (each for call in calls for each in call.values):
        is_array = isinstance(value, np.ndarray)
        digest.update(repr((value.dtype.name, value.shape) if is_array else value).encode())
        digest.update(value.tobytes() if is_array else b"")
    return digest.digest()
