"""Tucker compression in two passes over the tensor."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from parcpd.kernels.multiply import multiply_modes
from parcpd.model import Array, CPModel
from parcpd.parallel.grid import Grid
from parcpd.partition import Shape
from parcpd.tensor.projection import Projection
from parcpd.tensor.target import Target

SHRINK = 10  # each pass multiplies enough modes to leave a tensor this much smaller


@dataclass(frozen=True)
class Tucker:
    """X / norm is near `core` times `bases[k]` in each mode k. Whole on every process."""

    core: Array
    bases: list[Array]
    lost: float  # the squared norm of what the core leaves out
    observed: float = 1  # the fraction of the entries that stood for all of them

    def of_whole(self, observed: float) -> Tucker:
        """That of a tensor of which this one's had a random fraction, and zeros for the rest."""
        return Tucker(self.core / observed, self.bases, self.lost / observed**2, observed)


def pass_modes(shape: Shape, sides: Shape) -> tuple[list[int], list[int]]:
    """The modes that each of the two passes multiplies. Both are empty if only one is long."""
    long = sorted((k for k, n in enumerate(shape) if sides[k] < n), key=lambda k: -shape[k])
    passes: tuple[list[int], list[int]] = [], []
    most = len(long) // 2
    for modes in passes:
        while len(modes) < most and shrinkage(shape, sides, modes) < SHRINK:
            modes.append(long.pop(0))
    return passes


def shrinkage(shape: Shape, sides: Shape, modes: list[int]) -> float:
    return math.prod(shape[k] / sides[k] for k in modes)


def compress(
    target: Target,
    sides: Shape,
    rng: np.random.Generator,
    less: CPModel | None = None,
    squares: float = 1,
) -> Tucker:
    """Higher-order orthogonal iteration from random bases.

    It compresses X / norm minus the model `less`, and `squares` is the squared norm of that.
    A pass multiplies a few modes by their bases, and its small result improves all the others.
    """
    layout, shape = target.layout, target.layout.shape
    long = [k for k, length in enumerate(shape) if sides[k] < length]
    bases = [
        _orthonormal(layout, rng.standard_normal((n, sides[k]))) if k in long else np.eye(n)
        for k, n in enumerate(shape)
    ]

    def multiplied(block: Array, modes: set[int]) -> Array:
        # A short mode that is cut between processes is multiplied too, to put its rows in place.
        needed = (k for k in modes if k in long or layout.dims[k] > 1)
        return multiply_modes(block, {k: bases[k][layout.box[k]] for k in needed})

    def improve(mode: int, term: Array) -> None:
        rows = np.moveaxis(term, mode, 0)
        rows = np.multiply(rows, target.rescale, dtype=np.float64, order="C")
        rows = rows.reshape(len(rows), math.prod(sides) // sides[mode])
        bases[mode] = _improved(layout, mode, rows, bases[mode])

    for modes, rounds in zip(pass_modes(shape, sides), (2, 1), strict=True):
        matrices = {k: bases[k][layout.box[k]] for k in modes}
        matrices[modes[0]] = matrices[modes[0]] * target.tree.gain
        small = Projection(layout, target.tensor.block, matrices)
        if less is not None:
            small.subtract(less.weights * target.norm, layout.own_rows(less.factors))
        others = set(range(len(shape))) - set(modes)
        *earlier, last = (k for k in long if k in others)
        for _ in range(rounds):
            product, left = small.values, others
            for mode in earlier:
                left = left - {mode}
                improve(mode, small.as_term(multiplied(product, left)))
                product = multiplied(product, {mode})  # its new basis serves all that follow
            product = small.as_term(multiplied(product, left - {last}))
            improve(last, product)
        del small  # before the next is made
    core = multiplied(product, {last}).astype(np.float64, order="C") * target.rescale
    core = layout.group.sum(core)
    return Tucker(core, bases, squares - float(np.vdot(core, core)))


def _improved(layout: Grid, mode: int, rows: Array, basis: Array) -> Array:
    """One subspace iteration on a matrix of which each process holds a term of its own rows."""
    right = layout.group.sum(basis[layout.box[mode]].T @ rows)
    # A shifted Cholesky QR keeps weak directions from rounding. Being triangular, it leaves the
    # new basis as it is, on which the checkpoint of a core's search relies.
    gram = right @ right.T
    lower = np.linalg.cholesky(gram + (1e-13 * gram.trace() + 1e-300) * np.eye(len(gram)))
    right = layout.group.copy_root(np.linalg.inv(lower)) @ right
    image = np.zeros(basis.shape)
    image[layout.box[mode]] = rows @ right.T
    return _orthonormal(layout, layout.group.sum(image))


def _orthonormal(layout: Grid, matrix: Array) -> Array:
    """One process's result serves all, as rounding alone sets directions beyond the data's rank."""
    return layout.group.copy_root(np.linalg.qr(matrix).Q)
