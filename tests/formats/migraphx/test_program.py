import json
import pickle
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lowerlens as ll
from common import ROOT, assert_same_frames, models_of, rows, sample
from lowerlens.base.model import recipe_of

SHAPE = "float_type, {2, 4}, {4, 1}"
TRANSPOSED = f"""module: "main"
x = @param:x -> {SHAPE}
@1 = allocate[shape={SHAPE},buf_type=nullopt] -> {SHAPE}
@2 = gpu::code_object[code_object=8,symbol_name=relu,global=8,local=8,](x,@1) -> {SHAPE}
@3 = transpose[permutation={{1, 0}}](@2) -> float_type, {{4, 2}}, {{1, 4}}
@4 = @return(@3)
"""


def each_line(edit):
    return lambda text: "".join(edit(line) + "\n" for line in text.splitlines())


@pytest.mark.parametrize(
    "paste",
    [
        each_line(lambda line: f"    {line}"),
        each_line(lambda line: f"> {line}"),
        each_line(lambda line: f"\x1b[32m{line}\x1b[0m"),
        each_line(lambda line: f"2026-01-05 10:00:00.123 [INFO] {line}"),
        lambda text: f"Here is mine:\n```text\n{text}```\nAny ideas?",
        lambda text: f"Running [ MIGraphX Version: 2.9.0 ]\nCompiling ...\n{text}Allocating params ...\n",
    ],
    ids=["indented", "quoted", "coloured", "log prefix", "fenced", "chatter"],
)
def test_pasted_ir_gives_the_same_program(paste):
    text = ll.sample("migraphx_if.txt").read_text()
    assert ll.load(paste(text).encode()).to_text() == text


def test_an_unreadable_line_is_reported_by_number_and_blocks_the_passes():
    program = ll.load(TRANSPOSED.replace("(x,@1) ->", "(x,@1 ->").encode())
    assert program.findings.set_index("code")["place"]["unreadable_line"] == "line 4"
    with pytest.raises(ll.LowerlensError, match="whole program"):
        ll.migraphx.replace_allocate(program)


def test_a_fragment_loads_with_a_finding():
    assert "undefined_name" in ll.load("\n".join(TRANSPOSED.splitlines()[3:]).encode()).findings["code"].tolist()


def test_a_returned_view_is_explained_and_the_release_decides_its_buffer():
    old, new = (ll.migraphx.replace_allocate(ll.load(TRANSPOSED.encode()), rocm=rocm) for rocm in ("6.1.2", "7.1.1"))
    assert "returned as output 0 through a transpose" in " ".join(old.changes["reason"])
    assert rows(old.after.outputs, "parameter_name", "buffer_shape_text", "views") == [
        ("main:#output_0", SHAPE, ("transpose",))
    ]
    assert "hip::copy" in new.after.instructions["op"].tolist()
    assert (old.after.offload_copy, new.after.rocm) == (False, "7.1.1")


@st.composite
def graphs(draw):
    """Kernels that read any earlier results, as text and as the tree of kernels behind the returned value."""
    lines, values = [f"x = @param:x -> {SHAPE}"], {"x": "x"}
    for kernel in range(draw(st.integers(1, 12))):
        inputs = draw(st.lists(st.sampled_from(list(values)), min_size=1, max_size=2))
        shape, at = f"float_type, {{{draw(st.integers(1, 300))}}}, {{1}}", len(lines)
        lines.append(f"@{at} = allocate[shape={shape},buf_type=nullopt] -> {shape}")
        lines.append(
            f"@{at + 1} = gpu::code_object[code_object=8,symbol_name=k{kernel},]({','.join(inputs)},@{at}) -> {shape}"
        )
        values[f"@{at + 1}"] = (f"k{kernel}", *(values[name] for name in inputs))
    return "\n".join(['module: "main"', *lines, f"@{len(lines)} = @return(@{len(lines) - 1})\n"]), values[
        f"@{len(lines) - 1}"
    ]


