"""The error for a file that no format recognized."""

import re

from lowerlens.base.errors import ForeignError
from lowerlens.formats.table import FORMATS
from lowerlens.wire.compression import zip_members
from lowerlens.wire.source import Source
from lowerlens.wire.text import Content

_EXPORT = "Export or compile the model first, and open what that step writes."
_UNPACK = "Unpack it and open one of the files inside."
_LOWER = """Lower it, and open the .pte:

    import torch
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower

    edge = to_edge_transform_and_lower(torch.export.load("model.pt2"), partitioner=[XnnpackPartitioner()])
    edge.to_executorch().save("model.pte")"""
# The graph of an exported program, in the archive of today and in that of torch 2.7 and before.
_EXPORTED = re.compile(r"([^/]*/)?(models/[^/]+|serialized_exported_program)\.json")
# A field that holds a message, after any that hold a string, a number or a name.
_TEXT_PROTO = (
    r"""(?:\s*+#.*+)*+\s*+(?=(FIELD)\b)(?:\w++: *+(?:"(?:[^"\\\n]|\\.)*+"|[\w.-]++)\s++)*+"""
    r"\w++:? *+[{<]\s*+(?:[}>]|\w++(?::| *+[{<]))"
)
_TEXT_PROTOS = {
    "planes": ("a profile (XSpace) as a text proto", "Load the binary .xplane.pb."),
    "hlo|arguments": ("an HloSnapshot as a text proto", "Save its field `hlo` as a file of its own, and load that."),
    "logical_buffers|buffer_allocations": ("a buffer assignment as a text proto", "Load the HloProto that holds it."),
    "node|meta_graphs|saved_model_schema_version": ("a TensorFlow graph as a text proto", _EXPORT),
    "ir_version": ("an ONNX model as a text proto", _EXPORT),
    r"\w++": ("a text proto that is neither HLO nor an XLA executable", ""),
}

_BINARY_SIGNS = (
    (rb"....TFL3", "a TensorFlow Lite model", _EXPORT),
    (rb"GGUF", "a GGUF weights file", _EXPORT),
    (
        rb'....\x00{4}\{\s*["}]',
        "a safetensors weights file",
        f"{_EXPORT} To name the weights of a .pte with it, pass it as weights=.",
    ),
    (rb"\x80.(\x95.{8})?\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19", "a PyTorch checkpoint", _EXPORT),
    (rb"\x80[\x02-\x05]", "a Python pickle that holds no XLA executable", "Nothing in it was run."),
    (rb"\x93NUMPY", "a NumPy array", ""),
    (rb"\x89HDF", "an HDF5 file, such as a Keras model", _EXPORT),
    (rb"\x7fELF", "an ELF program or library", ""),
    (rb"\x89PNG|\xff\xd8\xff|%PDF", "a picture or a PDF", ""),
    (rb"PAR1", "a Parquet file", "Open it with pandas.read_parquet."),
    (rb"\xfd7zXZ|BZh\d1AY|7z\xbc\xaf|.{257}ustar", "an xz, bzip2, 7z or tar archive", _UNPACK),
    (rb"ML\xefR", "MLIR bytecode, such as StableHLO", "Pass the Lowered or the Exported itself to ll.load."),
    # An IR version, and then the producer, domain, model version, documentation or graph.
    (rb"\x08[\x01-\x14][\x12\x1a\x22\x28\x32\x3a]", "an ONNX model", _EXPORT),
)
_TEXT_SIGNS = (
    (r"version https://git-lfs", "a Git LFS pointer", "Run `git lfs pull` to fetch the real file."),
    (r"(?i)<!doctype html|<html", "a web page", "Download the raw file rather than the page about it."),
    (r'(?s)\{.*"(nbformat|cell_type)"', "a Jupyter notebook", "Open it in JupyterLab."),
    (r'(?s)\{.*"traceEvents"', "a Chrome trace", "Open it in Perfetto."),
    (r"[A-Za-z0-9+/]{60,}={0,2}(\n|$)", "base64 or hex text", "Decode it to a binary file first."),
    *((_TEXT_PROTO.replace("FIELD", first), name, advice) for first, (name, advice) in _TEXT_PROTOS.items()),
)


def refusal(content: Content) -> ForeignError:
    return ForeignError(_reason(content))


def _reason(content: Content) -> str:
    head = content.head
    if not head or content.text.isspace():
        return "is empty. Check that the step that writes it has finished."
    for each in FORMATS:
        if each.near_miss and (message := each.near_miss(content)):
            return message
    if foreign := _name_foreign(content):
        return f"is {foreign[0]}, which lowerlens does not read. {foreign[1]}".strip()
    if re.match(r'(\s*(//|#).*\n)+\s*\{\s*"', content.text[: len(head)]):
        return "is JSON after a comment, which JSON does not allow. Delete the lines before the first brace."
    what = f"binary data that starts {head[:8].hex(' ')}"
    if content.text:
        what = "text" if content.document is None else "JSON"
    *titles, last = (each.title for each in FORMATS)
    short = " It is too short to be one, so it may be cut off." if len(head) < 64 else ""
    return f"is {what}, and not {', '.join(titles)} or {last}.{short}"


def _name_foreign(content: Content) -> tuple[str, str] | None:
    """What the file is, and what to do about it."""
    if content.head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return _name_zip(content.source)
    for pattern, name, advice in _BINARY_SIGNS:
        if content.starts(pattern):
            return name, advice
    text = content.text[: len(content.head)].lstrip()
    return next(((name, advice) for sign, name, advice in _TEXT_SIGNS if re.match(sign, text)), None)


def _name_zip(source: Source) -> tuple[str, str]:
    names = zip_members(source)
    if names is None:
        return "a zip archive that is cut off or damaged", "Copy it again."
    if any(map(_EXPORTED.fullmatch, names)):
        return "a .pt2, a program that torch.export saved before it was lowered", _LOWER
    if any("data/aotinductor/" in name for name in names):
        return "a .pt2 that AOTInductor compiled", "Export the model with torch.export, and lower it with ExecuTorch."
    if any(name.endswith(("data.pkl", "archive_format")) for name in names):
        return "a PyTorch checkpoint or archive (a zip written by torch)", _EXPORT
    return "a zip archive", _UNPACK
