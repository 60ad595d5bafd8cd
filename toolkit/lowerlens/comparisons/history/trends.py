"""Follow a device's models from build to build: which traces are of one model, how each op's time goes, and where it
moves to a new level and stays there.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd
from rapidfuzz.distance import Indel

from lowerlens.comparisons.history import dataset
from lowerlens.comparisons.verdicts import (
    LEAST_SHARE,
    ByPhase,
    Judgement,
    SideTimes,
    by_phase,
    gather,
    judge,
    paired_phases,
)
from lowerlens.models.layers.tree import ModuleTree
from lowerlens.models.profile.model import Profile
from lowerlens.models.profile.op_names import op_key
from lowerlens.models.profile.statistics import Floats
from lowerlens.wire.buffer import Ints

# In standard errors. Every position of every series is a chance to err, so this is high.
_LEAST_SCORE = 5
_LEAST_STEP, _LEAST_NOISE = np.log(1.05), 0.005
# One point on its own can be a busy night.
_LEAST_STAY = 2
# How alike the ops are of two processes of one build, and of two builds of one model.
_SAME_BUILD, _SAME_MODEL = 0.8, 0.5
# The `series` of the whole run. Any other follows one op, even where its instruction changes.
WHOLE_RUN = -1


def step_starts(times: Floats, known: Iterable[int] = ()) -> list[int]:
    """The positions at which a new level begins, by binary segmentation between those that are `known`."""
    logs, starts = np.log(np.maximum(times, 1)), sorted(set(known))
    if len(logs) > 2 * _LEAST_STAY:
        # From the differences of neighbours, which a few steps hardly move.
        noise = max(1.048 * float(np.median(np.abs(np.diff(logs)))), _LEAST_NOISE)
        starts += [at for begin, end in pairwise([0, *starts, len(logs)]) for at in _splits(logs, begin, end, noise)]
    return sorted(starts)


def _splits(logs: Floats, begin: int, end: int, noise: float) -> Iterator[int]:
    count = end - begin
    if count < 2 * _LEAST_STAY:
        return
    left, sums = np.arange(_LEAST_STAY, count - _LEAST_STAY + 1), np.cumsum(logs[begin:end])
    steps = (sums[-1] - sums[left - 1]) / (count - left) - sums[left - 1] / left
    scores = np.abs(steps) / np.sqrt(1 / left + 1 / (count - left))
    at = begin + int(left[scores.argmax()])
    before, after = logs[begin:at], logs[at:end]
    # The level has to hold: a single spike moves a mean too.
    holds = np.sort((after - np.median(before)) * np.sign(steps[scores.argmax()]))[(len(after) - 1) // 2]
    held = np.sort((np.median(after) - before) * np.sign(steps[scores.argmax()]))[(len(before) - 1) // 2]
    if scores.max() >= _LEAST_SCORE * noise and min(holds, held) >= max(_LEAST_STEP, 2 * noise):
        yield from _splits(logs, begin, at, noise)
        yield at
        yield from _splits(logs, at, end, noise)


@dataclass
class _ModelTraces:
    label: str
    ops: list[str]
    profiles: list[Profile] = field(default_factory=list)


def by_model(rows: pd.DataFrame, order: Iterable[str]) -> dict[str, dict[str, list[Profile]]]:
    """For each model, the traces of each of its builds."""
    builds, latest = dict(list(rows.groupby("build"))), dict[str, _ModelTraces]()
    models: dict[str, dict[str, list[Profile]]] = {}
    for build in (each for each in order if each in builds):
        groups = _groups([dataset.stored_profile(each) for _, each in builds[build].groupby("digest")])
        for name, group in _continued(latest, groups).items():
            latest[name] = group
            models.setdefault(name, {})[build] = group.profiles
    return models


def _label(profile: Profile) -> str:
    """Its program's name, or its own without the number of its process."""
    stem = PurePath(profile.program or profile.name).name.partition(".")[0]
    return (stem if profile.program else re.sub(r"[-_ ]*[0-9]+$", "", stem)) or "model"


def _groups(profiles: list[Profile]) -> list[_ModelTraces]:
    """By their ops, and by their names where those are no mere marks of processes."""
    labels = Counter(map(_label, profiles))
    by_name = min(labels.values()) > 1 or all(each.program for each in profiles)
    groups: list[_ModelTraces] = []
    for profile in sorted(profiles, key=lambda each: each.name):
        # A prefill may have been told apart in one process and not in another.
        own = profile.operations.drop_duplicates(["method", "instruction", "event"])
        ops, label = op_key(own["op"]).tolist(), _label(profile)
        named = (each for each in groups if each.label == label or not by_name)
        group = next((each for each in named if Indel.normalized_similarity(each.ops, ops) >= _SAME_BUILD), None)
        if group is None:
            groups.append(group := _ModelTraces(label, ops))
        group.profiles.append(profile)
    return groups


