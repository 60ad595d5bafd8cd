"""HLO as it comes: in logs, over several lines, as a text proto, and under the names that XLA gives its dumps."""

import gzip
import re
import textwrap

import pytest
from google.protobuf import text_format
from pandas.testing import assert_frame_equal

import lowerlens as ll
from common import assert_same_frames, rows
from corpus import GOLDEN
from lowerlens.formats.xla.hlo.program import parse_proto

TEXT = """HloModule jit_f, is_scheduled=true, entry_computation_layout={(f32[4,8]{1,0})->f32[4,2]{1,0}}

%inner (a: f32[4,8], b: f32[8,2]) -> f32[4,2] {
  %a = f32[4,8]{1,0} parameter(0)
  %b = f32[8,2]{1,0} parameter(1)
  ROOT %dot = f32[4,2]{1,0} dot(%a, %b), lhs_contracting_dims={1}, metadata={op_name="jit(f)/up/dot_general"}
}

ENTRY %main (x: f32[4,8]) -> f32[4,2] {
  %x = f32[4,8]{1,0} parameter(0)
  %w = f32[8,2]{1,0} constant({...})
  ROOT %y = f32[4,2]{1,0} fusion(%x, %w), kind=kLoop, backend_config={"a":{"b":["}"]}}, calls=%inner
}
"""
REMARKS = ("step 3: loss 0.25", "loss = 0.5", "Compiling HloModule jit_g took 3 s", " 50%|###  | 1/2 [00:01<00:01]")


def prefixed(prefix, text=TEXT):
    return "".join(prefix.format(number) + line for number, line in enumerate(text.splitlines(True), 8))


def amid_remarks(text, prefix=""):
    return "".join(f"{line}\n{prefix}{REMARKS[at % 4]}\n" for at, line in enumerate(text.splitlines()))


OVER_LINES = TEXT.replace('{"a":{"b":["}"]}}', '{\n "a": {\n\n "b": [\n "}"\n ]\n }\n}').replace(", kind", ",\n kind")
RECOVERY = ', origin_recovery_table={\n{"y"}:{"z"},\n"\nHloModule m\n ENTRY e {\n p = f32[] parameter(0)\n }\n "\n}'
FORMS = {
    "from GitHub": prefixed("2026-12-01T10:00:00.{}Z [rank0]: "),
    "from glog": prefixed("I1201 10:00:00.{} 77 dump.cc:12] "),
    "coloured by word": re.sub(r"\w+", "\x1b[32m\\g<0>\x1b[0m", TEXT),
    "behind an unknown prefix": prefixed("<node {}> ~ "),
    "with line numbers": prefixed("{:6}\t"),
    "late in a log": "still starting up\n" * 5000 + prefixed("[1,0]<stdout>:"),
    "amid remarks": amid_remarks(TEXT),
    "amid another rank's remarks": amid_remarks(f"[rank0]: {TEXT}", "[rank1]: "),
    "after an error that quotes it": "Failed at:\n%x = f32[4,8]{1,0} parameter(0)\nx = load(path)\n" + TEXT,
    "with JSON over lines": OVER_LINES,
    "with a string over lines": TEXT.replace('{"a":{"b":["}"]}}', '"{\n \\"a\\": {\n },\n \\"b\\": 1\n}"'),
    "over lines and amid remarks": TEXT.replace(", calls=%inner", ",\nstep 3 done\n calls=%inner\nstep 4 done"),
    "with commas first": TEXT.replace(", calls", "\n , calls").replace(", is_scheduled", "\n, is_scheduled"),
    "broken at every comma": TEXT.replace(", ", ",\n    "),
    "broken at every comma, without percent signs": TEXT.replace(", ", ",\n    ").replace("%", ""),
    "with some percent signs": TEXT.replace("(%x, %w)", "(%x, w)"),
    "with a module in its header": TEXT.replace(", is_scheduled", f"{RECOVERY},\nis_scheduled"),
    "with comments": TEXT.replace("\n", " // a, b = c\n").replace("  %w", "/* not\n %v = f32[] add()\n*/\n  %w"),
    "with braces beside instructions": TEXT.replace("{\n  %", "{ %").replace("\n}", " }"),
    "with deep brackets": TEXT.replace(", calls", f", deep={'{' * 60}{'}' * 60}, calls"),
}


