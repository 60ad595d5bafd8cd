"""Merge calls to XNNPACK when no other step has to run between them.

One call is open at a time. A later step moves before the open call if it does not depend on it, and otherwise stays
after it. A later call joins the open one, unless it depends on a step that stayed after it. So no step moves further
than past one call, and lifetimes stay short.
"""

from lowerlens.formats.executorch.delegates.xnnpack_schema import MOST_DIMENSIONS, MOST_EXTERNALS
from lowerlens.formats.executorch.optimizer.graph import (
    NO_HANDLE,
    VIEW,
    Call,
    Edit,
    MethodGraph,
    Node,
    Step,
    Value,
    is_dead,
    nodes_of,
    xnnpack_node,
)
from lowerlens.wire.source import Extent


def merge_calls(graph: MethodGraph) -> None:
    graph.settle()
    needs = _hidden_needs(graph)
    done: list[Step] = []
    waiting: dict[Step, None] = {}
    current: Call | None = None
    joined: dict[Call, list[Call]] = {}
    operands = 0
    for step in graph.steps:
        inputs = [value for node in nodes_of(step) for value in node.inputs]
        if isinstance(step, Call):
            makers = {_step(_viewed(value, current).maker) for value in inputs} | needs[step]
            fits = (
                current is not None and _specs(current) == _specs(step) and operands + _operands(step) <= MOST_EXTERNALS
            )
            if current and fits and waiting.keys().isdisjoint(makers):
                joined.setdefault(current, []).append(step)
                for node in step.nodes:
                    node.call = current
                operands += _operands(step)
                continue
            done += [*filter(None, [current]), *waiting]
            current, waiting, operands = step, {}, _operands(step)
        elif any(each is current or each in waiting for each in _steps(inputs, needs[step]) if each):
            waiting[step] = None
        else:
            done.append(step)
    graph.steps = [*done, *filter(None, [current]), *waiting]
    for call, others in joined.items():
        for other in others:
            graph.edits.append(Edit(other.nodes[0].origin._replace(node=None), "merged", *_MERGED, None))
            call.nodes += other.nodes
            call.delegate = call.delegate or other.delegate
        _reshape_inside(graph, call)


_MERGED = "XnnpackBackend", "XnnpackBackend", "no instruction runs between it and the previous call"


def _step(node: Node | None) -> Step | None:
    return node and (node.call or node)


def _steps(inputs: list[Value], needs: set[Node]) -> set[Step | None]:
    return {_step(node) for node in (*needs, *(value.maker for value in inputs))}


def _hidden_needs(graph: MethodGraph) -> dict[Step, set[Node]]:
    """The nodes that each step has to follow though it reads no result of theirs. Only kernels change tensors."""
    needs: dict[Step, set[Node]] = {step: set() for step in graph.steps}
    changed_by: dict[Value, Node] = {}
    read_by: dict[Value, list[Node]] = {}
    pinned: Node | None = None
    for node in graph.nodes():
        own = needs[node.call or node]
        for root in {value.root for value in node.inputs if value.is_mutable}:
            own.update([changed_by[root]] if root in changed_by else ())
            read_by.setdefault(root, []).append(node)
        for root in {value.root for value in node.updates}:
            own.update(each for each in read_by.pop(root, ()) if each is not node)
            changed_by[root] = node
        if node.is_pinned:
            own.update(filter(None, [pinned]))
            pinned = node
    return needs


def _viewed(value: Value, call: Call | None) -> Value:
    """For a view of a call's result that a reshape inside the call can stand in for, that result."""
    base = value
    while base.maker and base.maker.op == VIEW:
        base = base.maker.source
    is_made = call is not None and base.maker is not None and base.maker.call is call and not base.is_mutable
    has_shape = base.is_plain and value.is_plain and value.count and 0 < len(value.dims) <= MOST_DIMENSIONS
    return base if is_made and has_shape and base.form == value.form else value


def _reshape_inside(graph: MethodGraph, call: Call) -> None:
    for node in list(call.nodes):
        for value in dict.fromkeys(node.inputs):
            if (base := _viewed(value, call)) is value:
                continue
            inner, view = value.like(), value.maker
            inner.form = value.form
            settings = {"rank": len(value.dims), "dims": value.dims}
            graph.add(
                xnnpack_node("XNNStaticReshape", [base], inner, node.origin._replace(handle=NO_HANDLE), **settings),
                node,
            )
            graph.replace(value, inner, [each for each in value.readers if each.call is call])
            if view and is_dead(view):
                graph.remove(view, None)


def _operands(call: Call) -> int:
    return sum(len(node.arguments) + len(node.outputs) for node in call.nodes)


def _specs(call: Call) -> list[tuple[bytes, bytes]]:
    specs = (call.delegate or {}).get("compile_specs", ())
    return [(each.get("key"), each["value"].read() if isinstance(each.get("value"), Extent) else b"") for each in specs]
