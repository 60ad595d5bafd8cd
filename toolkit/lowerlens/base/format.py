"""How a format declares itself. Loading, the explorer, reviews, the command line and refusals all read this."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

from lowerlens.base.artifact import Artifact, View
from lowerlens.base.findings import NOT_JOINED, Finding

if TYPE_CHECKING:
    from lowerlens.models.rewrite import Rewrite
    from lowerlens.wire.source import Source
    from lowerlens.wire.text import Content


@dataclass(frozen=True)
class Joining:
    """How a companion is found where none is given. `formats/companions.py` has the rule."""

    # The suffixes to look for beside a file, the usual one first.
    suffixes: tuple[str, ...] = ()
    # The suffixes of the files that it can belong to. If it is named after one such file, it belongs to no other.
    owners: tuple[str, ...] = ()
    # Whether the file, as it has been read so far, lacks it. By default it always does.
    is_needed: Callable[[Artifact], bool] | None = None
    # For a file that takes several: gives the keys that the file lacks and this companion holds. Raises a
    # `MismatchError` if there are none.
    supplies: Callable[[Artifact, Artifact], Set[str]] | None = None
    # `read` is given the `Candidates`, and chooses among them only once the companion is needed.
    is_deferred: bool = False
    refused_as: str = NOT_JOINED


class Live(NamedTuple):
    """An object of a producer, as the file that it would write."""

    source: Source
    # The options of `load` that it holds itself, each as `read` takes it or as a live object.
    options: Mapping[str, Any] = MappingProxyType({})
    findings: Sequence[Finding] = ()
    # Tells the artifact, just after it is read, what the object knows and no file or keyword can say.
    complete: Callable[[Artifact], None] = lambda artifact: None


@dataclass(frozen=True)
class Option:
    """A keyword of `load`, which is also an option of the commands that read files."""

    name: str
    help: str
    # What the command line calls its value. An option without one is for Python alone.
    metavar: str | None = None
    parse: Callable[[str], object] = str
    default: Any = None
    # For a companion, the kinds of artifact that it takes. `read` is given it loaded.
    kinds: tuple[str, ...] = ()
    # It takes a list too, and `read` is always given a tuple.
    many: bool = False
    joining: Joining = Joining()


@dataclass(frozen=True)
class Folder:
    """How a format takes a whole folder as one artifact."""

    holds: Callable[[Path], object]
    # It takes the folder, and the options by name.
    read: Callable[..., Artifact]
    # For a review, the folders in it that are each one process, each with the folder that it was recorded into.
    processes: Callable[[Path], Mapping[Path, Path]] = lambda folder: {}
    # All the folders that hold the files of those processes. One process can have several.
    members: Callable[[Path], Iterable[Path]] = lambda folder: ()


@dataclass(frozen=True)
class Compiler:
    """How a format compiles the live programs that are not yet what its files hold."""

    takes_args: Callable[[object], bool]
    # With `args=` or None. It gives what `serialize` takes, or None for anything that it need not compile.
    compile: Callable[[object, tuple[Any, ...] | None], object | None]


@dataclass(frozen=True)
class RewriteAction:
    """A rewrite that needs nothing but an artifact, which the views offer with a button."""

    # Where its function is, and that function's name.
    module: str
    name: str
    label: str
    # The view that shows what it changes.
    view: View
    arguments: Mapping[str, Any] = field(default_factory=dict)
    # Whether it takes the rewrite before it, and gives the whole chain, whose controls then run all of it again.
    chains: bool = False

    @property
    def key(self) -> str:
        """As a finding writes it, which is how a view knows to offer it."""
        given = "".join(f", {name}={value!r}" for name, value in self.arguments.items())
        return f"{self.name}(program{given})" if given else self.name

    def run(self, subject: Artifact | Rewrite[Any]) -> Rewrite[Any]:
        rewrite: Rewrite[Any] = getattr(import_module(self.module), self.name)(subject, **self.arguments)
        return rewrite


@dataclass(frozen=True)
class Format:
    """A descriptor imports its reader inside `read`, so that opening one format does not pay for all."""

    # As it reads in a sentence, with its article.
    title: str
    # The `kind` of each artifact that it can give.
    kinds: tuple[str, ...]
    # A cheap look. `read` takes the options by name, and may still return None for a file that is not its own.
    recognises: Callable[[Content], object]
    read: Callable[..., Artifact | None]
    # The models that its files can give. One with a timeline can be reviewed and collected.
    models: tuple[View, ...] = ()
    options: tuple[Option, ...] = ()
    # A pattern for the start of a binary file, by which it is also known in base64, or after damage as text.
    magic: bytes | None = None
    # The usual endings. They never decide a format; they tell a damaged trace from a stray file in a folder.
    suffixes: tuple[str, ...] = ()
    # For a file that people often try instead of this format, gives what to say after the file's name. Gives None for
    # any other.
    near_miss: Callable[[Content], str | None] | None = None
    folder: Folder | None = None
    # For a live object of the producer, gives the file that it would write. Gives None for anything else.
    serialize: Callable[[object], Live | None] | None = None
    compiler: Compiler | None = None
    # By the kind of artifact that they take.
    rewrites: Mapping[str, tuple[RewriteAction, ...]] = field(default_factory=dict)
    # The module whose `run_both` runs the two sides of a rewrite on the real runtime.
    runs_in: str | None = None
    # The module with `plan_recording` and `run_builds`, which time any number of its files in turns.
    records_in: str | None = None
    # For an artifact whose tabs switch together between modes, how to get it as it is and then in each of them.
    modes: Callable[[Artifact], Mapping[str, Callable[[], Artifact]]] = lambda artifact: {}
