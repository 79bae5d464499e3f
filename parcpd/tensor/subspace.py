"""Leading singular vectors of a tensor's unfoldings, in bounded memory."""

from __future__ import annotations

import math

import numpy as np

from parcpd.model import Array
from parcpd.partition import largest_block, windows
from parcpd.tensor.target import Target

EXACT_UP_TO = 256  # rows; longer modes take subspace iteration
OVERSAMPLING, ITERATIONS, SETTLED = 10, 8, 1e-6
NEGLIGIBLE = 1e-12  # of the largest squared singular value
PIECE_ENTRIES = 1 << 19


def leading_vectors(target: Target, mode: int, count: int, rng: np.random.Generator) -> Array:
    """At most `count` left singular vectors of the unfolding, whole on every process.

    Those whose singular value is rounding are left out, as their directions are arbitrary.
    """
    length, width = target.layout.shape[mode], count + OVERSAMPLING
    columns = math.prod(target.layout.shape) // length
    exact = length <= max(EXACT_UP_TO, width) and length <= 4 * columns
    image = np.eye(length) if exact else rng.standard_normal((length, min(width, columns, length)))
    previous = 0.0
    for _ in range(1 if exact else ITERATIONS):
        basis = np.linalg.qr(image).Q
        image = _times_gram(target, mode, basis)
        values, rotation = np.linalg.eigh(basis.T @ image)
        captured = target.layout.group.broadcast(values[-count:].sum())
        if captured - previous <= SETTLED * captured:
            break
        previous = captured
    vectors = basis @ rotation[:, values > NEGLIGIBLE * values[-1]]
    return target.layout.group.broadcast(vectors[:, ::-1][:, :count])


def _times_gram(target: Target, mode: int, basis: Array) -> Array:
    """X_(mode) @ X_(mode).T @ basis."""
    layout, block = target.layout, target.tensor.block
    step = 1 if layout.fibers[mode].broadcast(block.flags.c_contiguous) else -1
    others = [k for k in range(block.ndim) if k != mode][::step]
    pages, rows = block.transpose(mode, *others), basis[layout.box[mode]]
    image = np.zeros(rows.shape)
    # The processes of a fiber must cut the other modes alike.
    height = max(largest_block(layout.shape, layout.dims)[mode], basis.shape[1])
    for window in windows(pages.shape[1:], max(1, PIECE_ENTRIES // height)):
        piece = np.multiply(pages[:, *window], 1 / target.norm, dtype=np.float64, order="C")
        piece = piece.reshape(len(rows), math.prod(piece.shape[1:]))
        image += piece @ layout.inner(mode, piece, rows)
    return layout.all_rows(mode, layout.slabs[mode].sum(image))
