"""`record`: from two programs to two folders of traces."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lowerlens.base.arguments import PathLike, as_path
from lowerlens.base.errors import RunnerError, UsageError
from lowerlens.base.progress import with_progress
from lowerlens.formats.executorch.runtime.builds import SIDES
from lowerlens.formats.executorch.runtime.calls import MethodCall, first_calls
from lowerlens.formats.executorch.runtime.folders import VALUE_FOLDERS, staging
from lowerlens.formats.executorch.runtime.inner_values import has_short_floats, log_every_value
from lowerlens.formats.executorch.runtime.recording import plan_recording, scratch_in, take_turns
from lowerlens.formats.executorch.runtime.runners import unwinding_on_signals
from lowerlens.formats.executorch.runtime.turns import Recorder


@with_progress("Recording")
def record(
    baseline: Any,
    candidate: Any,
    out: PathLike,
    processes: int | None = None,
    runs: int = 30,
    inputs: Any = None,
    python: PathLike | None = None,
    command: str | Sequence[PathLike] | None = None,
    *,
    method: str | Sequence[str] | None = None,
    tokens: int | None = None,
    values: bool = False,
    threads: int = 1,
    settle_s: float | None = None,
    timeout_s: float = 600,
    overwrite: bool = False,
    progress: bool | None = None,
) -> tuple[Path, Path]:
    """Run two ExecuTorch programs in turns, in fresh processes, and write a folder of traces for each.

    Each folder also keeps the outputs of every method, for `review` to compare. Those outputs can reveal something of
    your inputs.

    Args:
        baseline: A .pte or .bpte, in any form that `load` takes; or a list of it with its .ptd files and its
            .etrecord.
        candidate: The same for the other side.
        out: Where `baseline` and `candidate` are written. They appear once all processes have succeeded.
        processes: How many processes run each side. By default five, and more until the verdict is firm.
        runs: How often a process runs each method.
        inputs: An array or a torch tensor, a list of them, a dict of them by the names of the arguments, a .npy, .npz
            or .bpte file, or a dict of those by method. If `inputs` is None and a side is a bundle, its first test case
            is used. Any other method without inputs gets them made from its shapes, with a fixed seed. If there are
            several batches, the first is timed, and the outputs of all are kept.
        python: The Python, or the environment, that has ExecuTorch. By default this one.
        command: Another runner, as a string or a list of words, run without a shell. It must write `{trace}`, and can
            be given `{program}`, `{data}`, `{method}`, `{runs}`, `{threads}`, `{inputs}`, `{input_files}`, `{side}`
            and `{process}`. With `{method}`, it is started once for each method. It gives outputs only if it has
            `{debug_buffer}` and takes inputs.
        method: The method to run, or several. By default all that have instructions.
        tokens: The length of a language model's prompt. By default 64, or less if that exceeds what one run takes or
            half of the context.
        values: Also record the first call of every method with its tensors, in `baseline_values` and
            `candidate_values`, for `accuracy`. That run uses a copy of the program whose inner tensors are exposed. A
            command must then have `{debug_buffer}`, which is empty in the timed runs.
        threads: The size of the runtime's thread pool.
        settle_s: For how many seconds to add processes while the verdict is in doubt. By default 300, or none if
            `processes` is given.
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
    plan = plan_recording(
        dict(zip(SIDES, (baseline, candidate), strict=True)),
        inputs,
        python,
        command,
        method=method,
        tokens=tokens,
        processes=processes,
        settle_s=settle_s,
        runs=runs,
        threads=threads,
        timeout_s=timeout_s,
    )
    if values and "debug_buffer" not in plan.runner.placeholders:
        raise UsageError("values= needs a command with {debug_buffer}, the file that the runner writes the tensors to.")
    with (
        unwinding_on_signals(),
        staging(folder, [*SIDES, *(VALUE_FOLDERS if values else ())], plan.methods, overwrite) as stage,
        scratch_in(stage) as scratch,
    ):
        failures: list[RunnerError] = []
        # In folders of their own, since a review must not take them for timed processes.
        for build, logged in zip(plan.builds, VALUE_FOLDERS, strict=True) if values else ():
            recorder = Recorder(plan.runner, build, stage / logged, scratch / logged, plan.threads, timeout_s)
            failures += _log_values(recorder, plan.methods, first_calls(plan.calls))
        take_turns(plan, [stage / side for side in SIDES], scratch)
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
