"""`compare` on the samples, on written traces, and with a runner that hands back recorded ones."""

import json
import pickle
import shutil
import sys

import numpy as np
import pytest
from scipy import stats

import lowerlens as ll
from common import cli, rows, written_trace
from lowerlens.wire.kept_outputs import KeptOutputs, write_outputs

SAMPLES = ll.sample("bert.pte").parent
SDPA, EAGER = (str(SAMPLES / f"{name}.*.etdp.gz") for name in ("bert", "bert_eager"))
SIGNAL = np.linspace(1, 2, 64, dtype=np.float32)


def traces(*totals_us):
    return [written_trace([("add", 500 * total), ("mul", 500 * total)], overhead=0) for total in totals_us]


def codes(result):
    return set(rows(result.findings, "code", "place"))


def recording(folder, output, digest=b"inputs"):
    """The sample's traces, with outputs as a recording keeps them."""
    shutil.copytree(SAMPLES / "baseline", folder)
    write_outputs(folder / "mobilenet.outputs.npz", {"forward": KeptOutputs(digest, [[SIGNAL, output]])})
    return folder


@pytest.fixture(scope="module")
def berts():
    return ll.compare({"sdpa": SDPA, "eager": EAGER})


def test_programs_that_are_not_run_get_what_their_files_hold():
    paths = [SAMPLES / name for name in ("mobilenet_portable.pte", "mobilenet_naive_plan.pte", "mlp_external.pte")]
    result = ll.compare(paths, run=False, loader="mmap")
    builds = result.builds
    assert builds["build"].tolist() == [path.stem for path in paths]
    assert builds["file_bytes"].tolist()[:2] == [path.stat().st_size for path in paths[:2]]
    assert builds["file_bytes"][2] > paths[2].stat().st_size
    assert builds["ram_bytes"].tolist() == [ll.load(path).ram(loader="mmap").peak_bytes for path in paths]
    assert builds[["time_ns", "sqnr_db", "measured_peak_bytes"]].isna().all(axis=None)
    assert result.headline.startswith("Nothing was run")
    assert json.loads(result.to_json())["ranked_by"] == ["file_bytes", "ram_bytes", "flops"]


def test_without_a_runtime_nothing_is_run_and_it_says_why(monkeypatch):
    monkeypatch.setattr("lowerlens.formats.executorch.runtime.runners.find_spec", lambda _name: None)
    result = ll.compare([SAMPLES / "cond.pte"])
    assert rows(result.findings, "severity", "code") == [("warning", "not_run")]
    assert "has no ExecuTorch" in result.to_markdown()


def test_other_compilers_get_their_planned_memory_and_weights():
    result = ll.compare([SAMPLES / "migraphx_resnet.txt", SAMPLES / "jax_dump", SAMPLES / "jax_mlp.hlo.txt.gz"])
    resnet, dump, text = result.builds.to_dict("records")
    # ResNet-50 has 25.5 million parameters, and takes 4.09 billion multiply-adds.
    assert (resnet["weight_bytes"] / 4e6, resnet["flops"] / 2e9) == pytest.approx((25.5, 4.09), abs=0.05)
    assert resnet["ram_bytes"] == resnet["weight_bytes"] + 12_042_240
    assert dump["ram_bytes"] == ll.load(SAMPLES / "jax_dump").memory().arenas["size_bytes"].sum()
    assert ("parts_left_out", "jax_dump") in codes(result)
    assert (text["is_pareto"], text["reason"]) == (False, "not ranked: RAM unknown")


def test_a_difference_of_jax_steps_adds_up_by_module_and_stage_and_by_role():
    dump = ll.load(SAMPLES / "jax_dump")
    narrow, wide = (dump.program(f"jit_train_step({number})") for number in (2, 4))
    result = ll.compare({"narrow": narrow, "wide": wide, "text": SAMPLES / "jax_mlp.hlo.txt.gz"})
    planned = [each.allocations.query("role != 'thread_local'")["size_bytes"].sum() for each in (narrow, wide)]
    work = [each.layers().operations.groupby("stage")["flops"].sum() for each in (narrow, wide)]
    changes = result.changes.query("build == 'wide'")
    assert (changes["ram_bytes"].sum(), changes["change_bytes"].sum()) == (planned[1], planned[1] - planned[0])
    assert changes.groupby("stage")["change_flops"].sum().to_dict() == (work[1] - work[0]).to_dict()
    assert result.breakdown.groupby("build")["size_bytes"].sum().tolist() == planned
    assert result.modules.query("module == ''")["ram_bytes"].dropna().tolist() == planned
    assert result.changes.query("build == 'text'")["change_bytes"].isna().all()


