"""The manual's examples that need ExecuTorch, jax or a device. `tests/test_docs.py` runs the others."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import lowerlens as ll
from common import ROOT, blocks, read_json
from executorch_peer import BORROW_PACKAGES, PEER, needs_peer
from tpu_report import TPU_REPORT

EXPORT = """
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
import lowerlens as ll

model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.ReLU(), torch.nn.Linear(16, 4)).eval()
inputs = (torch.randn(2, 8),)
exported = torch.export.export(model, inputs)
built = to_edge_transform_and_lower(exported, generate_etrecord=True).to_executorch()
built.save("model.pte")
built.get_etrecord().save("model.etrecord")
"""
AGREES = """
assert accuracy.first_divergence is None and {"0", "1", "2"} <= set(accuracy.points["module"]), accuracy.points
assert ll.accuracy({"output": model(*inputs)}, "model.etdp", min_sqnr_db=100).passed
"""
TRAINING = """
import os, jax
import lowerlens as ll

loss = jax.named_call(lambda weight, batch: jax.numpy.tanh(batch @ weight).sum(), name="dense")
train_step = jax.jit(lambda state, batch: state - 0.1 * jax.grad(loss)(state, batch))
state = batch = jax.numpy.ones((64, 64))
jax.block_until_ready(train_step(state, batch))
for side in ("baseline", "candidate"):
    os.mkdir(side)
"""
# These stand in for a runner and a phone. Each fails unless it is called as the real one must be.
RUNNER = f"""#!/bin/sh
echo "$@" >>"$CALLS"
exec {shlex.join([sys.executable, str(ROOT / "tests/support/executor_runner.py")])} "$@"
"""
ADB = """#!/bin/sh
on_phone() { echo "$1" | sed "s|/data/local/tmp|$PHONE|g"; }
case $1 in
    push) cp "$2" "$(on_phone "$3")";;
    pull) cp "$(on_phone "$2")" "$3";;
    shell) sh -c "$(on_phone "$2")";;
