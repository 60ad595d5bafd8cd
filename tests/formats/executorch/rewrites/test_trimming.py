"""Dropping methods, moving weights between files, and shortening a context."""

import numpy as np
import pytest

import lowerlens as ll
from common import ROOT, cli
from edited import bytes_of, edited, small, with_blank_twin, with_numbers, with_operators
from lowerlens.base.errors import FileError, MismatchError, RewriteError, UsageError

GOLDEN = ROOT / "tests/data/golden"
METHODS = GOLDEN / "models/llama_methods_xnnpack.pte"


def stored(program, storages=("constant", "external", "mutable")):
    tensors = program.tensors[program.tensors["storage"].isin(storages)]
    return {key: program.constant(*key).tobytes() for key in zip(tensors["method"], tensors["value"], strict=True)}


def named(program):
    return {key: program.named_array(key).tobytes() for key in program.delegate_weights["key"].dropna()}


def test_metadata_stays_unless_it_is_to_go():
    kept = ll.pte.keep_methods(METHODS, "decode").after
    assert kept.methods["method"].tolist() == ["decode", "get_max_seq_len", "use_kv_cache"]
    fewer = ll.pte.keep_methods(METHODS, ["decode", "use_kv_cache"], metadata=False)
    assert fewer.changes["before"].tolist() == ["prefill", "get_max_seq_len"]


@pytest.mark.parametrize("method", ["encode", "decode", "forward"])
def test_a_kept_method_has_its_data_and_no_other_data_is_left(method):
    rewrite = ll.pte.keep_methods(GOLDEN / "executorch/pte/multi_method.pte", method, metadata=False)
    before, after = rewrite.before, rewrite.after
    weights = before.delegate_weights
    assert set(after.named_data["key"]) == set(weights.loc[weights["method"] == method, "key"].dropna())
    assert named(after).items() <= named(before).items()
    assert stored(after) == {key: data for key, data in stored(before).items() if key[0] == method}
    assert named(after) or stored(after)
    held = after.segments.query("role == 'constant'")["size_bytes"].sum()
    assert held <= sum(len(data) + 15 for data in stored(after).values())


def test_initial_state_goes_with_its_last_method():
    program = with_blank_twin(ll.load(GOLDEN / "executorch/pte/kv_cache.pte"))
    first, twin = (ll.pte.keep_methods(program, name).after for name in ("forward", "twin"))
    assert stored(first, ["mutable"]) == stored(program, ["mutable"]) != {}
    assert twin.segments.query("role == 'mutable'")["size_bytes"].sum() == 0


@pytest.mark.parametrize(("names", "words"), [("decoder", "no method 'decoder'.*'decode'"), ([], "left to run")])
def test_methods_that_make_no_program_are_refused(names, words):
    with pytest.raises(UsageError, match=words):
        ll.pte.keep_methods(METHODS, names)


def test_split_weights_are_saved_beside_the_program_and_join_again(tmp_path):
    split = ll.pte.split_weights(ll.sample("bert.pte"))
    path = split.after.save(tmp_path / "m.pte")
    assert sorted(each.name for each in tmp_path.iterdir()) == ["m.etrecord", "m.ptd", "m.pte"]
    assert ll.load(path).named_data.empty
    assert not stored(ll.load(path), ["constant"])
    joined = ll.pte.join_weights(path).after
    # RAM counts the tables, which now also name each constant.
    old, new = (each.layers().modules.drop(columns="ram_bytes") for each in (split.before, joined))
    assert new.equals(old)
    for program in (ll.load(path, data=tmp_path / "m.ptd"), ll.load(bytes_of(joined))):
        assert (stored(program), named(program)) == (stored(split.before), named(split.before))


def test_a_data_file_in_the_way_stops_the_whole_save(tmp_path):
    (tmp_path / "m.ptd").write_bytes(b"mine")
    with pytest.raises(FileError, match="already exists"):
        ll.pte.split_weights(GOLDEN / "executorch/pte/mlp_portable.pte").after.save(tmp_path / "m.pte")
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"mine"]


def test_weights_that_are_split_again_keep_their_names():
    split = ll.pte.split_weights(ll.sample("mlp_external.pte"))
    assert split.after.tensors["name"].equals(split.before.tensors["name"])


def test_joining_needs_the_right_data_file():
    with pytest.raises(UsageError, match=r"\.ptd file, which was not given"):
        ll.pte.join_weights(ll.load(ll.sample("mlp_external.pte"), alone=True))
    with pytest.raises(MismatchError, match="does not fit"):
        ll.pte.join_weights(ll.load(ll.sample("mlp_external.pte"), data=GOLDEN / "models/resnet_external.ptd"))


