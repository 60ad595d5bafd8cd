"""What a core did to an artifact."""

from collections.abc import Callable
from typing import Generic, TypeVar

import pandas as pd

from lowerlens.models.artifact import Artifact
from lowerlens.models.bridge import Model
from lowerlens.models.frames import frame
from lowerlens.models.recipe import Recipe

A = TypeVar("A", bound=Artifact)

# Two listings side by side, a row per instruction, for the cores that rewrite instructions.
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
# Virtual buffers, named as in `before_buffer`, and where each lands in physical memory.
LANDINGS = {"name": "str", "role": "str", "size_bytes": "int64", "target": "str", "offset_bytes": "int64"}


class Rewrite(Model, Generic[A]):
    """An artifact `before` and `after` a core, and the `changes` between them."""

    _recipe: Recipe

    def __init__(
        self,
        before: A,
        after: A,
        changes: Callable[[], pd.DataFrame],
        *,
        headline: Callable[[], str],
        recipe: Recipe,
        listing: Callable[[], pd.DataFrame] | None = None,
        landings: pd.DataFrame | None = None,
    ) -> None:
        """A core that rewrites instructions gives a `listing`; one that rearranges bytes gives none."""
        self.name, self.before, self.after = before._label, before, after
        self._changes, self._headline, self._recipe = changes, headline, recipe
        self._listing, self._landings = listing, landings
        self._picture = "moves" if listing is None else "rewrite"

    @frame
    def changes(self) -> pd.DataFrame:
        """One row per change, with its reason."""
        return self._changes()

    @property
    def call(self) -> str:
        """The Python that gives this result."""
        return self._recipe.call

    @property
    def headline(self) -> str:
        return self._headline()
