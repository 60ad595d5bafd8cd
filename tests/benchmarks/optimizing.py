"""Programs before and after `optimize`, against their targets: python optimizing.py [--pretrained FOLDER] [PROGRAM...]

It needs LOWERLENS_CORPUS and LOWERLENS_PEER_PYTHON, and prints Markdown tables. FOLDER has minilm, minilm_dynamic and
smollm from `pretrained_exports.py`. Further programs get `exact=False` if their names end in `:inexact`.
"""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from run import CORPUS, HERE, at_most, cell, inputs, once

import lowerlens as ll
from lowerlens.formats.executorch.runtime import builds, calls, runtime_script, signatures

PEER = os.environ["LOWERLENS_PEER_PYTHON"]
# Differences under a tenth are noise.
NO_SLOWER, LEAST_DB, MOST_GROWTH = 0.9, 100, 0.01


class Case(NamedTuple):
    path: Path
    gain: float = NO_SLOWER
    exact: bool = True
    # An export of the same model without the fault, which the result must come within a tenth of.
    clean: Path | None = None


def cases(pretrained, others):
    yield Case(ll.sample("bert.pte"), 3.5)
    yield Case(CORPUS / "models/native_llama_permutes.pte", clean=CORPUS / "models/native_llama_8da4w.pte")
    yield Case(ll.sample("transformer_portable.pte"), 8, exact=False)
    yield from (Case(ll.sample(name)) for name in ("llama.pte", "bert_eager.pte", "mobilenet_xnnpack.pte"))
    if pretrained:
        yield Case(pretrained / "minilm.pte", 1.5)
        yield Case(pretrained / "minilm_dynamic.pte", 1.35)
        yield Case(pretrained / "smollm.pte")
    yield from (Case(Path(each.removesuffix(":inexact")), exact=not each.endswith(":inexact")) for each in others)


def prepare(case, folder):
    """What `optimizing_side.py` is to run, and the cell about the file."""
    folder.mkdir()
    rewrite = ll.pte.optimize(case.path, case.exact, python=PEER)
    saved = rewrite.after.save(folder / "fast.pte", progress=False)
    [build] = builds.open_builds({"baseline": case.path})
    slots = {name: signatures.slots_of(build, name) for name in signatures.chosen_methods([build], None)}
    planned = calls.plan_calls([build], slots, {}, 2, None, False)
    # A language model's last call is a step.
    calls.write_calls(calls.first_calls(planned[::-1]), build, folder / "inputs")
    growth = saved.stat().st_size / case.path.stat().st_size - 1
    target = ("≤ +1%, or it says why", "larger since" in rewrite.headline) if growth > MOST_GROWTH else None
    return [folder / "inputs", *filter(None, [case.path, saved, case.clean])], cell(f"{growth:+.1%}", target)


def speed_rows(chosen, folder):
    jobs, growths = zip(*(prepare(case, folder / str(at)) for at, case in enumerate(chosen)), strict=True)
    command = [PEER, HERE / "optimizing_side.py", runtime_script.__file__, json.dumps(jobs, default=str)]
    answers = json.loads(subprocess.run(command, capture_output=True, check=True).stdout.splitlines()[-1])
    for case, growth, methods in zip(chosen, growths, answers, strict=True):
        for method, ((before, after, *clean), is_same, sqnr_db) in methods.items():
            target = (f"≤ 1.1 times {clean[0] * 1e3:.3g} ms", after <= 1.1 * clean[0]) if clean else None
            outputs = ("the same bits", is_same) if case.exact else (f"≥ {LEAST_DB} dB", sqnr_db >= LEAST_DB)
            yield (
                f"{case.path.parent.name}/{case.path.name}, {method}",
                f"{before * 1e3:.3g} ms",
                cell(f"{after * 1e3:.3g} ms", target),
                cell(f"{before / after:.2f}", (f"≥ {case.gain:g}", before / after >= case.gain)),
                growth,
                "the same bits" if is_same else cell(f"{sqnr_db:.0f} dB", outputs),
            )


def cost_rows(pretrained, folder):
    if pretrained:
        (link := folder / "smollm.pte").symlink_to((pretrained / link.name).resolve())
        link.with_suffix(".etrecord").symlink_to((pretrained / "smollm.etrecord").resolve())
        found = once("pte_optimize", link)
        yield at_most(f"SmolLM2-135M, {link.stat().st_size / 1e6:.0f} MB: CPU time", found["cpu_s"], "s", 10)
        yield at_most("… peak memory", found["peak_mb"], "MB", 500)
    usual, long = (once("pte_optimize", inputs.long_method(folder, scale)) for scale in (1, 10))
    yield at_most("One method of 5,050 instructions: CPU time", usual["cpu_s"], "s")
    yield at_most("… of 50,500, against 15 times that", long["cpu_s"], "s", round(15 * usual["cpu_s"], 1))
    yield at_most("… memory added, likewise", long["added_mb"], "MB", round(15 * usual["added_mb"]))


def print_table(titles, rows):
    for row in (titles, ["---"] * len(titles), *rows):
        print("|", " | ".join(row), "|", flush=True)
    print()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", metavar="PROGRAM")
    parser.add_argument("--pretrained", type=Path, metavar="FOLDER")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        titles = ["Program", "Before", "After", "Times as fast (target)", "File", "Outputs"]
        print_table(titles, speed_rows(list(cases(options.pretrained, options.programs)), Path(name)))
        costs = ((what, cell(*rest)) for what, *rest in cost_rows(options.pretrained, Path(name)))
        print_table(["Optimizing and saving", "Cost (target)"], costs)


if __name__ == "__main__":
    main()
