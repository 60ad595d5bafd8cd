"""Files that change, and saves that replace them."""

import errno
import os
import pickle
import pkgutil
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import lowerlens as ll
from common import cli
from lowerlens.wire.atomic_file import all_or_none, save_bytes, saving
from lowerlens.wire.locks import locked

NAME = "transformer_xnnpack.pte"


@pytest.fixture
def path(tmp_path):
    return tmp_path / shutil.copy(ll.sample(NAME), tmp_path / NAME)


@pytest.mark.posix
def test_a_file_that_is_rewritten_with_its_old_size_and_mtime_is_noticed(path):
    program, status = ll.load(path), path.stat()
    while path.stat().st_ctime_ns == status.st_ctime_ns:  # A file system's clock moves in steps.
        time.sleep(0.01)
        path.write_bytes(bytes(status.st_size))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(ll.LowerlensError, match="changed on disk"):
        program.save(path.with_name("copy.pte"))


def test_a_rewrite_and_its_input_outlive_a_save_over_that_input(path):
    rewrite = ll.pte.deduplicate(ll.load(path))
    saved = rewrite.after.save(path, overwrite=True).read_bytes()
    assert "smaller" in repr(rewrite)
    for each in (rewrite, pickle.loads(pickle.dumps(rewrite))):
        assert each.after.save(path, overwrite=True).read_bytes() == saved
        assert each.before.save(path, overwrite=True).read_bytes() == ll.sample(NAME).read_bytes()


def test_what_windows_says_of_a_files_name_need_not_agree_with_its_handle(path, monkeypatch):
    def stat(*arguments, **keywords):
        status = real(*arguments, **keywords)
        return os.stat_result(status, {"st_mtime_ns": status.st_mtime_ns, "st_ctime_ns": 1})

    real = Path.stat
    monkeypatch.setattr(Path, "stat", stat)
    assert ll.load(path).save(path.with_name("copy.pte")).read_bytes() == path.read_bytes()


@pytest.mark.posix
def test_the_next_save_clears_what_a_killed_one_left(path):
    script = (
        "import os, sys, lowerlens as ll\nos.fsync = lambda _: os.kill(os.getpid(), 9)\n"
        "ll.load(ll.sample('tagger.pte')).save(sys.argv[1], overwrite=True)"
    )
    subprocess.run([sys.executable, "-c", script, path], check=False)
    assert len(list(path.parent.iterdir())) == 2
    ll.load(path).save(path, overwrite=True)
    assert list(path.parent.iterdir()) == [path]


def test_a_save_leaves_the_file_of_one_that_is_still_going(path):
    with saving(path, overwrite=True) as slow:
        ll.load(ll.sample("tagger.pte")).save(path, overwrite=True)
        slow.write(b"last")
    assert (path.read_bytes(), list(path.parent.iterdir())) == (b"last", [path])


def failing(number):
    def fail(*arguments, **keywords):
        raise OSError(number, os.strerror(number))

    return fail


def held(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(params=["with links and locks", "with neither"])
def folder(request, tmp_path, monkeypatch):
    if request.param == "with neither":
        monkeypatch.setattr(os, "link", failing(errno.EPERM))
        if sys.platform != "win32":
            monkeypatch.setattr("fcntl.flock", failing(errno.ENOLCK))
    return tmp_path


@pytest.mark.parametrize("name", ["", NAME])
@pytest.mark.posix
def test_a_file_or_a_folder_has_one_holder_at_a_time(path, name):
    with locked(path.parent / name), pytest.raises(BlockingIOError), locked(path.parent / name):
        pass
    with locked(path.parent / name) as is_locked:
        assert is_locked


def test_a_file_that_appears_during_a_save_is_not_replaced(folder):
    with pytest.raises(ll.LowerlensError, match="already exists"), saving(folder / "a", overwrite=False) as slow:
        slow.write(b"slow")
        save_bytes(b"fast", folder / "a", overwrite=False)
    assert held(folder) == {"a": b"fast"}


def test_racing_saves_with_overwrite_all_succeed(folder):
    contents = [bytes([number]) * 100 for number in range(60)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda data: save_bytes(data, folder / "a", overwrite=True), contents))
    assert held(folder) in [{"a": data} for data in contents]


