"""Whether the result of some passes depends on a release that was only guessed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from lowerlens.base.errors import RewriteError
from lowerlens.base.findings import Finding, finding
from lowerlens.base.units import listed
from lowerlens.formats.migraphx.contents import ProgramContents
from lowerlens.formats.migraphx.passes.draft import PassDraft
from lowerlens.formats.migraphx.releases import DEVELOP, Fit, Release, parse_release


class _Outcome(NamedTuple):
    release: Release
    # The releases from which a rule that this run applied is another.
    turns: frozenset[Release]
    # None if the release has no such pass.
    text: str | None

    def holds_for(self, other: Release) -> bool:
        return all((other >= turn) == (self.release >= turn) for turn in self.turns)


@dataclass(frozen=True)
class Guess:
    """The passes that made `result` from `source`, under the newest of the releases that fit."""

    fit: Fit
    source: ProgramContents
    edits: tuple[Callable[[PassDraft], None], ...]
    turns: frozenset[Release]
    result: ProgramContents

    @cached_property
    def differing(self) -> list[str]:
        """The other releases that fit, and give another program. Only rules that made a difference are run again."""
        if not any(self._may_differ(name) for name in self.fit.releases):
            return []
        outcomes = [_Outcome(parse_release(self.fit.newest), self.turns, self.result.listing.to_text())]
        names = []
        for name in self.fit.releases:
            release = parse_release(name)
            outcome = next((known for known in outcomes if known.holds_for(release)), None)
            if outcome is None:
                outcomes.append(outcome := self._run_as(release))
            if outcome.text != outcomes[0].text:
                names.append(name)
        return names

    def _may_differ(self, name: str) -> bool:
        return not _Outcome(parse_release(self.fit.newest), self.turns, None).holds_for(parse_release(name))

    def _run_as(self, release: Release) -> _Outcome:
        listing, identity, turns = self.source.listing, self.source.next_identity, set[Release]()
        for edit in self.edits:
            draft = PassDraft(listing, release, self.source.origin.aliases, identity)
            try:
                edit(draft)
            except RewriteError:
                return _Outcome(release, frozenset(turns | draft.turns), None)
            listing, turns = draft.finish(), turns | draft.turns
            identity = max(identity, max(listing.names, default=-1) + 1)
        return _Outcome(release, frozenset(turns), listing.to_text())

    def remark(self) -> str:
        """What a headline adds to the release's name."""
        if not self.fit.releases:
            return ", a guess: the file is newer"
        return ", a guess: other releases that fit give a different result" if self.differing else ""

    def findings(self) -> Iterator[Finding]:
        used = f"The passes followed ROCm {self.fit.newest}"
        if not self.fit.releases:
            message = (
                f"{used}, the newest release known, but the file is newer ({self.fit.evidence}). Its own MIGraphX may "
                f'give another result. For the rules of the develop branch, pass rocm="{DEVELOP}".'
            )
            yield finding("newer_than_releases", message)
        elif self.differing:
            message = (
                f"{used}, the newest release that fits the file. Other releases that fit give a different result "
                f"({listed(self.differing, 20)}). Pass the release that you use as rocm=."
            )
            yield finding("release_ambiguous", message)
