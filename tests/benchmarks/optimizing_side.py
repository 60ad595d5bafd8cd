"""Runs in ExecuTorch's environment: python optimizing_side.py RUNTIME_SCRIPT JOBS

Each job is a folder of calls and then some programs, which take turns at each call on one thread. It prints each
program's least CPU time, and how the outputs of the first two compare.
"""

import json
import runpy
import sys
import time
from pathlib import Path

import numpy as np

TURNS_S, LEAST_TURNS = 1.5, 5


def take_turns(folder, *programs):
    modules = [runtime._load_for_executorch(each) for each in programs]
    for call in json.loads(Path(folder, "calls.json").read_text()):
        values = [runner["_input"](torch, each, Path(folder)) for each in call["inputs"]]
        old, new = ([each.numpy().copy() for each in side.run_method(call["method"], values)] for side in modules[:2])
        times, end = [[] for _ in modules], time.thread_time() + TURNS_S
        while len(times[0]) < LEAST_TURNS or time.thread_time() < end:
            for module, own in zip(modules, times, strict=True):
                start = time.thread_time()
                module.run_method(call["method"], values)
                own.append(time.thread_time() - start)
        pairs = list(zip(old, new, strict=True))
        is_same = all(one.tobytes() == other.tobytes() for one, other in pairs)
        yield call["method"], (list(map(min, times)), is_same, min(sqnr_db(*pair) for pair in pairs))


def sqnr_db(old, new):
    old = old.astype(float)
    with np.errstate(divide="ignore"):
        return float(10 * np.log10(np.sum(old**2) / np.sum((new - old) ** 2)))


if __name__ == "__main__":
    runner = runpy.run_path(sys.argv[1])
    torch, runtime = runner["_start"](1)
    print(json.dumps([dict(take_turns(*job)) for job in json.loads(sys.argv[2])]))
