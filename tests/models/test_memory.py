import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lowerlens as ll
from common import rows, sample
from lowerlens.models.memory.placement import Problem

buffers = st.lists(
    st.tuples(st.integers(0, 10), st.integers(1, 6), st.integers(1, 50), st.sampled_from([1, 4, 16])),
    min_size=1,
    max_size=12,
)


def plan_of(header, *lines):
    return ll.MemoryPlan.from_csv("\n".join([header, *(",".join(map(str, line)) for line in lines)]).encode())


@settings(max_examples=40)
@given(buffers)
def test_a_new_plan_never_overlaps_and_its_peak_is_the_sum_at_some_step(given):
    lines = [(f"b{at}", first, first + length, size, unit) for at, (first, length, size, unit) in enumerate(given)]
    plan = plan_of("id,lower,upper,size,alignment", *lines).replan(time_limit_s=0.02)
    offsets = plan.buffers["offset_bytes"].tolist()
    cells = [
        set(itertools.product(range(lower, upper), range(offset, offset + size)))
        for (_, lower, upper, size, _), offset in zip(lines, offsets, strict=True)
    ]
    assert sum(map(len, cells)) == len(set().union(*cells))
    assert all(offset % line[4] == 0 for line, offset in zip(lines, offsets, strict=True))
    peak = max(sum(size for _, lower, upper, size, _ in lines if lower <= step < upper) for step in range(16))
    assert plan.arenas["peak_live_bytes"].tolist() == [peak]
    assert peak <= plan.replan(time_limit_s=0).arenas["size_bytes"][0] <= plan.arenas["size_bytes"][0]


def test_only_buffers_that_are_live_together_can_overlap():
    header = "id,lower,upper,size,offset"
    assert plan_of(header, ("a", 0, 4, 8, 0), ("b", 4, 6, 8, 4)).findings.empty
    assert "step 3" in plan_of(header, ("a", 0, 4, 8, 0), ("b", 3, 6, 8, 4)).findings["message"][0]


def test_a_plan_round_trips_through_csv(tmp_path):
    plan = sample("mobilenet_portable.pte").memory()
    columns = ("name", "offset_bytes", "size_bytes", "first_step", "last_step")
    owners = plan.buffers[plan.buffers["alias_of"].isna()]
    assert rows(ll.MemoryPlan.from_csv(plan.to_csv(tmp_path / "plan.csv")).buffers, *columns) == rows(owners, *columns)


@pytest.mark.parametrize("line", [("a", 3, 3, 8), ("a", 0, 1, "1.024"), ("a", 0, 1, -8), ("a", 0, 1, 1, 24)])
def test_a_bad_csv_line_is_named(line):
    with pytest.raises(ll.LowerlensError, match="line 2"):
        plan_of("id,lower,upper,size", line)


def test_a_spreadsheets_total_is_not_taken_for_a_buffer():
    with pytest.raises(ll.LowerlensError, match="adds up the others"):
        plan_of("id,lower,upper,size", ("a", 0, 1, 8), ("b", 1, 2, 4), ("Total", 1, 3, 12))


def test_replanning_a_graph_shows_what_reuse_would_save():
    plan = sample("ckernel_tiny.json").memory()
    assert plan.replan(time_limit_s=0).arenas["size_bytes"][0] < plan.arenas["size_bytes"][0] / 2


def test_a_long_problem_finds_the_rivals_that_a_plain_search_does():
    random = np.random.default_rng(0)
    first = random.integers(0, 2000, 6000)
    last, ones = first + random.choice([0, 3, 50, 1500], 6000), np.ones(6000, np.int64)
    problem, among = Problem(first, last, ones, ones, -ones, [""] * 6000), random.random(6000) < 0.7
    for row in range(0, 6000, 7):
        wanted = np.flatnonzero(among & (np.maximum(first, first[row]) <= np.minimum(last, last[row])))
        assert np.array_equal(np.sort(problem.rivals(row, among)), wanted)
