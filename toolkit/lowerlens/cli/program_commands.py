"""The commands for ExecuTorch programs: optimize, rewrite and record."""

import shlex
import subprocess
import sys
from typing import Any

import click

import lowerlens
from lowerlens.base.errors import UsageError
from lowerlens.base.units import counted
from lowerlens.cli import options, running
from lowerlens.cli.output import say

_WITH = "A .ptd or the .etrecord of the {}, unless it lies beside it with the same name."


@click.command()
@click.argument("file")
@running.output
@click.option(
    "--inexact",
    is_flag=True,
    help="Also move portable kernels into XNNPACK, which can change the last bits of the outputs.",
)
@click.option("--pass", "passes", metavar="NAME", multiple=True, help="A pass to run. By default, all are run.")
@click.option("--skip", metavar="NAME", multiple=True, help="A pass to leave out.")
@running.inputs
@running.python
@running.command
@running.no_verify
@options.overwrite
def optimize(
    file: str,
    output: str | None,
    inexact: bool,
    passes: tuple[str, ...],
    skip: tuple[str, ...],
    inputs: tuple[str, ...],
    no_verify: bool,
    overwrite: bool,
    **runner: Any,
) -> None:
    """Make a .pte faster without exporting it again, and verify the result on the real runtime.

    The .etrecord and .ptd with the same name are used if they lie beside it, and a renumbered record is written beside
    the result. If the outputs differ, nothing is written and the status is 1.
    """
    from lowerlens import pte

    program = options.source_of(file)
    result = pte.optimize(program, not inexact, passes=passes or None, skip=skip, **runner)
    say(result.headline)
    for name, changes in result.changes.groupby("pass_name", sort=False):
        say(f"  {name}: {counted(len(changes), 'change')}")
    for message in result.findings.loc[result.findings["code"] != "method_kept", "message"]:
        say(message)
    running.verify(result, not no_verify, inputs, runner)
    running.save(result, output, overwrite)


@click.command()
@click.argument("file")
@running.output
@click.option(
    "--keep-method",
    "kept",
    metavar="NAME",
    multiple=True,
    help="Keep this method and drop the others. Methods that only return metadata are kept too.",
)
@click.option("--join-weights", is_flag=True, help="Move the weights of the .ptd beside it into the program.")
@click.option(
    "--limit-context",
    type=int,
    metavar="TOKENS",
    help="Shorten the key-value caches of a language model to this many tokens.",
)
@click.option("--extract", is_flag=True, help="Move delegate blobs into segments.")
@click.option(
    "--alignment",
    type=int,
    metavar="BYTES",
    help="Move delegate blobs into segments, and align every segment to this many bytes.",
)
@click.option("--blobs-only", is_flag=True, help="Apply --alignment only to the delegates' blobs.")
@click.option("--force", is_flag=True, help="Allow an alignment below the one that a backend needs.")
@click.option("--inline", is_flag=True, help="Move delegate blobs out of segments and into the FlatBuffer.")
@click.option("--replan-memory", is_flag=True, help="Pack planned tensors into smaller arenas.")
@click.option("--deduplicate", is_flag=True, help="Store identical data once.")
@click.option("--split-weights", is_flag=True, help="Move the weights into a .ptd beside the result.")
@running.inputs
@running.python
@running.command
@running.no_verify
@options.overwrite
def rewrite(
    file: str,
    output: str | None,
    kept: tuple[str, ...],
    join_weights: bool,
    limit_context: int | None,
    extract: bool,
    alignment: int | None,
    blobs_only: bool,
    force: bool,
    inline: bool,
    replan_memory: bool,
    deduplicate: bool,
    split_weights: bool,
    inputs: tuple[str, ...],
    no_verify: bool,
    overwrite: bool,
    **runner: Any,
) -> None:
    """Rewrite a .pte without exporting it again. The chosen rewrites run in the order listed.

    The result is verified on the real runtime. If the outputs differ, nothing is written and the status is 1.
    """
    from lowerlens import pte
    from lowerlens.models.rewrite import chained

    if join_weights and split_weights:
        raise UsageError("Weights can be joined or split, not both.")
    if extract and inline:
        raise UsageError("Delegate blobs can be extracted or inlined, not both.")
    extraction = {"segment_alignment": alignment, "blobs_only": blobs_only, "force": force}
    rewrites: list[tuple[bool, Any, dict[str, Any]]] = [
        (bool(kept), pte.keep_methods, {"methods": kept}),
        (join_weights, pte.join_weights, {}),
        (limit_context is not None, pte.limit_context, {"tokens": limit_context}),
        (extract or alignment is not None, pte.extract_delegate_segments, extraction),
        (inline, pte.inline_delegate_segments, {}),
        (replan_memory, pte.replan_memory, {}),
        (deduplicate, pte.deduplicate, {}),
        (split_weights, pte.split_weights, {}),
    ]
    if not any(wanted for wanted, _, _ in rewrites):
        raise UsageError(
            "Choose a rewrite: --deduplicate, --extract, --inline, --join-weights, --keep-method, --limit-context, "
            "--replan-memory or --split-weights."
        )
    program, results = options.open_file(file), list[Any]()
    for wanted, run, arguments in rewrites:
        if wanted:
            results.append(run(results[-1] if results else program, **arguments))
            say(f"{run.__name__}: {results[-1].headline}")
    running.verify(whole := chained(results), not no_verify, inputs, runner)
    running.save(whole, output, overwrite)


