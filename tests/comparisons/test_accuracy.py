"""Comparing two runs' tensors: the figures, what is refused, the gate and the outputs."""

import json
import shutil

import numpy as np
import pytest

import lowerlens as ll
from common import ROOT, cli, path_of, rows
from corpus import GOLDEN

KEY = "bert.encoder.layer.1.attention.self.key"
SOUND, FAULTY = ll.sample("sound"), ll.sample("faulty")


def run(*tensors):
    """A kernel for each tensor, the last of which is the output."""
    writer = ll.etdump.Writer()
    writer.block("Execute")
    for instruction, tensor in enumerate(tensors):
        for name in (f"native_call_op{instruction}.out", "OPERATOR_CALL"):
            writer.log_profile(name, instruction, instruction + 1, instruction=instruction)
        writer.log_value(np.asarray(tensor), instruction=instruction)
    writer.log_value(np.asarray(tensors[-1]), output=True)
    return ll.load(writer.to_bytes(), debug_buffer=writer.debug_buffer)


@pytest.mark.parametrize("scale", [1, 1e-25, 1e25])
def test_figures_equal_numpys_in_double_precision_over_many_pieces(scale):
    generator = np.random.default_rng(0)
    one = (scale * generator.normal(size=150_000)).astype(np.float32)
    other = (one * generator.normal(1, 1e-3, one.shape)).astype(np.float32)
    [found] = rows(ll.accuracy(run(one), run(other)).points, "max_abs", "mse", "sqnr_db", "cosine")
    a, b = one.astype(float), other.astype(float)
    ratio, cosine = 10 * np.log10(np.sum(a**2) / np.sum((a - b) ** 2)), a @ b / np.linalg.norm(a) / np.linalg.norm(b)
    assert found == pytest.approx((np.abs(a - b).max(), np.mean((a - b) ** 2), ratio, cosine), rel=1e-4, abs=0)


@pytest.mark.parametrize(
    ("before", "after", "faults"),
    [
        (-np.inf, -np.inf, 0),
        (np.finfo(np.float32).min, -np.inf, 0),
        (np.nan, np.nan, 0),
        (1, np.nan, 1),
        (-np.inf, np.nan, 1),
        (1, np.inf, 1),
    ],
)
def test_a_mask_is_no_fault_and_a_new_nan_always_is(before, after, faults):
    accuracy = ll.accuracy(*(run(np.float32([2, each])) for each in (before, after)), threshold_db=-50, min_sqnr_db=-50)
    assert accuracy.points["new_nonfinite"].item() == faults
    assert (accuracy.first_divergence is None, accuracy.passed) == (not faults, not faults)


@pytest.mark.parametrize(
    ("baseline", "candidate", "passed"),
    [
        ([[1, 2]], [[1, np.nan]], False),
        ([[1, 2]], [[1, np.inf]], False),
        ([[np.nan, np.nan]], [[np.nan, np.nan]], False),
        ([[-np.inf, -np.inf]], [[-np.inf, -np.inf]], True),
        # Inside the model, where the output hides it.
        ([[1, 2], [3, 4]], [[1, np.nan], [3, 4]], False),
        ([[1, -np.inf], [3, 4]], [[1, -128], [3, 4]], True),
    ],
)
def test_with_no_option_a_new_nan_fails_and_nan_on_both_sides_is_no_evidence(baseline, candidate, passed):
    assert ll.accuracy(run(*np.float32(baseline)), run(*np.float32(candidate))).passed is passed


def test_eager_outputs_must_cover_every_output():
    writer, outputs = ll.etdump.Writer(), (np.float32([1, 2]), np.float32([3, 4]), 5)
    writer.block("Execute")
    writer.log_profile("Method::execute", 0, 1)
    for each in outputs:
        writer.log_value(each, output=True)
    trace = ll.load(writer.to_bytes(), debug_buffer=writer.debug_buffer)
    partial = ll.accuracy({"output": outputs[0]}, trace)
    assert not partial.passed
    assert "output 1, 2 was not compared" in partial.to_markdown()
    assert ll.accuracy({"output": outputs}, trace, min_sqnr_db=100).passed
    named = {"output[2]": np.int64(5), "output": outputs[0], "output[1]": outputs[0]}
    assert (ll.accuracy(named, trace).outputs["max_abs"] > 0).tolist() == [False, True, False]


def test_the_threshold_can_be_set_and_what_has_no_partner_is_listed():
    one = np.float32([1, -1, 1, -1])
    sides = run(one, one[:2], one), run(one * np.float32(1.01), one[:3], one * np.float32(1.1))
    assert [ll.accuracy(*sides, threshold_db=db).first_divergence["candidate_instruction"] for db in (41, 39)] == [0, 2]
    assert rows(ll.accuracy(*sides).unpaired, "side", "instruction", "dims") == [
        ("baseline", 1, (2,)),
        ("candidate", 1, (3,)),
    ]


