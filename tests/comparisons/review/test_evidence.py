"""A review as a gate: what it must not pass, what it must name, and its exit statuses."""

import gzip
import json
import os
import shutil
import subprocess
import sys

import pytest

import lowerlens as ll
from common import cli, rows, written_trace

MODEL = [(f"op{at}.out", 100_000 + 10_000 * at) for at in range(10)]


def traces(speeds=(0.99, 1, 1.012), ops=MODEL):
    return [written_trace([(name, time * speed) for name, time in ops]) for speed in speeds]


def folder(path, contents, **others):
    path.mkdir()
    for name, data in ({f"{at}.etdp": each for at, each in enumerate(contents)} | others).items():
        (path / name).write_bytes(data)
    return path


BASE = traces((0.995, 1.001, 1.01))


@pytest.mark.parametrize(
    ("candidate", "code"),
    [
        (traces(ops=MODEL[:6]), "run_incomplete"),
        (traces(ops=[(f"other{at}.out", 9000) for at in range(10)]), "unrelated_models"),
        (traces((0.00099, 0.001, 0.00101)), "other_clock"),
        ([written_trace([(name, 0) for name, _ in MODEL], runs, overhead=0) for runs in (4, 5, 6)], "no_times"),
        ([*traces(), *traces([1], [("other.out", 1_450_000)])], "mixed_side"),
    ],
)
def test_evidence_that_does_not_fit_is_not_judged(candidate, code, tmp_path):
    review = ll.review(BASE, candidate, budgets={"time": "50%"})
    assert (review.verdict, review.passed) == ("inconclusive", False)
    assert code in set(review.findings.query("severity == 'error'")["code"])
    assert not ll.Review.from_json(review.to_json().encode()).passed
    assert cli("review", folder(tmp_path / "old", BASE), folder(tmp_path / "new", candidate)).exit_code == 2


def test_two_builds_with_few_ops_in_common_are_judged_if_their_programs_are_of_one_model():
    review = ll.review(ll.sample("mobilenet_portable.etdp"), ll.sample("mobilenet_xnnpack.etdp"))
    assert set(review.findings["code"]) == {"weak_evidence"}


def test_a_program_beside_the_traces_that_is_another_or_is_cut_off_does_not_pass(tmp_path):
    new = shutil.copytree(ll.sample("baseline"), tmp_path / "new")
    (new / "mobilenet.pte").write_bytes(ll.sample("tagger.pte").read_bytes())
    assert "companion_refused" in set(ll.review(ll.sample("baseline"), new).findings["code"])
    assert cli("review", ll.sample("baseline"), new).exit_code == 2
    (new / "mobilenet.pte").write_bytes(ll.sample("baseline/mobilenet.pte").read_bytes()[:100_000])
    assert not ll.review(ll.sample("baseline"), new).passed
    for compare, old, cut in ((ll.review, "baseline", new), (ll.diff, "baseline/mobilenet.pte", new / "mobilenet.pte")):
        with pytest.raises(ll.LowerlensError, match="cut off"):
            compare(ll.sample(old), cut, budgets={"size": "0"})


def test_every_file_that_is_passed_over_is_named_everywhere(tmp_path):
    new = folder(tmp_path / "new", traces(), **{"notes.md": b"Recorded at night."})
    (new / "older").mkdir()
    review = ll.review(BASE, new)
    page = review.to_html(tmp_path / "review.html").read_text()
    text = cli("review", folder(tmp_path / "old", BASE), new).output
    assert review.passed
    assert all("notes.md, older" in each for each in (text, review.to_markdown(), review.to_json(), page))


@pytest.mark.parametrize(
    ("name", "data"), [("3.etdp.gz", gzip.compress(BASE[0])[:200]), ("3.etdp", b""), ("x.bin", BASE[0][:300])]
)
def test_a_damaged_trace_in_a_folder_stops_the_review(name, data, tmp_path):
    with pytest.raises(ll.LowerlensError, match=name):
        ll.review(BASE, folder(tmp_path / "new", traces(), **{name: data}))


def report(speed, count=4, total=True):
    lines = [f"@{at} = gpu::op{at}() -> float_type, {{4}}, {{1}}: {speed}ms, 25%" for at in range(count)]
    return "\n".join([*lines, "", *([f"Total time: {4 * speed}ms", ""] if total else [])]).encode()


def test_a_perf_report_that_ends_early_lacks_a_time_or_is_empty_does_not_pass(tmp_path):
    whole = [report(speed) for speed in (0.99, 1, 1.01)]
    assert ll.review(whole, [report(speed) for speed in (0.98, 1.002, 1.02)]).passed
    assert not ll.review(whole, [report(speed, 3, False) for speed in (0.99, 1, 1.01)]).passed
    assert not ll.review(whole, [each.replace(b"{1}: ", b"{1}: nanms ", 1) for each in whole]).passed
    new = folder(tmp_path / "new", [], **{"perf1.txt": report(0.98), "perf2.txt": report(1.02), "perf3.txt": b""})
    assert rows(ll.review(whole, new).findings.query("severity == 'error'"), "place") == [("perf3.txt",)]


