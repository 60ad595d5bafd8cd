"""NumPy's .npy and .npz files. Nothing is unpickled, and an array of an .npz is read only when it is asked for."""

from collections.abc import Iterator
from contextlib import contextmanager
from tokenize import TokenError
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lowerlens.base.errors import FileError, about_file, parser_failures
from lowerlens.wire.compression import ZIP_FAILURES, open_zip, zip_members
from lowerlens.wire.source import Source, SourceFile

ADVICE = "Save the arrays with numpy.save or numpy.savez; nothing is unpickled."
_ZIP_MAGIC, _SUFFIX = b"PK", ".npy"
# NumPy evaluates a header as a Python literal, trusts its types, and allocates what it states before reading any data.
_FAILURES = (*ZIP_FAILURES, SyntaxError, TokenError, TypeError, IndexError, OverflowError, MemoryError)


class ArrayHeader(NamedTuple):
    dtype: np.dtype[Any]
    dims: tuple[int, ...]


class Npz:
    """An archive whose directory is read once, however many of its arrays are."""

    def __init__(self, source: Source) -> None:
        self._source = source
        with about_file(source.name):
            self._archive = open_zip(source)
            # What torch.save writes is a zip file too.
            if not all(member.endswith(_SUFFIX) for member in self._archive.namelist()):
                raise FileError(f"is an archive of something other than arrays. {ADVICE}")
        self.names = [member.removesuffix(_SUFFIX) for member in self._archive.namelist()]

    def header(self, name: str) -> ArrayHeader:
        with self._member(name) as file:
            is_first_version = np.lib.format.read_magic(file) == (1, 0)
            read = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
            dims, _, dtype = read(file)
        return ArrayHeader(dtype, dims)

    def array(self, name: str) -> NDArray[Any]:
        with self._member(name) as file:
            return _read_array(file)

    @contextmanager
    def _member(self, name: str) -> Iterator[IO[bytes]]:
        with (
            about_file(self._source.name),
            parser_failures(f"has a member {name}{_SUFFIX} that cannot be read", *_FAILURES, advice=ADVICE),
            self._archive.open(name + _SUFFIX) as file,
        ):
            yield file

    def __reduce__(self) -> tuple[Any, ...]:
        """An open archive cannot go to another process, so it is opened again there."""
        return Npz, (self._source,)


def starts_as_numpy(source: Source) -> bool:
    """Whether `read_arrays` is the reader to try. Any zip archive starts so."""
    return source.head(6).startswith((np.lib.format.MAGIC_PREFIX, _ZIP_MAGIC))


def is_npz(source: Source) -> bool:
    """Whether it is a sound archive of one array or more, and of nothing else."""
    members = zip_members(source) if source.head(2) == _ZIP_MAGIC else None
    return bool(members) and all(member.endswith(_SUFFIX) for member in members or ())


def read_arrays(source: Source) -> NDArray[Any] | dict[str, NDArray[Any]]:
    """The array of an .npy, or all those of an .npz by name."""
    if source.head(2) == _ZIP_MAGIC:
        archive = Npz(source)
        return {name: archive.array(name) for name in archive.names}
    with about_file(source.name), parser_failures("cannot be read", *_FAILURES, advice=ADVICE):
        return _read_array(SourceFile(source))


def _read_array(file: Any) -> NDArray[Any]:
    return np.asarray(np.lib.format.read_array(file, allow_pickle=False))
