"""Reviews of real traces, whose truth follows from the change that was made to the model."""

import lzma

import pytest

import lowerlens as ll
from common import read_json, rows
from corpus import CORPUS, needs_corpus
from power import outcomes

FOLDER = CORPUS / "executorch/regression"


@needs_corpus
@pytest.mark.parametrize("joined", [True, False])
@pytest.mark.parametrize("disturbed", [True, False])
@pytest.mark.slow
def test_every_case_comes_out_right(joined, disturbed):
    for case in read_json(FOLDER / "cases.json"):
        sides, left_out = [], case["candidate"]["disturbed_etdumps"] * disturbed
        for side, extra in ((case["baseline"], []), (case["candidate"], left_out)):
            program = ll.load(FOLDER / side["program"]) if joined else None
            sides.append([ll.load(FOLDER / name, program=program, alone=True) for name in side["etdumps"] + extra])
        review = ll.review(*sides)
        found = rows(
            review.ops.query("verdict != 'unchanged'"), "verdict", "baseline_instruction", "candidate_instruction"
        )
        slower = [("slower", each["baseline_instruction"], each["candidate_instruction"]) for each in case["slower"]]
        assert found == slower + [("added", None, each["candidate_instruction"]) for each in case["inserted"]], case[
            "name"
        ]
        assert review.ops["event"][: len(slower)].tolist() == [
            each["event"].removeprefix("delegate:") for each in case["slower"]
        ]
        assert review.verdict == ("regressed" if found else "unchanged")
        pairs = rows(review.ops.dropna(subset="ratio"), "baseline_instruction", "candidate_instruction")
        assert sorted(map(list, set(pairs))) == case["instruction_pairs"]
        assert review.processes.query("not used")["trace"].tolist() == left_out
        assert ("3x3 to 5x5" in review.headline) == bool(joined and slower)


@needs_corpus
@pytest.mark.slow
def test_a_layer_that_is_a_tenth_wider_is_caught_with_three_processes_and_no_false_alarm():
    counts = outcomes(3)
    assert (counts["trials"], counts["alarms"]) == (28, 0)
    assert counts["caught"] >= 0.95 * counts["trials"]


@needs_corpus
def test_a_language_model_is_judged_by_phase_and_equal_changes_are_one():
    sides = (sorted((CORPUS / "subtle/llm").glob(f"{name}.*")) for name in ("fast", "slow"))
    review = ll.review(*([lzma.decompress(path.read_bytes()) for path in paths] for paths in sides))
    assert rows(review.phases, "phase", "verdict") == [("prefill", "regressed"), ("decode", "regressed")]
    # Ten in each of the 30 layers.
    assert "in decode, 300 × permute_copy.out were added" in review.headline  # noqa: RUF001
