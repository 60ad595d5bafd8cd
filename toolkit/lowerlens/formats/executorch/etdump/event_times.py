"""Work out every event's times in nanoseconds and its place in the tree, whichever clock stamped it.

A clock may have only 32 bits, and then wraps.

The runtime writes an event when it ends, so a parent is the next event of a lower level. That holds even where a coarse
clock gives neighbours the same times. Times decide only where that rule does not apply: for events that a program
logged itself, and among a backend's events that overlap.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from lowerlens.base.errors import FormatError, UsageError
from lowerlens.base.findings import Finding, finding
from lowerlens.base.units import counted
from lowerlens.formats.executorch.etdump.backend_events import NS_PER_UNIT, Readings
from lowerlens.formats.executorch.etdump.kinds import BACKEND, DELEGATE, LEVELS, OTHER, event_kinds
from lowerlens.formats.executorch.etdump.reader import ProfileEvents
from lowerlens.wire.buffer import Column, Ints
from lowerlens.wire.limits import check_limit

_WRAP = 2**32


def runtime_times(profile: ProfileEvents, kinds: Column, ns_per_tick: float) -> tuple[Ints, Ints, list[Finding]]:
    """Starts and ends in nanoseconds. Both are rounded, not the durations, so that nesting stays exact."""
    start, end, findings = profile.start, profile.end, []
    if len(start) and max(start.max(), end.max()) < _WRAP:
        start, end, wraps = _unwrap(profile)
        if wraps:
            _add_lost_turns(start, profile.run, LEVELS[kinds])
            message = f"The clock wrapped at 32 bits {counted(wraps, 'time')}. Later times were corrected for that."
            findings.append(finding("clock_wrapped", message))
    if backwards := int(np.count_nonzero(end < start)):
        message = f"{counted(backwards, 'event')} end before they start, and were given no duration."
        findings.append(finding("clock_backwards", message))
        end = np.maximum(start, end)
    if ns_per_tick == 1 or not len(start):
        return start, end, findings
    if int(end.max()) * ns_per_tick >= 2**62:
        raise UsageError(f"With ns_per_tick={ns_per_tick}, the times of this trace do not fit in 64 bits.")
    if ns_per_tick == int(ns_per_tick):
        return start * int(ns_per_tick), end * int(ns_per_tick), findings
    # A float holds too few digits for a wall-clock time, so only the distance from the first is scaled.
    origin = int(start.min())
    start, end = (
        np.rint((t - origin) * ns_per_tick).astype(np.int64) + round(origin * ns_per_tick) for t in (start, end)
    )
    return start, end, findings


def _unwrap(profile: ProfileEvents) -> tuple[Ints, Ints, int]:
    """Events are written when they end, so the runtime's end times only fall when the counter wraps."""
    start, end = profile.start, profile.end
    straddles = end < start
    own = np.flatnonzero(~profile.from_backend) if profile.from_backend.any() else np.arange(len(end))
    fall = -np.diff(end[own], prepend=0)
    wrapped = (fall > _WRAP // 2) | ((fall > 0) & straddles[own])
    if not wrapped.any() and not straddles.any():
        return start, end, 0
    duration = (end - start) % _WRAP
    turns = np.cumsum(wrapped.astype(np.int64))
    before_zero = (end[own] + turns * _WRAP < duration[own]).nonzero()[0]
    if len(before_zero):
        turns[before_zero[0] :] += 1
    unwrapped = end + straddles * _WRAP
    if len(own):
        # A backend's event takes the turn that puts it nearest to the next event of the runtime.
        anchors = (end[own] + turns * _WRAP)[np.minimum(np.searchsorted(own, np.arange(len(end))), len(own) - 1)]
        unwrapped = anchors + (end - anchors + _WRAP // 2) % _WRAP - _WRAP // 2
    return unwrapped - duration, unwrapped, max(int(turns.max(initial=0)), 1)


def _add_lost_turns(start: Ints, run: Ints, level: Column) -> None:
    """An event that outlasts a turn of the counter seems to start late, but the first event inside it shows when."""
    for outer in (1, 0):
        rows = np.flatnonzero(level <= outer + 1)
        bounds = np.flatnonzero(level[rows] <= outer)
        # Events are written when they end, so an event's children come just before it, after the last of its level.
        parents, firsts = rows[bounds], rows[np.append(0, bounds[:-1] + 1)[: len(bounds)]]
        firsts = np.maximum(firsts, rows[np.searchsorted(run[rows], run[parents])])
        turns, lead = np.divmod(start[firsts] - start[parents], _WRAP)
        is_late = (level[parents] == outer) & (turns < 0) & (lead < _WRAP // 2)
        start[parents[is_late]] += turns[is_late] * _WRAP


def next_of(wanted: Column) -> Ints:
    """For each event, the first wanted one at or after it; -1 if there is none."""
    rows = np.flatnonzero(wanted)
    return np.repeat(np.append(rows, -1), np.diff(rows, prepend=-1, append=len(wanted) - 1))


def find_parents(
    profile: ProfileEvents, kinds: Column, start: Ints, end: Ints, is_foreign: Column
) -> tuple[Ints, Column]:
    """Each event's parent or -1, and which events of a backend lie outside their call though not `is_foreign`."""
    run, level = profile.run, LEVELS[kinds]
    from_backend = kinds == BACKEND
    parent = np.where(level == 1, next_of(level == 0), next_of(level < 2))
    parent[(level == 0) | (run[parent] != run)] = -1
    inside = (parent >= 0) & (start[parent] <= start) & (end <= end[parent])
    doubtful = ((level > 0) & ~inside & ~from_backend) | (kinds == OTHER)
    # Events of one level follow each other; if they do not, a method was called from within a method.
    tops = np.flatnonzero(level == 0)
    doubtful[tops[1:]] |= (start[tops[1:]] < end[tops[:-1]]) & (run[tops[1:]] == run[tops[:-1]])
    if doubtful.any():
        rows = np.flatnonzero(np.isin(run, run[doubtful]) & ~from_backend)
        parent[rows] = _by_time(rows, run[rows], start, end, level, -1)
    is_astray = np.zeros(len(kinds), bool)
    if from_backend.any():
        is_astray[_nest_backend_events(parent, profile, kinds, start, end, is_foreign)] = True
    return parent, is_astray


def _nest_backend_events(
    parent: Ints, profile: ProfileEvents, kinds: Column, start: Ints, end: Ints, is_foreign: Column
) -> Ints:
    """Gives the events that lie outside their call."""
    rows = np.flatnonzero(kinds == BACKEND)
    call = next_of(kinds == DELEGATE)[rows]
    owned = (
        (call >= 0)
        & (profile.run[call] == profile.run[rows])
        & (profile.instruction[call] == profile.instruction[rows])
    )
    parent[rows] = np.where(owned, call, -1)
    if not owned.all():  # With no call written after them, they go under whatever surrounds them in time.
        among = np.flatnonzero(np.isin(profile.run, profile.run[rows[~owned]]) & ((kinds != BACKEND) | (parent < 0)))
        found = _by_time(among, profile.run[among], start, end, np.where(kinds == BACKEND, 4, LEVELS[kinds]), -1)
        parent[among[kinds[among] == BACKEND]] = found[kinds[among] == BACKEND]
    rows, call = rows[owned & ~is_foreign[rows]], call[owned & ~is_foreign[rows]]
    # Times on another clock say nothing about nesting.
    is_astray = (start[rows] < start[call]) | (start[rows] > end[call])
    astray, rows, call = rows[is_astray], rows[~is_astray], call[~is_astray]
    overlaps = (call[1:] == call[:-1]) & (start[rows[1:]] < end[rows[:-1]])
    if (layered := np.isin(call, call[1:][overlaps])).any():
        rows, call = rows[layered], call[layered]
        parent[rows] = _by_time(rows, call, start, end, LEVELS[kinds], call)
    return np.asarray(astray)


def _by_time(rows: Ints, group: Ints, start: Ints, end: Ints, level: Column, top: Ints | int) -> Ints:
    """The innermost event of the same group around each of `rows`, or else `top`."""
    parents = np.array(np.broadcast_to(top, len(rows)))
    # Of two events with the same times, the one that was written later is the outer one.
    order = np.lexsort((-rows, -end[rows], start[rows], group))
    columns = (order, rows[order], group[order], start[rows[order]], end[rows[order]], level[rows[order]])
    stack: list[tuple[int, int, int, int, int]] = []
    for place, row, member, begins, ends, rank in zip(*(column.tolist() for column in columns), strict=True):
        while stack:
            outer, outer_group, outer_begins, outer_ends, outer_rank = stack[-1]
            # An instant at the edge of an event of its own level, or just after any, is a neighbour.
            at_edge = begins == ends and ends in (outer_begins, outer_ends)
            neighbour = at_edge and (outer_rank == rank != LEVELS[OTHER] or (outer < row and ends == outer_ends))
            if outer_group == member and ends <= outer_ends and not neighbour:
                parents[place] = outer
                break
            stack.pop()
        stack.append((row, member, begins, ends, rank))
    return parents


def depths(parent: Ints) -> Column:
    depth = (parent >= 0).astype(np.int16)
    rows = np.flatnonzero(depth)
    above = parent[parent[rows]]
    levels = 1
    while len(rows := rows[(deeper := above >= 0)]):
        levels += 1
        check_limit("depth", levels, "the nesting of events")
        depth[rows] = levels
        above = parent[above[deeper]]
    return depth


def self_times(parent: Ints, depth: Column, duration: Ints, from_backend: Column) -> tuple[Ints, list[Finding]]:
    """Self times add up to the top events' durations, even where children claim more than their parent has."""
    children = np.zeros(len(parent) + 1, np.int64)
    np.add.at(children, parent, duration)
    self_ns = duration - children[:-1]
    overfull = np.flatnonzero(self_ns < 0)
    if not len(overfull):
        return self_ns, []
    budget = duration.copy()
    for level in range(1, int(depth.max()) + 1):
        rows = np.flatnonzero(depth == level)
        rows = rows[children[parent[rows]] > budget[parent[rows]]]
        budget[rows] = duration[rows] * (budget[parent[rows]] / children[parent[rows]])
    children[:] = 0
    np.add.at(children, parent, budget)
    cause = (
        "The backend probably counts in another unit."
        if from_backend[np.isin(parent, overfull)].all()
        else "They overlap."
    )
    message = (
        f"In {counted(len(overfull), 'event')}, the events inside add up to more than the event itself. {cause} Their "
        "durations are as recorded, but their self times are scaled down to fit."
    )
    return budget - children[:-1], [finding("children_overrun", message, f"event {overfull[0]}")]


CLOCKS = ("runtime", "device", "none", "unknown")
RUNTIME, DEVICE, NO_CLOCK, UNKNOWN_CLOCK = range(len(CLOCKS))


@dataclass(frozen=True)
class EventTimes:
    kinds: Column
    clocks: Column
    # On the event's own clock. A bare amount starts with its call, and lasts only if it is a time.
    start: Ints
    end: Ints
    # The event that contains it or, across clocks, that waits for it; -1 at the top.
    parent: Ints
    depth: Column
    self_ns: Ints
    findings: list[Finding]

    def on_one_clock(self) -> Ints:
        """Starts for a picture: the work of a device is drawn from the start of what waits for it."""
        rows = np.flatnonzero(np.isin(self.clocks, (DEVICE, UNKNOWN_CLOCK)) & (self.parent >= 0))
        start, parent = self.start.copy(), self.parent[rows]
        start[rows] += self.start[parent] - pd.Series(self.start[rows]).groupby(parent).transform("min").to_numpy()
        return start


def event_times(profile: ProfileEvents, readings: Readings, ns_per_tick: float) -> EventTimes:
    kinds, is_foreign = event_kinds(profile), readings.off_clock(profile)
    start, end, findings = runtime_times(_without(profile, is_foreign), kinds, ns_per_tick)
    parent, is_astray = find_parents(profile, kinds, start, end, is_foreign)
    clocks = np.zeros(len(kinds), np.int8)
    if is_foreign.any():
        _place_foreign(profile, readings, np.flatnonzero(is_foreign), (clocks, start, end, parent))
    if is_astray.any() and (is_astray := is_astray & ~readings.declared(profile)).any():
        findings.append(_mark_astray(is_astray, (kinds == BACKEND) & ~is_foreign, parent, clocks))
    depth = depths(parent)
    kinds = _with_scopes(kinds, parent, depth)
    # What overlaps other events, or has no known unit, takes no share of its parent's time.
    counted_ns = np.where(clocks >= NO_CLOCK, 0, end - start) if clocks.any() else end - start
    self_ns, overruns = self_times(parent, depth, counted_ns, kinds == BACKEND)
    return EventTimes(kinds, clocks, start, end, parent, depth, self_ns, findings + overruns)


def _without(profile: ProfileEvents, is_foreign: Column) -> ProfileEvents:
    """An event of another clock stands in as an instant at the end of the next that is not, and so upsets nothing."""
    if not is_foreign.any():
        return profile
    following = next_of(~is_foreign)
    instant = np.where(following >= 0, profile.end[following], profile.end[~is_foreign].max(initial=0))
    start, end = (np.where(is_foreign, instant, times) for times in (profile.start, profile.end))
    return replace(profile, start=start, end=end)


def _place_foreign(
    profile: ProfileEvents, readings: Readings, rows: Ints, columns: tuple[Column, Ints, Ints, Ints]
) -> None:
    """Fill in the clock, the times and the parent of the events that are not on the runtime's clock."""
    clocks, start, end, parent = columns
    codes = profile.name.codes[rows]
    groups = pd.Series(rows).groupby(codes).indices
    waiters: dict[str, Ints] = {}
    for code in np.unique(codes).tolist():
        own, reading = rows[groups[code]], readings.by_code[code]
        factor = NS_PER_UNIT.get(reading.unit, 0)
        if int(profile.end[own].max()) * factor >= 2**62:
            raise FormatError(f"is damaged: the event {profile.name.categories[code]} has an impossible time.")
        duration = np.maximum(profile.end[own] - profile.start[own], 0) * factor
        clocks[own] = CLOCKS.index(reading.clock)
        if reading.clock == "device":
            start[own] = profile.start[own] * factor
        else:
            start[own] = np.where(parent[own] >= 0, start[parent[own]], start[own])
        end[own] = start[own] + duration
        if reading.awaited_by:
            if reading.awaited_by not in waiters:
                waiters[reading.awaited_by] = np.flatnonzero(profile.name == reading.awaited_by)
            parent[own] = _waiter(own, waiters[reading.awaited_by], parent, profile)


def _waiter(rows: Ints, waiters: Ints, parent: Ints, profile: ProfileEvents) -> Ints:
    """A device's events are written after the one that waited for them, in the same call."""
    if not len(waiters):
        return parent[rows]
    before = waiters[np.maximum(np.searchsorted(waiters, rows) - 1, 0)]
    is_same_run = profile.run[before] == profile.run[rows]
    is_same_call = is_same_run & (profile.instruction[before] == profile.instruction[rows])
    return np.where((before < rows) & is_same_call, before, parent[rows])


def _mark_astray(is_astray: Column, from_backend: Column, parent: Ints, clocks: Column) -> Finding:
    """Events of an unknown backend that lie outside their call. They count only where the call has no others."""
    is_left_out = is_astray & np.isin(parent, parent[from_backend & ~is_astray])
    clocks[is_left_out] = UNKNOWN_CLOCK
    treatment = "left out of self times" if is_left_out.any() else "taken to count the runtime's ticks"
    message = (
        f"{counted(int(is_astray.sum()), 'event')} of a backend that lowerlens does not know lie outside their call, "
        f"so they are on another clock, whose unit is a guess. They were {treatment}."
    )
    return finding("backend_clock", message, f"event {is_astray.argmax()}")


def _with_scopes(kinds: Column, parent: Ints, depth: Column) -> Column:
    """Some backends time their phases with plain events. Whatever lies inside a delegate's call is that delegate's."""
    others = np.flatnonzero((kinds == OTHER) & (parent >= 0))
    for level in np.unique(depth[others]).tolist():
        rows = others[depth[others] == level]
        kinds[rows[np.isin(kinds[parent[rows]], (DELEGATE, BACKEND))]] = BACKEND
    return kinds
