"""JAX profiles as GPUs and TPUs write them: launches, loops, and what counts as compute."""

import pytest

import lowerlens as ll
from common import rows
from composed_profiles import XSpace, event, profile


def launches_of(starts, name="[{}] GpuExecutable::ExecuteThunks"):
    """For each GPU, the times at which its own thread launches a program of one kernel."""
    planes, host = {}, {}
    for device, own in enumerate(starts):
        thread, stream = host.setdefault(f"thread/{device}", []), []
        for at in own:
            stats = {"hlo_op": "fusion", "hlo_module": "jit_f", "program_id": 5, "correlation_id": 10 * at + device}
            thread += [event(name.format(device), at, 40, module_name="jit_f"), event("cuLaunch", at + 9, 5, **stats)]
            stream.append(event("fusion", at + 50, 100, **stats))
        planes[f"/device:GPU:{device}"] = {"Stream #1(Compute)": stream}
    return profile(planes | {"/host:CPU": host})


@pytest.mark.parametrize("name", ["GpuExecutable::ExecuteThunks", "[{}] GpuExecutable::ExecuteThunks"])
@pytest.mark.parametrize("lag", [0, 300, 1010])
def test_the_launches_of_two_gpus_pair_by_their_order_however_far_one_lags(name, lag):
    trace = ll.load(launches_of([[1000, 2000, 3000], [1000 + lag, 2000 + lag, 3000 + lag]], name))
    assert rows(trace.launches, "start_ns", "duration_ns", "devices") == [
        (at, 100 + lag, 2) for at in (1050, 2050, 3050)
    ]


@pytest.mark.parametrize("missed", range(3))
def test_a_launch_that_one_gpu_lacks_does_not_shift_the_others(missed):
    starts = [1000, 2000, 3000]
    trace = ll.load(launches_of([[at + 60 for at in starts if at != starts[missed]], starts]))
    assert rows(trace.launches, "duration_ns", "devices") == [(100, 1) if at == missed else (160, 2) for at in range(3)]


def test_a_launch_is_found_by_its_ordinal_where_the_calls_are_on_other_tracks():
    space = XSpace.FromString(launches_of([[1000, 1100, 1200], [1030, 1130, 1230]]))
    [host] = (each for each in space.planes if each.name == "/host:CPU")
    for line in list(host.lines):
        host.lines.add(name="Host Threads/1", timestamp_ns=line.timestamp_ns, events=line.events[1::2])
        del line.events[1::2]
    assert rows(ll.load(space.SerializeToString()).launches, "duration_ns", "devices") == [(130, 2)] * 3


def test_a_step_that_is_dispatched_ahead_of_the_device_is_queued_and_its_shares_are_whole():
    # The host asks for a step every 100 ns, and the device takes 400 ns for each and then idles for 100.
    thread, stream = [], []
    for step, at in enumerate((1000, 1100, 1200)):
        stats = {"hlo_op": "fusion", "hlo_module": "jit_f", "program_id": 5, "correlation_id": step + 1}
        thread += [
            event("train", at, 90, step_num=step),
            event("GpuExecutable::ExecuteThunks", at + 10, 40, module_name="jit_f"),
            event("cuLaunch", at + 20, 5, **stats),
        ]
        stream.append(event("loop_add_fusion", 1100 + 500 * step, 400, **stats))
    trace = ll.load(profile({"/device:GPU:0": {"Stream #1(Compute)": stream}, "/host:CPU": {"python": thread}}))
    assert trace.runs["duration_ns"].tolist() == [500, 900, 1300]
    assert rows(trace.activity, "compute_ns", "queued_ns", "idle_ns") == [
        (400, 0, 100),
        (400, 400, 100),
        (400, 700, 200),
    ]
    assert trace.summary()["spent in"] == "44% compute, 41% queued behind other runs, 15% idle"
    assert trace.timeline().headline.endswith("14% idle. Without the queue it takes 500 ns")


