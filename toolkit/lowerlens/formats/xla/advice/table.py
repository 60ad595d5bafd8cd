"""Every kind of advice. Each is a function of the program that gives nothing if the program is sound."""

from collections.abc import Callable, Iterable

from lowerlens.base.findings import Finding
from lowerlens.base.gc_pause import collector_paused
from lowerlens.formats.xla.advice.activations import saved_activations
from lowerlens.formats.xla.advice.caches import cache_copied
from lowerlens.formats.xla.advice.constants import captured_constant
from lowerlens.formats.xla.advice.donation import not_donated
from lowerlens.formats.xla.advice.precision import wide_float
from lowerlens.formats.xla.advice.replicated import replicated_weight
from lowerlens.formats.xla.advice.subject import Subject

_ADVISERS: tuple[Callable[[Subject], Iterable[Finding]], ...] = (
    saved_activations,
    not_donated,
    replicated_weight,
    wide_float,
    cache_copied,
    captured_constant,
)


def advice_on(subject: Subject) -> list[Finding]:
    with collector_paused():
        return [each for adviser in _ADVISERS for each in adviser(subject)]
