"""Fuzz the readers under coverage guidance: python tests/support/fuzz.py TARGET FOLDER FILE... [libFuzzer's flags]

It needs atheris. TARGET is a key of `TARGETS`, and a FILE is a path or a sample's name. FOLDER keeps the inputs that
reached new code, and gets an input for each distinct fault. To keep one as a test, gzip it into tests/damaged/.
"""

import sys
import traceback
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["lowerlens"]):
    # The formats are imported now, or they would be imported late and go without coverage.
    import lowerlens as ll
    from blobs import extent_of
    from exercising import attempt, exercise, plain_bytes, touch
    from lowerlens import ckernel, etdump, migraphx, pte, thunks, xla  # noqa: F401
    from lowerlens.comparisons.review import result  # noqa: F401
    from lowerlens.formats.ckernel import reader as ckernel_reader  # noqa: F401
    from lowerlens.formats.executorch.delegates.backend import Blob
    from lowerlens.formats.executorch.delegates.table import backend_of
    from lowerlens.formats.executorch.layers.checkpoint import read_checkpoint
    from lowerlens.formats.migraphx import reader as migraphx_reader  # noqa: F401
    from lowerlens.wire.npz import read_arrays
    from lowerlens.wire.source import MemorySource


def try_blob(data):
    """An input is a backend's id, a line break and a blob. `as_inputs` makes them from a program."""
    name, _, blob = data.partition(b"\n")
    if (backend := backend_of(name.decode("latin-1"))).read and blob:
        # The same bytes stand for each compile spec that it reads.
        attempt(backend.read, [Blob(extent_of(blob), dict.fromkeys(backend.compile_specs, extent_of(blob)), {})])


def as_inputs(target, data):
    if target is not try_blob:
        return [data]
    program = ll.load(data)
    delegates = program.delegates[["backend", "method", "delegate"]].itertuples(index=False)
    return [f"{backend}\n".encode() + program.delegate_blob(method, number) for backend, method, number in delegates]


# The first is the fastest, so it takes a parser furthest. Run the others on the inputs that it leaves in FOLDER.
TARGETS = {
    "load": lambda data: attempt(ll.load, data),
    "frames": lambda data: touch(attempt(ll.load, data), drawn=False),
    "rewrites": lambda data: exercise(data, drawn=False),
    "blob": try_blob,
    "csv": lambda data: touch(attempt(ll.MemoryPlan.from_csv, data), drawn=False),
    "review": lambda data: touch(attempt(ll.Review.from_json, data), drawn=False),
    "weights": lambda data: attempt(read_checkpoint, [data]),
    "arrays": lambda data: attempt(read_arrays, MemorySource(data, "arrays")),
}


def main(target, folder, files, flags):
    (inputs := folder / "inputs").mkdir(parents=True, exist_ok=True)
    for name in files:
        for number, data in enumerate(as_inputs(target, plain_bytes(name))):
            (inputs / f"{Path(name).name}.{number}").write_bytes(data)

    def try_input(data):
        try:
            target(data)
        except Exception as error:
            place = [each for each in traceback.extract_tb(error.__traceback__) if "lowerlens" in each.filename][-1]
            (folder / f"{Path(place.filename).stem}_{place.name}_{type(error).__name__}").write_bytes(data)

    atheris.Setup([sys.argv[0], str(inputs), "-timeout=20", f"-artifact_prefix={folder}/", *flags], try_input)
    atheris.Fuzz()


if __name__ == "__main__":
    main(
        TARGETS[sys.argv[1]],
        Path(sys.argv[2]),
        *([each for each in sys.argv[3:] if each.startswith("-") == is_flag] for is_flag in (False, True)),
    )
