"""The artifact for a MIGraphX program or perf report."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import pandas as pd

from lowerlens.base.arguments import PathLike, as_path
from lowerlens.base.artifact import Artifact, Capabilities, View, choose, label_of, with_layers
from lowerlens.base.errors import UsageError, about_file
from lowerlens.base.findings import Finding
from lowerlens.base.frames import frame, frame_of, make_frame, stacked
from lowerlens.base.model import Model
from lowerlens.base.units import counted, format_bytes, format_ns, listed
from lowerlens.formats.migraphx import serialized, tables, times
from lowerlens.formats.migraphx.aliases import is_scratch
from lowerlens.formats.migraphx.checks import advice, offload_copy_evidence, program_findings
from lowerlens.formats.migraphx.contents import ProgramContents
from lowerlens.formats.migraphx.ir import MAIN
from lowerlens.formats.migraphx.layers import module_layers, summary_layers
from lowerlens.formats.migraphx.memory import memory_plan
from lowerlens.formats.migraphx.passes.draft import runnable_modules
from lowerlens.formats.migraphx.passes.guessed_release import Guess
from lowerlens.formats.migraphx.releases import described_release
from lowerlens.formats.migraphx.schedule import module_schedule
from lowerlens.formats.migraphx.text.perf_report import Footer, PerfGroup, PerfReport
from lowerlens.models.layers.model import Layers
from lowerlens.models.memory.model import MemoryPlan
from lowerlens.models.profile.model import OPERATIONS, step_operations
from lowerlens.models.schedule.model import Schedule, attach, graph_of
from lowerlens.wire.atomic_file import save_bytes

_FORMS = {".mxr": "mxr", ".json": "json", ".txt": "text"}


class Program(Artifact):
    """A MIGraphX program or perf report, as `load` gives it. `rocm` is the release whose rules apply to it."""

    kind = "migraphx"
    _title = "MIGraphX program"

    def __init__(self, contents: ProgramContents, guess: Guess | None = None) -> None:
        super().__init__(contents.name, contents.findings)
        self._guess = guess
        self.rocm, self._contents = contents.origin.rocm, contents
        self._listing, self._origin = contents.listing, contents.origin

    @frame
    def modules(self) -> pd.DataFrame:
        """One row per module of the IR, whose name is its `method`. A `fused` one is the body of a kernel."""
        return tables.modules(self._listing)

    @frame
    def instructions(self) -> pd.DataFrame:
        """One row per instruction. `root` names the buffer that its result lives in.

        `time_ns` is a perf report's mean over runs, or the median in a log of evaluations. `offset_bytes` is
        unsigned, because a wrapped offset exceeds 2⁶³.
        """
        return tables.instructions(self._listing, self._contents.aliasing)

    @frame
    def operands(self) -> pd.DataFrame:
        """One row per argument, with the place of the instruction that it names."""
        return tables.operands(self._listing)

    @frame
    def outputs(self) -> pd.DataFrame:
        """Each returned value, the buffer to pass for it, and the views between the two."""
        return frame_of(tables.OutputRow, tables.outputs(self._listing, self._contents.aliasing))

    @frame
    def perf_groups(self) -> pd.DataFrame:
        """The summary of a perf report: one row per group of instructions, with their time in a run."""
        return frame_of(PerfGroup, self._origin.report.groups.values())

    @frame
    def perf_footer(self) -> pd.DataFrame:
        """The last lines of a perf report, as one row. What a release does not print is missing.

        `rate_per_s` counts inferences. `dry_run_ns` is a run that launches nothing, and `overhead_ns` is the total
        minus the instructions.
        """
        footer = self._origin.report.footer
        return frame_of(Footer, [] if footer == Footer() else [footer])

    @property
    def offload_copy(self) -> bool | None:
        """Whether the program was compiled with offload_copy, as far as it shows. `findings` has the evidence."""
        return offload_copy_evidence(self._contents)[0]

    def to_text(self) -> str:
        """The program as MIGraphX prints it.

        Returns:
            The listing, in the dialect that it was read in and without times.
        """
        return self._listing.to_text()

    def save(self, path: PathLike, *, overwrite: bool = False) -> Path:
        """Write the program to a file.

        Args:
            path: Its suffix chooses the form: .mxr, .json or .txt. Any other keeps the form that was loaded.
            overwrite: Whether to replace a file that is there.

        Returns:
            The path that was written.

        Raises:
            FileError: The file is there already, or cannot be written.
            UsageError: A line could not be read, or the program came from text and .mxr or .json is asked for.
        """
        form = _FORMS.get(as_path(path).suffix.lower(), self._origin.form)
        with about_file(self.name):
            if unreadable := [finding for finding in self._load_findings if finding.code == "unreadable_line"]:
                raise UsageError(f"cannot be saved without losing a line. {unreadable[0].message}")
            if form == "text":
                data = self.to_text().encode()
            elif self._origin.envelope is None:
                raise UsageError(
                    "was read from text, which has no weights or kernels, so it can only be saved as text."
                )
            else:
                data = serialized.encode(self._listing, self._origin.envelope, form)
        return save_bytes(data, path, overwrite)

    def summary(self) -> dict[str, str]:
        """Summarize the file in a few facts.

        Returns:
            Each fact under its label: sizes, times, and the release with the evidence for it.
        """
        listing = self._listing
        ops = Counter(each.op for each in listing.by_identity.values())
        facts = {"holds": f"{counted(ops.total(), 'instruction')} in {counted(len(listing.modules), 'module')}"}
        if ops:
            facts["commonest ops"] = ", ".join(f"{op} ({count:,})" for op, count in ops.most_common(4))
        if scratch := [each.size_bytes or 0 for each in listing.by_identity.values() if is_scratch(each)]:
            facts["scratch"] = format_bytes(sum(scratch)) + (f" in {len(scratch)} modules" if len(scratch) > 1 else "")
        facts.update(_report_facts(self._origin.report))
        if runs := {run for each in listing.by_identity.values() for run, _ in each.run_ns}:
            facts["evaluated"] = f"{counted(len(runs), 'run')}; an instruction's time is its median"
        facts["rules of ROCm"] = f"{described_release(self.rocm)} ({self._origin.evidence})"
        return facts

    def _capabilities(self) -> Capabilities:
        models: dict[View, Callable[..., Model]] = {}
        profile = None
        if times.has_times(self._contents):
            models["timeline"] = partial(times.timeline, label_of(self), {"": self._contents})
            profile = partial(times.profile, label_of(self), self._contents)
        if self._listing.modules:
            models["memory"], models["schedule"] = self._memory, self._schedule
        if models:
            models = with_layers(models, self._layers, self._contents.owners.knows_any)
        no_times = "Load the output of `migraphx-driver perf` instead."
        return Capabilities(models, runnable_modules(self._listing), self._operations, profile, {"timeline": no_times})

    def _layers(self, module: str | None) -> Layers:
        if not self._listing.modules and module is None:
            return summary_layers(self.timeline())
        chosen = choose(self._listing.modules, module, MAIN, "module")
        return module_layers(f"{label_of(self)}: {chosen}", self._contents, chosen)

    def _memory(self, module: str | None) -> MemoryPlan:
        chosen = choose(self._listing.modules, module, MAIN, "module")
        return memory_plan(f"{label_of(self)}: {chosen}", self._listing, self._contents.aliasing, chosen)

    def _schedule(self, module: str | None) -> Schedule:
        chosen = choose(self._listing.modules, module, MAIN, "module")
        schedule = module_schedule(f"{label_of(self)}: {chosen}", self._listing, self._contents.aliasing, chosen)
        return attach(schedule, layers=partial(self.layers, chosen))

    def _operations(self) -> pd.DataFrame:
        if not self._listing.modules:
            groups = self.perf_groups
            return make_frame(
                OPERATIONS, {"op": groups["group"], "repeat": groups["calls"], "delegated": False}
            ).sort_values("op", ignore_index=True)
        return stacked(OPERATIONS, map(self._module_operations, self._capabilities().parts))

    def _module_operations(self, module: str) -> pd.DataFrame:
        """A nested module is listed once, under its own name, though it is also in the schedule of its caller."""
        body, owners = self._listing.modules[module], self._contents.owners
        results = [each.shape.to_neutral() if each.shape else None for each in body]
        operations = step_operations(graph_of(self._schedule(module)).steps.query("parent.isna()"), results)
        return operations.assign(module=pd.array([owners.of_instruction(each).module for each in body], "str"))

    def _inspect(self) -> Iterator[Finding]:
        yield from program_findings(self._contents)
        if self._guess:
            yield from self._guess.findings()
        yield from advice(self._contents, runnable_modules(self._listing))


def _report_facts(report: PerfReport) -> Iterator[tuple[str, str]]:
    footer = report.footer
    if footer.total_ns is not None:
        yield "total time", format_ns(footer.total_ns)
    percentiles = {"90%": footer.p90_ns, "95%": footer.p95_ns, "99%": footer.p99_ns}
    if known := [f"{format_ns(time)} ({share})" for share, time in percentiles.items() if time is not None]:
        yield "percentiles", ", ".join(known)
    if footer.rate_per_s is not None:
        yield "rate", f"{footer.rate_per_s:,g} inferences a second"
    if footer.batch_size is not None:
        yield "batch size", f"{footer.batch_size:,}"
    timed = {name: group.time_ns for name, group in report.groups.items() if group.time_ns is not None}
    if slowest := sorted(timed, key=lambda name: -timed[name]):
        yield "slowest", listed((f"{name} ({format_ns(timed[name])})" for name in slowest), 3)


def guess_of(program: Program) -> Guess | None:
    """How passes made the program, if nobody named their release."""
    return program._guess  # noqa: SLF001


def contents_of(program: Program) -> ProgramContents:
    return program._contents  # noqa: SLF001
