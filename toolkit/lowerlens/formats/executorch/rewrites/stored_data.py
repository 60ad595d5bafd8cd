"""The constants, blobs and named data of a draft whose methods change. New ones are stored, and unused ones dropped."""

from collections.abc import Iterable, Mapping

from lowerlens.base.errors import RewriteError
from lowerlens.formats.executorch.rewrites.alignments import TENSOR_ALIGNMENT, round_up
from lowerlens.formats.executorch.rewrites.draft import Block, PteDraft, Segment, backend_of_table
from lowerlens.wire.flattree import Tree
from lowerlens.wire.source import Extent, JoinedSource

# What the exporter asks for the weights of XNNPACK.
_NAMED_ALIGNMENT = 16


class StoredData:
    """Made before any edit. Until `finish`, the `data_index` of a new constant is its bytes."""

    def __init__(self, draft: PteDraft) -> None:
        self.draft, contents = draft, draft.contents
        self.constants = {each.index: each.extent for each in contents.stored if each.mutable_table is None}
        if None in self.constants.values():
            raise RewriteError("has a table of constants whose offsets do not ascend, so their sizes are not known.")
        # Each delegate carries the keys that it uses, or None if its blob cannot be read.
        for (method, number, _), delegate in zip(contents.container.delegates, draft.delegates(), strict=True):
            graph = contents.payloads.graphs.get((method, number))
            keys = [*(each.key for each in graph.weights), *(each.key for each in graph.parts)] if graph else None
            delegate["keys"] = None if keys is None else set(filter(None, keys))
        self._known_keys = self._used_keys()
        self._named = {key for key, _ in contents.container.named_data}

    def with_blob(self, delegate: Tree, blob: Extent, named: Mapping[str, Extent | None]) -> Tree:
        """A delegate like this one, with another blob. `named` has the bytes of those of its keys that are new."""
        for key, extent in named.items():
            if extent is not None and key not in self._named:
                self._named.add(key)
                segment = _segment(extent, _NAMED_ALIGNMENT)
                self.draft.tree.setdefault("named_data", []).append({"key": key.encode(), "segment": segment})
        is_inline = isinstance(delegate.get("blob"), dict)
        place = {"data": blob} if is_inline else _segment(blob, backend_of_table(delegate).alignment)
        return delegate | {"blob": place, "keys": set(named)}

    def finish(self) -> None:
        draft = self.draft
        draft.edited = True
        # A key that no reader of ours has seen in use may be the app's, or an unknown backend's.
        is_known = all(each["keys"] is not None for each in draft.delegates())
        unused = {key.encode() for key in self._known_keys - self._used_keys()} if is_known else set()
        if "named_data" in draft.tree:
            draft.tree["named_data"] = [each for each in draft.tree["named_data"] if each.get("key") not in unused]
        inline = {id(blob): blob for each in draft.delegates() if isinstance(blob := each["blob"], dict)}
        draft.tree["inline_blobs"] = list(inline.values())
        self._store_constants()

    def drop_unused_state(self) -> None:
        """The first values of state that no method is left to use."""
        extents = {(each.mutable_table, each.index): each.extent for each in self.draft.contents.stored}
        planned = (each for each in self._tensors() if each.get("data_index") and "allocation" in each)
        state = [each for each in planned if not each.get("extra", {}).get("external")]
        for number, table in enumerate(self.draft.tree.get("mutables", ())):
            # Equal bytes are not merged here: a tensor's entry is what tells it from another.
            numbers: dict[int, int] = {}
            for tensor in (each for each in state if each.get("extra", {}).get("mutable_table", 0) == number):
                tensor["data_index"] = numbers.setdefault(tensor["data_index"], len(numbers) + 1)
            table |= self._packed([extent for index in numbers if (extent := extents[number, index]) is not None])

    def _packed(self, extents: Iterable[Extent]) -> Tree:
        block, offsets, end = Block([], TENSOR_ALIGNMENT), [0], 0
        for extent in extents:
            offsets.append(round_up(end, self.draft.constant_alignment))
            block.pieces += [offsets[-1] - end, extent]
            end = offsets[-1] + extent.size
        return {"segment": Segment(block, 0, end, Extent(JoinedSource(block.pieces, ""), 0, end)), "offsets": offsets}

    def _tensors(self) -> list[Tree]:
        methods = self.draft.tree.get("methods", ())
        return [tensor for method in methods for tensor in self.draft.tensors(method).values()]

    def _used_keys(self) -> set[str]:
        extras = (tensor.get("extra", {}) for tensor in self._tensors())
        external = {
            each.get("name", b"").decode("utf-8", "backslashreplace") for each in extras if each.get("external")
        }
        return external.union(*(each["keys"] or () for each in self.draft.delegates()))

    def _store_constants(self) -> None:
        tree, numbers = self.draft.tree, dict[Extent, int]()
        for tensor in self._tensors():
            index = tensor.get("data_index")
            if index and "allocation" not in tensor and not tensor.get("extra", {}).get("external"):
                extent = index if isinstance(index, Extent) else self.constants[index]
                assert extent is not None
                tensor["data_index"] = numbers.setdefault(extent, len(numbers) + 1)
        if self.draft.contents.container.constants is None and tree.get("inline_constants"):
            tree["inline_constants"][1:] = [{"data": extent} for extent in numbers]
            return
        old = tree.get("constants", {}).get("segment")
        # After deduplication named data can lie among the old constants, which would then all be kept.
        for table in tree.get("named_data", ()):
            if isinstance(old, Segment) and table["segment"].block is old.block:
                table["segment"] = _segment(table["segment"].extent, _NAMED_ALIGNMENT)
        tree["constants"] = self._packed(numbers)


def _segment(extent: Extent, alignment: int) -> Segment:
    return Segment(Block([extent], alignment), 0, extent.size, extent)
