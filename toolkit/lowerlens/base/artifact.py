"""What every loaded file has in common."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import TYPE_CHECKING, ClassVar, Literal, TypeAlias, TypeVar, cast

import pandas as pd

from lowerlens.base.arguments import check_type
from lowerlens.base.bridge import Tabs, make_widget
from lowerlens.base.cards import Card, HasCard, finding_notes
from lowerlens.base.errors import FormatError, LowerlensError, UsageError, about_file
from lowerlens.base.findings import CUT_OFF, JOINING_CODES, Finding, by_severity, findings_frame, findings_in
from lowerlens.base.frames import HasFrames, frame
from lowerlens.base.gc_pause import collector_paused
from lowerlens.base.model import Model, with_artifact
from lowerlens.base.progress import working
from lowerlens.base.units import encodable, listed

if TYPE_CHECKING:
    from lowerlens.models.layers.model import Layers
    from lowerlens.models.layout import ByteLayout
    from lowerlens.models.logged import LoggedTrace
    from lowerlens.models.memory.footprint import Ram
    from lowerlens.models.memory.model import MemoryPlan
    from lowerlens.models.profile.model import Profile, Setting
    from lowerlens.models.schedule.model import Schedule
    from lowerlens.models.timeline.model import Timeline

A = TypeVar("A", bound="Artifact")
View: TypeAlias = Literal["layers", "layout", "timeline", "memory", "schedule", "rewrite"]
# The views that show one part at a time.
BY_PART: tuple[View, ...] = ("layers", "memory", "schedule")
_NOUNS = {"layout": "byte layout", "timeline": "times", "memory": "memory plan", "schedule": "schedule"}


@dataclass(frozen=True)
class Capabilities:
    """What one file gives beyond its frames. Views, comparisons and commands learn it from here alone."""

    # The views, in the order of the tabs. Those in `BY_PART` take the part, or None for the usual one. The others take
    # nothing.
    models: Mapping[View, Callable[..., Model]] = field(default_factory=dict)
    # The methods or modules to choose between, the usual one first.
    parts: Sequence[str] = ()
    # What a diff compares, as `OPERATIONS`.
    operations: Callable[[], pd.DataFrame] | None = None
    # What a review compares.
    profile: Callable[[], Profile] | None = None
    # For a model that is not there, how to get it.
    advice: Mapping[View, str] = field(default_factory=dict)
    # What a part will need in RAM, as rows of `Need`. With None, all parts together.
    footprint: Callable[[str | None], pd.DataFrame] | None = None
    # Its total and peak. It takes the keywords of `Program.ram`, and without them gives the largest figures.
    ram: Callable[..., Ram] | None = None
    # The phases of its runs, the usual one first, if its layers are by phase rather than by part.
    phases: Sequence[str] = ()
    # `parts`, with a method replaced by its phases where the method's schedule has different times in each phase.
    timed_parts: Sequence[str] = ()
    # The bytes that it needs from other files, which count as its size; None if they are not known.
    outside_bytes: Callable[[], int | None] = int
    # The whole size of those files, with their headers and padding; None unless it was loaded with all of them.
    data_file_bytes: Callable[[], int | None] = int
    # What `accuracy` compares.
    logged: Callable[[], LoggedTrace] | None = None
    # For a trace, the program that it was loaded with. Its views offer that one's rewrites.
    program: Artifact | None = None
    # What its memory was planned for, as `CPU` or `GPU`, if the file says.
    device: str | None = None
    # Everything else that is compiled into it. A diff compares this if the operations are alike.
    settings: Callable[[], Iterable[Setting]] = tuple
    # Whether a part holds its planned memory only while it runs, so that the largest is what the file needs.
    parts_take_turns: bool = False

    def parts_of(self, view: View) -> Sequence[str]:
        if view == "layers" and self.phases:
            return self.phases
        if view == "schedule" and self.timed_parts:
            return self.timed_parts
        return self.parts if view in BY_PART else ()


def with_layers(
    models: Mapping[View, Callable[..., Model]], layers: Callable[[str | None], Layers], knows_modules: bool
) -> dict[View, Callable[..., Model]]:
    """Layers are the first tab if modules are known, and otherwise the last."""
    return {"layers": layers, **models} if knows_modules else {**models, "layers": layers}


class Artifact(HasFrames, HasCard):
    """A loaded file: frames, findings and the views that apply. `load` makes it, and it never changes.

    Attributes:
        name: The file's path, or a label for content that came from memory.
        kind: Its format, such as `pte` or `etdump`.
    """

    kind: ClassVar[str]
    _title: ClassVar[str]
    _made_by: str | None = None
    _is_rewritten = False

    def __init__(self, name: str, findings: Iterable[Finding] = ()) -> None:
        self.name = name
        self._load_findings = list(findings)

    @frame
    def findings(self) -> pd.DataFrame:
        """What is wrong, wasteful or guessed, worst first."""
        self._all_findings = by_severity([*self._load_findings, *self._late_findings(), *self._inspect()])
        return findings_frame(self._all_findings)

    def summary(self) -> dict[str, str]:
        """Summarize the file in a few facts. This reads no weights.

        Returns:
            Each fact as text, under its label.

        Raises:
            LowerlensError: A part of the file that this needs is damaged, or the file changed since it was loaded.
        """
        raise NotImplementedError

    def layers(self, part: str | None = None) -> Layers:
        """Attribute bytes, FLOPs and time to the modules of the model.

        Args:
            part: The name of a method or module. For an ETDump it can also be a phase. The default is the same as for
                `schedule()`, except that a trace takes the part with the most runs.

        Returns:
            The operations and weights, each with its module where the files give one.

        Raises:
            UsageError: The file has neither a schedule nor times, or no such part.
            LowerlensError: A part of the file that this needs is damaged, or the file changed since it was loaded.
        """
        return cast("Layers", self._model("layers", part))

    def layout(self) -> ByteLayout:
        """Account for every byte of the file.

        Returns:
            The regions of the file, each with its owner.

        Raises:
            UsageError: This kind of file has no byte layout.
            LowerlensError: A part of the file that this needs is damaged, or the file changed since it was loaded.
        """
        return cast("ByteLayout", self._model("layout"))

    def timeline(self) -> Timeline:
        """Arrange the file's times as nested spans.

        Returns:
            The timeline.

        Raises:
            UsageError: The file holds no times.
            LowerlensError: A part of the file that this needs is damaged, or the file changed since it was loaded.
        """
        return cast("Timeline", self._model("timeline"))

    def memory(self, part: str | None = None) -> MemoryPlan:
        """Work out where each buffer lives, and when.

        Args:
            part: The name of a method or module; by default the usual one. For C-Kernel it is a mode.

        Returns:
            The buffers with their lifetimes, in arenas.

        Raises:
            UsageError: The file has no memory plan, or no such part.
            LowerlensError: A part of the file that this needs is damaged, or the file changed since it was loaded.
        """
        return cast("MemoryPlan", self._model("memory", part))

    def schedule(self, part: str | None = None) -> Schedule:
        """Work out what each step waits for.

        Args:
            part: The name of a method or module; by default the usual one. For C-Kernel it is a mode.

        Returns:
            The steps in order, with their accesses and edges.

        Raises:
            UsageError: The file has no schedule, or no such part.
            LowerlensError: A part of the file that this needs is damaged, or the file changed since it was loaded.
        """
        return cast("Schedule", self._model("schedule", part))

    def show(self) -> Tabs:
        """Show every view that applies, in tabs that share their selection. A view that cannot be built says why.

        Returns:
            An ipywidget. `views` has each tab's view by name; `selection` and `selected` are those of the open tab.
        """
        return cast("Tabs", make_widget(self))

    def _capabilities(self) -> Capabilities:
        return Capabilities()

    def _late_findings(self) -> Iterable[Finding]:
        """The findings about a companion that is not read until it is needed."""
        return ()

    def _inspect(self) -> Iterable[Finding]:
        """The findings that take real work, and so wait until they are asked for."""
        return ()

    def _model(self, view: View, part: str | None = None) -> Model:
        with about_file(self.name), working(f"Working out the {view} of", self.name), collector_paused():
            check_part(part)
            capabilities = self._capabilities()
            if view not in capabilities.models:
                has = (
                    f"It gives {listed(f'{name}()' for name in capabilities.models)}."
                    if capabilities.models
                    else "See its frames."
                )
                raise UsageError(f"has no {_NOUNS.get(view, view)}. {capabilities.advice.get(view, has)}")
            model = capabilities.models[view](part) if view in BY_PART else capabilities.models[view]()
            return with_artifact(model, self) if view == "layers" else model

    def _card(self) -> Card:
        card = Card(label_of(self), self._title, facts=self.summary() | {"frames": ", ".join(self.frames)})
        # A broken file is the one that people most need to see, so what fails is said on the card.
        try:
            card = replace(card, notes=finding_notes(findings_in(self.findings)))
            first = next(iter(self._capabilities().models), None)
            return replace(card, headline=model_of(self, first).headline) if first else card
        except LowerlensError as error:
            known = card.notes or finding_notes(by_severity([*self._load_findings, *self._late_findings()]))
            return replace(card, notes=[("error", str(error)), *known])


# What other layers need from an artifact. These are functions so that they stay out of its public API.


def capabilities_of(artifact: Artifact) -> Capabilities:
    return artifact._capabilities()  # noqa: SLF001


def model_of(artifact: Artifact, view: View, part: str | None = None) -> Model:
    """By default that of the first part."""
    part = next(iter(capabilities_of(artifact).parts_of(view)), None) if part is None else part
    return artifact._model(view, part)  # noqa: SLF001


def findings_of(artifact: Artifact) -> list[Finding]:
    """The rows of its `findings`, each with the operations that it is about."""
    return artifact._all_findings if len(artifact.findings) else []  # noqa: SLF001


def load_findings(artifact: Artifact) -> list[Finding]:
    """The findings that were known once the file had been read."""
    return artifact._load_findings  # noqa: SLF001


def joining_findings(artifact: Artifact) -> list[Finding]:
    """The findings about which companions were joined without being asked for, and which were not."""
    known = [*artifact._load_findings, *artifact._late_findings()]  # noqa: SLF001
    return [each for each in known if each.code in JOINING_CODES]


def refuse_cut_off(artifact: Artifact) -> None:
    """A file that is cut off still loads, but a script or a budget must not treat it as whole."""
    for finding in load_findings(artifact):
        if finding.code == CUT_OFF:
            raise FormatError(f"{artifact.name} is cut off. {finding.message}")


def origin_of(artifact: Artifact) -> str | None:
    """The Python that gives this artifact again. There is none for one that came from memory."""
    return artifact._made_by  # noqa: SLF001


def with_origin(artifact: A, origin: str | None) -> A:
    artifact._made_by = artifact._made_by or origin  # noqa: SLF001
    return artifact


def is_rewritten(artifact: Artifact) -> bool:
    """It still has the name of the file that it was made from, but no longer that content."""
    return artifact._is_rewritten  # noqa: SLF001


def mark_rewritten(artifact: Artifact) -> None:
    artifact._is_rewritten = True  # noqa: SLF001


def title_of(artifact: Artifact) -> str:
    return artifact._title  # noqa: SLF001


def label_of(artifact: Artifact) -> str:
    return encodable(PurePath(artifact.name).name)


def named_message(artifact: Artifact, found: Finding) -> str:
    """For a finding that is shown among those of other files."""
    return found.message if found.message.startswith(label_of(artifact)) else f"{label_of(artifact)}: {found.message}"


def memory_plans(artifact: Artifact, most: int | None = None) -> dict[str | None, MemoryPlan]:
    """The plan of each part, or of the first few. An artifact without parts has its one plan under None."""
    capabilities = capabilities_of(artifact)
    parts: Sequence[str | None] = capabilities.parts or [None]
    return {part: artifact.memory(part) for part in parts[:most]} if "memory" in capabilities.models else {}


def planned_bytes(artifact: Artifact) -> int | None:
    """The size of the usual part's arenas. One that has no size yet counts with its peak of live bytes."""
    try:
        arenas = artifact.memory().arenas
    except LowerlensError:
        return None
    return int(arenas["size_bytes"].fillna(arenas["peak_live_bytes"]).sum())


def check_part(part: object) -> None:
    check_type(part, "part", str | None, "a name")


def choose(names: Collection[str], wanted: str | None, default: str, noun: str) -> str:
    """The method or module that was asked for, else the usual one, else the only one."""
    check_type(wanted, noun, str | None, "a name")
    if wanted is None and default not in names and len(names) == 1:
        return next(iter(names))
    if (chosen := default if wanted is None else wanted) in names:
        return chosen
    problem = f"Say which {noun}" if wanted is None else f"There is no {noun} {wanted!r}"
    raise UsageError(f"{problem}. This file has {listed(map(repr, names), 12) or 'none'}.")
