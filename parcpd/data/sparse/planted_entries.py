"""Sparse tensors with a planted model, identical on any number of processes."""

from __future__ import annotations

import math

import numpy as np

from parcpd.base.arithmetic import ceil_div
from parcpd.base.types import Array, Shape
from parcpd.data.sparse.entries import Entries, dealt, joined
from parcpd.model.cp_model import CPModel
from parcpd.parallel.group import Group
from parcpd.parallel.sparse_grid import hashed, sparse_dims

BATCH = 1 << 18  # entries that one generator draws
EVENT_STREAM = 105
FOCUS = 0.1  # the shape of the gamma weights; so low, a component keeps to a few of the indices


def focused_factors(rng: np.random.Generator, shape: Shape, rank: int) -> list[Array]:
    """Each column is a distribution over its mode."""
    factors = [rng.gamma(FOCUS, 1, (length, rank)) + 1e-300 for length in shape]
    return [factor / factor.sum(axis=0) for factor in factors]


def events(group: Group, factors: list[Array], count: int, seed: int) -> Entries:
    """This process's part of `count` events, each drawn from a component that is chosen evenly."""
    rank, cumulative = factors[0].shape[1], [np.cumsum(factor.T) for factor in factors]
    parts = [Entries.none(len(factors))]
    for rng, size in _batches(group, count, seed):
        components = rng.integers(rank, size=size)
        indices = [
            sums.searchsorted(components + rng.random(size)).clip(max=len(sums) - 1) % len(factor)
            for sums, factor in zip(cumulative, factors, strict=True)
        ]
        parts.append(Entries(indices, np.ones(size, np.float32)))
    return joined(parts)


def sampled(group: Group, model: CPModel, count: int, deviation: float, seed: int) -> Entries:
    """Collective: the model's entries with noise, at about `count` random places."""
    shape, parts = model.shape, [Entries.none(len(model.shape))]
    size = math.prod(shape)
    draws = round(-size * math.log1p(-count / size))  # some fall on the same place
    for rng, length in _batches(group, draws, seed):
        parts.append(Entries([rng.integers(n, size=length) for n in shape], np.ones(length)))
    indices, _ = dealt(group, joined(parts), shape, sparse_dims(shape, group.size))
    values = np.empty(len(indices[0]))
    for start in range(0, len(values), BATCH):
        columns = [column[start : start + BATCH] for column in indices]
        # Box and Muller's transform, of numbers that depend only on the place.
        u, v = (((hashed(columns, 2 * seed + i) >> 12) + 0.5) * 2.0**-52 for i in (1, 2))
        noise = np.sqrt(-2 * np.log(u)) * np.cos(2 * np.pi * v)
        values[start : start + BATCH] = model.at(np.column_stack(columns)) + deviation * noise
    return Entries(indices, values)


def _batches(group: Group, count: int, seed: int) -> list[tuple[np.random.Generator, int]]:
    numbers = range(group.index, ceil_div(count, BATCH), group.size)
    return [
        (np.random.default_rng([seed, EVENT_STREAM, n]), min(BATCH, count - n * BATCH))
        for n in numbers
    ]
