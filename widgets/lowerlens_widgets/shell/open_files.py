"""Which files an explorer has open, after some more were chosen.

An upload has no folder in which to find its companions, so it is opened with the open files that it can join.
A debug buffer and a checkpoint are not artifacts, and go to the files that take them.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, NamedTuple

from lowerlens.base.artifact import Artifact, joining_findings, label_of, load_findings, named_message
from lowerlens.base.errors import ForeignError, UsageError
from lowerlens.base.private_paths import shared_paths
from lowerlens.base.units import listed
from lowerlens.formats.companions import stem_of
from lowerlens.formats.loader import load, load_together
from lowerlens.formats.table import FORMATS, format_of
from lowerlens.wire.safetensors import is_safetensors
from lowerlens.wire.source import Source, open_source
from lowerlens.wire.text import is_text
from lowerlens_widgets.shell.banners import Banner

_SHARD_INDEX = ".safetensors.index.json"
_COMPANION_KINDS = {kind for each in FORMATS for option in each.options for kind in option.kinds}


class OpenFile(NamedTuple):
    source: Any
    artifact: Artifact
    debug_buffer: str | None = None


@dataclass(frozen=True)
class OpenFiles:
    files: Sequence[OpenFile] = ()
    checkpoint: Sequence[str] = ()
    # The position of the file to show, and what was done unasked to open these.
    first: int = 0
    notes: Sequence[str] = ()

    @property
    def labels(self) -> list[str]:
        """Files of one name are told apart by their folders, or else by a number."""
        artifacts = [each.artifact for each in self.files]
        counts = Counter(map(label_of, artifacts))
        paths = shared_paths(each.name for each in artifacts if counts[label_of(each)] > 1)
        seen, labels = Counter[str](), []
        for label in (paths.get(each.name, label_of(each)) for each in artifacts):
            seen[label] += 1
            labels.append(f"{label} ({seen[label]})" if seen[label] > 1 else label)
        return labels

    @property
    def banners(self) -> list[Banner]:
        """What was joined unasked, and what does not fit."""
        said = {
            named_message(file.artifact, each).replace(label_of(file.artifact), label, 1): each.severity
            for file, label in zip(self.files, self.labels, strict=True)
            for each in joining_findings(file.artifact)
        }
        # A trace repeats what is said of its program, which may be open too.
        own = [Banner(text, severity) for text, severity in said.items() if text.partition(": ")[2] not in said]
        return [*(Banner(note, "note") for note in self.notes), *own]


def open_files(sources: Sequence[Any], before: OpenFiles, are_uploads: bool = False) -> OpenFiles:
    new, shards, buffers = _sorted(sources)
    kept = _kept(before.files, new) if are_uploads or not new else []
    files = [*kept, *new]
    # A checkpoint stays for as long as a program that it names does.
    checkpoint = shards or (before.checkpoint if any(_takes(each.artifact, "weights") for each in kept) else ())
    if shards and not any(_takes(each.artifact, "weights") for each in files):
        raise UsageError(f"{shards[0]} is a checkpoint, which names the weights of a program. Open the .pte first.")
    notes = [f"The checkpoint that names the weights is {_names(shards)}."] if shards else []
    if kept and new:
        notes.append(f"The upload is opened together with {_names(each.artifact.name for each in kept)}.")
    for buffer in buffers:
        at = _trace_of(buffer, files)
        files[at] = files[at]._replace(debug_buffer=buffer)
        notes.append(f"{_names([buffer])} is taken as the debug buffer of {label_of(files[at].artifact)}.")
    if kept or checkpoint or buffers:
        files = _loaded_again(files, checkpoint)
    return OpenFiles(files, checkpoint, _fullest(files, len(kept)) if kept else 0, notes)


def _names(paths: Iterable[str]) -> str:
    return listed(PurePath(path).name for path in paths)


def _sorted(sources: Sequence[Any]) -> tuple[list[OpenFile], list[str], list[str]]:
    """The artifacts, the files of a checkpoint, and what can be debug buffers."""
    try:
        return list(map(OpenFile, sources, load_together(sources))), [], []
    except ForeignError:
        readable, shards, buffers = [], list[str](), list[str]()
    for source in sources:
        try:
            load(source, alone=True)
            readable.append(source)
        except ForeignError:
            if not isinstance(source, str | PurePath):
                raise
            content = open_source(source, "source")
            if is_safetensors(content) or content.name.endswith(_SHARD_INDEX):
                shards.append(str(source))
            elif _can_be_buffer(content):
                buffers.append(str(source))
            else:
                raise
    # An index looks for its shards beside it, where uploads do not lie.
    shards = [each for each in shards if not each.endswith(_SHARD_INDEX)] or shards
    return list(map(OpenFile, readable, load_together(readable))), shards, buffers


def _can_be_buffer(content: Source) -> bool:
    """A buffer has no header to know it by. A zip that is named like one is a checkpoint of torch's."""
    head = content.head(1024)
    return PurePath(content.name).suffix in (".bin", "") and not is_text(head) and not head.startswith(b"PK\x03\x04")


