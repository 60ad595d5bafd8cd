"""The artifact for an ETDump."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lowerlens.base.arguments import PathLike, as_counts, as_integer, as_names, check_positive
from lowerlens.base.arrays import objects
from lowerlens.base.artifact import (
    Artifact,
    Capabilities,
    View,
    capabilities_of,
    check_part,
    choose,
    joining_findings,
    label_of,
    origin_of,
    with_layers,
)
from lowerlens.base.errors import UsageError, about_file
from lowerlens.base.finding_codes import Gate
from lowerlens.base.findings import Finding, blocks, finding
from lowerlens.base.frames import event_frame, frame, frame_of, make_frame, masked, rows_of
from lowerlens.base.model import Model, recipe_of
from lowerlens.base.progress import working
from lowerlens.base.units import counted
from lowerlens.formats.executorch.advice import advice
from lowerlens.formats.executorch.etdump import kinds as k
from lowerlens.formats.executorch.etdump import statistics, values
from lowerlens.formats.executorch.etdump.backend_events import (
    coarse_clock_findings,
    find_readings,
    reading_findings,
    sign_of_cycles,
)
from lowerlens.formats.executorch.etdump.damage import read_checked
from lowerlens.formats.executorch.etdump.event_times import event_times
from lowerlens.formats.executorch.etdump.events import Labels, Ties, events_frame, label_sites, tie_events, with_nodes
from lowerlens.formats.executorch.etdump.joining import marked_shapes, read_marks
from lowerlens.formats.executorch.etdump.logged_runs import logged_run
from lowerlens.formats.executorch.etdump.matching import Match, match_methods, match_record, signatures
from lowerlens.formats.executorch.etdump.phase_layers import PhaseLayers
from lowerlens.formats.executorch.etdump.phases import (
    Phases,
    PhaseTimes,
    find_phases,
    phase_facts,
    phase_times,
    preemption_findings,
)
from lowerlens.formats.executorch.etdump.sites import RunTimes, find_sites
from lowerlens.formats.executorch.etdump.statistics import trace_profile, with_shapes
from lowerlens.formats.executorch.etdump.timeline import build_timeline
from lowerlens.formats.executorch.etrecord.record import Record
from lowerlens.formats.executorch.layers.checkpoint import CheckpointTensor
from lowerlens.formats.executorch.layers.context import InputShapes
from lowerlens.formats.executorch.layers.model_map import ModelMap
from lowerlens.formats.executorch.pte.method import interface_of
from lowerlens.formats.executorch.pte.program import Program, contents_of, model_map_of
from lowerlens.formats.executorch.pte.steps import delegates_recipe
from lowerlens.models.layers.model import Layers
from lowerlens.models.logged import LoggedRun, LoggedTrace
from lowerlens.models.place import places_in
from lowerlens.models.profile.model import OPERATIONS, Profile
from lowerlens.models.schedule.model import Attachments, Schedule, StepGraph, attach, attachments_of, graph_of
from lowerlens.models.schedule.step_layers import steps_at
from lowerlens.models.timeline.model import Timeline
from lowerlens.wire.source import Source

# How many phases' time a summary splits up.
_MOST_PHASES = 4
ALLOCATIONS = {"run": "int64", "allocator": "int64", "name": "str", "size_bytes": "int64", "at_ns": "Int64"}


class Trace(Artifact):
    """An ExecuTorch trace. `program` is the program that it was joined with, if any."""

    kind = "etdump"
    _title = "ExecuTorch trace"

    def __init__(
        self,
        source: Source,
        program: Program | None = None,
        debug_buffer: Source | None = None,
        etrecord: Record | None = None,
        ns_per_tick: float | None = None,
        method: str | Sequence[str] | None = None,
        checkpoint: Mapping[str, CheckpointTensor] | None = None,
        tokens: int | Sequence[int] | None = None,
        shapes: InputShapes | None = None,
    ) -> None:
        if ns_per_tick is not None:
            check_positive(ns_per_tick, "ns_per_tick")
        named = () if method is None else as_names(method, "method")
        self._tokens = None if tokens is None else as_counts(tokens, "tokens")
        if program is None and (named or shapes or checkpoint is not None):
            keyword = "method" if named else "shapes" if shapes else "weights"
            raise UsageError(f"{keyword}= is about the program, so it needs program= as well.")
        self.program, self._buffer, self._record, self._ns_per_tick = (program, debug_buffer, etrecord, ns_per_tick)
        self._dump, findings = read_checked(source)
        profile, run_count = self._dump.profile, len(self._dump.run_names)
        self._readings = find_readings(profile, None if program is None else contents_of(program))
        self._times = event_times(profile, self._readings, ns_per_tick or 1)
        self._kinds = self._times.kinds
        self._marks = read_marks(self._dump)
        self._match: Match | None = None
        self._model_map: ModelMap | None = None
        findings += self._times.findings
        if program is not None:
            self._match = match_methods(contents_of(program), self._run_times, run_count, named, self._marks)
            self._model_map = model_map_of(program).with_names(etrecord, checkpoint, shapes)
            if shapes:
                self._model_map.check_shapes()
            elif tokens is None and (recorded := marked_shapes(self._marks)):
                # Without the record, several sizes that changed cannot be followed, and figures stay bounds.
                with suppress(UsageError):
                    (sized := model_map_of(program).with_names(etrecord, checkpoint, recorded)).check_shapes()
                    self._model_map = sized
            self._record = self._model_map.context.record
            findings += (
                each._replace(message=f"{label_of(program)}: {each.message}")
                for each in joining_findings(program)
                if etrecord is None or each.place != "etrecord"
            )
            findings += self._ties.findings if (self._kinds == k.BACKEND).any() else []
        elif etrecord is not None:
            self._match = match_record(etrecord, self._run_times.sites, profile.run, run_count)
        findings += [*reading_findings(self._readings), *(self._match.findings if self._match else [])]
        # This also refuses counts that do not fit.
        findings += [] if tokens is None else self._phases.findings
        super().__init__(source.name, [*findings, *values.buffer_findings(self._dump.debug.payloads, debug_buffer)])

    @frame
    def runs(self) -> pd.DataFrame:
        """One row per block: a method load, an execution, or a block that the caller opened.

        The `measured` runs are the warm ones, a prefill, and a run that is the only one of its phase.
        """
        dump, match = self._dump, self._match
        run, count = dump.profile.run, len(dump.run_names)
        phases = self._phases
        columns = statistics.run_times(run, count, self._times)
        if match is not None:
            columns["method"] = pd.array([*match.methods, None], dtype="str").take(
                np.where(match.certain, match.of_run, -1)
            )
        columns |= {
            "run": np.arange(count),
            "name": np.asarray(dump.run_names, object),
            "executes": phases.of_run >= 0,
            "cold": phases.is_cold,
            "phase": phases.names,
            "measured": phases.is_measured,
            "tokens": masked(phases.tokens, phases.tokens > 0),
        }
        columns["bundled_input"] = masked(dump.bundled_inputs, dump.bundled_inputs >= 0)
        return make_frame(statistics.RUNS, columns)

    @frame
    def phases(self) -> pd.DataFrame:
        """One row per phase: a method's runs or, for a language model, its prefill and its decode steps.

        `total_ns` is of all its runs, and the other times are of the measured ones.
        """
        return frame_of(PhaseTimes, phase_times(self._phases, self.runs))

    @event_frame
    def events(self) -> pd.DataFrame:
        """One row per profile event, in file order. Sum `self_ns`; `duration_ns` counts time again at each level."""
        return events_frame(self._dump.profile, self._labels, self._times)

    @frame
    def ops(self) -> pd.DataFrame:
        """Statistics per phase and instruction over the measured runs, with the cold first run in `cold_ns`.

        `spread_ns` is the interquartile range, and `share` is of the wall time of the phase's measured runs. The `op`
        of a delegate call is its backend, and the `module` of the model itself is the empty string.
        """
        parent = self._times.parent
        outermost = (self._kinds == k.KERNEL) & ((parent < 0) | (self._kinds[parent] != k.OPERATOR))
        table = statistics.op_statistics(self.events, self._labels, k.is_call(self._kinds) | outermost, self.runs)
        return table[list(statistics.OPS)]

    @frame
    def backend_ops(self) -> pd.DataFrame:
        """The same statistics for the events that backends logged inside their delegate calls.

        `op` is the backend's name for what it ran, which can differ from that of the `node` that it was made from.
        So join `delegate_nodes` or `layers().operations` by place, and leave `op` out of the keys. A counter of a
        whole call, such as QNN's number of threads, has a `name` but no `op` and no `share`.
        """
        return statistics.op_statistics(self.events, self._labels, self._kinds == k.BACKEND, self.runs)

    @frame
    def breakdown(self) -> pd.DataFrame:
        """The measured runs' time, split between delegates, fallback ops and the framework."""
        return statistics.breakdown(self.events, self._kinds, self._phases.is_measured)

    @frame
    def allocations(self) -> pd.DataFrame:
        """One row per allocation event. These carry no time, so `at_ns` is the end of the event before."""
        found, allocators = self._dump.allocations, self._dump.allocators
        ids = zip(found["run"].tolist(), found["allocator"].tolist(), strict=True)
        names = [allocators[run][number - 1] if 0 < number <= len(allocators[run]) else None for run, number in ids]
        times = (
            np.append(self._times.start.min(initial=2**62), self._times.end)[found["after"]]
            if names
            else found["after"]
        )
        return make_frame(ALLOCATIONS, found | {"name": names, "at_ns": masked(times, times < 2**62)})

    @frame
    def values(self) -> pd.DataFrame:
        """One row per debug event. A tensor's statistics need the debug buffer. `value(row)` reads one."""
        calls = self._labels.table[k.is_call(self._labels.table["code"].to_numpy())]
        return values.values_frame(self._dump.debug, self.runs["method"], calls, self._buffer)

    def value(self, row: int) -> Any:
        """A logged value.

        Args:
            row: A row of `values`.

        Returns:
            The scalar, array or list of arrays.

        Raises:
            LowerlensError: The tensor is damaged, or the debug buffer is too short.
            ArgumentTypeError: `row` is not an integer.
            UsageError: There is no such row, or the trace was loaded without its debug buffer.
        """
        payloads = self._dump.debug.payloads
        with about_file(self.name):
            if not -len(payloads) <= as_integer(row, "row") < len(payloads):
                raise UsageError(f"There is no row {row!r}: `values` has {counted(len(payloads), 'row')}.")
            return values.read_value(payloads[row], self._buffer)

    def schedule(self, part: str | None = None, delegates: bool = True) -> Schedule:
        """The instructions of a method of the program, with their times.

        Args:
            part: The name of a method or of a phase, such as `prefill`. By default the method that ran.
            delegates: Give each delegate's nodes as steps inside its call. With False, a call is one step.

        Returns:
            Its schedule, with each step's median in `steps.duration_ns`. For a method that has several phases, the
            times are those of the one with the most runs.

        Raises:
            ArgumentTypeError: `part` is not a name.
            UsageError: There is no such method, or the trace was loaded without its program.
        """
        if self.program is None or delegates:
            return super().schedule(part)
        with about_file(self.name), working("Working out the schedule of", self.name):
            check_part(part)
            usual = next(iter(self._capabilities().parts), None)
            return self._timed(self.program, usual if part is None else part, delegates=False)

    def to_chrome_trace(self, path: PathLike, *, overwrite: bool = False) -> Path:
        """Write Chrome trace JSON, which Perfetto and speedscope open.

        Args:
            path: Where to write.
            overwrite: Replace a file that is there.

        Returns:
            The path.

        Raises:
            LowerlensError: The file exists or cannot be written.
            ArgumentTypeError: `path` is not a path.
        """
        return self.timeline().to_chrome_trace(path, overwrite=overwrite)

    def summary(self) -> dict[str, str]:
        runs, dump = self.runs, self._dump
        counts = {
            "profile": len(self._kinds),
            "debug": len(dump.debug.payloads),
            "allocation": len(dump.allocations["run"]),
        }
        facts = {
            "runs": f"{counted(int(runs['executes'].sum()), 'execution')} in {counted(len(runs), 'block')}",
            "events": ", ".join(f"{count:,} {kind}" for kind, count in counts.items() if count) or "none",
        }
        facts |= phase_facts(self._phases, rows_of(self.phases, PhaseTimes))
        shown = self._phases.phases[:_MOST_PHASES]
        for number, phase in enumerate(shown):
            parts = statistics.breakdown(
                self.events, self._kinds, self._phases.is_measured & (self._phases.of_run == number)
            )
            facts["time" if len(shown) == 1 else f"time of {phase.name}"] = statistics.breakdown_text(parts)
        assumed = " (assumed: the file does not say; set ns_per_tick)" if self._ns_per_tick is None else ""
        return facts | {"tick": f"{self._ns_per_tick or 1:g} ns{assumed}"}

    def _profile(self) -> Profile:
        if not self.runs["executes"].any():
            errors = [problem.message for problem in self._load_findings if problem.severity == "error"]
            raise UsageError(f"holds no timed run. {errors[0] if errors else 'Record it again, and execute a method.'}")
        profile = trace_profile(label_of(self), self._run_times, self._labels, self._phases, self.runs)
        profile = replace(profile, findings=self._load_findings + profile.findings)
        if self._ns_per_tick is None:
            program = None if self.program is None else contents_of(self.program)
            profile = replace(profile, counts_cycles=sign_of_cycles(self._dump.profile, self._readings, program))
        if self.program is None or self._model_map is None:
            return profile
        contents, name = contents_of(self.program), label_of(self.program)
        damage = [
            each._replace(message=f"{name}: {each.message}")
            for each in contents.load_findings
            if blocks(each, Gate.TIMES)
        ]
        ran = set(self.runs["method"][self.runs["executes"]].dropna())
        return replace(
            profile,
            operations=with_shapes(profile.operations, self._model_map.operations),
            findings=profile.findings + damage,
            program=name,
            idle_methods=tuple(each.name for each in contents.running_methods if each.name not in ran),
            interface=tuple(interface_of(contents.method(each)) for each in self._used_methods),
        )

    def _operations(self) -> pd.DataFrame:
        if not self.runs["executes"].any():
            return make_frame(OPERATIONS, {})
        # The phases of a method run the same ops.
        operations = self._profile().operations.drop_duplicates(["method", "instruction", "event", "op"])
        return make_frame(OPERATIONS, operations.assign(phase=None))

    def _capabilities(self) -> Capabilities:
        phases = [phase.name for phase in self._phases.by_runs]
        capabilities = Capabilities(
            self._with_layers({"timeline": self._timeline}),
            operations=self._operations,
            profile=self._profile,
            logged=self._logged,
            phases=phases,
        )
        if (program := self.program) is None:
            advice = "A trace holds only times; load it with program= to get that from its .pte."
            return replace(capabilities, advice=dict.fromkeys(("schedule", "memory", "layout"), advice))
        ran = [phase.method for phase in self._phases.by_runs]
        parts = sorted(capabilities_of(program).parts, key=lambda name: ran.index(name) if name in ran else len(ran))
        usual = next(iter(parts), None)
        split = [phase for phase in self._phases.by_runs if phase.is_split]
        timed = ([phase.name for phase in split if phase.method == part] or [part] for part in parts)
        return replace(
            capabilities,
            parts=parts,
            timed_parts=[name for names in timed for name in names],
            program=program,
            footprint=program.footprint,
            ram=program.ram,
            outside_bytes=capabilities_of(program).outside_bytes,
            models=self._with_layers(
                {
                    "timeline": self._timeline,
                    "schedule": lambda part: self._timed(program, usual if part is None else part),
                    "memory": lambda part: program.memory(usual if part is None else part),
                    "layout": program.layout,
                }
            ),
        )

    def _logged(self) -> LoggedTrace:
        debug = self._dump.debug
        if not any(map(values.tensors_of, debug.payloads)):
            damage = (each.message for each in self._load_findings if each.code == "damaged_by_runtime")
            raise UsageError(f"holds no logged tensors. {next(damage, values.HOW_TO_LOG)}")
        if self._buffer is None:
            raise UsageError(
                "keeps its tensors in a debug buffer. Load it with debug_buffer=, or put that beside it as NAME.bin."
            )
        logging, methods = np.unique(debug.columns["run"]).tolist(), objects(self.runs["method"])
        contents = None if self.program is None else contents_of(self.program)
        if contents is not None and any(methods[run] is None for run in logging):
            raise UsageError("does not tell which method ran. Load it with method=.")
        return LoggedTrace(
            [(methods[run], partial(self._logged_run, run, methods[run])) for run in logging],
            [each.name for each in contents.running_methods] if contents else [],
            [*self._load_findings, *(contents.load_findings if contents else ())],
        )

    def _logged_run(self, run: int, method: str | None) -> LoggedRun:
        debug, table = self._dump.debug, self._labels.table
        calls = table.iloc[np.unique(self._labels.of_event[(self._dump.profile.run == run) & k.is_call(self._kinds)])]
        ops = dict(zip(calls["instruction"].fillna(-2).tolist(), calls["op"].tolist(), strict=True))
        if self.program is not None:
            ops = {
                each.instruction: each.op or each.backend
                for each in contents_of(self.program).method(method).instruction_rows
            }
        return logged_run(label_of(self), debug, run, method, ops, self._buffer, self._model_map)

    def _with_layers(self, models: dict[View, Callable[..., Model]]) -> dict[View, Callable[..., Model]]:
        knows_modules = self._model_map.knows_modules if self._model_map else self._record is not None
        return with_layers(models, self._layers, knows_modules) if self._phases.phases else models

    def _layers(self, name: str | None) -> Layers:
        phases = {phase.name: phase for phase in self._phases.by_runs}
        # A method whose runs fall into phases stands for its usual one.
        named = next((each.name for each in phases.values() if name not in phases and each.method == name), name)
        phase = phases[choose(phases, named if name else name, next(iter(phases)), "phase")]
        return self._phase_layers.layers(f"{label_of(self)}: {phase.name}", phase)

    def _inspect(self) -> Iterator[Finding]:
        yield from self._phases.findings
        yield from preemption_findings(self._phases, self._run_times)
        said: set[str] = set()
        for phase in self._phases.by_runs:
            found = list(advice(evidence)) if (evidence := self._phase_layers.evidence(phase)) else []
            # The phases of one method have the same faults, so each kind is said of the first that it costs.
            yield from (each._replace(part=phase.name) for each in found if each.code not in said or not phase.is_split)
            said |= {each.code for each in found}
        if (self._kinds == k.BACKEND).any():
            yield from coarse_clock_findings(self.events, self.breakdown)
        if self.program is not None and (bounded := self._labels.table["is_bound"].eq(True)).any():
            instructions = self._labels.table[bounded].drop_duplicates(["method", "chain", "instruction"])
            message = (
                f"The shapes and bytes of {counted(len(instructions), 'instruction')} are the program's upper bounds. "
                "The sizes that ran may be far smaller. `layers()` has the real sizes if lowerlens made the recording, "
                "or if you load the trace with tokens= or shapes=."
            )
            yield finding("shapes_are_bounds", message, about=places_in(instructions.assign(node=None))[1])

    def _timeline(self) -> Timeline:
        return build_timeline(label_of(self), self._run_times, self._labels, self.frames)

    def _timed(self, program: Program, name: str | None, delegates: bool = True) -> Schedule:
        phase = next((each for each in self._phases.by_runs if each.is_split and each.name == name), None)
        method = contents_of(program).method(name if phase is None else phase.method)
        plain, ops = program.schedule(method.name, delegates), self.ops
        phase = phase or next((each for each in self._phases.by_runs if each.method == method.name), None)
        usual = None if phase is None else phase.name
        medians = ops[ops["phase"] == usual].groupby(["chain", "instruction"])["median_ns"].max()
        places = pd.MultiIndex.from_frame(method.instructions[["chain", "instruction"]])
        steps = graph_of(plain).steps
        is_node = steps["node"].notna()
        times = medians.reindex(places).astype("Float64").set_axis(steps.index[~is_node]).reindex(steps.index)
        layers = partial(program.layers, method.name) if usual is None else partial(self.layers, usual)
        if is_node.any():
            operations = layers().operations.dropna(subset="node")
            times = times.fillna(operations["time_ns"].groupby(steps_at(steps, operations)).sum(min_count=1))
        part = name or method.name
        recipe = recipe_of(plain) and delegates_recipe("trace", origin_of(self), part, delegates, self.schedule)
        steps = steps.assign(duration_ns=times.round().astype("Int64"))
        title = plain.name if usual in (None, method.name) else f"{plain.name}, with the times of {usual}"
        return attach(
            Schedule(
                title, StepGraph(steps, plain.accesses), Attachments(recipe=recipe, ends=attachments_of(plain).ends)
            ),
            layers=layers,
        )

    @cached_property
    def _run_times(self) -> RunTimes:
        profile = self._dump.profile
        return RunTimes(profile.run, find_sites(profile, self._kinds, self._times.parent, self._readings), self._times)

    @cached_property
    def _phases(self) -> Phases:
        program = None if self.program is None else contents_of(self.program)
        return find_phases(self._run_times, len(self._dump.run_names), self._match, program, self._tokens, self._marks)

    @cached_property
    def _used_methods(self) -> list[str]:
        match = self._match
        return [match.methods[number] for number in np.unique(match.of_run) if number >= 0] if match else []

    @cached_property
    def _plain_labels(self) -> Labels:
        known = None if self.program is None else signatures(contents_of(self.program), self._used_methods)
        origins = None if self._record is None else self._record.instructions
        return label_sites(self._run_times.sites, self._dump.profile.run, self._phases, self._match, known, origins)

    @cached_property
    def _ties(self) -> Ties:
        return Ties() if self.program is None else tie_events(self._plain_labels.table, contents_of(self.program))

    @cached_property
    def _labels(self) -> Labels:
        origins = self._model_map.origins(self._used_methods) if self._model_map else None
        return with_nodes(self._plain_labels, self._ties.nodes, origins)

    @cached_property
    def _phase_layers(self) -> PhaseLayers:
        return PhaseLayers(self._run_times, self._labels, self._phases, self.runs["duration_ns"], self._model_map)
