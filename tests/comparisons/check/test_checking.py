"""`check` passes only what the evidence shows to fit."""

import json
import shutil

import numpy as np
import pytest
from scipy import stats

import lowerlens as ll
from common import ROOT, cli, rows, sample, written_trace

BERT, TRACES = ll.sample("bert.pte"), ll.sample("candidate")
REPLAY = ["cp", TRACES / "mobilenet.{process}.etdp", "{trace}"]


def test_a_size_counts_the_data_file_to_the_byte():
    program = ll.sample("mlp_external.pte")
    size = program.stat().st_size + program.with_suffix(".ptd").stat().st_size
    assert [ll.check(program, max_size=most).passed for most in (size, size - 1)] == [True, False]
    assert ll.check(program.read_bytes(), max_size=size).limits["outcome"].tolist() == ["unknown"]


def test_ram_is_the_largest_figure_unless_a_set_up_is_named():
    most, least = (sample("bert.pte").ram(loader=loader).peak_bytes for loader in ("file", "flash"))
    assert not ll.check(BERT, max_ram=most - 1).passed
    named = ll.check(BERT, max_ram=least, loader="flash")
    assert (least < most, named.passed, named.findings["code"].tolist()) == (True, True, ["ram_near_ceiling"])


@pytest.mark.parametrize("name", ["mlp_coreml.pte", "migraphx_if.txt", "jax_dump"])
def test_a_lower_bound_can_fail_a_ceiling_but_not_pass_it(name):
    results = [cli("check", ll.sample(name), "--max-ram", most) for most in ("70GiB", "1")]
    assert [(each.exit_code, "at least" in each.output) for each in results] == [(2, True), (1, True)]


def test_a_plan_with_its_parameters_is_the_whole():
    executable = sample("jax_control_flow-cache")
    total = int(executable.allocations["size_bytes"].sum())
    assert [ll.check(executable, max_ram=most).passed for most in (total, total // 2)] == [True, False]


@pytest.mark.parametrize(("most", "outcome"), [("1.3ms", "passed"), ("1.1ms", "unknown"), ("0.8ms", "failed")])
def test_a_time_passes_only_if_its_interval_does(most, outcome):
    times = np.array([950_000, 1_000_000, 1_060_000])
    result = ll.check([written_trace([("add", int(each))], overhead=0) for each in times], max_time=most)
    reach = np.exp(stats.t.ppf(0.975, 2) * stats.sem(np.log(times)))
    [(low, high, found)] = rows(result.limits, "found_low", "found_high", "outcome")
    assert (low, high) == pytest.approx((times.mean() / reach, times.mean() * reach), rel=1e-3)
    assert (found, result.passed) == (outcome, outcome == "passed")


def test_one_process_or_its_copies_show_no_time(tmp_path):
    assert "One process" in ll.check(TRACES / "mobilenet.1.etdp", max_time="1s").headline
    copies = ll.check([shutil.copy(TRACES / "mobilenet.1.etdp", tmp_path / f"{at}.etdp") for at in "ab"], max_time="1s")
    assert (copies.limits["outcome"].tolist(), "identical times" in copies.headline) == (["unknown"], True)


def test_a_program_is_run_and_a_runner_without_outputs_holds_no_floor():
    settings = {"command": REPLAY, "processes": 3, "baseline": ll.sample("baseline/mobilenet.pte"), "min_sqnr_db": 0}
    result = ll.check(TRACES / "mobilenet.pte", max_time={"forward": "1s"}, **settings)
    assert (rows(result.limits, "limit", "outcome"), result.passed) == (
        [("time", "passed"), ("sqnr", "unknown")],
        False,
    )
    assert result.limits["found"][0] == ll.check(TRACES, max_time="1s").limits["found"][0]


def test_a_program_is_no_baseline_for_itself():
    program = TRACES / "mobilenet.pte"
    assert "same_program" in set(ll.check(program, min_sqnr_db=9, baseline=program, command=REPLAY).findings["code"])


@pytest.mark.parametrize(
    ("subject", "limits", "message"),
    [
        (BERT, {}, "nothing to check"),
        (BERT, {"max_time": {}}, "nothing to check"),
        (BERT, {"max_size": "5%"}, "must be an amount"),
        (BERT, {"max_ram": "1,5GB"}, "comma"),
        (BERT, {"max_time": "20"}, "such as 20ms"),
        (BERT, {"min_sqnr_db": 30}, "Give both"),
        (BERT, {"max_size": "1MB", "loader": "mmap"}, "is for max_ram"),
        (TRACES, {"max_time": {"decode": "1s"}}, "phases that ran are forward"),
        (TRACES, {"max_time": "1s", "tokens": 3}, "recorded already"),
        (ll.sample("migraphx_if.txt"), {"max_size": "1MB"}, "needs a .pte"),
        (ll.sample("migraphx_if.txt"), {"max_time": "1s"}, "cannot be run"),
    ],
)
def test_a_limit_that_cannot_be_meant_is_refused(subject, limits, message):
    with pytest.raises(ll.UsageError, match=message):
        ll.check(subject, **limits)


def test_a_cut_off_file_fits_nothing():
    with pytest.raises(ll.FormatError, match="cut off"):
        ll.check(BERT.read_bytes()[:-1000], max_size="1GB")


def test_every_form_has_the_table():
    result = ll.check(TRACES / "mobilenet.pte", max_size="100kB")
    assert (
        result.headline == f"Failed: the size is {(TRACES / 'mobilenet.pte').stat().st_size / 1e3:.0f} kB, over 100 kB"
    )
    document = json.loads(result.to_json())
    assert (document["format_version"], document["passed"], document["limits"][0]["bound"]) == (1, False, 1e5)
    assert "| size | failed |" in result.to_markdown()
    assert "at most 100 kB" in [text.get_text() for text in result.plot().axes[0].texts]
    (view := result.show()).selection = [0]
    assert view.selected["outcome"].tolist() == ["failed"]


def test_a_jax_step_says_what_it_was_compiled_for_and_what_fills_it():
    files = ll.sample("jax_sharded_training-cache"), ROOT / "tests/data/golden/xla/cpu012_conv-cache"
    gpu, cpu = (ll.check(each, max_ram="1KiB") for each in files)
    assert [each.limits["basis"][0].partition("plan ")[2] for each in (gpu, cpu)] == ["for one GPU", "for the CPU"]
    assert gpu.findings["message"].str.match("The peak is .* of saved activations").tolist() == [True]


def test_a_comparison_says_that_its_plans_are_for_the_cpu():
    gpu, cpu = ll.sample("jax_sharded_training-cache"), ROOT / "tests/data/golden/xla/cpu012_conv-cache"
    assert "a plan for the CPU" in ll.compare({"one": cpu, "other": cpu}).to_markdown()
    assert "for the CPU" not in ll.compare({"one": gpu, "other": gpu}).to_markdown()
