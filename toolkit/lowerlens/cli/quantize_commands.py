"""The commands that quantize an ExecuTorch program: quantize and tune."""

import json
from pathlib import Path
from typing import Any

import click

from lowerlens.base.errors import FormatError, UsageError, about_file
from lowerlens.cli import options, running
from lowerlens.cli.output import complain, say

_FORMAT, _VERSION = "lowerlens scheme", 1
_FLOAT = "float32"
_keep = click.option("--keep", metavar="PATTERN", multiple=True, help="Modules that stay in float32.")
_min_sqnr = click.option(
    "--min-sqnr", type=float, metavar="DB", help="The lowest SQNR allowed for any output of any batch."
)
_batches = click.option(
    "--inputs",
    metavar="FILE",
    multiple=True,
    help="Real inputs: an .npz of one or many batches, or a .npy for each input.",
)


def _say_result(result: Any) -> None:
    say(result.headline.replace("; the findings say why", ""))
    for message in result.findings.loc[result.findings["code"] == "scheme_refused", "message"]:
        say(f"  {message}")


def _read_scheme(path: str) -> dict[str, str | None]:
    from lowerlens.wire.source import open_source
    from lowerlens.wire.text import decode_text, parse_json, unfenced

    source = open_source(Path(path), "--scheme-file")
    with about_file(source.name):
        match parse_json(unfenced(decode_text(source.whole()))):
            case {"format": form, "format_version": int(version), "scheme": dict(scheme)} if form == _FORMAT:
                if version != _VERSION:
                    raise FormatError(
                        f"has version {version!r}, and this lowerlens reads {_VERSION}. Upgrade lowerlens."
                    )
                return scheme
        raise FormatError("is not a scheme file. `lowerlens tune --save-scheme` writes one.")


def _scheme(scheme: str | None, scheme_file: str | None, layers: tuple[str, ...]) -> Any:
    if scheme and scheme_file:
        raise UsageError("--scheme and --scheme-file both say what every layer gets. Give one of them.")
    if not (layers or scheme_file):
        return scheme or "int8"
    rules: dict[str, str | None] = _read_scheme(scheme_file) if scheme_file else {"*": scheme} if scheme else {}
    for pattern, equals, name in (each.rpartition("=") for each in layers):
        if not equals:
            raise UsageError(f"--layer takes a pattern and a scheme, as in '*.mlp=int4', not {name!r}.")
        rules[pattern] = None if name == _FLOAT else name
    return rules


@click.command()
@click.argument("file")
@running.output
@click.option(
    "--scheme",
    metavar="NAME",
    help="int8, int8_weights, int4 or float16. The default is int8, unless another option chooses.",
)
@click.option("--layer", "layers", metavar="PATTERN=NAME", multiple=True, help="A scheme for some modules.")
@click.option("--scheme-file", metavar="FILE", help="The scheme that `tune --save-scheme` wrote.")
@_keep
@click.option("--no-search", is_flag=True, help="Use torchao's scales for int4, instead of searching for better ones.")
@_min_sqnr
@_batches
@running.python
@running.command
@running.no_verify
@options.overwrite
def quantize(
    file: str,
    output: str | None,
    scheme: str | None,
    layers: tuple[str, ...],
    scheme_file: str | None,
    keep: tuple[str, ...],
    no_search: bool,
    min_sqnr: float | None,
    inputs: tuple[str, ...],
    no_verify: bool,
    overwrite: bool,
    **runner: Any,
) -> None:
    """Quantize a .pte without exporting it again, and measure its outputs on the real runtime.

    With a new NaN, or an output below --min-sqnr, nothing is written and the status is 1.
    """
    from lowerlens import pte

    result = pte.quantize(options.source_of(file), _scheme(scheme, scheme_file, layers), keep, search=not no_search)
    _say_result(result)
    if result.after is result.before:
        complain("Nothing was written.")
        raise click.exceptions.Exit(2)
    running.verify(result, not no_verify, inputs, runner, min_sqnr)
    running.save(result, output, overwrite)


@click.command()
@click.argument("file")
@running.output
@_batches
@_min_sqnr
@click.option("--metric", metavar="NAME", help="The metric for --min-metric: top1, cosine or perplexity.")
@click.option("--min-metric", type=float, metavar="NUMBER", help="The lowest mean allowed for the metric.")
@click.option(
    "--goal", type=click.Choice(["size", "time"]), default="size", show_default=True, help="What to minimize."
)
@click.option(
    "--scheme",
    "schemes",
    metavar="NAME",
    multiple=True,
    help="A scheme that a layer may get. By default, all are allowed.",
)
@_keep
@click.option("--group", "groups", metavar="PATTERN", multiple=True, help="Modules that must all get the same scheme.")
@click.option("--save-scheme", metavar="FILE", help="Write the choice as JSON, for `quantize --scheme-file`.")
@running.python
@running.command
@options.overwrite
def tune(
    file: str,
    output: str | None,
    inputs: tuple[str, ...],
    min_sqnr: float | None,
    schemes: tuple[str, ...],
    save_scheme: str | None,
    overwrite: bool,
    python: str | None,
    command: str | None,
    **settings: Any,
) -> None:
    """Find the smallest or the fastest quantization of a .pte that meets a floor, by trials on the real runtime.

    If none does, nothing is written and the status is 2.
    """
    from lowerlens import pte
    from lowerlens.models.precision import SCHEMES
    from lowerlens.wire.atomic_file import all_or_none, check_target, save_bytes

    # The search takes minutes, so a file in the way is reported before it starts.
    for path in filter(None, (output, save_scheme)):
        check_target(path, overwrite)
    runner: dict[str, Any] = {"python": python, "command": command}
    with running.runner_output():
        result = pte.tune(
            options.source_of(file), running.given(inputs), min_sqnr, schemes=schemes or SCHEMES, **settings, **runner
        )
    _say_result(result)
    # Without inputs, verification draws harsher ones than the search did, and the floor was not meant for those.
    running.verify(result, True, inputs, runner, min_sqnr if inputs else None)
    with all_or_none():
        if save_scheme:
            document = {"format": _FORMAT, "format_version": _VERSION, "scheme": result.scheme}
            save_bytes(f"{json.dumps(document, indent=2)}\n".encode(), save_scheme, overwrite)
        running.save(result, output, overwrite)
