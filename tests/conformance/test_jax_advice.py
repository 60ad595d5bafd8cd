"""The peak by role against `memory_analysis()`, and advice against programs with a mistake and their sound twins."""

import re

import pytest

import lowerlens as ll
from common import read_json
from corpus import GOLDEN, each_in_corpus

UNITS = {"B": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
# What each promises to save, where it is not the peak.
MEASURES = {"captured_constant": "executable_bytes"}


def is_no_duplicate(path):
    return GOLDEN in path.parents or not (GOLDEN / "jax_models" / path.name).exists()


@each_in_corpus("jax_models/*.bin.gz", keep=is_no_duplicate)
def test_the_peak_is_xlas_and_the_advice_is_of_the_planted_mistake(path):
    truth, program = read_json(path.with_name(path.name.replace("bin.gz", "truth.json"))), ll.load(path)
    sizes = program.memory().breakdown.set_index("role")["size_bytes"]
    assert sizes.drop("constants", errors="ignore").sum() == truth["total_bytes"]
    assert {role: sizes.get(role, 0) for role in truth["role_bytes"]} == truth["role_bytes"]
    assert sizes.get("outputs", 0) == truth["memory"]["output_bytes"] - truth["memory"]["alias_bytes"]

    assert program.findings["code"].tolist() == truth["advice"]
    for code, message in zip(truth["advice"], program.findings["message"], strict=True):
        amount, unit = re.search(r"about ([0-9.]+) (\w+)", message).groups()
        gain = truth["gain"][MEASURES.get(code, "total_bytes")]["gain"]
        assert float(amount) * UNITS[unit] == pytest.approx(gain, rel=0.2)
        assert "models.py:" in message
        layers = program.layers()
        [row] = layers.findings.index[layers.findings["code"] == code]
        assert len(layers.operations_of(row))
