"""HLO text, protos and dumps: their forms, their modules, and why a copy is there."""

import gzip
import re
import shutil
import textwrap

import pytest

import lowerlens as ll
from common import assert_same_frames, rows, sample
from corpus import GOLDEN
from lowerlens.wire.protos import first_field

TEXT = gzip.decompress(ll.sample("jax_mlp.hlo.txt.gz").read_bytes()).decode()
PASTES = {
    "fenced, amid words": lambda text: f"It prints this:\n```\n{text}```\nAny idea why?\n",
    "quoted": lambda text: textwrap.indent(text, "> "),
    "with a logger's prefix": lambda text: "I0102 12:00:00 train.py:7] " + text.replace("\n", "\r\n"),
    "as a notebook shows a string": lambda text: repr(text) + "\n",
    "wrapped at blanks": lambda text: re.sub(r"(?m)^(  .*?,) (metadata=)", r"\1\n      \2", text),
    "without percent signs": lambda text: text.replace("%", ""),
}


@pytest.mark.parametrize("paste", PASTES.values(), ids=PASTES)
def test_a_paste_gives_the_frames_of_the_file(paste):
    assert paste(TEXT) != TEXT
    assert_same_frames(ll.load(paste(TEXT)), sample("jax_mlp.hlo.txt.gz"))


def test_a_few_lines_load_and_say_what_they_lack():
    hlo = ll.load(
        "  %a = f32[2,3]{1,0} add(f32[2,3]{1,0:T(8,128)} %x, f32[2,3]{1,0} %x)\n  ...\n  %b = bf16[<=4] negate(%a)\n"
    )
    assert rows(hlo.instructions, "name", "size_bytes", "operands") == [("a", 24, ()), ("b", 8, ("a",))]
    assert rows(hlo.findings, "code", "place") == [
        ("unreadable_line", "line 2"),
        ("undefined_name", "line 1"),
        ("fragment", None),
    ]
    assert "several_modules" in ll.load(TEXT + TEXT).findings["code"].tolist()


def test_a_proto_loads_with_its_buffer_assignment_or_as_a_bare_module():
    [path] = (GOLDEN / "jax/dump/dump").glob("*after_optimizations.hlo.pb")
    whole, bare = ll.load(path), ll.load(first_field(memoryview(path.read_bytes()), 1))
    assert bare.instructions.equals(whole.instructions)
    assert "params['params']['first']['kernel']" in whole.memory().buffers["name"].tolist()
    with pytest.raises(ll.LowerlensError, match="--xla_dump_to"):
        bare.memory()
    with pytest.raises(ll.LowerlensError, match="cut off"):
        ll.load(path.read_bytes()[:9000])


def test_what_is_not_hlo_is_refused_with_the_way_to_get_it():
    with pytest.raises(ll.LowerlensError, match=r"is StableHLO.*lowered.compile\(\).as_text\(\)"):
        ll.load(GOLDEN / "jax/dump/lowered.stablehlo.txt")
    with pytest.raises(ll.LowerlensError, match="Load the folder"):
        ll.load(next(ll.sample("jax_dump").glob("*assignment.txt")))


def module(body, header="", before=""):
    return ll.load(f"HloModule jit_f, is_scheduled=true{header}\n{before}\nENTRY main {{\n{body}\n}}\n")


LOOP = """
body {
  state = (f32[8], f32[8]) parameter(0)
  carried = f32[8] get-tuple-element(state), index=0
  kept = f32[8] get-tuple-element(state), index=1
  sum = f32[8] add(carried, kept)
  ROOT next = (f32[8], f32[8]) tuple(sum, kept)
}
test {
  tested = (f32[8], f32[8]) parameter(0)
  ROOT go = pred[] constant(true)
}
"""
LOOPED = """
  start = (f32[8], f32[8]) tuple(c, x)
  loop = (f32[8], f32[8]) while(start), condition=test, body=body, backend_config={"known_trip_count":{"n":"5"}}
  ROOT out = f32[8] negate(%loop#0)
"""
X, DONATED = 'x = f32[8] parameter(0), metadata={op_name="x"}\n', ", input_output_alias={ {}: (0, {}, may-alias) }"