HLO = """HloModule jit_f, is_scheduled=true

%sum (a: f32[], b: f32[]) -> f32[] {
  %a = f32[] parameter(0)
  %b = f32[] parameter(1)
  ROOT %add.1 = f32[] add(%a, %b)
}

%fused (p: f32[8]) -> f32[8] {
  %p = f32[8]{0} parameter(0)
  ROOT %inner = f32[8]{0} INNER
}

ENTRY %main (x: f32[8]) -> f32[8] {
  %x = f32[8]{0} parameter(0)
  %tanh.1 = f32[8]{0} tanh(%x)
  %begun = ((f32[8]{0}), f32[8]{0}, s32[]) async-start(%x), calls=%fused
  ROOT %op = f32[8]{0} OUTER
}
"""
FUSION = "fusion(%tanh.1), kind=kCustom, calls=%fused"
OPAQUE = 'custom-call(%tanh.1), custom_call_target="ring"'
TIMES = {"compute": "compute_ns", "collective": "exposed_ns", "transfer": "transfer_ns", "unknown": "unknown_ns"}


def hlo(outer, inner="negate(%p)"):
    return HLO.replace("OUTER", outer).replace("INNER", inner)


def on_a_tpu(text, program=None, **stats):
    ops = [
        event("%tanh.1 = f32[8]{0} tanh(%x)", 1000, 300),
        event(f"%op = f32[8]{{0:T(8)S(1)}} {text}", 1300, 700, **stats),
    ]
    lines = {"XLA Modules": [event("jit_f(8)", 1000, 1000)], "XLA Ops": ops}
    return ll.load(profile({"/device:TPU:0": lines}), **({"program": program} if program else {}))


def gpu_planes(kernels, launch="[0] GpuExecutable::ExecuteThunks", stream="Stream #1"):
    """Three steps that each launch these kernels, given as name, op and duration, one after the other."""
    host, events = [], []
    for step in range(3):
        at = 10_000 * (step + 1)
        host += [event("train", at, 100, step_num=step), event(launch, at, 90, module_name="jit_f")]
        for name, op, duration in kernels:
            stats = {"correlation_id": len(host)} | (
                {"hlo_op": op, "hlo_module": "jit_f", "program_id": 5} if op else {}
            )
            host.append(event("cuLaunchKernel", 10_000 * (step + 1), 5, **stats))
            events.append(event(name, at, duration, **stats))
            at += duration
    return {"/device:GPU:0": {stream: events}, "/host:CPU": {"python": host}}


def assert_spent_in(trace, kind):
    """Of 1000 ns, the first 300 are compute."""
    expected = {"compute_ns": 300, "exposed_ns": 0, "transfer_ns": 0, "unknown_ns": 0}
    expected[TIMES[kind]] += 700
    assert trace.activity.iloc[-1][list(expected)].to_dict() == expected
    assert trace.ops["kind"][0] == kind
    assert ("unknown_activity" in set(trace.findings["code"])) == (kind == "unknown")


@pytest.mark.parametrize(
    ("outer", "inner", "kind"),
    [
        (FUSION, "negate(%p)", "compute"),
        (FUSION, "all-reduce(%p), replica_groups={}, to_apply=%sum", "collective"),
        (FUSION, 'custom-call(%p), custom_call_target="AsyncCollectiveDone"', "collective"),
        (FUSION, "fma(%p, %p, %p)", "compute"),
        (FUSION, "frobnicate(%p)", "unknown"),
        ("async-done(%begun)", "slice(%p), slice={[0:8]}", "transfer"),
        ("async-done(%begun)", "all-gather(%p), dimensions={0}", "collective"),
        ("async-done(%begun)", "negate(%p)", "unknown"),
        ("slice(%tanh.1), slice={[0:8]}", "negate(%p)", "compute"),
        (OPAQUE, "negate(%p)", "unknown"),
    ],
)
def test_an_op_is_classed_by_all_that_it_runs(outer, inner, kind):
    assert_spent_in(on_a_tpu(outer, hlo(outer, inner)), kind)


@pytest.mark.parametrize(
    ("text", "category", "kind"),
    [
        (FUSION, "all-gather fusion", "collective"),
        (FUSION, "convolution fusion", "compute"),
        (FUSION, "custom fusion", "unknown"),
        ("fusion(%x), kind=kCustom, calls=%all-reduce-scatter.1", "", "collective"),
        ("fusion(%x), kind=kLoop, calls=%fused", "", "compute"),
        ("dynamic-update-slice-done(%x)", "async-done", "transfer"),
        ('custom-call(%x), custom_call_target="tpu_custom_call"', "custom-call", "unknown"),
    ],
)
def test_without_hlo_a_tpus_op_is_classed_by_its_category_and_its_text(text, category, kind):
    assert_spent_in(on_a_tpu(text, hlo_category=category), kind)


