import io
import pickle
import zipfile

import numpy as np
import pytest

from lowerlens.base.errors import FileError, FormatError
from lowerlens.wire.npz import Npz, is_npz, read_arrays
from lowerlens.wire.source import MemorySource


def saved(save, *arrays, **named):
    save(file := io.BytesIO(), *arrays, **named)
    return MemorySource(file.getvalue(), "arrays")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_npz_gives_the_arrays_that_numpy_saved(save):
    arrays = {"a.b": np.arange(6, dtype=np.int16).reshape(2, 3).T, "scalar": np.array(1.5)}
    source = saved(save, **arrays)
    np.testing.assert_equal(read_arrays(source), arrays)
    assert pickle.loads(pickle.dumps(Npz(source))).header("a.b") == (np.int16, (3, 2))
    np.testing.assert_equal(read_arrays(saved(np.save, arrays["a.b"])), arrays["a.b"])


def test_a_header_is_read_without_its_data_and_the_directory_only_once(monkeypatch):
    source = saved(np.savez, large=np.zeros(2**20, np.float32))
    archive, sizes, read = Npz(source), [], source.read
    monkeypatch.setattr(zipfile, "ZipFile", None)
    monkeypatch.setattr(source, "read", lambda offset, size: sizes.append(size) or read(offset, size))
    assert archive.header("large").dims == (2**20,)
    assert 0 < sum(sizes) < 2**19


@pytest.mark.parametrize("save", [np.save, np.savez])
def test_objects_are_never_unpickled(save):
    with pytest.raises(FormatError, match=r"arrays .*nothing is unpickled"):
        read_arrays(saved(save, np.array([{}], object)))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"(3,)", b"(3, "),
        (b"(3,)", b"(%d,)" % 2**55),
        (b"(3,)", b"(%d,)" % 2**70),
        (b"'<f8'", b"()"),
        (b"'<f8'", b"','"),
        (b"'shape'", b"[]"),
    ],
)
def test_a_damaged_header_is_refused(old, new):
    array = saved(np.save, np.zeros(3)).whole().replace(old, new).replace(b" " * (len(new) - len(old)) + b"\n", b"\n")
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("a.npy", array)
    for data in (array, file.getvalue()):
        with pytest.raises(FormatError, match="cannot be read"):
            read_arrays(MemorySource(data, "arrays"))


def test_an_archive_of_other_things_is_refused():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("data.pkl", b"")
    source = MemorySource(file.getvalue(), "inputs.pt")
    assert not is_npz(source)
    with pytest.raises(FileError, match="something other than arrays"):
        read_arrays(source)
