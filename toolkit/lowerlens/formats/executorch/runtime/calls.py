"""The calls that every process makes, and the folder that describes them to a runner.

A language model with a cache is given a prompt, and then a token at a time.
"""

import json
import struct
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lowerlens.base.errors import UsageError
from lowerlens.base.units import format_tensor
from lowerlens.formats.executorch.etdump.reader import RunMark
from lowerlens.formats.executorch.runtime.builds import Build
from lowerlens.formats.executorch.runtime.signatures import (
    ScalarSlot,
    Slot,
    TensorSlot,
    cast,
    generate,
    is_fractional,
    slots_of,
)

_USUAL_PROMPT = 64
_CACHE_WRITES = "update_cache|with_kv_cache|index_put|index_copy"


class Decoder(NamedTuple):
    """A method that takes tokens, or their embeddings, and then the position of each or of the first."""

    method: str
    tokens: TensorSlot
    positions: TensorSlot

    @property
    def length(self) -> int:
        return self.tokens.dims[1]


def _metadata(build: Build) -> dict[str, Any]:
    return dict(zip(build.program.metadata["method"], build.program.metadata["content"], strict=True))


def _has_cache(build: Build, method: str) -> bool:
    ops = build.program.delegation
    writes = ops.loc[ops["method"] == method, "op"].str.contains(_CACHE_WRITES, na=False).any()
    return bool(writes or _metadata(build).get("use_kv_cache"))


def find_decoders(builds: Sequence[Build], slots: Mapping[str, list[Slot]]) -> list[Decoder]:
    """Those that take the most tokens come first, as a prefill does."""
    found = []
    for method, taken in slots.items():
        match taken:
            case [TensorSlot() as tokens, TensorSlot(dims=(count,)) as positions] if (
                len(tokens.dims) == 2 + is_fractional(tokens)
                and positions.dtype in ("int32", "int64")
                and count in (1, tokens.dims[1])
                and any(_has_cache(build, method) for build in builds)
            ):
                found.append(Decoder(method, tokens, positions))
    return sorted(found, key=lambda decoder: -decoder.length)


def decoder_runs(
    decoders: list[Decoder], builds: Sequence[Build], runs: int, tokens: int | None, random: np.random.Generator
) -> Iterator[tuple[str, list[Any]]]:
    """Each run's method and inputs."""
    context = min(_context(build, decoders[0].length) for build in builds)
    prompt = _prompt(decoders[0], context, tokens)
    for decoder in decoders:
        for start, count in _stretches(decoder, prompt, context, runs):
            yield _run(decoder, start, count, random)


def decoder_calls(
    decoders: list[Decoder], builds: Sequence[Build], tokens: int | None, random: np.random.Generator
) -> Iterator[tuple[str, list[Any]]]:
    """For a runner that repeats one call of each method: the whole prompt, or the first step after it."""
    first = decoders[0]
    context = min(_context(build, first.length) for build in builds)
    is_full = tokens is None and first.tokens.is_bound
    prompt = min(first.length, context) if is_full else _prompt(first, context, tokens)
    if first.tokens.is_bound and prompt > first.length:
        raise UsageError(
            f"{first.method!r} takes up to {first.length:,} tokens at once, and a command with {{input_files}} cannot "
            f"run a prompt in chunks, so tokens= cannot be {prompt:,}."
        )
    for decoder in decoders:
        yield _run(decoder, *_stretches(decoder, prompt, context, 1)[0], random)


def _run(decoder: Decoder, start: int, count: int, random: np.random.Generator) -> tuple[str, list[Any]]:
    batch, _, *features = decoder.tokens.dims
    values = generate(decoder.tokens, (batch, count, *features), random)
    return decoder.method, [values, np.arange(start, start + min(count, decoder.positions.dims[0]))]


def _context(build: Build, longest_run: int) -> int:
    """How many positions the cache surely has."""
    metadata = _metadata(build)
    stated = [metadata.get(name) for name in ("get_max_context_len", "get_max_seq_len")]
    return next((each for each in stated if isinstance(each, int) and each > 0), longest_run)


