"""The history dataset on disk: a Parquet file per trace, in folders by build and device, and the order of the builds.

A file is named by its trace's hash and appears whole or not at all, so a collection that is killed and started again
neither loses nor doubles a row. Any other file in the folder, and any other column in a file, is the user's.
"""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import msgspec
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet

from lowerlens.base.arrays import objects
from lowerlens.base.errors import FileError, FormatError, about_file, parser_failures
from lowerlens.base.frames import Columns, make_frame, rows_of, stacked
from lowerlens.base.private_paths import shared_path, shared_texts
from lowerlens.base.units import listed
from lowerlens.comparisons.history.build_order import Order, former_order
from lowerlens.comparisons.verdicts import OTHER
from lowerlens.models.layers.tree import separator_in
from lowerlens.models.profile.model import RUN_SPANS, TIMED_OPERATIONS, Profile, joined_phases, split_phases
from lowerlens.models.shapes import Shape, Shapes, shapes_text
from lowerlens.wire.atomic_file import save_bytes, saving
from lowerlens.wire.locks import locked
from lowerlens.wire.text import decode_text, parse_json

# The last row of each phase of a trace has the op "other", so that its rows add up to `total_ns`.
STORED = {
    "trace": "str",
    "digest": "str",
    "recorded_ns": "int64",
    "runs": "Int64",
    "total_ns": "float64",
    "position": "int64",
    "method": "str",
    "instruction": "Int64",
    "op": "str",
    "event": "str",
    "delegated": "bool",
    "inputs": "str",
    "outputs": "str",
    "median_ns": "float64",
    "tick_ns": "float64",
    # Version 1 ends here. In the row "other", `least_ns` is that of the whole run.
    "phase": "str",
    "module": "str",
    "program": "str",
    "steady_ns": "Float64",
    "least_ns": "Float64",
    "spread": "Float64",
    "weight_bytes": "Int64",
    "ns_per_tick": "Float64",
}
# Shapes are stored as text, as in "float32[1, 8]; weight float32[8]". This module alone writes and reads that.
_SEPARATOR = "; "
_SHAPE = re.compile(r"(?:([\w ]+) )?(\w*)\[((?:[0-9]+(?:, [0-9]+)*)?)\]")
_LABELS = {"build": "str", "device": "str"}
ROWS = _LABELS | STORED
# Readers of Parquet folders pass over names that start with an underscore or a dot.
_MARKER = "_lowerlens.json"
_FORMAT, _VERSION = "lowerlens history", 3
# In the metadata of each file that is up to date. Older ones can be copied into a history at any time.
_STAMP = {b"lowerlens.format_version": str(_VERSION).encode()}
_FILES = f"build=*/device=*/{'[0-9a-f]' * 32}.parquet"
_IN_EVERY_VERSION = list(STORED)[: list(STORED).index("phase")]
_MEND = "Collect its trace again, or delete it."


class Survey(NamedTuple):
    """The history's own files, as their footers show them."""

    files: list[Path]
    outdated: list[Path]
    damaged: dict[Path, FormatError]


def read_marker(folder: Path) -> dict[str, Any]:
    if not (folder / _MARKER).is_file():
        raise FileError(f"{folder} is not a history that lowerlens collected: it has no {_MARKER}.")
    with about_file(str(folder / _MARKER)):
        marker = parse_json(decode_text((folder / _MARKER).read_bytes()))
        if not isinstance(marker, dict) or marker.get("format_version") not in range(1, _VERSION + 1):
            raise FormatError(
                f"has a later format version than {_VERSION}, which is the one that this lowerlens reads. Upgrade "
                "lowerlens."
            )
    return marker


def read_order(folder: Path) -> Order:
    marker = read_marker(folder)
    if marker["format_version"] == _VERSION:
        with about_file(str(folder / _MARKER)), parser_failures("has a damaged order", msgspec.ValidationError):
            order = msgspec.convert(marker.get("order", {}), Order)
        return Order({device: list(dict.fromkeys(builds)) for device, builds in order.builds.items()}, order.times)
    oldest: dict[str, dict[str, int]] = {}
    for path in survey(folder).files:
        # A damaged file is named when its rows are asked for.
        with suppress(FormatError):
            (device, build), time = _labels(path), _read_file(path)["recorded_ns"][0].as_py()
            own = oldest.setdefault(device, {})
            own[build] = min(own.get(build, time), time)
    return Order({device: former_order(times) for device, times in oldest.items()})


