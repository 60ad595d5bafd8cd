"""A gate passes only on evidence: take any piece away from a passing result, and it no longer passes."""

import ast
import json
import random
import shutil
from functools import cache

import numpy as np
import pytest

import lowerlens as ll
from common import ROOT, cli, path_of, rows, written_trace
from corpus import GOLDEN
from lowerlens.base.finding_codes import CODES

PROGRAM = GOLDEN / "executorch/pte/multi_method.pte"
METHODS = ("forward", "encode", "decode")
SPEEDS = {"baseline": (0.995, 1.001, 1.01), "candidate": (0.99, 1, 1.012)}


@cache
def recorded():
    """For each method of a real trace, the events of one run."""
    program = ll.load(PROGRAM)
    trace = ll.load(path_of("multi_method.etdp"), program=program)
    found = {}
    for method in METHODS:
        run = trace.runs["run"][trace.runs["executes"] & (trace.runs["method"] == method)].iloc[-1]
        events = trace.events.query(f"run == {run} and kind != 'backend'")
        found[method] = rows(events, "name", "instruction", "start_ns", "duration_ns")
    return found


def writer_of(methods, speed=1.0, outputs=None, logs_inside=False):
    """`outputs` has the outputs of each run."""
    writer = ll.etdump.Writer()
    for number, method in enumerate(methods):
        writer.block("Execute")
        events = recorded()[method]
        for name, instruction, start, duration in events:
            start, end = (number * 10**9 + int(speed * (each - events[-1][2])) for each in (start, start + duration))
            writer.log_profile(name, start, end, instruction=instruction)
        if logs_inside:
            writer.log_value(np.ones(4, np.float32), instruction=0)
        for output in outputs[number] if outputs else ():
            writer.log_value(output, output=True)
    return writer


def record(root, timed):
    """The folders of a recording, whose runner hands back the trace that `timed(side, speed)` writes."""
    for side, speeds in SPEEDS.items():
        for process, speed in enumerate(speeds, 1):
            (root / f"{side}.{process}.etdp").write_bytes(timed(side, speed).to_bytes())
    command = ["cp", f"{root}/{{side}}.{{process}}.etdp", "{trace}"]
    return ll.record(PROGRAM, PROGRAM, root / "out", len(speeds), command=command, progress=False)


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    folders = record(tmp_path_factory.mktemp("recording"), lambda _, speed: writer_of(sorted(METHODS * 4), speed))
    review = ll.review(*folders, budgets={"time": "5%", "size": "0"})
    assert review.passed
    assert set(review.evidence["subject"]) >= {"recorded files", "method", "traces", "programs", "verdict"}
    return folders[0].parent


def passes(gate, *sides, **options):
    try:
        return gate(*sides, **options).passed
    except ll.LowerlensError:
        return False


