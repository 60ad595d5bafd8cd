"""The scene for the schedule view: its graph, and its rows in each way of folding them."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from lowerlens.base.arrays import objects
from lowerlens.base.frames import frame_of, rows_of
from lowerlens.base.model import recipe_of
from lowerlens.base.recipe import Control
from lowerlens.base.units import counted, format_ns, printable
from lowerlens.models.layers.model import separator_of
from lowerlens.models.place import own_places
from lowerlens.models.schedule.executions import in_branch
from lowerlens.models.schedule.model import (
    Executions,
    Schedule,
    attach,
    attachments_of,
    code_of,
    fused_of,
    graph_of,
    layers_of,
    marked_edges,
)
from lowerlens.models.shapes import AT_MOST
from lowerlens_widgets.graph.extras import Extra, Extras, graph_extras, with_fed_flows
from lowerlens_widgets.graph.flows import step_flows, underway_steps
from lowerlens_widgets.graph.groups import (
    Grouping,
    bytes_verb,
    extra_groups,
    group_sums,
    groupings,
    open_at_first,
    opens_folded,
    opens_on_graph,
    opens_with_reuse,
    step_facts,
    step_shares,
    touched_bytes,
)
from lowerlens_widgets.graph.nesting import GraphGroup
from lowerlens_widgets.graph.rows import Outline, clutter, lay_out, outline
from lowerlens_widgets.shell.palette import VERDICT_FILLS, Colouring, by_amount, by_change, by_kind, by_rank
from lowerlens_widgets.shell.row_keys import PART, row_keys
from lowerlens_widgets.shell.scene import Scene, colouring_data

# In the order of `js/state.js`.
_EDGE_KINDS = ("data", "control", "reuse", "race")
_NUMBER_X = 46
_MANY_STEPS = 5000


def _columns(table: pd.DataFrame) -> dict[str, Any]:
    return {name: table[name] for name in table.columns}


def grouping_data(grouping: Grouping, shares: pd.DataFrame, extras: Extras, is_hidden: Any) -> dict[str, Any]:
    name, nesting, is_spread, _ = grouping
    groups = {field: [getattr(group, field) for group in nesting.groups] for field in GraphGroup._fields}
    names = {field: pd.Series(map(grouping.name_of, groups[field]), dtype="str") for field in ("path", "scope")}
    is_open = np.array(open_at_first(nesting, ~is_hidden & ~is_spread))
    return {
        "name": name,
        "groups": _columns(pd.DataFrame(groups | names)) | {"is_open": is_open},
        "sums": {kind: _columns(sums) for kind, sums in group_sums(grouping, shares)._asdict().items()},
        "groupOf": np.array(nesting.group_of, np.int64),
        "groupOfExtra": np.array(extra_groups(grouping, extras.boxes), np.int64),
        "isSpread": is_spread,
    }


def extras_data(extras: Extras) -> dict[str, Any]:
    source, target = np.array(extras.ties, np.int64).reshape(-1, 2).T
    routes = dict(
        zip(("from", "to", "source", "target"), np.array(extras.routes, np.int64).reshape(-1, 4).T, strict=True)
    )
    return _columns(frame_of(Extra, extras.boxes)) | {"ties": {"source": source, "target": target}, "routes": routes}


def _with_nodes(schedule: Schedule) -> Schedule | None:
    """For a schedule whose delegates are single steps, the one that has their nodes."""
    recipe = recipe_of(schedule)
    if recipe and recipe.rerun and (switch := recipe.controls.get("delegates")) and not switch.value:
        return recipe.rerun(delegates=True)  # type: ignore[no-any-return]
    return None


def _runs(work: Executions) -> str:
    if work.min_executions == work.max_executions:
        return "" if work.min_executions == work.steps else f", run {counted(work.min_executions, 'time')}"
    if work.max_executions is None:
        return f", run {work.min_executions:,} or more times"
    return f", run {work.min_executions:,} to {work.max_executions:,} times"


def _overview(schedule: Schedule) -> list[list[str]]:
    facts = [[row.kind, counted(row.steps, "step") + _runs(row)] for row in rows_of(schedule.work, Executions)]
    # `work` leaves these out, and without them the counts would not add up to the headline's.
    if holders := schedule.steps["parent"].nunique():
        facts.append(["groups", f"{counted(holders, 'step')} with others inside"])
    return facts


def _layout_data(steps: pd.DataFrame, shown: Outline, on_chain: Any, columns: int) -> dict[str, Any]:
    layout = lay_out(steps, shown, columns)
    source, target = (np.array([edge[end] for edge in shown.edges], np.int64) for end in (0, 1))
    chain = np.flatnonzero(
        np.bincount(np.array(shown.row_of, np.int64)[on_chain] + 1, minlength=len(shown.steps) + 1)[1:]
    )
    # The chain's next row at the same level is the first one past a row's contents.
    following = np.append(chain, -1)[np.searchsorted(chain, np.array(shown.ends, np.int64)[source])]
    depths, open_ends = [], list[int]()
    for band in shown.bands:
        open_ends = [end for end in open_ends if end > band.first]
        depths.append(len(open_ends))
        open_ends.append(band.end)
    first, end, copies = np.array(shown.bands, np.int64).reshape(-1, 3).T
    return {
        "step": np.array(shown.steps, np.int64),
        "end": np.array(shown.ends, np.int64),
        "rowOf": np.array(shown.row_of, np.int64),
        "x": np.array(layout.x),
        "boxWidth": layout.box_width,
        "widths": [layout.narrow_width, layout.width],
        "numberX": _NUMBER_X,
        "lanes": [lane._replace(name=printable(lane.name))._asdict() for lane in layout.lanes],
        "bands": {"first": first, "end": end, "count": copies, "depth": np.array(depths, np.int64)},
        "edges": {
            "source": source,
            "target": target,
            "kind": np.array([_EDGE_KINDS.index(kind) for _, _, kind in shown.edges], np.int64),
            "x": np.array(layout.edge_x),
            "far": np.array(layout.is_far, bool),
            "onChain": np.isin(source, chain) & (following == target),
        },
    }


def _colourings(
    steps: pd.DataFrame, amounts: dict[str, "pd.Series[Any]"], backends: "pd.Series[Any]", is_outside: "pd.Series[bool]"
) -> list[Colouring]:
    """The one to open with comes first."""
    each_once = np.ones(len(steps))
    by_op = by_rank("op", steps["op"].fillna(steps["name"]), each_once)
    is_mixed = steps["kind"][~clutter(steps)].nunique() > 1 and steps["node"].isna().all()
    found = [by_kind(steps), by_op] if is_mixed else [by_op, by_kind(steps)]
    if backends.notna().any():
        found.append(by_rank("backend", backends.mask(is_outside, "no delegate"), each_once))
    found += [by_amount(name, values) for name, values in amounts.items()]
    return sorted(found, key=lambda colouring: colouring.name != "time")


def schedule_scene(schedule: Schedule) -> Scene:
    """A long schedule that opens on its rows, which need no modules, has a switch for those: they take seconds."""
    steps = graph_of(schedule).steps
    if len(steps) > _MANY_STEPS and not opens_on_graph(steps) and (attachments_of(schedule).layers is not None):
        return _switched_scene(schedule, modules=False)
    return _scene(schedule)


def _switched_scene(schedule: Schedule, modules: bool) -> Scene:
    return replace(
        _scene(schedule if modules else attach(schedule, layers=None)),
        subject=schedule,
        uses=own_places(graph_of(schedule).steps),
        row_keys=row_keys(graph_of(schedule).steps[["step"]]),
        controls={"modules": Control.switch("Find modules and fusions", modules)},
        rerun=partial(_switched_scene, schedule),
    )


def _scene(schedule: Schedule) -> Scene:
    steps, edges = schedule.steps, marked_edges(schedule)
    accesses, touched = touched_bytes(schedule)
    on_chain = steps["step"].isin(schedule.longest_chain(reuse=False)["step"]).to_numpy()
    layers, flows = layers_of(schedule), step_flows(steps, schedule.accesses, edges)
    shares = step_shares(steps, layers, touched)
    facts = step_facts(steps, layers, shares)
    # Fused instructions take seconds to find in a long schedule, and so wait with the modules.
    extras = graph_extras(schedule, () if layers is None else fused_of(schedule), _with_nodes(schedule))
    flows = with_fed_flows(flows, extras)
    racing = [step for source, target, kind in edges if kind == "race" for step in (source, target)]
    code = code_of(schedule)

    layouts, first_folded = [], None
    is_bookkeeping = clutter(steps)
    for bookkeeping in (False, True) if is_bookkeeping.any() and not is_bookkeeping.all() else (True,):
        folded = outline(steps, edges, True, bookkeeping)
        first_folded = first_folded or folded
        has_folds = any(band.copies for band in folded.bands)
        for shown in (folded, outline(steps, edges, False, bookkeeping)) if has_folds else (folded,):
            choice = {"bookkeeping": bookkeeping, "folded": shown is folded}
            layouts.append(choice | _layout_data(steps, shown, on_chain, 2 if code else 3))
    amounts = {name: facts[name] for name in ("time", "bytes", "FLOPs") if (facts[name] > 0).any()}
    is_outside = (steps["kind"] == "kernel") & facts["backend"].isna() & bool(facts["backend"].notna().any())
    is_folded = opens_folded(steps, edges)
    changes, colourings = schedule.changes, _colourings(steps, amounts, facts["backend"], is_outside)
    if len(changes):
        colourings.insert(0, by_change(changes, len(steps)))
    times = steps["duration_ns"].map(format_ns, na_action="ignore").astype("str")
    notes = zip(objects(times), objects(steps["detail"]), objects(steps["scope"]), strict=True)
    data = {
        "steps": {name: steps[name] for name in ("name", "kind", "op", "lane", "detail", "scope", "repeat", "module")}
        | {
            "note": pd.Series(["  ·  ".join(filter(None, parts)) for parts in notes], dtype="str"),
            "duration": steps["duration_ns"].astype("float64"),
            "instruction": steps["instruction"].fillna(-1),
            "bytes": touched,
            "touchesBound": steps["step"].isin(accesses["step"][accesses["detail"].str.startswith(AT_MOST, na=False)])
            | facts["is_bound"],
            "doesWork": ~(is_bookkeeping | (steps["kind"] == "control") | steps["step"].isin(steps["parent"].dropna())),
            "parent": steps["parent"].fillna(-1),
            "isBookkeeping": ~is_bookkeeping if is_bookkeeping.all() else is_bookkeeping,
            "isOutside": is_outside,
            "isBound": facts["is_bound"],
            "lacksFlops": facts["unknowns"] > 0,
            "backend": facts["backend"],
            "weights": facts["weights"],
            "onChain": on_chain,
            "inBranch": np.array(in_branch(steps), bool),
            "races": steps["step"].isin(racing),
        },
        "accesses": {
            "step": accesses["step"],
            "buffer": accesses["buffer"],
            "arena": accesses["arena"].astype("str"),
            "detail": accesses["detail"],
            "offset": accesses["offset_bytes"],
            "size": accesses["size_bytes"],
            "isWrite": accesses["access"] == "write",
        },
        "flows": {
            "source": np.array([source for source, _, _ in flows], np.int64),
            "target": np.array([target for _, target, _ in flows], np.int64),
            "kind": np.array([_EDGE_KINDS.index(kind) for _, _, kind in flows], np.int64),
        },
        "titles": [printable(schedule.name), printable(schedule.headline)],
        "changes": {name: changes[name] for name in changes} | {"step": changes["step"].fillna(-1)},
        "underway": [each._asdict() for each in underway_steps(steps, schedule.accesses, flows)],
        "amounts": amounts,
        "bytesVerb": bytes_verb(layers),
        "nestings": [
            grouping_data(each, shares, extras, is_bookkeeping.to_numpy() & (not is_bookkeeping.all()))
            for each in groupings(steps, flows, extras, layers, first_folded if is_folded else None)
        ],
        "absentFills": {change: VERDICT_FILLS[change] for change in ("removed", "added")},
        "extras": extras_data(extras),
        "separator": "." if layers is None else separator_of(layers),
        "layouts": layouts,
        "colourings": [colouring_data(each) for each in colourings],
        "opening": {
            # A folded row has the colour of one copy, which would hide a change to another.
            "folded": is_folded and changes.empty,
            "mode": "graph" if opens_on_graph(steps) else "rows",
            "bookkeeping": False,
            "reuse": opens_with_reuse(edges),
        },
        "overview": _overview(schedule),
        "code": code
        and {
            "text": pd.Series([line for _, line in code], dtype="str"),
            "step": np.array([-1 if step is None else step for step, _ in code]),
        },
    }
    return Scene("schedule", schedule, schedule.headline, steps, data, row_keys=_step_keys(steps))


def _step_keys(steps: pd.DataFrame) -> "pd.Series[Any]":
    """The steps of a method are known by their places. Others are by what they do, since a mode numbers them anew."""
    if steps["method"].isna().all():
        return row_keys(steps[["module", "name", "detail"]])
    calls = row_keys(steps.loc[steps["node"].isna(), ["method", "instruction"]]).reindex(steps.index).ffill()
    return calls.mask(steps["node"].notna(), calls + PART + steps["node"].astype("str"))
