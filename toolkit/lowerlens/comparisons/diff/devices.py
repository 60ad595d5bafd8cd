"""The rows of a diff that are about several devices: collectives, and how arguments are sharded."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from lowerlens.base.artifact import Artifact
from lowerlens.base.frames import rows_of
from lowerlens.base.private_paths import without_private_paths
from lowerlens.base.units import counted, format_bytes, listed
from lowerlens.comparisons.diff.changes import Difference, sized
from lowerlens.models.shapes import Dims


class _Collective(NamedTuple):
    step: int | None
    name: str
    opcode: str | None
    module: str | None
    stage: str | None
    source: str | None
    scope: str | None
    size_bytes: int | None
    repeat: int | None
    mesh_axes: tuple[str, ...] | None
    asynchronous: bool
    # Only an executable tells.
    overlapping: tuple[int, ...] | None

    @property
    def purpose(self) -> tuple[str | None, ...]:
        """What it does, and for which primitive of JAX."""
        return self.opcode, self.stage, (self.scope or "").rpartition("/")[2]

    @property
    def moved_bytes(self) -> int | None:
        """In a whole run. It is missing in a loop of unknown length."""
        return None if self.size_bytes is None or self.repeat is None else self.size_bytes * self.repeat

    @property
    def label(self) -> str:
        name = self.name or self.opcode or "collective"
        return name if self.step is None else f"{name} at {self.step}"


class _Argument(NamedTuple):
    name: str | None
    module: str | None
    size_bytes: int | None
    dims: Dims | None
    global_dims: Dims | None
    copies: int | None


# From the surest to the loosest. Lines move when a file is edited, so they only decide between equals.
_PAIRINGS: tuple[Callable[[_Collective], Hashable], ...] = (
    lambda each: (each.purpose, each.size_bytes, each.repeat, each.module, each.source),
    lambda each: (each.purpose, each.size_bytes, each.repeat, each.module),
    lambda each: (each.purpose, each.size_bytes, each.repeat),
    lambda each: (each.purpose, each.source),
    lambda each: (each.purpose, each.module),
    lambda each: each.purpose,
)


def _collectives(artifact: Artifact) -> list[_Collective]:
    table = artifact.frames["collectives"]
    return rows_of(table if "overlapping" in table else table.assign(overlapping=None), _Collective)


def _paired(
    before: list[_Collective], after: list[_Collective]
) -> Iterator[tuple[_Collective | None, _Collective | None]]:
    for key in _PAIRINGS:
        waiting, left = defaultdict[Hashable, deque[_Collective]](deque), []
        for old in before:
            waiting[key(old)].append(old)
        for new in after:
            if alike := waiting[key(new)]:
                yield alike.popleft(), new
            else:
                left.append(new)
        before, after = [old for alike in waiting.values() for old in alike], left
    yield from ((None, new) for new in after)
    yield from ((old, None) for old in before)


def _described(each: _Collective) -> str:
    parts = [
        f"{each.opcode or 'a collective'}{f' over {listed(each.mesh_axes)}' if each.mesh_axes else ''}",
        each.stage,
        f"in {each.module}" if each.module else None,
        f"next to {each.source}" if each.source else None,
        f"runs {each.repeat:,} times" if (each.repeat or 0) > 1 else None,
    ]
    return ", ".join(filter(None, parts))


def collective_changes(sides: Sequence[Artifact]) -> Iterator[Difference]:
    """Their bytes are those of a whole run, on one device."""
    if not all("collectives" in each.frames for each in sides):
        return
    for old, new in _paired(*map(_collectives, sides)):
        if (shown := new or old) is None:
            continue
        row = Difference("collective", shown.label, "", module=shown.module, source=shown.source)
        before, after = (each.moved_bytes if each else 0 for each in (old, new))
        if not (old and new) or before != after:
            change = None if before is None or after is None else after - before
            way = "changed" if change is None else "grew" if change > 0 else "shrank"
            yield row._replace(
                change="added" if old is None else "removed" if new is None else way,
                before_bytes=old and before,
                after_bytes=new and after,
                change_bytes=change,
                reason=_described(shown),
            )
        if old and new and old.asynchronous != new.asynchronous:
            thunks, verb = (new.overlapping, "overlap") if new.asynchronous else (old.overlapping, "overlapped")
            yield row._replace(
                change="became asynchronous" if new.asynchronous else "became synchronous",
                reason=None if thunks is None else f"{counted(len(thunks), 'thunk')} {verb} it",
            )


def sharding_changes(sides: Sequence[Artifact]) -> Iterator[Difference]:
    """Of arguments whose whole shape stays, where both files tell how they are split."""
    if not all("parameters" in each.frames and "collectives" in each.frames for each in sides):
        return
    before, after = (
        {row.name: row for row in reversed(rows_of(each.frames["parameters"], _Argument)) if row.name and row.copies}
        for each in sides
    )
    for name, new in reversed(after.items()):
        if (old := before.get(name)) and old.global_dims == new.global_dims and old.dims != new.dims:
            shards = (f"{list(each.dims or ())} on {counted(each.copies or 0, 'device')}" for each in (old, new))
            reason = f"each shard went from {' to '.join(shards)}"
            yield from sized("sharding", name, old.size_bytes, new.size_bytes, reason, new.module)


def added_sentence(changes: pd.DataFrame) -> str | None:
    """The lines that need the most bytes come first."""
    added = rows_of(changes[(changes["subject"] == "collective") & (changes["change"] == "added")], Difference)
    if not added:
        return None
    by_line = Counter[str]()
    for each in added:
        by_line.update({each.source: each.after_bytes or 0} if each.source else {})
    sizes = [each.after_bytes for each in added]
    total = "at least " * (None in sizes) + format_bytes(sum(filter(None, sizes)))
    lines = f" next to {listed((line for line, _ in by_line.most_common()), 3)}" if by_line else ""
    sentence = f"{counted(len(added), 'collective')} added{lines}" + (f" ({total} a run)" if any(sizes) else "")
    return without_private_paths(sentence)
