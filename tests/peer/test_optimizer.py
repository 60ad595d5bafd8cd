"""Random exports give the same bytes on the real runtime when they are optimized, and a planted fault shows.

LOWERLENS_OPTIMIZED_EXPORTS asks for more exports than the few that have every kind of block. LOWERLENS_KEPT_EXPORTS
names a folder that keeps them for the next run.
"""

import json
import os
import pickle
import subprocess
from collections import Counter
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import lowerlens as ll
from common import ROOT
from executorch_peer import PEER, needs_peer, peer_environment
from lowerlens.cli import main
from lowerlens.formats.executorch.optimizer.pipeline import PASSES
from lowerlens.formats.executorch.runtime import outputs
from lowerlens.formats.executorch.runtime.runners import Ending

pytestmark = needs_peer

COUNT = int(os.environ.get("LOWERLENS_OPTIMIZED_EXPORTS", "5"))
KEPT = os.environ.get("LOWERLENS_KEPT_EXPORTS")
EXACT_PASSES = [name for name in PASSES if name != "delegation"]
LEAST_DB = 60


class Peer:
    """Exports by their numbers, and what the runtime gives for them and for their rewrites."""

    def __init__(self, process, folder):
        self.process, self.folder, self.exports = process, folder, Path(KEPT or folder)
        self.exports.mkdir(exist_ok=True)
        self.programs, self.expected = {}, {}
        # By the pass or other label, the exports that it changed.
        self.changed = Counter()

    def ask(self, *words):
        print(json.dumps(words, default=str), file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        assert answer, "The peer has ended."
        return json.loads(answer)

    def export(self, number):
        path = self.exports / f"{number}.pte"
        if not path.exists() and (error := self.ask("export", number, path, path.with_suffix(".calls"))):
            print(f"{number} was not exported: {error}")
        elif expected := self.outputs(number, path):
            self.programs[number], self.expected[number] = ll.load(path), expected

    def outputs(self, number, path):
        """The dtype, shape and bytes of each output of each call. None if the program fails."""
        status = self.ask("outputs", self.exports / f"{number}.calls", path, result := self.folder / "outputs")
        return None if status else pickle.loads(result.read_bytes())

    def run_process(self, words, threads, log, limit_s):
        status = self.ask("script", log, *words[1:])
        return Ending(status, f"exited with status {status}." if status else None)

    def wrong_rewrites(self, label, **options):
        """Each export's number, with its rewrite, if that fails or gives other outputs."""
        is_exact = options.get("exact", True)
        for number, program in self.programs.items():
            rewrite = ll.pte.optimize(program, python=PEER, **options)
            if len(rewrite.changes):
                self.changed[label] += 1
                found = self.outputs(number, rewrite.after.save(self.folder / "after.pte", overwrite=True))
                if not (found == self.expected[number] if is_exact else is_close(found, self.expected[number])):
                    yield number, rewrite


def is_close(found, expected):
    if found is None or [each[:2] for each in found] != [each[:2] for each in expected]:
        return False
    ours, theirs = ([np.frombuffer(data, dtype).astype(float) for dtype, _, data in side] for side in (found, expected))
    pairs = zip(ours, theirs, strict=True)
    return all(np.sum((new - old) ** 2) <= np.sum(old**2) / 10 ** (LEAST_DB / 10) for new, old in pairs)


@pytest.fixture(scope="module")
def peer(tmp_path_factory):
    command = [PEER, Path(__file__).with_name("optimizer_side.py")]
    with (
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=peer_environment()
        ) as process,
        pytest.MonkeyPatch.context() as patch,
    ):
        peer = Peer(process, tmp_path_factory.mktemp("optimizer"))
        # The runner's own script then runs in a fork of the peer, and need not start torch each time.
        patch.setattr(outputs, "run_process", peer.run_process)
        for number in range(COUNT):
            peer.export(number)
        yield peer
    print(f"Of {COUNT} exports {len(peer.programs)} ran. Changed: {dict(peer.changed)}")


def test_most_exports_run_and_give_finite_numbers(peer):
    """NaN everywhere would be the same before and after any fault."""
    assert len(peer.programs) >= 0.8 * COUNT
    for number, expected in peer.expected.items():
        assert all(np.isfinite(np.frombuffer(data, dtype)).all() for dtype, _, data in expected), number


@pytest.mark.parametrize("name", [*EXACT_PASSES, "all"])
def test_passes_change_programs_and_keep_every_bit(peer, name):
    assert [number for number, _ in peer.wrong_rewrites(name, passes=None if name == "all" else name)] == []
    assert peer.changed[name]


