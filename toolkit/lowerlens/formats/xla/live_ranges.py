"""Live ranges: values that each hold some bytes for some steps, joined into buffers of which no two overlap.

Where a program names only byte ranges, the values are recovered from its reads and writes. A value is then a write
together with the reads that see it. Asynchronous work holds its bytes until it is done, a loop reads again on its next
trip, and a read after a branch may see the write of any arm.
"""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

import pandas as pd

from lowerlens.base.arrays import objects, subtree_ends


@dataclass(eq=False, slots=True)
class Span:
    offset: int
    end: int
    first_step: int
    last_step: int
    # The caller's own number for the value.
    value: int
    # Spans of one family must lie in the same bytes, as what a loop starts with and what its body leaves must.
    family: Hashable = None
    # It is no new value, but carries on one of its family into a loop, or out of a loop or a branch.
    is_carried: bool = False
    # It is an array that a loop fills part by part, so all of its family are one value.
    is_stack: bool = False


@dataclass(eq=False, slots=True)
class Storage:
    """Bytes that hold one value, or several in turn, each computed in place from the one before."""

    offset: int
    end: int
    first_step: int
    last_step: int
    spans: list[Span] = field(default_factory=list)
    # It shares a value with other storage, and so cannot move on its own.
    is_tied: bool = False

    def absorb(self, other: "Storage") -> None:
        self.offset, self.end = min(self.offset, other.offset), max(self.end, other.end)
        self.first_step, self.last_step = min(self.first_step, other.first_step), max(self.last_step, other.last_step)
        self.is_tied |= other.is_tied
        if len(other.spans) > len(self.spans):
            self.spans, other.spans = other.spans, self.spans
        self.spans += other.spans


T = TypeVar("T", Span, Storage)


class Occupants(Generic[T]):
    """The latest thing in each part of an arena. Entries are disjoint and sorted."""

    def __init__(self) -> None:
        self._starts: list[int] = []
        self._entries: list[tuple[int, int, T]] = []

    def _window(self, start: int, end: int) -> slice:
        low = bisect_right(self._starts, start)
        if low and self._entries[low - 1][1] > start:
            low -= 1
        return slice(low, bisect_left(self._starts, end))

    def within(self, start: int, end: int) -> list[T]:
        return list(dict.fromkeys(each for _, _, each in self._entries[self._window(start, end)]))

    def occupy(self, newcomer: T) -> None:
        window = self._window(newcomer.offset, newcomer.end)
        old = self._entries[window]
        new = [(newcomer.offset, newcomer.end, newcomer)]
        if old and old[0][0] < newcomer.offset:
            new.insert(0, (old[0][0], newcomer.offset, old[0][2]))
        if old and old[-1][1] > newcomer.end:
            new.append((newcomer.end, old[-1][1], old[-1][2]))
        self._entries[window], self._starts[window] = new, [start for start, _, _ in new]


def joined(spans: Iterable[Span]) -> list[Storage]:
    """The storage that the spans of one arena need, in order of birth."""
    storage = _merged(_handed_over(spans))
    families = [{span.family for span in each.spans} - {None} for each in storage]
    counts = Counter(family for own in families for family in own)
    for each, own in zip(storage, families, strict=True):
        each.is_tied |= any(counts[family] > 1 for family in own)
    return storage


def _handed_over(spans: Iterable[Span]) -> list[Storage]:
    """A carried span prolongs the value before it, and gives way to whatever is computed in its place.

    So what a loop starts with does not swallow the values of its body.
    """
    found: list[Storage] = []
    latest: dict[tuple[int, int], Storage] = {}
    for span in sorted(spans, key=lambda span: (span.first_step, not span.is_carried)):
        new = Storage(span.offset, span.end, span.first_step, span.last_step, [span])
        if (old := latest.get((span.offset, span.end))) and old.last_step >= span.first_step - 1:
            before = old.spans[-1]
            if (span.is_carried or span.is_stack) and span.family == before.family:
                old.last_step = max(old.last_step, span.last_step)
                old.spans.append(span)
                continue
            is_held_over = before.is_carried or before.last_step < span.first_step
            if is_held_over and old.first_step < span.first_step <= old.last_step:
                old.last_step, new.last_step = span.first_step - 1, max(span.last_step, old.last_step)
                old.is_tied = new.is_tied = True
        latest[span.offset, span.end] = new
        found.append(new)
    return found


