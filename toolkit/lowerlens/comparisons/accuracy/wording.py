"""The headline, the table and the notes of an accuracy."""

import math
from collections.abc import Sequence

from lowerlens.base.findings import Finding, by_severity, with_place
from lowerlens.base.units import counted, format_db, format_share, listed
from lowerlens.comparisons.accuracy.rows import OutputError, Point, Unpaired, badness, first_wrong, ranked_layers
from lowerlens.models.logged import BY_OUTPUT

HEADINGS = ("Where", "Share of the outputs' error", "Adds", "Inherits", "SQNR", "Largest error")
MOST_ROWS = 10
# One layer is the cause, rather than the worst of many, if it adds this share of the noise.
_SOLE_CAUSE_SHARE = 0.9


def place_of(point: Point) -> str:
    """The layer that added its error, as far as that can be told."""
    if len(point.suspects) > 1:
        return f"one of {len(point.suspects):,} modules in {point.added_in or 'the model'}"
    return point.added_in or point.module or label_of_point(point)


def label_of_point(point: Point) -> str:
    if point.paired_by == BY_OUTPUT:
        return f"output {point.position}"
    if point.node_op:
        return f"{point.node_op} at {point.candidate_instruction}, node {point.node}"
    return f"{point.op} at {point.candidate_instruction}"


def _first(points: Sequence[Point]) -> Point | None:
    return None if (row := first_wrong(points)) is None else points[row]


def _how_far(each: Point | OutputError) -> str:
    return (
        counted(each.new_nonfinite, "new NaN or infinity", "new NaNs or infinities")
        if each.new_nonfinite
        else format_db(each.sqnr_db)
    )


def shown_outputs(outputs: Sequence[OutputError]) -> dict[str, OutputError]:
    """The worst few, in their own order and by their labels."""
    has_runs = len({each.run for each in outputs}) > 1
    return {
        f"output {each.output}" + (f" of {each.method or 'the method'}, run {each.run}" if has_runs else ""): each
        for each in sorted(sorted(outputs, key=badness)[:MOST_ROWS], key=lambda each: (each.run, each.output))
    }


def headline(
    points: Sequence[Point], outputs: Sequence[OutputError], findings: Sequence[Finding], threshold_db: float
) -> str:
    worst = min((each for each in outputs if each.new_nonfinite is not None), key=badness, default=None)
    errors = [each for each in findings if each.severity == "error"]
    end = "no output could be compared"
    if worst is not None:
        verb = "has" if worst.new_nonfinite or worst.sqnr_db is None else "is" if worst.sqnr_db == math.inf else "is at"
        which = f"the {'worst ' if len(outputs) > 1 else ''}output{' that was compared' if errors else ''}"
        of = f", of {worst.method}," if len({each.method for each in outputs}) > 1 and worst.sqnr_db != math.inf else ""
        end = f"{which}{of} {verb} {_how_far(worst) or 'no finite value'}"
    if idle := dict.fromkeys(each.place for each in errors if each.code == "method_not_run"):
        end += f", and {listed(idle)} {'was' if len(idle) == 1 else 'were'} not compared"
    first = _first(points)
    if first is None:
        compared = sum(each.new_nonfinite is not None and each.paired_by != BY_OUTPUT for each in points)
        lead = (
            f"Nothing diverges below {threshold_db:g} dB in {counted(compared, 'tensor')}"
            if compared
            else "No tensor inside could be compared"
        )
        return f"{lead}{', but not all could be compared' if errors and compared and not idle else ''}; {end}"
    if all(each.paired_by == BY_OUTPUT and not each.suspects for each in points):
        return f"{end[0].upper()}{end[1:]}, and no tensor inside could be compared to tell why"
    return f"{_culprits(points, first)}; {end}"


