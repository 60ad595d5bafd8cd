"""ExecuTorch's program managers, records and Inspectors, as the files that they would write."""

from functools import partial
from typing import Any

from lowerlens.base.candidates import Candidate, Candidates, opened_later
from lowerlens.base.errors import ArgumentTypeError, about_file, parser_failures
from lowerlens.base.format import Live
from lowerlens.formats.executorch.etrecord.record import Record
from lowerlens.formats.executorch.live.inspector import inspected_trace
from lowerlens.formats.executorch.pte.datafile import DataFile
from lowerlens.wire.source import JoinedSource, Source, TemporarySource, temporary_file

_PROGRAM, _RECORD = "<ExecutorchProgramManager>", "<ETRecord>"
_IMPORTS = """from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower

"""
_EXPORT = "exported = torch.export.export(model.eval(), example_inputs)\n"
_LOWER = "edge = to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()], generate_etrecord=True)\n"
_LOAD = "program = ll.load(edge.to_executorch())"
# By class, what it is and the lines that make a program of it. Which backend to lower it for is the user's choice.
_NOT_LOWERED = {
    "torch.Module": ("a PyTorch model", f"import torch\n{_IMPORTS}{_EXPORT}{_LOWER}{_LOAD}"),
    "torch.ExportedProgram": ("an exported program", f"{_IMPORTS}{_LOWER}{_LOAD}"),
    "executorch.EdgeProgramManager": ("a program in the edge dialect", _LOAD),
}


def serialize(given: Any) -> Live | None:
    # Classes move between the modules of a package, so only the package counts.
    classes = {f"{str(each.__module__).partition('.')[0]}.{each.__name__}" for each in type(given).__mro__}
    if "executorch.ExecutorchProgramManager" in classes:
        return _program(given)
    if "executorch.ETRecord" in classes:
        return Live(_saved_record(given))
    if "executorch.Inspector" in classes:
        return inspected_trace(given)
    for what, lines in (_NOT_LOWERED[name] for name in classes & _NOT_LOWERED.keys()):
        code = "\n".join(f"    {line}" if line else "" for line in lines.splitlines())
        raise ArgumentTypeError(
            f"This {type(given).__name__} is {what}, which must be lowered before lowerlens can read it. These lines "
            f"do that:\n\n{code}"
        )
    return None


class _Pieces(list[bytes]):
    """A file that keeps what is written to it as it comes. A manager hands over its own bytes, so none is copied."""

    def write(self, piece: bytes) -> None:
        self.append(bytes(piece))


def _written(writer: Any, name: str) -> Source:
    writer.write_to_file(pieces := _Pieces())
    source = JoinedSource(pieces, name)
    source.is_live = True
    return source


def _program(manager: Any) -> Live:
    # Its public way to the external weights writes them into a folder.
    files = (vars(manager).get("_tensor_data") or {}).items()
    options: dict[str, Any] = {
        "data": [DataFile(_written(cord, f"{name.removesuffix('.ptd')}.ptd")) for name, cord in files]
    }
    try:
        record = manager.get_etrecord()
    except RuntimeError:  # It was lowered without generate_etrecord=True.
        return Live(_written(manager, _PROGRAM), options)
    # Saving a record takes seconds, so that waits until its names are needed.
    candidate = Candidate("its ETRecord", False, opened_later(partial(_record, record)))
    return Live(_written(manager, _PROGRAM), options | {"etrecord": Candidates(_PROGRAM, "etrecord", [[candidate]])})


def _record(record: Any) -> Record:
    with about_file(_RECORD):
        return Record(_saved_record(record))


def _saved_record(record: Any) -> Source:
    """It holds the weights twice more, which is better kept on disk than beside the model in memory."""
    with (
        about_file(_RECORD),
        parser_failures("needs a temporary file", OSError, advice="Set TMPDIR to a folder that can be written."),
        temporary_file(".etrecord") as (file, path),
        # The serializer raises whatever a graph makes it raise.
        parser_failures("cannot be saved by ExecuTorch", Exception, advice=""),
    ):
        record.save(file)
    return TemporarySource(path, _RECORD)
