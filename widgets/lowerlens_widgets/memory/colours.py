"""The ways to colour buffers, which the view and its figure share."""

import numpy as np
import pandas as pd

from lowerlens.models.memory.breakdown import roles_of
from lowerlens_widgets.shell.palette import NEUTRAL, Colouring, by_rank

# These keep their colours from build to build, so that two plans can be laid side by side.
ROLE_FILLS = {
    "weights": 0,
    "arguments": 6,
    "optimizer": 5,
    "cache": 7,
    "inputs": 6,
    "gradients": 2,
    "saved activations": 1,
    "workspace": 3,
    "temporaries": 3,
    "outputs": 4,
    "constants": 8,
}
_STAGE_FILLS = {"forward": 0, "recompute": 3, "backward": 1}
# Modules are coloured at the deepest level that leaves no more than this share of the picture grey.
_MOST_GREY = 0.2


def colourings(buffers: pd.DataFrame, is_drawn: "pd.Series[bool]") -> dict[str, Colouring]:
    """Those that tell these buffers apart, the usual one first. The drawn ones decide what gets a colour."""
    steps = buffers["last_step"] - buffers["first_step"] + 1
    area = buffers["size_bytes"].astype(float) * steps * (buffers["alias_of"].isna() & is_drawn)
    ops = by_rank("op", buffers["op"].fillna(roles_of(buffers)), area)
    if buffers["purpose"].isna().all():
        return {"op": ops, "role": by_rank("role", buffers["role"], area)}
    found = [_fixed("role", roles_of(buffers), ROLE_FILLS)]
    if buffers["module"].notna().any():
        found.append(_by_module(buffers["module"], area))
    if buffers["stage"].notna().any():
        found.append(_fixed("stage", buffers["stage"].fillna("no stage"), _STAGE_FILLS))
    return {each.name: each for each in (*found, ops)}


def _fixed(name: str, labels: "pd.Series[str]", fills: dict[str, int]) -> Colouring:
    present = labels.unique().tolist()
    legend = {label: fills.get(label, NEUTRAL) for label in (*fills, *present) if label in present}
    return Colouring(name, labels.map(legend).to_numpy(np.int64), legend)


def _by_module(modules: "pd.Series[str]", area: "pd.Series[float]") -> Colouring:
    paths = {module: module.split("/") for module in modules.dropna().unique() if module}
    known = area.to_numpy(float) * modules.isin(paths).to_numpy(bool)
    for depth in range(max(map(len, paths.values()), default=1), 0, -1):
        labels = modules.map({module: "/".join(path[:depth]) for module, path in paths.items()})
        colouring = by_rank("module", labels, area)
        if known[colouring.fill == NEUTRAL].sum() <= _MOST_GREY * known.sum():
            break
    return colouring
