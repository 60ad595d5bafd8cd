"""What every loaded file has in common."""

from collections.abc import Collection, Iterable
from html import escape
from pathlib import PurePath
from typing import Any, ClassVar

import pandas as pd

from lowerlens.errors import UsageError
from lowerlens.models.bridge import make_widget
from lowerlens.models.findings import Finding, by_severity, findings_frame
from lowerlens.models.frames import HasFrames, frame, stacked
from lowerlens.models.profile import OPERATIONS
from lowerlens.units import listed, printable

_FINDINGS_IN_REPR = 4


class Artifact(HasFrames):
    """A loaded file: frames, findings and the views that apply. It never changes."""

    kind: ClassVar[str]
    _title: ClassVar[str]

    def __init__(self, name: str, findings: Iterable[Finding] = ()) -> None:
        self.name = name
        self._load_findings = list(findings)

    @frame
    def findings(self) -> pd.DataFrame:
        """What is wrong, wasteful or guessed, worst first."""
        return findings_frame([*self._load_findings, *self._inspect()])

    def summary(self) -> dict[str, str]:
        """A few facts for people to read. It reads no weights."""
        raise NotImplementedError

    def show(self) -> Any:
        """Every view that applies, as one ipywidget."""
        return make_widget(self)

    def _inspect(self) -> Iterable[Finding]:
        """The findings that take real work, and so wait until they are asked for."""
        return ()

    def _views(self) -> list[str]:
        """The names of the methods that give this artifact's models."""
        return [name for name in ("layout", "timeline", "memory", "schedule") if hasattr(self, name)]

    def _parts(self) -> list[str]:
        """The methods or modules that `memory()` and `schedule()` choose between, the default first."""
        return []

    def _parts_with(self, view: str) -> list[str | None]:
        """What to pass to `_model` to get every model of one view."""
        return ([*self._parts()] or [None]) if view in self._views() else []

    def _model(self, view: str, part: str | None = None) -> Any:
        """The model for one of `_views()`."""
        return getattr(self, view)(*[part] if part is not None and view in ("memory", "schedule") else [])

    def _operations(self) -> pd.DataFrame:
        """What a diff compares: by default the steps of every schedule."""
        parts = []
        for part in self._parts_with("schedule"):
            steps = self._model("schedule", part).steps
            # Compilers number their names anew in every build.
            op = steps["name"].str.replace(r"[._][0-9]+\b", "", regex=True)
            parts.append(
                {"method": part, "instruction": steps["step"], "op": op, "delegated": False, "outputs": steps["detail"]}
            )
        return stacked(OPERATIONS, parts)

    def _require_times(self) -> None:
        if "timeline" not in self._views():
            raise UsageError("holds no times. Give an ETDump or a MIGraphX perf report; `diff` compares other files.")

    @property
    def _label(self) -> str:
        return PurePath(self.name).name

    def _repr_rows(self) -> list[tuple[str, str]]:
        worst = by_severity(self._load_findings)[:_FINDINGS_IN_REPR]
        rows = [*self.summary().items(), ("frames", ", ".join(self.frames))]
        rows += [(finding.severity, finding.message) for finding in worst]
        return [(key, printable(value)) for key, value in rows]

    def __repr__(self) -> str:
        rows = self._repr_rows()
        width = max(len(key) for key, _ in rows)
        lines = (f"  {key:<{width}}  {value}" for key, value in rows)
        return "\n".join([f"{printable(self._label)}: {self._title}", *lines])

    def _repr_html_(self) -> str:
        # The two classes keep MathJax away from a name with dollar signs in it.
        rows = "".join(
            f'<span style="opacity:.65">{escape(key)}</span><span>{escape(value)}</span>'
            for key, value in self._repr_rows()
        )
        return (
            '<div class="tex2jax_ignore mathjax_ignore" '
            'style="border-left:3px solid #4e8fd0;padding:2px 12px;overflow-wrap:anywhere">'
            f"<b>{escape(printable(self._label))}</b> &middot; {self._title}"
            '<div style="display:grid;grid-template-columns:max-content 1fr;gap:0 16px;margin-top:4px">'
            f"{rows}</div></div>"
        )


def choose(names: Collection[str], wanted: str | None, default: str, noun: str) -> str:
    """The method or module that was asked for, else the usual one, else the only one."""
    if wanted is None and default not in names and len(names) == 1:
        return next(iter(names))
    if (chosen := default if wanted is None else wanted) in names:
        return chosen
    problem = f"Say which {noun}" if wanted is None else f"There is no {noun} {wanted!r}"
    raise UsageError(f"{problem}. This file has {listed(map(repr, names), 12) or 'none'}.")
