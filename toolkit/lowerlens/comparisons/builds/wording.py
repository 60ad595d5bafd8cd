"""A comparison of builds in words: its headline, its table and the notes beneath."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from lowerlens.base.findings import findings_in
from lowerlens.base.frames import rows_of
from lowerlens.base.units import format_bytes, format_db, format_flops, format_ns, format_share, in_words, listed
from lowerlens.comparisons.builds.outcomes import CRASHED, NOT_FINITE, NOT_RUN
from lowerlens.comparisons.builds.ranking import Flags, Measure, Ranking
from lowerlens.comparisons.builds.timing import PhaseTime

FAILURES = {CRASHED: "crashed", NOT_FINITE: "returned NaN or infinity"}
BEST = "unbeaten"
_FORMATS: dict[str, Callable[[float], str]] = {"flops": format_flops, "time_ns": format_ns, "sqnr_db": format_db}
_SUPERLATIVES = {
    "file_bytes": "is the smallest",
    "weight_bytes": "has the smallest weights",
    "time_ns": "is the fastest",
}


class _Row(NamedTuple):
    build: str
    status: str
    is_bound: bool
    reason: str | None


def _named(names: Sequence[str], flags: Flags) -> list[str]:
    return [name for name, is_on in zip(names, flags, strict=True) if is_on]


def amount_text(measure: Measure, value: float) -> str:
    return _FORMATS.get(measure.column, format_bytes)(value)


def nouns_of(measures: Sequence[Measure]) -> str:
    return in_words(dict.fromkeys("time" if each.column == "time_ns" else each.noun for each in measures))


def reason_of(row: int, names: Sequence[str], status: str, ranking: Ranking) -> str | None:
    """Why a build is not among the best. Of the builds that beat it, only the best are named."""
    if status in FAILURES:
        return FAILURES[status]
    if not ranking.is_ranked[row]:
        lacking = [each.noun for each in ranking.measures if not each.is_known[row]]
        return f"not ranked: {in_words(lacking)} unknown" if lacking else "not ranked"
    betters = _named(names, ranking.beats[:, row] & ranking.is_best) or _named(names, ranking.beats[:, row])
    return f"beaten by {in_words(betters)}" if betters else None


def _leaders(names: Sequence[str], ranking: Ranking) -> list[str]:
    """A build leads only if it is surely ahead of every other."""
    said, rows = [], np.flatnonzero(ranking.is_ranked)
    for column, words in _SUPERLATIVES.items():
        measures = [each for each in ranking.measures if each.column == column]
        for row in rows.tolist() if measures else ():
            if all(each.is_better[row, rows[rows != row]].all() for each in measures):
                amounts = [amount_text(each, each.values[row]) for each in measures] * (len(measures) == 1)
                # What the lead costs, lest a build that has lost its outputs read as the one to take.
                amounts += (
                    f"at {amount_text(each, each.values[row])}"
                    for each in ranking.measures
                    if each.column == "sqnr_db" and np.isfinite(each.values[row])
                )
                said.append(f"{names[row]} {words}" + f" ({', '.join(amounts)})" * bool(amounts))
    return said


def _price_of_memory(names: Sequence[str], ranking: Ranking) -> str | None:
    """What the build with the least RAM pays for that, or what the one with the most needs, against the first."""
    measures = {each.column: each for each in ranking.measures}
    if not ({"ram_bytes", "flops"} <= measures.keys() and ranking.is_ranked[0]):
        return None
    ram, flops = measures["ram_bytes"].values, measures["flops"].values
    rows = np.flatnonzero(ranking.is_ranked).tolist()
    least, most = min(rows, key=lambda row: (ram[row], flops[row])), max(rows, key=lambda row: ram[row])
    if ram[row := least if ram[least] < ram[0] else most] == ram[0]:
        return None
    work = "the same" if flops[row] == flops[0] else _against(flops[row], flops[0], "fewer", "the")
    return (
        f"{names[row]} needs the {'least' if row == least else 'most'} RAM, {format_bytes(ram[row])}: "
        f"{_against(ram[row], ram[0], 'less than', 'that of', 'more than')} {names[0]}, with {work} FLOPs"
    )


def _against(new: float, old: float, less: str, times: str, more: str = "more") -> str:
    if not old:
        return more
    if new >= 2 * old:
        return f"{new / old:.3g} times {times}"
    return f"{format_share(abs(new - old), old)} {less if new < old else more}"


def headline_of(builds: pd.DataFrame, ranking: Ranking, can_run: bool) -> str:
    """`can_run` says that some build is of a kind that `compare` runs."""
    names, status = builds["build"].tolist(), builds["status"]
    is_unrun = can_run and bool((status == NOT_RUN).all())
    sentences = ["Nothing was run, so time and SQNR are not known"] * is_unrun
    sentences += filter(None, [None if can_run else _price_of_memory(names, ranking)])
    sentences += (
        f"{in_words(builds['build'][status == key])} {words}"
        for key, words in FAILURES.items()
        if (status == key).any()
    )
    if unranked := _named(names, ~ranking.is_ranked & ~status.isin(list(FAILURES)).to_numpy()):
        sentences.append(f"{in_words(unranked)} cannot be ranked")
    best, count = _named(names, ranking.is_best), int(ranking.is_ranked.sum())
    if count == 1:
        sentences.append(f"{best[0]} has no other build to be compared with")
    elif best:
        if len(best) == count:
            text = "no build beats another"
        elif len(best) == 1:
            text = f"{best[0]} beats {in_words(_named(names, ranking.is_ranked & ~ranking.is_best))}"
        else:
            text = f"no other build beats {in_words(best, word='or')}"
        leaders = _leaders(names, ranking) if len(best) > 1 else []
        text = f"{in_words(leaders)}; {text}" if leaders else text
        if count < len(names):
            text = f"Of the rest, {text}"
        elif not leaders and len(best) > 1:
            text = text[0].upper() + text[1:]
        sentences += _judged(text, builds, ranking)
    return ". ".join(sentences)


def _judged(verdict: str, builds: pd.DataFrame, ranking: Ranking) -> list[str]:
    """A time decides only between builds that each have several processes."""
    others = [each for each in ranking.measures if each.column != "time_ns"]
    if len(others) == len(ranking.measures) or (builds["processes"][ranking.is_ranked] > 1).sum() > 1:
        return [f"{verdict}, judged by {nouns_of(ranking.measures)}"]
    basis = f", judged by {nouns_of(others)}" if others else ""
    return [verdict + basis, "Times from one process cannot show that a build is faster"]


def cells_of(measure: Measure, builds: pd.DataFrame, phases: pd.DataFrame) -> list[str]:
    """A figure that is not the whole one says so."""
    times = {(each.build, each.phase): each for each in rows_of(phases, PhaseTime)}
    cells = []
    for row, (build, value) in enumerate(zip(rows_of(builds, _Row), measure.values, strict=True)):
        text = "" if np.isnan(value) else amount_text(measure, value)
        if text and measure.column == "time_ns":
            text += _interval(times[build.build, measure.phase])
        elif text and measure.column == "sqnr_db" and not row:
            text = "reference"
        elif text:
            is_bound, is_whole = measure.column == "flops" and build.is_bound, measure.is_known[row]
            text = f"{'up to ' * is_bound}{text}" if is_whole else f"at least {text}{' at its bounds' * is_bound}"
        cells.append(text)
    return cells


def _interval(time: PhaseTime) -> str:
    if time.time_low_ns is None or time.time_high_ns is None:
        return ""
    low, high = format_ns(time.time_low_ns), format_ns(time.time_high_ns)
    return f" ({low.removesuffix(' ' + high.partition(' ')[2])} to {high})"


def heading_of(measure: Measure) -> str:
    return f"{measure.title} (95%)" if measure.column == "time_ns" else measure.title


def table_of(
    builds: pd.DataFrame, phases: pd.DataFrame, measures: Sequence[Measure]
) -> tuple[list[str], list[list[str]]]:
    columns = [builds["build"], *(cells_of(each, builds, phases) for each in measures), builds["reason"].fillna(BEST)]
    return ["Build", *map(heading_of, measures), "Standing"], list(map(list, zip(*columns, strict=True)))


def notes_of(findings: pd.DataFrame, names: Sequence[str]) -> list[str]:
    """What is said of several builds is said once. A runner's output stays in `findings`, but for its last line."""
    places: dict[str, list[str]] = {}
    for each in findings_in(findings):
        first, *output = each.message.split("\n")
        places.setdefault(" ".join([first, *(line.lstrip(" |") for line in output[-1:])]), []).extend(
            filter(None, [each.place])
        )
    return [
        f"{listed(own)}: {message}" if own and (len(own) < len(names) or message.startswith("It")) else message
        for message, own in places.items()
    ]
