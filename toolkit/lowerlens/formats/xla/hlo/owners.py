"""Which module of the user's model each instruction belongs to.

An instruction has a module, a stage and a source line, even if XLA added it and left it without a name.
"""

from collections import deque
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from lowerlens.formats.xla.hlo.flow import Flow, FlowNode, members_of
from lowerlens.formats.xla.hlo.index import Index, Indexed
from lowerlens.formats.xla.hlo.instances import SHAREABLE, Place
from lowerlens.formats.xla.hlo.naming import Naming
from lowerlens.formats.xla.hlo.products import is_product
from lowerlens.formats.xla.hlo.scopes import BACKWARD, SEPARATOR, Stacks, is_traced, own_scopes, stage_of
from lowerlens.models.layers.tree import common_module

# How many instructions to go back from a loop's result. What lies further off says little of it.
_MOST_LOOKED_AT = 48


class HloOwner(NamedTuple):
    module: str | None = None
    module_from: str | None = None
    stage: str | None = None
    source: str | None = None
    # Whether JAX named it or anything in it. What it named and put in no module is outside the model.
    is_named: bool = False
    has_product: bool = False


class Written(NamedTuple):
    owner: HloOwner
    # It is put into a part of a larger array, as a scan stacks what each trip gives.
    is_stacked: bool


_NOBODY = HloOwner()
_BY_WEIGHTS = ("weight", "gradient", "neighbour")


def _only(values: Iterable[str | None]) -> str | None:
    known = set(values) - {None}
    return known.pop() if len(known) == 1 else None


def shared_owner(owners: Sequence[HloOwner], module_from: str | None) -> HloOwner:
    """What they have in common. Products come first: they are why a layout was chosen, or a weight is read."""
    telling = [each for each in owners if each.has_product and each.module] or owners
    module = common_module((each.module for each in telling), SEPARATOR) or None
    stage, source = _only(each.stage for each in telling), _only(each.source for each in telling)
    return HloOwner(module, module_from if module else None, stage, source, has_product=telling is not owners)