@pytest.mark.parametrize("passes", ["delegation", None])
def test_inexact_passes_change_only_the_last_bits(peer, passes):
    label = passes or "all, inexact"
    assert [number for number, _ in peer.wrong_rewrites(label, exact=False, passes=passes)] == []
    assert peer.changed[label]


@pytest.mark.parametrize("passes", [[], None])
def test_a_shorter_static_cache_gives_the_same_numbers_up_to_its_last_position(peer, passes):
    """Also once the guard has been replaced. The prefill fills 12 of the 13 positions."""
    program = ll.pte.optimize(ROOT / "tests/data/golden/models/llama_methods_xnnpack.pte", passes=passes)
    assert ll.pte.limit_context(program, 13).verify(python=PEER, min_sqnr_db=120).passed


def overlapping(replanned):
    def faulty(buffers, *rest):
        result, report = replanned(buffers, *rest)
        return result.assign(offset_bytes=result["offset_bytes"] // 32 * 16), report

    return faulty


# For each pass, a function of a module and what makes a faulty one of it.
FAULTS = {
    # An update of state counts as dead.
    "dead_work": ("optimizer.passes.dead_work", "is_dead", lambda _: lambda node: node.name == "update_cache"),
    "copies": (
        "optimizer.passes.copies",
        "keeps_order",
        lambda keeps_order: lambda node: keeps_order(node) or node.name == "permute_copy",
    ),
    # The first of two permutes is forgotten.
    "permutes": (
        "optimizer.passes.permutes",
        "_permute",
        lambda permute: lambda like, source, order: permute(like, source, tuple(sorted(order))),
    ),
    # Scales are not compared.
    "conversions": ("optimizer.passes.conversions", "_scaling", lambda scaling: lambda *both: bool(scaling(*both))),
    # An update between two reads is overlooked.
    "repeats": ("optimizer.passes.repeats", "is_unchanged", lambda _: lambda *_: True),
    "constant_work": ("optimizer.arrays", "constant", lambda constant: lambda array: constant(np.zeros_like(array))),
    "attention_guard": ("optimizer.passes.attention_guard", "_hides_no_row", lambda _: lambda mask: True),
    # The factor is off by its last bit.
    "scalings": (
        "optimizer.passes.scalings",
        "number",
        lambda number: lambda factor: number(np.nextafter(np.float32(factor), np.float32(1))),
    ),
    "delegation": (
        "optimizer.passes.delegation",
        "_fully_connected",
        lambda connect: lambda node, source, weight, bias: connect(node, source, weight, None),
    ),
    # A call joins another, though it needs a kernel that stands between them.
    "calls": ("optimizer.passes.calls", "_viewed", lambda _: lambda value, call: type(value)()),
    "memory": ("rewrites.replan_memory", "replanned", overlapping),
    # Only sizes are compared.
    "deduplicate": (
        "rewrites.deduplicate",
        "first_copies",
        lambda _: lambda extents: [[each.size for each in extents].index(extent.size) for extent in extents],
    ),
}


def plant_fault(monkeypatch, name):
    where, function, spoil = FAULTS[name]
    module = import_module(f"lowerlens.formats.executorch.{where}")
    monkeypatch.setattr(module, function, spoil(getattr(module, function)))


def first_wrong(peer, name):
    return next(peer.wrong_rewrites("faulty", exact=name != "delegation", passes=name), None)


@pytest.mark.parametrize("name", PASSES)
def test_a_fault_in_a_pass_shows_and_fails_verification(peer, monkeypatch, name):
    plant_fault(monkeypatch, name)
    wrong = first_wrong(peer, name)
    assert wrong
    assert not wrong[1].verify(python=PEER).passed


def test_the_command_writes_a_sound_result_and_no_faulty_one(peer, monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        plant_fault(patch, "scalings")
        number, _ = first_wrong(peer, "scalings")
        words = ["optimize", str(peer.exports / f"{number}.pte"), "-o", str(tmp_path / "fast.pte"), "--python", PEER]
        refused = CliRunner().invoke(main, words, catch_exceptions=False)
    assert (refused.exit_code, list(tmp_path.iterdir())) == (1, [])
    assert "Nothing was written." in refused.output
    assert CliRunner().invoke(main, words, catch_exceptions=False).exit_code == 0
    assert peer.outputs(number, tmp_path / "fast.pte") == peer.expected[number]
