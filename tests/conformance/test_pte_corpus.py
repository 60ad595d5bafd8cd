"""Programs against what ExecuTorch's own readers found in them."""

from collections import Counter
from hashlib import sha256

import pandas as pd
import pytest

import lowerlens as ll
from common import counts, read_json, rows
from corpus import each_in_corpus

each_program = each_in_corpus("executorch/*/*.pte", keep=lambda path: path.with_suffix(".pte.expected.json").exists())


def expected(path):
    return read_json(f"{path}.expected.json")


def label(kind, op, delegate, target):
    return {"kernel": op, "delegate": f"delegate:{delegate}", "jump_false": f"jump_false:{target}"}.get(kind, kind)


def segment_bytes(program, data):
    places = rows(program.segments, "stored_offset_bytes", "offset_bytes", "size_bytes")
    return [(stored, data[offset or 0 :][:size]) for stored, offset, size in places]


def contents(program):
    constants = rows(program.tensors.query("storage == 'constant'"), "method", "value")
    return (
        [program.delegate_blob(*each) for each in rows(program.delegates, "method", "delegate")],
        [program.constant(*each).tobytes() for each in constants],
        {key: program.named_array(key).tobytes() for key in program.named_data["key"]},
        Counter(rows(program.instructions, "method", "op", "arguments")),
    )


def plan_findings(program):
    methods = program.methods.query("instructions > 0")["method"]
    return [message for method in methods for message in program.memory(method).findings["message"]]


def saved(program, folder):
    return program.save(folder / "saved.pte", overwrite=True).read_bytes()


@each_program
def test_segments_and_named_data_are_those_of_the_producer(path):
    program, wanted = ll.load(path, alone=True), expected(path)
    assert rows(program.segments, "offset_bytes", "size_bytes") == [
        (each["file_offset"], each["size"]) for each in wanted["segments"]
    ]
    assert rows(program.named_data, "key", "segment", "size_bytes") == [
        (each["key"], each["segment_index"], each["size"]) for each in wanted["named_data"]
    ]


@each_program
def test_methods_are_those_of_the_producer(path):
    program = ll.load(path, alone=True)
    assert program.methods["method"].tolist() == [each["name"] for each in expected(path)["methods"]]
    for wanted in expected(path)["methods"]:
        own = {
            name: table[table["method"] == wanted["name"]]
            for name, table in program.frames.items()
            if "method" in table
        }
        tensors = own["tensors"]
        assert [label(*row) for row in rows(own["instructions"], "kind", "op", "delegate", "jump_to")] == wanted[
            "instructions"
        ]
        assert len(tensors) == wanted["value_kinds"].get("Tensor", 0)
        for key, chosen in (
            ("planned_tensors", tensors["arena"].notna()),
            ("constant_tensors", tensors["storage"] == "constant"),
        ):
            assert (chosen.sum(), tensors["size_bytes"][chosen].sum()) == (wanted[key]["count"], wanted[key]["bytes"])
        shapes = {
            value: [list(dims), list(order)] for value, dims, order in rows(tensors, "value", "dims", "dim_order")
        }
        for value in (each for each in wanted["inputs"] + wanted["outputs"] if each["kind"] == "Tensor"):
            assert shapes[value["value_index"]] == [value["sizes"], value["dim_order"]]
        ends = (tensors["offset_bytes"] + tensors["size_bytes"]).groupby(tensors["arena"]).max()
        assert {str(arena): end for arena, end in ends.items()} == wanted["planned_tensors"]["highest_end_by_memory_id"]
        assert own["arenas"]["size_bytes"].tolist() == wanted["non_const_buffer_sizes"][1:]
        assert len(own["stack_frames"]) == wanted["stack_frames"]
        assert rows(own["scratch"], "instruction", "arena", "offset_bytes", "size_bytes") == [
            (each["instruction"], each["memory_id"], each["offset"], each["size"])
            for each in wanted["delegate_scratch"]
        ]
        delegates = wanted["delegates"]
        assert rows(own["delegates"], "backend", "location", "size_bytes") == [
            (each["id"], each["location"].lower(), each["size"]) for each in delegates
        ]
        assert own["compile_specs"]["key"].tolist() == [key for each in delegates for key, _ in each["compile_specs"]]
        for number, each in enumerate(delegates):
            assert sha256(program.delegate_blob(wanted["name"], number)).hexdigest() == each["sha256"]


def uses_xnnpack(path):
    return any(each["xnnpack"] for method in expected(path)["methods"] for each in method["delegates"])


@each_in_corpus("executorch/*/*.pte", keep=uses_xnnpack)
def test_xnnpack_graphs_and_their_weights_are_those_of_the_producer(path):
    program = ll.load(path, alone=True)
    for method in expected(path)["methods"]:
        for number, wanted in enumerate(each["xnnpack"] for each in method["delegates"]):
            nodes, weights = (
                frame[(frame["method"] == method["name"]) & (frame["delegate"] == number)]
                for frame in (program.delegate_nodes, program.delegate_weights)
            )
            assert nodes["op"].tolist() == wanted["node_types"]
            assert nodes[["debug_handle", "input_values", "output_values"]].notna().all(axis=None)
            assert weights["key"].tolist() == wanted["named_keys"]
            assert weights["size_bytes"].sum() == wanted["constant_bytes"]
            assert all(len(dims) == 1 for dims in weights.query("role == 'bias'")["dims"])


