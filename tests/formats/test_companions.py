"""The one rule by which files are joined, through every call that opens them."""

import gzip
import pickle
import shutil
from collections import Counter

import numpy as np
import pytest

import lowerlens as ll
from common import ROOT, cli, path_of, rows, sample
from lowerlens.base.artifact import origin_of
from lowerlens.formats import loader
from lowerlens.formats.executorch.pte.program import contents_of
from lowerlens.formats.executorch.runtime.builds import open_builds
from lowerlens.formats.executorch.runtime.inputs import align_inputs
from lowerlens.formats.executorch.runtime.signatures import shared_slots

TRACE, PROGRAM, RECORD = "tagger.etdp", "tagger.pte", "tagger.etrecord"
EXTERNAL, DATA = "mlp_external.pte", "mlp_external.ptd"
OTHER_DATA = ROOT / "tests/data/golden/models/resnet_external.ptd"


def laid_out(folder, files):
    """Returns the first."""
    folder.mkdir(exist_ok=True)
    return [shutil.copy(path_of(source), folder / name) for name, source in files.items()][0]  # noqa: RUF015


def said(artifact):
    return rows(artifact.findings.query("code in ('joined', 'not_joined', 'companion_refused')"), "code", "place")


@pytest.fixture
def reads(monkeypatch):
    """How often each file was opened, by name."""
    counts, content = Counter(), loader._content
    monkeypatch.setattr(loader, "_content", lambda source: counts.update([source.name]) or content(source))
    return counts


def test_a_trace_gets_what_lies_beside_it_and_says_so():
    trace = ll.load(ll.sample(TRACE))
    assert trace.ops.equals(sample(TRACE, program=PROGRAM, etrecord=RECORD).ops)
    assert said(trace) == [("joined", "program"), ("joined", "etrecord")]
    assert "joined with tagger.pte, which lies beside it" in repr(trace)
    alone = ll.load(ll.sample(TRACE), alone=True)
    assert (alone.program, said(alone)) == (None, [])
    assert eval(origin_of(alone)).program is None
    assert ["[joined" in cli("info", ll.sample(TRACE), *flag).stdout for flag in ([], ["--alone"])] == [True, False]


@pytest.mark.parametrize(
    ("files", "wanted"),
    [
        ({"run.etdp": TRACE, "model.pte": PROGRAM, "etrecord.bin": RECORD}, ["program", "etrecord"]),
        ({"run.etdp": TRACE, "a.pte": PROGRAM, "b.pte": PROGRAM}, []),
        ({"a_b.1.etdp": TRACE, "a.pte": "cond.pte", "a_b.pte": PROGRAM}, ["program"]),
        ({"v10.etdp": TRACE, "v1.pte": PROGRAM, "v2.pte": PROGRAM}, []),
        ({"run.etdp": TRACE, "model.pte": PROGRAM, "run.etrecord": RECORD}, ["program", "etrecord"]),
        ({"run.etdp": TRACE, "other.etrecord": RECORD}, ["etrecord"]),
        ({"model_int8.pte": PROGRAM, "model.pte": PROGRAM, "model.etrecord": RECORD}, []),
        ({"model.pte": PROGRAM, "._model.etrecord": DATA, "unneeded.ptd": DATA}, []),
        ({"model.pte": EXTERNAL, "model.ptd": DATA, "other.ptd": DATA}, ["data"]),
        ({"model.pte": EXTERNAL, "weights.ptd": DATA}, ["data"]),
    ],
)
def test_names_say_which_files_are_tried(files, wanted, tmp_path):
    assert said(ll.load(laid_out(tmp_path, files))) == [("joined", each) for each in wanted]


@pytest.mark.parametrize(
    ("files", "code", "words"),
    [
        ({"a_b.etdp": TRACE, "a_b.pte": "cond.pte", "a.pte": PROGRAM}, "companion_refused", "a_b.pte lies beside"),
        ({"a.etdp": TRACE, "a.pte": DATA}, "companion_refused", "is of kind ptd"),
        ({"a.pte": PROGRAM, "a.etrecord": "bert.etrecord"}, "not_joined", "a.etrecord lies beside"),
        ({"a.pte": PROGRAM, "a.etrecord": "migraphx_views.mxr"}, "not_joined", "in spite of its name"),
        ({"a.pte": EXTERNAL, "b.ptd": DATA, "c.ptd": DATA}, "not_joined", "any of b.ptd, c.ptd"),
        ({"a.pte": EXTERNAL, "a.ptd": OTHER_DATA}, "not_joined", "holds none"),
    ],
)
def test_what_does_not_fit_is_not_joined_and_that_is_said(files, code, words, tmp_path):
    artifact = ll.load(laid_out(tmp_path, files))
    assert [each for each, _ in said(artifact)] == [code]
    assert words in repr(artifact)
    assert str(tmp_path) not in repr(artifact)


def test_weights_of_the_same_names_and_other_shapes_are_not_joined(tmp_path):
    path, data = laid_out(tmp_path, {"a.pte": EXTERNAL}), ll.sample(DATA).read_bytes()
    dims = next(each for each in sample(DATA).named_data["dims"] if len(set(each)) == 2)
    stored, swapped = (np.array([2, *each], "<i4").tobytes() for each in (dims, dims[::-1]))
    (tmp_path / "a.ptd").write_bytes(data.replace(stored, swapped))
    assert "but the program needs" in repr(ll.load(path))


