"""The scenes of a review and a diff, and the bars that add up to a change, which the figures draw too."""

from typing import Any, NamedTuple

import pandas as pd

from lowerlens.base.frames import rows_of
from lowerlens.base.units import counted, printable
from lowerlens.comparisons.diff.changes import Difference
from lowerlens.comparisons.diff.comparison import Diff, diff_notes
from lowerlens.comparisons.peers import PEERS
from lowerlens.comparisons.review.result import Review, review_notes
from lowerlens.comparisons.review.wording import notable, op_lines, ratio_text
from lowerlens.comparisons.verdicts import OTHER, TimeChange
from lowerlens_widgets.shell.palette import CHANGE_FILLS, NEUTRAL, VERDICT_FILLS
from lowerlens_widgets.shell.scene import Scene

_TOTAL_FILL = 0
_LEAST_BARS, _MOST_BARS = 3, 8
OUTSIDE_OPS = "time outside ops"


class Bar(NamedTuple):
    label: str
    start: float
    change: float
    fill: int
    # The rows of the model's frame that it stands for.
    rows: list[int]


class Waterfall(NamedTuple):
    caption: str
    bars: list[Bar]


def _stacked(parts: list[tuple[str, float, int, list[int]]], whole: str) -> list[Bar]:
    bars, reached = [], 0.0
    for label, change, fill, rows in parts:
        bars.append(Bar(label, reached, change, fill, rows))
        reached += change
    return [*bars, Bar(whole, 0, reached, _TOTAL_FILL, [])]


def review_waterfall(review: Review) -> Waterfall:
    """Of the phase whose runs the review keeps."""
    ops = review.ops
    phase = ops["phase"].fillna("").iloc[review.spans["row"].iloc[0] if len(review.spans) else 0]
    ops = ops[ops["phase"].fillna("") == phase]
    is_other = (ops["op"] == OTHER) & ops["event"].isna()
    lines = [line for line in notable(review.frames) if (line.phase or "") == phase and not is_other[line.rows[0]]]
    lines = lines[:_MOST_BARS]
    left = ops[~is_other].drop([row for line in lines for row in line.rows])
    left = left.sort_values("change_ns", key=abs, ascending=False, kind="stable")
    fillers = max(_LEAST_BARS - len(lines), 0)
    lines, rest = lines + op_lines(left[:fillers]), left[fillers:]
    parts = [(line.label, line.change.change_ns, VERDICT_FILLS[line.change.verdict], list(line.rows)) for line in lines]
    parts.sort(key=lambda part: -part[1])
    if len(rest):
        parts.append((counted(len(rest), "more op"), rest["change_ns"].sum(), NEUTRAL, rest.index.tolist()))
    parts.append((OUTSIDE_OPS, ops["change_ns"][is_other].sum(), NEUTRAL, ops.index[is_other].tolist()))
    noun = f"a run of {phase}" if len(review.phases) > 1 else "a run"
    return Waterfall(f"How the change in {noun} adds up", _stacked(parts, "whole run"))


def diff_waterfall(diff: Diff) -> Waterfall:
    changes = diff.changes
    for subject, whole in (("category", "whole file"), ("memory", "planned memory")):
        rows = changes[changes["subject"] == subject].sort_values("change_bytes", ascending=False)
        parts = [
            (each.name, float(each.change_bytes or 0), CHANGE_FILLS[each.change], [row])
            for row, each in zip(rows.index, rows_of(rows, Difference), strict=True)
        ]
        if parts:
            return Waterfall(f"How the change in the {whole} adds up", _stacked(parts, whole))
    return Waterfall("No size changed", [])


def _shared(
    waterfall: Waterfall, verdicts: "pd.Series[Any]", fills: dict[str, int], notes: list[str]
) -> dict[str, Any]:
    return {
        "caption": waterfall.caption,
        "bars": [bar._replace(label=printable(bar.label))._asdict() for bar in waterfall.bars],
        "fill": verdicts.map(fills).fillna(NEUTRAL).astype(int),
        "verdict": verdicts,
        "legend": [{"label": label, "fill": fill} for label, fill in fills.items() if (verdicts == label).any()],
        "notes": list(map(printable, notes)),
    }


def _texts(values: Any) -> "pd.Series[Any]":
    return pd.Series(list(values), dtype="str")


