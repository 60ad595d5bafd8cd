"""The artifact for a profile."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import pandas as pd

from lowerlens.base.arguments import as_integer
from lowerlens.base.artifact import Artifact, Capabilities, View, capabilities_of, choose, label_of, load_findings
from lowerlens.base.errors import UsageError, about_file
from lowerlens.base.findings import Finding, by_severity, finding
from lowerlens.base.frames import columns_of, event_frame, frame, frame_of, stacked
from lowerlens.base.gc_pause import collector_paused
from lowerlens.base.model import Model
from lowerlens.base.units import counted, format_ns, listed
from lowerlens.formats.xla.hlo.copies import Copy
from lowerlens.formats.xla.hlo.program import Hlo, hlo_advice
from lowerlens.formats.xla.hlo.tables import ParameterRow
from lowerlens.formats.xla.parts import by_program, settings_in
from lowerlens.formats.xla.profile import tables
from lowerlens.formats.xla.profile.compiles import may_have_compiles
from lowerlens.formats.xla.profile.executions import OpExecutions
from lowerlens.formats.xla.profile.gaps import gap_findings
from lowerlens.formats.xla.profile.programs import ProfiledProgram, program_findings
from lowerlens.formats.xla.profile.recompiles import CompileRow, Compiles
from lowerlens.formats.xla.profile.runs import Runs, activity_frame, find_runs
from lowerlens.formats.xla.profile.timeline import UNPLACED, activity_text, profile_timeline
from lowerlens.formats.xla.profile.timing import process_profile, timed_layers, timed_schedule, typical_launch
from lowerlens.formats.xla.profile.xspace import Space
from lowerlens.formats.xla.thunks.executable import Executable, executable_advice
from lowerlens.models.layers.model import Layers
from lowerlens.models.memory.model import MemoryPlan
from lowerlens.models.profile.model import OPERATIONS, Profile
from lowerlens.models.schedule.model import Schedule, attach
from lowerlens.models.timeline.model import Timeline
from lowerlens.wire.source import Source

COPIES = {"program": "str"} | columns_of(Copy) | {"total_ns": "Int64"}
_NO_HLO = "Its HLO is not in the profile. Give the compiled function or its cache entry as program=."
_NO_OPS = "No op of XLA ran while it was recorded. Wait for the results inside the trace, with block_until_ready()."


class Trace(Artifact):
    """What `jax.profiler.trace` recorded, on one host or several. `load` makes one."""

    kind = "xplane"
    _title = "JAX profile"

    def __init__(
        self, name: str, sources: Sequence[Source], program: Hlo | Executable | None, findings: Iterable[Finding] = ()
    ) -> None:
        self._space = Space(sources)
        self._done = OpExecutions(name, self._space, program)
        self._timed_layers: dict[ProfiledProgram, Layers] = {}
        self._timed_schedules: dict[ProfiledProgram, Schedule] = {}
        super().__init__(name, [*findings, *self._space.findings, *self._done.findings])

    @event_frame
    def events(self) -> pd.DataFrame:
        """One row per event, as it is stored. On the CPU an op's event covers only the call that starts it.

        A `track` is what XLA calls a line of a plane: a thread or a stream.
        """
        return tables.events_frame(self._space)

    @frame
    def ops(self) -> pd.DataFrame:
        """One row per program and instruction, over all runs and devices. A loop has `contents_ns`, not `total_ns`.

        `name` is the instruction's, as in `copies` and in the `instructions` of its program.
        """
        return tables.ops_frame(self._done)

    @frame
    def runs(self) -> pd.DataFrame:
        """One row per step, and per launch outside the steps.

        A step lasts until everything that it launched has ended.
        """
        return self._runs.table

    @frame
    def launches(self) -> pd.DataFrame:
        """One row per call of a program, from the start of its first op to the end of its last."""
        return tables.launches_frame(self._space, self._done, self._runs)

    @frame
    def activity(self) -> pd.DataFrame:
        """One row per run and device that worked in it.

        `exposed_ns` is the time in collectives that no compute overlaps.

        `unknown_ns` is the time in ops of unknown kind. If there is any, the times of the other kinds are lower bounds.
        `compile_ns` is the part of `idle_ns` in which its host compiles.
        """
        return activity_frame(self._done, self._runs, self._compiles.times)

    @frame
    def compiles(self) -> pd.DataFrame:
        """One row per compilation, in order. `duration_ns` includes tracing and lowering.

        `cause` is `shape` if the argument in `changed` has a new shape or type, and `other` if an earlier program had
        these shapes. It is missing for a function's first program, and where the profile lacks the HLO.
        """
        return frame_of(CompileRow, self._compiles.rows)

    @frame
    def programs(self) -> pd.DataFrame:
        """One row per program, the longest-running first. Those that were compiled and did not run come last."""
        return tables.programs_frame(self._done)

    @frame
    def copies(self) -> pd.DataFrame:
        """Each copy and transpose in the programs that ran, with its cause and its time, the longest first."""
        ops, known = self.ops.set_index(["program", "name"])["total_ns"], self._with_hlo
        table = stacked(COPIES, (artifact.copies.assign(program=part) for part, artifact in known.items()))
        times = ops.reindex(pd.MultiIndex.from_frame(table[["program", "name"]]))
        return table.assign(total_ns=times.array).sort_values(
            "total_ns", ascending=False, kind="stable", ignore_index=True
        )

    @frame
    def parameters(self) -> pd.DataFrame:
        """The arguments of each program that ran and has its HLO. `dims` and `size_bytes` are those on one device."""
        return by_program(ParameterRow, ((part, artifact.parameters) for part, artifact in self._with_hlo.items()))

    @frame
    def collectives(self) -> pd.DataFrame:
        """The collectives of the programs that ran, the longest first. `total_ns` is over all runs and devices.

        It includes the wait for the other devices. `size_bytes` is the size of one result on one device.
        """
        return tables.collectives_frame([self._programs[part] for part in self._running], self.ops)

    def program(self, name: str | None = None) -> Hlo:
        """Read the HLO that the profile holds for a program.

        Args:
            name: A `program` of `programs`. By default the one that ran longest.

        Returns:
            The optimized module, with its buffer assignment.

        Raises:
            UsageError: There is no such program, or the profile lacks its HLO.
            FormatError: The HLO is damaged.
        """
        with about_file(self.name), collector_paused():
            if (hlo := (program := self._choose(name, "name")).hlo) is None:
                raise UsageError(f"has no HLO for {program.part}. Record with enable_hlo_proto left on.")
            return hlo

    def stats(self, row: int) -> dict[str, Any]:
        """Read everything that the profiler noted on one event.

        Args:
            row: A row of `events`.

        Returns:
            Its stats by name, such as a kernel's grid or a TPU op's `flops`.

        Raises:
            UsageError: There is no such row.
            LowerlensError: The file is damaged, or has changed since it was loaded.
        """
        with about_file(self.name):
            if not 0 <= (row := as_integer(row, "row")) < len(self._space):
                raise UsageError(f"has no row {row:,}: it has {counted(len(self._space), 'event')}.")
            return self._space.all_stats(row)

    def summary(self) -> dict[str, str]:
        """Summarize the file in a few facts.

        Returns:
            Its events, devices, runs and programs, and how the devices spent the runs, each under a label.

        Raises:
            LowerlensError: A part of the file that this needs is damaged.
        """
        space, runs = self._space, self.runs
        version = space.facts[0].get("jax_version")
        facts = {
            "holds": f"{counted(len(space), 'event')} of {counted(len(space.hosts), 'host')}"
            + (f", from jax {version}" if version else ""),
            "devices": listed(self._done.devices) or ("none ran anything" if self._is_whole else "unknown"),
            "programs": listed(self._running) or "none ran",
        }
        if len(runs):
            usual = runs[runs["name"] == runs.groupby("name")["duration_ns"].sum().idxmax()]
            median = ("" if self._is_whole else "at least ") + format_ns(usual["duration_ns"].median())
            facts["runs"] = f"{len(runs):,}, with {len(usual):,} of {usual['name'].iloc[0]} at a median of {median}"
            shares = activity_text(self.activity, usual) or "nothing on a device"
            facts["spent in"] = shares if self._is_whole else f"unknown: {UNPLACED.lower()}"
            if len(gaps := self.activity["idle_before_ns"].dropna()):
                facts["between runs"] = f"a device is idle for {format_ns(float(gaps.median()))} (median)"
        if compiles := self._compiles.every:
            facts["compiling"] = f"{format_ns(self._compiles.all_ns)} in {counted(len(compiles), 'compile')}"
        return facts

    @cached_property
    def _compiles(self) -> Compiles:
        with collector_paused():
            return Compiles(self._space, self._done, self._runs)

    @cached_property
    def _runs(self) -> Runs:
        return find_runs(self._space, self._done)

    @cached_property
    def _gaps(self) -> list[Finding]:
        return list(gap_findings(self._space, self._done))

    @property
    def _is_whole(self) -> bool:
        """Whether all that the devices ran has its place."""
        is_summed = any(each.code == "aggregated_events" for each in self._space.findings)
        return not is_summed and not any(each.severity == "error" for each in self._gaps)

    @cached_property
    def _programs(self) -> dict[str, ProfiledProgram]:
        by_part = {each.part: each for each in self._done.programs}
        return {part: by_part[part] for part in self.programs["program"]}

    @property
    def _running(self) -> list[str]:
        return [part for part, each in self._programs.items() if each.ops]

    @property
    def _with_hlo(self) -> dict[str, Hlo | Executable]:
        return {part: artifact for part in self._running if (artifact := self._programs[part].artifact)}

    @cached_property
    def _timeline(self) -> Timeline:
        with collector_paused():
            return profile_timeline(
                label_of(self), self._space, self._done, self._runs, self.activity, self._compiles, self._is_whole
            )

    def _choose(self, part: str | None, noun: str = "program") -> ProfiledProgram:
        return self._programs[choose(self._programs, part, next(iter(self._programs), ""), noun)]

    def _compiled(self, part: str | None, what: str) -> tuple[ProfiledProgram, Hlo | Executable]:
        if (artifact := (program := self._choose(part)).artifact) is None:
            raise UsageError(f"has no {what} for {program.part}. {_NO_HLO}")
        return program, artifact

    def _layers(self, part: str | None) -> Layers:
        program = self._choose(part)
        if program not in self._timed_layers:
            untimed = program.artifact.layers() if program.artifact else None
            self._timed_layers[program] = timed_layers(label_of(self), untimed, typical_launch(self._done, program))
        return self._timed_layers[program]

    def _schedule(self, part: str | None) -> Schedule:
        program, artifact = self._compiled(part, "schedule")
        if program not in self._timed_schedules:
            timed = timed_schedule(artifact.schedule(), typical_launch(self._done, program))
            self._timed_schedules[program] = attach(timed, layers=partial(self.layers, program.part))
        return self._timed_schedules[program]

    def _memory(self, part: str | None) -> MemoryPlan:
        return self._compiled(part, "memory plan")[1].memory()

    def _operations(self) -> pd.DataFrame:
        makers = (capabilities_of(each).operations for each in self._with_hlo.values())
        return stacked(OPERATIONS, (make() for make in makers if make))

    def _profile(self) -> Profile:
        doubts = [each for each in by_severity([*load_findings(self), *self._problems()]) if each.severity != "note"]
        return process_profile(self.name, self._done, int(self.runs["step_num"].count()), self._compiles, doubts)

    def _capabilities(self) -> Capabilities:
        known, running = self._with_hlo, self._running
        planned = [part for part, each in known.items() if "memory" in capabilities_of(each).models]
        models: dict[View, Callable[..., Model]] = {"layers": self._layers} if running else {}
        models["timeline"] = lambda: self._timeline
        if may_have_compiles(self._space) and self._compiles.is_much:
            models = {"timeline": models.pop("timeline"), **models}
        models |= {"schedule": self._schedule} if known else {}
        models |= {"memory": self._memory} if planned else {}
        views: tuple[View, ...] = ("layers", "schedule", "memory")
        advice = dict.fromkeys(views, _NO_HLO if running else _NO_OPS)
        return Capabilities(
            models,
            planned or list(known),
            self._operations,
            self._profile,
            advice=advice,
            phases=running,
            parts_take_turns=True,
            settings=lambda: settings_in(known.values()),
        )

    def _problems(self) -> Iterator[Finding]:
        done = self._done
        if not self._running and self._is_whole:
            yield finding("no_ops", f"This profile has no ops. {_NO_OPS}")
        yield from program_findings(done.programs)
        yield from self._gaps

    def _inspect(self) -> Iterator[Finding]:
        yield from self._problems()
        yield from self._compiles.findings()
        for part, artifact in self._with_hlo.items():
            advice = hlo_advice(artifact) if isinstance(artifact, Hlo) else executable_advice(artifact)
            yield from (each._replace(place=part) for each in advice)


def programs_of(trace: Trace) -> list[ProfiledProgram]:
    return trace._done.programs  # noqa: SLF001
