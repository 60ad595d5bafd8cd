"""The record of a program whose instructions a rewrite has numbered anew, and how that is written."""

import json
import shutil
import zipfile
from collections.abc import Mapping, Sequence
from copy import copy
from typing import IO, Any

from lowerlens.base.errors import parser_failures
from lowerlens.formats.executorch.etrecord.record import HANDLES, MAPS, Record, maps_of, source_of, with_maps
from lowerlens.wire.compression import ZIP_FAILURES, open_zip


def renumbered(record: Record, origins: Mapping[str, Sequence[tuple[Sequence[int], str | None]]]) -> Record:
    """By method, `origins` has for each new instruction the old ones that it was made of, and its backend."""
    old = {name: maps_of(record).get(name) or {} for name in MAPS}
    maps = {name: dict(each) for name, each in old.items()}
    for method in origins.keys() & old[HANDLES].keys():
        handles, delegates, counts = (old[name].get(method, {}) for name in MAPS)
        new: list[dict[str, Any]] = [{}, {}, {}]
        for number, (numbers, backend) in enumerate(origins[method]):
            known = [each for each in map(str, numbers) if each in handles]
            if backend:
                lists = (given if isinstance(given := handles[each], list) else [given] for each in known)
                new[0][str(number)] = list(dict.fromkeys(handle for own in lists for handle in own))
                first = next((delegates[each] for each in known if each in delegates), None)
                new[1][str(number)] = first or {"name": backend, "delegate_map": {}}
            elif known:
                new[0][str(number)] = handles[known[0]]
            if len(numbers) == 1 and str(numbers[0]) in counts:
                new[2][str(number)] = counts[str(numbers[0])]
        for name, each in zip(MAPS, new, strict=True):
            maps[name][method] = each
    return with_maps(record, maps)


def write_record(record: Record, file: IO[bytes]) -> None:
    """Every member but the maps is copied in pieces, since a record can hold all the weights."""
    maps = maps_of(record)
    with open_zip(source_of(record)) as old, zipfile.ZipFile(file, "w") as new:
        for member in old.infolist():
            if member.filename in maps:
                new.writestr(copy(member), json.dumps(maps[member.filename]))
                continue
            with (
                parser_failures("is a damaged zip archive", *ZIP_FAILURES),
                old.open(member) as source,
                new.open(copy(member), "w") as target,
            ):
                shutil.copyfileobj(source, target)
