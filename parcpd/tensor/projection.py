"""A distributed tensor times a thin matrix in a few modes, without a large result anywhere."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from parcpd.kernels.multiply import multiply_modes, stored_axes
from parcpd.kernels.reconstruct import small_reconstruction
from parcpd.model import Array
from parcpd.parallel.grid import Grid
from parcpd.partition import largest_block

TERM_BYTES, TERM_FRACTION = 32e6, 0.05  # a term may take these, and this much of the block
PIECE_BYTES = 1 << 23


class Projection:
    """`values` is this process's part of the product. `matrices` have its own rows.

    The processes along a multiplied mode each make a term of the same entries, so more of them do
    not shrink it. If it is large, they add their terms and each keeps a share: those modes are
    `divided`.
    """

    def __init__(self, layout: Grid, block: Array, matrices: dict[int, Array]) -> None:
        self.layout, self.matrices = layout, matrices
        largest = largest_block(layout.shape, layout.dims)
        term = [matrices[k].shape[1] if k in matrices else n for k, n in enumerate(largest)]
        size, block_size = (block.itemsize * math.prod(shape) for shape in (term, largest))
        is_large = size > TERM_BYTES + TERM_FRACTION * block_size
        self.divided = [k for k in matrices if is_large and layout.dims[k] > 1]
        if self.divided:
            self.values = self._in_pieces(block, -(-size // PIECE_BYTES))
        else:
            self.values = multiply_modes(block, matrices)

    def subtract(self, weights: Array, factors: Sequence[Array]) -> None:
        """Collective: take away the same product of a model, given by this process's rows."""
        factors = [
            self.matrices[k].T @ A if k in self.matrices else A for k, A in enumerate(factors)
        ]
        for k in self.divided:
            factors[k] = self.layout.fibers[k].sum_and_divide(factors[k])
        if self.values.size:
            self.values -= small_reconstruction(weights, factors)

    def as_term(self, product: Array) -> Array:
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
            where = (slice(None),) * axis + (slice(start, start + step),)
            piece = multiply_modes(block[where], self.matrices)
            for k in self.divided:
                rows = np.moveaxis(piece, k, 0)
                piece = np.moveaxis(self.layout.fibers[k].sum_and_divide(rows), 0, k)
            if out is None:
                out = np.empty((*piece.shape[:axis], length, *piece.shape[axis + 1 :]), block.dtype)
            out[where] = piece
        assert out is not None
        return out
