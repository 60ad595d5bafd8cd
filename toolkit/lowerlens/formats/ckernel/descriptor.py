"""The entry for C-Kernel's graphs in the table of formats."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from lowerlens.base.artifact import Artifact
from lowerlens.base.format import Format, Option
from lowerlens.wire.text import Content


def _read(content: Content, **options: Any) -> Artifact | None:
    from lowerlens.formats.ckernel.reader import is_graph, read_graph

    return read_graph(content.name, content.document, content.text, **options) if is_graph(content.document) else None


def _modes(artifact: Artifact) -> dict[str, Callable[[], Artifact]]:
    from lowerlens.formats.ckernel.graph import Graph
    from lowerlens.formats.ckernel.rewrites import lower
    from lowerlens.formats.ckernel.structure import MODES

    if not isinstance(artifact, Graph):
        return {}
    lowered = cache(lambda mode: lower(artifact, mode).after)
    return {"as it is": lambda: artifact} | {mode: partial(lowered, mode) for mode in MODES}


CKERNEL = Format(
    "a C-Kernel graph",
    ("ckernel",),
    lambda content: content.document,
    _read,
    models=("layers", "schedule", "memory"),
    options=(Option("layout", "The layout file of a C-Kernel v8 graph, unless it lies beside the graph.", "FILE"),),
    modes=_modes,
)
