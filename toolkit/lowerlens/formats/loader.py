"""`load`: from anything that holds a file to its artifact, by the table of formats."""

import difflib
import inspect
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from lowerlens.base.addresses import is_address, is_on_hub, shown_name
from lowerlens.base.arguments import as_path, check_type, is_local_path
from lowerlens.base.artifact import Artifact, load_findings, with_origin
from lowerlens.base.candidates import Candidates
from lowerlens.base.errors import ArgumentTypeError, UsageError, about_file
from lowerlens.base.findings import UNDECODED_TEXT
from lowerlens.base.format import Format, Live, Option
from lowerlens.base.gc_pause import collector_paused
from lowerlens.base.progress import working
from lowerlens.base.units import listed
from lowerlens.formats.companions import Neighbours
from lowerlens.formats.foreign import refusal
from lowerlens.formats.functions import with_args
from lowerlens.formats.load_call import load_call
from lowerlens.formats.table import FORMATS, OPTIONS, format_of, format_of_folder
from lowerlens.models.rewrite import Rewrite
from lowerlens.wire.compression import compression_of, decompress
from lowerlens.wire.limits import check_limit
from lowerlens.wire.source import FileSource, MemorySource, Source, open_source
from lowerlens.wire.text import UNDECODED, Content
from lowerlens.wire.text_transport import base64_payload, c_array_payload, refuse_converted

if TYPE_CHECKING:
    from lowerlens.formats.loaded import Loaded

_MAGIC = re.compile(b"|".join(each.magic for each in FORMATS if each.magic), re.DOTALL)


def load(source: Any, *, args: Any = None, alone: bool = False, **options: Any) -> "Loaded":
    """Open a file, and detect its format from its content.

    A path is joined with the program, the record and the data files that lie beside it and fit it. Its `findings` say
    which were joined, and which were not. The same holds for a file on the Hugging Face hub. For a file at an address,
    only the parts that are needed are fetched.

    Args:
        source: A path, an address that starts with `https://`, `http://` or `hf://`, bytes, a binary file or a string
            with the text itself; an `ExecutorchProgramManager`, an `ETRecord` or an `Inspector`; a jitted function, its
            `Lowered`, `Compiled` or `Exported`, or XLA's out-of-memory exception; or a `Rewrite`, which stands for its
            result. The path of a JAX profile or of XLA's dumps may be a folder.
        args: The arguments of a jitted function or an `Exported`, as a tuple. It is compiled for them and not run, so
            they may be shapes alone.
        alone: Join nothing but the companions that are given here.
        {options}

    Returns:
        The artifact that the file holds. Its `kind` says which.

    Raises:
        LowerlensError: The file is missing, foreign, damaged or past one of `limits`, or a companion does not fit it.
        ArgumentTypeError: An argument is of the wrong type.
        UsageError: A keyword is wrong, or belongs to another format.
    """
    if unknown := [name for name in options if name not in OPTIONS]:
        close = difflib.get_close_matches(unknown[0], ["args", "alone", *OPTIONS], 1)
        hint = f"Did you mean {close[0]}=?" if close else f"It takes {listed(OPTIONS, len(OPTIONS))}."
        raise ArgumentTypeError(f"load() has no keyword {unknown[0]!r}. {hint}")
    check_type(alone, "alone", bool, "True or False")
    if (loaded := _loaded(source)) and (misplaced := [f"{name}=" for name in _set(options)]):
        raise UsageError(f"{loaded.name} is loaded already. Give {listed(misplaced)} in the call that loads its file.")
    with working("Loading", shown_name(str(source)) if is_local_path(source) or is_address(source) else ""):
        [source] = with_args([source], args)
        return cast("Loaded", Opener(alone).open(source, "source", **options))


def as_artifact(given: Any, argument: str, **options: Any) -> Artifact:
    """For every argument that takes an artifact, or anything that `load` takes. An artifact keeps its own options."""
    return Opener().open(given, argument, **options)


def load_together(sources: Iterable[Any], alone: bool = False, **options: Any) -> list[Artifact]:
    """Each is joined with those of the others that fit it. Each of `options` goes to the files that take it."""
    opener = Opener(alone, options)
    artifacts = opener.together(list(sources))
    taken = {option.name for each in artifacts for option in format_of(each).options}
    if misplaced := [f"{name}=" for name in _set(options) if name not in taken]:
        with about_file(listed(each.name for each in artifacts)):
            what = f"is {format_of(artifacts[0]).title}" if len(artifacts) == 1 else "are files"
            raise UsageError(f"{what}, to which {listed(misplaced)} does not apply.")
    return artifacts


