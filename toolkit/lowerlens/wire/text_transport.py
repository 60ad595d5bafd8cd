"""Binary files that travelled as text: base64 in a log, an array in C source, or bytes that a transfer converted."""

import base64
import binascii
import re

from lowerlens.base.errors import FormatError

_OPENING = re.compile(r"(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{32}")
_WRAPPED = re.compile(r"[A-Za-z0-9+/]+(?:[ \t]*\n[ \t]*[A-Za-z0-9+/]+(?=[=\"']|[ \t]*$))*", re.MULTILINE)
# A comment or several numbers follow it. That rules out the attributes of HLO, which would all have to be tried.
_INITIALISER = re.compile(r"(?:\][^=;{}\[\]]{0,200}+=|>\s*+\w++\s*+=?)\s*+\{(?=\s*+(?:/|[-0-9(][^}]{14}))")
_COMMENT = re.compile(r"/\*(?s:.*?)(?:\*/|\Z)|//.*")
_BYTE_LITERAL = re.compile(r"-?(?:0[xX][0-9a-fA-F]{1,2}|0[0-7]{0,3}|[1-9][0-9]{0,2})[uU]?")
# A log puts this much before a dump, at most.
_SEARCHED_LETTERS = 2**16
# If this many line feeds all follow a carriage return, the file was converted. By chance, that happens in one file of
# 16 million.
_ENOUGH = 3


def base64_payload(text: str, identifier: re.Pattern[bytes]) -> bytes | None:
    """The bytes of the first stretch of base64 in the text whose start has the identifier."""
    for opening in _OPENING.finditer(text, 0, _SEARCHED_LETTERS):
        if identifier.match(base64.b64decode(opening[0])) and (found := _WRAPPED.match(text, opening.start())):
            try:
                return base64.b64decode(found[0] + "==")
            except binascii.Error as error:
                raise FormatError("holds base64 that is cut off or has lost letters. Capture the log again.") from error
    return None


def c_array_payload(text: str, identifier: re.Pattern[bytes]) -> bytes | None:
    """The bytes of the one array in C source whose start has the identifier, as firmware keeps it."""
    if not _INITIALISER.search(text, 0, _SEARCHED_LETTERS):
        return None
    source, found = _COMMENT.sub(" ", text), []
    for opening in _INITIALISER.finditer(source):
        start = opening.end()
        head = source[start : start + 1024].partition("}")[0]
        if identifier.match(_c_bytes(_BYTE_LITERAL.findall(head)[:12]) or b""):
            found.append(source[start : source.find("}", start) + 1])
    if not found:
        return None
    if len(found) > 1:
        raise FormatError(f"is C source with {len(found)} files as arrays. Put each in a source file of its own.")
    if not found[0]:
        raise FormatError("is a C array that is cut off: it has no closing brace. Copy it again.")
    data = _c_bytes(found[0][:-1].strip().removesuffix(",").split(","))
    if data is None:
        raise FormatError("is a C array with an item that is not a byte. Write it again, as with `xxd -i`.")
    return data


def _c_bytes(literals: list[str]) -> bytes | None:
    """Millions of items have only a few hundred spellings, so each of those is read once."""
    values = {}
    for spelling in set(literals):
        if (found := _BYTE_LITERAL.fullmatch(spelling.strip())) is None:
            return None
        digits = found[0].rstrip("uU").lower()
        value = int(digits, 16 if "x" in digits else 8 if digits.lstrip("-").startswith("0") else 10)
        if not -128 <= value < 256:
            return None
        values[spelling] = value % 256
    return bytes(map(values.__getitem__, literals))


def refuse_converted(head: bytes) -> None:
    """Such a file could parse, and give wrong numbers."""
    if head.count(b"\n") == head.count(b"\r\n") >= _ENOUGH or head[:4096].count("\ufffd".encode()) >= _ENOUGH:
        raise FormatError(
            "is a binary file that was converted as if it were text, as `adb shell cat`, Git's autocrlf or "
            "PowerShell's > can do. Copy it again in binary mode."
        )
