"""Run in the peer's Python: what lowerlens makes of live objects, against what it makes of their saved files."""

import gc
import inspect
import pickle
import sys
import tempfile
import textwrap
import traceback
import warnings
from pathlib import Path

import pandas as pd
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.devtools import Inspector
from executorch.devtools.etrecord import parse_etrecord
from executorch.devtools.inspector import TimeScale
from executorch.exir import ExecutorchBackendConfig, to_edge, to_edge_transform_and_lower
from executorch.extension.pybindings import portable_lib

import lowerlens as ll

warnings.simplefilter("ignore")
folder = Path(sys.argv[1])
(temporary := folder / "temporary").mkdir()
tempfile.tempdir = str(temporary)
torch.manual_seed(0)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.norm, self.down = torch.nn.Linear(8, 24), torch.nn.LayerNorm(24), torch.nn.Linear(24, 4)
        torch.nn.init.normal_(self.norm.weight)

    def forward(self, x):
        return self.down(self.norm(self.up(x)))


class Loop(torch.nn.Module):
    def forward(self, x):
        return torch._higher_order_ops.map(lambda row: row.sin(), x)


model, inputs = Model().eval().bfloat16().float(), (torch.randn(3, 8),)
exported = torch.export.export(model, inputs)


def saved(name, config=None):
    edge = to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()], generate_etrecord=True)
    manager = edge.to_executorch(config)
    (own := folder / name).mkdir()
    manager.save(str(own / "model.pte"))
    manager.get_etrecord().save(own / "model.etrecord")
    manager.write_tensor_data_to_file(own)
    return manager, own / "model.pte"


def traced(buffer, path, **logging):
    module = portable_lib._load_for_executorch_from_buffer(buffer, enable_etdump=True, **logging)
    for _ in range(4):
        module.forward(inputs)
    module.write_etdump_result_to_file(str(path), *([str(path.with_suffix(".bin"))] if logging else []))
    return path


def assert_same(live, file, but=()):
    for name in set(file.frames) - {"findings", *but}:
        pd.testing.assert_frame_equal(live.frames[name], file.frames[name], obj=name)


def refusal(call):
    try:
        call()
    except ll.LowerlensError as error:
        return str(error)
    raise AssertionError("It was taken.")


manager, path = saved("plain")
trace = traced(manager.buffer, path.with_name("model.etdp"))


def manager_is_its_files():
    for own, file in ((manager, path), saved("external", ExecutorchBackendConfig(external_constants=True))):
        live, wanted = ll.load(own), ll.load(file)
        assert_same(live, wanted)
        assert_same(pickle.loads(pickle.dumps(live)).layers(), wanted.layers())
        assert {"up", "norm", "down"} <= set(live.layers().modules["module"])
        assert set(live.findings["code"]) == set(wanted.findings["code"]) - {"joined"}
    assert_same(ll.pte.join_weights(own).after, ll.pte.join_weights(file).after)
    again = ll.load(ll.pte.deduplicate(own).after.save(folder / "again.pte"))
    assert list(again.findings.query("code == 'joined'")["place"]) == ["data", "etrecord"]
    assert "external_data_missing" in set(ll.load(own, alone=True).findings["code"])


def record_is_its_file():
    file = path.with_suffix(".etrecord")
    assert_same(ll.load(manager.get_etrecord()), ll.load(file))
    assert_same(ll.load(manager.buffer, etrecord=parse_etrecord(str(file))).layers(), ll.load(path).layers())
    gc.collect()
    assert not list(temporary.glob("lowerlens-*"))


def inspector_is_its_trace():
    live = ll.load(Inspector(str(trace), etrecord=str(path.with_suffix(".etrecord"))), program=manager.buffer)
    assert_same(live, ll.load(trace), but=["allocations"])
    scaled = Inspector(str(trace), source_time_scale=TimeScale.US, target_time_scale=TimeScale.S)
    assert_same(ll.load(scaled), ll.load(trace, ns_per_tick=1000, alone=True), but=["allocations"])
    assert ll.review([live], [trace], allow_inconclusive=True).ops["change_ns"].eq(0).all()


