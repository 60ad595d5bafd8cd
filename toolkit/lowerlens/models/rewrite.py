"""What a core did to an artifact."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import pandas as pd

from lowerlens.models.artifact import Artifact
from lowerlens.models.bridge import Model
from lowerlens.models.frames import frame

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


@dataclass(frozen=True)
class Control:
    """A choice that a view offers. `choices` maps each label to the value that it stands for."""

    label: str
    choices: Mapping[str, Any]
    value: Any
    # The choices come one after another, so the view adds buttons for the previous and the next.
    steps: bool = False

    @classmethod
    def switch(cls, label: str, value: bool) -> "Control":
        return cls(label, {"off": False, "on": True}, bool(value))


@dataclass(frozen=True)
class Recipe:
    """How a rewrite was made, and how a view makes it again with other choices."""

    call: str
    controls: Mapping[str, Control] = field(default_factory=dict)
    rerun: "Callable[..., Rewrite[Any]] | None" = None


def call_text(core: Callable[..., Any], subject: str, arguments: Mapping[str, Any]) -> str:
    """A call as a user would type it, without the arguments that are at their default."""
    defaults = inspect.signature(core).parameters
    given = [f"{key}={value!r}" for key, value in arguments.items() if value != defaults[key].default]
    package = core.__module__.split(".")[1]
    return f"ll.{package}.{core.__name__}({', '.join([subject, *given])})"


class Rewrite(Model, Generic[A]):
    """An artifact `before` and `after` a core, and the `changes` between them."""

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