class _Unread(NamedTuple):
    """Something that `load` was given, up to where its format is looked for."""

    given: Any
    name: str
    content: Content | tuple[Format, Path]
    # Only a file on this machine or on the hub has others beside it.
    is_file: bool = False
    live: Live | None = None

    @property
    def turn(self) -> int:
        """Files that take no companions go first. In the table, a program stands before the trace that takes it."""
        takers = (each for each in FORMATS if any(option.kinds for option in each.options))
        if not isinstance(content := self.content, Content):
            return FORMATS.index(content[0]) if content[0] in takers else -1
        return next((FORMATS.index(each) for each in takers if each.recognises(content)), -1)


class Opener:
    """Opens any number of files, and reads only once what they share. `shared` options go to those that take them."""

    def __init__(self, alone: bool = False, shared: Mapping[str, Any] | None = None) -> None:
        self._alone, self.neighbours = alone, Neighbours(_read_companion, looks_beside=not alone)
        self._shared = self._prepared(shared or {})

    def open(self, given: Any, argument: str, **options: Any) -> Artifact:
        if loaded := _loaded(given):
            return loaded
        prepared = self._prepared(options)
        return self._read(_unread(given, argument), prepared)

    def together(self, sources: Sequence[Any]) -> list[Artifact]:
        items = [_loaded(each) or _unread(each, "each of sources") for each in sources]
        self.neighbours.names += (Path(each.name) for each in items)
        turns, artifacts = [-1 if isinstance(each, Artifact) else each.turn for each in items], dict[int, Artifact]()
        for at in sorted(range(len(items)), key=turns.__getitem__):
            artifacts[at] = item if isinstance(item := items[at], Artifact) else self._read(item, {})
            self.neighbours.hand_over(artifacts[at])
        return [artifacts[at] for at in range(len(items))]

    def _prepared(self, options: Mapping[str, Any]) -> dict[str, Any]:
        prepared = {}
        for name, value in _set(options).items():
            option = OPTIONS[name]
            values = value if option.many and isinstance(value, list | tuple) else [value]
            if option.kinds and not isinstance(value, Candidates):
                values = [self._companion(each, name) for each in values]
            prepared[name] = tuple(values) if option.many else values[0]
        return prepared

    def _companion(self, given: Any, argument: str) -> Artifact:
        return _loaded(given) or self._read(_unread(given, argument), {}, takes_shared=False)

    def _read(self, unread: _Unread, options: dict[str, Any], takes_shared: bool = True) -> Artifact:
        shared = self._shared if takes_shared else {}
        held = unread.live.options.items() if unread.live else ()
        own = {name: value for name, value in held if not (self._alone and OPTIONS[name].kinds)}
        defaults = self._prepared({name: own[name] for name in own.keys() - options.keys() - shared.keys()})
        artifact, used = _read(unread, options, defaults | shared, self.neighbours)
        if unread.live:
            load_findings(artifact).extend(unread.live.findings)
            unread.live.complete(artifact)
        return with_origin(artifact, load_call(unread.given, ({"alone": True} if self._alone else {}) | used))


def _loaded(given: object) -> Artifact | None:
    given = given.after if isinstance(given, Rewrite) else given
    return given if isinstance(given, Artifact) else None


def _is_set(option: Option, value: object) -> bool:
    return value is not None and not (isinstance(value, int | float) and value == option.default)


def _set(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if _is_set(OPTIONS[name], value)}


def _check_options(found: Format, options: dict[str, Any]) -> None:
    """A companion's kind is known before the file's format is, but only the format says which kinds will do."""
    for option in (each for each in found.options if each.kinds and each.name in options):
        for artifact in options[option.name] if option.many else [options[option.name]]:
            if isinstance(artifact, Artifact) and artifact.kind not in option.kinds:
                wanted = option.kinds[0]
                raise UsageError(
                    f"{option.name}= takes a file of kind {wanted}, but {artifact.name} is of kind {artifact.kind}."
                )


