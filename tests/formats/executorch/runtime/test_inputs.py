"""The inputs that `record` hands a runner, read back as the manual describes them."""

import pickle
import shutil
import zipfile

import numpy as np
import pytest

import lowerlens as ll
from common import ROOT, read_json
from corpus import GOLDEN
from lowerlens.formats.executorch.runtime.turns import Checked

pytestmark = pytest.mark.posix
DATA = ROOT / "tests/data/executorch"
MIXED, HALF = DATA / "mixed_inputs.pte", DATA / "mixed_inputs_half.pte"
LLAMA, NATIVE_LLAMA = DATA / "llama_xnnpack_8da4w.pte.gz", ll.sample("llama.pte")
METHODS = GOLDEN / "executorch/pte/multi_method.pte"
IMAGE, IDS = np.arange(24.0).reshape(1, 3, 2, 4), np.arange(40).reshape(1, 40) % 7


def read_value(folder, described):
    if not isinstance(described, dict):
        return described
    flat, order = np.fromfile(folder / described["file"], described["dtype"]), described["dim_order"]
    return np.moveaxis(flat.reshape([described["dims"][axis] for axis in order]), range(len(order)), order)


@pytest.fixture
def given(tmp_path, monkeypatch):
    """Records with a runner that only keeps its inputs. Gives each side's runs, as the method and its values."""
    monkeypatch.setattr(
        "lowerlens.formats.executorch.runtime.turns.check_trace", lambda path, *_: Checked(path, {}, False)
    )

    def record(baseline, candidate=None, **settings):
        shutil.rmtree(kept := tmp_path / "kept", ignore_errors=True)
        kept.mkdir()
        script = 'cp -r "{inputs}" "$0/{side}"; echo "{input_files}" >"$0/files"; touch "{trace}"'
        settings = {"runs": 1, "command": ["sh", "-c", script, kept], "overwrite": True, "progress": False} | settings
        ll.record(baseline, candidate or baseline, tmp_path / "out", 1, **settings)
        return [
            [
                (call["method"], *(read_value(folder, each) for each in call["inputs"]))
                for call in read_json(folder / "calls.json")
                for _ in range(call["repeat"])
            ]
            for folder in (kept / "baseline", kept / "candidate")
        ]

    return record


def test_made_inputs_are_valid_repeatable_and_equal_on_both_sides(given, tmp_path):
    ours, theirs = given(MIXED, HALF, runs=3)
    _, image, scale, ids, mask = ours[0]
    assert (len(ours), image.dtype, theirs[0][1].dtype) == (3, np.float32, np.float16)
    assert (len(np.unique(image)), scale, set(ids.flat), set(mask.flat)) == (24, 3, set(range(7)), {1})
    np.testing.assert_equal(theirs, ours)
    np.testing.assert_equal(given(HALF, MIXED)[0][0], ours[0])
    files = (tmp_path / "kept/files").read_text().strip().split(",")
    assert [each.rpartition("/")[2] for each in files] == ["0.0.bin", "0.1.bin", "0.2.bin", "0.3.bin"]


class TorchTensor:
    """What is used of a tensor of bfloat16, which torch refuses to give to NumPy."""

    def __init__(self, array, size=2):
        self.array, self.size = array, size

    def detach(self):
        return self

    cpu = detach

    def is_floating_point(self):
        return True

    def element_size(self):
        return self.size

    def float(self):
        return TorchTensor(self.array, 4)

    def numpy(self):
        assert self.size == 4
        return self.array


