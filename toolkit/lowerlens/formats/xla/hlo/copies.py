"""Why a copy is there, as far as the module shows it."""

from collections.abc import Iterator
from typing import NamedTuple

from lowerlens.formats.xla.hlo.flow import FlowNode
from lowerlens.formats.xla.hlo.index import Indexed, moves_in
from lowerlens.formats.xla.hlo.module import HloModule
from lowerlens.formats.xla.hlo.schedule import repeats_of
from lowerlens.formats.xla.hlo.schema import first_array
from lowerlens.formats.xla.hlo.scopes import primitive_of

_IN_PLACE = ("dynamic-update-slice", "scatter")


class Copy(NamedTuple):
    name: str
    step: int | None
    op: str
    size_bytes: int | None
    repeat: int | None
    cause: str | None
    reason: str | None
    producer: str | None
    consumers: tuple[str, ...]
    module: str | None
    stage: str | None
    source: str | None


def _label(node: FlowNode) -> str:
    return (node.instruction.opcode == "parameter" and node.instruction.op_name) or node.name


def copies_of(module: HloModule) -> Iterator[Copy]:
    repeats = repeats_of(module)
    aliased = {
        (*each.output_shape_index, 0)[0]: module.flow.arguments.get(each.parameter_number)
        for each in module.stored.input_output_alias.entries
    }
    for node in module.flow.steps:
        if moves := moves_in(module.index, node.instruction):
            owner, shape = module.owners.of_steps[node], node.instruction.stored.shape
            cause, reason = _rearrangement(moves) or _interference(module, node, aliased) or (None, None)
            yield Copy(
                name=node.name,
                step=node.step,
                op="transpose" if any(each.opcode == "transpose" for each in moves) else "copy",
                size_bytes=module.shapes.of(
                    first_array(shape) if moves[0].opcode == "copy-start" else shape
                ).size_bytes,
                repeat=repeats[node],
                cause=cause,
                reason=reason,
                producer=", ".join(map(_label, node.producers)) or None,
                consumers=(*(each.name for each in node.consumers), *(f"output {at}" for at in node.outputs)),
                module=owner.module,
                stage=owner.stage,
                source=owner.source,
            )


def _order(each: Indexed) -> str:
    return "{" + ",".join(map(str, first_array(each.stored.shape).layout.minor_to_major)) + "}"


def _rearrangement(moves: list[Indexed]) -> tuple[str, str] | None:
    if transposes := [each for each in moves if each.opcode == "transpose"]:
        if all(primitive_of(each.op_name) == "transpose" for each in transposes):
            return "transpose", "JAX traced a transpose here, for the code or for its gradient."
        return "layout", "XLA reorders the axes, where JAX traced no transpose."
    for each in moves:
        if each.operands and (before := _order(each.operands[0])) != _order(each):
            return "layout", f"The layout changes from {before} to {_order(each)}."
    return None


def _writes_over(module: HloModule, reader: FlowNode, copy: FlowNode) -> bool:
    """Whether the reader updates an array of the copy's shape in place."""
    shape = module.shapes.of(copy.instruction.stored.shape).shape
    inside = (each for each, _ in module.index.inside(reader.instruction) if each.opcode in _IN_PLACE)
    return not reader.is_container and any(module.shapes.of(each.stored.shape).shape == shape for each in inside)


def _interference(module: HloModule, node: FlowNode, aliased: dict[int, FlowNode | None]) -> tuple[str, str] | None:
    """A copy that changes nothing keeps two values out of the same bytes."""
    if len(node.producers) != 1:
        return None
    [producer] = node.producers
    name, carry = _label(producer), next((each for each in node.consumers if each.is_carry), None)
    writer = carry or next((each for each in node.consumers if _writes_over(module, each, node)), None)
    if producer.instruction.opcode == "parameter":
        if producer.instruction.stored.parameter_number in module.donated:
            return "donated", f"{name} is donated, so its bytes are written over while its value is still needed."
        if writer or node.outputs:
            fate = f"{writer.name} writes over it" if writer else "it is returned"
            return "not_donated", f"{name} was not donated, and {fate}."
    argument = next(filter(None, map(aliased.get, node.outputs)), None)
    # After the last trip, nothing writes over what a loop leaves.
    is_in_loop = producer.is_carry and producer.instruction in module.flow.callers_of(node.instruction)
    if carry and node.parent is carry.parent:
        return "loop_carry", f"Each iteration must leave {name} in the bytes of {carry.name}."
    if carry:
        return "loop_carry", f"The loop writes over {carry.name}, which starts as {name}."
    if is_in_loop:
        return "loop_carry", f"The loop writes over {name} while its value is still needed."
    if writer:
        return "in_place", f"{writer.name} updates it in place, and {name} must stay as it is."
    if argument:
        return "donated", f"The result must end in the bytes of {_label(argument)}, which is donated."
    if node.outputs:
        return "output", "Each result of the program needs bytes of its own."
    if node.parent and node.parent in node.consumers:
        return "branch", f"Every branch of {node.parent.name} must leave its result in the same bytes."
    return None