def test_a_trace_does_not_diverge_from_itself():
    accuracy = ll.accuracy(SOUND, SOUND, min_sqnr_db=200)
    assert (accuracy.first_divergence, accuracy.passed, accuracy.layers.empty, accuracy.unpaired.empty) == (
        None,
        True,
        True,
        True,
    )


def test_a_layer_is_charged_for_what_it_adds_and_not_for_what_it_inherits():
    accuracy = ll.accuracy(SOUND, FAULTY)
    assert accuracy.points["diverges"].sum() > 10
    assert (rows(accuracy.layers, "module", "share"), accuracy.first_divergence["module"]) == ([(KEY, 1)], KEY)
    one, other = accuracy.arrays(accuracy.first_divergence.name)
    assert np.abs(one - other).max() == accuracy.first_divergence["max_abs"]


def test_a_fault_inside_a_delegate_lists_its_modules_and_says_how_to_see_more():
    accuracy = ll.accuracy(*(GOLDEN / f"models/resnet_xnnpack{name}.debug.etdp" for name in ("", "_int8")))
    assert len(accuracy.first_divergence["suspects"]) == 13
    assert "ll.pte.expose" in accuracy.to_markdown()


def test_eager_outputs_are_the_same_as_a_mapping_an_npz_and_safetensors(tmp_path):
    path, trace = GOLDEN / "models/resnet.eager.npz", GOLDEN / "models/resnet_xnnpack_int8.debug.etdp"
    arrays = dict(np.load(path))
    header = json.dumps({"output": {"dtype": "F32", "shape": [1, 10], "data_offsets": [0, 40]}}).encode()
    (safe := tmp_path / "eager").write_bytes(len(header).to_bytes(8, "little") + header + arrays["output"].tobytes())
    [ratio] = {ll.accuracy(each, trace).outputs["sqnr_db"].item() for each in (path, arrays, safe)}
    assert ratio == pytest.approx(38.1436, abs=0.001)
    assert not ll.accuracy({"logits": arrays["output"]}, trace).passed
    np.savez(pickled := tmp_path / "objects.npz", output=np.array([{}]))
    with pytest.raises(ll.LowerlensError, match="not an array of numbers"):
        ll.accuracy(pickled, trace)


def with_changed_tensor(folder, tmp_path, name, is_wanted):
    """A copy in which the first logged tensor that is wanted has other numbers."""
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    [path] = tmp_path.glob(f"{name}.etdp*")
    trace = ll.load(
        path,
        program=tmp_path / f"{name.partition('.')[0]}.pte",
        debug_buffer=tmp_path / f"{name}.bin",
    )
    old = trace.value(int(trace.values.index[is_wanted(trace.values)][0]))
    buffer = tmp_path / f"{name}.bin"
    buffer.write_bytes(buffer.read_bytes().replace(old.tobytes(), (old + 1).tobytes(), 1))
    return path


def test_other_inputs_are_refused_where_a_delegate_logs_them_and_where_a_kernel_shows_them(tmp_path):
    name = "resnet_xnnpack.debug"
    other = with_changed_tensor(
        GOLDEN / "models", tmp_path / "resnet", name, lambda values: values["instruction"].notna()
    )
    with pytest.raises(ll.LowerlensError, match="different inputs: input 0 differs"):
        ll.accuracy(GOLDEN / f"models/{name}.etdp", other)
    other = with_changed_tensor(SOUND, tmp_path / "bert", "bert", lambda values: values["op"] == "aten::embedding.out")
    with pytest.raises(ll.LowerlensError, match="different inputs: input 0 differs"):
        ll.accuracy(SOUND, other)


def test_a_trace_without_values_or_without_its_buffer_says_what_to_do():
    with pytest.raises(ll.LowerlensError, match=r"no logged tensors.*debug_buffer_size="):
        ll.accuracy(path_of("bert.etdp.gz"), path_of("bert.etdp.gz"))
    with pytest.raises(ll.LowerlensError, match="debug_buffer="):
        ll.accuracy(SOUND, ll.load(SOUND / "bert.etdp.gz"))


def test_a_cut_off_buffer_gives_missing_figures_and_never_passes(tmp_path):
    cut = shutil.copytree(SOUND, tmp_path / "cut")
    (cut / "bert.bin").write_bytes((SOUND / "bert.bin").read_bytes()[:20_000])
    accuracy = ll.accuracy(SOUND, cut, min_sqnr_db=10)
    unread = accuracy.points["new_nonfinite"].isna().tolist()
    assert unread == sorted(unread)
    assert set(unread) == {False, True}
    assert accuracy.outputs["mse"].isna().all()
    assert accuracy.passed is False
    assert "debug_buffer_short" in set(accuracy.findings["code"])
    assert cli("accuracy", SOUND, cut, "--min-sqnr", "10", "--html", tmp_path / "page.html").exit_code == 2


