"""Programs against what ExecuTorch's own readers found in them."""

from collections import Counter
from hashlib import sha256

import numpy as np
import pytest

import lowerlens as ll
from support import CORPUS, counts, each_in_corpus, needs_corpus, read_json, rows

each_program = each_in_corpus("executorch/*/*.pte", keep=lambda path: path.with_suffix(".pte.expected.json").exists())
PROGRAMS = CORPUS / "executorch/pte"


def expected(path):
    return read_json(f"{path}.expected.json")


def label(kind, op, delegate, target):
    return {"kernel": op, "delegate": f"delegate:{delegate}", "jump_false": f"jump_false:{target}"}.get(kind, kind)


def segment_bytes(program, data):
    places = rows(program.segments, "stored_offset_bytes", "offset_bytes", "size_bytes")
    return [(stored, data[offset or 0 :][:size]) for stored, offset, size in places]


def saved(program, folder):
    return program.save(folder / "saved.pte", overwrite=True).read_bytes()


@each_program
def test_segments_and_named_data_are_those_of_the_producer(path):
    program, wanted = ll.load(path), expected(path)
    assert rows(program.segments, "offset_bytes", "size_bytes") == [
        (each["file_offset"], each["size"]) for each in wanted["segments"]
    ]
    assert rows(program.named_data, "key", "segment", "size_bytes") == [
        (each["key"], each["segment_index"], each["size"]) for each in wanted["named_data"]
    ]


@each_program
def test_methods_are_those_of_the_producer(path):
    program = ll.load(path)
    assert program.methods["method"].tolist() == [each["name"] for each in expected(path)["methods"]]
    for wanted in expected(path)["methods"]:
        own = {
            name: table[table["method"] == wanted["name"]]
            for name, table in program.frames.items()
            if "method" in table
        }
        tensors = own["tensors"]
        assert [label(*row) for row in rows(own["instructions"], "kind", "op", "delegate", "target")] == wanted[
            "instructions"
        ]
        assert len(tensors) == wanted["value_kinds"].get("Tensor", 0)
        for key, chosen in (
            ("planned_tensors", tensors["arena"].notna()),
            ("constant_tensors", tensors["storage"] == "constant"),
        ):
            assert (chosen.sum(), tensors["size_bytes"][chosen].sum()) == (wanted[key]["count"], wanted[key]["bytes"])
        dims = dict(rows(tensors, "value", "dims"))
        for value in (each for each in wanted["inputs"] + wanted["outputs"] if each["kind"] == "Tensor"):
            assert list(dims[value["value_index"]]) == value["sizes"]
        assert own["arenas"]["size_bytes"].tolist() == wanted["non_const_buffer_sizes"][1:]
        assert (len(own["stack_frames"]), len(own["scratch"])) == (
            wanted["stack_frames"],
            len(wanted["delegate_scratch"]),
        )
        delegates = wanted["delegates"]
        assert rows(own["delegates"], "backend", "location", "size_bytes") == [
            (each["id"], each["location"].lower(), each["size"]) for each in delegates
        ]
        assert own["compile_specs"]["key"].tolist() == [key for each in delegates for key, _ in each["compile_specs"]]
        assert own["xnnpack_nodes"]["op"].tolist() == [
            op for each in delegates for op in (each["xnnpack"] or {}).get("node_types", [])
        ]
        for number, each in enumerate(delegates):
            assert sha256(program.delegate_blob(wanted["name"], number)).hexdigest() == each["sha256"]


@each_program
def test_constants_come_out_as_the_bytes_that_were_stored(path):
    program = ll.load(path)
    constants = program.tensors.query("storage == 'constant'").drop_duplicates("data_index").sort_values("data_index")
    arrays = [
        program.constant(method, value).transpose(order)
        for method, value, order in rows(constants, "method", "value", "dim_order")
    ]
    assert sha256(b"".join(each.tobytes() for each in arrays)).hexdigest() == expected(path)["constants"]["sha256"]


@each_in_corpus("executorch/*/*.pte", "executorch/*/*.ptd", "executorch/*/*.bpte")
def test_regions_tile_the_file(path):
    regions = ll.load(path).layout().regions
    ends = np.cumsum(regions["size_bytes"])
    assert regions["offset_bytes"].tolist() == [0, *ends[:-1]]
    assert ends.iloc[-1] == path.stat().st_size
    data = path.read_bytes()
    for offset, size, original in rows(
        regions.dropna(subset="duplicate_of"), "offset_bytes", "size_bytes", "duplicate_of"
    ):
        assert data[offset:][:size] == data[regions["offset_bytes"][original] :][:size]


