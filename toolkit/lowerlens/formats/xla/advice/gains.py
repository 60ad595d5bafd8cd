"""What a change would save. The temporaries are edited as the change would edit them, and their peak is taken again."""

import pandas as pd

from lowerlens.formats.xla.advice.subject import Subject
from lowerlens.formats.xla.hlo.index import Indexed
from lowerlens.models.memory.breakdown import on_device
from lowerlens.models.memory.model import MemoryPlan
from lowerlens.models.memory.placement import live_bytes


def buffers_in(plan: MemoryPlan, role: str) -> pd.DataFrame:
    """Those that take room in the device's allocations of one role."""
    buffers = on_device(plan.buffers, plan.arenas)
    return buffers[(buffers["role"] == role) & buffers["alias_of"].isna()]


def peak_bytes(buffers: pd.DataFrame) -> int:
    return int(live_bytes(buffers).max())


def at_peak(buffers: pd.DataFrame) -> pd.DataFrame:
    step = live_bytes(buffers).idxmax()
    return buffers[(buffers["first_step"] <= step) & (step <= buffers["last_step"])]


def whole_bytes(plan: MemoryPlan) -> int:
    return int(plan.breakdown["size_bytes"].sum())


def makers_of(subject: Subject, buffers: pd.DataFrame) -> list[Indexed]:
    return [each for step in buffers["instruction"].dropna().tolist() if (each := subject.instructions[step])]
