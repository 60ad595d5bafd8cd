"""Run one program in a fresh process, for its times and the peak of its RAM."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lowerlens.base.arguments import PathLike, check_positive
from lowerlens.base.artifact import label_of
from lowerlens.base.units import format_bytes
from lowerlens.formats.executorch.etdump.trace import Trace
from lowerlens.formats.executorch.pte.program import Program
from lowerlens.formats.executorch.runtime.recording import plan_recording, run_builds
from lowerlens.models.memory.footprint import Ram
from lowerlens.wire.atomic_file import save_source
from lowerlens.wire.source import MemorySource, Source


class ProfiledTrace(Trace):
    """The trace that `profile` gives. It is held in memory, joined with its program.

    Attributes:
        measured_peak_bytes: How much a fresh process's peak resident memory grew while it loaded the program and ran
            each method once, not counting the runtime's code. It is None with another runner, and on systems other than
            Linux.
        estimated_ram: What `ram()` of the program gives for the same loader, with dynamic sizes at their bounds.
    """

    def __init__(
        self, source: Source, program: Program, ns_per_tick: float | None, peak_bytes: int | None, estimate: Ram
    ) -> None:
        self._source, self.measured_peak_bytes, self.estimated_ram = source, peak_bytes, estimate
        super().__init__(source, program, ns_per_tick=ns_per_tick)

    def summary(self) -> dict[str, str]:
        facts, peak, estimate = super().summary(), self.measured_peak_bytes, self.estimated_ram.headline
        measured = "not measured, because that needs Linux and ExecuTorch's Python runtime"
        return facts | {
            "measured RAM": measured if peak is None else f"{format_bytes(peak)} at the peak",
            "estimated RAM": estimate[0].lower() + estimate[1:],
        }

    def save(self, path: PathLike, *, overwrite: bool = False) -> Path:
        """Write the ETDump. `load` joins it again with the program that lies beside it.

        Args:
            path: Where to write.
            overwrite: Replace a file that is there.

        Returns:
            The path.

        Raises:
            LowerlensError: The file exists or cannot be written.
            ArgumentTypeError: `path` is not a path.
        """
        return save_source(self._source, path, overwrite, False)


def profile_program(
    subject: Any,
    inputs: Any,
    *,
    python: PathLike | None,
    command: str | Sequence[PathLike] | None,
    method: str | Sequence[str] | None,
    tokens: int | None,
    runs: int,
    threads: int,
    timeout_s: float,
    ns_per_tick: float | None,
) -> ProfiledTrace:
    if ns_per_tick is not None:
        check_positive(ns_per_tick, "ns_per_tick")
    plan = plan_recording(
        {"subject": subject},
        inputs,
        python,
        command,
        method=method,
        tokens=tokens,
        processes=1,
        runs=runs,
        threads=threads,
        timeout_s=timeout_s,
    )
    with tempfile.TemporaryDirectory() as folder:
        [recorded] = run_builds(plan, Path(folder), with_peak=True, with_outputs=False)
        if recorded.error:
            raise recorded.error
        data = recorded.traces[0].read_bytes()
    program, peak = recorded.build.program, recorded.peak
    estimate = program.ram(plan.methods[0] if len(plan.methods) == 1 else None, loader=peak.loader if peak else "file")
    source = MemorySource(data, f"<profile of {label_of(program).strip('<>')}>")
    # The Python runtime's clock counts nanoseconds.
    tick = ns_per_tick or (1 if plan.runner.python else None)
    return ProfiledTrace(source, program, tick, peak.peak_bytes if peak else None, estimate)
