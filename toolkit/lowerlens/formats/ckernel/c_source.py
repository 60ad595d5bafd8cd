"""The schedule section of the C that the engine generates."""

import re
from collections.abc import Iterator, Mapping
from typing import TypeAlias

from lowerlens.base.arguments import check_type
from lowerlens.base.errors import UsageError
from lowerlens.base.units import printable
from lowerlens.formats.ckernel.structure import MODES, NAMED_DTYPES, GraphNode, Structure

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_ACCESS = rf"\.{_NAME}|->{_NAME}|\[(?:0|[1-9][0-9]{{0,5}}|{_NAME})\]"
_KEYWORDS = """
auto break case char const continue default do double else enum extern float for goto if inline int long register
restrict return short signed sizeof static struct switch typedef union unsigned void volatile while
_Bool _Complex _Imaginary
"""
_RESERVED = {*_KEYWORDS.split(), "ck_v2_dispatch_node", *(f"ck_v2_run_{name}" for name in (*MODES, "forward"))}
# `*/` ends a comment, `/*` draws a warning, and the trigraph `??/` can splice lines.
_COMMENT_BREAKS = re.compile(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?\?)(?=/)")
# What is done with an expression: `*` follows it as a pointer, and `.name` takes a member.
_Uses: TypeAlias = dict[str, "_Uses"]


def runtime_symbols(given: Mapping[str, str | None]) -> dict[str, str]:
    symbols = {mode: f"ck_v2_{mode}_runtime" if symbol is None else symbol for mode, symbol in given.items()}
    for mode, symbol in symbols.items():
        check_type(symbol, mode, str, "a C name")
        if not re.fullmatch(f"{_NAME}(?:{_ACCESS})*", symbol) or _RESERVED & set(re.findall(_NAME, symbol)):
            raise UsageError(
                f"{mode}={symbol!r} must be an unreserved C name, optionally with a member access or a subscript, "
                f"such as `rt.{mode}`."
            )
    return symbols


def _comment(text: str) -> str:
    if "/" in text:
        text = _COMMENT_BREAKS.sub(" ", text)
    if not text.isprintable():
        text = "\t".join(map(printable, text.split("\t")))
    return f"    /* {text} */"


def _or(text: str | None, fallback: str) -> str:
    return fallback if text is None else text


def _node_lines(graph: Structure, number: int, node: GraphNode) -> Iterator[str]:
    dtype = node.dtype if node.dtype in NAMED_DTYPES else "unknown"
    yield _comment(
        f"node {number}: layer={node.layer} op={_or(node.op, 'none')} kernel={_or(node.kernel, 'none')} dtype={dtype}"
    )
    for binding in node.bindings:
        buffer = "unknown" if binding.buffer is None else _or(graph.buffers[binding.buffer].name, "unnamed")
        yield _comment(f"  bind: {_or(binding.arg, 'arg')} -> {buffer}")
    yield f"    ck_v2_dispatch_node({number});"


def function_lines(graph: Structure, symbols: Mapping[str, str]) -> list[tuple[int | None, str]]:
    """A function for each symbol's mode, each line with its node. Each lists every node, whatever its condition."""
    body = [(number, line) for number, node in enumerate(graph.nodes) for line in _node_lines(graph, number, node)]
    lines: list[tuple[int | None, str]] = []
    for mode, symbol in symbols.items():
        lines += [(None, f"void ck_v2_run_{mode}(void) {{"), (None, _comment(f"{mode} schedule (no-op placeholders)."))]
        lines += body
        lines += [(None, f"    (void){symbol};"), (None, "}"), (None, "")]
    return lines


def schedule_lines(graph: Structure, symbols: Mapping[str, str]) -> list[tuple[int | None, str]]:
    forward = ("void ck_v2_run_forward(void) {", "    ck_v2_run_prefill();", "}", "")
    return function_lines(graph, symbols) + [(None, line) for line in forward]


def declarations(symbols: Mapping[str, str]) -> list[str]:
    """Objects of the least type that makes each symbol a valid expression, and the dispatcher's prototype."""
    roots: _Uses = {}
    indices = set()
    for symbol in symbols.values():
        root, *steps = re.findall(f"^{_NAME}|{_ACCESS}", symbol)
        level = roots.setdefault(root, {})
        for step in steps:
            if step[0] == "[" and not step[1].isdigit():
                indices.add(step[1:-1])
            for key in _uses(step):
                level = level.setdefault(key, {})
    if clashes := [name for name in indices if roots.setdefault(name, {})]:
        raise UsageError(f"The runtime symbols use {clashes[0]} both as an index and as a structure.")
    return [
        "void ck_v2_dispatch_node(int node);",
        *(f"static {_declared(name, uses)};" for name, uses in roots.items()),
        "",
    ]


def _uses(step: str) -> list[str]:
    if step.startswith("["):
        return ["*"]
    return ["*", f".{step[2:]}"] if step.startswith("->") else [step]


def _declared(declarator: str, members: _Uses) -> str:
    if "*" in members:
        if len(members) > 1:
            raise UsageError("The runtime symbols use one name both as a pointer and as a structure.")
        return _declared(f"*{declarator}", members["*"])
    fields = " ".join(f"{_declared(key[1:], inner)};" for key, inner in members.items())
    return f"struct {{ {fields} }} {declarator}" if fields else f"int {declarator}"
