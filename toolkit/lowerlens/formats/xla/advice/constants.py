"""Arrays that the function closed over, and that are therefore compiled into the program."""

from collections.abc import Iterator

from lowerlens.base.findings import Finding
from lowerlens.base.units import counted, format_bytes
from lowerlens.formats.xla.advice.subject import Subject
from lowerlens.formats.xla.advice.wording import where
from lowerlens.formats.xla.hlo.arguments import readers_of
from lowerlens.formats.xla.hlo.layers import SMALLEST_CONSTANT
from lowerlens.formats.xla.hlo.schema import size_bytes

_LEAST_BYTES = 2**20


def captured_constant(subject: Subject) -> Iterator[Finding]:
    module = subject.module
    # A TPU pads even a scalar to a whole tile.
    every = ((node, size_bytes(node.instruction.stored.shape, padded=False) or 0) for node in module.flow.constants)
    sizes = {node: size for node, size in every if size >= SMALLEST_CONSTANT}
    if (size := sum(sizes.values())) < _LEAST_BYTES:
        return
    largest = max(sizes, key=sizes.__getitem__)
    shape = module.shapes.of(largest.instruction.stored.shape).text
    readers = (module.owners.of_steps[each] for each in readers_of(largest))
    source, owner = next(((each.source, each.module) for each in readers if each.source), (None, None))
    use = where(source, owner) and f" that is read{where(source, owner)}"
    what = f"an array of {shape}" if len(sizes) == 1 else f"{counted(len(sizes), 'array')}, the largest a {shape}"
    message = (
        f"{format_bytes(size)} of constants is compiled into the program: {what}{use}. Pass what the function closes "
        f"over as an argument. That takes about {format_bytes(size)} off the executable, and new values then need no "
        "new compilation. The device holds the same bytes either way."
    )
    about = (each.instruction for node in sizes for each in readers_of(node))
    yield subject.advice("captured_constant", message, source, about)
