"""Text as a program printed it, from the log or the paste that it arrived in.

Terminals add colours, loggers and CI systems put a time stamp or a level before each line, launchers add the rank of
the process, and mail programs and notebooks quote it. `clean_log` removes all of those and keeps every line in its
place. `process_logs` also separates the lines of processes that wrote to one log at the same time.

Only prefixes of a known form are removed, each with one blank after it. The rest of a line's indentation is kept, and
so are the lines of other programs.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import click

_CLOCK = r"[0-9]{2}:[0-9]{2}:[0-9]{2,10}(?:[.,][0-9]{1,9})?"
_DATE = r"(?:[0-9]{4}[-/])?[0-9]{2}[-/][0-9]{2}|[A-Z][a-z]{2} [ 0-9][0-9]"
_TIME = rf"(?:(?:{_DATE})[T ])?{_CLOCK}(?:Z|[+-][0-9]{{2}}:?[0-9]{{2}}| UTC| [AP]M)?"
_LEVEL = r"(?:DEBUG|INFO|WARNING|WARN|ERROR|CRITICAL|FATAL)"
_PLACE = r"[\w./-]++:[0-9]++"
# Each of these says which process wrote the line.
_PROCESSES = (
    r"\[(?:rank|default) ?[0-9]{1,9}\]:",  # torchrun
    r"\[[\w@.-]{1,80},[0-9]{1,9}\]<std(?:out|err)>:",  # mpirun --tag-output
    r"\[pod/[\w./-]++\]",  # kubectl logs --prefix
    r"\([\w.<> -]{1,80} pid=[0-9]++[^()]{0,80}\)",  # Ray and vLLM
)
_PREFIXES = (
    *_PROCESSES,
    rf"[^\t]{{1,200}}+\t[^\t]{{1,200}}+\t\ufeff?(?={_TIME})",  # The job and the step, from `gh run view --log`.
    rf"[IWEF][0-9]{{4}}(?:[0-9]{{4}})? {_CLOCK} ++[0-9]++ {_PLACE}\]",  # glog and absl
    rf"{_TIME}: [IWEF] (?:[0-9]++ )?{_PLACE}\]",  # XLA's own logging
    rf"{_TIME} std(?:out|err) [FP](?= |$)",  # A container's log file under Kubernetes.
    rf"{_LEVEL}:{_TIME}:[\w.]++:[0-9]++:",  # JAX's logger
    rf"{_TIME}(?: - [\w.]++)? - {_LEVEL} -(?: [\w.]++ -(?= ))?",
    rf"{_LEVEL} ++{_TIME}(?: \[?{_PLACE}\])?",
    rf"\ufeff?{_TIME}(?: ++{_LEVEL}\b)?(?::| \||(?= |$))",
    rf"\[{_TIME}(?: {_LEVEL})?\](?:\[[\w.]++\]\[{_LEVEL}\] -)?:?",
    rf"{_LEVEL}:[\w.]++:|\[{_LEVEL}\]:?|##\[(?:error|warning|debug)\]",
    r"E(?=   |$)",  # pytest
    r" *+>",
)
# Most lines of IR are indented or start with @, and no prefix does but a quotation's. That spares trying each form.
_PREFIX = re.compile(rf"(?!@|  ++[^>])(?:(?:{'|'.join(_PREFIXES)}) ?)++")
_PROCESS = re.compile("|".join(_PROCESSES))
# `srun --label`, `mpiexec -prepend-rank` and Docker Compose. Other text can start like this too, so these count only if
# most lines have one.
_LABEL = re.compile(r" *+[0-9]{1,6}:(?: |$)|\[[0-9]{1,6}\](?: |$)|[\w.-]{1,80}[-_][0-9]{1,6} ++\|(?: |$)")
_STRING = re.compile(r"""\s*+(['"])(?=[^\n]*\\n)([^\n]*+)\s*+""")
_ESCAPE = re.compile(r"""\\(x1b|[nt\\'"])""")
_ESCAPED = {"n": "\n", "t": "\t", "x1b": "\x1b"}


class ProcessLog(NamedTuple):
    """The lines that one process wrote, each with its number in the whole text, from 1."""

    lines: list[str]
    numbers: Sequence[int]


def clean_log(text: str) -> str:
    """The text without colours, time stamps, the prefixes of ranks and loggers, and quoting."""
    return "\n".join(_split(text)[1])


def process_logs(text: str, opening: re.Pattern[str] | None = None) -> list[ProcessLog]:
    """The lines of `clean_log` for each process, in the order of their first lines. A plain text has one process.

    A line without a tag, such as the rest of a long message, goes with the last tagged line. With `opening`, it goes
    with the last tagged line that holds this pattern, so that a remark of another process does not take it.
    """
    tags, lines = _split(text)
    if len(set(tags) - {""}) < 2:
        return [ProcessLog(lines, range(1, len(lines) + 1))]
    numbers: dict[str, list[int]] = {}
    process = next(filter(None, tags))
    for number, (tag, line) in enumerate(zip(tags, lines, strict=True), 1):
        if tag and (opening is None or opening.search(line)):
            process = tag
        numbers.setdefault(tag or process, []).append(number)
    return [ProcessLog([lines[number - 1] for number in own], own) for own in numbers.values()]


def without_prefix(lines: list[str], prefix: str) -> list[str]:
    """For a prefix of no known form, which the caller has seen on one line. Its numbers may differ on the others."""
    parts = ("[0-9]++" if part.isdigit() else re.escape(part) for part in re.findall(r"[0-9]+|[^0-9\s]+", prefix))
    form = re.compile("".join(rf"\s*+{part}" for part in parts))
    return [line[found.end() :] if (found := form.match(line)) else line for line in lines]


def _split(text: str) -> tuple[list[str], list[str]]:
    """For each line, the tag of its process or an empty string, and what the process printed."""
    lines = click.unstyle(_unquoted(text)).replace("\xa0", " ").split("\n")
    tags = [""] * len(lines)
    _take_prefixes(tags, lines)
    if _is_labelled(lines):
        for at, label in enumerate(map(_LABEL.match, lines)):
            if label:
                tags[at], lines[at] = tags[at] + label[0].strip(), lines[at][label.end() :]
        _take_prefixes(tags, lines)
    return tags, lines


def _take_prefixes(tags: list[str], lines: list[str]) -> None:
    for at, prefix in enumerate(map(_PREFIX.match, lines)):
        if prefix:
            tags[at], lines[at] = tags[at] + "".join(_PROCESS.findall(prefix[0])), lines[at][prefix.end() :]


def _is_labelled(lines: list[str]) -> bool:
    """Whether most lines have a label, and labels recur, which the numbers of a listing do not."""
    labels = [label[0] for label in map(_LABEL.match, lines) if label]
    return 2 * len(labels) > len(lines) - lines.count("") and 2 * len(set(labels)) <= len(labels)


def _unquoted(text: str) -> str:
    """A notebook shows a string on one line, in quotes and with its escapes, unless it is printed."""
    if (string := _STRING.fullmatch(text)) is None:
        return text
    return _ESCAPE.sub(lambda escape: _ESCAPED.get(escape[1], escape[1]), string[2].rstrip().removesuffix(string[1]))