def inspector_keeps_its_values():
    logged = traced(manager.buffer, path.with_name("model.logged.etdp"), debug_buffer_size=2**20)
    inspector = Inspector(str(logged), debug_buffer_path=str(logged.with_suffix(".bin")))
    result = ll.accuracy(logged, ll.load(inspector, program=manager), min_sqnr_db=200)
    assert result.passed, result.headline


def inspector_of_a_loop_is_no_evidence():
    looping = to_edge(torch.export.export(Loop(), inputs)).to_executorch()
    inspector = Inspector(str(traced(looping.buffer, folder / "loop.etdp")))
    assert "from_inspector" in set(ll.load(inspector, program=looping).findings["code"])
    assert "from_inspector" in set(
        ll.review(inspector, folder / "loop.etdp").findings.query("severity == 'error'")["code"]
    )


def weights_are_a_module_or_its_state():
    from safetensors.torch import save_model

    save_model(model, checkpoint := str(folder / "model.safetensors"))
    wanted = ll.load(manager.buffer, weights=checkpoint).layers()
    assert {"up.weight", "down.bias", "norm.weight"} <= set(wanted.weights["name"])
    half = {name: each.bfloat16() for name, each in model.state_dict().items()}
    for weights in (model, model.state_dict(), half, exported):
        assert_same(ll.load(manager.buffer, weights=weights).layers(), wanted)
    assert "holds no tensor" in refusal(lambda: ll.load(manager.buffer, weights=Model().to("meta")))


def the_lines_that_lower_it_run():
    edge = to_edge(exported, generate_etrecord=True)
    for given, names in (
        (model, {"model": model, "example_inputs": inputs}),
        (exported, {"exported": exported}),
        (edge, {"edge": edge}),
    ):
        lines, names = refusal(lambda given=given: ll.load(given)).partition("\n\n")[2], names | {"ll": ll}
        exec(textwrap.dedent(lines), names)
        assert "norm" in set(names["program"].layers().modules["module"])


def every_call_takes_a_manager():
    assert ll.diff(manager, path).changes.empty
    assert ll.explore(trace, manager).artifacts[0].program.name == "<ExecutorchProgramManager>"
    program = ll.load(manager)
    arguments = {"keep_methods": {"methods": "forward"}, "limit_context": {"tokens": 4}, "tune": {"min_sqnr_db": 20}}
    for name in (name for name in ll.pte.__all__ if inspect.isfunction(getattr(ll.pte, name))):
        call, more = getattr(ll.pte, name), arguments.get(name, {})
        assert "These lines" in refusal(lambda call=call, more=more: call(model, **more)), name
    for name in ("deduplicate", "optimize", "split_weights"):
        live, file = (getattr(ll.pte, name)(each).after for each in (manager, path))
        assert_same(live.layers(), file.layers())
    replay = ["cp", trace, "{trace}"]
    sides = ll.record(manager, ll.pte.deduplicate(program), folder / "recorded", processes=1, runs=4, command=replay)
    assert sorted(each.name for each in sides[0].glob("model.*")) == ["model.1.etdp", "model.etrecord", "model.pte"]
    assert "norm" in set(ll.review(*sides).modules["module"])


checks = (
    manager_is_its_files,
    record_is_its_file,
    inspector_is_its_trace,
    inspector_keeps_its_values,
    inspector_of_a_loop_is_no_evidence,
    weights_are_a_module_or_its_state,
    the_lines_that_lower_it_run,
    every_call_takes_a_manager,
)
failures = 0
for check in checks:
    try:
        check()
    except Exception:
        traceback.print_exc(limit=-4)
        failures += 1
sys.exit(failures)
