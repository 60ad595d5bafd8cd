"""Tunings and sensitivities with made-up or stored figures, for the tests and pictures that have no runtime."""

from functools import cache, partial

import lowerlens as ll
from lowerlens.base.recipe import Recipe
from lowerlens.formats.executorch.quantizer.quantizing import Quantizer
from lowerlens.models.precision import LayerGain, Measured, Sensitivity, Tuning, TuningTrial


@cache
def _quantizer():
    return Quantizer(ll.load(ll.sample("bert.pte"), etrecord=ll.sample("bert.etrecord")))


@cache
def example_tuning():
    wishes = {layer.name: "int8" if layer.kind == "embedding" else "int4" for layer in _quantizer().layers}
    trials = [
        TuningTrial("search", "21 in int4", 92_800, 20.9, None, None, False, False),
        TuningTrial("search", "18 in int4, 3 in int8", 98_400, 41.9, None, None, True, True),
        TuningTrial("check", "18 in int4, 3 in int8", 98_400, 41.7, None, None, True, True),
        TuningTrial("timing", "18 in int4, 3 in int8", 98_400, None, None, 2e6, None, True),
    ]
    return _quantizer().result(partial(Tuning, trials), wishes, Recipe("ll.pte.quantize(program)"))


@cache
def example_sensitivity():
    rows = [
        LayerGain(layer.name, layer.kind, "int4", 3 / number, layer.size * 7 // 8, 20 + 3 / number, None, None)
        for number, layer in enumerate(_quantizer().layers, 1)
    ]
    measured = Measured("int4", 92_800, 20.0, None, 8, False)
    return Sensitivity(_quantizer().before, rows, measured, [], {row.module: [row.module] for row in rows})


def sensitivity_of(program, gains, members=None, sizes=None, findings=()):
    """With a gain in dB for each name, in that order."""
    sizes = sizes or [1000] * len(gains)
    rows = [
        LayerGain(name, "linear", "int4", gain, size, None if gain is None else 20 + gain, None, None)
        for (name, gain), size in zip(gains.items(), sizes, strict=True)
    ]
    members = {name: [name] for name in gains} | (members or {})
    return Sensitivity(program, rows, Measured("int4", 92_800, 20.0, None, 8, True), findings, members)
