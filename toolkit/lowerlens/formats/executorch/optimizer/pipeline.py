"""`optimize`: the passes in their order, and a program taken through them."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any

from lowerlens.base.arguments import PathLike, as_names, check_type
from lowerlens.base.artifact import origin_of
from lowerlens.base.errors import LowerlensError, UsageError, about_file
from lowerlens.base.findings import Finding, finding
from lowerlens.base.gc_pause import collector_paused
from lowerlens.base.progress import working
from lowerlens.base.recipe import Control, Recipe, call_text
from lowerlens.base.units import counted, format_bytes, listed
from lowerlens.formats.executorch.optimizer.arrays import extent_of, is_exact_in_numpy
from lowerlens.formats.executorch.optimizer.editing import Editor
from lowerlens.formats.executorch.optimizer.graph import MethodGraph, Node, Value
from lowerlens.formats.executorch.optimizer.passes.attention_guard import replace_attention_guards
from lowerlens.formats.executorch.optimizer.passes.calls import merge_calls
from lowerlens.formats.executorch.optimizer.passes.constant_work import Room, Run, constant_nodes, fold_constant_work
from lowerlens.formats.executorch.optimizer.passes.conversions import cancel_conversions
from lowerlens.formats.executorch.optimizer.passes.copies import remove_copies
from lowerlens.formats.executorch.optimizer.passes.dead_work import remove_dead_work
from lowerlens.formats.executorch.optimizer.passes.delegation import move_into_xnnpack
from lowerlens.formats.executorch.optimizer.passes.permutes import join_permutes
from lowerlens.formats.executorch.optimizer.passes.repeats import merge_repeats
from lowerlens.formats.executorch.optimizer.passes.scalings import move_scalings
from lowerlens.formats.executorch.optimizer.report import edited
from lowerlens.formats.executorch.pte.program import Program, contents_of
from lowerlens.formats.executorch.runtime.builds import open_program
from lowerlens.formats.executorch.runtime.outputs import constant_outputs
from lowerlens.formats.executorch.runtime.runners import Runner, runner_at_hand
from lowerlens.models.rewrite import Rewrite

# Each can make work for the others, so they are repeated until nothing changes.
_CLEANUP = ("copies", "permutes", "conversions", "repeats")
_ORDER = (
    "dead_work",
    _CLEANUP,
    "constant_work",
    "attention_guard",
    "scalings",
    "delegation",
    _CLEANUP,
    "calls",
    _CLEANUP,
)
PASSES = (
    "dead_work",
    *_CLEANUP,
    "constant_work",
    "attention_guard",
    "scalings",
    "delegation",
    "calls",
    "memory",
    "deduplicate",
)
# The share by which the file may grow for results that save little.
_ROOM = 0.005
# Less arithmetic on constants than this is not worth starting a runtime for.
_LEAST_ARITHMETIC_BYTES = 2**12


def optimize(
    program: Any,
    exact: bool = True,
    *,
    passes: str | Sequence[str] | None = None,
    skip: str | Sequence[str] = (),
    python: PathLike | None = None,
    command: str | Sequence[PathLike] | None = None,
) -> Rewrite[Program]:
    """Make a program faster, from the file alone. Anything that lowerlens does not understand stays as it is.

    Args:
        program: A .pte, in any form that `load` takes.
        exact: Keep every bit of every output. With False, portable kernels also move into XNNPACK, which can change the
            last bits.
        passes: The passes to run, chosen from dead_work, copies, permutes, conversions, repeats, constant_work,
            attention_guard, scalings, delegation, calls, memory and deduplicate. By default all. `delegation` needs
            `exact=False`.
        skip: Passes to leave out.
        python: The Python, or the environment, whose ExecuTorch does arithmetic on constants. By default this one, if
            it has ExecuTorch.
        command: Another runner for that, as for `record`. It needs `{debug_buffer}`.

    Returns:
        The rewrite. `changes` says what each pass did, `findings` what was left undone, and `verify()` runs both sides.

    Raises:
        LowerlensError: The file is damaged or newer than the schema, or the runtime failed.
        ArgumentTypeError: `program` is not a program.
        UsageError: There is no pass of that name.
    """
    check_type(exact, "exact", bool, "True or False")
    chosen, runner, before = _chosen(exact, passes, skip), runner_at_hand(python, command), open_program(program)
    with about_file(before.name), working("Optimizing", before.name), collector_paused():
        editor, room, findings = Editor(before), Room(int(_ROOM * contents_of(before).source.size)), list[Finding]()
        own_keys = {key for key, _ in contents_of(before).container.named_data}
        for method, graph in editor.graphs.items():
            fold = partial(_fold, own_keys, room, runner and partial(_run, before, runner))
            for name in run_passes(graph, chosen, fold):
                editor.take_edits(method, name)
            if "constant_work" in chosen and not runner and (size := _arithmetic_bytes(graph, own_keys)):
                message = (
                    f"Arithmetic that depends on no input still writes {format_bytes(size)} in every call. Computing "
                    "it in advance needs the real runtime, so name a Python with ExecuTorch in python= (--python)."
                )
                findings.append(finding("constant_work_left", message, method))
        editor.finish(replans="memory" in chosen, deduplicates="deduplicate" in chosen)
    settings: dict[str, Any] = {"passes": passes, "skip": skip, "python": python, "command": command}
    recipe = Recipe(
        call_text("ll.pte", optimize, "program", {"exact": exact, **settings}),
        {} if passes else {"exact": Control("Outputs", {"the same bits": True, "last bits may differ": False}, exact)},
        partial(optimize, before, **settings),
        origin_of(before),
    )
    is_exact = not any(name == "delegation" for name, _, _ in editor.edits)
    return edited(editor, recipe, findings, is_exact)


def foreseen(program: Program, method: str) -> dict[str, set[tuple[int, int | None]]] | None:
    """For advice: the instructions and nodes that some passes would edit. None if the method would stay as it is."""
    try:
        editor = Editor(program, [method])
    except LowerlensError:
        return None
    if method not in editor.graphs:
        return None
    places = defaultdict[str, set[tuple[int, int | None]]](set)
    for name in run_passes(graph := editor.graphs[method], ("dead_work", *_CLEANUP, "attention_guard")):
        places[name].update(edit.origin[:2] for edit in graph.edits if edit.origin)
        editor.take_edits(method, name)
    return places


def _chosen(exact: bool, passes: str | Sequence[str] | None, skip: str | Sequence[str]) -> set[str]:
    named, skipped = as_names(passes, "passes") if passes else [], as_names(skip, "skip") if skip else []
    if unknown := [repr(name) for name in (*named, *skipped) if name not in PASSES]:
        raise UsageError(
            f"There is no pass {listed(unknown)}. The {counted(len(PASSES), 'pass', 'passes')} are {', '.join(PASSES)}."
        )
    if exact and "delegation" in named:
        raise UsageError("The pass delegation changes the last bits of results, so it needs exact=False (--inexact).")
    return set(PASSES if passes is None else named) - {*skipped, *["delegation"] * exact}


def run_passes(
    graph: MethodGraph, chosen: Collection[str], fold: Callable[[MethodGraph], None] | None = None
) -> Iterator[str]:
    """Gives each pass's name when it has run. The caller takes the graph's edits before the next."""
    functions = {
        "dead_work": remove_dead_work,
        "copies": remove_copies,
        "permutes": join_permutes,
        "conversions": cancel_conversions,
        "repeats": merge_repeats,
        "constant_work": fold,
        "attention_guard": replace_attention_guards,
        "scalings": move_scalings,
        "delegation": move_into_xnnpack,
        "calls": merge_calls,
    }
    for stage in _ORDER:
        goes_on = True
        while goes_on:
            goes_on = False
            for name in [stage] if isinstance(stage, str) else stage:
                if name in chosen and (function := functions[name]):
                    function(graph)
                    goes_on |= bool(graph.edits) and stage is _CLEANUP
                    yield name


def _arithmetic_bytes(graph: MethodGraph, own_keys: Collection[str]) -> int:
    nodes = constant_nodes(graph, own_keys, with_arithmetic=True)
    size = sum(value.size for node in nodes if not is_exact_in_numpy(node) for value in node.outputs)
    return size if size >= _LEAST_ARITHMETIC_BYTES else 0


def _fold(own_keys: Collection[str], room: Room, run: Run | None, graph: MethodGraph) -> None:
    fold_constant_work(graph, own_keys, room, run if run and _arithmetic_bytes(graph, own_keys) else None)


def _run(program: Program, runner: Runner, nodes: Sequence[Node], wanted: Sequence[Value]) -> list[Value]:
    arrays = constant_outputs(Editor(program, methods=()).program_of(nodes, wanted), runner)
    return [
        Value(dtype=each.dtype, dims=each.dims, data=extent_of(array))
        for each, array in zip(wanted, arrays, strict=True)
    ]