def _continued(latest: dict[str, _ModelTraces], groups: list[_ModelTraces]) -> dict[str, _ModelTraces]:
    """Each group under the name of the model that it is the next build of, or else under a new one."""
    if len(latest) == len(groups) == 1:
        return {next(iter(latest)): groups[0]}
    scores = {
        (name, number): Indel.normalized_similarity(old.ops, new.ops) + (old.label == new.label)
        for name, old in latest.items()
        for number, new in enumerate(groups)
    }
    names: dict[int, str] = {}
    for name, number in sorted(scores, key=lambda key: -scores[key]):
        if scores[name, number] >= _SAME_MODEL and number not in names and name not in names.values():
            names[number] = name
    for number, group in enumerate(groups):
        taken = {*latest, *names.values()}
        options = (group.label if count == 1 else f"{group.label} {count}" for count in range(1, len(taken) + 2))
        names.setdefault(number, next(each for each in options if each not in taken))
    return {names[number]: group for number, group in enumerate(groups)}


@dataclass
class Followed:
    """Parts of a history's frames."""

    trend: list[Any] = field(default_factory=list)
    modules: list[pd.DataFrame] = field(default_factory=list)
    changes: list[pd.DataFrame] = field(default_factory=list)
    series_count: int = 0

    def add(self, labels: Mapping[str, str], builds: Mapping[str, list[Profile]]) -> None:
        """Each build of a model is reviewed against the one before, phase by phase."""
        latest: dict[str | None, tuple[str, SideTimes, Ints]] = {}
        previous: ByPhase = {}
        for build, profiles in builds.items():
            phases = by_phase(profiles)
            # A phase keeps its first name, though a later build may come with its program and so with another.
            known = {new: old for old, new in paired_phases({name: {} for name in latest} | previous, phases)}
            previous = {known.get(name, name): own for name, own in phases.items()}
            for phase, own in previous.items():
                here = {**labels, "build": build, "phase": phase}
                latest[phase] = build, *self._add_build(here, list(own.values()), latest.get(phase))

    def _add_build(
        self, labels: dict[str, Any], profiles: list[Profile], before: tuple[str, SideTimes, Ints] | None
    ) -> tuple[SideTimes, Ints]:
        side = gather(profiles)
        series = self.series_count + np.arange(len(side.operations), dtype=np.int64)
        self.series_count += len(series)
        if before is not None:
            previous_build, previous_side, previous_series = before
            found = judge(previous_side, side)
            pairs = found.pairs[(found.pairs >= 0).all(axis=1)]
            series[pairs["after"]] = previous_series[pairs["before"]]
            self.changes.append(
                _changed(found, previous_series, series).assign(**labels, previous_build=previous_build)
            )
        self.trend.append(side.operations.assign(**labels, series=series))
        self.trend.append(labels | {"series": WHOLE_RUN, "op": "whole run", "median_ns": [side.totals.mean()]})
        if side.operations["module"].notna().any():
            modules = side.operations["module"]
            tree = ModuleTree(modules, profiles[0].separator)
            sums = tree.rollup(modules).sums(side.operations[["median_ns"]])
            self.modules.append(sums.assign(module=tree.names, **labels))
        return side, series


def _changed(found: Judgement, old_series: Ints, new_series: Ints) -> pd.DataFrame:
    pairs = zip(found.pairs["before"], found.pairs["after"], strict=True)
    series = [new_series[after] if after >= 0 else old_series[before] for before, after in pairs]
    ops = found.ops.iloc[:-1]  # The last row is the time outside ops.
    judged = pd.concat([ops.assign(series=series), found.total.assign(op="whole run", series=WHOLE_RUN)])
    return judged[judged["verdict"] != "unchanged"]


def steps(trend: pd.DataFrame, changes: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """A step is what one review is sure of, or what holds over several builds though no single one shows it."""
    keys = ["device", "model", "phase", "series"]
    trend, changes = (each.fillna({"phase": ""}) for each in (trend, changes))
    sure = changes[changes["verdict"].isin(["slower", "faster"])].groupby(keys)["build"].agg(set).to_dict()
    wholes = trend["median_ns"].where(trend["series"] == WHOLE_RUN).groupby([trend[key] for key in keys[:-1]])
    is_large = trend.groupby(keys)["median_ns"].transform("max") >= LEAST_SHARE * wholes.transform("median")
    for key, rows in trend[is_large].groupby(keys, sort=False):
        times, builds = rows["median_ns"].to_numpy(), rows["build"].tolist()
        starts = step_starts(times, (at for at, build in enumerate(builds) if at and build in sure.get(key, ())))
        levels = [float(np.median(times[begin:end])) for begin, end in pairwise([0, *starts, len(times)])]
        for start, (before, after) in zip(starts, pairwise(levels), strict=True):
            row = {str(name): value for name, value in rows.iloc[start].dropna().items()}
            yield row | {
                "phase": row["phase"] or None,
                "before_ns": before,
                "after_ns": after,
                "ratio": after / before if before else None,
            }
