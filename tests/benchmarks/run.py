"""Measure every speed and memory target: python tests/benchmarks/run.py [--scales 1,10] [GROUP...]

It needs Linux, LOWERLENS_CORPUS, LOWERLENS_PEER_PYTHON, Chromium and 12 GB of disk, and prints a Markdown table.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent / "support"))

import inputs  # noqa: E402
import long_delegates  # noqa: E402
from drawing import empty_notebook, first_timeline, median_frame_ms, new_window_ms, static_image_cost  # noqa: E402
from graphs import THOUSAND, first_picture, layout_s, opening_ms  # noqa: E402
from netron_view import NETRON, netron_page  # noqa: E402

import lowerlens as ll  # noqa: E402
from corpus import CORPUS  # noqa: E402
from serving import serving  # noqa: E402

PEER = os.environ["LOWERLENS_PEER_PYTHON"]
ENVIRONMENT = os.environ | {"PATH": f"{Path(PEER).parent}{os.pathsep}{os.environ['PATH']}"}


def once(work, path, source=None):
    """`source` is a folder with another release of lowerlens."""
    command = [PEER if work.startswith("peer_") else sys.executable, HERE / "measure.py", work, path]
    other = {"PYTHONPATH": f"{source / 'toolkit'}{os.pathsep}{source / 'widgets'}"} if source else {}
    run = subprocess.run(command, env=ENVIRONMENT | other, capture_output=True, text=True, check=True)
    return json.loads(run.stdout.splitlines()[-1])


@cache
def measure(work, path, tries=3):
    """The fastest of some tries, each in a new process: a shared machine only ever adds time."""
    return min((once(work, path) for _ in range(tries)), key=lambda found: sum(found["seconds"]))


def against(what, own, other, most):
    """The least CPU time of each of two works. They take turns, so that both meet the machine in the same moods."""
    turns = [[once(*work)["cpu_s"] for work in (own, other)] for _ in range(5)]
    own_s, other_s = map(min, zip(*turns, strict=True))
    figure = f"{own_s:.3g} s against {other_s:.3g} s: {own_s / other_s:.2f} times as long"
    return what, figure, most and (f"≤ {most:g}", own_s / other_s <= most)


def schedule_view(path, scale):
    seconds = min(once("schedule_view", path)["cpu_s"] for _ in range(3 if scale == 1 else 1))
    return at_most("… from `schedule()` to the data of its view, CPU time", seconds, "s", (scale == 1) * 1.1)


def at_most(what, value, unit, limit=None):
    return (
        what,
        f"{value:,.3g} {unit}" if value < 100 else f"{value:,.0f} {unit}",
        limit and (f"≤ {limit:g} {unit}", value <= limit),
    )


def faster(what, own_s, peer_s, times):
    return (
        what,
        f"{own_s:.3g} s against {peer_s:.3g} s: {peer_s / own_s:.0f} times",
        (f"≥ {times} times", peer_s / own_s >= times),
    )


def pte(folder, scale):
    path = inputs.many_instructions(folder, scale)
    yield faster(
        "`.pte` frames, 5,050 instructions",
        measure("pte_frames", path)["seconds"][0],
        measure("peer_pte_frames", path)["seconds"][0],
        15,
    )
    own = measure("pte_frames", path := inputs.heavy_weights(folder, scale))
    what = "`.pte` frames, 460 MB of weights"
    # At ten times the size the peers would need more memory than the machine has.
    yield (
        faster(what, own["seconds"][0], measure("peer_pte_frames", path)["seconds"][0], 50)
        if scale == 1
        else at_most(what, own["seconds"][0], "s")
    )
    yield at_most("… memory added", own["added_mb"], "MB", 50)
    yield at_most(
        "… realigned, deduplicated and saved: peak memory", measure("pte_rewrite", path, 1)["peak_mb"], "MB", 200
    )
    seconds = measure("pte_diff", inputs.many_methods(folder, scale), 3 if scale == 1 else 1)["cpu_s"]
    yield at_most("`diff` of 200 small methods, CPU time", seconds, "s", (scale == 1) * 2)
    if scale == 1:
        copies = measure("pte_constant", inputs.huge_constant(folder), 1)["added_mb"] * 1e6 / 2**31
        yield at_most("`constant()` of a 2 GiB tensor: memory added", copies, "copies", 1.05)


def delegates(folder, scale):
    for backend, make in long_delegates.PROGRAMS.items():
        (path := folder / f"{make.__name__}_x{scale}").write_bytes(make(2000 * scale))
        seconds = measure("delegate_frames", path)["cpu_s"]
        yield at_most(f"All of a 2,000-node delegate, CPU time: {backend}", seconds, "s", (scale == 1) * 0.2)
    if scale > 1:
        return
    found = {}
    for nodes in (5000, 50_000):
        (path := folder / f"timed_delegate_{nodes}").write_bytes(long_delegates.xnnpack_program(nodes))
        Path(f"{path}.etdp").write_bytes(long_delegates.xnnpack_trace(ll.load(path)))
        found[nodes] = measure("delegate_times", path, 1)
    yield at_most("`layers()` with a time for each of a delegate's 50,000 nodes, CPU time", found[50_000]["cpu_s"], "s")
    most_mb = round(12 * found[5000]["added_mb"])
    yield at_most("… memory added, against 12 times that for 5,000", found[50_000]["added_mb"], "MB", most_mb)


def etdump(folder, scale):
    own, what = measure("trace_events", path := inputs.long_trace(folder, scale)), "ETDump `events`, 1,000,002 events"
    if scale > 1:
        yield from (at_most(what, own["seconds"][0], "s"), at_most("… peak memory", own["peak_mb"], "MB", 120 * scale))
        return
    peer = measure("peer_trace_events", path, 1)
    yield faster(what, own["seconds"][0], peer["seconds"][0], 70)
    yield at_most("… peak memory", own["peak_mb"], "MB", round(peer["peak_mb"] / 3))


def migraphx(folder, scale):
    own, is_usual = measure("migraphx_passes", inputs.migraphx_module(folder, scale)), scale == 1
    usual = own if is_usual else measure("migraphx_passes", inputs.migraphx_module(folder))
    limits = (1, 3) if is_usual else [round(1.5 * scale * each, 1) for each in usual["seconds"]]
    yield at_most("MIGraphX text, 21,081 instructions: load", own["seconds"][0], "s", limits[0])
    load = "migraphx_load", inputs.migraphx_module(folder, scale)
    yield against(f"… against release {inputs.RELEASE}, CPU time", load, (*load, inputs.last_release(folder)), 0.5)
    yield schedule_view(load[1], scale)
    yield at_most("… three passes and their text", own["seconds"][1], "s", limits[1])
    yield at_most("… peak memory", own["peak_mb"], "MB", 400 if is_usual else round(1.5 * scale * usual["peak_mb"]))
    for what, work, make, most_s, most_mb in (
        ("`memory_coloring`, 10,000 buffers that live together", "migraphx_coloring", inputs.crowded_module, 4, 50),
        (
            "MIGraphX perf summary, 10,000 rows and two lines of brackets",
            "migraphx_summary",
            inputs.long_summary,
            1,
            50,
        ),
    ):
        own, usual = measure(work, make(folder, scale)), measure(work, make(folder))
        limit = most_s if is_usual else round(1.5 * scale * usual["seconds"][0], 1)
        yield at_most(what, own["seconds"][0], "s", limit)
        yield at_most("… memory added", own["added_mb"], "MB", most_mb * scale)


def thunks(folder, scale):
    own, is_usual = measure("thunk_frames", path := inputs.deep_executable(folder, scale)), scale == 1
    yield at_most("XLA `thunks` and `slices`, 10,443 thunks", own["seconds"][0], "s", is_usual * 1.5)
    yield against("… against a bare protobuf parse, CPU time", ("thunk_load", path), ("bare_protobuf", path), 3)
    yield schedule_view(path, scale)
    yield at_most("… edges", own["seconds"][1], "s", is_usual * 1)
    yield at_most("… peak memory", own["peak_mb"], "MB", is_usual * 600)


def jax(folder, scale):
    """All in CPU time. At ten times the size, jax would need more memory than the machine has."""
    profile, usual_profile = inputs.long_profile(folder, scale), inputs.long_profile(folder)
    what, usual = "JAX profile `events` and `ops`, 1,027,261 events, CPU time", measure("profile_frames", usual_profile)
    if scale == 1:
        turns = [[once(work, profile) for work in ("profile_first_call", "jax_profile_events")] for _ in range(5)]
        own, peer = (min(tries, key=lambda found: found["cpu_s"]) for tries in zip(*turns, strict=True))
        yield at_most(what, usual["cpu_s"], "s")
        yield faster("… as the first call in a process, against `ProfileData`", own["cpu_s"], peer["cpu_s"], 8)
        yield at_most("… peak memory", own["peak_mb"], "MB", round(0.4 * peer["peak_mb"]))
    else:
        yield against(what, ("profile_frames", profile), ("profile_frames", usual_profile), 1.1 * scale)
        own = once("profile_first_call", profile)
        yield at_most("… as the first call in a process", own["cpu_s"], "s")
        yield at_most("… peak memory", own["peak_mb"], "MB", round(scale * usual["peak_mb"]))
    text, usual_text = inputs.long_hlo(folder, scale), inputs.long_hlo(folder)
    what, usual_s = "HLO text, 100,000 instructions: load, CPU time", measure("hlo_load", usual_text)["cpu_s"]
    if scale == 1:
        yield at_most(what, usual_s, "s", 3)
        yield at_most("… and `instructions`", measure("hlo_instructions", text)["cpu_s"], "s")
    else:
        yield at_most(what, once("hlo_load", text)["cpu_s"], "s", round(1.5 * scale * usual_s, 1))
        yield against("… and `instructions`", ("hlo_instructions", text), ("hlo_instructions", usual_text), 1.1 * scale)
    load, naming = (
        measure(work, inputs.unscoped_hlo(folder, scale), 1 if scale > 1 else 3)["cpu_s"]
        for work in ("hlo_load", "hlo_instances")
    )
    yield at_most("HLO text without scopes: naming its instances, against its load", naming, "s", round(load, 2))


def ckernel(folder, scale):
    own = measure("graph_to_c", inputs.long_graph(folder, scale))
    yield at_most("C-Kernel, 10,000 nodes: load, lower and emit", own["seconds"][0], "s", (scale == 1) * 1)
    yield at_most("… peak memory", own["peak_mb"], "MB", (scale == 1) * 300)


def reviews(folder, scale):
    own = measure("review", inputs.wide_trace(folder, scale))
    yield at_most("Review, five traces a side of 101,012 events", own["seconds"][0], "s", (scale == 1) * 3)
    peaks = [measure("collect", inputs.trace_farm(folder, each), 1)["peak_mb"] for each in sorted({1, scale})]
    yield at_most("Collect 100 traces: peak memory", peaks[-1], "MB", (scale > 1) * round(1.1 * peaks[0]))
    if scale == 1:
        beside, alone = (
            measure("folder_review", each) for each in (inputs.beside_a_log(folder), ll.sample("baseline"))
        )
        yield at_most("A log of 1 GB beside a review's traces: time added", beside["cpu_s"] - alone["cpu_s"], "s", 1)
        yield at_most("… memory added", beside["peak_mb"] - alone["peak_mb"], "MB", 100)


def builds(folder, scale):
    if scale > 1:
        return
    path, what = inputs.eight_builds(folder), "`compare` of eight builds of `llm_135m`, not run, against one `load`"
    yield against(f"{what}, CPU time", ("builds_compared", path), ("build_loaded", path), 8)
    what = "… with its table, against one load with its size, RAM and FLOPs"
    yield against(what, ("builds_table", path), ("build_figures", path), None)


def layers(folder, scale):
    if scale > 1:
        return
    path = inputs.language_model_run(folder) / "llm.etdp"
    own, bare = (measure(work, path)["seconds"][0] for work in ("llm_layers", "llm_events"))
    what = f'A language model\'s `layers("decode")` from its three files, against {bare:.3g} s for its `events` alone'
    yield at_most(what, own, "s", round(3 * bare, 1))
    path = inputs.checkpointed(folder) / "model.pte"
    named, plain = (measure(work, path) for work in ("named_layers", "plain_layers"))
    yield at_most("Naming 537 MB of weights from a checkpoint", named["seconds"][0], "s")
    yield at_most("… memory added", named["peak_mb"] - plain["peak_mb"], "MB", 100)


def accuracy(folder, scale):
    if scale > 1:
        return
    own, plain = (measure(work, inputs.logged_pair(folder), 2) for work in ("tensors_compared", "numpy_difference"))
    what = (
        f"Accuracy of two debug buffers of 2.1 GB, against {plain['seconds'][0]:.3g} s for NumPy's difference and sum"
    )
    yield at_most(what, own["seconds"][0], "s", round(3 * plain["seconds"][0], 1))
    yield at_most("… memory added", own["added_mb"], "MB", 300)


def addresses(folder, scale):
    if scale > 1:
        return
    with serving() as server:
        program = ll.load(server.serve("model.pte", path := inputs.published_weights(folder)))
        _ = program.layers().modules, program.layout().regions, program.footprint()
        what = f"Layers, layout and footprint of a {path.stat().st_size / 1e9:.2f} GB program by its address"
        yield at_most(what, server.sent_bytes / 1e6, "MB", 5)
        yield at_most("… requests", len(server.requests), "requests", 99)
        _ = program.findings, dict(program.show().views)
        yield at_most("… with its findings and every view", server.sent_bytes / 1e6, "MB", 5)
        yield at_most("… requests", len(server.requests), "requests", 99)


def views(folder, scale):
    if scale > 1:
        return
    run = inputs.language_model_run(folder)
    files = (str(run / f"llm.{suffix}") for suffix in ("etdp", "pte", "etrecord"))
    with empty_notebook() as notebook:
        for what, arguments, most_s in (
            ("1,000,002 events", repr(str(inputs.long_trace(folder))), 1),
            ("`llm_135m`, with its program and record", "{!r}, program={!r}, etrecord={!r}".format(*files), 1.5),
            ("10,000,020 events", repr(str(inputs.long_trace(folder, 10))), 3),
        ):
            tries = [first_timeline(notebook, arguments) for _ in range(3)]
            flame, _, sent_bytes = tries[-1]
            yield at_most(f"Timeline of {what}: drawn after", min(seconds for _, seconds, _ in tries), "s", most_s)
            yield at_most("… sent before that", sent_bytes / 1e6, "MB", 5)
            yield at_most("… slowest new window", new_window_ms(flame), "ms", 150)
            yield at_most("… median frame", median_frame_ms(notebook.page, flame), "ms", 16)
        notebook.run(f"view.close()\ntrace = ll.load({str(inputs.long_trace(folder))!r})")
        models = ("trace.timeline()", "ll.load(ll.sample('bert.pte'), etrecord=ll.sample('bert.etrecord')).layers()")
        cost = max(static_image_cost(notebook, f"{each}.show()") for each in models)
        yield at_most("A first picture, with the still one after it against without", cost, "times as long", 1.2)


def graph(folder, scale):
    if scale > 1:
        return
    model, record = str(inputs.language_model(folder)), str(inputs.language_record(folder))
    with empty_notebook() as notebook:
        for what, files, options, query in (
            ("`llm_135m` with delegates open", f"{model!r}, etrecord={record!r}", "delegates=True", "layers.15. sdpa"),
            ("the 10,443 thunks", repr(str(inputs.deep_executable(folder))), "", "fusion.16990"),
            ("the 21,081 MIGraphX instructions", repr(str(inputs.migraphx_module(folder))), "", "softmax"),
        ):
            tries = [first_picture(notebook, f"file = ll.load({files})", f"file.schedule({options})") for _ in range(2)]
            view = tries[-1][0]
            yield at_most(f"Schedule of {what}: drawn after", min(seconds for _, seconds in tries), "s", 2)
            yield at_most("… its graph opened down to one step", opening_ms(view, query), "ms")
            yield at_most("… median frame", median_frame_ms(notebook.page, view.locator(".ll-graph canvas")), "ms", 16)
        made = (first_picture(notebook, THOUSAND, "ll.Schedule('', StepGraph(steps, accesses))")[0] for _ in range(3))
        yield at_most("Opening a group of 1,000 steps", min(opening_ms(view, "op500;") for view in made), "ms", 200)
        if NETRON:
            # It tells a format by the file's name.
            named = shutil.copy(model, folder / "netron.pte")
            with netron_page(notebook.page.context.browser, named) as (_, seconds):
                yield at_most("Netron on `llm_135m`, with delegates closed: drawn after", seconds, "s")
    yield at_most("Layout of one group of 20,000 steps", small := layout_s(20_000), "s")
    yield at_most("… of 200,000 steps", layout_s(200_000), "s", round(15 * small, 1))


def unscaled(_, scale):
    def whole_process(*command):
        started = time.perf_counter()
        subprocess.run(command, capture_output=True, check=True)
        return time.perf_counter() - started

    if scale == 1:
        commands = (
            (sys.executable, "-m", "lowerlens", "info", ll.sample("tagger.pte")),
            (PEER, "-c", "import executorch.devtools"),
        )
        yield faster(
            "`lowerlens info`, against importing the devtools",
            *(min(whole_process(*each) for _ in range(5)) for each in commands),
            8,
        )
        sizes = [
            ll.MemoryPlan.from_csv(path).replan(10).arenas["size_bytes"][0] for path in CORPUS.glob("minimalloc/*.csv")
        ]
        yield at_most(
            "Planner, mean of MiniMalloc's problems at 10 s each",
            sum(sizes) / len(sizes) / 2**20,
            "times the capacity",
            1.1,
        )


GROUPS = {
    each.__name__: each
    for each in (
        pte,
        delegates,
        etdump,
        migraphx,
        thunks,
        jax,
        ckernel,
        reviews,
        builds,
        layers,
        accuracy,
        addresses,
        views,
        graph,
        unscaled,
    )
}


def cell(figure, target):
    return figure + (f" ({target[0]}{'' if target[1] else ', **missed**'})" if target else "")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", default=list(GROUPS), help=", ".join(GROUPS))
    parser.add_argument("--scales", default="1,10", help="multiples of the usual size")
    parser.add_argument("--folder", type=Path, help="keep the input files here")
    options = parser.parse_args()
    scales = [int(each) for each in options.scales.split(",")]
    print(
        "| Work |", " | ".join(f"{each} times the size" if each > 1 else "Usual size (target)" for each in scales), "|"
    )
    print("|---" * (len(scales) + 1) + "|")
    with tempfile.TemporaryDirectory() as scratch:
        (folder := options.folder or Path(scratch)).mkdir(exist_ok=True)
        for group in options.groups:
            columns = [list(GROUPS[group](folder, scale)) for scale in scales]
            for at, (what, *_) in enumerate(columns[0]):
                print(
                    "|",
                    what,
                    "|",
                    " | ".join(cell(*column[at][1:]) if at < len(column) else "" for column in columns),
                    "|",
                    flush=True,
                )


if __name__ == "__main__":
    main()
