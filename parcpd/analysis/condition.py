"""The condition number of a CP decomposition (Breiding and Vannieuwenhoven, 2018)."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Sequence
from itertools import permutations
from typing import Any

import numpy as np

from parcpd.base.types import Array
from parcpd.kernels.khatri_rao import hadamard
from parcpd.model.cp_model import as_model
from parcpd.model.normal_form import unit_columns
from parcpd.parallel.group import ALONE
from parcpd.parallel.threads import sized_threads

RESOLVABLE = 1e7  # the eigenvalue of a Gram matrix is lost in rounding beyond this
DENSE_UP_TO = 1600  # unknowns
ROUNDS, ITERATIONS_PER_ROUND = 12, 400
SETTLED = 3e-3  # a relative change in the eigenvalue over one round


class Terracini:
    """The Gram matrix of the Terracini matrix, as an operator on changes to the factors.

    A change is the factors' stacked rows. In each mode but the first, a column's change along
    itself repeats the first mode's. Those directions get eigenvalue 1, never less than the least.
    """

    def __init__(self, factors: Sequence[Array]) -> None:
        self.factors = factors
        modes = range(len(factors))
        grams = [factor.T @ factor for factor in factors]
        self.without = {n: hadamard([grams[k] for k in modes if k != n]) for n in modes}
        self.without_both = {
            pair: hadamard([grams[k] for k in modes if k not in pair])
            for pair in permutations(modes, 2)
        }
        self.edges = np.cumsum([len(factor) for factor in factors])
        self.shape = int(self.edges[-1]), len(grams[0])
        shift = 1e-13 * len(grams[0]) * np.eye(len(grams[0]))
        self.inverses = [np.linalg.inv(gram + shift) for gram in self.without.values()]
        self.couplings = [np.linalg.pinv(grams[n] * self.inverses[n]) for n in modes]

    def times(self, changes: Array) -> Array:
        """The product with each change that the last two axes of `changes` hold.

        Changes D_k to the factors A_k move the tensor by the sum over k of the model with D_k in
        place of A_k. The MTTKRP of that in mode n is

            D_n H_n + A_n sum over k != n of H_nk * (D_k' A_k),

        where * is elementwise, H_n is the Hadamard product of the Gram matrices without mode n,
        and H_nk that without modes n and k.
        """
        tangent = self.tangent(changes)
        parts = np.split(tangent, self.edges[:-1], axis=-2)
        overlaps = [part.mT @ factor for part, factor in zip(parts, self.factors, strict=True)]
        images = []
        for n, factor in enumerate(self.factors):
            terms = (self.without_both[n, k] * o for k, o in enumerate(overlaps) if k != n)
            cross = sum(terms, start=next(terms))
            images.append(parts[n] @ self.without[n] + factor @ cross)
        return self.tangent(np.concatenate(images, axis=-2)) + (changes - tangent)

    def precondition(self, change: Array) -> Array:
        """The inverse of the blocks that join each mode to itself."""
        solved = []
        for n, part in enumerate(np.split(change, self.edges[:-1])):
            part = part @ self.inverses[n]
            if n > 0:  # Lagrange multipliers keep each column's change orthogonal to it
                multipliers = self.couplings[n] @ np.einsum("ir,ir->r", part, self.factors[n])
                part -= (self.factors[n] * multipliers) @ self.inverses[n]
            solved.append(part)
        return np.concatenate(solved)

    def tangent(self, changes: Array) -> Array:
        """`changes` less each column's change along itself, in every mode but the first."""
        changes = changes.copy()
        parts = np.split(changes, self.edges[:-1], axis=-2)
        for part, factor in zip(parts[1:], self.factors[1:], strict=True):
            part -= factor * np.einsum("...ir,ir->...r", part, factor)[..., None, :]
        return changes


def condition_number(model: Any) -> float:
    """How much the components can move per unit change in the tensor; 1 is best.

    It is one over the least singular value of the Terracini matrix, whose columns are orthonormal
    bases of the components' tangent spaces (Breiding and Vannieuwenhoven, 2018).

    It is `inf` where the decomposition is not locally unique, or the number is above 1e7 and so
    cannot be resolved. Large models take an iteration that is good to about 1%, and warns if it has
    only a lower bound. Not collective.

    Parameters
    ----------
    model : CPModel, (weights, factors), or a model of TensorLy or pyttb
        Its weights, and the lengths of its columns, make no difference.

    Examples
    --------
    >>> round(parcpd.condition_number((None, [np.eye(3)] * 3)), 6)
    1.0
    >>> parcpd.condition_number((None, [np.eye(3)] * 2))  # a matrix's factors can rotate
    inf
    """
    factors = unit_columns(as_model(model))[1]
    with sized_threads(ALONE):
        # The number is the same in the factors' column spaces, which have at most R dimensions.
        factors = [np.linalg.qr(factor).R for factor in factors]
        rank = factors[0].shape[1]
        sides = [len(factor) for factor in factors]
        if rank == 1:
            return 1.0
        is_matrix = sum(side > 1 for side in sides) < 3
        # A component has one number for each row, less the scales that can move between modes.
        unknowns = rank * (sum(sides) - len(sides) + 1)
        if is_matrix or unknowns > math.prod(sides):
            return math.inf
        least = _least_eigenvalue(Terracini(factors))
    return 1 / math.sqrt(least) if least > RESOLVABLE**-2 else math.inf


def _least_eigenvalue(operator: Terracini) -> float:
    size = math.prod(operator.shape)
    if size <= DENSE_UP_TO:
        matrix = operator.times(np.eye(size).reshape(size, *operator.shape)).reshape(size, size)
        values = np.linalg.eigvalsh(matrix)
        # Two roundings of the largest eigenvalue cannot be told from zero.
        return values[0] if values[0] > 4e-16 * values[-1] else 0.0
    return _iterated_eigenvalue(operator)


def _iterated_eigenvalue(operator: Terracini) -> float:
    """LOBPCG, which holds a few changes and never the matrix."""
    from scipy.sparse.linalg import lobpcg

    def on_columns(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
        return lambda x: np.stack([function(v.reshape(operator.shape)).ravel() for v in x.T], 1)

    times, precondition = on_columns(operator.times), on_columns(operator.precondition)
    vector = precondition(np.random.default_rng(0).standard_normal((math.prod(operator.shape), 1)))
    least = 1.0
    for _ in range(ROUNDS):
        previous = least
        limits = {"tol": 1e-3 * SETTLED * least, "maxiter": ITERATIONS_PER_ROUND}
        with warnings.catch_warnings(action="ignore"):  # that a round ends unconverged is expected
            (least,), vector = lobpcg(times, vector, M=precondition, largest=False, **limits)
        if least < RESOLVABLE**-2 or abs(previous - least) <= SETTLED * least:
            return least
    message = f"the condition number did not settle: it is at least {least**-0.5:.3g}"
    warnings.warn(message, stacklevel=4)
    return least
