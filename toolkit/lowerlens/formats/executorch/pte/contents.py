"""All that is known of a program, worked out on demand. Its artifact, rewrites and traces share this."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import pandas as pd
from numpy.typing import NDArray

from lowerlens.base.artifact import Artifact, choose
from lowerlens.base.errors import FormatError, MismatchError, UsageError
from lowerlens.base.findings import Finding
from lowerlens.base.frames import frame_of
from lowerlens.base.units import format_tensor
from lowerlens.formats.executorch.dtypes import to_array
from lowerlens.formats.executorch.etrecord.record import Record
from lowerlens.formats.executorch.layers.context import Context
from lowerlens.formats.executorch.layers.record_fit import check_record
from lowerlens.formats.executorch.pte import checks
from lowerlens.formats.executorch.pte.container import Container, StoredTensor, stored_tensors
from lowerlens.formats.executorch.pte.datafile import NamedEntry, NamedWeights
from lowerlens.formats.executorch.pte.dataflow import ControlFlow, Dataflow, recover_control, trace_dataflow
from lowerlens.formats.executorch.pte.method import Method, Tensor
from lowerlens.formats.executorch.pte.payloads import Payloads
from lowerlens.formats.executorch.pte.regions import program_claims, regions_frame, with_duplicates
from lowerlens.formats.executorch.pte.steps import operations
from lowerlens.models.layout import Claim
from lowerlens.models.memory.footprint import Allocation
from lowerlens.models.profile.model import Operation
from lowerlens.wire.source import Extent, Source


class PteContents:
    """`data` are the attached .ptd files. A program in a bundle lies `within` its source, which has `other_claims`."""

    def __init__(
        self,
        source: Source,
        data: Sequence[NamedWeights] = (),
        within: Extent | None = None,
        other_claims: Sequence[Claim] = (),
        context: Context | None = None,
    ) -> None:
        self.source, self.data, self._other_claims = source, tuple(data), other_claims
        self._context, self._record_findings = context or Context(), list[Finding]()
        self.container = container = Container(Extent(source, 0, source.size) if within is None else within)
        self.load_findings = [
            *checks.container_findings(container.segments, container.file, container.unknown),
            *checks.segment_index_findings(container.roles, len(container.segments)),
        ]
        self._flows: dict[str, Dataflow] = {}
        # By method, as far as footprints, layers and advice have asked for them.
        self.allocations: dict[str, list[Allocation]] = {}

    @property
    def awaits_record(self) -> bool:
        return self._context.records is not None

    @property
    def context(self) -> Context:
        """Asking for it reads the record that lies beside the program."""
        if (records := self._context.records) is not None:
            chosen, self._record_findings = records.choose(self._fitting_record)
            self._context = self._context._replace(record=chosen[1] if chosen else None, records=None)
        return self._context

    def record_findings(self) -> list[Finding]:
        _ = self.context
        return self._record_findings

    def _fitting_record(self, record: Artifact) -> Record:
        assert isinstance(record, Record)
        check_record(record, self)
        return record

    @cached_property
    def running_methods(self) -> list[Method]:
        """Those with instructions, `forward` first. The others only return constants."""
        methods = [method for method in self.container.methods.values() if method.instruction_count]
        return sorted(methods, key=lambda method: method.name != "forward")

    def method(self, name: str | None) -> Method:
        methods = self.container.methods
        names = list(methods)
        if name is None and "forward" not in methods and self.running_methods:
            names = [method.name for method in self.running_methods]
        return methods[choose(names, name, "forward", "method")]

    def flow(self, method: Method) -> Dataflow:
        if method.name not in self._flows:
            self._flows[method.name] = trace_dataflow(method, self.payloads.of_method(method.name))
        return self._flows[method.name]

    def control(self, method: Method) -> ControlFlow:
        return recover_control(self.flow(method), method.false_values)

    @cached_property
    def payloads(self) -> Payloads:
        container = self.container
        named = {entry.key: entry.extent for data in self.data for entry in data.entries}
        named |= {key: container.segment(index) for key, index in container.named_data}
        return Payloads(container, {key: extent for key, extent in named.items() if extent is not None})

    @cached_property
    def stored(self) -> list[StoredTensor]:
        return stored_tensors(self.container)

    @cached_property
    def own_entries(self) -> list[NamedEntry]:
        container = self.container
        return self._typed([NamedEntry(key, index, container.segment(index)) for key, index in container.named_data])

    @cached_property
    def entries(self) -> list[NamedEntry]:
        """The named data of this file and of the attached ones."""
        return self.own_entries + self._typed([entry for data in self.data for entry in data.entries])

    def _typed(self, entries: list[NamedEntry]) -> list[NamedEntry]:
        """An entry that has no layout of its own takes the one that a delegate gives it."""
        weights = self.payloads.named_weights()
        return [
            entry._replace(dtype=weight.dtype, dims=weight.dims)
            if not entry.dtype and (weight := weights.get(entry.key))
            else entry
            for entry in entries
        ]

    def stored_array(self, tensor: Tensor) -> NDArray[Any]:
        if tensor.storage == "external":
            extents = [entry.extent for entry in self.entries if entry.key == tensor.name]
            if not extents:
                raise UsageError(f"{tensor.name!r} is stored in a .ptd file. Load the program with data=.")
        else:
            extents = [entry.extent for entry in self.stored if tensor in entry.users]
        if not extents or extents[0] is None or tensor.size_bytes is None or tensor.size_bytes > extents[0].size:
            place = f"value {tensor.value} of {tensor.method!r}"
            raise FormatError(f"is damaged: the data of {place} is not where it should be.")
        return to_array(extents[0].part(0, tensor.size_bytes), tensor.dtype, tensor.dims, tensor.dim_order)

    @cached_property
    def operations(self) -> pd.DataFrame:
        by_method = (operations(self.flow(each), self.payloads.of_method(each.name)) for each in self.running_methods)
        return frame_of(Operation, (row for rows in by_method for row in rows))

    @cached_property
    def regions(self) -> pd.DataFrame:
        flows = {name: self.flow(method) for name, method in self.container.methods.items()}
        claims = [*program_claims(self.container, self.stored, flows, self.payloads), *self._other_claims]
        return regions_frame(claims, self.source)

    @cached_property
    def compared_regions(self) -> pd.DataFrame:
        return with_duplicates(self.regions, self.source)

    def wanted_keys(self) -> dict[str, int | None]:
        """The named data that it refers to, with its size where the program states that."""
        tensors = (tensor for method in self.container.methods.values() for tensor in method.tensors_by_value.values())
        external = {tensor.name or "": tensor.size_bytes for tensor in tensors if tensor.storage == "external"}
        return self.payloads.named_sizes() | external

    @cached_property
    def lacking_keys(self) -> dict[str, int | None]:
        held = {key for key, _ in self.container.named_data} | {each.key for data in self.data for each in data.entries}
        return {key: size for key, size in self.wanted_keys().items() if key not in held}

    def keys_from(self, data: NamedWeights) -> set[str]:
        """The keys that the program lacks and a file holds.

        Other models can use the same name for a kernel's weight.
        """
        tensors = (tensor for method in self.container.methods.values() for tensor in method.tensors_by_value.values())
        external = {tensor.name: tensor for tensor in tensors if tensor.storage == "external"}
        if not (entries := [entry for entry in data.entries if entry.key in self.lacking_keys]):
            raise MismatchError("it holds none of the weights that the program lacks.")
        for entry in entries:
            tensor, size = external.get(entry.key), self.lacking_keys[entry.key] or 0
            if tensor and entry.dtype and (entry.dtype, tuple(entry.dims or ())) != (tensor.dtype, tuple(tensor.dims)):
                held, wanted = format_tensor(entry.dtype, entry.dims or ()), format_tensor(tensor.dtype, tensor.dims)
                raise MismatchError(f"its {entry.key} is {held}, but the program needs {wanted}.")
            if entry.extent is not None and entry.extent.size < size:
                raise MismatchError(f"its {entry.key} has {entry.extent.size:,} bytes, but the program needs {size:,}.")
        return {entry.key for entry in entries}

    def outside_bytes(self) -> int | None:
        """Of the data that it needs from .ptd files. None if only a file that was not given could tell."""
        own, given = {entry.key for entry in self.own_entries}, {entry.key: entry.extent for entry in self.entries}
        sizes = [
            len(extent) if size is None and (extent := given.get(key)) else size
            for key, size in self.wanted_keys().items()
            if key not in own
        ]
        return None if None in sizes else sum(filter(None, sizes))

    def findings(self) -> Iterator[Finding]:
        """Those that take real work."""
        methods = self.container.methods.values()
        yield from checks.index_findings(self.container, self.stored)
        for method in methods:
            yield from checks.dataflow_findings(method.name, self.flow(method))
        yield from self.payloads.findings()
        yield from checks.external_findings(
            self.wanted_keys(), {entry.key: len(entry.extent or b"") for entry in self.entries}
        )
        for data in self.data:
            yield from (finding._replace(message=f"{data.label}: {finding.message}") for finding in data.findings)
        yield from checks.waste_findings(self.compared_regions)
