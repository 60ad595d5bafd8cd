"""The blobs of a program's delegates, each read by its backend."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence

from lowerlens.base.errors import FormatError, LimitError
from lowerlens.base.findings import Finding, finding
from lowerlens.base.gc_pause import collector_paused
from lowerlens.formats.executorch.delegates.backend import UNKNOWN_OP, Backend, Blob, DelegateGraph, Weight
from lowerlens.formats.executorch.delegates.table import backend_of
from lowerlens.formats.executorch.dtypes import LARGEST_BYTES
from lowerlens.formats.executorch.pte.container import Container
from lowerlens.wire.source import PAGE_BYTES, Extent, prefetch


class Payloads:
    """Everything is keyed by a delegate's method and number.

    A blob that is damaged, or of a backend with no reader, has no graph. Others may have one with no nodes.
    """

    def __init__(self, container: Container, named_data: Mapping[str, Extent]) -> None:
        self.backends: dict[tuple[str, int], Backend] = {}
        # Delegates can share a blob, which is then read once.
        blobs: dict[Backend, dict[Hashable, Blob]] = defaultdict(dict)
        contents: dict[tuple[str, int], Hashable] = {}
        # A backend's reader starts at the head of its blob.
        extents = (container.blob(each) for _, _, each in container.delegates if backend_of(each.backend).read)
        prefetch(extent.part(0, min(extent.size, 2 * PAGE_BYTES)) for extent in extents if extent)
        for method, number, delegate in container.delegates:
            backend = self.backends[method, number] = backend_of(delegate.backend)
            if backend.read and (extent := container.blob(delegate)) and not container.missing_bytes(extent):
                specs = dict(delegate.compile_specs)
                content = backend.id, extent, *(specs[key].read() for key in backend.compile_specs if key in specs)
                contents[method, number] = content
                blobs[backend][content] = Blob(extent, specs, named_data)
        results: dict[Hashable, DelegateGraph | str] = {}
        with collector_paused():
            for backend, own in blobs.items():
                assert backend.read
                results.update(zip(own, _graphs_or_errors(backend.read, list(own.values())), strict=True))
        self.graphs = {
            key: each for key, content in contents.items() if isinstance(each := results[content], DelegateGraph)
        }
        self._errors = {key: each for key, content in contents.items() if isinstance(each := results[content], str)}

    def of_method(self, method: str) -> dict[int, DelegateGraph]:
        return {number: graph for (name, number), graph in self.graphs.items() if name == method}

    def named_weights(self) -> dict[str, Weight]:
        return {weight.key: weight for graph in self.graphs.values() for weight in graph.weights if weight.key}

    def named_sizes(self) -> dict[str, int | None]:
        """All the named data that the blobs use, with the size that they expect where they say."""
        parts = (part for graph in self.graphs.values() for part in graph.parts)
        sizes: dict[str, int | None] = dict.fromkeys(part.key for part in parts if part.key)
        return sizes | {key: weight.size for key, weight in self.named_weights().items()}

    def findings(self) -> Iterator[Finding]:
        for key, backend in self.backends.items():
            place = f"{key[0]}: delegate {key[1]}"
            if key in self._errors:
                message = f"Its {backend.title} graph could not be read: {self._errors[key]}"
                yield finding("damaged_payload", message, place)
            elif key in self.graphs and any(node.op == UNKNOWN_OP for node in self.graphs[key].nodes):
                message = f"Its {backend.title} graph has node types that are newer than this lowerlens."
                yield finding("unknown_node", message, place)


def _graphs_or_errors(
    read: Callable[[Sequence[Blob]], Sequence[DelegateGraph]], blobs: Sequence[Blob]
) -> list[DelegateGraph | str]:
    """Read the blobs together. If that fails, read each half separately, until every damaged blob is alone."""
    try:
        return [_plausible(graph) for graph in read(blobs)]
    except (FormatError, LimitError) as error:
        if len(blobs) == 1:
            return [str(error.args[0]).removeprefix("is ")]
    half = len(blobs) // 2
    return _graphs_or_errors(read, blobs[:half]) + _graphs_or_errors(read, blobs[half:])


def _plausible(graph: DelegateGraph) -> DelegateGraph | str:
    size = sum(weight.size or 0 for weight in graph.weights) + (graph.scratch.size if graph.scratch else 0)
    return graph if size < LARGEST_BYTES else f"it claims {size:,} bytes of weights and scratch"
