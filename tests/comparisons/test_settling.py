"""Ops that are known to have grown, and recordings that go on until their verdict is firm."""

from dataclasses import replace

import pandas as pd
import pytest

import lowerlens as ll
from common import rows, written_trace
from lowerlens.comparisons.review.wording import unconfirmed_growth
from lowerlens.comparisons.settling import Settling
from lowerlens.comparisons.trace_files import profile_of
from lowerlens.comparisons.verdicts import gather_both, judge
from lowerlens.formats.executorch.runtime import recording

KINDS = ["mm.out", "conv.out", "bmm.out", "add.out"]
STEADY, SWINGING = (0.99, 1.0, 1.01), (0.8, 1.0, 1.25)


def processes(speeds, first=(1, 1, 1), weight=100):
    """No op has peers of its own kind. The first takes `first` times as long, and has `weight` bytes."""
    found = []
    for speed, factor in zip(speeds, first, strict=True):
        ops = [(name, 100_000 * speed * (1 if at else factor)) for at, name in enumerate(KINDS)]
        profile = profile_of(ll.load(written_trace(ops)))
        weights = pd.array([weight, 100, 100, 100], "Int64")
        found.append(replace(profile, operations=profile.operations.assign(weight_bytes=weights)))
    return found


def judged(old, new):
    return judge(*gather_both(dict(enumerate(old)), dict(enumerate(new))))


def test_an_op_that_grew_is_caught_where_times_alone_show_nothing():
    old, slower = processes(SWINGING), (1.09, 1.1, 1.11)
    assert judged(old, processes(SWINGING, slower)).verdict == "unchanged"
    found = judged(old, processes(SWINGING, slower, 110))
    assert found.verdict == "regressed" and unconfirmed_growth(found.ops) is None
    assert rows(found.ops.query("verdict == 'slower'"), "op", "basis", "work_ratio") == [("mm.out", "peers", 1.1)]
    assert found.ops["ratio"][0] == pytest.approx(1.1, abs=0.001)
    assert judged(processes(SWINGING, slower, 110), old).verdict == "improved"


@pytest.mark.parametrize(
    ("first", "verdict"), [((0.9, 1.05, 1.2), "unclear"), ((1, 1, 1), "unchanged"), ((0.97,) * 3, "unchanged")]
)
def test_growth_is_said_but_is_no_alarm_without_the_times(first, verdict):
    found = judged(processes(STEADY), processes(STEADY, first, 110))
    assert (found.verdict, found.ops["verdict"][0]) == ("unchanged", verdict)
    assert unconfirmed_growth(found.ops).startswith("mm.out at 0 has more FLOPs or bytes")
    assert Settling(True).is_firm_with([processes(STEADY), processes(STEADY, first, 110)]) == (verdict == "unchanged")


def scaled(speeds, factor):
    return processes([each * factor for each in speeds])


@pytest.mark.parametrize("by_ops", [True, False])
def test_a_change_that_the_first_look_missed_has_to_be_seen_twice(by_ops):
    for factor in (1, 1.5):
        assert Settling(by_ops).is_firm_with([processes(STEADY), scaled(STEADY, factor)])
    settling, calm = Settling(by_ops), [processes(STEADY) * 6, scaled(STEADY, 1.2) * 6]
    looks = [[processes(SWINGING), scaled(SWINGING, 1.2)], calm, calm]
    assert list(map(settling.is_firm_with, looks)) == [False, False, True]


def test_noise_that_averages_out_ends_it_at_once():
    settling = Settling(True)
    looks = [[processes(SWINGING), scaled(SWINGING, 1.2)], [processes(STEADY) * 4, processes(STEADY) * 4]]
    assert list(map(settling.is_firm_with, looks)) == [False, True]


@pytest.mark.parametrize(
    ("settings", "looks"),
    [({}, [5, 5, 10]), ({"processes": 2}, []), ({"processes": 2, "settle_s": 60}, [2, 2, 4]), ({"settle_s": 0}, [])],
)
def test_a_recording_doubles_its_processes_while_in_doubt(tmp_path, monkeypatch, settings, looks):
    seen = []

    def is_firm(_, traces):
        seen.append(len(traces[1]))
        return len(seen) == 3

    monkeypatch.setattr(Settling, "is_firm", is_firm)
    folders = record(tmp_path, **settings)
    assert seen == looks
    assert [len(list(each.glob("*.etdp"))) for each in folders] == [sum(looks) or settings.get("processes", 5)] * 2


def record(out, **settings):
    old, new = (ll.sample(f"{side}/mobilenet.pte") for side in ("baseline", "candidate"))
    return ll.record(old, new, out, command=["cp", old.parents[1] / "{side}/mobilenet.1.etdp", "{trace}"], **settings)


def test_it_stops_at_the_time_limit_with_as_many_on_both_sides(tmp_path, monkeypatch):
    monkeypatch.setattr(Settling, "is_firm", lambda *_: False)
    monkeypatch.setattr(recording, "time", type("Clock", (), {"monotonic": iter(range(100)).__next__}))
    assert [len(list(each.glob("*.etdp"))) for each in record(tmp_path, processes=2, settle_s=3.5)] == [5, 5]
    with pytest.raises(ll.errors.UsageError, match="settle_s"):
        record(tmp_path, settle_s=-1)
