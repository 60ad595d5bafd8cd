"""The `events` frame: times per event, and everything else spread from each event's site.

An event inside a delegate call is tied to a node of the delegate's graph.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lowerlens.base.arrays import distinct_rows, narrowest, objects
from lowerlens.base.errors import MismatchError
from lowerlens.base.findings import Finding, finding
from lowerlens.base.frames import make_frame, masked, rows_of
from lowerlens.base.units import counted, format_share, listed
from lowerlens.formats.executorch.delegates.backend import DelegateGraph, Events
from lowerlens.formats.executorch.delegates.table import backend_of
from lowerlens.formats.executorch.etdump import kinds as k
from lowerlens.formats.executorch.etdump.event_times import CLOCKS, NO_CLOCK, RUNTIME, EventTimes
from lowerlens.formats.executorch.etdump.matching import SIGNATURES, Match
from lowerlens.formats.executorch.etdump.phases import Phases
from lowerlens.formats.executorch.etdump.reader import ProfileEvents
from lowerlens.formats.executorch.etdump.sites import EventSites
from lowerlens.formats.executorch.pte.contents import PteContents
from lowerlens.models.place import PLACE
from lowerlens.wire.buffer import Column, Ints, categorical

EVENTS = {
    "run": "int64",
    "method": "category",
    "name": "category",
    "kind": "category",
    "chain": "Int32",
    "instruction": "Int32",
    "op": "category",
    "backend": "category",
    "start_ns": "int64",
    "duration_ns": "int64",
    "self_ns": "int64",
    "depth": "int64",
    "parent": "Int64",
    "delegate_index": "Int32",
    "metadata": "object",
    "input_dims": "object",
    "input_dtypes": "object",
    "input_bytes": "Int64",
    "output_dims": "object",
    "output_dtypes": "object",
    "output_bytes": "Int64",
    "module": "category",
    "source": "category",
    "node": "Int32",
    "clock": "category",
    "unit": "category",
    "amount": "Int64",
    "is_estimate": "bool",
    "phase": "category",
}
_PLACE = ["method", "chain", "instruction"]


@dataclass(frozen=True)
class Labels:
    """Sites split by method and phase, with what the program and the record say about each."""

    of_event: Column
    table: pd.DataFrame

    def spread(self, name: str, dtype: str) -> Any:
        """A column with a value per event; None if no event has one."""
        column = self.table[name]
        if column.isna().all():
            return None
        if dtype == "category":
            per_site = pd.Categorical(column)
            return pd.Categorical.from_codes(per_site.codes[self.of_event], dtype=per_site.dtype, validate=False)
        if dtype == "object":
            return objects(column)[self.of_event]
        values = column.to_numpy(dtype.lower(), na_value=0)
        return pd.arrays.IntegerArray(values[self.of_event], column.isna().to_numpy()[self.of_event])


def label_sites(
    sites: EventSites,
    run: Ints,
    phases: Phases,
    match: Match | None,
    signatures: pd.DataFrame | None,
    origins: pd.DataFrame | None,
) -> Labels:
    of_event, table = sites.of_event, sites.table
    of_run = np.full(len(phases.of_run), -1) if match is None else match.of_run
    is_certain = np.ones(len(of_run), bool) if match is None else match.certain
    samples = table["event"].to_numpy()
    if match is not None or len(phases.phases) > 1:
        of_event, samples = distinct_rows(of_event, distinct_rows(of_run, is_certain, phases.of_run)[0][run])
        of_event = narrowest(of_event)
        table = table.iloc[sites.of_event[samples]].reset_index(drop=True)
    certain = is_certain[run[samples]]
    table = table.assign(
        event=samples,
        method=pd.array([*(match.methods if match else ()), None], dtype="str").take(of_run[run[samples]]),
        phase=phases.names.take(run[samples]),
    )
    known = make_frame(SIGNATURES, {}) if signatures is None else signatures
    table = table.merge(known.rename(columns={"op": "program_op"}), "left", _PLACE)
    table["op"] = table["op"].where(table["kind"] >= k.BACKEND, table["program_op"].fillna(table["op"]))
    if origins is None:
        table = table.assign(module=None, source=None)
    else:
        origins = origins[["method", "instruction", "module", "source", "backend"]].drop_duplicates(
            ["method", "instruction"]
        )
        table = table.merge(origins.assign(chain=0), "left", _PLACE, suffixes=("", "_of_record"))
        table["backend"] = table["backend"].fillna(table["backend_of_record"])
        table["op"] = table["op"].mask(table["kind"] == k.DELEGATE, table["backend"].fillna(table["op"]))
    # Shapes are those of the whole instruction, and so not of one operator inside a delegate.
    shapes = [name for name in SIGNATURES if name.startswith(("input", "output", "signature"))]
    table.loc[(table["kind"] == k.BACKEND) | ~certain, shapes] = None
    table.loc[~certain, ["method", "module", "source"]] = None
    for name in ("chain", "instruction"):
        table[name] = masked(table[name], table[name] >= 0)
    return Labels(of_event, table.assign(code=table["kind"], kind=categorical(table["kind"].to_numpy(), list(k.KINDS))))


def with_nodes(labels: Labels, nodes: Mapping[int, int], origins: pd.DataFrame | None) -> Labels:
    """Give sites their `nodes`, by row, and the module and source line that `origins` has for their place.

    An event in a delegate that has no node keeps the call's module, which holds it, but not the call's line, which is
    of one node only.
    """
    table = labels.table.assign(node=pd.Series(nodes, dtype="Int64"))
    table["source"] = table["source"].mask(table["code"] == k.BACKEND)
    if origins is not None:
        found = table[list(PLACE)].merge(origins, "left", list(PLACE))
        table["module"] = found["module"].fillna(table["module"])
        table["source"] = found["source"].fillna(table["source"])
    return Labels(labels.of_event, table)


def events_frame(profile: ProfileEvents, labels: Labels, times: EventTimes) -> pd.DataFrame:
    metadata_codes, metadata = profile.metadata
    is_amount = times.clocks == NO_CLOCK
    by_index = profile.delegate_index != -1
    columns = {
        "run": profile.run,
        "name": profile.name,
        "start_ns": times.start,
        "duration_ns": times.end - times.start,
        "self_ns": times.self_ns,
        "depth": times.depth,
        "parent": pd.arrays.IntegerArray(times.parent, (times.parent < 0) | (times.clocks != RUNTIME)),
        "delegate_index": masked(profile.delegate_index, by_index) if by_index.any() else None,
        "clock": pd.Categorical.from_codes(times.clocks, pd.Index(CLOCKS, dtype="str"), validate=False),
        "amount": masked(profile.end - profile.start, is_amount) if is_amount.any() else None,
        "is_estimate": labels.table["is_estimate"].to_numpy(bool)[labels.of_event],
        "metadata": np.array([*metadata, None], object)[metadata_codes] if metadata else None,
    }
    spread = {name: labels.spread(name, dtype) for name, dtype in EVENTS.items() if name not in columns}
    return make_frame(EVENTS, columns | spread)


# A few contradictions can be slips of the alignment. More show a trace of another build.
_MOST_CONTRADICTED_SHARE = 0.1


class _BackendSite(NamedTuple):
    phase: str | None
    method: str | None
    chain: int | None
    instruction: int | None
    code: int
    name: str | None


@dataclass
class Ties:
    # By the row of a site.
    nodes: dict[int, int] = field(default_factory=dict)
    # Events that are the work of some node, each as its instruction and name: all, and those left without one.
    expected: set[tuple[int, str]] = field(default_factory=set)
    untied: dict[tuple[int, str], None] = field(default_factory=dict)
    weighted: int = 0
    contradictions: list[str] = field(default_factory=list)

    def add(self, instruction: int, events: dict[int, str], graph: DelegateGraph, declared: Events) -> None:
        found = declared.nodes_of(list(events.values()), graph) if declared.nodes_of else [None] * len(events)
        for (row, name), node in zip(events.items(), found, strict=True):
            if node is not None and declared.contradiction:
                self.weighted += bool(graph.nodes[node].weights)
                if instead := declared.contradiction(name, graph.nodes[node]):
                    self.contradictions.append(f"instruction {instruction} ran {name}, but has {instead} there")
                    node = None
            if node is not None:
                self.nodes[row] = node
            if declared.are_all_of_nodes:
                self.expected.add((instruction, name))
                self.untied |= {(instruction, name): None} if node is None else {}

    @property
    def findings(self) -> list[Finding]:
        if not self.untied:
            return []
        count, whole = len(self.untied), len(self.expected)
        message = (
            f"Of {counted(whole, 'event')} inside delegates, {count:,} ({format_share(count, whole)}) could not be "
            f"matched to a node. One of them is {next(iter(self.untied))[1]}. Their time stays with their call. "
            "Either the backend rewrote its graph when it loaded it, or this is a trace of another build."
        )
        place = f"instruction {listed(sorted({instruction for instruction, _ in self.untied}))}"
        return [finding("events_unaligned", message, place, severity="warning" if 10 * count > whole else "note")]


def tie_events(sites: pd.DataFrame, program: PteContents) -> Ties:
    by_call: dict[tuple[object, ...], dict[str | None, dict[int, str]]] = defaultdict(lambda: defaultdict(dict))
    for row, site in enumerate(rows_of(sites, _BackendSite)):
        if site.code == k.BACKEND:
            by_call[site.method, site.chain, site.instruction][site.phase][row] = site.name or ""
    ties = Ties()
    for method in program.running_methods if by_call else ():
        for call in (each for each in method.instruction_rows if each.delegate is not None):
            phases = by_call.get((method.name, call.chain, call.instruction), {})
            if phases and (graph := program.payloads.graphs.get((method.name, call.delegate or 0))):
                for events in phases.values():
                    ties.add(call.instruction, events, graph, backend_of(call.backend or "").events)
    if len(ties.contradictions) > _MOST_CONTRADICTED_SHARE * ties.weighted:
        raise MismatchError(
            f"does not match {program.source.name}: {ties.contradictions[0]}. They differ in precision, so pass the "
            "program that was run."
        )
    return ties
