"""The one place that imports widgets and comparisons from below.

It does so on demand, so that importing stays light.
"""

from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from lowerlens.base.arguments import PathLike
from lowerlens.base.progress import working

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from lowerlens.base.artifact import Artifact

# How `lowerlens FILE...` tells its kernel the files. An address can hold a secret, so no page is told them.
GIVEN_FILES = "LOWERLENS_GIVEN_FILES"


class Widget(Protocol):
    """What every view adds to an ipywidget, for type checkers and editors."""

    # Row numbers. It syncs with the browser both ways.
    selection: list[int]

    @property
    def selected(self) -> "pd.DataFrame": ...

    def observe(self, handler: Callable[[Any], object], names: str | list[str] = ...) -> None: ...

    def close(self) -> None: ...


class Tabs(Widget, Protocol):
    @property
    def views(self) -> Mapping[str, "ModelView"]: ...


class ModelView(Tabs, Protocol):
    """Only those with tabs have `views`: an accuracy's, a sensitivity's, an optimization's and a quantization's."""

    @property
    def subject(self) -> Any: ...


class FileExplorer(Tabs, Protocol):
    @property
    def artifacts(self) -> "Sequence[Artifact]": ...


@working("Preparing the view")
def make_widget(subject: object) -> object:
    return import_module("lowerlens_widgets.shell.tabs").view_of(subject)


@working("Drawing the figure")
def make_figure(subject: object, *arguments: object) -> "Figure":
    figure: Figure = import_module("lowerlens_widgets.shell.plotting").plot(subject, *arguments)
    return figure


@working("Writing the page")
def make_page(subject: object, path: PathLike, overwrite: bool, **choices: object) -> Path:
    written: Path = import_module("lowerlens_widgets.shell.export").save_page(subject, path, overwrite, **choices)
    return written


def verify_rewrite(*arguments: object) -> Any:
    return import_module("lowerlens.comparisons.accuracy.verification").verify(*arguments)


def make_settling(by_ops: bool) -> Any:
    return import_module("lowerlens.comparisons.settling").Settling(by_ops)


@working("Opening the explorer")
def explore(*sources: Any, args: Any = None) -> FileExplorer:
    """Open an explorer with every view of some files.

    Args:
        *sources: Artifacts, or whatever `load` takes. Each is joined with the others that fit it, or else with the
            files beside it. With no sources, the explorer offers the samples, a path, the server's folders, an upload
            and a box to paste into.
        args: The arguments of the jitted functions among them, as `load` takes them.

    Returns:
        An ipywidget, whose `artifacts` lists what is open. `views`, `selection` and `selected` are as for the `show()`
        of the file that is being shown.

    Raises:
        ArgumentTypeError: A source is of a type that `load` does not take. Any other failure is shown in the widget.
        UsageError: `args` is given, and no source takes it.
    """
    sources = import_module("lowerlens.formats.functions").with_args(sources, args)
    explorer: FileExplorer = import_module("lowerlens_widgets.shell.explorer").Explorer(*sources)
    return explorer
