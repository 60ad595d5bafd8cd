"""A method's instructions and its delegates' nodes: as a schedule, and as a list to compare with another's."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, TypeAlias

from lowerlens.base.frames import frame_of_rows
from lowerlens.base.recipe import Control as Switch
from lowerlens.base.recipe import Recipe
from lowerlens.base.units import format_tensor, listed
from lowerlens.formats.executorch.delegates.backend import DelegateGraph
from lowerlens.formats.executorch.delegates.table import backend_of
from lowerlens.formats.executorch.dtypes import tensor_bytes
from lowerlens.formats.executorch.pte.dataflow import ControlFlow, Dataflow, Effect, expand
from lowerlens.formats.executorch.pte.lifetimes import step_name, value_name
from lowerlens.formats.executorch.pte.method import Method, PteInstruction, Tensor, shape_of
from lowerlens.models.profile.model import Operation
from lowerlens.models.schedule.model import (
    ACCESSES,
    STEPS,
    Attachments,
    End,
    Schedule,
    StepGraph,
)
from lowerlens.models.shapes import AT_MOST

Row: TypeAlias = dict[str, Any]


def _tensor_text(tensor: Tensor) -> str:
    return AT_MOST * (tensor.dynamism != "static" and bool(tensor.dims)) + format_tensor(tensor.dtype, tensor.dims)


def _end_values(instruction: PteInstruction, graph: DelegateGraph) -> dict[int, int]:
    """The method's value for each input and output of a blob, if the blob tells."""
    arguments, ends = instruction.arguments, (*(graph.inputs or ()), *(graph.outputs or ()))
    return dict(zip(ends, arguments, strict=True)) if len(ends) == len(arguments) else {}


def _tensor_texts(flow: Dataflow, instruction: PteInstruction, graph: DelegateGraph) -> dict[int, str]:
    """The shapes of the nodes' results. A blob marks no bounds, so any that follows from a dynamic argument is one."""
    values, texts = _end_values(instruction, graph), {}
    dynamic = {
        each for each in instruction.arguments if each in flow.tensors and flow.tensors[each].dynamism != "static"
    }
    bounded = {key for key, value in values.items() if value in dynamic}
    for node in graph.nodes:
        follows = not bounded.isdisjoint(node.inputs) if values else bool(dynamic)
        bounded.update(key for key in node.outputs if follows and key not in values)
        for key in filter(graph.tensors.__contains__, node.outputs):
            texts[key] = AT_MOST * (key in bounded and bool(graph.tensors[key].dims)) + str(graph.tensors[key])
    return texts


def node_steps(call: Row, instruction: PteInstruction, graph: DelegateGraph, texts: Mapping[int, str]) -> Iterator[Row]:
    prefix = backend_of(instruction.backend or "").op_prefix
    for position, node in enumerate(graph.nodes):
        yield call | {
            "step": call["step"] + 1 + position,
            "node": position,
            "name": node.op.removeprefix(prefix),
            "op": node.op,
            "parent": call["step"],
            "region": None,
            "kind": "delegate",
            "detail": ", ".join(texts[key] for key in node.outputs if key in texts) or None,
            "scope": node.name,
        }


def node_accesses(
    call: int,
    instruction: PteInstruction,
    graph: DelegateGraph,
    texts: Mapping[int, str],
    places_of: Callable[[int], list[Row]],
    of_call: list[Row],
) -> list[Row]:
    """The call's accesses, each given to the nodes that make it where the blob tells, and those between the nodes."""
    values = _end_values(instruction, graph)
    made = {key for node in graph.nodes for key in node.outputs}
    found: list[Row] = []
    for step, node in enumerate(graph.nodes, call + 1):
        for access, keys in (("read", node.inputs), ("write", node.outputs)):
            for key in keys:
                if key in values:
                    places = places_of(values[key])
                else:
                    # What no node makes is a weight, which lies in the blob and orders nothing.
                    places = [_inner_place(instruction, graph, key) | {"detail": texts.get(key)}] if key in made else []
                found += [{"step": step, "access": access} | place for place in places]
    taken = set(map(_identity, found))
    return [each for each in of_call if _identity(each) not in taken] + found


