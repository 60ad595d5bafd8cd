"""Profiles, HLO and dumps against what JAX, XLA's protos and XProf say of the same files."""

from collections import Counter
from functools import cache

import lowerlens as ll
from common import counts, read_json, rows
from corpus import CORPUS, GOLDEN, each_in_corpus

load = cache(ll.load)


def has(key, test=bool):
    return lambda path: any(test(each) for each in read_json(path)[key])


def is_profiled(path):
    """A review's six profiles are alike, and have tests of their own."""
    return bool(read_json(path)["profiles"]) and not read_json(path)["review"]


def profile_of(path):
    [truth] = read_json(path)["profiles"]
    return load(path.parent / truth["file"]), truth


def parts_of(trace):
    return {(name, number): part for part, name, number in rows(trace.programs, "program", "module_name", "program_id")}


def texts_of(path):
    return [(load(path.parent / each["text"]), each) for each in read_json(path)["programs"] if each["text"]]


def once(keep):
    """The corpus holds the golden files too, and these tests are too slow to run on both."""
    return lambda path: keep(path) and (GOLDEN in path.parents or not (GOLDEN / path.relative_to(CORPUS)).exists())


each_profile = each_in_corpus("jax/*/truth.json", keep=once(is_profiled))
each_text = each_in_corpus("jax/*/truth.json", keep=once(has("programs", lambda each: each["text"])))


@each_profile
def test_events_are_jaxs_line_by_line(path):
    trace, truth = profile_of(path)
    wanted = Counter()
    for line in truth["lines"]:
        wanted[line["plane"], line["line"]] += line["events"]
    assert Counter(rows(trace.events, "plane", "track")) == +wanted
    steps = trace.events.dropna(subset="step_num").sort_values("start_ns")
    assert rows(steps, "step_num", "start_ns", "duration_ns") == [tuple(each.values()) for each in truth["steps"]]
    assert set(trace.findings["code"]) - {"saved_activations"} == (set() if truth["ops"] else {"no_ops"})


@each_profile
def test_an_op_has_jaxs_calls_and_time_and_a_loop_is_in_no_sum(path):
    trace, truth = profile_of(path)
    parts, ops = parts_of(trace), trace.ops.set_index(["program", "name"])
    wanted = {(parts[each["hlo_module"], each["program_id"]], each["hlo_op"]): each for each in truth["ops"]}
    assert set(ops.index) == set(wanted)
    for key, calls, total, contents, opcode in zip(
        ops.index, *(ops[each] for each in ("calls", "total_ns", "contents_ns", "opcode")), strict=True
    ):
        assert calls == wanted[key]["count"]
        assert abs((contents if opcode in ("while", "conditional") else total) - wanted[key]["span_ns"]) <= calls
    assert ops["total_ns"][ops["opcode"].isin(["while", "conditional"])].isna().all()
    spans = trace.timeline().spans
    assert spans["self_ns"][spans["method"].notna()].sum() == ops["total_ns"].sum() == trace.programs["total_ns"].sum()


@each_in_corpus(
    "jax/*/truth.json", keep=lambda path: is_profiled(path) and has("profiles", lambda each: each["runs"])(path)
)
def test_launches_are_jaxs_runs(path):
    trace, truth = profile_of(path)
    # A TPU's smallest programs run no op.
    wanted = [each for each in truth["runs"] if each["op_events"]]
    assert sorted(rows(trace.launches, "devices", "events")) == sorted(
        (each["devices"], each["op_events"]) for each in wanted
    )
    if "tpu" not in path.parent.name:
        assert rows(trace.launches, "start_ns", "duration_ns") == [
            (each["start_ns"], each["end_ns"] - each["start_ns"]) for each in wanted
        ]
    if truth["steps"]:
        assert trace.runs["step_num"].tolist() == [each["step_num"] for each in truth["steps"]]


@each_in_corpus("jax/two_functions/truth.json")
def test_a_launch_is_of_the_step_that_asked_for_it_though_it_runs_later(path):
    # Odd steps score a second batch, and no step waits.
    assert profile_of(path)[0].runs["launches"].tolist() == [2, 3, 2, 3]


