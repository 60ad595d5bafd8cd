"""Shorten paths for anything that is shared: make them relative to the user's project, or keep only their last part.

The project is the working directory, unless that is a home folder, the temporary folder or a folder above either.
A path may come from another machine, so both kinds of separator are read everywhere. Forward slashes are written.
"""

import json
import os
import posixpath
import re
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import count, takewhile

_URL = r"(?!file:)[A-Za-z][\w+.-]{1,30}://"
_LOGIN = r"[\w.-]{1,64}@[\w.-]{1,255}:"
_PREFIX = re.compile(rf"^(?:file:/+(?=[A-Za-z]:)|file://(?=/)|file:|{_LOGIN}|//+[?.]/+(?=[A-Za-z]:))")
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/|~[\w.-]*(?:/|$)")
# Folders that are named for a person or a machine, and those that hold everybody's work.
_PERSONAL = re.compile(r"(?i).*/(?:homes?\d*|users)/[^/]+|/root|~[^/]*|//[^/]+(?:/[^/]+)?")
_COMMON = re.compile(r"(?i)(?:[a-z]:)?/?|.*/(?:homes?\d*|users)|/(?:mnt|media|volumes|scratch|tmp|var/tmp)")
_INSTALLED = re.compile(r".*/(?:site|dist)-packages/(.+)")

_SUFFIX = (
    r"\.(?:py[cix]?|ipynb|c|cc|cpp|cu|h|hpp|hip|inc|rs|sh|so|dll|dylib|exe|pte|ptd|bpte|pt2?|pth|etdump|etdp|etrecord"
    r"|bin|onnx|mxr|mlir|hlo|pb|pbtxt|txt|log|json|ya?ml|toml|csv|md|html|parquet|np[yz]|safetensors|gguf|gz|zst|zip)"
)
# In a text a folder's name may have spaces and brackets, since a separator shows where it ends.
_WORD = r"""[^\s/\\:"<>|*?;]{1,255}+"""
_ENDED = rf"[^\s/\\]*{_SUFFIX}\W|[^\s/\\(]*[)\]}}] "
_FOLDER = rf"(?:(?!{_ENDED}){_WORD} ){{0,5}}(?!(?<= )(?:\.\.|~)[/\\]){_WORD}(?<![',=(\[{{`])"
_LAST = r"""[^\s/\\:"'`<>|*?;,()\[\]{}]*(?<![.!])"""
_REST = rf"(?:{_FOLDER}[/\\]+)*{_LAST}"
_START = (
    rf"file:/+(?:[A-Za-z]:/)?|(?:{_LOGIN})?(?:~(?:[A-Za-z][\w.-]*)?)?//?|(?:\\+[?.]\\+)?[A-Za-z]:[/\\]+"
    r"|\\{2,}(?!(?:x\w\w|u\w{4}|\d{3})\\)(?=[\w.$-]{2,}\\)|~\\+|(?:\.[/\\]+)?\.\.[/\\]+"
)
_BEFORE = r"(?:(?<![\w/\\.)\]}*~<-])|(?<=\\[nt])|(?<=\s-[IL]))"
_LEAD = rf"""(?<![\w+.-]){_URL}[^\s"'<>]*|(?P<key>source_file=\\?"|File ")?{_BEFORE}"""
_PATHS = re.compile(rf"{_LEAD}(?P<path>(?:{_START}){_REST})")
_PATHS_AND_RELATIVE = re.compile(rf"{_LEAD}(?P<path>(?:{_START}|[\w.-]+/){_REST})")
# Far cheaper than the whole pattern, and it passes over nearly every name of an op.
_MAY_START = re.compile(r"\\|~|/(?:(?<![\w)\]]/)|(?<=-[IL]/))")
# A path that was quoted as code has each backslash twice.
_LOCAL_ROOT = re.compile(r"[A-Za-z]:[/\\]+" if sys.platform == "win32" else "/")
_LOCAL_FOLDER = re.compile(r"([^/\\]+)[/\\]+" if sys.platform == "win32" else "([^/]+)/")
_ENDS = re.compile(_LAST), re.compile(_REST)
# ONNX names its nodes like paths. These tell a path from such a name.
_FILE = re.compile(rf"{_SUFFIX}$")
_SYSTEM = re.compile(r"/(?:homes?\d*|[Uu]sers|root|tmp|var|mnt|opt|usr|srv|Volumes|scratch|nfs|gpfs|lustre|sdcard)/.")
_LIKELY = re.compile(r"/(?:data|private|media|work|workspaces?|builds?|content|kaggle|app|projects?|storage|__w)/.")
_OPERATOR = re.compile(r"/[A-Z]\w*(?:/output_\d+)?$")
_LINE = re.compile(r"(?<=\w):[1-9]\d*$")
_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')


