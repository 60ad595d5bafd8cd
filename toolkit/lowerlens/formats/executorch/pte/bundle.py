""".bpte files: a program together with test cases for it."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from numpy.typing import NDArray

from lowerlens.base.arguments import as_integer
from lowerlens.base.errors import FormatError, UsageError, about_file
from lowerlens.base.frames import frame, frame_of_rows
from lowerlens.base.units import counted
from lowerlens.formats.executorch.buffers import table_buffer
from lowerlens.formats.executorch.dtypes import dtype_name, to_array
from lowerlens.formats.executorch.layers.context import Context
from lowerlens.formats.executorch.pte.container import PREFIX_BYTES
from lowerlens.formats.executorch.pte.contents import PteContents
from lowerlens.formats.executorch.pte.datafile import NamedWeights
from lowerlens.formats.executorch.pte.program import Program
from lowerlens.formats.executorch.pte.regions import claim
from lowerlens.formats.executorch.pte.schema import BUNDLE
from lowerlens.models.layout import Claim
from lowerlens.wire.flatbuffer import Tables
from lowerlens.wire.flattree import Tree, decode
from lowerlens.wire.source import Extent, JoinedSource, MemorySource, Source

TEST_CASES = {
    "method": "str",
    "case": "int64",
    "role": "str",
    "position": "int64",
    "kind": "str",
    "dtype": "str",
    "dims": "object",
    "size_bytes": "Int64",
    "scalar": "float64",
}


class Bundle(Program):
    """A bundled program. It has the frames of its program, with offsets from the start of the bundle."""

    kind = "bpte"
    _title = "ExecuTorch bundled program"

    def __init__(self, source: Source, data: tuple[NamedWeights, ...] = (), context: Context | None = None) -> None:
        root = Tables.root(table_buffer(Extent(source, 0, source.size)), BUNDLE)
        tree = decode(root)[0]
        within = tree.get("program")
        if within is None or within.part(4, 4).read() != b"ET12":
            raise FormatError("is a bundle that holds no ET12 program. Export it again.")
        self._values = list(_test_values(tree))
        super().__init__(PteContents(source, data, within, list(_claims(source, within, self._values)), context))

    @property
    def program(self) -> Program:
        """The .pte alone, to save or to rewrite."""
        source = JoinedSource([self._container.file], self.name)
        return Program(PteContents(source, self._contents.data, context=self._contents.context))

    @frame
    def test_cases(self) -> pd.DataFrame:
        """One row per input and expected output of each case."""
        return frame_of_rows(TEST_CASES, self._values)

    def test_value(self, row: int) -> NDArray[Any] | int | float | bool:
        """An input or an expected output.

        Args:
            row: A row of `test_cases`.

        Returns:
            The array or scalar.

        Raises:
            LowerlensError: The tensor is damaged, or the file has changed.
            ArgumentTypeError: `row` is not an integer.
            UsageError: There is no such row.
        """
        if not 0 <= as_integer(row, "row") < len(self._values):
            raise UsageError(f"There is no row {row}: test_cases has {len(self._values)}.")
        value = self._values[row]
        if value["kind"] != "tensor":
            return bool(value["scalar"]) if value["kind"] == "bool" else value["scalar"]
        data = value["data"] or Extent(MemorySource(b"", self.name), 0, 0)
        with about_file(self.name):
            return to_array(data, value["dtype"], value["dims"], value["order"])

    def summary(self) -> dict[str, str]:
        cases = {(value["method"], value["case"]) for value in self._values}
        return super().summary() | {"tests": counted(len(cases), "case")}


def _claims(source: Source, program: Extent, values: list[dict[str, Any]]) -> Iterator[Claim]:
    yield Claim(0, PREFIX_BYTES, "header", "bundle header", ("bundle header",))
    yield claim(program, "padding", "padding")
    for value in (value for value in values if value.get("data")):
        name = f"case {value['case']} {value['role']} {value['position']}"
        details = {key: value[key] for key in ("method", "dtype", "dims")}
        yield claim(value["data"], "test_data", name, [f"{value['method']}: {name}"], **details)
    yield Claim(0, source.size, "test_data", "bundle tables")


def _test_values(bundle: Tree) -> Iterator[dict[str, Any]]:
    for suite in bundle.get("suites", ()):
        method = suite.get("method", b"").decode("utf-8", "backslashreplace")
        for number, case in enumerate(suite.get("cases", ())):
            for role, values in case.items():
                for position, value in enumerate(values):
                    kind, content = value.get("content", ("unknown", {}))
                    row = {"method": method, "case": number, "role": role, "position": position, "kind": kind}
                    if kind != "tensor":
                        yield row | {"scalar": content.get("value", 0)}
                        continue
                    yield row | {
                        "dtype": dtype_name(content.get("dtype", 0)),
                        "dims": content.get("dims", ()),
                        "order": content.get("dim_order", ()),
                        "data": content.get("data"),
                        "size_bytes": len(content.get("data", b"")),
                    }
