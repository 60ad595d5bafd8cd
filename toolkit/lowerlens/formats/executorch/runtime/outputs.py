"""The outputs of programs on the real runtime, with the calls on which a rewrite is verified."""

import json
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lowerlens.base.arguments import PathLike, check_positive
from lowerlens.base.artifact import capabilities_of
from lowerlens.base.errors import RunnerError, UsageError
from lowerlens.base.units import listed
from lowerlens.formats.executorch.dtypes import numpy_dtype
from lowerlens.formats.executorch.etdump.trace import Trace
from lowerlens.formats.executorch.pte.program import Program, contents_of
from lowerlens.formats.executorch.runtime import runtime_script
from lowerlens.formats.executorch.runtime.batches import given_calls
from lowerlens.formats.executorch.runtime.builds import SIDES, Build, copy_build, runnable
from lowerlens.formats.executorch.runtime.calls import MethodCall, find_decoders, plan_calls, write_calls
from lowerlens.formats.executorch.runtime.inner_values import last_trace

# `accuracy` finds it here, as it does `run_both`.
from lowerlens.formats.executorch.runtime.inner_values import run_logging as run_logging
from lowerlens.formats.executorch.runtime.inputs import align_inputs
from lowerlens.formats.executorch.runtime.runners import (
    Runner,
    choose_runner,
    last_output,
    run_process,
    unwinding_on_signals,
)
from lowerlens.formats.executorch.runtime.signatures import Slot, TensorSlot, generate, is_fractional, shared_slots
from lowerlens.formats.executorch.runtime.turns import Recorder
from lowerlens.formats.loader import load
from lowerlens.models.logged import Elements, Trial, Trials
from lowerlens.wire.source import Extent, MemorySource

# The calls of one load of a program, between which its state is kept.
Session = list[MethodCall]
# For each call of a session, its outputs.
Outputs = list[list[Elements]]
_CALLS, _DECODE_STEPS, _LIMIT_S = 3, 5, 600


def run_both(
    before: Program,
    after: Program,
    inputs: Any,
    python: PathLike | None,
    command: str | Sequence[PathLike] | None,
    timeout_s: float,
) -> Trials:
    """A probe is made of inputs that the export may not allow, and counts only if the original program takes it."""
    check_positive(timeout_s, "timeout_s")
    runner, methods = (
        checked_runner(choose_runner(python, command)),
        [each.name for each in contents_of(after).running_methods],
    )
    with unwinding_on_signals(), tempfile.TemporaryDirectory() as name:
        builds = [runnable(program, side) for program, side in zip((before, after), SIDES, strict=True)]
        runner.check(builds)
        builds, names = align_inputs(builds, methods)
        slots = {method: shared_slots(builds, method) for method in methods}
        given = given_calls(inputs, builds, slots, names)
        sessions = list(_sessions(builds, slots, given, runner))
        old = run_sessions(runner, builds[0], sessions, Path(name), timeout_s)
        if isinstance(old[0], RunnerError):
            raise old[0]
        taken = [(session, each) for session, each in zip(sessions, old, strict=True) if isinstance(each, list)]
        new = run_sessions(runner, builds[1], [session for session, _ in taken], Path(name), timeout_s)
    trials, of_user = [], {id(call.values) for calls in given.values() for call in calls}
    for (session, theirs), ours in zip(taken, new, strict=True):
        for number, call in enumerate(session):
            outputs = str(ours) if isinstance(ours, RunnerError) else ours[number]
            dims = tuple(np.shape(each) for each in call.values)
            trials.append(Trial(call.method, dims, theirs[number], outputs, id(call.values) in of_user))
    dynamic = [
        method for method in methods if any(isinstance(each, TensorSlot) and each.is_bound for each in slots[method])
    ]
    stateful = [method for method in methods if contents_of(before).flow(contents_of(before).method(method)).state]
    random = random_methods(after)
    histories = [
        # The calls before it make the state that it meets.
        session[0 if stateful and not runner.takes_one_call else at : at + 1]
        for session, _ in taken
        for at in range(len(session))
    ]

    def log(trial: int) -> list[Trace]:
        return [last_trace(runner, build, histories[trial], timeout_s) for build in builds]

    return Trials(trials, methods, dynamic, stateful if runner.takes_one_call else [], random, log)


