"""The memory plans of executables against XLA's own live ranges, its `memory_analysis()`, and XProf."""

import lowerlens as ll
from common import read_json
from corpus import each_in_corpus
from lowerlens.formats.xla.thunks.contents import ExecutableContents
from replaying import assert_replanning_keeps_every_value
from xla_dumps import assert_lifetimes_are_those_of


def compiled_programs(truth):
    programs = [each for each in read_json(truth)["programs"] if each["executable"]]
    return [(ll.load(truth.parent / each["executable"]), each) for each in programs]


def has_executable(truth):
    return any(each["executable"] for each in read_json(truth)["programs"])


def has_xprof_peak(truth):
    return any(each["executable"] and each["xprof_peak_bytes"] for each in read_json(truth)["programs"])


@each_in_corpus("jax/*/truth.json", keep=has_xprof_peak)
def test_the_peak_is_xprofs_to_the_byte(path):
    for executable, wanted in compiled_programs(path):
        assert executable.memory().arenas["peak_live_bytes"].sum() == wanted["xprof_peak_bytes"]


@each_in_corpus("jax/*/truth.json", keep=has_executable)
def test_a_compiled_program_reserves_what_xla_says_and_has_no_fault(path):
    for executable, wanted in compiled_programs(path):
        plan, constants = executable.memory(), executable.allocations.query("role == 'constant'")
        reserved = wanted["temp_bytes"] + wanted["argument_bytes"] + wanted["output_bytes"] - wanted["alias_bytes"]
        assert plan.arenas["size_bytes"].sum() - constants["size_bytes"].sum() == reserved
        assert set(executable.findings["code"]) <= {"saved_activations"}
        assert plan.findings.empty


def has_assignment(dump):
    return not dump.parent.name.startswith(("gpu008", "gpu009"))


@each_in_corpus("xla/*.dump/*-live-range.txt", keep=has_assignment)
def test_lifetimes_are_those_that_xla_dumped(path):
    wanted = read_json(path.parent.with_suffix(".expected.json"))
    assert_lifetimes_are_those_of(ll.load(path.parents[1] / wanted["file"]), path)


@each_in_corpus(
    "xla/?pu0*_control-cache", "xla/gpu012_fsdp-cache", "xla/gpu009_collectives-cache", "xla/gpu012_collectives.bin"
)
def test_a_new_plan_hands_every_read_the_same_values(path, monkeypatch):
    assert_replanning_keeps_every_value(ll.load(path))
    monkeypatch.setattr(ExecutableContents, "assigned", lambda contents: None)
    assert_replanning_keeps_every_value(ll.load(path))
