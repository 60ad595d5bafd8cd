"""Layers of programs: where their names come from, and their figures."""

import json
import pickle
import zipfile

import ml_dtypes
import numpy as np
import pytest

import lowerlens as ll
from common import ROOT, cli, path_of, rows, sample
from corpus import GOLDEN
from lowerlens_widgets.layers.data import footnote

DATA, MODELS = ROOT / "tests/data/executorch", GOLDEN / "models"
WIDTH, INNER, TOKENS = 32, 128, 96  # Of the sample BERT.


def by_module(layers, column):
    return dict(rows(layers.modules, "module", column))


def read_tensors(path):
    data = path.read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    entries = {name: each for name, each in json.loads(data[8:end]).items() if each.get("dtype") == "F32"}
    return {name: np.frombuffer(data[end:][slice(*each["data_offsets"])], "<f4") for name, each in entries.items()}


def write_tensors(path, tensors):
    header, offset = {"__metadata__": {"format": "pt"}}, 0
    for name, array in tensors.items():
        dtype = "BF16" if array.dtype == ml_dtypes.bfloat16 else "F32"
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": [offset, offset := offset + array.nbytes]}
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + b"".join(each.tobytes() for each in tensors.values()))
    return path


def test_a_linear_layer_has_its_bytes_flops_and_rates():
    trace = sample("bert.etdp.gz", program="bert.pte", etrecord="bert.etrecord")
    operations = trace.layers().operations
    [row] = operations.query("module == 'bert.encoder.layer.1.intermediate.dense' and flops > 0").itertuples()
    assert (row.op, row.module_from, row.weight_bytes) == ("XNNFullyConnected", "record", 4 * (WIDTH + 1) * INNER)
    assert (row.flops, row.moved_bytes) == (2 * TOKENS * WIDTH * INNER, row.weight_bytes + 4 * TOKENS * (WIDTH + INNER))
    events = trace.events.query("instruction == @row.instruction and node == @row.node and run > 1")
    assert row.time_ns == events["duration_ns"].median()
    assert (row.gflop_per_s, row.gb_per_s) == (row.flops / row.time_ns, row.moved_bytes / row.time_ns)
    weights = trace.layers().weights.query("instruction == @row.instruction and node == @row.node")
    assert weights["name"].tolist() == [f"{row.module}.weight", f"{row.module}.bias"]
    assert row.source.startswith("transformers/models/bert/modeling_bert.py:")


def test_a_dynamic_length_is_a_bound_until_tokens_gives_it():
    def flops(**tokens):
        program = ll.load(ll.sample("llama.pte"), **tokens)
        return rows(program.layers().operations.query("op == 'XNNFullyConnected'").head(1), "flops", "is_bound")[0]

    bound, exact = flops(), flops(tokens=5)
    assert (bound[1], exact[1], bound[0] * 5) == (True, False, exact[0] * 63)
    with pytest.raises(ValueError, match="at most 63 tokens"):
        flops(tokens=64)


def test_shards_are_found_by_their_list_index_or_folder(tmp_path):
    tensors = list(read_tensors(MODELS / "bert.safetensors").items())
    shards = [write_tensors(tmp_path / f"model-{at}.safetensors", dict(tensors[at::2])) for at in range(2)]
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {name: shards[at % 2].name for at, (name, _) in enumerate(tensors)}}))
    whole, *others = (
        by_module(ll.load(MODELS / "bert_xnnpack.pte", weights=given).layers(), "weight_bytes")
        for given in (MODELS / "bert.safetensors", shards, index, tmp_path)
    )
    assert whole["model.encoder.layer.1.output.dense"] == 4 * (64 + 1) * 32
    assert others == [whole] * 3


def test_a_checkpoint_of_other_values_names_nothing_and_says_so(tmp_path):
    rounded = {
        name: each.astype(ml_dtypes.bfloat16) for name, each in read_tensors(MODELS / "bert.safetensors").items()
    }
    layers = ll.load(MODELS / "bert_xnnpack.pte", weights=write_tensors(tmp_path / "w", rounded), alone=True).layers()
    assert "checkpoint" not in set(layers.weights["module_from"])
    assert "not in the checkpoint" in " ".join(layers.findings["message"])


def test_a_pickled_or_cut_checkpoint_is_refused(tmp_path):
    (old := tmp_path / "old.pth").write_bytes(pickle.dumps({"weight": [1.0]}, 2))
    with zipfile.ZipFile(new := tmp_path / "pytorch_model.bin", "w") as archive:
        archive.writestr("archive/data.pkl", old.read_bytes())
    for given in (old, new, tmp_path):
        with pytest.raises(ll.LowerlensError, match=r"pickle.*safetensors\.torch\.save_model"):
            ll.load(MODELS / "bert_xnnpack.pte", weights=given)
    with pytest.raises(ll.LowerlensError, match="cut off"):
        ll.load(MODELS / "bert_xnnpack.pte", weights=(MODELS / "bert.safetensors").read_bytes()[:-1])