def _op_labels(ops: pd.DataFrame) -> "pd.Series[Any]":
    """Two ops can be at one place, each in its own build, and a backend can log one name twice in a call."""
    labels, was = _texts(line.label for line in op_lines(ops)), ops["baseline_instruction"]
    labels = labels.mask((ops["op"] == OTHER) & was.isna() & ops["candidate_instruction"].isna(), OUTSIDE_OPS)
    is_moved = (was != ops["candidate_instruction"]).fillna(False)
    notes = (", was at " + was.astype("str")).where(is_moved, "").mask(ops["verdict"] == "added", ", added")
    notes = notes.mask(ops["verdict"] == "removed", ", removed")

    def alike() -> Any:
        return labels.groupby([labels, ops["phase"].fillna("")])

    labels += notes.where(alike().transform("size") > 1, "")
    labels += (" (" + (alike().cumcount() + 1).astype("str") + ")").where(alike().transform("size") > 1, "")
    return _texts(labels)


def _figures(table: pd.DataFrame, labels: "pd.Series[Any]", has_phases: bool) -> dict[str, Any]:
    """Of ops, modules or phases."""
    is_against_peers = table["basis"] == PEERS if "basis" in table else pd.Series(False, table.index)
    return {name: table[name] for name in ("verdict", "ratio", "phase")} | {
        "label": table["phase"].fillna("") + ": " + labels if has_phases else labels,
        "interval": _texts(map(ratio_text, rows_of(table, TimeChange), is_against_peers)),
        "isAgainstPeers": is_against_peers,
        "fill": table["verdict"].map(VERDICT_FILLS).fillna(NEUTRAL).astype(int),
        "before": table["baseline_ns"],
        "after": table["candidate_ns"],
        "change": table["change_ns"],
    }


def review_scene(review: Review) -> Scene:
    ops, samples, spans, modules, phases = review.ops, review.samples, review.spans, review.modules, review.phases
    labels, has_phases = _op_labels(ops), len(phases) > 1
    drawn = (
        phases[phases["phase"].isin(ops["phase"].iloc[spans["row"][:1]])] if has_phases and len(spans) else phases[:1]
    )
    [total] = rows_of(drawn.assign(verdict=drawn["total_verdict"]), TimeChange)
    used = review.processes[review.processes["used"]]
    caption, bars = review_waterfall(review)
    own = [line.label for line in op_lines(ops)]
    bars = [
        bar._replace(label=labels[bar.rows[0]]) if [own[row] for row in bar.rows] == [bar.label] else bar
        for bar in bars
    ]
    data = _shared(Waterfall(caption, bars), ops["verdict"], VERDICT_FILLS, review_notes(review)) | {
        "unit": "ns",
        "isImproved": review.verdict == "improved",
        **_figures(ops, labels, has_phases),
        **{name: ops[name] for name in ("event", "reason", "module")},
        "modules": _figures(modules, modules["module"].replace("", "(the model)"), has_phases)
        | {"module": modules["module"]},
        "phases": _figures(phases, phases["phase"], False) if has_phases else None,
        "samples": {"row": samples["row"], "side": samples["side"] == "candidate", "ns": samples["median_ns"]},
        "total": {
            "phase": printable(drawn["phase"].fillna("").iloc[0]),
            "interval": ratio_text(total),
            "verdict": total.verdict,
            "side": used["side"] == "candidate",
            "ns": used["total_ns"],
        },
        "spans": {
            "phase": ops["phase"].iloc[spans["row"][: int(has_phases)]],
            "row": spans["row"],
            "side": spans["side"] == "candidate",
            "depth": spans["depth"],
            "start": spans["start_ns"],
            "duration": spans["duration_ns"],
        },
    }
    return Scene("changes", review, review.headline, ops, data)


def diff_scene(diff: Diff) -> Scene:
    changes = diff.changes
    data = _shared(diff_waterfall(diff), changes["change"], CHANGE_FILLS, diff_notes(diff)) | {
        "unit": "bytes",
        "label": changes["subject"] + ": " + changes["name"].fillna(""),
        "reason": changes["reason"],
        "before": changes["before_bytes"],
        "after": changes["after_bytes"],
        "change": changes["change_bytes"],
    }
    return Scene("changes", diff, diff.headline, changes, data)
