"""Plain ES modules, gathered for a widget or a page with no build step. `loader.js` says why."""

import json
import posixpath
import re
from functools import cache
from pathlib import Path

_FOLDER = Path(__file__).parent / "js"
_IMPORT = re.compile(r'^(import [^;]* from )"(\.[^"]+)";$', re.MULTILINE)


def read(path: str) -> str:
    return (_FOLDER / path).read_text("utf-8")


def _gather(path: str, source: str, found: dict[str, str]) -> None:
    """Add a module after all that it imports, with those named by their paths from the top."""

    def resolve(match: re.Match[str]) -> str:
        imported = posixpath.normpath(posixpath.join(posixpath.dirname(path), match[2]))
        if imported not in found:
            _gather(imported, read(imported), found)
        return f'{match[1]}"{imported}";'

    found[path] = _IMPORT.sub(resolve, source)


@cache
def linked(entry: str) -> str:
    """A script that ends with the exports of the module `entry` in the constant `entry`."""
    found: dict[str, str] = {}
    _gather("entry.js", entry, found)
    return f"{read('loader.js')}\nconst entry = await link({script_json(list(found.items()))});\n"


def script_json(value: object) -> str:
    """JSON that cannot end the <script> element around it."""
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")
