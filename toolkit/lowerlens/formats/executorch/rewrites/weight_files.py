"""`split_weights` and `join_weights`: a program's weights moved into a .ptd, and back."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from lowerlens.base.artifact import origin_of
from lowerlens.base.errors import MismatchError, RewriteError, UsageError, about_file
from lowerlens.base.frames import frame_of_rows
from lowerlens.base.progress import working
from lowerlens.base.recipe import Recipe, call_text
from lowerlens.base.units import counted, format_bytes, listed
from lowerlens.formats.executorch.delegates.xnnpack import XNNPACK
from lowerlens.formats.executorch.pte import checks
from lowerlens.formats.executorch.pte.container import PREFIX_BYTES
from lowerlens.formats.executorch.pte.contents import PteContents
from lowerlens.formats.executorch.pte.datafile import DATA_HEADER, DataFile, NamedWeights, named_weights_of
from lowerlens.formats.executorch.pte.method import Tensor
from lowerlens.formats.executorch.pte.program import Program, contents_of
from lowerlens.formats.executorch.pte.schema import DATA_FILE
from lowerlens.formats.executorch.rewrites.alignments import TENSOR_ALIGNMENT, round_up
from lowerlens.formats.executorch.rewrites.deduplicate import written_constants
from lowerlens.formats.executorch.rewrites.draft import CHANGES, Block, PteDraft, Segment, assemble, backend_of_table
from lowerlens.formats.executorch.rewrites.stored_data import StoredData
from lowerlens.formats.executorch.runtime.builds import open_program
from lowerlens.models.rewrite import Rewrite
from lowerlens.wire.flattree import Tree, encode_around
from lowerlens.wire.source import Extent, JoinedSource

# The exporter's default for segments.
_ALIGNMENT = 128


def split_weights(program: Any) -> Rewrite[Program]:
    """Move the weights of kernels and of XNNPACK into one .ptd, which is then saved beside the program.

    Args:
        program: A .pte, in any form that `load` takes.

    Returns:
        The rewrite. `after.save("model.pte")` also writes model.ptd.

    Raises:
        LowerlensError: The file is damaged or newer than the schema, or has no weights that can move.
        ArgumentTypeError: `program` is not a program.
        UsageError: It already keeps weights in a .ptd, which was not given.
    """
    before = open_program(program)
    with about_file(before.name), working("Running split_weights on", before.name):
        draft = PteDraft(_joined(before)[0])
        stored, moved, layouts = StoredData(draft), _take_named_data(draft), dict[str, Tree]()
        for key, extent, layout in _take_constants(draft, stored):
            moved[key], layouts[key] = extent, layout
        if not moved:
            raise RewriteError(
                "has no weights that can move. State, weights inside blobs, and the weights of other backends must "
                "stay in the program."
            )
        stored.finish()
        after = _assembled(draft, _data_file(moved, layouts, before.name))
    return _rewrite(split_weights, before, after, moved, "the .pte", "the .ptd")


def join_weights(program: Any) -> Rewrite[Program]:
    """Move the weights that a program keeps in .ptd files into the program, which then runs alone.

    Args:
        program: A .pte that was loaded with `data=`, a rewrite of one, or a path with the .ptd beside it.

    Returns:
        The rewrite, whose `after` can be saved.

    Raises:
        LowerlensError: A file is damaged or newer than the schema, or the .ptd does not fit.
        ArgumentTypeError: `program` is not a program.
        UsageError: The .ptd was not given.
    """
    before = open_program(program)
    with about_file(before.name), working("Running join_weights on", before.name):
        after, moved = _joined(before)
    return _rewrite(join_weights, before, after, moved, "the .ptd", "the .pte")


def _tensors(draft: PteDraft, storage: str) -> Iterator[tuple[Tensor, Tree]]:
    for method, tree in zip(draft.contents.container.methods.values(), draft.tree.get("methods", ()), strict=True):
        tables = draft.tensors(tree)
        yield from ((each, tables[value]) for value, each in method.tensors_by_value.items() if each.storage == storage)


def _take_named_data(draft: PteDraft) -> dict[str, Extent]:
    delegates = [each for each in draft.delegates() if backend_of_table(each).id == XNNPACK.id]
    keys = {key.encode() for each in delegates for key in each["keys"] or ()}
    tables = draft.tree.get("named_data", [])
    draft.tree["named_data"] = [each for each in tables if each.get("key") not in keys]
    return {each["key"].decode(): each["segment"].extent for each in tables if each.get("key") in keys}


def _take_constants(draft: PteDraft, stored: StoredData) -> Iterator[tuple[str, Extent, Tree]]:
    """Metadata stays, since a runner reads it before it has any weights."""
    written, running = written_constants(draft), {method.name for method in draft.contents.running_methods}
    # What each key stands for. Those of named data are taken.
    meanings = {key: "" for key, _ in draft.contents.container.named_data}
    for tensor, table in _tensors(draft, "constant"):
        whole = stored.constants.get(tensor.data_index or 0)
        if whole and tensor.size_bytes and tensor.method in running and tensor.data_index not in written:
            extent = whole.part(0, tensor.size_bytes)
            layout = {"dtype": table.get("dtype", 0), "dims": tensor.dims, "dim_order": tensor.dim_order}
            # Most constants have no name. A key has one layout, so that goes into the digest too.
            digest = hashlib.sha256(repr(layout).encode())
            for chunk in extent.chunks():
                digest.update(chunk)
            key = digest.hexdigest()
            if tensor.name and meanings.setdefault(tensor.name, key) == key:
                key = tensor.name
            del table["data_index"]
            table["extra"] = table.get("extra", {}) | {"name": key.encode(), "external": 1}
            yield key, extent, layout


def _data_file(weights: Mapping[str, Extent], layouts: Mapping[str, Tree], name: str) -> NamedWeights:
    numbers = {extent: number for number, extent in enumerate(dict.fromkeys(weights.values()))}
    segments, pieces, end = [], list[Extent | int](), 0
    for extent in numbers:
        offset = round_up(end, _ALIGNMENT)
        segments.append({"offset": offset, "size": extent.size})
        pieces += [offset - end, extent]
        end = offset + extent.size
    named = [{"key": key.encode(), "segment": numbers[at], "layout": layouts.get(key)} for key, at in weights.items()]
    tables = JoinedSource(
        encode_around({"segments": segments, "named_data": named}, DATA_FILE, b"FT01", {}), ""
    ).whole()
    # The header goes into the finished FlatBuffer, padded so that nothing after it loses its alignment.
    room = round_up(DATA_HEADER.size, TENSOR_ALIGNMENT)
    base = round_up(room + len(tables), _ALIGNMENT)
    header = DATA_HEADER.pack(b"FH01", DATA_HEADER.size, room, len(tables), base, end).ljust(room, b"\0")
    root = (int.from_bytes(tables[:4], "little") + room).to_bytes(4, "little")
    head = root + tables[4:PREFIX_BYTES] + header + tables[PREFIX_BYTES:]
    return named_weights_of(
        DataFile(JoinedSource([head, base - len(head), *pieces], f"{name.removesuffix('.pte')}.ptd"))
    )


def _joined(program: Program) -> tuple[Program, dict[str, Extent]]:
    draft = PteDraft(program)
    stored, contents, moved = StoredData(draft), draft.contents, dict[str, Extent]()
    given = _given(contents)
    for tensor, table in _tensors(draft, "external"):
        if tensor.arena is not None:
            raise RewriteError(
                f"keeps the initial value of its state {tensor.name!r} in a .ptd, which cannot be joined."
            )
        moved[tensor.name or ""] = given[tensor.name or ""].part(0, tensor.size_bytes or 0)
        table["data_index"] = moved[tensor.name or ""] or None
        table["extra"] = table["extra"] | {"external": 0}
    # A blob that cannot be read may use any key.
    keys = {key for each in draft.delegates() for key in (given if each["keys"] is None else each["keys"])}
    segments: dict[Extent, Segment] = {}
    for key in sorted(keys - {entry.key for entry in contents.own_entries}):
        moved[key] = extent = given[key]
        segment = segments.setdefault(extent, Segment(Block([extent], _ALIGNMENT), 0, extent.size, extent))
        draft.tree.setdefault("named_data", []).append({"key": key.encode(), "segment": segment})
    if not moved:
        return program, moved
    stored.finish()
    return _assembled(draft), moved


def _given(contents: PteContents) -> dict[str, Extent]:
    """All named data, once it is known to hold what the program needs."""
    entries = {entry.key: entry for entry in reversed(contents.entries)}
    given = {key: entry.extent for key, entry in entries.items() if entry.extent is not None}
    wanted = contents.wanted_keys()
    if not contents.data and wanted.keys() - given.keys():
        raise UsageError(
            "It keeps weights in a .ptd file, which was not given. Load it with data=, or put the .ptd beside it with "
            "the same name and give the program's path."
        )
    labels = listed(each.label for each in contents.data) or "its own named data"
    for problem in checks.external_findings(wanted, {key: extent.size for key, extent in given.items()}):
        raise MismatchError(f"does not fit {labels}. {problem.message}")
    layouts = {entry.key: (entry.dtype, entry.dims) for data in contents.data for entry in data.entries if entry.dtype}
    for method in contents.container.methods.values():
        for tensor in (each for each in method.tensors_by_value.values() if each.storage == "external"):
            if layouts.get(tensor.name or "") not in (None, (tensor.dtype, tensor.dims)):
                raise MismatchError(f"does not fit {labels}, where {tensor.name!r} has another type or shape.")
    return given


def _assembled(draft: PteDraft, *data: NamedWeights) -> Program:
    context = draft.contents.context.with_record_saved()._replace(owns_data=True)
    return Program(PteContents(contents_of(assemble(draft)).source, data, context=context))


def _rewrite(
    function: Callable[..., Any], before: Program, after: Program, moved: Mapping[str, Extent], source: str, target: str
) -> Rewrite[Program]:
    rows = [
        {"change": "moved", "before": f"{key} in {source}", "after": f"{key} in {target}", "size_bytes": extent.size}
        | {"reason": f"the weights move to {target}"}
        for key, extent in moved.items()
    ]
    old, new = (format_bytes(contents_of(each).source.size) for each in (before, after))
    size = format_bytes(sum(extent.size for extent in set(moved.values())))
    headline = (
        f"{target.capitalize()} gets {counted(len(moved), 'weight')} ({size}). The program goes from {old} to {new}"
    )
    return Rewrite(
        before,
        after,
        partial(frame_of_rows, CHANGES, rows),
        headline=partial(str, headline if moved else "There is nothing to change: it takes no weight from a .ptd"),
        recipe=Recipe(call_text("ll.pte", function, "program", {}), origin=origin_of(before)),
    )
