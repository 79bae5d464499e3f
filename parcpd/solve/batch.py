"""Many refits of one model at once, each with its own weights on the slices of one mode.

A small model's sweep is mostly Python's time. So B models of rank R go through the tensor as one of
rank B R, and their small systems are solved together. Arrays have the axes (row, model, component).

Counting slice i of a mode c[i] times only changes that mode's probe, from A to L = diag(c) A.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from parcpd.base.partition import largest_block
from parcpd.base.types import Array
from parcpd.kernels.dense.mask_tree import MaskTree
from parcpd.kernels.dense.passes import spare_bytes
from parcpd.kernels.khatri_rao import hadamard
from parcpd.solve.penalties import FREE, Ridge
from parcpd.solve.problem import Problem
from parcpd.solve.rows import solve_rows
from parcpd.solve.state import State
from parcpd.terms.incomplete import mask_mttkrp
from parcpd.terms.least_squares import System

WIDEST = 320  # columns in a pass; with more, partial results fall out of the cache
SYSTEM_ENTRIES = 1 << 22  # of the rows' systems, over all the models in a batch
PATIENCE = 4
# A refit ends when PATIENCE sweeps gain less than both of these: of its objective, and of all that
# it has gained. The second keeps the error of stopping below a small spread, as a jackknife's is.
LITTLE_OF_OBJECTIVE, LITTLE_OF_GAIN = 1e-6, 1e-3
ROUNDING = 1e-14


@dataclass(frozen=True)
class Batch:
    weights: Array  # (model, component), relative to the tensor's norm
    factors: list[Array]  # this process's rows, with unit columns

    def part(self, models: Array) -> Batch:
        return Batch(self.weights[models], [A[:, models] for A in self.factors])

    def where(self, chosen: Array, other: Batch) -> Batch:
        """This batch's models where `chosen`, and the other's elsewhere."""
        pairs = zip(self.factors, other.factors, strict=True)
        factors = [np.where(chosen[:, None], A, B) for A, B in pairs]
        return Batch(np.where(chosen[:, None], self.weights, other.weights), factors)

    def beyond(self, previous: Batch) -> Batch:
        """As far on again as it has come."""
        weights = np.maximum(2 * self.weights - previous.weights, self.weights / 2)
        pairs = zip(self.factors, previous.factors, strict=True)
        return Batch(weights, [2 * A - B for A, B in pairs])


class Refits:
    """The problem's term must read its missing entries as zeros.

    `slice_squares` are the sums of squares of the slices of `mode`, over that of the tensor.
    """

    def __init__(self, problem: Problem, mode: int, slice_squares: Array) -> None:
        self.problem, self.term, self.layout = problem, problem.term, problem.term.layout
        self.mode, self.slice_squares = mode, slice_squares
        missing = self.term.missing
        self.mask_tree = missing and MaskTree.of(missing.observed())
        self.pairs = np.triu_indices(problem.rank)

    @property
    def batch_size(self) -> int:
        block, rank = largest_block(self.layout.shape, self.layout.dims), self.problem.rank
        partial_bytes = 8 * math.prod(block) // min(block)  # at most, for each column
        width = min(WIDEST, spare_bytes(8 * math.prod(block), 1) // partial_bytes)
        columns = len(self.pairs[0]) if self.mask_tree else rank
        return max(1, int(min(width // columns, SYSTEM_ENTRIES // (max(block) * rank**2))))

    def run(self, start: State, counts: Array) -> Iterator[tuple[int, State, bool]]:
        """Collective: ALS with momentum for each row of `counts`.

        As each refit ends, it gives that row's number, its state and whether it converged.
        """
        numbers = np.arange(len(counts))
        repeated = [np.repeat(A[:, None], len(counts), 1) for A in start.factors]
        present = previous = Batch(np.tile(start.weights, (len(counts), 1)), repeated)
        squares = np.full(len(counts), min(start.error, 1) ** 2)
        objectives = np.full((1, len(counts)), np.inf)
        for sweep in range(1, self.problem.max_sweeps + 1):
            after, new_squares, new = self._sweep(present.beyond(previous), counts, squares)
            kept = new <= objectives[-1]
            # An undone step leaves no momentum, and nor does the first.
            previous, present = present if sweep > 1 else after, after.where(kept, present)
            squares = np.where(kept, new_squares, squares)
            objectives = np.vstack([objectives, np.fmin(new, objectives[-1])])
            if sweep <= PATIENCE:
                continue
            first, before, last = objectives[[1, -1 - PATIENCE, -1]]
            little = np.minimum(LITTLE_OF_OBJECTIVE * last, LITTLE_OF_GAIN * (first - last))
            converged = before - last <= little + ROUNDING
            ended = converged | (sweep == self.problem.max_sweeps)
            for b in np.flatnonzero(ended):
                factors = tuple(A[:, b] for A in present.factors)
                yield numbers[b], State(present.weights[b], factors), converged[b]
            if ended.all():
                return
            if ended.any():
                left = np.flatnonzero(~ended)
                numbers, counts, squares = numbers[left], counts[left], squares[left]
                present, previous = present.part(left), previous.part(left)
                objectives = objectives[:, left]

    def _sweep(self, start: Batch, counts: Array, squares: Array) -> tuple[Batch, Array, Array]:
        """The models after a sweep, their squared errors and their objectives."""
        problem, layout = self.problem, self.layout
        weights, factors = start.weights, list(start.factors)
        own_counts = counts.T[layout.box[self.mode], :, None]
        probes = [self._probe(k, A, own_counts) for k, A in enumerate(factors)]
        for n in problem.modes:
            Z, M = self._system(n, probes)
            diagonal = self._diagonal(n, weights, squares)[..., None] * np.eye(problem.rank)
            rows = self._solve(n, Z + diagonal, M, layout.share_of(n, factors[n]) * weights)
            A = layout.allgather_rows(n, _wide(rows)).reshape(factors[n].shape)
            L = A * own_counts if n == self.mode else A
            weights = np.sqrt(layout.fibers[n].sum(np.einsum("ibr,ibr->br", A, L)))
            # A column that has vanished keeps its last direction, so that it can return.
            factors[n] = np.divide(A, weights, out=np.abs(factors[n]), where=weights > 1e-100)
            probes[n] = self._probe(n, factors[n], own_counts)

        # Row by row, the squared error is |x|^2 + a Z a - 2 a m.
        changes = np.vecdot(rows, np.vecdot(Z, rows[..., None, :]) - 2 * M)
        if n == self.mode:
            changes *= layout.share_of(n, own_counts)[..., 0]
        squares = np.maximum(counts @ self.slice_squares + layout.group.sum(changes.sum(0)), 0)
        weights = layout.group.broadcast_array(weights)
        losses = [problem.loss(math.sqrt(e2), w) for e2, w in zip(squares, weights, strict=True)]
        sizes = np.linalg.norm(weights, axis=1)
        objectives = np.square([*map(problem.bounded, losses, sizes)])
        return Batch(weights, factors), squares, layout.group.broadcast_array(objectives)

    def _probe(self, mode: int, A: Array, own_counts: Array) -> tuple[Array, Array]:
        """L for the tensor's pass, and A.T @ L or, for the mask's pass, its terms row by row."""
        L = A * own_counts if mode == self.mode else A
        if self.mask_tree:
            return _wide(L), _wide(A[..., self.pairs[0]] * L[..., self.pairs[1]])
        return _wide(L), self.layout.fibers[mode].sum(A.transpose(1, 2, 0) @ L.swapaxes(0, 1))

    def _system(self, mode: int, probes: list[tuple[Array, Array]]) -> tuple[Array, Array]:
        """Z has a matrix for each model or, with missing entries, for each row of each."""
        Ls, products = zip(*probes, strict=True)
        rank, (left, right) = self.problem.rank, self.pairs
        M = self.term.mttkrp(mode, Ls)
        M = M.reshape(len(M), M.shape[1] // rank, rank)
        if not self.mask_tree:
            return hadamard(products[:mode] + products[mode + 1 :]), M
        sums = mask_mttkrp(self.layout, self.mask_tree, mode, products)
        places = np.empty((rank, rank), int)
        places[left, right] = places[right, left] = np.arange(len(left))
        return sums.reshape(*M.shape[:2], len(left))[..., places], M

    def _diagonal(self, mode: int, weights: Array, squares: Array) -> Array:
        """What the bound and any ridge add to each model's systems."""
        problem, penalty = self.problem, self.problem.penalties[mode]
        shifts = np.array([[problem.shift(math.sqrt(e2), problem.bound)] for e2 in squares])
        return shifts + (penalty.diagonal(weights) if isinstance(penalty, Ridge) else 0 * weights)

    def _solve(self, mode: int, Z: Array, M: Array, present: Array) -> Array:
        constraint, rank = self.problem.penalties[mode].constraint, self.problem.rank
        if constraint is FREE and Z.ndim == 3:
            return solve_rows(Z, M.swapaxes(0, 1)).swapaxes(0, 1)
        by_row = np.broadcast_to(Z, (*M.shape, rank)).reshape(-1, rank, rank)
        system = System(by_row, M.reshape(-1, rank))
        return constraint.solve(system, np.ones(rank), present.reshape(-1, rank)).reshape(M.shape)


def _wide(A: Array) -> Array:
    return A.reshape(len(A), A.shape[1] * A.shape[2])
