"""The one rule for finding a file's companions when they were not given, such as the program of a trace.

Names say which files are candidates, and a candidate is joined only if its content fits. Files that were handed over
together come before those that lie in the file's folder.
"""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from lowerlens.base.addresses import is_on_hub
from lowerlens.base.artifact import Artifact, label_of, load_findings
from lowerlens.base.candidates import Candidate, Candidates, opened_later
from lowerlens.base.errors import LowerlensError, UsageError
from lowerlens.base.findings import NOT_JOINED, Finding, finding
from lowerlens.base.format import Format, Option
from lowerlens.base.units import encodable
from lowerlens.wire.compression import unpacked
from lowerlens.wire.source import Source, open_source

# Where a name may end within a longer one: not inside a word, and not inside a number.
_BOUNDARY = re.compile(r"(?!(?<=[^\W\d_])[^\W\d_]|(?<=\d)\d)")
Read = Callable[..., Artifact]


def stem_of(name: str) -> str:
    """Without its folder, its suffix, and that of a compression."""
    return unpacked(Path(name)).stem


def _is_owner(option: Option, path: Path) -> bool:
    return unpacked(path).suffix.lower() in option.joining.owners


def _longest_start(name: str, stems: Container[str]) -> str | None:
    starts = (name[: each.start()] for each in _BOUNDARY.finditer(name))
    return max((each for each in starts if each in stems), key=len, default=None)


class Neighbours:
    """What files can be joined with. A folder is listed once, and a companion read once, however many share it."""

    def __init__(self, read: Callable[[Source, "Neighbours"], Artifact], looks_beside: bool = True) -> None:
        self._read, self._looks_beside = read, looks_beside
        self._listings: dict[Path, list[str]] = {}
        # The files that were listed on the hub. Only these are ever fetched unasked.
        self._addresses: dict[Path, str] = {}
        self._by_stem: dict[tuple[Path, tuple[str, ...]], dict[str, Path]] = {}
        self._beside: dict[Path, Candidate] = {}
        self._handed: dict[str, list[tuple[str, Artifact]]] = defaultdict(list)
        # Of all the files that are being opened together.
        self.names: list[Path] = []

    @property
    def tried(self) -> Container[Path]:
        """Every file that was taken for the companion of one beside it."""
        return self._beside

    def hand_over(self, artifact: Artifact) -> None:
        self._handed[artifact.kind].append((stem_of(artifact.name), artifact))

    def join(
        self, found: Format, name: str, is_file: bool, read: Read, given: Mapping[str, Any]
    ) -> tuple[Artifact, dict[str, Any]]:
        """`read` takes the options by name. Gives the artifact, and the companions that were handed over and fit."""
        wanted = [each for each in found.options if each.kinds and each.name not in given]
        if not wanted:
            return read(**given), {}
        unlisted = self._list_on_hub(name) if is_file and self._looks_beside and is_on_hub(name) else []
        offers = {each: offer for each in wanted if (offer := self._offer(each, name, is_file)).ranks}
        options = {**given, **{each.name: offer for each, offer in offers.items() if each.joining.is_deferred}}
        artifact, findings, handed = None, unlisted, dict[str, Any]()
        try:
            for option, offer in ((each, offer) for each, offer in offers.items() if each.name not in options):
                if option.joining.is_needed and not option.joining.is_needed(artifact := artifact or read(**options)):
                    continue
                if option.many:
                    artifact, chosen, said = _join_many(option, offer, artifact or read(**options), read, options)
                else:
                    fit, said = offer.choose(partial(_with, read, options, option))
                    artifact, chosen = (fit[1], [fit[0]]) if fit else (artifact, [])
                findings += said
                if chosen:
                    options[option.name] = _value(option, chosen)
                    handed |= {} if all(each.is_beside for each in chosen) else {option.name: options[option.name]}
            artifact = artifact or read(**options)
        except UsageError as error:
            # An option such as method= fails for want of the companion that was just refused.
            error.args = (" ".join([error.args[0], *(each.message for each in findings if each.severity != "note")]),)
            raise
        load_findings(artifact)[:0] = findings
        return artifact, handed

    def _list_on_hub(self, address: str) -> list[Finding]:
        """From here on the folder is known by its Path, as a local one is."""
        from lowerlens.wire.remote.hub import files_beside

        if (folder := Path(address).parent) not in self._listings:
            self._listings[folder] = []
            try:
                self._listings[folder] = names = sorted(files_beside(address))
            except LowerlensError as error:
                return [
                    finding(
                        NOT_JOINED,
                        f"lowerlens did not look for companion files, because the folder could not be listed: {error}",
                    )
                ]
            self._addresses |= {folder / name: f"{posixpath.dirname(address)}/{name}" for name in names}
        return []

    def _offer(self, option: Option, name: str, is_file: bool) -> Candidates:
        handed = list(self._handed_ranks(option, Path(name)))
        known = {Path(each.name) for rank in handed for each in rank}
        paths = self._ranks_beside(option, Path(name)) if is_file and self._looks_beside else ()
        ranks = [
            *([Candidate(label_of(each), False, opened_later(partial(_same, each))) for each in own] for own in handed),
            *([self._candidate(path, option) for path in own if path not in known] for own in paths),
        ]
        return Candidates(encodable(Path(name).name), option.name, list(filter(None, ranks)), option.joining.refused_as)

    def _handed_ranks(self, option: Option, path: Path) -> Iterator[list[Artifact]]:
        """Those of its name in its own folder, those of its name in another, and the rest."""
        handed = [each for kind in option.kinds for each in self._handed[kind]]
        if handed and _is_owner(option, path):
            others = {stem_of(each.name) for each in self.names if _is_owner(option, each)} - {stem_of(path.name)}
            handed = [(stem, each) for stem, each in handed if stem not in others]
        named = _longest_start(path.name, {stem for stem, _ in handed})
        own = [each for stem, each in handed if stem == named]
        yield [each for each in own if Path(each.name).parent == path.parent]
        yield [each for each in own if Path(each.name).parent != path.parent]
        yield [each for stem, each in handed if stem != named]

    def _ranks_beside(self, option: Option, path: Path) -> list[list[Path]]:
        """The one whose name begins the file's, or else the only one. Data files have keys, so any may be tried."""
        files, own = self._files(path.parent, option.joining.suffixes), stem_of(path.name)
        if option.many:
            ranks: list[list[Path]] = [[], [], []]
            for stem, each in files.items():
                ranks[0 if stem == own else 1 if stem.startswith(f"{own}.") else 2].append(each)
            return ranks
        owners = self._files(path.parent, option.joining.owners)
        is_owner = _is_owner(option, path)
        if (named_stem := _longest_start(path.name, files)) is not None:
            # Two builds can run the same ops on other shapes, so a fit does not outweigh another program's name.
            return [] if named_stem in owners and not (is_owner and named_stem == own) else [[files[named_stem]]]
        return [list(files.values())] if len(files) == 1 and len(owners) <= is_owner else []

    def _files(self, folder: Path, suffixes: tuple[str, ...]) -> dict[str, Path]:
        """By stem. Of several forms of one file, that of the first suffix counts, and a plain one before a packed."""
        if folder not in self._listings:
            try:
                self._listings[folder] = sorted(os.listdir(folder))  # noqa: PTH208 - Most names never become paths.
            except OSError:
                self._listings[folder] = []
        if (folder, suffixes) not in self._by_stem:
            found = self._by_stem[folder, suffixes] = {}
            for suffix in suffixes:
                for path in (folder / name for name in self._listings[folder] if suffix in name.lower()):
                    is_companion = path.name[0] != "." and unpacked(path).name.lower().endswith(suffix)
                    if is_companion and (os.path.isfile(path) or not os.path.exists(path)):  # noqa: PTH110, PTH113
                        found.setdefault(stem_of(path.name), path)
        return self._by_stem[folder, suffixes]

    def _candidate(self, path: Path, option: Option) -> Candidate:
        if path not in self._beside:
            read: Callable[[], Artifact]
            try:
                # Opened now, so that a file which is replaced before it is needed is not taken for the old one.
                source = open_source(self._addresses.get(path, path), option.name)
                # What waits to be read must not keep alive all else that was opened here.
                neighbours = Neighbours(self._read) if option.joining.is_deferred else self
                read = partial(_of_kind, option, self._read, source, neighbours)
            except LowerlensError as error:
                read = partial(_raise, error)
            self._beside[path] = Candidate(encodable(path.name), True, opened_later(read))
        return self._beside[path]


