"""All the MTTKRPs of one sweep: standard, optimal split, and parcpd's dimension tree.

python -m scripts.benchmarks.mttkrp_sequence

The counts of multiply-adds and Khatri-Rao entries are those of the two naive forms as they run.
"""

import math
from collections import Counter
from functools import reduce

import numpy as np
from scipy.linalg import khatri_rao

from parcpd.kernels.dense.tree import DimensionTree
from parcpd.kernels.khatri_rao import optimal_split
from parcpd.parallel.group import ALONE
from parcpd.parallel.threads import sized_threads
from scripts.benchmarks.timing import best_seconds
from scripts.reporting import panels, print_table, save

RANK = 10
SHAPES = [(10,) * order for order in range(4, 9)] + [(100,) * 4]


def product(factors, counts):
    matrix = reduce(khatri_rao, factors, np.ones((1, RANK)))
    counts["entries"] += matrix.size
    return matrix


def standard(array, factors, counts):
    """Unfold along each mode, and multiply by the Khatri-Rao product of all other factors."""
    for n, length in enumerate(array.shape):
        counts["products"] += array.size * RANK
        unfolding = np.moveaxis(array, n, 0).reshape(length, -1)
        yield unfolding @ product(factors[:n] + factors[n + 1 :], counts)


def split(array, factors, counts):
    """One matrix product for each half of the modes, which each of its modes then finishes."""
    s = optimal_split(array.shape)
    matrix = array.reshape(math.prod(array.shape[:s]), -1)
    for own, others, view in (
        (factors[:s], factors[s:], matrix),
        (factors[s:], factors[:s], matrix.T),
    ):
        partial = view @ product(others, counts)
        counts["products"] += array.size * RANK + len(own) * partial.size
        for n, factor in enumerate(own):
            before, after = product(own[:n], counts), product(own[n + 1 :], counts)
            cube = partial.reshape(len(before), len(factor), len(after), RANK)
            yield np.einsum("pjqr,pr,qr->jr", cube, before, after)


def tree(array, factors, counts):
    local = DimensionTree(array)
    with sized_threads(ALONE):
        return [local.mttkrp(mode, factors) for mode in range(array.ndim)]


def compare(shape, rng):
    array, factors = rng.random(shape), [rng.random((length, RANK)) for length in shape]
    expected, seconds, counted = tree(array, factors, Counter()), [], []
    for form in standard, split, tree:
        counted.append(Counter())
        for found, matrix in zip(form(array, factors, counted[-1]), expected, strict=True):
            np.testing.assert_allclose(found, matrix)
        seconds.append(best_seconds(lambda form=form: list(form(array, factors, Counter()))))
    counts = [f"{c['products']:.1e} / {c['entries']:.1e}" for c in counted[:2]]
    return seconds, [f"{shape[0]}^{len(shape)}", *counts, *(f"{s * 1e3:.3g}" for s in seconds)]


if __name__ == "__main__":
    seconds, rows = zip(
        *(compare(shape, np.random.default_rng(0)) for shape in SHAPES), strict=True
    )
    counts = [f"{name}: multiply-adds / Khatri-Rao entries" for name in ("Standard", "Split")]
    print_table(["Shape", *counts, "Standard ms", "Split ms", "Tree ms"], rows)
    figure, (axis,) = panels(1, width=6)
    for column, name in enumerate(["optimal split", "dimension tree"], 1):
        ratios = [row[0] / row[column] for row in seconds]
        bars = axis.bar(np.arange(len(rows)) + 0.4 * column - 0.6, ratios, 0.4, label=name)
        axis.bar_label(bars, fmt="%.3g", fontsize=8)
    axis.set_xticks(range(len(rows)), [row[0] for row in rows])
    axis.set(xlabel="shape", ylabel="times faster than the standard form")
    axis.margins(y=0.1)
    axis.legend()
    save(figure, "mttkrp-sequence")
