"""Text for a figure that has too little room. As in `js/fitting.js`, a path loses its middle and no number is cut."""

import re
from collections.abc import Iterator

_NUMBER = re.compile(r"[-+]?\d(?:[\d.,]*\d)?(?:e[-+]?\d+)?(?:%| (?:[KMGT]iB|B|[nµm]?s|dB|[kMGT]?FLOP)\b)?")


def _shorter_paths(path: str) -> Iterator[str]:
    """The numbers of layers tell paths apart, so they stay longest, with the last part."""
    separator = "/" if "/" in path else "."
    parts = path.split(separator)
    worths = [
        3 if re.search(r"[\d*]", part) else 2 * (1 < at == len(parts) - 2) or at == 0 for at, part in enumerate(parts)
    ]
    gone: set[int] = set()
    for at in sorted(range(len(parts) - 1), key=worths.__getitem__):
        gone.add(at)
        yield "".join(
            "…" * (each - 1 not in gone) if each in gone else separator * (each > 0 and each - 1 not in gone) + part
            for each, part in enumerate(parts)
        )


def shortened(text: str, most: int) -> str:
    """To at most so many letters."""
    if len(text) <= most:
        return text
    paths = (word for word in re.split("[ ,]", text) if re.search("[a-zA-Z]", word) and len(re.split("[./]", word)) > 2)
    whole, path = text, max(paths, key=len, default="")
    for shorter in _shorter_paths(path):
        if len(text := whole.replace(path, shorter)) <= most:
            return text
    end = max(most - 1, 0)
    return text[: next((each.start() for each in _NUMBER.finditer(text) if each.start() < end < each.end()), end)] + "…"
