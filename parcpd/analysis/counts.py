"""Noticing data for which least squares is a poor choice."""

from __future__ import annotations

import math

import numpy as np

from parcpd.base.devices import to_host
from parcpd.data.observed import Observed
from parcpd.data.sparse.listed import Listed
from parcpd.kernels.sparse.sorting import for_runs

FEWEST_ENTRIES = 1000
GLANCE = 256  # entries of each block, which rule most tensors out without a pass
SPARSE = 0.5  # the share of zeros


def count_hints(observed: Observed) -> list[str]:
    """Collective: a note, if a plain fit's entries are whole numbers and mostly zero."""
    if not observed.is_plain or observed.preprocessing or observed.count < FEWEST_ENTRIES:
        return []
    if observed.tensor.storage == "streamed":  # which takes no other loss
        return []
    if isinstance(observed, Listed):
        group, x = observed.layout.group, observed.tensor.listed.values
        faults = for_runs(lambda run: (x[run] != np.abs(np.rint(x[run]))).any(), len(x))
        others, several = group.sum_each([any(faults), x.max(initial=0) > 1])
        zeros = float(observed.count - observed.tensor.nonzeros)
    else:
        others, zeros, several = _tally(observed)
    if others or zeros < SPARSE * observed.count or not several:
        return []
    share = math.floor(1000 * zeros / observed.count) / 10
    return [
        f"the entries look like counts, of which {share:g}% are 0. Least squares neglects the "
        "small ones, and can give them a rate of 0 or less; try loss='poisson' (--loss poisson)"
    ]


def _tally(observed: Observed) -> list[float]:
    """The numbers of entries that are no counts, that are 0, and that are above 1."""
    block, group = observed.tensor.block, observed.layout.group
    flat = (block if block.flags.c_contiguous else block.T).reshape(-1)
    glance = to_host(flat[:: flat.size // GLANCE | 1])
    if observed.missing and observed.missing.masked:
        glance = glance[~(np.abs(glance) > observed.norm)]  # those must be hidden
    with np.errstate(invalid="ignore"):
        own = [((glance < 0) | (glance % 1 > 0)).sum(), (glance == 0).sum(), (glance > 0).sum()]
    others, zeros, counts = group.sum_each(own)
    if others or zeros < counts / 2:
        return [1, 0, 0]
    totals = np.zeros(3)
    for _, _, x, gaps in observed.pieces(1):
        totals += (x != np.abs(np.rint(x))).sum(), (x == 0).sum() - len(gaps), (x > 1).sum()
    return group.sum(totals).tolist()
