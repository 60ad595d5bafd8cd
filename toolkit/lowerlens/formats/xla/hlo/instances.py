"""Which instance of a module each instruction is in, for models that open no scopes: flax.nnx, Equinox, functions.

A weight's keys name its module. What reads the weight or makes its gradient is in that module. Any other instruction
is placed by the call on its stack, and by those neighbours in the data flow.
"""

from collections import Counter, defaultdict
from math import prod
from typing import NamedTuple

from lowerlens.formats.xla.hlo.calls import Call, Calls
from lowerlens.formats.xla.hlo.flow import FlowNode
from lowerlens.formats.xla.hlo.index import Indexed
from lowerlens.formats.xla.hlo.roles import OPTIMIZER, Roles
from lowerlens.formats.xla.hlo.scopes import BACKWARD, FORWARD, RECOMPUTE, SEPARATOR, Stacks, own_scopes
from lowerlens.formats.xla.hlo.uses import (
    LOOKUPS,
    MOST_MOVES,
    MOST_SOURCES,
    Uses,
    dims_of,
    factors_of,
    is_move,
    is_scalar,
)
from lowerlens.models.layers.tree import ModulePath, common_path

# Equal constants are merged, whichever modules they came from.
SHAREABLE = ("parameter", "constant", "broadcast", "iota")


class Place(NamedTuple):
    path: ModulePath
    module_from: str


