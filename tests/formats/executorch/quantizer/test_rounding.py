"""Rounded weights, decoded by the layouts of the kernels that read them."""

import ml_dtypes
import numpy as np
import pytest

from lowerlens.formats.executorch.quantizer.rounding import int4_rows, int8_rows, rounded


def weights(seed, rows=24, width=96):
    """With outliers, rows of one sign, and a row of zeros."""
    random = np.random.default_rng(seed)
    found = random.standard_t(3, (rows, width)).astype(np.float32) * 10.0 ** random.integers(-3, 3)
    found[0], found[1], found[2] = 0, abs(found[1]), -abs(found[2])
    return found.astype(np.float32)


def decoded(found, is_table):
    even, odd = (found.codes >> 4, found.codes & 15) if is_table else (found.codes & 15, found.codes >> 4)
    codes = np.stack([even, odd], -1).reshape(len(even), -1).astype(np.float64) - 8
    return codes * np.repeat(found.scales.astype(np.float64), 32, 1)


@pytest.mark.parametrize("seed", range(5))
def test_int8_misses_by_at_most_half_a_step(seed):
    codes, scales = int8_rows(given := weights(seed))
    assert codes.dtype == np.int8 and codes.min() >= -127 and scales.shape == (24, 1) and scales.min() >= 2**-12
    assert (abs(codes * scales - given) <= scales * 0.5001).all()


def test_int8_rounds_halves_to_even():
    assert int8_rows(np.array([[127, 0.5, 1.5, -2.5]], np.float32)).codes.tolist() == [[127, 0, 2, -2]]


@pytest.mark.parametrize("is_table", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_searched_scales_lose_less_than_plain_ones(seed, is_table):
    given = weights(seed)
    plain, searched = (int4_rows(given, search, is_table) for search in (False, True))
    for each in (plain, searched):
        assert each.scales.dtype == (np.float32 if is_table else ml_dtypes.bfloat16) and (each.scales > 0).all()
    errors = [np.square(decoded(each, is_table) - given).sum() for each in (plain, searched)]
    assert errors[1] < 0.95 * errors[0] < 0.03 * np.square(given).sum()


def test_the_two_kernels_order_the_halves_of_a_byte_differently():
    row = np.resize(np.array([7, -8], np.float32), (1, 32))
    assert [int4_rows(row, True, is_table).codes[0, 0] for is_table in (False, True)] == [0x0F, 0xF0]


def test_pieces_make_no_difference():
    whole, parts = (rounded(np.array_split(weights(0), count), int8_rows) for count in (1, 5))
    assert np.array_equal(whole.codes, parts.codes) and np.array_equal(whole.scales, parts.scales)