@each_in_corpus("jax/public_rocm_*/truth.json", golden=False)
def test_every_kernel_of_a_gpu_finds_its_launch(path):
    trace, truth = profile_of(path)
    launched = counts(trace.launches["program"])
    assert trace.launches["events"].sum() == sum(each["count"] for each in truth["ops"])
    assert all(calls % launched[program] == 0 for program, calls in rows(trace.ops, "program", "calls"))


@each_profile
def test_the_hlo_in_a_profile_has_xprofs_peak_and_the_times(path):
    trace, _ = profile_of(path)
    parts = parts_of(trace)
    for truth in read_json(path)["programs"][:3]:
        part = parts[truth["hlo_module"], truth["program_id"]]
        assert len(trace.program(part).instructions) == truth["instructions"]
        steps, ops = trace.schedule(part).steps, trace.ops[trace.ops["program"] == part]
        assert set(steps["name"][steps["duration_ns"].notna()]) == set(ops["name"])
        assert "race" not in trace.schedule(part).headline
        assert trace.memory(part).findings.empty
        if truth["executable"]:
            assert trace.memory(part).arenas["peak_live_bytes"].sum() == truth["xprof_peak_bytes"]


@each_in_corpus(
    "jax/*/truth.json", keep=lambda path: path.parent.name in ("loop", "two_functions", "transformer_remat")
)
def test_a_cache_entry_gives_its_thunks_the_times(path):
    alone, profile = profile_of(path)
    truth = read_json(path)["programs"][-1]
    part, executable = (
        parts_of(alone)[truth["hlo_module"], truth["program_id"]],
        load(path.parent / truth["executable"]),
    )
    joined = ll.load(path.parent / profile["file"], program=executable)
    steps, own = joined.schedule(part).steps, alone.schedule(part).steps
    ours = steps.assign(name=executable.thunks["annotation"])
    assert len(steps) == len(executable.thunks)
    assert sorted(rows(ours.dropna(subset="duration_ns"), "name", "duration_ns")) == sorted(
        rows(own.dropna(subset="duration_ns"), "name", "duration_ns")
    )


@each_text
def test_opcode_counts_are_those_of_xlas_protos(path):
    for hlo, truth in texts_of(path):
        assert hlo.findings.query("severity != 'note'").empty
        assert counts(hlo.instructions["op"]) == sum(map(Counter, truth["computations"].values()), Counter())
        named = {name: counts(ops) for name, ops in hlo.instructions.groupby("computation")["op"]}
        assert all(named[name] == ops for name, ops in truth["computations"].items() if not name.startswith("async_"))
        assert hlo.computations.query("role == 'entry'")["computation"].tolist() == [truth["entry"]]
        assert [name for (name,) in rows(hlo.parameters, "name")] == [
            each and each.replace("\\'", "'") for each in truth["parameters"]
        ]


@each_text
def test_named_ops_have_their_module_stage_and_the_users_line(path):
    for hlo, truth in texts_of(path):
        ours = {name: rest for name, *rest in rows(hlo.instructions, "name", "module", "stage", "source")}
        # The truth runs the names of combined collectives together, and the text hides what an asynchronous start runs.
        named = {
            name: op for name, op in truth["ops"].items() if op["module"] and "/(" not in op["op_name"] and name in ours
        }
        assert named
        assert {name: ours[name][:2] for name in named} == {
            name: [op["module"], op["phase"]] for name, op in named.items()
        }
        lines = {name: op["user_source"] for name, op in named.items() if op["user_source"]}
        assert {name: ours[name][2] for name in lines} == lines


@each_text
def test_the_text_and_the_executable_agree_on_flops_weights_and_lines(path):
    for hlo, truth in (pair for pair in texts_of(path) if pair[1]["executable"]):
        executable = load(path.parent / truth["executable"])
        ours, theirs = (each.layers().modules.set_index("module") for each in (hlo, executable))
        assert ours["flops"].dropna().to_dict() == theirs["flops"].dropna().to_dict()
        assert rows(ours.head(1), "weight_bytes") == rows(theirs.head(1), "weight_bytes")
        assert executable.thunks["source"].dropna().str.startswith("scripts/").all()
        assert set(rows(hlo.copies, "name", "cause")) == set(rows(executable.copies, "name", "cause"))


