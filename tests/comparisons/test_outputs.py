"""A review and a check, on the outputs that a recording kept."""

import numpy as np
import pytest

import lowerlens as ll
from common import cli, written_trace
from lowerlens.comparisons.gate import Ledger
from lowerlens.comparisons.outputs import compare_kept
from lowerlens.wire.kept_outputs import KeptOutputs, write_outputs

RIGHT = np.linspace(1, 2, 12, dtype=np.float32)
# A tenth of the amplitude is 20 dB.
NOISY, BROKEN = RIGHT * 1.1, np.where(RIGHT > 1.9, np.nan, RIGHT)


@pytest.fixture
def sides(tmp_path):
    """The candidate takes half the time."""

    def sides(before, after):
        for name, time, arrays in (("old", 2000, before), ("new", 1000, after)):
            (tmp_path / name).mkdir()
            for process in (1, 2, 3):
                (tmp_path / name / f"model.{process}.etdp").write_bytes(written_trace([("add", time * 1000 + process)]))
            if arrays is not None:
                write_outputs(tmp_path / name / "model.outputs.npz", {"forward": KeptOutputs(b"same", [arrays])})
        return tmp_path / "old", tmp_path / "new"

    return sides


def test_a_faster_build_with_other_outputs_says_so_first_and_fails_a_floor(sides):
    old, new = sides([RIGHT, RIGHT], [RIGHT, NOISY])
    review = ll.review(old, new / "*")
    assert review.headline.startswith("Outputs changed: output 1 of forward has an SQNR of 20.0 dB. Improved")
    assert (review.passed, review.findings.empty) == (True, True)
    assert [cli("review", old, new, "--min-sqnr", floor).exit_code for floor in (19, 21)] == [0, 1]
    assert [cli("check", new, "--baseline", old, "--min-sqnr", floor).exit_code for floor in (19, 21)] == [0, 1]
    stored = ll.Review.from_json(ll.review(old, new, min_sqnr_db=21).to_json().encode())
    assert (stored.passed, stored.outputs["sqnr_db"][0], "under the floor" in stored.headline) == (False, np.inf, True)


def test_equal_outputs_are_only_a_note(sides):
    review = ll.review(
        *sides([RIGHT, np.arange(3), np.array(True)], [RIGHT, np.arange(3), np.array(True)]), min_sqnr_db=99
    )
    assert (review.passed, review.headline[:8]) == (True, "Improved")
    assert "agree exactly on 3 outputs" in review.to_markdown()


@pytest.mark.parametrize("after", [[BROKEN], [BROKEN[1:]], [BROKEN, RIGHT]], ids=["same", "reshaped", "added"])
def test_a_new_nan_always_fails(sides, after):
    old, new = sides([RIGHT], after)
    result = cli("review", old, new, "--allow-inconclusive")
    assert (result.exit_code, "has 2 new NaN" in result.output.splitlines()[0]) == (1, True)
    assert ll.check(new, baseline=old, min_sqnr_db=-99).headline.startswith("Failed: output 0 of forward has 2 new NaN")


@pytest.mark.parametrize(
    ("kept", "reason"),
    [
        (([RIGHT], None), "the candidate has none"),
        (([RIGHT], [RIGHT], b"other"), "different inputs"),
        (([RIGHT], [RIGHT[1:]]), "is float32[12] in the baseline and float32[11]"),
        (([RIGHT, RIGHT], [RIGHT]), "2 outputs in the baseline and 1"),
        (([BROKEN], [RIGHT]), "in the baseline alone"),
        (([RIGHT * np.nan], [RIGHT * np.nan]), "NaN on both sides"),
    ],
)
def test_what_cannot_be_compared_is_lacking_evidence(kept, reason):
    before, after, inputs = (*kept, b"same")[:3]
    given = [{"forward": KeptOutputs(b"same", [before])}, after and {"forward": KeptOutputs(inputs, [after])}]
    compare_kept(ledger := Ledger(), given, ["forward"], has_floor=True)
    assert reason in ledger.findings[0].message
    assert [each.seen < each.needed for each in ledger.evidence] == [True]


def test_one_bad_batch_fails_a_floor_that_all_batches_together_would_pass(sides):
    old, new = sides(None, None)
    for folder, last in ((old, RIGHT), (new, NOISY)):
        write_outputs(folder / "model.outputs.npz", {"forward": KeptOutputs(b"same", [[RIGHT]] * 99 + [[last]])})
    review = ll.review(old, new, min_sqnr_db=30)
    assert review.outputs["sqnr_db"].tolist() == [pytest.approx(20, abs=0.01)]
    assert not review.passed
    assert not ll.check(new, baseline=old, min_sqnr_db=30).passed


def test_what_was_not_compared_is_said_and_holds_no_floor(sides):
    old, new = sides([RIGHT], None)
    review = ll.review(old, new)
    assert (review.passed, review.findings["code"].tolist()) == (True, ["outputs_not_compared"])
    assert cli("review", old, new, "--min-sqnr", 0, "--allow-inconclusive").exit_code == 2
    assert cli("check", new, "--baseline", old, "--min-sqnr", 0).exit_code == 2