@pytest.mark.parametrize(
    ("owner", "step"), [("pathlib.Path", "replace"), pytest.param("fcntl", "flock", marks=pytest.mark.posix)]
)
def test_a_save_survives_another_just_before_its_lock_or_its_rename(tmp_path, monkeypatch, owner, step):
    owner = pkgutil.resolve_name(owner)
    real = getattr(owner, step)

    def meanwhile(*arguments):
        monkeypatch.setattr(owner, step, real)
        save_bytes(b"first", tmp_path / "a", overwrite=True)
        return real(*arguments)

    monkeypatch.setattr(owner, step, meanwhile)
    save_bytes(b"last", tmp_path / "a", overwrite=True)
    assert held(tmp_path) == {"a": b"last"}


def test_files_that_were_moved_are_put_back_if_a_later_one_cannot_be(folder):
    (folder / "old").write_bytes(b"old")
    with pytest.raises(ll.LowerlensError, match="taken already exists"), all_or_none():
        for name in ("old", "new", "taken"):
            save_bytes(b"ours", folder / name, overwrite=name == "old")
        (folder / "taken").write_bytes(b"theirs")
    assert held(folder) == {"old": b"old", "taken": b"theirs"}


def test_two_saves_of_the_same_files_leave_no_mixture(tmp_path, monkeypatch):
    def save_pair(data):
        with all_or_none():
            for name in "ab":
                save_bytes(data, tmp_path / name, overwrite=True)

    def meanwhile(source, target):
        monkeypatch.setattr(Path, "replace", real)
        monkeypatch.setattr(time, "sleep", lambda _: is_waiting.set())
        real(source, target)
        pool.submit(save_pair, b"second").add_done_callback(lambda _: is_waiting.set())
        is_waiting.wait()

    real, is_waiting = Path.replace, threading.Event()
    monkeypatch.setattr(Path, "replace", meanwhile)
    with ThreadPoolExecutor(1) as pool:
        save_pair(b"first")
    assert held(tmp_path) == {"a": b"second", "b": b"second"}


def test_a_file_that_cannot_be_put_back_is_kept_and_named(tmp_path, monkeypatch):
    (tmp_path / "a").write_bytes(b"old")
    real = Path.replace

    def only_once(source, target):
        monkeypatch.setattr(Path, "replace", failing(errno.EIO))
        return real(source, target)

    monkeypatch.setattr(Path, "replace", only_once)
    with pytest.raises(ll.LowerlensError, match="could not be put back") as caught, all_or_none():
        for name in "ab":
            save_bytes(b"new", tmp_path / name, overwrite=True)
    assert Path(str(caught.value).split(" is in ")[1].removesuffix(".")).read_bytes() == b"old"


@pytest.mark.parametrize("fails", [0, 1])
def test_a_trace_and_its_debug_buffer_change_together_or_not_at_all(tmp_path, monkeypatch, fails):
    writer = ll.etdump.Writer()
    writer.block("Execute")
    writer.log_value(np.ones(4, np.float32), instruction=0)
    for name in ("run.etdp", "run.bin"):
        (tmp_path / name).write_bytes(b"old")
    outcomes = iter([os.fsync] * fails + [failing(errno.ENOSPC)])
    monkeypatch.setattr(os, "fsync", lambda handle: next(outcomes)(handle))
    with pytest.raises(ll.LowerlensError, match="Nothing was changed"):
        writer.save(tmp_path / "run.etdp", tmp_path / "run.bin", overwrite=True)
    assert held(tmp_path) == {"run.etdp": b"old", "run.bin": b"old"}


@pytest.mark.parametrize(("page", "said"), [("missing/page.html", "cannot be written"), ("./a.md", "two outputs")])
def test_a_command_writes_all_of_its_reports_or_none(tmp_path, monkeypatch, page, said):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.md").write_bytes(b"old")
    sides = [ll.sample("cond.pte")] * 2
    result = cli("diff", *sides, "--markdown", "a.md", "--json", "a.json", "--html", page, "--overwrite")
    assert (result.exit_code, held(tmp_path)) == (2, {"a.md": b"old"})
    assert said in result.stderr


@pytest.mark.posix
def test_a_link_to_itself_is_refused(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(ll.LowerlensError, match="leads back to itself"):
        save_bytes(b"", tmp_path / "loop", overwrite=True)


def test_a_tilde_is_the_home_folder_and_a_save_returns_it_expanded(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    program = ll.load(ll.sample("cond.pte"))
    assert program.save("~/a.pte") == tmp_path / "a.pte"
    assert ll.load(ll.sample("tagger.etdp")).timeline().to_chrome_trace("~/a.json") == tmp_path / "a.json"
    with pytest.raises(ll.LowerlensError, match=r"holds no \.safetensors"):
        ll.load("~/a.pte", weights="~")