def cut(path, chance):
    data = path.read_bytes()
    path.write_bytes(data[: chance.randrange(len(data) // 2)])


def of_a_recording(side, other, chance):
    """What only a recording's list of files can show."""
    trace, [program] = chance.choice(sorted(side.glob("*.etdp"))), side.glob("*.pte")
    return {"a trace is missing": trace.unlink, "the program is missing": program.unlink}


def of_any_traces(side, other, chance):
    traces, [program] = sorted(side.glob("*.etdp")), side.glob("*.pte")
    trace, method = chance.choice(traces), chance.choice(METHODS)

    def rewrite(paths, methods, **options):
        for at, path in enumerate(paths):
            path.write_bytes(writer_of(methods, 1 + at / 300, **options).to_bytes())

    return {
        "a trace is cut off": lambda: cut(trace, chance),
        "the program is cut off": lambda: cut(program, chance),
        "the program is another": lambda: shutil.copyfile(ll.sample("cond.pte"), program),
        "a trace is a copy": lambda: shutil.copyfile(traces[traces.index(trace) - 1], trace),
        "a trace is the other side's": lambda: shutil.copyfile(other / trace.name, trace),
        "two traces are joined in one file": lambda: trace.write_bytes(trace.read_bytes() * 2),
        "one trace is left": lambda: [each.unlink() for each in traces if each != trace],
        "the side is empty": lambda: [each.unlink() for each in traces],
        "a process lacks a method": lambda: rewrite([trace], [method] * 4),
        "a side lacks a method": lambda: rewrite(traces, [method] * 4),
        "both sides lack a method": lambda: rewrite([*traces, *other.glob("*.etdp")], [method] * 4),
        "a process logs tensors": lambda: rewrite([trace], sorted(METHODS * 4), logs_inside=True),
        "all log tensors": lambda: rewrite([*traces, *other.glob("*.etdp")], sorted(METHODS * 4), logs_inside=True),
    }


@pytest.mark.parametrize(("damages", "count"), [(of_a_recording, 2), (of_any_traces, 13)])
@pytest.mark.slow
def test_a_review_that_lacks_any_piece_of_its_evidence_does_not_pass(damages, count, recording, tmp_path):
    chance, passing = random.Random(0), []
    for number in range(count):
        hidden = shutil.ignore_patterns(".*") if damages is of_any_traces else None
        root = shutil.copytree(recording, tmp_path / str(number), ignore=hidden)
        sides = [root / name for name in SPEEDS]
        known = damages(*chance.sample(sides, 2), chance)
        assert len(known) == count
        assert number or ll.review(*sides).passed
        name, damage = list(known.items())[number]
        damage()
        passing += [name] * passes(ll.review, *sides)
    assert passing == []


def test_a_method_that_neither_side_ran_is_named_and_can_be_done_without(tmp_path):
    program = ll.load(PROGRAM)
    sides = [
        [ll.load(writer_of(["decode"] * 4, speed).to_bytes(), program=program) for speed in speeds]
        for speeds in SPEEDS.values()
    ]
    review = ll.review(*sides, allow_inconclusive=True)
    assert not review.passed
    assert rows(review.evidence.query("seen < needed"), "name", "side") == [
        (name, side) for side in SPEEDS for name in ("forward", "encode")
    ]
    assert ll.review(*sides, method="decode").passed
    assert not ll.review(*sides, method="decoed").passed


def logged_outputs():
    chance = np.random.default_rng(0)
    return [[chance.normal(size=6).astype(np.float32), 7] for _ in LOGGED]


LOGGED = ("forward", "decode", "decode", "encode")


def logged_side(folder, methods=LOGGED, outputs=None):
    folder.mkdir()
    writer_of(methods, outputs=outputs or logged_outputs()).save(folder / "model.etdp", folder / "model.bin")
    shutil.copyfile(PROGRAM, folder / "model.pte")
    return folder


def changed(run, change):
    outputs = logged_outputs()
    outputs[run] = change(outputs[run])
    return {"outputs": outputs}


def without(run):
    return {
        "methods": LOGGED[:run] + LOGGED[run + 1 :],
        "outputs": logged_outputs()[:run] + logged_outputs()[run + 1 :],
    }


RUN_DAMAGES = {
    "is missing": without,
    "logged nothing": lambda run: changed(run, lambda _: []),
    "lacks a tensor": lambda run: changed(run, lambda each: each[1:]),
    "lacks a number": lambda run: changed(run, lambda each: each[:1]),
    "has another number": lambda run: changed(run, lambda each: [each[0], 9]),
    "has another size": lambda run: changed(run, lambda each: [each[0][:3], 7]),
    "has a NaN": lambda run: changed(run, lambda each: [np.append(each[0][:5], np.float32("nan")), 7]),
}


@pytest.mark.parametrize("damage", RUN_DAMAGES)
@pytest.mark.slow
def test_an_accuracy_in_which_any_run_is_damaged_does_not_pass(damage, tmp_path):
    whole = logged_side(tmp_path / "whole")
    assert ll.accuracy(whole, logged_side(tmp_path / "again"), min_sqnr_db=40).passed
    for run in range(len(LOGGED)):
        sides = [whole, logged_side(tmp_path / str(run), **RUN_DAMAGES[damage](run))]
        assert not passes(ll.accuracy, *sides[:: (-1) ** run], min_sqnr_db=40), run


@pytest.mark.parametrize("name", ["model.etdp", "model.bin", "model.pte"])
def test_an_accuracy_with_any_file_cut_off_does_not_pass(name, tmp_path):
    sides = logged_side(tmp_path / "old"), logged_side(tmp_path / "new")
    cut(sides[1] / name, random.Random(0))
    assert not passes(ll.accuracy, *sides)


@pytest.mark.parametrize("damage", ["is missing", "logged nothing", "lacks a tensor"])
def test_what_both_sides_of_an_accuracy_lack_is_still_lacking(damage, tmp_path):
    sides = [logged_side(tmp_path / name, **RUN_DAMAGES[damage](0)) for name in ("old", "new")]
    accuracy = ll.accuracy(*sides)
    assert not accuracy.passed
    assert "forward" in accuracy.to_markdown()
    assert cli("accuracy", *sides).exit_code == 2
    assert cli("accuracy", *sides, "--method", "decode").exit_code == 0


def test_a_fault_in_a_later_run_of_a_second_method_is_found(tmp_path):
    sides = logged_side(tmp_path / "old"), logged_side(tmp_path / "new", **changed(2, lambda each: [each[0] * 2, 7]))
    accuracy = ll.accuracy(*sides, min_sqnr_db=40)
    assert rows(accuracy.outputs.query("sqnr_db < 40"), "method", "run", "output", "sqnr_db") == [("decode", 2, 0, 0)]
    assert "of decode" in accuracy.headline
    assert cli("accuracy", *sides, "--min-sqnr", "40").exit_code == 1


def test_a_stored_review_keeps_what_was_allowed():
    sides = [[written_trace([("mm.out", time)])] for time in (1000, 1100)]
    for is_allowed in (False, True):
        stored = ll.review(*sides, allow_inconclusive=is_allowed).to_json()
        assert json.loads(stored)["passed"] is is_allowed
        assert ll.Review.from_json(stored.encode()).passed is is_allowed


def test_every_finding_is_made_from_a_declared_code_and_every_code_is_made():
    texts, undeclared = set(), []
    for path in (ROOT / "toolkit").rglob("*.py"):
        if path.name in ("finding_codes.py", "findings.py"):
            continue
        for node in ast.walk(ast.parse(path.read_text())):
            texts.add(node.value if isinstance(node, ast.Constant) else None)
            match node:
                case ast.Call(ast.Name("finding"), [ast.Constant(code), *_]) if code not in CODES:
                    undeclared.append(code)
                case ast.Call(ast.Name("Finding"), [_, _, *_]):
                    undeclared.append(f"{path.name}:{node.lineno}")
    assert undeclared == []
    # These are named by constants of findings.py.
    assert set(CODES) - texts == {"cut_off", "not_utf8", "joined", "not_joined", "companion_refused"}
