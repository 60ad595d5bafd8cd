"""Runs that log every tensor, those inside XNNPACK too, for `accuracy`. They are never the runs that are timed."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lowerlens.base.arguments import PathLike, check_positive
from lowerlens.base.errors import RewriteError, RunnerError, UsageError
from lowerlens.base.units import listed
from lowerlens.formats.executorch.dtypes import numpy_dtype
from lowerlens.formats.executorch.etdump.reader import root_table
from lowerlens.formats.executorch.etdump.schema import IDENTIFIER, ROOT
from lowerlens.formats.executorch.etdump.trace import Trace
from lowerlens.formats.executorch.etdump.writer import Writer
from lowerlens.formats.executorch.optimizer.exposing import exposed, returning_everything
from lowerlens.formats.executorch.pte.program import Program, contents_of
from lowerlens.formats.executorch.runtime import runtime_script
from lowerlens.formats.executorch.runtime.builds import SIDES, Build, open_builds
from lowerlens.formats.executorch.runtime.calls import MethodCall, first_calls, plan_calls
from lowerlens.formats.executorch.runtime.inputs import align_inputs, arrange, inputs_by_method
from lowerlens.formats.executorch.runtime.runners import (
    Runner,
    choose_runner,
    last_output,
    run_process,
    unwinding_on_signals,
)
from lowerlens.formats.executorch.runtime.signatures import chosen_methods, shared_slots
from lowerlens.formats.executorch.runtime.turns import Job, Recorder
from lowerlens.models.logged import LoggedBuilds, ModelInput
from lowerlens.wire.atomic_file import save_source
from lowerlens.wire.flattree import decode, encode
from lowerlens.wire.source import MemorySource

# ExecuTorch 1.5 damages a trace when it logs a tensor of one of these.
_SHORT_FLOATS = ("float16", "bfloat16")


def has_short_floats(program: Program) -> bool:
    return bool(program.tensors["dtype"].isin(_SHORT_FLOATS).any())


def log_every_value(recorder: Recorder, methods: list[str], calls: list[MethodCall]) -> tuple[Program, list[Path]]:
    """The program that ran, and its traces, each with its debug buffer beside it. Each call is made once."""
    recorder = _exposing(recorder)
    jobs, program = recorder.prepare(methods, calls, 1), recorder.build.pte
    if recorder.runner.python and has_short_floats(program):
        return program, [_log_by_returning(recorder, jobs, calls)]
    most = max((sum(call.method == name for call in calls) for name in methods), default=1)
    return program, recorder.log_values(jobs, max(most, 1))


def _exposing(recorder: Recorder) -> Recorder:
    build = recorder.build
    try:
        program, inner_bytes = exposed(build.pte)
    except RewriteError:  # It has fields that a rewrite would lose, and logs what it can as it is.
        return recorder
    if program is build.pte:
        return recorder
    return replace(recorder, build=build._replace(program=program), inner_bytes=inner_bytes)


def _log_by_returning(recorder: Recorder, jobs: list[Job], calls: list[MethodCall]) -> Path:
    """One process writes a trace without values. In another, each method returns what the first would have logged."""
    [job], build, folder = jobs, recorder.build, Path(jobs[0].fields["inputs"])
    recorder.take_turn(jobs, 0)
    try:
        program, instructions = returning_everything(build.pte)
    except RewriteError:
        program, instructions = build.pte, {}
    path = save_source(contents_of(program).source, recorder.scratch / "returning.pte", False, False)
    words = [recorder.runner.python, runtime_script.__file__, runtime_script.OUTPUTS, path, job.fields["data"], folder]
    ending = run_process(list(map(str, words)), recorder.threads, log := recorder.scratch / "output", recorder.limit_s)
    if not (index := folder / "outputs.json").is_file():
        problem = ending.problem or "could not run its methods."
        raise RunnerError(f"The process for the values of the {build.side}, {build.name}, {problem} {last_output(log)}")
    writer = Writer()
    for call, results in zip(calls, json.loads(index.read_text()), strict=True):
        inner = instructions.get(call.method, [])
        values, count = [_returned(each, folder) for each in results], len(results) - len(inner)
        writer.block("Execute")
        for instruction, value in zip(inner, values[count:], strict=True):
            writer.log_value(value, instruction=instruction)
        for value in values[:count]:
            writer.log_value(value, output=True)
    trace = recorder.folder / f"{build.stem}.0.etdp"
    trace.write_bytes(_with_values(trace.read_bytes(), writer.to_bytes()))
    trace.with_suffix(".bin").write_bytes(writer.debug_buffer)
    return trace


def _returned(described: Any, folder: Path) -> Any:
    if not isinstance(described, dict):
        return None if isinstance(described, str) else described
    return np.fromfile(folder / described["file"], numpy_dtype(described["dtype"])).reshape(described["dims"])


def _with_values(timed: bytes, values: bytes) -> bytes:
    """Each execution of the first trace, followed by the events of a block of the second."""
    trace, logged = (decode(root_table(MemorySource(each, "")))[0] for each in (timed, values))
    executions = (
        block
        for block in trace["runs"]
        if any(each.get("profile", {}).get("name") == b"Method::execute" for each in block.get("events", ()))
    )
    for block, own in zip(executions, logged["runs"], strict=True):
        block["events"] = [*block["events"], *own.get("events", ())]
    return encode(trace, ROOT, IDENTIFIER)


def _logged_traces(runner: Runner, build: Build, calls: list[MethodCall], limit_s: float) -> Iterator[Trace]:
    """In memory, with their debug buffers, and joined with the program that ran."""
    methods = list(dict.fromkeys(call.method for call in calls))
    with unwinding_on_signals(), tempfile.TemporaryDirectory() as name:
        (folder := Path(name, "traces")).mkdir()
        recorder = Recorder(runner, build, folder, Path(name, "scratch"), 1, limit_s, keeps_record=False)
        program, paths = log_every_value(recorder, methods, calls)
        for path in paths:
            trace, buffer = (MemorySource(each.read_bytes(), build.name) for each in (path, path.with_suffix(".bin")))
            yield Trace(trace, program, buffer)


def last_trace(runner: Runner, build: Build, calls: list[MethodCall], limit_s: float) -> Trace:
    """The trace whose last execution is the last call."""
    # A command that is started for each method shares no state between them.
    own = calls if "method" not in runner.placeholders else [each for each in calls if each.method == calls[-1].method]
    [trace] = _logged_traces(runner, build, own, limit_s)
    return trace


def run_logging(
    programs: Sequence[Any],
    inputs: Any,
    python: PathLike | None,
    command: str | Sequence[PathLike] | None,
    methods: list[str] | None,
    timeout_s: float,
) -> LoggedBuilds:
    """The first call of each method of two programs, or of one method of a candidate alone, on equal inputs."""
    check_positive(timeout_s, "timeout_s")
    runner = choose_runner(python, command)
    if not runner.gives_outputs:
        raise UsageError("To log tensors, command needs {debug_buffer}, and {inputs} or {input_files}.")
    builds = open_builds(dict(zip(SIDES[-len(programs) :], programs, strict=True)))
    runner.check(builds)
    chosen = chosen_methods(builds, methods)
    if len(builds) == 1 and len(chosen) > 1:
        raise UsageError(f"An eager model is compared with one method. Name one of {listed(chosen)} in method=.")
    builds, names = align_inputs(builds, chosen)
    slots = {name: shared_slots(builds, name) for name in chosen}
    flat = inputs_by_method(inputs, builds, chosen, is_chosen=methods is not None)
    given = {name: arrange(items, slots[name], names[name], name) for name, items in flat.items()}
    calls = first_calls(plan_calls(builds, slots, given, 1, None, runner.takes_one_call))
    traces = [list(_logged_traces(runner, build, calls, timeout_s)) for build in builds]
    first = zip(names[calls[0].method], calls[0].values, strict=True)
    return LoggedBuilds(traces, chosen, [ModelInput(name.path, value) for name, value in first])
