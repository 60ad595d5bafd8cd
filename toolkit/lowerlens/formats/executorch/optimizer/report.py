"""What an edit of a program did: its changes by module, its instructions side by side, and its headline."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import pandas as pd

from lowerlens.base.findings import Finding, finding
from lowerlens.base.frames import frame_of, frame_of_rows
from lowerlens.base.recipe import Recipe
from lowerlens.base.units import counted, format_bytes, format_tensor, in_words
from lowerlens.formats.executorch.layers.attribution import is_block
from lowerlens.formats.executorch.optimizer.editing import Editor, file_size, planned_size
from lowerlens.formats.executorch.optimizer.graph import Edit
from lowerlens.formats.executorch.pte.lifetimes import value_name
from lowerlens.formats.executorch.pte.program import Program, contents_of, model_map_of
from lowerlens.models.rewrite import LISTING, Rewrite

# Growth beyond this share of the file is explained.
_NOTICEABLE_GROWTH = 0.01
_Edits = Sequence[tuple[str, str | None, Edit]]


class PassChange(NamedTuple):
    pass_name: str
    method: str | None
    # Where it was in the program before.
    instruction: int | None
    node: int | None
    module: str | None
    change: str
    before: str | None
    after: str | None
    reason: str
    size_bytes: int | None


def edited(
    editor: Editor,
    recipe: Recipe,
    findings: Sequence[Finding] = (),
    is_exact: bool = True,
    headline: Callable[[], str] | None = None,
) -> Rewrite[Program]:
    before, after, edits = editor.before, editor.after, editor.edits
    kept = [
        finding("method_kept", f"The instructions of {method!r} stay as they are, since {reason}.", method)
        for method, reason in editor.obstacles.items()
    ]
    return Rewrite(
        before,
        after,
        partial(_changes, before, edits),
        headline=headline or partial(_headline, before, after, edits, editor.obstacles, is_exact),
        recipe=recipe,
        listing=listing_of_edits(editor),
        findings=[*kept, *findings],
        is_exact=is_exact,
        changes_graph=bool(editor.written),
    )


def listing_of_edits(editor: Editor) -> Callable[[], pd.DataFrame]:
    origins = {
        method: [min((origin.instruction for origin in each.origins), default=None) for each in instructions]
        for method, instructions in editor.written.items()
    }
    return partial(_listing, editor.before, editor.after, editor.edits, origins)


def _changes(before: Program, edits: _Edits) -> pd.DataFrame:
    modules: dict[tuple[str | None, int | None, int | None], str | None] = {}
    for name in {method for _, method, edit in edits if method and edit.origin}:
        mapped = model_map_of(before).method(name)
        own = zip(mapped.tasks.tasks, mapped.origins, strict=True)
        modules |= {(name, task.instruction, task.node): origin.module for task, origin in own}
        modules |= {(name, call, None): origin.module for call, origin in mapped.calls.items()}
    rows = []
    for pass_name, method, edit in edits:
        instruction, node = edit.origin[:2] if edit.origin else (None, None)
        module = modules.get((method, instruction, node))
        rows.append(PassChange(pass_name, method, instruction, node, None if is_block(module) else module, *edit[1:]))
    return frame_of(PassChange, rows)


def _lines(program: Program, name: str) -> list[tuple[str, str | None]]:
    """Each instruction as text, with the buffer of its first result."""
    contents = contents_of(program)
    flow, graphs = contents.flow(contents.method(name)), contents.payloads.of_method(name)
    lines = []
    for each, effect in zip(flow.instructions, flow.effects, strict=True):
        text = (each.op or each.backend or each.kind).removeprefix("aten::")
        if each.delegate in graphs:
            text += f" ({counted(len(graphs[each.delegate or 0].nodes), 'node')})"
        results = [flow.tensors[value] for value in effect.writes if value in flow.tensors]
        text += "".join(f" {format_tensor(tensor.dtype, tensor.dims)}" for tensor in results[:1])
        lines.append((f"{each.instruction}: {text}", value_name(flow, results[0].value) if results else None))
    return lines


def _listing(before: Program, after: Program, edits: _Edits, origins: dict[str, list[int | None]]) -> pd.DataFrame:
    return frame_of_rows(LISTING, _listing_rows(before, after, edits, origins))


def _listing_rows(
    before: Program, after: Program, edits: _Edits, origins: dict[str, list[int | None]]
) -> Iterator[dict[str, Any]]:
    """In the old order. A new instruction stands beside the first that it was made of."""
    said = {(method, each.origin.instruction): each for _, method, each in edits if each.origin}
    for method in (each.name for each in contents_of(after).running_methods):
        old, new = _lines(before, method), _lines(after, method)
        beside, first = defaultdict(list), 0
        for line, origin in zip(new, origins.get(method, range(len(new))), strict=True):
            beside[first := first if origin is None else origin].append(line)
        for number, (text, buffer) in enumerate(old):
            edit = said.get((method, number))
            for at, (new_text, new_buffer) in enumerate(beside[number] or [(None, None)]):
                change = "inserted" if at else "removed" if new_text is None else edit and "replaced"
                row = {"module": method, "identity": number, "change": change, "reason": edit and edit.reason}
                yield (
                    row
                    | {"after": new_text, "after_buffer": new_buffer}
                    | ({} if at else {"before": text, "before_buffer": buffer})
                )


def _needs(program: Program) -> list[str]:
    instructions = program.instructions
    return [*instructions["backend"].dropna().unique(), *instructions["op"].dropna().unique()]


def new_needs(before: Program, after: Program) -> str | None:
    """An app may be built with only some kernels and backends."""
    had = set(_needs(before))
    added = [name for name in _needs(after) if name not in had]
    return f"The app must now also link {in_words(added, len(added))}" if added else None


def _workspace_size(program: Program) -> int:
    """Tensors that move into a call leave the arenas for this, so the arenas alone would overstate the saving."""
    needs = program.footprint()
    return int(needs.loc[needs["part"] == "XNNPACK workspace", "size_bytes"].sum())


def _memory_noun(program: Program) -> str:
    return "planned memory with XNNPACK's estimated workspace" if _workspace_size(program) else "planned memory"


def _headline(before: Program, after: Program, edits: _Edits, obstacles: dict[str, str], is_exact: bool) -> str:
    names = in_words(map(repr, obstacles))
    kept = f"{names} stays as it is, since {next(iter(obstacles.values()))}" if obstacles else ""
    if len(obstacles) > 1:
        kept = f"{names} stay as they are; the findings say why"
    if not edits:
        return kept or "There is nothing to change"
    sides = before, after
    counts = [len(each.instructions) for each in sides]
    calls = [int(each.instructions["delegate"].notna().sum()) for each in sides]
    memory = [planned_size(each) + _workspace_size(each) for each in sides]
    sizes = list(map(file_size, sides))
    work = [f"{counted(counts[0], 'instruction')} become {counts[1]:,}"] if counts[0] != counts[1] else []
    work += [f"{counted(calls[0], 'delegate call')} become {calls[1]:,}"] if calls[0] > calls[1] else []
    room = [
        f"{noun} goes from {format_bytes(old)} to {format_bytes(new)}"
        for noun, (old, new) in ((_memory_noun(after), memory), ("the file", sizes))
        if format_bytes(old) != format_bytes(new)
    ]
    sentences = [text[0].upper() + text[1:] for text in map(", and ".join, (work, room)) if text]
    sentences = sentences or [f"{counted(len(edits), 'change')}, with as many instructions as before"]
    if sizes[1] > sizes[0] * (1 + _NOTICEABLE_GROWTH):
        is_folded = any(name == "constant_work" for name, _, _ in edits)
        stored = "results that were computed in every call" if is_folded and is_exact else "new graphs for XNNPACK"
        sentences.append(f"The file is larger since it stores {stored}")
    if not is_exact:
        sentences.append("The last bits of the outputs can differ")
    return ". ".join(filter(None, [*sentences, new_needs(before, after), kept]))