esac
"""


def run_commands(commands, folder, **environment):
    path = os.pathsep.join([str(folder), str(Path(sys.executable).parent), os.environ["PATH"]])
    subprocess.run(["sh", "-ec", commands], cwd=folder, env=os.environ | environment | {"PATH": path}, check=True)


def assert_prints_what_it_shows(page, folder, setup=""):
    [example], [shown] = blocks(page, "py"), blocks(page, "text")
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    printed = subprocess.check_output([sys.executable, "-c", f"{setup}\n{example}"], cwd=folder, env=environment)
    assert printed.decode().split() == shown.split()


def test_no_page_has_such_an_example_that_is_not_run_here():
    counts = {page.name: len(blocks(page, "(?:py|console)")) for page in (ROOT / "docs").glob("*.md")}
    assert {name: count for name, count in counts.items() if count} == {
        "files.md": 2,
        "accuracy.md": 2,
        "addresses.md": 1,  # Its addresses are placeholders.
        "jax.md": 2,  # The first in jax_live.py.
        "jax-gpu.md": 2,  # These need the CUDA plugin, and are not run.
        "jax-out-of-memory.md": 1,
        "jax-recompiles.md": 1,
        "jax-reviews.md": 1,
        "checking.md": 2,
        "gating.md": 1,
        "quantizing.md": 1,  # In test_quantizer.py.
        "tuning.md": 2,  # In test_quantizer.py.
        "recording.md": 2,
        "runners.md": 2,
    }


@needs_peer
def test_a_trace_and_its_tensors_are_recorded_and_agree_with_pytorch(tmp_path):
    script = "\n".join(
        [BORROW_PACKAGES, EXPORT, *blocks("docs/files.md", "py"), *blocks("docs/accuracy.md", "py"), AGREES]
    )
    subprocess.run([PEER, "-c", script], cwd=tmp_path, check=True)
    assert ll.load(tmp_path / "run.etdp", program=tmp_path / "model.pte").runs["executes"].sum() == 30


@pytest.mark.skipif(not find_spec("jax"), reason="jax is not installed")
def test_a_training_loop_is_profiled_and_reviewed(tmp_path):
    (_, profile), [review] = blocks("docs/jax.md", "py"), blocks("docs/jax-reviews.md", "py")
    sides = [f"{profile}\nos.rename('profile', '{side}/profile')" for side in ("baseline", "candidate")]
    script = "\n".join([TRAINING, *sides, f"assert 'dense' in set({review.strip()}['module'])"])
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=os.environ | {"JAX_PLATFORMS": "cpu"}, check=True)
    assert len(ll.load(tmp_path / "baseline/profile").runs) == 20


@pytest.mark.skipif(not find_spec("jax"), reason="jax is not installed")
def test_a_training_step_is_checked(tmp_path):
    script = "\n".join([TRAINING, *blocks("docs/checking.md", "py"), "test_the_step_fits()"])
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=os.environ | {"JAX_PLATFORMS": "cpu"}, check=True)


@pytest.mark.skipif(not find_spec("jax"), reason="jax is not installed")
def test_an_out_of_memory_error_is_loaded_as_it_was_caught(tmp_path):
    failing = f"state = batch = None\ndef train_step(state, batch): raise jax.errors.JaxRuntimeError({TPU_REPORT!r})"
    assert_prints_what_it_shows("docs/jax-out-of-memory.md", tmp_path, f"import jax, lowerlens as ll\n{failing}")


@pytest.mark.skipif(not find_spec("jax"), reason="jax is not installed")
def test_a_recompile_is_explained(tmp_path):
    assert_prints_what_it_shows("docs/jax-recompiles.md", tmp_path)


@needs_peer
def test_two_builds_are_recorded_and_reviewed(tmp_path):
    shutil.copy(ll.sample("bert.pte"), tmp_path / "old.pte")
    shutil.copy(ll.sample("bert_eager.pte"), tmp_path / "new.pte")
    (tmp_path / "venvs").mkdir()
    (tmp_path / "venvs/executorch").symlink_to(Path(PEER).parent.parent)
    # One process a side cannot give a verdict, so a busy machine cannot fail a review that allows that.
    record, review = blocks("docs/recording.md", "console")[0].splitlines()
    run_commands(
        f"{record} --processes 1\n{review} --allow-inconclusive --json review.json", tmp_path, HOME=str(tmp_path)
    )
    assert ll.Review.from_json(tmp_path / "review.json").verdict == "inconclusive"
    same_record, gate = blocks("docs/gating.md", "console")[0].split("\n", 1)
    assert same_record == record
    run_commands(f"(set +e\n{gate}) || [ $? = 2 ]", tmp_path)
    assert re.search(r"Inconclusive.*Passed: the RAM", (tmp_path / "report.md").read_text(), re.DOTALL)


@needs_peer
def test_the_readmes_faster_program_keeps_its_bits_and_runs_the_ops_of_its_bundled_traces():
    fast = ll.pte.optimize(ll.sample("bert.pte"))
    assert fast.verify(python=PEER).passed
    today = ll.profile(fast, python=PEER, runs=5).events.query("run == run.max()")["name"].tolist()
    for path in ll.sample("optimized").iterdir():
        assert ll.load(path).events.query("run == run.max()")["name"].tolist() == today


@needs_peer
def test_a_program_is_profiled_and_checked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, copies in (("bert.pte", ["model.pte", "old.pte"]), ("bert_eager.pte", ["new.pte"])):
        for copy in copies:
            shutil.copy(ll.sample(name), copy)
    [example], names = blocks("docs/recording.md", "py"), {"ll": ll, "PEER": PEER}
    exec(example.replace('"model.pte")', '"model.pte", python=PEER)'), names)
    assert ll.load("model.etdp").runs["executes"].sum() == 30
    if sys.platform == "linux":
        assert 0 < names["trace"].measured_peak_bytes < 10 * names["trace"].estimated_ram.peak_bytes
    (tmp_path / "venvs").mkdir()
    (tmp_path / "venvs/executorch").symlink_to(Path(PEER).parent.parent)
    # One process cannot show a time, so the outcome does not depend on the machine.
    [command] = blocks("docs/checking.md", "console")
    run_commands(f"{command.strip()} --processes 1 --json check.json || [ $? = 2 ]", tmp_path, HOME=str(tmp_path))
    assert [each["outcome"] for each in read_json(tmp_path / "check.json")["limits"]] == ["unknown", "passed"]


@pytest.mark.parametrize("example", [0, 1], ids=["runner", "phone"])
@pytest.mark.parametrize(
    ("program", "options", "methods"),
    [
        (ROOT / "tests/data/executorch/named_inputs.pte", "--method keyed --method scalars", ["keyed", "scalars"]),
        (ll.sample("llama.pte"), "--tokens 8", ["forward"]),
        (ll.sample("mlp_external.pte"), "", ["forward"]),
    ],
    ids=["methods and scalars", "short prompt", "data file"],
)
def test_the_commands_for_other_runners_hand_over_what_they_need(example, program, options, methods, tmp_path):
    commands, on_phone = blocks("docs/runners.md", "console")
    for side in ("old", "new"):
        for path in filter(Path.exists, (program, program.with_suffix(".ptd"))):
            shutil.copy(path, tmp_path / f"{side}{path.suffix}")
    (phone := tmp_path / "phone").mkdir()
    scripts = {"executor_runner": RUNNER, "phone/executor_runner": RUNNER, "adb": ADB, "on_phone.sh": on_phone}
    for name, script in scripts.items():
        (tmp_path / name).write_text(script)
        (tmp_path / name).chmod(0o755)
    command = commands.replace("\\\n", "").splitlines()[example]
    run_commands(
        f"{command} --processes 1 --runs 3 {options}", tmp_path, CALLS=str(tmp_path / "calls"), PHONE=str(phone)
    )
    calls = (tmp_path / "calls").read_text().splitlines()
    assert len(calls) == 2 * len(methods)
    assert all(re.search(r"--inputs=\S", call) for call in calls)
    runs = ll.load(tmp_path / "traces/candidate/new.1.etdp", program=program).runs
    assert runs.loc[runs["executes"], "method"].tolist() == [name for name in methods for _ in range(3)]
