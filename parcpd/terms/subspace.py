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
from parcpd.parallel.long_rows import drawn_rows, orthonormal

EXACT_UP_TO = 1024  # rows; longer modes take subspace iteration
OVERSAMPLING, ITERATIONS, SETTLED = 10, 8, 1e-6
NEGLIGIBLE = 1e-12  # of the largest squared singular value
PIECE_ENTRIES = 1 << 19


def leading_vectors(
    data: Observed, entries: Block, mode: int, count: int, rng: np.random.Generator
) -> Array:
    """At most `count` left singular vectors of the unfolding: this process's rows of them.

    Those whose singular value is rounding are left out, as their directions are arbitrary.
    """
    layout, width = data.layout, count + OVERSAMPLING
    length = layout.shape[mode]
    columns = math.prod(layout.shape) // length
    if length <= max(EXACT_UP_TO, width) and length <= 4 * columns:
        values, rotation = np.linalg.eigh(_gram(data, entries, mode))
        basis = None
    else:
        width = min(width, columns, length)
        values, rotation, basis = _iterated(data, entries, mode, count, width, rng)
    leading = layout.group.broadcast(
        rotation[:, values > NEGLIGIBLE * values[-1]][:, ::-1][:, :count]
    )
    return layout.rows_of(mode, leading) if basis is None else basis @ leading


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
    data: Observed, entries: Block, mode: int, count: int, width: int, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """That matrix's leading eigenvalues, and its eigenvectors in a basis, by subspace iteration."""
    layout, previous = data.layout, 0.0
    image = drawn_rows(layout, mode, width, rng.standard_normal)
    for _ in range(ITERATIONS):
        basis = image  # which frees the last before the next is made
        basis = orthonormal(layout, mode, basis)
        image = np.zeros(basis.shape)
        for piece in _pieces(data, entries, mode, basis.shape[1]):
            image += host_product(piece, layout.inner(mode, piece, basis))
        image = layout.slabs[mode].sum(image)
        values, rotation = np.linalg.eigh(layout.inner(mode, basis, image))
        captured = layout.group.broadcast(values[-count:].sum())
        if captured - previous <= SETTLED * captured:
            break
        previous = captured
    return values, rotation, basis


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
