from functools import reduce

import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st
from support import gaussian_factors
from tlviz.factor_tools import factor_match_score

import parcpd
from parcpd.analysis import condition


def terracini_condition(factors):
    bases = []
    for r in range(factors[0].shape[1]):
        columns = [factor[:, [r]] for factor in factors]
        tangents = [
            reduce(np.kron, [*columns[:n], np.eye(len(column)), *columns[n + 1 :]])
            for n, column in enumerate(columns)
        ]
        bases.append(scipy.linalg.orth(np.hstack(tangents), rcond=1e-10))
    matrix = np.hstack(bases)
    least = scipy.linalg.svdvals(matrix)[-1] if matrix.shape[1] <= len(matrix) else 0
    return 1 / least if least > 1e-7 else np.inf


@given(st.lists(st.integers(1, 6), min_size=2, max_size=4), st.integers(1, 5), st.floats(0, 0.9))
def test_condition_number_equals_that_of_the_terracini_matrix(shape, rank, collinearity):
    factors = gaussian_factors(shape, rank, collinearity=collinearity)
    expected = terracini_condition(factors)
    assert parcpd.condition_number((None, factors)) == pytest.approx(expected, 1e-4)


@pytest.mark.serial
@pytest.mark.parametrize("dense_up_to", [0, 1600])
def test_condition_number_dense_and_matrix_free(monkeypatch, dense_up_to):
    monkeypatch.setattr(condition, "DENSE_UP_TO", dense_up_to)
    factors = gaussian_factors((9, 12, 11), 10, collinearity=0.9)
    expected = terracini_condition(factors)
    assert parcpd.condition_number((None, factors)) == pytest.approx(expected, 1e-3)
    assert parcpd.condition_number((None, [np.eye(9, 6)] * 3)) == pytest.approx(1)
    for factor in factors[1:]:
        factor[:, 1] = factor[:, 0]
    assert parcpd.condition_number((None, factors)) == np.inf


@pytest.mark.serial
def test_condition_number_at_rank_200():
    """Orthogonal copies of a small model have its condition number."""
    small = gaussian_factors((5, 5, 5), 5, collinearity=0.7)
    large = [scipy.linalg.block_diag(factor, np.eye(195)) for factor in small]
    assert parcpd.condition_number((None, large)) == pytest.approx(terracini_condition(small), 0.01)


@pytest.mark.serial
def test_factor_match_score_equals_that_of_tlviz():
    a = (np.array([1.0, 2, 3]), gaussian_factors((5, 6, 7), 3))
    noise = gaussian_factors((5, 6, 7), 3, seed=1)
    b = (a[0][::-1], [-(f + 0.2 * e)[:, ::-1] for f, e in zip(a[1], noise, strict=True)])
    for weights in True, False:
        expected = factor_match_score(a, b, consider_weights=weights)
        assert parcpd.factor_match_score(a, b, weights=weights) == pytest.approx(expected)
    assert parcpd.factor_match_score(a, a) == pytest.approx(1)
