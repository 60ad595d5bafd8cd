"""A layer's node, replaced by those that work with its rounded weights."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from lowerlens.formats.executorch.optimizer.arrays import extent_of
from lowerlens.formats.executorch.optimizer.graph import (
    BlobConstant,
    Form,
    MethodGraph,
    Node,
    Value,
    kernel,
    scalar,
    xnnpack_node,
)
from lowerlens.formats.executorch.quantizer.layers import (
    TRANSPOSED,
    Layer,
    Weights,
    constant_bytes,
)
from lowerlens.formats.executorch.quantizer.rounding import GROUP, float16_rows, int4_rows, int8_rows, rounded
from lowerlens.models.precision import CONVOLUTION, EMBEDDING
from lowerlens.wire.source import Extent


class Stored(NamedTuple):
    codes: Extent
    scales: Extent | None
    # Of both. XNNPACK's weight cache goes by the key of the codes alone, so that must tell the scales apart too.
    digest: str

    @property
    def size(self) -> int:
        return self.codes.size + len(self.scales or b"")


def _digest(*extents: Extent | None) -> str:
    digest = hashlib.sha256()
    for chunk in (chunk for extent in filter(None, extents) for chunk in extent.chunks()):
        digest.update(chunk)
    return digest.hexdigest()


class Rounder:
    """Rounds each weight once for each way in which it is stored, however many programs are made of it."""

    def __init__(self, search: bool) -> None:
        self._search = search
        self._made: dict[tuple[Weights, str, bool], Stored] = {}

    def stored(self, layer: Layer, scheme: str) -> Stored:
        assert layer.weights
        how, is_table = scheme.removesuffix("_weights"), scheme == "int4" and layer.kind == EMBEDDING
        if (key := (layer.weights, how, is_table)) not in self._made:
            int4 = partial(int4_rows, search=self._search, is_table=is_table)
            found = rounded(
                layer.weights.pieces(), int4 if how == "int4" else int8_rows if how == "int8" else float16_rows
            )
            codes, scales = extent_of(found.codes), None if found.scales is None else extent_of(found.scales)
            self._made[key] = Stored(codes, scales, _digest(codes, scales))
        return self._made[key]


class NodeQuantizer:
    """Edits one method."""

    def __init__(self, graph: MethodGraph, named: Mapping[str, Extent | None]) -> None:
        self._graph, self._named = graph, named
        self._converted: dict[tuple[object, ...], Value] = {}

    def quantize(self, node: Node, layer: Layer, scheme: str, stored: Stored) -> None:
        assert layer.weights
        if layer.kind == EMBEDDING:
            nodes = _lookup(node, layer.weights, scheme, stored)
        else:
            nodes = self._filtered(node, layer, scheme, stored)
        for each in nodes:
            self._graph.add(each, node)
        self._graph.remove(node, f"its weights are stored as {scheme}", "replaced", scheme)

    def _filtered(self, node: Node, layer: Layer, scheme: str, stored: Stored) -> list[Node]:
        assert layer.weights
        source, _, *biases = node.inputs
        bias, nodes = self._bias(biases[0]) if biases else None, list[Node]()
        if scheme in ("int8", "int4"):
            source, nodes = self._convert(node, layer.kind, source, scheme)
        settings = node.settings | (
            {"flags": node.settings["flags"] & ~TRANSPOSED} if layer.weights.is_transposed else {}
        )
        new = replace(node, arguments=[source, _filter(layer, scheme, stored), bias], settings=settings)
        if scheme != "int8_weights" or bias is None:
            return [*nodes, new]
        # Between a float32 input and an int8 filter XNNPACK drops the bias without a word.
        product = _inner(node.result, Form("float32"))
        add = replace(xnnpack_node("XNNAdd", [product, bias], node.result, node.origin), clamp=node.clamp)
        return [replace(new, arguments=[*new.arguments[:2], None], outputs=[product], clamp=None), add]

    def _bias(self, bias: Value) -> Value:
        """A quantized filter needs a constant one. An add needs named data, since a blob is freed once it is loaded."""
        if bias.form and bias.form.constant and bias.form.constant.key:
            return bias
        extent = constant_bytes(bias, self._named)
        assert extent
        form = Form("float32", constant=BlobConstant(_digest(extent), extent, extent.size))
        return Value(dtype="float32", dims=bias.dims, form=form)

    def _convert(self, node: Node, kind: str, source: Value, scheme: str) -> tuple[Value, list[Node]]:
        """Convolutions that share a convert silently go wrong, and on Arm one reader decides how it is packed."""
        key = (node,) if kind == CONVOLUTION else (node.call, source, scheme)
        if key in self._converted:
            return self._converted[key], []
        form = Form("qdint8", ("per_token", (("axes", 3 if kind == CONVOLUTION else 1),)))
        self._converted[key] = result = _inner(source, form)
        return result, [xnnpack_node("XNNConvert", [source], result, node.origin)]


def _inner(like: Value, form: Form) -> Value:
    value = like.like(form.dtype)
    value.form, value.is_private = replace(form, dims=like.form.dims if like.form else None), True
    return value


def _filter(layer: Layer, scheme: str, stored: Stored) -> Value:
    assert layer.weights
    dims = layer.weights.dims
    # The weight cache would also hand one kernel the same bytes as they were packed for another.
    key = hashlib.sha256(repr((stored.digest, layer.op, scheme, dims)).encode()).hexdigest()
    codes = BlobConstant(key, stored.codes, stored.codes.size)
    if stored.scales is None:
        return Value(dtype="float16", dims=dims, form=Form("float16", constant=codes))
    scales = BlobConstant(f"scale_{key}", stored.scales, stored.scales.size)
    if scheme == "int4":
        fields = (("listed", ()), ("axis", 0), ("group", GROUP), ("count", dims[0] * dims[1] // GROUP))
        form = Form("qbint4", ("per_group", fields), codes, scales)
    else:
        form = Form("qcint8", ("per_channel", (("listed", ()), ("axis", 0), ("count", dims[0]))), codes, scales)
    return Value(dtype=form.dtype, dims=dims, form=form)


def _lookup(node: Node, weights: Weights, scheme: str, stored: Stored) -> list[Node]:
    (rows, width), indices = weights.dims, node.inputs[1]
    if stored.scales is None:
        table, halves = Value(dtype="float16", dims=(rows, width), data=stored.codes), node.result.like("float16")
        return [
            kernel(node.op, [table, *node.arguments[1:-2]], halves, node.origin),
            kernel("dim_order_ops::_to_dim_order_copy.out", [halves, scalar(False), _null()], node.result, node.origin),
        ]
    name, dtype, least, most = ("4bit", "uint8", -8, 7) if scheme == "int4" else ("byte", "int8", -127, 127)
    table = Value(dtype=dtype, dims=(rows, stored.codes.size // rows), data=stored.codes)
    scales = Value(dtype="float32", dims=(rows, stored.scales.size // (4 * rows)), data=stored.scales)
    arguments = [table, scales, _null(), scalar(least), scalar(most), indices]
    return [kernel(f"quantized_decomposed::embedding_{name}.out", arguments, node.result, node.origin)]


def _null() -> Value:
    return Value("null", {}, literal=None)
