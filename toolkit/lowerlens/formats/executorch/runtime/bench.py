"""Many programs with one signature, run on the same calls for their outputs or their time."""

import json
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lowerlens.base.errors import RunnerError
from lowerlens.formats.executorch.pte.program import Program, contents_of
from lowerlens.formats.executorch.runtime import runtime_script
from lowerlens.formats.executorch.runtime.batches import given_calls
from lowerlens.formats.executorch.runtime.builds import Build
from lowerlens.formats.executorch.runtime.calls import MethodCall, find_decoders, first_calls, plan_calls, write_calls
from lowerlens.formats.executorch.runtime.inputs import input_names
from lowerlens.formats.executorch.runtime.outputs import checked_runner, drawn, logged_session, read_outputs
from lowerlens.formats.executorch.runtime.runners import Runner, Server, last_output, serving, unwinding_on_signals
from lowerlens.formats.executorch.runtime.signatures import slots_of
from lowerlens.formats.executorch.runtime.turns import Recorder
from lowerlens.formats.loader import load
from lowerlens.models.logged import Elements
from lowerlens.wire.source import Extent

# For a runner that records: the processes of each program, and the runs of each.
_TURNS, _RUNS = 3, 10
# A language model's calls are of few shapes, but a user's batches may each have their own.
_TIMED_SHAPES = 3


class Batches(NamedTuple):
    calls: list[MethodCall]
    # The methods for which none were given.
    seeded: list[str]
    # A call can depend on those before it.
    has_state: bool


def _build(program: Program) -> Build:
    return Build("program", program)


def plan_batches(program: Program, inputs: Any, count: int) -> Batches:
    """The user's, and `count` seeded ones for each other method. The program holds all its weights."""
    build, contents = _build(program), contents_of(program)
    slots = {each.name: slots_of(build, each.name) for each in contents.running_methods}
    names = {each.name: input_names(each, contents.context.record) for each in contents.running_methods}
    given = given_calls(inputs, [build], slots, names)
    others = {method: each for method, each in slots.items() if method not in given}
    decoders, random = {each.method for each in find_decoders([build], others)}, np.random.default_rng(1)
    calls = [call for own in given.values() for call in own]
    for call in plan_calls([build], others, {}, count, None, False):
        calls += (
            [call] if call.method in decoders else [drawn(call._replace(repeat=1), slots, random) for _ in range(count)]
        )
    return Batches(calls, list(others), any(contents.flow(each).state for each in contents.running_methods))


class Bench:
    """Keeps the outputs of each name until that name is used again, and no program after its run."""

    def __init__(self, program: Program, runner: Runner, server: Server | None, folder: Path, limit_s: float) -> None:
        self._build, self._runner, self._server = _build(program), runner, server
        self._folder, self._limit_s = folder, limit_s

    def _new_folder(self, name: str) -> Path:
        shutil.rmtree(folder := self._folder / name, ignore_errors=True)
        folder.mkdir()
        return folder

    def _ask(self, task: str, programs: Sequence[Program], calls: list[MethodCall], result: Path) -> None:
        assert self._server
        folder = self._new_folder("programs")
        write_calls(calls, self._build, result.parent)
        paths = [folder / f"{number}.pte" for number in range(len(programs))]
        for path, source in zip(paths, (contents_of(each).source for each in programs), strict=True):
            # A safe save would wait for the disk, and this file is gone in a second.
            with path.open("wb") as file:
                file.writelines(Extent(source, 0, source.size).chunks())
        words = [paths[0], "", result.parent] if task == runtime_script.OUTPUTS else [result.parent, *paths]
        ending = self._server.ask([task, *map(str, words)], self._limit_s)
        shutil.rmtree(folder)
        if not result.is_file():
            problem = f"its process {ending.problem}" if ending.problem else "the runtime could not run it."
            raise RunnerError(
                f"{self._build.name}, {'as it is' if programs == [self._build.program] else 'in a trial'}: {problem}"
                f"{self._runner.advice(ending.status)} {last_output(self._server.log)}"
            )

    def outputs(self, program: Program, calls: list[MethodCall], name: str) -> Callable[[], Iterator[list[Elements]]]:
        """Gives a way to read them a call at a time, since a language model's logits are large."""
        folder = self._new_folder(name)
        if self._server is None:
            found = logged_session(self._runner, _build(program), calls, folder, self._limit_s)
            shutil.rmtree(folder)
            return partial(iter, found)
        self._ask(runtime_script.OUTPUTS, [program], calls, folder / "calls" / "outputs.json")
        return partial(read_outputs, folder / "calls")

    def times_ns(self, programs: Sequence[Program], calls: list[MethodCall]) -> list[float]:
        """They take turns. Each gets the sum of its least times for one call of each method and shape."""
        folder = self._new_folder("times")
        if self._server is None:
            return self._recorded_times(programs, first_calls(calls), folder)
        shapes = {(call.method, *map(np.shape, call.values)): call for call in reversed(calls)}
        by_method = ([each for each in shapes.values() if each.method == first.method] for first in first_calls(calls))
        timed = [call for own in by_method for call in own[-_TIMED_SHAPES:]]
        self._ask(runtime_script.TIMES, programs, timed, result := folder / "calls" / "times.json")
        return [1e9 * each for each in json.loads(result.read_text())]

    def _recorded_times(self, programs: Sequence[Program], calls: list[MethodCall], folder: Path) -> list[float]:
        methods, repeated = [call.method for call in calls], [call._replace(repeat=_RUNS) for call in calls]
        recorders = []
        for number, program in enumerate(programs):
            (own := folder / str(number)).mkdir()
            recorder = Recorder(self._runner, _build(program), own, own / "scratch", 1, self._limit_s)
            recorders.append((recorder, recorder.prepare(methods, repeated, _RUNS)))
        for turn in range(_TURNS):
            for recorder, jobs in recorders:
                recorder.take_turn(jobs, turn)
        times = []
        for recorder, _ in recorders:
            traces = (load(path, program=recorder.build.program).runs for path in recorder.folder.glob("*.etdp"))
            sums = (runs[runs["executes"]].groupby("method")["duration_ns"].min().sum() for runs in traces)
            times.append(float(min(sums)))
        shutil.rmtree(folder)
        return times


@contextmanager
def open_bench(program: Program, runner: Runner, limit_s: float) -> Iterator[Bench]:
    """ExecuTorch's Python runtime takes seconds to start, so one process runs all trials."""
    checked_runner(runner)
    with unwinding_on_signals(), tempfile.TemporaryDirectory(prefix="lowerlens-") as name, ExitStack() as stack:
        server = stack.enter_context(serving(runner.python, Path(name, "output"))) if runner.python else None
        yield Bench(program, runner, server, Path(name), limit_s)