@each_in_corpus("jax/*transformer*/truth.json", golden=False)
def test_the_peak_lies_in_modules_and_remat_saves_less(path):
    peak = load(path.parent / read_json(path)["programs"][0]["executable"]).layers().peak
    # The top module alone says nothing.
    told = peak["module"].notna() & (peak["module"] != "Transformer")
    assert peak["size_bytes"][told].sum() >= 0.85 * peak["size_bytes"].sum()
    # Without remat, each of four layers keeps at least its attention weights and its hidden activations.
    least = 4 * 4 * (8 * 4 * 64 * 64 + 8 * 64 * 256)
    saved = peak["size_bytes"][peak["saved"].fillna(False) & peak["module"].str.startswith("Transformer/layers")].sum()
    assert (saved >= least) == path.parent.name.endswith("transformer")


def buffers_of(artifact):
    buffers = artifact.memory().buffers
    return sorted(rows(buffers, "name", "offset_bytes", "size_bytes", "first_step", "last_step", "role"))


@each_in_corpus("jax/*dump/dump")
def test_a_dumps_text_gives_what_its_protos_give(path, tmp_path):
    for text in path.glob("*.txt"):
        (tmp_path / text.name).symlink_to(text)
    from_protos, from_text = ll.load(path), ll.load(tmp_path)
    [stages] = from_protos.programs["stages"]
    assert (stages[0], stages[-1].endswith("after_optimizations")) == ("before_optimizations", True)
    for stage in stages:
        one, other = (each.program(stage=stage).instructions.drop(columns="step") for each in (from_protos, from_text))
        assert sorted(rows(one, *one), key=str) == sorted(rows(other, *other), key=str)
    assert buffers_of(from_protos) == buffers_of(from_text)
    truth = read_json(path.parent / "truth.json")["programs"][0]
    assert from_text.program().allocations.query("role == 'temporary'")["size_bytes"].sum() == truth["temp_bytes"]
    # Its products are all but a few hundredths of what cost_analysis() counts.
    flops = {from_text.program(stage=stage).layers().modules["flops"][0] for stage in stages}
    assert flops == {2 * 256 * (2 * 128 * 256 + 3 * 2 * 256 * 256 + 3 * 256 * 10)}


@each_in_corpus("xla/cpu*_control.dump", "xla/*012_co[ln]*.dump", "xla/gpu010_[cl]*.dump", golden=False)
def test_the_dumps_of_every_release_have_their_executables_memory_and_flops(path):
    dump = ll.load(path)
    assert dump.findings.query("severity != 'note'").empty
    assert "race" not in dump.schedule().headline
    executable = ll.load(path.with_name(read_json(path.with_suffix(".expected.json"))["file"]))
    assert rows(dump.layers().modules.head(1), "flops") == rows(executable.layers().modules.head(1), "flops")
    assert dump.memory().findings.empty
    assert sorted(dump.memory().arenas["peak_live_bytes"]) == sorted(executable.memory().arenas["peak_live_bytes"])


@each_in_corpus("jax/review_*/truth.json", golden=False)
def test_a_review_names_the_module_that_was_made_slower_and_no_unchanged_one(path):
    truth, is_disturbed = read_json(path)["review"], path.parent.name in ("review_noisy", "review_bimodal")
    review = ll.review(*(path.parent / side for side in ("baseline", "candidate")))
    assert review.verdict == truth["verdict"] or (is_disturbed and review.verdict == "inconclusive")
    named = set(review.modules["module"][review.modules["verdict"].isin(["slower", "faster", "added", "removed"])])
    # The optimizer has the wider weights to update.
    inside = {each for each in named if each.startswith(f"{truth['module']}/")}
    assert named - inside - {"", "Classifier", "optimizer"} == {truth["module"]} - {None}
