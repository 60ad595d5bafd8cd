"""The commands that read files: info, table and report."""

import json
from pathlib import Path
from typing import Any

import click
import pandas as pd

from lowerlens.base.addresses import shown_name
from lowerlens.base.artifact import (
    BY_PART,
    Artifact,
    capabilities_of,
    joining_findings,
    model_of,
    named_message,
    refuse_cut_off,
    title_of,
)
from lowerlens.base.errors import LowerlensError, UsageError
from lowerlens.base.findings import findings_in
from lowerlens.base.private_paths import shared_json
from lowerlens.base.units import listed
from lowerlens.cli import options, tables
from lowerlens.cli.output import complain, say, say_document
from lowerlens.formats.loader import load_together
from lowerlens.wire.atomic_file import save_bytes
from lowerlens.wire.cells import plain_rows

_MOST_FINDINGS = 30


@click.command()
@click.argument("files", nargs=-1, required=True)
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list, with an object per file.")
@options.companions
def info(files: tuple[str, ...], as_json: bool, **companions: Any) -> None:
    """Print a summary of each file, and its findings."""
    described, has_failed = [], False
    for path in options.expanded(files):
        try:
            artifact = options.open_file(path, **companions)
            facts = {
                "file": shown_name(path),
                "kind": artifact.kind,
                "summary": artifact.summary(),
                "frames": list(artifact.frames),
            }
            described.append(facts | {"findings": plain_rows(artifact.findings)})
            if not as_json:
                _say_summary(artifact, is_first=len(described) == 1)
            refuse_cut_off(artifact)
        except LowerlensError as error:
            complain(error)
            has_failed = True
    if as_json and described:
        say_document(shared_json(json.dumps(described, indent=2)) + "\n", "json")
    if has_failed:
        raise click.exceptions.Exit(2)


def _say_summary(artifact: Artifact, is_first: bool) -> None:
    findings = findings_in(artifact.findings)
    rows = [*artifact.summary().items(), ("frames", ", ".join(artifact.frames))]
    rows += [
        (each.severity, f"{each.message} [{', '.join(filter(None, [each.code, each.place]))}]")
        for each in findings[:_MOST_FINDINGS]
    ]
    if len(findings) > _MOST_FINDINGS:
        rows.append(("", f"and {len(findings) - _MOST_FINDINGS:,} more, which `lowerlens table FILE findings` lists"))
    if not is_first:
        say("")
    say(f"{artifact.name}: {title_of(artifact)}")
    width = max(len(key) for key, _ in rows)
    for key, value in rows:
        say(f"  {key:<{width}}  {value}")


@click.command()
@click.argument("file")
@click.argument("frame")
@click.option("-o", "--output", metavar="FILE", help="Write to this file. Its suffix decides the format.")
@click.option(
    "--format", "form", type=click.Choice(tables.FORMATS), help="The format, if the file's suffix does not give it."
)
@click.option("--rows", type=click.IntRange(0), default=50, help="How many rows to print as text. 0 prints them all.")
@click.option(
    "--part",
    metavar="NAME",
    help="For a frame of the layers, memory or schedule: which method, module or phase to use.",
)
@options.overwrite
@options.companions
def table(
    file: str,
    frame: str,
    output: str | None,
    form: str | None,
    rows: int,
    part: str | None,
    overwrite: bool,
    **companions: Any,
) -> None:
    """Print a frame, or write it as CSV, JSON or Parquet.

    FRAME is a frame that `info` lists, or a frame of the layers, memory or another view, such as layers.modules or
    memory.buffers.
    """
    artifact = options.open_file(file, **companions)
    found = _find_frame(artifact, frame, part)
    form = form or (output and Path(output).suffix.lower().removeprefix("."))
    if output is not None and form not in tables.FORMATS:
        raise UsageError(f"{output}: its suffix is none of {listed(tables.FORMATS)}. Name the format with --format.")
    if not form:
        tables.say_frame(found, rows)
    elif output is not None:
        save_bytes(tables.encoded(found, form), output, overwrite)
    else:
        tables.say_encoded(found, form)
    refuse_cut_off(artifact)


def _find_frame(artifact: Artifact, name: str, part: str | None) -> pd.DataFrame:
    view, _, frame = name.rpartition(".")
    if part is not None and view not in BY_PART:
        raise UsageError(
            f"--part applies only to the frames of {listed(BY_PART)}. Give such a frame's full name, as in "
            "layers.modules."
        )
    if name in artifact.frames:
        return artifact.frames[name]
    capabilities = capabilities_of(artifact)
    # Layers come last, as they take the most work to make.
    for each in sorted(capabilities.models, key=lambda each: each == "layers"):
        if view in ("", each):
            frames = model_of(artifact, each, part).frames
            if frame in frames:
                return frames[frame]
    models = f", and those of {listed(capabilities.models)}" if capabilities.models else ""
    raise UsageError(f"{artifact.name} has no frame {name!r}. It has {listed(artifact.frames, 20)}{models}.")


@click.command()
@click.argument("files", nargs=-1, required=True)
@click.option("-o", "--output", metavar="FILE", default="report.html", show_default=True, help="The page to write.")
@options.overwrite
@options.companions
def report(files: tuple[str, ...], output: str, overwrite: bool, **companions: Any) -> None:
    """Write every view of each file as one page that needs no kernel and no network."""
    from lowerlens_widgets.shell.export import save_report

    artifacts = load_together(map(options.source_of, options.expanded(files)), **options.given(companions))
    for artifact in artifacts:
        for each in joining_findings(artifact):
            say(named_message(artifact, each))
    say(f"Wrote {save_report(artifacts, output, overwrite)}")
