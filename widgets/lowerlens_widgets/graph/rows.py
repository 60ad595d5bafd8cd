"""A schedule as rows: its steps without bookkeeping and repeats, the edges between them, and the x position of each."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lowerlens.base.arrays import distinct_rows, objects, subtree_ends
from lowerlens.models.schedule.dependencies import BOOKKEEPING
from lowerlens.models.schedule.repeats import Repeat, repeated_subtrees

Edge: TypeAlias = tuple[int, int, str]

_FEW_PARAMETERS = 8
_NUMBERING = r"[._]?[0-9]+"
_LABELS = ("kind", "op", "detail", "lane")
# In pixels at the opening zoom.
_MARGIN, _GUTTER, _RAIL, _PORT_INSET, _PER_LETTER = 58, 16, 7, 18, 6.6
_BOX_WIDTHS = (140, 230)
# An edge that needs more rails than this, or more rows, is drawn in full only while it is traced.
_MOST_RAILS, _MOST_ROWS = 7, 120
# A column is kept clear for an edge that ends within this many rows.
_HORIZON = 12
# The routes that are no gutters.
_FROM_BELOW, _INTO_TOP = -1, -2
_NO_RAIL = -1
_Ints: TypeAlias = NDArray[np.int64]


class Band(NamedTuple):
    """Rows that belong together: a container with its contents or, with a count of `copies`, a folded repeat."""

    first: int
    end: int
    copies: int


@dataclass(frozen=True)
class Outline:
    # The step in each row, and the row just after its contents.
    steps: list[int]
    ends: list[int]
    # The row that stands for each step; -1 for hidden bookkeeping.
    row_of: list[int]
    # Between rows.
    edges: list[Edge]
    bands: list[Band]
    # For a step in a repeat, the first step of the outermost one, and which copy it is in.
    copy_of: list[tuple[int, int] | None]


def clutter(steps: pd.DataFrame) -> "pd.Series[bool]":
    """The steps that a picture hides at first: bookkeeping, and parameters where there are many."""
    is_edge = steps["kind"] == "input or output"
    hidden = (steps["kind"] == BOOKKEEPING) | (is_edge & (is_edge.sum() > _FEW_PARAMETERS))
    return hidden & ~steps["step"].isin(steps["parent"].dropna())


def outline(steps: pd.DataFrame, edges: Sequence[Edge], folded: bool, bookkeeping: bool) -> Outline:
    is_kept = (~clutter(steps) | bookkeeping).tolist()
    kept = steps.loc[np.array(is_kept, bool), ["step", "parent", "name", *_LABELS]]
    numbers = kept["step"].tolist()
    position = dict(zip(numbers, range(len(kept)), strict=True))
    parents = list(map(position.get, objects(kept["parent"]).tolist()))
    partners = _partners(steps["awaits"], position)
    repeats = repeated_subtrees(_labels(kept, partners), parents, subtree_ends(parents)) if folded else []
    repeats = [repeat for repeat in repeats if _keeps_pairs(repeat, partners)]

    stand_in, fold_of = list(range(len(kept))), list[int | None]([None] * len(kept))
    copy_of = list[tuple[int, int] | None]([None] * len(steps))
    # Inner repeats come later in the list, and go first here, so that an outer copy takes over their result.
    for first, length, copies in reversed(repeats):
        stand_in[first : first + length * copies] = stand_in[first : first + length] * copies
        for copy in range(copies):
            which = numbers[first], copy
            for at in range(first + copy * length, first + (copy + 1) * length):
                fold_of[at] = first if parents[at] == parents[first] else fold_of[at]
                copy_of[numbers[at]] = which
    shown = [at for at, other in enumerate(stand_in) if at == other]
    row = dict(zip(shown, range(len(shown)), strict=True))
    row_of = [-1] * len(steps)
    for step, at in zip(numbers, stand_in, strict=True):
        row_of[step] = row[at]
    ends = subtree_ends([None if (parent := parents[at]) is None else row[parent] for at in shown])

    between: dict[tuple[int, int], str] = {}
    for source, target, kind in bridged(edges, is_kept):
        if row_of[source] >= row_of[target]:
            continue
        pair, other = (row_of[source], row_of[target]), position[target]
        joins_copies = other not in row and fold_of[other] is not None and fold_of[other] == fold_of[position[source]]
        if not joins_copies and (pair not in between or (kind != "reuse" and between[pair] != "race")):
            between[pair] = kind
    bands = [Band(number, end, 0) for number, end in enumerate(ends) if end > number + 1]
    bands += [
        Band(row[first], row[first] + sum(at in row for at in range(first, first + length)), copies)
        for first, length, copies in repeats
        if first in row
    ]
    return Outline(
        [numbers[at] for at in shown],
        ends,
        row_of,
        sorted((source, target, kind) for (source, target), kind in between.items()),
        sorted(bands, key=lambda band: (band.first, -band.end, -band.copies)),
        copy_of,
    )


def bridged(edges: Sequence[Edge], is_kept: list[bool]) -> list[Edge]:
    """What waited for a hidden step now waits for whatever that step waited for."""
    behind: dict[int, set[int]] = defaultdict(set)
    found: list[Edge] = []
    for edge in sorted(edges, key=itemgetter(1)):
        source, target, kind = edge
        if is_kept[source] and is_kept[target]:
            found.append(edge)
        elif is_kept[source]:
            behind[target].add(source)
        elif source in behind and is_kept[target]:
            found += [(each, target, kind) for each in behind[source]]
        elif source in behind:
            behind[target] |= behind[source]
    return found


def _partners(awaits: "pd.Series[int]", position: Mapping[int, int]) -> _Ints:
    """By position, the other end of each asynchronous start and done. Any other step is its own."""
    partners = np.arange(len(position))
    for done, start in zip(awaits.dropna().index.tolist(), awaits.dropna().tolist(), strict=True):
        if done in position and start in position:
            partners[position[done]], partners[position[start]] = position[start], position[done]
    return partners


def _keeps_pairs(repeat: Repeat, partners: _Ints) -> bool:
    """A fold that parted a start from its done would show an overlap that the program does not have."""
    own = partners[repeat.first : repeat.first + repeat.length] - repeat.first
    return bool(((own >= 0) & (own < repeat.length)).all())


def _labels(steps: pd.DataFrame, partners: _Ints) -> list[int]:
    """Equal for steps that differ only in the numbers within their names, and are as far from their partners."""
    names = steps["name"].fillna("").str.replace(_NUMBERING, "", regex=True)
    distances = pd.Series(partners - np.arange(len(steps)))
    codes = (pd.factorize(column)[0] for column in (names, distances, *(steps[name] for name in _LABELS)))
    labels: list[int] = distinct_rows(*codes)[0].tolist()
    return labels


class StreamColumn(NamedTuple):
    name: str
    left: float
    right: float


@dataclass(frozen=True)
class GraphLayout:
    box_width: int
    # Without and with the gutter for reuse edges.
    narrow_width: float
    width: float
    # The left of each row's box.
    x: list[float]
    # For each edge of the outline, where its vertical run is, and whether it shares the rail for far edges.
    edge_x: list[float]
    is_far: list[bool]
    lanes: list[StreamColumn]


def lay_out(steps: pd.DataFrame, outline: Outline, most_columns: int = 3) -> GraphLayout:
    shown = steps[["name", "lane"]].take(np.array(outline.steps, np.int64))
    lengths = shown["name"].fillna("").str.len().to_numpy(float) + 7 * (
        np.array(outline.ends) > np.arange(len(shown)) + 1
    )
    box = int(np.clip(np.quantile(lengths, 0.95) * _PER_LETTER + 20, *_BOX_WIDTHS)) if len(shown) else _BOX_WIDTHS[0]
    columns, lane_names = _columns(shown["lane"].fillna("main").tolist(), outline, most_columns)
    column = np.array(columns, np.int64)
    source, target = (np.fromiter(map(itemgetter(end), outline.edges), np.int64) for end in (0, 1))
    is_reuse = np.array([kind == "reuse" for _, _, kind in outline.edges], bool)
    route = np.where(is_reuse, len(lane_names) + 1, _routes(column, source, target))
    is_near = (route >= 0) & (target - source <= _MOST_ROWS)
    rail = np.full(len(route), _NO_RAIL)
    rail[is_near] = _rails(source[is_near], target[is_near], route[is_near], len(column))
    is_far = (route >= 0) & (rail == _NO_RAIL)
    counts = [int(rail[route == gutter].max(initial=_NO_RAIL)) + 1 for gutter in range(len(lane_names) + 2)]
    has_far = set(route[is_far].tolist())
    lefts, edge = [], float(_MARGIN)
    # The two gutters after the last column have no box to their right; the second is for reuse edges.
    for gutter in range(len(lane_names) + 2):
        tracks = counts[gutter] + (gutter in has_far)
        edge += (
            _RAIL * tracks
            + (_GUTTER if tracks or 0 < gutter <= len(lane_names) else 0)
            + 6 * (0 < gutter < len(lane_names))
        )
        lefts.append(edge)
        edge += box * (gutter < len(lane_names))

    left, gutters = np.array(lefts), np.maximum(route, 0)
    # Short edges get the rails nearest to their boxes, so that long ones go round them.
    outward = _RAIL * np.where(is_far, np.array(counts)[gutters], rail)
    edge_x = np.select(
        [route == _FROM_BELOW, route == _INTO_TOP, route >= len(lane_names)],
        [
            left[column[source]] + box / 2,
            left[column[target]] + np.where(column[source] < column[target], _PORT_INSET, box - _PORT_INSET),
            left[gutters - 1] + box * (route == len(lane_names)) + _GUTTER - 2 + outward,
        ],
        left[gutters] - _GUTTER - outward,
    )
    spans = {name: [at for at, other in enumerate(lane_names) if other == name] for name in lane_names}
    lanes = [StreamColumn(name, lefts[members[0]], lefts[members[-1]] + box) for name, members in spans.items()]
    return GraphLayout(box, lefts[-2], edge, left[column].tolist(), edge_x.tolist(), is_far.tolist(), lanes)


def _columns(lanes: list[str], outline: Outline, most: int) -> tuple[list[int], list[str]]:
    """Each row's column, and each column's lane. A step goes under what it reads, so that chains run straight."""
    sources, targets = defaultdict(list), defaultdict(list)
    for source, target, kind in outline.edges:
        if kind != "reuse":
            sources[target].append(source)
            targets[source].append(target)
    names = sorted(set(lanes), key=lambda name: (name != "main", name))
    widths = {name: max(most + 1 - len(names), 1) if name == names[0] else 1 for name in names}
    last_in: dict[str, list[int]] = defaultdict(list)

    def wait(row: int, now: int) -> int:
        """How many rows on from `now` the next reader of `row` is."""
        readers = targets.get(row)
        if not readers or readers[-1] <= now:
            return _HORIZON
        return min(readers[bisect_right(readers, now)] - now, _HORIZON)

    def freest(last: list[int], now: int, has_room: bool) -> int:
        """The first column whose box is read latest, or a new one."""
        waits = []
        for at, other in enumerate(last):
            if (rows := wait(other, now)) == _HORIZON:
                return at
            waits.append(rows)
        return len(last) if has_room else waits.index(max(waits))

    within = []
    for row, lane in enumerate(lanes):
        last, read = last_in[lane], sources.get(row)
        feeding = read and [at for at, other in enumerate(last) if other in read]
        if feeding:
            chosen = max(feeding, key=lambda at: wait(last[at], row)) if len(feeding) > 1 else feeding[0]
        else:
            chosen = freest(last, row, len(last) < widths[lane])
        last[chosen : chosen + 1] = [row]
        within.append(chosen)
    of_column = [name for name in names for _ in last_in[name]]
    firsts = {name: of_column.index(name) for name in names}
    return [firsts[lane] + at for lane, at in zip(lanes, within, strict=True)], of_column


def _routes(column: _Ints, source: _Ints, target: _Ints) -> _Ints:
    """For each edge a gutter, numbered as the column to its right, or the end whose column it runs in."""
    above, below = np.full(len(column), -1), np.full(len(column), len(column))
    for each in np.unique(column):
        rows = np.flatnonzero(column == each)
        above[rows[1:]], below[rows[:-1]] = rows[:-1], rows[1:]
    gutter = column[source] + (column[target] > column[source])
    return np.select([below[source] >= target, above[target] < source], [_FROM_BELOW, _INTO_TOP], gutter)


def _rails(sources: _Ints, targets: _Ints, gutters: _Ints, rows: int) -> list[int]:
    """One rail for all the edges that leave a row by one gutter, the shortest first. Rows count in halves."""
    starts = list(zip(sources.tolist(), gutters.tolist(), strict=True))
    reach = dict(zip(starts, targets.tolist(), strict=True))
    taken: dict[int, list[bytearray]] = defaultdict(lambda: [bytearray(2 * rows) for _ in range(_MOST_RAILS)])
    rails = {}
    for (source, gutter), target in sorted(reach.items(), key=lambda item: item[1] - item[0][0]):
        low, high = 2 * source + 1, 2 * target + 1
        for rail, used in enumerate(taken[gutter]):
            if used.find(1, low, high) < 0:
                used[low:high] = b"\1" * (high - low)
                rails[source, gutter] = rail
                break
    return [rails.get(start, _NO_RAIL) for start in starts]