def test_with_neither_names_come_from_the_data_file_or_from_repeats():
    external = ll.load(MODELS / "resnet_external.pte", data=MODELS / "resnet_external.ptd", alone=True).layers()
    assert rows(external.weights.query("name == 'model.classifier.1.weight'").head(1), "module", "module_from") == [
        ("model.classifier.1", "name")
    ]
    plain = sample("transformer_portable.pte").layers()
    blocks = plain.modules.query("parent_module == '(repeated block)'")
    assert (len(blocks), blocks["flops"].nunique()) == (2, 1)
    assert set(plain.operations["module_from"].dropna()) == {"repeat"}
    # The output layer is in no block, and is not lost.
    assert plain.modules["flops"][0] - blocks["flops"].sum() == 2 * 24 * 48 * 768


def test_bytes_that_a_key_and_a_constant_share_count_once():
    rewrite = ll.pte.deduplicate(sample("transformer_xnnpack.pte"))
    before, after = (each.layers().modules["weight_bytes"][0] for each in (rewrite.before, rewrite.after))
    assert before - after == 768 * 48 * 4


def test_a_rewrite_keeps_the_record():
    program = sample("bert.pte", etrecord="bert.etrecord")
    assert by_module(ll.pte.replan_memory(program).after.layers(), "flops") == by_module(program.layers(), "flops")


@pytest.mark.parametrize(
    ("program", "record"),
    [
        (ll.sample("bert.pte"), path_of("bert_int8.etrecord")),
        (ll.sample("tagger.pte"), ll.sample("bert.etrecord")),
        (ll.sample("mobilenet_xnnpack.pte"), MODELS / "resnet_xnnpack.etrecord.gz"),
        (ll.sample("bert.pte"), MODELS / "llama_methods_xnnpack.etrecord.gz"),
    ],
)
def test_the_record_of_another_program_is_refused(program, record):
    with pytest.raises(ll.LowerlensError, match="Pass the record that was written with this program"):
        ll.load(program, etrecord=record)


@pytest.mark.parametrize(("trace", "program"), [("", "_int8"), ("_int8", "")])
def test_a_trace_of_another_precision_is_refused(trace, program):
    with pytest.raises(ll.LowerlensError, match="differ in precision"):
        ll.load(MODELS / f"resnet_xnnpack{trace}.etdp", program=MODELS / f"resnet_xnnpack{program}.pte")


def test_an_alignment_that_fails_says_so_and_keeps_the_time():
    writer = ll.etdump.Writer()
    writer.block("Execute")
    writer.log_delegate("Softmax (NC, F32) #1", 1000, 4000, instruction=0)
    writer.log_profile("DELEGATE_CALL", 0, 5000, instruction=0)
    trace = ll.load(writer.to_bytes(), program=MODELS / "resnet_xnnpack.pte", alone=True)
    assert rows(trace.findings, "severity", "code") == [("warning", "events_unaligned")]
    assert rows(trace.layers().operations.dropna(subset="time_ns"), "op", "time_ns") == [
        ("XnnpackBackend (unexplained)", 5000)
    ]


def test_a_trace_with_only_its_record_has_times_by_module():
    alone, joined = (
        sample("bert.etdp.gz", etrecord="bert.etrecord", **more).layers() for more in ({}, {"program": "bert.pte"})
    )
    norm = "bert.encoder.layer.2.output.LayerNorm"
    assert by_module(alone, "time_ns")[norm] == by_module(joined, "time_ns")[norm] > 0
    assert alone.modules["weight_bytes"].isna().all()


def test_a_product_of_a_value_with_itself_has_its_square_event():
    trace = sample("llama.etdp.gz", program="llama.pte", etrecord="llama.etrecord")
    squares = trace.events.query("run == 1 and name.str.startswith('Square (')")
    norms = [f"llama.layers.{layer}.{norm}_norm" for layer in range(3) for norm in ("attention", "ffn")]
    assert squares["module"].tolist() == [*norms, "llama.norm"]
    assert "events_unaligned" not in set(trace.findings["code"])


def test_the_view_says_what_much_unexplained_time_is():
    llama, bert = (
        sample(f"{name}.etdp.gz", program=f"{name}.pte", etrecord=f"{name}.etrecord") for name in ("llama", "bert")
    )
    assert "in none of their nodes. The clock is too coarse" in footnote(llama.layers("decode"), "time_ns")
    assert "unexplained" not in footnote(bert.layers(), "time_ns")


def test_the_command_line_takes_a_record_and_a_checkpoint():
    for option, name in (("--etrecord", "bert_xnnpack.etrecord.gz"), ("--weights", "bert.safetensors")):
        result = cli(
            "table",
            MODELS / "bert_xnnpack.etdp",
            "layers.modules",
            "--program",
            MODELS / "bert_xnnpack.pte",
            option,
            MODELS / name,
            "--format",
            "csv",
        )
        assert f"model.encoder.layer.1.output.dense,model.encoder.layer.1.output,{4 * 65 * 32}," in result.output
