"""Tucker compression in two passes over the tensor."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from parcpd.base.devices import host_product, scaled_copy, to_host
from parcpd.base.types import Array, Shape
from parcpd.kernels.dense.imputation import Model
from parcpd.kernels.dense.multiply import multiply_modes
from parcpd.parallel.grid import Grid
from parcpd.parallel.group import ALONE
from parcpd.parallel.long_rows import drawn_rows, orthonormal
from parcpd.terms.least_squares import LeastSquares
from parcpd.terms.projection import Projection
from parcpd.terms.subspace import OVERSAMPLING

SHRINK = 10  # each pass multiplies enough modes to leave a tensor this much smaller
SHORT_RUN = 8  # a pass along a mode with fewer entries after it, as colours are, wastes its vectors


@dataclass(frozen=True)
class Tucker:
    """X / norm is near `core` times `bases[k]` in each mode k.

    Every process has the core, and of each basis the rows that `layout` gives it.
    """

    layout: Grid
    core: Array
    bases: list[Array]
    lost: float  # the squared norm of what the core leaves out
    observed: float = 1  # the fraction of the entries that stood for all of them

    def of_whole(self, observed: float) -> Tucker:
        """That of a tensor of which this one's had a random fraction, and zeros for the rest."""
        return replace(
            self, core=self.core / observed, lost=self.lost / observed**2, observed=observed
        )

    def gathered(self) -> Tucker:
        """Collective: with whole bases, for each process alone."""
        bases = [self.layout.all_rows(mode, basis) for mode, basis in enumerate(self.bases)]
        return replace(self, layout=Grid(ALONE, self.layout.shape), bases=bases)

    def within(self, factors: Sequence[Array]) -> list[Array]:
        """Collective: the coordinates in the bases of factors of which these are the own rows."""
        pairs = enumerate(zip(self.bases, factors, strict=True))
        return self.layout.group.broadcast([self.layout.inner(k, U, A) for k, (U, A) in pairs])


def pass_modes(shape: Shape, sides: Shape) -> tuple[list[int], list[int]]:
    """The modes that each of the two passes multiplies. Both are empty if only one is long."""

    def has_short_runs(k: int) -> bool:  # in either element order, so that neither decides
        return any(1 < math.prod(run) < SHORT_RUN for run in (shape[:k], shape[k + 1 :]))

    long = [k for k, length in enumerate(shape) if sides[k] < length]
    long.sort(key=lambda k: (has_short_runs(k), -shape[k]))
    passes: tuple[list[int], list[int]] = [], []
    most = len(long) // 2
    for modes in passes:
        while len(modes) < most and shrinkage(shape, sides, modes) < SHRINK:
            modes.append(long.pop(0))
    return passes


def shrinkage(shape: Shape, sides: Shape, modes: list[int]) -> float:
    return math.prod(shape[k] / sides[k] for k in modes)


def work_bytes(shape: Shape, sides: Shape, itemsize: int) -> float:
    """Of a pass's result, over all the processes. Infinite if there is nothing to compress."""
    long = [k for k, length in enumerate(shape) if sides[k] < length]
    if len(long) < 2:  # the subspace iteration holds a basis and its image
        return sum(16 * shape[k] * (sides[k] + OVERSAMPLING) for k in long) or math.inf
    least = min(shrinkage(shape, sides, modes) for modes in pass_modes(shape, sides))
    return math.prod(shape) * itemsize / least


def compress(
    term: LeastSquares,
    sides: Shape,
    rng: np.random.Generator,
    known: Sequence[Array] | None = None,
    less: Model | None = None,
    thorough: bool = True,
) -> Tucker:
    """Higher-order orthogonal iteration, from bases of the `known` columns and random ones.

    It compresses X / norm minus the model `less`; `lost` is right only if there is none.
    A pass multiplies a few modes by their bases, and its small result improves all the others.
    Unless it is `thorough`, each basis is improved only once. If only one mode is long, its basis
    is its leading singular vectors. `known` and `less` have this process's rows.
    """
    layout, shape = term.layout, term.layout.shape
    long = [k for k, length in enumerate(shape) if sides[k] < length]
    bases = [
        np.eye(n)[layout.box[k]] if k not in long else np.empty(0) for k, n in enumerate(shape)
    ]
    if len(long) == 1:
        known = [term.singular_vectors(long[0], sides[long[0]], rng)] * len(shape)
    for k in long:
        columns = drawn_rows(layout, k, sides[k], rng.standard_normal)
        if known:
            columns[:, : known[k].shape[1]] = known[k][:, : sides[k]]
        bases[k] = orthonormal(layout, k, columns)

    def multiplied(block: Array, modes: set[int]) -> Array:
        # A short mode that is cut between processes is multiplied too, to put its rows in place.
        needed = (k for k in modes if k in long or layout.dims[k] > 1)
        return multiply_modes(block, {k: bases[k] for k in needed})

    def improve(mode: int, summand: Array) -> None:
        rows = scaled_copy(np.moveaxis(summand, mode, 0), term.rescale)
        rows = rows.reshape(len(rows), math.prod(sides) // sides[mode])
        bases[mode] = _improved(layout, mode, rows, bases[mode])

    def projection(modes: list[int]) -> Projection:
        matrices = {k: bases[k] for k in modes}
        matrices[modes[0]] = matrices[modes[0]] * term.tree.gain
        small = Projection(term, matrices)
        if less is not None:
            small.subtract(less[0] * term.norm, less[1])
        return small

    def finished(summand: Array) -> Tucker:
        core = layout.group.sum(scaled_copy(to_host(summand), term.rescale))
        return Tucker(layout, core, bases, 1 - float(np.vdot(core, core)))

    if len(long) == 1:
        small = projection(long)
        return finished(
            small.as_summand(multiplied(small.values, set(range(len(shape))) - {*long}))
        )
    improved = set[int]()
    for modes, rounds in zip(pass_modes(shape, sides), (2 if thorough else 1, 1), strict=True):
        small = projection(modes)
        others = set(range(len(shape))) - set(modes)
        wanted = (k for k in long if k in others and (thorough or k not in improved))
        *earlier, last = wanted
        improved |= others
        for _ in range(rounds):
            product, left = small.values, others
            for mode in earlier:
                left = left - {mode}
                improve(mode, small.as_summand(multiplied(product, left)))
                product = multiplied(product, {mode})  # its new basis serves all that follow
            product = small.as_summand(multiplied(product, left - {last}))
            improve(last, product)
        del small  # before the next is made
    return finished(multiplied(product, {last}))


def _improved(layout: Grid, mode: int, rows: Array, basis: Array) -> Array:
    """One subspace iteration on a matrix of which each process holds a summand of its own rows."""
    right = layout.group.sum(host_product(basis.T, rows))
    # A shifted Cholesky QR keeps weak directions from rounding.
    gram = right @ right.T
    lower = np.linalg.cholesky(gram + (1e-13 * gram.trace() + 1e-300) * np.eye(len(gram)))
    right = layout.group.broadcast_array(np.linalg.inv(lower)) @ right
    return orthonormal(layout, mode, layout.slabs[mode].sum(host_product(rows, right.T)))
