"""All-at-once optimisation: the gradient, and L-BFGS on it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from parcpd.base.devices import to_host
from parcpd.base.types import Array
from parcpd.kernels.khatri_rao import hadamard
from parcpd.parallel.grid import Grid
from parcpd.solve.metrics import EUCLIDEAN
from parcpd.solve.problem import Problem
from parcpd.solve.rows import times
from parcpd.solve.state import State
from parcpd.solve.sweep import assess, make_probes, normalise
from parcpd.terms.least_squares import LeastSquares, Probe

PAIRS = 8
DAMPING = 1e-3  # keeps the preconditioner bounded when columns are nearly parallel
SUFFICIENT_DECREASE = 1e-4


def gradients(
    term: LeastSquares, weights: Array, probes: Sequence[Probe], modes: Iterable[int]
) -> list[Array]:
    """The derivatives of |X - Y|^2 / 2 in the factors of `modes`, and zeros for the others."""
    term.begin(weights, [probe.A for probe in probes], across_sweeps=False)
    parts = [np.zeros_like(probe.A) for probe in probes]
    for n in modes:
        Z, M, *_ = term.system(n, probes, weights)
        A = term.layout.share_of(n, probes[n].A) * weights
        parts[n] = term.layout.allgather_rows(n, (times(A, Z) - to_host(M)) * weights)
    return parts


def lbfgs(problem: Problem, state: State, number: int) -> State:
    """Evaluate one point of a backtracking line search (Nocedal and Wright, chapters 3 and 7).

    The memory holds the point `x` (all factors, stacked), its gradient `g`, the `trial` step from
    it, and the `pairs` of past steps and their changes of gradient.
    """
    layout, memory = problem.term.layout, state.memory
    if not memory:
        x = np.concatenate(state.factors)
        per_factor = np.maximum(state.weights, 1e-8) ** (1 / len(problem.modes))
        for mode in problem.modes:
            layout.unstacked(x)[mode] *= per_factor
        return _arrive(problem, *_evaluate(problem, x, state), x, np.empty((2, 0, *x.shape)))
    x = memory["x"] + memory["trial"]
    after, g = _evaluate(problem, x, state)
    slope = layout.dot(memory["g"], memory["trial"])
    rise = (after.loss**2 - state.loss**2) / 2
    if not rise <= SUFFICIENT_DECREASE * slope:
        # Back to the least of the parabola through both points, within reason.
        fraction = np.clip(-slope / (2 * (rise - slope)), 0.1, 0.5) if rise > slope else 0.1
        shorter = fraction * memory["trial"]
        return replace(state, discarded=True, memory=memory | {"trial": shorter})
    pair = np.stack([memory["trial"], g - memory["g"]])
    pairs = memory["pairs"]
    if layout.dot(*pair) > 1e-100:
        pairs = np.concatenate([pairs[:, 1 - PAIRS :], pair[:, None]], axis=1)
    return _arrive(problem, after, g, x, pairs)


def _evaluate(problem: Problem, x: Array, before: State) -> tuple[State, Array]:
    """The state at `x`, and the stacked gradient."""
    term = problem.term
    ones = np.ones(x.shape[1])
    probes = make_probes(term, term.layout.unstacked(x), EUCLIDEAN)
    g = np.concatenate(gradients(term, ones, probes, problem.modes))
    state = assess(problem, ones, probes, before.error)
    normalised = (
        normalise(term.layout, k, p.A.copy(), before.factors[k]) for k, p in enumerate(probes)
    )
    norms, factors, _ = zip(*normalised, strict=True)
    weights = term.layout.group.broadcast_array(hadamard(norms))
    for mode in problem.modes if problem.is_penalised else ():
        # A weight is the product of its columns' norms, so d weight = weight / norm * d norm.
        slopes = sum(penalty.log_slopes(weights) for penalty in problem.penalties)
        term.layout.unstacked(g)[mode] += (
            slopes / 2 / np.maximum(norms[mode], 1e-100) * factors[mode]
        )
    loss = problem.loss(state.error, weights)
    return replace(state, weights=weights, factors=factors, loss=loss), g


def _arrive(problem: Problem, state: State, g: Array, x: Array, pairs: Array) -> State:
    trial = -_inverse_hessian_times(problem.term.layout, state.probes, pairs, g)
    return replace(state, probes=(), memory={"x": x, "g": g, "trial": trial, "pairs": pairs})


def _inverse_hessian_times(layout: Grid, probes: Sequence[Probe], pairs: Array, g: Array) -> Array:
    """The two-loop recursion, which starts from the Hessian's diagonal blocks."""
    inverses = []
    for n in range(len(probes)):
        block = hadamard([probe.gram for k, probe in enumerate(probes) if k != n])
        inverses.append(np.linalg.inv(block + DAMPING * block.max() * np.eye(len(block))))

    def precondition(v: Array) -> Array:
        parts = zip(layout.unstacked(v), inverses, strict=True)
        return np.concatenate([part @ inverse for part, inverse in parts])

    history = [(s, y, layout.dot(s, y)) for s, y in zip(*pairs, strict=True)]
    alphas = []
    for s, y, curvature in reversed(history):
        alphas.append(layout.dot(s, g) / curvature)
        g = g - alphas[-1] * y
    scale = 1 / len(probes)
    if history:
        _, y, curvature = history[-1]
        scale = curvature / layout.dot(y, precondition(y))
    direction = scale * precondition(g)
    for s, y, curvature in history:
        direction += (alphas.pop() - layout.dot(y, direction) / curvature) * s
    return direction
