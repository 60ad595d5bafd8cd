"""The passes as users call them. Each takes a program, or the result of another pass to chain onto."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np

from lowerlens.base.arguments import check_type
from lowerlens.base.artifact import origin_of, planned_bytes
from lowerlens.base.errors import ArgumentTypeError, RewriteError, about_file
from lowerlens.base.findings import CUT_OFF
from lowerlens.base.frames import Lazy
from lowerlens.base.gc_pause import collector_paused
from lowerlens.base.progress import working
from lowerlens.base.recipe import Control, Recipe, call_text
from lowerlens.formats.migraphx import comparison
from lowerlens.formats.migraphx.aliases import ALLOCATIONS
from lowerlens.formats.migraphx.contents import ProgramContents
from lowerlens.formats.migraphx.ir import MAIN
from lowerlens.formats.migraphx.log import Log
from lowerlens.formats.migraphx.passes.allocation import AllocationModel, replace_allocations
from lowerlens.formats.migraphx.passes.coloring import color_memory
from lowerlens.formats.migraphx.passes.dead_code import eliminate_dead_code
from lowerlens.formats.migraphx.passes.draft import PassDraft
from lowerlens.formats.migraphx.passes.guessed_release import Guess
from lowerlens.formats.migraphx.program import Program, contents_of, guess_of
from lowerlens.formats.migraphx.releases import DEVELOP, NEWEST, parse_release, release_name
from lowerlens.models.rewrite import Rewrite

Subject: TypeAlias = Program | Rewrite[Program]

# One release for each logic that the passes have had.
_RELEASES = ("6.1.2", "6.4.4", "7.1.1", NEWEST, DEVELOP)
_INCOMPLETE = (CUT_OFF, "unreadable_line", "undefined_name", "missing_module")
_GPU = AllocationModel()


def replace_allocate(
    program: Subject, offload_copy: bool = False, model: AllocationModel = _GPU, rocm: str | None = None
) -> Rewrite[Program]:
    """Turn each `allocate` into the target's allocation or, if it is returned, into an output parameter.

    Args:
        program: A MIGraphX program from `load`, or the result of another pass to chain onto.
        offload_copy: Whether `main` copies its results to the host itself, and so takes no output parameters.
        model: How the target allocates and copies. By default as the GPU does.
        rocm: The release whose rules apply, such as "6.1.2" or "develop-f729a52". By default the one that the
            program was loaded with, or else the newest that fits the file.

    Returns:
        The program before and after, and each change with its reason. Chained passes give their net effect.

    Raises:
        RewriteError: The program is a fragment, or the release is older than 5.3.
        ArgumentTypeError: An argument is of the wrong type.
        UsageError: `rocm` names no release.
    """
    check_type(offload_copy, "offload_copy", Integral | np.bool_, "True or False")
    check_type(model, "model", AllocationModel, "an AllocationModel")
    offload_copy = bool(offload_copy)
    arguments = {"offload_copy": offload_copy, "model": model, "rocm": rocm}
    return _run(
        replace_allocate, program, arguments, partial(replace_allocations, offload_copy=offload_copy, model=model)
    )


def dead_code_elimination(program: Subject, rocm: str | None = None) -> Rewrite[Program]:
    """Remove what nothing uses. As in MIGraphX, a second run can sometimes remove more.

    Args:
        program: A MIGraphX program from `load`, or the result of another pass to chain onto.
        rocm: The release whose rules apply, such as "6.1.2" or "develop-f729a52". By default the one that the
            program was loaded with, or else the newest that fits the file.

    Returns:
        The program before and after, and each change with its reason. Chained passes give their net effect.

    Raises:
        RewriteError: The program is a fragment.
        ArgumentTypeError: An argument is of the wrong type.
        UsageError: `rocm` names no release.
    """
    return _run(dead_code_elimination, program, {"rocm": rocm}, eliminate_dead_code)


def memory_coloring(
    program: Subject, rocm: str | None = None, model: AllocationModel | None = None
) -> Rewrite[Program]:
    """Place the target's allocations in one scratch buffer per module.

    Args:
        program: A MIGraphX program from `load`, or the result of another pass to chain onto.
        rocm: The release whose rules apply, such as "6.1.2" or "develop-f729a52". By default the one that the
            program was loaded with, or else the newest that fits the file.
        model: Names the operator that allocates. By default that of an earlier pass, or the one in the program.

    Returns:
        The program before and after, and each change with its reason. Chained passes give their net effect.

    Raises:
        RewriteError: The program is a fragment, an allocation has no known size, or the release is older than 5.6.
        ArgumentTypeError: An argument is of the wrong type.
        UsageError: `rocm` names no release.
    """
    check_type(model, "model", AllocationModel | None, "an AllocationModel")
    earlier = [stage.arguments["model"] for stage in _stages(program) if stage.apply is replace_allocate]
    edit = partial(_color, model=model or (earlier[-1] if earlier else None))
    return _run(memory_coloring, program, {"rocm": rocm, "model": model}, edit)


def _color(draft: PassDraft, model: AllocationModel | None) -> None:
    present = {each.op for each in draft.instructions.values()} & ALLOCATIONS
    color_memory(draft, model.allocate if model else max(present - {"allocate"}, default=_GPU.allocate))


@dataclass(frozen=True)
class _Stage:
    apply: Callable[..., Rewrite[Program]]
    arguments: Mapping[str, Any]
    before: Program
    after: Program
    reasons: Mapping[int, str]


class _Chain(Rewrite[Program]):
    """The net effect of some passes. `shown` narrows it to one of them, for the view's stepper."""

    def __init__(self, stages: tuple[_Stage, ...], shown: int | None = None) -> None:
        # A further pass goes on from the one on show.
        self.stages = stages if shown is None else stages[: shown + 1]
        active = stages if shown is None else stages[shown : shown + 1]
        before, after = contents_of(active[0].before), contents_of(active[-1].after)
        listing = Lazy(lambda: comparison.listing_frame(before, after, _joined_reasons(active), ""))
        who = active[0].apply.__name__ if len(active) == 1 else f"{len(active)} passes"

        def headline() -> str:
            memory = comparison.memory_clause(planned_bytes(self.before), planned_bytes(self.after))
            changes = comparison.describe(who, before.listing, after.listing)
            guess = guess_of(self.after)
            return f"{changes}{memory} (ROCm {after.origin.rocm}{guess.remark() if guess else ''})"

        super().__init__(
            active[0].before,
            active[-1].after,
            lambda: comparison.changes_frame(listing()),
            headline=headline,
            recipe=Recipe(
                _call(stages, shown), _controls(stages, shown), partial(_rerun, stages), origin_of(stages[0].before)
            ),
            listing=listing,
        )