@pytest.mark.parametrize("text", FORMS.values(), ids=FORMS)
def test_a_module_reads_the_same_in_any_form(text):
    hlo = ll.load(text)
    assert hlo.findings.empty
    assert_same_frames(hlo, ll.load(TEXT))


def test_text_without_debug_info_says_how_to_get_it():
    text = "HloModule jit_f\n\nENTRY main {\n  x = f32[2] parameter(0)\n  ROOT y = f32[2] negate(x)\n}\n"
    assert ll.load(text).findings["message"].str.contains("debug_info=True").tolist() == [True]
    assert ll.load(text.replace("negate(x)", 'negate(x), metadata={op_name="jit(f)/neg"}')).findings.empty


def test_of_two_ranks_the_first_is_read_and_the_other_is_a_finding():
    ranks = prefixed("[rank0]:").splitlines(True), prefixed("[rank1]:", TEXT.replace("4", "6")).splitlines(True)
    hlo = ll.load("".join(one + other for one, other in zip(*ranks, strict=True)))
    assert hlo.instructions.equals(ll.load(TEXT).instructions)
    assert rows(hlo.findings, "code", "place") == [("several_modules", "line 2")]


@pytest.mark.parametrize(
    "line",
    [
        '%v = f32[4] negate(%x), metadata={op_name="',
        "%v = f32[4] negate(%x), sharding={",
        "%v = f32[4] negate(f32[4] negate(%x))",
        "%v = f32[4] negate(%x), dimensions={0} %u = f32[4] negate(%x)",
        "[4]{0} negate(%x)",
    ],
)
def test_a_damaged_line_is_a_finding_and_takes_no_other_with_it(line):
    hlo = ll.load(TEXT.replace("  %w", f"{line}\n  %w"))
    assert hlo.instructions.equals(ll.load(TEXT).instructions)
    assert rows(hlo.findings, "code", "place") == [("unreadable_line", "line 11")]


def test_a_constant_may_be_longer_than_a_line_but_nothing_else(monkeypatch):
    monkeypatch.setattr(ll.limits, "line_length", 200)
    values = "{" + ", ".join(["{ 0.123456789, -1.23456789e-05 }"] * 8) + "}"
    assert_same_frames(ll.load(TEXT.replace("{...}", values)), ll.load(TEXT))
    with pytest.raises(ll.LowerlensError, match="line_length"):
        ll.load(TEXT.replace("kLoop", "k" * 200))


def test_tuples_nest_as_deeply_as_the_limit_says(monkeypatch):
    def nested(depth):
        return ll.load(f"HloModule m\nENTRY e {{\n x = {'(' * depth}f32[3]{')' * depth} parameter(0)\n}}\n")

    assert nested(60).instructions["size_bytes"].tolist() == [12]
    with pytest.raises(ll.LowerlensError, match=r"limits\.depth"):
        nested(101)
    monkeypatch.setattr(ll.limits, "depth", 300)
    with pytest.raises(ll.LowerlensError, match="than protobuf can read"):
        nested(200)


PROTO = """name: "m" entry_computation_name: "e" entry_computation_id: 3
computations {
  name: "e" id: 3 root_id: 2
  instructions { name: "x" opcode: "parameter" id: 1 shape { element_type: BF16 dimensions: 16 } }
  instructions {
    name: "y" opcode: "tanh" id: 2 operand_ids: 1 shape { element_type: BF16 dimensions: [16] }
    frontend_attributes { map { key: "a" value: "HloModule n, " } }
  }
}
"""


