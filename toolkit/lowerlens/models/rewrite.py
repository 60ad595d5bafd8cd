"""What a rewrite did to an artifact."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import pandas as pd

from lowerlens.base.arguments import PathLike
from lowerlens.base.artifact import Artifact, label_of, mark_rewritten, origin_of, with_origin
from lowerlens.base.bridge import verify_rewrite
from lowerlens.base.cards import Table, table_of
from lowerlens.base.findings import Finding, findings_frame
from lowerlens.base.frames import Lazy, frame
from lowerlens.base.model import Model
from lowerlens.base.recipe import Recipe

A = TypeVar("A", bound=Artifact)

# Two listings side by side, a row per instruction, for the rewrites that rewrite instructions.
LISTING = {
    "module": "str",
    "before": "str",
    "after": "str",
    "change": "str",
    "reason": "str",
    "before_buffer": "str",
    "after_buffer": "str",
    "identity": "int64",
}


class Relocation(NamedTuple):
    """A virtual buffer, named as in `before_buffer`, and where it lands in physical memory."""

    name: str
    role: str
    size_bytes: int
    target: str
    offset_bytes: int


class Rewrite(Model, Generic[A]):
    """What a rewrite, a pass or a lowering did to an artifact.

    Attributes:
        before: The artifact that was given.
        after: The new artifact, which can be saved or rewritten again.
        is_exact: Whether it is meant to keep every bit of every output.
        is_lossy: Whether it gives up more than the last bits, as quantizing does.
    """

    _recipe: Recipe
    is_lossy = False

    def __init__(
        self,
        before: A,
        after: A,
        changes: Callable[[], pd.DataFrame],
        *,
        headline: Callable[[], str],
        recipe: Recipe,
        listing: Callable[[], pd.DataFrame] | None = None,
        relocations: pd.DataFrame | None = None,
        findings: Sequence[Finding] = (),
        is_exact: bool = True,
        changes_graph: bool = False,
        is_logged: bool = False,
    ) -> None:
        """A rewrite that rewrites instructions gives a `listing`; one that rearranges bytes gives none."""
        self.name, self.before, self.after = label_of(before), before, after
        self._changes, self._headline, self._recipe = Lazy(changes), Lazy(headline), recipe
        self._listing = None if listing is None else Lazy(listing)
        self._relocations, self._findings, self.is_exact = relocations, findings, is_exact
        self._changes_graph, self._is_logged = changes_graph, is_logged
        if after is not before:
            mark_rewritten(after)
        with_origin(after, recipe.whole_call and f"{recipe.whole_call}.after")

    @frame
    def changes(self) -> pd.DataFrame:
        """One row per change, with its reason."""
        return self._changes()

    @frame
    def findings(self) -> pd.DataFrame:
        """What it left undone, and why."""
        return findings_frame(self._findings)

    def verify(
        self,
        inputs: Any = None,
        python: PathLike | None = None,
        command: str | Sequence[PathLike] | None = None,
        *,
        min_sqnr_db: float | None = None,
        timeout_s: float = 600,
        inside: bool | None = None,
    ) -> Any:
        """Run an ExecuTorch program before and after on the real runtime, and compare every output of every method.

        Each method is called several times, on seeded inputs, at small and large sizes where those are dynamic, and
        with masks that hide some or all positions.

        Args:
            inputs: Inputs to run as well, as for `record`, or a list of such batches. The figures of a lossy rewrite
                then come from these alone, and the seeded inputs only look for a crash or a new NaN.
            python: The Python, or the environment, that has ExecuTorch. By default this one.
            command: Another runner, as for `record`. It needs `{debug_buffer}`.
            min_sqnr_db: The lowest SQNR that each output may have. By default an exact rewrite must keep every bit,
                a lossy one must only avoid a new NaN or infinity, and any other must reach 60 dB.
            timeout_s: How long one process may take.
            inside: Whether to run the worst call again with every inner tensor exposed, which names the first wrong
                node and ranks the layers. By default that is done if the outputs fail.

        Returns:
            An `Accuracy` of the outputs. See its `passed` and `headline`.

        Raises:
            RunnerError: The runtime is missing, or cannot run the original program.
            UsageError: It is not a rewrite of an ExecuTorch program, or an argument is wrong.
        """
        return verify_rewrite(self, inputs, python, command, min_sqnr_db, timeout_s, inside)

    @property
    def call(self) -> str:
        """The Python code that gives this result."""
        return self._recipe.call

    @property
    def headline(self) -> str:
        return self._headline()

    def _main_figures(self) -> Table | None:
        """How many changes there are of each kind."""
        kinds = [name for name in ("pass_name", "kind", "scheme", "change") if name in self.changes]
        if not kinds or self.changes.empty:
            return None
        counts = self.changes.value_counts(kinds, dropna=False).rename("changes")
        return table_of(counts.reset_index(), noun="kind")


def chained(rewrites: Sequence[Rewrite[A]]) -> Rewrite[A]:
    """Rewrites of which each was given the result of the one before, as one that can be verified."""
    call = "program"
    for number, rewrite in enumerate(rewrites):
        call = rewrite.call.replace("program", call + ".after" * bool(number), 1)
    return Rewrite(
        rewrites[0].before,
        rewrites[-1].after,
        lambda: pd.concat([each.changes for each in rewrites], ignore_index=True),
        headline=lambda: ". ".join(each.headline for each in rewrites),
        recipe=Recipe(call, origin=origin_of(rewrites[0].before)),
        is_exact=all(each.is_exact for each in rewrites),
    )


def listing_of(rewrite: Rewrite[Any]) -> pd.DataFrame | None:
    listing = rewrite._listing  # noqa: SLF001
    return listing() if listing else None


def changes_graph(rewrite: Rewrite[Any]) -> bool:
    """Whether its view should also have the graph before and after."""
    return rewrite._changes_graph  # noqa: SLF001


def is_logged(rewrite: Rewrite[Any]) -> bool:
    """Whether both sides are parts of a compiler's log, so that it made nothing new to save."""
    return rewrite._is_logged  # noqa: SLF001


def relocations_of(rewrite: Rewrite[Any]) -> pd.DataFrame | None:
    return rewrite._relocations  # noqa: SLF001
