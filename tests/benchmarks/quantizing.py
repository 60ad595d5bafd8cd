"""Quantized pretrained models against their targets: python quantizing.py FOLDER [minilm] [tune] [smollm] [exhaustive]

It needs LOWERLENS_PEER_PYTHON, and exports into the folder the models that are not there yet. Times are CPU times.
"""

import itertools
import math
import os
import resource
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from scipy.special import log_softmax

import lowerlens as ll
from lowerlens.formats.executorch.optimizer.editing import file_size
from lowerlens.formats.executorch.pte.program import contents_of
from lowerlens.formats.executorch.quantizer.quantizing import Quantizer
from lowerlens.formats.executorch.quantizer.scoring import Scorer, cosine, decibels
from lowerlens.formats.executorch.runtime.bench import open_bench, plan_batches
from lowerlens.formats.executorch.runtime.runners import choose_runner
from lowerlens.models.precision import SCHEMES

PEER = os.environ["LOWERLENS_PEER_PYTHON"]
RUNNER = choose_runner(PEER, None)


def exported(folder, name):
    if not (path := folder / f"{name}.pte").exists():
        environment = os.environ | {"PATH": f"{Path(PEER).parent}{os.pathsep}{os.environ['PATH']}"}
        subprocess.run(
            [PEER, Path(__file__).with_name("pretrained_exports.py"), folder, name], check=True, env=environment
        )
    return path


def row(work, measured, target="", is_met=None):
    print(f"| {work} | {measured} | {target} | {'' if is_met is None else 'met' if is_met else 'MISSED'} |", flush=True)


def megabytes(program):
    return file_size(program) / 1e6


def cpu_seconds():
    return sum(os.times()[:4])


def minilm(folder):
    fast = ll.pte.optimize(exported(folder, "minilm"), python=PEER).after
    programs = {"float, optimized": fast, "PT2E's int8 export": ll.load(exported(folder, "minilm_pt2e"))}
    programs |= {scheme: ll.pte.quantize(fast, scheme).after for scheme in SCHEMES}
    calls = plan_batches(fast, folder / "minilm.npz", 1).calls
    with open_bench(fast, RUNNER, 600) as bench:
        times = dict(zip(programs, bench.times_ns(list(programs.values()), calls), strict=True))
        reference = [each[0].array() for each in bench.outputs(fast, calls, "reference")()]
        for name, program in programs.items():
            outputs = (each[0].array() for each in bench.outputs(program, calls, "trial")())
            least = min(map(cosine, reference, outputs))
            measured = f"{megabytes(program):.1f} MB, {times[name] / 1e6:.1f} ms, least cosine {least:.4f}"
            is_met = megabytes(program) <= 24 and least >= 0.998 and times[name] <= times["PT2E's int8 export"]
            row(f"MiniLM, {name}", measured, *(["24 MB, 0.998, as fast as PT2E", is_met] if name == "int8" else []))


def tune(folder):
    fast, batches = ll.pte.optimize(exported(folder, "minilm"), python=PEER).after, folder / "minilm.npz"
    plain = {scheme: ll.pte.quantize(fast, scheme) for scheme in ("int4", "int8")}
    figures = [each.verify(batches, PEER).outputs["sqnr_db"].min() for each in plain.values()]
    floor = round(np.mean(figures))
    for goal in ("size", "time"):
        start = cpu_seconds()
        best = ll.pte.tune(fast, batches, floor, goal=goal, python=PEER)
        seconds, is_smaller = cpu_seconds() - start, megabytes(best.after) < megabytes(plain["int8"].after)
        work = f"Tuning MiniLM for {goal} to {floor} dB, between {figures[0]:.1f} and {figures[1]:.1f}"
        measured = f"{seconds:.0f} s, {len(best.trials)} trials, {megabytes(best.after):.1f} MB. {best.headline}"
        row(work, measured, *(["300 s, smaller than int8", seconds < 300 and is_smaller] if goal == "size" else []))


