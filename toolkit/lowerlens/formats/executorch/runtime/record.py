"""`record`: from two programs to two folders of traces."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lowerlens.base.arguments import PathLike, as_integer, as_path, check_positive
from lowerlens.base.errors import RunnerError, UsageError
from lowerlens.base.progress import counting, with_progress, working
from lowerlens.formats.executorch.runtime.builds import SIDES, open_builds
from lowerlens.formats.executorch.runtime.calls import MethodCall, first_calls, plan_calls
from lowerlens.formats.executorch.runtime.folders import VALUE_FOLDERS, staging
from lowerlens.formats.executorch.runtime.inner_values import has_short_floats, log_every_value
from lowerlens.formats.executorch.runtime.inputs import align_inputs, arrange, inputs_by_method
from lowerlens.formats.executorch.runtime.runners import choose_runner, unwinding_on_signals
from lowerlens.formats.executorch.runtime.signatures import chosen_methods, shared_slots
from lowerlens.formats.executorch.runtime.turns import Recorder


@with_progress("Recording")
def record(
    baseline: Any,
    candidate: Any,
    out: PathLike,
    processes: int = 5,
    runs: int = 30,
    inputs: Any = None,
    python: PathLike | None = None,
    command: str | Sequence[PathLike] | None = None,
    *,
    method: str | Sequence[str] | None = None,
    tokens: int | None = None,
    values: bool = False,
    threads: int = 1,
    timeout_s: float = 600,
    overwrite: bool = False,
    progress: bool | None = None,
) -> tuple[Path, Path]:
    """Run two ExecuTorch programs in turns, in fresh processes, and write a folder of traces for each.

    Args:
        baseline: A .pte or .bpte, in any form that `load` takes; or a list of it with its .ptd files and its
            .etrecord.
        candidate: The same for the other side.
        out: Where `baseline` and `candidate` are written. They appear once all processes have ended well.
        processes: How many processes run each side.
        runs: How often a process runs each method.
        inputs: An array or a torch tensor, a list of them, a dict of them by the names of the arguments, a .npy, .npz
            or .bpte file, or a dict of those by method. A method without any gets a bundled side's first test case
            if `inputs` is None, and otherwise inputs made from the shapes with a fixed seed.
        python: The Python, or the environment, that has ExecuTorch. By default this one.
        command: Another runner, as a string or a list of words, run without a shell. It must write `{trace}`, and can
            be given `{program}`, `{data}`, `{method}`, `{runs}`, `{threads}`, `{inputs}`, `{input_files}`, `{side}`
            and `{process}`. With `{method}`, it is started once for each method.
        method: The method to run, or several. By default all that have instructions.
        tokens: The length of a language model's prompt. By default 64, or less to fit a run and half of its context.
        values: Also record the first call of every method with its tensors, in `baseline_values` and
            `candidate_values`, for `accuracy`. That run is of a copy whose inner tensors are exposed. A command must
            then have `{debug_buffer}`, which is empty when it is timed.
        threads: The size of the runtime's thread pool.
        timeout_s: How long one process may take.
        overwrite: Replace the files that an earlier recording wrote in `out`, its values too. Other files stay.
        progress: Whether a terminal or a notebook shows the progress. By default it does after a second.

    Returns:
        The two folders, as `review` takes them.

    Raises:
        UsageError: An argument is wrong, or the sides cannot take the same inputs.
        RunnerError: The runtime is missing, or a process failed, hung or left no trace of the methods asked for.
        LowerlensError: A file is missing or damaged, or `out` is in use or cannot be written.
    """
    folder = as_path(out, "out")
    counts = {"processes": processes, "runs": runs, "threads": threads} | ({} if tokens is None else {"tokens": tokens})
    for name, count in counts.items():
        as_integer(count, name)
        check_positive(count, name)
    check_positive(timeout_s, "timeout_s")
    runner = choose_runner(python, command)
    if not runner.takes_inputs and (inputs is not None or tokens is not None):
        raise UsageError("command has neither {inputs} nor {input_files}, so inputs= and tokens= would not reach it.")
    if values and "debug_buffer" not in runner.placeholders:
        raise UsageError("values= needs a command with {debug_buffer}, the file that the runner writes the tensors to.")
    builds = open_builds(dict(zip(SIDES, (baseline, candidate), strict=True)))
    runner.check(builds)
    methods = chosen_methods(builds, method)
    builds, names = align_inputs(builds, methods)
    slots = {name: shared_slots(builds, name) for name in methods}
    flat = inputs_by_method(inputs, builds, methods, is_chosen=method is not None)
    given = {name: arrange(items, slots[name], names[name], name) for name, items in flat.items()}
    calls = plan_calls(builds, slots, given, int(runs), tokens, runner.takes_one_call) if runner.takes_inputs else []

    with (
        unwinding_on_signals(),
        staging(folder, [*SIDES, *(VALUE_FOLDERS if values else ())], methods, overwrite) as stage,
        _scratch(stage) as scratch,
    ):
        turns, failures = [], list[RunnerError]()
        for build, logged in zip(builds, VALUE_FOLDERS, strict=True):
            if values:
                # In a folder of its own, since a review must not take it for a timed process.
                recorder = Recorder(runner, build, stage / logged, scratch / logged, int(threads), timeout_s)
                failures += _log_values(recorder, methods, first_calls(calls))
            recorder = Recorder(runner, build, stage / build.side, scratch / build.side, int(threads), timeout_s)
            turns.append((recorder, recorder.prepare(methods, calls, int(runs))))
        with counting(2 * processes, "processes") as turns_taken:
            for process in range(1, processes + 1):
                # Whatever a first or a second place costs, both sides pay it alike.
                for recorder, jobs in turns if process % 2 else turns[::-1]:
                    with working(f"{recorder.build.side} {process}"):
                        recorder.take_turn(jobs, process)
                    turns_taken.done += 1
    if failures:
        raise RunnerError(f"The times were recorded in {folder}, but not all values. {failures[0]}") from failures[0]
    return folder / SIDES[0], folder / SIDES[1]


def _log_values(recorder: Recorder, methods: list[str], calls: list[MethodCall]) -> list[RunnerError]:
    """A runner that cannot log a half-precision build can still time it, so that failure waits until the end."""
    try:
        log_every_value(recorder, methods, calls)
    except RunnerError as error:
        if not has_short_floats(recorder.build.pte):
            raise
        for path in recorder.folder.iterdir():
            path.unlink()
        return [RunnerError(str(error).replace(" Nothing was recorded.", ""))]
    return []


@contextmanager
def _scratch(stage: Path) -> Iterator[Path]:
    """{input_files} has commas between its paths, so they cannot lie under a folder that has one in its name."""
    with tempfile.TemporaryDirectory(dir=None if "," in str(stage) else stage) as folder:
        yield Path(folder)
