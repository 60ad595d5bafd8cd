"""The result of a review, which is frames and nothing else, and so can be stored and opened again."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec
import pandas as pd

from lowerlens.base.errors import FormatError, about_file
from lowerlens.base.findings import FINDINGS
from lowerlens.base.frames import frame, frame_of, frame_of_rows, rows_of
from lowerlens.comparisons.budgets import BUDGETS, Budget, is_settled
from lowerlens.comparisons.gate import EVIDENCE, Evidence, is_proven, lacking
from lowerlens.comparisons.marks import mark_review
from lowerlens.comparisons.outputs import OUTPUTS, OutputChange, outputs_alarm, outputs_fail, outputs_notes
from lowerlens.comparisons.reports import ComparisonResult, Report
from lowerlens.comparisons.review.phases import MODULES, PHASES
from lowerlens.comparisons.review.wording import HEADINGS, PhaseRow, explanations, review_headline, review_table
from lowerlens.comparisons.sides import SIDES
from lowerlens.comparisons.verdicts import GROUPS, OPS, TIME_CHANGE
from lowerlens.models.profile.model import RUN_SPANS
from lowerlens.models.schedule.model import Schedule
from lowerlens.wire.source import Input, open_source
from lowerlens.wire.text import decode_text, parse_json, typed, unfenced

PROCESSES = {
    "side": "str",
    "trace": "str",
    "program": "str",
    "runs": "Int64",
    "total_ns": "float64",
    "slowdown": "float64",
    "used": "bool",
}
SAMPLES = {"side": "str", "process": "int64", "row": "int64", "median_ns": "float64"}
SPANS = {"side": "str"} | RUN_SPANS
_STORED = {
    "ops": OPS,
    "groups": GROUPS,
    "processes": PROCESSES,
    "budgets": BUDGETS,
    "findings": FINDINGS,
    "samples": SAMPLES,
    "spans": SPANS,
    "phases": PHASES,
    "modules": MODULES,
    "evidence": EVIDENCE,
    "outputs": OUTPUTS,
}
_FORMAT, _VERSION = "lowerlens review", 3
# The subject of the evidence that a phase is known to pass or to fail.
VERDICT = "verdict"
# The version with which each frame came, and the columns that came with version 2.
_NEW_FRAMES = {"phases": 2, "modules": 2, "evidence": 3, "outputs": 3}
_NEW_COLUMNS = {"phase": 2, "module": 2, "basis": 2, "growth_low": 2, "growth_high": 2, "work_ratio": 3}
_NEW_COLUMNS |= {f"{side}_{name}": 2 for side in SIDES for name in ("weight_bytes", "node")}
# What columns of `budgets` were called before version 3.
_FORMER_NAMES = {"growth": "change", "growth_low": "change_low", "growth_high": "change_high"}


class Review(ComparisonResult):
    """What `review` found.

    Attributes:
        verdict: `regressed`, `improved`, `unchanged` or `inconclusive`.
        allow_inconclusive: Whether it may pass without a firm verdict.
        min_sqnr_db: The floor for its outputs, if it was given one.
    """

    _format = _FORMAT, _VERSION

    def __init__(
        self,
        name: str,
        verdict: str,
        frames: Mapping[str, pd.DataFrame],
        allow_inconclusive: bool,
        min_sqnr_db: float | None = None,
    ) -> None:
        self.name, self.verdict, self._stored, self.allow_inconclusive = name, verdict, frames, allow_inconclusive
        self.min_sqnr_db = min_sqnr_db

    @frame
    def ops(self) -> pd.DataFrame:
        """One row per phase and op, most time lost first.

        The changes of a phase, including the row `other`, add up to the change of its whole run. `basis` says whether
        the ratio compares the op's own `time`, or is relative to its `peers`, the other ops of its kind.
        """
        return self._stored["ops"]

    @frame
    def groups(self) -> pd.DataFrame:
        """Each kind of op taken together, except for ops that are already slower or faster on their own."""
        return self._stored["groups"]

    @frame
    def phases(self) -> pd.DataFrame:
        """One row per phase, with the time of its whole run. A model without phases has one row.

        Each is judged by itself: `verdict` is the phase's, and `total_verdict` that of its whole run alone.
        `least_ratio` is the smallest change that could have been detected in the whole run. `least_op_ratio` is the
        same for an op with others of its kind.
        """
        return self._stored["phases"]

    @frame
    def modules(self) -> pd.DataFrame:
        """One row per phase and module, including its descendants. It is empty unless the traces know their modules.

        Weights count for each op that reads them.
        """
        return self._stored["modules"]

    @frame
    def processes(self) -> pd.DataFrame:
        """One row per trace. A disturbed one is not `used`.

        Where a trace names several phases, its `total_ns` is the sum of one run of each.
        """
        return self._stored["processes"]

    @frame
    def samples(self) -> pd.DataFrame:
        """Each process's median for each `row` of `ops`."""
        return self._stored["samples"]

    @frame
    def spans(self) -> pd.DataFrame:
        """A typical run of each side. `row` gives each span's row in `ops`."""
        return self._stored["spans"]

    @frame
    def budgets(self) -> pd.DataFrame:
        """One row per budget given, with the `growth` and how much is `allowed`, in nanoseconds or bytes."""
        return self._stored["budgets"]

    @frame
    def outputs(self) -> pd.DataFrame:
        """Each output that `record` kept, compared with the baseline's.

        It has figures of the difference, but no values.
        """
        return self._stored["outputs"]

    @frame
    def evidence(self) -> pd.DataFrame:
        """What the review had to see in order to pass, and how much of each it saw."""
        return self._stored["evidence"]

    @frame
    def findings(self) -> pd.DataFrame:
        """What weakens the verdict, and every file that was left out. With an error, the review never passes."""
        return self._stored["findings"]

    @property
    def passed(self) -> bool:
        """Whether to let the candidate merge: all the `evidence` was seen, and no budget or floor is broken."""
        return not _has_failed(self) and is_proven(self.evidence, self.findings, [VERDICT] * self.allow_inconclusive)

    @property
    def headline(self) -> str:
        text = review_headline(self.verdict, self.frames)
        is_open = self.verdict != "inconclusive" and not self.passed and not _has_failed(self)
        lacks_outputs = any(each.subject == "outputs" for each in lacking(self.evidence))
        doubt = (
            "outputs were not compared, so their floor cannot be checked"
            if lacks_outputs
            else "the evidence cannot show that its budgets hold"
        )
        alarm = outputs_alarm(rows_of(self.outputs, OutputChange), self.min_sqnr_db)
        return ". ".join(filter(None, [alarm, text, f"Not passed: {doubt}" * is_open]))

    def mark(self, schedule: Schedule, side: str = "candidate") -> Schedule:
        """Mark what changed on a schedule, so that its view opens coloured by the changes.

        Args:
            schedule: A schedule of one side's program.
            side: Whose it is: `baseline` or `candidate`. Only the baseline has steps for what was removed.

        Returns:
            The same schedule, with `changes`.

        Raises:
            UsageError: There is no such side, or the schedule is of another program.
        """
        return mark_review(self.ops, schedule, side)

    def _facts(self) -> dict[str, Any]:
        return {"verdict": self.verdict, "allow_inconclusive": self.allow_inconclusive, "min_sqnr_db": self.min_sqnr_db}

    def _comment_title(self) -> str:
        """A regression within its budget passes, so the verdict alone does not tell a reader that the gate failed."""
        return f"Not passed. {self.headline}" if _has_failed(self) else self.headline

    def _report(self) -> Report:
        table, notes = review_table(self.frames)
        return Report(HEADINGS, table, notes + review_notes(self), _has_failed(self))

    @classmethod
    def from_json(cls, path: Input) -> "Review":
        """Open what `to_json` wrote.

        Args:
            path: A path, bytes or an open file.

        Returns:
            The review, with every frame and view.

        Raises:
            FileError: The file is missing or unreadable.
            FormatError: It is not a review, is damaged, or is of a later format version.
        """
        source = open_source(path, "path")
        with about_file(source.name):
            document = parse_json(unfenced(decode_text(source.whole())))
            if not isinstance(document, dict) or document.get("format") != _FORMAT:
                raise FormatError("is not a review that lowerlens wrote.")
            if (version := document.get("format_version", 0)) not in range(1, _VERSION + 1):
                raise FormatError(
                    f"is a review of format version {document.get('format_version')}, and this lowerlens reads up to "
                    f"{_VERSION}. Upgrade lowerlens."
                )
            stored = _as_dicts(typed(document, _document_type(version), "a review"))
            if version == 1:
                # It judged the run as a whole, which is one phase with no name.
                totals = stored["total"]
                stored["phases"] = [
                    row | {"verdict": stored["verdict"], "total_verdict": row["verdict"]} for row in totals
                ]
            frames = {name: frame_of_rows(columns, stored.get(name, ())) for name, columns in _STORED.items()}
            phases = frames["phases"]
            has_phases = phases["phase"].is_unique and frames["ops"]["phase"].isin(phases["phase"]).all()
            if phases.empty or not has_phases or set(frames["processes"]["side"]) != set(SIDES):
                raise FormatError("is a review that is damaged: it lacks a phase or one of its sides.")
            if any(phases[f"{side}_ns"].hasnans for side in SIDES):
                raise FormatError("is a review that is damaged: it lacks the time of a whole run.")
            if version < _NEW_FRAMES["evidence"]:
                frames["evidence"] = _earlier_evidence(frames)
            return cls(
                stored["name"],
                stored["verdict"],
                frames,
                stored.get("allow_inconclusive", False),
                stored.get("min_sqnr_db"),
            )


