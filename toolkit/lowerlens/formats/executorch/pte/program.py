"""The artifact for a .pte file."""

from collections.abc import Callable, Iterable
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pandas as pd
from numpy.typing import NDArray

from lowerlens.base.arguments import PathLike, as_integer
from lowerlens.base.artifact import Artifact, Capabilities, View, check_part, label_of, origin_of, with_layers
from lowerlens.base.errors import FormatError, UsageError, about_file
from lowerlens.base.findings import Finding
from lowerlens.base.frames import frame, frame_of_rows, stacked
from lowerlens.base.model import Model
from lowerlens.base.progress import working
from lowerlens.base.units import clipped, counted, format_bytes, listed
from lowerlens.formats.executorch.advice import advice
from lowerlens.formats.executorch.etrecord.renumbering import write_record
from lowerlens.formats.executorch.layers.model_map import ModelMap
from lowerlens.formats.executorch.layers.program_layers import evidence_of, method_layers
from lowerlens.formats.executorch.pte import delegate_tables, tables
from lowerlens.formats.executorch.pte.contents import PteContents
from lowerlens.formats.executorch.pte.datafile import NAMED_DATA, named_array, segments_frame
from lowerlens.formats.executorch.pte.footprint import allocations_of
from lowerlens.formats.executorch.pte.lifetimes import memory_plan
from lowerlens.formats.executorch.pte.method import INSTRUCTIONS, TENSORS
from lowerlens.formats.executorch.pte.steps import delegates_recipe, method_schedule
from lowerlens.models.layers.model import Layers
from lowerlens.models.layout import ByteLayout
from lowerlens.models.memory.footprint import Need, Ram, Setup, footprint_of, footprint_text, needs_frame
from lowerlens.models.memory.model import MemoryPlan
from lowerlens.models.schedule.model import Schedule, attach
from lowerlens.wire.atomic_file import all_or_none, save_source, saving
from lowerlens.wire.source import Extent


