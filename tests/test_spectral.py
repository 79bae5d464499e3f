import numpy as np
import pytest
from support import einsum_mttkrp, low_rank, spread

import parcpd

SHAPES = [(12, 9), (11, 12, 13), (7, 8, 6, 9)]


@pytest.mark.parametrize("noise", [0.1, 10])
@pytest.mark.parametrize("shape", SHAPES)
def test_singular_vectors_satisfy_their_equations(shape, noise):
    array = low_rank(shape, 4, noise=noise)
    sigma, vectors = parcpd.singular_vectors(spread(array))
    for mode, vector in enumerate(vectors):
        image = einsum_mttkrp(array, [v[:, None] for v in vectors], mode)[:, 0]
        np.testing.assert_allclose(image / sigma, vector, atol=1e-8)
        assert np.linalg.norm(vector) == pytest.approx(1)
    assert array.ndim > 2 or sigma == pytest.approx(np.linalg.norm(array, 2))


@pytest.mark.parametrize("rank", [2, 4])
@pytest.mark.parametrize("shape", SHAPES)
def test_diagonalisation_satisfies_its_equations(shape, rank):
    array = low_rank(shape, 4, noise=0.1)
    duals = parcpd.diagonalize(spread(array), rank)
    for mode, dual in enumerate(duals):
        np.testing.assert_allclose(
            dual.T @ einsum_mttkrp(array, duals, mode), np.eye(rank), atol=1e-7
        )


def test_what_cannot_be_diagonalised_is_said():
    with pytest.raises(parcpd.InputError, match="shortest mode"):
        parcpd.diagonalize(spread(low_rank((3, 8, 9), 4)), 4)
    with pytest.raises(parcpd.NoFixedPoint, match="lower"):
        parcpd.diagonalize(spread(low_rank((7, 8, 9), 2)), 4, max_sweeps=30)
    with pytest.raises(parcpd.NoFixedPoint, match="no fixed point"):
        parcpd.diagonalize(spread(low_rank((7, 8, 9), 2, noise=100)), 6, max_sweeps=20)