def _refuse_misplaced(found: Format, options: dict[str, Any]) -> None:
    if misplaced := [f"{name}=" for name in options if name not in {each.name for each in found.options}]:
        raise UsageError(f"is {found.title}, to which {listed(misplaced)} does not apply.")


def _unread(given: Any, argument: str) -> _Unread:
    for each in FORMATS:
        if each.serialize and (live := each.serialize(given)):
            return _Unread(given, live.source.name, _content(live.source), live=live)
    if is_local_path(given):
        path = as_path(given, argument)
        # Unlike Path.is_dir, this does not raise for a name that is too long or cannot be searched.
        if os.path.isdir(path) and (found := format_of_folder(path)):  # noqa: PTH112
            return _Unread(given, str(path), (found, path))
    source = open_source(given, argument)
    is_file = is_on_hub(given) or (is_local_path(given) and isinstance(source, FileSource))
    return _Unread(given, source.name, _content(source), is_file)


def _content(source: Source) -> Content:
    with about_file(source.name), working("Loading", source.name), collector_paused():
        content = Content(_decompressed(source))
        if _MAGIC.match(content.head):
            refuse_converted(content.source.head(2**16))
        elif decoded := base64_payload(content.text, _MAGIC) or c_array_payload(content.text, _MAGIC):
            content = Content(MemorySource(decoded, content.name))
        return content


def _read_companion(source: Source, neighbours: Neighbours) -> Artifact:
    path = source.name if is_address(source.name) else Path(source.name)
    artifact, used = _read(_Unread(path, source.name, _content(source), True), {}, {}, neighbours)
    return with_origin(artifact, load_call(path, used))


def _read(
    unread: _Unread, options: dict[str, Any], defaults: Mapping[str, Any], neighbours: Neighbours
) -> tuple[Artifact, dict[str, Any]]:
    """The artifact, and the options that give it again. `defaults` count where its format takes them."""

    def joined(found: Format, read: Callable[..., Any]) -> tuple[Any, dict[str, Any]]:
        given = {**defaults, **options}
        accepted = {option.name: given[option.name] for option in found.options if option.name in given}
        _check_options(found, accepted)
        artifact, handed = neighbours.join(found, unread.name, unread.is_file, read, accepted)
        return artifact, accepted | handed

    with about_file(unread.name), working("Loading", unread.name), collector_paused():
        if not isinstance(content := unread.content, Content):
            found, folder = content
            assert found.folder
            _refuse_misplaced(found, options)
            return joined(found, partial(found.folder.read, folder))
        for each in (each for each in FORMATS if each.recognises(content)):
            artifact, used = joined(each, partial(each.read, content))
            if artifact is not None:
                _refuse_misplaced(each, options)
                if not each.magic and UNDECODED in content.text and _shows_undecoded(artifact):
                    load_findings(artifact).append(UNDECODED_TEXT)
                return artifact, used
        raise refusal(content)


def _decompressed(source: Source, depth: int = 1) -> Source:
    head = source.head(64)
    # A FlatBuffer begins with an offset or a size, which can look like a zlib header.
    codec = None if _MAGIC.match(head) else compression_of(head)
    if codec is None:
        return source
    check_limit("compression_layers", depth, "the number of times that it was compressed")
    return _decompressed(MemorySource(decompress(source.whole(), codec), source.name), depth + 1)


def _shows_undecoded(artifact: Artifact) -> bool:
    """A stray byte in a skipped line changes nothing, so it gets no finding."""
    tables = (artifact.frames[name] for name in artifact.frames if name != "findings")
    return any(UNDECODED in table.to_csv() for table in tables)


def _declare_options() -> None:
    """`help(load)` and Shift+Tab show each format's keywords as if they had been written out."""
    signature, keyword = inspect.signature(load), inspect.Parameter.KEYWORD_ONLY
    keywords = [inspect.Parameter(name, keyword, default=option.default) for name, option in OPTIONS.items()]
    vars(load)["__signature__"] = signature.replace(
        parameters=[*(signature.parameters[name] for name in ("source", "args", "alone")), *keywords]
    )
    lines = "\n    ".join(f"{name}: {option.help}" for name, option in OPTIONS.items())
    load.__doc__ = (inspect.getdoc(load) or "").replace("{options}", lines)


_declare_options()
