"""Arguments that the program could write over, if they were donated."""

from collections.abc import Iterator

from lowerlens.base.findings import Finding
from lowerlens.base.units import format_bytes, listed
from lowerlens.formats.xla.advice.subject import Subject
from lowerlens.formats.xla.hlo.copies import copies_of

# Counters and keys are copied too, and cost nothing.
_WORTH_DONATING_BYTES = 2**16


def not_donated(subject: Subject) -> Iterator[Finding]:
    avoidable = [each for each in copies_of(subject.module) if each.cause == "not_donated"]
    if (size := sum(each.size_bytes or 0 for each in avoidable)) >= _WORTH_DONATING_BYTES:
        message = (
            f"{format_bytes(size)} of arguments is copied because the program must not write over it: "
            f"{listed(dict.fromkeys(each.producer or '' for each in avoidable), 3)}. Donating an argument "
            "(donate_argnums) can save its copy, if you no longer need it and a result has its shape."
        )
        copies = [subject.module.index.by_name[each.name] for each in avoidable]
        yield subject.advice("not_donated", message, listed(each.name for each in avoidable), copies)
