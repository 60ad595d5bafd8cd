"""The order of a history's builds. A build gets its place when it is added, and never from a file's time."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime
from itertools import pairwise
from statistics import median
from typing import Any, NamedTuple, TypeAlias

import msgspec

from lowerlens.base.arguments import as_names, check_type
from lowerlens.base.errors import UsageError
from lowerlens.base.units import listed, printable
from lowerlens.comparisons.sides import SIDES

# Some of the builds, each with a key by which it sorts among them. Equal keys say nothing.
_Ranks: TypeAlias = Mapping[str, Any]

_NUMBER = re.compile(r"[0-9]+(?:\.[0-9]+)*")
_HASH = re.compile(r"(?i)(?<![0-9a-fh-z])(?=[0-9]*[a-f])(?=[a-f]*[0-9])[0-9a-f]{6,}(?![0-9a-z])")
_SHORTEST_HASH = 7
# Labels whose numbers give no order: precisions, and dates that do not or may not begin with their year.
_UNCOUNTED = re.compile(
    r"(?i)^[^0-9]*(?:"
    r"[0-9]{1,2}[-._/ ](?:(?:[0-9]{1,2}|[a-z]{3,9})[-._/ ])?(?:19|20)[0-9]{2}"
    r"|[0-3][0-9][0-3][0-9](?:19|20)[0-9]{2}"
    r"|[0-3][0-9](?:[-._/](?:[0-3][0-9]|[a-z]{3})[-._/][0-9]{2}|[-_/][0-3][0-9])"
    r")(?![0-9])"
    r"|(?<![a-z])(?:fp|bf|u?int|float)(?:4|8|16|32|64)(?![0-9])"
)
_YEAR_LAST = re.compile(r"[^0-9]*([0-9]{1,2})[-._/ ]([0-9]{1,2})[-._/ ]([0-9]{4})[^0-9]*")


class Order(msgspec.Struct):
    """As a history stores it."""

    # For each device, from the oldest build to the newest.
    builds: dict[str, list[str]] = {}
    times: dict[str, datetime] = {}


class Stated(NamedTuple):
    """What the user says of the order, by build."""

    ranks: Mapping[str, int] = {}
    times: Mapping[str, datetime] = {}


def stated_order(order: Any, time: Any, collected: Collection[str]) -> Stated:
    """From the arguments of `collect`. A single time is that of the one build that is being collected."""
    labels = [] if order is None else as_names(order, "order")
    if len(set(labels)) < len(labels):
        raise UsageError(f"order names {max(labels, key=labels.count)!r} more than once.")
    ranks = {label: rank for rank, label in enumerate(labels)}
    if time is None or isinstance(time, Mapping):
        return Stated(ranks, {str(build): _as_time(value) for build, value in (time or {}).items()})
    moment = _as_time(time)
    if len(collected) > 1:
        raise UsageError(
            f"One time was given for several builds: {_named(collected)}. Give each its own, as in "
            f"time={{label: time}} (--time LABEL=TIME on the command line)."
        )
    return Stated(ranks, dict.fromkeys(collected, moment))


def _as_time(value: Any) -> datetime:
    check_type(value, "time", str | date, "a datetime or its text in ISO 8601")
    try:
        moment = datetime.fromisoformat(str(value))
    except ValueError:
        raise UsageError(f"time must be in ISO 8601, as in 2026-12-31T18:00:00Z, not {value!r}.") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def arranged(
    order: Order, present: Mapping[str, Collection[str]], listing: Mapping[str, Mapping[str, int]], stated: Stated
) -> Order:
    """The order with each new build in its place.

    `present` has the builds that have files, and `listing` those being collected, with their places in the user's list.
    Both are by device. A build whose files were copied in has not been collected last, and may be left without a place.
    """
    every = {build for source in (order.builds, present, listing) for builds in source.values() for build in builds}
    for name, labels in (("order", stated.ranks), ("time", stated.times)):
        if labels and every.isdisjoint(labels):
            raise UsageError(f"{name} names none of the builds, which are {_named(sorted(every)) or 'none'}.")
    times = order.times | {build: time for build, time in stated.times.items() if build in every}
    builds = dict(order.builds)
    for device in dict.fromkeys([*builds, *listing, *present]):
        line, given = list(builds.get(device, ())), listing.get(device, {})
        copied = sorted(set(present.get(device, ())).difference(line))
        new = sorted(given.keys() - {*line, *copied}, key=lambda build: (given[build], build))
        series = _numbered([*line, *copied, *new])
        if any(times.get(build) != order.times.get(build) for build in line):
            _sort(line, {build: times[build] for build in set(times).difference(*series)})
        _sort(line, stated.ranks)
        if copied or new:
            others = (_ranks(each) for other, each in builds.items() if other != device)
            evidence = [stated.ranks, *series, times, given, *others, _ranks(SIDES)]
            for build in copied:
                first, last = _room(line, build, evidence)
                if first == last or build in stated.ranks or build in stated.times:
                    line.insert(last, build)
            for build in new:
                first, last = _room(line, build, evidence)
                # It comes after the builds that were collected before, but that does not order it among the other new
                # builds.
                if set(line[first:last]).intersection(new):
                    raise unknown_order(new)
                line.insert(last, build)
        builds[device] = line
    return Order(builds, times)


def unknown_order(builds: Iterable[str]) -> UsageError:
    return UsageError(
        f"The order of the builds is not known for {_named(builds)}. The labels have no numbers that give it, and it "
        "cannot be taken from a folder, a glob or a copy. Give `collect` the labels from the oldest to the newest, as "
        f"order=[...] (--order A,B on the command line), or their times, as time={{label: time}} (--time LABEL=TIME)."
    )


def _named(builds: Iterable[str]) -> str:
    return listed(printable(repr(build)) for build in builds)


def _ranks(builds: Sequence[str]) -> _Ranks:
    return {build: rank for rank, build in enumerate(builds)}


def _sort(line: list[str], ranks: _Ranks) -> None:
    """The builds that have a rank trade places, and the others stay."""
    places = [at for at, build in enumerate(line) if build in ranks]
    for at, build in zip(places, sorted((line[at] for at in places), key=ranks.__getitem__), strict=True):
        line[at] = build


def _room(line: list[str], build: str, evidence: Iterable[_Ranks]) -> tuple[int, int]:
    """The first and last place where the build may go. Each piece of evidence narrows what the stronger ones leave."""
    first, last = 0, len(line)
    for ranks in (each for each in evidence if build in each):
        own = ranks[build]
        last = next((at for at in range(first, last) if ranks.get(line[at], own) > own), last)
        first = next((at + 1 for at in reversed(range(first, last)) if ranks.get(line[at], own) < own), first)
    return first, last


def _numbered(builds: Sequence[str]) -> list[_Ranks]:
    """Each series of builds whose labels differ only in numbers that count, as those of versions do."""
    hashes = {build for build in builds if _HASH.search(build)}
    # Now and then a commit's hash has no letter.
    digits = {_HASH.sub(lambda found: "0" * len(found[0]), build) for build in hashes}
    series: dict[str, dict[str, list[list[int]]]] = defaultdict(dict)
    for build in builds:
        if build not in hashes and re.sub("[0-9]", "0", build) not in digits:
            numbers = [[int(part) for part in number.split(".")] for number in _NUMBER.findall(build)]
            series[_NUMBER.sub("0", build)][build] = numbers
    ranks: list[_Ranks] = []
    for each in (each for each in series.values() if len(each) > 1):
        if all(map(_UNCOUNTED.search, each)):
            ranks.append(_dated(each))
        elif not _may_be_hashes(each):
            ranks.append(each)
    return ranks


def _dated(builds: Collection[str]) -> _Ranks:
    """Dates with the year last, if they have one order whether the day or the month comes first."""
    found = {build: match for build in builds if (match := _YEAR_LAST.fullmatch(build))}
    orders = set()
    for month, day in ((1, 2), (2, 1)):
        with suppress(ValueError):
            dates = {build: date(int(each[3]), int(each[month]), int(each[day])) for build, each in found.items()}
            orders.add(tuple(sorted(dates, key=dates.__getitem__)))
    return _ranks(orders.pop()) if len(orders) == 1 else {}


def _may_be_hashes(builds: Collection[str]) -> bool:
    """Hashes have one length and lie far apart. Long counters, dates and timestamps lie close together."""
    columns = zip(*(re.findall("[0-9]+", build) for build in builds), strict=False)
    numbers = next((set(each) for each in columns if len(set(each)) > 1), {""})
    length, *other_lengths = set(map(len, numbers))
    if other_lengths or length < _SHORTEST_HASH:
        return False
    return bool(median(after - before for before, after in pairwise(sorted(map(int, numbers)))) * 100 > 10**length)


def former_order(oldest_ns: Mapping[str, int]) -> list[str]:
    """Versions 1 and 2 stored no order. This is the one that they had, given the time of each build's oldest trace."""
    builds = sorted(oldest_ns, key=lambda build: (oldest_ns[build], build))
    is_numbered = len({_NUMBER.sub("0", build) for build in builds}) == 1
    if is_numbered and not any(re.search(r"(?<![0-9])([0-9]{1,2}[-._/]){2}(19|20)[0-9]{2}\b", each) for each in builds):
        builds.sort(key=lambda build: [int(number) for number in re.findall(r"[0-9]+", build)])
    return builds
