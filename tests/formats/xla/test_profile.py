"""JAX profiles: the events' decoder, each kind of device, folders, companions and refusals."""

import gzip
import pickle
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lowerlens as ll
from common import assert_same_frames, cli, models_of, rows, sample
from composed_profiles import Reference, XSpace, event, profile
from corpus import GOLDEN
from exercising import exercise, mutated
from lowerlens.formats.xla.profile.intervals import covered, free_lanes, nested, union_lengths
from lowerlens.wire.protos import write_varint

TRAINING = "jax_training.xplane.pb.gz"


def thunk(op, start_ns, duration_ns, run=7, **more):
    names = {"hlo_op": Reference(op), "hlo_module": Reference("jit_f")}
    return event(op, start_ns, duration_ns, **names, program_id=3, run_id=run, device_ordinal=0, **more)


@pytest.mark.parametrize("first_id", [0, 120, 2**40])
def test_events_are_what_protobuf_wrote(first_id):
    generator, written = random.Random(first_id), []
    for _ in range(1500):
        number = generator.choice([-1, 1]) * generator.getrandbits(generator.randrange(1, 64))
        text = generator.choice([str, Reference])(generator.choice(["", "fusion.1", "é" * 200]))
        stats = {"run_id": number, "hlo_op": text, "ratio": 0.5, "blob": generator.randbytes(3), "wide": 2**64 - 1}
        chosen = dict(generator.sample(list(stats.items()), generator.randrange(6)))
        times = (generator.getrandbits(generator.randrange(1, 50)) for _ in range(2))
        written.append(event(f"event {generator.randrange(300)}", *times, **chosen))
    trace = ll.load(profile({"/host:CPU": {"one": written[:900], "two": written[900:]}}, first_id=first_id))
    assert rows(trace.events, "name", "start_ns", "duration_ns", "run_id", "hlo_op") == [
        (*head, stats.get("run_id"), stats.get("hlo_op")) for *head, stats in written
    ]
    assert [trace.stats(row) for row in (0, 899, 900, 1499)] == [written[row][3] for row in (0, 899, 900, 1499)]


def test_the_fields_of_an_event_and_of_its_stats_can_come_in_any_order():
    def backwards(message):
        pieces = []
        for field, value in message.ListFields():
            if field.name == "stats":
                pieces += (b"\x22" + write_varint(len(stat)) + stat for stat in map(backwards, value))
            else:
                pieces.append(type(message)(**{field.name: value}).SerializeToString())
        return b"".join(reversed(pieces))

    data = profile({"/host:CPU": {"one": [thunk("dot.1", 1000, 50), thunk("add.2", 2000, 70, run=-8)]}})
    for written in XSpace.FromString(data).planes[0].lines[0].events:
        assert written.SerializeToString() in data
        data = data.replace(written.SerializeToString(), backwards(written))
    found = rows(ll.load(data).events, "name", "start_ns", "duration_ns", "hlo_op", "run_id")
    assert found == [("dot.1", 1000, 50, "dot.1", 7), ("add.2", 2000, 70, "add.2", -8)]


def test_intervals_agree_with_counting_every_instant():
    generator = np.random.default_rng(0)
    for _ in range(30):
        start, group = generator.integers(0, 80, 25), generator.integers(0, 3, 25)
        end = start + generator.integers(0, 15, 25)
        busy = (start[:, None] <= np.arange(100)) & (np.arange(100) < end[:, None])
        assert union_lengths(group, start, end, 3).tolist() == [busy[group == each].any(0).sum() for each in range(3)]
        assert covered(start, end, np.array([0, 30]), np.array([100, 41])).tolist() == [
            busy.any(0).sum(),
            busy.any(0)[30:41].sum(),
        ]
        lanes = free_lanes(start, end)
        assert all(busy[lanes == lane].sum(0).max() <= 1 for lane in set(lanes))
        depth, parent = nested(group, start, end)
        inner, outer = np.flatnonzero(parent >= 0), parent[parent >= 0]
        assert ((start[outer] <= start[inner]) & (end[inner] <= end[outer]) & (group[inner] == group[outer])).all()
        assert (depth[inner] == depth[outer] + 1).all() and not depth[parent < 0].any()