def test_times_are_those_of_the_review(berts):
    review, eager = ll.review(SDPA, EAGER), berts.phases.iloc[1]
    theirs = review.phases.iloc[0]
    assert berts.builds["time_ns"].tolist() == pytest.approx([theirs["baseline_ns"], theirs["candidate_ns"]])
    assert eager[["ratio", "ratio_low", "ratio_high"]].tolist() == theirs[["ratio", "ratio_low", "ratio_high"]].tolist()
    assert rows(berts.builds, "is_pareto") == [(False,), (True,)]
    assert berts.builds["reason"][0] == "beaten by eager"
    own = berts.modules.query("build == 'eager'").set_index("module")
    expected = review.modules.set_index("module")["candidate_ns"]
    assert own["time_ns"][expected.index].tolist() == pytest.approx(expected.tolist())
    assert own["flops"][""] == berts.builds["flops"][1]


def test_the_interval_is_students():
    totals = np.array([100, 104, 111, 107])
    [(mean, low, high)] = rows(ll.compare({"a": traces(*totals)}).builds, "time_ns", "time_low_ns", "time_high_ns")
    logs = np.log(totals)
    reach = np.exp(stats.t.interval(0.95, 3, scale=stats.sem(logs)))
    assert [mean, low, high] == pytest.approx([105_500, *(105_500 * reach)])


def test_differences_within_the_noise_are_not_ranked():
    result = ll.compare({"a": traces(100, 106, 112), "b": traces(97, 103, 109), "slow": traces(150, 153, 156)})
    assert result.builds["is_pareto"].tolist() == [True, True, False]
    assert "fastest" not in result.headline


@pytest.mark.parametrize(("fast", "code"), [((50,), "weak_evidence"), ((50, 50, 50), "identical_traces")])
def test_a_time_that_a_review_would_not_trust_beats_nothing(fast, code):
    result = ll.compare({"a": traces(100, 101, 102), "b": traces(*fast)})
    assert (code, "b") in codes(result)
    assert result.builds["is_pareto"][0]
    assert set(result.pairs["verdict"]) == {"unclear"}


def test_each_phase_has_its_time_and_the_flops_of_its_shapes():
    trace = ll.load(SAMPLES / "llama.etdp.gz", tokens=48)
    result = ll.compare({"llama": trace, "unrun": trace.program}, run=False)
    assert result.phases["phase"].tolist() == ["prefill", "decode"]
    assert result.builds["time_ns"][0] == result.phases["time_ns"].sum()
    roots = result.modules.query("module == '' and build == 'llama'").set_index("phase")["flops"]
    assert roots["prefill"] > 20 * roots["decode"]
    assert not result.builds["is_pareto"][1]
    assert "up to" in result.to_markdown()


def test_sqnr_is_of_the_worst_output_and_a_doubtful_build_is_never_among_the_best(tmp_path):
    outputs = {
        "first": SIGNAL,
        "noisy": SIGNAL * 1.01,
        "nan": np.where(SIGNAL > 1.5, np.nan, SIGNAL),
        "inf": np.where(SIGNAL > 1.5, np.inf, SIGNAL),
        "short": SIGNAL[:8],
    }
    folders = [recording(tmp_path / name, output) for name, output in outputs.items()]
    result = ll.compare([*folders, recording(tmp_path / "apart", SIGNAL, b"others")])
    builds = result.builds
    assert builds["sqnr_db"].tolist()[:2] == pytest.approx([np.inf, 40], abs=0.01)
    assert builds["sqnr_db"][2:].isna().all()
    assert builds["status"].tolist()[1:4] == ["recorded", "not finite", "not finite"]
    assert builds["is_pareto"].tolist() == [True] + [False] * 5
    assert {("sqnr_unknown", "short"), ("sqnr_unknown", "apart"), ("inputs_seeded", "noisy")} <= codes(result)
    after_nan = ll.compare([folders[2], folders[0]]).builds
    assert rows(after_nan, "status", "is_pareto") == [("not finite", False), ("recorded", True)]
    assert after_nan["sqnr_db"].isna().all()


