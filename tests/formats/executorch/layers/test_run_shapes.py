"""The shapes that ran. Expected FLOPs are those of PyTorch's FlopCounterMode on the eager model."""

import pytest

import lowerlens as ll
from common import ROOT, cli, sample

DATA = ROOT / "tests/data/executorch"


def loaded(name, **options):
    return ll.load(DATA / f"{name}.pte", etrecord=DATA / f"{name}.etrecord", **options)


def root(program):
    return tuple(program.layers().modules.loc[0, ["flops", "is_bound"]])


@pytest.mark.parametrize(
    ("shapes", "flops"),
    [
        ([(1, 4), (1, 7, 32)], 148_992),
        ({"ids": (1, 64), "encoded": (1, 7, 32)}, 2_445_312),
        # These are also the width of a head, and that of the model.
        ({"forward": {0: (1, 16), 1: (1, 32, 32)}}, 688_128),
    ],
)
def test_two_lengths_with_one_bound_are_kept_apart(shapes, flops):
    assert root(loaded("t5_decoder", shapes=shapes)) == (flops, False)


@pytest.mark.parametrize("options", [{"tokens": 4}, {"shapes": [(1, 4), None]}])
def test_a_length_that_is_not_given_stays_a_bound(options):
    assert root(loaded("t5_decoder", **options)) == (411_648, True)


def test_without_a_record_a_second_sequence_is_not_given_the_tokens():
    operations = ll.load((DATA / "t5_decoder.pte").read_bytes(), tokens=4).layers().operations
    products = operations[operations["op"] == "XNNBatchMatrixMultiply"]
    assert products["is_bound"].tolist()[-2:] == [True, True]
    assert products["detail"].iloc[-2] == "float32[2, 64, 16], float32[2, 16, 64] → float32[2, 64, 64]"


def test_a_length_is_followed_through_convolutions():
    assert root(loaded("wav2vec2_tiny", tokens=600)) == (1_336_640, False)


def test_height_and_width_are_followed_into_channels_last():
    layers = loaded("cnn_bounds", shapes=[(1, 3, 32, 48)]).layers()
    assert layers.modules["flops"][0] == 2 * (32 * 48 * 8 * 27 + 16 * 24 * 16 * 72 + 16 * 24 * 4 * 16)
    assert layers.operations.query("op == 'XNNConv2d'")["detail"].iloc[1].endswith("→ float32[1, 16, 24, 16]")


def test_a_trace_takes_shapes():
    def flops(**options):
        return ll.load(DATA / "bound_as_shape.etdp", program=DATA / "bound_as_shape.pte", **options).layers().operations

    [dims] = ll.load(DATA / "bound_as_shape.pte").tensors.query("is_input")["dims"]
    given = flops(shapes=[tuple(4 if size == 512 else size for size in dims)])
    assert flops()["is_bound"].any()
    assert not given["is_bound"].any()
    assert given["moved_bytes"].sum() < flops()["moved_bytes"].sum()


def test_the_command_line_takes_shapes():
    files = DATA / "t5_decoder.pte", "--etrecord", DATA / "t5_decoder.etrecord"
    assert cli("info", *files, "--shapes", "1x4,forward:encoded=1x7x32").exit_code == 0
    assert "cannot give it (1, 65, 32)" in cli("info", *files, "--shapes", "encoded=1x65x32").output


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"source": (1, 4)}, "no tensor input 'source' .* Its inputs are ids, encoded"),
        ({"decode": [(1, 4)]}, "no method 'decode'"),
        ([(1, 65)], r"takes up to int64\[1, 64\] as input 0"),
        ([None, (1, 7, 16)], "16 for dimension 2 of input 1 .* fixed at 32"),
        ((1, 4), "a list with a shape for each input"),
    ],
)
def test_shapes_that_cannot_have_run_are_refused(shapes, message):
    with pytest.raises(ll.LowerlensError, match=message):
        loaded("t5_decoder", shapes=shapes)


def test_several_sizes_need_the_record():
    with pytest.raises(ll.UsageError, match="Pass etrecord="):
        ll.load((DATA / "t5_decoder.pte").read_bytes(), shapes=[(1, 4), (1, 7, 32)])
    assert root(ll.load(ll.sample("llama.pte").read_bytes(), shapes=[(1, 7)]))[0] < root(sample("llama.pte"))[0]
