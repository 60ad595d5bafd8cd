import base64
import gzip
import io
import json
import os
import pickle
import subprocess
import sys
import zipfile

import pyarrow as pa
import pytest

import lowerlens as ll
from common import SMALL, assert_same_frames, models_of, rows, sample

TEXTS = ["migraphx_if.txt", "migraphx_passes.log", "ckernel_tiny.json"]


@pytest.mark.parametrize(("name", "kind", "companions"), rows(ll.samples(), "name", "kind", "companions"))
def test_every_sample_is_what_the_index_says(name, kind, companions):
    assert sample(name).kind == kind
    assert ll.explore(*map(ll.sample, [name, *companions])).artifacts[0].kind == kind
    assert f"`{name}`" in (ll.sample("tagger.pte").parent / "README.md").read_text()


def test_the_samples_stay_small():
    files = [path for path in ll.sample("tagger.pte").parent.rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in files) < 5_000_000


@pytest.mark.parametrize("name", SMALL)
def test_content_decides_whatever_the_name_or_wrapping(name, tmp_path):
    data = ll.sample(name).read_bytes()
    (odd := tmp_path / "a naïve name.onnx").write_bytes(data)
    plain = ll.load(data)
    for source in (odd, io.BytesIO(data), gzip.compress(data), pa.compress(data, "zstd", asbytes=True)):
        assert_same_frames(ll.load(source), plain)


@pytest.mark.parametrize("name", TEXTS)
@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "  \n").encode(),
    ],
    ids=["BOM", "UTF-16", "CRLF", "trailing blanks"],
)
def test_text_as_editors_save_it_gives_the_same_frames(name, resave):
    assert_same_frames(ll.load(resave(ll.sample(name).read_text())), sample(name))


def test_json_may_be_reordered_and_minified():
    text = json.dumps(json.loads(ll.sample("ckernel_tiny.json").read_text()), sort_keys=True, separators=(",", ":"))
    assert_same_frames(ll.load(text.encode()), sample("ckernel_tiny.json"))


def test_a_trace_dumped_with_its_buffers_zero_tail_is_the_same():
    assert_same_frames(ll.load(ll.sample("tagger.etdp").read_bytes() + bytes(5000)), sample("tagger.etdp"))


@pytest.mark.parametrize("name", ["tagger.pte", "tagger.etdp"])
def test_base64_from_a_serial_log_is_loaded(name):
    assert_same_frames(ll.load(base64.encodebytes(ll.sample(name).read_bytes())), sample(name))


@pytest.mark.parametrize("name", ["tagger.pte", "tagger.etdp"])
def test_a_binary_that_went_through_newline_conversion_is_named(name):
    with pytest.raises(ll.LowerlensError, match="binary mode"):
        ll.load(ll.sample(name).read_bytes().replace(b"\n", b"\r\n"))


