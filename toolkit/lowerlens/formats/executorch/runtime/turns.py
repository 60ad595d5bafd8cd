"""Run one side's processes: give each its arguments, check that its trace is the right one, and keep the results."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from lowerlens.base.artifact import capabilities_of, load_findings
from lowerlens.base.errors import LowerlensError, RunnerError, UsageError
from lowerlens.base.findings import CUT_OFF
from lowerlens.base.units import counted, listed, printable
from lowerlens.formats.executorch.etdump.joining import join_traces
from lowerlens.formats.executorch.etdump.reader import RunMark
from lowerlens.formats.executorch.etdump.trace import Trace
from lowerlens.formats.executorch.pte.method import Method
from lowerlens.formats.executorch.pte.program import contents_of
from lowerlens.formats.executorch.runtime.builds import Build, copy_build
from lowerlens.formats.executorch.runtime.calls import MethodCall, marks_of, smaller_inputs, write_calls
from lowerlens.formats.executorch.runtime.runners import Runner, last_output, run_process
from lowerlens.formats.loader import load
from lowerlens.models.logged import LoggedRun
from lowerlens.wire.source import Extent, open_source

_HOW_TO_CHOOSE = (
    "The command must run the method that {method} names, as executor_runner does with --method_name={method}."
)


class UnfitTraceError(Exception):
    """Its text ends a sentence about the process that was to write the trace."""


class UnusableRunnerError(RunnerError):
    """No program is at fault, and none would run."""


class Request(NamedTuple):
    """What one process is asked to run."""

    methods: list[str]
    # The method of each execution, if the runner is told. Otherwise only its trace can say what it ran.
    executions: list[str] | None
    # By method, what each of its executions is given, if the runner takes inputs.
    marks: dict[str, list[RunMark]]


class Checked(NamedTuple):
    path: Path
    # For each execution, by the number of its block.
    marks: dict[int, RunMark]
    # Without them, a reader would have to guess.
    needs_marks: bool


def check_trace(path: Path, build: Build, request: Request) -> Checked:
    if not path.is_file():
        raise UnfitTraceError("exited normally but wrote no trace. Its runtime must be built with the event tracer.")
    trace = _usable(path, build)
    runs = trace.runs[trace.runs["executes"]]
    if runs.empty:
        raise UnfitTraceError("wrote a trace that holds no run.")
    codes = {finding.code for finding in load_findings(trace)}
    is_unsure = bool(runs["method"].isna().any()) or "methods_inferred" in codes
    if needs_names := is_unsure and request.executions is not None:
        runs = _as_told(path, build, request, len(runs))
    if runs["method"].isna().any():
        raise UnfitTraceError(f"wrote a trace that does not tell which of its methods ran. {_HOW_TO_CHOOSE}")
    if set(ran := list(runs["method"].unique())) != set(request.methods):
        raise UnfitTraceError(
            f"ran {listed(map(repr, ran))}, but should have run {listed(map(repr, request.methods))}. {_HOW_TO_CHOOSE}"
        )
    marks: dict[int, RunMark] = {}
    for name in ran:
        own, planned = runs.loc[runs["method"] == name, "run"].tolist(), request.marks.get(name, [])
        if len(planned) != len(own):  # A runner may warm up, and then only calls that are all alike are known.
            planned = [planned[0] if len(set(planned)) == 1 else RunMark(name)] * len(own)
        marks |= zip(own, planned, strict=True)
    return Checked(path, marks, needs_names or any(mark.tokens or mark.shapes for mark in marks.values()))


def _usable(path: Path, build: Build, method: Sequence[str] | None = None) -> Trace:
    try:
        trace: Trace = load(path, program=build.program, method=method)
        _ = trace.runs
    except LowerlensError as error:
        error.file = None  # The file is about to go.
        raise UnfitTraceError(f"wrote a trace that cannot be used. It {printable(str(error))}") from error
    for finding in load_findings(trace):
        if finding.severity == "error" or finding.code in (CUT_OFF, "run_incomplete"):
            raise UnfitTraceError(f"wrote a trace that cannot be used. {printable(finding.message)}")
    return trace


def _as_told(path: Path, build: Build, request: Request, count: int) -> pd.DataFrame:
    """Where ops do not tell methods apart, the runs must be as many as were asked for, and each must fit its method."""
    told = request.executions or []
    is_as_planned = count == len(told)
    if is_as_planned or len(request.methods) == 1:
        trace = _usable(path, build, method=told if is_as_planned else request.methods)
        # A runner may warm up. But if it also loaded a second method, the further runs may be of that one.
        if is_as_planned or all(finding.code != "methods_pooled" for finding in load_findings(trace)):
            return trace.runs[trace.runs["executes"]]
    raise UnfitTraceError(
        f"made {counted(count, 'run')} where {len(told):,} of {listed(map(repr, request.methods))} were asked for. "
        "Methods of the program have the same ops, so the trace does not tell which ran."
    )


def write_turn(parts: Sequence[Checked], build: Build, target: Path) -> None:
    """A review treats each file as one process, so join the processes that each ran one method into one file."""
    if len(parts) == 1 and not parts[0].needs_marks:
        parts[0].path.rename(target)
        return
    data = join_traces(contents_of(build.program), [(open_source(part.path, "trace"), part.marks) for part in parts])
    for part in parts:
        part.path.unlink()
    target.write_bytes(data)


# The runtime aligns each logged tensor. Room is given for each to be logged this often.
_ALIGNMENT_BYTES, _LOGGINGS = 64, 4


class Job(NamedTuple):
    """One process of a turn."""

    request: Request
    # What fills the runner's placeholders, but for those that differ from turn to turn.
    fields: dict[str, str]


@dataclass(frozen=True)
class Recorder:
    """Runs one side into one folder."""

    runner: Runner
    build: Build
    folder: Path
    # For what the runner needs and the recording does not keep.
    scratch: Path
    threads: int
    limit_s: float
    keeps_record: bool = True
    # By method, the bytes of the tensors that were exposed.
    inner_bytes: Mapping[str, int] = field(default_factory=dict)

    def prepare(self, methods: list[str], calls: list[MethodCall], runs: int) -> list[Job]:
        """Copy the program, and write the inputs of each process of a turn."""
        program, data = copy_build(self.build, self.folder, self.keeps_record)
        self.scratch.mkdir()
        jobs = []
        for number, group in enumerate(self.runner.processes_for(methods)):
            own, inputs = [call for call in calls if call.method in group], self.scratch / str(number)
            files = write_calls(own, self.build, inputs)
            fields = {
                "program": str(self._sized(program, own[0], inputs) if self.runner.takes_one_call else program),
                "data": ",".join(map(str, data)),
                "method": ",".join(group),
                "runs": str(runs),
                "threads": str(self.threads),
                "inputs": str(inputs),
                "input_files": ",".join(map(str, files)),
                "side": self.build.side,
            }
            planned = [call.method for call in own for _ in range(call.repeat)] or group * runs
            marks: dict[str, list[RunMark]] = {}
            for call, mark in zip(own, marks_of(own, self.build), strict=True):
                marks.setdefault(call.method, []).extend([mark] * call.repeat)
            jobs.append(Job(Request(group, planned if self.runner.is_told_methods else None, marks), fields))
        return jobs

    def _sized(self, program: Path, call: MethodCall, folder: Path) -> Path:
        """executor_runner takes each input file at its bound, so for smaller ones it gets a copy with lower bounds."""
        if not (dims := smaller_inputs(call, self.build)):
            return program
        copy = Path(shutil.copy(program, folder))
        with copy.open("r+b") as file:
            for offset, data in bound_patches(contents_of(self.build.pte).method(call.method), dims).items():
                file.seek(offset)
                file.write(data)
        return copy

    def take_turn(self, jobs: list[Job], process: int) -> Path:
        name = f"{self.build.stem}.{process}"
        parts = [self._run(job, process, self.folder / f"{part}.etdp") for job, part in _named(jobs, name)]
        write_turn(parts, self.build, trace := self.folder / f"{name}.etdp")
        return trace

    def log_values(self, jobs: list[Job], calls: int = 1) -> list[Path]:
        """Each process leaves a trace, and a debug buffer of the same name. It runs a method at most `calls` times."""
        # The buffer's size tells the runner how much room to reserve. A tensor is logged only once, except as a
        # delegate's input.
        tensors = self.build.program.tensors.query("storage != 'constant'")
        traces = []
        for job, name in _named(jobs, f"{self.build.stem}.0"):
            path, buffer = self.folder / f"{name}.etdp", self.folder / f"{name}.bin"
            sizes = tensors.loc[tensors["method"].isin(job.request.methods), "size_bytes"].fillna(0)
            # Nothing reads an exposed tensor, so it is logged only once.
            spared = (_LOGGINGS - 1) * sum(self.inner_bytes.get(name, 0) for name in job.request.methods)
            with buffer.open("wb") as file:
                file.truncate(calls * (_LOGGINGS * int((sizes + _ALIGNMENT_BYTES).sum()) - spared))
            write_turn([self._run(job, 0, path, buffer)], self.build, path)
            os.truncate(buffer, self._logged_bytes(path, buffer, job.request.methods))
            traces.append(path)
        return traces

    def _run(self, job: Job, process: int, trace: Path, buffer: Path | None = None) -> Checked:
        log = self.scratch / "output"
        own = {"trace": str(trace), "process": str(process), "debug_buffer": str(buffer or "")}
        ending = run_process(self.runner.words(job.fields | own), self.threads, log, self.limit_s)
        try:
            if ending.problem:
                raise UnfitTraceError(ending.problem)
            return check_trace(trace, self.build, job.request)
        except UnfitTraceError as problem:
            raise (UnusableRunnerError if self.runner.is_unusable(ending.status) else RunnerError)(
                f"Process {process} of the {self.build.side}, {self.build.name}, {problem}"
                f"{self.runner.advice(ending.status)} Nothing was recorded. {last_output(log)}"
            ) from None

    def _logged_bytes(self, path: Path, buffer: Path, methods: list[str]) -> int:
        """How much of the buffer is in use. Raises unless it holds the tensors of each method."""
        trace = load(path, program=self.build.program, debug_buffer=buffer)
        logged = capabilities_of(trace).logged
        runs = [read() for _, read in logged().executions] if logged and len(trace.values) else []
        # A plain number is in the trace itself.
        extents = [each.elements.data for run in runs for each in (*run.tensors, *run.outputs)]
        extents = [each for each in extents if not callable(each)]
        if missing := [name for name in methods if all(run.method != name for run in runs)]:
            problem = f"logged no tensors of {listed(map(repr, missing))}"
        elif not all(isinstance(each, Extent) for each in extents):
            problem = "did not write all the tensors that it logged"
        elif wrong := [run.method for run in runs if not self._has_its_shapes(run)]:
            problem = f"should have run {wrong[0]!r}, but logged outputs whose shapes differ from that method's"
        else:
            return max((each.offset + each.size for each in extents if isinstance(each, Extent)), default=0)
        raise RunnerError(f"The {self.build.side}'s runner {problem}. Nothing was recorded.")

    def _has_its_shapes(self, run: LoggedRun) -> bool:
        """Methods with the same ops mostly differ in their shapes, which a trace has only for logged tensors."""
        tensors = self.build.program.tensors
        outputs = tensors[(tensors["method"] == run.method) & tensors["is_output"]]
        shapes = {tuple(each.elements.dims) for each in run.outputs if not callable(each.elements.data)}
        return bool((outputs["dynamism"] != "static").any()) or shapes <= set(outputs["dims"])


def _named(jobs: list[Job], name: str) -> Iterator[tuple[Job, str]]:
    """By number, since a method's name need not be fit for a file."""
    return ((job, name if len(jobs) == 1 else f"{name}.{number}") for number, job in enumerate(jobs, 1))


def bound_patches(method: Method, dims: Mapping[int, tuple[int, ...]]) -> dict[int, bytes]:
    """By offset in the .pte, the bytes that lower the bounds of the inputs at some positions to `dims`.

    The memory plan and every other tensor stay as they are, and are resized as for any smaller input.
    """
    offsets, patches = method.dims_offsets, {}
    for position, sizes in dims.items():
        offset = offsets[method.inputs[position]]
        if list(offsets.values()).count(offset) > 1:
            raise UsageError(
                f"Input {position} of {method.name!r} shares its stored shape with another tensor, so a file cannot "
                f"give it a size below its bound. Give inputs of the full size, or a runner that takes {{inputs}}."
            )
        patches[offset] = np.array(sizes, "<i4").tobytes()
    return patches
