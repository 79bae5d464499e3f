"""Leading singular vectors of a tensor's unfoldings, in bounded memory."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from parcpd.base.devices import host_product, piece_size, scaled_copy, to_host
from parcpd.base.partition import largest_block, windows
from parcpd.base.types import Array
from parcpd.data.blocks import Block
from parcpd.data.observed import Observed

EXACT_UP_TO = 1024  # rows; longer modes take subspace iteration
OVERSAMPLING, ITERATIONS, SETTLED = 10, 8, 1e-6
NEGLIGIBLE = 1e-12  # of the largest squared singular value
PIECE_ENTRIES = 1 << 19


def leading_vectors(
    data: Observed, entries: Block, mode: int, count: int, rng: np.random.Generator
) -> Array:
    """At most `count` left singular vectors of the unfolding, whole on every process.

    Those whose singular value is rounding are left out, as their directions are arbitrary.
    """
    length, width = data.layout.shape[mode], count + OVERSAMPLING
    columns = math.prod(data.layout.shape) // length
    if length <= max(EXACT_UP_TO, width) and length <= 4 * columns:
        values, vectors = np.linalg.eigh(_gram(data, entries, mode))
    else:
        start = rng.standard_normal((length, min(width, columns, length)))
        values, vectors = _iterated(data, entries, mode, count, start)
    vectors = vectors[:, values > NEGLIGIBLE * values[-1]]
    return data.layout.group.broadcast(vectors[:, ::-1][:, :count])


def _gram(data: Observed, entries: Block, mode: int) -> Array:
    """X_(mode) @ X_(mode).T."""
    layout, fiber = data.layout, data.layout.fibers[mode]
    gram = np.zeros((layout.block_shape[mode], layout.shape[mode]))
    for piece in _pieces(data, entries, mode, layout.shape[mode]):
        whole = piece
        if fiber.size > 1:
            whole = np.zeros((layout.shape[mode], piece.shape[1]))
            whole[layout.box[mode]] = to_host(piece)
            whole = fiber.sum(whole)
        gram += host_product(piece, whole.T)
    return layout.all_rows(mode, layout.slabs[mode].sum(gram))


def _iterated(
    data: Observed, entries: Block, mode: int, count: int, image: Array
) -> tuple[Array, Array]:
    """The leading eigenvalues and eigenvectors of that matrix, by subspace iteration."""
    layout, previous = data.layout, 0.0
    for _ in range(ITERATIONS):
        basis = np.linalg.qr(image).Q
        rows = basis[layout.box[mode]]
        image = np.zeros(rows.shape)
        for piece in _pieces(data, entries, mode, basis.shape[1]):
            image += host_product(piece, layout.inner(mode, piece, rows))
        image = layout.all_rows(mode, layout.slabs[mode].sum(image))
        values, rotation = np.linalg.eigh(basis.T @ image)
        captured = layout.group.broadcast(values[-count:].sum())
        if captured - previous <= SETTLED * captured:
            break
        previous = captured
    return values, basis @ rotation


def _pieces(data: Observed, entries: Block, mode: int, least_height: int) -> Iterator[Array]:
    """This block's rows of X_(mode), a few columns at a time, cut alike along a fiber."""
    layout, block = data.layout, data.tensor.block
    step = 1 if layout.fibers[mode].broadcast(block.flags.c_contiguous) else -1
    others = [k for k in range(block.ndim) if k != mode][::step]
    height = max(largest_block(layout.shape, layout.dims)[mode], least_height)
    width = max(1, piece_size(block, PIECE_ENTRIES) // height)
    for window in windows(tuple(block.shape[k] for k in others), width):
        spans = dict(zip(others, window, strict=True)) | {mode: slice(0, block.shape[mode])}
        part = entries.part(tuple(spans[k] for k in range(block.ndim)))
        piece = scaled_copy(part.transpose(mode, *others), 1 / data.norm)
        yield piece.reshape(len(piece), math.prod(piece.shape[1:]))
