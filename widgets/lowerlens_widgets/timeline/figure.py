"""The figure of the timeline view: every run's latency, and a flame chart of a typical one."""

import numpy as np
from matplotlib.figure import Figure

from lowerlens.models.timeline.model import Timeline, comparable_runs, span_table, typical_run
from lowerlens_widgets.shell import figures
from lowerlens_widgets.shell.palette import by_rank
from lowerlens_widgets.timeline.flames import call_names, lanes_of


def plot_timeline(timeline: Timeline) -> Figure:
    typical, warm = typical_run(timeline), comparable_runs(timeline)
    phase = "".join(f" of {name}" for name in warm["phase"].dropna().unique())
    table = span_table(timeline)
    spans = table.take(np.flatnonzero(table.run == typical))
    lane, tracks = lanes_of(spans)
    rows = [0.7] * (len(warm) > 1) + [0.3 * max(len(tracks), 1)]
    figure, (*strip, flame) = figures.new_figure(
        timeline.name, timeline.headline, 1.2 + sum(rows) + 0.6 * len(rows), rows
    )
    for axes in strip:
        axes.plot(warm["run"], warm["duration_ns"].astype(float), ".", color=figures.colour(0))
        chosen = warm[warm["run"] == typical]
        axes.plot(chosen["run"], chosen["duration_ns"].astype(float), "o", color=figures.INK)
        axes.set_ylim(0, 1.15 * max(warm["duration_ns"].max(), 1))
        figures.time_axis(axes.yaxis)
        axes.locator_params(axis="y", nbins=3)
        axes.locator_params(axis="x", integer=True)
        figures.caption(axes, f"Latency of each warm run{phase}")
    if spans.empty:
        flame.set_axis_off()
        return figure
    start = spans["start_ns"] - spans["start_ns"].min()
    flame.set(xlim=(0, max((start + spans["duration_ns"]).max(), 1)), ylim=(len(tracks), 0))
    names = [figures.plain(track, 24) if track not in tracks[:at] else "" for at, track in enumerate(tracks)]
    flame.set_yticks(np.arange(len(tracks)) + 0.5, names)
    figures.time_axis(flame.xaxis)
    colouring = by_rank("op", call_names(spans["op"]), spans["self_ns"])
    figures.draw_boxes(flame, (start, lane, spans["duration_ns"], 0.95), colouring.fill, spans["label"])
    figures.caption(flame, f"Run {typical}{phase}")
    figures.add_legend(figure, colouring.legend)
    return figure