@pytest.mark.parametrize(
    ("speeds", "budget", "verdict", "status"),
    [
        ((3, 5), "5%", "regressed", 1),
        ((1.15, 2.2), "5%", "inconclusive", 1),
        ((19,), "5%", "inconclusive", 1),
        ((0.98, 1.02, 1.05), "5%", "unchanged", 0),
        # It seems over its budget, and may be within it.
        ((0.95, 1.1, 1.13), "5%", "unchanged", 2),
        # It seems within its budget, and may be over it.
        ((1.27, 1.3, 1.33), "32%", "regressed", 2),
        ((1.27, 1.3, 1.33), "45%", "regressed", 0),
        ((1.0, 1.15, 1.2), "15%", "inconclusive", 2),
        ((1.0, 1.15, 1.2), "60%", "inconclusive", 0),
        ((1,), "60%", "inconclusive", 2),
        ((1, 1.02, 2, 2.01, 2.02), None, "inconclusive", 2),
    ],
)
@pytest.mark.slow
def test_a_review_passes_or_fails_only_where_that_is_sure(speeds, budget, verdict, status, tmp_path):
    sides = folder(tmp_path / "old", BASE), folder(tmp_path / "new", traces(speeds))
    review = ll.review(*sides, budgets=budget and {"time": budget})
    assert (review.verdict, review.passed) == (verdict, status == 0)
    assert ("over its budget" in review.to_markdown()) == (status == 1)
    assert review.to_markdown().startswith("**Not passed. ") == (status == 1)
    assert ("within its budget" in review.to_markdown()) == (status == 0)
    options = ["--time-budget", budget] if budget else []
    assert cli("review", *sides, *options).exit_code == status
    assert cli("review", *sides, *options, "--allow-inconclusive").exit_code == status % 2


def test_a_slow_majority_is_not_left_out():
    assert ll.review(BASE, traces((1, 1.01, 2, 2.01, 2.02))).processes["used"].all()


@pytest.mark.parametrize(
    ("given", "allowed"),
    [
        (".5%", 0.005),
        ("0.5 %", 0.005),
        ("64kb", 64_000),
        ("64 KiB", 65_536),
        ("1.5MB", 1_500_000),
        ("4096", 4096),
        (0, 0),
    ],
)
def test_a_budget_of_bytes_is_read_as_meant(given, allowed):
    old, new = ll.sample("baseline/mobilenet.pte"), ll.sample("candidate/mobilenet.pte")
    whole = old.stat().st_size if "%" in str(given) else 1
    assert ll.diff(old, new, budgets={"size": given}).budgets["allowed"].item() == pytest.approx(allowed * whole)


@pytest.mark.parametrize("given", ["200us", "200\u00b5s", "200\u03bcs", ".2 MS", "+0.0002s"])
def test_a_budget_of_time_is_read_as_meant(given):
    assert ll.review(BASE, traces(), budgets={"time": given}).budgets["allowed"].item() == pytest.approx(200_000)


@pytest.mark.parametrize(
    "given", ["0,5%", "1,000", "0.05", 0.05, "1.0", "0.5B", "0 parsecs", "64k", "-1%", "9" * 400, ""]
)
def test_a_budget_that_could_mean_two_things_is_refused(given):
    with pytest.raises(ll.LowerlensError, match="size budget must be"):
        ll.diff("unread", "unread", budgets={"size": given})


@pytest.mark.parametrize("event", ["[Accelerator (execute) time (cycles)]", "+EthosUBackend::execute()NPU"])
def test_a_budget_in_seconds_needs_the_length_of_a_tick_where_cycles_are_counted(event):
    def side(speeds):
        writers = [ll.etdump.Writer() for _ in speeds]
        for writer, end in zip(writers, (int(10**6 * each) for each in speeds), strict=True):
            for _ in range(4):
                writer.block("Execute")
                (writer.log_delegate if event[0] == "[" else writer.log_profile)(
                    event.strip("[]"), 0, end, instruction=0
                )
                writer.log_profile("DELEGATE_CALL", 0, end, instruction=0)
                writer.log_profile("Method::execute", 0, end)
        return [writer.to_bytes() for writer in writers]

    sides = side((0.99, 1, 1.01)), side((1.49, 1.5, 1.51))
    with pytest.raises(ll.LowerlensError, match="counts cycles"):
        ll.review(*sides, budgets={"time": "1ms"})
    assert ll.review(*sides, budgets={"time": "60%"}).passed
    assert ll.review(*sides, budgets={"time": "1ms"}, ns_per_tick=1).passed
    assert not ll.review(*sides, budgets={"time": "1ms"}, ns_per_tick=5).passed


