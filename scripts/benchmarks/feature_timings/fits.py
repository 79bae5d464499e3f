"""Whole default fits, and what is built on them."""

from functools import partial

import numpy as np
from tensorly.decomposition import parafac

import parcpd
from scripts.benchmarks.feature_timings import row, seconds


def timings(array, rank, folder):
    tensor = parcpd.distribute(array)
    fit = partial(parcpd.cp, tensor, rank)
    plain = seconds(fit)

    def checkpointed():
        (folder / "checkpoint").unlink(missing_ok=True)
        fit(checkpoint=folder / "checkpoint")

    peer = seconds(partial(parafac, array, rank, init="random", random_state=0))
    yield "Default fit", plain, "TensorLy, one start", peer
    yield "Fit with a checkpoint", seconds(checkpointed), "Default fit", plain
    yield (
        "Resuming a finished fit",
        seconds(partial(fit, checkpoint=folder / "checkpoint")),
        "Default fit",
        plain,
    )
    yield "Non-negative fit", seconds(partial(fit, nonnegative=True)), "Default fit", plain
    for percent in 0.1, 10:
        mask = np.random.default_rng(2).random(array.shape, np.float32) > percent / 100
        yield f"Fit, {percent}% missing", seconds(partial(fit, mask=mask)), "Default fit", plain
    ranks = range(rank - 1, rank + 2)
    yield row(
        "Scan of three ranks",
        partial(parcpd.scan_ranks, tensor, ranks),
        "Three fits, 10% missing",
        lambda: [parcpd.cp(tensor, r, n_starts=5, mask=mask) for r in ranks],
    )