def _merged(storage: list[Storage]) -> list[Storage]:
    """Join what shares bytes at the same time, until nothing does."""
    while True:
        occupants, absorbed = Occupants[Storage](), set[Storage]()
        storage.sort(key=lambda each: each.first_step)
        for each in storage:
            born = each.first_step
            for other in occupants.within(each.offset, each.end):
                if other.last_step >= born and other not in absorbed:
                    each.absorb(other)
                    absorbed.add(other)
            occupants.occupy(each)
        if not absorbed:
            return storage
        storage = [each for each in storage if each not in absorbed]


class _Arm(NamedTuple):
    branch: int
    region: str | None


class _Touch(NamedTuple):
    step: int
    is_write: bool
    offset: int
    end: int
    # The step by which it has certainly finished.
    finish: int


class _Control:
    """The loops, branches and asynchronous work around each step."""

    def __init__(self, steps: pd.DataFrame) -> None:
        parents, self.kinds, awaits, regions = (
            objects(steps[name]).tolist() for name in ("parent", "kind", "awaits", "region")
        )
        self.ends = ends = subtree_ends(parents)
        done_of = {start: step for step, start in enumerate(awaits) if start is not None}
        self.finish: list[int] = []
        # For each step, the loops and the arms that it is in, the outermost first.
        self.loops: list[tuple[int, ...]] = []
        self.arms: list[tuple[_Arm, ...]] = []
        # The last step of each arm, and of each loop's condition.
        self.last_of: dict[tuple[int, str | None], int] = {}
        for step, parent in enumerate(parents):
            finish = max(ends[step] - 1, done_of.get(step, 0))
            loops, arms = ((), ()) if parent is None else (self.loops[parent], self.arms[parent])
            if parent is not None:
                self.last_of[parent, regions[step]] = ends[step] - 1
                if self.finish[parent] >= ends[parent]:
                    finish = max(finish, self.finish[parent])
                if self.kinds[parent] == "loop":
                    loops = (*loops, parent)
                elif self.kinds[parent] == "branch":
                    arms = (*arms, _Arm(parent, regions[step]))
            self.finish.append(finish)
            self.loops.append(loops)
            self.arms.append(arms)

    def touches(self, accesses: pd.DataFrame) -> list[_Touch]:
        """In the order in which they happen. A write sorts after the reads of its step."""
        columns = (accesses[name].tolist() for name in ("step", "offset_bytes", "size_bytes", "access"))
        touches = []
        for (step, offset, size, access), count in Counter(zip(*columns, strict=True)).items():
            end, finish = offset + size, self.finish[step]
            if self.kinds[step] in ("loop", "branch"):
                # Its own slice is its predicate, which a loop reads once its condition has run.
                when = self.last_of.get((step, "condition"), step)
                touches.append((when, 2, _Touch(when, False, offset, end, when)))
                continue
            # A kernel that works in place lists the slice twice, as operand and as result, and flags both as written.
            if access == "read" or count > 1:
                touches.append((step, 0, _Touch(step, False, offset, end, finish)))
            if access == "write":
                touches.append((step, 1, _Touch(step, True, offset, end, finish)))
        return [touch for _, _, touch in sorted(touches)]


