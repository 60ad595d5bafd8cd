"""Reading a trace that may be damaged, with findings on what is odd in its bytes."""

from collections.abc import Iterator

import numpy as np

from lowerlens.base.errors import FormatError
from lowerlens.base.findings import Finding, finding
from lowerlens.base.units import counted
from lowerlens.formats.executorch.etdump.reader import EtDump, read_dump
from lowerlens.formats.executorch.etdump.salvage import salvaged
from lowerlens.wire.duplicates import is_zero
from lowerlens.wire.source import Extent, Source


def read_checked(source: Source) -> tuple[EtDump, list[Finding]]:
    try:
        dump, size = read_dump(source)
    except FormatError:
        if (sound := salvaged(source)) is None:
            raise
    else:
        # Values that can still be read, as ExecuTorch's own parser reads them, are not given up for the times.
        is_void = _has_lost_its_blocks(dump) and not dump.debug.payloads
        if (sound := salvaged(source) if is_void else None) is None:
            return dump, list(_dump_findings(dump, Extent(source, size, source.size - size)))
    return read_dump(sound)[0], [_damage("Its times were recovered, and include the logging, but its values are lost.")]


def _has_lost_its_blocks(dump: EtDump) -> bool:
    return bool(dump.empty_events and dump.run_names.isna().any())


def _damage(outcome: str) -> Finding:
    message = (
        "The runtime damaged this trace, as ExecuTorch 1.5 does when it logs a float16 (half) or bfloat16 tensor. "
        f"{outcome} lowerlens.record(values=True) gets both the times and the values of such a program."
    )
    return finding("damaged_by_runtime", message)


def _dump_findings(dump: EtDump, tail: Extent) -> Iterator[Finding]:
    if _has_lost_its_blocks(dump):
        yield _damage("Its blocks have no names, and it lacks events.")
    elif dump.empty_events:
        yield finding("empty_events", f"{counted(dump.empty_events, 'event')} hold no data that lowerlens knows.")
    if not is_zero(tail):
        message = f"{tail.size:,} bytes follow the end of the trace, and were not read. Were two files joined?"
        yield finding("trailing_bytes", message, f"byte {tail.offset:,}")
    # The runtime marks only tensors as outputs. A scalar output is known by belonging to no instruction.
    logged = dump.debug.columns
    is_tensor = np.isin(logged["kind"], ["tensor", "tensor_list"])
    if len(dump.profile.run) and (~logged["is_output"] & ((logged["chain"] >= 0) | is_tensor)).any():
        message = "Intermediate values were logged. Copying them is part of the times, so do not compare those."
        yield finding("logged_intermediates", message)
