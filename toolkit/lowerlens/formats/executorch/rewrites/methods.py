"""`keep_methods`: a program with fewer methods, and without the data that only the others used."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from lowerlens.base.arguments import as_names, check_type
from lowerlens.base.artifact import origin_of
from lowerlens.base.errors import UsageError, about_file
from lowerlens.base.frames import frame_of_rows
from lowerlens.base.progress import working
from lowerlens.base.recipe import Recipe, call_text
from lowerlens.base.units import format_bytes, in_words, listed
from lowerlens.formats.executorch.pte.contents import PteContents
from lowerlens.formats.executorch.pte.program import Program, contents_of
from lowerlens.formats.executorch.rewrites.draft import CHANGES, PteDraft, assemble
from lowerlens.formats.executorch.rewrites.stored_data import StoredData
from lowerlens.formats.executorch.runtime.builds import open_program
from lowerlens.models.rewrite import Rewrite


def keep_methods(program: Any, methods: str | Sequence[str], *, metadata: bool = True) -> Rewrite[Program]:
    """Keep some methods and drop the rest, along with the weights, blobs and initial state that only the rest used.

    Args:
        program: A .pte, in any form that `load` takes.
        methods: The names of the methods to keep.
        metadata: Also keep the methods that only return constants, such as `get_max_seq_len`, which runners ask for.

    Returns:
        The rewrite, whose `after` can be saved. A .ptd stays as it is, and still fits.

    Raises:
        LowerlensError: The file is damaged or newer than the schema.
        ArgumentTypeError: `program` is not a program, or `methods` is not a name or a list of names.
        UsageError: There is no such method, or nothing would be left to run.
    """
    check_type(metadata, "metadata", bool, "True or False")
    names, before = as_names(methods, "methods"), open_program(program)
    contents, after = contents_of(before), before
    with about_file(before.name), working("Running keep_methods on", before.name):
        draft, dropped = PteDraft(before), _dropped(contents, names, metadata)
        if dropped:
            stored, trees = StoredData(draft), zip(contents.container.methods, draft.tree["methods"], strict=True)
            draft.tree["methods"] = [tree for name, tree in trees if name not in dropped]
            stored.drop_unused_state()
            stored.finish()
            after = assemble(draft, contents.context.with_record_saved())
    rows = [{"change": "removed", "before": name, "reason": "it is not among the methods to keep"} for name in dropped]
    old, new = (format_bytes(contents_of(each).source.size) for each in (before, after))
    headline = f"Without {in_words(map(repr, dropped))}, the file goes from {old} to {new}"
    call = call_text("ll.pte", keep_methods, "program", {"methods": names, "metadata": metadata})
    return Rewrite(
        before,
        after,
        partial(frame_of_rows, CHANGES, rows),
        headline=partial(str, headline if dropped else "There is nothing to change: every method is kept"),
        recipe=Recipe(call, origin=origin_of(before)),
    )


def _dropped(contents: PteContents, names: list[str], metadata: bool) -> list[str]:
    methods = contents.container.methods
    if unknown := [repr(name) for name in names if name not in methods]:
        raise UsageError(f"There is no method {listed(unknown)}. The methods are {listed(map(repr, methods), 24)}.")
    constant = {name for name, method in methods.items() if not method.instruction_count and not method.inputs}
    if set(names) <= constant:
        running = listed(repr(name) for name in methods if name not in constant) or "none"
        raise UsageError(f"Nothing would be left to run. Name one of the methods that do work: {running}.")
    return [name for name in methods if name not in names and not (metadata and name in constant)]