@pytest.mark.parametrize(
    ("kernel", "op", "kind"),
    [
        ("ncclDevKernel_AllReduce_Sum_f32_RING_LL", "op", "collective"),
        ("ncclDevKernel_AllGather_RING_LL", "command_buffer_1", "collective"),
        ("MemcpyD2H", "op", "transfer"),
        ("sm90_xmma_gemm_f32f32", "op", "compute"),
        ("tanh_1", "command_buffer_1", "compute"),
        ("ring_fusion", "op", "unknown"),
        ("ring_kernel", "command_buffer_1", "unknown"),
    ],
)
def test_a_kernel_under_a_custom_call_or_in_a_command_buffer_is_classed_by_its_name(kernel, op, kind):
    planes = gpu_planes([("tanh_1", "tanh.1", 300), (kernel, op, 700)])
    assert_spent_in(ll.load(profile(planes), program=hlo(OPAQUE)), kind)


def test_the_kernels_of_one_command_buffer_are_classed_one_by_one():
    kernels = [("loop_add_fusion", 100), ("ncclDevKernel_SendRecv", 200), ("MemcpyD2D", 300), ("mine", 400)]
    trace = ll.load(profile(gpu_planes([(name, "command_buffer", duration) for name, duration in kernels])))
    assert set(rows(trace.activity, *TIMES.values())) == {(100, 200, 300, 400)}


@pytest.mark.parametrize("has_hlo", [False, True])
def test_an_unheard_of_op_is_not_compute_and_is_named(has_hlo):
    trace = on_a_tpu("frobnicate(%x)", hlo("frobnicate(%x)") if has_hlo else None)
    assert_spent_in(trace, "unknown")
    assert trace.summary()["spent in"] == "at least 30% compute, 70% in ops of unknown kind"
    assert trace.timeline().headline.endswith(trace.summary()["spent in"])
    assert "copy: op" in trace.findings.set_index("code")["message"]["unknown_activity"]


def test_without_hlo_the_flops_and_weights_of_ops_are_unknown():
    operations = on_a_tpu("frobnicate(%x)").layers().operations
    assert rows(operations, "flops", "weight_bytes") == [(None, None)] * 2


def test_a_collective_beside_an_unknown_op_is_not_called_exposed():
    planes = gpu_planes([("mine", "custom-call", 400)])
    planes["/device:GPU:0"]["Stream #2"] = [event("ncclDevKernel_SendRecv", 10_100, 200)]
    assert rows(ll.load(profile(planes)).activity, "unknown_ns", "collective_ns", "exposed_ns")[0] == (400, 200, 0)


LOOP = """HloModule jit_f, is_scheduled=true

%one (a: f32[8]) -> f32[8] {
  %a = f32[8]{0} parameter(0)
  ROOT %sine.1 = f32[8]{0} sine(%a)
}

%other (b: f32[8]) -> f32[8] {
  %b = f32[8]{0} parameter(0)
  ROOT %cosine.1 = f32[8]{0} cosine(%b)
}

%body (c: f32[8]) -> f32[8] {
  %c = f32[8]{0} parameter(0)
  %yes = pred[] constant(true)
  %tanh.1 = f32[8]{0} tanh(%c)
  ROOT %cond.1 = f32[8]{0} conditional(%yes, %tanh.1, %tanh.1), true_computation=%one, false_computation=%other
}

%test (d: f32[8]) -> pred[] {
  %d = f32[8]{0} parameter(0)
  ROOT %again = pred[] constant(true)
}

ENTRY %main (x: f32[8]) -> f32[8] {
  %x = f32[8]{0} parameter(0)
  %negate.1 = f32[8]{0} negate(%x)
  ROOT %while.1 = f32[8]{0} while(%negate.1), condition=%test, body=%body
}
"""
PREDICATE = ("MemcpyD2H", "while.1", 2)


@pytest.mark.parametrize("test", [[PREDICATE], []], ids=["tested", "counted"])
def test_on_a_gpu_a_loop_and_a_branch_take_the_time_of_their_kernels(test):
    trip = [*test, ("tanh_1", "tanh.1", 100), ("MemcpyD2H", "cond.1", 3), ("sine_1", "sine.1", 500)]
    trace = ll.load(profile(gpu_planes([("negate_1", "negate.1", 50), *trip * 4])), program=LOOP)
    expected = {"cond.1": 4 * 503, "while.1": 4 * (603 + 2 * len(test))}
    assert dict(rows(trace.ops.dropna(subset="contents_ns"), "name", "contents_ns")) == {
        name: 3 * time for name, time in expected.items()
    }
    assert expected.items() <= dict(rows(trace.schedule().steps, "name", "duration_ns")).items()
    assert trace.ops["total_ns"].sum() == 3 * trace.layers().operations["time_ns"].sum() == 3 * 2450
    assert set(rows(trace.activity, "compute_ns", "transfer_ns")) == {(2450, 4 * (3 + 2 * len(test)))}