@given(graphs(), st.booleans())
def test_the_passes_keep_the_data_flow(graph, offload_copy):
    """Run the coloured program on a model of scratch, in which a byte holds the tree that last wrote it."""
    text, wanted = graph
    replaced = ll.migraphx.replace_allocate(ll.load(text.encode()), offload_copy)
    program = ll.migraphx.memory_coloring(ll.migraphx.dead_code_elimination(replaced)).after
    operands = program.operands.groupby("position")["name"].agg(list)
    places, memory = {"x": ["x"]}, {"x": "x"}

    def read(name):
        [tree] = {memory[byte] for byte in places[name]}
        return tree

    for position, name, op, attributes, offset, size in rows(
        program.instructions, "position", "name", "op", "attributes", "offset_bytes", "size_bytes"
    ):
        places[name] = range(offset, offset + size) if op == "load" else [name]
        if op == "gpu::code_object":
            *inputs, output = operands[position]
            assert not any(set(places[output]) & set(places[each]) for each in inputs)
            places[name] = places[output]
            memory |= dict.fromkeys(
                places[output], (attributes.split("symbol_name=")[1].rstrip(","), *map(read, inputs))
            )
    assert read(operands.iloc[-1][0]) == wanted


def test_a_log_says_what_each_pass_changed():
    log = sample("migraphx_passes.log")
    sizes = log.listings.query("whole")["instructions"].diff().dropna()
    assert (log.passes["added"] - log.passes["removed"]).tolist() == sizes.tolist()


def perf_report(milliseconds):
    lines = TRANSPOSED.splitlines()[1:-1]
    timed = "\n".join(f"{line}: {each}ms, 25%" for line, each in zip(lines, milliseconds, strict=True))
    return ll.load(f'module: "main"\n{timed}\n@4 = @return(@3)\n'.encode())


def test_perf_reports_have_a_timeline_and_review_like_traces():
    assert rows(perf_report([0.001, 0.002, 0.5, 0.003]).timeline().spans, "start_ns", "duration_ns")[2] == (
        3000,
        500_000,
    )
    sides = [[perf_report([0.001, 0.002, kernel * noise, 0.003]) for noise in (0.99, 1, 1.01)] for kernel in (0.5, 0.8)]
    assert rows(ll.review(*sides).ops.query("verdict != 'unchanged'"), "op", "verdict") == [("relu", "slower")]


BRANCHES = f"""module: "main"
c = @param:c -> bool_type, {{1}}, {{0}}
x = @param:x -> {SHAPE}
@2 = if(c), [then, else] -> [{SHAPE}]
@3 = get_tuple_elem[index=0](@2) -> {SHAPE}
@4 = @return(@3)

module: "then"
then:@0 = hip::allocate[shape={SHAPE}] -> {SHAPE}
then:@1 = gpu::code_object[symbol_name=relu,](x,then:@0) -> {SHAPE}
then:@2 = @return(then:@1)

module: "else"
else:@0 = hip::allocate[shape={SHAPE}] -> {SHAPE}
else:@1 = gpu::code_object[symbol_name=tanh,](x,else:@0) -> {SHAPE}
else:@2 = @return(else:@1)
"""


@pytest.mark.parametrize(("kernel", "name"), [("relu", "then:@1"), ("tanh", "else:@1")])
def test_a_span_of_a_nested_module_selects_that_very_step(kernel, name):
    timed = [f"{line}: 0.5ms, 13%" for line in BRANCHES.splitlines() if " -> " in line]
    report = ll.load("\n".join([BRANCHES, *timed]))
    views = report.show().views
    views["timeline"].selection = report.timeline().spans.query("op == @kernel").index.tolist()
    assert rows(views["schedule"].selected, "scope", "name", "instruction") == [(name, kernel, 1)]


def test_buffers_and_nested_steps_carry_the_place_of_their_instruction():
    program = ll.load(BRANCHES)
    assert rows(program.memory("else").buffers, "name", "method", "instruction") == [
        ("else:@0", "else", 0),
        ("else:@1", "else", 1),
    ]
    steps = rows(program.schedule().steps, "scope", "method", "instruction")
    assert sorted(steps) == sorted(rows(program.instructions, "name", "method", "position"))


@pytest.mark.parametrize("is_used", [False, True], ids=["fresh", "used"])
@pytest.mark.parametrize(
    "make",
    [
        lambda: ll.load(ll.sample("migraphx_views.mxr")),
        lambda: ll.load(ll.sample("migraphx_passes.log")),
        lambda: perf_report([0.1, 0.2, 0.3, 0.4]),
        lambda: ll.migraphx.memory_coloring(ll.migraphx.replace_allocate(ll.load(BRANCHES))),
        lambda: ll.load(ll.sample("migraphx_passes.log")).rewrite(),
    ],
    ids=["program", "log", "report", "passes", "pass of a log"],
)
def test_programs_logs_and_rewrites_pickle(make, is_used):
    original = make()
    if is_used:
        dict(original.frames)
        original.show().close()
    assert_same_frames(pickle.loads(pickle.dumps(original)), original)
    for model in [] if isinstance(original, ll.Rewrite) else models_of(original):
        assert_same_frames(pickle.loads(pickle.dumps(model)), model)


