"""The result of `compare`. Its frames are worked out on first use, from the builds that it holds."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from lowerlens.base.artifact import Artifact, capabilities_of
from lowerlens.base.bridge import make_figure
from lowerlens.base.columns import declared
from lowerlens.base.errors import UsageError
from lowerlens.base.findings import Finding, finding, findings_frame
from lowerlens.base.frames import columns_of, frame, frame_of, frame_of_rows, make_frame, stacked
from lowerlens.base.units import counted, listed
from lowerlens.comparisons.builds import ranking, stages, wording
from lowerlens.comparisons.builds.amounts import Amounts, amounts_of, largest_input, layers_by_part
from lowerlens.comparisons.builds.opening import Build
from lowerlens.comparisons.builds.outcomes import Outcome, outcomes_of
from lowerlens.comparisons.builds.ranking import Flags, Measure, Ranking
from lowerlens.comparisons.builds.timing import BuildTimes, Pair, PhaseTime, pairs_of, times_of
from lowerlens.comparisons.reports import Report, ReportedResult
from lowerlens.formats.table import format_of
from lowerlens.models.layers.model import Layers, folding_of
from lowerlens.models.memory.model import MemoryPlan

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TIME = "time_ns time_low_ns time_high_ns"
_MARKS = "is_weights_partial is_ram_partial is_flops_partial is_bound"
BUILDS = declared(
    f"build file_bytes weight_bytes ram_bytes measured_peak_bytes flops {_TIME} sqnr_db is_pareto reason status "
    f"processes {_MARKS}"
)
PHASES = columns_of(PhaseTime) | declared("ratio ratio_low ratio_high verdict")
MODULES = declared(f"build phase module parent_module weight_bytes ram_bytes flops {_TIME} {_MARKS}")


class Comparison(ReportedResult):
    """What `compare` found.

    Attributes:
        artifacts: Each build's program by its name, as `diff` takes it. Without a program, it is the first trace.
        traces: Each build's traces by its name, as `review` takes them.
    """

    _format = "lowerlens comparison", 1

    def __init__(
        self,
        builds: Sequence[Build],
        findings: Sequence[Finding],
        methods: Sequence[str] | None,
        setup: Mapping[str, Any],
    ) -> None:
        self.name = counted(len(builds), "build")
        self.artifacts: Mapping[str, Artifact] = {each.name: each.artifact for each in builds}
        self.traces: Mapping[str, Sequence[Artifact]] = {each.name: list(each.traces) for each in builds}
        self._findings, self._methods, self._setup = findings, methods, setup
        # The outputs can be large, and are let go.
        self._outcomes: Sequence[Outcome] = outcomes_of(builds)
        self._builds = [each._replace(outputs=None) for each in builds]

    @frame
    def builds(self) -> pd.DataFrame:
        """One row per build, in the order given.

        `flops` and `time_ns` are for one run of each method or phase. `sqnr_db` is that of the worst output against the
        first build's. `reason` says which builds beat this one, or why it could not be ranked.
        """
        names = self._figures["build"].tolist()
        reasons = [wording.reason_of(row, names, each.status, self._ranking) for row, each in enumerate(self._outcomes)]
        return make_frame(BUILDS, {**dict(self._figures), "is_pareto": self._ranking.is_best, "reason": reasons})

    @frame
    def phases(self) -> pd.DataFrame:
        """One row per build and phase, with the time of a run, and its `ratio` and `verdict` against the first."""
        times = frame_of(PhaseTime, (row for each in self._times.values() for row in each.rows))
        against_first = self.pairs[self.pairs["baseline"] == self._builds[0].name]
        return make_frame(PHASES, times.merge(against_first, "left", ["build", "phase"]))

    @frame
    def pairs(self) -> pd.DataFrame:
        """One row per phase and pair of builds, with a review's verdict on the time of `build` against `baseline`."""
        return frame_of(Pair, pairs_of(list(self._times.values())))

    @frame
    def modules(self) -> pd.DataFrame:
        """One row per build, phase and module, including its descendants. Without traces, each method is a phase."""
        return stacked(MODULES, (table for table, _ in self._module_tables))

    @frame
    def changes(self) -> pd.DataFrame:
        """One row per build, module and stage, with its change from the first build, the largest first.

        A row leaves out the module's descendants, so rows can be summed. `ram_bytes` is what is alive at the peak of a
        JAX program, and a build's rows add up to its RAM and its FLOPs.
        """
        return stages.changes_frame(self._shares)

    @frame
    def breakdown(self) -> pd.DataFrame:
        """The RAM of each build by role, as in the `breakdown` of its memory plan. Only JAX programs have rows."""
        return stages.breakdown_frame(self._plans)

    @frame
    def findings(self) -> pd.DataFrame:
        """What failed, what was not measured, and what weakens a figure. `place` is the name of the build."""
        found = list(self._findings)
        for build, outcome, (_, said) in zip(self._builds, self._outcomes, self._amounts, strict=True):
            timed = self._times[build.name].findings if build.traces else []
            own = [*outcome.findings, *build.findings, *said, *timed]
            found += (each._replace(place=build.name) for each in own)
        if len(set(self._input_sizes) - {None}) > 1:
            least, *_, most = map(list, sorted((each for each in self._inputs.values() if each is not None), key=prod))
            message = f"The builds' inputs range from {least} to {most}. A smaller input is less work, so its build"
            found.append(finding("inputs_differ", f"{message} does not count as beating one with a larger input."))
        if any(capabilities_of(build.artifact).device == "CPU" for build in self._builds):
            message = (
                "The RAM is that of a plan for the CPU, on which remat outside a scan saves little. If the step will "
                "run on an accelerator, compile for that before you decide."
            )
            found.append(finding("ram_from_plan", message))
        return findings_frame(found)

    @property
    def headline(self) -> str:
        return wording.headline_of(
            self.builds, self._ranking, any(format_of(each).records_in for each in self.artifacts.values())
        )

    def plot(self, x: str | None = None, y: str | None = None, *, phase: str | None = None) -> "Figure":
        """Draw the table, and the builds by two measures.

        Args:
            x: The column of `builds` for the x axis. By default size or, for JAX, RAM.
            y: The column for the y axis. By default time or, where there is none, FLOPs.
            phase: The phase whose time is drawn. By default the first.

        Returns:
            A matplotlib figure.

        Raises:
            UsageError: No build has such a measure or phase.
        """
        shown = measures_of(self)
        phases = [each.phase for each in shown if each.phase]
        if phase is not None and phase not in phases:
            raise UsageError(f"There is no phase {phase!r}. The builds have {listed(map(repr, phases)) or 'none'}.")
        places: dict[str | None, int] = {}
        for at, each in enumerate(shown):
            if phase is None or each.column != "time_ns" or each.phase == phase:
                places.setdefault(each.column, at)
        for name in (each for each in (x, y) if each is not None and each not in places):
            raise UsageError(f"No build has the measure {name!r}. They have {listed(map(repr, places), 7) or 'none'}.")
        return make_figure(self, places.get(x), places.get(y or ("time_ns" if phase else None)))

    def _facts(self) -> dict[str, Any]:
        return {"ranked_by": list(dict.fromkeys(each.column for each in self._ranking.measures))}

    def _report(self) -> Report:
        return Report(*wording.table_of(self.builds, self.phases, measures_of(self)), comparison_notes(self), False)

    @cached_property
    def _layers(self) -> list[dict[str | None, Layers]]:
        return [layers_by_part(each.artifact, self._methods) for each in self._builds]

    @cached_property
    def _plans(self) -> dict[str, MemoryPlan | None]:
        both = zip(self._builds, self._layers, strict=True)
        return {build.name: stages.plan_of(build.artifact, layers) for build, layers in both}

    @cached_property
    def _shares(self) -> dict[str, pd.DataFrame]:
        both = zip(self._plans.items(), self._layers, strict=True)
        return {name: stages.shares_of(layers.values(), plan) for (name, plan), layers in both}

    @cached_property
    def _inputs(self) -> dict[str, tuple[int, ...] | None]:
        return {name: largest_input(artifact) for name, artifact in self.artifacts.items()}

    @property
    def _input_sizes(self) -> list[int | None]:
        return [None if dims is None else prod(dims) for dims in self._inputs.values()]

    @cached_property
    def _amounts(self) -> list[tuple[Amounts, list[Finding]]]:
        both = zip(self._builds, self._layers, strict=True)
        return [amounts_of(build.artifact, layers, self._setup) for build, layers in both]

    @cached_property
    def _times(self) -> dict[str, BuildTimes]:
        return times_of(self._builds)

    @cached_property
    def _figures(self) -> pd.DataFrame:
        """`builds`, before they are ranked."""
        rows = []
        for build, outcome, (amounts, _) in zip(self._builds, self._outcomes, self._amounts, strict=True):
            whole = self._times[build.name].whole if build.traces else (None, None, None, 0)
            row = dict(zip([*_TIME.split(), "processes"], whole, strict=True)) | outcome._asdict() | amounts._asdict()
            rows.append(row | {"build": build.name, "measured_peak_bytes": build.run and build.run.peak_bytes})
        return frame_of_rows({name: dtype for name, dtype in BUILDS.items() if name != "is_pareto"}, rows)

    @cached_property
    def _measures(self) -> list[Measure]:
        names = [each.name for each in self._builds]
        is_sound = np.array([name in self._times and self._times[name].is_sound for name in names])
        is_sound &= [all(one.severity != "error" for one in each.findings) for each in self._builds]
        *amounts, sqnr = ranking.amount_measures(self._figures)
        return [*amounts, *ranking.time_measures(names, self.phases, self.pairs, is_sound), sqnr]

    @property
    def _is_fit(self) -> Flags:
        return np.array([each.status not in wording.FAILURES for each in self._outcomes])

    @cached_property
    def _ranking(self) -> Ranking:
        return ranking.rank(ranking.deciding(self._measures, self._is_fit), self._is_fit, self._input_sizes)

    @cached_property
    def _module_tables(self) -> list[tuple[pd.DataFrame, Layers]]:
        return [
            (self._with_peak(build.name, table, layers, parts), layers)
            for build, parts in zip(self._builds, self._layers, strict=True)
            for table, layers in self._modules_of(build, parts)
        ]

    def _with_peak(
        self, name: str, table: pd.DataFrame, layers: Layers, parts: Mapping[str | None, Layers]
    ) -> pd.DataFrame:
        """A JAX module's RAM is what it has alive at the peak. A profile can have other programs than the planned."""
        if self._plans[name] is None or not layers.peak.equals(next(iter(parts.values())).peak):
            return table
        return table.assign(
            ram_bytes=stages.by_module(layers, self._shares[name], True)["ram_bytes"], is_ram_partial=False
        )

    def _modules_of(self, build: Build, parts: Mapping[str | None, Layers]) -> Iterator[tuple[pd.DataFrame, Layers]]:
        if not build.traces:
            yield from ((each.modules.assign(build=build.name, phase=part), each) for part, each in parts.items())
            return
        times = self._times[build.name]
        for phase, own in times.own_names.items():
            # A trace's layers have the FLOPs of the shapes that ran.
            trace = build.traces[next(iter(times.phases[phase]))]
            layers = trace.layers(own if own in capabilities_of(trace).phases else None)
            table = layers.modules.drop(columns="time_ns").merge(times.by_module(phase), "left", "module")
            yield table.assign(build=build.name, phase=phase), layers


