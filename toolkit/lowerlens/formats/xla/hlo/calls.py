"""Which module each Python call on a stack stands for, learned from the weights that are used below it.

The layers of a `for` loop share their frames, so a call can stand for several instances, which all lie at one depth.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from lowerlens.formats.xla.hlo.scopes import Stacks
from lowerlens.models.layers.tree import ModulePath, common_path


@dataclass(eq=False, slots=True)
class Call:
    """One function, as it is called from one place."""

    is_layer: bool
    # For each of its lines, the modules of the weights that are used there or in what that line calls.
    lines: dict[int, set[ModulePath]] = field(default_factory=dict)
    caller: "Call | None" = None
    # The number of its caller's frame, which is lower than those of all the frames inside it.
    frame: int = 0
    callees: set["Call"] = field(default_factory=set)
    instances: set[ModulePath] = field(default_factory=set)
    depth: int = 0
    # The module that holds all its instances.
    shared: ModulePath = ()

    def holds(self, other: "Call | None") -> bool:
        while other and other.frame > self.frame:
            other = other.caller
        return other is self

    def instance_of(self, neighbours: Iterable[tuple["Call | None", ModulePath]]) -> ModulePath | None:
        """That of the first neighbour, with its call and its module, that is in this call too."""
        if len(self.instances) == 1:
            return self.shared
        for call, path in neighbours:
            if self.holds(call) and path[: self.depth] in self.instances:
                return path[: self.depth]
        return None


def _depth(call: Call, modules: set[ModulePath], is_whole: bool) -> int:
    """The deepest level at which its lines have a module in common. Its callees have theirs already."""
    deepest = max(map(len, modules))
    if len(call.lines) > 1:
        levels = ((n, ({path[:n] for path in line} for line in call.lines.values())) for n in range(deepest, 0, -1))
        return next((level for level, lines in levels if set.intersection(*lines)), 0)
    if not call.callees:
        return deepest
    if is_whole:
        return 0
    # A layer with one child, or one list of them, lies above it. A helper function does not.
    inner = min(each.depth for each in call.callees)
    if not (call.is_layer and any(each.is_layer for each in call.callees)) or not inner:
        return inner
    is_list = all(len(path) >= inner and path[inner - 1].isdigit() for path in modules)
    return max(inner - 1 - is_list, 0)


class Calls:
    def __init__(self, stacks: Stacks, anchors: Iterable[tuple[int, ModulePath]]) -> None:
        """`anchors` has the frame and the module of each instruction that uses a weight."""
        frames = stacks.frames
        lines: dict[int, set[ModulePath]] = defaultdict(set)
        for number, path in anchors:
            if number in frames:
                lines[number].add(path)
        calls: dict[tuple[int, str], Call] = {}
        # A caller's frame has a lower number, so callees come first.
        for number in reversed(frames):
            if modules := lines.get(number):
                frame = frames[number]
                call = calls.setdefault((frame.caller, frame.function), Call(frame.is_layer, frame=frame.caller))
                call.lines[number] = modules
                if frame.caller:
                    lines[frame.caller] |= modules
        self._around: dict[int, Call | None] = {0: None}
        for number, frame in frames.items():
            self._around[number] = calls.get((frame.caller, frame.function)) or self._around[frame.caller]
        everything = set().union(*lines.values())
        for call in sorted(calls.values(), key=lambda each: -each.frame):
            modules = set().union(*call.lines.values())
            call.depth = _depth(call, modules, len(modules) == len(everything))
            call.instances = {path[: call.depth] for path in modules}
            call.shared = common_path(call.instances)
            call.caller = self._around[call.frame]
            if call.caller:
                call.caller.callees.add(call)

    def around(self, frame: int) -> Call | None:
        """The innermost call that uses a weight."""
        return self._around.get(frame)
