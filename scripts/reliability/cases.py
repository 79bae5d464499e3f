"""The problems of the reliability suite. Each draws its tensor from a generator."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from mpi4py import MPI

import parcpd
from scripts import WATER
from scripts.reliability.planted import mixing_matrix

CUBE, LARGE = (40, 40, 40), (150, 140, 130)


@dataclass(frozen=True)
class Case:
    array: np.ndarray
    rank: int
    options: dict = field(default_factory=dict)
    planted: parcpd.CPModel | None = None  # where the rank is the planted one
    close: float = 1.001  # a fit within this factor of the best known has reached it
    recovered: float = 0.9  # the congruence at which a planted component has been found
    is_measured: bool = False  # and so the same for every seed


def planted(rng, shape, rank, collinearity=None, noise=0.0, decades=0, fitted=None, **options):
    """Uniform factors, or Gaussian ones with the given collinearity."""
    if collinearity is None:
        factors = [rng.random((n, rank)) for n in shape]
    else:
        factors = [
            rng.standard_normal((n, rank)) @ mixing_matrix(rank, collinearity) for n in shape
        ]
    model = parcpd.CPModel(np.logspace(0, -decades, rank), factors)
    return Case(noisy(rng, model, noise), fitted or rank, options, None if fitted else model)


def noisy(rng, model, noise):
    array = model.to_array()
    return array + noise * np.sqrt(np.mean(array**2)) * rng.standard_normal(array.shape)


def faint(rng, shape, weight):
    """Three plain components and a faint one, under 10% noise."""
    factors = [rng.standard_normal((n, 4)) for n in shape]
    factors = [factor / np.linalg.norm(factor, axis=0) for factor in factors]
    model = parcpd.CPModel([1, 0.5, 0.2, weight], factors)
    return Case(noisy(rng, model, 0.1), 4, planted=model, recovered=0.5)


def skewed(rng, shape, rank, noise, fitted=None):
    """Non-negative factors with many small entries, as counts and concentrations have."""
    model = parcpd.CPModel(None, [rng.gamma(0.7, 1, (n, rank)) for n in shape])
    return Case(
        noisy(rng, model, noise), fitted or rank, {"nonnegative": True}, None if fitted else model
    )


def counts(rng, shape, rank, fitted=None, spread=0.7):
    """A low `spread` makes most of them zero."""
    model = parcpd.CPModel(None, [rng.gamma(spread, 1, (n, rank)) for n in shape])
    array = rng.poisson(model.to_array())
    return Case(array, fitted or rank, {"loss": "poisson"}, None if fitted else model)


def binary(rng, shape, rank):
    model = parcpd.CPModel(None, [rng.normal(0, 0.9, (n, rank)) for n in shape])
    return Case(rng.logistic(size=shape) < model.to_array(), rank, {"loss": "bernoulli"}, model)


def single_peaks(rng, shape, rank):
    places = [np.linspace(0, 1, n)[:, None] - rng.uniform(0.1, 0.9, rank) for n in shape[1:]]
    factors = [np.exp(-((place / rng.uniform(0.05, 0.2, rank)) ** 2)) for place in places]
    model = parcpd.CPModel(None, [rng.random((shape[0], rank)), *factors])
    options = {"constraints": dict.fromkeys(range(1, len(shape)), "unimodal"), "nonnegative": True}
    return Case(noisy(rng, model, 0.1), rank, options, model)


def uncentred(rng, shape, offset):
    factors = [rng.standard_normal((n, 3)) for n in shape]
    array = noisy(rng, parcpd.CPModel(None, factors), 0.05) + offset
    with_ones = [np.column_stack([factor, np.ones(len(factor))]) for factor in factors]
    return Case(array, 4, planted=parcpd.CPModel([1, 1, 1, offset], with_ones))


def border(rng, side, noise):
    """Of rank 3, but a limit of tensors of rank 2, so that no best model of rank 2 exists."""
    a, b = rng.standard_normal((2, side, 1))
    factors = [np.hstack(columns) for columns in ((a, a, b), (a, b, a), (b, a, a))]
    return Case(noisy(rng, parcpd.CPModel(None, factors), noise), 2)


def smooth(rng, shape, rank):
    """Like an image or a scan: overlapping blobs and edges, of no low rank."""
    axes = np.ix_(*(np.linspace(-1, 1, n) for n in shape))
    array = np.zeros(shape)
    for _ in range(12):
        centre, mix = rng.uniform(-0.6, 0.6, len(shape)), rng.normal(0, 1.6, (len(shape),) * 2)
        turned = [
            sum(m * (x - c) for m, x, c in zip(row, axes, centre, strict=True)) for row in mix
        ]
        array += rng.random() * np.tanh(5 * np.maximum(1 - sum(t**2 for t in turned), 0))
    return Case(array + 0.02 * rng.standard_normal(shape), rank, close=1.01)


def peaks(rng, shape, rank=3, noise=0.0):
    """Narrow peaks over three decades, as in a spectrum."""
    offsets = [np.arange(n)[:, None] - rng.uniform(0, n, rank) for n in shape]
    factors = [np.exp(-((offset / rng.uniform(1.5, 7, rank)) ** 2)) for offset in offsets]
    factors = [factor / np.linalg.norm(factor, axis=0) for factor in factors]
    model = parcpd.CPModel(np.logspace(0, -3, rank), factors)
    return Case(noisy(rng, model, noise), rank, planted=model, close=1.01 if noise else 1.001)


def scatter(rng, shape):
    """Two dyes, missing below the scatter line, with a rim of scatter left beside the gaps."""
    emission, excitation = np.linspace(300, 450, shape[1]), np.linspace(250, 400, shape[2])
    spectra = [
        np.exp(-(((axis[:, None] - centres) / 30) ** 2))
        for axis, centres in ((emission, [340, 410]), (excitation, [275, 330]))
    ]
    array = noisy(rng, parcpd.CPModel(None, [rng.random((shape[0], 2)) + 0.2, *spectra]), 0.01)
    shift = np.subtract.outer(emission, excitation) - 15
    return Case(
        np.where(shift < 0, np.nan, array + 0.5 * np.exp(-np.abs(shift) / 10)), 4, close=1.01
    )


def with_gaps(make, fraction, spanning=()):
    """Gaps at random, each of which runs the whole length of the modes in `spanning`."""

    def draw(rng):
        case = make(rng)
        shape = [1 if k in spanning else n for k, n in enumerate(case.array.shape)]
        return replace(case, array=np.where(rng.random(shape) < fraction, np.nan, case.array))

    return draw


def with_band(make, width):
    """Missing along the diagonal of the last two modes, as scatter is in fluorescence."""

    def draw(rng):
        case = make(rng)
        distances = np.subtract.outer(*(np.linspace(0, 1, n) for n in case.array.shape[-2:]))
        return replace(case, array=np.where(np.abs(distances) < width, np.nan, case.array))

    return draw


def recipe(make, *arguments, **options):
    return lambda rng: make(rng, *arguments, **options)


def measured(path, rank, close=1.001, **options):
    return lambda rng: Case(
        parcpd.load(path, comm=MPI.COMM_SELF).gather(), rank, options, close=close, is_measured=True
    )


plant = partial(recipe, planted)
CASES: dict[str, Callable[[np.random.Generator], Case]] = {
    "exact uniform": plant(CUBE, 10),
    "exact collinear 0.99": plant(CUBE, 10, 0.99),
    "exact, rank above every mode": plant((16, 16, 16), 24),
    "exact, rank too high": plant((20, 20, 20), 5, 0.7, fitted=8),
    "exact, four decades": plant((30, 30, 30), 8, None, 0, 4),
    "noise 1%": plant(CUBE, 10, None, 0.01),
    "noise 10%": plant(CUBE, 10, None, 0.1),
    "collinear 0.9, noise 5%": plant(CUBE, 10, 0.9, 0.05),
    "collinear 0.99, noise 0.1%": plant(CUBE, 10, 0.99, 0.001),
    "rank above a mode": plant((4, 30, 30), 8, 0.5, 0.01),
    "rank too high": plant((30, 30, 30), 5, 0.5, 0.05, fitted=8),
    "rank too low": plant((30, 30, 30), 12, 0.3, 0.01, fitted=6),
    "four decades": plant((30, 30, 30), 8, 0.5, 1e-5, 4),
    "order 4": plant((14,) * 4, 8, 0.8, 0.02),
    "order 5": plant((8,) * 5, 6, None, 0.02),
    "no best model": recipe(border, 12, 0.2),
    "no best model, little noise": recipe(border, 12, 0.02),
    "smooth": recipe(smooth, (30, 28, 26), 8),
    "faint": recipe(faint, (30, 30, 30), 0.012),
    "uncentred": recipe(uncentred, (100, 12, 10), 1000),
    "ridge": plant((20,) * 4, 4, 0, 0.1, ridge=1000),
    "non-negative": recipe(skewed, (12, 60, 6, 6), 4, 0.1),
    "non-negative, rank too low": recipe(skewed, (20, 20, 20), 12, 0.05, fitted=6),
    "counts": recipe(counts, (30, 25, 20), 5),
    "sparse counts, rank too low": recipe(counts, (80, 70, 60), 14, fitted=8, spread=0.15),
    "binary": recipe(binary, (40, 30, 20), 4),
    "unimodal": recipe(single_peaks, (12, 50, 40), 5),
    "10% missing": with_gaps(plant((30, 30, 30), 6, 0.7, 0.05), 0.1),
    "60% missing": with_gaps(plant((30, 30, 30), 6, 0.7, 0.05), 0.6),
    "uncentred, fibres missing": with_gaps(recipe(uncentred, (400, 8, 6), 100), 0.25, [2]),
    "far from centred, fibres missing": with_gaps(recipe(uncentred, (400, 8, 6), 1000), 0.1, [1]),
    "non-negative, fibres missing": with_gaps(recipe(skewed, (12, 60, 6, 6), 4, 0.1), 0.3, [1]),
    "large exact": plant(LARGE, 12, 0.9),
    "large, noise 30%": plant(LARGE, 12, 0.7, 0.3),
    "large, rank too high": plant(LARGE, 6, 0.5, 0.1, fitted=9),
    "large, rank too low": plant(LARGE, 14, 0.3, 0.01, fitted=6),
    "large, four decades": plant(LARGE, 10, 0.5, 1e-3, 4),
    "large order 4": plant((50, 45, 40, 35), 7, 0.8, 0.05),
    "large smooth": recipe(smooth, LARGE, 12),
    "large faint": recipe(faint, LARGE, 0.003),
    "large faint, order 4": recipe(faint, (32,) * 4, 0.01),
    "large uncentred": recipe(uncentred, LARGE, 100),
    "large ridge": plant(LARGE, 6, 0.5, 0.1, ridge=3000),
    "large non-negative": recipe(skewed, LARGE, 8, 0.1),
    "large non-negative, rank too low": recipe(skewed, LARGE, 14, 0.05, fitted=6),
    "large non-negative, signed data": plant(LARGE, 5, 0.5, 0.05, fitted=5, nonnegative=True),
    "large, 10% missing": with_gaps(plant(LARGE, 8, 0.8, 0.01), 0.1),
    "large, 50% missing": with_gaps(plant(LARGE, 6, 0.5, 0.01, 2), 0.5),
    "large, narrow peaks, 5% missing": with_gaps(recipe(peaks, (40, 40, 38, 39)), 0.05),
    "large, 40 narrow peaks, 5% missing": with_gaps(recipe(peaks, LARGE, 40, 0.3), 0.05),
    "large, 97% missing": with_gaps(plant(LARGE, 4, 0.5, 0.01, 1), 0.97),
    "large, 85% missing": with_gaps(plant(LARGE, 6, 0.5, 0.01, 2), 0.85),
    "large, a rim of scatter": recipe(scatter, LARGE),
    "large, a band missing": with_band(recipe(skewed, LARGE, 5, 0.02), 0.1),
    "water, rank 20": measured(WATER, 20, 1.01),
    "water, rank 40": measured(WATER, 40, 1.01),
}


def from_folder(data):
    """R. Bro's amino acid, bread and sugar data, and two sets from biology."""
    return {
        "amino acids, rank 3": measured(data / "amino_claus.mat", 3),
        "amino acids, rank 5": measured(data / "amino_claus.mat", 5),
        "bread, rank 4": measured(data / "bread.mat", 4),
        "sugar, rank 3": measured(data / "sugar.mat", 3),
        "sugar, rank 4": measured(data / "sugar.mat", 4),
        "sugar, rank 4, non-negative": measured(data / "sugar.mat", 4, nonnegative=True),
        "il2, rank 3, non-negative": measured(data / "il2.nc", 3, nonnegative=True),
        "fujita2023, rank 3": measured(data / "fujita2023.nc", 3),
    }
