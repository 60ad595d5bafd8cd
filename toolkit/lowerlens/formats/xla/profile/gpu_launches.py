"""Which launch of a program each of a GPU's kernels belongs to. No event on the device says so."""

import re

import numpy as np
import pandas as pd

from lowerlens.formats.xla.profile.intervals import holding, merged
from lowerlens.formats.xla.profile.planes import ABSENT
from lowerlens.formats.xla.profile.xspace import Space
from lowerlens.wire.buffer import Ints

# From jax 0.9.1 on, the device's ordinal is in front.
_LAUNCH = re.compile(r"(?:\[(-?[0-9]+)\] )?GpuExecutable::ExecuteThunks")


def _launch_events(space: Space) -> pd.DataFrame:
    matches = {code: match for code, each in enumerate(space.texts) if (match := _LAUNCH.fullmatch(each))}
    rows = np.flatnonzero(np.isin(space.name, list(matches)) & space.has("module_name"))
    devices = {code: space.strings.find(f"GPU:{match[1]}") for code, match in matches.items()}
    columns = {
        "host": space.host_of(rows),
        "line": space.line[rows],
        "device": np.array([devices[code] for code in space.name[rows].tolist()], np.int64),
        "module": space.stat("module_name", rows),
        "start_ns": space.start_ns[rows],
        "duration_ns": space.duration_ns[rows],
    }
    return pd.DataFrame(columns)


def _launch_starts(space: Space, kernels: pd.DataFrame, calls: Ints) -> Ints:
    """For each kernel, the start of the launch's event that holds the host's call for it; or `ABSENT`."""
    events, asked, found = _launch_events(space), space.start_ns[calls], np.full(len(calls), ABSENT)
    kernels = kernels.assign(line=space.line[calls])
    starts, durations = events["start_ns"].to_numpy(), events["duration_ns"].to_numpy()
    # The closest tie comes first. A library may launch its kernels from a thread of its own.
    for ties in (["line", "device"], ["line"], ["host", "device"], ["host"]):
        rows, theirs = np.flatnonzero((calls >= 0) & (found == ABSENT)), events.groupby([*ties, "module"]).indices
        for key, at in kernels.iloc[rows].groupby([*ties, "module"]).indices.items():
            if (own := theirs.get(key)) is not None:
                # Events that only touch are two launches.
                start, last = merged(starts[own], starts[own] + np.maximum(durations[own] - 1, 0))
                found[rows[at]] = np.append(start, ABSENT)[holding(start, last + 1, asked[rows[at]], asked[rows[at]])]
    return found


def _in_order(own: Ints, fullest: Ints) -> Ints:
    """For the starts of one device's launches, their positions among those of the device that has most.

    Equal counts pair one by one. Where the recording missed some, each takes the nearest that keeps the order.
    """
    order = np.arange(len(own))
    nearest = np.searchsorted(fullest[:-1] + np.diff(fullest) // 2, own)
    return order + np.maximum.accumulate(np.clip(nearest - order, 0, len(fullest) - len(own)))


def gpu_launches(space: Space, kernels: pd.DataFrame, calls: Ints) -> Ints:
    """A number for each kernel's launch, or `ABSENT`. `calls` has the host's event that asked for each, or -1.

    Each device has its own thread, and their events for one launch need not overlap. So they pair up by their order.
    """
    start = _launch_starts(space, kernels, calls)
    launch, rows = np.full(len(calls), ABSENT), np.flatnonzero(start != ABSENT)
    device = kernels["device"].to_numpy()
    for at in kernels.iloc[rows].groupby(["host", "module", "program_id"]).indices.values():
        by_device = [rows[at][each] for each in pd.Series(at).groupby(device[rows[at]]).indices.values()]
        starts = [np.unique(start[own], return_inverse=True) for own in by_device]
        fullest = max((distinct for distinct, _ in starts), key=len)
        for own, (distinct, which) in zip(by_device, starts, strict=True):
            launch[own] = _in_order(distinct, fullest)[which]
    return launch
