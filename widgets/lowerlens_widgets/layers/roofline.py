"""Which operations are on the roofline, and why the others are not."""

import pandas as pd

from lowerlens.base.units import counted, format_share
from lowerlens.models.layers.model import Layers


def roofline_points(layers: Layers) -> pd.DataFrame:
    """The operations that have both a rate and an intensity, in FLOPs for each byte."""
    operations = layers.operations
    placed = operations[((operations["gflop_per_s"] > 0) & (operations["moved_bytes"] > 0)).fillna(False)]
    return placed.assign(intensity=placed["flops"] / placed["moved_bytes"])


def roofline_note(layers: Layers, points: pd.DataFrame) -> str:
    """What is on the roofline, or why nothing is."""
    operations = layers.operations
    times, flops = operations["time_ns"], operations["flops"]
    if times.isna().all():
        return "A roofline needs the time of each operation, and there is none here. Load a trace or a profile."
    absent = operations[(flops > 0).fillna(False)].drop(points.index)
    reasons = _reasons(absent)
    if len(points):
        share = format_share(points["time_ns"].sum(), times.sum())
        shown = f"{counted(len(points), 'operation')} with exact FLOPs, {share} of the time. A dot's area is its time."
        return f"{shown} It leaves out {reasons}." if reasons else shown
    if reasons:
        return f"No operation that has FLOPs can be placed on a roofline. It leaves out {reasons}."
    if flops.isna().all():
        return "A roofline needs the FLOPs of the operations, and this file holds only times. Load it with program=."
    unknown = f" The FLOPs of {counted(int(flops.isna().sum()), 'operation')} are not known." if flops.hasnans else ""
    return f"A roofline shows matrix products, convolutions and attention, and none was found here.{unknown}"


def _reasons(absent: pd.DataFrame) -> str:
    """Each operation counts under the first reason that holds, so one that exact sizes would not help has another."""
    is_untimed = absent["time_ns"].isna()
    tests = {
        "inside a delegate, with no time of {} own": is_untimed & absent["node"].notna(),
        "with no time of {} own": is_untimed,
        "too short for the clock, which read 0": absent["time_ns"].eq(0).fillna(False),
        "whose FLOPs are upper bounds": absent["is_bound"],
        "whose bytes are not known": pd.Series(True, absent.index),
    }
    counts = pd.DataFrame(tests).astype(bool).idxmax(axis="columns").value_counts() if len(absent) else pd.Series()
    parts = [f"{counted(n, 'operation')} {str(why).format('its' if n == 1 else 'their')}" for why, n in counts.items()]
    return "; and ".join(parts)