def test_given_inputs_reach_both_sides_in_every_form(given, tmp_path):
    mask = IDS > 2
    np.savez(tmp_path / "all.npz", IMAGE, IDS, mask)
    np.save(tmp_path / "image.npy", np.asfortranarray(IMAGE.astype(">f4")))
    for inputs in (
        [IMAGE, 3, IDS, mask],
        (TorchTensor(IMAGE), (IDS.tolist(), mask)),
        {"forward": [tmp_path / "image.npy", IDS, mask]},
        tmp_path / "all.npz",
    ):
        sides = given(MIXED, HALF, inputs=inputs)
        np.testing.assert_equal(sides, [[("forward", IMAGE, 3, IDS, mask.astype(int))]] * 2)
    # Channels last: the three channels of the first pixel lie side by side.
    assert np.fromfile(tmp_path / "kept/candidate/0.0.bin", np.float16)[:4].tolist() == [0, 8, 16, 1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"inputs": IMAGE}, "takes 4 inputs .*but inputs has 1"),
        ({"inputs": [IMAGE[0], IDS, IDS]}, r"Input 0 .* must be float32\[1, 3, 2, 4\], but .*\[3, 2, 4\]"),
        ({"inputs": [IMAGE, 4, IDS, IDS]}, "Input 1 .* must be 3, but inputs has 4"),
        ({"inputs": [IMAGE, IDS + 0.5, IDS]}, "Input 2 .* is int64, which cannot hold"),
        ({"inputs": [IMAGE * 1e6, IDS, IDS]}, "candidate's 'forward' is float16, which cannot hold"),
        ({"inputs": {"forward": IMAGE, "decode": IMAGE}}, "inputs names decode"),
        ({"tokens": 4}, "tokens= applies only to a method that has a cache"),
    ],
)
def test_inputs_that_do_not_fit_are_refused(given, settings, message):
    with pytest.raises(ll.LowerlensError, match=message):
        given(MIXED, HALF, **settings)


NAMED = DATA / "named_inputs.pte"
A, B, C, D = np.arange(16.0).reshape(4, 4)


@pytest.fixture
def unrecorded(tmp_path):
    """The program without its record."""
    return shutil.copy(NAMED, tmp_path)


@pytest.mark.parametrize(
    ("has_record", "method", "inputs", "wanted"),
    [
        (True, "forward", {"right": B, "left": A}, [A, B]),
        (True, "forward", [B, {"left": A}], [A, B]),
        (True, "scalars", {"f": 0.5, "x": A}, [A, 3, 0.5, True, None]),
        (True, "nested", {"Bias": D, "batch_a": B, "scale": 3, "mask": C, "batch_z": A}, [A, B, 3, C, D]),
        (False, "keyed", {"left": A, "right": B}, [B, A]),
        (False, "nested", {"Bias": D, "mask": C, "batch": {"a": B, "z": A}}, [A, B, 3, C, D]),
        (False, "nested", ({"a": B, "z": A}, 3, {"Bias": D, "mask": C}), [A, B, 3, C, D]),
    ],
)
def test_a_dict_goes_by_the_names_in_the_program_or_its_record(given, unrecorded, has_record, method, inputs, wanted):
    sides = given(unrecorded, NAMED if has_record else unrecorded, method=method, inputs=inputs)
    np.testing.assert_equal(sides, [[(method, *wanted)]] * 2)


def test_an_npz_with_names_goes_by_them(given, unrecorded, tmp_path):
    np.savez(path := tmp_path / "inputs.npz", right=B, left=A)
    np.testing.assert_equal(given(NAMED, method="forward", inputs=path)[0], [("forward", A, B)])
    with pytest.raises(ll.LowerlensError, match=r"'right', 'left' of inputs could be swapped.*Give a list"):
        given(unrecorded, method="forward", inputs=path)
    np.savez(path, A, right=B)
    np.testing.assert_equal(given(unrecorded, method="forward", inputs=path)[0], [("forward", A, B)])


@pytest.mark.parametrize(
    ("method", "inputs", "message"),
    [
        ("forward", {"left": A, "rihgt": B}, "has 'rihgt', but 'forward' names its remaining inputs right"),
        ("nested", {"z": A, "batch_z": A, "mask": C, "Bias": D}, "two values for 'batch_z'"),
        ("nested", {"z": A, "a": B, "scale": 3, "mask": C}, "Each tensor needs a value"),
    ],
)
def test_a_key_that_is_wrong_twice_there_or_missing_is_refused(given, method, inputs, message):
    with pytest.raises(ll.LowerlensError, match=message):
        given(NAMED, method=method, inputs=inputs)


