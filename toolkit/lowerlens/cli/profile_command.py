"""The command that runs one program: profile."""

from typing import Any

import click

import lowerlens
from lowerlens.cli import options, running
from lowerlens.cli.output import say
from lowerlens.wire.atomic_file import all_or_none


@click.command(context_settings={"show_default": True})
@click.argument("file")
@click.option("-o", "--output", metavar="FILE", help="Where to save the trace.")
@click.option("--html", metavar="FILE", help="Also write its layers as one offline page.")
@running.settings
@options.overwrite
def profile(
    file: str,
    output: str | None,
    html: str | None,
    overwrite: bool,
    inputs: tuple[str, ...],
    method: tuple[str, ...],
    **settings: Any,
) -> None:
    """Run a .pte, and say where its time goes and how much RAM it took."""
    with running.runner_output():
        trace = lowerlens.profile(options.source_of(file), running.given(inputs), method=method or None, **settings)
    layers = trace.layers()
    with all_or_none():
        written = [trace.save(output, overwrite=overwrite)] if output else []
        written += [layers.to_html(html, overwrite=overwrite)] if html else []
    say(layers.headline)
    for label, fact in trace.summary().items():
        say(f"  {label}: {fact}")
    for path in written:
        say(f"Wrote {path}")