def test_caches_tables_bounds_and_metadata_get_the_new_length():
    rewrite = ll.pte.limit_context(ll.load(ll.sample("llama.pte")), 20)
    before, after = rewrite.before, rewrite.after
    metadata = dict(after.metadata.values.tolist())
    assert (metadata["get_max_context_len"], metadata["get_max_seq_len"]) == (20, 20)
    dims = after.tensors["dims"].tolist()
    assert (dims.count((1, 20, 2, 16)), dims.count((1, 20)), dims.count((1, 128, 2, 16))) == (6, 1, 0)
    old, new = (
        [each.constant("forward", value) for value in each.tensors["value"][each.tensors["dims"] == shape]]
        for each, shape in ((before, (128, 8)), (after, (20, 8)))
    )
    assert len(new) == 2
    assert {each[:20].tobytes() for each in old} == {each.tobytes() for each in new}
    assert after.arenas["size_bytes"].sum() <= before.arenas["size_bytes"].sum() - 6 * 108 * 2 * 16 * 4


def test_a_table_that_is_read_in_another_way_stays_whole():
    def swap_ends(method):
        slices = [at for at, each in enumerate(method["operators"]) if each["name"] == b"aten::slice_copy"]
        for kind, call in (each["call"] for each in method["chains"][0]["instructions"]):
            if kind == "kernel" and call.get("index", 0) in slices:
                call["arguments"] = np.take(call["arguments"], [0, 1, 3, 2, 4, 5, 6])

    after = ll.pte.limit_context(edited(ll.load(ll.sample("llama.pte")), swap_ends), 20).after
    assert after.tensors["dims"].tolist().count((128, 8)) == 2


def test_a_context_cannot_grow_and_its_own_length_changes_nothing():
    program = small("kv_cache_ops.pte")
    assert bytes_of(ll.pte.limit_context(program, 8).after) == bytes_of(program)
    with pytest.raises(UsageError, match="hold 8 tokens, and cannot grow"):
        ll.pte.limit_context(program, 9)


def test_a_static_cache_is_cut_along_its_positions_and_no_other_size_of_that_length():
    """Its context is 32, and so is the width of the model."""
    rewrite = ll.pte.limit_context(METHODS, 16)
    dims = rewrite.after.tensors["dims"].tolist()
    assert (1, 2, 16, 8) in dims and (1, 2, 32, 8) not in dims
    assert (96, 32) in dims and (1, 12, 32) in dims
    assert dict(rewrite.after.metadata.values.tolist())["get_max_seq_len"] == 16
    assert not rewrite.is_exact and "last bits" in rewrite.headline
    with pytest.raises(UsageError, match="'prefill' takes 12 tokens at once"):
        ll.pte.limit_context(METHODS, 8)


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        # The mask shows the positions to come, hides too little, or is reduced in an unknown way.
        (lambda program: with_operators(program, {"aten::le": "aten::ge"}), "may depend on its length"),
        (lambda program: with_numbers(program, -np.inf, -5.0), "no causal mask"),
        (lambda program: with_operators(program, {"aten::any": "aten::sum"}), "aten::sum.out works on the whole cache"),
    ],
)
def test_a_static_cache_whose_end_may_count_is_refused(spoil, reason):
    with pytest.raises(RewriteError, match=reason):
        ll.pte.limit_context(spoil(ll.load(METHODS)), 16)


def test_a_cache_that_other_kernels_use_is_refused():
    with pytest.raises(RewriteError, match="cannot be given a shorter context"):
        ll.pte.limit_context(with_operators(small("kv_cache_ops.pte"), {"llama::custom_sdpa": "board::attend"}), 4)
    with pytest.raises(RewriteError, match="has no cache"):
        ll.pte.limit_context(ll.sample("tagger.pte"), 4)


def test_the_older_rewrites_take_a_path_or_a_rewrite(tmp_path):
    split = ll.pte.split_weights(ll.pte.replan_memory(GOLDEN / "executorch/pte/mlp_portable.pte"))
    ll.pte.deduplicate(split).after.save(tmp_path / "m.pte")
    assert stored(ll.load(tmp_path / "m.pte", data=tmp_path / "m.ptd")) == stored(split.before)


def test_the_command_chains_the_rewrites(tmp_path):
    result = cli(
        "rewrite", METHODS, "--keep-method", "decode", "--split-weights", "--no-verify", "-o", tmp_path / "m.pte"
    )
    assert (result.exit_code, "Not verified" in result.stdout) == (0, True)
    assert cli("rewrite", tmp_path / "m.pte", "--join-weights", "--no-verify", "-o", tmp_path / "n.pte").exit_code == 0
    assert stored(ll.load(tmp_path / "n.pte")) == stored(ll.pte.keep_methods(METHODS, "decode").after)
    assert not (tmp_path / "n.ptd").exists()