def measures_of(result: Comparison) -> list[Measure]:
    """The columns of its table: those that any build has. Beside the size of a file, its weights say little."""
    known = [each for each in result._measures if not np.isnan(each.values).all()]  # noqa: SLF001
    has_sizes = result.builds["file_bytes"].notna().all()
    return [each for each in known if not (each.column == "weight_bytes" and has_sizes)]


def ranking_of(result: Comparison, measures: Sequence[Measure] | None = None) -> Ranking:
    """By default, in the measures that decide `is_pareto`."""
    if measures is None:
        return result._ranking  # noqa: SLF001
    return ranking.rank(measures, result._is_fit, result._input_sizes)  # noqa: SLF001


def modules_by_stage(result: Comparison) -> pd.DataFrame:
    """As `modules`, with a stage in place of the phase. It is empty unless some build is a training step."""
    known = result.changes["stage"].dropna().unique().tolist()
    tables = []
    for (name, shares), parts in zip(result._shares.items(), result._layers, strict=True):  # noqa: SLF001
        for stage in (*sorted(known, key=stages.order_of), None) if known and len(parts) == 1 else ():
            own = shares[shares["stage"] == stage] if stage else shares[shares["stage"].isna()]
            table = stages.by_module(next(iter(parts.values())), own, has_ram=result._plans[name] is not None)  # noqa: SLF001
            tables.append(table.assign(build=name, phase=stage, is_weights_partial=False))
    return stacked(MODULES, tables)


def comparison_notes(result: Comparison) -> list[str]:
    return wording.notes_of(result.findings, list(result.artifacts))


def folded_names(result: Comparison) -> dict[str, str]:
    """For each module, the name that it shares with its equals. The first build that has it says which those are."""
    names: dict[str, str] = {}
    for table, layers in result._module_tables:  # noqa: SLF001
        names |= {name: folding_of(layers).folded(name) for name in table["module"] if name not in names}
    return names
