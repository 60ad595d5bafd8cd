"""What a program will need in RAM, as ExecuTorch's Module loads it.

Loading a program brings in its tables and the one segment that has the constants of all methods. Loading a method
allocates its arenas, takes its external constants, and starts its delegates one after another.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence

from lowerlens.formats.executorch.delegates.backend import Backend, DelegateGraph, while_loading
from lowerlens.formats.executorch.dtypes import LARGEST_BYTES
from lowerlens.formats.executorch.pte.contents import PteContents
from lowerlens.formats.executorch.pte.dataflow import expand
from lowerlens.formats.executorch.pte.method import Method, Tensor
from lowerlens.models.memory.footprint import Allocation, Need, Setup
from lowerlens.wire.source import Extent

# The runtime's structures in ExecuTorch 1.5 with 64-bit pointers. With 32-bit ones they take little over half.
_POINTER, _VALUE, _TENSOR, _BOXED_LIST, _SPAN, _CHAIN = 8, 16, 64, 24, 16, 32
_DELEGATE, _COMPILE_SPEC, _EXTERNAL = 56, 24, 48
# A list keeps a pointer to each item, and the item unboxed.
_ITEM = {"int_list": _POINTER + 8, "tensor_list": _POINTER + 8, "optional_tensor_list": _POINTER + 16}


# Module can share the arenas of activations and of state. Others are of a plan that the user made.
_SHARED_ARENAS = (1, 2)
# The most that glibc's threshold for mapping a block rises to.
_LARGEST_KEPT_BLOCK = 2**25
UNREAD = "constants that it does not read"


def allocations_of(contents: PteContents, methods: Sequence[Method], setup: Setup) -> list[list[Allocation]]:
    """For each method, with what the program holds for all of them."""
    common = [Allocation(need, "program", need.part) for need in _program_needs(contents, methods, setup)]
    by_method = [method_allocations(contents, method) for method in methods] or [[]]
    if setup.loader == "file":
        common.append(_kept_by_the_allocator(each for own in by_method for each in own))
    if setup.loader == "buffer":
        by_method = [[each for each in own if each.need.place != "mapped"] for own in by_method]
    return [[*common, *own] for own in by_method]


def _kept_by_the_allocator(allocations: Iterable[Allocation]) -> Allocation:
    """glibc maps a large block afresh until one as large has been freed. From then on it keeps what is freed."""
    moments = (each.need.size_bytes or 0 for each in allocations if each.when == "moment")
    sizes = sorted(size for size in moments if size <= _LARGEST_KEPT_BLOCK)
    basis = "what the allocator retains of the buffers that the delegates' weights were read into"
    need = Need("freed weights", "heap", sizes[-2] if len(sizes) > 1 else 0, False, basis)
    return Allocation(need, "run", need.part)


def _program_needs(contents: PteContents, methods: Sequence[Method], setup: Setup) -> Iterator[Need]:
    container = contents.container
    if setup.loader == "buffer":
        basis = "held by the app, so no part of it is freed"
        yield Need("program file", "heap", container.file.size, True, basis)
        yield Need("data files", "heap", contents.outside_bytes(), False, basis)
        return
    tensors = (tensor for method in methods for tensor in method.tensors_by_value.values())
    read = sum({each.data_index: each.size_bytes or 0 for each in tensors if each.storage == "constant"}.values())
    inline = sum(map(len, {*container.inline_constants}))
    stored = len(container.segment(container.constants.segment) or b"") if container.constants else inline
    # Pages that nothing reads never come in, unless they are locked or copied.
    if setup.loader != "mmap":
        basis = "padding, and the constants of other methods, since all are loaded together"
        yield Need(UNREAD, "mapped", max(stored - read, 0), True, basis)
    # A backend cannot free a blob that lies inside the tables.
    freed = {container.blob(each) for name, number, each in container.delegates if _frees(contents, name, number)}
    blobs = {*container.inline_blobs}
    size = max(container.program_size - inline - sum(map(len, blobs)), 0)
    yield Need("program tables", "mapped", size, True, "the FlatBuffer, for all methods")
    yield Need("inline blobs", "mapped", sum(map(len, blobs & freed)), True, "in the FlatBuffer, so never freed")


def _frees(contents: PteContents, method: str, delegate: int) -> bool:
    payloads = contents.payloads
    return (method, delegate) in payloads.graphs and payloads.backends[method, delegate].loads_to in ("heap", "device")


def _plausible(size: int | None) -> int | None:
    """A damaged file can claim any size."""
    return size if 0 <= (size or 0) < LARGEST_BYTES else None


def method_allocations(contents: PteContents, method: Method) -> list[Allocation]:
    """In the order in which they are taken, without what the program holds for all methods."""
    if method.name not in contents.allocations:
        contents.allocations[method.name] = _method_allocations(contents, method)
    return contents.allocations[method.name]


def _method_allocations(contents: PteContents, method: Method) -> list[Allocation]:
    found: list[tuple[int | None, Allocation]] = [(None, each) for each in _own_allocations(method)]
    for number in range(len(method.delegates)):
        found += ((number, each) for each in _delegate_allocations(contents, method, number))
    return [
        each._replace(
            need=each.need._replace(size_bytes=_plausible(each.need.size_bytes), delegate=number, method=method.name)
        )
        for number, each in found
    ]


def _own_allocations(method: Method) -> Iterator[Allocation]:
    for arena, size in list(enumerate(method.arena_sizes))[1:]:
        need = Need(f"arena {arena}", "heap", size, True, "planned by the exporter")
        yield Allocation(need, "load", need.part if arena in _SHARED_ARENAS else None, "shared_arenas", arena=arena)
    tensors, inputs = method.tensors_by_value, set(expand(method, method.inputs))
    for side, values in (("inputs", inputs), ("outputs", set(expand(method, method.outputs)) - inputs)):
        own = [tensors[value] for value in values if value in tensors and tensors[value].storage == "runtime"]
        is_exact = all(each.dynamism == "static" for each in own)
        basis = "given by the caller" + ("" if is_exact else "; at their largest shapes")
        need = Need(f"unplanned {side}", "heap", sum(each.size_bytes or 0 for each in own), is_exact, basis)
        yield Allocation(need, "run")
    if any(each.dynamism == "unbounded" for each in tensors.values()):
        yield Allocation(Need("tensors without a bound", "heap", None, False, "their sizes follow the inputs"), "run")
    basis = "what the method allocator must hold for values, instructions and delegates, with 64-bit pointers"
    yield Allocation(Need("runtime tables", "heap", _runtime_tables(method), False, basis))
    for key, tensor in {key: each for each in tensors.values() if (key := constant_key(each))}.items():
        if tensor.storage == "constant":
            need = Need("constants", "mapped", tensor.size_bytes, True, "read by kernels as they are stored")
            yield Allocation(need, "program", key)
        else:
            need = Need("external constants", "mapped", tensor.size_bytes, True, "read by kernels, from a .ptd file")
            yield Allocation(need, "load", key, "mapping")


def constant_key(tensor: Tensor) -> Hashable:
    """Equal for tensors that are read from the same stored bytes, and None for those that are not read from any."""
    if tensor.storage == "constant":
        return "constant", tensor.data_index
    return tensor.name if tensor.storage == "external" and tensor.arena is None else None


def _aligned(size: int) -> int:
    return -(-size // _POINTER) * _POINTER


def _runtime_tables(method: Method) -> int:
    """Follows Method::init and the parser of tensors. What a backend takes from the same allocator is left out."""
    size = _VALUE * method.value_count + _aligned(len(method.inputs))
    for tensor in method.tensors_by_value.values():
        rank = len(tensor.dims)
        # Strides always, and a copy of the sizes and of the dim order if it can be resized.
        own = 4 * rank if tensor.dynamism == "static" else 9 * rank
        size += _TENSOR + _aligned(own) + (_EXTERNAL if tensor.storage == "external" and tensor.arena is None else 0)
    for value, kind in enumerate(method.value_kinds):
        if kind in _ITEM:
            size += _BOXED_LIST + _ITEM[kind] * len(method.lists[value])
        elif kind in ("string", "bool_list", "double_list"):
            size += _SPAN
    calls = (each for each in method.instruction_rows if each.kind in ("kernel", "delegate"))
    size += (
        _CHAIN + (_POINTER + _SPAN) * method.instruction_count + _POINTER * sum(len(each.arguments) for each in calls)
    )
    return size + sum(_DELEGATE + _COMPILE_SPEC * len(each.compile_specs) for each in method.delegates)


def _delegate_allocations(contents: PteContents, method: Method, number: int) -> Iterator[Allocation]:
    payloads, delegate = contents.payloads, method.delegates[number]
    backend, graph = payloads.backends[method.name, number], payloads.graphs.get((method.name, number))
    if graph is not None and backend.allocations is not None:
        # Weights that lie in an inline blob are in memory already.
        is_held = not delegate.in_segment and not any(weight.key for weight in graph.weights)
        yield from (each for each in backend.allocations(graph) if not (is_held and each.need.place == "mapped"))
        return
    yield from _loaded(backend, contents.container.blob(delegate), delegate.in_segment, graph)
    title, scratch = backend.title, graph and graph.scratch
    if not scratch:
        place = "device" if backend.loads_to == "device" else "heap"
        yield Allocation(Need(f"{title} working memory", place, None, False, "its blob does not say"), "run")
        return
    # The temporary allocator is emptied after each call, so only the largest counts.
    key = "temporary allocator" if scratch.place == "heap" else None
    basis = "from the temporary allocator, for the call that needs most" if key else "from its blob's own plan"
    basis += "" if scratch.is_exact else "; a lower bound"
    need = Need(f"{title} scratch", scratch.place, scratch.size, scratch.is_exact, basis)
    yield Allocation(need, "run", key, is_lower_bound=not scratch.is_exact)


def _loaded(
    backend: Backend, blob: Extent | None, in_segment: bool, graph: DelegateGraph | None
) -> Iterator[Allocation]:
    """What becomes of one blob."""
    title, blob_bytes = backend.title, len(blob or b"")
    if graph is None or backend.loads_to is None:
        need = Need(f"{title} blob", "mapped", blob_bytes, True, "as stored; the backend may free or copy it")
        yield Allocation(need, "load", blob, "mapping")
        return
    named = {part.key: None if part.extent is None else part.extent.size for part in graph.parts if part.key}
    named |= {weight.key: weight.size for weight in graph.weights if weight.key}
    if backend.loads_to == "mapped":
        for key, size in ((blob, blob_bytes), *named.items()):
            need = Need(f"{title} blob and weights", "mapped", size, size is not None, "used in place")
            yield Allocation(need, "load", key, "mapping")
        return
    size = graph.weight_bytes if graph.knows_weights else blob_bytes
    yield Allocation(
        Need(f"{title} weights", backend.loads_to, size, False, "assumed to be as large as their stored form")
    )
    yield while_loading(
        title, None if None in named.values() else blob_bytes * in_segment + sum(filter(None, named.values()))
    )
