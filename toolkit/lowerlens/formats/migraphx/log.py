"""The artifact for a text with several listings: a MIGRAPHX_TRACE_COMPILE log, or programs and reports side by side."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import pairwise
from typing import NamedTuple, TypeVar

import pandas as pd

from lowerlens.base.arguments import as_integer
from lowerlens.base.artifact import (
    Artifact,
    Capabilities,
    View,
    capabilities_of,
    choose,
    label_of,
    origin_of,
    planned_bytes,
    with_layers,
    with_origin,
)
from lowerlens.base.errors import UsageError, about_file
from lowerlens.base.findings import Finding, finding
from lowerlens.base.frames import Lazy, frame, frame_of
from lowerlens.base.model import Model
from lowerlens.base.recipe import Control, Recipe
from lowerlens.base.units import counted, format_ns, listed
from lowerlens.formats.migraphx import comparison, times
from lowerlens.formats.migraphx.checks import advice
from lowerlens.formats.migraphx.contents import ProgramContents, Provenance, text_contents
from lowerlens.formats.migraphx.layers import module_layers
from lowerlens.formats.migraphx.memory import memory_plan
from lowerlens.formats.migraphx.passes.draft import runnable_modules
from lowerlens.formats.migraphx.program import Program
from lowerlens.formats.migraphx.releases import described_release
from lowerlens.formats.migraphx.schedule import module_schedule
from lowerlens.formats.migraphx.text.listings import (
    FRAGMENT_CODES,
    completeness_findings,
    is_whole,
    link,
    text_findings,
)
from lowerlens.formats.migraphx.text.perf_report import report_findings
from lowerlens.formats.migraphx.text.scanner import RawListing
from lowerlens.models.layers.model import Layers
from lowerlens.models.layers.plain import plain_layers
from lowerlens.models.profile.model import Profile
from lowerlens.models.rewrite import Rewrite
from lowerlens.models.schedule.model import Schedule, attach


class _ListingRow(NamedTuple):
    listing: int
    pass_name: str | None
    line: int
    instructions: int
    whole: bool
    total_ns: float | None


class _PassRow(NamedTuple):
    listing: int
    pass_name: str | None
    added: int
    removed: int
    replaced: int


def _suffix(number: int) -> str:
    return f" of listing {number}"


M = TypeVar("M")


class Log(Artifact):
    """Several listings, as `load` gives them: a program after each pass, or programs, fragments and perf reports."""

    kind = "migraphx_log"
    _title = "MIGraphX log"

    def __init__(self, name: str, listings: Sequence[RawListing], origins: Sequence[Provenance]) -> None:
        super().__init__(name, (problem for raw in listings for problem in text_findings(raw)))
        self._listings, self._origins = listings, origins
        self._linked: dict[int, ProgramContents] = {}
        self._planned: dict[int, int | None] = {}
        # A pass prints each module that it visits without a header, and then the whole program with them.
        has_modules = any(raw.headed for raw in listings) and any(raw.pass_name for raw in listings)
        self._stages = [number for number, raw in enumerate(listings) if raw.headed or not has_modules]
        # A listing with no pass before it begins another compile. What a cut listing lacks, no pass removed.
        self._previous = {
            number: previous
            for previous, number in pairwise(self._stages)
            if listings[number].pass_name and not listings[number].cut_at
        }

    @frame
    def listings(self) -> pd.DataFrame:
        """One row per listing or report. Only a `whole` one is an entire program, and not a module or a fragment."""
        rows = (
            _ListingRow(number, raw.pass_name, raw.line, raw.count, number in self._whole, raw.report.footer.total_ns)
            for number, raw in enumerate(self._listings)
        )
        return frame_of(_ListingRow, rows)

    @frame
    def passes(self) -> pd.DataFrame:
        """What each pass changed, judged by comparing its listing with the one before."""
        rows = []
        for number, previous in self._previous.items():
            before = link(self._listings[previous])
            counts = comparison.tally(before, comparison.adopt_identities(before, link(self._listings[number])))
            rows.append(_PassRow(number, self._listings[number].pass_name, **counts))
        return frame_of(_PassRow, rows)

    def program(self, listing: int = -1) -> Program:
        """One listing or report as a program.

        Args:
            listing: Its number in `listings`. By default the last whole one or, if none is whole, the last.

        Returns:
            The program, with the times and the findings of that listing.

        Raises:
            ArgumentTypeError: `listing` is not an integer.
            UsageError: There is no such listing.
        """
        with about_file(self.name):
            number = as_integer(listing, "listing")
            program = Program(self._contents(self._usual if number == -1 else number))
        return with_origin(program, origin_of(self) and f"{origin_of(self)}.program({number})")

    def rewrite(self, listing: int | None = None) -> Rewrite[Program]:
        """What one pass did, judged by comparing its listing with the one before.

        Args:
            listing: The listing that the pass printed, from `passes`. By default the first that changed anything.

        Returns:
            The program before and after the pass. A log gives no reasons.

        Raises:
            ArgumentTypeError: `listing` is not an integer.
            UsageError: The listing is not the result of a pass, or the log has no passes.
        """
        passes = self.passes
        effective = passes["listing"][passes[["added", "removed", "replaced"]].any(axis=1)].tolist()
        with about_file(self.name):
            if not self._previous:
                raise UsageError("has no listing that is the result of a pass. Compile with MIGRAPHX_TRACE_COMPILE=1.")
            number = [*effective, *self._previous][0] if listing is None else as_integer(listing, "listing")
            if number not in self._previous:
                raise UsageError(f"listing={number} is not the result of a pass. `passes` lists the listings that are.")
            before, raw = self._contents(self._previous[number]), self._listings[number]
            adopted = comparison.adopt_identities(before.listing, link(raw))
            after = text_contents(f"{self.name} at line {raw.line}", raw, adopted, self._origins[number])
        who = raw.pass_name or ""
        rows = Lazy(lambda: comparison.listing_frame(before, after, {}, f"by {who}; a log does not say why"))
        choices = {
            f"{self._listings[each].pass_name} (line {self._listings[each].line})": each
            for each in sorted({number, *effective})
        }
        control = Control("Pass", choices, number, steps=True, memory=partial(self._memory_around, [*choices.values()]))
        return Rewrite(
            Program(before),
            Program(after),
            lambda: comparison.changes_frame(rows()),
            headline=lambda: (
                comparison.describe(who, before.listing, adopted)
                + comparison.memory_clause(*self._memory_around([number])[0])
            ),
            recipe=Recipe(f"log.rewrite({number})", {"listing": control}, self.rewrite, origin_of(self)),
            listing=rows,
            is_logged=True,
        )

    def summary(self) -> dict[str, str]:
        """Summarize the file in a few facts.

        Returns:
            Each fact under its label.
        """
        facts = {"holds": f"{counted(len(self._listings), 'listing')}, {len(self._whole):,} of a whole program"}
        first, last = (self._listings[self._stages[end]].count for end in (0, -1))
        if first or last:
            facts["instructions"] = f"{first:,} at first, {last:,} at last"
        if reports := {number: raw.report for number, raw in enumerate(self._listings) if raw.report.has_times}:
            facts["perf reports"] = listed(
                f"listing {number}" + (f" ({format_ns(report.footer.total_ns)})" if report.footer.total_ns else "")
                for number, report in reports.items()
            )
        origin = self._origins[self._usual]
        facts["rules of ROCm"] = f"{described_release(origin.rocm)} ({origin.evidence})"
        return facts

    @cached_property
    def _whole(self) -> set[int]:
        return set(filter(self._is_whole, self._stages))

    @cached_property
    def _usual(self) -> int:
        return next(filter(self._is_whole, reversed(self._stages)), self._stages[-1])

    def _is_whole(self, number: int) -> bool:
        raw = self._listings[number]
        return not raw.unreadable and not raw.cut_at and is_whole(link(raw))

    def _contents(self, number: int) -> ProgramContents:
        if number not in range(len(self._listings)):
            raise UsageError(f"There is no listing {number}: it has {len(self._listings)}.")
        if number not in self._linked:
            raw = self._listings[number]
            name = f"{self.name} at line {raw.line}"
            self._linked[number] = text_contents(name, raw, link(raw), self._origins[number])
        return self._linked[number]

    def _memory_around(self, passes: Sequence[int]) -> list[tuple[int | None, int | None]]:
        for number in {*passes, *(self._previous[each] for each in passes)} - set(self._planned):
            self._planned[number] = planned_bytes(Program(self._contents(number)))
        return [(self._planned[self._previous[each]], self._planned[each]) for each in passes]

    def _inspect(self) -> Iterator[Finding]:
        if not self._previous:
            message = f"The text holds {len(self._listings):,} listings or reports. `.program(listing)` gives each."
            yield finding("several_listings", message)
        # Earlier passes leave much that later ones remove.
        for number in [self._usual] if self._previous else self._timed or self._stages:
            contents = self._contents(number)
            for problem in advice(contents, runnable_modules(contents.listing), _suffix(number)):
                yield problem._replace(place=f"listing {number}, {problem.place}")
        for number in self._stages:
            raw = self._listings[number]
            gaps = () if number in self._whole else completeness_findings(link(raw))
            for problem in (*(each for each in gaps if each.code in FRAGMENT_CODES), *report_findings(raw.report)):
                yield problem._replace(place=f"listing {number}, line {raw.line}")

    def _capabilities(self) -> Capabilities:
        """The passes and the program that they ended with or, without passes, every listing as parts of its own."""
        usual = capabilities_of(Program(self._contents(self._usual)))
        profile = self._profile if self._timed else None
        if self._previous:
            return replace(usual, models={"rewrite": self.rewrite, **usual.models}, profile=profile)
        models: dict[View, Callable[..., Model]] = {}
        if self._timed:
            timed = {_suffix(number): self._contents(number) for number in self._timed}
            models["timeline"] = partial(times.timeline, label_of(self), timed)
        if self._parts:
            models["memory"] = partial(self._part_model, memory_plan)
            models["schedule"] = self._schedule
            models = with_layers(models, self._layers, self._contents(self._usual).owners.knows_any)
        elif self._timed:
            models = with_layers(models, lambda _: plain_layers(self.timeline()), False)
        return replace(usual, models=models, parts=list(self._parts), profile=profile)

    @cached_property
    def _timed(self) -> list[int]:
        timed = (n for n, raw in enumerate(self._listings) if raw.is_timed or raw.is_evaluated or raw.report.groups)
        return [number for number in timed if times.has_times(self._contents(number))]

    @cached_property
    def _parts(self) -> dict[str, tuple[int, str]]:
        """The listing and the module of each part, the usual one first."""
        return {
            module + _suffix(number): (number, module)
            for number in dict.fromkeys([self._usual, *self._stages])
            for module in runnable_modules(self._contents(number).listing)
        }

    def _schedule(self, part: str | None) -> Schedule:
        return attach(self._part_model(module_schedule, part), layers=partial(self.layers, part))

    def _part(self, part: str | None) -> tuple[str, ProgramContents, str, str]:
        """Its label, program, module and suffix. A bare module's name is one of the usual listing."""
        if isinstance(part, str) and part + _suffix(self._usual) in self._parts:
            part += _suffix(self._usual)
        chosen = choose(self._parts, part, next(iter(self._parts)), "part")
        number, module = self._parts[chosen]
        return f"{label_of(self)}: {chosen}", self._contents(number), module, _suffix(number)

    def _part_model(self, build: Callable[..., M], part: str | None) -> M:
        label, contents, module, suffix = self._part(part)
        return build(label, contents.listing, contents.aliasing, module, suffix)

    def _layers(self, part: str | None) -> Layers:
        return module_layers(*self._part(part))

    def _profile(self) -> Profile:
        if len(self._timed) > 1:
            raise UsageError(
                f"holds times in {len(self._timed):,} listings ({listed(self._timed)}), which may be of different "
                "builds. Save each in a file of its own, or pass ll.load(...).program(listing)."
            )
        return times.profile(label_of(self), self._contents(self._timed[0]))
