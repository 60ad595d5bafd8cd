"""What lowerlens writes, read and run by ExecuTorch itself."""

import os

import numpy as np

import lowerlens as ll
from common import read_json
from corpus import CORPUS, needs_corpus
from executorch_peer import ask_executorch, assert_rewrites_run_alike, needs_peer, run_in_peer
from lowerlens.formats.executorch.operators import operator_of

pytestmark = needs_peer


def test_rewritten_samples_give_bit_identical_outputs(tmp_path):
    unrunnable = assert_rewrites_run_alike(sorted(ll.sample("tagger.pte").parent.glob("*.pte")), tmp_path)
    # The runtime's wheel for Linux lacks this backend.
    assert sorted(unrunnable) == ["cnn_ethos_u85.pte", "mlp_coreml.pte", "mlp_vulkan.pte"]


@needs_corpus
def test_rewritten_corpus_programs_give_bit_identical_outputs(tmp_path):
    originals = sorted((CORPUS / "executorch/pte").glob("*.pte"))
    unrunnable = assert_rewrites_run_alike(originals, tmp_path)
    # The runtime has no toy backend, and no longer reads constants that are stored inline.
    assert all("delegate" in name or "by_0_" in name for name in unrunnable), unrunnable


def has_errors(program):
    owners = (program, *map(program.memory, program.methods["method"]))
    return any((each.findings["severity"] == "error").any() for each in owners)


def test_sound_random_exports_have_no_errors_and_all_run_alike_when_rewritten(tmp_path):
    """LOWERLENS_RANDOM_EXPORTS asks for more than about one for each feature."""
    count = int(os.environ.get("LOWERLENS_RANDOM_EXPORTS", "11"))
    (exports := tmp_path / "exports").mkdir()
    run_in_peer("random_exports.py", "export", exports, 0, count)
    originals = sorted(exports.iterdir())
    unrunnable = assert_rewrites_run_alike(originals, tmp_path, "outputs_apart")
    # The exporter lets a loop reuse the bytes of a branch's result. Such a program has an error, and wrong results.
    accused = [path for path in originals if has_errors(ll.load(path)) and path.name not in unrunnable]
    run_in_peer("random_exports.py", "judge", tmp_path / "sound.json", *accused)
    assert read_json(tmp_path / "sound.json") == [False] * len(accused)
    assert len(originals) - len(unrunnable) >= 0.7 * count


def test_the_table_of_operators_agrees_with_the_registered_schemas(tmp_path):
    [schemas] = ask_executorch("schemas", ["all"], tmp_path)
    assert [name for name, schema in schemas.items() if schema["has_kernel"] and operator_of(name) is None] == []
    known = {name: operator for name in schemas if (operator := operator_of(name))}
    assert len(known) > 400
    for name, operator in known.items():
        arguments = schemas[name]["arguments"]
        wanted = [
            {"write"} if is_out else {"write", "both"} if is_written else {"scratch" if "scratch" in key else "read"}
            for key, is_out, is_written in arguments
        ]
        found = operator.access_of_each(len(arguments))
        assert all(access in allowed for access, allowed in zip(found, wanted, strict=True)), (name, found)


def test_executorch_reads_what_the_writer_wrote(tmp_path):
    writer = ll.etdump.Writer()
    writer.block("Execute", bundled_input=2)
    writer.allocation(writer.allocator("arena"), 4096)
    writer.log_profile("native_call_add.out", 10, 25, instruction=3)
    writer.log_delegate("fused", 30, 45, metadata=b"\1\2", instruction=4)
    writer.log_delegate(7, 50, 55, instruction=4)
    writer.log_value(np.zeros(3, np.int8), instruction=3)
    writer.log_value(np.ones((2, 5), np.float32).T, output=True)
    writer.log_value(2.5)
    [dump] = ask_executorch("trace", [writer.save(tmp_path / "run.etdp", tmp_path / "run.bin")], tmp_path)
    [run] = dump["run_data"]
    allocation, kernel, named, numbered, _, tensor, scalar = run["events"]
    assert (run["name"], run["bundled_input_index"], run["allocators"]) == ("Execute", 2, [{"name": "arena"}])
    assert allocation["allocation_event"] == {"allocator_id": 1, "allocation_size": 4096}
    kernel, named, numbered = (each["profile_event"] for each in (kernel, named, numbered))
    assert [kernel[key] for key in ("name", "instruction_id", "start_time", "end_time")] == [
        "native_call_add.out",
        3,
        10,
        25,
    ]
    assert (named["delegate_debug_id_str"], named["delegate_debug_metadata"], numbered["delegate_debug_id_int"]) == (
        "fused",
        [1, 2],
        7,
    )
    logged = tensor["debug_event"]["debug_entry"]
    assert [logged["tensor"][key] for key in ("sizes", "strides", "offset")] == [[5, 2], [1, 5], 64]
    assert logged["output"] == {"bool_val": True}
    assert scalar["debug_event"]["debug_entry"]["double_value"] == {"double_val": 2.5}