@each_program
def test_constants_come_out_as_the_bytes_that_were_stored(path):
    program = ll.load(path, alone=True)
    constants = program.tensors.query("storage == 'constant'").drop_duplicates("data_index").sort_values("data_index")
    arrays = [
        program.constant(method, value).transpose(order)
        for method, value, order in rows(constants, "method", "value", "dim_order")
    ]
    assert sha256(b"".join(each.tobytes() for each in arrays)).hexdigest() == expected(path)["constants"]["sha256"]


@each_in_corpus("executorch/*/*.pte", "executorch/*/*.ptd", "executorch/*/*.bpte")
def test_regions_tile_the_file(path):
    regions = ll.load(path, alone=True).layout().regions
    ends = regions["size_bytes"].cumsum()
    assert regions["offset_bytes"].tolist() == [0, *ends[:-1]]
    assert ends.iloc[-1] == path.stat().st_size
    data = path.read_bytes()
    for offset, size, original in rows(
        regions.dropna(subset="duplicate_of"), "offset_bytes", "size_bytes", "duplicate_of"
    ):
        assert data[offset:][:size] == data[regions["offset_bytes"][original] :][:size]


@each_in_corpus("executorch/*/*.ptd")
def test_data_files_are_those_of_the_producer(path):
    data, wanted = ll.load(path, alone=True), expected(path)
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
    bundle, wanted = ll.load(path, alone=True), expected(path)
    assert sha256(saved(bundle.program, tmp_path)).hexdigest() == wanted["program_sha256"]
    values = [
        value
        for suite in wanted["suites"]
        for case in suite["cases"]
        for value in case["inputs"] + case["expected_outputs"]
    ]
    assert [None if dims is None else list(dims) for [dims] in rows(bundle.test_cases, "dims")] == [
        value.get("sizes") for value in values
    ]
    assert rows(bundle.segments, "offset_bytes") == [
        (each["file_offset"] and wanted["program_file_offset"] + each["file_offset"],)
        for each in wanted["program"]["segments"]
    ]
    for row, value in enumerate(values):
        if value["kind"] == "Tensor":
            assert bundle.test_value(row).sum(dtype="float64") == pytest.approx(value["sum"])


@each_program
def test_no_real_plan_raises_an_alarm(path):
    program = ll.load(path, alone=True)
    assert plan_findings(program) == []
    assert "error" not in counts(program.findings["severity"])


def profiled(path):
    """What ExecuTorch's activation memory profiler says of the program, if it was asked."""
    return read_json(path.with_name("arena_liveness.json")).get(path.name)


@each_in_corpus("executorch/pte/*.pte", keep=profiled)
def test_peaks_agree_with_the_producers_profiler(path):
    arenas, wanted = ll.load(path, alone=True).memory().arenas, profiled(path)
    assert rows(arenas, "size_bytes", "peak_live_bytes") == [(wanted["arena_bytes"], wanted["peak_live_bytes"])]


@each_in_corpus("executorch/pte/*.pte", keep=profiled)
def test_a_plan_keeps_the_profilers_peak_in_minimallocs_half_open_intervals(path, tmp_path):
    written = ll.load(path, alone=True).memory().to_csv(tmp_path / "plan.csv")
    buffers, peak = rows(pd.read_csv(written), "lower", "upper", "size"), profiled(path)["peak_live_bytes"]
    assert max(sum(size for lower, upper, size in buffers if lower <= step < upper) for step, _, _ in buffers) == peak
    plan = ll.MemoryPlan.from_csv(written)
    assert plan.arenas["peak_live_bytes"].tolist() == [peak]
    assert rows(plan.buffers, "offset_bytes") == rows(pd.read_csv(written), "offset")


@each_in_corpus("executorch/pte/*_inline.pte")
def test_extraction_gives_the_twin_that_the_producer_extracted(path, tmp_path):
    in_segments = path.with_name(path.name.replace("_inline", ""))
    after = ll.pte.extract_delegate_segments(
        ll.load(path, alone=True), expected(in_segments)["serializer_options"]["segment_alignment"]
    ).after
    assert segment_bytes(after, saved(after, tmp_path)) == segment_bytes(ll.load(in_segments), in_segments.read_bytes())
    assert rows(after.delegates, "location", "segment") == rows(ll.load(in_segments).delegates, "location", "segment")


