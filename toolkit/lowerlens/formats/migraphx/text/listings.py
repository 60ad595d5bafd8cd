"""From scanned lines to listings. What MIGraphX printed of one program, at one stage, is put together again.

Each argument is resolved against the names seen so far.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import count
from statistics import median

from lowerlens.base.arrays import new_row
from lowerlens.base.findings import CUT_OFF, Finding, finding
from lowerlens.base.units import clipped, counted, listed
from lowerlens.formats.migraphx.ir import MAIN, PARAM, RETURN, Dialect, IrInstruction, Listing
from lowerlens.formats.migraphx.text.lines import InstructionLine
from lowerlens.formats.migraphx.text.perf_report import PerfReport
from lowerlens.formats.migraphx.text.scanner import RawListing, Scan, position_in

# The findings that say that a listing is not all of its program.
FRAGMENT_CODES = ("unreadable_line", "undefined_name", "missing_module", "lines_left_out")
_POSITION = re.compile(r"@([0-9]{1,18})$")
# The most commas that one parameter's name is taken to hold.
_MOST_COMMAS = 8


def _split_arguments(text: str, known: Mapping[str, int]) -> list[str]:
    parts, names, at = text.split(","), [], 0
    while at < len(parts):
        lengths = range(min(len(parts) - at, _MOST_COMMAS + 1), 0, -1)
        length = next((n for n in lengths if ",".join(parts[at : at + n]) in known), 1)
        names.append(",".join(parts[at : at + length]))
        at += length
    return [name if name in known else name.strip() for name in names]


def link(raw: RawListing) -> Listing:
    identities = count()
    names: dict[int, str] = {}
    # Names of all modules share one table: a submodule uses its ancestors' values directly.
    known: dict[str, int] = {}
    modules = {}

    def identity_of(argument: str) -> int:
        if argument not in known:
            known[argument] = next(identities)
            names[known[argument]] = argument
        return known[argument]

    # A perf report prints its modules in any order.
    for module, lines in sorted(raw.modules.items(), key=lambda item: item[0] != MAIN):
        body, shadowed = [], {name: known[name] for name in known.keys() & lines.keys()}
        for name, (number, line) in lines.items():
            _, op, attributes, arguments, called, shape, target_id, symbols, notes, _, time, runs = line
            try:
                inputs = tuple(map(known.__getitem__, arguments.split(","))) if arguments else ()
            except KeyError:
                inputs = tuple(map(identity_of, _split_arguments(arguments, known)))
            known[name] = identity = next(identities)
            names[identity] = name
            row = identity, op, attributes, inputs, called, shape, target_id, symbols, number, time, None, notes, runs
            body.append(new_row(IrInstruction, row))
        modules[module] = tuple(body)
        known |= shadowed  # Up to 5.6, a submodule's parameter can have the name of one of main's.
    return Listing(modules, names, _dialect(raw, modules, names))


def _dialect(raw: RawListing, modules: Mapping[str, tuple[IrInstruction, ...]], names: Mapping[int, str]) -> Dialect:
    counts_parameters = True
    for body in modules.values():
        first, last = (next((each for each in way if each.op != PARAM), None) for way in (body, reversed(body)))
        if first and last and position_in(names[first.identity]) == 0:
            # The last number counts the lines before it, or only those that are no parameters.
            position, span = position_in(names[last.identity]), len(body) - 1 - body[::-1].index(last)
            if position < span and position == sum(each.op != PARAM for each in body) - 1:
                counts_parameters = False
    return Dialect(
        headers=raw.headed,
        prefixes_main=f"\n{MAIN}:@" in "\n".join(["", *names.values()]),
        counts_parameters=counts_parameters,
        target_on_every_line=any(each.target_id == 0 for body in modules.values() for each in body),
    )


def text_findings(raw: RawListing) -> Iterator[Finding]:
    for number, text in raw.unreadable:
        message = f"Line {number} looks like an instruction but could not be read: {clipped(text, 100)}"
        yield finding("unreadable_line", message, f"line {number}")
    if raw.cut_at:
        message = f"The text stops on line {raw.cut_at}, in the middle of a listing."
        yield finding(CUT_OFF, message, f"line {raw.cut_at}")


def is_whole(listing: Listing) -> bool:
    has_main = bool(listing.modules.get(MAIN))
    return has_main and all(problem.code not in FRAGMENT_CODES for problem in completeness_findings(listing))


def left_out(listing: Listing, body: tuple[IrInstruction, ...]) -> int:
    """`@N` is a position, so the last one tells how many lines a module has at least."""
    for at in reversed(range(len(body))):
        if body[at].op != PARAM:
            found = _POSITION.search(listing.names[body[at].identity])
            return max(0, int(found[1]) - at) if found else 0
    return 0


def completeness_findings(listing: Listing) -> Iterator[Finding]:
    """What a fragment, or a listing that was cut short, lacks."""
    defined = listing.by_identity
    if undefined := [name for identity, name in listing.names.items() if identity not in defined]:
        message = f"{counted(len(undefined), 'name')} used but not defined, so this is a fragment: {listed(undefined)}."
        yield finding("undefined_name", message)
    called = (module for each in defined.values() if each.modules for module in each.modules)
    if absent := [module for module in dict.fromkeys(called) if not listing.modules.get(module)]:
        message = f"{counted(len(absent), 'module')} called but not listed, so this is a fragment: {listed(absent)}."
        yield finding("missing_module", message)
    gaps = {name: count for name, body in listing.modules.items() if (count := left_out(listing, body))}
    if gaps and not undefined:
        message = f"The numbering skips {counted(sum(gaps.values()), 'instruction')}, so this is a fragment."
        yield finding("lines_left_out", message, f"module {listed(gaps)}")
    if open_ended := [name for name, body in listing.modules.items() if not body or body[-1].op != RETURN]:
        message = "There is no @return. Either the last instruction is the result, or the listing is cut short."
        yield finding("no_return", message, f"module {listed(open_ended)}")
    if sizeless := [listing.names[i] for i, each in defined.items() if each.shape and each.shape.size_bytes is None]:
        message = f"The size of {counted(len(sizeless), 'value')} does not follow from its shape, and is left out."
        yield finding("unknown_size", message, listed(sizeless), severity="note")


def parts_of(scan: Scan) -> list[RawListing]:
    found = [each for each in _with_runs_gathered(scan.found) if isinstance(each, RawListing) or each.has_times]
    parts: list[RawListing] = []
    for each in found:
        last = parts[-1] if parts else None
        if isinstance(each, PerfReport):
            if last and not last.report.has_times:
                last.report = each
            else:
                parts.append(RawListing(each.line, report=each))
        elif last and _is_timed_repeat(each, last):
            parts[-1] = _with_times(last, each)
        else:
            parts.append(each)
    if scan.has_passes:
        _notice_lost_return(parts)
    elif len(parts) == 2:
        return _as_one(*parts)
    return parts


def _notice_lost_return(parts: list[RawListing]) -> None:
    """No pass removes `@return`, so a log whose last listing has lost it stops between two lines of that listing."""
    programs = [raw for raw in parts if raw.headed and raw.modules.get(MAIN)]
    if len(programs) < 2 or programs[-1] is not parts[-1] or not parts[-1].pass_name:
        return
    (_, before), (number, after) = (next(reversed(raw.modules[MAIN].values())) for raw in programs[-2:])
    if before.op == RETURN and after.op != RETURN:
        parts[-1].cut_at = parts[-1].cut_at or number


def _as_one(first: RawListing, second: RawListing) -> list[RawListing]:
    """Two parts that describe the same program and nothing else."""
    if not first.modules and not second.report.has_times:
        return [replace(second, report=first.report)]
    if second.is_timed or second.is_evaluated or second.report.has_times:
        return [first, second]
    # `migraphx-driver run` prints its program twice, and people quote lines from the program that they pasted.
    original, repeat = _calls(first), _calls(second)
    is_quote = repeat.items() < original.items() and is_whole(link(first)) and not is_whole(link(second))
    if is_quote or repeat == original:
        return [replace(first, unreadable=first.unreadable + second.unreadable, cut_at=second.cut_at)]
    return [first, second]


def _lines(raw: RawListing) -> dict[str, InstructionLine]:
    return {name: line for body in raw.modules.values() for name, (_, line) in body.items()}


def _calls(raw: RawListing) -> dict[str, tuple[object, ...]]:
    return {
        name: (line.op, line.attributes, line.arguments, line.shape, line.target_id)
        for name, line in _lines(raw).items()
    }


def _operators(raw: RawListing) -> dict[str, tuple[object, ...]]:
    """Without arguments: times are printed module by module in any order, with `?` for a value not yet named."""
    return {name: (line.op, line.attributes, line.shape) for name, line in _lines(raw).items() if line.op != PARAM}


def _is_timed_repeat(timed: RawListing, plain: RawListing) -> bool:
    has_times = plain.is_timed or plain.is_evaluated or plain.report.has_times
    if has_times or timed.pass_name or not (timed.is_timed or timed.is_evaluated):
        return False
    return _lines(timed).keys() <= _lines(plain).keys() and _operators(timed).items() <= _operators(plain).items()


def _with_times(plain: RawListing, timed: RawListing) -> RawListing:
    times = _lines(timed)

    def with_time(module: str, name: str, line: InstructionLine) -> InstructionLine:
        # Up to 5.6 two modules can have a parameter of the same name, which a perf report does not tell apart.
        own = timed.modules.get(module, {}).get(name)
        source = own[1] if own else times.get(name)
        return line._replace(duration_ns=source.duration_ns, run_ns=source.run_ns) if source else line

    modules = {
        module: {name: (number, with_time(module, name, line)) for name, (number, line) in body.items()}
        for module, body in plain.modules.items()
    }
    unreadable = plain.unreadable + timed.unreadable
    return replace(
        timed, line=plain.line, pass_name=plain.pass_name, headed=plain.headed, modules=modules, unreadable=unreadable
    )


def _with_runs_gathered(found: list[RawListing | PerfReport]) -> list[RawListing | PerfReport]:
    """The runs of one program become one listing, where the first of them stood. Programs may take turns."""
    gathered: list[RawListing | PerfReport | list[RawListing]] = []
    programs: dict[frozenset[tuple[object, ...]], list[RawListing]] = {}
    previous: frozenset[tuple[object, ...]] | None = None
    for each in found:
        if isinstance(each, PerfReport) or not each.is_evaluated:
            # Whatever runs after another listing or report is another process's doing.
            if isinstance(each, RawListing) or each.has_times:
                programs, previous = {}, None
            gathered.append(each)
            continue
        main = each.modules.get(MAIN, {}).items()
        key = frozenset((name, line.op, line.attributes, line.arguments, line.shape) for name, (_, line) in main)
        # A log can begin and end in the middle of a run.
        if key not in programs and previous is not None and (key < previous or previous < key):
            programs[key] = programs[previous]
        elif key not in programs:
            gathered.append(programs.setdefault(key, []))
        programs[key].append(each)
        previous = key
    return [_joined_runs(each) if isinstance(each, list) else each for each in gathered]


def _joined_runs(runs: list[RawListing]) -> RawListing:
    modules: dict[str, dict[str, tuple[int, InstructionLine]]] = {}
    # The longest first, so that a part of a run does not decide the order of the instructions.
    for run in sorted(runs, key=lambda run: -len(run.modules.get(MAIN, ()))):
        for module, body in run.modules.items():
            for name, numbered in body.items():
                modules.setdefault(module, {}).setdefault(name, numbered)
    times: dict[tuple[str, str], list[tuple[int, float]]] = {}
    for index, run in enumerate(runs):
        for module, body in run.modules.items():
            for name, (_, line) in body.items():
                if line.duration_ns is not None:
                    times.setdefault((module, name), []).append((index, line.duration_ns))
    for module, body in modules.items():
        for name, (number, line) in body.items():
            if own := times.get((module, name)):
                typical = median(duration for _, duration in own)
                body[name] = number, line._replace(duration_ns=typical, run_ns=tuple(own))
    unreadable = [each for run in runs for each in run.unreadable]
    return replace(runs[0], modules=modules, unreadable=unreadable, cut_at=runs[-1].cut_at)