def _slashed(path: str) -> str:
    path = _PREFIX.sub("", path.replace("\\", "/"))
    return posixpath.normpath(re.sub(r"^///+", "//", path))


def common_start(texts: Sequence[str]) -> str:
    """Letter by letter, as `os.path.commonprefix`, which Python 3.15 deprecates."""
    return "".join(own[0] for own in takewhile(lambda own: len(set(own)) == 1, zip(*texts, strict=False)))


def _below(path: str, folder: str) -> str | None:
    if path == folder:
        return "."
    return path.removeprefix(start) if path.startswith(start := folder.rstrip("/") + "/") else None


class _Machine:
    def __init__(self) -> None:
        self.home, self.temporary = _slashed(os.path.expanduser("~")), _slashed(tempfile.gettempdir())  # noqa: PTH111
        self.working = self.home
        # The working directory may have been deleted.
        with suppress(OSError):
            self.working = _slashed(os.getcwd())  # noqa: PTH109
        self.has_project = self.may_be_project(self.working)
        # From there, even a relative path leads through private folders.
        self.is_high_up = not self.has_project and not self.is_personal(self.working)

    def is_personal(self, folder: str) -> bool:
        return folder == self.home != "/" or bool(_PERSONAL.fullmatch(folder))

    def may_be_project(self, folder: str) -> bool:
        is_above = _below(self.home, folder) or _below(self.temporary, folder)
        return not (is_above or self.is_personal(folder) or _COMMON.fullmatch(folder))

    def has(self, path: str) -> bool:
        """Whether its first two parts are there. A network path is never tried."""
        start = re.match(r"/?[^/]+/[^/]+", path)
        return start is not None and os.path.lexists(start[0])

    def absolute(self, path: str) -> str | None:
        """None for a relative path that names nothing above the project."""
        if path == "~" or path.startswith("~/"):
            return _slashed(self.home + path[1:])
        if _ABSOLUTE.match(path):
            return path
        leaves = path.partition("/")[0] == ".." or (self.is_high_up and self.has(path))
        return _slashed(f"{self.working.rstrip('/')}/{path}") if leaves else None

    def within_project(self, path: str) -> str | None:
        installed = _INSTALLED.fullmatch(path)
        return installed[1] if installed else _below(path, self.working) if self.has_project else None

    def last_part(self, path: str) -> str:
        return "~" if self.is_personal(path) else posixpath.basename(path) or "."

    def is_path(self, text: str) -> bool:
        path = _slashed(text)
        if text.startswith("//"):
            return bool(_FILE.search(path)) or path.count("/") > 3
        if not text.startswith("/"):
            return self.absolute(path) is not None
        is_likely = _LIKELY.match(path) and not _OPERATOR.search(path)
        return bool(_FILE.search(path) or _SYSTEM.match(path) or is_likely or self.has(path))

    def tails(self, paths: Sequence[str]) -> list[str]:
        """For paths with one last part. They also keep their own folder, if all lie in what may be one project."""
        common = posixpath.dirname(common_start(paths))
        if len(paths) == 1 or not self.may_be_project(common) or common.count("/") < 2:
            return [self.last_part(path) for path in paths]
        return [
            self.last_part(path)
            if self.is_personal(posixpath.dirname(path)) or self.is_personal(path)
            else "/".join((_below(path, common) or path).split("/")[-2:])
            for path in paths
        ]

    def shared(self, paths: Iterable[str]) -> dict[str, str]:
        absolute = {path: None if re.match(_URL, path) else self.absolute(_slashed(path)) for path in paths}
        names: dict[str, str] = {}
        outside = defaultdict(list)
        for path in sorted(set(filter(None, absolute.values()))):
            if name := self.within_project(path):
                names[path] = name
            else:
                outside[self.last_part(path)].append(path)
        taken = {*names.values(), *(path for path, whole in absolute.items() if whole is None)}
        for alike in outside.values():
            for path, tail in zip(alike, self.tails(alike), strict=True):
                stem, suffix = posixpath.splitext(tail)
                numbered = (f"{stem} ({number}){suffix}" if number > 1 else tail for number in count(1))
                names[path] = next(name for name in numbered if name not in taken)
                taken.add(names[path])
        return {path: path if whole is None else names[whole] for path, whole in absolute.items()}