def survey(folder: Path) -> Survey:
    found = Survey([], [], {})
    for path in sorted(folder.glob(_FILES)):
        try:
            with about_file(str(path)), parser_failures("is damaged", OSError, pa.ArrowException, advice=_MEND):
                schema = pyarrow.parquet.read_schema(path)
        except FormatError as error:
            found.damaged[path] = error
        else:
            # Other writers of Parquet name their files by hashes too.
            if not {"digest", "position"} <= set(schema.names):
                continue
            if not _STAMP.items() <= (schema.metadata or {}).items() or not set(STORED) <= set(schema.names):
                found.outdated.append(path)
        found.files.append(path)
    return found


def prepare(folder: Path, arrange: Callable[[Order, dict[str, set[str]]], Order]) -> dict[Path, FormatError]:
    """Start a dataset in a new or empty folder, or bring the one there up to this version. Gives its damaged files.

    `arrange` gives the new order, from the old one and each device's builds. If it raises, nothing has changed.
    """
    if not folder.exists():
        arrange(Order(), {})
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(f"{folder} cannot be used as a folder: {error.strerror}.") from error
    # The devices of a farm may collect into one history at once.
    with locked(folder, wait=True):
        is_empty = all(each.name.startswith(".") for each in folder.iterdir())
        marker, order = ({"format": _FORMAT}, Order()) if is_empty else (read_marker(folder), read_order(folder))
        found, present = survey(folder), dict[str, set[str]]()
        for device, build in map(_labels, found.files):
            present.setdefault(device, set()).add(build)
        renewed = marker | {"format_version": _VERSION, "order": msgspec.to_builtins(arrange(order, present))}
        # pandas and DuckDB want one schema for all files. This upgrade can safely be interrupted, because every version
        # reads the files of any other, and the times that gave the old order are kept.
        for path in found.outdated:
            try:
                _write_table(_without_private_paths(_read_file(path)), path)
            except FormatError as error:
                found.damaged[path] = error
        if renewed != marker:
            save_bytes(json.dumps(renewed, indent=1).encode(), folder / _MARKER, True)
    return found.damaged


def is_collected(path: Path, ns_per_tick: float) -> bool:
    """Version 1 does not say which tick it was given, and is taken to be right unless one is given now."""
    try:
        return path.exists() and (_read_file(path)["ns_per_tick"][0].as_py() or 1) == ns_per_tick
    except FormatError:
        return False


def _labels(path: Path) -> tuple[str, str]:
    """Its device and its build."""
    return unquote(path.parts[-2].removeprefix("device=")), unquote(path.parts[-3].removeprefix("build="))


def place_of(folder: Path, build: str, device: str, digest: str) -> Path:
    return folder / f"build={quote(build, safe='')}" / f"device={quote(device, safe='')}" / f"{digest}.parquet"


def profile_rows(profile: Profile) -> pd.DataFrame:
    parts = []
    for phase, own in split_phases(profile).items():
        rest = {
            "op": [OTHER],
            "delegated": False,
            "median_ns": own.total_ns - own.operations["median_ns"].sum(),
            "tick_ns": 1,
        }
        rows = stacked(TIMED_OPERATIONS, [own.operations, rest | {"phase": phase, "least_ns": own.least_ns}])
        parts.append(rows.assign(runs=own.runs, total_ns=own.total_ns, spread=own.spread, program=own.program))
    rows = pd.concat(parts, ignore_index=True)
    for side in ("inputs", "outputs"):
        texts = [None if shapes is None else shapes_text(shapes, _SEPARATOR) for shapes in objects(rows[side])]
        rows[side] = pd.array(texts, "str")
    return rows.assign(position=rows.index)


