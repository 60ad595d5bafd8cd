import numpy as np
import pandas as pd
import pytest

import lowerlens as ll


@pytest.fixture(scope="module")
def view():
    return ll.load(ll.sample("transformer_xnnpack.pte")).layout().show()


def test_a_boolean_mask_selects_its_rows(view):
    regions = view.subject.regions
    large = [row for row, size in enumerate(regions["size_bytes"]) if size > 2000]
    mask = regions["size_bytes"] > 2000
    by_size = regions.sort_values("size_bytes")
    assert 2 < len(large) < len(regions)
    for given in (mask, mask.to_numpy(bool), mask.tolist(), mask.array, by_size["size_bytes"] > 2000):
        view.selection = []
        view.selection = given
        assert view.selection == large
    view.selection = mask.astype("boolean").mask(regions.index == large[0])
    assert view.selection == large[1:]


def test_a_mask_of_another_frame_is_refused(view):
    count = len(view.subject.regions)
    view.selection = [3]
    with pytest.raises(ll.LowerlensError, match=f"has 2 values, and this view has {count} rows"):
        view.selection = [True, False]
    with pytest.raises(ll.LowerlensError, match="index of this mask"):
        view.selection = pd.Series(True, np.arange(count) + 1)
    assert view.selection == [3]
