"""The entry for MIGraphX's programs and logs in the table of formats."""

import re
from typing import Any

from lowerlens.base.artifact import Artifact
from lowerlens.base.format import Format, Option, RewriteAction
from lowerlens.wire.text import Content

# What `migraphx-driver read --py` and `--cpp` print: code that would build the program.
_SOURCE_FORMS = {
    "Python": r"= migraphx\.program\(\)|\.add_instruction\(migraphx\.op\(",
    "C++": r"migraphx::program p;|->add_instruction\(migraphx::make_(json_)?op\(",
}


def _read(content: Content, **options: Any) -> Artifact | None:
    from lowerlens.formats.migraphx import reader, serialized
    from lowerlens.formats.migraphx.text import lines

    if content.text and content.document is None:
        return reader.read_text(content.name, content.text, **options) if lines.holds_ir(content.text) else None
    tree, form = (content.document, "json") if content.text else (serialized.unpack(content.source.whole()), "mxr")
    return reader.read_tree(content.name, tree, form, **options) if serialized.is_program(tree) else None


def _near_miss(content: Content) -> str | None:
    if "migraphx" not in content.text or content.document is not None:
        return None
    for language, sign in _SOURCE_FORMS.items():
        if re.search(sign, content.text):
            return (
                f"is a MIGraphX program in its {language} form, which lowerlens neither runs nor reads. For a listing, "
                "use `migraphx-driver read MODEL --text`, or print the program that the code builds: `print(p)`."
            )
    return None


_PASSES = ("replace_allocate", "dead_code_elimination", "memory_coloring")
MIGRAPHX = Format(
    "a MIGraphX program",
    ("migraphx", "migraphx_log"),
    lambda content: content.starts(rb"[\x83-\x8f]\xa7version") or content.text,
    _read,
    models=("layers", "rewrite", "timeline", "memory", "schedule"),
    options=(
        Option("rocm", "The ROCm release that printed MIGraphX IR, such as 6.1.2.", "RELEASE"),
        Option("aliases", "Maps a custom MIGraphX operator to the input that holds its result, or to None."),
    ),
    near_miss=_near_miss,
    rewrites={
        "migraphx": tuple(
            RewriteAction("lowerlens.formats.migraphx.passes.chain", name, name, "memory", chains=True)
            for name in _PASSES
        )
    },
)