class Instances:
    def __init__(self, uses: Uses, roles: Roles, stacks: Stacks) -> None:
        self._uses, self._roles, self._stacks = uses, roles, stacks
        self.paths = {at: keys[:-1] for at, keys in roles.weights.items()}
        self._ranks = {at: len(dims_of(uses.flow.arguments[at])) for at in self.paths}
        weights = frozenset(self.paths)
        # The weights themselves, and what is made from them alone.
        self._views = {node: own for node, own in uses.sources.items() if own and own <= weights}
        # The weights that each product multiplies with.
        self._factors = {each: own for each in uses.products if (own := self._weights_of(each))}
        self._multiplied = frozenset[int]().union(*self._factors.values())
        self._gradients = self._trace_gradients()

    def _weights_of(self, product: FlowNode) -> frozenset[int]:
        """Where a learned input, such as a query, meets a layer's weight, the layer lies deeper in the tree."""
        views = [each for each in factors_of(product) if each in self._views]
        deep = self._uses.past_a_product
        best = max(views, key=lambda each: (each not in deep, len(self._path(self._views[each]))), default=None)
        return self._views[best] if best else frozenset()

    def _path(self, weights: frozenset[int]) -> ModulePath:
        if len(weights) == 1:
            return self.paths[next(iter(weights))]
        matrices = [at for at in weights if self._ranks[at] > 1]
        return common_path(self.paths[at] for at in matrices or weights)

    def _trace_gradients(self) -> dict[FlowNode, frozenset[int]]:
        """The weights that each value goes into, back from their updates or their returned gradients."""
        uses, stages = self._uses, self._uses.stages
        if not uses.is_training:
            return {}
        waiting = [
            (reader, own)
            for view, own in self._views.items()
            for reader in view.consumers
            if reader not in self._views and reader not in uses.feeding and self._is_update(view, reader)
        ]
        if not any(own for node, own in waiting if node in uses.past_a_product and not is_scalar(node)):
            trees = defaultdict(list)
            for at in self.paths:
                trees[self._roles.keys[at][0]].append(at)
            returned = uses.gradients_returned([*trees.values(), list(self.paths)])
            waiting = [(node, frozenset([at])) for at, node in returned.items()]
        found: dict[FlowNode, frozenset[int]] = {}
        nothing, views = frozenset[int](), self._views
        while waiting:
            node, weights = waiting.pop()
            known, stage = found.get(node, nothing), stages.get(node)
            # Clipping joins all gradients in one scalar.
            if weights <= known or len(known) > MOST_SOURCES or stage in (FORWARD, RECOMPUTE) or is_scalar(node):
                continue
            found[node] = known | weights if known else weights
            producers, opcode = node.producers, node.instruction.opcode
            if node in uses.products and not uses.is_optimizers(node):
                producers = producers[2:3]
            elif opcode in LOOKUPS or (opcode == "scatter" and not weights.isdisjoint(self._multiplied)):
                producers = producers[:1]
            elif (stage or opcode == "reduce-window") and weights.isdisjoint(self._multiplied) and not is_move(node):
                continue
            waiting += [(each, weights) for each in producers if each not in views]
        return found

    def _is_update(self, weight: FlowNode, reader: FlowNode) -> bool:
        if reader in self._uses.products:
            return weight in reader.producers[2:]
        return not self._uses.stages.get(reader)

    def updated_by(self, state: int) -> int | None:
        """The weight whose update an argument of the optimizer goes into."""
        weights = self._gradients.get(self._uses.flow.arguments[state], frozenset())
        return next(iter(weights)) if len(weights) == 1 and self._roles.roles.get(state) == OPTIMIZER else None

    def scopes_of_weights(self) -> dict[ModulePath, set[str | None]]:
        """For each module with a weight that a named product reads, the scopes of those products."""
        found = defaultdict(set)
        for product, weights in self._factors.items():
            if product in self._uses.stages:
                found[self._path(weights)].add(SEPARATOR.join(own_scopes(product.instruction.op_name)) or None)
        return found

    def of_products(self) -> dict[FlowNode, Place]:
        """Of those that read a weight, or make its gradient."""
        uses = self._uses
        found = {
            node: Place(self._path(weights), "gradient")
            for node in uses.products
            if (weights := self._gradients.get(node)) and not uses.is_optimizers(node)
        }
        return found | {node: Place(self._path(weights), "weight") for node, weights in self._factors.items()}

    def like_named(self) -> dict[Indexed, tuple[list[Indexed], str]]:
        """For a product that XLA rewrote without its name, the named ones that read its weight, and how it is known."""
        stages, named = self._uses.stages, defaultdict(list)
        for product, weights in self._factors.items():
            if product in stages:
                named[weights].append(product.instruction)
        return {
            node.instruction: (own, place.module_from)
            for node, place in self.of_products().items()
            if node not in stages and (own := named.get(self._factors.get(node) or self._gradients[node]))
        }

    def merged(self) -> dict[Indexed, dict[ModulePath, int]]:
        """The products that XLA made of several with one operand in common, and the size of each module's weight."""
        uses, found = self._uses, {}
        for node in uses.products:
            weights = self._factors.get(node) or self._gradients.get(node, frozenset())
            sizes = Counter[ModulePath]()
            for at in weights:
                sizes[self.paths[at]] += prod(dims_of(uses.flow.arguments[at])) if self._ranks[at] > 1 else 0
            if len(sizes := +sizes) > 1 and self._is_merged(node):
                found[node.instruction] = dict(sizes)
        return found

    def _is_merged(self, product: FlowNode) -> bool:
        if product not in self._factors:
            after = self._uses.following(product, lambda node, _: node is product or is_move(node))
            return any(each.instruction.opcode == "slice" for each in after)
        before = [each for each in factors_of(product) if each in self._views]
        for _ in range(MOST_MOVES):
            before = [one for each in before for one in (each.producers[-1:] if is_move(each) else [each])]
        return any(each.instruction.opcode == "concatenate" for each in before)

    def _anchors(self, inside: list[FlowNode]) -> dict[FlowNode, Place]:
        found, views, stages = self.of_products(), self._views, self._uses.stages
        for node in inside:
            if node in found or node in views or node not in stages or node in self._uses.products:
                continue
            if read := [views[each] for each in node.producers if each in views]:
                if not is_scalar(node):
                    found[node] = Place(self._path(frozenset().union(*read)), "weight")
            elif weights := self._gradients.get(node):
                opcode = node.instruction.opcode
                if opcode == "scatter" or (opcode == "reduce" and weights.isdisjoint(self._multiplied)):
                    found[node] = Place(self._path(weights), "gradient")
        return found

    def places(self) -> dict[Indexed, Place]:
        """Of the instructions that JAX named, and of all products. An optimizer's are in no module."""
        uses, stages, frames = self._uses, self._uses.stages, self._uses.frames
        inside = [node for node in uses.flow.steps if node.instruction not in uses.flow.results]
        if uses.is_training:
            feeding, outside = uses.feeding, set(filter(uses.is_optimizers, uses.products))
            inside = [
                node for node in inside if (stages.get(node, BACKWARD) or node in feeding) and node not in outside
            ]
        anchors = self._anchors(inside)
        calls = Calls(self._stacks, ((frames[node], place.path) for node, place in anchors.items()))
        before, after = _nearest(inside, anchors, is_before=True), _nearest(inside, anchors, is_before=False)
        called = {node: (calls.around(frames[node]), place.path) for node, place in anchors.items()}
        found, unsure = dict(anchors), list[tuple[FlowNode, Call]]()
        for node in inside:
            is_shared = node.instruction.opcode in SHAREABLE and uses.sources.get(node) == frozenset()
            if node in found or is_shared or not (node in stages or node in uses.products):
                continue
            neighbours = [called[each] for each in (before.get(node), after.get(node)) if each]
            if node in self._views:
                found[node] = Place(self._path(self._views[node]), "weight")
            elif call := calls.around(frames[node]):
                if (path := call.instance_of(neighbours)) is None:
                    unsure.append((node, call))
                elif path:
                    found[node] = Place(path, "stack")
            elif frames[node] not in self._stacks.frames and len(neighbours) == 2:
                between = common_path(path for _, path in neighbours)
                found |= {node: Place(between, "neighbour")} if between else {}
        for node, call in unsure:
            placed = ((calls.around(frames.get(each, 0)), found[each].path) for each in node.producers if each in found)
            if path := call.instance_of(placed) or call.shared:
                found[node] = Place(path, "stack")
        return self._by_instruction(found)

    def _by_instruction(self, found: dict[FlowNode, Place]) -> dict[Indexed, Place]:
        """A fusion is where its results are, as it is named after them."""
        places: dict[Indexed, Place] = {}
        parts = [(node.instruction, place) for node, place in found.items()]
        parts += ((each, found[end]) for each, ends in self._uses.flow.results.items() for end in ends if end in found)
        for each, place in parts:
            known = places.setdefault(each, place)
            if known.path != place.path:
                places[each] = known._replace(path=common_path([known.path, place.path]))
        return places


def _nearest(steps: list[FlowNode], anchors: dict[FlowNode, Place], *, is_before: bool) -> dict[FlowNode, FlowNode]:
    """For each step, the last anchor that it is made from, or the first that is made from it."""
    order = steps if is_before else steps[::-1]
    latest: dict[FlowNode, int] = {}
    for at, node in enumerate(order):
        if node in anchors:
            latest[node] = at
            continue
        best = -1
        for each in node.producers if is_before else node.consumers:
            if (own := latest.get(each, -1)) > best:
                best = own
        if best >= 0:
            latest[node] = best
    return {node: order[at] for node, at in latest.items()}
