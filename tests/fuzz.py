"""Fuzz the readers under coverage guidance: python tests/fuzz.py FOLDER SAMPLE... [libFuzzer's flags]

It needs atheris. FOLDER keeps the inputs that reached new code, and gets an input for each distinct fault.
A fault is any exception but a LowerlensError. To keep one as a test, gzip it into tests/damaged/.
"""

import sys
import traceback
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["lowerlens"]):
    # The formats are imported now, or they would be imported late and go without coverage.
    from exercising import exercise, plain_bytes
    from lowerlens import ckernel, etdump, migraphx, pte, thunks  # noqa: F401


def main(folder, samples, flags):
    (inputs := folder / "inputs").mkdir(parents=True, exist_ok=True)
    for name in samples:
        (inputs / name).write_bytes(plain_bytes(name))

    def try_input(data):
        try:
            exercise(data, drawn=False)
        except Exception as error:
            place = [each for each in traceback.extract_tb(error.__traceback__) if "lowerlens" in each.filename][-1]
            (folder / f"{Path(place.filename).stem}_{place.name}_{type(error).__name__}").write_bytes(data)

    atheris.Setup([sys.argv[0], str(inputs), "-timeout=20", f"-artifact_prefix={folder}/", *flags], try_input)
    atheris.Fuzz()


if __name__ == "__main__":
    main(
        Path(sys.argv[1]),
        *([each for each in sys.argv[2:] if each.startswith("-") == is_flag] for is_flag in (False, True)),
    )
