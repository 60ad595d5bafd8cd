"""Compare each op with others of its kind. Most of a machine's noise affects them all alike, and so cancels."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lowerlens.models.profile.op_names import op_key
from lowerlens.models.profile.statistics import (
    FALSE_DISCOVERY_RATE,
    Comparison,
    Floats,
    compare,
    discoveries,
    peer_speeds,
)

# What an op's ratio is of: its plain times, or its times against those of its peers.
PLAIN, PEERS = "time", "peers"
# Against its peers an op is measured far more finely, so it gets a narrower margin.
PEER_MARGIN = 0.02
# For the same reason, a smaller change raises an alarm. These are shares of the usual least change: for all such ops
# together, and for each one.
_TOGETHER, _EACH = 0.4, 0.2
_SURE = ["slower", "faster"]


def _marked(
    paired: pd.DataFrame, rows: NDArray[np.intp], found: Comparison, is_sure: NDArray[np.bool_]
) -> pd.DataFrame:
    """`found` has a column for each of `rows`."""
    paired, index = paired.copy(), paired.index[rows[is_sure]]
    paired.loc[index, ["ratio", "ratio_low", "ratio_high"]] = np.column_stack([found.ratio, found.low, found.high])[
        is_sure
    ]
    paired.loc[index, "verdict"] = np.where(found.ratio[is_sure] > 1, "slower", "faster")
    paired.loc[index, "basis"] = PEERS
    return paired


def with_known_work(paired: pd.DataFrame, steady: tuple[Floats, Floats], tick: Floats, least_ns: float) -> pd.DataFrame:
    """Test first, and as one, the ops that the programs show to have more work, and then those that have less.

    They were chosen without a look at the times, so one test in the known direction will do, and it needs no margin.
    """
    count, times = len(steady[0]), np.vstack(steady) + tick / 2
    work, is_open = paired["work_ratio"].fillna(1).to_numpy(float), ~paired["verdict"].isin(_SURE).to_numpy()
    is_measure, kinds = is_open & (work == 1), pd.factorize(op_key(paired["op"]))[0]
    for sign in (1, -1) if min(map(len, steady)) > 1 else ():
        rows = np.flatnonzero(is_open & (sign * np.log(work) > np.log1p(PEER_MARGIN)))
        usual = times[:count, rows].mean(axis=0)
        if not len(rows) or abs(usual @ (work[rows] - 1)) < _EACH * least_ns:
            continue
        relative = times[:, rows] / _speeds(times, rows, kinds, is_measure, least_ns)
        each, whole = (
            compare(own[:count], own[count:], margin=0) for own in (relative, relative.sum(1, keepdims=True))
        )
        change = sign * usual * (each.ratio - 1)
        is_moved = change > np.maximum(tick[rows], 0)
        if whole.p_value[0] / 2 < FALSE_DISCOVERY_RATE and change.sum() > _TOGETHER * least_ns:
            paired = _marked(paired, rows, each, is_moved & (change >= _EACH * change.max()))
        elif sign > 0 and usual.sum() * (whole.high[0] - 1) > _TOGETHER * least_ns:
            paired = paired.assign(verdict=paired["verdict"].mask(np.isin(np.arange(len(paired)), rows), "unclear"))
    return paired


def _speeds(
    times: Floats, rows: NDArray[np.intp], kinds: NDArray[np.intp], is_measure: NDArray[np.bool_], least_ns: float
) -> Floats:
    """For each process and row, the speed of the unchanged ops of its kind, or else of all unchanged ops."""
    logs = np.log(times)
    offsets, is_telling = logs - logs.mean(axis=0), is_measure & (times.mean(axis=0) >= least_ns)
    by_kind = {}
    for kind in np.unique(kinds[rows]):
        peers = own if (own := is_telling & (kinds == kind)).sum() > 1 else is_telling
        by_kind[kind] = np.median(offsets[:, peers], axis=1) if peers.sum() > 1 else np.zeros(len(times))
    return np.asarray(np.exp(np.column_stack([by_kind[kind] for kind in kinds[rows]])))


def with_peers(
    paired: pd.DataFrame, steady: tuple[Floats, Floats], tick: Floats, least_ns: float
) -> tuple[pd.DataFrame, float | None]:
    """Test all that is still open. That cannot see a change to most ops of a kind.

    Also gives the least ratio that would have shown in a typical op.
    """
    count, times = len(steady[0]), np.vstack(steady) + tick / 2
    is_open = ~paired["verdict"].isin(_SURE).to_numpy()
    # An op that surely changed cannot serve as a reference for the others.
    kinds = np.where(is_open, pd.factorize(op_key(paired["op"]))[0], -1)
    speeds = peer_speeds(times, kinds, is_open & (times.mean(axis=0) >= least_ns))
    tested = np.flatnonzero(~np.isnan(speeds[0]))
    if not len(tested) or min(map(len, steady)) < 2:
        return paired, None
    relative = (times / speeds)[:, tested]
    found = compare(relative[:count], relative[count:], margin=PEER_MARGIN)
    change, own = relative[:count].mean(axis=0) * (found.ratio - 1), kinds[tested]
    is_sure = discoveries(found.p_value, np.ones(len(own), bool))
    is_sure &= np.abs(change) > np.maximum(tick[tested], _EACH * least_ns)
    # Where half of a kind stands out, there is no telling which half moved.
    for kind in np.unique(own[is_sure]):
        is_sure &= (own != kind) | (2 * is_sure[own == kind].sum() < (kinds == kind).sum())
    # One layer is often two ops, so they count together.
    for direction in (change > 0, change < 0):
        is_sure &= ~direction | (abs(change[is_sure & direction].sum()) > _TOGETHER * least_ns)
    return _marked(paired, tested, found, is_sure), float(np.median(found.least_ratios(len(tested))))
