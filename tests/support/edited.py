"""Programs that no exporter here would write, made by editing the tables of one that it did."""

import copy

import lowerlens as ll
from common import ROOT
from lowerlens.formats.executorch.pte.program import contents_of
from lowerlens.formats.executorch.rewrites.draft import PteDraft, Segment, assemble
from lowerlens.wire.source import Extent, MemorySource


def small(name):
    return ll.load(ROOT / "tests/data/executorch" / name)


def bytes_of(program):
    return contents_of(program).source.whole()


def edited(program, edit):
    """`edit` is given the tree of the first method."""
    draft = PteDraft(program)
    edit(draft.tree["methods"][0])
    draft.edited = True
    return ll.load(bytes_of(assemble(draft)))


def with_operators(program, names):
    """Operators renamed, as from `aten::sin` to `board::sin`."""

    def rename(method):
        for operator in method["operators"]:
            operator["name"] = names.get(operator["name"].decode(), operator["name"].decode()).encode()

    return edited(program, rename)


def with_numbers(program, old, new):
    """Each floating-point scalar of one value gets another."""

    def change(method):
        for kind, table in (each["content"] for each in method["values"]):
            if kind == "double" and table.get("value") == old:
                table["value"] = new

    return edited(program, change)


def with_backend(program, backend):
    return edited(program, lambda method: [each.update(backend=backend.encode()) for each in method["delegates"]])


def with_blank_twin(program):
    """With a second method, `twin`, that is like the first but has no initial values for its state."""
    draft = PteDraft(program)
    first = draft.tree["methods"][0]
    twin = first | {"name": b"twin", "values": copy.deepcopy(first["values"])}
    twin["delegates"] = [dict(each) for each in first.get("delegates", ())]
    for tensor in draft.tensors(twin).values():
        if "allocation" in tensor:
            tensor.pop("data_index", None)
    draft.tree["methods"].append(twin)
    draft.edited = True
    return ll.load(bytes_of(assemble(draft)))


def with_named_weights(name, weights, key="weight {}"):
    """A sample with more named data, each piece of which is bytes or an extent."""
    draft = PteDraft(ll.load(ll.sample(name), alone=True))
    extents = (Extent(MemorySource(each, ""), 0, len(each)) if isinstance(each, bytes) else each for each in weights)
    added = [{"key": key.format(at).encode(), "segment": Segment.of(each)} for at, each in enumerate(extents)]
    draft.tree["named_data"], draft.edited = [*draft.tree.get("named_data", ()), *added], True
    return assemble(draft)
