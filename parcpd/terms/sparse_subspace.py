"""The leading left singular vectors of a sparse tensor's unfolding."""

from __future__ import annotations

import numpy as np

from parcpd.base.types import Array
from parcpd.data.sparse.entries import Entries, sent
from parcpd.data.sparse.listed import Listed
from parcpd.kernels.sparse.entry_rows import EntryRows
from parcpd.kernels.sparse.sorting import gathered, most_keys, sorted_order
from parcpd.parallel.sparse_grid import hashed

ITERATIONS, SPARE_VECTORS = 4, 6


def leading_vectors_of(listed: Listed, mode: int, count: int, rng: np.random.Generator) -> Array:
    """Collective: subspace iteration on X X.T, for the unfolding X.

    Where few entries are observed, that matrix's diagonal is far too large, and is left out.
    """
    group, length = listed.layout.group, listed.tensor.shape[mode]
    entries = listed.tensor.own_entries()

    def fibres(own: Entries) -> Array:
        return hashed([column for k, column in enumerate(own.indices) if k != mode])

    if group.size > 1:
        entries = sent(group, entries, (fibres(entries) >> 8) % group.size)
    # Two fibres whose hashes agree are taken for one, which a start can bear.
    keys = fibres(entries) >> 65 - most_keys(listed.tensor.nonzeros).bit_length()
    order, is_new = sorted_order(keys.__getitem__, len(keys))
    indices, values = entries.indices[mode], np.divide(entries.values, listed.norm, dtype=float)
    matrix = EntryRows(np.flatnonzero(is_new), [gathered(indices, order)], gathered(values, order))
    diagonal = group.sum(np.bincount(indices, values**2, length) * float(bool(listed.missing)))

    basis = rng.standard_normal((length, min(length, count + SPARE_VECTORS)))
    image, across = basis, np.empty((matrix.rows, basis.shape[1]))
    for _ in range(ITERATIONS):
        basis = group.broadcast_array(np.linalg.qr(image).Q.copy())
        image = group.sum(matrix.scattered(matrix.sums([basis], across), np.empty(basis.shape)))
        image -= diagonal[:, None] * basis
    rotation = group.broadcast_array(np.linalg.eigh(basis.T @ image).eigenvectors)
    return basis @ rotation[:, ::-1][:, :count]
