"""What `optimize` gives without a runtime. The peer tests hold its results to the real one."""

import pickle
import shutil

import pytest
from click.testing import CliRunner

import lowerlens as ll
from edited import with_numbers
from lowerlens.cli import main
from lowerlens.formats.executorch.rewrites.draft import PteDraft


@pytest.fixture(scope="module")
def bert():
    return ll.pte.optimize(ll.sample("bert.pte"))


def doubles(program):
    contents = (each["content"] for each in PteDraft(program).tree["methods"][0]["values"])
    return [table.get("value", 0) for kind, table in contents if kind == "double"]


def flops_by_module(program):
    operations = program.layers().operations
    return operations[operations["flops"] > 0].groupby("module")["flops"].sum().to_dict()


def test_the_guard_goes_and_each_layer_is_two_calls(bert):
    assert {"aten::eq.Scalar_out", "aten::full_like.out"} <= set(bert.before.kernels["op"]) - set(
        bert.after.kernels["op"]
    )
    # Its three layers have two norms each, and one call comes before them.
    assert len(bert.after.delegates) == 3 * 2 + 1
    guards = bert.changes.query("pass_name == 'attention_guard' and change == 'replaced'")
    assert len(guards) == 3 and guards["module"].str.endswith("attention.self").all()
    assert "must now" not in bert.headline and bert.is_exact and bert.findings.empty


def test_a_result_keeps_its_modules_when_it_is_saved_and_loaded_again(bert, tmp_path):
    bert.after.save(tmp_path / "fast.pte")
    again = ll.load(tmp_path / "fast.pte", etrecord=tmp_path / "fast.etrecord")
    assert flops_by_module(again) == flops_by_module(bert.after) == flops_by_module(bert.before)
    assert not (again.findings["severity"] == "error").any() and again.memory().findings.empty
    with pytest.raises(ll.MismatchError):
        ll.load(tmp_path / "fast.pte", etrecord=ll.sample("bert.etrecord"))


def test_the_tours_traces_are_of_what_it_makes_today_and_show_only_a_gain(bert):
    """If not, record them again with make_models.py."""
    traces = [ll.load(path, program=bert) for path in ll.sample("optimized").iterdir()]
    for trace in traces:
        operations = trace.layers().operations
        assert set(operations["instruction"][operations["time_ns"].notna()]) == set(bert.after.instructions.index)
        assert operations["time_ns"].count() >= len(trace.ops)
        assert set(trace.findings["code"]) <= {"outside_delegate"}
    review = ll.review(ll.sample("bert.pte").parent / "bert.*.etdp.gz", traces)
    assert (review.verdict, review.passed) == ("improved", True)


def test_stored_indices_do_not_make_a_float_model_look_quantized(bert):
    assert "float_in_quantized" not in set(bert.after.findings["code"])


def test_a_program_and_its_record_are_written_both_or_neither(bert, tmp_path):
    (tmp_path / "fast.etrecord").write_text("mine")
    with pytest.raises(ll.FileError, match="already exists"):
        bert.after.save(tmp_path / "fast.pte")
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {"fast.etrecord": "mine"}


def test_a_second_time_finds_no_more_work_to_remove(bert):
    assert len(ll.pte.optimize(bert).after.instructions) == len(bert.after.instructions)


def test_the_view_has_the_changes_and_the_graph_of_each_side(bert):
    views = bert.show().views
    assert views["changes"].subject is bert
    before, after = (len(views[name].subject.steps) for name in ("graph before", "graph after"))
    assert (before, after) == (len(bert.before.schedule().steps), len(bert.after.schedule().steps))
    assert pickle.loads(pickle.dumps(bert)).headline == bert.headline


def test_passes_are_chosen_and_left_out_by_name(bert):
    assert set(ll.pte.optimize(bert.before, passes="copies").changes["pass_name"]) == {"copies"}
    assert "calls" in set(bert.changes["pass_name"]) - set(
        ll.pte.optimize(bert.before, skip="calls").changes["pass_name"]
    )
    for arguments, message in (({"skip": ["copy"]}, "no pass 'copy'"), ({"passes": "delegation"}, "exact=False")):
        with pytest.raises(ll.UsageError, match=message):
            ll.pte.optimize(bert.before, **arguments)


def test_an_inexact_result_names_the_backend_that_it_now_needs_and_stores_a_tied_weight_once():
    path = ll.sample("transformer_portable.pte")
    rewrite = ll.pte.optimize(path, exact=False)
    assert "must now also link XnnpackBackend" in rewrite.headline and not rewrite.is_exact
    assert rewrite.after.layout().regions["size_bytes"].sum() <= 1.01 * path.stat().st_size
    assert rewrite.after.layers().operations["flops"].sum() == rewrite.before.layers().operations["flops"].sum()


def test_a_method_with_branches_keeps_its_instructions_and_says_why():
    rewrite = ll.pte.optimize(ll.sample("cond.pte"))
    assert rewrite.after.instructions.equals(rewrite.before.instructions)
    assert "branches or loops" in rewrite.headline and list(rewrite.findings["code"]) == ["method_kept"]


def test_the_command_says_that_it_could_not_verify_and_writes_nothing_if_the_runtime_fails(tmp_path):
    source, out = shutil.copy(ll.sample("transformer_portable.pte"), tmp_path), tmp_path / "out.pte"
    command = ["optimize", source, "-o", str(out)]
    failed = CliRunner().invoke(main, [*command, "--command", "false {trace} {inputs} {debug_buffer}"])
    assert failed.exit_code == 2 and "nothing was written" in failed.output and not out.exists()
    unverified = CliRunner().invoke(main, [*command, "--no-verify"])
    assert unverified.exit_code == 0 and "Not verified" in unverified.output and out.exists()


def test_a_scaling_by_one_is_a_copy(bert):
    # Queries and keys are each scaled by the fourth root of a head's width.
    [factor] = {each for each in doubles(bert.before) if 0.1 < each < 1}
    changes = ll.pte.optimize(with_numbers(bert.before, factor, 1.0), passes="copies").changes
    assert (changes["before"] == "aten::mul.Scalar_out").sum() == 3 * 2
    assert "aten::mul.Scalar_out" not in set(bert.changes.query("pass_name == 'copies'")["before"])


def test_only_a_program_can_be_verified():
    with pytest.raises(ll.UsageError, match="ExecuTorch program"):
        ll.migraphx.replace_allocate(ll.load(ll.sample("migraphx_if.txt"))).verify()