def write_rows(rows: pd.DataFrame, path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(f"{path.parent} cannot be made: {error.strerror}.") from error
    table = _without_private_paths(_as_table(STORED, rows))
    # With another tick a trace has the same rows, so the columns that a user added still fit.
    with suppress(FormatError):
        if path.exists() and len(old := _read_file(path)) == len(table):
            for name in (each for each in old.column_names if each not in STORED):
                table = table.append_column(old.field(name), old[name])
    _write_table(table, path)


def _as_table(columns: Columns, rows: pd.DataFrame) -> Any:
    return pa.Table.from_pandas(make_frame(columns, rows), preserve_index=False)


@cache
def _schema(*, labelled: bool) -> Any:
    return _as_table(ROWS if labelled else STORED, pd.DataFrame()).schema


def _without_private_paths(table: Any) -> Any:
    """Nothing needs the folders: a trace is known by its digest, and its model by the last part of its name."""
    for name in ("trace", "program", "method", "op", "event", "phase", "module"):
        texts = table[name].drop_null().unique().to_pylist()
        shared = {text: shared_path(text) for text in texts} if name in ("trace", "program") else shared_texts(texts)
        if any(old != new for old, new in shared.items()):
            column = pa.array([shared.get(text, text) for text in table[name].to_pylist()], table.field(name).type)
            table = table.set_column(table.column_names.index(name), name, column)
    return table


def _write_table(table: Any, path: Path) -> None:
    stamped = table.replace_schema_metadata((table.schema.metadata or {}) | _STAMP)
    with saving(path, True) as file:
        pyarrow.parquet.write_table(stamped, file, write_page_checksum=True)


def _read_file(path: Path) -> Any:
    """With this version's columns, and then those that a user added."""
    with about_file(str(path)), parser_failures("is damaged", OSError, pa.ArrowException, advice=_MEND):
        with pyarrow.parquet.ParquetFile(path, page_checksum_verification=True) as file:
            table = file.read(use_threads=False)
        names, schema = table.column_names, _schema(labelled=False)
        if (
            lost := [f"the column {name}" for name in _IN_EVERY_VERSION if name not in names]
            if len(table)
            else ["rows"]
        ):
            raise FormatError(f"has lost {listed(lost)}. {_MEND}")
        own = [table[each.name] if each.name in names else pa.nulls(len(table), each.type) for each in schema]
        renewed = pa.Table.from_arrays(own, schema=schema).replace_schema_metadata(_metadata(table.schema))
    for field, column in zip(table.schema, table.columns, strict=True):
        if field.name not in STORED:
            renewed = renewed.append_column(field, column)
    return renewed


def _metadata(found: Any) -> dict[bytes, bytes]:
    """That of a file, in which pandas also finds the dtypes of the columns that the file is given."""
    ours = _schema(labelled=False).pandas_metadata
    theirs = found.pandas_metadata or ours
    columns = {each["field_name"]: each for each in (*theirs["columns"], *ours["columns"])}
    return dict(found.metadata or {}) | {b"pandas": json.dumps(theirs | {"columns": [*columns.values()]}).encode()}


def read_rows(folder: Path) -> pd.DataFrame:
    """A column that a file lacks is missing. Labels are read as text, or build 007 would come back as the number 7."""
    found = survey(folder)
    for error in found.damaged.values():
        raise error
    if not found.files:
        return make_frame(ROWS, {})
    checked = pyarrow.dataset.ParquetFragmentScanOptions(page_checksum_verification=True)
    try:
        with about_file(str(folder)), parser_failures("cannot be read", OSError, pa.ArrowException):
            table = pyarrow.dataset.dataset(
                list(map(str, found.files)),
                _schema(labelled=True),
                pyarrow.dataset.ParquetFileFormat(default_fragment_scan_options=checked),
                partitioning=pyarrow.dataset.partitioning(_as_table(_LABELS, pd.DataFrame()).schema, flavor="hive"),
                partition_base_dir=str(folder),
            ).to_table()
    except FormatError:
        # Arrow does not say which file it could not read.
        for path in found.files:
            _read_file(path)
        raise
    if found.outdated and read_marker(folder)["format_version"] == _VERSION:
        table = _without_private_paths(table)
    return make_frame(ROWS, table.to_pandas())


class _Rest(NamedTuple):
    trace: str
    digest: str
    total_ns: float
    runs: int | None
    op: str | None
    phase: str | None
    program: str | None
    spread: float | None
    least_ns: float | None


def stored_profile(rows: pd.DataFrame) -> Profile:
    """Of the rows of one trace."""
    parts = {}
    for _, own in rows.sort_values("position").groupby("phase", sort=False, dropna=False):
        [last], ops = rows_of(own.tail(1), _Rest), own.iloc[:-1]
        if last.op != OTHER:
            raise FormatError(
                f"{last.digest}.parquet has lost rows of {last.trace}. Delete it, and collect that trace again."
            )
        shapes = {side: [_shapes(text) for text in objects(ops[side])] for side in ("inputs", "outputs")}
        operations = make_frame(TIMED_OPERATIONS, {str(name): ops[name] for name in ops} | shapes)
        known = Profile(last.trace, operations, last.total_ns, last.runs, make_frame(RUN_SPANS, {}))
        parts[last.phase or ""] = replace(known, spread=last.spread or 0, least_ns=last.least_ns)
    whole = parts[""] if "" in parts else joined_phases(last.trace, parts)
    return replace(whole, program=last.program, separator=separator_in(rows["module"].unique()))


def _shapes(text: str | None) -> Shapes | None:
    return None if text is None else tuple(_shape(each) for each in text.split(_SEPARATOR) if each)


def _shape(text: str) -> Shape:
    found = _SHAPE.fullmatch(text)
    if found is None:
        return Shape(text, None)
    return Shape(found[2], tuple(int(dim) for dim in found[3].split(", ") if dim), found[1])
