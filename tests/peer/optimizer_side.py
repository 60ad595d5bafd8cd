"""Runs in ExecuTorch's environment and never imports lowerlens. It answers each line of JSON with one:

    ["export", NUMBER, FILE, CALLS]   writes a random export and its calls, and answers with an error or null
    ["outputs", CALLS, FILE, RESULT]  makes those calls on a program, and pickles the outputs
    ["script", LOG, FILE, WORD...]    runs a Python script

Starting torch takes seconds, so it starts once. The last two run in a fork, which may crash, and give its status.
"""

import gc
import json
import os
import pickle
import runpy
import sys
import traceback
from functools import cache
from pathlib import Path

import optimizer_exports
import torch
from executorch.exir.pass_manager import ExportedProgramPassManager
from executorch.extension.pybindings import portable_lib


def export(number, path, calls_path):
    try:
        data, calls = optimizer_exports.export(number)
    except Exception as error:  # The exporter cannot do every combination; the caller counts what was written.
        return f"{type(error).__name__}: {str(error)[:300]}"
    Path(calls_path).write_bytes(pickle.dumps(calls))
    Path(path).write_bytes(data)
    return None


def outputs(calls_path, path, result):
    module, calls = portable_lib._load_for_executorch(path), pickle.loads(Path(calls_path).read_bytes())
    arrays = [each.numpy().copy() for call in calls for each in module.run_method(*call)]
    Path(result).write_bytes(pickle.dumps([(each.dtype.name, each.shape, each.tobytes()) for each in arrays]))


def script(log, *words):
    with Path(log).open("w") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    sys.argv = list(words)
    runpy.run_path(words[0], run_name="__main__")


def in_fork(function, arguments):
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    try:
        function(*arguments)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def hasten_exports():
    """A third of a small export's time goes into work that leaves no trace in the program."""
    gc.freeze()
    gc.set_threshold(200_000)
    # The list of all ops is made anew many times, in case one has been registered since.
    utils = torch._export.utils
    utils._collect_all_valid_cia_ops_for_namespace = cache(utils._collect_all_valid_cia_ops_for_namespace)
    # Each pass copies every node's history, and turns the graph into Python in order to check it.
    torch.fx.traceback.NodeSource.__deepcopy__ = lambda source, _: source
    ExportedProgramPassManager.check = lambda *_: None


if __name__ == "__main__":
    hasten_exports()
    # A fork has no threads but its own.
    portable_lib._unsafe_reset_threadpool(1)
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for task, *rest in map(json.loads, sys.stdin):
        answer = export(*rest) if task == "export" else in_fork({"outputs": outputs, "script": script}[task], rest)
        print(json.dumps(answer), file=answers, flush=True)
