"""Programs before and after `optimize`, taking turns on the real runtime: python optimizing.py PROGRAM...

It needs LOWERLENS_PEER_PYTHON. A program whose name ends in `:inexact` gets `exact=False`. One call of each method
is timed, on one thread, and the least CPU time of each side counts.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TURNS_S, LEAST_TURNS = 2, 5


def take_turns(script, inputs, *programs):
    """Runs in ExecuTorch's environment."""
    import runpy

    runner = runpy.run_path(script)
    torch, runtime = runner["_start"](1)
    modules, least = [runtime._load_for_executorch(each) for each in programs], {}
    for call in json.loads(Path(inputs, "calls.json").read_text()):
        values = [runner["_input"](torch, each, Path(inputs)) for each in call["inputs"]]
        times, end = [[] for _ in modules], time.monotonic() + TURNS_S
        while len(times[0]) < LEAST_TURNS or time.monotonic() < end:
            for module, own in zip(modules, times, strict=True):
                start = time.thread_time()
                module.run_method(call["method"], values)
                own.append(time.thread_time() - start)
        least[call["method"]] = list(map(min, times))
    print(json.dumps(least))


def rows(given, folder):
    import lowerlens as ll
    from lowerlens.formats.executorch.runtime import builds, calls, runtime_script, signatures

    peer, path = os.environ["LOWERLENS_PEER_PYTHON"], given.removesuffix(":inexact")
    start = time.process_time()
    rewrite = ll.pte.optimize(path, exact=path == given, python=peer)
    saved, seconds = rewrite.after.save(folder / "fast.pte"), time.process_time() - start
    cost = f"{seconds:.1f} s, {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000:.0f} MB"
    [build] = builds.open_builds({"baseline": path})
    slots = {name: signatures.slots_of(build, name) for name in signatures.chosen_methods([build], None)}
    planned = calls.plan_calls([build], slots, {}, 2, None, False)
    # A language model's last call is a step.
    calls.write_calls(calls.first_calls(planned[::-1]), build, folder / "inputs")
    command = [peer, __file__, "--turns", runtime_script.__file__, folder / "inputs", path, saved]
    least = json.loads(subprocess.run(command, capture_output=True, check=True).stdout.splitlines()[-1])
    growth, verified = saved.stat().st_size / Path(path).stat().st_size - 1, rewrite.verify(python=peer).headline
    for method, (before, after) in least.items():
        times = f"{before * 1e3:.3g} ms | {after * 1e3:.3g} ms | {before / after:.2f}"
        yield f"| {Path(given).name}, {method} | {times} | {growth:+.1%} | {cost} | {verified} |"


if __name__ == "__main__":
    if sys.argv[1] == "--turns":
        take_turns(*sys.argv[2:])
    else:
        print("| Program | Before | After | Times as fast | File | Rewriting, and the peak so far | Outputs |")
        for each in sys.argv[1:]:
            with tempfile.TemporaryDirectory() as name:
                print(*rows(each, Path(name)), sep="\n", flush=True)
