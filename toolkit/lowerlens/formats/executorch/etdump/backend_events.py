"""The events that backends log inside their calls, read as the table of backends directs."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from lowerlens.base.findings import Finding, finding
from lowerlens.base.units import counted, format_share, listed
from lowerlens.formats.executorch.delegates.backend import Reading
from lowerlens.formats.executorch.delegates.table import BACKENDS, backend_of
from lowerlens.formats.executorch.etdump.reader import ProfileEvents
from lowerlens.formats.executorch.pte.contents import PteContents
from lowerlens.models.place import PLACE, places_in
from lowerlens.wire.buffer import Column

NS_PER_UNIT = {"ns": 1, "us": 1000}
# By their namespaces, kernels for processors whose only clock is a counter of cycles.
_BARE_METAL_KERNELS = {"cortex_m": "Cortex-M", "cadence": "Cadence"}


@dataclass(frozen=True)
class Readings:
    """By the code of an event's name, how to read it and which backend says so. Other names have no entry."""

    by_code: dict[int, Reading]
    titles: dict[int, str]

    def declared(self, profile: ProfileEvents) -> Column:
        return _named(profile, list(self.by_code))

    def off_clock(self, profile: ProfileEvents) -> Column:
        return _named(profile, [code for code, each in self.by_code.items() if each.clock != "runtime"])


def _named(profile: ProfileEvents, codes: list[int]) -> Column:
    return np.isin(profile.name.codes, codes) & profile.from_backend if codes else np.zeros(len(profile.run), bool)


def find_readings(profile: ProfileEvents, program: PteContents | None) -> Readings:
    """With a program, an event is of one of its backends. Without one, only its name and metadata can tell."""
    rows = np.flatnonzero(profile.from_backend)
    samples = np.full(len(profile.name.categories), -1)
    samples[profile.name.codes[rows]] = rows
    candidates = list(BACKENDS.values())
    if program is not None:
        candidates = list(dict.fromkeys(backend_of(each.backend) for _, _, each in program.container.delegates))
    metadata_codes, metadata = profile.metadata
    readings = Readings({}, {})
    for code in np.flatnonzero(samples >= 0).tolist():
        name, metadata_code = profile.name.categories[code], metadata_codes[samples[code]]
        given = metadata[metadata_code] if metadata_code >= 0 else b""
        claiming = [each for each in candidates if each.events.recognises and each.events.recognises(name, given)]
        backends = claiming if claiming or program is None else candidates
        if len(backends) == 1 and backends[0].events.reading:
            readings.by_code[code], readings.titles[code] = backends[0].events.reading(name), backends[0].title
    return readings


def reading_findings(readings: Readings) -> Iterator[Finding]:
    by_backend: dict[str, list[Reading]] = defaultdict(list)
    for code, reading in readings.by_code.items():
        by_backend[readings.titles[code]].append(reading)
    for title, found in by_backend.items():
        if any(each.is_estimate for each in found):
            message = (
                f"The times of {title}'s operations are estimates. It splits a call's time among them by their costs."
            )
            yield finding("estimated_times", message)
        if units := sorted({each.unit for each in found if each.clock == "none"}):
            message = (
                f"{title} logs figures that overlap each other, in the units {listed(units)}. They are not added to "
                "the run's time. `backend_ops` lists each with its unit."
            )
            yield finding("backend_units", message)


def sign_of_cycles(profile: ProfileEvents, readings: Readings, program: PteContents | None) -> str | None:
    """What in a trace or its program counts cycles. The trace does not say what a tick of its own clock is."""
    titles = [readings.titles[code] for code, each in readings.by_code.items() if each.unit == "cycles"]
    names = list(profile.name.categories)
    for backend in (each for each in BACKENDS.values() if each.counts_cycles):
        # Such a backend names its events after itself.
        is_logged = any(name.lstrip("+").startswith(f"{backend.id}::") for name in names)
        if is_logged or (program and any(each.backend == backend.id for _, _, each in program.container.delegates)):
            titles.append(backend.title)
    for method in program.running_methods if program else ():
        namespaces = {(each.op or "").partition("::")[0] for each in method.instruction_rows}
        titles += [title for namespace, title in _BARE_METAL_KERNELS.items() if namespace in namespaces]
    return next(iter(titles), None)


def coarse_clock_findings(events: pd.DataFrame, breakdown: pd.DataFrame) -> Iterator[Finding]:
    durations = events["duration_ns"][(events["kind"] == "backend") & (events["clock"] != "none")]
    parts = breakdown.set_index("part")["total_ns"]
    zeros, unexplained = int((durations == 0).sum()), parts["delegated, unexplained"]
    if 2 * zeros > len(durations) and unexplained > parts["delegated"]:
        message = (
            f"Of {counted(len(durations), 'event')} inside delegates, {format_share(zeros, len(durations))} read 0 ns: "
            "the backend's clock is too coarse for them. Their time is in their calls, as `delegated, unexplained`."
        )
        nodes = events.loc[durations.index[durations == 0], list(PLACE)].dropna(subset="node").drop_duplicates()
        yield finding("coarse_clock", message, about=places_in(nodes)[1])
