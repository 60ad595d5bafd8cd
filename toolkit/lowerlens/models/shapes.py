"""A tensor's type and size as data. It becomes text only to be shown."""

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from lowerlens.base.units import format_tensor


class Shape(NamedTuple):
    # In the producer's spelling. Where there are no plain `dims`, as for a tuple, it is the whole description.
    dtype: str
    dims: tuple[int, ...] | None
    # Set for a weight, such as `filter` or `bias`.
    role: str | None = None

    def __str__(self) -> str:
        text = self.dtype if self.dims is None else format_tensor(self.dtype, self.dims)
        return f"{self.role} {text}".rstrip() if self.role else text


Shapes: TypeAlias = tuple[Shape, ...]


# Stands before a shape that is an upper bound.
AT_MOST = "≤ "


def shapes_text(shapes: Iterable[Shape], separator: str = ", ") -> str:
    return separator.join(map(str, shapes))


Dims: TypeAlias = tuple[int, ...]
