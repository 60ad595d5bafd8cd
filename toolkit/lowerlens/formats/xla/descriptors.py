"""The entries for XLA's formats in the table of formats."""

import re
from pathlib import Path
from typing import Any

from lowerlens.base.artifact import Artifact
from lowerlens.base.errors import UsageError
from lowerlens.base.format import Compiler, Folder, Format, Live, Option
from lowerlens.formats.xla.live.objects import Built, is_compiled, is_jitted, is_uncompiled, takes_args
from lowerlens.formats.xla.oom.messages import error_text, has_report, without_report
from lowerlens.formats.xla.profile.folders import (
    other_sessions,
    processes,
    profile_files,
    recordings_in,
    session_folders,
)
from lowerlens.wire.logs import clean_log
from lowerlens.wire.source import MemorySource, open_source
from lowerlens.wire.text import Content

HOW_TO_GET_THUNKS = (
    "To get a file with thunks, use jax 0.10 or newer, set jax_compilation_cache_dir and open the entry that "
    "appears there, or pass the result of jit(f).lower(x).compile() to ll.load."
)
_LENGTH = rb"[\x80-\xff]{0,4}[\x00-\x7f]"
# The first plane, with its name after an optional id.
_XSPACE = rb"\x0a" + _LENGTH + rb"(\x08[\x80-\xff]{0,9}[\x00-\x7f])?\x12[\x01-\x7f](/host:|/device:|Task Env|Host CPUs)"
# A module's name and then its entry's, bare or as the first field of an HloProto.
_HLO_PROTO = rb"(\x0a" + _LENGTH + rb")?\x0a" + _LENGTH + rb"[ -~]+\x12" + _LENGTH + rb"[ -~]+\x1a"
# A module's header, or an instruction. A string in JSON or in a text proto only quotes them.
_HLO_TEXT = re.compile(
    r"""^(?:[^\n:H]++|:(?! ?")|H(?!loModule [\w.-]++(,|:?[ \t]*+$)))*+HloModule"""
    r"|^[ \t]*+(ROOT )?%?[A-Za-z_][\w.-]*+ = \(*+[a-z]\w*+\[[^\n]*? [a-z][a-z-]*+\(",
    re.MULTILINE,
)
# Far quicker than cleaning a log, which a text without this or a header is spared.
_RESULT = re.compile(r" = \(*+(pred|token|bf16|[sufc][0-9])")
# The first field of a text proto. A CPU's executable starts with an `hlo_module` too, but has another in that.
_MODULE_FIELD = r"(name|id|entry_computation_\w++)\s*+:|(computations|host_program_shape)\s*+:?\s*+[{<]"
_MODULE_TEXT_PROTO = re.compile(rf"(?:\s*+#.*+)*+\s*+(?P<wrapped>hlo_module\s*+:?\s*+[{{<]\s*+)?({_MODULE_FIELD})")
_INSTRUCTIONS = re.compile(r"instructions\s*+:?\s*+[{<\[]")
_DUMPED = re.compile(r"([0-9]+\.)?module_[0-9]+\.")
_SEARCHED = 2**16
_NOT_HLO = {
    r"\s*\d+: k[A-Z]\w+": (
        "is XLA's text listing of thunks, which holds no thunk proto. Load the folder that it is in for the HLO. "
        + HOW_TO_GET_THUNKS
    ),
    r"\s*(BufferAssignment:|HloLiveRange|Total bytes used:|Memory Space:)": (
        "is a report on a program's buffers, which says nothing of its instructions. Load the folder that it is in."
    ),
    r"(?s).{0,4000}?\b(module @\S+.*func\.func|func\.func.*\b(stablehlo|mhlo)\.)": (
        "is StableHLO, as lowered.as_text() gives it, which lowerlens does not read. Pass the Lowered itself to "
        'll.load. For text, use lowered.compile().as_text(), or lowered.as_text("hlo", debug_info=True) for HLO before '
        "optimization."
    ),
}


def _may_hold_thunks(content: Content) -> object:
    """A pickle, riegeli, IFRT metadata or a bare proto, perhaps after a cache entry's compile time; or a text proto."""
    if content.text:
        return re.match(r"(\s*#.*\n)*\s*\w+\s*:?\s*[{<]", content.text[:65536])
    return not content.starts(_XSPACE) and content.starts(
        rb"(\0...)?(\x80[\3-\5]|\x83\xaf|[\x0a\x42\x52]|.{1,8}pjrt_ifrt)"
    )


def _read_thunks(content: Content, model: object = None) -> Artifact | None:
    from lowerlens.formats.xla.thunks.executable import Executable
    from lowerlens.formats.xla.thunks.wrappers import unwrap, unwrap_text

    found = unwrap_text(content.text) if content.text else unwrap(memoryview(content.source.whole()))
    return None if found is None else _named(Executable(content.name, found), model)


def _text_proto_start(text: str) -> re.Match[str] | None:
    start = _MODULE_TEXT_PROTO.match(clean_log(text[:_SEARCHED]))
    return start if start and (start["wrapped"] or _INSTRUCTIONS.search(text)) else None


def _may_be_hlo(content: Content) -> object:
    if not (text := content.text):
        return content.starts(_HLO_PROTO)
    if _text_proto_start(text) or _HLO_TEXT.search(text[:_SEARCHED]):
        return True
    return ("HloModule" in text or _RESULT.search(text)) and _HLO_TEXT.search(clean_log(text))


