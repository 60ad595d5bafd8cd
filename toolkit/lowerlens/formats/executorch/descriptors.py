"""The entries for ExecuTorch's four formats in the table of formats."""

import re
from dataclasses import replace
from typing import Any

from lowerlens.base.arguments import as_count
from lowerlens.base.artifact import Artifact
from lowerlens.base.candidates import Candidates
from lowerlens.base.findings import REFUSED
from lowerlens.base.format import Format, Joining, Live, Option, RewriteAction
from lowerlens.wire.compression import zip_members
from lowerlens.wire.source import Input, open_source
from lowerlens.wire.text import Content


def _checkpoint(weights: tuple[Any, ...]) -> Any:
    from lowerlens.formats.executorch.layers.checkpoint import read_checkpoint

    return read_checkpoint(weights) if weights else None


def _shapes(shapes: Any) -> Any:
    from lowerlens.formats.executorch.layers.input_shapes import as_shapes

    return None if shapes is None else as_shapes(shapes)


def _read_program(
    content: Content,
    data: tuple[Any, ...] = (),
    etrecord: Any = None,
    weights: tuple[Any, ...] = (),
    tokens: Any = None,
    shapes: Any = None,
) -> Artifact:
    from lowerlens.formats.executorch.layers.context import Context
    from lowerlens.formats.executorch.layers.language import check_tokens
    from lowerlens.formats.executorch.pte.bundle import Bundle
    from lowerlens.formats.executorch.pte.contents import PteContents
    from lowerlens.formats.executorch.pte.datafile import named_weights_of
    from lowerlens.formats.executorch.pte.program import Program, contents_of, model_map_of

    attached = tuple(map(named_weights_of, data))
    record, records = (None, etrecord) if isinstance(etrecord, Candidates) else (etrecord, None)
    count, is_live = None if tokens is None else as_count(tokens, "tokens"), content.source.is_live
    context = Context(
        record,
        _checkpoint(weights),
        count,
        is_renumbered=is_live,
        owns_data=is_live,
        records=records,
        shapes=_shapes(shapes),
    )
    if content.starts(rb"....ET"):
        program = Program(PteContents(content.source, attached, context=context))
    else:
        program = Bundle(content.source, attached, context)
    if context.tokens is not None:
        check_tokens(context.tokens, contents_of(program).running_methods)
    if context.shapes:
        model_map_of(program).check_shapes()
    return program


def _read_data_file(content: Content) -> Artifact:
    from lowerlens.formats.executorch.pte.datafile import DataFile

    return DataFile(content.source)


def _read_trace(
    content: Content,
    debug_buffer: Input | None = None,
    weights: tuple[Any, ...] = (),
    shapes: Any = None,
    **options: Any,
) -> Artifact:
    from lowerlens.formats.executorch.etdump.trace import Trace

    buffer = None if debug_buffer is None else open_source(debug_buffer, "debug_buffer")
    return Trace(
        content.source, debug_buffer=buffer, checkpoint=_checkpoint(weights), shapes=_shapes(shapes), **options
    )


def _read_record(content: Content) -> Artifact | None:
    from lowerlens.formats.executorch.etrecord.record import MARKER, Record

    return Record(content.source) if MARKER in (zip_members(content.source) or ()) else None


def _near_miss(content: Content) -> str | None:
    if found := re.match(rb"....((?:ET|FT|BP|ED)[0-9]{2})|.{8}(ED[0-9]{2})", content.head, re.DOTALL):
        mark = (found[1] or found[2]).decode()
        return f"is an ExecuTorch file marked {mark}; lowerlens reads ET12, FT01, BP08 and ED00."
    if re.search(rb"E\0?T\0?1\0?2|E\0?D\0?0\0?0", content.head[:40]):
        return "is an ExecuTorch file whose bytes were changed, as by saving it as text. Copy it again in binary mode."
    return None


def _lacks_data(program: Any) -> bool:
    from lowerlens.formats.executorch.pte.program import contents_of

    return bool(contents_of(program).lacking_keys)


def _supplied_keys(program: Any, data: Any) -> set[str]:
    from lowerlens.formats.executorch.pte.datafile import named_weights_of
    from lowerlens.formats.executorch.pte.program import contents_of

    return contents_of(program).keys_from(named_weights_of(data))


def _lacks_record(trace: Any) -> bool:
    from lowerlens.formats.executorch.pte.program import contents_of

    return trace.program is None or contents_of(trace.program).context.record is None


def _live(given: object) -> Live | None:
    """Only one of torch's or ExecuTorch's own objects, or one derived from them, is worth a closer look."""
    if not any(str(each.__module__).partition(".")[0] in ("torch", "executorch") for each in type(given).__mro__):
        return None
    from lowerlens.formats.executorch.live.objects import serialize

    return serialize(given)


def _names(text: str) -> str | list[str]:
    return text.split(",") if "," in text else text


def _counts(text: str) -> int | list[int]:
    return [int(each) for each in text.split(",")] if "," in text else int(text)


