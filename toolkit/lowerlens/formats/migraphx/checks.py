"""The findings that take more than reading a program: what looks wrong, and kernels that a change would save.

MIGraphX replaces a slice of a whole input of a concat by that input (`find_concat_slice`), and folds a pointwise
operator into the MLIR or pointwise kernel that makes its input (`fuse_mlir`, `fuse_pointwise`). Older releases do not
do the first, and do not fuse across a transpose or a slice.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import accumulate, pairwise
from typing import NamedTuple

import pandas as pd

from lowerlens.base.findings import Finding, finding
from lowerlens.base.units import counted, format_ns, format_share, listed
from lowerlens.formats.migraphx import times
from lowerlens.formats.migraphx.aliases import output_index
from lowerlens.formats.migraphx.contents import ProgramContents
from lowerlens.formats.migraphx.ir import MAIN, IrInstruction
from lowerlens.formats.migraphx.kernels import (
    is_mlir_kernel,
    is_pointwise_kernel,
    kernel_words,
    operand_shapes,
    operator_of,
)
from lowerlens.formats.migraphx.memory import memory_findings, step_name
from lowerlens.formats.migraphx.tables import OutputRow, outputs
from lowerlens.models.layers.folding import Folding

_OWN_MEMORY = {"hip::allocate", "cpu::allocate", "load"}


def program_findings(contents: ProgramContents) -> Iterator[Finding]:
    for module in contents.listing.modules:
        yield from memory_findings(contents.listing, contents.aliasing, module)
    verdict, evidence = offload_copy_evidence(contents)
    if evidence:
        state = {True: "was probably on", False: "was probably off", None: "may have been on"}[verdict]
        yield finding("offload_copy", f"offload_copy {state}: {evidence}.")
    for row in _main_outputs(contents):
        if row.parameter_name and row.views and row.shape_text != row.buffer_shape_text:
            needs = f"must be {row.buffer_shape_text}" if row.buffer_shape_text else "has another shape"
            message = (
                f"Output {row.output} is {row.shape_text}, but {row.parameter_name} {needs}: "
                f"the result is a view of it ({listed(row.views)})."
            )
            yield finding("output_is_view", message, row.name)
    for op, aliases in contents.aliasing.guesses.items():
        guess = "write its result into its last input" if aliases else "return memory of its own"
        message = (
            f"{op} is not a known operator, and was taken to {guess}. To say otherwise, "
            f"load with aliases={{{op!r}: index or None}}."
        )
        yield finding("alias_guessed", message, op)


def offload_copy_evidence(contents: ProgramContents) -> tuple[bool | None, str]:
    """Whether the program was compiled with offload_copy, and what shows it."""
    body = contents.listing.modules.get(MAIN, ())
    if parameters := [each.parameter for each in body if output_index(each) is not None]:
        return False, f"main takes its results' memory from the caller ({listed(parameters, 3)})"
    ops = {contents.listing.names[each.identity]: each.op for each in body}
    holders = {ops.get(row.buffer) for row in _main_outputs(contents)}
    if "hip::copy_to_gpu" in ops.values() or "hip::copy_from_gpu" in holders:
        return True, "main copies its inputs or results between host and GPU itself"
    if holders & _OWN_MEMORY:
        evidence = (
            "main returns memory of its own, as it does with offload_copy or on a target without output parameters"
        )
        return None, evidence
    return None, ""


def _main_outputs(contents: ProgramContents) -> list[OutputRow]:
    return [row for row in outputs(contents.listing, contents.aliasing) if row.method == MAIN]


_RESHAPES = {"reshape", "reshape_lazy", "squeeze", "unsqueeze", "flatten"}
_ONE_RANGE = re.compile(r"\[axes=\{(-?[0-9]{1,9})\},starts=\{(-?[0-9]{1,19})\},ends=\{(-?[0-9]{1,19})\}[],]")
# From this share of the time on, a finding is a warning.
_COSTLY_SHARE = 0.05
_CONCAT_CHANGE = (
    "To remove the concat, use its inputs in place of the slices. Recent releases of MIGraphX do that themselves when "
    "they compile."
)
_FUSION_CHANGES = {
    "transpose": "Apply the op before the transpose, where MIGraphX can fuse it.",
    "slice": (
        "If the op can be applied to the other slices too, apply it before the slice, where MIGraphX can fuse it. "
        "MIGraphX also makes such slices itself, when it merges products that share an input."
    ),
}


class _Case(NamedTuple):
    """Equal cases are one finding."""

    code: str
    problem: str
    change: str


def advice(contents: ProgramContents, modules: Collection[str], suffix: str = "") -> Iterator[Finding]:
    """`suffix` is that of the schedule's places."""
    listing = contents.listing
    users: dict[int, list[IrInstruction]] = defaultdict(list)
    for each in listing.by_identity.values():
        for value in set(each.inputs):
            users[value].append(each)
    cases: dict[tuple[_Case, str], list[IrInstruction]] = defaultdict(list)
    for each in (each for module in modules for each in listing.modules[module]):
        if case := _undone_concat(contents, each, users) or _unfused_kernel(contents, each, users):
            cases[case, step_name(each)].append(each)
    if cases:
        folding = _folding(contents, modules)
        places = {
            each.identity: (module + suffix, position, None)
            for module in modules
            for position, each in enumerate(listing.modules[module])
        }
        for (case, name), kernels in cases.items():
            about = tuple(places[each.identity] for each in kernels)
            yield _finding(contents, case, name, kernels, folding)._replace(about=about)


