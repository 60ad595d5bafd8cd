"""What the format-neutral models have in common."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar, cast

from lowerlens.base.arguments import PathLike
from lowerlens.base.bridge import ModelView, make_figure, make_page, make_widget
from lowerlens.base.cards import Card, HasCard, Table, finding_notes
from lowerlens.base.findings import findings_in
from lowerlens.base.frames import HasFrames
from lowerlens.base.recipe import Recipe

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from lowerlens.base.artifact import Artifact

M = TypeVar("M", bound="Model")


class Model(HasFrames, HasCard, ABC):
    """A format-neutral set of frames that has a view."""

    _recipe: Recipe | None = None
    # What it was made of, so that its view can run the rewrites that its findings name.
    _artifact: "Artifact | None" = None

    @property
    @abstractmethod
    def headline(self) -> str:
        """The one sentence that the view opens with."""

    def show(self) -> "ModelView":
        """Show the interactive view.

        Returns:
            An ipywidget. Its `selection` is a list of row numbers that syncs both ways, `selected` is those rows as a
            frame, and `subject` is the model on show.

        Raises:
            LowerlensError: A part of the file that this needs is damaged, or the file changed since it was loaded.
        """
        return cast("ModelView", make_widget(self))

    def plot(self) -> "Figure":
        """Draw the view as a static picture.

        Returns:
            A matplotlib figure.

        Raises:
            LowerlensError: A part of the file that this needs is damaged, or the file changed since it was loaded.
        """
        return make_figure(self)

    def to_html(self, path: PathLike, *, overwrite: bool = False) -> Path:
        """Write the view as one page that needs no kernel and no network.

        Paths on the page are relative to the working directory, or are only file names.

        Args:
            path: The file to write.
            overwrite: Replace a file that is there already.

        Returns:
            The path that was written.

        Raises:
            FileError: The file exists, or cannot be written.
            LowerlensError: A part of the file that this needs is damaged, or the file changed since it was loaded.
        """
        return make_page(self, path, overwrite)

    def _card(self) -> Card:
        kind = next(each.__name__ for each in type(self).__mro__ if not each.__name__.startswith("_"))
        return Card(f"{kind} of {self.name}", "", self.headline, {}, self._main_figures(), self._card_notes())

    def _card_notes(self) -> list[tuple[str, str]]:
        return finding_notes(findings_in(self.frames["findings"])) if "findings" in self.frames else []

    def _main_figures(self) -> Table | None:
        """The few rows that its card shows."""
        return None


def artifact_of(model: Model) -> "Artifact | None":
    return model._artifact  # noqa: SLF001


def with_artifact(model: M, artifact: "Artifact | None") -> M:
    model._artifact = artifact  # noqa: SLF001
    return model


def recipe_of(model: Model) -> Recipe | None:
    """How a view can make the model again with other choices, if it can."""
    return model._recipe  # noqa: SLF001