def _shapes_in(text: str) -> dict[Any, Any]:
    """Such as `1x4,1x7x32`, `ids=1x4` or `decode:ids=1x4`."""
    found: dict[Any, Any] = {}
    for position, item in enumerate(text.split(",")):
        place, _, sizes = item.rpartition("=")
        method, _, name = place.rpartition(":")
        key = int(name) if name.isdecimal() else name or position
        (found.setdefault(method, {}) if method else found)[key] = tuple(map(int, sizes.split("x")))
    return found


_PROGRAMS = ".pte", ".bpte"
_RECORD = Option(
    "etrecord",
    "The ETRecord that gives the modules and source lines of a .pte or an ETDump.",
    "FILE",
    kinds=("etrecord",),
    # ExecuTorch's tutorials call a record etrecord.bin.
    joining=Joining((".etrecord", "etrecord.bin"), owners=_PROGRAMS, is_needed=_lacks_record),
)
_WEIGHTS = Option(
    "weights",
    "The checkpoint that names the weights of a .pte: a safetensors file, its shards, their index or their folder. In "
    "Python it can also be a module or a state dict.",
    "FILE",
    many=True,
)
_TOKENS = Option(
    "tokens",
    "The length of a dynamic input. For an ETDump, give the length of the prompt, or a length for each run.",
    "N[,N...]",
    _counts,
)
_SHAPES = Option(
    "shapes",
    "The shapes of a program's dynamic inputs, in order or by name. Use this when several sizes vary.",
    "[[METHOD:]INPUT=]NxN,...",
    _shapes_in,
)
_REWRITES = "lowerlens.formats.executorch.rewrites"
_OPTIMIZER = "lowerlens.formats.executorch.optimizer.pipeline"
PROGRAM = Format(
    "an ExecuTorch program",
    ("pte", "bpte"),
    lambda content: content.starts(rb"....(ET12|BP08)"),
    _read_program,
    models=("layers", "layout", "memory", "schedule"),
    options=(
        Option(
            "data",
            "The .ptd files that a .pte refers to.",
            "FILE",
            kinds=("ptd",),
            many=True,
            joining=Joining((".ptd",), is_needed=_lacks_data, supplies=_supplied_keys),
        ),
        # A record can be larger than its program, and sizes, memory and kernels do not need it.
        replace(_RECORD, joining=replace(_RECORD.joining, is_deferred=True)),
        _WEIGHTS,
        _TOKENS,
        _SHAPES,
    ),
    magic=rb"....(?:ET|BP)[0-9]{2}",
    suffixes=_PROGRAMS,
    serialize=_live,
    near_miss=_near_miss,
    runs_in="lowerlens.formats.executorch.runtime.outputs",
    records_in="lowerlens.formats.executorch.runtime.recording",
    rewrites={
        "pte": (
            RewriteAction(_OPTIMIZER, "optimize", "Optimize", "schedule"),
            RewriteAction(_OPTIMIZER, "optimize", "Optimize, inexactly", "schedule", {"exact": False}),
            RewriteAction("lowerlens.formats.executorch.quantizer.quantizing", "quantize", "Quantize", "layout"),
            RewriteAction(f"{_REWRITES}.rearrange", "deduplicate", "Deduplicate", "layout"),
            RewriteAction(f"{_REWRITES}.rearrange", "extract_delegate_segments", "Realign", "layout"),
            RewriteAction(f"{_REWRITES}.replan_memory", "replan_memory", "Replan memory", "memory"),
        )
    },
)
DATA_FILE = Format(
    "an ExecuTorch data file",
    ("ptd",),
    lambda content: content.starts(rb"....FT01"),
    _read_data_file,
    models=("layout",),
    magic=rb"....FT[0-9]{2}",
    suffixes=(".ptd",),
)
TRACE = Format(
    "an ETDump",
    ("etdump",),
    lambda content: content.starts(rb"(....){1,2}ED00"),
    _read_trace,
    models=("layers", "timeline", "schedule", "memory", "layout"),
    options=(
        Option(
            "program",
            "The .pte that an ETDump ran.",
            "FILE",
            kinds=("pte", "bpte"),
            joining=Joining(_PROGRAMS, refused_as=REFUSED),
        ),
        Option("debug_buffer", "The file with the tensors that an ETDump logged.", "FILE"),
        _RECORD,
        Option(
            "ns_per_tick",
            "Nanoseconds per tick of an ETDump's clock. The default is 1.",
            "FLOAT",
            float,
        ),
        Option(
            "method",
            "The method that an ETDump ran, if several fit. It can also be a list with a name for each load or each "
            "run.",
            "NAME[,NAME...]",
            _names,
        ),
        _WEIGHTS,
        _TOKENS,
        _SHAPES,
    ),
    magic=rb"(?:....){1,2}ED[0-9]{2}",
    suffixes=(".etdp", ".etdump"),
)
RECORD = Format(
    "an ETRecord",
    ("etrecord",),
    lambda content: content.starts(rb"PK\x03\x04"),
    _read_record,
    suffixes=(".etrecord",),
)