def rewritten(path, scheme, search, result):
    """In a process of its own, for its peak. The record's copy is left out: it is several times the program."""
    start, small = time.process_time(), ll.pte.quantize(path, scheme, search=search)
    with Path(result).open("wb") as file:
        file.writelines(contents_of(small.after).container.file.chunks())
    return time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


def smollm(folder):
    path, found = exported(folder, "smollm"), {}
    original = ll.load(path)
    calls = plan_batches(original, folder / "smollm.npz", 1).calls[:8]

    def perplexity(bench, program):
        pairs = zip(calls, bench.outputs(program, calls, "trial")(), strict=True)
        chances = [
            log_softmax(logits.array()[0], -1)[np.arange(127), call.values[0][0, 1:]] for call, [logits] in pairs
        ]
        return math.exp(-np.mean(chances))

    with open_bench(original, RUNNER, 600) as bench:
        row("SmolLM2, float", f"{megabytes(original):.0f} MB, perplexity {(base := perplexity(bench, original)):.2f}")
        found["torchao"] = perplexity(bench, theirs := ll.load(exported(folder, "smollm_torchao")))
        row("SmolLM2, torchao's int4 export", f"{megabytes(theirs):.0f} MB, perplexity {found['torchao']:.2f}")
        for scheme, search in (("int8", True), ("int4", False), ("int4", True)):
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                seconds, peak = pool.submit(rewritten, path, scheme, search, result := folder / "small.pte").result()
            size, ours = megabytes(small := ll.load(result)), perplexity(bench, small)
            measured = f"{size:.1f} MB, perplexity {ours:.2f}, rewritten in {seconds:.1f} s and {peak:.0f} MB"
            targets = {
                "int8": (
                    "140 MB, within 2%, 10 s, 600 MB",
                    size <= 140 and ours <= 1.02 * base and seconds <= 10 and peak <= 600,
                ),
                "int4": ("91 MB, below torchao's", size <= 91 and ours < found["torchao"]),
            }
            row(
                f"SmolLM2, {scheme}{'' if search else ' without the search'}",
                measured,
                *(targets[scheme] if search else ()),
            )
            result.unlink()


def exhaustive(folder):
    """All 6,561 choices of int4, int8 and float for the eight layers of a small model, on all its batches."""
    quantizer = Quantizer(ll.load(path := exported(folder, "stack"), etrecord=folder / "stack.etrecord"))
    batches, names, tried = (
        plan_batches(quantizer.joined, folder / "stack.npz", 1),
        [each.name for each in quantizer.layers],
        [],
    )
    with open_bench(quantizer.bare, RUNNER, 600) as bench:
        scorer = Scorer(bench, quantizer.bare, batches, None)
        for schemes in itertools.product(("int4", "int8", None), repeat=len(names)):
            trial = quantizer.trial(dict(zip(names, schemes, strict=True)))
            tried.append(
                (file_size(trial), decibels(scorer.score(trial, range(len(batches.calls))).worst_noise), schemes)
            )
    sizes, excesses = {schemes: size for size, _, schemes in tried}, []
    for floor in np.linspace(tried[0][1] + 0.5, max(db for _, db, each in tried if None not in each) + 6, 12):
        best = ll.pte.tune(path, folder / "stack.npz", floor, schemes=["int4", "int8"], python=PEER)
        excesses.append(
            sizes[tuple(map(best.scheme.get, names))] / min(size for size, db, _ in tried if db >= floor) - 1
        )
    measured = f"the very smallest at {excesses.count(0)} of 12 floors, and at most {max(excesses):.1%} larger"
    row("Tuning eight layers, against all choices", measured)


if __name__ == "__main__":
    print("| Work | Measured | Target | |")
    for each in sys.argv[2:] or ("minilm", "tune", "smollm", "exhaustive"):
        globals()[each](Path(sys.argv[1]))
