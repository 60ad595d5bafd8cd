"""The rewrites that move a program's bytes, as users call them and as the view combines them.

None reads more of the weights than it must compare.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import pandas as pd

from lowerlens.base.artifact import origin_of
from lowerlens.base.errors import about_file
from lowerlens.base.frames import frame_of_rows, rows_of
from lowerlens.base.progress import working
from lowerlens.base.recipe import Control, Recipe, call_text
from lowerlens.base.units import counted, format_bytes, format_share
from lowerlens.formats.executorch.pte.program import Program, contents_of
from lowerlens.formats.executorch.rewrites.alignments import checked_alignment
from lowerlens.formats.executorch.rewrites.deduplicate import repack_constants, share_identical
from lowerlens.formats.executorch.rewrites.delegate_segments import align_blobs, extract_blobs, inline_blobs
from lowerlens.formats.executorch.rewrites.draft import CHANGES, PteDraft, assemble
from lowerlens.formats.executorch.runtime.builds import open_program
from lowerlens.models.layout import Region, matched_regions
from lowerlens.models.rewrite import Rewrite

_ALIGNMENTS = (16, 64, 128, 4096, 16384, 65536)
_REASONS = {
    "extracted": "in a segment, a blob can be loaded alone and freed once its backend has started",
    "inlined": "an inline blob needs no second read",
    "shared": "the same bytes are already stored",
    "moved": "what comes before it changed in size or alignment",
}


def extract_delegate_segments(
    program: Any, segment_alignment: int | None = None, *, blobs_only: bool = False, force: bool = False
) -> Rewrite[Program]:
    """Move each delegate's blob into a segment, and lay the segments out at an alignment.

    Args:
        program: A .pte, in any form that `load` takes.
        segment_alignment: A power of two. As in the exporter, it applies to every segment. None keeps the alignment
            that the file seems to have, or uses 128 for a file without segments.
        blobs_only: Apply `segment_alignment` to the delegates' blobs alone, and let the other segments keep theirs.
        force: Allow an alignment below the one that a backend needs.

    Returns:
        The rewrite, whose `after` can be saved.

    Raises:
        LowerlensError: The file is damaged or newer than the schema, or a backend needs a larger alignment.
        ArgumentTypeError: `program` is not a program, or the alignment is not an integer.
        UsageError: The alignment is not a power of two.
    """
    return _rearranged(program, "segments", segment_alignment, False, blobs_only=bool(blobs_only), force=bool(force))


def inline_delegate_segments(program: Any) -> Rewrite[Program]:
    """Move each delegate's blob from its segment into the program's tables.

    Args:
        program: A .pte, in any form that `load` takes.

    Returns:
        The rewrite, whose `after` can be saved.

    Raises:
        LowerlensError: The file is damaged or newer than the schema, or its tables would reach 2 GiB.
        ArgumentTypeError: `program` is not a program.
    """
    return _rearranged(program, "inline", None, False)


def deduplicate(program: Any) -> Rewrite[Program]:
    """Store identical constants, named weights and blobs once. This saves file size, not necessarily RAM.

    A blob is never changed, so a weight that two different blobs hold stays in both.

    Args:
        program: A .pte, in any form that `load` takes.

    Returns:
        The rewrite, whose `after` can be saved.

    Raises:
        LowerlensError: The file is damaged or newer than the schema.
        ArgumentTypeError: `program` is not a program.
    """
    return _rearranged(program, None, None, True)


def _extract(draft: PteDraft, segment_alignment: int | None, blobs_only: bool, force: bool) -> None:
    extract_blobs(draft)
    if segment_alignment is not None:
        align_blobs(draft, segment_alignment, force)
        if not blobs_only:
            draft.alignment = segment_alignment
            repack_constants(draft)


def _rearranged(
    program: Any,
    blobs: str | None,
    alignment: int | None,
    sharing: bool,
    blobs_only: bool = False,
    force: bool = False,
) -> Rewrite[Program]:
    """Any combination of the three rewrites, which is what the view's controls ask for."""
    program = open_program(program)
    alignment = None if alignment is None else checked_alignment(alignment)
    steps: list[tuple[Callable[..., Any], Callable[..., None], dict[str, Any]]] = []
    if blobs == "segments" or alignment is not None:
        arguments = {"segment_alignment": alignment, "blobs_only": blobs_only, "force": force}
        steps.append((extract_delegate_segments, _extract, arguments))
    if blobs == "inline":
        steps.append((inline_delegate_segments, inline_blobs, {}))
    if sharing:
        steps.append((deduplicate, share_identical, {}))
    after, subject, call = program, "program", "program"
    for rewrite, edit, arguments in steps:
        with about_file(program.name), working(f"Running {rewrite.__name__} on", program.name):
            edit(draft := PteDraft(after), **arguments)
            after = assemble(draft)
        call = call_text("ll.pte", rewrite, subject, arguments)
        subject = f"{call}.after"

    changes = cache(lambda: frame_of_rows(CHANGES, _changes(contents_of(program).regions, contents_of(after).regions)))
    sizes = {format_bytes(size): size for size in sorted({*_ALIGNMENTS, alignment or _ALIGNMENTS[0]})}
    controls = {
        "blobs": Control("Delegate blobs", {"as they are": None, "in segments": "segments", "inline": "inline"}, blobs),
        "alignment": Control("Alignment", {"as it is": None, **sizes}, alignment),
        "sharing": Control.switch("deduplicate", sharing),
    }
    recipe = Recipe(
        call, controls, partial(_rearranged, program, blobs_only=blobs_only, force=force), origin_of(program)
    )
    return Rewrite(program, after, changes, headline=lambda: _headline(program, after, changes()), recipe=recipe)


def _changes(before: pd.DataFrame, after: pd.DataFrame) -> Iterator[dict[str, Any]]:
    old_rows, new_rows, taken = rows_of(before, Region), rows_of(after, Region), set()
    for old_row, new_row in matched_regions(before, after):
        old, new = old_rows[old_row], new_rows[new_row]
        if new_row in taken:
            change = "shared"
        elif (old.segment is None) != (new.segment is None):
            change = "extracted" if old.segment is None else "inlined"
        else:
            change = "moved"
        taken.add(new_row)
        if change != "moved" or old.offset_bytes != new.offset_bytes:
            places = [
                f"{each.name} " + ("inline" if each.segment is None else f"in segment {each.segment}")
                for each in (old, new)
            ]
            yield (
                {
                    "change": change,
                    "before": places[0],
                    "after": places[1],
                    "reason": _REASONS[change],
                    "size_bytes": old.size_bytes,
                }
                | {"before_offset_bytes": old.offset_bytes, "after_offset_bytes": new.offset_bytes}
            )


def _headline(before: Program, after: Program, changes: pd.DataFrame) -> str:
    old, new = contents_of(before).source.size, contents_of(after).source.size
    counts = changes["change"].value_counts()
    done = [
        f"{counted(counts[change], 'block')} {change}"
        for change in ("extracted", "inlined", "shared")
        if change in counts
    ]
    if contents_of(before).source is contents_of(after).source:
        return f"There is nothing to change: the file stays as it is, at {format_bytes(old)}"
    effect = (
        f"{format_share(abs(new - old), old)} {'smaller' if new < old else 'larger'}" if new != old else "the same size"
    )
    return f"{format_bytes(old)} becomes {format_bytes(new)}, {effect}" + (f": {', '.join(done)}" if done else "")