@pytest.mark.parametrize(
    ("body", "header", "wanted"),
    [
        (
            "x = f32[2,4]{1,0} parameter(0)\nc = f32[2,4]{0,1} copy(x)\nn = f32[2,4]{0,1} negate(c)",
            "",
            ("layout", "x", ("n",)),
        ),
        (X + "c = f32[8] copy(x)" + LOOPED, "", ("not_donated", "x", ("loop{0}",))),
        (X + "ROOT c = f32[8] copy(x)", "", ("not_donated", "x", ("output 0",))),
        (X + "c = f32[8] copy(x)\nROOT n = f32[8] reverse(c)", DONATED, ("donated", "x", ("n",))),
        (X + "n = f32[8] negate(x)\nc = f32[8] copy(n)" + LOOPED, "", ("loop_carry", "n", ("loop{0}",))),
        (
            X + "n = f32[8] negate(x)\nc = f32[8] copy(n)\nu = f32[8] dynamic-update-slice(c, x)",
            "",
            ("in_place", "n", ("u",)),
        ),
        (
            X + "n = f32[8] negate(x)\nc = f32[8] copy(n)\nt = (f32[8], f32[8]) tuple(n, c)",
            "",
            ("output", "n", ("output 1",)),
        ),
        (X + 'c = f32[8] transpose(x), metadata={op_name="jit(f)/transpose"}', "", ("transpose", "x", ("output 0",))),
        (X + 'c = f32[8] transpose(x), metadata={op_name="jit(f)/dot_general"}', "", ("layout", "x", ("output 0",))),
        (X + "c = f32[8] copy(x)\nn = f32[8] negate(c)", "", (None, "x", ("n",))),
    ],
)
def test_a_copy_has_the_cause_that_the_file_shows(body, header, wanted):
    assert rows(module(body, header, LOOP).copies, "cause", "producer", "consumers") == [wanted]


def test_a_loop_is_weighed_by_its_trips_and_waits_for_what_it_is_given():
    schedule = module(X + "c = f32[8] copy(x)" + LOOPED, "", LOOP).schedule()
    assert rows(schedule.steps, "name", "parent", "repeat") == [
        ("c", None, 1),
        ("loop", None, 1),
        ("sum", 1, 5),
        ("out", None, 1),
    ]
    assert rows(schedule.edges, "source_step", "target_step", "kind") == [(0, 1, "data"), (1, 3, "data")]


def test_the_short_form_of_an_asynchronous_op_is_written_out():
    hlo = module(
        X + "s = ((f32[8]), f32[2]) reduce-scatter-start(x)\nn = f32[8] negate(x)\nd = f32[2] reduce-scatter-done(s)"
    )
    assert sorted(hlo.instructions["op"]) == [
        "async-done",
        "async-start",
        "negate",
        "parameter",
        "parameter",
        "reduce-scatter",
    ]
    assert rows(hlo.schedule().steps, "kind", "lane", "awaits") == [
        ("collective", "communication", None),
        ("kernel", "main", None),
        ("control", "main", 0),
    ]


NNX = """
FileNames
1 "train.py"
2 "/env/site-packages/flax/nnx/transforms/compilation.py"
3 "/env/site-packages/flax/nnx/nn/linear.py"
FunctionNames
1 "Trainer.__call__"
2 "JitFn.__call__"
3 "f"
4 "Block.__call__"
5 "Linear.__call__"
FileLocations
1 {file_name_id=1 function_name_id=1 line=40}
2 {file_name_id=2 function_name_id=2 line=130}
3 {file_name_id=1 function_name_id=3 line=30}
4 {file_name_id=1 function_name_id=4 line=12}
5 {file_name_id=3 function_name_id=5 line=400}
StackFrames
"""


