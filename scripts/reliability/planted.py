"""Factors with a known structure, from which the problems are made."""

import numpy as np


def mixing_matrix(rank, collinearity):
    """Times this, independent Gaussian columns get the expected cosine `collinearity`.

    It is the Cholesky factor of the Gram matrix that is wanted.
    """
    return np.linalg.cholesky((1 - collinearity) * np.eye(rank) + collinearity).T
