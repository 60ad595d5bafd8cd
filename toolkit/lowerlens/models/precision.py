"""Which layers of a program have which precision, and what each of them costs the outputs."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import pandas as pd

from lowerlens.base.artifact import Artifact, label_of
from lowerlens.base.cards import Table, table_of
from lowerlens.base.errors import UsageError
from lowerlens.base.findings import Finding, findings_frame
from lowerlens.base.frames import frame, frame_of
from lowerlens.base.model import Model, artifact_of
from lowerlens.base.units import counted, format_bytes, format_db
from lowerlens.models.rewrite import A, Rewrite

LINEAR, CONVOLUTION, EMBEDDING = "linear", "convolution", "embedding"
# From the coarsest to the finest.
SCHEMES = ("int4", "int8", "int8_weights", "float16")
# A smaller gain is within what another rounding of the activations would change.
_LEAST_GAIN_DB = 0.1


def check_scheme(scheme: object, name: str) -> None:
    if not isinstance(scheme, str) or scheme not in SCHEMES:
        raise UsageError(f"{name} must be one of {', '.join(SCHEMES)}, not {scheme!r}.")


class LayerChange(NamedTuple):
    method: str | None
    # Where it was in the program before.
    instruction: int | None
    node: int | None
    module: str
    kind: str
    change: str
    asked_scheme: str | None
    scheme: str | None
    reason: str | None
    before_bytes: int
    after_bytes: int


class Quantization(Rewrite[A]):
    """A program with quantized layers. `changes` has a row for each layer, with the scheme that it got."""

    is_lossy = True

    def __init__(
        self, before: A, after: A, layers: Sequence[LayerChange], scheme: Mapping[str, str | None], **more: Any
    ) -> None:
        super().__init__(before, after, partial(frame_of, LayerChange, layers), is_exact=False, **more)
        self._layers, self._scheme = layers, scheme

    @property
    def scheme(self) -> dict[str, str | None]:
        """Each layer's scheme by its module, with None for float32. `quantize` takes it, even for a later export."""
        return dict(self._scheme)

    def filter_fn(self, scheme: str, kind: str = LINEAR) -> Callable[[Any, str], bool]:
        """Give the same choice to torchao's `quantize_`, which takes one configuration at a time.

        Args:
            scheme: The scheme whose layers are wanted.
            kind: `linear`, `embedding` or `convolution`.

        Returns:
            A function of a module and its full name in the model that was exported.

        Raises:
            UsageError: There is no such scheme or kind.
        """
        check_scheme(scheme, "scheme")
        if kind not in (LINEAR, EMBEDDING, CONVOLUTION):
            raise UsageError(f"kind must be {LINEAR}, {EMBEDDING} or {CONVOLUTION}, not {kind!r}.")
        return partial(_is_among, {each.module for each in self._layers if (each.scheme, each.kind) == (scheme, kind)})


def _is_among(names: set[str], module: Any, name: str) -> bool:
    """torchao quantizes `weight`, which a module that calls `linear` on other parameters lacks."""
    return name in names and hasattr(module, "weight")


class TuningTrial(NamedTuple):
    # `probe` quantizes one layer, `timing` some of one shape, `search` tries a whole choice, and `check` runs one on
    # the batches that were held out.
    kind: str
    label: str
    file_bytes: int
    sqnr_db: float | None
    metric: float | None
    time_ns: float | None
    passed: bool | None
    chosen: bool


class Tuning(Quantization[A]):
    """A quantization whose `scheme` was found by trials on the real runtime."""

    def __init__(self, trials: Sequence[TuningTrial], *arguments: Any, **more: Any) -> None:
        super().__init__(*arguments, **more)
        self._trials = trials

    @frame
    def trials(self) -> pd.DataFrame:
        """One row per program that was run, in order. `sqnr_db` is that of the worst output of the worst batch."""
        return frame_of(TuningTrial, self._trials)


class LayerGain(NamedTuple):
    module: str
    kind: str | None
    scheme: str | None
    gain_db: float | None
    extra_bytes: int
    # With this layer in float32.
    sqnr_db: float | None
    metric: float | None
    metric_gain: float | None


class Measured(NamedTuple):
    """What a sensitivity's gains count from: the program with every layer quantized."""

    scheme: str
    file_bytes: int
    sqnr_db: float | None
    metric: float | None
    batches: int
    is_seeded: bool


class Sensitivity(Model):
    """What each layer's quantization costs a program's outputs.

    Attributes:
        scheme: The scheme that was requested for every layer.
        sqnr_db: The outputs' ratio of signal to noise with all layers quantized, over all batches.
        metric: The metric's mean over the batches with all layers quantized, or None.
    """

    def __init__(
        self,
        program: Artifact,
        rows: Sequence[LayerGain],
        measured: Measured,
        findings: Sequence[Finding],
        members: Mapping[str, Sequence[str]],
    ) -> None:
        """`members` has the names of each row's layers, which are several for a group."""
        self._members = members
        self.name, self._artifact = label_of(program), program
        self._rows, self._measured, self._findings = rows, measured, findings
        self.scheme, self.sqnr_db, self.metric = measured.scheme, measured.sqnr_db, measured.metric

    @frame
    def modules(self) -> pd.DataFrame:
        """One row per layer, for the program in which it alone stays in float32. The one that gains most is first."""
        return frame_of(LayerGain, self._rows)

    @frame
    def findings(self) -> pd.DataFrame:
        """The layers that could not take the scheme, and what else limits the figures."""
        return findings_frame(self._findings)

    @property
    def headline(self) -> str:
        measured, top = self._measured, self._rows[0]
        state = "have a new NaN or infinity" if self.sqnr_db == -math.inf else f"are at {format_db(self.sqnr_db)}"
        seeded = "seeded " * measured.is_seeded
        batches = counted(measured.batches, f"{seeded}batch", f"{seeded}batches")
        lead = f"With {self.scheme} the outputs {state} over {batches}"
        if top.metric_gain is not None:
            lead += f", and the metric is {self.metric:.4g}"
            gain = f"{top.metric_gain:.2g} in the metric" if top.metric_gain > 0 else None
        elif top.gain_db == math.inf:
            gain = "exact outputs" if top.sqnr_db == math.inf else "finite outputs"
        else:
            gain = format_db(top.gain_db) if (top.gain_db or 0) >= _LEAST_GAIN_DB else None
        if gain is None:
            return f"{lead}. No single layer gains much by staying in float"
        cost = format_bytes(top.extra_bytes)
        return f"{lead}. Leaving {top.module or 'the root'} in float gains the most: {gain} for {cost}"

    def _main_figures(self) -> Table:
        table = self.modules[["module", "scheme", "gain_db", "metric_gain", "extra_bytes"]]
        return table_of(table.dropna(axis="columns", how="all"), noun="layer")


def members_of(sensitivity: Sensitivity) -> list[list[str]]:
    """The names of the layers of each row of `modules`."""
    return [list(sensitivity._members[row.module]) for row in sensitivity._rows]  # noqa: SLF001


def program_of(result: Sensitivity | Quantization[Any]) -> Artifact:
    """The program that was measured, or the one that was made."""
    program = artifact_of(result) if isinstance(result, Sensitivity) else result.after
    assert program is not None
    return program


def measured_of(sensitivity: Sensitivity) -> Measured:
    return sensitivity._measured  # noqa: SLF001


def least_gain(measure: str) -> float:
    """Below this, a layer's `gain_db` or `metric_gain` is not worth a mention."""
    return _LEAST_GAIN_DB if measure == "gain_db" else 0.0