def random_methods(program: Program) -> list[str]:
    calls = program.instructions
    return list(calls.loc[calls["op"].str.startswith("aten::rand", na=False), "method"].unique())


def constant_outputs(program: Program, runner: Runner) -> list[NDArray[Any]]:
    """Those of a program whose `forward` takes nothing."""
    with unwinding_on_signals(), tempfile.TemporaryDirectory() as name:
        build = Build("constant work", program)
        [result] = run_sessions(checked_runner(runner), build, [[MethodCall("forward", [], 1)]], Path(name), _LIMIT_S)
    if isinstance(result, RunnerError):
        raise result
    return [np.frombuffer(each.raw(), numpy_dtype(each.dtype)) for each in result[0]]


def checked_runner(runner: Runner) -> Runner:
    if not runner.gives_outputs:
        raise UsageError("To give outputs, command needs {debug_buffer}, and {inputs} or {input_files}.")
    return runner


def _sessions(
    builds: Sequence[Build], slots: Mapping[str, list[Slot]], given: Mapping[str, list[MethodCall]], runner: Runner
) -> Iterator[Session]:
    """The first has every method, and must run. The others are probes."""
    random = np.random.default_rng(1)
    decoders = {each.method: each for each in find_decoders(builds, slots)}
    firsts = {method: calls[0].values for method, calls in given.items()}
    planned = plan_calls(builds, slots, firsts, _DECODE_STEPS, None, runner.takes_one_call)
    first = [given[call.method][0] if call.method in given else call._replace(repeat=1) for call in planned]
    again = [call for call in first if call.method not in decoders or call.method in given]
    more = [call for calls in given.values() for call in calls[1:]]
    for call in (each for _ in range(_CALLS - 1) for each in again):
        if call.method not in given:
            more.append(drawn(call, slots, random))
        elif len(given[call.method]) == 1 and not runner.takes_one_call:
            more.append(call)
    yield first if runner.takes_one_call else first + more
    if runner.takes_one_call:
        yield from ([call] for call in more)
    # A drawn position could lie past the end of a context that was shortened, so decoders have probes of their own.
    for call in (each for each in again if each.method not in decoders):
        own = [each for each in slots[call.method] if isinstance(each, TensorSlot)]
        if call.method in given:
            yield [drawn(call, slots, random)]
        # Masks that hide some positions, and then all.
        for most in (1, 0) if any(map(_may_be_mask, own)) else ():
            yield [drawn(call, slots, random, most=most)]
        for sizes in _smaller_sizes(own):
            smaller = drawn(call, slots, random, sizes, None if max(sizes.values()) <= 2 else 1)
            yield [smaller] if runner.takes_one_call else [smaller, call]
    for decoder in (each for each in decoders.values() if each.tokens.is_bound):
        call = next(each for each in first if each.method == decoder.method)
        for length in (decoder.length, 1):
            tokens = generate(decoder.tokens, (decoder.tokens.dims[0], length, *decoder.tokens.dims[2:]), random)
            yield [call._replace(values=[tokens, np.arange(min(length, decoder.positions.dims[0]))])]