def _joined_reasons(stages: tuple[_Stage, ...]) -> dict[int, str]:
    reasons: dict[int, list[str]] = {}
    for stage in stages:
        for identity, reason in stage.reasons.items():
            reasons.setdefault(identity, []).append(reason)
    return {identity: "; then ".join(parts) for identity, parts in reasons.items()}


def _stages(subject: Subject) -> tuple[_Stage, ...]:
    return subject.stages if isinstance(subject, _Chain) else ()


def _run(
    apply: Callable[..., Rewrite[Program]],
    subject: Subject,
    arguments: Mapping[str, Any],
    edit: Callable[[PassDraft], None],
) -> _Chain:
    program = subject.after if isinstance(subject, Rewrite) else subject
    if not isinstance(program, Program):
        hint = " Take one listing of it with .program(listing)." if isinstance(program, Log) else ""
        raise ArgumentTypeError(f"program must be a MIGraphX program from ll.load, not {type(program).__name__}.{hint}")
    before = contents_of(program)
    origin = before.origin
    if arguments["rocm"] is not None:
        origin = replace(origin, rocm=release_name(arguments["rocm"]), evidence="as asked", fit=None)
    release = parse_release(origin.rocm)
    with about_file(program.name), working(f"Running {apply.__name__} on", program.name), collector_paused():
        gaps = [finding.message for finding in before.findings if finding.code in _INCOMPLETE]
        if MAIN not in before.listing.modules:
            gaps.append("There is no main module.")
        if gaps:
            raise RewriteError(f"{apply.__name__} needs the whole program. {gaps[0]}")
        draft = PassDraft(before.listing, release, origin.aliases, before.next_identity)
        edit(draft)
        result, guess = ProgramContents(program.name, draft.finish(), origin, next_identity=before.next_identity), None
        if origin.fit is not None:
            earlier = guess_of(program) or Guess(origin.fit, before, (), frozenset(), before)
            guess = replace(earlier, edits=(*earlier.edits, edit), turns=earlier.turns | draft.turns, result=result)
        after = Program(result, guess)
    return _Chain((*_stages(subject), _Stage(apply, arguments, program, after, draft.reasons)))


def _call(stages: tuple[_Stage, ...], shown: int | None) -> str:
    call = "program"
    for number, stage in enumerate(stages if shown is None else stages[: shown + 1]):
        # A pass that is given a program, and not a rewrite, reports its own changes alone.
        subject = f"{call}.after" if number > 0 and number == shown else call
        call = call_text("ll.migraphx", stage.apply, subject, stage.arguments)
    return call


def _memory(stages: tuple[_Stage, ...]) -> list[tuple[int | None, int | None]]:
    sizes = [planned_bytes(program) for program in (stages[0].before, *(stage.after for stage in stages))]
    return [(sizes[0], sizes[-1]), *pairwise(sizes)]


def _controls(stages: tuple[_Stage, ...], shown: int | None) -> dict[str, Control]:
    controls = {}
    if len(stages) > 1:
        steps = {f"{number + 1}. {stage.apply.__name__}": number for number, stage in enumerate(stages)}
        controls["shown"] = Control(
            "Pass", {"all passes": None, **steps}, shown, steps=True, memory=partial(_memory, stages)
        )
    for stage in stages:
        if stage.apply is replace_allocate:
            model = stage.arguments["model"]
            controls["offload_copy"] = Control.switch("offload_copy", stage.arguments["offload_copy"])
            controls["needs_out_params"] = Control.switch("output parameters", model.needs_out_params)
    rocm = stages[-1].after.rocm
    releases = sorted({rocm, *_RELEASES}, key=parse_release)
    controls["rocm"] = Control("ROCm", {release: release for release in releases}, rocm)
    return controls


def _rerun(
    stages: tuple[_Stage, ...],
    rocm: str,
    shown: int | None = None,
    offload_copy: bool = False,
    needs_out_params: bool = True,
) -> _Chain:
    given = {"rocm": rocm, "offload_copy": offload_copy, "needs_out_params": needs_out_params}
    if all(given.get(name, each.value) == each.value for name, each in _controls(stages, shown).items()):
        return _Chain(stages, shown)
    result: Subject = stages[0].before
    for stage in stages:
        # Later passes remember the release of the first.
        arguments: dict[str, Any] = dict(stage.arguments, rocm=rocm if stage is stages[0] else None)
        if stage.apply is replace_allocate:
            arguments["offload_copy"] = offload_copy
            arguments["model"] = replace(arguments["model"], needs_out_params=needs_out_params)
        result = stage.apply(result, **arguments)
    return _Chain(_stages(result), shown)
