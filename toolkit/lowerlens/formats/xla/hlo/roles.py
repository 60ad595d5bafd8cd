"""Which arguments are weights, an optimizer's state, caches or inputs.

The data flow decides for some leaves of each argument's tree. The others take the role of the leaves nearest to them.
No name means anything here: keys only tell which leaves belong together.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property
from math import prod
from typing import TypeAlias

from lowerlens.formats.xla.hlo.flow import FlowNode
from lowerlens.formats.xla.hlo.schema import shape_of
from lowerlens.formats.xla.hlo.scopes import FORWARD, SEPARATOR, is_by_position, keys_of
from lowerlens.formats.xla.hlo.uses import LOOKUPS, UPDATES, Uses, dims_of, factors_of, is_move
from lowerlens.models.layers.tree import common_path

WEIGHTS, OPTIMIZER, CACHE, INPUTS = "weights", "optimizer", "cache", "inputs"
Keys: TypeAlias = tuple[str, ...]
# Keys and values have axes for the batch, the heads, the positions and the features.
_RANK_OF_HEADS = 4


class Roles:
    def __init__(self, uses: Uses) -> None:
        self._uses, self._nodes = uses, dict(sorted(uses.flow.arguments.items()))
        self.keys = {at: keys_of(node.instruction.op_name) or (str(at),) for at, node in self._nodes.items()}
        self._dims = {at: dims_of(node) for at, node in self._nodes.items()}
        shapes = {at: shape_of(node.instruction.stored.shape) for at, node in self._nodes.items()}
        self._floats = {at for at, shape in shapes.items() if shape and shape.dtype.startswith(("f", "bf", "c"))}
        self._returned = {at: end for at, node in self._nodes.items() if (end := uses.returned(node))}
        # Then the inputs are in it too, as in `*args`.
        self._is_one_tree = len({keys[0] for keys in self.keys.values()}) == 1
        # Missing where the file does not tell.
        self.roles: dict[int, str] = {}
        self._read_state()
        # How many keys of each argument lead to its tree of weights.
        self._depths: dict[str, int] = {}
        # Without JAX's names, a gradient's products look like those of the forward pass.
        if uses.stages or any(len(keys) > 1 for keys in self.keys.values()):
            self._read_weights()
            self._read_lookups()
        self._find_roots()
        self._spread()
        # The keys of each weight, from the root of its tree on.
        self.weights = self._weight_keys()

    def _read_state(self) -> None:
        """What the program changes and hands back."""
        uses = self._uses
        changed = [at for at, end in self._returned.items() if end in uses.past_a_product]
        unread = [at for at in changed if self._nodes[at] not in uses.feeding]
        self.roles |= {at: CACHE for at in self._nodes if self._is_cache(at)}
        trained = [at for at in changed if at not in self.roles and self._nodes[at] in uses.feeding]
        shapes = {self._dims[at] for at in trained}
        mirrors = any(self._dims[at] in shapes for at in unread if at not in self.roles)
        if uses.is_training or (mirrors and not uses.stages):
            self.roles |= {at: WEIGHTS for at in trained if at in self._floats}
            # A scalar may be a running metric, and is left to its neighbours.
            self.roles |= {at: OPTIMIZER for at in unread if at not in self.roles and self._dims[at]}

    def _is_cache(self, at: int) -> bool:
        """New results are written into a part of it, or joined to it for a product to read, and it is returned."""
        uses, rank = self._uses, len(self._dims[at])
        if rank < (2 if at in self._floats else 3) or (uses.is_training and at in self._returned):
            return False

        def moves(node: FlowNode, reader: FlowNode) -> bool:
            return is_move(reader) or reader.instruction.opcode in (*UPDATES, "concatenate", "slice")

        for old, write in uses.meetings(at):
            opcode = write.instruction.opcode
            is_joined = opcode in ("concatenate", "select") and write in uses.feeding
            if write in uses.past_a_product and (is_joined or (opcode in UPDATES and old is write.producers[0])):
                ends = (end for each in uses.following(write, moves) for end in each.outputs)
                if any(len(dims) == rank for end in ends for dims in uses.output_dims[end : end + 1]):
                    return True
        return False

    def _factors(self) -> Iterator[tuple[FlowNode, list[int | None]]]:
        """Each product of the forward pass, and the argument that each of its factors is, if it is just one."""
        uses = self._uses
        for product in uses.products:
            stage = uses.stages.get(product)
            is_forward = stage == FORWARD or not uses.is_training or (stage is None and product in uses.feeding)
            if is_forward and len(factors := factors_of(product)) == 2:
                yield product, [self._argument_in(each) for each in factors]

    def _argument_in(self, factor: FlowNode) -> int | None:
        """A quantized weight comes with its scales, which are smaller and in the same tree."""
        sources = self._uses.sources.get(factor)
        if not sources or factor in self._uses.past_a_product or len({self.keys[at][0] for at in sources}) > 1:
            return None
        return max(sources, key=lambda at: prod(self._dims[at]))

    def _read_weights(self) -> None:
        """A weight is multiplied with what earlier layers made. Only in a first layer do two arguments meet."""
        later: dict[int, int] = {}
        first: list[tuple[FlowNode, list[int | None]]] = []
        for product, pair in self._factors():
            if self._uses.past_a_product.isdisjoint(factors := factors_of(product)):
                first.append((product, pair))
            is_dot = "conv" not in product.name + product.instruction.opcode
            for side, at in enumerate(pair):
                other = factors[1 - side]
                is_later = other in self._uses.past_a_product or (pair[1 - side] is None and self._is_looked_up(other))
                if at is not None and is_later and not (is_dot and len(self._dims[at]) >= _RANK_OF_HEADS):
                    later.setdefault(at, side)
        later = {at: side for at, side in later.items() if self.roles.get(at, WEIGHTS) == WEIGHTS}
        # Beside a tree of weights, a lone array that is not trained is data, such as a graph's edges.
        has_trees = any(len(self.keys[at]) > 1 for at in (*later, *self._having(WEIGHTS)))
        counts = Counter(self.keys[at][0] for at in {*later, *self._having(WEIGHTS)})
        most = max(counts.values(), default=0)
        # So is the only such leaf of a flat batch, from which a first layer takes another.
        batches = {self.keys[at][0] for _, pair in first for at in pair if at is not None and len(self.keys[at]) == 2}
        for at in later:
            top, *below = self.keys[at]
            is_in_batch = len(below) == 1 and top in batches and counts[top] == 1 < most
            if not (has_trees and (is_in_batch or not below)):
                self.roles[at] = WEIGHTS
        self._read_first_layers(first, Counter(later.values()))

    def _is_looked_up(self, node: FlowNode) -> bool:
        return any(at not in self._floats for at in self._uses.sources.get(node) or ())

    def _read_first_layers(self, products: list[tuple[FlowNode, list[int | None]]], sides: Counter[int]) -> None:
        """The weight is the factor that lies nearer to known weights, or else deeper in a tree."""
        known = {self.keys[at][:end] for at in self._having(WEIGHTS) for end in range(1, len(self.keys[at]) + 1)}
        has_trees = any(len(each) > 1 for each in known)
        gradients = self._uses.gradients_returned([list(self._nodes)]) if not known else {}

        def rank(at: int | None, side: int, product: FlowNode) -> tuple[int, ...]:
            if at is None or self.roles.get(at, WEIGHTS) != WEIGHTS:
                return (-1,)
            keys = self.keys[at]
            nearness = sum(keys[:end] in known for end in range(1, len(keys) + 1))
            is_kernel = side == 1 and product.instruction.opcode == "convolution"
            return at in self.roles, nearness, len(keys) > 1, at in gradients, is_kernel, len(keys), sides[side]

        for product, pair in products:
            ranks = [rank(at, side, product) for side, at in enumerate(pair)]
            side = ranks[1] > ranks[0]
            weight, other = pair[side], pair[not side]
            if weight is None or ranks[0] == ranks[1] or (has_trees and len(self.keys[weight]) == 1):
                continue
            if other is not None or ranks[side][1] or not known:
                self.roles[weight] = WEIGHTS
            if self._is_one_tree and other is not None:
                self.roles.setdefault(other, INPUTS)

    def _read_lookups(self) -> None:
        """An embedding is a table in a tree with other weights, or in a program without products."""
        tops = {self.keys[at][0] for at in self._having(WEIGHTS)}
        for node in self._uses.flow.steps:
            if node.instruction.opcode in LOOKUPS and len(node.producers) > 1:
                table, index = (self._argument_in(each) for each in node.producers[:2])
                if table is None or index is None or table not in self._floats or index in self._floats:
                    continue
                if len(self.keys[table]) > 1 and (self.keys[table][0] in tops or not self._uses.products):
                    self.roles.setdefault(table, WEIGHTS)
                    if self._is_one_tree:
                        self.roles.setdefault(index, INPUTS)

    def _having(self, role: str) -> list[int]:
        return [at for at, own in self.roles.items() if own == role]

    def _find_roots(self) -> None:
        """A tree of weights begins below the last key at which something else branches off, as in `state.params`."""
        trees: dict[str, list[Keys]] = defaultdict(list)
        for at in self._having(WEIGHTS):
            trees[self.keys[at][0]].append(self.keys[at][:-1])
        shared = {top: common_path(paths) for top, paths in trees.items()}
        self._depths = dict.fromkeys(shared, 1)
        for at, keys in self.keys.items():
            is_state = at not in self.roles and self._is_counter(at)
            if keys[0] in shared and (is_state or self.roles.get(at, WEIGHTS) != WEIGHTS):
                length = len(common_path([keys, shared[keys[0]]]))
                if length < len(shared[keys[0]]):
                    self._depths[keys[0]] = max(self._depths[keys[0]], length + 1)
        for top, path in shared.items():
            # A position that all share names no module, and neither does flax.linen's collection.
            rest = path[self._depths[top] :]
            self._depths[top] += next(
                (n for n, key in enumerate(rest) if key != "params" and not key.isdigit()), len(rest)
            )

    def _spread(self) -> None:
        below: dict[Keys, set[str]] = defaultdict(set)
        for at, role in self.roles.items():
            for end in range(1, len(self.keys[at])):
                below[self.keys[at][:end]].add(role)
        weights = self._having(WEIGHTS)
        modules = {self._below_root(at)[:-1] for at in weights} - {()}
        are_lone = bool(weights) and all(len(self.keys[at]) == 1 for at in weights)
        for at, keys in self.keys.items():
            if at not in self.roles:
                near = next((below[keys[:end]] for end in range(len(keys) - 1, 0, -1) if keys[:end] in below), set())
                mirrors = any(keys[start:-1] in modules for start in (1, 2))
                role = self._by_neighbours(at, near, mirrors or (are_lone and self._is_broadcast(at)))
                # With no weight to go by, a product's factor may be one, and so may a tree that a custom kernel reads.
                may_be_weight = not weights and at in self._floats and (bool(self._uses.products) or len(keys) > 1)
                if role != INPUTS or not may_be_weight:
                    self.roles[at] = role

    def _is_counter(self, at: int) -> bool:
        """Of the steps. One that the model reads belongs to a random key."""
        uses, end = self._uses, self._returned.get(at)
        is_changed = end is not None and end is not self._nodes[at] and not is_move(end)
        is_integer = at not in self._floats and not self._dims[at]
        return uses.is_training and is_integer and is_changed and self._nodes[at] not in uses.feeding

    def _by_neighbours(self, at: int, near: set[str], is_like_a_weight: bool) -> str:
        uses, node, is_float, dims = self._uses, self._nodes[at], at in self._floats, self._dims[at]
        is_read = node in uses.feeding
        if self._is_counter(at) or (not is_read and OPTIMIZER in near and (WEIGHTS not in near or not dims)):
            return OPTIMIZER
        # The integers in a model are counters and random keys, unless they are a quantized matrix.
        is_array = is_float or (len(dims) > 1 and dims[-1] > 2)
        is_listed_with_data = self.keys[at][-1].isdigit() and not near.isdisjoint((INPUTS, OPTIMIZER))
        if is_array and WEIGHTS in near and INPUTS not in near and not is_listed_with_data:
            return WEIGHTS
        if CACHE in near and INPUTS not in near:
            return CACHE
        if self._is_recurrent(at):
            return CACHE
        return WEIGHTS if is_float and is_like_a_weight else INPUTS

    def _is_broadcast(self, at: int) -> bool:
        """As a bias or a scale is, over the results of a layer."""
        readers = [reader for _, reader in self._uses.meetings(at)] if len(self._dims[at]) == 1 else []
        return bool(readers) and self._uses.past_a_product.issuperset(readers)

    def _is_recurrent(self, at: int) -> bool:
        """Its new value is read and returned. Unlike the input of a residual block, it enters no first layer."""
        uses = self._uses
        is_changed = not uses.is_training and self._returned.get(at) in uses.past_a_product
        return is_changed and at in self._floats and self._nodes[at] in uses.feeding and at not in self._first_read

    @cached_property
    def _first_read(self) -> set[int]:
        uses = self._uses
        factors = (each for product in uses.products for each in factors_of(product) if each not in uses.past_a_product)
        return {at for each in factors for at in uses.sources.get(each) or ()}

    def _is_listed(self, at: int) -> bool:
        return is_by_position(self._nodes[at].instruction.op_name)

    def _below_root(self, at: int) -> Keys:
        keys = self.keys[at]
        if self._is_listed(at):
            return keys[-1:]
        return keys[min(self._depths.get(keys[0], 1), len(keys) - 1) :]

    def _weight_keys(self) -> dict[int, Keys]:
        """Trees that are parts of one model merge. Whole models, whose keys clash, keep their own names."""
        found = {at: self._below_root(at) for at in self._nodes if self.roles.get(at) == WEIGHTS}
        counts, deepest = Counter(found.values()), Counter[str]()
        for at, keys in found.items():
            deepest[self.keys[at][0]] = max(deepest[self.keys[at][0]], len(keys))
        apart = {self.keys[at][0] for at, keys in found.items() if counts[keys] > 1}
        apart |= {top for top, length in deepest.items() if length == 1}
        for at, keys in found.items():
            if len(deepest) > 1 and self.keys[at][0] in apart and len(self.keys[at]) > 1 and not self._is_listed(at):
                found[at] = (self.keys[at][0], *keys)
        # A flat dictionary can have whole paths as its keys.
        return {at: tuple(SEPARATOR.join(keys).split(SEPARATOR)) for at, keys in found.items()}
