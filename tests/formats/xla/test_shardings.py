"""Shards, meshes and collectives, from text and from protos. tests/data/xla/README.md says how each was sharded."""

import gzip
import pickle
from pathlib import Path

import pytest

import lowerlens as ll
from common import rows
from composed_profiles import Reference, event, profile
from corpus import GOLDEN

DATA = Path(__file__).parents[2] / "data/xla/sharded"
SHARDS = ("global_dims", "dims", "copies", "size_bytes")
MLP = [
    ((128, 512), (128, 128), 2, 65536),
    ((512, 128), (128, 128), 2, 65536),
    ((128, 1024), (128, 256), 2, 131072),
    ((16, 128), (8, 128), 4, 4096),
]
MESH = 'frontend_attributes={xla.sdy.meshes={mesh = #sdy.mesh<["a"=2, "b"=4]>}}'


def text(*lines, header=f"is_scheduled=true, num_partitions=8, {MESH}"):
    return ll.load("\n".join([f"HloModule m, {header}", "ENTRY main {", *lines, "}"]))


@pytest.mark.parametrize("name", ["mlp.txt.gz", "mlp.lowered.txt.gz", "mlp.bin.gz", "mlp.xplane.pb.gz"])
def test_every_kind_has_the_same_shards(name):
    assert rows(ll.load(DATA / name).parameters, *SHARDS) == MLP


@pytest.mark.parametrize("name", ["mlp.txt.gz", "mlp.bin.gz", "mlp.xplane.pb.gz"])
def test_every_kind_has_the_same_collectives(name):
    found = ll.load(DATA / name).collectives.sort_values("step")
    assert rows(found, "opcode", "stage", "source", "size_bytes", "group_size", "mesh_axes") == [
        ("all-reduce", "forward", "mk.py:11", 8 * 128 * 4, 4, None),
        ("all-reduce", "backward", "mk.py:12", 8 * 128 * 4, 4, None),
        ("all-reduce", "backward", "mk.py:9", 65536 + 65536 + 131072, 2, None),
    ]
    # The last one sums the gradients of all three layers, so it is in none of them.
    assert rows(found, "module")[::2] == [("ff/wo",), (None,)]


def test_a_profiles_collectives_have_the_time_of_their_ops():
    trace = ll.load(DATA / "mlp.xplane.pb.gz")
    ops = trace.ops[trace.ops["name"].str.startswith("all-reduce")]
    assert rows(trace.collectives, "name", "total_ns") == rows(ops, "name", "total_ns")
    assert set(trace.collectives["calls"]) == {4 * 8}


def test_a_profile_without_hlo_still_lists_what_its_collectives_took():
    names = {"hlo_op": Reference("all-gather.2"), "hlo_module": Reference("jit_f")}
    trace = ll.load(profile({"/host:CPU": {"one": [event("all-gather.2", 10, 70, **names, program_id=1, run_id=1)]}}))
    assert rows(trace.collectives, "name", "total_ns", "size_bytes") == [("all-gather.2", 70, None)]
    assert trace.parameters.empty


def test_a_dump_takes_the_names_of_its_axes_from_its_first_stage(tmp_path):
    for stage, name in (("before_optimizations", "lowered.txt"), ("cpu_after_optimizations", "txt")):
        content = gzip.decompress((DATA / f"shard_map.{name}.gz").read_bytes())
        (tmp_path / f"module_0001.jit_sm.{stage}.txt").write_bytes(content)
    dump = ll.load(tmp_path)
    wanted = [
        ("all-reduce", ("cols",), 4),
        ("collective-permute", ("rows",), None),
        ("reduce-scatter", ("cols",), 4),
        ("all-gather", ("rows", "cols"), 8),
    ]
    for holder in (dump, pickle.loads(pickle.dumps(dump.program())), dump.program(stage="before_optimizations")):
        assert rows(holder.collectives, "opcode", "mesh_axes", "group_size") == wanted
        assert holder.parameters["mesh_axes"].tolist() == [(("cols",), ()), (("rows",), ("cols",))]
    assert dump.collectives["source"].tolist() == [f"mk.py:{line}" for line in range(32, 36)]


def test_newer_releases_name_the_mesh_in_the_executable_and_print_no_shardings():
    executable, dump = (ll.load(GOLDEN / f"xla/gpu012_{name}") for name in ("fsdp-cache", "collectives.bin"))
    assert rows(executable.parameters, "dims", "global_dims", "mesh_axes") == [
        ((6, 512, 2048), (6, 2048, 2048), ((), ("x",), ())),
        ((2048, 2048), (8192, 2048), (("x",), ())),
    ]
    assert set(dump.collectives["mesh_axes"]) == {("x",)}
    unprinted = text("p = f32[4,6] parameter(0)", header="is_scheduled=true, num_partitions=4")
    assert rows(unprinted.parameters, *SHARDS) == [(None, (4, 6), None, 96)]


