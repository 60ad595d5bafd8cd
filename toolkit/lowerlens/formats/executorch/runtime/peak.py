"""The peak RAM of a program, measured on the real runtime."""

import json
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from lowerlens.base.errors import RunnerError
from lowerlens.formats.executorch.pte.program import Program
from lowerlens.formats.executorch.runtime import peak_script
from lowerlens.formats.executorch.runtime.builds import Build, copy_build, runnable
from lowerlens.formats.executorch.runtime.calls import MethodCall, plan_calls, write_calls
from lowerlens.formats.executorch.runtime.runners import Runner, last_output, run_process, unwinding_on_signals
from lowerlens.formats.executorch.runtime.signatures import chosen_methods, slots_of


class MeasuredPeak(NamedTuple):
    # How far the peak of resident memory grew, less the runtime's code and the caller's inputs.
    peak_bytes: int
    # The `loader=` of `Program.ram` that estimates this. The weight cache is off.
    loader: str


def measure_peak(
    subject: Program | Build, runner: Runner, calls: list[MethodCall] | None = None, limit_s: float = 600
) -> MeasuredPeak | None:
    """One fresh process makes each call once; by default one of each method, on its largest inputs.

    None where that cannot be measured: with a runner of the user's own, or on another system than Linux.
    """
    if runner.python is None or sys.platform != "linux":
        return None
    with unwinding_on_signals(), tempfile.TemporaryDirectory() as name:
        folder, build = Path(name), subject
        if not isinstance(build, Build):
            build = runnable(build, "program")
        if calls is None:
            slots = {method: slots_of(build, method) for method in chosen_methods([build], None)}
            calls = plan_calls([build], slots, {}, 1, None, is_one_call=True)
        program, data = copy_build(build, folder, with_record=False)
        write_calls(calls, build, inputs := folder / "inputs")
        result, log = folder / "peak.json", folder / "output"
        words = [runner.python, peak_script.__file__, program, ",".join(map(str, data)), inputs, result]
        ending = run_process(list(map(str, words)), 1, log, limit_s)
        if ending.status == peak_script.NO_PROCFS:
            return None
        if ending.problem:
            raise RunnerError(
                f"{build.name}: the process that was to measure its RAM {ending.problem}"
                f"{runner.advice(ending.status)} {last_output(log)}"
            )
        return MeasuredPeak(**json.loads(result.read_text()))
