"""What is run for each process: ExecuTorch's Python runtime, or the user's template.

No process is left behind, however it ends and however lowerlens ends.
"""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from lowerlens.base.arguments import PathLike, as_path, check_type
from lowerlens.base.errors import RunnerError, UsageError
from lowerlens.base.units import clipped, listed, printable
from lowerlens.formats.executorch.runtime import runtime_script
from lowerlens.formats.executorch.runtime.builds import Build

PLACEHOLDERS = (
    "program",
    "data",
    "trace",
    "method",
    "runs",
    "threads",
    "inputs",
    "input_files",
    "side",
    "process",
    "debug_buffer",
)
# Other braces, such as those of JSON and of ${VARIABLE}, are left alone. {{name}} gives {name}.
_PLACEHOLDER = re.compile(r"\{(\{\w+\})\}|(?<!\$)\{([A-Za-z_]+)\}")
# The wheel of 1.5 does not bring torch, which its Python runtime needs.
_INSTALL = 'pip install "executorch>=1.5" torch'
_SHELL_WORDS = {"&&", "||", "|", ";", ">", ">>", "<"}


class Runner(NamedTuple):
    template: list[str]
    # For ExecuTorch's Python runtime, its interpreter.
    python: str | None = None

    @property
    def placeholders(self) -> set[str]:
        return {name for word in self.template for _, name in _PLACEHOLDER.findall(word) if name}

    @property
    def takes_inputs(self) -> bool:
        return bool(self.placeholders & {"inputs", "input_files"})

    @property
    def gives_outputs(self) -> bool:
        return self.takes_inputs and "debug_buffer" in self.placeholders

    @property
    def takes_one_call(self) -> bool:
        return self.takes_inputs and "inputs" not in self.placeholders

    @property
    def is_told_methods(self) -> bool:
        return bool(self.placeholders & {"method", "inputs"})

    def processes_for(self, methods: list[str]) -> list[list[str]]:
        """The methods of each process of a turn. {method} names one, since executor_runner runs no more."""
        return [[name] for name in methods] if "method" in self.placeholders else [methods]

    def words(self, fields: Mapping[str, str]) -> list[str]:
        """The template was split before it is filled, so a path stays one word whatever it holds."""
        filled = [_PLACEHOLDER.sub(lambda found: found[1] or fields[found[2]], word) for word in self.template]
        return [self.python, runtime_script.__file__, *filled] if self.python else filled

    def check(self, builds: Sequence[Build]) -> None:
        for build in builds:
            if self.python and len(build.data) > 1:
                raise UsageError(
                    f"The {build.side} needs {listed(each.name for each in build.data)}, but ExecuTorch's Python "
                    "runtime takes only one .ptd. Give another runner as command=."
                )

    def is_unusable(self, status: int | None) -> bool:
        """Whether a process that ended with this status would fail with any program."""
        return bool(self.python) and status in (runtime_script.NO_RUNTIME, runtime_script.NO_TRACER)

    def advice(self, status: int | None) -> str:
        """For a process that failed, a sentence with a space before it, or nothing."""
        if self.python and status == runtime_script.NO_RUNTIME:
            return (
                f" {self.python} cannot import ExecuTorch's runtime. Install it there with `{_INSTALL}`, name a Python "
                "that has both in python= (--python), or give another runner as command= (--command)."
            )
        if self.python and status == runtime_script.NO_TRACER:
            return (
                f" The ExecuTorch of {self.python} has no event tracer. The wheels for Linux and macOS have one from "
                f"1.5 on: upgrade with `{_INSTALL}`, or give another runner as command= (--command)."
            )
        if _SHELL_WORDS.intersection(self.template):
            return " The command is run without a shell, so put pipes and chains into a script."
        return ""


def choose_runner(python: PathLike | None, command: str | Sequence[PathLike] | None) -> Runner:
    interpreter = None if python is None else _interpreter(python)
    if command is None:
        return Runner(
            ["{program}", "{data}", "{inputs}", "{trace}", "{threads}", "{debug_buffer}"], interpreter or sys.executable
        )
    runner = Runner(_split(command))
    if interpreter:
        raise UsageError("python= is for ExecuTorch's Python runtime, which command= replaces. Give one of them.")
    if unknown := sorted(runner.placeholders - set(PLACEHOLDERS)):
        known = ", ".join(f"{{{name}}}" for name in PLACEHOLDERS)
        raise UsageError(
            f"command has {{{unknown[0]}}}, which is none of {known}. Double the braces to keep them as text."
        )
    if "trace" not in runner.placeholders:
        raise UsageError("command must have {trace}, the file that the runner writes its ETDump to.")
    return runner


def runner_at_hand(python: PathLike | None, command: str | Sequence[PathLike] | None) -> Runner | None:
    """The one that was named, or else this Python if it has ExecuTorch."""
    is_named = python is not None or command is not None
    return choose_runner(python, command) if is_named or (find_spec("executorch") and find_spec("torch")) else None


def _interpreter(python: PathLike) -> str:
    """Links are not followed, because a virtual environment's Python is a link."""
    path = as_path(python, "python")
    inside = [path / "bin/python", path / "Scripts/python.exe", path / "python.exe"] if path.is_dir() else []
    named = os.path.expanduser(python)  # noqa: PTH111 (a Path would drop the ./ that keeps it from the PATH)
    for each in (*map(str, inside), named):
        if found := shutil.which(each):
            return str(Path(found).absolute())
    raise RunnerError(f"{python} is neither a Python that can be run nor an environment with one.")


