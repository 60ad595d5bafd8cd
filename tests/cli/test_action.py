"""The GitHub Action's steps, run as GitHub's runner runs them."""

import glob
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import lowerlens as ll
from common import ROOT
from lowerlens.wire.limits import NAMES, flag_of

pytestmark = pytest.mark.slow
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
SAMPLES = ll.sample("baseline").parent
REPLAY = shlex.join(["cp", f"{SAMPLES}/{{side}}/mobilenet.{{process}}.etdp", "{trace}"])
SIDES = {side: str(SAMPLES / side / "mobilenet.pte") for side in ("baseline", "candidate")}


def run_action(folder, variables=None, **inputs):
    """The job's exit status, its summary, and the names of the files that it kept. `variables` are the job's."""
    context = {f"inputs.{name}": inputs.pop(name, each.get("default", "")) for name, each in ACTION["inputs"].items()}
    assert not inputs
    context["github.action_path"] = str(ROOT)

    def filled(text):
        return re.sub(r"\$\{\{ (\S+) \}\}", lambda found: context[found[1]], text)

    summary, output, kept = folder / "summary", folder / "output", []
    job = os.environ | {"RUNNER_TEMP": str(folder), "GITHUB_STEP_SUMMARY": str(summary), "GITHUB_OUTPUT": str(output)}
    job["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{job['PATH']}"
    job |= variables or {}
    summary.touch()
    for step in ACTION["runs"]["steps"]:
        assert "if" not in step
        if "uses" in step:
            patterns = filled(step["with"]["path"]).splitlines()
            kept += [Path(each).name for pattern in patterns for each in glob.glob(pattern)]  # noqa: PTH207
            continue
        output.write_text("")
        environment = job | {name: filled(value) for name, value in step["env"].items()}
        bash = [shutil.which("bash"), "--noprofile", "--norc", "-e", "-o", "pipefail", "-c", filled(step["run"])]
        status = subprocess.run(bash, env=environment, cwd=folder).returncode
        for name, _, value in (line.partition("=") for line in output.read_text().splitlines()):
            context[f"steps.{step['id']}.outputs.{name}"] = value
        if status:
            break
    assert filled(ACTION["outputs"]["status"]["value"]) == str(status)
    return status, summary.read_text(), sorted(kept)


def test_a_regression_fails_the_job_after_the_summary_and_the_page_are_kept(tmp_path):
    status, summary, kept = run_action(tmp_path, **SIDES, command=REPLAY, processes="3")
    assert (status, kept) == (1, ["review.html", "review.json", "review.md"])
    assert "regressed" in summary.lower()


def test_a_change_within_its_budget_passes_and_inputs_stay_text(tmp_path):
    odd = shutil.copy(SIDES["candidate"], tmp_path / '-"; touch x; $(touch x).pte').name
    inputs = SIDES | {"candidate": odd, "command": REPLAY, "processes": "3", "time-budget": "500%"}
    status, _, kept = run_action(tmp_path, **inputs)
    assert (status, len(kept), (tmp_path / "x").exists()) == (0, 3, False)
    assert [step["name"] for step in ACTION["runs"]["steps"] if "${{" in step.get("run", "")] == []


def test_a_failed_recording_fails_the_job_with_its_reason_in_the_summary(tmp_path):
    status, summary, kept = run_action(tmp_path, **SIDES, command="sh -c 'echo \"<b>no device\"; exit 1' {trace}")
    assert (status, kept) == (2, [])
    assert "\n      | <b>no device\n" in summary


@pytest.mark.parametrize(("allowed", "status"), [("", 2), ("ture", 2), ("true", 0)])
def test_only_true_lets_an_inconclusive_review_pass(tmp_path, allowed, status):
    assert run_action(tmp_path, **SIDES, command=REPLAY, processes="1", **{"allow-inconclusive": allowed})[0] == status


def test_a_broken_ceiling_counts_before_a_floor_that_cannot_be_held(tmp_path):
    limits = {"max-size": "1kB", "min-sqnr": "30", "max-ram": "1GB", "loader": "mmap", "max-time": "1s\nforward=2s\n"}
    status, summary, kept = run_action(tmp_path, **SIDES, command=REPLAY, processes="1", **limits)
    assert (status, len(kept)) == (1, 6)
    assert re.search(
        "(?s)the floor cannot be checked.*Failed: the size is .* over 1 kB.*peak when mapped.*at most 2 s", summary
    )


def test_a_limit_reaches_the_commands(tmp_path):
    status, summary, _ = run_action(tmp_path, **SIDES, command=REPLAY, processes="1", **{"limit-depth": "0"})
    assert (status, "--limit-depth" in summary) == (2, True)
    assert {name for name in ACTION["inputs"] if name.startswith("limit-")} == {flag_of(name)[2:] for name in NAMES}


def test_the_summary_and_the_kept_files_hold_no_absolute_path(tmp_path):
    run_action(tmp_path, **SIDES, command=REPLAY, processes="3")
    kept = "".join(path.read_text() for path in tmp_path.glob("lowerlens-*/review.*"))
    failing = "sh -c 'echo $0 at /opt/private/runner.cpp:3; exit 1' {trace}"
    run_action(tmp_path, **SIDES, command=failing)
    _, summary, _ = run_action(tmp_path, baseline="/home/some one/old.pte", candidate=SIDES["candidate"])
    assert "at runner.cpp:3" in summary
    assert "old.pte: no such file" in summary
    assert [part for part in (str(tmp_path), str(SAMPLES), "private", "one/") if part in summary] == []
    assert kept and str(tmp_path) not in kept and str(SAMPLES) not in kept


def tools(folder, **scripts):
    """A PATH with these scripts and the few tools that the Action needs."""
    (folder := folder / "bin").mkdir()
    for name in ("cat", "mktemp", "sed"):
        (folder / name).symlink_to(shutil.which(name))
    for name, script in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    return {"PATH": str(folder)}


@pytest.mark.parametrize(
    ("scripts", "variables", "status"),
    [
        ({"python3": "exit 1"}, {}, 2),
        ({"lowerlens": "exit 1"}, {}, 70),
        ({"lowerlens": "exit 0"}, {"RUNNER_TEMP": "/dev/null"}, 2),
        ({"lowerlens": "exit 0"}, {"GITHUB_STEP_SUMMARY": "/dev/null/summary"}, 2),
    ],
    ids=["installing", "starting", "its folder", "its summary"],
)
def test_a_failure_of_the_action_is_no_regression(tmp_path, scripts, variables, status):
    assert run_action(tmp_path, tools(tmp_path, **scripts) | variables, **SIDES)[0] == status
