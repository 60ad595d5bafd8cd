"""Qualcomm QNN blobs: the envelope, and the chip and options in the compile spec. The context binary is undocumented.

Follows qc_compiler_spec.fbs of ExecuTorch 1.5. Fields have moved between releases with nothing to mark it, so a field
is read only if the spec itself confirms its place.

Its events are figures that each run from 0 to their value, with the unit at the end of the name. Its totals overlap
each other, and nothing readable in a blob matches the names of its nodes.
"""

import struct
from collections.abc import Iterator, Sequence

from lowerlens.base.errors import FormatError
from lowerlens.formats.executorch.delegates.backend import Backend, Blob, DelegateGraph, Events, Part, Reading
from lowerlens.formats.executorch.delegates.fields import head, root_of, unpacked
from lowerlens.wire.flatbuffer import Tables
from lowerlens.wire.flatschema import TEXT, Table
from lowerlens.wire.flattree import decode
from lowerlens.wire.source import Extent

_READINGS = {
    " (us)": Reading("none", "us"),
    " (cycles)": Reading("none", "cycles"),
    " (count)": Reading("none", "count"),
    " (bytes)": Reading("none", "bytes"),
}


def _recognises(name: str, _metadata: bytes) -> bool:
    return name.endswith(tuple(_READINGS))


def _reading(name: str) -> Reading:
    ending = next(filter(name.endswith, _READINGS), "")
    # The SDK describes a counter in words. A node has the graph's name for it, or an id.
    is_counter = "OpId_" not in name and (" " in name.removesuffix(ending) or ending in (" (count)", " (bytes)"))
    return _READINGS.get(ending, Reading("none", "unknown"))._replace(is_counter=is_counter)


QNN_EVENTS = Events(_recognises, _reading)


_ENVELOPE = struct.Struct("<4sqQ")
_SPEC = "qnn_compile_spec"
_MAGIC = (0x5678ABCD).to_bytes(4, "little")
_CHIP = Table("QNN chip", model="i4", htp=Table("QNN HTP", architecture="i4", vtcm_mb="u4"))
_HTP = Table("QNN HTP options", spill_fill_bytes="i4", performance_mode="i4", precision="i4")
_GPU = Table("QNN GPU options", performance_mode="i4", precision="i4")
_BACKEND = Table("QNN backend options", kind="i4", htp=_HTP, gpu=_GPU)
_STABLE_OPTIONS = Table("QNN options", chip=_CHIP, backend=_BACKEND)
_OPTIONS = Table(
    "QNN options",
    chip=_CHIP,
    backend=_BACKEND,
    library_path=TEXT,
    log_level="i4",
    online_prepare="u1",
    dump_intermediate_outputs="u1",
    profile_level="i4",
    shared_buffer="u1",
    is_from_context_binary="u1",
    saver="u1",
    saver_output_dir=TEXT,
)
_FLAGS = ("online_prepare", "dump_intermediate_outputs", "shared_buffer", "is_from_context_binary")
_CHIPS = {
    30: "SM8350",
    36: "SM8450",
    39: "SA8295",
    42: "SM8475",
    43: "SM8550",
    45: "SXR1230P",
    46: "SSG2115P",
    52: "SA8255",
    53: "SXR2230P",
    57: "SM8650",
    58: "SSG2125P",
    60: "SC8380XP",
    69: "SM8750",
    72: "SA8797",
    75: "SXR2330P",
    77: "QCS9100",
    87: "SM8850",
    93: "QCM6490",
    95: "SAR2230P",
    96: "SW6100",
    97: "SM8845",
}
_KINDS = ("kUndefinedBackend", "kGpuBackend", "kHtpBackend", "kDspBackend", "kLpaiBackend")
_CHOICES = {
    "htp": {
        "precision": ("kHtpQuantized", "kHtpFp16"),
        "performance_mode": (
            "kHtpDefault",
            "kHtpSustainedHighPerformance",
            "kHtpBurst",
            "kHtpHighPerformance",
            "kHtpPowerSaver",
            "kHtpLowPowerSaver",
            "kHtpHighPowerSaver",
            "kHtpLowBalanced",
            "kHtpBalanced",
        ),
    },
    "gpu": {
        "precision": ("kGpuPrecisionFp32", "kGpuPrecisionFp16", "kGpuPrecisionHybrid", "kGpuPrecisionUserProvided"),
        "performance_mode": ("kGpuPerfHintHigh", "kGpuPerfHintNormal", "kGpuPerfHintLow"),
    },
}
_PROFILE_LEVELS = ("kProfileOff", "kProfileBasic", "kProfileDetailed", "kProfileOptrace")
_MOST_VERBOSE = 5


def _named(names: Sequence[str], code: int) -> str:
    return names[code] if 0 <= code < len(names) else f"code {code}"


def _options(spec: Extent) -> Iterator[tuple[str, str]]:
    (options,) = decode(root_of(spec, _STABLE_OPTIONS))
    chip, backend = options.get("chip", {}), options.get("backend", {})
    if model := chip.get("model"):
        yield "chip", _CHIPS.get(model, f"code {model}")
    if architecture := chip.get("htp", {}).get("architecture"):
        yield "htp_arch", f"V{architecture}"
        yield "vtcm_size_in_mb", str(chip["htp"].get("vtcm_mb", 0))
    yield "backend_type", _named(_KINDS, backend.get("kind", 0))
    for processor, choices in _CHOICES.items():
        if processor in backend:
            yield from ((key, _named(names, backend[processor].get(key, 0))) for key, names in choices.items())
    yield from _later_options(root_of(spec, _OPTIONS))


def _later_options(root: Tables) -> Iterator[tuple[str, str]]:
    """While there was a field for graph names, the folder's name came one slot later and this one held a flag."""
    if not root.has("saver_output_dir")[0] or not root.has("library_path")[0]:
        return
    try:
        (options,) = decode(root)
    except FormatError:
        return
    if 0 <= options.get("log_level", 0) <= _MOST_VERBOSE:
        yield "profile_level", _named(_PROFILE_LEVELS, options.get("profile_level", 0))
        yield from ((flag, str(bool(options.get(flag))).lower()) for flag in _FLAGS)


def _graph(blob: Blob) -> DelegateGraph:
    extent, spec = blob.extent, blob.compile_specs.get(_SPEC)
    facts = dict(_options(spec)) if spec else {}
    # An early context binary, or a model that the device will compile, comes bare.
    if head(extent, len(_MAGIC)) != _MAGIC:
        return DelegateGraph(facts=facts)
    _, signature, size = unpacked(_ENVELOPE, extent, "the envelope")
    if size > extent.size - _ENVELOPE.size:
        raise FormatError(f"the envelope at byte {extent.offset:,} claims {size:,} bytes of its {extent.size:,}")
    # Where the binary starts has changed between releases, but it always ends with the blob.
    binary = Part("context binary", extent.part(extent.size - size, size))
    return DelegateGraph(parts=[binary], facts=facts | {"signature": str(signature)})


def _read(blobs: Sequence[Blob]) -> list[DelegateGraph]:
    return [_graph(blob) for blob in blobs]


# The loader that runs a context directly on the DSP asks for 256.
QNN = Backend("QnnBackend", "QNN", _read, compile_specs=(_SPEC,), alignment=256, events=QNN_EVENTS, loads_to="device")