def shared_paths(paths: Iterable[str]) -> dict[str, str]:
    """Each path as `shared_path` gives it, but files of one name stay apart: by their own folder, or by a number."""
    return _Machine().shared(paths)


def shared_path(path: str | os.PathLike[str]) -> str:
    """From the project or an installed package down, or else the base name. URLs and plain relative paths stay."""
    return shared_paths([text := os.fspath(path)])[text]


def _end_on_this_machine(text: str, start: int) -> int | None:
    """Folders that are there settle where a path ends, whatever their names hold and whatever words follow."""
    if not (root := _LOCAL_ROOT.match(text, start)):
        return None
    at = top = root.end() - 1
    while (folder := _LOCAL_FOLDER.match(text, at + 1)) and os.path.isdir(text[start : folder.end(1)]):  # noqa: PTH112
        at = folder.end() - 1
    if at == top:
        return None
    last, rest = (found.end() if (found := end.match(text, at + 1)) else at for end in _ENDS)
    return last if last > at + 1 and os.path.lexists(text[start:last]) else rest


def _spans(text: str, machine: _Machine) -> list[tuple[int, int]]:
    if not machine.is_high_up and not _MAY_START.search(text):
        return []
    pattern, spans, at = _PATHS_AND_RELATIVE if machine.is_high_up else _PATHS, [], 0
    while found := pattern.search(text, at):
        at = found.end()
        if found["path"]:
            start = found.start("path")
            at = _end_on_this_machine(text, start) or at
            is_source = found["key"] or (
                _LINE.match(text, at) and "/" in text[start + 1 : at] and not _OPERATOR.search(text[start:at])
            )
            if is_source or machine.is_path(text[start:at]):
                spans.append((start, at))
            else:
                at = start + len(text[start:at].partition(" ")[0])
    return spans


def shared_texts(texts: Iterable[str]) -> dict[str, str]:
    """The texts that mention private paths, each with its form without them. One file has one name in all of them."""
    if not (texts := set(filter(_has_separator, texts))):
        return {}
    machine = _Machine()
    found = {text: spans for text in texts if (spans := _spans(text, machine))}
    names = machine.shared({text[start:end] for text, spans in found.items() for start, end in spans})
    changed = {}
    for text, spans in found.items():
        parts, at = [], 0
        for start, end in spans:
            parts += [text[at:start], names[text[start:end]]]
            at = end
        changed[text] = "".join([*parts, text[at:]])
    return changed


def without_private_paths(text: str) -> str:
    """A message with its paths as `shared_paths` gives them. URLs and the names of JAX and ONNX ops are left alone."""
    return shared_texts([text]).get(text, text)


def shared_json(document: str) -> str:
    """JSON with every string as `shared_texts` gives it, and nothing else changed."""
    strings = {quoted: json.loads(quoted) for quoted in set(_JSON_STRING.findall(document)) if _has_separator(quoted)}
    changed = shared_texts(strings.values())
    quotes = {quoted: json.dumps(changed[text]) for quoted, text in strings.items() if text in changed}
    return _JSON_STRING.sub(lambda found: quotes.get(found[0], found[0]), document) if quotes else document


def _has_separator(text: str) -> bool:
    return "/" in text or "\\" in text
