"""`quantize` without a runtime. `tests/peer/test_quantizer.py` runs its results."""

import json
import pickle
from functools import cache

import numpy as np
import pytest

import lowerlens as ll
from common import ROOT, cli, counts
from edited import bytes_of, with_backend
from lowerlens.formats.executorch.pte.program import contents_of
from lowerlens.models.precision import SCHEMES

MODELS = ROOT / "tests/data/golden/models"


@cache
def bert():
    return ll.load(ll.sample("bert.pte"), etrecord=ll.sample("bert.etrecord"))


def schemes(rewrite):
    return {name.removeprefix("bert.encoder.layer."): scheme for name, scheme in rewrite.scheme.items()}


def test_int8_filters_have_the_bytes_of_pt2e():
    def filters(program):
        return sorted(each.extent.read() for each in contents_of(program).entries if each.dtype == "qcint8")

    ours = filters(ll.pte.quantize(MODELS / "resnet_xnnpack.pte").after)
    theirs = filters(ll.load(MODELS / "resnet_xnnpack_int8.pte"))
    assert len(ours) == 13 and ours == theirs


@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_result_keeps_its_modules_and_its_work(scheme, tmp_path):
    small = ll.pte.quantize(bert(), scheme)
    saved = ll.load(small.after.save(tmp_path / "small.pte"), etrecord=tmp_path / "small.etrecord")
    assert "error" not in set(saved.findings["severity"])
    old, new = (each.layers().modules.set_index("module") for each in (bert(), saved))
    for column in ("flops", "parameter_count"):
        assert new[column].dropna().to_dict() == old[column].dropna().to_dict()
    assert counts(small.changes["scheme"]) == {scheme: 21}
    saving = (small.changes["before_bytes"] - small.changes["after_bytes"]).sum()
    assert len(bytes_of(bert())) - len(bytes_of(saved)) == pytest.approx(saving, rel=0.1)
    assert ("embedding" in small.headline) == (scheme != "float16")


def test_an_exception_beats_its_rule_in_any_order():
    rules = {"*": "int4", "*.layer.1": "int8", "*.layer.1.attention.self.key": None}
    found = schemes(ll.pte.quantize(bert(), rules, keep="*.2.output"))
    assert found == schemes(ll.pte.quantize(bert(), dict(reversed(rules.items())), keep=["*.2.output.dense"]))
    assert [found[each] for each in ("0.output.dense", "1.output.dense", "2.attention.output.dense")] == [
        "int4",
        "int8",
        "int4",
    ]
    assert [name for name, scheme in found.items() if not scheme] == ["1.attention.self.key", "2.output.dense"]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"keep": "output.dense"}, r"try '\*.output.dense'"),
        ({"keep": "bert.encoder.layer.0.output.dens"}, "nearest are 'bert.encoder.layer.0.output.dense'"),
        ({"keep": "*.LayerNorm"}, "matches no linear layer"),
        ({"scheme": {"bert.encoder.lay": "int8"}}, "matches no"),
        ({"scheme": "int3"}, "one of int4, int8"),
        ({"scheme": {"*": "fp16"}}, r"scheme\['\*'\] must be"),
        ({"scheme": ["int8"]}, "scheme must be the name"),
    ],
)
def test_a_wrong_choice_is_an_error(arguments, said):
    with pytest.raises(ll.errors.UsageError, match=said):
        ll.pte.quantize(bert(), **arguments)


def test_without_a_record_layers_are_named_by_their_place():
    bare = ll.load(bytes_of(bert()))
    with pytest.raises(ll.errors.UsageError, match=r"\.etrecord, which was not given"):
        ll.pte.quantize(bare, keep="*.dense")
    last = list(ll.pte.quantize(bare).scheme)[-1]
    assert last.startswith("forward#")
    assert bytes_of(ll.pte.quantize(bare, keep=last).after) == bytes_of(
        ll.pte.quantize(bert(), keep="*.2.output").after
    )


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"scheme": "int8"}, "int8"),
        ({"scheme": "int4"}, "int8"),
        ({"scheme": "float16"}, "float16"),
        ({"scheme": {"*": "int4", "*.lm_head": "float16"}}, "float16"),
        ({"scheme": "int8", "keep": "*.lm_head"}, None),
    ],
)
def test_a_tied_table_is_stored_once_for_all_methods(arguments, expected):
    small = ll.pte.quantize(MODELS / "llama_methods_xnnpack.pte", **arguments)
    tied = small.changes[small.changes["module"].str.contains("lm_head|embed_tokens")]
    assert len(tied) == 4 and set(tied["scheme"].to_numpy(object, na_value=None)) == {expected}
    contents = contents_of(small.after)
    table = next(each.extent for each in contents.entries if each.dims == (96, 32))
    assert bytes_of(small.after).count(table.read()) == 1