def _folding(contents: ProgramContents, modules: Iterable[str]) -> Folding:
    owners, rows = contents.owners, []
    for each in (each for module in modules for each in contents.listing.modules[module]):
        weight_bytes = sum(weight.size_bytes or 0 for weight in owners.weights_read(each))
        rows.append((owners.of_instruction(each).module, step_name(each), weight_bytes))
    return Folding.of_operations(pd.DataFrame(rows, columns=["module", "op", "weight_bytes"]), owners.separator)


def _undone_concat(
    contents: ProgramContents, each: IrInstruction, users: dict[int, list[IrInstruction]]
) -> _Case | None:
    """If anything else reads it, the concat is needed, and its slices are free."""
    if operator_of(each) != "concat" and kernel_words(each) != ["concat"]:
        return None
    written, result = contents.aliasing.aliased(each), each.shape
    shapes = [shape for at, shape in enumerate(operand_shapes(contents.listing, each)) if at != written]
    parts = [shape.dims for shape in shapes if shape and shape.dims and not shape.dynamic]
    if not (result and result.dims and parts) or [len(part) for part in parts] != [len(result.dims)] * len(shapes):
        return None
    # A compiled concat does not print its axis.
    axes = [axis for axis, length in enumerate(result.dims) if length != parts[0][axis]]
    if len(axes) != 1:
        return None
    ranges = {(axes[0], *bounds) for bounds in pairwise(accumulate((part[axes[0]] for part in parts), initial=0))}
    taken = {_sliced_range(user, result.dims) for user in users[each.identity]}
    if not taken or not taken <= ranges:
        return None
    return _Case("concat_undone", "is read only through slices that give its inputs back", _CONCAT_CHANGE)


def _sliced_range(each: IrInstruction, dims: tuple[int, ...]) -> tuple[int, int, int] | None:
    found = _ONE_RANGE.match(each.attributes) if each.op == "slice" and len(each.inputs) == 1 else None
    if found is None or not -len(dims) <= (axis := int(found[1])) < len(dims):
        return None
    start, end, _ = slice(int(found[2]), int(found[3])).indices(dims[axis])
    return axis % len(dims), start, end


def _unfused_kernel(
    contents: ProgramContents, each: IrInstruction, users: dict[int, list[IrInstruction]]
) -> _Case | None:
    if not is_pointwise_kernel(each):
        return None
    aliasing, written = contents.aliasing, contents.aliasing.aliased(each)
    operands = {value for at, value in enumerate(each.inputs) if at != written}
    traced = [_views_from_kernel(contents, value) for value in sorted(operands)]
    for producer, views in filter(None, traced):
        # An op on two parts of one result, as in a gated MLP, cannot come before they are parted.
        if sum(aliasing.root(value) == aliasing.root(producer.identity) for value in operands) > 1:
            continue
        ops = [view.op for view in views]
        blocker = next((op for op in ("slice", "transpose") if op in ops), None)
        # A value that others read must be stored anyway. Before a slice, they are the other slices.
        own = views[: ops.index("slice") + 1] if blocker == "slice" else [*views, producer]
        if blocker and all(len(users[value.identity]) == 1 for value in own):
            problem = f"runs alone, since a {blocker} lies between it and the kernel that makes its input"
            return _Case("unfused_kernel", problem, _FUSION_CHANGES[blocker])
    return None


def _views_from_kernel(contents: ProgramContents, value: int) -> tuple[IrInstruction, list[IrInstruction]] | None:
    """The kernel behind a value, if it can take a pointwise op in, and the views since then, the last first."""
    views: list[IrInstruction] = []
    each = contents.listing.by_identity.get(value)
    while each and each.inputs and (each.op in _RESHAPES or each.op in _FUSION_CHANGES):
        views.append(each)
        each = contents.listing.by_identity.get(each.inputs[0])
    return (each, views) if each and (is_mlir_kernel(each) or is_pointwise_kernel(each)) else None


def _finding(
    contents: ProgramContents, case: _Case, name: str, kernels: list[IrInstruction], folding: Folding
) -> Finding:
    owners, places = contents.owners, [contents.listing.names[each.identity] for each in kernels]
    modules = list(dict.fromkeys(filter(None, (owners.of_instruction(each).module for each in kernels))))
    if len(modules) > 1:
        modules = list(dict.fromkeys(map(folding.folded, modules)))
    subject = name if len(kernels) == 1 else f"Each of {counted(len(kernels), 'call')} of {name}"
    message = f"{subject} ({listed(places, 3)}){f' in {listed(modules, 3)}' if modules else ''} {case.problem}."
    is_costly = False
    if timed := [max(each.duration_ns, 0) for each in kernels if each.duration_ns is not None]:
        whole, is_whole = times.shown_ns(contents), times.whole_run_ns(contents) is not None
        share = f"{format_share(sum(timed), whole)} of the time of the instructions{'' if is_whole else ' shown'}"
        message += f" {'It takes' if len(kernels) == 1 else 'Together they take'} {format_ns(sum(timed))}, {share}."
        is_costly = is_whole and sum(timed) >= _COSTLY_SHARE * whole
    return finding(case.code, f"{message} {case.change}", listed(places), severity="warning" if is_costly else "note")
