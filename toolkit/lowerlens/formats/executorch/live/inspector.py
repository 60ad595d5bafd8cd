"""The trace that an Inspector was made from.

An Inspector keeps neither the file nor its path. It groups the runs that have the same events into a block, and keeps
for each event a start in ticks and a duration in its own unit for each run. It drops allocations and chains, and of
events that repeat within a run it keeps the last.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from lowerlens.base.arguments import as_array
from lowerlens.base.errors import UsageError
from lowerlens.base.findings import finding
from lowerlens.base.format import Live
from lowerlens.formats.executorch.etdump.writer import Writer
from lowerlens.wire.source import MemorySource

_NAME = "<Inspector>"
# A cycle has no length that an Inspector knows, and it leaves cycles as they are.
_NS_PER_UNIT = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9, "cycles": 1}
# The runtime puts these at instruction 0 of no chain.
_OF_NO_INSTRUCTION = ("Program::load", "Program::load_method", "Method::init", "Method::execute")
_JUMP = "JF_CALL"
_MANY_TICKS = 10**9
_LOOPS = finding(
    "from_inspector",
    "The method has jumps. If they make a loop, the Inspector has kept only its last iteration, so the times of the "
    "ops inside it are too low. Load the ETDump itself.",
)


class _Event(NamedTuple):
    event: Any
    start: int
    end: int
    metadata: bytes


def inspected_trace(inspector: Any) -> Live:
    if not (blocks := inspector.event_blocks):
        raise UsageError(f"{_NAME} holds no events. Was the program loaded with enable_etdump=True?")
    runs = [(block, events) for block in blocks for events in _runs(block)]
    writer, has_jumps = Writer(), any(event.name == _JUMP for block in blocks for event in block.events)
    for block, events in sorted(runs, key=lambda run: _start(run[1])):
        index = block.bundled_input_index
        writer.block(block.name or "", None if index is None or index < 0 else index)
        for each in _as_they_ended(events) if has_jumps else events:
            _log_time(writer, each)
        _log_values(writer, block)
    ns_per_tick = _NS_PER_UNIT[blocks[0].source_time_scale.value]
    options = {
        "etrecord": vars(inspector).get("_etrecord"),
        "ns_per_tick": None if ns_per_tick == 1 else ns_per_tick,
        "debug_buffer": writer.debug_buffer or None,
    }
    return Live(MemorySource(writer.to_bytes(), _NAME), options, [_LOOPS] if has_jumps else [])


def _runs(block: Any) -> Iterator[list[_Event]]:
    timed = [event for event in block.events if event.perf_data]
    ticks_per_unit = _NS_PER_UNIT[block.target_time_scale.value] / _NS_PER_UNIT[block.source_time_scale.value]
    scales = [_backend_scale(event) if event.is_delegated_op else ticks_per_unit for event in timed]
    for run in range(min((len(event.start_time) for event in timed), default=1)):
        yield [
            _Event(
                event,
                event.start_time[run],
                event.start_time[run] + round(event.perf_data.raw[run] * scale),
                bytes(metadata[run] or b"") if (metadata := event.raw_delegate_debug_metadatas) else b"",
            )
            for event, scale in zip(timed, scales, strict=True)
        ]


def _backend_scale(event: Any) -> float:
    """The ticks in a unit of a backend's event, whose times went through a function that the user may have given."""
    convert = vars(event).get("_delegate_time_scale_converter")
    units = convert(event.name, _MANY_TICKS) - convert(event.name, 0) if convert else _MANY_TICKS
    return float(_MANY_TICKS / units) if units else 0


def _start(events: list[_Event]) -> int:
    return min((each.start for each in events if not each.event.is_delegated_op), default=0)


def _as_they_ended(events: list[_Event]) -> list[_Event]:
    """In a loop, an event has the place of its first trip and the times of its last. A backend's go with their call."""
    ends, end = [], max((each.end for each in events), default=0)
    for each in reversed(events):
        ends.append(end := end if each.event.is_delegated_op else each.end)
    return [each for _, each in sorted(zip(reversed(ends), events, strict=True), key=lambda pair: pair[0])]


def _instruction(event: Any) -> int | None:
    number: int | None = vars(event).get("_instruction_id")
    return None if number is None or number < 0 or event.name in _OF_NO_INSTRUCTION else number


def _log_time(writer: Writer, timed: _Event) -> None:
    event, start, end, metadata = timed
    if event.is_delegated_op:
        identifier = event.delegate_debug_identifier
        writer.log_delegate(identifier, start, end, metadata=metadata, instruction=_instruction(event))
    else:
        writer.log_profile(event.name, start, end, instruction=_instruction(event))


def _log_values(writer: Writer, block: Any) -> None:
    """The Inspector refuses a trace unless all runs of a block logged the same. Without a buffer, a tensor is None."""
    # Each event of an instruction has that instruction's values.
    logged = {(_instruction(event), event.delegate_debug_identifier): event.debug_data for event in block.events}
    for (instruction, identifier), values in logged.items():
        for value in (_plain(each) for each in values if each is not None):
            if identifier is None:
                writer.log_value(value, instruction=instruction)
            else:
                writer.log_delegate_value(identifier, value, instruction=instruction)
    for value in (each for each in block.run_output or () if each is not None):
        writer.log_value(_plain(value), output=True)


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(each) for each in value if each is not None]
    return value if isinstance(value, int | float) else as_array(value, "A value that the Inspector holds")