@pytest.mark.parametrize(
    ("program", "reason"),
    [
        (lambda: ll.sample("transformer_portable.pte"), r"optimize\(exact=False\)"),
        (lambda: ll.sample("mlp_vulkan.pte"), "runs in Vulkan"),
        (lambda: MODELS / "resnet_xnnpack_int8.pte", "qcint8 already"),
    ],
)
def test_layers_that_can_take_nothing_are_listed(program, reason):
    result = ll.pte.quantize(program())
    stayed = result.changes[result.changes["kind"] != "embedding"]
    assert len(stayed) and stayed["scheme"].isna().all() and stayed["reason"].str.contains(reason).all()
    assert result.findings["message"].str.contains(reason).any()


def test_a_backend_that_cannot_be_read_is_not_passed_over_in_silence():
    result = ll.pte.quantize(with_backend(ll.load(bytes_of(bert())), "BoardBackend"))
    assert set(result.changes["kind"]) == {"embedding"} and "it may hold more layers" in result.headline


@pytest.mark.parametrize(
    ("number", "scheme", "got"), [(np.inf, "int8", None), (np.nan, "int4", None), (1e5, "float16", None)]
)
def test_weights_that_cannot_be_rounded_stay(number, scheme, got):
    data, extent = (
        bytearray(bytes_of(bert())),
        next(each.extent for each in contents_of(bert()).entries if each.dims == (128, 32)),
    )
    data[extent.offset + 400 : extent.offset + 404] = np.float32(number).tobytes()
    changes = ll.pte.quantize(ll.load(bytes(data)), scheme).changes
    assert changes["scheme"].isna().sum() == changes["reason"].str.contains("NaN|too large").sum() == 1


def test_a_program_with_a_data_file_gets_a_new_one(tmp_path):
    small = ll.pte.quantize(MODELS / "resnet_external.pte")
    saved = ll.load(small.after.save(tmp_path / "small.pte"), data=tmp_path / "small.ptd")
    assert "error" not in set(saved.findings["severity"]) and "and its .ptd" in small.headline
    assert {each.dtype for each in contents_of(saved).entries if len(each.dims or ()) == 4} == {"qcint8"}
    with pytest.raises(ll.errors.UsageError, match=r"\.ptd"):
        ll.pte.quantize(ll.load((MODELS / "resnet_external.pte").read_bytes()))


def test_it_pickles_with_its_filter():
    small = pickle.loads(pickle.dumps(ll.pte.quantize(bert(), {"*.dense": "int4", "*.word_embeddings": "int4"})))
    layer = type("Linear", (), {"weight": 0})()
    assert [name for name in small.scheme if small.filter_fn("int4", "embedding")(layer, name)] == [
        "bert.embeddings.word_embeddings"
    ]
    assert sum(small.filter_fn("int4")(layer, name) for name in small.scheme) == 9


def test_the_command_writes_nothing_that_it_could_not_hold_to_a_floor(tmp_path):
    for more in (["--no-verify"], []):
        done = cli("quantize", ll.sample("bert.pte"), "-o", tmp_path / "small.pte", "--min-sqnr", 20, *more)
        assert done.exit_code == 2 and list(tmp_path.iterdir()) == []
    assert cli("quantize", MODELS / "resnet_xnnpack_int8.pte", "-o", tmp_path / "small.pte").exit_code == 2
    assert "Not verified" in cli("quantize", ll.sample("bert.pte"), "-o", tmp_path / "small.pte").output


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_stored_scheme_of_version_1_opens(tmp_path, encoding):
    text = (ROOT / "tests/stored/scheme_v1.json").read_text()
    (tmp_path / "scheme.json").write_text(text, encoding, newline="\r\n")
    done = cli(
        "quantize", ll.sample("bert.pte"), "--scheme-file", tmp_path / "scheme.json", "-o", tmp_path / "small.pte"
    )
    assert done.exit_code == 0
    assert (tmp_path / "small.pte").read_bytes() == bytes_of(ll.pte.quantize(bert(), json.loads(text)["scheme"]).after)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('{"*": "int8"}', "is not a scheme file"),
        ('{"format": "lowerlens scheme", "format_version": 2, "scheme": {}}', "version 2"),
        ("{", "cut off"),
    ],
)
def test_another_file_is_no_scheme(tmp_path, text, said):
    (tmp_path / "scheme.json").write_text(text)
    done = cli("quantize", ll.sample("bert.pte"), "--scheme-file", tmp_path / "scheme.json")
    assert done.exit_code == 2 and said in done.output