def test_a_diff_says_which_record_it_could_not_use(tmp_path):
    path = laid_out(tmp_path, {"a.pte": PROGRAM, "a.etrecord": "bert.etrecord"})
    assert rows(ll.diff(ll.sample(PROGRAM), path).findings, "code", "place") == [("not_joined", "a.pte")]


def test_an_option_that_needs_the_refused_program_says_why_there_is_none(tmp_path):
    with pytest.raises(ll.UsageError, match=r"needs program= as well\. a\.pte lies beside it, but"):
        ll.load(laid_out(tmp_path, {"a.etdp": TRACE, "a.pte": "cond.pte"}), method="forward")


def test_a_record_is_read_only_when_it_is_needed_and_never_after_it_changed(tmp_path, reads):
    path, record = laid_out(tmp_path, {"a.pte": PROGRAM}), tmp_path / "a.etrecord.gz"
    record.write_bytes(gzip.compress(ll.sample(RECORD).read_bytes()))
    program, stale = ll.load(path), ll.load(path)
    _ = program.segments, program.memory(), program.layout()
    assert reads[str(record)] == 0
    wanted = sample(PROGRAM, etrecord=RECORD).layers().modules
    assert pickle.loads(pickle.dumps(program)).layers().modules.equals(wanted)
    shutil.copy(ll.sample(RECORD), record)
    assert program.layers().modules.equals(wanted)
    assert "has changed on disk" in repr(stale)


def test_an_option_of_a_report_goes_to_the_files_that_take_it_and_they_are_still_joined(tmp_path):
    files = {"one/run.etdp": TRACE, "two/model.pte": PROGRAM, "three/x.etrecord": RECORD}
    trace, program, record = (laid_out((tmp_path / name).parent, {tmp_path / name: of}) for name, of in files.items())
    opened = loader.load_together([trace, program], etrecord=record, ns_per_tick=2)
    assert opened[0].program is opened[1]
    assert contents_of(opened[1]).context.record.name == str(record)
    assert eval(origin_of(opened[0])).ops.equals(opened[0].ops)
    result = cli("report", trace, program, "--etrecord", record, "--rocm", "7.0", "-o", tmp_path / "page.html")
    assert "rocm= does not apply" in result.stderr


def test_files_that_are_opened_together_are_each_read_once(tmp_path, reads):
    files = {"model.1.etdp": TRACE, "model.pte": PROGRAM, "model.etrecord": RECORD}
    folders = [laid_out(tmp_path / str(number), files).parent for number in range(4)]
    opened = loader.load_together([folder / name for folder in folders for name in files])
    assert [each.program.name for each in opened[::3]] == [str(folder / "model.pte") for folder in folders]
    assert [said(each) for each in opened[::3]] == [[]] * 4
    assert set(reads.values()) == {1}


@pytest.mark.parametrize("count", [1, 5])
def test_any_number_of_builds_share_their_data_and_their_inputs(count, tmp_path, reads):
    laid_out(tmp_path, {f"{number}.pte": EXTERNAL for number in range(count)} | {"weights.ptd": DATA})
    builds = open_builds({f"build {number}": tmp_path / f"{number}.pte" for number in range(count)})
    assert list(reads.values()) == [1] * (count + 1)
    builds, names = align_inputs(builds, ["forward"])
    assert (len(builds), len(names["forward"]), len(shared_slots(builds, "forward"))) == (count, 1, 1)
    with pytest.raises(ll.MismatchError, match="and the odd one"):
        shared_slots([*builds, *open_builds({"odd one": ll.sample(PROGRAM)})], "forward")


def test_every_call_takes_a_rewrite_for_its_result(tmp_path):
    rewrite = ll.pte.deduplicate(path := ll.sample("transformer_xnnpack.pte"))
    trace = ll.sample("transformer_xnnpack.etdp")
    assert ll.load(rewrite) is ll.load(trace, program=rewrite).program is rewrite.after
    assert ll.explore(trace, rewrite).artifacts[0].program is rewrite.after
    assert ll.pte.replan_memory(rewrite).before is rewrite.after
    # The result still has the name of its file, but is another program.
    assert ll.diff(path, rewrite, budgets={"size": "0%"}).passed
    assert not ll.diff(path, path, budgets={"size": "0%"}).passed
    with pytest.raises(ll.UsageError, match="is loaded already"):
        ll.load(rewrite, tokens=2)


def test_a_mapping_of_arrays_names_the_weights():
    program = sample(EXTERNAL, data=DATA)
    inline = ll.pte.join_weights(program).after
    state = {key: sample(DATA).named_array(key).T for key in sample(DATA).named_data["key"]}
    data = contents_of(inline).source.whole()
    assert set(ll.load(data, weights=state).layers().weights["name"]) == set(state)
    with pytest.raises(ll.UsageError, match="holds no tensor"):
        ll.load(data, weights={"epoch": 3})