@pytest.mark.parametrize(("least", "status"), [("60", 0), ("90", 1)])
def test_the_command_gates_on_the_outputs_and_writes_json(least, status):
    result = cli("accuracy", SOUND, FAULTY, "--min-sqnr", least, "--json", "-")
    document = json.loads(result.output, parse_constant=pytest.fail)
    assert (result.exit_code, document["passed"]) == (status, not status)
    assert document["points"][document["first_divergence"]]["module"] == KEY


def test_a_selected_tensor_selects_its_module_and_its_step():
    accuracy = ll.accuracy(SOUND, FAULTY)
    tabs = accuracy.show()
    tabs.selection = [accuracy.first_divergence.name]
    assert tabs.views["layers"].selected["module"].tolist() == [KEY]
    assert set(tabs.views["schedule"].selected["instruction"]) == {accuracy.first_divergence["candidate_instruction"]}
    assert KEY in accuracy.plot().get_suptitle().replace("\n", "")


def test_an_output_below_the_threshold_is_a_divergence_though_nothing_inside_pairs():
    right = np.arange(1, 9, dtype=np.float32)
    first = ll.accuracy({"output": right}, run(right * np.float32(1.01))).first_divergence
    assert (first["paired_by"], first["sqnr_db"]) == ("output", pytest.approx(40, abs=0.01))


@pytest.mark.parametrize(("last_error", "is_refuted"), [(0.018, True), (1, False)])
def test_a_tensor_far_worse_than_all_that_follows_it_is_no_culprit(last_error, is_refuted):
    """The second tensor is at -37 dB, and the last at 35 dB or at 0."""
    one = np.random.default_rng(0).normal(size=64).astype(np.float32)
    accuracy = ll.accuracy(run(one, one, one), run(one, 72 * one, one * np.float32(1 + last_error)))
    assert accuracy.first_divergence["candidate_instruction"] == (2 if is_refuted else 1)
    assert ("pairing_refuted" in set(accuracy.findings["code"]), 1 in set(accuracy.unpaired["instruction"])) == (
        is_refuted,
    ) * 2


def test_a_tensor_in_another_order_is_refuted_by_its_readers_and_blames_nothing(tmp_path):
    shutil.copytree(SOUND, tmp_path, dirs_exist_ok=True)
    trace = ll.load(tmp_path / "bert.etdp.gz", debug_buffer=(buffer := tmp_path / "bert.bin"))
    old = trace.value(int(trace.values.query("op == 'aten::native_layer_norm.out'").index[0]))
    old = old[0] if isinstance(old, list) else old
    buffer.write_bytes(buffer.read_bytes().replace(old.tobytes(), old.ravel()[::-1].tobytes()))
    accuracy = ll.accuracy(SOUND, tmp_path)
    assert (accuracy.points["diverges"].any(), accuracy.layers.empty) == (False, True)
    assert accuracy.findings["code"].tolist() == ["pairing_refuted"]


def test_a_trace_that_the_runtime_damaged_over_float16_keeps_its_times():
    """The counts are those of the names in the file's bytes."""
    path = ROOT / "tests/data/executorch/half_logged.etdp"
    trace, data = ll.load(path), path.read_bytes()
    counts = trace.events["name"].value_counts()
    assert [counts[name] for name in ("OPERATOR_CALL", "DELEGATE_CALL")] == [
        data.count(b"OPERATOR_CALL"),
        data.count(b"DELEGATE_CALL"),
    ]
    assert trace.runs["executes"].tolist() == [False, True]
    assert 0 < trace.ops["median_ns"].sum() <= trace.runs["duration_ns"].iloc[1]
    with pytest.raises(ll.LowerlensError, match="float16"):
        ll.accuracy(trace, trace)


@pytest.mark.parametrize(
    ("sides", "options", "message"),
    [
        ((SOUND, ll.sample("bert.pte")), {}, "baseline must be one too"),
        ((ll.sample("bert.pte"), SOUND), {}, "candidate must be a program"),
        (({"output": np.ones(2)}, ll.sample("bert.pte")), {}, "Give the inputs"),
        ((SOUND, FAULTY), {"inputs": [np.ones(2)]}, "for running a program"),
    ],
)
def test_sides_that_could_not_have_the_same_inputs_are_refused(sides, options, message):
    with pytest.raises(ll.LowerlensError, match=message):
        ll.accuracy(*sides, **options)