def _split(command: str | Sequence[PathLike]) -> list[str]:
    described = "a string or a list of strings and paths"
    check_type(command, "command", str | list | tuple, described)
    if isinstance(command, str):
        try:
            # On Windows a backslash is part of a path.
            command = shlex.split(command.replace("\\", "\\\\") if sys.platform == "win32" else command)
        except ValueError as error:
            raise UsageError(f"command cannot be split into words: {error}.") from error
    for word in command:
        check_type(word, "command", str | os.PathLike, described)
        if "\0" in str(word):
            raise UsageError("command must hold no null character.")
    return [os.path.expanduser(word) if at == 0 else os.fspath(word) for at, word in enumerate(command)]  # noqa: PTH111


_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
# Time for a runner to clean up, on a device for instance, before it is killed.
_GRACE_S = 2
# From here on, a status is an NTSTATUS error, such as 0xC0000005 for a bad access to memory.
_WINDOWS_CRASH = 0xC0000000
_LAST_LINES, _LAST_BYTES, _LINE_LENGTH = 20, 2**16, 400


class Ending(NamedTuple):
    status: int | None
    # As the end of a sentence about the process.
    problem: str | None


def _environment(threads: int) -> dict[str, str]:
    return os.environ | dict.fromkeys(_THREAD_VARIABLES, str(threads)) | {"PYTHONUNBUFFERED": "1"}


def run_process(words: list[str], threads: int, log: Path, limit_s: float) -> Ending:
    environment = _environment(threads)
    # Into a file, since a pipe would wake us while the runner is timed, and stay open in its children.
    with log.open("wb") as output:
        try:
            process = subprocess.Popen(
                words, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=environment, start_new_session=True
            )
        except OSError as error:
            return Ending(None, f"could not be started: {words[0]}: {error.strerror}.")
        try:
            status = process.wait(limit_s)
        except subprocess.TimeoutExpired:
            return _timed_out(limit_s)
        finally:
            _end_with_children(process)
    return _ending(status)


class Server(NamedTuple):
    """A process of the default runner that takes one task after another."""

    process: "subprocess.Popen[bytes]"
    log: Path

    def ask(self, words: list[str], limit_s: float) -> Ending:
        process, done = self.process, runtime_script.DONE.encode()
        assert process.stdin and process.stdout
        timer = threading.Timer(limit_s, _signal_group, (process, True))
        timer.start()
        try:
            with suppress(OSError):  # It has ended, and its status tells why.
                os.write(process.stdin.fileno(), f"{json.dumps(words)}\n".encode())
            if any(line.strip() == done for line in process.stdout):
                return Ending(0, None)
            status = process.wait()
            timer.join(0.1)
            return _ending(status) if timer.is_alive() else _timed_out(limit_s)
        finally:
            timer.cancel()


@contextmanager
def serving(python: str, log: Path) -> Iterator[Server]:
    words, pipe = [python, runtime_script.__file__, runtime_script.SERVE], subprocess.PIPE
    with (
        log.open("wb") as output,
        subprocess.Popen(
            words, stdin=pipe, stdout=pipe, stderr=output, env=_environment(1), start_new_session=True
        ) as process,
    ):
        try:
            yield Server(process, log)
        finally:
            _end_with_children(process)


def _timed_out(limit_s: float) -> Ending:
    return Ending(None, f"was stopped after {limit_s:g} s. If it needs longer, raise timeout_s= (--timeout).")


def _ending(status: int) -> Ending:
    if status < 0:
        return Ending(status, f"was killed by {_signal_name(-status)}.")
    if status >= _WINDOWS_CRASH:
        return Ending(status, f"crashed with status 0x{status:08X}.")
    return Ending(status, f"exited with status {status}." if status else None)


def _signal_name(number: int) -> str:
    names = {each.value: each.name for each in signal.Signals}
    return f"{names.get(number, f'signal {number}')} ({signal.strsignal(number)})"


def _end_with_children(process: "subprocess.Popen[bytes]") -> None:
    try:
        if process.poll() is None:
            _signal_group(process, kill=False)
            with suppress(subprocess.TimeoutExpired):
                process.wait(_GRACE_S)
    finally:
        _signal_group(process, kill=True)
        process.wait()


def _signal_group(process: "subprocess.Popen[bytes]", kill: bool) -> None:
    # macOS raises PermissionError for a group that has only zombies.
    with suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            # Windows finds the children only through a parent that still runs.
            if process.poll() is None:
                killer = Path(os.environ["SYSTEMROOT"], "System32", "taskkill.exe")
                subprocess.run([killer, "/F", "/T", "/PID", str(process.pid)], capture_output=True, check=False)
                process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL if kill else signal.SIGTERM)


def last_output(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - _LAST_BYTES, 0))
        lines = [line for line in file.read().decode(errors="replace").splitlines() if line.strip()]
    shown = [f"\n  | {printable(clipped(line.expandtabs(), _LINE_LENGTH))}" for line in lines[-_LAST_LINES:]]
    return f"Its last output:{''.join(shown)}" if shown else "It printed nothing."


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """A signal that would end Python on the spot first runs the body's cleanups, as Ctrl-C does, and then ends it."""
    fatal = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")]
    is_main = threading.current_thread() is threading.main_thread()
    ours, received = [each for each in fatal if is_main and signal.getsignal(each) == signal.SIG_DFL], list[int]()

    def unwind(number: int, _frame: object) -> None:
        received.append(number)
        if len(received) == 1:  # A second signal must not cut the cleanup short.
            raise SystemExit(128 + number)

    for each in ours:
        signal.signal(each, unwind)
    try:
        yield
    finally:
        for each in ours:
            signal.signal(each, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])