def test_an_unpickled_rewrite_still_chains_and_reruns():
    copy = pickle.loads(pickle.dumps(ll.migraphx.replace_allocate(ll.load(TRANSPOSED), rocm="6.1.2")))
    assert ll.migraphx.dead_code_elimination(copy).headline.startswith("2 passes")
    assert "hip::copy" in recipe_of(copy).rerun(rocm="7.1.1").after.to_text()


@pytest.mark.parametrize(
    ("call", "error", "argument"),
    [
        (lambda program, log: ll.migraphx.replace_allocate(TRANSPOSED), TypeError, "program"),
        (lambda program, log: ll.migraphx.dead_code_elimination(log), TypeError, r"program .*\.program\(listing\)"),
        (lambda program, log: ll.migraphx.replace_allocate(program, "6.1.2"), TypeError, "offload_copy"),
        (lambda program, log: ll.migraphx.replace_allocate(program, model="gpu"), TypeError, "model"),
        (lambda program, log: ll.migraphx.memory_coloring(program, model="gpu"), TypeError, "model"),
        (lambda program, log: ll.migraphx.memory_coloring(program, rocm=6.1), TypeError, "rocm"),
        (lambda program, log: ll.migraphx.memory_coloring(program, rocm="newest"), ValueError, "rocm"),
        (lambda program, log: ll.migraphx.AllocationModel("cpu"), TypeError, "needs_out_params"),
        (lambda program, log: ll.migraphx.AllocationModel(allocate=None), TypeError, "allocate"),
        (lambda program, log: ll.migraphx.AllocationModel(copy=""), ValueError, "copy"),
        (lambda program, log: ll.load(TRANSPOSED, aliases=["relu"]), TypeError, "aliases"),
        (lambda program, log: ll.load(TRANSPOSED, aliases={"relu": "last"}), TypeError, "aliases"),
        (lambda program, log: program.memory(0), TypeError, "part"),
        (lambda program, log: program.schedule("mian"), ValueError, "module"),
        (lambda program, log: program.save(None), TypeError, "path"),
        (lambda program, log: log.program("last"), TypeError, "listing"),
        (lambda program, log: log.program(999), ValueError, "listing"),
        (lambda program, log: log.rewrite([1]), TypeError, "listing"),
        (lambda program, log: log.rewrite(0), ValueError, "listing"),
    ],
)
def test_a_wrong_argument_is_named(call, error, argument):
    with pytest.raises(error, match=argument):
        call(ll.load(TRANSPOSED), sample("migraphx_passes.log"))


def test_numbers_from_a_frame_are_good_arguments():
    log = sample("migraphx_passes.log")
    number = log.passes["listing"].iloc[1]
    assert log.rewrite(number).call == f"log.rewrite({int(number)})"
    assert log.program(number).to_text() == log.rewrite(number).after.to_text()
    assert ll.load(TRANSPOSED, aliases={"gpu::code_object": np.int64(0)}).outputs["buffer"].tolist() == ["x"]


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        ({"inputs": ["nobody"]}, "'nobody'.*node '@1' of module 'main'"),
        ({"inputs": 3}, r"nodes\[1\]\.inputs"),
        ({"name": "load", "operator": {}}, "offset.*node '@1'"),
        ({"shape": {"type": "float_type", "lens": [2], "strides": []}}, "shape.*node '@1'"),
        ({"name": "@literal", "literal": {"shape": {"type": "float_type", "lens": [2], "strides": [1]}}}, "less data"),
    ],
)
def test_a_damaged_node_is_named(damage, said):
    shape = {"type": "float_type", "lens": [2], "strides": [1]}
    first = {"output": "x", "name": "@param", "shape": shape, "operator": {"parameter": "x"}, "inputs": []}
    nodes = [first, {"output": "@1", "name": "relu", "shape": shape, "inputs": ["x"], **damage}]
    with pytest.raises(ll.LowerlensError, match=said):
        ll.load(json.dumps({"version": 7, "modules": {"main": {"nodes": nodes}}}).encode())


