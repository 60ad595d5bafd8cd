"""Which builds no other beats. One beats another if it is no worse in every measure, and surely better in one."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lowerlens.comparisons.verdicts import DOUBTFUL_TOTAL
from lowerlens.models.profile.statistics import Floats

Flags = NDArray[np.bool_]
# A peak is measured once, in pages, and differs by a few of them from one process to the next.
_PEAK_SHARE, _PEAK_BYTES = 0.05, 2**20


class Measure(NamedTuple):
    """One figure of every build. The matrices say of each build, in a row, how it stands against each other."""

    # A column of `builds`. Time has a measure for each phase.
    column: str
    phase: str | None
    # For a heading, and in a sentence.
    title: str
    noun: str
    values: Floats
    # Whether its figure is whole and sound, and so can be ranked.
    is_known: Flags
    is_better: Flags
    is_no_worse: Flags


class Ranking(NamedTuple):
    measures: Sequence[Measure]
    is_ranked: Flags
    # Whether the build of a row beats that of a column.
    beats: Flags

    @property
    def is_best(self) -> Flags:
        return np.asarray(self.is_ranked & ~self.beats.any(axis=0))


def floats(values: "pd.Series[float]") -> Floats:
    return np.asarray(values.to_numpy(float, na_value=np.nan))


def amount_measures(builds: pd.DataFrame) -> list[Measure]:
    """All but time, whether or not any build has them."""

    def measure(column: str, title: str, noun: str, partial: str | None = None, sign: int = 1) -> Measure:
        values = floats(builds[column])
        is_known = ~np.isnan(values) & (~builds[partial].to_numpy(bool) if partial else True)
        own, other = sign * values[:, None], sign * values[None, :]
        noise = np.maximum(_PEAK_SHARE * np.maximum(own, other), _PEAK_BYTES) if column == "measured_peak_bytes" else 0
        return Measure(column, None, title, noun, values, is_known, own + noise < other, own <= other + noise)

    return [
        measure("file_bytes", "Size", "size"),
        measure("weight_bytes", "Weights", "weights", "is_weights_partial"),
        measure("ram_bytes", "RAM", "RAM", "is_ram_partial"),
        measure("measured_peak_bytes", "Measured peak", "measured peak"),
        measure("flops", "FLOPs", "FLOPs", "is_flops_partial"),
        measure("sqnr_db", "SQNR", "SQNR", sign=-1),
    ]


def time_measures(names: Sequence[str], phases: pd.DataFrame, pairs: pd.DataFrame, sound: Flags) -> list[Measure]:
    """A difference that a review cannot confirm does not count. But a build that seems much slower beats no other."""
    measures, rows = [], {name: row for row, name in enumerate(names)}
    for key, own in (groups := phases.groupby(phases["phase"].fillna(""), sort=False)):
        phase = str(key) or None
        values = floats(own.set_index("build")["time_ns"].reindex(list(names)))
        is_better, is_no_worse = np.zeros((2, len(names), len(names)), bool)
        judged = pairs[pairs["phase"].fillna("") == key]
        at = judged["build"].map(rows).to_numpy(int), judged["baseline"].map(rows).to_numpy(int)
        is_better[at] = judged["verdict"] == "faster"
        is_no_worse[at] = (judged["verdict"] != "slower") & (floats(judged["ratio"]) <= DOUBTFUL_TOTAL)
        title, noun = (str(key) or "other runs", f"{key} time".strip()) if len(groups) > 1 else ("Time", "time")
        is_known = ~np.isnan(values) & sound
        measures.append(Measure("time_ns", phase, title, noun, values, is_known, is_better, is_no_worse))
    return measures


def deciding(measures: Sequence[Measure], is_fit: Flags) -> list[Measure]:
    """Size, RAM, time and SQNR, as far as any build has them. Weights stand in for size, and FLOPs for time."""
    known: dict[str, list[Measure]] = {}
    for each in (each for each in measures if (each.is_known & is_fit).any()):
        known.setdefault(each.column, []).append(each)
    wanted = (("file_bytes", "weight_bytes"), ("ram_bytes",), ("time_ns", "flops"), ("sqnr_db",))
    return [each for columns in wanted for each in _first(known, columns)]


def _first(known: Mapping[str, list[Measure]], columns: Sequence[str]) -> list[Measure]:
    return next((known[column] for column in columns if column in known), [])


def rank(measures: Sequence[Measure], is_fit: Flags, sizes: Sequence[int | None]) -> Ranking:
    """A build that failed, or lacks one of the measures, neither beats another nor is among the best.

    `sizes` are those of their inputs. A build does not beat another by doing less, as with a smaller batch.
    """
    known = np.array(sizes, float)
    does_less = known[:, None] < known[None, :]
    is_ranked = is_fit & bool(measures) & np.all([each.is_known for each in measures], axis=0)
    beats = np.all([each.is_no_worse for each in measures], axis=0) & np.any(
        [each.is_better for each in measures], axis=0
    )
    return Ranking(measures, is_ranked, beats & ~does_less & is_ranked[:, None] & is_ranked[None, :])
