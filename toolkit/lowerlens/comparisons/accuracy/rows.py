"""The row types of an accuracy's frames, and how they are ranked."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from lowerlens.models.shapes import Dims


class Point(NamedTuple):
    # Missing for an eager output.
    baseline_instruction: int | None
    # Missing for an output of which no maker is known.
    candidate_instruction: int | None
    position: int
    op: str | None
    module: str | None
    max_abs: float | None
    mse: float | None
    sqnr_db: float | None
    cosine: float | None
    new_nonfinite: int | None
    diverges: bool
    # The ratio if it had only the noise of the points that it was made from, and if it had only the rest.
    inherited_db: float | None
    added_db: float | None
    # The ratio of the outputs, if they had only the noise that is added here.
    output_db: float | None
    # The innermost module that holds all of `suspects`, the modules that can have added that noise.
    added_in: str | None
    suspects: tuple[str, ...]
    dims: Dims
    paired_by: str
    # In the candidate's delegate, the node that made it.
    node: int | None
    node_op: str | None
    method: str | None
    # Among the candidate's executions that logged values.
    run: int


class OutputError(NamedTuple):
    output: int
    dims: Dims
    max_abs: float | None
    mse: float | None
    sqnr_db: float | None
    cosine: float | None
    new_nonfinite: int | None
    method: str | None
    run: int


class Unpaired(NamedTuple):
    side: str
    instruction: int | None
    position: int | None
    op: str | None
    module: str | None
    dims: Dims
    method: str | None


class LayerRow(NamedTuple):
    module: str | None
    output_db: float
    # Of the noise that reaches the outputs. Missing where some of that is a new NaN, or there is none.
    share: float | None
    added_db: float
    # The row of `points` from which most reaches the outputs.
    row: int


def decibels(noise: float) -> float:
    """Of noise as a share of the signal."""
    return -10 * math.log10(noise) if noise else math.inf


def as_noise(ratio_db: float) -> float:
    return math.inf if ratio_db == -math.inf else float(10 ** (-max(ratio_db, -3000) / 10))


def badness(output: OutputError) -> tuple[bool, float]:
    """The worst is the least."""
    return not output.new_nonfinite, math.inf if output.sqnr_db is None else output.sqnr_db


def first_wrong(points: Sequence[Point]) -> int | None:
    """The first row that diverges. Among the results of one call, that of the earliest node."""
    rows = [row for row, point in enumerate(points) if point.diverges]
    calls = {row: (points[row].run, points[row].candidate_instruction) for row in rows}
    own = [row for row in rows if calls[row] == calls[rows[0]]]
    return min(own, key=lambda row: points[row].node or 0, default=None)


def ranked_layers(points: Sequence[Point]) -> list[LayerRow]:
    """Without modules, each point stands for itself."""
    noises: dict[str | int, dict[int, tuple[float, float]]] = defaultdict(dict)
    for row, point in enumerate(points):
        if point.added_db is not None and point.added_db < math.inf:
            reaching = 0.0 if point.output_db is None else as_noise(point.output_db)
            noises[row if point.added_in is None else point.added_in][row] = reaching, as_noise(point.added_db)
    whole = sum(reaching for own in noises.values() for reaching, _ in own.values())
    layers = []
    for key, own in noises.items():
        reaching, added = map(sum, zip(*own.values(), strict=True))
        share = reaching / whole if 0 < whole < math.inf else None
        module = key if isinstance(key, str) else None
        layers.append(LayerRow(module, decibels(reaching), share, decibels(added), max(own, key=own.__getitem__)))
    return sorted(layers, key=lambda layer: (layer.output_db, layer.added_db))
