"""`compare`: open the builds, run those that can be run, and hand them to the result."""

from collections.abc import Mapping, Sequence
from typing import Any

from lowerlens.base.arguments import PathLike, as_count, as_names, check_positive, check_type
from lowerlens.base.artifact import capabilities_of
from lowerlens.base.errors import UsageError
from lowerlens.base.progress import with_progress
from lowerlens.base.units import listed
from lowerlens.comparisons.builds.opening import Build, listed_builds, open_builds
from lowerlens.comparisons.builds.result import Comparison
from lowerlens.comparisons.builds.running import run_builds
from lowerlens.formats.functions import args_among, with_args
from lowerlens.models.memory.footprint import LOADERS


@with_progress("Comparing the builds")
def compare(
    builds: Mapping[str, Any] | Sequence[Any],
    inputs: Any = None,
    python: PathLike | None = None,
    command: str | Sequence[PathLike] | None = None,
    *,
    args: Any = None,
    run: bool = True,
    processes: int | None = None,
    settle_s: float | None = None,
    runs: int = 30,
    method: str | Sequence[str] | None = None,
    tokens: int | None = None,
    threads: int = 1,
    loader: str = "file",
    weight_cache: bool = False,
    shared_arenas: bool = False,
    ns_per_tick: float | None = None,
    timeout_s: float = 600,
    progress: bool | None = None,
) -> Comparison:
    """Compare the size, RAM, FLOPs, time and outputs of several builds, and find those that no other beats.

    ExecuTorch programs are run in turns, in fresh processes. Other programs get only the figures that their files hold,
    and so does every program if there is no runtime. JAX functions are compiled and not run. A build that crashes or
    returns NaN gets a row that says so.

    Args:
        builds: A dict by name, or a list. The others are compared with the first. Each is a program
            in any form that `load` takes, a `Rewrite`, or recorded traces as a list, a folder or a glob.
        inputs: As for `record`, or a list of such batches. The first batch is timed, and SQNR is that of the worst. By
            default they are seeded.
        python: The Python, or the environment, that has ExecuTorch. By default this one, if it has ExecuTorch.
        command: Another runner, as for `record`. Its `{side}` is the build's name if all names are plain words, and
            otherwise `build1`, `build2` and so on.
        args: The arguments of the builds that are jitted functions, as `load` takes them. They can also be given as
            `inputs`.
        run: Whether to run the programs.
        processes: How many processes time each build. By default five, and more until each has a firm verdict against
            the first.
        settle_s: For how many seconds to add processes while the verdict is in doubt. By default 300, or none if
            `processes` is given.
        runs: How often a process runs each method.
        method: One or more methods to run and to count the FLOPs of. By default all. Size and RAM always cover all
            methods.
        tokens: The length of a language model's prompt, as for `record`.
        threads: The size of the runtime's thread pool.
        loader: How the app loads a program, as for `ram()`. The default set-up is the one that needs the most.
        weight_cache: Whether XNNPACK's weight cache is on, as for `ram()`.
        shared_arenas: Whether methods share their arenas, as for `ram()`.
        ns_per_tick: The length of a clock tick, for traces that are not loaded already. It is otherwise taken to be 1.
        timeout_s: How long one process may take.
        progress: Whether a terminal or a notebook shows the progress. By default it does after a second.

    Returns:
        The comparison. Its `builds` has a row for each build, and its `modules` the same by module.

    Raises:
        UsageError: An argument is wrong, or the builds cannot take the same inputs.
        RunnerError: The runtime that was named cannot be used.
        LowerlensError: A file is missing or damaged.
    """
    setup = {"weight_cache": weight_cache, "shared_arenas": shared_arenas}
    for name, flag in ({"run": run} | setup).items():
        check_type(flag, name, bool, "True or False")
    check_type(loader, "loader", str, "a name")
    if loader not in LOADERS:
        raise UsageError(f"There is no loader {loader!r}, only {listed(map(repr, LOADERS))}.")
    counts = {"processes": processes, "runs": runs, "threads": threads}
    counts = {name: as_count(count, name) for name, count in counts.items() if count is not None}
    check_positive(timeout_s, "timeout_s")
    if ns_per_tick is not None:
        check_positive(ns_per_tick, "ns_per_tick")
    methods = None if method is None else as_names(method, "method")
    items = listed_builds(builds)
    args, inputs = args_among(items, args, inputs)
    opened = open_builds(with_args(items, args), list(builds) if isinstance(builds, Mapping) else [], ns_per_tick)
    for build in opened:
        _check_methods(build, methods or ())
    options = {"inputs": inputs, "python": python, "command": command, "method": methods, "tokens": tokens}
    ran, findings = run_builds(
        opened, run, ns_per_tick, options | counts | {"timeout_s": timeout_s, "settle_s": settle_s}
    )
    return Comparison(ran, findings, methods, setup | {"loader": loader})


def _check_methods(build: Build, methods: Sequence[str]) -> None:
    for name in methods:
        if name not in (known := capabilities_of(build.artifact).parts_of("layers")):
            has = listed(map(repr, known)) or "none by name"
            raise UsageError(f"The build {build.name!r} has no method {name!r}. It has {has}.")
