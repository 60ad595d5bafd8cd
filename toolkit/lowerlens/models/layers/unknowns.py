"""What a sum over layers leaves out. Every format gets these findings, unless it has said the same in its own words."""

from collections.abc import Collection, Iterator

import pandas as pd

from lowerlens.base.findings import finding
from lowerlens.base.units import counted, listed, times
from lowerlens.models.layers.finding_rows import FindingRows
from lowerlens.models.place import own_places, places_in, rows_at

# The column of the totals that says whether a measure leaves something out.
PARTIAL = {"flops": "is_flops_partial", "weight_bytes": "is_weights_partial", "ram_bytes": "is_ram_partial"}


def unknown_operations(operations: pd.DataFrame, measure: str) -> pd.DataFrame:
    return operations[operations[measure].isna()]


def _named(operations: pd.DataFrame) -> str:
    """By kind, the commonest first. XLA numbers its ops, as in `custom-call.3`."""
    kinds = operations["op"].fillna("unnamed").str.replace(r"\.[0-9]+$", "", regex=True).value_counts()
    return listed(times(count, str(op)) if count > 1 else op for op, count in kinds.items())


def _place(operations: pd.DataFrame) -> str | None:
    numbers = operations["instruction"].dropna().unique()
    return f"instruction {listed(numbers)}" if len(numbers) else None


def _finding(code: str, message: str, operations: pd.DataFrame) -> FindingRows:
    """The rows say more than the places, since an op that a profile alone knows has none."""
    return FindingRows(
        finding(code, message, _place(operations), about=places_in(operations)[1]), list(operations.index)
    )


def unknown_findings(operations: pd.DataFrame, weights: pd.DataFrame, said: Collection[str]) -> Iterator[FindingRows]:
    """`said` has the codes that the format has given already."""
    unknown = unknown_operations(operations, "flops")
    if len(unknown) and not {"unknown_flops", "unknown_trips"} & set(said):
        message = (
            f"The FLOPs of {counted(len(unknown), 'operation')} are not known, so each total that includes one is a "
            f"lower bound: {_named(unknown)}."
        )
        yield _finding("unknown_flops", message, unknown)
    unknown, unsized = unknown_operations(operations, "weight_bytes"), weights[weights["size_bytes"].isna()]
    parts = [f"the weights of {counted(len(unknown), 'operation')} ({_named(unknown)})"] if len(unknown) else []
    lacking = operations.loc[unknown.index.union(rows_at(own_places(operations), unsized))]
    if len(unsized := unsized.drop_duplicates("weight")):
        names = listed(unsized["name"].dropna(), 3)
        parts.append(f"{counted(len(unsized), 'weight')} of unknown size" + (f" ({names})" if names else ""))
    if parts and "weights_unknown" not in said:
        yield _finding("weights_unknown", f"The totals of weights leave out {' and '.join(parts)}.", lacking)
