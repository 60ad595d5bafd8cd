"""The list of files that a recording leaves in each of its folders.

A gate learns from it what must be there, and a later recording learns what it may remove.
"""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

import msgspec

from lowerlens.base.errors import FormatError, about_file
from lowerlens.wire.text import decode_text, parse_json, typed

MANIFEST = ".recording.json"
_VERSION = 1


class _Versioned(msgspec.Struct):
    version: int


class Manifest(_Versioned):
    # By the bare name of each file, the SHA-256 of its bytes.
    files: dict[str, str]
    methods: list[str]


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_manifest(folder: Path, methods: Sequence[str] = ()) -> None:
    # As JSON's escapes, a name that is not UTF-8 survives.
    files = {path.name: digest(path) for path in sorted(folder.iterdir())}
    text = json.dumps({"version": _VERSION, "files": files, "methods": list(methods)}, indent=2)
    (folder / MANIFEST).write_bytes(f"{text}\n".encode())


def read_manifest(folder: Path) -> Manifest:
    """Its names are for looking up what is found in the folder. No path is ever made of one."""
    path, what = folder / MANIFEST, "a recording's manifest"
    with about_file(str(path)):
        document = parse_json(decode_text(path.read_bytes()))
        if (version := typed(document, _Versioned, what).version) != _VERSION:
            raise FormatError(f"is {what} of version {version}, and this lowerlens reads version {_VERSION}.")
        return typed(document, Manifest, what)
