"""Whether a recording has enough processes for a firm verdict.

Each look at the data is one more chance of a false alarm. So the processes double between looks, and a change that was
not there at the first look ends the recording only when two looks in a row find it.
"""

from collections.abc import Sequence

from lowerlens.base.artifact import Artifact
from lowerlens.comparisons.trace_files import profile_of
from lowerlens.comparisons.verdicts import Judgement, by_phase, gather_both, judge, paired_phases
from lowerlens.models.profile.model import Profile

_DOUBT, _NO_CHANGE = "in doubt", "unchanged"


class Settling:
    """Holds each build against the first. With `by_ops` the verdict is a review's, and else that of the whole run."""

    def __init__(self, by_ops: bool) -> None:
        self._by_ops = by_ops
        self._profiles: dict[int, list[Profile]] = {}
        self._last: dict[tuple[int, str | None], str] | None = None

    def is_firm(self, new_traces: Sequence[Sequence[Artifact]]) -> bool:
        """Given each build's traces since the last look. A build that has failed has none, and is left out."""
        return self.is_firm_with([list(map(profile_of, each)) for each in new_traces])

    def is_firm_with(self, new_profiles: Sequence[Sequence[Profile]]) -> bool:
        self._profiles = {at: [*self._profiles.get(at, ()), *own] for at, own in enumerate(new_profiles) if own}
        phases = {at: by_phase(own) for at, own in self._profiles.items()}
        first = next(iter(phases.values()), {})
        verdicts = {
            (at, after): self._verdict(judge(*gather_both(first[before], own[after])))
            for at, own in list(phases.items())[1:]
            for before, after in paired_phases(first, own)
        }
        last, self._last = verdicts if self._last is None else self._last, verdicts
        return all(each == _NO_CHANGE or _DOUBT != each == last.get(key) for key, each in verdicts.items())

    def _verdict(self, found: Judgement) -> str:
        whole = str(found.total["verdict"].iloc[0])
        if not self._by_ops:
            return _DOUBT if whole == "unclear" else whole
        # More work that the times neither confirm nor rule out is the likeliest regression of all.
        has_open_growth = ((found.ops["work_ratio"] > 1) & (found.ops["verdict"] == "unclear")).any()
        is_open = found.verdict == "inconclusive" or (found.verdict == _NO_CHANGE and whole == "unclear")
        return _DOUBT if is_open or (has_open_growth and found.verdict != "regressed") else found.verdict