def _culprits(points: Sequence[Point], first: Point) -> str:
    lead, layers = f"The numbers first go wrong in {place_of(first)} ({_how_far(first)})", ranked_layers(points)
    if not layers or layers[0].share is None:
        return lead
    most = f"the most error to the outputs (an estimated {format_share(layers[0].share, 1)})"
    if (top := points[layers[0].row]) is not first and layers[0].module != first.added_in:
        return f"{lead}, and {place_of(top)} sends {most}"
    return f"{lead}, which also sends {most}" if layers[0].share < _SOLE_CAUSE_SHARE else lead


def first_node(points: Sequence[Point]) -> str:
    """For a verification that looked inside, a sentence to follow the headline."""
    if (first := _first(points)) is None or first.paired_by == BY_OUTPUT:
        return ""
    node = label_of_point(first)
    return f". {_culprits(points, first)}" + (f". The first wrong tensor is that of {node}" * (place_of(first) != node))


def next_step(points: Sequence[Point]) -> str:
    """For a quantized candidate, a sentence to follow the headline."""
    layers = ranked_layers(points)
    is_spread = len(layers) > 1 and layers[0].share is not None
    return ". ll.pte.sensitivity measures how much each layer gains by staying in float" if is_spread else ""


def verification(
    outputs: Sequence[OutputError], identical: int, findings: Sequence[Finding], passed: bool, floor_db: float | None
) -> str:
    runs, methods = len({each.run for each in outputs}), dict.fromkeys(str(each.method) for each in outputs)
    where = f"in {counted(runs, 'run')} of {listed(methods)}"
    if not runs:
        seen = "no output could be compared"
    elif identical == runs:
        seen = f"every output has the same bits {where}"
    else:
        worst = min(outputs, key=badness)
        verb = "has" if worst.new_nonfinite or worst.sqnr_db is None else "is at"
        seen = f"the worst output {verb} {_how_far(worst) or 'no finite value'} {where}"
        seen += "" if floor_db is None or worst.new_nonfinite else f", against a floor of {floor_db:g} dB"
    errors = [each.message.partition("\n")[0].rstrip(".") for each in findings if each.severity == "error"]
    seeded = [each.message.rstrip(".") for each in findings if each.code == "inputs_seeded"]
    # Without a floor, any loss would read as verified.
    verdict = "Verified" if floor_db is not None or identical == runs else "Measured, with no floor"
    return ". ".join([f"{verdict}: {seen}", *seeded] if passed else [f"Not verified: {seen}", *errors[:1], *seeded])


def table(points: Sequence[Point], outputs: Sequence[OutputError]) -> list[list[str]]:
    def largest(each: Point | OutputError) -> str:
        return "" if each.max_abs is None else f"{each.max_abs:.3g}"

    rows = []
    for layer in ranked_layers(points)[:MOST_ROWS]:
        point, share = points[layer.row], "" if layer.share is None else format_share(layer.share, 1)
        added = "NaN" if point.new_nonfinite and layer.added_db == -math.inf else format_db(layer.added_db)
        rows.append([place_of(point), share, added, format_db(point.inherited_db), _how_far(point), largest(point)])
    return rows + [[label, "", "", "", _how_far(each), largest(each)] for label, each in shown_outputs(outputs).items()]


def notes(
    points: Sequence[Point], unpaired: Sequence[Unpaired], findings: Sequence[Finding], is_exposed: bool
) -> list[str]:
    found = list(map(with_place, by_severity(findings)))
    first = _first(points)
    if first and len(first.suspects) > 1:
        between = f"Nothing was compared between the modules where the error can begin: {listed(first.suspects, 8)}."
        advice = (
            " A delegate logs only its inputs and outputs. To see inside XNNPACK, give ll.accuracy the programs "
            "themselves, or record them after ll.pte.expose."
        )
        found.append(between if is_exposed else between + advice)
    rest = f"; {len(unpaired):,} could not be paired with certainty, and are listed in `unpaired`" if unpaired else ""
    return [*found, f"Paired: {counted(len(points), 'tensor')}{rest}."]
