"""The result of `accuracy`."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lowerlens.base.arguments import PathLike, as_integer, check_type
from lowerlens.base.artifact import Artifact
from lowerlens.base.bridge import make_page
from lowerlens.base.errors import FormatError, UsageError
from lowerlens.base.findings import findings_frame
from lowerlens.base.frames import frame, frame_of
from lowerlens.base.units import counted
from lowerlens.comparisons.accuracy import wording
from lowerlens.comparisons.accuracy.pairing import TensorPair
from lowerlens.comparisons.accuracy.rows import LayerRow, OutputError, Point, Unpaired, first_wrong, ranked_layers
from lowerlens.comparisons.gate import Evidence, Ledger, is_proven
from lowerlens.comparisons.reports import ComparisonResult, Report
from lowerlens.models.logged import BY_INSTRUCTION


class Compared(NamedTuple):
    candidate: Artifact
    # One for each point.
    pairs: list[TensorPair]
    points: list[Point]
    outputs: list[OutputError]
    unpaired: list[Unpaired]
    ledger: Ledger
    # A tensor inside the candidate has a NaN or an infinity that the baseline's lacks.
    has_new_nonfinite: bool
    # For a rewrite, the runs in which the outputs have the very same bits.
    identical_runs: int | None = None
    # The candidate logged tensors from inside its delegates, and has work in fewer bits than float32's.
    is_exposed: bool = False
    is_quantized: bool = False


class Accuracy(ComparisonResult):
    """What `accuracy` found.

    Attributes:
        threshold_db: The ratio of signal to noise below which a tensor diverges.
        min_sqnr_db: The lowest SQNR that the outputs may have, or None.
    """

    _format = "lowerlens accuracy", 2

    def __init__(self, name: str, compared: Compared, threshold_db: float, min_sqnr_db: float | None) -> None:
        self.name, self._compared, self.threshold_db, self.min_sqnr_db = name, compared, threshold_db, min_sqnr_db

    @frame
    def points(self) -> pd.DataFrame:
        """One row per tensor that both sides have, in the candidate's order, for one execution of each method.

        `sqnr_db` is infinite where the two tensors are equal.
        """
        return frame_of(Point, self._compared.points)

    @frame
    def outputs(self) -> pd.DataFrame:
        """One row per output of each execution."""
        return frame_of(OutputError, self._compared.outputs)

    @frame
    def layers(self) -> pd.DataFrame:
        """The modules that add error, ranked by how much of it reaches the outputs. Inherited error does not count.

        That is an estimate from one run of each side. `ll.pte.sensitivity` measures what leaving a layer in float
        gains. `row` is a module's worst row of `points`.
        """
        return frame_of(LayerRow, ranked_layers(self._compared.points))

    @frame
    def unpaired(self) -> pd.DataFrame:
        """The tensors of either side that could not be paired with certainty."""
        return frame_of(Unpaired, self._compared.unpaired)

    @frame
    def evidence(self) -> pd.DataFrame:
        """What had to be compared in order to pass, and how much of it was compared."""
        return frame_of(Evidence, self._compared.ledger.evidence)

    @frame
    def findings(self) -> pd.DataFrame:
        """What could not be compared. With an error, the result has not `passed`."""
        return findings_frame(self._compared.ledger.findings)

    @property
    def first_divergence(self) -> "pd.Series[Any] | None":
        """The first row of `points` that diverges, or None. An output below the threshold always gives one.

        Unless the candidate was exposed, pairs of whole instructions come first.
        """
        points = self._compared.points
        surest = (row for row, each in enumerate(points) if each.diverges and each.paired_by == BY_INSTRUCTION)
        row = first_wrong(points) if self._compared.is_exposed else next(surest, first_wrong(points))
        return None if row is None else self.points.iloc[row]

    @property
    def passed(self) -> bool:
        """Whether every output of every method was compared and reaches `min_sqnr_db`, with no new NaN or infinity."""
        return not _has_failed(self) and is_proven(self.evidence, self.findings)

    @property
    def headline(self) -> str:
        compared = self._compared
        if compared.identical_runs is not None:
            lead = wording.verification(
                compared.outputs, compared.identical_runs, compared.ledger.findings, self.passed, self.min_sqnr_db
            )
            return lead + wording.first_node(compared.points)
        lead = wording.headline(compared.points, compared.outputs, compared.ledger.findings, self.threshold_db)
        return lead + wording.next_step(compared.points) * compared.is_quantized

    def arrays(self, row: int) -> tuple[NDArray[Any], NDArray[Any]]:
        """Read the two tensors of a point.

        Args:
            row: A row of `points`.

        Returns:
            The baseline's and the candidate's, both in the candidate's shape, and dequantized where they have scales.

        Raises:
            LowerlensError: One of them is cut off, or its file has changed.
            UsageError: `row` is not an integer, or there is no such row.
        """
        pairs = self._compared.pairs
        if not 0 <= as_integer(row, "row") < len(pairs):
            raise UsageError(f"There is no row {row}: `points` has {counted(len(pairs), 'row')}.")
        one, other = (each.elements for each in pairs[row][:2])
        if one.data is None or other.data is None:
            raise FormatError(f"The tensors of row {row} are not in their debug buffers.")
        if one.count != other.count:
            raise UsageError(f"The tensors of row {row} differ in size: {list(one.dims)} and {list(other.dims)}.")
        return np.array(one.array().reshape(other.dims)), np.array(other.array())

    def to_html(self, path: PathLike, *, overwrite: bool = False, values: bool = False) -> Path:
        """Write the view as one page that needs no kernel and no network.

        Args:
            path: The file to write.
            overwrite: Replace a file that is there already.
            values: Also include each tensor's histograms and worst elements, which reveal something of the data that
                the model ran on.

        Returns:
            The path that was written.

        Raises:
            FileError: The file exists, or cannot be written.
            UsageError: `values` is neither True nor False.
        """
        check_type(values, "values", bool, "True or False")
        return make_page(self, path, overwrite, values=values)

    def _facts(self) -> dict[str, Any]:
        first = self.first_divergence
        return {
            "threshold_db": self.threshold_db,
            "min_sqnr_db": self.min_sqnr_db,
            "first_divergence": None if first is None else int(str(first.name)),
        }

    def _report(self) -> Report:
        points, outputs = self._compared.points, self._compared.outputs
        unlisted = {
            "layer": len(self.layers) - wording.MOST_ROWS,
            "output": len(outputs) - len(wording.shown_outputs(outputs)),
        }
        notes = [
            f"Not listed: {counted(count, f'more {noun}')}, with less error."
            for noun, count in unlisted.items()
            if count > 0
        ]
        return Report(wording.HEADINGS, wording.table(points, outputs), notes + accuracy_notes(self), _has_failed(self))


def compared_of(accuracy: Accuracy) -> Compared:
    return accuracy._compared  # noqa: SLF001


def _has_nonfinite(compared: Compared) -> bool:
    return compared.has_new_nonfinite or any(each.new_nonfinite for each in compared.outputs)


def _is_too_noisy(accuracy: Accuracy) -> bool:
    least, outputs = accuracy.min_sqnr_db, compared_of(accuracy).outputs
    return least is not None and any(each.sqnr_db is not None and each.sqnr_db < least for each in outputs)


def _has_failed(accuracy: Accuracy) -> bool:
    """Whether the candidate is known to miss the gate."""
    return _has_nonfinite(compared_of(accuracy)) or _is_too_noisy(accuracy)


def accuracy_notes(accuracy: Accuracy) -> list[str]:
    """The last one counts the tensors."""
    compared = compared_of(accuracy)
    notes = wording.notes(compared.points, compared.unpaired, compared.ledger.findings, compared.is_exposed)
    if compared.identical_runs is not None and not compared.is_exposed:
        outputs = counted(len(compared.outputs), "output")
        notes[-1] = f"Compared: {outputs}. To compare the tensors inside too, verify with inside=True."
    if _has_nonfinite(compared):
        notes.insert(0, "It does not pass, since it has a new NaN or infinity.")
    elif accuracy.min_sqnr_db is not None:
        result = "miss" if _has_failed(accuracy) else "reach" if accuracy.passed else "cannot be checked against"
        notes.insert(0, f"The outputs {result} the floor of {accuracy.min_sqnr_db:g} dB.")
    return notes
