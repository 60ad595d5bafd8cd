"""One measurement in a process of its own: python measure.py WORK ARGUMENT...

A work does its imports, then yields before and after each part to be timed. The result is one line of JSON.
The works named peer_... run in ExecuTorch's environment.
"""

import json
import sys
import tempfile
import time
from pathlib import Path


def memory_mb(key):
    return int(Path("/proc/self/status").read_text().split(f"{key}:")[1].split()[0]) * 1024 / 1e6


def lowerlens(warm_with):
    """Imported and used once on a small file, so that no late import is timed."""
    import lowerlens as ll

    dict(ll.load(warm_with if isinstance(warm_with, Path) else ll.sample(warm_with)).frames)
    return ll


def pte_frames(path):
    ll = lowerlens("tagger.pte")
    yield
    program = ll.load(path)
    yield len(program.segments), len(program.instructions), len(program.tensors)


def peer_pte_frames(path):
    from executorch.exir._serialize._program import deserialize_pte_binary

    yield
    yield len(deserialize_pte_binary(Path(path).read_bytes()).program.execution_plan)


def pte_rewrite(path):
    ll = lowerlens("tagger.pte")
    with tempfile.TemporaryDirectory(dir=Path(path).parent) as folder:
        yield
        after = ll.pte.deduplicate(ll.pte.extract_delegate_segments(ll.load(path), 16384).after).after
        saved = after.save(Path(folder, "out.pte"), progress=False)
        last = after.named_data["key"].iloc[-1]
        assert ll.load(saved).named_array(last).tobytes() == ll.load(path).named_array(last).tobytes()
        yield saved.stat().st_size


def pte_optimize(path):
    ll = lowerlens("tagger.pte")
    ll.pte.optimize(ll.sample("tagger.pte"))
    with tempfile.TemporaryDirectory(dir=Path(path).parent) as folder:
        yield
        yield ll.pte.optimize(path).after.save(Path(folder, "out.pte"), progress=False)


def pte_constant(path):
    program = lowerlens("tagger.pte").load(path)
    [value] = program.tensors.query("storage == 'constant'")["value"]
    yield
    yield program.constant("forward", value).shape


def pte_diff(folder):
    ll = lowerlens("tagger.pte")
    yield
    yield ll.diff(f"{folder}/before.pte", f"{folder}/after.pte").headline


def delegate_frames(path):
    ll = lowerlens(Path(__file__).parents[1] / "data/executorch/cnn_coreml.pte")
    yield
    program = ll.load(path)
    yield len(program.delegates), len(program.delegate_nodes), len(program.delegate_parts), len(program.delegate_facts)


def delegate_times(path):
    ll = lowerlens("tagger.etdp")
    yield
    trace = ll.load(f"{path}.etdp", program=path)
    timed = trace.layers().operations.dropna(subset=["node", "time_ns"])
    assert len(timed) == (trace.program.delegate_nodes["delegate"] == 0).sum()
    yield len(timed)


def trace_events(path):
    ll = lowerlens("tagger.etdp")
    yield
    yield len(ll.load(path).events)


def peer_trace_events(path):
    from executorch.devtools import Inspector

    yield
    yield len(Inspector(etdump_path=path).to_dataframe())


def migraphx_passes(path):
    ll = lowerlens("migraphx_if.txt")
    yield
    program = ll.load(path)
    yield len(program.instructions)
    yield len(
        ll.migraphx.memory_coloring(
            ll.migraphx.dead_code_elimination(ll.migraphx.replace_allocate(program))
        ).after.to_text()
    )


def migraphx_load(path):
    ll = lowerlens("migraphx_if.txt")
    yield
    yield len(ll.load(path).instructions)


def schedule_view(path):
    ll = lowerlens("jax_control_flow-cache")
    for sample in ("jax_control_flow-cache", "migraphx_if.txt"):
        ll.load(ll.sample(sample)).schedule().show()
    artifact = ll.load(path)
    yield
    yield artifact.schedule().show()


def migraphx_coloring(path):
    ll = lowerlens("migraphx_if.txt")
    program = ll.load(path)
    yield
    yield ll.migraphx.memory_coloring(program).after.name


def migraphx_summary(path):
    ll = lowerlens("migraphx_if.txt")
    yield
    yield len(ll.load(path).perf_groups)


def thunk_frames(path):
    ll = lowerlens("jax_control_flow-cache")
    yield
    executable = ll.load(path)
    yield len(executable.thunks), len(executable.slices)
    yield len(executable.schedule().edges)


def thunk_load(path):
    ll = lowerlens("jax_control_flow-cache")
    yield
    executable = ll.load(path)
    yield len(executable.thunks), len(executable.slices)


def bare_protobuf(path):
    from lowerlens.formats.xla.thunks.executable import contents_of

    message = contents_of(lowerlens("thunky_race.pb").load(path)).message
    data = message.SerializeToString()
    yield
    yield len(type(message).FromString(data).thunks)


