import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from parcpd.base.partition import choose_grid, share, windows

pytestmark = pytest.mark.serial


@given(st.integers(0, 50), st.integers(1, 60))
def test_shares_cover_a_range_evenly(length, parts):
    pieces = [range(length)[share(length, parts, index)] for index in range(parts)]
    assert [i for piece in pieces for i in piece] == list(range(length))
    assert len(pieces[0]) == max(map(len, pieces)) <= min(map(len, pieces)) + 1


@given(st.lists(st.integers(0, 6), min_size=1, max_size=4).map(tuple), st.integers(1, 40))
def test_windows_run_through_storage_in_order(shape, limit):
    array = np.arange(math.prod(shape)).reshape(shape)
    pieces = [array[window].ravel().tolist() for window in windows(shape, limit)]
    assert [i for piece in pieces for i in piece] == list(range(array.size))
    assert all(0 < len(piece) <= limit for piece in pieces)


@given(st.lists(st.integers(1, 300), min_size=2, max_size=6).map(tuple), st.integers(1, 500))
def test_a_grid_uses_every_process(shape, processes):
    assert math.prod(choose_grid(shape, processes)) == processes


def test_grids_follow_the_shape():
    assert choose_grid((10000, 100, 100), 64) == (64, 1, 1)
    assert choose_grid((400, 400, 400), 64) == (4, 4, 4)
    assert choose_grid((3, 700, 5), 7) == (1, 7, 1)
    assert choose_grid((400, 400, 400), 2) == (2, 1, 1)
    assert choose_grid((400, 400, 400), 2, fortran=True) == (1, 1, 2)