def _join_many(
    option: Option, offer: Candidates, artifact: Artifact, read: Read, options: Mapping[str, Any]
) -> tuple[Artifact, list[Candidate], list[Finding]]:
    """Rank by rank, those that hold something that the file still lacks, as long as no two hold the same."""
    joining, chosen, refusals = option.joining, list[Candidate](), list[Finding]()
    assert joining.supplies and joining.is_needed
    for rank in offer.ranks:
        useful, refused = offer.fitting(rank, partial(joining.supplies, artifact))
        if sum(len(keys) for _, keys in useful) > len({key for _, keys in useful for key in keys}):
            return artifact, chosen, [*offer.joined(chosen), offer.in_doubt(each for each, _ in useful)]
        refusals += refused
        if useful:
            chosen += (each for each, _ in useful)
            if not joining.is_needed(artifact := read(**options, **{option.name: _value(option, chosen)})):
                return artifact, chosen, offer.joined(chosen)
    return artifact, chosen, [*offer.joined(chosen), *refusals]


def _value(option: Option, chosen: Sequence[Candidate]) -> Any:
    return tuple(each.opened() for each in chosen) if option.many else chosen[0].opened()


def _with(read: Read, options: Mapping[str, Any], option: Option, companion: Artifact) -> Artifact:
    return read(**options, **{option.name: companion})


def _of_kind(option: Option, read: Read, *arguments: Any) -> Artifact:
    if (artifact := read(*arguments)).kind not in option.kinds:
        raise UsageError(f"is of kind {artifact.kind}, in spite of its name.")
    return artifact


def _same(artifact: Artifact) -> Artifact:
    return artifact


def _raise(error: LowerlensError) -> Artifact:
    raise error
