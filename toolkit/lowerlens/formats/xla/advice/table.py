"""Every kind of advice. Each is a function of the program that gives nothing if the program is sound."""

from collections.abc import Callable, Iterable

from lowerlens.base.findings import Finding
from lowerlens.base.gc_pause import collector_paused
from lowerlens.formats.xla.advice.donation import not_donated
from lowerlens.formats.xla.advice.replicated import replicated_weight
from lowerlens.formats.xla.advice.subject import Subject

_ADVISERS: tuple[Callable[[Subject], Iterable[Finding]], ...] = (not_donated, replicated_weight)


def advice_on(subject: Subject) -> list[Finding]:
    with collector_paused():
        return [each for adviser in _ADVISERS for each in adviser(subject)]
