"""Write ETDumps, as ExecuTorch's runtime does."""

import operator
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from lowerlens.base.arguments import PathLike, as_path
from lowerlens.base.errors import ArgumentTypeError, LimitError, UsageError
from lowerlens.formats.executorch.dtypes import CODES
from lowerlens.formats.executorch.etdump.schema import IDENTIFIER, ROOT, VALUE_KINDS
from lowerlens.wire.atomic_file import all_or_none, save_bytes
from lowerlens.wire.flattree import Tree, encode

_TENSOR_ALIGNMENT = 64
# Where the runtime puts an event that belongs to no instruction.
_NO_PLACE = {"chain": -1, "instruction": 0}


def _integer(value: Any, what: str, bits: int, low: int = 0) -> int:
    try:
        if low <= (number := operator.index(value)) < 2**bits:
            return number
    except TypeError:
        pass
    raise UsageError(f"{what} must be an integer from {low} to 2**{bits} - 1, not {value!r}.")


def _text(value: object, what: str) -> bytes:
    try:
        if isinstance(value, str):
            return value.encode()
    except UnicodeEncodeError:
        pass
    raise UsageError(f"{what} must be a valid string, not {value!r}.")


def _delegate_id(identifier: str | int) -> Tree:
    if isinstance(identifier, str):
        return {"delegate_name": _text(identifier, "A delegate event's name")}
    return {"delegate_index": _integer(identifier, "A delegate event's id, unless it is a name,", 31)}


def _delegate_event(identifier: str | int, metadata: object) -> Tree:
    if not isinstance(metadata, bytes | bytearray | memoryview):
        raise UsageError(f"metadata must be bytes, not {type(metadata).__name__}.")
    return _delegate_id(identifier) | {"metadata": bytes(metadata)}


