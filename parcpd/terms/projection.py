"""A distributed tensor times a thin matrix in a few modes, without a large result anywhere."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from parcpd.base.arithmetic import ceil_div
from parcpd.base.devices import beside, namespace
from parcpd.base.partition import largest_block
from parcpd.base.types import Array
from parcpd.kernels.dense.multiply import multiply_modes, stored_axes
from parcpd.kernels.dense.reconstruct import small_reconstruction
from parcpd.terms.least_squares import LeastSquares

SUMMAND_BYTES, SUMMAND_FRACTION = 32e6, 0.05  # a summand may take these, and this much of the block
PIECE_BYTES = 1 << 23


class Projection:
    """`values` is this process's part of the product. `matrices` have its own rows.

    The processes along a multiplied mode each make a summand of the same entries, so more of them
    do not shrink it. If it is large, they add their summands and each keeps a share: those modes
    are `divided`.
    """

    def __init__(self, term: LeastSquares, matrices: dict[int, Array]) -> None:
        self.layout = layout = term.layout
        self.block, self.matrices, block = term.block, matrices, term.tensor.block
        self.box = tuple(slice(0, length) for length in block.shape)
        largest = largest_block(layout.shape, layout.dims)
        summand = [matrices[k].shape[1] if k in matrices else n for k, n in enumerate(largest)]
        size, block_size = (block.itemsize * math.prod(shape) for shape in (summand, largest))
        is_large = size > SUMMAND_BYTES + SUMMAND_FRACTION * block_size
        self.divided = [k for k in matrices if is_large and layout.dims[k] > 1]
        if self.divided:
            self.values = self._in_pieces(block, ceil_div(size, PIECE_BYTES))
        else:
            self.values = self.block.multiply(matrices, self.box)

    def subtract(self, weights: Array, factors: Sequence[Array]) -> None:
        """Collective: take away the same product of a model, given by this process's rows."""
        factors = [
            self.matrices[k].T @ A if k in self.matrices else A for k, A in enumerate(factors)
        ]
        for k in self.divided:
            factors[k] = self.layout.fibers[k].reduce_scatter(factors[k])
        if self.values.size:
            weights, *factors = (beside(self.values, part) for part in (weights, *factors))
            self.values -= small_reconstruction(weights, factors)

    def as_summand(self, product: Array) -> Array:
        """A product of `values` in other modes, with zeros for the other processes' shares."""
        identities = {k: np.eye(self.matrices[k].shape[1]) for k in self.divided}
        own = {k: eye[self.layout.fibers[k].share(len(eye))] for k, eye in identities.items()}
        return multiply_modes(product, own)

    def _in_pieces(self, block: Array, pieces: int) -> Array:
        free = [k for k in stored_axes(block) if k not in self.matrices]
        axis = self.layout.group.broadcast(max(free, key=lambda k: min(pieces, block.shape[k])))
        length, out = block.shape[axis], None
        step = max(1, length // pieces)
        for start in range(0, max(1, length), step):
            rows = slice(start, min(start + step, length))
            where = (slice(None),) * axis + (rows,)
            piece = self.block.multiply(
                self.matrices, (*self.box[:axis], rows, *self.box[axis + 1 :])
            )
            for k in self.divided:
                share = self.layout.fibers[k].reduce_scatter(np.moveaxis(piece, k, 0))
                piece = np.moveaxis(share, 0, k)
            if out is None:
                shape = *piece.shape[:axis], length, *piece.shape[axis + 1 :]
                out = namespace(block).empty(shape, block.dtype)
            out[where] = piece
        assert out is not None
        return out
