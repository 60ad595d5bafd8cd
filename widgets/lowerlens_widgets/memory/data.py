"""Scenes for the allocation view."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from lowerlens.base.artifact import capabilities_of, memory_plans
from lowerlens.base.frames import make_frame, rows_of
from lowerlens.base.units import counted, format_bytes, printable
from lowerlens.models.memory.breakdown import on_device
from lowerlens.models.memory.buffers import BUFFERS, OTHER_SPACES, Arena, owner_rows
from lowerlens.models.memory.footprint import PLACES, amount_text
from lowerlens.models.memory.model import MemoryPlan, arena_headline, is_whole, step_names_of
from lowerlens.models.memory.placement import drawn_offsets, live_bytes
from lowerlens.models.rewrite import Rewrite, relocations_of
from lowerlens_widgets.memory.colours import ROLE_FILLS, colourings
from lowerlens_widgets.shell.palette import NEUTRAL, by_rank
from lowerlens_widgets.shell.scene import Scene, colouring_data, legend_data

# Those that hold the most come first, and the rest are in the frames.
_MOST_ARENAS = 30
_MOST_PARTS = 12
_SENT = (
    *("name", "role", "purpose", "pinned", "detail", "scope", "module", "stage", "saved", "source"),
    *("map", "plan", "drawn", "owner", "fault", "place"),
)


def _listed_arenas(plan: MemoryPlan) -> pd.DataFrame:
    """An argument's arena would be a map of one box. The list of what is live at the peak has it."""
    arenas, owners = plan.arenas, plan.buffers[plan.buffers["alias_of"].isna()]
    if not is_whole(plan):
        return arenas
    is_plain = ~arenas["arena"].isin(owners["arena"][owners["role"] == "temporary"]) & ~arenas["space"].isin(
        OTHER_SPACES
    )
    is_plain &= arenas["arena"].map(owners["arena"].value_counts()).fillna(0) <= 1
    is_plain.iloc[0] = False
    return arenas[~is_plain]


def _plan_data(plans: Sequence[tuple[str, MemoryPlan]]) -> tuple[pd.DataFrame, dict[str, Any]]:
    """The buffers of some plans in one frame, and a map for each arena. A plan comes with the start of its captions."""
    tables, maps, first, unlisted = [], list[dict[str, Any]](), 0, 0
    for number, (lead, plan) in enumerate(plans):
        buffers, listed = plan.buffers, _listed_arenas(plan)
        arenas, unlisted = rows_of(listed.head(_MOST_ARENAS), Arena), max(unlisted, len(listed) - _MOST_ARENAS)
        index = buffers["arena"].map({arena.arena: len(maps) + at for at, arena in enumerate(arenas)}).astype("float64")
        faults = plan.findings.drop_duplicates("place").set_index("place")["message"]
        buffers = buffers.assign(
            map=index.fillna(-1).astype(int),
            drawn=drawn_offsets(buffers),
            plan=number,
            owner=owner_rows(buffers) + first,
            fault=buffers["name"].map(faults).astype("str"),
            place=buffers["arena"].map(plan.arenas.set_index("arena")["label"]).astype("str"),
        )
        tables.append(buffers)
        first += len(buffers)
        for arena in arenas:
            members = buffers[buffers["map"] == len(maps)]
            maps.append(_map(plan, arena, members, lead) | {"plan": number})
    blank = make_frame(BUFFERS, {}).assign(map=0, drawn=0, plan=0, owner=0, fault="", place="")
    buffers = pd.concat(tables or [blank], ignore_index=True)
    note = f"The menu leaves out {counted(unlisted, 'more arena')}; the plan's `arenas` frame has them all."
    return buffers, {
        "buffers": {name: buffers[name] for name in _SENT}
        | {
            "label": buffers["op"].fillna(buffers["name"]),
            "offset": buffers["offset_bytes"],
            "size": buffers["size_bytes"],
            "first": buffers["first_step"],
            "last": buffers["last_step"],
        },
        "maps": maps,
        "notes": [note] if unlisted > 0 else [],
        "stepNames": [pd.Series(step_names_of(plan), dtype="str") for _, plan in plans],
        "colourings": list(map(colouring_data, colourings(buffers, buffers["map"] >= 0).values())),
    }


def _map(plan: MemoryPlan, arena: Arena, buffers: pd.DataFrame, lead: str) -> dict[str, Any]:
    curve = live_bytes(buffers)
    owners = buffers[buffers["alias_of"].isna()]
    size = "" if arena.size_bytes is None else f", {format_bytes(arena.size_bytes)}"
    unplaced = "; offsets for illustration only" if owners["offset_bytes"].isna().any() else ""
    return {
        "label": printable(arena.label),
        "caption": printable(f"{lead}{arena.label}{size}{unplaced}"),
        "headline": printable(plan.headline if is_whole(plan) else arena_headline(plan, arena, buffers)),
        "size": arena.size_bytes,
        "top": max([arena.size_bytes or 0, *(owners["drawn"] + owners["size_bytes"]).dropna()]),
        "steps": max(len(step_names_of(plan)), int(curve.index[-1])),
        "peak": arena.peak_live_bytes,
        "peakStep": arena.peak_step,
        "curve": {"step": curve.index.to_numpy(), "bytes": curve},
    }


