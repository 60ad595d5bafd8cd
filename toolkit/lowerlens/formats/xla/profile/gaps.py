"""Findings about device work that a profile's figures leave out, or cannot classify."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from lowerlens.base.findings import Finding, finding
from lowerlens.base.units import counted, format_ns, format_share, listed
from lowerlens.formats.xla.profile.executions import OpExecutions, is_device, on_lines
from lowerlens.formats.xla.profile.kinds import COMMUNICATION, TRANSFER, UNKNOWN
from lowerlens.formats.xla.profile.xspace import Space, Track

# They hold marks and counters, and no kernels.
_MARKS = re.compile(r"Steps|XLA TraceMe|_counters_|CUPTI overhead|Launch Stats|.*Sync Flag")
# They repeat the time of the streams or of the ops.
_DERIVED = re.compile(r"XLA (Ops|Modules)|(TensorFlow|Framework) (Ops|Name Scope)|Source code|Host Offload Ops")


def _is_sparse_core(line: Track) -> bool:
    return " SparseCore" in line.plane or line.name.startswith("Sparse Core")


def _may_hold_kernels(line: Track) -> bool:
    """A custom plane looks inside a kernel or at the network."""
    is_other = line.plane.startswith("/device:CUSTOM") or _is_sparse_core(line) or _MARKS.fullmatch(line.name)
    return is_device(line) and not is_other


def _amount(durations: np.ndarray, noun: str) -> str:
    return f"{counted(len(durations), noun)} ({format_ns(durations.sum(dtype=float))})"


def _unread_lines(space: Space, done: OpExecutions) -> Iterator[Finding]:
    """Beside lines that were read, another counts only if its events are marked as kernels."""
    is_unread = on_lines(space, _may_hold_kernels) & (space.duration_ns > 0)
    is_unread[done.event] = False
    if not is_unread.any():
        return
    read = {(space.lines[at].host, space.lines[at].plane) for at in np.unique(space.line[done.event[~done.is_beside]])}
    is_kernel = space.has("hlo_op") | space.has("correlation_id")
    is_kernel &= ~on_lines(space, lambda line: _DERIVED.fullmatch(line.name))
    rows = np.flatnonzero(is_unread & (is_kernel | on_lines(space, lambda line: (line.host, line.plane) not in read)))
    if len(rows):
        lines = dict.fromkeys(
            f"{space.lines[at].name} of {space.lines[at].plane}" for at in np.unique(space.line[rows])
        )
        message = (
            f"All times leave out {_amount(space.duration_ns[rows], 'event')} on tracks that lowerlens cannot place: "
            f"{listed(lines)}. Only `events` has them."
        )
        yield finding("unplaced_kernels", message)


def _outside_launches(done: OpExecutions, is_on_device: np.ndarray) -> Iterator[Finding]:
    """A recording may begin or end during a launch. If more is missing, its launches were not understood."""
    # The runtime moves arrays outside of any program too, with copies or, between hosts, with NCCL.
    is_move = done.is_kind(TRANSFER) | (
        done.is_kind(COMMUNICATION) & np.isin(done.device, done.device[done.launch >= 0])
    )
    is_loose = (done.launch < 0) & ~done.is_beside & (done.has_op | ~is_move)
    durations, lost = done.end_ns - done.start_ns, np.zeros(len(is_loose), bool)
    for device in np.unique(done.device[is_loose & is_on_device]):
        loose, placed = is_loose & (done.device == device), (done.launch >= 0) & (done.device == device)
        own = done.launches.iloc[np.unique(done.launch[placed])]
        is_amid = (done.start_ns >= own["end_ns"].min()) & (done.end_ns <= own["start_ns"].max())
        if (loose & done.has_op & is_amid).any() or durations[loose].sum() > durations[placed & done.counts].sum():
            lost |= loose
    if lost.any():
        devices = listed(done.devices[at] for at in np.unique(done.device[lost]))
        message = (
            f"No launch of a program was found for {_amount(durations[lost], 'kernel')} on {devices}, so runs and "
            "typical times leave them out. Record whole steps, with host_tracer_level at its default. If you did, the "
            "kernels are not XLA's, or this release names its events in a way that lowerlens does not know."
        )
        yield finding("unplaced_kernels", message)
    if count := int((is_loose & ~lost).sum()):
        message = (
            f"The profile lacks the launches of {counted(count, 'execution')} of ops or kernels. That happens when "
            "the recording begins or ends during a launch, or when another library uses the device. Typical times "
            "leave them out."
        )
        yield finding("unknown_launch", message)


def _sparse_cores(space: Space) -> Iterator[Finding]:
    durations = space.duration_ns[on_lines(space, lambda line: is_device(line) and line.name == "Sparse Core Ops")]
    if len(durations):
        message = (
            f"SparseCores ran {_amount(durations, 'op')}, which only `events` has. All other times are those of the "
            "TensorCores, including their waits for a SparseCore."
        )
        yield finding("sparse_cores", message)


def _unknown_kinds(done: OpExecutions) -> Iterator[Finding]:
    durations = done.end_ns - done.start_ns
    rows = np.flatnonzero(done.is_kind(UNKNOWN) & ~done.is_beside & (durations > 0))
    if len(rows):
        longest = pd.Series(durations[rows]).groupby(done.op[rows]).sum().sort_values(ascending=False, kind="stable")
        names = (
            each.name + (f" ({each.opcode})" if each.opcode else "") for each in (done.ops[at] for at in longest.index)
        )
        share = format_share(durations[rows].sum(), max(durations[done.counts].sum(), durations[rows].sum()))
        message = (
            f"It is not known whether these ops compute, communicate or copy: {listed(dict.fromkeys(names))}. They "
            f"take {share} of the ops' time. `activity` counts that as unknown_ns, so its other times are lower "
            "bounds."
        )
        about = [(each.method, each.instruction, None) for each in (done.ops[at] for at in longest.index)]
        yield finding("unknown_activity", message, about=about)


def gap_findings(space: Space, done: OpExecutions) -> Iterator[Finding]:
    yield from _unread_lines(space, done)
    yield from _sparse_cores(space)
    if not done.has_op.any() and not done.is_kind(TRANSFER).all():
        message = (
            f"This profile has no ops: none of the devices' {_amount(done.end_ns - done.start_ns, 'kernel')} names an "
            "op of XLA. They are another framework's, or this release marks them in a way that lowerlens does not know."
        )
        yield finding("no_ops", message, severity="error")
        return
    yield from _outside_launches(done, on_lines(space, is_device)[done.event])
    yield from _unknown_kinds(done)