def test_keys_that_are_not_stored_are_accepted_only_where_the_values_fit_in_one_way(given):
    ours, _ = given(MIXED, inputs=[IMAGE, IDS, {"mask": IDS > 2}])
    np.testing.assert_equal(ours[0][3], IDS)
    ours, _ = given(LLAMA, inputs={"positions": np.arange(3), "tokens": IDS[:, 1:4]})
    np.testing.assert_equal(ours, [("forward", [[1, 2, 3]], [0, 1, 2])])
    with pytest.raises(ll.LowerlensError, match="'mask', 'ids' of inputs could be swapped"):
        given(MIXED, inputs={"mask": IDS > 2, "image": IMAGE, "ids": IDS})


def test_sides_that_were_exported_with_keywords_in_another_order_get_the_same_value_for_each(given):
    [(_, right, left)], [theirs] = given(NAMED, DATA / "keywords_in_order.pte", method="keyed")
    assert not np.array_equal(left, right)
    np.testing.assert_equal(theirs, ("keyed", left, right))


def test_nothing_is_unpickled(given, tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}]))
    (tmp_path / "plain.pkl").write_bytes(pickle.dumps(IMAGE))
    with zipfile.ZipFile(tmp_path / "torch.pt", "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps(IMAGE))
    for name in ("objects.npy", "plain.pkl", "torch.pt"):
        with pytest.raises(ll.LowerlensError, match=f"{name} .*nothing is unpickled"):
            given(MIXED, inputs=tmp_path / name)


def test_a_bundles_first_case_goes_to_both_sides(given, tmp_path):
    bundle, plain = ll.sample("mlp_bundled.bpte"), ll.sample("mlp_external.pte")
    wanted = [[("forward", ll.load(bundle).test_value(0))]] * 2
    np.testing.assert_equal(given(plain, inputs=bundle), wanted)
    np.testing.assert_equal(given(plain, bundle), wanted)
    assert ll.load(tmp_path / "out/candidate/mlp_bundled.pte").kind == "pte"


def test_every_method_runs_unless_some_are_chosen(given):
    def methods(*sides, **settings):
        return [run[0] for run in given(*sides, **settings)[1]]

    assert methods(METHODS) == ["decode", "encode", "forward"]
    assert methods(METHODS, method="encode", runs=2) == ["encode", "encode"]
    assert methods(METHODS, inputs=np.ones((2, 32))) == ["decode", "encode", "forward"]
    assert methods(METHODS, method=["encode", "decode"], inputs={"decode": np.ones((2, 4))}) == ["encode", "decode"]
    with pytest.raises(ll.LowerlensError, match="has no method 'decode' to run"):
        methods(METHODS, MIXED)


@pytest.mark.parametrize(
    ("program", "settings", "stretches"),
    [
        (LLAMA, {"runs": 3}, [(16, range(16)), (1, [16]), (1, [17])]),
        (LLAMA, {"runs": 4, "tokens": 30}, [(30, range(30)), (1, [30]), (1, [31]), (1, [30])]),
        (NATIVE_LLAMA, {"runs": 3, "tokens": 70}, [(63, [0]), (7, [63]), (1, [70]), (1, [71])]),
    ],
)
def test_a_language_model_runs_a_prompt_and_then_steps(given, program, settings, stretches):
    runs = given(program, **settings)[0]
    assert [(tokens.shape, list(positions)) for _, tokens, positions in runs] == [
        ((1, length), list(positions)) for length, positions in stretches
    ]


def test_a_static_prefill_runs_before_its_decode(given):
    runs = given(program := GOLDEN / "models/llama_methods_xnnpack.pte", runs=2)[0]
    assert [(method, list(positions)) for method, _, positions in runs] == [
        *[("prefill", list(range(12)))] * 2,
        ("decode", [12]),
        ("decode", [13]),
    ]
    with pytest.raises(ll.LowerlensError, match="takes 12 tokens"):
        given(program, tokens=8)


def test_a_prompt_is_of_the_models_tokens_and_leaves_room_in_the_context(given):
    assert 48 < given(LLAMA, tokens=31)[0][0][1].max() < 96
    with pytest.raises(ll.LowerlensError, match="context has 32 positions"):
        given(LLAMA, tokens=32)
