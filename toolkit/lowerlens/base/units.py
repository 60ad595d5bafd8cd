"""Numbers and names as people read them. `units.js` in the widgets prints numbers the same way."""

import math
import re
from collections.abc import Callable, Iterable

BYTE_UNITS = (("B", 1), ("KiB", 2**10), ("MiB", 2**20), ("GiB", 2**30), ("TiB", 2**40))
TIME_UNITS = (("ns", 1), ("µs", 10**3), ("ms", 10**6), ("s", 10**9))
FLOP_UNITS = (("FLOP", 1), ("kFLOP", 10**3), ("MFLOP", 10**6), ("GFLOP", 10**9), ("TFLOP", 10**12))

# Control characters and the marks that reorder text, either of which can forge terminal output.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def unit_for(value: float, units: tuple[tuple[str, int], ...]) -> tuple[str, int]:
    return next((unit for unit in reversed(units) if abs(value) >= unit[1]), units[0])


def _scaled(value: float, units: tuple[tuple[str, int], ...]) -> str:
    name, factor = unit_for(value, units)
    scaled = value / factor
    digits = 0 if factor == 1 or abs(scaled) >= 100 else 1 if abs(scaled) >= 10 else 2
    return f"{round(scaled, digits):g} {name}"


def format_bytes(size: float) -> str:
    return _scaled(size, BYTE_UNITS)


def format_ns(duration: float) -> str:
    return _scaled(duration, TIME_UNITS)


def format_flops(count: float) -> str:
    return _scaled(count, FLOP_UNITS)


def format_db(ratio: float | None) -> str:
    return "" if ratio is None else {math.inf: "exact", -math.inf: "no signal"}.get(ratio, f"{ratio:.1f} dB")


def signed(change: float, text: Callable[[float], str]) -> str:
    return ("+" if change > 0 else "") + text(change)


def format_share(part: float, whole: float) -> str:
    """A percentage that never rounds something to nothing, or a part to the whole."""
    share = 100 * float(part) / float(whole) if whole else 0
    if 0 < share < 1:
        return "<1%"
    return ">99%" if 99 < share < 100 else f"{share:.0f}%"


def format_tensor(dtype: str, dims: Iterable[int]) -> str:
    return f"{dtype}[{', '.join(map(str, dims))}]"


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def times(count: int, name: str) -> str:
    """For a name that has no plural."""
    return f"{count:,} × {name}"  # noqa: RUF001


def listed(names: Iterable[object], most: int = 6) -> str:
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def in_words(names: Iterable[object], most: int = 6, word: str = "and") -> str:
    """Like `listed`, but for the middle of a sentence, so the last name follows `word`."""
    texts = [str(name) for name in names]
    if not 1 < len(texts) <= most:
        return listed(texts, most)
    return f"{', '.join(texts[:-1])} {word} {texts[-1]}"


def spaced(amount: str) -> str:
    """An amount that a user wrote, such as 1MB, with the space that our own amounts have."""
    return re.sub(r"(?<=\d)(?=[^\W\d]+$)", " ", amount)


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else text[: max(most - 1, 0)] + "…"


def encodable(text: str) -> str:
    """A file's name need not be UTF-8, and a frame's text must be."""
    return text.encode("utf-8", "backslashreplace").decode()


def printable(text: str) -> str:
    """Spell out the characters that a terminal or a font would act on rather than show."""
    return _UNPRINTABLE.sub(lambda match: ascii(match.group())[1:-1], text)
