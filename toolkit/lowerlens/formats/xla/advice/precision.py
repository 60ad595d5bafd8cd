"""A model in 16 bits whose activations were promoted, so that its products run in a wider type.

Norms, softmaxes and losses often work in f32 on purpose, and then cast back. The mistake is a value that stays wide up
to the next products. The CPU runs every product in f32, but through converts that XLA adds, and those have no name.
"""

from collections import Counter
from collections.abc import Iterator

from lowerlens.base.findings import Finding
from lowerlens.base.units import format_bytes
from lowerlens.formats.xla.advice.gains import at_peak, buffers_in, peak_bytes
from lowerlens.formats.xla.advice.subject import Subject
from lowerlens.formats.xla.advice.wording import where
from lowerlens.formats.xla.hlo.flow import FlowNode, members_of
from lowerlens.formats.xla.hlo.holders import GRADIENTS
from lowerlens.formats.xla.hlo.index import Indexed
from lowerlens.formats.xla.hlo.module import HloModule
from lowerlens.formats.xla.hlo.products import is_product
from lowerlens.formats.xla.hlo.schedule import repeats_of
from lowerlens.formats.xla.hlo.schema import first_array
from lowerlens.formats.xla.hlo.scopes import FORWARD

_NARROW, _WIDE = ("bf16", "f16"), ("f32", "f64")
# These hand on the elements of their first operand.
_MOVES = {"bitcast", "copy", "reshape", "transpose", "slice", "dynamic-slice", "opt-barrier", "all-gather", "pad"}
_CALLERS = ("fusion", "call", "while")
# One wide product is an output layer that was meant to be.
_LEAST_PRODUCTS = 2
_LEAST_GAIN_BYTES = 2**16


class _Values:
    """Follows a value back to the instruction that computes it, out of fusions and loops and into them."""

    def __init__(self, module: HloModule) -> None:
        self._module, index = module, module.index
        callers = (each for body in index.bodies for each in body.instructions if each.opcode in _CALLERS)
        self._given = {
            one: caller.operands[one.stored.parameter_number]
            for caller in callers
            for body in index.called(caller)
            for one in body.instructions
            if one.opcode == "parameter" and 0 <= one.stored.parameter_number < len(caller.operands)
        }

    def dtype(self, each: Indexed) -> str | None:
        shape = self._module.shapes.of(first_array(each.stored.shape)).shape
        return shape.dtype if shape else None

    def maker(self, each: Indexed) -> Indexed:
        member, seen = 0, set[tuple[Indexed, int]]()
        while (each, member) not in seen:
            seen.add((each, member))
            if each in self._given:
                each = self._given[each]
            elif each.opcode in ("fusion", "call"):
                each = next((body.root for body in self._module.index.called(each) if body.root), each)
            elif each.opcode == "get-tuple-element" and each.operands:
                each, member = each.operands[0], each.stored.tuple_index
            elif each.opcode == "tuple" and member < len(members_of(each)):
                each, member = each.operands[member], 0
            elif (each.opcode in _MOVES or each.opcode == "while") and each.operands:
                each = each.operands[0]
        return each

    def is_widening(self, each: Indexed) -> bool:
        return self.dtype(each) in _WIDE and any(self.dtype(one) in _NARROW for one in each.operands[:2])

    def is_added(self, each: Indexed) -> bool:
        """A convert that XLA put in, for a device that does not compute in 16 bits."""
        return each.opcode == "convert" and not each.op_name and self.is_widening(each)

    def is_wide_product(self, each: Indexed) -> bool:
        makers = [self.maker(one) for one in each.operands[:2] if self.dtype(one) in _WIDE]
        return any(not self.is_widening(one) for one in makers) and not any(map(self.is_added, makers))

    def origin(self, product: Indexed) -> Indexed:
        """Going back from a product through wide values, the furthest at which they begin."""
        found, seen, level = product, {product}, [product]
        while level:
            onward = []
            for reader in level:
                for each in (self.maker(one) for one in reader.operands if self.dtype(one) in _WIDE):
                    if each in seen or each.opcode in ("broadcast", "constant", "iota"):
                        continue
                    seen.add(each)
                    is_narrow_product = is_product(each) and not self.is_wide_product(each)
                    if is_narrow_product or self.is_added(each):
                        # XLA has dropped the convert that JAX traced, so the next op stands for it.
                        found = reader
                    elif self.is_widening(each) or each.opcode == "parameter":
                        found = each
                    else:
                        onward.append(each)
            level = onward
        return found


def wide_float(subject: Subject) -> Iterator[Finding]:
    module = subject.module
    if (narrow := _type_of_weights(module)) not in _NARROW:
        return
    values, repeats = _Values(module), repeats_of(module)
    owners = module.owners.of_steps
    stage = FORWARD if any(each.stage for each in owners.values()) else None
    wide: dict[Indexed, FlowNode] = {
        each: node
        for node, owner in owners.items()
        if not node.is_container and owner.stage == stage
        for each, _ in module.index.inside(node.instruction)
        if is_product(each) and values.is_wide_product(each)
    }
    if (count := sum(repeats[node] or 1 for node in wide.values())) < _LEAST_PRODUCTS:
        return
    first = next(iter(wide))
    origin, dtype = values.origin(first), next(each for each in _WIDE if each in map(values.dtype, first.operands))
    step = _step_around(module, origin) or wide[first]
    source = module.owners.named(origin).source or module.owners.of_steps[step].source
    if origin.opcode == "parameter" and origin.op_name:
        cause, change = f"the argument {origin.op_name} is {dtype}", f"Cast it to {narrow}"
    else:
        cause = f"a value is promoted to {dtype}{where(source, module.owners.of_steps[step].module)}"
        change = f"Look there for an operand in {dtype}, such as a NumPy scalar, or cast the result back to {narrow}"
    message = f"The weights are {narrow}, but {count:,} forward products run in {dtype}, because {cause}. {change}."
    if subject.plan is not None:
        temporaries = buffers_in(subject.plan, "temporary")
        is_wide = temporaries["detail"].str.startswith(f"{dtype}[") & (temporaries["purpose"] != GRADIENTS)
        sizes = temporaries["size_bytes"]
        narrowed = temporaries.assign(size_bytes=sizes.mask(is_wide, sizes * 16 // int(dtype[1:])))
        if (gain := peak_bytes(temporaries) - peak_bytes(narrowed)) < _LEAST_GAIN_BYTES:
            return
        size = sizes[is_wide].reindex(at_peak(temporaries).index).sum()
        message += (
            f" {format_bytes(size)} of the peak is in {dtype}. On a GPU the change saves about {format_bytes(gain)}."
        )
    yield subject.advice("wide_float", message, source, (each.instruction for each in (step, *wide.values())))


def _type_of_weights(module: HloModule) -> str | None:
    sizes = Counter[str]()
    for number, node in module.flow.arguments.items():
        shape, _, size = module.shapes.of(node.instruction.stored.shape)
        if module.arguments[number].is_weight and shape:
            sizes[shape.dtype] += size or 0
    return max(sizes, key=sizes.__getitem__, default=None)


def _step_around(module: HloModule, instruction: Indexed) -> FlowNode | None:
    for node in module.flow.steps:
        if not node.is_container and any(each is instruction for each, _ in module.index.inside(node.instruction)):
            return node
    return None