def plan_scene(plan: MemoryPlan) -> Scene:
    _, data = _plan_data([("", plan)])
    data["choices"] = [
        {"name": each["label"], "label": each["caption"], "maps": [at]} for at, each in enumerate(data["maps"])
    ]
    if is_whole(plan):
        parts = zip(plan.breakdown["role"], plan.breakdown["size_bytes"].tolist(), strict=True)
        data["whole"] = {
            "parts": [{"label": role, "size": size, "fill": ROLE_FILLS.get(role, NEUTRAL)} for role, size in parts],
            "rows": on_device(plan.peak, plan.arenas).index.to_numpy(),
        }
    return Scene("allocation", plan, plan.headline, plan.buffers, data)


def rewrite_scene(rewrite: Rewrite[Any], listing: pd.DataFrame) -> Scene:
    relocations = relocations_of(rewrite)
    data = _paired_plans(rewrite, listing) if relocations is None else _relocations(relocations, listing)
    data["listing"] |= {name: listing[name] for name in ("module", "before", "after", "change", "reason")}
    return Scene("allocation", rewrite, rewrite.headline, listing, data)


def _paired_plans(rewrite: Rewrite[Any], listing: pd.DataFrame) -> dict[str, Any]:
    sides = {"before": rewrite.before, "after": rewrite.after}
    plans = {
        (side, part): plan
        for side, artifact in sides.items()
        for part, plan in memory_plans(artifact, _MOST_PARTS).items()
    }
    keys = list(plans)
    buffers, data = _plan_data([(f"{side.capitalize()}: ", plan) for (side, _), plan in plans.items()])
    by_key = {
        key: [at for at, each in enumerate(data["maps"]) if each["plan"] == number] for number, key in enumerate(keys)
    }
    data["choices"] = []
    for part in dict.fromkeys(part for _, part in keys):
        before, after = (by_key.get((side, part), []) for side in sides)
        for rank in range(max(len(before), len(after))):
            pair = [maps[rank] if rank < len(maps) else -1 for maps in (before, after)]
            label = data["maps"][max(pair)]["label"]
            label = label if part is None or part in label else f"{printable(part)}: {label}"
            data["choices"].append({"name": label, "label": label, "maps": pair})
    if (parts := max(len(capabilities_of(each).parts) for each in sides.values())) > _MOST_PARTS:
        data["notes"].append(
            f"The menu has the first {_MOST_PARTS} of {parts:,} methods or modules; the listing has all."
        )
    owners = zip(buffers["plan"], buffers["name"], buffers["owner"], strict=True)
    rows = {(*keys[plan], name): owner for plan, name, owner in owners}
    # A branch's buffers also appear in the plan of the module that calls it.
    anywhere = {(side, name): owner for (side, _, name), owner in reversed(rows.items())}

    def buffer_rows(side: str) -> Any:
        named = zip(listing["module"].tolist(), listing[f"{side}_buffer"].tolist(), strict=True)
        return np.array(
            [rows.get((side, module, name), anywhere.get((side, name), -1)) for module, name in named], np.int64
        )

    return data | {"listing": {"beforeBuffer": buffer_rows("before"), "afterBuffer": buffer_rows("after")}}


def _relocations(relocations: pd.DataFrame, listing: pd.DataFrame) -> dict[str, Any]:
    colouring = by_rank("role", relocations["role"], relocations["size_bytes"])
    columns = {name: relocations[name] for name in ("name", "role", "target")}
    rows = pd.Index(relocations["name"]).get_indexer(pd.Index(listing["before_buffer"]))
    return {
        "relocations": columns
        | {
            "size": relocations["size_bytes"],
            "offset": relocations["offset_bytes"],
            "fill": colouring.fill,
            "legend": legend_data(colouring),
        },
        "listing": {"beforeBuffer": rows, "afterBuffer": rows},
    }


def footprint_data(needs: pd.DataFrame) -> list[dict[str, Any]]:
    """A bar for each place, with the parts of one name taken together and the largest first."""
    bars = []
    for place, words in PLACES.items():
        own = needs[needs["place"] == place]
        parts = [
            {
                "label": printable(str(part)),
                "size": int(rows["size_bytes"].sum()),
                "text": amount_text(rows) if rows["size_bytes"].hasnans else format_bytes(rows["size_bytes"].sum()),
                "basis": f"{'Exact' if rows['is_exact'].all() else 'Not exact'}: {rows['basis'].iloc[0]}",
            }
            for part, rows in own.groupby("part", sort=False)
        ]
        if parts:
            bars.append({"title": f"{amount_text(own)} {words}", "parts": sorted(parts, key=_size, reverse=True)})
    return bars


def _size(part: dict[str, Any]) -> int:
    return int(part["size"])