def _identity(access: Mapping[str, Any]) -> tuple[str, str]:
    return access["access"], access["buffer"]


def _inner_place(instruction: PteInstruction, graph: DelegateGraph, key: int) -> Row:
    shape = graph.tensors.get(key)
    return {
        "buffer": f"tensor {key} of instruction {instruction.instruction}",
        "size_bytes": tensor_bytes(shape.dtype, shape.dims) if shape and shape.dims is not None else None,
    }


def operations(flow: Dataflow, graphs: Mapping[int, DelegateGraph]) -> Iterator[Operation]:
    """The nodes of a delegate come before its call, as their events do in a trace. Their inputs are their weights."""
    for each, effect in zip(flow.instructions, flow.effects, strict=True):
        if each.delegate is not None and each.delegate in graphs:
            graph = graphs[each.delegate]
            for position, node in enumerate(graph.nodes):
                weights = tuple(weight.shape for weight in node.weights)
                results = tuple(shape for shape in graph.results(node) if shape.dims is not None) or None
                yield Operation(each.method, each.instruction, position, node.op, None, True, weights, results)
        inputs, outputs = (
            tuple(shape_of(flow.tensors[value]) for value in values if value in flow.tensors)
            for values in (effect.reads, effect.writes)
        )
        op = each.op or each.backend or each.kind
        yield Operation(each.method, each.instruction, None, op, None, False, inputs, outputs)


_KINDS = {"kernel": "kernel", "delegate": "delegate", "move": "view", "jump_false": "control"}


def method_schedule(
    name: str,
    method: Method,
    flow: Dataflow,
    control: ControlFlow,
    graphs: Mapping[int, DelegateGraph],
    delegates: bool,
    recipe: Recipe | None,
) -> Schedule:
    """With `delegates`, each call is followed by its nodes, so that a step is no longer its instruction's position."""
    branching = {jump for arms in control.arms for jump, _ in arms}
    written = {value for effect in flow.effects for value in effect.changed}
    doubted = {
        holder for each in zip(flow.instructions, flow.effects, strict=True) for holder in _maybe_written(flow, *each)
    }
    steps: list[dict[str, Any]] = []
    accesses: list[dict[str, Any]] = []
    step_of: dict[int, int] = {}
    for position, (instruction, effect) in enumerate(zip(flow.instructions, flow.effects, strict=True)):
        step = step_of[position] = len(steps)
        first_access = len(accesses)
        jump, region = control.arms[position][-1] if control.arms[position] else (None, None)
        results = (flow.tensors[value] for value in effect.writes if value in flow.tensors)
        detail = ", ".join(map(_tensor_text, results))
        if instruction.kind == "jump_false":
            detail = (
                f"{'back' if (instruction.jump_to or 0) <= instruction.instruction else 'on'} to {instruction.jump_to}"
            )
        graph = None if instruction.delegate is None else graphs.get(instruction.delegate)
        prefix = backend_of(instruction.backend or "").op_prefix
        steps.append(
            {
                "step": step,
                "method": method.name,
                "instruction": instruction.instruction,
                "name": step_name(instruction),
                "parent": None if jump is None else step_of[jump],
                "region": region,
                "lane": "main",
                "repeat": None if any(start <= position <= end for start, end in control.loops) else 1,
                "kind": "branch"
                if position in branching
                else "view"
                if effect.aliases
                else _KINDS.get(instruction.kind, "other"),
                "detail": detail or None,
                "scope": listed(node.op.removeprefix(prefix) for node in graph.nodes) if graph else None,
            }
        )
        # A scalar that nothing computes is a literal, and no data flows through it.
        reads = [value for value in effect.reads if value in flow.tensors or value in written]
        for access, values in (("read", reads), ("write", effect.changed)):
            names_only = effect.aliases and access == "write"
            accesses += [
                {"step": step, "access": access} | place
                for value in values
                for place in _places(flow, value, names_only, written)
            ]
        if effect.returned is not None and effect.returned not in effect.writes:
            accesses.append({"step": step, "access": "write", "buffer": value_name(flow, effect.returned)})
        # A write that may not happen goes to a name of its own, so it adds edges and takes none away.
        touched = [holder for value in effect.values for holder in flow.holders(value) if holder in doubted]
        for access, holders in (("read", touched), ("write", _maybe_written(flow, instruction, effect))):
            accesses += [
                {"step": step, "access": access, "buffer": f"{value_name(flow, holder)}, if it is changed"}
                for holder in holders
            ]
        if delegates and graph:
            texts = _tensor_texts(flow, instruction, graph)
            steps += node_steps(steps[step], instruction, graph, texts)
            places_of = partial(_places, flow, names_only=False, written=written)
            accesses[first_access:] = node_accesses(step, instruction, graph, texts, places_of, accesses[first_access:])
    accesses += [
        {"step": step_of[each.step], "arena": each.arena, "offset_bytes": each.offset, "size_bytes": each.size}
        | {"access": "write", "buffer": "scratch"}
        for each in method.scratch
    ]
    table = frame_of_rows(ACCESSES, accesses).drop_duplicates().sort_values("step", kind="stable")
    return Schedule(
        name, StepGraph(frame_of_rows(STEPS, steps), table), Attachments(recipe=recipe, ends=list(_ends(method, flow)))
    )