def test_a_cpu_op_lasts_until_its_end_on_any_thread_and_a_loop_is_in_no_sum():
    one = [thunk("while.1", 1000, 5, _p=1), thunk("dot.1", 1010, 5, _p=2), thunk("add.1", 1300, 20, _p=3)]
    other = [event("end: dot.1", 1210, 1, _c=2), event("end: while.1", 1400, 1, _c=1)]
    trace = ll.load(profile({"/host:CPU": {"pool/1": one, "pool/2": other}}))
    assert rows(trace.ops, "name", "total_ns", "contents_ns") == [
        ("dot.1", 200, None),
        ("add.1", 20, None),
        ("while.1", None, 400),
    ]
    assert rows(trace.activity, "device", "compute_ns", "idle_ns") == [("CPU:0", 220, 180)]
    assert trace.layers().modules["time_ns"][0] == 220
    assert trace.findings["code"].tolist() == ["no_hlo"]
    with pytest.raises(ll.LowerlensError, match="program="):
        trace.memory()


def gpu_profile(started_ns=0, op="fusion.1"):
    """Two steps on two GPUs. In each, an all-reduce of 300 ns has a kernel beside it for its first 100."""
    host, planes = [], {}
    for step, at in enumerate((1000, 3000)):
        host += [event("train", at, 200, step_num=step)]
        for device in range(2):
            host += [event("GpuExecutable::ExecuteThunks", at + 10 + device, 100, module_name="jit_f")]
            lines = planes.setdefault(f"/device:GPU:{device}", {"Stream #1": [], "Stream #2": [], "XLA Ops": []})
            for line, name, start, duration in (
                ("Stream #1", f"while::{op}", 200, 200),
                ("Stream #2", "all-reduce-start", 300, 300),
            ):
                stats = {"hlo_op": name, "hlo_module": "jit_f", "program_id": 5, "correlation_id": len(host)}
                host.append(event("cuLaunchKernel", at + 50, 9, **stats))
                for each in (line, "XLA Ops"):
                    lines[each].append(event("kernel", at + start, duration, **stats))
            lines["Stream #1"].append(event("MemcpyH2D", at + 150, 50))
    host.append(event("MemoryAllocation", 1020, 0, allocator_name="GPU_0_bfc", bytes_allocated=4096))
    return profile(planes | {"/host:CPU": {"python": host}}, started_ns)


def test_a_gpus_kernels_count_once_and_its_collectives_are_split_by_overlap():
    trace = ll.load(gpu_profile())
    assert rows(trace.ops, "name", "calls", "total_ns") == [("all-reduce-start", 4, 1200), ("fusion.1", 4, 800)]
    assert rows(trace.runs, "step_num", "start_ns", "duration_ns", "launches") == [(0, 1000, 600, 1), (1, 3000, 600, 1)]
    assert set(rows(trace.activity, "compute_ns", "collective_ns", "exposed_ns", "transfer_ns", "idle_ns")) == {
        (200, 300, 200, 50, 150)
    }
    assert [each for (each,) in rows(trace.activity, "idle_before_ns")] == [None, None, 1400, 1400]
    timeline = trace.timeline()
    assert set(timeline.spans["track"]) == {"thread python", *(f"GPU:{a} Stream #{b}" for a in (0, 1) for b in (1, 2))}
    assert rows(timeline.counters, "run", "name", "size_bytes") == [(0, "GPU_0_bfc", 4096)]
    assert "33% collectives that nothing overlaps" in timeline.headline
    assert trace.layers().modules["time_ns"][0] == 500


def test_command_buffers_are_named_with_the_flag_that_turns_them_off():
    findings = ll.load(gpu_profile(op="command_buffer_2")).findings.set_index("code")
    assert "--xla_gpu_enable_command_buffer=" in findings["message"]["command_buffers"]


def test_a_tpus_op_is_of_the_program_around_it_and_a_wait_for_a_copy_is_no_compute():
    lines = {
        "XLA Modules": [event(f"jit_f({2**64 - 2})", 1000, 500, run_id=1), event("jit_g(8)", 2000, 100, run_id=2)],
        "XLA Ops": [
            event("%fusion = f32[8]{0} fusion(%x)", 1000, 100),
            event("%copy-done.1 = f32[8]{0} copy-done(%copy-start.1)", 1100, 400),
            event("%fusion = f32[2]{0} fusion(%y)", 2000, 70),
        ],
        "Async XLA Ops": [event("%copy-start.1 = (f32[8]{0}) copy-start(%x)", 1000, 500)],
    }
    trace = ll.load(profile({"/device:TPU:0": lines}))
    assert rows(trace.ops, "program", "name", "total_ns") == [
        ("jit_f", "copy-done.1", 400),
        ("jit_f", "fusion", 100),
        ("jit_g", "fusion", 70),
    ]
    assert trace.programs["program_id"].tolist() == [2**64 - 2, 8]
    assert rows(trace.activity, "compute_ns", "transfer_ns") == [(100, 400), (70, 0)]


