"""The instructions of an HLO module, fused ones included: by name, as operands, and by their sort of work."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from lowerlens.formats.xla.fields import text
from lowerlens.wire.limits import check_limit


@dataclass(eq=False, slots=True)
class Indexed:
    stored: Any
    name: str
    opcode: str
    operands: list["Indexed"]

    @property
    def op_name(self) -> str:
        """JAX's name for it."""
        return text(self.stored.metadata.op_name).replace("\\'", "'")


@dataclass(eq=False, slots=True)
class Body:
    """A computation. Its instructions are in the order of the schedule, if it has one."""

    name: str
    instructions: list[Indexed]
    root: Indexed | None


# The instructions that have one opcode share its string.
_opcode = lru_cache(maxsize=2**9)(text)


def _body(computation: Any, order: Sequence[int]) -> Body:
    """In newer releases an id is unique only in its computation. Operands come first, so none can form a cycle."""
    by_id: dict[int, Indexed] = {}
    for each in computation.instructions:
        operands = [by_id[key] for key in each.operand_ids[:] if key in by_id]
        by_id[each.id] = Indexed(each, text(each.name), _opcode(each.opcode), operands)
    root = by_id.get(computation.root_id)
    scheduled = [by_id.pop(key) for key in order if key in by_id]
    return Body(text(computation.name), [*scheduled, *by_id.values()], root)


def has_contents(each: Indexed) -> bool:
    """Whether its work is that of the computations that it calls."""
    if each.opcode == "custom-call":
        return text(each.stored.custom_call_target) in ("__cudnn$fusion", "HostExecute")
    return each.opcode in ("fusion", "call", "while", "conditional", "async-start")


class Index:
    def __init__(self, module: Any) -> None:
        self._payloads = module.payloads
        orders = {each.key: each.value.instruction_ids[:] for each in module.schedule.sequences}
        self._bodies = {each.id: _body(each, orders.get(each.id, ())) for each in module.computations}
        self.bodies = list(self._bodies.values())
        self.entry = self._bodies.get(module.entry_computation_id, Body("", [], None))

    @cached_property
    def by_name(self) -> dict[str, Indexed]:
        return {each.name: each for body in self.bodies for each in body.instructions}

    def called(self, each: Indexed) -> list[Body]:
        """A loop's body comes before its condition."""
        return [self._bodies[key] for key in each.stored.called_computation_ids[:] if key in self._bodies]

    def inside(self, each: Indexed) -> Iterator[tuple[Indexed, tuple[Indexed, ...]]]:
        """Itself and all that it calls, but for reducers and comparators, each with the callers around it."""
        pending, count = [(each, tuple[Indexed, ...]())], 0
        while pending:
            yield (top := pending.pop())
            instruction, callers = top
            if has_contents(instruction):
                around = (*callers, instruction)
                inner = [(one, around) for body in self.called(instruction) for one in body.instructions]
                check_limit("depth", len(around), "the nesting of computations")
                check_limit("rows", count := count + len(inner), "the number of instructions in one thunk")
                pending += inner[::-1]

    def setting(self, each: Indexed, *path: str) -> object:
        """A value of its backend config, which is JSON for XLA's own operations and anything for others."""
        payload = each.stored.backend_config_payload
        is_shared = payload.HasField("id") and 0 <= payload.id < len(self._payloads)
        found: object = None
        with suppress(ValueError, RecursionError):
            found = json.loads(self._payloads[payload.id] if is_shared else payload.value or each.stored.backend_config)
        for key in path:
            found = found.get(key) if isinstance(found, dict) else None
        return found


COLLECTIVE = re.compile(r"(ragged-)?all-(reduce|gather|to-all)|reduce-scatter|collective-|(send|recv)\b")
_KINDS = {
    "while": "loop",
    "conditional": "branch",
    "call": "group",
    "copy": "copy",
    "copy-start": "copy",
    "custom-call": "library",
    "after-all": "control",
}
_AROUND_A_MOVE = {"parameter", "bitcast", "reshape", "tuple", "get-tuple-element"}


def is_done(each: Indexed) -> bool:
    return each.opcode.endswith(("-done", "async-update"))


def started_by(each: Indexed) -> Indexed:
    """For the end of asynchronous work, its start."""
    while is_done(each) and each.operands:
        each = each.operands[0]
    return each


def _wrapped(index: Index, each: Indexed) -> Indexed:
    bodies = index.called(each) if each.opcode == "async-start" else []
    return bodies[0].root or each if bodies else each


def is_collective(index: Index, each: Indexed) -> bool:
    """The wait for one counts too."""
    return bool(COLLECTIVE.match(_wrapped(index, started_by(each)).opcode))


def kind_of(index: Index, each: Indexed) -> str:
    if is_done(each):
        return "control"
    return "collective" if is_collective(index, each) else _KINDS.get(each.opcode, "kernel")


def op_of(index: Index, each: Indexed) -> str:
    """Its opcode, or what says more: a library's function, or what an asynchronous start runs."""
    inner = _wrapped(index, each)
    return text(inner.stored.custom_call_target) or inner.opcode + ("" if inner is each else "-start")


def moves_in(index: Index, each: Indexed) -> list[Indexed]:
    """The copies and transposes of an instruction that does nothing else."""
    bodies = index.called(each) if each.opcode == "fusion" else []
    work = [one for one in (bodies[0].instructions if bodies else [each]) if one.opcode not in _AROUND_A_MOVE]
    return work if all(one.opcode in ("copy", "copy-start", "transpose") for one in work) else []
