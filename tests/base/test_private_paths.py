import json
import os

import pytest

from lowerlens.base.private_paths import shared_json, shared_path, shared_paths, without_private_paths


@pytest.fixture
def project(tmp_path, monkeypatch):
    (folder := tmp_path / "ada" / "speech").mkdir(parents=True)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(folder.parent))
    monkeypatch.chdir(folder)
    return folder


PATHS = {
    "{project}/nets/model.py": "nets/model.py",
    "{project}": ".",
    "{project}-old/model.py": "model.py",
    "{project}/../client/model.py": "model.py",
    "{project}/.venv/lib/python3.12/site-packages/flax/linen/linear.py": "flax/linen/linear.py",
    "nets/model.py": "nets/model.py",
    "../../ada/client/model.pte": "model.pte",
    "../speech/out/model.pte": "out/model.pte",
    "~/speech/out/model.pte": "out/model.pte",
    "~/client/model.pte": "model.pte",
    "~grace/client/model.pte": "model.pte",
    "/home/grace": "~",
    "/home/grace/runs": "runs",
    "/cluster7/grace/model.py": "model.py",
    "/Users/Grace Hopper/My Work (old)/model.py": "model.py",
    "/home/o'neil/model.py": "model.py",
    r"C:\Users\Grace Hopper\work\model.py": "model.py",
    r"C:\\Users\\grace\\model.py": "model.py",
    "d:/grace/runs": "runs",
    r"\\?\C:\Users\grace\model.py": "model.py",
    r"\\fileserver\grace\model.py": "model.py",
    r"\\fileserver\grace": "~",
    "//fileserver/grace/model.py": "model.py",
    "grace@buildbox:/srv/grace/model.pte": "model.pte",
    "file:///home/grace/model.pte": "model.pte",
    "https://example.org/home/grace/model.pte": "https://example.org/home/grace/model.pte",
}


@pytest.mark.parametrize(("path", "expected"), PATHS.items())
def test_a_path_is_given_from_the_project_down_or_by_its_name(project, path, expected):
    path = path.format(project=project)
    assert shared_path(path) == expected
    for text in ("{}", "{}:7", "Cannot read {}.", "ll.load('{}', 2)", 'source_file="{}" line=7', "a ({}) and b/c"):
        assert without_private_paths(text.format(path)) == text.format(expected)


@pytest.mark.parametrize("levels", [1, 2, 99])
def test_a_home_folder_or_one_above_it_is_no_project(project, monkeypatch, levels):
    monkeypatch.chdir(above := project.parents[min(levels, len(project.parents)) - 1])
    assert shared_path(project / "model.pte") == "model.pte"
    relative = (project / "model.pte").relative_to(above).as_posix()
    expected = relative if levels == 1 else "model.pte"
    assert (shared_path(relative), without_private_paths(f"{relative}: bad")) == (expected, f"{expected}: bad")


@pytest.mark.parametrize(
    "text",
    [
        "jit(f)/net/dot_general",
        "jit(f)/transpose(jvp(home))/tmp/mul",
        "/encoder/layer.0/MatMul",
        "/data/proj/Gemm_output_0",
        "/model/layers.0/q_proj.weight",
        "/device:GPU:0/stream:7",
        "/dense/Split:1",
        "3 GB/s, 1 / 2, ~5/s and </b>",
        "f32[2] /*index=5*/ x // a note",
        r"a\\nb \\x00\\x01",
        "hf://org/model/model.pte",
    ],
)
def test_names_that_only_look_like_paths_are_left_alone(project, text):
    assert without_private_paths(text) == text


def test_a_line_number_marks_a_script_without_a_suffix(project):
    assert without_private_paths("/cluster7/grace/train:12") == "train:12"


def test_a_sentence_goes_on_after_a_path(project):
    (project / "new").mkdir()
    assert without_private_paths(f"{project}/new takes 3 ms/run") == "new takes 3 ms/run"
    assert without_private_paths("/home/grace/a.pte and b/c, /tmp/x against /tmp/y") == "a.pte and b/c, x against y"
    assert without_private_paths("/encoder/MatMul from /home/grace/a.py") == "/encoder/MatMul from a.py"


def test_a_folder_that_is_there_may_have_any_name(project):
    odd = "" if os.name == "nt" else ': "c"'
    (folder := project.parent / f"a; b{odd} x.py (1) d e f g h i").mkdir()
    assert without_private_paths(f"{folder}/model.pte: is cut off") == "model.pte: is cut off"


def test_files_of_one_name_stay_apart_without_their_owners_names(project):
    def names(*paths):
        return list(shared_paths(paths).values())

    assert names("/home/g/w/text/net.py", "/home/g/w/audio/net.py") == ["text/net.py", "audio/net.py"]
    assert names("/home/g/w/net.py", "/home/g/w/audio/net.py") == ["net.py", "audio/net.py"]
    assert names("/home/g/net.py", "/home/h/net.py") == ["net.py", "net (2).py"]
    assert names("/cluster/g/net.py", f"{project}/net.py") == ["net (2).py", "net.py"]


def test_json_keeps_all_but_its_paths(project):
    document = {"a": ["C:\\Users\\g\\m.py:1", 1.5, None], "/home/g/k.pte": 'File "/home/g/é.py", line 2\n/tmp/g/x'}
    expected = {"a": ["m.py:1", 1.5, None], "k.pte": 'File "é.py", line 2\nx'}
    assert shared_json(json.dumps(document, indent=1)) == json.dumps(expected, indent=1)