def test_a_folder_gives_its_newest_session_with_all_hosts_on_one_clock(tmp_path):
    old, new = (tmp_path / "plugins/profile" / name for name in ("2026_01_01_09_00_00", "2026_01_02_08_00_00"))
    for session in (old, new):
        session.mkdir(parents=True)
    shutil.copy(ll.sample(TRAINING), old / "a.xplane.pb")
    (new / "a.xplane.pb").write_bytes(gpu_profile(10**18))
    (new / "b.xplane.pb.gz").write_bytes(gzip.compress(gpu_profile(10**18 + 40)))
    trace = ll.load(tmp_path)
    assert rows(trace.runs, "start_ns", "duration_ns", "launches") == [(1000, 640, 2), (3000, 640, 2)]
    assert trace.activity["device"].unique().tolist() == ["a GPU:0", "a GPU:1", "b GPU:0", "b GPU:1"]
    assert rows(trace.ops, "program", "calls") == [("jit_f", 8)] * 2
    assert old.name in trace.findings.set_index("code")["message"]["other_sessions"]
    for above in (new, new.parent, new.parents[1]):
        assert ll.load(above).ops.equals(trace.ops)
    assert ll.load(old).ops.equals(sample(TRAINING).ops)
    assert "JAX profile" in cli("info", tmp_path).output
    with pytest.raises(ll.LowerlensError, match="ns_per_tick= does not apply"):
        ll.load(tmp_path, ns_per_tick=2)


def test_a_gzipped_profile_is_the_same_and_every_view_draws(tmp_path):
    trace = ll.load(gzip.compress(ll.sample(TRAINING).read_bytes(), 1))
    assert_same_frames(trace, sample(TRAINING))
    assert list(trace.show().views)[:4] == ["layers", "timeline", "schedule", "memory"]
    for model in models_of(trace):
        assert_same_frames(pickle.loads(pickle.dumps(model)), model)
    assert "layers/attn" in trace.timeline().to_chrome_trace(tmp_path / "trace.json").read_text()


def test_a_training_step_has_its_flops_times_and_saved_activations_by_module():
    trace, layers, tokens, width, hidden = sample(TRAINING), 4, 256, 64, 256
    operations = trace.layers().operations
    flops = operations.groupby(["module", "stage"])["flops"].sum()
    assert (
        flops["layers/mlp", "forward"]
        == flops["layers/mlp", "backward"] / 2
        == layers * 2 * 2 * tokens * width * hidden
    )
    assert operations["time_ns"].notna().all()
    assert trace.ops.query("opcode == 'dot' and module == 'layers/mlp'")["calls"].eq(6 * layers).all()
    saved = trace.layers().peak.query("saved").set_index("module")["size_bytes"]
    # The backward pass of tanh keeps its result and its slope.
    assert saved["layers/mlp"] == 2 * layers * tokens * hidden * 4
    spans = trace.timeline().spans.dropna(subset="instruction").astype({"method": "str", "name": "str"})
    linked = spans.merge(trace.schedule().steps, on=["method", "instruction"])
    assert len(linked) == trace.ops["calls"].sum() and linked["name_x"].equals(linked["name_y"])


def without_hlo(path):
    space = XSpace.FromString(path.read_bytes())
    return XSpace(planes=[each for each in space.planes if each.name != "/host:metadata"]).SerializeToString()


@pytest.mark.parametrize("pattern", ["cache/*", "as_text0.txt"])
def test_a_program_stands_in_for_the_hlo_that_a_profile_lacks(pattern):
    [path], [program] = (list((GOLDEN / "jax/loop").rglob(each)) for each in ("*.xplane.pb", pattern))
    assert ll.load(without_hlo(path)).ops["module"].isna().all()
    joined = ll.load(without_hlo(path), program=program)
    assert joined.findings.empty
    assert joined.ops.drop(columns="instruction").equals(ll.load(path).ops.drop(columns="instruction"))


