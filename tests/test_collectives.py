import numpy as np
import pytest
from support import WORLD

from parcpd.parallel import group


@pytest.mark.parametrize("limit", [group.MESSAGE_ENTRIES, 4])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("rows", [0, 1, 2, 5, 23])
def test_rows_are_summed_divided_and_joined(monkeypatch, rows, order, limit):
    monkeypatch.setattr(group, "MESSAGE_ENTRIES", limit)
    world = group.group_of()
    matrices = np.random.default_rng(0).integers(0, 99, (WORLD.size, rows, 3)).astype(float)
    part = world.reduce_scatter(matrices[WORLD.rank].copy(order))
    whole = world.allgather_rows(part.copy(order), rows)
    assert np.array_equal(part, matrices.sum(axis=0)[world.share(rows)])
    assert np.array_equal(whole, matrices.sum(axis=0))
