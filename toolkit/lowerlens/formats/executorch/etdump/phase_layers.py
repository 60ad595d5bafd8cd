"""The layers of one phase of a trace."""

from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd

from lowerlens.base.findings import finding
from lowerlens.base.frames import frame_of, rows_of
from lowerlens.formats.executorch.advice.evidence import AdviceEvidence, Measured
from lowerlens.formats.executorch.etdump import kinds as k
from lowerlens.formats.executorch.etdump.event_times import NO_CLOCK
from lowerlens.formats.executorch.etdump.events import Labels
from lowerlens.formats.executorch.etdump.phases import DECODE, PREFILL, Phase, Phases
from lowerlens.formats.executorch.etdump.sites import RunTimes, time_table
from lowerlens.formats.executorch.kernel_work import kernel_work
from lowerlens.formats.executorch.layers.language import token_axis
from lowerlens.formats.executorch.layers.model_map import ModelMap
from lowerlens.formats.executorch.layers.program_layers import evidence_of, method_layers
from lowerlens.models.layers.model import LayerOperation, Layers
from lowerlens.wire.buffer import Ints

T = TypeVar("T")
# How much faster than its positions attention may seem to grow, by noise alone.
_GROWTH_SLACK = 1.25


class _TimedSite(NamedTuple):
    code: int
    instruction: int | None
    node: int | None
    name: str | None
    op: str | None
    backend: str | None
    module: str | None
    source: str | None


@dataclass(frozen=True)
class PhaseLayers:
    recorded: RunTimes
    labels: Labels
    phases: Phases
    # Of each run.
    durations: "pd.Series[int]"
    model: ModelMap | None

    def layers(self, name: str, phase: Phase) -> Layers:
        if self.model is not None and (evidence := self.evidence(phase)):
            return method_layers(name, self.model, evidence)
        return self._without_program(name, phase)

    def evidence(self, phase: Phase) -> AdviceEvidence | None:
        if self.model is None or phase.method is None:
            return None
        runs = self._measured(phase)
        places = [None if site.instruction is None else (site.instruction, site.node) for site in self._sites()]
        noun = {DECODE: "a decode step", PREFILL: "a prefill", None: "a run"}[phase.role]
        noun += f" of {phase.name}" if phase.role is None and len(self.phases.phases) > 1 else ""
        times = self._medians(places, runs)
        is_cold = bool(2 * self.phases.is_cold[runs].sum() >= len(runs))
        measured = Measured(times, self._run_ns(runs), noun, phase.role == DECODE, is_cold, self._most_positions(phase))
        tokens = self.phases.tokens[runs]
        return evidence_of(self.model, phase.method, int(np.median(tokens)) if tokens.all() else None, measured)

    def _sites(self) -> list[_TimedSite]:
        return rows_of(self.labels.table, _TimedSite)

    def _measured(self, phase: Phase) -> Ints:
        return phase.runs[self.phases.is_measured[phase.runs]]

    def _run_ns(self, runs: Ints) -> float:
        return float(self.durations.iloc[runs].fillna(0).median())

    def _medians(self, keys: list[T | None], runs: Ints) -> dict[T, float]:
        """Over the runs, of the self time of all the sites that have one key."""
        distinct = {key: number for number, key in enumerate(dict.fromkeys(keys))}
        key = np.array([distinct[each] for each in keys], np.int64)[self.labels.of_event]
        if table := time_table(runs, self.recorded.run, key, self.recorded.times.self_ns):
            medians = pd.Series(np.median(table.times, axis=0), table.sites)
        else:
            own = np.isin(self.recorded.run, runs)
            by_key = (
                pd.Series(self.recorded.times.self_ns[own])
                .groupby([key[own], self.recorded.run[own]])
                .sum()
                .groupby(level=0)
            )
            # An op that most runs skip takes no time in a typical run.
            medians = by_key.median().where(2 * by_key.size() > len(runs), 0)
        found = medians.to_dict()
        return {each: float(found[number]) for each, number in distinct.items() if each is not None and number in found}

    def _most_positions(self, phase: Phase) -> int | None:
        """None unless the phase decodes, with attention that grows no faster than steps in a row would make it."""
        if phase.role != DECODE or self.model is None:
            return None
        talk = [each for each in self.phases.phases if each.role and each.method is not None]
        most = 0
        for each in talk:
            axis, counts = token_axis(self.model.contents.method(each.method)), self.phases.tokens[each.runs]
            most += int(np.where(counts, counts, axis.length if axis and each.role == PREFILL else 1).sum())
        before = np.flatnonzero(self.phases.of_run[: phase.runs[0]] >= 0)
        # For any op, a token of the prompt costs no more than a decode step does.
        sizes = self.recorded.sizes(np.concatenate([before, phase.runs]), None)
        by_time = 1 if sizes is None else max(sizes[: len(before)].sum(), 1)
        least_prompt = int(self.phases.tokens[before].sum()) or self.phases.prompt or by_time
        allowed = (least_prompt + len(phase.runs) * 7 / 8) / (least_prompt + len(phase.runs) / 8)
        return most if self._attention_growth(phase.runs) <= _GROWTH_SLACK * allowed else None

    def _attention_growth(self, runs: Ints) -> float:
        """From the first quarter of the runs to the last."""
        works = map(kernel_work, self.labels.table["op"].fillna(""))
        is_attention = np.array([bool(work and work.is_cached) for work in works], bool)
        own = is_attention[self.labels.of_event]
        times = np.bincount(self.recorded.run[own], self.recorded.times.self_ns[own], len(self.durations))[runs]
        quarter = max(len(runs) // 4, 1)
        return float((np.median(times[-quarter:]) + 1) / (np.median(times[:quarter]) + 1))

    def _without_program(self, name: str, phase: Phase) -> Layers:
        """Times alone, with modules if there is a record. Each timed event inside a delegate stands for a node."""
        sites, runs = self._sites(), self._measured(phase)
        are_amounts = self.recorded.times.clocks[self.labels.table["event"]] == NO_CLOCK
        keys = [
            None
            if site.instruction is None or is_amount
            else (site.instruction, site.name if site.code == k.BACKEND else None)
            for site, is_amount in zip(sites, are_amounts, strict=True)
        ]
        shown = {key: site for key, site in zip(keys, sites, strict=True) if site.code not in (k.KERNEL, k.OTHER)}
        times = self._medians(keys, runs)
        itemized = {instruction for instruction, event in times if event is not None}
        rows = []
        for key, time in sorted(times.items(), key=lambda item: item[0][0]):
            site = shown.get(key) or sites[keys.index(key)]
            op = f"{site.op} (unexplained)" if site.code == k.DELEGATE and key[0] in itemized else site.op
            module = site.module
            found_by = None if module is None else "call" if site.code in (k.DELEGATE, k.BACKEND) else "record"
            rows.append(
                LayerOperation(
                    phase.method, key[0], None, site.backend, op, module, found_by, site.source, time_ns=time
                )
            )
        message = (
            "The trace does not tell which method ran. Pass method=."
            if self.model
            else "A trace holds only times. Pass program= for weights, FLOPs and the modules inside delegates."
        )
        return Layers(
            name,
            frame_of(LayerOperation, rows),
            run_ns=self._run_ns(runs),
            findings=lambda: [finding("modules_unknown", message)],
        )