@each_in_corpus("executorch/*/*.ptd")
def test_data_files_are_those_of_the_producer(path):
    data, wanted = ll.load(path), expected(path)
    assert rows(data.segments, "offset_bytes", "size_bytes") == [
        (each["file_offset"], each["size"]) for each in wanted["segments"]
    ]
    assert len(data.named_data) == len(wanted["named_data"]) + len(wanted["legacy_tensors"])
    program = ll.load(path.with_suffix(".pte"), data=data)
    assert "error" not in program.findings["severity"].tolist()
    for each in wanted["named_data"]:
        array = program.named_array(each["key"])
        assert list(array.shape) == each["layout"]["sizes"]
        assert sha256(array.tobytes()).hexdigest() == wanted["segments"][each["segment_index"]]["sha256"]


@each_in_corpus("executorch/*/*.bpte")
def test_bundles_hold_their_program_and_cases(path, tmp_path):
    bundle, wanted = ll.load(path), expected(path)
    assert sha256(saved(bundle.program, tmp_path)).hexdigest() == wanted["program_sha256"]
    values = [
        value
        for suite in wanted["suites"]
        for case in suite["cases"]
        for value in case["inputs"] + case["expected_outputs"]
    ]
    assert len(bundle.test_cases) == len(values)
    for row, value in enumerate(values):
        if value["kind"] == "Tensor":
            assert bundle.test_value(row).sum(dtype="float64") == pytest.approx(value["sum"])


@each_program
def test_no_real_plan_raises_an_alarm(path):
    program = ll.load(path)
    assert [len(program.memory(method).findings) for method in program._parts()] == [0] * len(program._parts())
    assert "error" not in counts(program.findings["severity"])


@needs_corpus
def test_peaks_agree_with_the_producers_profiler():
    for name, wanted in read_json(PROGRAMS / "arena_liveness.json").items():
        arenas = ll.load(PROGRAMS / name).memory().arenas
        assert rows(arenas, "size_bytes", "peak_live_bytes") == [(wanted["arena_bytes"], wanted["peak_live_bytes"])]


@each_in_corpus("executorch/pte/*_inline.pte")
def test_extraction_gives_the_twin_that_the_producer_extracted(path, tmp_path):
    twin = path.with_name(path.name.replace("_inline", ""))
    after = ll.pte.extract_delegate_segments(
        ll.load(path), expected(twin)["serializer_options"]["segment_alignment"]
    ).after
    assert segment_bytes(after, saved(after, tmp_path)) == segment_bytes(ll.load(twin), twin.read_bytes())
    assert rows(after.delegates, "location", "segment") == rows(ll.load(twin).delegates, "location", "segment")


@each_program
@pytest.mark.parametrize(
    "core", ["extract_delegate_segments", "inline_delegate_segments", "deduplicate", "replan_memory"]
)
def test_a_core_keeps_all_data_and_changes_nothing_the_second_time(path, core, tmp_path):
    def contents(program):
        constants = rows(program.tensors.query("storage == 'constant'"), "method", "value")
        return (
            [program.delegate_blob(*each) for each in rows(program.delegates, "method", "delegate")],
            [program.constant(*each).tobytes() for each in constants],
            {key: program.named_array(key).tobytes() for key in program.named_data["key"]},
            Counter(rows(program.instructions, "method", "op", "arguments")),
        )

    once = saved(getattr(ll.pte, core)(ll.load(path)).after, tmp_path)
    assert contents(ll.load(once)) == contents(ll.load(path))
    assert saved(getattr(ll.pte, core)(ll.load(once)).after, tmp_path) == once


@needs_corpus
def test_the_naive_plan_shrinks_to_the_exporters_best():
    after = ll.pte.replan_memory(ll.load(PROGRAMS / "cnn_portable_naive_plan.pte")).after
    assert (
        after.arenas["size_bytes"].tolist()
        == expected(PROGRAMS / "cnn_portable.pte")["methods"][0]["non_const_buffer_sizes"][1:]
    )