class Writer:
    """Builds a trace block by block, as ExecuTorch's runtime does. A call that raises has changed nothing.

    Args:
        clock: Gives the time in ticks, as an integer.
        debug_buffer_size: Caps the bytes of logged tensors, as a device's buffer does. None lets the buffer grow.

    Raises:
        UsageError: `debug_buffer_size` is not a number of bytes.
    """

    def __init__(self, clock: Callable[[], int] = time.perf_counter_ns, debug_buffer_size: int | None = None) -> None:
        if not callable(clock):
            raise ArgumentTypeError(f"clock must be a function that gives ticks, not {type(clock).__name__}.")
        self._clock = clock
        self._capacity = None if debug_buffer_size is None else _integer(debug_buffer_size, "debug_buffer_size", 63)
        self._open: list[Tree] = []
        self.reset()

    def reset(self) -> None:
        """Forget all blocks and logged tensors.

        Raises:
            UsageError: A `with` statement is still timing an event.
        """
        self._refuse_inside_profile("reset")
        self._runs: list[Tree] = []
        self._tensor_bytes = bytearray()

    def block(self, name: str, bundled_input: int | None = None) -> None:
        """Start a block, which takes the events that follow.

        Args:
            name: The runtime uses `Default` for a load and `Execute` for a run.
            bundled_input: The index of the test case that is run, if it is one of a bundled program.

        Raises:
            UsageError: A `with` statement is still timing an event, or an argument is wrong.
        """
        self._refuse_inside_profile("start a block")
        index = -1 if bundled_input is None else _integer(bundled_input, "bundled_input", 31)
        self._runs.append({"name": _text(name, "A block's name"), "bundled_input": index})

    def allocator(self, name: str) -> int:
        """Declare an allocator, before the block's first event.

        Args:
            name: The allocator's name.

        Returns:
            Its id in this block, for `allocation`.

        Raises:
            UsageError: There is no block yet, the block has events already, or `name` is not a string.
        """
        run, entry = self._run(), {"name": _text(name, "An allocator's name")}
        if run.get("events"):
            raise UsageError("Allocators must be declared before the first event of their block.")
        run.setdefault("allocators", []).append(entry)
        return len(run["allocators"])

    def allocation(self, allocator: int, size_bytes: int) -> None:
        """Log an allocation.

        Args:
            allocator: The id of one of this block's allocators.
            size_bytes: How much it handed out.

        Raises:
            UsageError: The block has no such allocator, or the size is out of range.
        """
        if not 0 < _integer(allocator, "allocator", 31) <= len(self._run().get("allocators", ())):
            raise UsageError(f"This block has no allocator {allocator}. Declare one with allocator().")
        self._add("allocation", {"allocator": int(allocator), "size": _integer(size_bytes, "size_bytes", 48)})

    def profile(self, name: str, *, instruction: int | None = None, chain: int = 0) -> AbstractContextManager[None]:
        """Time the body of a `with` statement.

        Args:
            name: The event's name.
            instruction: The instruction that it belongs to. By default that of the `profile` around it, or none.
            chain: The chain of that instruction.

        Returns:
            A context manager. The event is kept even if the body raises.

        Raises:
            UsageError: There is no block yet, or an argument is of the wrong type or out of range.
        """
        return self._timed({"name": _text(name, "An event's name")}, instruction, chain)

    def profile_delegate(
        self, identifier: str | int, *, metadata: bytes = b"", instruction: int | None = None, chain: int = 0
    ) -> AbstractContextManager[None]:
        """Time a backend's own work, in the body of a `with` statement.

        Args:
            identifier: The backend's name or integer id for the event.
            metadata: Bytes that only the backend understands.
            instruction: The instruction that it belongs to. By default that of the `profile` around it, or none.
            chain: The chain of that instruction.

        Returns:
            A context manager. The event is kept even if the body raises.

        Raises:
            UsageError: There is no block yet, or an argument is of the wrong type or out of range.
        """
        return self._timed(_delegate_event(identifier, metadata), instruction, chain)

    def log_profile(self, name: str, start: int, end: int, *, instruction: int | None = None, chain: int = 0) -> None:
        """Log an event whose times are known. Log children before their parent, as the runtime does.

        Args:
            name: The event's name.
            start: Its start, in ticks.
            end: Its end, in ticks.
            instruction: The instruction that it belongs to. By default that of the `profile` around it, or none.
            chain: The chain of that instruction.

        Raises:
            UsageError: There is no block yet, an argument is wrong, or the event ends before it starts other than by
                the wrap of a 32-bit clock.
        """
        self._add_timed({"name": _text(name, "An event's name")} | self._place(instruction, chain), start, end)

    def log_delegate(
        self,
        identifier: str | int,
        start: int,
        end: int,
        *,
        metadata: bytes = b"",
        instruction: int | None = None,
        chain: int = 0,
    ) -> None:
        """Log a backend's event whose times are known.

        Args:
            identifier: The backend's name or integer id for the event.
            start: Its start, in ticks.
            end: Its end, in ticks.
            metadata: Bytes that only the backend understands.
            instruction: The instruction that it belongs to. By default that of the `profile` around it, or none.
            chain: The chain of that instruction.

        Raises:
            UsageError: There is no block yet, an argument is wrong, or the event ends before it starts other than by
                the wrap of a 32-bit clock.
        """
        self._add_timed(_delegate_event(identifier, metadata) | self._place(instruction, chain), start, end)

    def log_value(self, value: Any, *, output: bool = False, instruction: int | None = None, chain: int = 0) -> None:
        """Log a value. The bytes of a tensor go to the debug buffer.

        Args:
            value: None, a bool, an int, a float, an array or a list of arrays.
            output: It is a result of the method, and not an intermediate one.
            instruction: The instruction that it belongs to. By default that of the `profile` around it, or none.
            chain: The chain of that instruction.

        Raises:
            UsageError: There is no block yet, an argument is wrong, or ExecuTorch has no such value.
            LimitError: The debug buffer is full.
        """
        self._add_value(self._place(instruction, chain), value, output)

    def log_delegate_value(
        self, identifier: str | int, value: Any, *, instruction: int | None = None, chain: int = 0
    ) -> None:
        """Log an intermediate result of a backend.

        Args:
            identifier: The backend's name or integer id for the event.
            value: None, a bool, an int, a float, an array or a list of arrays.
            instruction: The instruction that it belongs to. By default that of the `profile` around it, or none.
            chain: The chain of that instruction.

        Raises:
            UsageError: There is no block yet, an argument is wrong, or ExecuTorch has no such value.
            LimitError: The debug buffer is full.
        """
        self._add_value(_delegate_id(identifier) | self._place(instruction, chain), value, output=False)

    @property
    def debug_buffer(self) -> bytes:
        """The bytes of the logged tensors, each aligned to 64 bytes."""
        return bytes(self._tensor_bytes)

    def to_bytes(self) -> bytes:
        """Encode the trace so far. Writing can go on afterwards.

        Returns:
            The ETDump, with the runtime's size prefix.

        Raises:
            UsageError: There is no block yet, or a `with` statement is still timing an event.
        """
        self._refuse_inside_profile("finish the trace")
        self._run()
        return encode({"runs": self._runs}, ROOT, IDENTIFIER)

    def save(self, path: PathLike, debug_buffer: PathLike | None = None, *, overwrite: bool = False) -> Path:
        """Write the trace and the logged tensors. Either both files change or neither does.

        Args:
            path: The file for the trace.
            debug_buffer: The file for the tensors. It is needed if any were logged.
            overwrite: Replace files that are there already.

        Returns:
            The path of the trace.

        Raises:
            UsageError: `to_bytes` refuses, or the tensors have no path of their own.
            FileError: A file exists, or cannot be written.
        """
        path = as_path(path)
        debug_buffer = None if debug_buffer is None else as_path(debug_buffer, "debug_buffer")
        if self._tensor_bytes and debug_buffer is None:
            raise UsageError("Tensors were logged, and the trace alone would lose them. Give a path as debug_buffer=.")
        with all_or_none():
            save_bytes(self.to_bytes(), path, overwrite)
            if debug_buffer is not None:
                save_bytes(self._tensor_bytes, debug_buffer, overwrite)
        return path

    def _run(self) -> Tree:
        if not self._runs:
            raise UsageError("There is no block yet. Start one with block().")
        return self._runs[-1]

    def _refuse_inside_profile(self, action: str) -> None:
        if self._open:
            raise UsageError(f"Cannot {action} inside a `with` statement that is still timing an event.")

    def _place(self, instruction: int | None, chain: int) -> Tree:
        if instruction is None:
            return {key: self._open[-1][key] for key in _NO_PLACE} if self._open else dict(_NO_PLACE)
        return {"chain": _integer(chain, "chain", 31), "instruction": _integer(instruction, "instruction", 31)}

    def _add(self, kind: str, event: Tree) -> None:
        self._run().setdefault("events", []).append({kind: event})

    def _add_timed(self, event: Tree, start: int, end: int) -> None:
        times = {"start": _integer(start, "A time in ticks", 62), "end": _integer(end, "A time in ticks", 62)}
        if end < start and start >= 2**32:  # Below that, it reads as a 32-bit counter that wrapped.
            raise UsageError(f"An event cannot end at {end}, before its start at {start}.")
        self._add("profile", event | times)

    @contextmanager
    def _timed(self, event: Tree, instruction: int | None, chain: int) -> Iterator[None]:
        self._run()
        event = event | self._place(instruction, chain)
        start = _integer(self._clock(), "The clock's reading", 62)
        self._open.append(event)
        try:
            yield
        finally:
            self._open.pop()
            self._add_timed(event, start, self._clock())

    def _add_value(self, event: Tree, value: Any, output: bool) -> None:
        self._run()
        pending = bytearray()
        content: Tree
        if value is None:
            kind, content = "null", {}
        elif isinstance(value, bool | np.bool_):
            kind, content = "bool", {"value": int(value)}
        elif isinstance(value, int | np.integer):
            kind, content = "int", {"value": _integer(value, "A logged int", 63, -(2**63))}
        elif isinstance(value, float | np.floating):
            kind, content = "float" if isinstance(value, np.float32) else "double", {"value": float(value)}
        elif isinstance(value, list | tuple):
            kind, content = "tensor_list", {"tensors": [self._tensor(item, pending) for item in value]}
        else:
            kind, content = "tensor", self._tensor(value, pending)
        if self._capacity is not None and (needed := len(self._tensor_bytes) + len(pending)) > self._capacity:
            raise LimitError(f"The debug buffer is full: this value needs {needed:,} of its {self._capacity:,} bytes.")
        self._tensor_bytes += pending
        logged = {"kind": VALUE_KINDS.index(kind), kind: content, "output": {"value": 1} if output else None}
        self._add("debug", event | {"value": logged})

    def _tensor(self, value: Any, pending: bytearray) -> Tree:
        """A dense array keeps its memory order, as in the runtime; a view with gaps is packed."""
        if not hasattr(value, "__array__"):
            raise UsageError(f"Cannot log a {type(value).__name__}: expected a number, an array or a list of arrays.")
        given = np.asarray(value)
        if given.dtype.name not in CODES:
            raise UsageError(f"ExecuTorch has no tensors of {given.dtype}.")
        array = given.astype(given.dtype.newbyteorder("="), order="K")
        offset = -1
        if array.size:
            pending += bytes(-(len(self._tensor_bytes) + len(pending)) % _TENSOR_ALIGNMENT)
            offset = len(self._tensor_bytes) + len(pending)
            pending += array.ravel(order="K").tobytes()
        strides = [stride // array.itemsize for stride in array.strides]
        return {"dtype": CODES[given.dtype.name], "dims": array.shape, "strides": strides, "offset": offset}
