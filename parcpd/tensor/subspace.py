"""Leading singular vectors of a tensor's unfoldings, in bounded memory."""

from __future__ import annotations

import math
from collections.abc import Iterator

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
    if length <= max(EXACT_UP_TO, width) and length <= 4 * columns:
        values, vectors = np.linalg.eigh(_gram(target, mode))
    else:
        start = rng.standard_normal((length, min(width, columns, length)))
        values, vectors = _iterated(target, mode, count, start)
    vectors = vectors[:, values > NEGLIGIBLE * values[-1]]
    return target.layout.group.broadcast(vectors[:, ::-1][:, :count])


def _gram(target: Target, mode: int) -> Array:
    """X_(mode) @ X_(mode).T."""
    layout, fiber = target.layout, target.layout.fibers[mode]
    gram = np.zeros((layout.block_shape[mode], layout.shape[mode]))
    for piece in _pieces(target, mode, layout.shape[mode]):
        whole = piece
        if fiber.size > 1:
            whole = np.zeros((layout.shape[mode], piece.shape[1]))
            whole[layout.box[mode]] = piece
        gram += piece @ fiber.sum(whole).T
    return layout.all_rows(mode, layout.slabs[mode].sum(gram))


def _iterated(target: Target, mode: int, count: int, image: Array) -> tuple[Array, Array]:
    """The leading eigenvalues and eigenvectors of that matrix, by subspace iteration."""
    layout, previous = target.layout, 0.0
    for _ in range(ITERATIONS):
        basis = np.linalg.qr(image).Q
        rows = basis[layout.box[mode]]
        image = np.zeros(rows.shape)
        for piece in _pieces(target, mode, basis.shape[1]):
            image += piece @ layout.inner(mode, piece, rows)
        image = layout.all_rows(mode, layout.slabs[mode].sum(image))
        values, rotation = np.linalg.eigh(basis.T @ image)
        captured = layout.group.broadcast(values[-count:].sum())
        if captured - previous <= SETTLED * captured:
            break
        previous = captured
    return values, basis @ rotation


def _pieces(target: Target, mode: int, least_height: int) -> Iterator[Array]:
    """This block's rows of X_(mode), a few columns at a time, cut alike along a fiber."""
    layout, block = target.layout, target.tensor.block
    step = 1 if layout.fibers[mode].broadcast(block.flags.c_contiguous) else -1
    pages = block.transpose(mode, *[k for k in range(block.ndim) if k != mode][::step])
    height = max(largest_block(layout.shape, layout.dims)[mode], least_height)
    for window in windows(pages.shape[1:], max(1, PIECE_ENTRIES // height)):
        piece = np.multiply(pages[:, *window], 1 / target.norm, dtype=np.float64, order="C")
        yield piece.reshape(len(pages), math.prod(piece.shape[1:]))