def profile_frames(path):
    ll = lowerlens("jax_training.xplane.pb.gz")
    yield
    trace = ll.load(path)
    yield len(trace.events), len(trace.ops)


def profile_first_call(path):
    """With no warm-up. `import lowerlens` loads none of its modules, so their imports are timed."""
    import pandas  # noqa: F401 - The other side has it imported too.

    import lowerlens as ll

    yield
    trace = ll.load(path)
    yield len(trace.events), len(trace.ops)


def jax_profile_events(path):
    import pandas as pd
    from jax.profiler import ProfileData

    names, rows = ("hlo_module", "hlo_op", "run_id", "device_ordinal", "step_num"), []
    yield
    for plane in ProfileData.from_file(path).planes:
        for line in plane.lines:
            place = plane.name, line.name
            for event in line.events:
                rows.append((*place, event.name, event.start_ns, event.duration_ns, *map(dict(event.stats).get, names)))
    yield len(pd.DataFrame(rows, columns=["plane", "line", "name", "start_ns", "duration_ns", *names]))


def hlo_load(path):
    ll = lowerlens("jax_mlp.hlo.txt.gz")
    yield
    yield ll.load(path).name


def hlo_instructions(path):
    ll = lowerlens("jax_mlp.hlo.txt.gz")
    yield
    yield len(ll.load(path).instructions)


def hlo_instances(path):
    ll = lowerlens("jax_mlp.hlo.txt.gz")
    from lowerlens.formats.xla.hlo.program import module_in

    owners = module_in(ll.load(path)).owners
    yield
    yield len({each.path for each in owners.naming.places.values()})


def graph_to_c(path):
    ll = lowerlens("ckernel_tiny.json")
    yield
    yield len(ll.ckernel.emit_schedule(ll.ckernel.lower(ll.load(path), "decode").after))


def llm_layers(path):
    ll = lowerlens("llama.etdp.gz")
    yield
    program = ll.load(path.replace(".etdp", ".pte"), etrecord=path.replace(".etdp", ".etrecord"))
    yield len(ll.load(path, program=program).layers("decode").modules)


def llm_events(path):
    ll = lowerlens("llama.etdp.gz")
    yield
    yield len(ll.load(path).events)


def plain_layers(path):
    ll = lowerlens("bert.pte")
    yield
    yield len(ll.load(path).layers().modules)


def named_layers(path):
    ll = lowerlens("bert.pte")
    yield
    weights = ll.load(path, weights=path.replace(".pte", ".safetensors"), alone=True).layers().weights
    yield int(weights.query("module_from == 'checkpoint'").drop_duplicates("weight")["size_bytes"].sum())


def tensors_compared(path):
    ll = lowerlens("tagger.etdp")
    ll.accuracy(ll.sample("sound"), ll.sample("faulty"))
    yield
    yield len(ll.accuracy(f"{path}/baseline.etdp", f"{path}/candidate.etdp").points)


def numpy_difference(path):
    import numpy as np

    yield
    one, other = (np.fromfile(f"{path}/{side}.bin", np.float32) for side in ("baseline", "candidate"))
    yield float((one - other).sum())


def review(path):
    ll = lowerlens("tagger.etdp")
    yield
    yield ll.review([path] * 5, [path] * 5).verdict


def folder_review(folder):
    ll = lowerlens("tagger.etdp")
    ll.review(ll.sample("baseline"), ll.sample("candidate"))
    yield
    yield ll.review(folder, ll.sample("candidate")).verdict


def _builds(folder):
    ll = lowerlens("bert.pte")
    repr(ll.compare([ll.sample("bert.pte")], run=False))
    return ll, sorted(Path(folder).glob("*.pte"))


def build_loaded(folder):
    ll, paths = _builds(folder)
    yield
    yield ll.load(paths[0])


def builds_compared(folder):
    ll, paths = _builds(folder)
    yield
    yield ll.compare(paths, run=False)


def build_figures(folder):
    ll, paths = _builds(folder)
    yield
    program = ll.load(paths[0])
    yield program.layout().regions, program.ram(), program.layers().modules


def builds_table(folder):
    ll, paths = _builds(folder)
    yield
    yield ll.compare(paths, run=False).builds


def collect(path):
    ll = lowerlens("tagger.etdp")
    with tempfile.TemporaryDirectory() as folder:
        yield
        yield len(ll.collect(path, folder, progress=False).failures)


if __name__ == "__main__":
    work, seconds = globals()[sys.argv[1]](*sys.argv[2:]), []
    next(work)
    resident, started, cpu_started = memory_mb("VmRSS"), time.perf_counter(), time.process_time()
    for _ in work:
        seconds.append(time.perf_counter() - started)
        started = time.perf_counter()
    cpu_s, peak_mb = time.process_time() - cpu_started, memory_mb("VmHWM")
    print(json.dumps({"seconds": seconds, "cpu_s": cpu_s, "peak_mb": peak_mb, "added_mb": peak_mb - resident}))
