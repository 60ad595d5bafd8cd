"""The schedule of an executable, and its collectives."""

from typing import NamedTuple

import pandas as pd

from lowerlens.base.arrays import subtree_ends
from lowerlens.base.frames import frame_of, make_frame, rows_of
from lowerlens.formats.xla.hlo.collectives import CollectiveRow, collectives_of
from lowerlens.formats.xla.hlo.index import COLLECTIVE
from lowerlens.formats.xla.hlo.mesh import Axes
from lowerlens.formats.xla.hlo.module import HloModule
from lowerlens.formats.xla.thunks.nodes import Thunk
from lowerlens.formats.xla.thunks.tables import ThunkRow
from lowerlens.models.schedule.model import (
    ACCESSES,
    STEPS,
    Attachments,
    Schedule,
    StepGraph,
)


class Collective(NamedTuple):
    thunk: int
    kind: str | None
    annotation: str
    scope: str | None
    asynchronous: bool
    done: int | None
    size_bytes: int
    repeat: int | None
    overlapping: tuple[int, ...]
    # As in the collectives of HLO.
    step: int
    name: str
    opcode: str | None
    module: str | None
    stage: str | None
    source: str | None
    shape_text: str | None
    group_size: int | None
    mesh_axes: Axes | None


def thunk_schedule(name: str, module: str, nodes: list[Thunk], thunks: pd.DataFrame, slices: pd.DataFrame) -> Schedule:
    short = thunks["kind"].str.removesuffix("_thunk")
    # Lowering stamps one annotation on every thunk that it makes, and then the kind says more.
    annotation = thunks["annotation"]
    telling = (annotation != "") & ~annotation.duplicated(keep=False)
    categories = pd.Series([node.category for node in nodes], dtype="str")
    telling |= (annotation != "") & categories.isin(["kernel", "library"]) & thunks["target"].isna()
    telling &= ~categories.isin(["async", "control"])
    steps = thunks.assign(
        step=thunks["thunk"],
        method=module or None,
        instruction=thunks["thunk"],
        name=annotation.where(telling, thunks["target"].str.removesuffix("_thunk").fillna(short)),
        lane=thunks["stream"],
        kind=categories,
        detail=thunks["shape_text"].where(~categories.isin(["loop", "branch", "async", "control"])),
        op=short,
    )
    public = slices[~slices["private"] & slices["access"].notna()]
    accesses = public.assign(
        step=public["thunk"], arena=public["allocation"], buffer="allocation " + public["allocation"].astype("str")
    )
    arms = {position: node.regions for position, node in enumerate(nodes) if node.category == "branch"}
    return Schedule(name, StepGraph(make_frame(STEPS, steps), make_frame(ACCESSES, accesses)), Attachments(arms=arms))


def _opcode(kind: str | None) -> str | None:
    """For a thunk without HLO. Its kind is named after the opcode."""
    name = (kind or "").removesuffix("_thunk").removesuffix("_start").replace("_", "-")
    return name if COLLECTIVE.match(name) else None


def collectives_frame(nodes: list[Thunk], thunks: pd.DataFrame, hlo: HloModule) -> pd.DataFrame:
    in_hlo = collectives_of(hlo) if any(node.category == "collective" for node in nodes) else ()
    known = {name: row for each, row in in_hlo for name in (row.name, each.name)}
    rows, ends = rows_of(thunks, ThunkRow), subtree_ends([node.parent for node in nodes])
    done_of = {row.awaits: row.thunk for row in rows if row.awaits is not None}
    found = []
    for row in (row for row in rows if nodes[row.thunk].category == "collective"):
        start: int | None = row.thunk
        while start is not None and start not in done_of and nodes[start].category != "async":
            start = nodes[start].parent
        between = () if start is None else range(ends[start], done_of.get(start, len(rows)))
        working = (other for other in between if ends[other] == other + 1 and nodes[other].category != "control")
        kind = row.target if row.kind == "collective_thunk" else row.kind
        own = known.get(row.annotation) or CollectiveRow(row.thunk, row.annotation, _opcode(kind))
        found.append(
            Collective(
                thunk=row.thunk,
                kind=kind,
                annotation=row.annotation,
                scope=row.scope,
                asynchronous=start is not None,
                done=None if start is None else done_of.get(start),
                size_bytes=sum(use.size for use in nodes[row.thunk].uses if use.access == "write"),
                repeat=row.repeat,
                overlapping=tuple(other for other in working if rows[other].stream != row.stream),
                step=row.thunk,
                name=own.name,
                opcode=own.opcode,
                module=own.module,
                stage=own.stage,
                source=own.source,
                shape_text=own.shape_text,
                group_size=own.group_size,
                mesh_axes=own.mesh_axes,
            )
        )
    return frame_of(Collective, found)