@each_in_corpus("executorch/pte/*_inline.pte")
def test_inlining_gives_the_twin_that_the_producer_left_inline(path):
    after = ll.pte.inline_delegate_segments(ll.load(path.with_name(path.name.replace("_inline", "")))).after
    delegates = [each for method in expected(path)["methods"] for each in method["delegates"]]
    assert rows(after.delegates, "location", "inline_index", "size_bytes") == [
        ("inline", each["index"], each["size"]) for each in delegates
    ]
    assert rows(after.segments, "stored_offset_bytes", "size_bytes") == [
        (each["offset"], each["size"]) for each in expected(path)["segments"]
    ]
    # The schema forces this alignment on inline blobs.
    assert (after.delegates.query("size_bytes > 0")["offset_bytes"] % 16 == 0).all()


@each_in_corpus("executorch/pte/*_align*.pte.expected.json", keep=lambda path: "tensor" not in path.name)
def test_another_alignment_gives_the_segments_that_the_producer_laid_out(path, tmp_path):
    wanted = read_json(path)
    alignment = wanted["serializer_options"]["segment_alignment"]
    inline = ll.load(path.with_name(f"{path.name.partition('_align')[0]}_inline.pte"))
    after = ll.pte.extract_delegate_segments(inline, alignment).after
    assert [(at, sha256(data).hexdigest()) for at, data in segment_bytes(after, saved(after, tmp_path))] == [
        (each["offset"], each["sha256"]) for each in wanted["segments"]
    ]
    assert (after.segments["offset_bytes"] % alignment == 0).all()


@each_in_corpus("executorch/pte/toy_delegate_by_0_4_0.pte")
def test_deduplication_shares_the_blobs_that_a_later_exporter_shares(path):
    before, wanted = ll.load(path, alone=True), expected(path.with_name("toy_delegate.pte"))
    segments = ll.pte.deduplicate(before).after.segments
    assert len(segments) < len(before.segments)
    assert rows(segments.query("size_bytes > 0"), "stored_offset_bytes", "size_bytes") == [
        (each["offset"], each["size"]) for each in wanted["segments"] if each["size"]
    ]


@each_program
@pytest.mark.parametrize(
    "rewrite", ["extract_delegate_segments", "inline_delegate_segments", "deduplicate", "replan_memory"]
)
def test_a_rewrite_keeps_all_data_and_changes_nothing_the_second_time(path, rewrite, tmp_path):
    once = saved(getattr(ll.pte, rewrite)(ll.load(path, alone=True)).after, tmp_path)
    # If the rewrite gave the same bytes back, both claims hold already.
    if once != path.read_bytes():
        assert contents(ll.load(once)) == contents(ll.load(path, alone=True))
        assert saved(getattr(ll.pte, rewrite)(ll.load(once)).after, tmp_path) == once


def test_a_named_weight_that_moves_into_the_constants_keeps_its_bytes_and_its_alignment(tmp_path):
    before = ll.pte.extract_delegate_segments(ll.load(ll.sample("transformer_xnnpack.pte")), 4096).after
    after = ll.load(saved(ll.pte.deduplicate(before).after, tmp_path))
    [(start, size)] = rows(after.segments.query("role == 'constant'"), "offset_bytes", "size_bytes")
    assert after.named_data["offset_bytes"].between(start, start + size - 1).sum() == 1
    assert (after.named_data["offset_bytes"] % 4096 == 0).all()
    assert contents(after) == contents(before)


@each_in_corpus("executorch/pte/map_loop.pte")
def test_what_a_loop_reads_from_outside_lives_until_its_last_jump(path):
    [wanted] = expected(path)["methods"]
    [jump] = [step for step, name in enumerate(wanted["instructions"]) if name.startswith("jump_false")]
    inputs = ll.load(path, alone=True).memory().buffers.query("role == 'input'")
    assert rows(inputs, "first_step", "last_step") == [(0, jump)] * len(wanted["inputs"])


@each_in_corpus("executorch/pte/kv_cache.pte")
def test_state_lives_through_the_whole_method(path):
    [wanted] = expected(path)["methods"]
    state = ll.load(path, alone=True).memory().buffers.query("role == 'state'")
    assert rows(state, "size_bytes", "first_step", "last_step") == [
        (each["bytes"], 0, wanted["num_instructions"] - 1) for each in wanted["tensor_names"]
    ]


@each_program
def test_a_new_plan_is_sound_aligned_and_no_larger_than_the_exporters(path):
    after = ll.pte.replan_memory(ll.load(path, alone=True)).after
    sizes = [size for method in expected(path)["methods"] for size in method["non_const_buffer_sizes"][1:]]
    assert plan_findings(after) == []
    assert (after.tensors["offset_bytes"].dropna() % 16 == 0).all()
    assert (after.arenas["size_bytes"] <= sizes).all()


@each_in_corpus("executorch/pte/cnn_portable_naive_plan.pte")
def test_the_naive_plan_shrinks_to_the_exporters_best(path):
    after = ll.pte.replan_memory(ll.load(path, alone=True)).after
    assert (
        after.arenas["size_bytes"].tolist()
        == expected(path.with_name("cnn_portable.pte"))["methods"][0]["non_const_buffer_sizes"][1:]
    )