class _Arena:
    def __init__(self, control: _Control) -> None:
        self.control, self.occupants = control, Occupants[Span]()
        self.spans: list[Span] = []
        self.by_slice: dict[tuple[int, int], list[Span]] = defaultdict(list)
        self.unread: set[Span] = set()
        # For each loop that is under way, the ranges that it read before it wrote them.
        self.read_again: dict[int, set[tuple[int, int]]] = defaultdict(set)

    def write(self, touch: _Touch) -> None:
        earlier = self.by_slice[touch.offset, touch.end]
        if earlier and earlier[-1] in self.unread and self._is_updated(earlier[-1], touch):
            self.read(touch)
        span = Span(touch.offset, touch.end, touch.step, touch.finish, touch.step)
        self.spans.append(span)
        earlier.append(span)
        self.unread.add(span)
        self.occupants.occupy(span)

    def _is_updated(self, unread: Span, touch: _Touch) -> bool:
        """A write must have a purpose, so the next write to the same slice is assumed to read it too."""
        is_whole = self.occupants.within(touch.offset, touch.end) == [unread]
        return is_whole and self._arm_left(unread, touch.step) is None

    def read(self, touch: _Touch) -> None:
        seen = self.occupants.within(touch.offset, touch.end)
        if not any(each.offset <= touch.offset and touch.end <= each.end for each in seen):
            # One slice is one buffer, however many writes made it. With none, the caller filled it before the start.
            whole = Span(touch.offset, touch.end, touch.step if seen else 0, touch.finish, touch.step)
            self.spans.append(whole)
            if not seen:
                self.by_slice[touch.offset, touch.end].append(whole)
                self.occupants.occupy(whole)
            seen.append(whole)
        for span in [source for each in seen for source in self._sources(each, touch.step)]:
            self.unread.discard(span)
            span.last_step = max(span.last_step, touch.finish)
            for loop in self.control.loops[touch.step]:
                if loop >= span.first_step:
                    self.read_again[loop].add((touch.offset, touch.end))

    def _arm_left(self, span: Span, step: int) -> _Arm | None:
        """The outermost arm in which the span was written and the step is not."""
        return next((arm for arm in self.control.arms[span.first_step] if arm not in self.control.arms[step]), None)

    def _sources(self, span: Span, step: int, is_next_trip: bool = False) -> Iterator[Span]:
        """What a read sees where `span` was written last. The results of other arms live to the end of their own."""
        arm = self._arm_left(span, step)
        if arm is None:
            yield span
            return
        is_after = is_next_trip or step >= self.control.ends[arm.branch]
        key, arms_seen = (span.offset, span.end), set[_Arm]()
        for each in reversed(self.by_slice[key]):
            each.family = key
            arms = self.control.arms[each.first_step]
            if each.first_step <= arm.branch:
                # An arm that writes nothing hands on what was there before the branch.
                if is_after and (each in self.unread or len(arms_seen) < 2):
                    each.last_step = max(each.last_step, arm.branch)
                elif not is_after:
                    yield each
                break
            if arms and arms[-1] not in arms_seen:
                arms_seen.add(arms[-1])
                each.last_step = max(each.last_step, self.control.last_of[arms[-1]] if is_after else 0)
        if is_after:
            yield span

    def leave_loops(self, step: int) -> None:
        """The next trip reads whatever now lies where this one read."""
        ends = self.control.ends
        for loop in sorted((loop for loop in self.read_again if ends[loop] <= step), reverse=True):
            for offset, end in self.read_again.pop(loop):
                entering = [each for each in self.by_slice[offset, end] if each.first_step <= loop][-1:]
                for latest in self.occupants.within(offset, end):
                    for span in self._sources(latest, loop, is_next_trip=True):
                        span.last_step = max(span.last_step, ends[loop] - 1)
                        self.unread.discard(span)
                        for each in (span, *entering):
                            each.family = offset, end


def accessed_spans(steps: pd.DataFrame, accesses: pd.DataFrame) -> dict[int, list[Span]]:
    """The values of each arena. A span's `value` is the step that first touches it."""
    control, found = _Control(steps), {}
    for _, group in accesses[accesses["size_bytes"] > 0].groupby("arena"):
        state = _Arena(control)
        for touch in control.touches(group):
            state.leave_loops(touch.step)
            if touch.is_write:
                state.write(touch)
            else:
                state.read(touch)
        state.leave_loops(len(steps))
        found[int(group["arena"].iloc[0])] = state.spans
    return found
