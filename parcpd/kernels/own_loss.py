"""A loss that a user gives as two functions. What else a fit needs of it is found numerically."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from parcpd.base.errors import InputError
from parcpd.base.types import Array
from parcpd.kernels.entry_losses import LEAST_RATE, EntryLoss

STEP = 1e-4  # of an entry's size, for the difference that gives a curvature
SEARCH_STEPS = 70

type Formula = Callable[[Array, Array], Any]


@dataclass(frozen=True)
class OwnLoss(EntryLoss):
    value: Formula = field(kw_only=True)
    derivative: Formula = field(kw_only=True)
    positive: bool = False

    name, domain = "own", "numbers at which it is finite"
    majorised, compiled, degree = False, False, None

    def excess(self, x: Any, m: Any, threshold: Any = 0, maths: Any = np) -> Array:
        return self._call(self.value, x, m)

    def slopes(self, x: Any, m: Any, threshold: Any = 0, maths: Any = np) -> tuple[Array, Array]:
        step = STEP * (m if self.positive else np.maximum(np.abs(m), np.abs(x))) + LEAST_RATE
        slope, residual = self._call(self.derivative, x, m), np.abs(x - m)
        curvature = np.abs(self._call(self.derivative, x, m + step) - slope) / step
        # Where the loss is straight, as a robust one is, take the parabola that is level at x.
        is_straight = (curvature == 0) & (residual > 0) & (not self.positive)
        return slope, np.divide(np.abs(slope), residual, out=curvature, where=is_straight)

    def least(self, x: Array) -> Array:
        return self.excess(x, self.best(x))

    def best(self, x: Array) -> Array:
        """For each datum, the m with the least loss. It is the datum, unless there is a link."""
        best = np.array(np.abs(x) if self.positive else x)
        moves = self._call(self.derivative, x, best) != 0
        data, places = np.unique(x[moves], return_inverse=True)
        found = self._descended(
            lambda m: self.excess(data, m), lambda m: self._call(self.derivative, data, m), data
        )
        best[moves] = found[places]
        return best

    def links(self, x: Array) -> Array | None:
        """The best m for each datum, if the model stands for something else, such as its log."""
        best = self.best(x)
        return None if np.allclose(best, x, 1e-4, 1e-4 * np.abs(x).mean()) else best

    def outside(self, x: Array) -> Array:
        return ~np.isfinite(self.excess(x, np.ones_like(x)))

    def baseline_of(self, x: Array) -> tuple[float, float]:
        """As `baseline`, from a sample of the data."""

        def mean(function: Formula) -> Callable[[Array], Array]:
            return lambda m: self._call(function, x, np.full_like(x, m[0])).mean(keepdims=True)

        start = np.array([(np.mean if self.positive else np.median)(self.best(x))])
        constant = self._descended(mean(self.value), mean(self.derivative), start)[0]
        m = np.full_like(x, constant)
        self._check_derivative(x, m + 0.1 * (abs(constant) or 1))  # at the best m, slopes may be 0
        return float(constant), float(self.slopes(x, m)[1].mean()) or 1.0

    def _check_derivative(self, x: Array, m: Array) -> None:
        """A wrong one would end every fit at once, as no step along it lowers the loss."""
        step = STEP * (m if self.positive else np.abs(m) + np.abs(x).mean())
        difference = (self.excess(x, m + step) - self.excess(x, m - step)) / (2 * step + LEAST_RATE)
        slope = self._call(self.derivative, x, m)
        # Kinks may lie within a step of some entries.
        if not np.abs(slope - difference).sum() <= 0.1 * np.abs(difference).sum():
            worst = np.argmax(np.nan_to_num(np.abs(slope - difference), nan=np.inf))
            raise InputError(
                f"the derivative of the Loss is not that of its value in m: at x = {x[worst]:g}, "
                f"m = {m[worst]:g} it gives {slope[worst]:g}, where that is {difference[worst]:g}"
            )

    def _descended(
        self, value: Callable[[Array], Array], slope: Callable[[Array], Array], start: Array
    ) -> Array:
        """Minimise functions of one number each, by steps that grow until they fail."""
        size = np.where(start == 0, 1, np.abs(start))
        m = np.where(np.isfinite(value(start)), start, 1.0)
        m, step = (size, np.ones_like(m)) if self.positive else (m, size)
        least = value(m)
        for _ in range(SEARCH_STEPS if m.size else 0):
            move = -np.sign(slope(m)) * step
            trial = m * np.exp(move.clip(-20, 20)) if self.positive else m + move
            lower = (found := value(trial)) < least
            lower &= np.isfinite(found)
            m, least = np.where(lower, trial, m), np.where(lower, found, least)
            step = step * np.where(lower, 1.5, 0.4)
        return m

    def _call(self, function: Formula, x: Array, m: Array) -> Array:
        m = np.maximum(m, LEAST_RATE) if self.positive else m
        with np.errstate(all="ignore"):  # a trial that overflows is only undone
            values = np.asarray(function(x, m), np.float64)
        if values.shape != x.shape:
            raise InputError(
                f"the functions of a Loss must give a number for each entry: shape {x.shape}, "
                f"not {values.shape}"
            )
        return values