@pytest.mark.parametrize(
    ("sharding", "global_dims", "copies", "axes"),
    [
        ("{replicated}", (4, 6), 8, ((), ())),
        ("{maximal device=3}", (4, 6), 1, ((), ())),
        ("{devices=[8,1]<=[8]}", (32, 6), 1, (("a", "b"), ())),
        ("{devices=[8,1]<=[2,4]T(1,0)}", (32, 6), 1, (("b", "a"), ())),
        ("{devices=[4,2]0,4,1,5,2,6,3,7}", (16, 12), 1, (("b",), ("a",))),
        ("{devices=[1,2,4]<=[8] last_tile_dims={replicated}}", (4, 12), 4, ((), ("a",))),
        ("{mesh['a'=2,'b'=4], [{}, {'b', ?}]}", (4, 24), 2, ((), ("b",))),
        ("{mesh['a'=2,'b'=4], [{'b':(1)2}, {'a'}]}", (8, 12), 2, (("b",), ("a",))),
        ("{mesh['a'=2,'b'=4], replicated}", (4, 6), 8, ((), ())),
        ("{manual}", None, None, None),
        ("{devices=[2,1,4]<=[8] last_tile_dims={manual}}", None, None, None),
        ("{mesh['a'=2,'b'=4], [{'c'}, {}]}", None, None, None),
        ("{devices=[8,1]<=[4]}", None, None, None),
        ("{devices=[99999999,99999999]<=[8]}", None, None, None),
        ("{something new}", None, None, None),
    ],
)
def test_each_form_of_a_sharding(sharding, global_dims, copies, axes):
    found = text(f"p = f32[4,6] parameter(0), sharding={sharding}").parameters
    assert rows(found, "dims", "global_dims", "copies", "mesh_axes") == [((4, 6), global_dims, copies, axes)]


@pytest.mark.parametrize(
    ("groups", "size", "axes"),
    [
        ("{}", 8, ("a", "b")),
        ("{{0,4},{1,5},{2,6},{3,7}}", 2, ("a",)),
        ("[2,4]<=[8]", 4, ("b",)),
        ("[4,2]<=[2,4]T(1,0)", 2, ("a",)),
        ("mesh['axis_0'=4,'axis_1'=1,'axis_2'=2], device_ids=([2,4]T(1,0)) {'axis_0'}", 4, ("b",)),
        ("mesh['axis_0'=4,'axis_1'=2] {'axis_1'}", 2, ("b",)),
        ("{{0,9}}", 2, None),
        ("mesh['axis_0'=8] {'other'}", None, None),
    ],
)
def test_each_form_of_replica_groups(groups, size, axes):
    found = text("p = f32[4] parameter(0)", f"s = f32[4] all-reduce(p), replica_groups={groups}").collectives
    assert rows(found, "group_size", "mesh_axes") == [(size, axes)]


def test_an_asynchronous_collective_is_one_row_with_the_size_of_its_result():
    found = text(
        "p = f32[4] parameter(0)",
        "g = (f32[4], f32[32]) all-gather-start(p), dimensions={0}",
        "h = f32[32] all-gather-done(g)",
        "r = ((f32[32]), f32[4]) reduce-scatter-start(h), dimensions={0}",
        "s = f32[4] reduce-scatter-done(r)",
    ).collectives
    assert rows(found, "name", "opcode", "size_bytes", "asynchronous") == [
        ("g", "all-gather", 128, True),
        ("r", "reduce-scatter", 16, True),
    ]


def test_one_device_holds_one_copy_of_everything():
    found = text("p = f32[4,6] parameter(0)", header="is_scheduled=true")
    assert rows(found.parameters, *SHARDS) == [((4, 6), (4, 6), 1, 96)]
    assert found.collectives.empty


@pytest.mark.parametrize("name", ["mlp.txt.gz", "mlp_replicated.txt.gz"])
def test_neither_tensor_nor_data_parallelism_is_a_forgotten_weight(name):
    assert "replicated_weight" not in set(ll.load(DATA / name).findings["code"])


def test_a_forgotten_weight_is_named_with_its_line():
    [message] = ll.load(DATA / "mlp_forgotten.txt.gz").findings.query("code == 'replicated_weight'")["message"]
    # Three quarters of the weight and of its gradient.
    assert "params['proj']['w'] would save about 768 KiB" in message
    assert "mk.py:12" in message


def test_a_diff_leads_with_the_collectives_that_a_constraint_added():
    diff = ll.diff(DATA / "mlp.txt.gz", DATA / "mlp_pinned.txt.gz")
    assert diff.headline.startswith("3 collectives added next to mk.py:11, mk.py:9 (304 KiB a run)")
    added = diff.changes.query("subject == 'collective' and change == 'added'")
    assert sorted(added["after_bytes"]) == [8 * 512 * 4, 16 * 512 * 4, 512 * 128 * 4]


def test_a_diff_names_an_argument_that_is_sharded_anew():
    diff = ll.diff(DATA / "mlp.txt.gz", DATA / "mlp_forgotten.txt.gz")
    assert "The sharding of params['proj']['w'] changed" in diff.headline
    assert rows(diff.changes.query("subject == 'sharding'"), "before_bytes", "after_bytes") == [(2**17, 2**19)]


def test_lines_that_only_moved_add_no_collective():
    before = gzip.decompress((DATA / "mlp.txt.gz").read_bytes()).decode()
    assert ll.diff(before, before.replace(" line=", " line=1")).changes.empty


def test_a_text_proto_spells_out_the_type_of_a_sharding():
    module = ll.load(
        """name: "m"
        entry_computation_name: "main"
        computations { name: "main" id: 1 root_id: 2 instructions {
          name: "x" opcode: "parameter" id: 2 shape { element_type: F32 dimensions: 8 }
          sharding { type: OTHER tile_assignment_dimensions: [4, 2] iota_reshape_dims: 8 last_tile_dims: REPLICATED }
        } }
        entry_computation_id: 1
        """
    )
    assert rows(module.parameters, *SHARDS) == [((8,), (2,), 2, 8)]
