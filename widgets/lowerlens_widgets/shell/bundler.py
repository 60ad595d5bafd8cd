"""Plain ES modules, joined into one script for a widget or a page, with no build step.

anywidget loads a module from a string, where a relative import has nothing to be relative to. So each module becomes
a function that returns its exports. That takes only two forms, at the start of a line: `import { a, b } from "./x.js";`
and `export` before a `const`, `function` or `class`. Any other is refused, since it would give a blank cell.
"""

import json
import posixpath
import re
from functools import cache
from pathlib import Path

# The module that exports each view's `render`.
VIEWS = {
    "accuracy": "accuracy/js/view.js",
    "allocation": "memory/js/view.js",
    "builds": "builds/js/view.js",
    "changes": "review/js/view.js",
    "frames": "shell/js/frames.js",
    "layers": "layers/js/view.js",
    "layout": "layout/js/view.js",
    "quantization": "precision/js/quantization.js",
    "schedule": "graph/js/view.js",
    "sensitivity": "precision/js/sensitivity.js",
    "timeline": "timeline/js/view.js",
    "trials": "precision/js/trials.js",
}

_FOLDER = Path(__file__).parents[1]
_NAMES = r"\s*\w+(?:,\s*\w+)*,?\s*"
_IMPORT = re.compile(rf'^import (\{{{_NAMES}\}}) from "(\.\.?/[^"]+)";$', re.MULTILINE)
_EXPORT = re.compile(rf"^export ((?:const|function|class) (\w+(?=[ (])|\[{_NAMES}\]))", re.MULTILINE)
# The keywords where a statement can begin, and the two forms of `import` that are expressions.
_ANY_FORM = re.compile(r"(?:^|[;}])[ \t]*(?:import|export)\b(?!:)|(?<![\w.])import(?:\s*\(|\.meta\b)", re.MULTILINE)
_COMMENT_LINE = re.compile(r"^[ \t]*(?://|/\*| \*)(?!.*\*/.).*", re.MULTILINE)


def read(path: str) -> str:
    return (_FOLDER / path).read_text("utf-8")


def styles() -> str:
    """The shell's come first, and its general rules before those of its parts, so that narrower rules override."""
    paths = sorted(
        _FOLDER.glob("*/js/*.css"), key=lambda path: (path.parts[-3] != "shell", path.stem != "styles", path)
    )
    return "".join(path.read_text("utf-8") for path in paths)


def view_script(view: str) -> str:
    """The module of a widget that draws one view."""
    return f'{joined(VIEWS[view])}export default modules["{VIEWS[view]}"];'


def holder_script(path: str) -> str:
    """The module of a widget that draws any views. The `render` in `path` is also given their modules."""
    render = f'(context) => modules["{path}"].render(context, modules)'
    return f"{joined(path, *VIEWS.values())}export default {{ render: {render} }};"


@cache
def joined(*paths: str) -> str:
    """A script after which `modules[path]` holds the exports of each of these modules."""
    wrapped: dict[str, str] = {}
    for path in paths:
        _add(path, wrapped, ())
    return "const modules = {};\n" + "".join(wrapped.values())


def _add(path: str, wrapped: dict[str, str], importers: tuple[str, ...]) -> None:
    """Add a module after all that it imports."""

    def resolve(match: re.Match[str]) -> str:
        imported = posixpath.normpath(posixpath.join(posixpath.dirname(path), match[2]))
        _add(imported, wrapped, (*importers, path))
        if missing := set(re.findall(r"\w+", match[1])).difference(_exports(read(imported))):
            raise SyntaxError(f"{path}: the bundler finds no `export` before {min(missing)} in {imported}.")
        return f'const {match[1]} = modules["{imported}"];'

    if path in importers:
        raise SyntaxError(f"The bundler cannot join a cycle of imports: {' -> '.join((*importers, path))}")
    if path not in wrapped:
        _refuse_other_forms(path, source := read(path))
        source = _IMPORT.sub(resolve, source)
        exports = ", ".join(_exports(source))
        body = _EXPORT.sub(r"\1", source)
        wrapped[path] = f'modules["{path}"] = (() => {{\n{body}return {{ {exports} }};\n}})();\n'


def _exports(source: str) -> list[str]:
    return [name for _, names in _EXPORT.findall(source) for name in re.findall(r"\w+", names)]


def _refuse_other_forms(path: str, source: str) -> None:
    code = _COMMENT_LINE.sub("", source)
    for match in _ANY_FORM.finditer(code):
        if not (_IMPORT.match(code, match.start()) or _EXPORT.match(code, match.start())):
            line = code.count("\n", 0, match.start())
            raise SyntaxError(
                f"{path}, line {line + 1}: the bundler does not know the form `{source.splitlines()[line].strip()}`. "
                'Write `import { a, b } from "./x.js";`, or `export` before a const, function or class.'
            )


def script_json(value: object) -> str:
    """JSON that cannot end the <script> element around it."""
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")
