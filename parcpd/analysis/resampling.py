"""What refits of other samples say about a model: split halves, the bootstrap and the jackknife."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from numbers import Real

import numpy as np

from parcpd.analysis.similarity import aligned, paired
from parcpd.base.errors import InputError
from parcpd.base.text import Displayed, counted
from parcpd.base.types import Array
from parcpd.model.axis import mode_name, mode_number
from parcpd.model.cp_model import CPModel
from parcpd.model.labelled import with_unknowns
from parcpd.model.normal_form import unit_columns

# Components replicate if the halves match this well on average, and none of them much worse.
MEAN_MATCH, LEAST_MATCH = 0.9, 0.75


def replicates(score: float, least: float) -> bool:
    return score >= MEAN_MATCH and least >= LEAST_MATCH


@dataclass(frozen=True)
class SplitHalf(Displayed):
    """What `split_half` returns.

    Attributes
    ----------
    score : float
        The factor match score of the two models, over the modes that were not split.
    congruence : numpy.ndarray
        The absolute cosine of each component (row) in each mode (column); NaN in the split mode.
    models : list of CPModel
        Of the even and the odd indices, with their components in one order.
    mode : int
        The mode that was split.

    Examples
    --------
    >>> X, _ = parcpd.synthetic((12, 11, 10), rank=2, noise=0.01)
    >>> parcpd.split_half(X, 2).congruence.shape
    (2, 3)
    """

    score: float
    congruence: Array
    models: list[CPModel]
    mode: int

    @classmethod
    def of(cls, first: CPModel, second: CPModel, mode: int) -> SplitHalf:
        pairing = paired(first, second, (mode,))
        congruence = np.full((first.rank, len(first.shape)), np.nan)
        for k, cosines in pairing.cosines.items():
            congruence[:, k] = np.minimum(np.abs(cosines), 1)
        models = [first, aligned(second, pairing, (mode,))]
        return cls(min(1.0, float(pairing.scores.mean())), congruence, models, mode)

    @property
    def least(self) -> float:
        """The match of the component that replicates worst."""
        return float(np.nanprod(self.congruence, axis=1).min())

    @property
    def replicates(self) -> bool:
        return replicates(self.score, self.least)

    def __str__(self) -> str:
        axes = self.models[0].axes
        names = {k: mode_name(axes, k) for k in range(len(axes)) if k != self.mode}
        verdict = "the components replicate" if self.replicates else "not all components replicate"
        lines = [f"the halves of {mode_name(axes, self.mode)} match at {self.score:.4f}: {verdict}"]
        lines.append("component" + "".join(f"  {name:>8}" for name in names.values()))
        for r, row in enumerate(self.congruence):
            cells = (f"  {row[k]:{max(8, len(name))}.4f}" for k, name in names.items())
            lines.append(f"{r:9}" + "".join(cells))
        return "\n".join(lines)


@dataclass(frozen=True)
class Resampling(Displayed):
    """What `bootstrap` and `jackknife` return.

    Attributes
    ----------
    model : CPModel
        The model that was refitted.
    models : list of CPModel
        The refits, with unit columns in its order and signs. Each scores all the samples.
    mode : int
        The mode that was resampled.
    counts : numpy.ndarray
        How often each refit (row) counted each sample (column).
    converged : numpy.ndarray
        Whether each refit did.
    method : str
        "bootstrap" or "jackknife".

    Examples
    --------
    >>> X, _ = parcpd.synthetic((12, 11, 10), rank=2, noise=0.1)
    >>> low, high = parcpd.bootstrap(X, parcpd.cp(X, 2), n=20).interval(1)
    >>> low.shape
    (11, 2)
    """

    model: CPModel
    models: list[CPModel] = field(repr=False)
    mode: int
    counts: Array = field(repr=False)
    converged: Array = field(repr=False)
    method: str

    def standard_error(self, mode: int | str) -> Array:
        """Of each entry of another mode's unit columns."""
        count = len(self.models)
        # Leaving out one of n samples moves an estimate 1 / sqrt(n - 1) of its standard error.
        inflation = (count - 1) / math.sqrt(count) if self.method == "jackknife" else 1
        return inflation * self._columns(mode).std(axis=0, ddof=1)

    def interval(self, mode: int | str, level: float = 0.95) -> tuple[Array, Array]:
        """The lower and upper confidence limits of each entry of another mode's unit columns.

        Both methods take Student's t where few samples carry a component. A bootstrap's are
        percentiles, taken so much further out that they are as wide as t would make them.
        """
        from scipy.special import ndtr, stdtrit

        if not isinstance(level, Real) or not 0 < float(level) < 1:
            raise InputError(f"level must lie between 0 and 1, such as 0.95; got {level!r}")
        columns, unit = self._columns(mode), unit_columns(self.model)[1]
        # Kish's effective sample size, for weights that are the squares of the scores.
        samples = np.maximum(1 / (unit[self.mode] ** 4).sum(axis=0), 2)
        t = stdtrit(np.minimum(2 * samples, self.counts.any(axis=0).sum()) - 1, (1 + level) / 2)
        if self.method == "jackknife":
            centre, reach = unit[mode_number(self.model.axes, mode)], t * self.standard_error(mode)
            return np.maximum(centre - reach, -1), np.minimum(centre + reach, 1)
        tails = enumerate(ndtr(-t))
        limits = [np.quantile(columns[..., r], [tail, 1 - tail], axis=0) for r, tail in tails]
        low, high = np.stack(limits, axis=-1)
        return low, high

    def __str__(self) -> str:
        axes = self.model.axes
        lines = [
            f"{self.method} of {mode_name(axes, self.mode)}: {counted(len(self.models), 'refit')}"
        ]
        if unfinished := np.count_nonzero(~self.converged):
            lines[0] += f", of which {unfinished} had not converged"
        for k in (k for k in range(len(axes)) if k != self.mode):
            sizes = np.sqrt(np.nansum(self.standard_error(k) ** 2, axis=0))
            figures = " ".join(f"{size:.2g}" for size in sizes)
            lines.append(f"standard error of each unit column of {mode_name(axes, k)}: {figures}")
        return "\n".join(lines)

    def _columns(self, mode: int | str) -> Array:
        number = mode_number(self.model.axes, mode)
        if number == self.mode:
            raise InputError(
                f"{mode_name(self.model.axes, number)} is the mode that was resampled, so only the "
                "others have intervals"
            )
        axis = self.model.axes[number]
        return np.array([with_unknowns(model.factors[number], axis) for model in self.models])
