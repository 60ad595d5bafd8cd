"""An artifact as a list of operations, with or without times. Reviews, diffs and histories compare these."""

from dataclasses import dataclass, field

import pandas as pd

from lowerlens.models.findings import Finding

# In the order they run. `inputs` and `outputs` are tensors as text, joined by `SEPARATOR`.
OPERATIONS = {
    "method": "str",
    "instruction": "Int64",
    "op": "str",
    "event": "str",
    "delegated": "bool",
    "inputs": "str",
    "outputs": "str",
}
SEPARATOR = "; "
# `median_ns` is self time per run. `tick_ns` is the step of the clock that timed it.
TIMED_OPERATIONS = OPERATIONS | {"median_ns": "float64", "tick_ns": "float64"}
# One typical run. `row` is a row of the operations.
RUN_SPANS = {"row": "int64", "start_ns": "int64", "duration_ns": "int64", "depth": "int64"}


@dataclass(frozen=True)
class Profile:
    """What one process measured."""

    name: str
    operations: pd.DataFrame
    total_ns: float
    runs: int | None
    spans: pd.DataFrame
    findings: list[Finding] = field(default_factory=list)