def _prompt(first: Decoder, context: int, tokens: int | None) -> int:
    if not first.tokens.is_bound and first.length > 1:
        if tokens not in (None, first.length):
            raise UsageError(f"{first.method!r} takes {first.length:,} tokens, so tokens= cannot be {tokens:,}.")
        return first.length
    if tokens is None:
        return max(min(_USUAL_PROMPT, first.length, context // 2), 1) if first.tokens.is_bound else 0
    if tokens >= context:
        raise UsageError(f"The context has {context:,} positions, so tokens= must be less, not {tokens:,}.")
    return int(tokens)


def _stretches(decoder: Decoder, prompt: int, context: int, runs: int) -> list[tuple[int, int]]:
    """Each run's first position and length. Steps that reach the context's end start again after the prompt."""
    if not decoder.tokens.is_bound and decoder.length > 1:
        return [(0, decoder.length)] * runs
    chunks = range(0, prompt if decoder.tokens.is_bound else 0, decoder.length)
    prefill = [(start, min(decoder.length, prompt - start)) for start in chunks]
    first = min(prompt, context - 1)
    return prefill + [(first + step % (context - first), 1) for step in range(runs - bool(prefill))]


_SEED = 0


class MethodCall(NamedTuple):
    method: str
    values: list[Any]
    repeat: int


def plan_calls(
    builds: Sequence[Build],
    slots: Mapping[str, list[Slot]],
    given: Mapping[str, list[Any]],
    runs: int,
    tokens: int | None,
    is_one_call: bool,
) -> list[MethodCall]:
    """`is_one_call` is for a runner that can only repeat one call of each method."""
    random = np.random.default_rng(_SEED)
    decoders = find_decoders(builds, {method: each for method, each in slots.items() if method not in given})
    if tokens is not None and not decoders:
        raise UsageError(
            "tokens= applies only to a method that has a cache, takes tokens and their positions, and was given no "
            "inputs. For any other method, give inputs= of the length that you want."
        )
    calls = []
    for method, taken in slots.items():
        if method in given:
            calls.append(MethodCall(method, _fitted(given[method], taken, method), runs))
        elif all(method != decoder.method for decoder in decoders):
            made = [each.value if isinstance(each, ScalarSlot) else generate(each, each.dims, random) for each in taken]
            calls.append(MethodCall(method, made, runs))
    if decoders and is_one_call:
        calls += [
            MethodCall(method, values, runs) for method, values in decoder_calls(decoders, builds, tokens, random)
        ]
    elif decoders:
        calls += [
            MethodCall(method, values, 1) for method, values in decoder_runs(decoders, builds, runs, tokens, random)
        ]
    # Through each side's types in turn, so that a float16 build and a float32 one get the very same values.
    for build in builds:
        calls = _cast_for(build, calls)
    return calls


def _fitted(values: list[Any], slots: list[Slot], method: str) -> list[Any]:
    fitted = []
    for position, (array, slot) in enumerate(zip(map(np.asarray, values), slots, strict=True)):
        if not (array.tolist() == slot.value if isinstance(slot, ScalarSlot) else slot.takes(array.shape)):
            found = format_tensor(array.dtype.name, array.shape) if array.ndim else repr(array.item())
            raise UsageError(f"Input {position} of {method!r} must be {slot}, but inputs has {found}.")
        fitted.append(slot.value if isinstance(slot, ScalarSlot) else array)
    return fitted


def _slots_by_method(build: Build, calls: list[MethodCall]) -> dict[str, list[Slot]]:
    return {method: slots_of(build, method) for method in {call.method for call in calls}}


def _cast_for(build: Build, calls: list[MethodCall]) -> list[MethodCall]:
    slots, result = _slots_by_method(build, calls), []
    for call in calls:
        values = list(call.values)
        for at, slot in enumerate(slots[call.method]):
            if isinstance(slot, TensorSlot):
                values[at] = cast(values[at], slot, f"Input {at} of the {build.side}'s {call.method!r}")
        result.append(call._replace(values=values))
    return result


def first_calls(calls: list[MethodCall]) -> list[MethodCall]:
    """Each method's first, once."""
    firsts: dict[str, MethodCall] = {}
    for call in calls:
        firsts.setdefault(call.method, call._replace(repeat=1))
    return list(firsts.values())


def _own_inputs(call: MethodCall, build: Build, slots: list[Slot]) -> list[tuple[Any, Slot]]:
    """In the order in which this side takes them."""
    positions = build.in_shared_order(call.method, range(len(slots)))
    return [(call.values[at], slots[at]) for at in np.argsort(positions)]


def smaller_inputs(call: MethodCall, build: Build) -> dict[int, tuple[int, ...]]:
    """By their positions on this side, the dims of the tensors that are below its bounds."""
    inputs = enumerate(_own_inputs(call, build, slots_of(build, call.method)))
    return {
        at: value.shape for at, (value, slot) in inputs if isinstance(slot, TensorSlot) and value.shape != slot.dims
    }


def marks_of(calls: list[MethodCall], build: Build) -> Iterator[RunMark]:
    """What a trace does not store of each call: a language model's length, or else the shapes of dynamic inputs."""
    slots = _slots_by_method(build, calls)
    decoders = {each.method for each in find_decoders([build], slots) if each.tokens.is_bound}
    for call in calls:
        if call.method in decoders:
            yield RunMark(call.method, call.values[0].shape[1])
        else:
            inputs = enumerate(_own_inputs(call, build, slots[call.method]))
            dynamic = (
                (at, value.shape) for at, (value, slot) in inputs if isinstance(slot, TensorSlot) and slot.is_bound
            )
            yield RunMark(call.method, shapes=tuple(dynamic))


def _scalar_bytes(value: Any) -> bytes:
    """As ExecuTorch's `prepare_input_tensors` reads them. It wants a file for None too, and does not look into it."""
    if code := {bool: "?", int: "<q", float: "<d"}.get(type(value)):
        return struct.pack(code, value)
    return value.encode() if isinstance(value, str) else b""


def write_calls(calls: list[MethodCall], build: Build, folder: Path) -> list[Path]:
    """`calls.json`, and each input's bytes as this side lays them out. Returns the files of the first call."""
    folder.mkdir()
    slots, described = _slots_by_method(build, calls), list[dict[str, Any]]()
    for number, call in enumerate(_cast_for(build, calls)):
        inputs = []
        for at, (value, slot) in enumerate(_own_inputs(call, build, slots[call.method])):
            path = folder / f"{number}.{at}.bin"
            if isinstance(slot, TensorSlot):
                path.write_bytes(value.transpose(slot.dim_order).tobytes())
                inputs.append(
                    {"file": path.name, "dtype": slot.dtype, "dims": value.shape, "dim_order": slot.dim_order}
                )
            else:
                # The sides' scalars are equal, but one may have 1 where the other has 1.0.
                path.write_bytes(_scalar_bytes(slot.value))
                inputs.append(slot.value)
        described.append({"method": call.method, "repeat": call.repeat, "inputs": inputs})
    (folder / "calls.json").write_text(json.dumps(described))
    return [folder / f"0.{at}.bin" for call in calls[:1] for at in range(len(call.values))]