@pytest.mark.parametrize("too_high", [0, 1])
def test_without_scopes_the_classes_on_the_stack_are_the_modules(too_high):
    frames = "".join(f"{n} {{file_location_id={n} parent_frame_id={n - 1 + too_high}}}\n" for n in range(1, 6))
    body = """
      w = f32[8,8] parameter(0), metadata={op_name="model.states[0][0]"}
      c = f32[8,8] copy(w)
      d = f32[8,8] dot(c, c), lhs_contracting_dims={1}, metadata={op_name="jit(f)/jvp()/dot_general" stack_frame_id=5}
      g = f32[8,8] negate(d), metadata={op_name="jit(f)/transpose(jvp())/neg" stack_frame_id=4}
      u = f32[8,8] add(w, g), metadata={op_name="jit(f)/add" stack_frame_id=3}
    """
    layers = module(body, "", NNX + frames).layers()
    assert rows(layers.operations, "module", "module_from", "stage", "source") == [
        ("Block/Linear", "consumer", "forward", "train.py:12"),
        ("Block/Linear", "stack", "forward", "train.py:12"),
        ("Block", "stack", "backward", "train.py:12"),
        (None, None, None, "train.py:30"),
    ]
    assert rows(layers.modules.tail(1), "module", "weight_bytes", "flops") == [("Block/Linear", 256, 1024)]


def test_a_dump_lists_its_programs_and_two_builds_or_stages_can_be_diffed():
    dump = sample("jax_dump")
    narrow, wide = (dump.program(name) for name in dump.programs.sort_values("program_id")["program"])
    assert narrow.instructions.equals(sample("jax_mlp.hlo.txt.gz").instructions)
    saved = [
        each.memory().peak_by_module.query("saved and module == 'layers/mlp'")["size_bytes"].sum()
        for each in (narrow, wide)
    ]
    # Two stacks of 4 layers by 256 tokens gain 128 floats each.
    assert saved[1] - saved[0] == 2 * 4 * 256 * 128 * 4
    changes = ll.diff(narrow, wide).changes
    assert changes["reason"].str.contains("f32[256, 128] to f32[256, 256]", regex=False).any()
    grown = changes.query("subject == 'buffer' and change == 'grew'").set_index("name")
    assert rows(grown.loc[["params['layers']['mlp']['up']"]], "change_bytes") == [(4 * 64 * 128 * 4,)]
    assert set(grown["module"]) == {"layers/mlp"} and grown.index.str.startswith("saved").any()
    assert ll.diff(dump, ll.sample("jax_dump")).changes.empty
    stages = ll.diff(dump.program(stage="before_optimizations"), dump.program(stage="after_optimizations")).changes
    assert stages.query("subject == 'op' and change == 'added'")["name"].str.contains("fusion").any()
    assert set(stages["subject"]).isdisjoint({"memory", "peak", "buffer"})
    with pytest.raises(ll.LowerlensError, match=r"no name 'jit_f'. This file has 'jit_train_step\("):
        dump.program("jit_f")


def test_a_damaged_file_of_a_dump_is_a_finding_and_the_rest_loads(tmp_path):
    folder = shutil.copytree(ll.sample("jax_dump"), tmp_path / "dump")
    first, second = sorted(folder.glob("*after_optimizations.txt"))
    first.write_text("HloModule jit_tr")
    listing = second.with_name(f"{second.stem}-buffer-assignment.txt")
    listing.write_bytes(listing.read_bytes()[:-40])
    dump = ll.load(folder)
    assert sorted(dump.findings.query("severity != 'note'")["code"]) == ["unreadable_line", "unreadable_program"]
    assert len(dump.memory().buffers)


def test_a_product_that_xla_merged_is_shared_by_the_sizes_of_its_weights():
    body = """
      x = f32[4,8] parameter(0), metadata={op_name="x"}
      e = f32[8,8] parameter(1), metadata={op_name="net.stem.kernel"}
      q = f32[8,24] parameter(2), metadata={op_name="net.attn.q.kernel"}
      k = f32[8,8] parameter(3), metadata={op_name="net.attn.k.kernel"}
      h = f32[4,8] dot(x, e), lhs_contracting_dims={1}, metadata={op_name="jit(f)/dot_general"}
      both = f32[8,32] concatenate(q, k), dimensions={1}
      d = f32[4,32] dot(h, both), lhs_contracting_dims={1}, metadata={op_name="jit(f)/dot_general"}
    """
    hlo = module(body)
    assert rows(hlo.layers().operations.query("op == 'd'"), "node", "module", "flops") == [
        (None, "attn", 0),
        (0, "attn/q", 2 * 4 * 8 * 24),
        (1, "attn/k", 2 * 4 * 8 * 8),
    ]
    assert hlo.schedule().steps["module"].tolist() == ["stem", "attn", "attn"]