@click.command(context_settings={"show_default": True})
@click.argument("baseline")
@click.argument("candidate")
@click.option("-o", "--out", metavar="FOLDER", required=True, help="Where baseline/ and candidate/ are written.")
@running.processes
@running.settle
@click.option("--runs", metavar="N", default=30, help="How many times a process runs each method.")
@running.inputs
@click.option("--method", metavar="NAME", multiple=True, help="A method to run. By default, all are run.")
@click.option("--tokens", metavar="N", type=int, help="The length of a language model's prompt.")
@click.option("--values", is_flag=True, help="Also record one run of each method with its tensors, for `accuracy`.")
@click.option("--threads", metavar="N", default=1, help="The size of the runtime's thread pool.")
@running.python
@running.command
@click.option("--timeout", "timeout_s", metavar="SECONDS", default=600.0, help="How long one process may take.")
@click.option("--baseline-with", metavar="FILE", multiple=True, help=_WITH.format("baseline"))
@click.option("--candidate-with", metavar="FILE", multiple=True, help=_WITH.format("candidate"))
@click.option("--no-progress", is_flag=True, help="Show no progress, even in a terminal.")
@options.overwrite
def record(
    baseline: str,
    candidate: str,
    baseline_with: tuple[str, ...],
    candidate_with: tuple[str, ...],
    inputs: tuple[str, ...],
    method: tuple[str, ...],
    no_progress: bool,
    **settings: Any,
) -> None:
    """Run two .pte files in turns, and write the folders of traces that `review` takes.

    A --command must write {trace}. It can be given {program}, {data}, {method}, {runs}, {threads}, {inputs},
    {input_files}, {side}, {process} and, with --values, {debug_buffer}. One with {method} is started once for each
    method.
    """
    with running.runner_output():
        folders = lowerlens.record(
            [baseline, *baseline_with],
            [candidate, *candidate_with],
            inputs=running.given(inputs),
            method=method or None,
            progress=False if no_progress else None,
            **settings,
        )
    recorded = counted(len(list(folders[0].glob("*.etdp"))), "process", "processes")
    quoted = subprocess.list2cmdline(folders) if sys.platform == "win32" else shlex.join(map(str, folders))
    say(f"Recorded {recorded} on each side. Next: lowerlens review {quoted}")
