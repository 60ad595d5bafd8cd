"""A collected history, and the builds at which its ops changed."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import pandas as pd

from lowerlens.base.arguments import PathLike, as_path, check_type
from lowerlens.base.bridge import make_figure
from lowerlens.base.cards import MOST_ROWS, Card, HasCard, table_of
from lowerlens.base.errors import LowerlensError, UsageError, about_file
from lowerlens.base.frames import HasFrames, frame, frame_of_rows, stacked
from lowerlens.base.units import counted, listed
from lowerlens.comparisons.history import dataset
from lowerlens.comparisons.history.build_order import Stated, arranged, unknown_order
from lowerlens.comparisons.history.trends import Followed, by_model, steps
from lowerlens.comparisons.verdicts import OPS

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_OF_BUILD = {"device": "str", "build": "str"}
_OF_MODEL = {"model": "str", "phase": "str", "module": "str"}
TREND = _OF_BUILD | {"series": "int64", "op": "str", "instruction": "Int64", "median_ns": "float64"} | _OF_MODEL
CHANGES = _OF_BUILD | {"previous_build": "str", "series": "int64"} | OPS | _OF_MODEL
MODULES = _OF_BUILD | _OF_MODEL | {"median_ns": "float64"}
STEPS = (
    _OF_BUILD
    | _OF_MODEL
    | {
        "series": "int64",
        "op": "str",
        "instruction": "Int64",
        "before_ns": "float64",
        "after_ns": "float64",
        "ratio": "Float64",
    }
)
FAILURES = {"path": "str", "message": "str"}


class History(HasFrames, HasCard):
    """Open the dataset that `collect` wrote.

    Args:
        path: The dataset's folder.

    Raises:
        LowerlensError: The folder is not a dataset, or is one of a later version.
    """

    def __init__(self, path: PathLike) -> None:
        self.name, self._folder = str(path), as_path(path)
        self._failures: list[tuple[str, str]] = []
        dataset.read_marker(self._folder)

    @frame
    def ops(self) -> pd.DataFrame:
        """One row per op of each trace, with its median time per run."""
        return dataset.read_rows(self._folder)

    @frame
    def trend(self) -> pd.DataFrame:
        """One row per device, model, phase, op and build, in the order of the builds.

        `series` follows an op from build to build, and is -1 for the whole run.
        """
        return stacked(TREND, self._followed.trend)

    @frame
    def changes(self) -> pd.DataFrame:
        """The ops that changed, or may have, according to a review of each build against the one before."""
        return stacked(CHANGES, self._followed.changes)

    @frame
    def modules(self) -> pd.DataFrame:
        """The time of each module in each build, including its descendants."""
        return stacked(MODULES, self._followed.modules)

    @frame
    def steps(self) -> pd.DataFrame:
        """Each lasting change of an op or of the whole run, with the build at which it began."""
        return frame_of_rows(STEPS, steps(self.trend, self.changes))

    @frame
    def failures(self) -> pd.DataFrame:
        """The files that could not be read by the call of `collect` that returned this history."""
        return frame_of_rows(FAILURES, ({"path": path, "message": message} for path, message in self._failures))

    def plot(self, device: str | None = None, model: str | None = None, phase: str | None = None) -> "Figure":
        """Draw time by build on one device, with a mark where an op changed.

        Args:
            device: The device's label; by default the first.
            model: As in `trend`; by default the first.
            phase: As in `trend`; by default the first.

        Returns:
            A matplotlib figure.

        Raises:
            UsageError: There is no such device, model or phase, or the place of a build that was copied in is unknown.
            FormatError: A file of the dataset is damaged.
        """
        rows = self.trend
        for name, wanted in (("device", device), ("model", model), ("phase", phase)):
            check_type(wanted, name, str | None, f"the label of a {name}")
            known = rows[name].fillna("").unique().tolist()
            if (chosen := known[0] if wanted is None and known else wanted) not in known:
                raise UsageError(
                    f"There is no {name} {wanted!r}. This history has {listed(map(repr, known)) or 'no traces'}."
                )
            rows = rows[rows[name].fillna("") == chosen]
        return make_figure(self, rows)

    @cached_property
    def _followed(self) -> Followed:
        followed = Followed()
        devices = {str(device): rows for device, rows in self.ops.groupby("device")}
        present = {device: set(rows["build"]) for device, rows in devices.items()}
        order = arranged(dataset.read_order(self._folder), present, {}, Stated())
        for device, rows in devices.items():
            if unplaced := present[device].difference(order.builds[device]):
                with about_file(self.name):
                    raise unknown_order(sorted(unplaced))
            for model, builds in by_model(rows, order.builds[device]).items():
                followed.add({"device": device, "model": model}, builds)
        return followed

    def _card(self) -> Card:
        card = Card(
            f"History at {self.name}",
            "",
            holdings_of(self),
            notes=[("error", message) for _, message in self._failures[:MOST_ROWS]],
        )
        try:
            lasting = self.steps[["device", "build", "op", "module", "before_ns", "after_ns", "ratio"]]
        except LowerlensError as error:
            return replace(card, notes=[("error", str(error)), *card.notes])
        return replace(card, table=table_of(lasting, noun="lasting change"))


def holdings_of(history: History) -> str:
    failed = f"; {counted(len(history.failures), 'file')} failed" if len(history.failures) else ""
    return counted(len(dataset.survey(as_path(history.name)).files), "trace") + failed


class CollectedHistory(History):
    """A history as `collect` returns it, which also knows the files that failed."""

    def __init__(self, path: PathLike, failures: list[tuple[str, str]]) -> None:
        super().__init__(path)
        self._failures = failures
