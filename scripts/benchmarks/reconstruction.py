"""Vectorised against matricised reconstruction, for modes of length 10 at rank 10.

python -m scripts.benchmarks.reconstruction [HIGHEST_ORDER]

Order 9, the default, needs 8 GB for the result alone. Work space is the peak beyond the result.
"""

import sys
import tracemalloc
from functools import reduce

import numpy as np
from scipy.linalg import khatri_rao

import parcpd
from parcpd.base.text import size_text
from scripts.benchmarks.timing import best_seconds
from scripts.reporting import panels, print_table, save

SIDE = RANK = 10
VECTORISED_UP_TO = 10e9  # bytes


def vectorised(model):
    """One Khatri-Rao product of all the factors, times the weights."""
    return (reduce(khatri_rao, model.factors) @ model.weights).reshape(model.shape)


def measure(method, model):
    """Seconds, work space and a sample of the result."""
    seconds = best_seconds(lambda: method(model), 5 if len(model.shape) < 8 else 2)
    tracemalloc.start()
    result = method(model)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak - result.nbytes, result.ravel()[::997].copy()


if __name__ == "__main__":
    rng, rows, curves = np.random.default_rng(0), [], {"vectorised": {}, "matricised": {}}
    for order in range(4, int(sys.argv[1]) + 1 if sys.argv[1:] else 10):
        model = parcpd.CPModel(rng.random(RANK), [rng.random((SIDE, RANK)) for _ in range(order)])
        seconds, space, sample = curves["matricised"][order] = measure(
            parcpd.CPModel.to_array, model
        )
        naive = [size_text(8 * RANK * SIDE**order), "not run", ""]
        if 8 * RANK * SIDE**order < VECTORISED_UP_TO:
            slow, large, expected = curves["vectorised"][order] = measure(vectorised, model)
            np.testing.assert_allclose(sample, expected)
            naive = [size_text(large), f"{slow * 1e3:.3g}", f"{slow / seconds:.1f}"]
        rows.append([order, naive[0], size_text(space), naive[1], f"{seconds * 1e3:.3g}", naive[2]])
    header = [
        "Order",
        "Vectorised space",
        "Matricised space",
        "Vectorised ms",
        "Matricised ms",
        "Ratio",
    ]
    print_table(header, rows)
    figure, axes = panels(2)
    for column, (axis, label) in enumerate(
        zip(axes, ["seconds", "work space, bytes"], strict=True)
    ):
        for name, curve in curves.items():
            axis.semilogy(
                list(curve), [point[column] for point in curve.values()], "o-", label=name
            )
        axis.set(xlabel="order", ylabel=label)
    axes[0].legend()
    save(figure, "reconstruction")
