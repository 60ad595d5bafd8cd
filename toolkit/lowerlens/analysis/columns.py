"""A column as plain Python values, for the loops that cannot be written on arrays."""

from typing import Any

from numpy.typing import NDArray


def objects(column: Any) -> NDArray[Any]:
    """The values of a Series, with None for a missing one."""
    values: NDArray[Any] = column.to_numpy(object, na_value=None)
    return values