def _named(artifact: Artifact, model: object) -> Artifact:
    if model is not None:
        from lowerlens.formats.xla.given_model import name_programs

        name_programs(artifact, model)
    return artifact


def _read_hlo(content: Content, model: object = None) -> Artifact:
    return _named(_hlo_of(content), model)


def _hlo_of(content: Content) -> Artifact:
    from lowerlens.formats.xla.hlo.program import Hlo, parse_proto
    from lowerlens.formats.xla.hlo.text.reader import read_text, read_text_proto

    if not content.text:
        return Hlo(content.name, parse_proto(content.source.whole()), [])
    if start := _text_proto_start(content.text):
        return Hlo(content.name, read_text_proto(content.text, is_bare=not start["wrapped"]), [])
    return Hlo(content.name, *read_text(content.text))


def _not_hlo(content: Content) -> str | None:
    return next((message for start, message in _NOT_HLO.items() if re.match(start, content.text[:_SEARCHED])), None)


def _read_dump(folder: Path, model: object = None) -> Artifact:
    from lowerlens.formats.xla.dump import Dump

    return _named(Dump(folder), model)


def _read_report(content: Content) -> Artifact:
    from lowerlens.formats.xla.oom.report import OutOfMemory

    return OutOfMemory(content.name, content.text)


def _read_profile(content: Content, program: Any = None, model: object = None) -> Artifact:
    from lowerlens.formats.xla.profile.trace import Trace

    return _named(Trace(content.name, [content.source], program), model)


def _read_profile_folder(folder: Path, program: Any = None, model: object = None) -> Artifact:
    from lowerlens.formats.xla.profile.trace import Trace

    recordings = recordings_in(folder)
    sources = [open_source(path, "source") for _, path in sorted(recordings[-1].files.items())]
    return _named(Trace(str(folder), sources, program, other_sessions(recordings)), model)


def _trace_json(content: Content) -> str | None:
    head = content.text[:_SEARCHED]
    if '"traceEvents"' not in head or not re.search('"/(host:CPU|device:[GT]PU)', head):
        return None
    path = Path(content.name)
    stem = path.name.partition(".trace.json")[0]
    siblings = (path.with_name(f"{stem}.xplane.pb{ending}") for ending in ("", ".gz"))
    beside = next((f"{each.name}, which lies beside it" for each in siblings if each.is_file()), None)
    return (
        "is the JSON copy of a JAX profile, which has no HLO and is silently cut at a million events. Load "
        f"{beside or 'the .xplane.pb that was written beside it'}."
    )


def _serialize(given: object) -> Live | None:
    if not (isinstance(given, Built) or is_compiled(given)):
        if is_jitted(given):
            raise UsageError(
                "A jitted function can only be compiled for given arguments. Add args=(...), with arrays or with "
                "jax.ShapeDtypeStruct in their place."
            )
        return None
    from lowerlens.formats.xla.live.stages import compiled_file

    return compiled_file(given if isinstance(given, Built) else Built(given))


def _serialize_lowered(given: object) -> Live | None:
    if not is_uncompiled(given):
        return None
    from lowerlens.formats.xla.live.stages import lowered_file

    return lowered_file(given)


def _compile(given: object, args: tuple[Any, ...] | None) -> Built | None:
    if not (is_uncompiled(given) or (args is not None and is_jitted(given))):
        return None
    from lowerlens.formats.xla.live.stages import build

    return build(given, args)


def _serialize_error(given: object) -> Live | None:
    return Live(MemorySource(*text)) if (text := error_text(given)) else None


_MODEL = Option("model", "The flax.nnx or Equinox module whose arrays nnx.jit or eqx.filter_jit passed by position.")
THUNKS = Format(
    "an XLA executable",
    ("thunks",),
    _may_hold_thunks,
    _read_thunks,
    models=("layers", "schedule", "memory"),
    options=(_MODEL,),
    serialize=_serialize,
    compiler=Compiler(takes_args, _compile),
)
HLO = Format(
    "an HLO module",
    ("hlo",),
    _may_be_hlo,
    _read_hlo,
    ("layers", "schedule", "memory"),
    options=(_MODEL,),
    near_miss=_not_hlo,
    serialize=_serialize_lowered,
)
DUMP = Format(
    "a folder of XLA's dumps",
    ("xla_dump",),
    lambda content: False,
    lambda content: None,
    models=("layers", "schedule", "memory"),
    options=(_MODEL,),
    folder=Folder(lambda folder: any(_DUMPED.match(path.name) for path in folder.glob("*module_*")), _read_dump),
)
OUT_OF_MEMORY = Format(
    "XLA's out-of-memory report",
    ("xla_oom",),
    lambda content: has_report(content.text),
    _read_report,
    near_miss=lambda content: without_report(content.text),
    serialize=_serialize_error,
)
PROFILE = Format(
    "a JAX profile",
    ("xplane",),
    lambda content: content.starts(_XSPACE),
    _read_profile,
    models=("layers", "timeline", "schedule", "memory"),
    options=(
        Option("program", "The executable or HLO that a JAX profile ran.", "FILE", kinds=("thunks", "hlo")),
        _MODEL,
    ),
    near_miss=_trace_json,
    folder=Folder(profile_files, _read_profile_folder, processes, session_folders),
)