@pytest.mark.posix
def test_one_program_cannot_stand_for_both_sides_of_a_budget(tmp_path):
    for process, name in enumerate(("model.1", "model.2", "model_new.1"), 1):
        shutil.copyfile(ll.sample("baseline") / f"mobilenet.{process}.etdp", tmp_path / f"{name}.etdp")
    program = shutil.copyfile(ll.sample("baseline/mobilenet.pte"), tmp_path / "model.pte")
    review = ll.review(
        tmp_path / "model.*.etdp", tmp_path / "model_new.*.etdp", budgets={"memory": "0"}, allow_inconclusive=True
    )
    assert "same_program" in set(review.findings["code"])
    assert not review.passed
    (tmp_path / "link.pte").symlink_to(program)
    assert cli("diff", program, tmp_path / "link.pte", "--size-budget", "0").exit_code == 2
    assert cli("diff", program, ll.sample("baseline/mobilenet.pte"), "--size-budget", "0").exit_code == 0


def test_a_listing_that_lacks_lines_meets_no_budget():
    whole = ll.sample("migraphx_resnet.txt").read_text()
    lines = whole.splitlines(keepends=True)
    diff = ll.diff(whole, "".join(lines[:20] + lines[30:]), budgets={"memory": "50%"})
    assert not diff.budgets["exceeded"].any()
    assert not diff.passed


def process(runs):
    """Each run is a list of (name, nanoseconds)."""
    writer, now = ll.etdump.Writer(), 0
    for ops in runs:
        writer.block("Execute")
        start = now
        for instruction, (name, duration) in enumerate(ops):
            for event in (f"native_call_{name}", "OPERATOR_CALL"):
                writer.log_profile(event, now, now + int(duration), instruction=instruction)
            now += int(duration)
        writer.log_profile("Method::execute", start, now)
    return writer.to_bytes()


def scaled(factor, ops=MODEL):
    return [(name, time * factor) for name, time in ops]


def test_long_runs_among_short_ones_are_judged_by_themselves():
    def side(long):
        return [process([scaled(long * speed), *[scaled(speed)] * 8] * 3) for speed in (0.99, 1, 1.011)]

    review = ll.review(side(100), side(130), budgets={"time": "10%"})
    assert rows(review.phases, "phase", "verdict") == [("long run", "regressed"), ("run", "unchanged")]
    assert rows(review.budgets, "phase", "exceeded") == [("long run", True)]


def test_a_method_that_one_side_did_not_run_is_not_judged():
    second = [("softmax.out", 50_000), ("mm.out", 90_000)]
    both = [process([scaled(speed), scaled(speed, second)] * 4) for speed in (0.99, 1, 1.011)]
    assert "unmatched_phase" in set(ll.review(both, traces()).findings.query("severity == 'error'")["code"])


def test_a_rare_op_costs_each_run_its_share():
    rare = [process([scaled(speed)] * 30 + [[*scaled(speed), ("rare.out", 300_000)]]) for speed in (0.99, 1, 1.011)]
    review = ll.review(BASE, rare)
    assert (review.passed, review.ops.query("op == 'rare.out'")["candidate_ns"].item()) == (True, 10_000)


def test_a_review_without_a_verdict_says_what_it_could_see_and_what_would_settle_it():
    quiet, noisy = ll.review(BASE, traces()), ll.review(BASE, traces((1.0, 1.15, 1.2)))
    assert (quiet.verdict, quiet.phases["more_processes"][0], noisy.verdict) == ("unchanged", 0, "inconclusive")
    assert f"{noisy.phases['more_processes'][0]} more processes on each side would settle it" in noisy.to_markdown()
    least = quiet.phases["least_ratio"][0]
    verdicts = [
        ll.review(BASE, traces([each * least * factor for each in (0.99, 1, 1.012)])).phases["total_verdict"][0]
        for factor in (0.99, 1.01)
    ]
    assert ("slower" not in verdicts[0], verdicts[1]) == (True, "slower")


def test_weights_in_a_data_file_count_for_a_size_budget():
    program = ll.load(ll.sample("mlp_external.pte"))
    outside = program.tensors.query("storage == 'external'")["size_bytes"].sum()
    budget = ll.diff(program, program, budgets={"size": "100%"}).budgets
    assert budget["allowed"].item() == ll.sample("mlp_external.pte").stat().st_size + outside


def test_a_regression_keeps_its_status_and_its_files_when_the_pipe_is_closed(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "lowerlens", "review", ll.sample("baseline"), ll.sample("candidate")]
    done = subprocess.run([*command, "--markdown", "-", "--json", tmp_path / "out.json"], stdout=writer)
    os.close(writer)
    assert (done.returncode, json.loads((tmp_path / "out.json").read_text())["passed"]) == (1, False)


def test_a_crash_has_a_status_of_its_own(monkeypatch):
    monkeypatch.setattr(ll, "review", lambda *_, **__: 1 / 0)
    result = cli("review", "a", "b")
    assert (result.exit_code, "ZeroDivisionError" in result.output) == (70, True)


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems refuse such a name")
@pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere the name of a file is Unicode.")
def test_a_file_name_need_not_be_utf8(tmp_path):
    new = folder(
        tmp_path / "new", traces(), **{os.fsdecode(b"caf\xe9.etdp"): traces([1.003])[0], os.fsdecode(b"\xe9"): b"x"}
    )
    assert "caf\\udce9.etdp" in ll.review(BASE, new).processes["trace"].tolist()