def _ends(method: Method, flow: Dataflow) -> Iterator[End]:
    for kind, values in (("input", method.inputs), ("output", method.outputs)):
        for position, value in enumerate(values):
            tensor, held = flow.tensors.get(value), expand(method, [value])
            what = method.value_kinds[value] if 0 <= value < method.value_count else "unknown"
            # What is moved into an input is not the input.
            holders = held if kind == "input" else [holder for each in held for holder in flow.holders(each)]
            detail = _tensor_text(tensor) if tensor else what.replace("_", " ")
            buffers = tuple(value_name(flow, holder) for holder in holders)
            yield End(kind, f"{kind} {position}", detail, tensor.size_bytes if tensor else None, buffers)


def delegates_recipe(
    owner: str, origin: str | None, method: str, delegates: bool, schedule: Callable[..., Schedule]
) -> Recipe:
    call = f"{owner}.schedule({method!r}{'' if delegates else ', delegates=False'})"
    return Recipe(call, {"delegates": Switch.switch("Open delegates", delegates)}, partial(schedule, method), origin)


def _maybe_written(flow: Dataflow, instruction: PteInstruction, effect: Effect) -> list[int]:
    if not effect.guessed or instruction.kind != "kernel":
        return []
    tensors = (flow.tensors.get(holder) for value in effect.reads for holder in flow.holders(value))
    return [each.value for each in tensors if each and (each.arena is not None or each.storage == "runtime")]


def _places(flow: Dataflow, value: int, names_only: bool, written: set[int]) -> list[dict[str, Any]]:
    """A move or a view writes no bytes, only a name; whoever uses that name depends on both."""
    places: list[dict[str, Any]] = []
    if names_only or (value in flow.owners and value in written):
        places.append({"buffer": value_name(flow, value)})
    for holder in [] if names_only else flow.holders(value):
        tensor = flow.tensors.get(holder)
        place: dict[str, Any] = {"buffer": value_name(flow, holder)}
        if tensor:
            place["detail"] = _tensor_text(tensor)
        if tensor and holder not in flow.moved:
            place |= {"arena": tensor.arena, "offset_bytes": tensor.offset_bytes, "size_bytes": tensor.size_bytes}
        places.append(place)
    return places