def zipped(*names):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, "x")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("data", "named"),
    [
        (b"", "empty"),
        (b'// exported today\n{"nodes": []}', "after a comment"),
        (b"\x08\x09\x12\x07pytorch\x1a\x052.1.0:\x10" + bytes(64), "ONNX"),
        (b"\x1c\0\0\0TFL3" + bytes(64), "Lite"),
        ((40).to_bytes(8, "little") + b'{"w":{"dtype":"F32","shape":[1]}}'.ljust(44), "safetensors"),
        (zipped("model/data.pkl", "model/version"), "checkpoint"),
        (zipped("notes.txt"), "zip"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "LFS"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_foreign_file_is_named(data, named):
    with pytest.raises(ll.LowerlensError, match=named):
        ll.load(data)


def test_a_missing_file_and_a_folder_are_named(tmp_path):
    with pytest.raises(ll.LowerlensError, match=r"gone\.pte: no such file"):
        ll.load(tmp_path / "gone.pte")
    with pytest.raises(ll.LowerlensError, match="is a folder"):
        ll.load(tmp_path)


def test_a_pickle_that_would_run_code_runs_none(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(ll.LowerlensError):
        ll.load(pickle.dumps(Trap()))
    assert not (tmp_path / "ran").exists()


def test_an_option_of_another_format_is_refused():
    with pytest.raises(ll.LowerlensError, match="rocm= does not apply"):
        ll.load(ll.sample("tagger.pte"), rocm="6.1.2")


def test_loading_imports_nothing_heavy():
    script = (
        "import sys, lowerlens as ll\nfor name in sys.argv[1:]: ll.load(ll.sample(name)).findings\nprint(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script, *SMALL], text=True).split()
    heavy = {"matplotlib", "scipy", "ipywidgets", "anywidget", "lowerlens_widgets", "torch", "jax", "ml_dtypes"}
    assert not heavy & set(loaded)


@pytest.mark.parametrize("name", SMALL)
def test_no_column_hides_behind_a_dataframe_attribute(name):
    for owner in (sample(name), *models_of(sample(name))):
        for frame in owner.frames.values():
            assert [column for column in frame if hasattr(type(frame), column)] == []


def test_editing_a_frame_does_not_change_the_artifact():
    program = ll.load(ll.sample("tagger.pte"))
    segments, sizes = program.segments, program.segments["size_bytes"].tolist()
    segments.loc[0, "size_bytes"] = -1
    assert program.segments["size_bytes"].tolist() == sizes


LISTING = 'module: "main"\ngröße = @param:größe -> float_type, {2}, {1}\n@1 = @return(größe)\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_every_unicode_encoding_gives_the_same_names(encoding):
    assert ll.load(LISTING.encode(encoding)).instructions["name"][0] == "größe"


def test_a_stray_byte_changes_only_its_own_line():
    assert_same_frames(ll.load(b"driver says \xff\n" + LISTING.encode()), ll.load(LISTING.encode()))


def test_names_in_another_encoding_load_with_a_finding_that_says_so():
    assert "not_utf8" in ll.load(LISTING.encode("cp1252")).findings["code"].tolist()
    assert (
        ll.MemoryPlan.from_csv("id,lower,upper,size\ngröße,0,1,8\n".encode("cp1252")).findings["code"][0] == "not_utf8"
    )


def c_array(data, spell="0x{:02x}".format, opening="unsigned char model_pte[] = {"):
    lines = (", ".join(map(spell, data[at : at + 12])) for at in range(0, len(data), 12))
    return f"{opening}\n  " + ",\n  ".join(lines) + f"\n}};\nunsigned int model_pte_len = {len(data)};\n"


@pytest.mark.parametrize(
    "write",
    [
        c_array,
        lambda data: c_array(data, str, "#include <array>\nalignas(16) const std::array<uint8_t, 9> model{"),
        lambda data: c_array(data, lambda byte: str(byte - 256 * (byte > 127))),
        lambda data: "/* x[] = { */\nconst int sizes[2] = {1, 300};\n" + c_array(data).replace(",\n", ", // {row}\r\n"),
        lambda data: c_array(data, "0X{:X}U".format, 'uint8_t model[4096] __attribute__((section(".rodata"))) =\n{'),
    ],
    ids=["xxd", "decimal", "signed", "comments", "attribute"],
)
def test_a_program_in_c_source_is_loaded(write):
    assert_same_frames(ll.load(write(ll.sample("cond.pte").read_bytes()).encode()), sample("cond.pte"))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[:2000], "cut off"),
        (lambda text: text * 2, "2 files"),
        (lambda text: text.replace("\n}", ", 999}"), "not a byte"),
    ],
)
def test_c_source_that_cannot_be_read_is_refused_with_the_cause(damage, cause):
    with pytest.raises(ll.LowerlensError, match=cause):
        ll.load(damage(c_array(ll.sample("cond.pte").read_bytes())).encode())
