"""Text as editors, shells and chat tools really save it."""

import codecs
import json
import re
from typing import Any

from lowerlens.errors import FormatError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_CONTROL = re.compile("[\x00-\x06\x0e-\x19]")
_PROBE_BYTES = 1024


def text_encoding(head: bytes) -> str | None:
    """The encoding of a file that starts with `head`, or None if it is not text."""
    head = head[:_PROBE_BYTES]
    marked = [encoding for mark, encoding in _MARKS if head.startswith(mark)]
    if marked:
        encoding = marked[0]
    elif head[1::2].count(0) > 0.4 * len(head):
        encoding = "utf-16-le"
    elif head[0::2].count(0) > 0.4 * len(head):
        encoding = "utf-16-be"
    else:
        encoding = "utf-8"
    sample = head.decode(encoding, "replace")
    return None if _CONTROL.search(sample) or sample.count("\ufffd") > 1 + len(sample) // 8 else encoding


def decode_text(data: bytes) -> str:
    """Decode to a string with plain line feeds. What is not UTF-8 or marked is taken as Windows-1252."""
    encoding = text_encoding(data) or "utf-8"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = data.decode("cp1252" if encoding == "utf-8" else encoding, "replace")
    return re.sub("\r+\n?", "\n", text).rstrip("\x1a") if "\r" in text else text


def unfenced(text: str) -> str:
    """The text without the Markdown fence that it was pasted in."""
    fenced = re.fullmatch(r"\s*```[^\n]*\n(.*)```\s*", text, re.DOTALL) if "```" in text[:100] else None
    return fenced[1] if fenced else text


def parse_json(text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        # The parser stops at the end, or at the start of a string or word that runs up to the end.
        at_end = re.fullmatch(r'"(?:[^"\\]|\\.?)*|[-+.\w]*', text[error.pos :].strip()) is not None
        problem = "cut off" if at_end else "not valid"
        raise FormatError(
            f"is JSON that is {problem}: {error.msg} at line {error.lineno}, column {error.colno}."
        ) from error
    except (RecursionError, ValueError) as error:
        raise FormatError(f"is JSON that cannot be read: {error}.") from error
