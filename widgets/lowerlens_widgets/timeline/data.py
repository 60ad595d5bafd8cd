"""The scene for the timeline view: its sites, phases and runs, and as many of its spans as the browser should hold."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from lowerlens.base.arrays import Ints
from lowerlens.base.errors import UsageError
from lowerlens.models.timeline.model import Timeline, comparable_groups, middle_run, span_table
from lowerlens_widgets.shell.palette import by_rank
from lowerlens_widgets.shell.scene import Scene, colouring_data
from lowerlens_widgets.timeline.flames import call_names, lanes_of, left_heavy
from lowerlens_widgets.timeline.windows import Tiles

_DESCRIBED = ("name", "label", "op", "backend", "module", "instruction", "detail", "source")
# A span takes about 25 bytes. A view in a notebook gets the whole trace up to `_MOST_SENT` spans, and a page up to
# `_MOST_ON_PAGE`.
_MOST_SENT, _MOST_ON_PAGE = 80_000, 2_000_000
# Each summary that a longer trace opens with has at most twice this many spans, and a page's has four times that.
_SUMMARY_SPANS = 12_000
# More than a screen has pixels.
_MOST_BARS = 4096


def _drawn_runs(timeline: Timeline, groups: list[pd.DataFrame]) -> pd.DataFrame:
    """The runs that have spans, in order of time. `phase` is a position in `groups`, or -1."""
    runs = timeline.runs.dropna(subset=["start_ns", "duration_ns"])
    runs = runs.join(span_table(timeline).run_ends.rename("end_ns"), on="run", how="inner")
    runs = runs.sort_values("start_ns", kind="stable", ignore_index=True)
    is_comparable = runs["run"].isin(pd.concat(groups)["run"])
    position = runs["phase"].map({name: at for at, own in enumerate(groups) for name in own["phase"].dropna()[:1]})
    return runs.assign(comparable=is_comparable, phase=position.fillna(is_comparable - 1).astype("int64"))


def _phase_data(tiles: Tiles, at: int, group: pd.DataFrame) -> dict[str, Any]:
    runs, times = tiles.runs, group["duration_ns"].to_numpy(float)
    own = np.flatnonzero(runs["phase"] == at)
    return {
        "name": group["phase"][:1],
        "typical": tiles.run_data([int(np.argmax(runs["run"] == middle_run(group)))] if len(runs) else []),
        "count": len(own),
        "first": own.min(initial=len(runs)),
        "last": own.max(initial=0),
        "warmCount": len(times),
        "median": np.median(times) if len(times) else 0,
        "longest": times.max(initial=0),
    }


def _bars(runs: pd.DataFrame) -> Ints:
    """Every run, or the slowest of those that would share a bar."""
    slowest = runs["duration_ns"].groupby(np.arange(len(runs)) * _MOST_BARS // max(len(runs), 1)).idxmax()
    return slowest.to_numpy(np.int64)


def _whole(tiles: Tiles) -> dict[str, Any]:
    return {"held": tiles.tile(np.arange(len(tiles.table)), np.arange(len(tiles.counters))) | {"grain": 0}}


def _opening(tiles: Tiles, run: int, end: int) -> dict[str, Any]:
    """Tiles at three levels of detail, from the opening run to the whole trace, and that run's table."""
    start, stop = (int(tiles.runs[name][run]) for name in ("start", "end"))
    near = min(2 * max(stop - start, 1), end)
    cells = max(_SUMMARY_SPANS // len(tiles.lanes), 1)
    reaches = (near, int((near * end) ** 0.5), end)
    windows = [tiles.window(max(start - reach, 0), min(stop + reach, end), cells) for reach in reaches]
    return {"opening": {"tiles": windows, "run": run, "totals": tiles.totals(run)}}


def _usual_runs(tiles: Tiles, groups: list[pd.DataFrame]) -> list[int]:
    """Of each phase the typical run, then the slowest; and then the first of all, which load and warm up."""
    groups = [own for own in groups if len(own)]
    slowest = (own.nlargest(1, "duration_ns")["run"].item() for own in groups)
    runs = dict.fromkeys([*map(middle_run, groups), *slowest, *tiles.runs["run"][:2]])
    return [run for run in runs if run is not None]


def _for_page(scene: Scene, tiles: Tiles, groups: list[pd.DataFrame], runs: Sequence[int] | None = None) -> Scene:
    table, data = tiles.table, {name: value for name, value in scene.data.items() if name != "opening"}
    if unknown := sorted(set(runs or ()) - set(scene.subject.runs["run"])):  # type: ignore[union-attr]
        raise UsageError(f"There is no run {unknown[0]}. runs= takes values of the `run` column of `runs`.")
    if runs is None and len(table) <= _MOST_ON_PAGE:
        return replace(scene, data=data | _whole(tiles))
    wanted = pd.Index(_usual_runs(tiles, groups) if runs is None else list(dict.fromkeys(runs)))
    sizes = pd.Series(table.run[np.isin(table.run, wanted)]).value_counts().reindex(wanted, fill_value=0)
    if runs is not None and sizes.sum() > _MOST_ON_PAGE:
        raise UsageError(f"These runs have {sizes.sum():,} events, and a page holds {_MOST_ON_PAGE:,}. Choose fewer.")
    sizes = sizes[sizes <= _MOST_ON_PAGE]
    kept = sizes.index[sizes.cumsum() <= _MOST_ON_PAGE]
    rows, counted, grain = tiles.shown(0, data["end"], max(4 * _SUMMARY_SPANS // max(len(tiles.lanes), 1), 1))
    rows = np.union1d(rows, np.flatnonzero(np.isin(table.run, kept)))
    counted = np.union1d(counted, np.flatnonzero(tiles.counters["run"].isin(kept)))
    whole = tiles.run_data(np.flatnonzero(tiles.runs["run"].isin(kept)))
    return replace(scene, data=data | {"held": tiles.tile(rows, counted) | {"grain": grain, "whole": whole}})


def timeline_scene(timeline: Timeline) -> Scene:
    table, groups = span_table(timeline), comparable_groups(timeline)
    sites, runs = table.sites, _drawn_runs(timeline, groups)
    # The root's path is empty, which a legend or a tooltip could not show.
    sites = sites.assign(module=sites["module"].cat.rename_categories({"": "(model)"}))
    calls = call_names(sites["op"])
    lane, tracks = lanes_of(sites)
    node, heavy = left_heavy(sites, [len(own) for own in groups])
    series, series_names = pd.factorize(timeline.counters["name"].fillna(""))
    tiles = Tiles(table, lane, runs, timeline.counters.assign(series=series))
    names, weights = list(dict.fromkeys(tracks)), sites["self_ns"].where(sites["group"] == 0, 0)
    with_ops = {tracks[at] for at in np.unique(lane[sites["op"].notna()])}
    end = int(table.run_ends.max()) - tiles.origin if len(table) else 1
    data: dict[str, Any] = {
        "count": len(table),
        "end": end,
        "sites": {name: sites[name] for name in (*_DESCRIBED, "parent", "count")}
        | {"call": calls, "lane": lane, "node": node, "phase": sites["group"]},
        "heavy": {name: heavy[f"{name}_ns"] for name in ("start", "duration", "self")}
        | {"calls": heavy["calls"], "site": heavy["site"], "phase": heavy["group"]},
        "phases": [_phase_data(tiles, at, own) for at, own in enumerate(groups)],
        "tracks": names,
        "lanes": [names.index(track) for track in tracks],
        "hasOps": [name in with_ops or not with_ops for name in names],
        "runCount": len(runs),
        "hasCold": not runs["comparable"].all(),
        "bars": tiles.run_data(_bars(runs)),
        "series": {"name": pd.Series(series_names), "peak": timeline.counters["size_bytes"].groupby(series).max()},
        "colourings": [
            colouring_data(by_rank(name, calls if name == "op" else sites[name], weights))
            for name in ("op", "backend", "module")
            if name == "op" or sites[name].notna().any()
        ],
    }
    if len(table) + len(runs) + len(tiles.counters) <= _MOST_SENT:
        data |= _whole(tiles)
    elif len(runs):
        data |= _opening(tiles, int(data["phases"][0]["typical"]["at"][0]), end)
    else:
        data["held"] = tiles.tile(np.zeros(0, np.int64)) | {"grain": 0}
    answer = tiles.answer if "opening" in data else None
    return Scene(
        "timeline",
        timeline,
        timeline.headline,
        table,
        data,
        sites=table.site,
        answer=answer,
        for_page=partial(_for_page, tiles=tiles, groups=groups),
    )
