"""A schedule's edges, followed into containers to the steps that write and read the data."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from operator import itemgetter
from typing import NamedTuple

import pandas as pd

from lowerlens.base.arrays import objects, subtree_ends
from lowerlens.models.schedule.dependencies import AccessLog, footprints_of
from lowerlens_widgets.graph.rows import Edge

_BY_TARGET = itemgetter(1, 0)


def step_flows(steps: pd.DataFrame, accesses: pd.DataFrame, edges: Sequence[Edge]) -> list[Edge]:
    """By target. An edge of data that ends on a container gives way to those of its contents, if they have any."""
    parents = objects(steps["parent"]).tolist()
    ends = subtree_ends(parents)
    data = [(source, target) for source, target, kind in edges if kind == "data"]
    containers = set(parents)
    if not (coarse := {pair for pair in data if not containers.isdisjoint(pair)}):
        return sorted(edges, key=_BY_TARGET)
    # Whatever else these targets read from is swept too, since it may have overwritten a container's bytes.
    targets = {target for _, target in coarse}
    swept = {end for pair in data if pair[1] in targets for end in pair}
    inside = sorted({step for each in swept for step in range(each, ends[each])})
    finer: dict[tuple[int, int], set[tuple[int, int]]] = defaultdict(set)
    for pair in _last_writes(inside, _arms(steps), accesses[accesses["step"].isin(inside)]):
        if (outer := _as_siblings(*pair, parents, ends)) in coarse:
            finer[outer].add(pair)
    flows = [edge for edge in edges if edge[:2] not in finer]
    flows += [(*pair, kind) for source, target, kind in edges for pair in finer.get((source, target), ())]
    return sorted(flows, key=_BY_TARGET)


class Underway(NamedTuple):
    """An asynchronous start, or a step inside one."""

    step: int
    start: int
    done: int
    # The steps that read its result. Their edges come from the done, since they wait for that.
    readers: list[int]


def underway_steps(steps: pd.DataFrame, accesses: pd.DataFrame, flows: Sequence[Edge]) -> Iterator[Underway]:
    if not (dones := dict(zip(steps["awaits"].dropna(), steps["step"][steps["awaits"].notna()], strict=True))):
        return
    ends, readers = subtree_ends(objects(steps["parent"]).tolist()), defaultdict[int, list[int]](list)
    for source, target, kind in flows:
        if kind == "data":
            readers[source].append(target)
    # Only where a start holds several steps is there a question of whose result is read.
    several = [start for start in dones if ends[start] > start + 2]
    asked = {
        each for start in several for holder in (start, *readers[dones[start]]) for each in range(holder, ends[holder])
    }
    footprints = footprints_of(accesses[accesses["step"].isin(asked)])

    def reads_from(reader: int, writer: int) -> bool:
        return any(
            arena == other and low < end and first < high
            for inner in range(writer, ends[writer])
            for arena, low, high in footprints[inner].writes
            for each in range(reader, ends[reader])
            for other, first, end in footprints[each].reads
        )

    for start, done in sorted(dones.items()):
        for step in range(start, ends[start]):
            is_all = step == start or ends[start] == start + 2
            own = [reader for reader in readers[done] if is_all or reads_from(reader, step)]
            yield Underway(step, int(start), int(done), own)


def _as_siblings(first: int, last: int, parents: Sequence[int | None], ends: Sequence[int]) -> tuple[int, int]:
    while (parent := parents[first]) is not None and ends[parent] <= last:
        first = parent
    while (parent := parents[last]) is not None and parent > first:
        last = parent
    return first, last


def _arms(steps: pd.DataFrame) -> list[dict[int, str | None]]:
    """For each step, the arm that it is in of each branch around it."""
    kinds, arms = objects(steps["kind"]), list[dict[int, str | None]]()
    for parent, region in zip(objects(steps["parent"]), objects(steps["region"]), strict=True):
        around = {} if parent is None else arms[parent]
        arms.append(around | {parent: region} if parent is not None and kinds[parent] == "branch" else around)
    return arms


def _last_writes(
    steps: Sequence[int], arms: Sequence[dict[int, str | None]], accesses: pd.DataFrame
) -> Iterator[tuple[int, int]]:
    """Each writer with a step that may read what it wrote. After a branch, bytes have a writer for each arm."""
    footprints, histories = footprints_of(accesses), defaultdict[Hashable, AccessLog](AccessLog)
    # A history holds keys of this.
    writers: dict[int, tuple[int, ...]] = {}
    for step in steps:
        own = arms[step]
        for arena, low, high in footprints[step].reads:
            history = histories[arena]
            for piece in history.pieces(low, high):
                for writer in writers.get(history.writers[piece], ()):
                    if all(own.get(branch, arm) == arm for branch, arm in arms[writer].items()):
                        yield writer, step
                        if arms[writer].items() <= own.items():
                            break
        for arena, low, high in footprints[step].writes:
            history = histories[arena]
            for piece in history.pieces(low, high):
                earlier = writers.get(history.writers[piece], ())
                history.writers[piece] = key = len(writers)
                writers[key] = (step, *(each for each in earlier if not own.items() <= arms[each].items()))