@pytest.mark.skipif(sys.platform == "win32", reason="cp stands in for a runner")
def test_a_build_that_crashes_is_a_row_and_no_name_reaches_a_path(tmp_path):
    for side, source in (("build1", "baseline"), ("build3", "candidate")):
        shutil.copytree(SAMPLES / source, tmp_path / side)
    names = ["../up", "$(x) <b>", "a | b"]
    programs = [SAMPLES / source / "mobilenet.pte" for source in ("baseline", "baseline", "candidate")]
    command = ["cp", f"{tmp_path}/{{side}}/mobilenet.{{process}}.etdp", "{trace}"]
    result = ll.compare(dict(zip(names, programs, strict=True)), command=command, processes=3)
    assert rows(result.builds, "build", "status", "processes", "is_pareto") == [
        ("../up", "ran", 3, True),
        ("$(x) <b>", "crashed", 0, False),
        ("a | b", "ran", 3, False),
    ]
    assert result.headline.startswith("$(x) <b> crashed. Of the rest")
    assert "<b>" not in (markdown := result.to_markdown())
    assert r"| a \| b |" in markdown
    again = pickle.loads(pickle.dumps(result))
    assert ll.review(again.traces["../up"], again.traces["a | b"]).verdict == "regressed"


def test_a_list_is_named_by_what_tells_its_builds_apart():
    old, new = (SAMPLES / side / "mobilenet.pte" for side in ("baseline", "candidate"))
    tagger = SAMPLES / "tagger.pte"
    result = ll.compare([old, new, tagger, tagger, ll.pte.deduplicate(tagger)], run=False)
    assert list(result.artifacts) == [
        "baseline/mobilenet",
        "candidate/mobilenet",
        "tagger (3)",
        "tagger (4)",
        "deduplicate",
    ]


@pytest.mark.parametrize(
    ("builds", "options", "message"),
    [
        ("bert.pte", {}, "a dict by name or a list"),
        ([], {}, "is empty"),
        ({1: "cond.pte", "1": "cond.pte"}, {}, "a name of its own"),
        ({"a": "bert.etrecord"}, {}, "must be one program"),
        ({"a": ["cond.pte", "tagger.pte"]}, {}, "must be one program"),
        (["cond.pte"], {"run": False, "inputs": [SIGNAL]}, "inputs= would have no effect"),
        (["cond.pte"], {"method": "encode"}, "has no method 'encode'"),
        (["cond.pte"], {"loader": "disk"}, "no loader 'disk'"),
    ],
)
def test_a_mistake_is_named(builds, options, message, monkeypatch):
    monkeypatch.chdir(SAMPLES)
    with pytest.raises(ll.LowerlensError, match=message):
        ll.compare(builds, **options)


def test_the_command_takes_names_and_writes_versioned_json(monkeypatch):
    monkeypatch.chdir(SAMPLES)
    words = ["split=mlp_external.pte", "split=mlp_external.ptd", "cond.pte", "--no-run", "--json", "-"]
    done = cli("compare", *words)
    assert done.exit_code == 0
    document = json.loads(done.stdout)
    assert (document["format"], document["format_version"]) == ("lowerlens comparison", 1)
    assert [each["build"] for each in document["builds"]] == ["split", "cond"]


def test_choosing_two_builds_opens_their_review_or_their_diff(berts):
    view = berts.show()
    view.selection = [1, 0]
    assert view.views["review"].subject.name == "sdpa against eager"
    assert view.views["review"].subject.verdict == "regressed"
    view.views["builds"].selection = [0]
    assert (view.selection, list(view.views), len(view._layout["panes"][0])) == ([0], ["builds"], 1)
    with pytest.raises(ll.UsageError, match="no row 2"):
        view.selection = [2]
    view.close()
    view = ll.compare([SAMPLES / "cond.pte", SAMPLES / "tagger.pte", SAMPLES / "migraphx_if.txt"], run=False).show()
    view.selection = [0, 1]
    assert view.views["diff"].subject.after.name.endswith("tagger.pte")
    view.selection = [0, 2]
    assert "files of one kind" in view._layout["panes"][0][1]["problem"]
    view.close()


def test_the_figure_draws_any_two_measures(berts):
    axes = berts.plot("ram_bytes", "file_bytes").axes[1]
    assert axes.collections[-1].get_offsets().tolist() == berts.builds[["ram_bytes", "file_bytes"]].to_numpy().tolist()
    with pytest.raises(ll.UsageError, match="No build has the measure 'sqnr_db'"):
        berts.plot(y="sqnr_db")
