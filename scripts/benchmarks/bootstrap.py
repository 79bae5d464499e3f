"""Bootstrap refits of a non-negative model, beside a loop over TensorLy from the same start.

OMP_NUM_THREADS=1 python -m scripts.benchmarks.bootstrap FILE RANK

TensorLy takes its defaults, and every tenth of the same resamples.
"""

import sys

import numpy as np
from tensorly.decomposition import non_negative_parafac

import parcpd
from scripts.benchmarks.timing import best_seconds, seconds_of


def error_of(array, model):
    return np.sqrt(np.nansum((array - model.to_array()) ** 2) / np.nansum(array**2))


def compared(array, start, refit, counts):
    """TensorLy's seconds for one resample, and its error over parcpd's."""
    samples, fitted = np.repeat(np.arange(len(array)), counts.astype(int)), []
    drawn, warm = array[samples], start.take(0, samples)
    factors = [warm.scores() + 1e-12, *(factor + 1e-12 for factor in warm.factors[1:])]
    options = {"init": parcpd.CPModel(None, factors).to_tensorly(), "mask": ~np.isnan(drawn)}
    filled = np.nan_to_num(drawn)
    seconds = seconds_of(lambda: fitted.append(non_negative_parafac(filled, start.rank, **options)))
    theirs = error_of(drawn, parcpd.CPModel(*fitted[0]))
    return seconds, theirs / error_of(drawn, refit.take(0, samples))


if __name__ == "__main__":
    array = np.asarray(parcpd.load(sys.argv[1]))
    model = parcpd.cp(array, int(sys.argv[2]), nonnegative=True).model
    refits = parcpd.bootstrap(array, model)
    ours = best_seconds(lambda: parcpd.bootstrap(array, model))
    pairs = list(zip(refits.models, refits.counts, strict=True))[::10]
    seconds, ratios = np.array([compared(array, model, *pair) for pair in pairs]).T
    theirs = seconds.mean() * len(refits.models)
    print(f"{len(refits.models)} refits: {ours:.2f} s, and {theirs:.1f} s by TensorLy")
    print(
        f"{theirs / ours:.0f} times sooner; TensorLy's errors are {np.median(ratios):.3f} of ours"
    )
