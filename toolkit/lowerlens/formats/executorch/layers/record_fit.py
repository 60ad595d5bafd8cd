"""Whether an ETRecord belongs to a program. Nothing ties the two together but the ops themselves."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from lowerlens.base.errors import MismatchError
from lowerlens.base.units import listed
from lowerlens.formats.executorch.etrecord.graph import RecordGraph
from lowerlens.formats.executorch.etrecord.record import Record, RecordInstruction, graphs_of, instructions_of
from lowerlens.formats.executorch.pte.method import Method
from lowerlens.models.profile.op_names import is_same_work

if TYPE_CHECKING:
    from lowerlens.formats.executorch.pte.contents import PteContents

ADVICE = "Pass the record that was written with this program."
# Passes may rename a kernel, so doubtful disagreements refuse a record only on more than this share of the calls.
MOST_DOUBTFUL_SHARE = 0.25
# Kernels that lowering puts in, which no node of the graph is named after.
_INSERTED = ("copy", "et_", "sym_", "dim_order", "quantize", "choose_qparams")


class Disagreement(NamedTuple):
    # What the record has instead, as the end of a sentence.
    instead: str
    is_sure: bool


def _stem(op: str) -> str:
    return op.strip("_").removesuffix("_copy")


def disagreement(instruction: int, kernel: str | None, known: Mapping[int, RecordInstruction]) -> Disagreement | None:
    """`kernel` is None for a delegate call, and has a namespace only if it is a custom op."""
    found = known.get(instruction)
    if kernel is None:
        return None if found and found.backend else Disagreement("has no delegate there", True)
    if found is not None and found.backend:
        return Disagreement(f"has a call to {found.backend} there", True)
    name = kernel.partition(".")[0]
    # A custom op that writes to its argument has no entry in the record's map.
    if "::" in name or (any(mark in name for mark in _INSERTED) and not name.endswith("_copy")):
        return None
    if found is None:
        return Disagreement("has no such instruction", instruction > max(known, default=-1))
    if not found.targets or any(_stem(name) in map(_stem, target.split(".")) for target in found.targets):
        return None
    return Disagreement(f"has {listed(found.targets)} there", False)


def check_record(record: Record, program: "PteContents") -> None:
    known = instructions_of(record)
    if not known:
        raise MismatchError(f"cannot be named from {record.name}, which maps no instructions to nodes.")
    methods = [method for method in program.running_methods if method.name in known]
    if not methods:
        raise MismatchError(f"does not match {record.name}, whose methods are {listed(map(repr, known))}. {ADVICE}")
    for method in methods:
        own, graph = known[method.name], graphs_of(record).get(method.name)
        if problem := _problem(method, own) or _foreign_node(program, method, own, graph):
            raise MismatchError(f"does not match {record.name}: in {method.name!r}, {problem}. {ADVICE}")


def _problem(method: Method, known: Mapping[int, RecordInstruction]) -> str | None:
    if max(known) >= method.instruction_count:
        return f"it has {method.instruction_count:,} instructions, but the record goes up to number {max(known):,}"
    calls = [each for each in method.instruction_rows if each.kind in ("kernel", "delegate")]
    found = []
    for call in calls:
        # The record does not map the arithmetic on sizes, which the program has under ATen's names.
        if call.kind == "kernel" and "out" not in (call.op or "").rpartition(".")[2].split("_"):
            continue
        kernel = None if call.kind == "delegate" else (call.op or "").removeprefix("aten::")
        if each := disagreement(call.instruction, kernel, known):
            found.append((call, each))
    sure = [(call, each) for call, each in found if each.is_sure]
    if not sure and len(found) <= MOST_DOUBTFUL_SHARE * len(calls):
        return None
    call, each = (sure or found)[0]
    return f"instruction {call.instruction} is {call.op or call.backend}, but the record {each.instead}"


def _foreign_node(
    program: "PteContents", method: Method, known: Mapping[int, RecordInstruction], record: RecordGraph | None
) -> str | None:
    """Two wholly delegated models have the same one instruction, and differ only inside it.

    Layers with a filter are compared, since the nodes that a backend adds can have any handle.
    """
    graphs, count, foreign = program.payloads.of_method(method.name), 0, []
    for call in (each for each in method.instruction_rows if each.delegate in graphs):
        recorded = known[call.instruction]
        if recorded.backend != call.backend:
            return f"instruction {call.instruction} calls {call.backend}, but the record has {recorded.backend} there"
        handles = set(recorded.debug_handles)
        for node in graphs[call.delegate or 0].nodes:
            if record and node.debug_handle is not None and any(each.role == "filter" for each in node.weights):
                count += 1
                behind = record.by_handle.get(node.debug_handle, []) if node.debug_handle in handles else []
                if not any(is_same_work(each.target, node.op) for each in behind):
                    instead = listed(each.target for each in behind) or "no such node"
                    foreign.append(
                        f"instruction {call.instruction} holds {node.op}, but the record has {instead} there"
                    )
    return foreign[0] if len(foreign) > MOST_DOUBTFUL_SHARE * count else None