def test_a_program_that_did_not_run_is_refused():
    with pytest.raises(ll.LowerlensError, match="it is jit_solver, and what ran is jit_train_step"):
        ll.load(ll.sample(TRAINING), program=ll.sample("jax_control_flow-cache"))
    with pytest.raises(ll.LowerlensError, match="it lacks"):
        ll.load(ll.sample(TRAINING), program=ll.sample("jax_mlp.hlo.txt.gz"))
    wider = (GOLDEN / "jax/collective/as_text0.txt").read_text().replace("128", "256")
    with pytest.raises(ll.LowerlensError, match=r"gives f32\[.*256.*, and that of jit_exchange gives f32\[.*128"):
        ll.load(GOLDEN / "jax/collective/profile", program=wider)
    with pytest.raises(ll.LowerlensError, match="kind thunks"):
        ll.load(ll.sample(TRAINING), program=ll.sample("tagger.pte"))


def test_after_a_hit_in_the_cache_the_ops_tell_which_module_ran():
    [path] = (GOLDEN / "jax/two_functions").rglob("*.xplane.pb")
    renumbered = path.read_bytes().replace(b"jit_encode(0)", b"jit_encode(9)").replace(b"jit_score(6)", b"jit_score(7)")
    assert renumbered != path.read_bytes()
    assert ll.load(renumbered).ops.equals(ll.load(path).ops)


def test_the_json_twin_is_refused_with_the_name_of_the_file_beside_it():
    [twin] = (GOLDEN / "jax/collective").rglob("*.trace.json.gz")
    with pytest.raises(ll.LowerlensError, match=r"cut at a million events. Load host.xplane.pb, which lies beside"):
        ll.load(twin)


def test_damage_costs_only_the_event_or_the_plane_that_it_is_in():
    data = profile({"/host:CPU": {"pool": [thunk("add", 1000, 5, note="marked"), thunk("dot", 2000, 5)]}})
    trace = ll.load(
        data.replace(b"\x06marked", b"\x7fmarked").replace(b"\x22\x0a\x08\x08\x2a", b"\x22\x7f\x08\x08\x2a")
    )
    assert (trace.ops["name"].tolist(), trace.findings["code"][0]) == (["dot"], "damaged_event")
    cut = ll.load(data[:-5])
    assert (len(cut.ops), cut.findings["code"][0]) == (2, "cut_off")
    complaint = ll.load(data + XSpace(errors=["CUPTI failed"]).SerializeToString())
    assert complaint.findings["message"].str.contains("CUPTI failed").any()


def test_a_mutated_profile_raises_nothing_else_and_a_cut_one_says_so():
    data, generator = next((GOLDEN / "jax/collective").rglob("*.xplane.pb")).read_bytes(), random.Random(0)
    assert sum(exercise(mutated(data, generator), drawn=False) for _ in range(10)) > 5
    for end in generator.sample(range(6000, len(data)), 10):
        assert "cut_off" in ll.load(data[:end]).findings["code"].tolist()
    with pytest.raises(ll.LowerlensError, match="cut off"):
        ll.load(data[:500])


def process(slowdown, seed):
    generator, events = random.Random(seed), []
    for run in range(8):
        at = 10**6 * (run + 1)
        for op, duration in (("dot.1", 200_000 * slowdown), ("add.1", 50_000), ("tanh.1", 90_000)):
            events.append(thunk(op, at, duration := int(duration * generator.uniform(0.99, 1.01)), run))
            at += duration
    return profile({"/host:CPU": {"pool": events}})


def test_reviews_and_histories_take_profiles(tmp_path):
    for build, slowdown in ((1, 1), (2, 1.5)):
        (folder := tmp_path / f"build={build}").mkdir()
        for number in range(3):
            (session := folder / f"plugins/profile/{number}").mkdir(parents=True)
            for host in range(2):
                (session / f"{host}.xplane.pb").write_bytes(process(slowdown, 100 * host + 10 * build + number))
    review = ll.review(tmp_path / "build=1", tmp_path / "build=2")
    assert (review.verdict, review.ops.query("verdict == 'slower'")["event"].tolist()) == ("regressed", ["dot.1"])
    assert (len(review.processes), review.findings["code"].tolist()) == (6, ["no_hlo"])
    assert review.phases["change_ns"][0] == pytest.approx(100_000, rel=0.05)
    with ThreadPoolExecutor(1) as executor:
        history = ll.collect(f"{tmp_path}/build=*", tmp_path / "history", executor)
    assert history.changes.query("verdict == 'slower'")["op"].tolist().count("dot") == 1
