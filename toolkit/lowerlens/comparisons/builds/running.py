"""Run the builds that are programs of a runtime, in turns. Their format names the module that does that."""

import re
import tempfile
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from lowerlens.base.errors import UsageError
from lowerlens.base.finding_codes import Severity
from lowerlens.base.findings import Finding, finding
from lowerlens.base.units import listed
from lowerlens.comparisons.builds.opening import Build, BuildRun
from lowerlens.comparisons.outputs import kept_beside
from lowerlens.formats.table import format_of

_NO_RUNTIME = (
    "this Python has no ExecuTorch. Name one that has with python= (--python), or give another runner as command= "
    "(--command)"
)
# The arguments that are of use only to a run.
_FOR_A_RUN = ("inputs", "python", "command", "tokens")


def run_builds(
    builds: Sequence[Build], run: bool, ns_per_tick: float | None, options: Mapping[str, Any]
) -> tuple[list[Build], list[Finding]]:
    """`options` are the keywords of `record`. A build that has traces is not run again."""
    waiting = [each for each in builds if not each.traces]
    runnable = [each for each in waiting if format_of(each.artifact).records_in]
    named = [f"{name}=" for name in _FOR_A_RUN if options[name] is not None]
    if named and not (run and runnable):
        why = "no build is an ExecuTorch program without traces" if run else "run=False (--no-run) is given"
        raise UsageError(f"{listed(named)} would have no effect, since {why}.")
    others = [each for each in waiting if each not in runnable]
    findings = _not_run(others, "to compare the times of such programs, give their traces or profiles as the builds")
    if not (run and runnable):
        return list(builds), findings + _not_run(runnable, "run=False (--no-run) was given")
    runtime = import_module(str(format_of(runnable[0].artifact).records_in))
    if not runtime.can_run(options["python"], options["command"]):
        return list(builds), findings + _not_run(runnable, _NO_RUNTIME, "warning")
    sides = _sides(builds)
    plan = runtime.plan_recording({sides[each.name]: each.artifact for each in runnable}, **options)
    with tempfile.TemporaryDirectory(prefix="lowerlens-") as folder:
        recorded = runtime.run_builds(plan, Path(folder), with_peak=True)
        ran = {build.name: _as_run(build, each, ns_per_tick) for build, each in zip(runnable, recorded, strict=True)}
    if plan.seeded and any(each.outputs for each in ran.values()):
        message = (
            f"The inputs of {listed(map(repr, plan.seeded))} were only seeded, and real data can lose more or less "
            "accuracy."
        )
        findings.append(finding("inputs_seeded", f"{message} Give some as inputs= (--inputs)."))
    message = "The runner gave no outputs for an SQNR. A command needs {debug_buffer}, and {inputs} or {input_files}."
    findings += (
        finding("sqnr_unknown", message, name) for name, each in ran.items() if each.traces and each.outputs is None
    )
    if any(each.traces for each in ran.values()) and (given := [each.name for each in builds if each.traces]):
        message = f"The traces of {listed(given)} were not recorded in turns with the builds that ran here"
        findings.append(
            finding("times_apart", f"{message}. Their times are comparable only if the machine is the same.")
        )
    return [ran.get(each.name, each) for each in builds], findings


def _not_run(builds: Sequence[Build], cause: str, severity: Severity | None = None) -> list[Finding]:
    return [finding("not_run", f"Not run: {cause}.", each.name, severity=severity) for each in builds]


def _sides(builds: Sequence[Build]) -> dict[str, str]:
    """A command gets these as {side}, and its script may put that in a path or hand it to a shell."""
    names = [each.name for each in builds]
    is_plain = all(re.fullmatch(r"\w[\w.-]{0,63}", name, re.ASCII) for name in names)
    return {name: name if is_plain else f"build{number}" for number, name in enumerate(names, 1)}


def _as_run(build: Build, recorded: Any, ns_per_tick: float | None) -> Build:
    if recorded.error:
        # The message is written for a recording of two sides. Here its row names the build, and the others go on.
        named = f" of the {recorded.build.side}, {recorded.build.name},"
        return build._replace(
            run=BuildRun(str(recorded.error).replace(named, "").replace(" Nothing was recorded.", ""))
        )
    return build._replace(
        traces=recorded.open_traces(ns_per_tick),
        run=BuildRun(None, recorded.peak and recorded.peak.peak_bytes),
        outputs=kept_beside(map(str, recorded.traces)),
    )