def test_develop_is_used_only_when_asked_for_and_is_named_by_its_commit():
    program = ll.load(TRANSPOSED)
    assert program.rocm == "7.2.3"
    rocm = "develop-f729a52"
    rewrite = ll.migraphx.replace_allocate(program, rocm=rocm)
    assert rewrite.after.to_text() == ll.migraphx.replace_allocate(program).after.to_text()
    assert rewrite.after.rocm == ll.load(TRANSPOSED, rocm=rocm).rocm == rocm
    assert rewrite.headline.endswith("(ROCm develop-f729a52)")
    assert rewrite.after.summary()["rules of ROCm"].startswith("develop-f729a52 of 2026-05-29")
    assert "pull request 5108" in " ".join(rewrite.changes["reason"])
    assert set(rewrite.changes["method"]) == {"main"}


@pytest.mark.parametrize(
    "rocm", ["newest", "develop", "developer", "develop-06f775c", "6.9", "61.2", "7.23", "7.2.30", "3.0"]
)
def test_a_release_with_no_known_rules_is_refused(rocm):
    with pytest.raises(ValueError, match="develop-f729a52"):
        ll.migraphx.replace_allocate(ll.load(TRANSPOSED), rocm=rocm)


def all_passes(program, rocm=None):
    replaced = ll.migraphx.replace_allocate(program, rocm=rocm).after
    return ll.migraphx.memory_coloring(ll.migraphx.dead_code_elimination(replaced))


@pytest.mark.parametrize(
    ("case", "differing"),
    [
        ("rocm-6.1.2/chain", []),
        ("rocm-6.1.2/if_simple", []),
        ("rocm-6.1.2/huge_buffers", []),
        ("rocm-7.1.1/returned_view_of_view", ["6.2", "6.3", "6.4.4"]),
        ("rocm-7.1.1/many_returns", ["6.2", "6.3", "6.4.4", "7.0", "7.1.1", "7.2.2"]),
    ],
)
def test_a_finding_names_the_releases_that_fit_and_give_another_result(case, differing):
    text = (ROOT / "tests/data/golden/migraphx" / case / "before.txt").read_text()
    program = ll.load(text.replace(", target_id=0", ""))
    guessed = pickle.loads(pickle.dumps(all_passes(program)))
    asked = {rocm: all_passes(program, rocm).after for rocm in ("6.2", "6.3", "6.4.4", "7.0", "7.1.1", "7.2.2")}
    assert [rocm for rocm, after in asked.items() if after.to_text() != guessed.after.to_text()] == differing
    said = "".join(guessed.after.findings.query("code == 'release_ambiguous'")["message"])
    assert [rocm for rocm in asked if re.search(rf"(?<![0-9.]){re.escape(rocm)}", said)] == differing
    assert ("a different result" in guessed.headline) == bool(differing)
    assert "release_ambiguous" not in set(asked["6.2"].findings["code"])


@pytest.mark.parametrize(
    ("name", "rocm"), [("main:#output_10", "7.2.2"), ("main:#output_:00010", "7.2.3"), ("branch:#output_10", "6.4.4")]
)
def test_an_output_name_shows_the_newest_release_that_fits(name, rocm):
    assert ll.load(f"{name} = @param:{name} -> float_type, {{2}}, {{1}}\n@1 = @return({name})\n").rocm == rocm


def test_releases_whose_offsets_would_wrap_give_another_result():
    shape = f"int8_type, {{{3 * 2**30 + 1}}}, {{1}}"
    lines = [f"@{at} = hip::allocate[shape={shape}] -> {shape}" for at in range(2)]
    after = ll.migraphx.memory_coloring(ll.load("\n".join([*lines, "@2 = @return(@0,@1)"]))).after
    assert "a different result (6.2, 6.3)" in after.findings.set_index("code")["message"]["release_ambiguous"]


def test_a_file_that_no_release_fits_gets_the_newest_rules_and_a_finding():
    after = all_passes(ll.load(ROOT / "tests/data/golden/migraphx/develop-f729a52/debug_symbols/before.txt")).after
    assert after.rocm == "7.2.3"
    assert "newer_than_releases" in set(after.findings["code"])


def variable(name, *bounds):
    return {"type": "variable", "name": name, "constraints": [{"min": low, "max": high} for low, high in bounds]}


def applied(name, *children):
    nodes = [each if isinstance(each, dict) else {"type": "literal", "value": each} for each in children]
    return {"type": "op", "name": name, "children": nodes}


