"""The forms in which several batches can be given."""

import numpy as np
import pytest

import lowerlens as ll
from common import sample
from lowerlens.formats.executorch.runtime.bench import plan_batches

PROGRAM = sample("bert.pte", etrecord="bert.etrecord")
[DIMS] = set(PROGRAM.tensors.query("is_input")["dims"])
TOKENS = np.arange(3 * DIMS[1]).reshape(3, *DIMS) % 50
MASKS = TOKENS % 2


def saved(path, *arrays):
    np.savez(path, *arrays)
    return path


@pytest.mark.parametrize(
    "form",
    [
        lambda _: list(zip(TOKENS, MASKS, strict=True)),
        lambda _: ([one, other] for one, other in zip(TOKENS, MASKS, strict=True)),
        lambda _: {"forward": list(zip(TOKENS, MASKS, strict=True))},
        lambda _: (TOKENS, MASKS),
        lambda _: (TOKENS[:, 0], MASKS[:, 0]),
        lambda _: [(TOKENS[:2], MASKS[:2]), (TOKENS[2], MASKS[2])],
        lambda folder: saved(folder / "all.npz", TOKENS, MASKS),
        lambda folder: [saved(folder / f"{at}.npz", TOKENS[at], MASKS[at]) for at in range(3)],
    ],
)
def test_every_form_gives_the_same_calls(form, tmp_path):
    batches = plan_batches(PROGRAM, form(tmp_path), 8)
    assert np.array_equal([call.values for call in batches.calls], list(zip(TOKENS, MASKS, strict=True)))
    assert batches.seeded == []


def test_one_batch_is_one_call_and_none_are_seeded():
    assert len(plan_batches(PROGRAM, (TOKENS[0], MASKS[0]), 8).calls) == 1
    seeded = plan_batches(PROGRAM, None, 8)
    assert len({call.values[0].tobytes() for call in seeded.calls}) == 8 and seeded.seeded == ["forward"]


@pytest.mark.parametrize(
    ("inputs", "said"),
    [
        ([], "is empty"),
        ((TOKENS, MASKS[:2]), r"Input 0 .* int64\[3, "),
        ((TOKENS, MASKS[0]), r"Input 0 .* int64\[3, "),
        ((TOKENS[0], MASKS[0], MASKS[0]), "takes 2 inputs"),
        ([(TOKENS[0], MASKS[0]), (TOKENS[1, :, :3], MASKS[1])], r"Input 0 .* int64\[1, 3\]"),
    ],
)
def test_no_batch_is_dropped_or_made_up(inputs, said):
    with pytest.raises(ll.errors.UsageError, match=said):
        plan_batches(PROGRAM, inputs, 8)
