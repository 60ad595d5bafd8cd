"""What several test files share."""

import json
import pickle
import re
from functools import cache
from pathlib import Path

import pandas as pd
from click.testing import CliRunner

import lowerlens as ll
from lowerlens.base.artifact import capabilities_of, model_of
from lowerlens.cli import main

ROOT = Path(__file__).parents[2]

# One small sample of each kind and form.
SMALL = [
    "tagger.pte",
    "mlp_external.ptd",
    "mlp_bundled.bpte",
    "tagger.etdp",
    "tagger.etrecord",
    "migraphx_if.txt",
    "migraphx_views.mxr",
    "migraphx_passes.log",
    "jax_control_flow-cache",
    "thunky_control.pb",
    "jax_mlp.hlo.txt.gz",
    "ckernel_tiny.json",
    "ckernel_v8_decode.json",
]


def blocks(page, language):
    """The fenced code of a page of the manual, by its path from the root."""
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)


def read_json(path):
    return json.loads(Path(path).read_bytes())


def rows(frame, *columns):
    """The columns as tuples of plain values, with None for a missing one."""
    return list(zip(*(frame[name].to_numpy(object, na_value=None) for name in columns), strict=True))


def counts(column):
    return {key: count for key, count in column.value_counts().items() if count}


def path_of(name):
    """A sample, or a file for which the samples have no room."""
    return path if (path := ROOT / "tests/data/executorch" / name).exists() else ll.sample(name)


@cache
def sample(name, **companions):
    """With the companions that are named, and no others."""
    return ll.load(path_of(name), alone=True, **{key: path_of(value) for key, value in companions.items()})


def models_of(artifact):
    return [model_of(artifact, view) for view in capabilities_of(artifact).models]


def assert_same_frames(one, other):
    assert list(one.frames) == list(other.frames)
    for name in one.frames:
        found, wanted = one.frames[name], other.frames[name]
        # Equal pickles are the stricter test, and several times faster.
        if pickle.dumps(found) != pickle.dumps(wanted):
            pd.testing.assert_frame_equal(found, wanted, obj=name)


def cli(*arguments):
    # With colour on, click passes escape sequences through, as it does to a terminal.
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, color=True)


def written_trace(ops, runs=4, overhead=100):
    """A trace whose every run has these (name, nanoseconds). A name in brackets is an event inside a delegate."""
    writer, now = ll.etdump.Writer(), 1000
    for _ in range(runs):
        writer.block("Execute")
        start = now
        for instruction, (name, duration) in enumerate(ops):
            end = now + int(duration)
            if name.startswith("["):
                writer.log_delegate(name[1:-1], now, end, instruction=instruction)
            else:
                writer.log_profile(f"native_call_{name}", now, end, instruction=instruction)
            writer.log_profile(
                "DELEGATE_CALL" if name.startswith("[") else "OPERATOR_CALL", now, end, instruction=instruction
            )
            now = end
        now += overhead
        writer.log_profile("Method::execute", start, now)
    return writer.to_bytes()
