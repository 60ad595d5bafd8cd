"""`expose`: the tensors inside XNNPACK's calls become outputs of those calls, so that the runtime logs them.

XNNPACK lets an output feed later nodes, so no node changes. Each call only gains arguments.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from lowerlens.base.arguments import as_names
from lowerlens.base.artifact import origin_of
from lowerlens.base.errors import about_file
from lowerlens.base.findings import Finding, finding
from lowerlens.base.progress import working
from lowerlens.base.recipe import Recipe, call_text
from lowerlens.base.units import counted, format_bytes, format_tensor, listed
from lowerlens.formats.executorch.delegates.xnnpack import XNNPACK
from lowerlens.formats.executorch.delegates.xnnpack_schema import MOST_EXTERNALS
from lowerlens.formats.executorch.layers.attribution import is_block
from lowerlens.formats.executorch.optimizer.editing import Editor
from lowerlens.formats.executorch.optimizer.graph import NO_HANDLE, Call, Edit, MethodGraph, Node, Value, flat, view
from lowerlens.formats.executorch.optimizer.inner_bounds import inner_bounds
from lowerlens.formats.executorch.optimizer.report import edited
from lowerlens.formats.executorch.pte.program import Program, contents_of, model_map_of
from lowerlens.formats.executorch.runtime.builds import open_program
from lowerlens.models.layers.patterns import matching
from lowerlens.models.rewrite import Rewrite

# What a call can give. A dynamically quantized value has scales that no tensor could carry.
_LOGGABLE = ("float32", "float16", "qint8", "quint8")
_LAYERS = ("XNNFullyConnected", "XNNConv2d", "XNNDepthwiseConv2d", "XNNConvTranspose2d")
# How much one method's inner tensors may take, at their bounds, when nobody chose them.
_USUAL_BYTES = 2**30
_NO_BOUND, _NO_ROOM = "its shape is known only at run time", f"a call takes at most {MOST_EXTERNALS:,} arguments"
_OVER_BUDGET = f"a method's exposed tensors may take {format_bytes(_USUAL_BYTES)}; name modules to choose others"


def expose(program: Any, modules: str | Sequence[str] | None = None) -> Rewrite[Program]:
    """Make the tensors inside XNNPACK's calls visible to a debug buffer, and so to `accuracy`, with no new export.

    The result is for finding faults. It needs more memory than the original, and runs at a different speed.

    Args:
        program: A .pte, in any form that `load` takes.
        modules: Patterns of the modules whose tensors are wanted, such as `*.layer.3`. By default all are exposed, up
            to 1 GiB for each method, starting with the results of linear layers and convolutions.

    Returns:
        The rewrite. Its `changes` have a row for each tensor, and its `findings` say what stays hidden.

    Raises:
        LowerlensError: The file is damaged.
        ArgumentTypeError: `program` is not a program, or `modules` is not a pattern or a list of them.
        UsageError: A pattern matches no module.
    """
    before, patterns = open_program(program), None if modules is None else as_names(modules, "modules")
    with about_file(before.name), working("Running expose on", before.name):
        editor, hidden = _exposing(before, None if patterns is None else _places(before, patterns))
        editor.finish(replans=False, deduplicates=False)
    call = call_text("ll.pte", expose, "program", {"modules": modules})
    findings = [*_hidden_findings(hidden), *_closed_findings(editor)]
    headline = partial(_headline, [edit for _, _, edit in editor.edits], hidden.total(), list(editor.obstacles))
    return edited(editor, Recipe(call, origin=origin_of(before)), findings, headline=headline)


# A method, an instruction and a node.
_Places = set[tuple[str, int, int | None]]


def _places(program: Program, patterns: Sequence[str]) -> _Places:
    modules = {
        (method.name, task.instruction, task.node): origin.module
        for method in contents_of(program).running_methods
        for mapped in [model_map_of(program).method(method.name)]
        for task, origin in zip(mapped.tasks.tasks, mapped.origins, strict=True)
        if origin.module is not None and not is_block(origin.module)
    }
    chosen = {module for own in matching(patterns, modules.values()).values() for module in own}
    return {place for place, module in modules.items() if module in chosen}


def _exposing(program: Program, places: _Places | None) -> tuple[Editor, Counter[str]]:
    """An editor with the edits made, and by reason how many tensors stay hidden."""
    editor, hidden = Editor(program), Counter[str]()
    for method, graph in editor.graphs.items():

        def is_wanted(node: Node, method: str = method) -> bool:
            return places is None or (method, node.origin.instruction, node.origin.node) in places

        hidden += _expose_method(graph, is_wanted, _USUAL_BYTES if places is None else None)
        editor.take_edits(method, "expose")
    return editor, hidden


def _expose_method(graph: MethodGraph, is_wanted: Callable[[Node], bool], most_bytes: int | None) -> Counter[str]:
    calls = [step for step in graph.steps if isinstance(step, Call)]
    # What an earlier `expose` made visible has a tensor of its own, and no reader outside.
    for value in (each for node in list(graph.nodes()) if node.call for each in node.outputs if each.table):
        _keep_outside(graph, value)
    bounds = {value: dims for call in calls for value, dims in inner_bounds(call).items()}
    room = {call: MOST_EXTERNALS - len(_arguments(call)) for call in calls}
    wanted = [(call, value) for call in calls for value in _new_numbers(call, is_wanted)]
    hidden, used = Counter[str](), 0
    for call, value in sorted(wanted, key=lambda each: _maker(each[1]).op not in _LAYERS):
        # A scalar is declared with one dimension too, so its rank is not known.
        if value.is_private and bounds.get(value, (1,)) == (1,):
            hidden[_NO_BOUND] += 1
        elif not room[call]:
            hidden[_NO_ROOM] += 1
        elif most_bytes is not None and used + value.like(dims=bounds.get(value)).size > most_bytes:
            hidden[_OVER_BUDGET] += 1
        else:
            value.dims, value.is_private = bounds.get(value, value.dims), False
            room[call], used = room[call] - 1, used + value.size
            _keep_outside(graph, value)
            node, tensor = _maker(value), format_tensor(value.dtype, value.dims)
            graph.edits.append(Edit(node.origin, "exposed", node.op, tensor, "its result is now logged", value.size))
    graph.edits.sort(key=lambda edit: edit.origin or ())
    return hidden


def _maker(value: Value) -> Node:
    assert value.maker
    return value.maker


def _keep_outside(graph: MethodGraph, value: Value) -> None:
    """A view is a reader outside the call, and needs no instruction."""
    graph.steps.append(view(value, value.like(), _maker(value).origin))


def _arguments(call: Call) -> set[Value]:
    """Only those have a table among the method's values."""
    return {value for node in call.nodes for value in (*node.inputs, *node.outputs) if value.table}


