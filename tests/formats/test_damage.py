"""Whatever the bytes, the outcome is a result or a LowerlensError."""

import gzip
import random
import subprocess
import sys

import pytest

import lowerlens as ll
from common import ROOT, SMALL, models_of
from exercising import exercise, mutated, plain_bytes
from lowerlens.base.errors import FormatError


@pytest.mark.parametrize("name", SMALL)
def test_a_sound_sample_gives_every_frame_and_model(name):
    """`exercise` takes any refusal for an answer, so alone it would pass a reader that refuses everything."""
    artifact = ll.load(plain_bytes(name))
    for owner in (artifact, *models_of(artifact)):
        assert all(len(frame.columns) for frame in owner.frames.values())


@pytest.mark.slow
@pytest.mark.parametrize("name", SMALL)
def test_mutated_samples_raise_nothing_else(name):
    data, generator = plain_bytes(name), random.Random(name)
    assert exercise(data)
    loaded = [exercise(mutated(data, generator)) for _ in range(25)]
    assert any(loaded), "Every mutation was refused at the door, so nothing behind it was tried."


@pytest.mark.parametrize("path", sorted((ROOT / "tests/damaged").glob("*.gz")), ids=lambda path: path.stem)
def test_inputs_that_fuzzing_found_raise_nothing_else(path):
    exercise(gzip.decompress(path.read_bytes()))


def says_it_is_cut_off(data, messages_of_the_whole):
    try:
        artifact = ll.load(data)
    except FormatError as error:
        return "cut off" in str(error)
    return bool(set(artifact.findings.query("severity != 'note'")["message"]) - messages_of_the_whole)


@pytest.mark.parametrize("name", [name for name in SMALL if not name.endswith(".log")])
def test_a_cut_off_file_never_passes_for_whole(name):
    data = ll.sample(name).read_bytes()
    whole = set(ll.load(data).findings["message"])
    assert not says_it_is_cut_off(data, whole)
    ends = random.Random(name).sample(range(1, len(data) - 16), 30)
    assert [end for end in ends if not says_it_is_cut_off(data[:end], whole)] == []


def test_a_file_that_changes_after_loading_gives_no_mixed_results(tmp_path):
    (path := tmp_path / "model.pte").write_bytes(ll.sample("transformer_xnnpack.pte").read_bytes())
    program = ll.load(path)
    path.write_bytes(ll.sample("tagger.pte").read_bytes())
    assert len(program.segments) == len(ll.load(ll.sample("transformer_xnnpack.pte")).segments)
    with pytest.raises(ll.LowerlensError, match="changed"):
        program.save(tmp_path / "copy.pte")
    assert list(tmp_path.iterdir()) == [path]


def run_capped(script, *arguments, **caps):
    import resource  # Windows has none.

    def cap():
        for name, most in caps.items():
            resource.setrlimit(getattr(resource, f"RLIMIT_{name}"), (most, most))

    return subprocess.run(
        [sys.executable, "-c", script, *map(str, arguments)], preexec_fn=cap, capture_output=True, text=True
    )


@pytest.mark.posix
def test_a_save_that_runs_out_of_room_leaves_the_old_file_whole(tmp_path):
    (path := tmp_path / "model.pte").write_bytes(b"old")
    script = (
        "import sys, lowerlens as ll; ll.load(ll.sample('transformer_xnnpack.pte')).save(sys.argv[1], overwrite=True)"
    )
    assert "Nothing was changed" in run_capped(script, path, FSIZE=100_000).stderr
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (b"old", [path])


@pytest.mark.posix
def test_a_save_that_is_killed_leaves_the_old_file_whole(tmp_path):
    (path := tmp_path / "model.pte").write_bytes(b"old")
    script = (
        "import os, sys, lowerlens as ll\nos.fsync = lambda _: os.kill(os.getpid(), 9)\n"
        "ll.load(ll.sample('tagger.pte')).save(sys.argv[1], overwrite=True)"
    )
    assert (run_capped(script, path).returncode, path.read_bytes()) == (-9, b"old")
