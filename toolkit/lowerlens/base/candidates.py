"""The candidates for a companion of a file, and how the one that fits is chosen."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from lowerlens.base.artifact import Artifact
from lowerlens.base.errors import LowerlensError, MismatchError, UsageError, about
from lowerlens.base.findings import JOINED, NOT_JOINED, Finding, finding
from lowerlens.base.frames import Lazy
from lowerlens.base.units import in_words, listed

T = TypeVar("T")


class Candidate(NamedTuple):
    label: str
    # It was not handed over, but found in the file's folder.
    is_beside: bool
    # The file, or why it cannot be read.
    opened: Lazy[Artifact | LowerlensError]


@dataclass(frozen=True)
class Candidates:
    # The file that they are for, and the keyword of `load` that would name one.
    subject: str
    keyword: str
    # The candidates in ranks, the likeliest first. The names within one rank are equally likely.
    ranks: Sequence[Sequence[Candidate]]
    # The code of the finding about one that lies beside the file and does not fit.
    refused_as: str = NOT_JOINED

    def choose(self, fit: Callable[[Artifact], T]) -> tuple[tuple[Candidate, T] | None, list[Finding]]:
        """Give the candidate that `fit` accepts, with the result of `fit`, and the findings about the others."""
        refusals: list[Finding] = []
        for rank in self.ranks:
            fitting, refused = self.fitting(rank, fit)
            if len(fitting) > 1:
                return None, [self.in_doubt(each for each, _ in fitting)]
            if fitting:
                # A user who gave a file must be told that another was used in its place.
                return fitting[0], [*refusals, *self.joined([fitting[0][0]])] if fitting[0][0].is_beside else []
            refusals += refused
        return None, refusals

    def fitting(
        self, rank: Iterable[Candidate], fit: Callable[[Artifact], T]
    ) -> tuple[list[tuple[Candidate, T]], list[Finding]]:
        found, refusals = list[tuple[Candidate, T]](), list[Finding]()
        for each in rank:
            if isinstance(opened := each.opened(), LowerlensError):
                refusals.append(self._refused(each, opened.args[0]))
                continue
            try:
                found.append((each, fit(opened)))
            except LowerlensError as error:
                if isinstance(error, UsageError) and not isinstance(error, MismatchError):
                    raise
                reason = error.args[0].removeprefix(f"does not match {opened.name}: ")
                refusals.append(self._refused(each, reason.replace(opened.name, each.label)))
        return found, refusals

    def joined(self, chosen: Iterable[Candidate]) -> list[Finding]:
        names = [each.label for each in chosen if each.is_beside]
        verbs = "lies beside it and fits" if len(names) == 1 else "lie beside it and fit"
        return [finding(JOINED, f"It is joined with {in_words(names)}, which {verbs}.", self.keyword)] if names else []

    def in_doubt(self, rivals: Iterable[Candidate]) -> Finding:
        message = (
            f"{self.subject} is not joined with any of {listed(each.label for each in rivals)}, since each of them "
            f"fits. Name one as {self.keyword}=."
        )
        return finding(NOT_JOINED, message, self.keyword)

    def _refused(self, candidate: Candidate, reason: str) -> Finding:
        reason = about("it", reason).removeprefix("it: ")
        if not candidate.is_beside:
            return finding(NOT_JOINED, f"{self.subject} is not joined with {candidate.label}: {reason}", self.keyword)
        return finding(self.refused_as, f"{candidate.label} lies beside it, but is not joined: {reason}", self.keyword)


def opened_later(read: Callable[[], Artifact]) -> Lazy[Artifact | LowerlensError]:
    def attempt() -> Artifact | LowerlensError:
        try:
            return read()
        except LowerlensError as error:
            return error

    return Lazy(attempt)