class Program(Artifact):
    """An ExecuTorch program. Its tables are read at load, and its weights only on demand."""

    kind = "pte"
    _title = "ExecuTorch program"

    def __init__(self, contents: PteContents) -> None:
        super().__init__(contents.source.name, contents.load_findings)
        self._contents, self._container = contents, contents.container
        if not contents.awaits_record:
            _ = self._model_map  # It refuses a record that does not fit.

    @cached_property
    def _model_map(self) -> ModelMap:
        return ModelMap(self._contents, self._contents.context)

    @frame
    def methods(self) -> pd.DataFrame:
        """One row per method.

        `input_values` and `output_values` are value indices, as in `tensors`. `scalar_inputs` has the values that the
        export gave the inputs that are not tensors.
        """
        return tables.methods(self._container)

    @frame
    def segments(self) -> pd.DataFrame:
        """One row per segment. A file without a header has only empty ones, which have no offset."""
        container, file = self._container, self._container.file
        base, end = file.offset + container.segment_base, file.offset + file.size
        return segments_frame(container.segments, container.roles, base, end, container.header is not None)

    @frame
    def instructions(self) -> pd.DataFrame:
        """One row per instruction. `arguments` are value indices, and `jump_to` is where a jump goes."""
        return stacked(INSTRUCTIONS, (method.instructions for method in self._container.methods.values()))

    @frame
    def tensors(self) -> pd.DataFrame:
        """One row per tensor value. Several can share their bytes. `offset_bytes` is within the arena."""
        return stacked(TENSORS, (method.tensors for method in self._container.methods.values()))

    @frame
    def delegates(self) -> pd.DataFrame:
        """One row per delegate, with its blob's place and size, and its weights and scratch if the blob gives them."""
        return delegate_tables.delegates(self._container, self._contents.payloads)

    @frame
    def delegate_nodes(self) -> pd.DataFrame:
        """One row per node inside a delegate, in its backend's own spelling.

        `input_values` and `output_values` number the tensors of that delegate's graph, and not those of `tensors`.
        To find a node's call, join `instructions` on method and delegate alone, since a call has no `op`.
        """
        return delegate_tables.delegate_nodes(self._contents.payloads)

    @frame
    def delegate_weights(self) -> pd.DataFrame:
        """One row per use of a weight by a node inside a delegate. With a `key`, the weight is named data.

        A shared weight has several rows, and a weight that the blob does not tie to a node, as in Ethos-U, has no row.
        So the total of a delegate's weights is `delegates.weight_bytes`, and not the sum of these rows.
        """
        return delegate_tables.delegate_weights(self._contents.payloads)

    @frame
    def delegate_parts(self) -> pd.DataFrame:
        """One row per file, block or section of a delegate. With a `key`, it lies in named data."""
        return delegate_tables.delegate_parts(self._container, self._contents.payloads)

    @frame
    def delegate_facts(self) -> pd.DataFrame:
        """What each delegate says of itself, such as the chip that it was compiled for."""
        return delegate_tables.delegate_facts(self._contents.payloads)

    @frame
    def named_data(self) -> pd.DataFrame:
        """One row per key that this file holds."""
        return frame_of_rows(NAMED_DATA, (entry.row() for entry in self._contents.own_entries))

    @frame
    def arenas(self) -> pd.DataFrame:
        """The planned memory that each method asks for."""
        return tables.arenas(self._container)

    @frame
    def delegation(self) -> pd.DataFrame:
        """Which ops were delegated and which fell back to kernels, with counts."""
        return delegate_tables.delegation(self.instructions, self._contents.payloads)

    @frame
    def compile_specs(self) -> pd.DataFrame:
        """The options that each delegate was compiled with."""
        return delegate_tables.compile_specs(self._container)

    @frame
    def scratch(self) -> pd.DataFrame:
        """Arena bytes that a delegate call owns. `offset_bytes` is within the arena."""
        return tables.scratch(self._container)

    @frame
    def stack_frames(self) -> pd.DataFrame:
        """The Python source of each instruction, if the program was exported with stack traces."""
        return stacked(tables.STACK_FRAMES, (each.stack_frames() for each in self._container.methods.values()))

    @frame
    def metadata(self) -> pd.DataFrame:
        """What each constant method returns, such as a context length. A list or small tensor is a tuple."""
        return tables.metadata(self._contents)

    @frame
    def kernels(self) -> pd.DataFrame:
        """The kernels that a selective build must keep, with the dtypes of their tensors."""
        return tables.kernels(self._container)

    def footprint(
        self, part: str | None = None, *, loader: str = "mlock", weight_cache: bool = False, shared_arenas: bool = False
    ) -> pd.DataFrame:
        """List what the program will need in RAM, part by part.

        Args:
            part: The name of the one method that is loaded. By default all are loaded.
            loader: `file`, `mlock`, `mmap`, `buffer` or `flash`. The default lists what is stored in the file
                separately, as `mapped`.
            weight_cache: Whether XNNPACK packs a weight once for all its uses, as in Android and Apple builds.
            shared_arenas: Whether the methods share their arenas, as with Module's `share_memory_arenas`.

        Returns:
            One row per need, with its `place` (heap, mapped, device or loading), `size_bytes`, `is_exact` and the
            `basis` of the figure. The rows add up to the peak, unless what is mapped lies in flash. A size that
            the file does not tell is missing.

        Raises:
            ArgumentTypeError: An argument is of the wrong type.
            UsageError: There is no such method or loader.
        """
        return needs_frame(self._footprint(part, Setup(loader, weight_cache, shared_arenas))[0])

    def ram(
        self, part: str | None = None, *, loader: str = "file", weight_cache: bool = False, shared_arenas: bool = False
    ) -> Ram:
        """Estimate the program's RAM, in total and at its peak. The default set-up is the one that needs the most.

        Args:
            part: The name of the one method that is loaded. By default all are loaded.
            loader: `file`, `mlock`, `mmap`, `buffer` or `flash`. Only `buffer` can need more than the default.
            weight_cache: Whether XNNPACK packs a weight once for all its uses, as in Android and Apple builds.
            shared_arenas: Whether the methods share their arenas, as with Module's `share_memory_arenas`.

        Returns:
            The figures, with what they leave out.

        Raises:
            ArgumentTypeError: An argument is of the wrong type.
            UsageError: There is no such method or loader.
        """
        return self._footprint(part, Setup(loader, weight_cache, shared_arenas))[1]

    def _footprint(self, part: str | None, setup: Setup) -> tuple[list[Need], Ram]:
        with about_file(self.name), working("Working out the footprint of", self.name):
            check_part(part)
            contents = self._contents
            methods = contents.running_methods if part is None else [contents.method(part)]
            return footprint_of(allocations_of(contents, methods, setup), setup)

    def schedule(self, part: str | None = None, delegates: bool = True) -> Schedule:
        """The instructions of a method, and what each waits for.

        Args:
            part: The method's name. By default `forward`, or the only method with instructions.
            delegates: Give each delegate's nodes as steps inside its call. With False, a call is one step, and steps
                are numbered as the lifetimes of `memory()` count them.

        Returns:
            Its schedule.

        Raises:
            ArgumentTypeError: `part` is not a name.
            UsageError: There is no such method, or there are several and none is `forward`.
        """
        with about_file(self.name), working("Working out the schedule of", self.name):
            check_part(part)
            return self._schedule(part, delegates)

    def delegate_blob(self, method: str, delegate: int) -> bytes:
        """The bytes that a backend is given.

        Args:
            method: The method's name.
            delegate: The delegate's number, as in `delegates`.

        Returns:
            The blob, read now.

        Raises:
            LowerlensError: The blob is cut off, or the file has changed.
            ArgumentTypeError: An argument is of the wrong type.
            UsageError: There is no such method or delegate.
        """
        with about_file(self.name):
            delegates, delegate = self._contents.method(method).delegates, as_integer(delegate, "delegate")
            if not 0 <= delegate < len(delegates):
                raise UsageError(f"There is no delegate {delegate}: {method!r} has {len(delegates)}.")
            if (blob := self._container.blob(delegates[delegate])) is None:
                raise FormatError(f"is damaged: delegate {delegate} of {method!r} points at a blob that is not there.")
            return blob.read()

    def constant(self, method: str, value: int) -> NDArray[Any]:
        """A constant, an external weight or the initial value of mutable state.

        Args:
            method: The method's name.
            value: The tensor's index, as in `tensors`.

        Returns:
            The array, read now.

        Raises:
            LowerlensError: Its bytes are not there, or the file has changed.
            ArgumentTypeError: An argument is of the wrong type.
            UsageError: The value has no stored data, or that is in a .ptd that was not given.
        """
        with about_file(self.name):
            tensor = self._contents.method(method).tensors_by_value.get(as_integer(value, "value"))
            if tensor is None or tensor.storage in ("planned", "runtime"):
                raise UsageError(
                    f"Value {value} of {method!r} is not a tensor with stored data; see `tensors.storage`."
                )
            return self._contents.stored_array(tensor)

    def named_array(self, key: str) -> NDArray[Any]:
        """Named data, of this file or of an attached .ptd.

        Args:
            key: Its key, as in `named_data`.

        Returns:
            The array, read now. It is typed where its layout is known, and bytes otherwise.

        Raises:
            LowerlensError: Its bytes are not there, or the file has changed.
            ArgumentTypeError: `key` is not a string.
            UsageError: There is no such key.
        """
        with about_file(self.name):
            return named_array(self._contents.entries, key)

    def save(self, path: PathLike, *, overwrite: bool = False, progress: bool | None = None) -> Path:
        """Write the file, streaming its weights. It appears whole or not at all.

        If a rewrite renumbered its record, that is written beside it as NAME.etrecord. Weights that were split off are
        written as NAME.ptd. The same goes for the record and the external weights of a live program manager. Either all
        files are written or none is.

        Args:
            path: Where to write.
            overwrite: Replace a file that is there.
            progress: Whether a terminal or a notebook shows the progress. By default it does after a second.

        Returns:
            The path.

        Raises:
            LowerlensError: The file exists or cannot be written, or the source has changed.
            ArgumentTypeError: `path` is not a path.
        """
        context = self._contents.context
        with all_or_none():
            saved = save_source(self._contents.source, path, overwrite, progress)
            stem = saved.name.removesuffix(".pte")
            files = self._contents.data if context.owns_data else ()
            for number, data in enumerate(files):
                name = f"{stem}.ptd" if len(files) == 1 else f"{stem}.{number}.ptd"
                save_source(data.source, saved.with_name(name), overwrite, progress)
            if context.record and context.is_renumbered:
                with saving(saved.with_name(f"{stem}.etrecord"), overwrite) as file:
                    write_record(context.record, file)
        return saved

    def summary(self) -> dict[str, str]:
        container = self._container
        methods = container.methods.values()
        backends = pd.Series([delegate.backend for _, _, delegate in container.delegates]).value_counts()
        # After deduplication segments overlap, and in a file that was cut off they lie past its end.
        size, all_inline = self._contents.source.size, [*container.inline_blobs, *container.inline_constants]
        held = _covered_bytes(container.segments, size)
        inline = {
            "inline delegate blobs": _covered_bytes(container.inline_blobs, size),
            "inline constants": _covered_bytes(container.inline_constants, size),
        }
        table_bytes = min(container.program_size, size) - _covered_bytes(all_inline, size)
        parts = [f"{format_bytes(max(table_bytes, 0))} of tables"]
        parts += [f"{format_bytes(own)} of {what}" for what, own in inline.items() if own]
        parts.append(f"{format_bytes(held)} in {counted(len(container.segments), 'segment')}")
        facts = {
            "size": f"{format_bytes(size)}: {', '.join(parts)}",
            "methods": listed(f"{each.name} ({counted(each.instruction_count, 'instruction')})" for each in methods),
            "delegates": listed(f"{backend} ({count})" for backend, count in backends.items()) or "none",
            "planned memory": _planned_text({each.name: sum(each.arena_sizes[1:]) for each in methods}),
        }
        if self._contents.running_methods:
            headline = self.ram().headline
            mapped = footprint_text(self.footprint())
            facts["RAM"] = f"{headline[0].lower()}{headline[1:]}. With the file mapped: {mapped}"
        if len(kernels := self.kernels):
            dtypes = sorted({dtype for each in kernels["tensor_dtypes"] for dtype in each})
            facts["kernels"] = counted(len(kernels), "kernel") + (f", on {listed(dtypes)}" if dtypes else "")
        if len(metadata := self.metadata):
            pairs = zip(metadata["method"], metadata["content"], strict=True)
            facts["metadata"] = listed((f"{name} = {clipped(repr(value), 60)}" for name, value in pairs), 24)
        return facts

    def _capabilities(self) -> Capabilities:
        contents = self._contents
        models: dict[View, Callable[..., Model]] = {
            "layout": self._layout,
            "memory": self._memory,
            "schedule": self._schedule,
        }
        return Capabilities(
            with_layers(models, self._layers, contents.awaits_record or self._model_map.knows_modules),
            [method.name for method in contents.running_methods],
            lambda: self._model_map.operations,
            outside_bytes=contents.outside_bytes,
            data_file_bytes=lambda: None if contents.lacking_keys else sum(each.source.size for each in contents.data),
            footprint=self.footprint,
            ram=self.ram,
            advice={"timeline": "Record an ETDump of it, and load that with program=."},
        )

    def _layers(self, name: str | None) -> Layers:
        method = self._contents.method(name).name
        evidence = evidence_of(self._model_map, method, self._contents.context.tokens)
        return method_layers(f"{label_of(self)}: {method}", self._model_map, evidence)

    def _layout(self) -> ByteLayout:
        return ByteLayout(label_of(self), self._contents.compared_regions, self._contents.source)

    def _memory(self, name: str | None) -> MemoryPlan:
        contents, method = self._contents, self._contents.method(name)
        return memory_plan(f"{label_of(self)}: {method.name}", method, contents.flow(method), contents.control(method))

    def _schedule(self, name: str | None, delegates: bool = True) -> Schedule:
        contents, method = self._contents, self._contents.method(name)
        flow, graphs = contents.flow(method), contents.payloads.of_method(method.name)
        recipe = None
        if any(graph.nodes for graph in graphs.values()):
            recipe = delegates_recipe("program", origin_of(self), method.name, delegates, self.schedule)
        title, control = f"{label_of(self)}: {method.name}", contents.control(method)
        schedule = method_schedule(title, method, flow, control, graphs, delegates, recipe)
        return attach(schedule, layers=partial(self.layers, method.name))

    def _late_findings(self) -> Iterable[Finding]:
        return self._contents.record_findings()

    def _inspect(self) -> Iterable[Finding]:
        yield from self._contents.findings()
        for method in self._contents.running_methods:
            yield from advice(evidence_of(self._model_map, method.name, self._contents.context.tokens))


def contents_of(program: Program) -> PteContents:
    return program._contents  # noqa: SLF001


def model_map_of(program: Program) -> ModelMap:
    return program._model_map  # noqa: SLF001


def _planned_text(by_method: dict[str, int]) -> str:
    """A loaded module holds the arenas of all its methods."""
    parts = [f"{format_bytes(size)} for {name}" for name, size in by_method.items() if size]
    return format_bytes(sum(by_method.values())) + (f": {listed(parts)}" if len(parts) > 1 else "")


def _covered_bytes(extents: Iterable[Extent], file_bytes: int) -> int:
    """The bytes of the file that lie in any of them."""
    total = reached = 0
    for start, end in sorted((each.offset, min(each.offset + each.size, file_bytes)) for each in extents):
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total