N, OLD_N = variable("n", (2, 8)), {"type": "sym", "name": "n", "min": 2, "max": 8}
OLD_SUM = {"type": "add", "constant": -1, "terms": [{"expr": OLD_N, "coeff": 2}]}


@pytest.mark.parametrize(
    ("formula", "text", "most"),
    [
        (N, "n[2..8]", 8),
        (variable("n", (1, 8), (2, 6)), "n[2..6]", 6),
        (variable("n", (4, 4)), "n", 4),
        ({"type": "variable", "name": "n"}, "n", None),
        (applied("*", 3, N), "3*n[6..24]", 24),
        (applied("+", N, -1), "n - 1[1..7]", 7),
        (applied("+", 10, applied("*", -1, N)), "10 - n[2..8]", 8),
        (applied("/", applied("+", N, 1), 2), "(n + 1)/2[1..4]", 4),
        (applied("min", N, 5), "min(n, 5)[2..5]", 5),
        (applied("sqrt", N), "sqrt(n)", None),
        (OLD_SUM, "2*n - 1[3..15]", 15),
        ({"type": "mul", "coeff": 3, "factors": [{"expr": OLD_N, "exp": 2}]}, "3*n*n[12..192]", 192),
        ({"type": "tdiv", "num": OLD_SUM, "den": {"type": "int", "value": 2}}, "(2*n - 1)/2[1..7]", 7),
    ],
)
def test_a_symbolic_dimension_prints_as_upstream_and_counts_at_its_largest(formula, text, most, tmp_path):
    one, three = ({"type": "literal", "value": value} for value in (1, 3))
    dimensions = [{"range": None, "optimals": None, "sym": each} for each in (formula, three)]
    shape = {"type": "float_type", "lens": [], "dynamic_dimensions": dimensions, "dyn_strides": [three, one]}
    node = {"output": "x", "name": "@param", "shape": shape, "operator": {"parameter": "x"}, "inputs": []}
    tree = {"version": 8, "migraphx_version": "2.16.0", "modules": {"main": {"name": "main", "nodes": [node]}}}
    program = ll.load(json.dumps(tree).encode())
    wanted = [(f"float_type, {{{text}, 3}}, {{3, 1}}", most and most * 3 * 4)]
    assert rows(program.instructions, "shape_text", "size_bytes") == wanted
    assert json.loads(ll.load(program.save(tmp_path / "a.mxr")).save(tmp_path / "a.json").read_text()) == tree
    # Text gives a size only where it shows the range.
    from_text = rows(ll.load(program.to_text()).instructions, "shape_text", "size_bytes")
    assert from_text == (wanted if "[" in text else [(wanted[0][0], None)])


def test_a_chain_of_unknown_operators_may_be_longer_than_python_recurses():
    lines = [f"@0 = allocate[shape={SHAPE}] -> {SHAPE}"]
    lines += [f"@{at + 1} = gpu::custom(@{at}) -> {SHAPE}" for at in range(1200)]
    after = ll.migraphx.replace_allocate(ll.load("\n".join(lines))).after
    assert after.outputs["parameter_name"].tolist() == ["main:#output_0"]


@pytest.mark.parametrize(("returned", "severity"), [("@7", "warning"), ("@7,@5", "error")])
def test_writing_over_an_if_result_is_an_error_only_if_it_is_read_afterwards(returned, severity):
    main = f"""module: "main"
scratch = @param:scratch -> int8_type, {{32}}, {{1}}
c = @param:c -> bool_type, {{1}}, {{0}}
x = @param:x -> {SHAPE}
@3 = load[offset=0,end=32](scratch) -> {SHAPE}
@4 = if(c,@3), [then] -> [{SHAPE}]
@5 = get_tuple_elem[index=0](@4) -> {SHAPE}
@6 = load[offset=0,end=32](scratch) -> {SHAPE}
@7 = gpu::code_object[symbol_name=exp,](@5,@6) -> {SHAPE}
@8 = @return({returned})

module: "then"
then:then:#output_0 = @param:then:#output_0 -> {SHAPE}
then:@1 = gpu::code_object[symbol_name=relu,](x,then:then:#output_0) -> {SHAPE}
then:@2 = @return(then:@1)
"""
    assert dict(rows(ll.load(main).findings, "code", "severity"))["if_result_overwritten"] == severity