def _takes(artifact: Artifact, option: str) -> bool:
    return any(each.name == option for each in format_of(artifact).options)


def _companion_kinds(kinds: Collection[str]) -> set[str]:
    """The kinds that files of these kinds can be joined with, and those that these can in turn."""
    formats = (each for each in FORMATS if not set(each.kinds).isdisjoint(kinds))
    direct = {kind for each in formats for option in each.options for kind in option.kinds}
    return direct | _companion_kinds(direct) if direct else direct


def _kept(before: Sequence[OpenFile], new: Sequence[OpenFile]) -> list[OpenFile]:
    """A new file takes the place of one of its kind. A second program is another build, so nothing is kept for it."""
    kinds, open_kinds = ({each.artifact.kind for each in files} for files in (new, before))
    if not new:
        return list(before)
    if any(_companion_kinds([kind]) for kind in kinds & open_kinds & _COMPANION_KINDS):
        return []
    several = {kind for each in FORMATS for option in each.options if option.many for kind in option.kinds}
    names = {label_of(each.artifact) for each in new}

    def stays(artifact: Artifact) -> bool:
        if artifact.kind in kinds:
            return artifact.kind in several and label_of(artifact) not in names
        takers = {kind for kind in open_kinds if kinds & _companion_kinds([kind])}
        return artifact.kind in takers | _companion_kinds(kinds | takers)

    return [each for each in before if stays(each.artifact)]


def _trace_of(buffer: str, files: Sequence[OpenFile]) -> int:
    """The position of the one trace that logged tensors, or of several the one that it is named after."""
    traces = [
        at
        for at, each in enumerate(files)
        if each.debug_buffer or any(found.code == "no_debug_buffer" for found in load_findings(each.artifact))
    ]
    if not traces:
        raise ForeignError(
            f"{buffer} is not a file that lowerlens reads by itself. If it is a debug buffer, open its trace first."
        )
    named = [at for at in traces if PurePath(buffer).name.startswith(f"{stem_of(files[at].artifact.name)}.")]
    if len(fitting := named or traces) > 1:
        theirs = _names(files[at].artifact.name for at in fitting)
        raise UsageError(f"{buffer} can be the debug buffer of any of {theirs}. Open it with only its own trace.")
    return fitting[0]


def _loaded_again(files: Sequence[OpenFile], checkpoint: Sequence[str]) -> list[OpenFile]:
    weights: dict[str, Any] = {"weights": list(checkpoint)} if checkpoint else {}
    artifacts = load_together([each.source for each in files], **weights)
    # `load_together` would give a buffer to every trace.
    for at, file in enumerate(files):
        if file.debug_buffer:
            sources = [*artifacts[:at], file.source, *artifacts[at + 1 :]]
            artifacts[at] = load_together(sources, debug_buffer=file.debug_buffer, **weights)[at]
    return [file._replace(artifact=artifact) for file, artifact in zip(files, artifacts, strict=True)]


def _fullest(files: Sequence[OpenFile], first_new: int) -> int:
    """The position of a file that is no other's companion, as a trace beside its program. A new one comes first."""
    taken = _companion_kinds({each.artifact.kind for each in files})
    order: list[int] = [*range(first_new, len(files)), *range(first_new)]
    return next(at for at in order if files[at].artifact.kind not in taken)
