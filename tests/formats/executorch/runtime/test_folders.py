"""A recording replaces only what a recording wrote, and all of that or nothing."""

import itertools
import json
import shutil
from pathlib import Path

import pytest

import lowerlens as ll
from lowerlens.formats.executorch.runtime.folders import staging

SIDES, VALUES = ["baseline", "candidate"], ["baseline_values", "candidate_values"]


def write(out, text, names=SIDES, files=("m.pte", "m.1.etdp"), overwrite=True, meanwhile=lambda: None):
    with staging(out, names, ["forward"], overwrite) as stage:
        for name, file in itertools.product(names, files):
            (stage / name / file).write_text(text)
        meanwhile()


def contents(out):
    return {path.relative_to(out).as_posix(): path.read_text() for path in out.rglob("[!.]*") if path.is_file()}


def recording(text):
    return {f"{side}/{file}": text for side in SIDES for file in ("m.pte", "m.1.etdp")}


@pytest.fixture
def mine(tmp_path):
    """An earlier recording with values, and the user's files in it."""
    write(tmp_path, "old", SIDES + VALUES, ("m.pte", "m.1.etdp", "m.2.etdp"))
    files = dict.fromkeys(("baseline/pytorch_model.bin", "baseline/plots/a.png", "candidate_values/other.pte"), "mine")
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    return files


def test_stale_traces_and_values_go_and_the_users_files_stay(tmp_path, mine):
    for text in ("new", "newer"):
        write(tmp_path, text)
        assert contents(tmp_path) == recording(text) | mine
    assert sorted(path.name for path in tmp_path.iterdir()) == [*SIDES, "candidate_values"]
    manifest = json.loads((tmp_path / "baseline/.recording.json").read_text())
    assert (manifest["version"], list(manifest["files"])) == (1, ["m.1.etdp", "m.pte"])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("candidate/m.pte", "own", "m.pte has changed since it was recorded"),
        ("baseline_values/m.pte", "own", "m.pte has changed since it was recorded"),
        ("candidate/phone.etdp", "own", "phone.etdp does not belong to the recording"),
        ("candidate/m.ptd", "own", "m.ptd is in the way"),
        ("candidate/.recording.json", "[", "its manifest cannot be used. Move it away"),
        ("candidate/.recording.json", '{"version": 2}', "of version 2"),
    ],
)
@pytest.mark.parametrize("is_late", [False, True])
def test_a_file_that_is_not_ours_to_replace_stops_everything(tmp_path, mine, name, text, message, is_late):
    before = contents(tmp_path) | ({} if "/." in name else {name: text})
    if not is_late:
        (tmp_path / name).write_text(text)
    with pytest.raises(ll.LowerlensError, match=message):
        write(tmp_path, "new", files=("m.pte", "m.ptd"), meanwhile=lambda: (tmp_path / name).write_text(text))
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["baseline", "candidate_values"])
def test_a_folder_without_a_manifest_is_refused(tmp_path, name):
    (tmp_path / name).mkdir()
    (tmp_path / name / "m.pte").write_text("mine")
    with pytest.raises(ll.LowerlensError, match=r"has no \.recording\.json.*Move it away or delete it yourself"):
        write(tmp_path, "new")
    assert contents(tmp_path) == {f"{name}/m.pte": "mine"}


@pytest.mark.posix
def test_an_edited_manifest_reaches_nothing_outside_its_folder(tmp_path):
    write(out := tmp_path / "out", "old")
    outside = Path(shutil.copy(out / "baseline/m.pte", tmp_path))
    (out / "baseline/link").symlink_to(tmp_path)
    manifest = json.loads((path := out / "baseline/.recording.json").read_text())
    manifest["files"] |= dict.fromkeys(("../../m.pte", str(outside), "link/m.pte", ".."), manifest["files"]["m.pte"])
    path.write_text(json.dumps(manifest))
    write(out, "new")
    assert (outside.read_text(), (out / "baseline/m.pte").read_text()) == ("old", "new")


def test_a_second_writer_that_finished_first_is_not_replaced(tmp_path):
    write(tmp_path / "theirs", "theirs")
    out = tmp_path / "out"
    with pytest.raises(ll.LowerlensError, match="overwrite=True"):
        write(out, "ours", overwrite=False, meanwhile=lambda: (tmp_path / "theirs/candidate").rename(out / "candidate"))
    assert set(contents(out).values()) == {"theirs"}


def test_whichever_move_fails_nothing_changes_and_wherever_it_is_killed_nothing_is_mixed(tmp_path, mine, monkeypatch):
    before, rename, moves = contents(tmp_path), Path.rename, itertools.count()

    def failing(source, target):
        # What a kill at this point would leave.
        visible = {name: text for name, text in contents(tmp_path).items() if not name.startswith(".")}
        assert mine.items() <= visible.items()
        assert not {"old", "new"} <= set(visible.values())
        if next(moves) == failure:
            raise OSError(28, "No space left on device")
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", failing)
    for failure in range(21):  # noqa: B007
        moves = itertools.count()
        with pytest.raises(ll.LowerlensError, match="No space left"):
            write(tmp_path, "new")
        assert contents(tmp_path) == before
    failure = None
    write(tmp_path, "new")
    assert contents(tmp_path) == recording("new") | mine
