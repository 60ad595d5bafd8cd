"""What a profile and a dump have in common: files in a folder, and several programs to choose between."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import pandas as pd

from lowerlens.base.artifact import Artifact, capabilities_of
from lowerlens.base.errors import about_file
from lowerlens.base.frames import Row, columns_of, stacked
from lowerlens.models.profile.model import Setting
from lowerlens.wire.compression import compression_of, decompress
from lowerlens.wire.source import Source


def unpacked(source: Source) -> bytes:
    with about_file(source.name):
        data = source.whole()
        return decompress(data, codec) if (codec := compression_of(data[:64])) else data


def by_program(row_type: type[Row], tables: Iterable[tuple[str, pd.DataFrame]]) -> pd.DataFrame:
    """One frame from that of each program."""
    return stacked({"program": "str"} | columns_of(row_type), (table.assign(program=name) for name, table in tables))


def settings_in(programs: Iterable[Artifact]) -> Iterator[Setting]:
    return (setting for each in programs for setting in capabilities_of(each).settings())


def part_names(programs: Sequence[tuple[str, int | None]]) -> list[str]:
    """A function that was compiled for several shapes has a program for each, and these go by `name(id)`."""
    counts, seen, names = Counter(name for name, _ in programs), Counter[str](), []
    for name, number in programs:
        label = name if counts[name] == 1 else f"{name}({number})"
        seen[label] += 1
        names.append(label if seen[label] == 1 else f"{label} {seen[label]}")
    return names
