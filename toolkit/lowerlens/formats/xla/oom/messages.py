"""How an out-of-memory error is recognised, and what to load in place of one that holds no report."""

import os
import re

from lowerlens.base.errors import ArgumentTypeError

# Each starts with a plain word, which keeps the search of a large file fast. A web page has other blanks than spaces.
_LISTINGS = (r"Peak\sbuffers:", r"Largest\sprogram\sallocations\sin\s", r"Unpadded\ssize:\s", r"XLA\sLabel:\s")
_TOTALS = (r"Total\s\w+\susage\s>=\s[0-9]", r"Program\s\w+\srequirement\s[0-9]")
# XLA also logs these totals for programs that fit.
_GPU_TOTALS = r"BufferAssignment\sstats:"

_LOAD_COMPILED = (
    "Pass jax.jit(f).lower(*args).compile() to ll.load, or the folder of XLA_FLAGS=--xla_dump_to=FOLDER. For either, "
    "memory() lists every buffer. Arrays that are alive outside the program take memory too."
)
_LOAD_ALL = "If the error has more lines, load all of them, or the exception itself. Otherwise"
_LOAD_SMALLER = (
    f"{_LOAD_ALL} compile at a size that fits, and load a profile or the folder of XLA_FLAGS=--xla_dump_to=FOLDER. "
    "Its memory() lists every buffer."
)
# What a kernel takes on the chip while it runs is in no buffer assignment.
_LOAD_KERNEL = (
    f"{_LOAD_ALL} load the folder of XLA_FLAGS=--xla_dump_to=FOLDER, and see the shapes of its kernels in "
    "`instructions`. A Pallas kernel needs less on-chip memory with smaller blocks."
)
_ON_CHIP = re.compile(r"(?:memory space |scoped |space=)[vs]mem|Scoped[VS]memOom")
# A TPU's compiler refuses a program that does not fit, so there is no executable to load.
_COMPILE_ERROR = re.compile(
    r"Ran out of memory (?:in memory space|on HBM)|exceeded scoped \w+ limit|CompileTime\w{1,20}Oom"
    r"|Hbm usage.{0,80}exceeding available bytes|Allocation \(size=[0-9]+\) would exceed memory"
)
_RUN_ERROR = re.compile(
    r"Out of memory (?:while trying to allocate|allocating) [0-9]|ran out of memory trying to allocate [0-9]"
    r"|Attempting to (?:allocate|reserve) [0-9.]+[BKMGT]\b|Failed to allocate request for [0-9]"
    r"|OOM when allocating tensor|RESOURCE_EXHAUSTED: .{0,200}(?:[Oo]ut of memory|OUT_OF_MEMORY)"
)
# An error is near the end of its log.
_END_OF_LOG = 2**20


def has_report(text: str) -> bool:
    if any(re.search(sign, text) for sign in (*_LISTINGS, *_TOTALS)):
        return True
    return bool(re.search(_GPU_TOTALS, text)) and ("HloModule" not in text or "OOM" in text)


def advice_for(space: str | None) -> str:
    """How to see the buffers that an error does not list. `space` is the memory that a TPU's compiler ran out of."""
    return _LOAD_COMPILED if space is None else _LOAD_SMALLER if space == "hbm" else _LOAD_KERNEL


def without_report(text: str) -> str | None:
    """The refusal of an out-of-memory error that gives no totals and no buffers. None for any other text."""
    text = " ".join(text[-_END_OF_LOG:].split())
    if _COMPILE_ERROR.search(text):
        advice = _LOAD_KERNEL if _ON_CHIP.search(text) else _LOAD_SMALLER
    elif _RUN_ERROR.search(text):
        advice = _LOAD_COMPILED
    else:
        return None
    return f"is an out-of-memory error that lists no buffers. {advice}"


def error_text(given: object) -> tuple[bytes, str] | None:
    """The message of an exception, or a message of one line, which would otherwise be taken for a path."""
    if isinstance(given, str) and "\n" not in given and (has_report(given) or without_report(given)):
        return None if os.path.exists(given) else (given.encode(errors="replace"), "<text>")  # noqa: PTH110
    if not isinstance(given, BaseException):
        return None
    # Frameworks wrap XLA's error in their own.
    chain: dict[int, str] = {}
    error: BaseException | None = given
    while error is not None and id(error) not in chain:
        chain[id(error)], error = str(error), error.__cause__ or error.__context__
    name, messages = type(given).__name__, chain.values()
    if (message := next(filter(has_report, messages), None) or next(filter(without_report, messages), None)) is None:
        raise ArgumentTypeError(f"This {name} is not an out-of-memory error of XLA, so there is nothing in it to load.")
    return message.encode(errors="replace"), f"<{name}>"