def _earlier_evidence(frames: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """A review that listed none is held to its verdicts. Its time budget is that of the phase that came nearest."""
    budget = next((each for each in rows_of(frames["budgets"], Budget) if each.budget == "time"), None)
    rows = []
    for phase in rows_of(frames["phases"], PhaseRow):
        is_known = phase.verdict != "inconclusive"
        if budget and budget.phase == phase.phase:
            is_known = is_settled(phase.verdict, budget)
        rows.append(Evidence(VERDICT, phase.phase, None, 1, int(is_known)))
    return frame_of(Evidence, rows)


def review_notes(review: Review) -> list[str]:
    """The sentences beneath a review's table. Without a sure verdict, the first says why it passes or not."""
    notes = outputs_notes(rows_of(review.outputs, OutputChange), review.min_sqnr_db) + explanations(review.frames)
    if _has_failed(review) or not is_proven(review.evidence, review.findings, [VERDICT]):
        return notes
    if is_proven(review.evidence, review.findings):
        is_saved = review.verdict == "inconclusive"
        return ["It passes, since the whole interval of the change is within the time budget."] * is_saved + notes
    if review.passed:
        return ["It passes without a firm verdict, because inconclusive reviews were allowed.", *notes]
    return [
        "It does not pass without a firm verdict. Record more processes, or allow that with allow_inconclusive=True "
        "(--allow-inconclusive on the command line).",
        *notes,
    ]


def _has_failed(review: Review) -> bool:
    """Whether the candidate is at fault, rather than the evidence."""
    if outputs_fail(rows_of(review.outputs, OutputChange), review.min_sqnr_db):
        return True
    is_forgiven = (review.budgets["budget"] == "time").any()
    return bool(review.budgets["exceeded"].any() or (review.verdict == "regressed" and not is_forgiven))


def _as_dicts(document: msgspec.Struct) -> dict[str, Any]:
    """With each column under the name that it has today."""
    return {
        name: list(map(msgspec.structs.asdict, value)) if isinstance(value, list) else value
        for name, value in msgspec.structs.asdict(document).items()
    }


def _document_type(version: int) -> type[msgspec.Struct]:
    """What `to_json` writes, from the columns of the stored frames."""
    integer: Any = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
    real: Any = float | Literal["inf", "-inf"]
    types = {"str": str | None, "bool": bool, "int64": integer, "float64": real}
    types |= {"Int64": integer | None, "Float64": real | None}
    fields: list[Any] = [("name", str), ("verdict", Literal["regressed", "improved", "unchanged", "inconclusive"])]
    fields += (
        [("allow_inconclusive", bool), ("min_sqnr_db", float | None)] if version >= _NEW_FRAMES["evidence"] else []
    )
    for name, columns in (_STORED | ({"total": TIME_CHANGE} if version == 1 else {})).items():
        if version < _NEW_FRAMES.get(name, 1):
            continue
        kept = {column: dtype for column, dtype in columns.items() if version >= _NEW_COLUMNS.get(column, 1)}
        row = msgspec.defstruct(
            name,
            [(column, types[dtype]) for column, dtype in kept.items()],
            rename=_FORMER_NAMES if version < 3 else None,
        )
        fields.append((name, list[row]))  # type: ignore[valid-type]
    return msgspec.defstruct("review", fields)
