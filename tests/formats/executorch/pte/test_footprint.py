"""What a program needs in RAM, and what else it tells whoever runs it."""

import json
import re

import pytest

import lowerlens as ll
from common import cli, rows, sample
from corpus import GOLDEN
from edited import edited, with_backend, with_blank_twin
from lowerlens.base.units import format_bytes


def sizes(program, part=None, **setup):
    return program.footprint(part, **setup).groupby("part")["size_bytes"].sum(min_count=1)


@pytest.mark.parametrize(("name", "measured"), [("cond.pte", 2048), ("mobilenet_portable.pte", 21072)])
def test_the_runtime_tables_are_what_executorch_1_5_took_from_its_method_allocator(name, measured):
    assert sizes(sample(name))["runtime tables"] == measured


def test_a_portable_program_maps_its_constants_and_allocates_its_arena():
    program = sample("mobilenet_portable.pte")
    needs = program.footprint().set_index("part")
    stored = program.layout().regions.query("category == 'constant'")["size_bytes"].sum()
    assert rows(needs.loc[["arena 1", "constants"]], "place", "size_bytes", "is_exact") == [
        ("heap", program.arenas["size_bytes"][0], True),
        ("mapped", stored, True),
    ]


def test_unplanned_inputs_and_outputs_are_counted():
    def unplan(method):
        for value in (*method["inputs"], *method["outputs"]):
            del method["values"][value]["content"][1]["allocation"]

    program = sample("mobilenet_xnnpack.pte")
    found = sizes(edited(program, unplan))
    assert found["unplanned inputs"] == 3 * 48 * 48 * 4
    assert found["unplanned outputs"] == program.tensors.query("is_output")["size_bytes"].sum()


def test_xnnpack_holds_a_packed_copy_of_its_filters():
    program = sample("transformer_xnnpack.pte")
    filters = program.delegate_weights.query("role == 'filter'")["size_bytes"].sum()
    assert filters < sizes(program)["XNNPACK packed weights"] < 1.1 * filters


def test_the_ethos_us_scratch_is_exact_and_its_blob_runs_in_place():
    needs = sample("cnn_ethos_u85.pte").footprint().set_index("part")
    assert rows(needs.loc[["Ethos-U scratch"]], "place", "size_bytes", "is_exact") == [("heap", 32768, True)]
    assert needs["place"]["Ethos-U blob and weights"] == "mapped"


def test_what_an_opaque_backend_needs_is_missing_and_passes_no_budget():
    program = with_backend(sample("mobilenet_xnnpack.pte"), "BoardBackend")
    assert sizes(program).isna().sum() == 1
    assert "unknown amount on the heap" in program.summary()["RAM"]
    with pytest.raises(ll.LowerlensError, match="unknown size"):
        ll.diff(program, program, budgets={"footprint": "5%"})


def test_a_footprint_budget_sees_what_the_memory_budget_misses():
    portable, delegated = (ll.sample(f"mobilenet_{name}.pte") for name in ("portable", "xnnpack"))
    assert cli("diff", portable, delegated, "--memory-budget", "0").exit_code == 0
    done = cli("diff", portable, delegated, "--footprint-budget", "10%", "--json", "-")
    added = [row["name"] for row in json.loads(done.output)["changes"] if row["subject"] == "footprint"]
    assert done.exit_code == 1
    assert "forward: XNNPACK packed weights" in added


def test_methods_share_the_workspace_and_the_constants_but_not_arenas_or_packed_weights():
    alone = sample("transformer_xnnpack.pte")
    one, two = sizes(alone), sizes(with_blank_twin(alone))
    for part in ("XNNPACK workspace", "constants"):
        assert two[part] == one[part]
    assert two["arena 1"] == 2 * one["arena 1"]
    assert two["XNNPACK packed weights, repeated"] == one["XNNPACK packed weights"]
    shared = sizes(with_blank_twin(alone), weight_cache=True, shared_arenas=True)
    assert "XNNPACK packed weights, repeated" not in shared
    assert shared["arena 1"] == one["arena 1"]


def test_one_method_brings_in_the_constants_of_all_unless_they_are_only_mapped():
    program = ll.load(GOLDEN / "executorch/pte/multi_method.pte")
    segment = program.segments["size_bytes"][0]
    assert "constant" not in set(program.tensors.query("method == 'decode'")["storage"])
    assert sizes(program, "decode").filter(like="constants").sum() == segment > 0
    assert sizes(program, "decode", loader="mmap").filter(like="constants").empty