def _smaller_sizes(slots: list[TensorSlot]) -> Iterator[dict[tuple[int, int], int]]:
    """By axis and bound. A file does not say which sizes vary, so equal bounds shrink together, and then each alone."""
    places = sorted(
        {(axis, size) for each in slots if each.is_bound for axis, size in enumerate(each.dims) if size > 1}
    )
    together = (tuple(each for each in places if each[1] == bound) for _, bound in places)
    for group in dict.fromkeys([*together, *((each,) for each in places)]):
        bound = group[0][1]
        yield from (dict.fromkeys(group, size) for size in sorted({min(2, bound - 1), (bound + 1) // 2}))


def _may_be_mask(slot: TensorSlot) -> bool:
    return not is_fractional(slot) and not slot.vocabulary


def drawn(
    call: MethodCall,
    slots: Mapping[str, list[Slot]],
    random: np.random.Generator,
    sizes: Mapping[tuple[int, int], int] | None = None,
    most: int | None = None,
) -> MethodCall:
    """New inputs. `sizes` replaces bounds, and `most` is the largest number in what may be a mask."""
    values = []
    for slot in slots[call.method]:
        if not isinstance(slot, TensorSlot):
            values.append(slot.value)
            continue
        dims = tuple((sizes or {}).get(each, each[1]) for each in enumerate(slot.dims)) if slot.is_bound else slot.dims
        is_mask = most is not None and _may_be_mask(slot)
        values.append(random.integers((most or 0) + 1, size=dims) if is_mask else generate(slot, dims, random))
    return call._replace(values=values)


def run_sessions(
    runner: Runner, build: Build, sessions: list[Session], folder: Path, limit_s: float
) -> list[Outputs | RunnerError]:
    own = Path(tempfile.mkdtemp(dir=folder))
    if runner.python:
        return _run_in_python(runner, build, sessions, own, limit_s)
    results: list[Outputs | RunnerError] = []
    for number, session in enumerate(sessions):
        try:
            results.append(logged_session(runner, build, session, own / str(number), limit_s))
        except RunnerError as error:
            results.append(error)
    return results


def logged_session(runner: Runner, build: Build, session: Session, folder: Path, limit_s: float) -> Outputs:
    groups = [[call] for call in session] if runner.takes_one_call else [session]
    return [
        each for at, calls in enumerate(groups) for each in _logged(runner, build, calls, folder / str(at), limit_s)
    ]


def _run_in_python(
    runner: Runner, build: Build, sessions: list[Session], folder: Path, limit_s: float
) -> list[Outputs | RunnerError]:
    """One process takes all sessions, and writes the outputs itself: a trace would hold every inner tensor too."""
    program, data = copy_build(build, folder, with_record=False)
    folders = [folder / str(number) for number in range(len(sessions))]
    for session, own in zip(sessions, folders, strict=True):
        write_calls(session, build, own)
    words = [
        str(runner.python),
        runtime_script.__file__,
        runtime_script.OUTPUTS,
        str(program),
        ",".join(map(str, data)),
    ]
    ending = run_process([*words, *map(str, folders)], 1, log := folder / "output", limit_s)
    results: list[Outputs | RunnerError] = []
    for session, own in zip(sessions, folders, strict=True):
        if (own / "outputs.json").is_file():
            results.append(list(read_outputs(own)))
        else:
            methods = listed(dict.fromkeys(repr(call.method) for call in session))
            problem = f"its process {ending.problem}" if ending.problem else f"the runtime could not run {methods}."
            results.append(
                RunnerError(
                    f"The {build.side}, {build.name}: {problem}{runner.advice(ending.status)} {last_output(log)}"
                )
            )
    return results


def read_outputs(folder: Path) -> Iterator[list[Elements]]:
    """Those that the default runner wrote, for one call after another."""
    return ([_elements(each, folder) for each in call] for call in json.loads((folder / "outputs.json").read_text()))


def _held(dtype: str, dims: Sequence[int], data: bytes) -> Elements:
    return Elements(dtype, tuple(dims), Extent(MemorySource(data, ""), 0, len(data)))


def _elements(described: Any, folder: Path) -> Elements:
    if isinstance(described, dict):
        return _held(described["dtype"], described["dims"], (folder / described["file"]).read_bytes())
    is_number = isinstance(described, bool | int | float)
    array = np.array(described) if is_number else np.frombuffer(repr(described).encode(), np.uint8)
    return _held(array.dtype.name, array.shape, array.tobytes())


def _logged(runner: Runner, build: Build, calls: Session, folder: Path, limit_s: float) -> Outputs:
    """Another runner gives its outputs through a trace and its debug buffer."""
    (folder / "traces").mkdir(parents=True)
    recorder = Recorder(runner, build, folder / "traces", folder / "scratch", 1, limit_s)
    methods = list(dict.fromkeys(call.method for call in calls))
    by_method: dict[str | None, Outputs] = {method: [] for method in methods}
    for path in recorder.log_values(recorder.prepare(methods, calls, 1), len(calls)):
        logged = capabilities_of(load(path, program=build.program, debug_buffer=path.with_suffix(".bin"))).logged
        for run in (read() for _, read in logged().executions) if logged else ():
            by_method[run.method].append(
                [_held(each.elements.dtype, each.elements.dims, each.elements.raw()) for each in run.outputs]
            )
    if any(len(by_method[method]) != sum(call.method == method for call in calls) for method in methods):
        raise RunnerError(f"The {build.side}'s runner did not log each of the requested calls exactly once.")
    return [by_method[call.method].pop(0) for call in calls]