@pytest.mark.parametrize("given", [{}, {"program": LOOP}], ids=["no HLO", "command buffer"])
def test_a_loop_whose_kernels_are_hidden_has_no_time(given):
    trace = ll.load(profile(gpu_planes([PREDICATE, ("tanh_1", "command_buffer", 100)] * 2)), **given)
    assert rows(trace.ops, "name", "total_ns", "contents_ns") == [
        ("command_buffer", 600, None),
        ("while.1", None, None),
    ]
    assert trace.layers().operations["time_ns"].sum() == 200


@pytest.mark.parametrize(
    ("op", "change", "code"),
    [
        ("fusion", {"launch": "GpuProgram::Run"}, "unplaced_kernels"),
        ("fusion", {"stream": "Queue 1"}, "unplaced_kernels"),
        (None, {}, "no_ops"),
    ],
)
def test_kernels_that_cannot_be_placed_are_an_error_and_no_small_time(op, change, code):
    trace = ll.load(profile(gpu_planes([("fusion", op, 4000)], **change)))
    assert rows(trace.findings.query("severity == 'error'"), "code") == [(code,)]
    assert "takes at least" in trace.timeline().headline and "%" not in trace.summary()["spent in"]


@pytest.mark.parametrize(("lost", "code"), [(0, "unknown_launch"), (1, "unplaced_kernels"), (2, "unknown_launch")])
def test_a_launch_may_be_missing_only_at_an_end_of_the_recording(lost, code):
    planes = gpu_planes([("fusion", "fusion", 400)])
    del planes["/host:CPU"]["python"][3 * lost + 1]
    assert set(ll.load(profile(planes)).findings["code"]) == {"no_hlo", code}


@pytest.mark.parametrize("kernel", ["sm90_xmma_gemm_f32f32", "ncclDevKernel_SendRecv"])
def test_a_gpu_whose_kernels_name_no_op_is_an_error_beside_one_whose_kernels_do(kernel):
    planes = gpu_planes([("fusion", "fusion", 400)]) | {"/device:GPU:1": {"Stream #1": [event(kernel, 10_000, 50)]}}
    [message] = ll.load(profile(planes)).findings.query("severity == 'error'")["message"]
    assert "1 kernel (50 ns) on GPU:1" in message


def test_a_stream_that_cuda_calls_overhead_keeps_its_kernels():
    planes = gpu_planes([("fusion", "fusion", 400)], stream="CUPTI overhead")
    planes["/device:GPU:0"]["CUPTI overhead"].append(event("Activity Buffer Request", 50_000, 900))
    trace = ll.load(profile(planes))
    assert (rows(trace.launches, "duration_ns"), trace.findings["code"].tolist()) == ([(400,)] * 3, ["no_hlo"])


def test_aggregated_events_are_an_error_and_the_others_keep_their_stats():
    planes = gpu_planes([("fusion", "fusion", 400)])
    planes["/device:GPU:0"]["Stream #1"].insert(1, event("gemm", 0, 9000, num_occurrences=30))
    trace = ll.load(profile(planes))
    assert rows(trace.findings, "severity", "code")[0] == ("error", "aggregated_events")
    assert "gemm" not in set(trace.events["name"]) and "at least" in trace.timeline().headline
    assert [trace.stats(row).get("correlation_id") for row in range(4)] == [2, 5, 8, None]


def test_a_sparse_cores_ops_are_a_finding_and_an_op_after_its_tpus_launch_is_not_part_of_it():
    ops = [event("%fusion = f32[8]{0} fusion(%x)", at, 300) for at in (1000, 5000)]
    planes = {
        "/device:TPU:0": {"XLA Modules": [event("jit_f(8)", 1000, 300)], "XLA Ops": ops},
        "/device:TPU:0 SparseCore 0": {"Sparse Core Ops": [event("gather", 1000, 200)]},
    }
    trace = ll.load(profile(planes))
    assert set(trace.findings["code"]) == {"no_hlo", "sparse_cores", "unknown_launch"}
    assert rows(trace.launches, "duration_ns") == [(300,)]