def _new_numbers(call: Call, is_wanted: Callable[[Node], bool]) -> Iterator[Value]:
    """The inner values that are no constants, and do not just repeat a tensor that is logged."""
    logged, constant = _arguments(call), set[Value]()
    for node in call.nodes:
        if all(each.is_in_blob or each in constant for each in node.inputs):
            constant.update(node.outputs)
        elif _repeats_source(node) and node.source in logged:
            logged.update(node.outputs)
        elif is_wanted(node):
            new = [each for each in node.outputs if each not in logged and each.form and each.form.dtype in _LOGGABLE]
            logged.update(new)
            yield from new


def _repeats_source(node: Node) -> bool:
    """A transpose without a handle is the exporter's change of layout, which `accuracy` undoes itself."""
    if node.op == "XNNConvert":
        return node.result.dtype == "float32"
    is_layout = node.op == "XNNStaticTranspose" and node.origin.handle == NO_HANDLE
    return is_layout or node.op in ("XNNStaticReshape", "XNNCopy")


def _hidden_findings(hidden: Counter[str]) -> Iterator[Finding]:
    for reason, count in hidden.items():
        yield finding("tensors_hidden", f"Not exposed, since {reason}: {counted(count, 'tensor')}.")


def _closed_findings(editor: Editor) -> Iterator[Finding]:
    for method, graph in editor.graphs.items():
        closed = Counter(step.op.partition(" #")[0] for step in graph.steps if isinstance(step, Node) and step.delegate)
        for backend, count in closed.items():
            is_ours = backend in (XNNPACK.id, XNNPACK.title)
            reason = (
                "lowerlens does not fully understand their graphs" if is_ours else "only calls to XNNPACK can be opened"
            )
            message = f"The tensors inside {counted(count, 'call')} to {backend} stay hidden, since {reason}."
            yield finding("tensors_hidden", message, method)


def _headline(edits: Sequence[Edit], hidden: int, kept: Sequence[str]) -> str:
    size = format_bytes(sum(edit.size_bytes or 0 for edit in edits))
    lead = f"A run now also logs {counted(len(edits), 'tensor')} from inside XNNPACK, of up to {size}"
    parts = [lead if edits else "No further tensor is logged"]
    parts += [f"{hidden:,} more cannot be, and the findings say why"] if hidden else []
    parts += [f"{listed(map(repr, kept))} cannot be edited, and the findings say why"] if kept else []
    return ". ".join(parts)


class Exposed(NamedTuple):
    program: Program
    # By method, the bytes of the tensors that it logs beyond the original's.
    inner_bytes: Counter[str]


def exposed(program: Program) -> Exposed:
    """For a run that logs values."""
    editor, _ = _exposing(program, None)
    sizes = Counter[str]()
    for _, method, edit in editor.edits:
        sizes[method or ""] += edit.size_bytes or 0
    if not editor.edits:
        return Exposed(program, sizes)
    editor.finish(replans=False, deduplicates=False)
    return Exposed(editor.after, sizes)


class Returning(NamedTuple):
    program: Program
    # By method, the instruction of each output that it gained. Those follow its own outputs.
    instructions: dict[str, list[int]]


def returning_everything(program: Program) -> Returning:
    """Each method also returns the results of its instructions, for a runtime that cannot log them."""
    editor, instructions = Editor(program), dict[str, list[int]]()
    for method, graph in editor.graphs.items():
        own, contents = instructions.setdefault(method, []), contents_of(program)
        made = {id(each.table): each for node in graph.nodes() if not node.is_alias for each in node.outputs}
        tables = [each.get("content", ("null", None))[1] for each in editor.trees[method]["values"]]
        for number, effect in enumerate(contents.flow(contents.method(method)).effects):
            results = [made.get(id(tables[index])) for index in effect.writes]
            # What is changed later would be returned as it is at the end.
            if all(each and each.kind == "tensor" and not each.is_mutable for each in results):
                graph.outputs += flat(results)
                own += [number] * len(results)
        editor.edits.append(("expose", method, Edit(None, "exposed", None, None, "its results are returned", None)))
    editor.finish(replans=False, deduplicates=False)
    return Returning(editor.after, instructions)