def test_the_summary_gives_the_arenas_of_all_methods():
    program = with_blank_twin(sample("transformer_xnnpack.pte"))
    whole = format_bytes(program.arenas["size_bytes"].sum())
    assert program.summary()["planned memory"].startswith(f"{whole}: ")


def test_the_peak_holds_a_delegates_weights_twice():
    program = sample("mobilenet_xnnpack.pte")
    ram, needs = program.ram(), program.footprint(loader="file")
    packed = needs.loc[needs["part"].str.contains("packed"), "size_bytes"].sum()
    assert ram.loading_bytes > packed + program.delegates["weight_bytes"].max()
    assert ram.peak_bytes == needs["size_bytes"].sum()
    assert "mapped" not in set(needs["place"])


@pytest.mark.parametrize("path", [*sorted(GOLDEN.glob("delegates/*.pte"))[::3], *sorted(GOLDEN.glob("models/*.pte"))])
def test_the_default_set_up_needs_the_most(path):
    program = ll.load(path)
    others = [program.ram(loader=loader, weight_cache=True) for loader in ("file", "mlock", "mmap", "flash")]
    peaks = [each.peak_bytes for each in (program.ram(), *others)]
    assert peaks == sorted(peaks, reverse=True)


def test_a_buffer_holds_the_whole_file_and_flash_takes_no_ram():
    program = sample("transformer_xnnpack.pte")
    heap = program.footprint().query("place == 'heap'")["size_bytes"].sum()
    assert program.ram(loader="flash").peak_bytes == heap
    assert program.ram(loader="buffer").peak_bytes == heap + ll.sample("transformer_xnnpack.pte").stat().st_size


def test_a_blob_inside_the_tables_is_never_freed():
    inline, apart = (ll.load(GOLDEN / f"executorch/pte/blocks_xnnpack{name}.pte") for name in ("_inline", ""))
    assert sizes(inline)["inline blobs"] == inline.delegates["size_bytes"].sum()
    assert "inline blobs" not in sizes(apart)


def test_a_total_that_leaves_something_out_says_so():
    opaque = with_backend(sample("mobilenet_xnnpack.pte"), "BoardBackend").ram()
    assert (opaque.is_whole, opaque.left_out) == (False, ("BoardBackend working memory",))
    assert re.fullmatch("At least .*. This leaves out BoardBackend working memory", opaque.headline)
    assert sample("mlp_vulkan.pte").ram().left_out == ("some Vulkan scratch",)
    path = GOLDEN / "delegates/ethosu_u85_mlp_external.pte"
    assert ll.load(path.read_bytes()).ram().left_out == ("Ethos-U blob and weights",)
    assert ll.load(path, data=path.with_suffix(".weights.ptd")).ram().is_whole


def test_a_wrong_set_up_is_refused():
    with pytest.raises(ll.UsageError, match="loader must be one of 'file', 'mlock', 'mmap', 'buffer'"):
        sample("cond.pte").ram(loader="mapped")
    with pytest.raises(ll.ArgumentTypeError, match="weight_cache"):
        sample("cond.pte").footprint(weight_cache="no")


def test_the_memory_tab_shows_the_footprint():
    view = sample("mobilenet_xnnpack.pte").show().views["memory"]
    assert "XNNPACK workspace" in view.get_state()["_scene"]["spec"]


def test_constant_methods_are_metadata():
    path = GOLDEN / "executorch/pte/multi_method.pte"
    assert dict(rows(ll.load(path).metadata, "method", "content")) == {
        "get_latent_dim": 4,
        "get_name": "autoencoder",
        "get_scale": 0.5,
        "use_bias": True,
        "get_mean": (0, 1, 2, 3, 4, 5),
    }
    assert "get_latent_dim = 4" in cli("info", path).output


def test_kernels_are_listed_with_their_dtypes():
    kernels = sample("transformer_portable.pte").kernels.set_index("op")
    assert kernels["tensor_dtypes"]["aten::embedding.out"] == ("float32", "int64")
    assert kernels["calls"].sum() == (sample("transformer_portable.pte").instructions["kind"] == "kernel").sum()