@pytest.mark.parametrize(
    "text", [PROTO, f"# A comment.\nhlo_module {{\n{textwrap.indent(PROTO, '  ')}}}\n", prefixed("[rank0]: ", PROTO)]
)
def test_a_text_proto_is_hlo(text):
    assert rows(ll.load(text).instructions, "op", "size_bytes", "operands") == [
        ("parameter", 32, ()),
        ("tanh", 32, ("x",)),
    ]


def test_an_error_in_a_long_line_of_a_text_proto_is_short():
    with pytest.raises(ll.FormatError, match=r"damaged \(\d+:\d+") as caught:
        ll.load(f'{PROTO} name: "{"x" * 10_000}" id: none\n')
    assert len(str(caught.value)) < 500


def test_a_text_proto_keeps_its_buffer_assignment():
    [path] = (GOLDEN / "jax/dump/dump").glob("*after_optimizations.hlo.pb")
    text = text_format.MessageToString(parse_proto(path.read_bytes()))
    assert ll.load(text).memory().buffers.equals(ll.load(path).memory().buffers)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (PROTO[:-30], "text proto that is cut off"),
        ('hlo_module { name: "m" }', "without any instruction"),
        (f"hlo {{ hlo_module {{ {PROTO} }} }}", "HloSnapshot"),
        ('planes {\n id: 1 name: "/host:CPU" }', "XSpace"),
        ("buffer_allocations { index: 0 size: 64 }", "buffer assignment"),
        ('node { name: "x" op: "Placeholder" }', "TensorFlow graph"),
        ('name: "net"\nlayer { type: "ReLU" }', "text proto that is neither"),
        ("hlo_module_config { replica_count: 1 }", "text proto that is neither"),
    ],
)
def test_another_text_proto_is_refused_by_name(text, reason):
    with pytest.raises(ll.LowerlensError, match=reason):
        ll.load(f"{text}\n")


def dump_of(folder, *names):
    for name in names:
        (folder / name).write_bytes(gzip.compress(TEXT.encode()) if name.endswith(".gz") else TEXT.encode())
    return sorted(rows(ll.load(folder).programs, "module_name", "stages"))


@pytest.mark.parametrize("stamp", ["", "1767261600123456."])
@pytest.mark.parametrize("tag", ["", ".cl_854318611"])
@pytest.mark.parametrize("name", ["jit_f", "jit_Model.encode", "SyncTensorsGraph.1234"])
def test_a_dumped_file_has_its_module_and_stage_whatever_else_is_in_its_name(tmp_path, stamp, name, tag):
    stages = ("before_optimizations", "0003.simplify.after_cse.before_dce", "sm_9.0a_gpu_after_optimizations")
    files = (f"{stamp}module_0002.{name}{tag}.{stage}.txt" for stage in stages)
    assert dump_of(tmp_path, *files) == [(name, stages)]


def test_a_file_whose_name_was_too_long_for_the_module_stays_with_it(tmp_path):
    files = ("module_0002.jit_f.before_optimizations.txt", "module_0002.0003.simplify.after_cse.before_dce.txt.gz")
    assert dump_of(tmp_path, *files) == [("jit_f", ("before_optimizations", "0003.simplify.after_cse.before_dce"))]


def test_two_runs_with_time_stamps_are_not_mixed(tmp_path):
    first, last = "before_optimizations", "cpu_after_optimizations"
    files = (f"{stamp}.module_0000.jit_f.{stage}.txt" for stamp, stage in ((10, first), (11, last), (20, first)))
    assert dump_of(tmp_path, *files) == [("jit_f", (first,)), ("jit_f", (first, last))]


@pytest.mark.parametrize("batch", [1, 2, 4])
def test_instructions_are_the_same_in_batches_of_any_size(batch, monkeypatch):
    whole = ll.load(TEXT).instructions
    monkeypatch.setattr("lowerlens.formats.xla.hlo.tables._BATCH", batch)
    assert_frame_equal(ll.load(TEXT).instructions, whole)