class HloOwners:
    def __init__(self, index: Index, flow: Flow, stacks: Stacks) -> None:
        self._index, self._flow, self._stacks = index, flow, stacks
        self._by_metadata: dict[bytes, HloOwner] = {}
        self._carried: dict[FlowNode, Written] = {}
        self._in_instances: dict[tuple[bytes, Place], HloOwner] = {}
        self.naming = Naming(index, stacks)

    def named(self, each: Indexed) -> HloOwner:
        """By itself, without what it holds."""
        metadata = each.stored.metadata
        if (key := metadata.SerializeToString()) not in self._by_metadata:
            op_name = each.op_name
            is_named = is_traced(op_name)
            module, module_from = self.naming.unplaced(each) if is_named else (None, None)
            source = self._stacks.source(metadata)
            self._by_metadata[key] = HloOwner(module, module_from, stage_of(op_name), source, is_named)
        if not self._by_metadata[key].is_named and (owner := self._like_named(each)):
            return owner
        if (place := self.naming.places.get(each)) is None:
            return self._by_metadata[key]
        if (key, place) not in self._in_instances:
            own, module = self._by_metadata[key], self.naming.instance(place.path, own_scopes(each.op_name))
            stage = own.stage or (BACKWARD if place.module_from == "gradient" else None)
            self._in_instances[key, place] = own._replace(module=module, module_from=place.module_from, stage=stage)
        return self._in_instances[key, place]

    def _like_named(self, each: Indexed) -> HloOwner | None:
        others, module_from = self.naming.like_named.get(each, ((), None))
        shared = shared_owner([self.named(one) for one in others], module_from) if others else _NOBODY
        stage = BACKWARD if module_from == "gradient" else None
        return HloOwner(shared.module, module_from, stage, shared.source) if shared.module else None

    def of(self, each: Indexed) -> HloOwner:
        node = self._flow.by_instruction.get(each)
        return self._with_contents(each) if node is None else self.of_steps[node]

    def _with_contents(self, each: Indexed) -> HloOwner:
        """A fusion can span modules but has only one instruction's name.

        Its products decide, since they cost the most.
        """
        own, inside = self.named(each), [one for one, _ in self._index.inside(each)]
        products = [self.named(one) for one in inside if is_product(one)]
        found = shared_owner(products, "fused") if products else _NOBODY
        if len(products) == 1 and products[0].module_from in _BY_WEIGHTS:
            found = products[0]
            own = own._replace(
                module=found.module, module_from=found.module_from, is_named=own.is_named or found.is_named
            )
        elif own.module is not None and not own.is_named and not products:
            own = own._replace(module=None, module_from=None)
        if found.module is None and own.module is None and len(inside) > 1:
            named = [owner for one in inside if one.opcode not in SHAREABLE and (owner := self.named(one)).is_named]
            found, own = shared_owner(named, "fused"), own._replace(is_named=own.is_named or bool(named))
        if found.module not in (None, own.module):
            own = own._replace(module=found.module, module_from="fused", is_named=True)
        if SEPARATOR not in each.op_name:
            own = own._replace(stage=found.stage, source=own.source or found.source)
        return own._replace(has_product=True) if products else own

    @cached_property
    def of_steps(self) -> dict[FlowNode, HloOwner]:
        """A step without a name belongs to what reads its result, or else to what made its operands."""
        steps = self._flow.steps
        found = {each: (self.named if each.is_container else self._with_contents)(each.instruction) for each in steps}
        nameless = [each for each in steps if not found[each].is_named]
        for node in reversed(nameless):
            readers = [self.carried(each).owner if each.is_carry else found[each] for each in node.consumers]
            own, found[node] = found[node], shared_owner(readers, "consumer")
            if own.has_product and own.module is not None:
                found[node] = own._replace(
                    stage=own.stage or found[node].stage, source=own.source or found[node].source
                )
        for node in nameless:
            if found[node].module is None:
                makers = [self.carried(each).owner if each.is_carry else found.get(each) for each in node.producers]
                owner = shared_owner(list(filter(None, makers)), "producer")
                found[node] = owner if owner.module else found[node]
        return found

    def carried(self, carry: FlowNode) -> Written:
        """Whose value a loop carries. The write that stacks it has only the loop's own name, so look behind that."""
        if carry not in self._carried:
            loop = self.named(carry.instruction)
            result = members_of(self._index.called(carry.instruction)[0].root)[carry.member or 0]
            owner, is_stacked = self._behind(result, loop.module)
            self._carried[carry] = Written(owner._replace(stage=loop.stage) if owner.module else loop, is_stacked)
        return self._carried[carry]

    def _behind(self, result: Indexed, around: str | None) -> Written:
        """The nearest instruction, into fusions and out again, that is in another module than `around`."""
        waiting: deque[tuple[Indexed, Indexed | None, int]] = deque([(result, None, 0)])
        is_stacked = False
        for _ in range(_MOST_LOOKED_AT):
            if not waiting:
                break
            each, fusion, member = waiting.popleft()
            if each.opcode == "fusion" and (bodies := self._index.called(each)):
                waiting.extendleft((one, each, 0) for one in members_of(bodies[0].root)[member : member + 1])
            elif each.opcode == "get-tuple-element":
                waiting.extendleft((one, fusion, each.stored.tuple_index) for one in each.operands[:1])
            elif each.opcode == "parameter" and fusion:
                number = each.stored.parameter_number
                waiting.extendleft((one, None, 0) for one in fusion.operands[number : number + 1])
            elif each.opcode not in SHAREABLE:
                is_update = each.opcode == "dynamic-update-slice"
                is_stacked |= is_update
                if (owner := self.named(each)).module not in (None, around):
                    return Written(owner, is_stacked)
                waiting.extend((one, fusion, 0) for one in (each.operands[1:2] if is_update else each.operands))
        return Written(_NOBODY, is_stacked)
